"""Effective sample sizes and r-hat, as Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021) define them.

Tests hold these to ArviZ's. They are computed here because importing ArviZ takes a quarter of a small fit's time.
"""

import numpy as np
import pandas as pd
from numpyro.diagnostics import autocovariance
from scipy.special import ndtri

_VALUES_AT_ONCE = 1_000_000


def convergence(draws: np.ndarray) -> pd.DataFrame:
    """A row for each column of draws[chain, draw, column]. A single chain is held against its own halves."""
    columns = max(1, _VALUES_AT_ONCE // draws[..., 0].size)
    with np.errstate(all="ignore"):
        parts = [_diagnose(draws[..., first : first + columns]) for first in range(0, draws.shape[-1], columns)]
    table = pd.concat(parts, ignore_index=True)
    table[~np.isfinite(draws).all((0, 1))] = np.nan
    return table


def _diagnose(draws: np.ndarray) -> pd.DataFrame:
    halves = _halves(draws)
    scores = _normal_scores(halves)
    tails = [_ess(1.0 * (halves <= bound)) for bound in np.quantile(draws, (0.05, 0.95), axis=(0, 1))]
    bulk = _ess(scores)
    if len(draws) == 1:
        halves = _halves(halves)
        scores = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves, (0, 1))))
    r_hat = np.fmax(_r_hat(scores), _r_hat(folded)) if halves.shape[1] > 1 else np.nan
    return pd.DataFrame({"ess_bulk": bulk, "ess_tail": np.minimum(*tails), "r_hat": r_hat})


def _halves(chains: np.ndarray) -> np.ndarray:
    half = chains.shape[1] // 2
    return np.concatenate([chains[:, :half], chains[:, -half:]])


def _normal_scores(chains: np.ndarray) -> np.ndarray:
    ranks = pd.DataFrame(chains.reshape(-1, chains.shape[-1])).rank().to_numpy()
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(chains.shape)


def _pooled_variance(chains: np.ndarray) -> np.ndarray:
    return chains.var(1).mean(0) + chains.mean(1).var(0, ddof=1)


def _r_hat(chains: np.ndarray) -> np.ndarray:
    within = (chains - chains.mean(1, keepdims=True)).var(1).mean(0) / (1 - 1 / chains.shape[1])
    return np.sqrt(_pooled_variance(chains) / within)


def _ess(chains: np.ndarray) -> np.ndarray:
    """Autocorrelations are summed in pairs, for as long as the pairs are positive, and made to decrease."""
    count, length, columns = chains.shape
    # A chain that never moves has autocovariance 0, which NumPyro reports as NaN.
    covariances = np.nan_to_num(autocovariance(chains, axis=1, bias=True)).mean(0)
    correlations = 1 - (covariances[0] * length / (length - 1) - covariances) / _pooled_variance(chains)
    correlations[0] = 1
    even, odd = correlations[: 2 * max((length - 1) // 2, 1)].reshape(-1, 2, columns).swapaxes(0, 1)
    pairs, number = even + odd, np.arange(len(even))[:, None]
    stop = ((pairs <= 0) | (number == len(pairs) - 1)).argmax(0)
    last = np.where(pairs >= 0, even, even.clip(0))[stop, np.arange(columns)]
    time = 2 * (np.minimum.accumulate(pairs) * (number < stop)).sum(0) + last - 1
    size = count * length
    return np.where(np.ptp(chains, (0, 1)) > 0, size / np.maximum(time, 1 / np.log10(size)), size)
