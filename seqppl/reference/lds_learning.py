"""Maximum likelihood for a linear dynamical system."""

from collections.abc import Collection
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _checks
from ._linalg import covariance_difference, regression_matrix
from .em import EMResult, expectation_maximisation
from .kalman import LinearGaussianModel, SmoothedStates, rts_smoother

PARAMETERS = tuple(field.name for field in fields(LinearGaussianModel))


def lds_em(
    start: LinearGaussianModel,
    y: ArrayLike,
    *,
    learn: Collection[str] = PARAMETERS,
    iterations: int = 100,
    tolerance: float = 1e-8,
) -> EMResult[LinearGaussianModel]:
    """EM from `start` for one sequence y of shape (T, E). Parameters not named in `learn` stay fixed.

    The E-step is the smoother. The M-step is two linear regressions, of x[t+1] on x[t] for (A, Q) and of y[t]
    on x[t] for (C, R), on expected moments in place of observed ones, and

        m0 = E[x[0]]        P0 = E[(x[0] - m0) (x[0] - m0)']

    Any invertible map of the state gives the same likelihood, so with everything learned the matrices are
    not unique. And one sequence holds one draw of x[0], so learning both m0 and P0 drives P0 towards zero.

    Example:
        >>> from seqppl.reference import LinearGaussianModel, lds_em
        >>> local_level = LinearGaussianModel([0], [[1]], [[1]], [[1]], [[1]], [[1]])
        >>> result = lds_em(local_level, [[2], [6], [3], [8]], learn=["observation_cov"], iterations=5)
        >>> bool(result.trace[-1] > result.trace[0])
        True
    """
    if unknown := set(learn) - set(PARAMETERS):
        raise ValueError(f"learn must be a list of names from {PARAMETERS}, but holds {sorted(unknown)}")
    values = _checks.observations(y, ndim=2)
    _checks.require_some_data(values)
    if len(values) < 2:
        raise ValueError("lds_em needs at least 2 time steps")

    def m_step(model: LinearGaussianModel, states: SmoothedStates) -> LinearGaussianModel:
        moves, readings = _transition_moments(states), _observation_moments(model, states, values)
        initial_mean = states.mean[0] if "initial_mean" in learn else model.initial_mean
        transition = moves.slope() if "transition" in learn else model.transition
        observation = readings.slope() if "observation" in learn else model.observation
        initial_error = states.mean[0] - initial_mean
        updates = {
            "initial_mean": initial_mean,
            "initial_cov": states.cov[0] + np.outer(initial_error, initial_error),
            "transition": transition,
            "transition_cov": moves.residual_cov(transition),
            "observation": observation,
            "observation_cov": readings.residual_cov(observation),
        }
        return replace(model, **{name: updates[name] for name in learn})

    return expectation_maximisation(start, lambda model: rts_smoother(model, values), m_step, iterations, tolerance)


class _Regression(NamedTuple):
    """Posterior moments for the regression v[t] = B u[t] + noise. Covariances are summed over time."""

    input_mean: np.ndarray
    output_mean: np.ndarray
    input_cov: np.ndarray
    output_cov: np.ndarray
    cross_cov: np.ndarray  # of v with u

    def slope(self) -> np.ndarray:
        """B = (sum_t E[v u']) (sum_t E[u u'])^-1"""
        return regression_matrix(
            self.cross_cov + self.output_mean.T @ self.input_mean,
            self.input_cov + self.input_mean.T @ self.input_mean,
        )

    def residual_cov(self, slope: np.ndarray) -> np.ndarray:
        """The mean over t of E[(v - B u) (v - B u)'], with residuals taken before squaring to keep digits."""
        residuals = self.output_mean - self.input_mean @ slope.T
        shared = slope @ self.cross_cov.T
        uncertainty = covariance_difference(self.output_cov + slope @ self.input_cov @ slope.T, shared + shared.T)
        return (residuals.T @ residuals + uncertainty) / len(residuals)


def _transition_moments(states: SmoothedStates) -> _Regression:
    return _Regression(
        input_mean=states.mean[:-1],
        output_mean=states.mean[1:],
        input_cov=states.cov[:-1].sum(axis=0),
        output_cov=states.cov[1:].sum(axis=0),
        cross_cov=states.lag_one_cov.sum(axis=0),
    )


def _observation_moments(model: LinearGaussianModel, states: SmoothedStates, y: np.ndarray) -> _Regression:
    """Treat the missing entries h of y[t] as further latent variables, given the state and seen entries s.

    y_h | x, y_s  ~  Normal((C_h - G C_s) x + G y_s,  R_hh - G R_sh),        G = R_hs R_ss^-1
    """
    observation, noise_cov = model.observation, model.observation_cov
    completed = y.copy()
    output_cov, cross_cov = np.zeros_like(noise_cov), np.zeros_like(observation)
    for t in np.flatnonzero(np.isnan(y).any(axis=1)):
        hidden = np.isnan(y[t])
        seen = ~hidden
        noise_gain = regression_matrix(noise_cov[np.ix_(hidden, seen)], noise_cov[np.ix_(seen, seen)])
        loading = observation[hidden] - noise_gain @ observation[seen]
        leftover_cov = noise_cov[np.ix_(hidden, hidden)] - noise_gain @ noise_cov[np.ix_(seen, hidden)]

        completed[t, hidden] = loading @ states.mean[t] + noise_gain @ y[t, seen]
        output_cov[np.ix_(hidden, hidden)] += loading @ states.cov[t] @ loading.T + leftover_cov
        cross_cov[hidden] += loading @ states.cov[t]
    return _Regression(states.mean, completed, states.cov.sum(axis=0), output_cov, cross_cov)
