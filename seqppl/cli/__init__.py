"""The `seqppl` command: parse, call the library, print."""

import argparse
import atexit
import contextlib
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

import seqppl
from seqppl import Fit, FitWarning, UnsupportedQuery, datasets
from seqppl.arguments import require_whole
from seqppl.cli.options import OUTPUTS, chosen_model, parser
from seqppl.cli.report import flat, say, show, spells, state_table
from seqppl.data import read_table, with_future, write_table
from seqppl.data.inserting import with_future_times
from seqppl.fitting import read


def _source(name: str) -> pd.DataFrame:
    if Path(name).is_file():
        return read_table(name)
    if name.lower() in datasets.NAMES:
        return datasets.load(name.lower())
    raise ValueError(f"{name!r} is neither a file nor a built-in data set ({', '.join(datasets.NAMES)}).")


def _require_room(folder: Path, overwrite: bool) -> None:
    """Checked before the fit, so that no work is lost to a bad path."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise ValueError(f"Cannot write to {folder}: {existing} is not a folder that you can write in.")
    taken = [name for name in OUTPUTS if os.path.lexists(folder / name)]
    if taken and not overwrite:
        raise ValueError(f"{folder} already holds {', '.join(taken)}. Choose another folder, or pass --overwrite.")


def _save(folder: Path, fit: Fit, overwrite: bool) -> None:
    _require_room(folder, overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    fit.save(folder / "fit.nc")
    # What an earlier run left would pass for this one's.
    for name in set(OUTPUTS) - {"fit.nc"}:
        (folder / name).unlink(missing_ok=True)


def _write(folder: Path, fit: Fit, tables: dict[str, pd.DataFrame]) -> None:
    import matplotlib

    matplotlib.use("agg")
    for name, table in tables.items():
        write_table(table, folder / f"{name}.csv")
    fit.plot().savefig(folder / "plot.png", dpi=200)
    print(f"Wrote {folder}", file=sys.stderr)


def _run(arguments: argparse.Namespace) -> None:
    model = chosen_model(arguments)
    data = read(model, _source(arguments.source), arguments.column, arguments.id, arguments.time, arguments.wide)
    future = None if arguments.future is None else read_table(arguments.future)
    if arguments.forecast is not None:
        require_whole("--forecast", arguments.forecast, minimum=1)
        model.prepared(data).inputs(with_future(data, arguments.forecast, future, model.needed_ahead)[0])
    if arguments.forecast_at is not None:
        if arguments.forecast is not None:
            raise ValueError("Give either --forecast or --forecast-at, not both.")
        with_future_times(data, arguments.forecast_at, future, model.needed_ahead)
    if arguments.out is not None:
        _require_room(arguments.out, arguments.overwrite)

    with warnings.catch_warnings():
        # The warning comes last instead, where it cannot scroll away.
        warnings.simplefilter("ignore", FitWarning)
        fit = seqppl.fit(
            model,
            data,
            method=arguments.method,
            seed=arguments.seed,
            draws=arguments.draws,
            progress=not arguments.quiet,
        )
    try:
        _report(fit, arguments, future)
    finally:
        if fit.warning:
            print(f"\nWarning: {fit.warning}", file=sys.stderr)


def _report(fit: Fit, arguments: argparse.Namespace, future: pd.DataFrame | None) -> None:
    if arguments.out is not None:
        # First of all, so that no later failure loses the fit.
        _save(arguments.out, fit, arguments.overwrite)
    say("\n".join([fit.title, *fit.notes]))
    tables = {"summary": fit.summary().rename_axis("parameter")}
    if fit.method == "adam":
        show("Training", pd.DataFrame([fit.diagnostics]), index=False)
    else:
        show("Parameters", fit.summary().dropna(axis=1, how="all"))
    if hasattr(fit, "aic"):
        say(f"\nlog-likelihood {fit.log_likelihood:.3f}   AIC {fit.aic:.2f}   BIC {fit.bic:.2f}")
    if hasattr(fit, "pareto_k"):
        say(f"\nPareto k {fit.pareto_k:.2f}")

    if fit.time_unit and fit.has_discrete_states:
        show("Mean stays", fit.dwell_times())
        with contextlib.suppress(UnsupportedQuery):
            show("Hazard ratios", fit.hazard_ratios())

    if fit.has_hidden_states or (arguments.out is not None and fit.has_states):
        tables["states"] = flat(state_table(fit))
    if fit.has_hidden_states and fit.has_discrete_states:
        show("Regimes", spells(tables["states"], fit), index=False)
    elif fit.has_hidden_states:
        show("Smoothed states, with 95% intervals", tables["states"])
    elif fit.has_discrete_states:
        # A chain may have no unique long run, or too many histories to find it.
        with contextlib.suppress(UnsupportedQuery):
            show("Long-run shares", fit.stationary())
    if arguments.forecast is not None or arguments.forecast_at is not None:
        ahead = fit.forecast(arguments.forecast, times=arguments.forecast_at, future=future, seed=arguments.seed)
        tables["forecast"] = flat(ahead)
        show("Forecast" if fit.data.symbols else "Forecast, with 95% intervals", tables["forecast"])
    if arguments.out is not None:
        _write(arguments.out, fit, tables)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    # Spares the interpreter a last sweep over all that JAX has built, which is a twentieth of a small fit's time.
    atexit.register(gc.freeze)
    try:
        _run(arguments)
    except (ValueError, OSError, ImportError) as error:
        print(f"seqppl: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("seqppl: interrupted", file=sys.stderr)
        return 130
    return 0
