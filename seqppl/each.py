"""`seqppl.fit_each`: many separate series, each with parameters of its own."""

import sys
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from seqppl.arguments import require_whole
from seqppl.data import Sequences
from seqppl.data.sequences import take_rows
from seqppl.density.padding import common_lengths
from seqppl.fitting import as_model, fit_prepared, read
from seqppl.results import Fit, FitWarning
from seqppl.runtime.placement import on_host
from seqppl.runtime.threads import Tick, side_by_side
from seqppl.zoo import Model

_NAMED = 5


class Fits(dict[Hashable, Fit]):
    """The fit of each sequence, by its id, in the data's order.

    Attributes:
        failures: for each sequence that could not be fitted, the reason.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp")
        >>> fits = seqppl.fit_each(seqppl.zoo.AR(1), {"a": gnp[:130], "b": gnp[3:]}, method="map", progress=False)
        >>> list(fits), fits.problems
        (['a', 'b'], {})
    """

    def __init__(self, fits: Mapping[Hashable, Fit], failures: Mapping[Hashable, str], name: Hashable) -> None:
        super().__init__(fits)
        self.failures, self._name = dict(failures), name

    def __missing__(self, key: Hashable) -> Fit:
        raise KeyError(f"{key!r} could not be fitted: {self.failures[key]}" if key in self.failures else key)

    def _stacked(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(tables, keys=pd.Index(list(self), tupleize_cols=False), names=[self._name])

    @property
    def problems(self) -> dict[Hashable, list[str]]:
        """For each fit that should not be trusted, its `problems`.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fits = seqppl.fit_each(seqppl.zoo.AR(1), {"a": gnp[:130], "b": gnp[3:]}, method="map", progress=False)
            >>> fits.problems
            {}
        """
        return {key: fit.problems for key, fit in self.items() if fit.problems}

    def summary(self) -> pd.DataFrame:
        """Every fit's summary, by id and parameter.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fits = seqppl.fit_each(seqppl.zoo.AR(1), {"a": gnp[:130], "b": gnp[3:]}, method="map", progress=False)
            >>> fits.summary().xs("noise_sd", level=1)["mean"].round(1).tolist()
            [1.0, 1.0]
        """
        return self._stacked([fit.summary() for fit in self.values()])

    def forecast(self, steps: int, *, future: Mapping[Hashable, Any] | None = None, **options: Any) -> pd.DataFrame:
        """Every fit's forecast, by id and time. `future` maps each id to its covariates at those steps.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fits = seqppl.fit_each(seqppl.zoo.AR(1), {"a": gnp[:130], "b": gnp[3:]}, method="map", progress=False)
            >>> len(fits.forecast(3))
            6
        """
        if future is not None and not (isinstance(future, Mapping) and future.keys() >= self.keys()):
            raise ValueError("future= must map every id to its covariates, as dict(list(table.groupby('id'))) does.")
        return self._stacked(
            [
                fit.forecast(steps, future=None if future is None else future[key], **options)
                for key, fit in self.items()
            ]
        )

    def __repr__(self) -> str:
        doubts = f", of which {len(self.problems):,} should not be trusted" if self.problems else ""
        failed = f". {len(self.failures):,} more could not be fitted" if self.failures else ""
        return f"{len(self):,} fits{doubts}{failed}\n{self.summary()}"


def _apart(data: Sequences) -> Iterator[tuple[Hashable, Sequences]]:
    if data.index.nlevels == 1:
        raise ValueError(
            "fit_each needs several sequences, and the data is one. Name the column of ids with id=, pass wide=True "
            "if each column is a series, or use seqppl.fit."
        )
    keys, times = data.index.get_level_values(0)[data.starts].tolist(), data.index.get_level_values(-1)
    for key, end, length in zip(keys, np.cumsum(data.lengths).tolist(), data.lengths, strict=True):
        rows = slice(end - length, end)
        covariates = take_rows(data.covariates, np.arange(end - length, end))
        yield key, replace(data, values=data.values[rows], index=times[rows], lengths=(length,), covariates=covariates)


def _first_of(reasons: Mapping[Hashable, str]) -> str:
    keys = ", ".join(map(repr, list(reasons)[:_NAMED]))
    more = f" and {len(reasons) - _NAMED:,} more" if len(reasons) > _NAMED else ""
    return f"{keys}{more}. {'The first: ' if len(reasons) > 1 else ''}{next(iter(reasons.values()))}"


def _prepared(model: Model, parts: dict[Hashable, Sequences], fixed: Any) -> dict[Hashable, Model]:
    """Bad data is refused before any time is spent on the rest."""
    models, refused = {}, {}
    with on_host():
        for key, part in parts.items():
            try:
                models[key] = model.prepared(part, fixed)
            except ValueError as error:
                refused[key] = str(error)
    if refused:
        raise ValueError(f"Correct or leave out these sequences, which cannot be fitted: {_first_of(refused)}")
    return models


def fit_each(
    model: Any,
    data: Any,
    *,
    seed: int = 0,
    progress: bool = True,
    column: Any = None,
    id: Hashable = None,
    time: Hashable = None,
    wide: bool = False,
    covariates: Sequence[str] | str = (),
    fixed: Mapping[str, Any] | None = None,
    **options: Any,
) -> Fits:
    """Fit the model to each sequence apart, with default priors scaled to that sequence.

    `fit` on the same data would give them all one set of parameters. The fits share their compiled programs and run
    side by side. Those that should not be trusted give one `FitWarning` between them.

    Args:
        data: a table with `id=` or `wide=True`, or a list or dict of sequences.
        seed: each sequence takes a seed of its own from this one, so that their simulation errors are independent.
        options: passed to `fit`, as are the other arguments.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp")
        >>> fits = seqppl.fit_each(seqppl.zoo.AR(1), {"a": gnp[:130], "b": gnp[3:]}, method="map", progress=False)
        >>> fits["b"].params["coefficients"].round(1).tolist()
        [0.3]
    """
    if "checkpoint" in options:
        raise TypeError("checkpoint= serves a single fit. Leave it out.")
    unprepared = as_model(model, covariates).holding(fixed)
    sequences = read(unprepared, data, column, id, time, wide)
    parts = dict(_apart(sequences))
    models = _prepared(unprepared, parts, fixed)
    seeds = np.random.default_rng(require_whole("seed", seed, minimum=0)).integers(2**63, size=len(parts))
    lengths = common_lengths(sequences.lengths)
    fits: dict[Hashable, Fit] = {}
    failures: dict[Hashable, str] = {}

    def run(key: Hashable, seed: int, length: int, tick: Tick) -> None:
        try:
            fits[key] = fit_prepared(models[key], parts[key], seed=seed, length=length, progress=False, **options)
        except ValueError as error:
            failures[key] = str(error)
        tick(1)

    jobs = [partial(run, *job) for job in zip(parts, seeds.tolist(), lengths.tolist(), strict=True)]
    # One fit of each length goes first, so that no program is compiled twice.
    leading = set(np.unique(lengths, return_index=True)[1].tolist())
    with tqdm(total=len(jobs), desc="sequences", disable=not progress, file=sys.stderr) as bar:
        for number in sorted(leading):
            jobs[number](bar.update)
        side_by_side([job for number, job in enumerate(jobs) if number not in leading], bar)

    failures = {key: failures[key] for key in parts if key in failures}
    if not fits:
        raise ValueError(f"No sequence could be fitted. {next(iter(failures.values()))}")
    result = Fits({key: fits[key] for key in parts if key in fits}, failures, sequences.index.names[0])
    doubts = {key: problems[0] for key, problems in result.problems.items()}
    lines = [f"These sequences could not be fitted, and are in .failures: {_first_of(failures)}"] if failures else []
    lines += [f"These fits should not be trusted, and are in .problems: {_first_of(doubts)}"] if doubts else []
    if lines:
        warnings.warn("\n".join(lines), FitWarning, stacklevel=2)
    return result
