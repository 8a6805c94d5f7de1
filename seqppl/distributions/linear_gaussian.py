"""The linear dynamical system."""

import copy
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpyro.distributions import constraints

from seqppl.distributions.base import Parameters, StateMoments, constant
from seqppl.distributions.gaussian_latent import GaussianLatent, Problem
from seqppl.kernels import gaussian
from seqppl.kernels.matrices import diagonal


class LinearGaussian(GaussianLatent):
    """x[0] ~ N(m, P);  x[t] ~ N(A x[t-1] + b, Q);  y[t] ~ N(C x[t] + d, R), with x integrated out.

    Args:
        initial_mean: m, (D,), at the first observation.
        initial_cov: P, (D, D).
        transition: A, (D, D).
        transition_cov: Q, (D, D).
        observation: C, (E, D).
        observation_cov: R, (E, E).
        length: the number of time steps. Values have shape (length, E).
        transition_offset: b, (D,); zero by default.
        observation_offset: d, (E,); zero by default.
        starts: see `SequenceDistribution`.

    Covariances may be singular, and every parameter may be `TimeVarying`.

    Example:
        >>> from seqppl.distributions import LinearGaussian
        >>> law = LinearGaussian([0.0], [[1.0]], [[1.0]], [[1.0]], [[1.0]], [[1.0]], length=2)
        >>> round(float(law.filter([[2.0], [1.0]]).mean[1, 0]), 2)
        1.0
    """

    arg_constraints: ClassVar = {
        "initial_mean": constraints.real_vector,
        "initial_cov": constraints.positive_semidefinite,
        "transition": constraints.real_matrix,
        "transition_cov": constraints.positive_semidefinite,
        "observation": constraints.real_matrix,
        "observation_cov": constraints.positive_semidefinite,
        "transition_offset": constraints.real_vector,
        "observation_offset": constraints.real_vector,
    }
    axes: ClassVar = dict(zip(arg_constraints, ("D", "DD", "DD", "DD", "ED", "EE", "D", "E"), strict=True))
    hidden = True
    initial_mean: Array
    initial_cov: Array
    observation: Array
    observation_offset: Array

    def __init__(
        self,
        initial_mean: Any,
        initial_cov: Any,
        transition: Any,
        transition_cov: Any,
        observation: Any,
        observation_cov: Any,
        *,
        length: int,
        transition_offset: Any = None,
        observation_offset: Any = None,
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        # Integer zeros take on whichever floating type the other parameters have.
        if transition_offset is None:
            transition_offset = np.zeros(np.shape(constant(initial_mean))[-1:], np.int8)
        if observation_offset is None:
            observation_offset = np.zeros(np.shape(constant(observation_cov))[-1:], np.int8)
        values = (initial_mean, initial_cov, transition, transition_cov, observation, observation_cov)
        parameters = dict(zip(self.axes, (*values, transition_offset, observation_offset), strict=True))
        super().__init__(parameters, length=length, starts=starts, validate_args=validate_args)

    def value_shape(self) -> tuple[int, ...]:
        return self.observation.shape[-2:-1]

    def tracked_column(self, entry: int) -> int | None:
        if self.observation.ndim != 2 or np.any(self.observation_offset):
            return None
        # A level enters first, with weight one, and with no offset to move it away from the data.
        return next((k for k, row in enumerate(self.observation) if row[entry] == 1 and not row[:entry].any()), None)

    def _problem(self, parameters: Parameters, y: Array, *, resumed: bool = False) -> Problem:
        system = gaussian.System(**{name: parameters[name] for name in gaussian.System._fields})
        system = system.restarting(None if resumed else parameters["starts"])
        return Problem(system, y - parameters["observation_offset"], parameters["observation_offset"])

    def pairwise(self, y: Any) -> Array:
        """Cov(x[t+1], x[t] | y), for all but the last t."""
        return self.expectations(y).lag_one_cov

    def expectations(self, y: Any) -> gaussian.Smoothed:
        return self._run(lambda problem, _: gaussian.smooth(problem.system, problem.y), y)

    def expected_log_joint(self, expectations: gaussian.Smoothed, y: Any) -> Array:
        def single(parameters: Parameters, y: Array, *moments: Array) -> Array:
            problem = self._problem(parameters, y)
            return gaussian.expected_log_joint(problem.system, problem.y, gaussian.Smoothed(*moments))

        return self._map(single, (self._values(y), 2), *zip(expectations, (2, 3, 3, 1), strict=True)).sum()


def diffuse_ratio(dtype: Any) -> float:
    """About a million in float64. Rounding grows with it, and the error of not being infinite is its inverse square."""
    return float(jnp.finfo(dtype).eps) ** (-3 / 8)


class DiffuseLinearGaussian(LinearGaussian):
    """A `LinearGaussian` of one output whose initial covariance is so large that it says nothing.

    The observations that pin the state down are taken as given, so the likelihood is that of the rest
    and does not depend on how large the covariance is. `transition` and `observation` must be constants.
    Make the initial standard deviations `diffuse_ratio` times the spread of the data.

    Example:
        >>> import numpy as np
        >>> from seqppl.distributions import DiffuseLinearGaussian
        >>> law = DiffuseLinearGaussian([0.0], [[1e10]], [[1.0]], [[1.0]], [[1.0]], [[1.0]], length=2)
        >>> np.isnan(law.one_step([[2.0], [1.0]])).tolist()
        [True, False]
    """

    def _problem(self, parameters: Parameters, y: Array, *, resumed: bool = False) -> Problem:
        fixed = {name: lax.stop_gradient(parameters[name]) for name in ("transition", "observation", "initial_cov")}
        problem = super()._problem(parameters | fixed, y, resumed=resumed)
        # On a log scale, halfway between the initial variance and any that the data can explain.
        return problem._replace(vague=diagonal(fixed["initial_cov"]).max() / diffuse_ratio(y.dtype))

    def log_prob(self, value: Any) -> Array:
        return self._run(lambda p, _: gaussian.diffuse_log_likelihood(p.system, p.y, p.vague), value)

    def _checked(self, y: Any, mean: Array, cov: Array, log_increments: Array) -> StateMoments:
        return super()._checked(y, mean, cov, jnp.nan_to_num(self.one_step(y), neginf=-jnp.inf))

    def replicate(self, key: Array, y: Any) -> Array:
        """The first state has no prior to draw from, so it is drawn from its posterior, as a parameter would be."""
        path_key, key = jax.random.split(key)
        started = copy.copy(self)
        started.initial_mean = self.sample_states(path_key, y)
        started.initial_cov = jnp.zeros_like(self.initial_cov)
        started.varying = self.varying | {"initial_mean"}
        return started.impute(key, jnp.full_like(self._values(y), jnp.nan))
