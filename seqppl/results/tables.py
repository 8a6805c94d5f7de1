"""Arrays over time as labelled tables, and intervals of mixtures over the draws."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqppl.data import Sequences
from seqppl.results.mixtures import normal_quantile
from seqppl.results.tally import Tally

Statistics = dict[str, np.ndarray]

# Quantiles of a mixture use evenly spaced draws: as many as fit in so many cells, and at least so many.
_MIXTURE_CELLS = 400_000
_MIN_COMPONENTS = 20
# xarray refuses a level of an index that has the name of a dimension.
_DIMENSIONS = ("draw", "step", "column", "state")


def tails(level: float) -> tuple[float, float]:
    if not 0 < level < 1:
        raise ValueError(f"level is the share that an interval covers, such as 0.9; got {level!r}.")
    return (1 - level) / 2, (1 + level) / 2


def named_shares(level: float, quantiles: Any = ()) -> dict[str, float]:
    """The ends of the interval and any further quantiles, by the names of their columns."""
    wanted = np.ravel(() if quantiles is None else quantiles)
    if wanted.size and (wanted.dtype.kind != "f" or not ((wanted > 0) & (wanted < 1)).all()):
        raise ValueError(f"quantiles are shares between 0 and 1, such as [0.1, 0.5, 0.9]; got {quantiles!r}.")
    further = {f"{100 * share:.10g}%": share for share in wanted.tolist()}
    return dict(zip(("lower", "upper"), tails(level), strict=True)) | further


def statistics_table(statistics: Statistics, index: pd.Index, names: Sequence[Any]) -> pd.DataFrame:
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


def components_kept(entries: int) -> int:
    """How many draws give the shape of a mixture with so many entries."""
    return max(_MIN_COMPONENTS, _MIXTURE_CELLS // entries)


def recentred(
    quantiles: Iterable[np.ndarray], centre: np.ndarray, width: np.ndarray, mean: np.ndarray, sd: np.ndarray
) -> list[np.ndarray]:
    """Quantiles from some of the draws, whose mean and sd are `centre` and `width`, moved to those of them all."""
    stretch = np.divide(sd, width, out=np.ones(sd.shape), where=width > 0)
    return [mean + (quantile - centre) * stretch for quantile in quantiles]


def _normal_quantiles(means: np.ndarray, variances: np.ndarray, whole: Statistics, shares: Iterable[float]) -> Any:
    """Of an equal mixture of these components, which are some of those that have the mean and sd in `whole`."""
    shape, variances = means.shape[1:], np.maximum(variances, 0)
    parts = np.stack([means, np.sqrt(variances)]).reshape(2, len(means), -1)
    blocks = np.array_split(parts, min(-(-means.size // _MIXTURE_CELLS), parts.shape[2]), axis=2)
    found = (
        np.concatenate([normal_quantile(mean, sd, share) for mean, sd in blocks]).reshape(shape) for share in shares
    )
    return recentred(found, means.mean(0), np.sqrt(means.var(0) + variances.mean(0)), whole["mean"], whole["sd"])


def moment_statistics(
    means: Tally, variances: Tally, shares: dict[str, float], rows: np.ndarray, entries: int | None = None
) -> Statistics:
    """Mean and sd of an equal mixture, at these rows and the first few entries. For quantiles it must be Gaussian."""
    own: Any = (...,) if entries is None else (..., slice(entries))
    sd = np.sqrt(np.maximum(means.variance + variances.mean, 0))
    statistics = {"mean": means.mean[rows][own], "sd": sd[rows][own]}
    if not shares:
        return statistics
    quantiles = _normal_quantiles(means.draws(rows)[own], variances.draws(rows)[own], statistics, shares.values())
    return statistics | dict(zip(shares, quantiles, strict=True))


def mixture_statistics(chunks: Iterable[tuple[np.ndarray, np.ndarray]], count: int, level: float) -> Statistics:
    """Mean, sd and interval of an equal mixture of Gaussians, from their means and variances, in one pass."""
    means, variances, kept = Tally(), Tally(spread=False), []
    for chunk in chunks:
        stride = -(-count // components_kept(chunk[0][0].size))
        kept.append(np.array([part[-means.count % stride :: stride] for part in chunk]))
        means.add(chunk[0])
        variances.add(chunk[1])
    statistics = {"mean": means.mean, "sd": np.sqrt(np.maximum(means.variance + variances.mean, 0))}
    some_means, some_variances = np.concatenate(kept, 1)
    statistics["lower"], statistics["upper"] = _normal_quantiles(some_means, some_variances, statistics, tails(level))
    return statistics
