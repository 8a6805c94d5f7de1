"""Rough divisions of the time steps among hidden states, from which starting values are estimated.

None rests on one scale for all the data: an outlier, or states that differ in size by digits, would ruin that.
"""

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.spatial.distance import cdist

_TINY = np.finfo(float).tiny
# Centres are placed on so many rows.
_SAMPLE = 2000
_SAMPLE_FOR_MEDIAN = 250
_LLOYD_STEPS = 4
# In typical distances from its cluster's middle.
_OUTLYING = 10


def _thinned(table: np.ndarray, most: int = _SAMPLE_FOR_MEDIAN) -> np.ndarray:
    """Enough rows for rough quantiles. They are drawn at random, since a stride might keep to one season."""
    return table if len(table) <= most else table[np.random.default_rng(0).integers(len(table), size=most)]


def _distances(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Each row's greatest distance from the median of these rows, in typical distances of those rows."""
    few = _thinned(np.flatnonzero(rows))
    apart = np.abs(table - np.median(table[few], 0))
    typical = np.median(apart[few], 0)
    # Where most values are tied, the nearest other one gives the unit.
    for column in np.flatnonzero(typical == 0):
        typical[column] = apart[:, column].min(where=apart[:, column] > 0, initial=np.inf)
    return (apart / typical).max(1)


def _rescaled(features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The features as they are, as ranks, or with distances from a random row compressed like a logarithm."""
    kind = rng.choice(["plain", "ranks", "compressed"], p=[0.4, 0.2, 0.4])
    if kind == "ranks":
        return (
            np.column_stack([np.searchsorted(np.sort(_thinned(column, _SAMPLE)), column) for column in features.T])
            * 1.0
        )
    if kind == "compressed":
        apart = features - features[rng.integers(len(features))]
        size = np.quantile(np.abs(_thinned(apart)), rng.choice([0.1, 0.5, 0.9]), axis=0)
        return np.arcsinh(apart / np.where(size > 0, size, np.abs(apart).max(0) + _TINY))
    return features


def _k_means(features: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Seeded as in k-means++, either loosely for variety, or greedily and refined so as to miss no cluster."""
    sample = features[rng.choice(len(features), _SAMPLE, replace=False)] if len(features) > _SAMPLE else features
    careful = rng.random() < 0.5
    centres = sample[rng.integers(len(sample))][None]
    nearest = cdist(centres, sample, "sqeuclidean")[0]
    for _ in range(count - 1):
        weights = (nearest if careful else np.sqrt(nearest)) + _TINY
        tried = sample[rng.choice(len(sample), 5 if careful else 1, p=weights / weights.sum())]
        distances = np.minimum(cdist(tried, sample, "sqeuclidean"), nearest)
        best = distances.sum(1).argmin()
        centres, nearest = np.vstack([centres, tried[best]]), distances[best]
    for _ in range(_LLOYD_STEPS * careful):
        member = cdist(sample, centres).argmin(1) == np.arange(count)[:, None]
        centres = np.where(member.any(1)[:, None], member @ sample / member.sum(1).clip(1)[:, None], centres)
    return cdist(features, centres).argmin(1)


def random_division(features: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """A state for each row, by level or by volatility. Half the time, outliers are set aside as -1."""
    scaled = _rescaled(features, rng)
    if rng.random() < 0.25:
        scaled = np.sqrt(uniform_filter1d(np.abs(scaled - np.median(_thinned(scaled), 0)), 9, axis=0).clip(0))
    scaled = uniform_filter1d(scaled, rng.choice([1, 1, 1, 3, 9]), axis=0)
    path = _k_means((scaled - scaled.mean(0)) / np.maximum(scaled.std(0), _TINY), count, rng)
    for state in np.unique(path) if rng.random() < 0.5 else ():
        outlying = (path == state) & (_distances(features, path == state) > _OUTLYING)
        path[outlying if outlying.sum() < (path == state).sum() / 2 else []] = -1
    return path


def soft_weights(table: np.ndarray, path: np.ndarray, count: int) -> np.ndarray:
    """[row, state]: the path's indicators, plus a little of every row so that no estimate lands on a boundary.

    Rows far from a state give it less, in proportion, and so leave its scale alone.
    """
    weights = (path[:, None] == np.arange(count)) * 1.0
    for state in range(count):
        rows = path == state
        apart = _distances(table, rows if rows.sum() > 1 else path >= 0)
        weights[:, state] += 0.5 / len(path) / (1 + (apart / 3) ** 2)
    return weights
