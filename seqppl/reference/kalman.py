"""Filtering and smoothing in a linear-Gaussian state-space model, in covariance form.

Covariance form adds the noise variances to the prior variance, so it loses about one digit for each power of
ten by which the prior is the larger. It is not the method for a nearly diffuse start.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import cho_solve

from . import _checks
from ._linalg import regression_matrix, symmetrise


@dataclass
class LinearGaussianModel:
    """A state x[t] of size D, seen through an observation y[t] of size E.

    x[0] ~ Normal(m0, P0)
    x[t] ~ Normal(A x[t-1], Q)
    y[t] ~ Normal(C x[t], R)

    Example:
        >>> from seqppl.reference import LinearGaussianModel
        >>> local_level = LinearGaussianModel([0], [[1]], [[1]], [[1]], [[1]], [[1]])
        >>> local_level.observation.shape
        (1, 1)
    """

    initial_mean: np.ndarray  # m0: (D,)
    initial_cov: np.ndarray  # P0: (D, D)
    transition: np.ndarray  # A: (D, D)
    transition_cov: np.ndarray  # Q: (D, D)
    observation: np.ndarray  # C: (E, D)
    observation_cov: np.ndarray  # R: (E, E)

    def __post_init__(self) -> None:
        size, outputs = np.size(self.initial_mean), len(np.atleast_2d(self.observation))
        self.initial_mean = _checks.finite("initial_mean", self.initial_mean, (size,))
        self.initial_cov = _checks.covariance("initial_cov", self.initial_cov, size)
        self.transition = _checks.finite("transition", self.transition, (size, size))
        self.transition_cov = _checks.covariance("transition_cov", self.transition_cov, size)
        self.observation = _checks.finite("observation", self.observation, (outputs, size))
        self.observation_cov = _checks.covariance("observation_cov", self.observation_cov, outputs)


class FilteredStates(NamedTuple):
    """What `kalman_filter` returns.

    Example:
        >>> from seqppl.reference import LinearGaussianModel, kalman_filter
        >>> local_level = LinearGaussianModel([0], [[1]], [[1]], [[1]], [[1]], [[1]])
        >>> kalman_filter(local_level, [[2], [6]]).predicted_cov.ravel().round(2).tolist()
        [1.0, 1.5]
    """

    mean: np.ndarray  # (T, D): E[x[t] | y[0..t]]
    cov: np.ndarray  # (T, D, D)
    predicted_mean: np.ndarray  # (T, D): E[x[t] | y[0..t-1]]
    predicted_cov: np.ndarray  # (T, D, D)
    log_likelihood: float


class SmoothedStates(NamedTuple):
    """What `rts_smoother` returns.

    Example:
        >>> from seqppl.reference import LinearGaussianModel, rts_smoother
        >>> local_level = LinearGaussianModel([0], [[1]], [[1]], [[1]], [[1]], [[1]])
        >>> rts_smoother(local_level, [[2], [6]]).cov.ravel().round(2).tolist()
        [0.4, 0.6]
    """

    mean: np.ndarray  # (T, D): E[x[t] | y]
    cov: np.ndarray  # (T, D, D)
    lag_one_cov: np.ndarray  # (T - 1, D, D): Cov(x[t+1], x[t] | y)
    log_likelihood: float


def kalman_filter(model: LinearGaussianModel, y: ArrayLike) -> FilteredStates:
    """The Kalman filter, for y of shape (T, E). It starts from (m0, P0) and at each step does

        update:    v = y[t] - C m        S = C P C' + R        K = P C' S^-1
                   m <- m + K v          P <- (I - K C) P (I - K C)' + K R K'
        predict:   m <- A m              P <- A P A' + Q

    The log-likelihood is the sum of log Normal(v; 0, S). The update of P is Joseph's form of P - K S K': a
    sum of squares, which rounding does not turn negative. A missing entry of y[t] takes its row out of C,
    and its row and column out of R.

    Example:
        >>> from seqppl.reference import LinearGaussianModel, kalman_filter
        >>> local_level = LinearGaussianModel([0], [[1]], [[1]], [[1]], [[1]], [[1]])
        >>> kalman_filter(local_level, [[2], [6]]).mean.ravel().round(2).tolist()
        [1.0, 4.0]
    """
    y = _checks.observations(y, ndim=2)
    outputs, size = model.observation.shape
    if y.shape[1] != outputs:
        raise ValueError(f"y has {y.shape[1]} column(s) but the model has {outputs} output(s)")

    filtered_mean, predicted_mean = np.empty((2, len(y), size))
    filtered_cov, predicted_cov = np.empty((2, len(y), size, size))
    mean, cov, log_likelihood = model.initial_mean, model.initial_cov, 0.0
    for t in range(len(y)):
        predicted_mean[t], predicted_cov[t] = mean, cov

        seen = ~np.isnan(y[t])
        if seen.any():
            observation, noise_cov = model.observation[seen], model.observation_cov[np.ix_(seen, seen)]
            innovation = y[t, seen] - observation @ mean
            innovation_root = _cholesky(observation @ cov @ observation.T + noise_cov, t)
            gain = cho_solve((innovation_root, True), observation @ cov).T
            retained = np.eye(size) - gain @ observation
            mean = mean + gain @ innovation
            cov = symmetrise(retained @ cov @ retained.T + gain @ noise_cov @ gain.T)
            log_likelihood += _log_normal_density(innovation, innovation_root)
        filtered_mean[t], filtered_cov[t] = mean, cov

        mean = model.transition @ mean
        cov = symmetrise(model.transition @ cov @ model.transition.T + model.transition_cov)

    return FilteredStates(filtered_mean, filtered_cov, predicted_mean, predicted_cov, log_likelihood)


def rts_smoother(model: LinearGaussianModel, y: ArrayLike) -> SmoothedStates:
    """The Rauch-Tung-Striebel smoother: a backward pass over the output of the filter.

    With m[t|s] and P[t|s] the moments of x[t] given y up to s, and n the last step:

        J      = P[t|t] A' P[t+1|t]^-1
        m[t|n] = m[t|t] + J (m[t+1|n] - m[t+1|t])
        P[t|n] = P[t|t] + J (P[t+1|n] - P[t+1|t]) J'
               = (I - J A) P[t|t] (I - J A)' + J (Q + P[t+1|n]) J'       (used here, as a sum of squares)

        Cov(x[t+1], x[t] | y) = P[t+1|n] J'

    Example:
        >>> from seqppl.reference import LinearGaussianModel, rts_smoother
        >>> local_level = LinearGaussianModel([0], [[1]], [[1]], [[1]], [[1]], [[1]])
        >>> rts_smoother(local_level, [[2], [6]]).mean.ravel().round(2).tolist()
        [2.0, 4.0]
    """
    filtered = kalman_filter(model, y)
    steps, size = filtered.mean.shape

    mean, cov = filtered.mean.copy(), filtered.cov.copy()
    lag_one_cov = np.empty((steps - 1, size, size))
    for t in reversed(range(steps - 1)):
        gain = regression_matrix(filtered.cov[t] @ model.transition.T, filtered.predicted_cov[t + 1])
        retained = np.eye(size) - gain @ model.transition
        mean[t] = filtered.mean[t] + gain @ (mean[t + 1] - filtered.predicted_mean[t + 1])
        cov[t] = symmetrise(
            retained @ filtered.cov[t] @ retained.T + gain @ (model.transition_cov + cov[t + 1]) @ gain.T
        )
        lag_one_cov[t] = cov[t + 1] @ gain.T

    return SmoothedStates(mean, cov, lag_one_cov, filtered.log_likelihood)


def _cholesky(innovation_cov: np.ndarray, t: int) -> np.ndarray:
    try:
        return np.linalg.cholesky(innovation_cov)
    except np.linalg.LinAlgError:
        raise ValueError(
            f"the observation at time step {t} has no density: its predicted covariance is singular"
        ) from None


def _log_normal_density(value: np.ndarray, root: np.ndarray) -> float:
    """log Normal(value; 0, root root') for a lower-triangular root."""
    squared_distance = value @ cho_solve((root, True), value)
    log_determinant = 2 * np.log(np.diag(root)).sum()
    return float(-0.5 * (len(value) * np.log(2 * np.pi) + log_determinant + squared_distance))
