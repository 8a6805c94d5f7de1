"""Inference about the states of a hidden Markov model.

    p(z[0] = k) = pi[k]        p(z[t] = j | z[t-1] = i) = A[i, j]        p(y[t] | z[t] = k) = b[t, k]

The observations enter only through ``log_emission[t, k] = log b[t, k]``. A row of NaN is a missing one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _checks

log_sum_exp = np.logaddexp.reduce


class StatePosterior(NamedTuple):
    """What `forward_backward` returns.

    Example:
        >>> import numpy as np
        >>> from seqppl.reference import forward_backward
        >>> log_emission = np.log([[0.9, 0.2], [0.9, 0.2], [0.1, 0.8]])  # an umbrella twice, then none
        >>> found = forward_backward([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], log_emission)
        >>> found.filtered[:, 0].round(2).tolist()
        [0.82, 0.88, 0.19]
    """

    log_likelihood: float
    filtered: np.ndarray  # (T, K): p(z[t] | y[0..t])
    smoothed: np.ndarray  # (T, K): p(z[t] | y)
    pairs: np.ndarray  # (T - 1, K, K): p(z[t] = i, z[t+1] = j | y)


class BestPath(NamedTuple):
    """What `viterbi` returns.

    Example:
        >>> import numpy as np
        >>> from seqppl.reference import viterbi
        >>> log_emission = np.log([[0.9, 0.2], [0.9, 0.2], [0.1, 0.8]])  # an umbrella twice, then none
        >>> found = viterbi([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], log_emission)
        >>> round(found.log_joint, 2)
        -2.69
    """

    states: np.ndarray  # (T,)
    log_joint: float  # log p(states, y)


def forward_backward(initial: ArrayLike, transition: ArrayLike, log_emission: ArrayLike) -> StatePosterior:
    """The scaled forward-backward algorithm.

    The scale c[t] = p(y[t] | y[0..t-1]) makes alpha[t] sum to one, so alpha is the filtered distribution:

        alpha[0, j] = pi[j] b[0, j] / c[0]
        alpha[t, j] = sum_i alpha[t-1, i] A[i, j] b[t, j] / c[t]
        beta[t, i]  = sum_j A[i, j] b[t+1, j] beta[t+1, j] / c[t+1],      beta[T-1, i] = 1

        p(y)                          = prod_t c[t]
        p(z[t] = i | y)               = alpha[t, i] beta[t, i]
        p(z[t] = i, z[t+1] = j | y)   = alpha[t, i] A[i, j] b[t+1, j] beta[t+1, j] / c[t+1]

    Scaling protects the sum of alpha[t] but not each entry: a state pushed below 1e-308 would round to
    zero, though later evidence may leave it the only explanation. So the scaled messages are held as logs.

    Raises ValueError, naming the time step, if the observations have probability zero.

    Example:
        >>> import numpy as np
        >>> from seqppl.reference import forward_backward
        >>> log_emission = np.log([[0.9, 0.2], [0.9, 0.2], [0.1, 0.8]])  # an umbrella twice, then none
        >>> found = forward_backward([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], log_emission)
        >>> found.smoothed[:, 0].round(2).tolist()  # the probability of rain
        [0.86, 0.8, 0.19]
    """
    log_initial, log_transition, log_emission = _checks.hmm_logs(initial, transition, log_emission)
    steps, states = log_emission.shape

    log_alpha = np.empty((steps, states))
    log_scale = np.empty(steps)
    log_predicted = log_initial
    for t in range(steps):
        log_joint = log_predicted + log_emission[t]
        _require_possible(log_joint, t)
        log_scale[t] = log_sum_exp(log_joint)
        log_alpha[t] = log_joint - log_scale[t]
        log_predicted = log_sum_exp(log_alpha[t, :, None] + log_transition, axis=0)

    log_beta = np.zeros((steps, states))
    pairs = np.empty((steps - 1, states, states))
    for t in reversed(range(steps - 1)):
        log_onward = log_transition + (log_emission[t + 1] - log_scale[t + 1] + log_beta[t + 1])
        log_beta[t] = log_sum_exp(log_onward, axis=1)
        pairs[t] = np.exp(log_alpha[t, :, None] + log_onward)

    return StatePosterior(float(log_scale.sum()), np.exp(log_alpha), np.exp(log_alpha + log_beta), pairs)


def viterbi(initial: ArrayLike, transition: ArrayLike, log_emission: ArrayLike) -> BestPath:
    """The most probable path of states: the forward recursion with a maximum in place of the sum.

        delta[0, j] = log pi[j] + log b[0, j]
        delta[t, j] = max_i (delta[t-1, i] + log A[i, j]) + log b[t, j]

    The path is read backwards through the maximising i. Ties go to the lower state.

    Raises ValueError, naming the time step, if the observations have probability zero.

    Example:
        >>> import numpy as np
        >>> from seqppl.reference import viterbi
        >>> log_emission = np.log([[0.9, 0.2], [0.9, 0.2], [0.1, 0.8]])  # an umbrella twice, then none
        >>> found = viterbi([0.5, 0.5], [[0.7, 0.3], [0.3, 0.7]], log_emission)
        >>> found.states.tolist()
        [0, 0, 1]
    """
    log_initial, log_transition, log_emission = _checks.hmm_logs(initial, transition, log_emission)
    steps, states = log_emission.shape

    best_previous = np.zeros((steps, states), dtype=int)
    delta = log_initial + log_emission[0]
    _require_possible(delta, 0)
    for t in range(1, steps):
        candidates = delta[:, None] + log_transition
        best_previous[t] = candidates.argmax(axis=0)
        delta = candidates.max(axis=0) + log_emission[t]
        _require_possible(delta, t)

    path = np.empty(steps, dtype=int)
    path[-1] = delta.argmax()
    for t in reversed(range(1, steps)):
        path[t - 1] = best_previous[t, path[t]]
    return BestPath(path, float(delta.max()))


def _require_possible(log_message: np.ndarray, t: int) -> None:
    if log_message.max() == -np.inf:
        raise ValueError(f"the observation at time step {t} is impossible: no reachable state can emit it")
