"""Quantiles of mixtures, for many entries at once."""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, ndtri

# Newton's method may cycle between far modes, so after a while the bracket is only halved.
_MAX_STEPS, _NEWTON_STEPS = 100, 15
# A Newton step this small, in normal scores and in the components' typical sd, leaves an error of about its square.
_SETTLED = 1e-4
# A bracket that holds this share of the nearer tail is narrow enough for a straight line.
_NARROW = 0.02

# P(Y < point) and P(Y <= point), for points [share, row, column].
Cdf = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


def normal_quantile(means: np.ndarray, sds: np.ndarray, share: float, weights: np.ndarray | None = None) -> np.ndarray:
    """Of normal components [component, entry], by Newton's method on the normal score, kept within a bracket."""
    weights = np.broadcast_to(1 / len(means) if weights is None else weights, means.shape)
    score = ndtri(share)
    each = means + sds * score
    low, high = each.min(0), each.max(0)
    centre = (weights * means).sum(0)
    point = np.clip(centre + score * np.sqrt((weights * (sds**2 + (means - centre) ** 2)).sum(0)), low, high)
    tolerance = _SETTLED * (weights * sds).sum(0)
    left = np.flatnonzero(low < high)
    for number in range(_MAX_STEPS):
        if not len(left):
            break
        own = slice(None) if len(left) == len(point) else left
        x, apart, sd, weight = point[left], point[left] - means[:, own], sds[:, own], weights[:, own]
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            z = np.where(sd > 0, apart / sd, np.where(apart >= 0, np.inf, -np.inf))
            reached = ndtri((weight * ndtr(z)).sum(0))
            density = np.where(sd > 0, weight * np.exp((reached**2 - z**2) / 2) / sd, 0).sum(0)
            step = (score - reached) / density
        low[left], high[left] = np.where(reached < score, x, low[left]), np.where(reached < score, high[left], x)
        inside = (x + step >= low[left]) & (x + step <= high[left]) & (number < _NEWTON_STEPS)
        point[left] = np.where(inside, x + step, (low[left] + high[left]) / 2)
        settled = inside & (np.abs(step) <= tolerance[left]) & (np.abs(score - reached) <= _SETTLED)
        left = left[~settled & (point[left] != x)]
    return point


def invert_cdf(
    cdf: Cdf, shares: np.ndarray, low: np.ndarray, high: np.ndarray, whole: np.ndarray, support: np.ndarray
) -> np.ndarray:
    """[share, row, column]: the least value at which the CDF reaches each share; NaN where the CDF is.

    Args:
        low, high: a first guess at a bracket, which is widened as needed.
        whole: which columns hold whole numbers. Any other may have a mass at 0.
        support: [2, column], the least and greatest value.
    """
    shares = shares[:, None, None]
    low, high = (
        np.broadcast_to(end, np.broadcast_shapes(end.shape, shares.shape)).astype(float) for end in (low, high)
    )
    low, high = np.where(whole, np.floor(low), low), np.where(whole, np.ceil(high), high)
    reach = np.where(whole, np.maximum(high - low, 1), high - low)
    # NaN while an end is only a guess.
    at_low, at_high, found = np.full((3, *low.shape), np.nan)
    done = np.zeros(low.shape, bool)
    for _ in range(_MAX_STEPS):
        middle = np.where(whole, np.floor((low + high) / 2), np.where(low * high < 0, 0, (low + high) / 2))
        point = np.where(np.isnan(at_low), low, np.where(np.isnan(at_high), high, middle)).clip(*support)
        below, at_most = cdf(point)
        # A formula may fail at the very end of its support.
        below = np.where(point <= support[0], 0, below)
        at_most = np.where(point >= support[1], 1, np.where(np.isnan(at_most) & (point <= support[0]), 0, at_most))
        hit = ~done & (below < shares) & (shares <= at_most)
        found, done = np.where(hit, point, found), done | hit | np.isnan(at_most)
        short = at_most < shares
        low = np.where(short, point, np.where(np.isnan(at_low), point - reach, low))
        high = np.where(~short, point, np.where(np.isnan(at_high) & (point >= high), point + reach, high))
        at_low, at_high = np.where(short, at_most, at_low), np.where(short, at_high, below)
        reach = np.where(np.isnan(at_low + at_high), 2 * reach, reach)
        narrow = ~done & ~whole & (at_high - at_low <= _NARROW * np.minimum(shares, 1 - shares))
        adjacent = ~done & whole & (high - low <= 1) & ~np.isnan(at_low + at_high)
        with np.errstate(invalid="ignore", divide="ignore"):
            line = low + (high - low) * np.nan_to_num((shares - at_low) / (at_high - at_low)).clip(0, 1)
        found, done = np.where(narrow, line, np.where(adjacent, high, found)), done | narrow | adjacent
        if done.all():
            break
    return np.where(done, found, np.where(np.isnan(at_low + at_high), np.nan, high))
