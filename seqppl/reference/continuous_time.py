"""Likelihoods in continuous time, of one sequence that is seen at any times."""

from collections.abc import Collection

import numpy as np
import scipy
from scipy import linalg


def multistate_log_likelihood(
    initial: np.ndarray, rates: np.ndarray, times: np.ndarray, evidence: np.ndarray, entries: Collection[int] = ()
) -> float:
    """The forward algorithm, with the transition matrix exp(gap Q) between visits.

    Args:
        initial: (K,), the law of the first state.
        rates: (K, K) with a zero diagonal; or (T, K, K), where entry t holds from time t until the next.
        times: (T,).
        evidence: (T, K), the density of each observation in each state. A state that is seen is a row of the identity.
        entries: the rows at which the state was entered at that very time.

    Example:
        >>> import numpy as np
        >>> from seqppl.reference import multistate_log_likelihood
        >>> rates, alive_then_dead = np.array([[0, 1.0], [0, 0]]), np.eye(2)
        >>> round(multistate_log_likelihood(np.array([1.0, 0]), rates, np.array([0, 3.0]), alive_then_dead, [1]), 6)
        -3.0
    """
    rates = np.broadcast_to(rates, (len(times), *rates.shape[-2:]))
    probs, total = initial, 0.0
    for t in range(len(times)):
        if t > 0:
            generator = rates[t - 1] - np.diag(rates[t - 1].sum(1))
            probs = probs @ linalg.expm((times[t] - times[t - 1]) * generator)
        if t in entries:
            # The state just before is unknown, and was left at this instant.
            probs = probs @ rates[t - 1]
        joint = probs * evidence[t]
        probs, total = joint / joint.sum(), total + np.log(joint.sum())
    return float(total)


def ornstein_uhlenbeck_log_likelihood(
    y: np.ndarray, times: np.ndarray, sd: float, time_constant: float, observation_sd: np.ndarray, integrated: bool
) -> float:
    """The dense Gaussian density of a process with mean 0. If `integrated`, it is that of the moves from the first y.

    Example:
        >>> import numpy as np
        >>> from seqppl.reference import ornstein_uhlenbeck_log_likelihood
        >>> round(ornstein_uhlenbeck_log_likelihood(np.zeros(1), np.zeros(1), 1.0, 5.0, np.zeros(1), False), 3)
        -0.919
    """
    seen = ~np.isnan(y)
    noise = np.broadcast_to(observation_sd, y.shape)[seen] ** 2
    y, spans = y[seen], (times[seen] - times[seen][0]) / time_constant
    correlation = np.exp(-np.abs(spans[:, None] - spans))
    if not integrated:
        return float(scipy.stats.multivariate_normal(cov=sd**2 * correlation + np.diag(noise)).logpdf(y))
    shape = 2 * np.minimum(spans[:, None], spans) - 1 + np.exp(-spans)[:, None] + np.exp(-spans) - correlation
    cov = (sd * time_constant) ** 2 * shape + np.diag(noise) + noise[0]
    return float(scipy.stats.multivariate_normal(cov=cov[1:, 1:]).logpdf(y[1:] - y[0]))
