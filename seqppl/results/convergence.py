"""Effective sample sizes and r-hat, as Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021) define them.

Tests hold these to ArviZ's. They are computed here because importing ArviZ takes a quarter of a small fit's time.
"""

from functools import lru_cache

import numpy as np
import pandas as pd
from scipy import fft
from scipy.special import ndtri

_VALUES_AT_ONCE = 50_000


def convergence(draws: np.ndarray) -> pd.DataFrame:
    """A row for each column of draws[chain, draw, column]. A single chain is held against its own halves."""
    columns = max(1, _VALUES_AT_ONCE // draws[..., 0].size)
    parts = (np.moveaxis(draws[..., first : first + columns], -1, 0) for first in range(0, draws.shape[-1], columns))
    with np.errstate(all="ignore"):
        table = np.concatenate([_diagnose(np.ascontiguousarray(part)) for part in parts])
    table[~np.isfinite(draws).all((0, 1))] = np.nan
    return pd.DataFrame(table, columns=["ess_bulk", "ess_tail", "r_hat"])


def _diagnose(draws: np.ndarray) -> np.ndarray:
    """Here and below, the axes are [column, chain, draw]."""
    halves = _halves(draws)
    scores = _normal_scores(halves)
    bounds = np.quantile(np.sort(draws.reshape(len(draws), -1)), (0.05, 0.95), axis=1)[..., None, None]
    ess = _ess(scores), np.minimum(*(_ess(1.0 * (halves <= bound)) for bound in bounds))
    if draws.shape[1] == 1:
        halves = _halves(halves)
        scores = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves, (1, 2), keepdims=True)))
    r_hat = np.fmax(_r_hat(scores), _r_hat(folded)) if halves.shape[2] > 1 else np.full(len(draws), np.nan)
    return np.column_stack([*ess, r_hat])


def _halves(chains: np.ndarray) -> np.ndarray:
    half = chains.shape[2] // 2
    return np.concatenate([chains[..., :half], chains[..., -half:]], 1)


@lru_cache(2)
def _scores_of_ranks(count: int) -> np.ndarray:
    """For the ranks 1, 1.5, 2, ..., since ties share their mean rank."""
    return ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))


def _normal_scores(chains: np.ndarray) -> np.ndarray:
    count = chains[0].size
    order = (chains.reshape(-1, count).argsort() + count * np.arange(len(chains))[:, None]).ravel()
    ordered = chains.ravel()[order]
    begins = np.append(True, ordered[1:] != ordered[:-1])
    begins[::count] = True
    first = np.flatnonzero(begins)
    ties, scores = np.diff(first, append=len(order)), np.empty(len(order))
    scores[order] = _scores_of_ranks(count)[2 * (first % count) + ties - 1].repeat(ties)
    return scores.reshape(chains.shape)


def _r_hat(chains: np.ndarray) -> np.ndarray:
    within = chains.var(2).mean(1)
    return np.sqrt((within + chains.mean(2).var(1, ddof=1)) / within * (1 - 1 / chains.shape[2]))


def _ess(chains: np.ndarray) -> np.ndarray:
    """Autocorrelations are summed in pairs, for as long as the pairs are positive, and made to decrease."""
    columns, count, length = chains.shape
    means, padded = chains.mean(2, keepdims=True), fft.next_fast_len(2 * length, real=True)
    parts = fft.rfft(chains - means, padded).view(float)
    power = np.einsum("ijk,ijk->ik", parts, parts)
    covariances = fft.irfft(power[:, ::2] + power[:, 1::2], padded)[:, :length].T / (count * length)
    pooled = covariances[0] + means[..., 0].var(1, ddof=1)
    correlations = 1 - (covariances[0] * length / (length - 1) - covariances) / pooled
    correlations[0] = 1
    even, odd = correlations[: 2 * max((length - 1) // 2, 1)].reshape(-1, 2, columns).swapaxes(0, 1)
    pairs, number = even + odd, np.arange(len(even))[:, None]
    stop = ((pairs <= 0) | (number == len(pairs) - 1)).argmax(0)
    last = np.where(pairs >= 0, even, even.clip(0))[stop, np.arange(columns)]
    time = 2 * (np.minimum.accumulate(pairs) * (number < stop)).sum(0) + last - 1
    size = count * length
    return np.where(np.ptp(chains, (1, 2)) > 0, size / np.maximum(time, 1 / np.log10(size)), size)
