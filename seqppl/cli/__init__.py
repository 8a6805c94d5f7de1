"""The `seqppl` command: parse, call the library, print."""

import argparse
import contextlib
import inspect
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

import seqppl
from seqppl import datasets, zoo
from seqppl.cli.report import flat, say, show, spells, state_table
from seqppl.data import read_table, require_whole, with_future, write_table
from seqppl.distributions import NeuralAutoregressive
from seqppl.fitting import METHODS, read
from seqppl.kernels.neural import BODIES
from seqppl.results import Fit, FitWarning, diagnostics
from seqppl.zoo.emissions import FAMILIES

MODELS = {name.lower(): getattr(zoo, name) for name in zoo.__all__ if zoo.Model in getattr(zoo, name).__mro__[1:]}
OUTPUTS = ("summary.csv", "states.csv", "forecast.csv", "plot.png", "fit.nc")
# What a model gets for a required argument that the command line leaves out.
_DEFAULTS = {"states": 2, "order": 1, "latent_dim": 1}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("seqppl", description="Bayesian sequence models.")
    parser.add_argument("--version", action="version", version=seqppl.__version__)
    fit = parser.add_subparsers(dest="command", required=True).add_parser(
        "fit",
        help="fit a model, and print its parameters and states",
        epilog="example: seqppl fit hmm gnp --states 2",
    )
    fit.add_argument(
        "model",
        metavar="MODEL",
        type=lambda name: name.lower().replace("_", "").replace("-", ""),
        choices=MODELS,
        help=", ".join(MODELS),
    )
    fit.add_argument(
        "source",
        metavar="SOURCE",
        help=f"a CSV, TSV, Excel or Parquet file, or one of {', '.join(datasets.NAMES)}",
    )

    data = fit.add_argument_group("data")
    data.add_argument("--column", action="append", help="the column to model; repeat it for several")
    data.add_argument("--id", help="the column that says which sequence a row belongs to")
    data.add_argument("--time", help="the column that orders the rows")
    data.add_argument("--wide", action="store_true", help="each column is a sequence of its own")

    model = fit.add_argument_group("model")
    model.add_argument("--states", type=int, metavar="K", help="hidden states, or an LDS's latent dimensions")
    model.add_argument(
        "--emission",
        action="append",
        metavar="E",
        help=f"FAMILY, or COLUMN=FAMILY for each column: {', '.join(FAMILIES)}",
    )
    model.add_argument("--order", type=int, metavar="P", help="lags")
    model.add_argument("--body", choices=BODIES, help="the network of a neural sequence model")
    model.add_argument("--trend", choices=("level", "linear"))
    model.add_argument("--seasonal", type=int, metavar="PERIOD")
    model.add_argument(
        "--switching",
        action="append",
        metavar="PART",
        help="mean, intercept, coefficients or noise_sd; repeat it for several",
    )
    model.add_argument(
        "--trials",
        type=lambda text: int(text) if text.isdigit() else text,
        help="of binomial emissions: a number or a column",
    )
    model.add_argument("--transition", metavar="FORMULA", help='covariates of the transitions, as in "~ x + (1 | id)"')
    model.add_argument("--regressors", metavar="FORMULA")

    run = fit.add_argument_group("fitting and output")
    run.add_argument("--method", choices=METHODS, help="by default nuts, or pmmh where that is needed")
    run.add_argument("--seed", type=int, default=0, metavar="N")
    run.add_argument("--draws", type=int, default=1000, metavar="N", help="for each chain")
    run.add_argument("--forecast", type=int, metavar="N", help="steps to forecast")
    run.add_argument("--future", metavar="FILE", help="covariates for those steps")
    run.add_argument("--out", type=Path, metavar="DIR", help=f"write {', '.join(OUTPUTS)}")
    run.add_argument("--overwrite", action="store_true", help="replace those files if they exist")
    run.add_argument("--quiet", action="store_true", help="show no progress")
    return parser


def _emission(given: list[str]) -> str | dict[str, str]:
    if len(given) == 1 and "=" not in given[0]:
        return given[0].lower()
    if not all("=" in pair for pair in given):
        raise ValueError("For several families, write each as --emission COLUMN=FAMILY.")
    return {column: family.lower() for column, family in (pair.rsplit("=", 1) for pair in given)}


def _model(arguments: argparse.Namespace) -> zoo.Model:
    family = MODELS[arguments.model]
    accepted = inspect.signature(family).parameters
    settings: dict[str, Any] = {
        name: value
        for name, value in _DEFAULTS.items()
        if name in accepted and accepted[name].default is inspect.Parameter.empty
    }
    for option in (
        "states",
        "emission",
        "order",
        "body",
        "trend",
        "seasonal",
        "switching",
        "trials",
        "transition",
        "regressors",
    ):
        if (value := getattr(arguments, option)) is None:
            continue
        name = {"states": "latent_dim", "regressors": "controls"}.get(option, option) if family is zoo.LDS else option
        if name not in accepted or (family is zoo.Markov and option == "states"):
            raise ValueError(f"--{option} does not apply to {arguments.model}. Leave it out.")
        settings[name] = _emission(value) if option == "emission" else value
    return family(**settings)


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
    model = _model(arguments)
    data = read(model, _source(arguments.source), arguments.column, arguments.id, arguments.time, arguments.wide)
    future = None if arguments.future is None else read_table(arguments.future)
    if arguments.forecast is not None:
        require_whole("--forecast", arguments.forecast, minimum=1)
        model.prepared(data).inputs(with_future(data, arguments.forecast, future, model.needed_ahead)[0])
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
        if fit.problems:
            print(f"\nWarning: {diagnostics.warning_text(fit.problems)}", file=sys.stderr)


def _report(fit: Fit, arguments: argparse.Namespace, future: pd.DataFrame | None) -> None:
    if arguments.out is not None:
        # First of all, so that no later failure loses the fit.
        _save(arguments.out, fit, arguments.overwrite)
    say("\n".join([fit.title, *fit.notes]))
    tables = {"summary": fit.summary().rename_axis("parameter")}
    network = isinstance(fit.replay.law, NeuralAutoregressive)
    if fit.method == "adam":
        show("Training", pd.DataFrame([fit.diagnostics]), index=False)
    else:
        show("Parameters", fit.summary().dropna(axis=1, how="all"))
    if hasattr(fit, "aic"):
        say(f"\nlog-likelihood {fit.log_likelihood:.3f}   AIC {fit.aic:.2f}   BIC {fit.bic:.2f}")
    if hasattr(fit, "pareto_k"):
        say(f"\nPareto k {fit.pareto_k:.2f}")

    if fit.has_hidden_states or (arguments.out is not None and not network):
        tables["states"] = flat(state_table(fit))
    if fit.has_hidden_states and fit.has_discrete_states:
        show("Regimes", spells(tables["states"], fit), index=False)
    elif fit.has_hidden_states:
        show("Smoothed states, with 95% intervals", tables["states"])
    elif fit.has_discrete_states:
        # A chain may have no unique long run, or too many histories to find it.
        with contextlib.suppress(ValueError):
            show("Long-run shares", fit.stationary())
    if arguments.forecast is not None:
        tables["forecast"] = flat(fit.forecast(arguments.forecast, future=future, seed=arguments.seed))
        show("Forecast" if fit.data.symbols else "Forecast, with 95% intervals", tables["forecast"])
    if arguments.out is not None:
        _write(arguments.out, fit, tables)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        _run(arguments)
    except (ValueError, OSError, ImportError) as error:
        print(f"seqppl: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("seqppl: interrupted", file=sys.stderr)
        return 130
    return 0
