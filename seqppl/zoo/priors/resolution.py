"""The grid to which data was rounded, and whether any state may be narrow enough for that to matter."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betainc

from seqppl.data import Sequences

# A gap within this share of a step from a whole number of steps is on the grid. Converted units stray so far.
_TOLERANCE = 0.02
# So many gaps must lie on a grid, and such a share of them all.
_MIN_GAPS, _MIN_SHARE = 12, 0.8
# Among so many values without a tie, a grid would be too fine to matter.
_MAX_UNTIED = 10_000
# Within a flat density, a window has a third of the values of one three times as wide. A peak has over this share.
_PEAK_SHARE, _PEAK_LEVEL = 0.4, 1e-4
_PEAK_RADII = (0, 1, 2)
# Covariates can explain all but a small part of a spread, so with them every grid this coarse counts.
_COARSE_STEPS = 300
# An unrounded column has an atom if one value follows itself so often, or is so frequent and such a share of all.
_MIN_REPEATS, _ATOM_SHARE = 10, 0.2


class Grid(NamedTuple):
    width: float
    origin: float  # NaN where there is no grid, and the width only gives a repeated value a probability


def checked_step(resolution: Any) -> float:
    if not (isinstance(resolution, Real) and 0 <= float(resolution) < np.inf):
        raise ValueError(f"resolution is the step to which values were rounded, or 0 for none; got {resolution!r}.")
    return float(resolution)


def _distinct(column: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.unique(column[~np.isnan(column)], return_counts=True)


def _step(values: np.ndarray, counts: np.ndarray) -> float | None:
    """The commonest gap between neighbouring values, if the other gaps are its multiples.

    A gap counts as often as the rarer of its ends occurs, so a stray value has little say.
    """
    if len(values) < 3:
        return None
    order = np.argsort(np.diff(values))
    gaps, weights = np.diff(values)[order], np.minimum(counts[1:], counts[:-1])[order]
    before = np.append(0, weights.cumsum())
    support = before[np.searchsorted(gaps, gaps * (1 + _TOLERANCE), "right")] - before[:-1]
    middles = np.searchsorted(before, before[:-1] + support / 2, "right") - 1
    for step in gaps[middles[np.argsort(-support, kind="stable")[:3]]]:
        multiples = np.round(gaps / step)
        fitting = (multiples > 0) & (np.abs(gaps / step - multiples) < _TOLERANCE)
        # Any gap is a multiple of itself, and of the sliver that a nudged value leaves.
        trivial = fitting.sum() < 2 or (step == gaps[0] < _TOLERANCE * gaps[1] and weights[0] == 1)
        if not trivial and weights @ fitting >= _MIN_SHARE * before[-1] and _enough(weights @ fitting, counts):
            return float(f"{step:.10g}")
    return None


def _enough(gaps: int, counts: np.ndarray) -> bool:
    """Whether the evidence for a grid is more than chance: many gaps on it, or many values in few places."""
    return gaps >= _MIN_GAPS or counts.sum() >= _MIN_GAPS * len(counts)


def find_grid(column: np.ndarray) -> Grid | None:
    """The grid on which nearly all values lie, whatever their units and origin."""
    values, counts = _distinct(column)
    if len(values) == counts.sum() > _MAX_UNTIED:
        return None
    step, repeated = _step(values, counts), counts > 1
    # Many stray values, such as interpolated ones, split every gap. The repeated values still show the grid.
    if step is None and counts[repeated].sum() >= _MIN_SHARE * counts.sum():
        step = _step(values[repeated], counts[repeated])
    return None if step is None else Grid(step, values[counts.argmax()])


def resolution_of(column: np.ndarray) -> float:
    """The step of the column's grid, or else the least gap between its values; 0 if they are all equal."""
    if grid := find_grid(column):
        return grid.width
    gaps = np.diff(_distinct(column)[0])
    return gaps.min() if len(gaps) else 0.0


def _is_peak(near: np.ndarray, within: np.ndarray) -> bool:
    """A one-sided binomial test, of `near` out of `within`, for each window."""
    return bool((betainc(near, within - near + 1, _PEAK_SHARE)[near > 0] < _PEAK_LEVEL).any())


def _has_narrow_peak(column: np.ndarray, grid: Grid) -> bool:
    """Whether values crowd into a few steps: among all of them, or among those that follow some value."""
    cells = np.round((column - grid.origin) / grid.width)
    ordered, jumps = np.sort(cells[~np.isnan(cells)]), np.abs(np.diff(cells))
    distinct = np.unique(ordered)
    source = np.searchsorted(distinct, cells[:-1])

    def around(radius: int) -> np.ndarray:
        overall = np.searchsorted(ordered, distinct + radius, "right") - np.searchsorted(ordered, distinct - radius)
        return np.concatenate([overall, np.bincount(source[jumps <= radius], minlength=len(distinct))])

    return any(_is_peak(around(radius), around(3 * radius + 1)) for radius in _PEAK_RADII)


def _atom_width(column: np.ndarray) -> float:
    """If an unrounded column rests on some value, as when a machine is off: a width within which few others lie."""
    values, counts = _distinct(column)
    repeated = column[1:][column[1:] == column[:-1]]
    runs = np.unique_counts(repeated).counts
    common = counts.max(initial=0) >= max(_MIN_REPEATS, _ATOM_SHARE * counts.sum())
    if len(values) < 2 or not (common or runs.max(initial=0) >= _MIN_REPEATS):
        return 0.0
    return np.quantile(np.diff(values), 0.05, method="lower")


def _found_grids(data: Sequences, varying_mean: bool) -> list[Grid]:
    """Each column's grid, if some column needs the probabilities of intervals; else none.

    That is so where a state may be no wider than a few steps of the grid. For wider states the density differs
    only by the variance of the rounding, a twelfth of a squared step.
    """
    grids, needed = [], False
    for column in data.table.T:
        if grid := find_grid(column):
            coarse = np.subtract(*np.nanquantile(column, [0.84, 0.16])) / 2 < _COARSE_STEPS * grid.width
            needed = needed or (varying_mean and coarse) or _has_narrow_peak(column, grid)
        else:
            grid = Grid(_atom_width(column), np.nan)
            needed = needed or grid.width > 0
        grids.append(grid)
    return grids if needed else []


def _stated_grid(column: np.ndarray, width: float) -> Grid:
    """The grid of this step through the column's commonest value."""
    values, counts = _distinct(column)
    return Grid(width, values[counts.argmax()] if width and len(values) else np.nan)


def rounding(data: Sequences, varying_mean: bool = False, stated: Any = None) -> dict[str, np.ndarray] | None:
    """Each column's `width` and `origin`, or None if densities serve. `stated` is the user's `resolution=`."""
    if stated is None:
        grids = _found_grids(data, varying_mean)
    else:
        widths = [stated.get(name, 0) if isinstance(stated, dict) else stated for name in data.columns]
        grids = list(map(_stated_grid, data.table.T, widths))
    if not any(grid.width for grid in grids):
        return None
    width, origin = np.array(grids).T.reshape(2, *data.values.shape[1:])
    return {"width": width, "origin": origin}
