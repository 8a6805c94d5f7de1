"""Sample autocorrelations of sequences that lie end to end and have gaps."""

import numpy as np


def lagged_pairs(observed: np.ndarray, starts: np.ndarray, lag: int) -> np.ndarray:
    """For each row from `lag` on, whether it and the row `lag` before are observed and in one sequence."""
    sequence = starts.cumsum()
    return observed[..., lag:] & observed[..., :-lag] & (sequence[lag:] == sequence[:-lag])


def autocorrelations(x: np.ndarray, starts: np.ndarray, lags: int) -> np.ndarray:
    """[..., lag - 1] along the last axis of x, over the pairs that are observed and in one sequence."""
    observed, x = ~np.isnan(x), np.nan_to_num(x - np.nanmean(x, -1, keepdims=True))
    products = [(x[..., k:] * x[..., :-k] * lagged_pairs(observed, starts, k)).sum(-1) for k in range(1, lags + 1)]
    with np.errstate(invalid="ignore"):
        return np.stack(products, -1) / (x**2).sum(-1, keepdims=True)
