"""State queries for any model that is a linear-Gaussian system underneath."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from seqppl.distributions import validation
from seqppl.distributions.base import Parameters, Path, SequenceDistribution, StateKind, StateMoments
from seqppl.distributions.gaussian_forms import Problem
from seqppl.kernels import gaussian

__all__ = ["GaussianLatent", "Problem"]


class GaussianLatent(SequenceDistribution):
    """A subclass supplies the system.

    Example:
        >>> from seqppl.distributions import LinearGaussian
        >>> law = LinearGaussian([0.0], [[1.0]], [[1.0]], [[1.0]], [[1.0]], [[1.0]], length=2)
        >>> law.state_kind, law.jointly_normal
        ('continuous', True)
    """

    state_kind: ClassVar[StateKind] = "continuous"
    jointly_normal: ClassVar[bool] = True

    def _problem(self, parameters: Parameters, y: Array, *, resumed: bool = False) -> Problem:
        """The kernels' view of `y`, of shape (T, E). If `resumed`, enough history precedes it."""
        raise NotImplementedError

    def _shown(self, problem: Problem, y: Array, states: Array) -> Array:
        """What users call the state, which is the first few entries of the system's own."""
        return states

    def _run(self, function: Any, y: Any, key: Array | None = None, *, after: tuple[Array, ...] = ()) -> Any:
        """`function(problem, y, *after, [key])`, where `after` is the mean and covariance to resume from."""

        def single(parameters: Parameters, y: Array, *rest: Array) -> Any:
            y = y.reshape(len(y), -1)
            return function(self._problem(parameters, y, resumed=bool(after)), y, *rest)

        return self._map(single, (self._values(y), self.event_dim), *zip(after, (1, 2), strict=False), key=key)

    def _as_values(self, table: Array) -> Array:
        return table.reshape(table.shape[:-2] + self.event_shape)

    def _moments(self, problem: Problem, y: Array, states: Any) -> tuple[Array, Array, Array]:
        mean = self._shown(problem, y, states.mean)
        size = mean.shape[-1]
        cov = jnp.where(jnp.isnan(mean)[..., None], jnp.nan, states.cov[:, :size, :size])
        return mean, cov, problem.scored(states.log_increments, 0)

    def _checked(self, y: Any, mean: Array, cov: Array, log_increments: Array) -> StateMoments:
        validation.require_possible(log_increments)
        return StateMoments(mean, cov, log_increments.sum(-1))

    def log_prob(self, value: Any) -> Array:
        return self._run(lambda problem, _: problem.log_likelihood(), value)

    def filter(self, y: Any) -> StateMoments:
        """The law of state[t] given y[:t+1]."""
        return self._checked(y, *self._run(lambda p, y: self._moments(p, y, p.form.filter()), y))

    def smooth(self, y: Any) -> StateMoments:
        """The law of state[t] given y."""
        return self._checked(y, *self._run(lambda p, y: self._moments(p, y, p.form.smooth()), y))

    def predict(self, y: Any, steps: int) -> StateMoments:
        """The law of the state at the `steps` times that follow `y`."""
        longer, padded = self._continued(y, steps)
        mean, cov, log_likelihood = longer.filter(padded)
        return StateMoments(mean[..., self.length :, :], cov[..., self.length :, :, :], log_likelihood)

    def viterbi(self, y: Any) -> Path:
        """The most probable path, which is the smoothed mean, and its log joint density with `y`."""

        def single(problem: Problem, y: Array) -> tuple[Array, Array, Array]:
            form = problem.form
            smoothed = form.whole_smoother()
            point = smoothed._replace(cov=0 * smoothed.cov, lag_one_cov=0 * smoothed.lag_one_cov)
            log_joint = form.expected_log_joint(point)
            log_joint -= (smoothed.log_increments - problem.scored(smoothed.log_increments, 0)).sum()
            return self._shown(problem, y, form.read(smoothed.mean)), log_joint, smoothed.log_increments

        states, log_joint, log_increments = self._run(single, y)
        validation.require_possible(log_increments)
        return Path(states, log_joint)

    def sample_states(self, key: Array, y: Any) -> Array:
        """One draw of the whole path given `y`."""
        validation.require_possible(self.one_step(y))
        return self._run(lambda p, y, key: self._shown(p, y, p.form.sample_path(key)), y, key)

    def impute(self, key: Array, y: Any) -> Array:
        def single(problem: Problem, y: Array, key: Array) -> Array:
            return jnp.where(jnp.isnan(y), problem.form.impute(key) + problem.offset, y)

        validation.require_possible(self.one_step(y))
        return self._as_values(self._run(single, y, key))

    def _one_step(self, problem: Problem, _: Array) -> tuple[Array, Array]:
        filtered = problem.form.filter()
        unscored = problem.scored(jnp.isnan(problem.y).all(-1) | filtered.diffuse, True)
        innovations = jnp.where(unscored[:, None], jnp.nan, filtered.standardised_innovations)
        return jnp.where(unscored, jnp.nan, filtered.log_increments), innovations

    def one_step(self, y: Any) -> Array:
        return self._run(self._one_step, y)[0]

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        """The standardised one-step errors, twice over: for continuous values the bounds coincide."""
        innovations = self._as_values(self._run(self._one_step, y)[1])
        return innovations, innovations

    def leave_one_out(self, y: Any) -> Array:
        def single(problem: Problem, _: Array) -> Array:
            terms = problem.form.leave_one_out()
            return jnp.where(jnp.isnan(problem.y).all(-1), jnp.nan, problem.scored(terms, jnp.nan))

        return self._run(single, y)

    def sample_left_out(self, key: Array, y: Any) -> Array:
        return self._as_values(self._run(lambda p, y, key: y + p.form.left_out_shifts(key), y, key))

    def _output_moments(self, moments: Any, y: Any) -> tuple[Array, Array]:
        def single(problem: Problem, _: Array) -> tuple[Array, Array]:
            mean, variance = moments(problem.form)
            return mean + problem.offset, variance

        return jax.tree.map(self._as_values, self._run(single, y))

    def fitted_moments(self, y: Any) -> tuple[Array, Array]:
        """Mean and variance of a fresh observation at each time, given `y`."""
        return self._output_moments(lambda form: form.fitted(), y)

    def predicted_moments(self, y: Any) -> tuple[Array, Array]:
        """Mean and variance of y[t] given y[:t]; NaN where y[t] is observed and taken as given."""
        mean, variance = self._output_moments(lambda form: form.predicted(), y)
        given = jnp.isnan(self.one_step(y)) & self._observed(y)
        given = jnp.expand_dims(given, tuple(range(1 - self.event_dim, 0)))
        return jnp.where(given, jnp.nan, mean), jnp.where(given, jnp.nan, variance)

    def last_state(self, y: Any) -> Any:
        """All that `advance` needs to remember of `y`."""
        filtered = self._run(lambda p, _: p.form.whole_filter(), y)
        return filtered.mean[..., -1, :], filtered.cov[..., -1, :, :]

    def advance(self, state: Any, y: Any) -> tuple[Any, StateMoments]:
        """Filter the single step `y`, which follows `state`."""

        def single(problem: Problem, y: Array, mean: Array, cov: Array) -> Any:
            mean, cov = gaussian.predict(mean, cov, problem.system, 1)
            form = problem._replace(system=problem.system._replace(initial_mean=mean[0], initial_cov=cov[0])).form
            filtered = form.whole_filter()
            return (filtered.mean[0], filtered.cov[0]), self._moments(problem, y, form.read_moments(filtered))

        state, (mean, cov, log_increments) = self._run(single, y, after=state)
        return state, StateMoments(mean, cov, log_increments[..., 0])
