"""Counts and binary values whose log-mean or log-odds follows a linear dynamical system."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from seqppl.arguments import require_choice
from seqppl.distributions import validation
from seqppl.distributions.base import (
    Likelihood,
    Parameters,
    SequenceDistribution,
    StateKind,
    StateMoments,
    constant,
)
from seqppl.distributions.components import term_moments
from seqppl.distributions.glm_families import FAMILIES
from seqppl.distributions.glm_problem import PARTICLES, CountProblem
from seqppl.kernels.counts import filtering, importance
from seqppl.kernels.matrices import diagonal, matmul, matvec


class _Continuation(NamedTuple):
    law: "DynamicGLM"
    y: Array
    rows: Array

    def sample(self, key: Array, sample_shape: tuple[int]) -> Array:
        return self.law._run(lambda problem, key: problem.sample_ahead(key, self.rows, *sample_shape), self.y, key)


class DynamicGLM(SequenceDistribution):
    """The dynamic generalised linear model of one column of counts, with the states integrated out.

        x[0] ~ N(initial_mean, initial_cov)
        x[t] = transition x[t-1] + transition_offset + N(0, transition_cov)
        y[t] ~ family(observation x[t] + observation_offset)

    The family's argument is the log of the mean for each unit of exposure, or the log-odds of each trial.
    The likelihood is Laplace's approximation refined by expectation propagation, and with one state quadrature makes
    it exact. `seqppl.fit` measures what is left by importance sampling, and corrects for it. Sampled paths and
    forecasts are corrected likewise. The filter keeps a normal law with the right moments after each value.

    Args:
        initial_mean: (D,), at the first observation.
        initial_cov: (D, D).
        transition: (D, D).
        transition_cov: (D, D).
        observation: (D,).
        family: "poisson", "negative_binomial", "bernoulli" or "binomial".
        length: the number of time steps. Values have shape (length,).
        transition_offset: (D,); zero by default.
        observation_offset: a number; zero by default.
        exposure: multiplies the mean. For "binomial" it is the number of trials.
        dispersion: for "negative_binomial", whose variance is mean + (dispersion mean)^2.
        diffuse: the states whose initial law is independent, and wide enough to say nothing. Its normalising
            constant is left out, as under a flat prior, and the values that pin those states down are not scored.
        noiseless: states that each start independent of all others and that no noise or offset ever reaches, as
            with a fixed season. Naming them changes no answer, and makes the likelihood faster.
        shown: (K, D); the states are reported as this matrix times x.
        terms: those of the reported states that are terms of the signal, for `components`; by default all of x.
        loadings: what each of these is multiplied by there; by default `observation`.
        starts: see `SequenceDistribution`.

    Covariances may be singular, and every parameter may be `TimeVarying`.

    Example:
        >>> from seqppl.distributions.dynamic_glm import DynamicGLM
        >>> law = DynamicGLM([0.0], [[1.0]], [[0.8]], [[0.36]], [1.0], "poisson", length=3)
        >>> round(float(law.log_prob([2.0, 0.0, 1.0])), 2)
        -4.37
    """

    arg_constraints: ClassVar = {
        "initial_mean": constraints.real_vector,
        "initial_cov": constraints.positive_semidefinite,
        "transition": constraints.real_matrix,
        "transition_cov": constraints.positive_semidefinite,
        "observation": constraints.real_vector,
        "transition_offset": constraints.real_vector,
        "observation_offset": constraints.real,
        "exposure": constraints.nonnegative,
        "dispersion": constraints.nonnegative,
        "shown": constraints.real_matrix,
        "loadings": constraints.real_vector,
    }
    axes: ClassVar = dict(zip(arg_constraints, ("D", "DD", "DD", "DD", "D", "D", "", "", "", "KD", "C"), strict=True))
    pytree_aux_fields = ("family", "diffuse", "noiseless", "terms", "has_offset")
    state_kind: ClassVar[StateKind] = "continuous"
    hidden = True
    initial_mean: Array
    initial_cov: Array
    observation_offset: Array
    loadings: Array

    def __init__(
        self,
        initial_mean: Any,
        initial_cov: Any,
        transition: Any,
        transition_cov: Any,
        observation: Any,
        family: str,
        *,
        length: int,
        transition_offset: Any = None,
        observation_offset: Any = None,
        exposure: Any = 1,
        dispersion: Any = None,
        diffuse: Sequence[int] = (),
        noiseless: Sequence[int] = (),
        shown: Any = None,
        terms: Sequence[int] | None = None,
        loadings: Any = None,
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        require_choice("family", family, FAMILIES)
        if (dispersion is None) == (family == "negative_binomial"):
            raise ValueError(f"dispersion= goes with the family 'negative_binomial' and no other; got {family!r}.")
        self.family, self.diffuse, self.noiseless = family, tuple(map(int, diffuse)), tuple(map(int, noiseless))
        size = np.shape(constant(initial_mean))[-1:] or (1,)
        self.terms, self.has_offset = tuple(range(*size) if terms is None else terms), observation_offset is not None
        # Integers take on whichever floating type the other parameters have.
        optional = (
            np.zeros(size, np.int8) if transition_offset is None else transition_offset,
            0 if observation_offset is None else observation_offset,
            exposure,
            0 if dispersion is None else dispersion,
            np.eye(*size, dtype=np.int8) if shown is None else shown,
            observation if loadings is None else loadings,
        )
        values = (initial_mean, initial_cov, transition, transition_cov, observation, *optional)
        super().__init__(
            dict(zip(self.axes, values, strict=True)), length=length, starts=starts, validate_args=validate_args
        )

    @property
    def likelihood(self) -> Likelihood:
        return "approximate"

    def approximation(self, y: Any) -> None:
        """A fit measures the error with `log_correction`, and reports that."""

    def value_support(self) -> constraints.Constraint:
        return constraints.boolean if self.family == "bernoulli" else constraints.nonnegative_integer

    def step_cost(self, *, gaps: bool) -> int:
        return PARTICLES * self.initial_mean.shape[-1]

    def _run(self, function: Callable[..., Any], y: Any, key: Array | None = None, *after: tuple[Array, int]) -> Any:
        """`function(problem, *after, [key])` for each sequence in the batch."""

        def single(parameters: Parameters, y: Array, *rest: Array) -> Any:
            return function(CountProblem(parameters, y, self.family, self.diffuse, self.noiseless), *rest)

        return self._map(single, (self._values(y), 1), *after, key=key)

    # The values.

    def log_prob(self, value: Any) -> Array:
        return self._run(CountProblem.log_likelihood, value)

    def log_correction(self, key: Array, y: Any, particles: int, runs: int) -> Array:
        return self._run(lambda problem, key: problem.log_correction(key, particles, runs), y, key)

    def one_step(self, y: Any) -> Array:
        return self._run(CountProblem.one_step, y)

    def leave_one_out(self, y: Any) -> Array:
        return self._run(CountProblem.leave_one_out, y)

    def sample_left_out(self, key: Array, y: Any) -> Array:
        return self._run(CountProblem.sample_left_out, y, key)

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        return self._run(CountProblem.residual_bounds, y)

    def fitted_moments(self, y: Any) -> tuple[Array, Array]:
        """Mean and variance of a fresh observation at each time, given `y`; NaN where they are better simulated."""
        return self._run(CountProblem.fitted_moments, y)

    def fresh(self, key: Array, y: Any) -> Array:
        return self._run(CountProblem.fresh, y, key)

    def impute(self, key: Array, y: Any) -> Array:
        y = self._values(y)
        return jnp.where(jnp.isnan(y), self.fresh(key, y), y)

    def continuation(self, y: Any, rows: Array) -> _Continuation:
        return _Continuation(self, y, rows)

    def replicate(self, key: Array, y: Any) -> Array:
        """A diffuse start has no prior to draw from, so the first state is drawn from its posterior."""
        started = copy.copy(self)
        if self.diffuse:
            path_key, key = jax.random.split(key)
            started.initial_mean = self._run(CountProblem.sample_states, y, path_key)
            started.initial_cov = jnp.zeros_like(self.initial_cov)
            started.varying = self.varying | {"initial_mean"}
        return started.fresh(key, jnp.full_like(self._values(y), jnp.nan))

    # The states.

    def _moments(self, y: Any, moments: Callable[[CountProblem], tuple[Array, Array, Array]]) -> StateMoments:
        def single(problem: CountProblem) -> tuple[StateMoments, Array]:
            mean, cov, log_likelihood = moments(problem)
            return StateMoments(*_mapped(problem.parameters["shown"], mean, cov), log_likelihood), problem.at_centre

        result, terms = self._run(single, y)
        validation.require_possible(terms)
        return result

    def filter(self, y: Any) -> StateMoments:
        """The mean and covariance of state[t] given y[:t+1]."""
        return self._moments(y, lambda problem: (*problem.filtered[:2], jnp.nansum(problem.one_step())))

    def smooth(self, y: Any) -> StateMoments:
        """The mean and covariance of state[t] given y."""
        return self._moments(y, lambda problem: (*importance.state_moments(problem.chain), problem.log_likelihood()))

    def components(self, y: Any) -> tuple[Array, Array]:
        """Given `y`, the mean and variance of each term of the signal, and then of any offset."""
        mean, cov = term_moments(self.smooth(y), self.terms, self.loadings)
        offsets = [jnp.broadcast_to(self.observation_offset, mean.shape[:-1])[..., None]] * self.has_offset
        return jnp.concatenate([mean, *offsets], -1), jnp.concatenate([diagonal(cov), *(0 * x for x in offsets)], -1)

    def sample_states(self, key: Array, y: Any) -> Array:
        validation.require_possible(self._run(lambda problem: problem.at_centre, y))
        return self._run(lambda problem, key: matvec(problem.parameters["shown"], problem.sample_states(key)), y, key)

    def last_state(self, y: Any) -> tuple[Array, Array]:
        return self._run(lambda problem: (problem.filtered.mean[-1], problem.filtered.cov[-1]), y)

    def advance(self, state: Any, y: Any) -> tuple[Any, StateMoments]:
        def single(problem: CountProblem, mean: Array, cov: Array) -> tuple[Any, StateMoments]:
            system = problem.unstarted
            now = system._replace(**{name: stack[0] for name, stack in system.varying.items()})
            mean, cov = filtering.propagate(mean, cov, now)
            run = filtering.filter(now._replace(initial_mean=mean, initial_cov=cov), problem.shift, problem.counts)
            score = (problem.at_centre + run.log_increments)[0]
            return (run.mean[0], run.cov[0]), StateMoments(*_mapped(problem.parameters["shown"], *run[:2]), score)

        return self._run(single, y, None, *zip(state, (1, 2), strict=True))


def _mapped(matrix: Array, mean: Array, cov: Array) -> tuple[Array, Array]:
    return matvec(matrix, mean), matmul(matmul(matrix, cov), matrix.mT)
