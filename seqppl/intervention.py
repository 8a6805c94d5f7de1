"""`seqppl.impact`: the effect of an intervention, against a forecast from before it."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from seqppl.data import Sequences
from seqppl.data.times.cut import from_time
from seqppl.fitting import as_model, fit_prepared, read
from seqppl.results import Fit, FitWarning, forecasts, history
from seqppl.results.held_back import held_back
from seqppl.results.tables import statistics_table, tails
from seqppl.runtime.placement import on_host
from seqppl.zoo.emissions.circular import angle_columns


@dataclass(frozen=True, repr=False)
class Impact:
    """What an intervention changed. Each table has a row for each time from its start: mean, sd, lower and upper.

    Attributes:
        predicted: what would have been observed without it.
        pointwise: the observed value less that; NaN where nothing was observed.
        cumulative: the sum of those effects so far, within each sequence.
        level: the share that the intervals cover.
        fit: the fit to the data before the intervention.
        observed: all the data, as the model observes it.

    Example:
        >>> import seqppl
        >>> nile = seqppl.datasets.load("nile")
        >>> dam = seqppl.impact(seqppl.zoo.AR(1), nile, start=1899, method="map", starts=2, progress=False)
        >>> dam.pointwise.index[[0, -1]].tolist(), list(dam.pointwise)
        ([1899, 1970], ['mean', 'sd', 'lower', 'upper'])
    """

    predicted: pd.DataFrame
    pointwise: pd.DataFrame
    cumulative: pd.DataFrame
    level: float
    fit: Fit
    observed: Sequences
    _summary: pd.DataFrame

    def summary(self) -> pd.DataFrame:
        """The "average", "cumulative" and "relative" effect over all the observed values from the start on.

        `p_value` is the share of forecasts at least as far out as the data, on either side. The relative effect is a
        share of the predicted total, and is NaN if that total may be zero.
        """
        return self._summary.copy()

    def plot(self, **options: Any) -> Any:
        """The data beside the forecast, and the two effects, as a matplotlib figure. See `plots.impact` for options."""
        from seqppl.plots import impact  # Plots stand above this, and matplotlib is slow to import.

        return np.ravel(impact(self, **options))[0].figure

    def __repr__(self) -> str:
        table = self._summary.to_string(float_format="{:.5g}".format)
        return f"Effect of the intervention, with {100 * self.level:g}% intervals\n{table}"


def _statistics(draws: np.ndarray, level: float) -> dict[str, np.ndarray]:
    lower, upper = np.quantile(draws, tails(level), axis=0, method="inverted_cdf")
    return {"mean": draws.mean(0), "sd": draws.std(0), "lower": lower, "upper": upper}


def _summary(observed: np.ndarray, paths: np.ndarray, level: float) -> pd.DataFrame:
    """For one column: observed[row] and paths[draw, row]."""
    seen = ~np.isnan(observed)
    total, totals = observed[seen].sum(), paths[:, seen].sum(1)
    effects, predicted = total - totals, _statistics(totals, level)
    whole = pd.Series({"observed": total, "predicted": predicted["mean"]} | _statistics(effects, level), dtype=float)
    relative = whole * np.nan
    if predicted["lower"] > 0 or predicted["upper"] < 0:
        relative = whole / abs(predicted["mean"])
        with np.errstate(divide="ignore", invalid="ignore"):
            relative[["lower", "upper"]] = np.nanquantile(effects / abs(totals), tails(level), method="inverted_cdf")
    table = pd.DataFrame({"average": whole / max(seen.sum(), 1), "cumulative": whole, "relative": relative}).T
    table["p_value"] = min(2 * (1 + min((effects <= 0).sum(), (effects >= 0).sum())) / (1 + len(effects)), 1)
    return (table if seen.any() else table * np.nan).rename_axis("effect")


def _effects(fit: Fit, data: Sequences, later: np.ndarray, paths: np.ndarray, level: float) -> Impact:
    observed, index = data.table[later], data.index[later]
    effects = observed - paths
    bounds = np.flatnonzero(np.diff(data.starts.cumsum()[later])) + 1
    running = np.concatenate([np.nancumsum(part, axis=1) for part in np.split(effects, bounds, axis=1)], axis=1)
    predicted, pointwise, cumulative = (
        statistics_table(_statistics(draws, level), index, data.columns) for draws in (paths, effects, running)
    )
    tables = {name: _summary(observed[:, k], paths[..., k], level) for k, name in enumerate(data.columns)}
    summary = pd.concat(tables, names=["column"]) if len(tables) > 1 else tables[data.columns[0]]
    return Impact(predicted, pointwise, cumulative, level, fit, data, summary)


def _from_start(data: Sequences, start: Any) -> np.ndarray:
    later, seen = from_time(data, start, "start"), ~np.isnan(data.table).all(1)
    for part, side in ((seen & ~later, "before"), (seen & later, "at or after")):
        if not part.any():
            first, last = np.flatnonzero(seen)[[0, -1]] if seen.any() else (0, -1)
            raise ValueError(
                f"The intervention at start={start!r} is outside the data, which runs from {data.label(first)} to "
                f"{data.label(last)}: nothing was observed {side} it. Give the first time that it affects."
            )
    return later


def impact(
    model: Any,
    data: Any,
    *,
    start: Any,
    level: float = 0.9,
    seed: int = 0,
    column: Any = None,
    id: Hashable = None,
    time: Hashable = None,
    wide: bool = False,
    covariates: Sequence[str] | str = (),
    fixed: Mapping[str, Any] | None = None,
    **options: Any,
) -> Impact:
    """The effect of an intervention: the data from `start` on, less a joint forecast from a fit to the data before.

    Nothing from `start` on touches that fit, the scaling of its priors included. Covariates, such as control series,
    enter the forecast at their real values, so the intervention must not have affected them.

    Args:
        start: the first time that the intervention affects, as a date or a label of the data's times. Among dates, a
            year stands for its first moment. A whole number that cannot be a time is a position, counted from 0 in
            each sequence. One that may be either a year or a position is refused.
        level: the share that the intervals cover.
        options: passed to `fit`, as are the other arguments. A point estimate leaves out the parameters' uncertainty,
            so its intervals are too narrow.

    Example:
        >>> import seqppl
        >>> nile = seqppl.datasets.load("nile")
        >>> dam = seqppl.impact(seqppl.zoo.AR(1), nile, start=1899, method="map", starts=2, progress=False)
        >>> round(float(dam.summary().loc["relative", "mean"]), 1)
        -0.2
    """
    tails(level)
    unprepared = as_model(model, covariates).holding(fixed)
    sequences = read(unprepared, data, column, id, time, wide)
    if sequences.symbols is not None or sequences.alphabets:
        raise ValueError("An effect is a difference of numbers, and this data holds symbols. Model a count or a share.")
    later = _from_start(sequences, start)
    before = sequences.select(~later)
    try:
        with on_host():
            prepared = unprepared.prepared(before, fixed)
        if angles := angle_columns(prepared, before):
            raise ValueError(f"{angles[0]!r} is an angle, whose differences do not add up. Leave that column out.")
        fit = fit_prepared(prepared, before, seed=seed, **options)
    except ValueError as error:
        raise ValueError(f"Fitting to the {len(before.values):,} steps before start={start!r}: {error}") from error
    if fit.warning:
        warnings.warn(fit.warning, FitWarning, stacklevel=2)
    blank, truth = held_back(fit.replay, sequences, later, "The effect of an intervention")
    rows = np.flatnonzero(later)
    history.require_history(fit.replay, blank, rows, "to forecast from")
    return _effects(fit, truth.data, later, forecasts.simulate_future(fit.replay, blank, rows, seed), level)
