"""Arrays over time as labelled tables, and intervals of mixtures over the draws."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtr, ndtri

from seqppl.data import Sequences

# Quantiles of a mixture use evenly spaced draws: as many as fit in so many cells, and at least so many.
_MIXTURE_CELLS = 400_000
_MIN_COMPONENTS = 20
_BISECTIONS = 30
# xarray refuses a level of an index that has the name of a dimension.
_DIMENSIONS = ("draw", "step", "column", "state")


def tails(level: float) -> tuple[float, float]:
    if not 0 < level < 1:
        raise ValueError(f"level is the share that an interval covers, such as 0.9; got {level!r}.")
    return (1 - level) / 2, (1 + level) / 2


def statistics_table(statistics: dict[str, np.ndarray], index: pd.Index, names: Sequence[Any]) -> pd.DataFrame:
    """Columns are the statistics, or (statistic, name) pairs if there are several names."""
    parts = {
        key: pd.DataFrame(value.reshape(len(index), -1)[:, : len(names)], index, names)
        for key, value in statistics.items()
    }
    table = pd.concat(parts, axis=1)
    return table.droplevel(1, axis=1) if len(names) == 1 else table


def over_time(draws: np.ndarray, index: pd.Index, name: str, last: pd.Index | None = None) -> xr.DataArray:
    """[draw, time] or [draw, time, entry]. In a panel, "step" stands for (id, time) pairs."""
    if isinstance(index, pd.MultiIndex):
        index = index.set_names([f"{level}_" if level in _DIMENSIONS else level for level in index.names])
        time, coords = "step", xr.Coordinates.from_pandas_multiindex(index, "step")
    else:
        time, coords = "time", xr.Coordinates({"time": index.rename("time")})
    if last is None:
        return xr.DataArray(draws.reshape(draws.shape[:2]), coords, ("draw", time), name)
    array = xr.DataArray(draws.reshape(*draws.shape[:2], -1)[..., : len(last)], coords, ("draw", time, last.name), name)
    return array.assign_coords({last.name: last.to_numpy()})


def values_over_time(draws: np.ndarray, data: Sequences, index: pd.Index) -> xr.DataArray:
    """Draws of the observations, with symbols decoded."""
    draws = data.decoded(draws)
    if len(data.columns) == 1:
        return over_time(draws, index, data.columns[0])
    return over_time(draws, index, "y", pd.Index(data.columns, name="column"))


def mixture_statistics(
    chunks: Iterable[tuple[np.ndarray, np.ndarray]], count: int, level: float | None
) -> dict[str, np.ndarray]:
    """Mean and sd of an equal mixture, from its components' means and variances, in one pass.

    With a `level`, the components are Gaussian and the interval is added.
    """
    seen = 0
    for means, variances in chunks:
        if not seen:
            origin, first, second = means[0], 0.0, 0.0
            stride = -(-count // max(_MIN_COMPONENTS, _MIXTURE_CELLS // origin.size))
            kept = np.empty((2, 0 if level is None else -(-count // stride), *origin.shape))
        first += (means - origin).sum(0)
        second += ((means - origin) ** 2 + variances).sum(0)
        if level is not None:
            places, offsets = np.divmod(seen + np.arange(len(means)), stride)
            kept[:, places[offsets == 0]] = means[offsets == 0], variances[offsets == 0]
        seen += len(means)
    statistics = {
        "mean": origin + first / seen,
        "sd": np.sqrt(np.maximum(second / seen - (first / seen) ** 2, 0)),
    }
    if level is not None:
        blocks = np.array_split(kept.reshape(2, -1, origin.size), -(-kept[0].size // _MIXTURE_CELLS), axis=2)
        # The components that were kept give the shape; all of them give the centre and the width.
        centre, width = kept[0].mean(0), np.sqrt(kept[0].var(0) + np.maximum(kept[1], 0).mean(0))
        stretch = np.divide(statistics["sd"], width, out=np.ones(origin.shape), where=width > 0)
        for name, share in zip(("lower", "upper"), tails(level), strict=True):
            bounds = [_mixture_quantile(means, np.sqrt(np.maximum(variances, 0)), share) for means, variances in blocks]
            bound = np.concatenate(bounds).reshape(origin.shape)
            statistics[name] = bound if stride == 1 else statistics["mean"] + (bound - centre) * stretch
    return statistics


def _mixture_quantile(means: np.ndarray, sds: np.ndarray, share: float) -> np.ndarray:
    each = means + sds * ndtri(share)
    low, high = each.min(0), each.max(0)
    for _ in range(_BISECTIONS if len(means) > 1 else 0):
        middle = (low + high) / 2
        with np.errstate(invalid="ignore", divide="ignore"):
            below = np.where(sds > 0, ndtr((middle - means) / sds), middle >= means).mean(0) < share
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return (low + high) / 2
