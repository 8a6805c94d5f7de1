"""Whether ranks are uniform, by the simultaneous ECDF bands of Säilynoja, Bürkner and Vehtari (2022).

Ranks are the integers 0 to `draws`. At each, the number of ranks up to it is binomial. The statistic is the
smallest tail probability among those counts, and its null distribution is computed exactly.
"""

import numpy as np
from scipy import stats


def cumulative_counts(ranks: np.ndarray, draws: int) -> np.ndarray:
    """How many ranks are at most 0, 1, ..., draws - 1."""
    return np.bincount(ranks, minlength=draws + 1).cumsum()[:-1]


def _tails(count: int, draws: int) -> np.ndarray:
    """[rank, n]: the smaller tail probability of finding n of `count` ranks at or below this one."""
    law, n = stats.binom(count, np.arange(1, draws + 1)[:, None] / (draws + 1)), np.arange(count + 1)
    return np.minimum(law.cdf(n), law.sf(n - 1))


def _chance_of_leaving(inside: np.ndarray) -> float:
    """That uniform ranks give some count which is not `inside[rank, n]`.

    The counts are a Poisson process conditioned on its total, so each rank is one convolution.
    """
    draws, count = len(inside), inside.shape[1] - 1
    n, rate = np.arange(count + 1), count / (draws + 1)
    step, within, left = stats.poisson.pmf(n, rate), np.eye(1, count + 1)[0], 0.0
    for rank, allowed in enumerate(inside):
        within = np.convolve(within, step)[: count + 1]
        left += (within * ~allowed) @ stats.poisson.pmf(count - n, rate * (draws - rank))
        within *= allowed
    return min(float(left / stats.poisson.pmf(count, count)), 1.0)


def p_value(ranks: np.ndarray, draws: int) -> float:
    """The chance that uniform ranks stray at least as far from their expected ECDF."""
    tails = _tails(len(ranks), draws)
    least = tails[np.arange(draws), cumulative_counts(ranks, draws)].min()
    return _chance_of_leaving(tails > least * (1 + 1e-9))


def band(count: int, draws: int, chance: float) -> tuple[np.ndarray, np.ndarray]:
    """The least and greatest `cumulative_counts` that uniform ranks leave with at most this chance."""
    tails = _tails(count, draws)
    safe, unsafe = chance / (2 * draws), chance
    for _ in range(20):
        middle = np.sqrt(safe * unsafe)
        safe, unsafe = (middle, unsafe) if _chance_of_leaving(tails > middle) <= chance else (safe, middle)
    inside = tails > safe
    return inside.argmax(1), count - inside[:, ::-1].argmax(1)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Adjusted for their number, whatever the dependence between them."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted[np.argsort(order)]
