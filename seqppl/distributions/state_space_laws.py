"""From NumPyro distributions written for one particle to the kernels' functions of a whole cloud."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution, constraints

from seqppl.distributions import emission as emissions
from seqppl.distributions import validation
from seqppl.distributions.validation import base_support
from seqppl.kernels import discrete, particle
from seqppl.kernels.matrices import matvec

_ARGUMENTS = {"initial": (), "transition": ("state",), "emission": ("state",), "proposal": ("state", "y")}


def _require_function(name: str, function: Any, arguments: tuple[str, ...]) -> None:
    if isinstance(function, Distribution) or not callable(function):
        raise TypeError(
            f"{name} must be a function that takes one state and returns a NumPyro distribution, "
            f"such as `lambda x: Normal(x, 1)`; got {function!r}."
        )
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError as error:
        raise TypeError(f"{name} must take ({', '.join(arguments)}): {error}.") from None


def _unwrapped(law: Distribution) -> Distribution:
    return _unwrapped(law.base_dist) if type(law) in (dist.Independent, dist.ExpandedDistribution) else law


def _draw(law: Distribution, key: Array, noise: Array) -> Array:
    """A Gaussian law takes `noise`, which is far cheaper than `key`. XLA drops whichever goes unused."""
    core = _unwrapped(law)
    if type(core) is dist.Normal:
        return core.loc + core.scale * noise
    if isinstance(core, dist.MultivariateNormal):
        return core.loc + matvec(core.scale_tril, noise)
    return law.sample(key)


def _log_density(law: Distribution, value: Array, complete: bool) -> Array:
    core = _unwrapped(law)
    if type(core) is not dist.Normal:
        return emissions.log_density(law, value, complete)
    # With the scale alone under the logarithm, XLA cancels it against an exponential.
    missing = jnp.isnan(value)
    standardised = (jnp.where(missing, 0, value) - core.loc) / core.scale
    terms = -(standardised**2 + math.log(2 * math.pi)) / 2 - jnp.log(core.scale)
    return jnp.where(missing, 0, terms).sum()


def _fixed_support(law: Distribution) -> constraints.Constraint:
    """The law's support, or a wider one if its bounds depend on the state or on traced parameters."""
    support = base_support(law.support)
    if all(validation.is_concrete(bound) and not jnp.ndim(bound) for bound in jax.tree.leaves(support)):
        return support
    return constraints.integer_greater_than(-math.inf) if support.is_discrete else constraints.real


def _count_states(law: Distribution) -> int | None:
    """K, if the law is over a single integer from 0 to K - 1."""
    support = _fixed_support(law)
    if law.event_shape or not support.is_discrete:
        return None
    if isinstance(support, type(constraints.boolean)):
        return 2
    finite = isinstance(support, constraints.integer_interval) and int(support.lower_bound) >= 0
    return int(support.upper_bound) + 1 if finite else None


class Laws:
    """The laws of one model. Every method takes the covariates, which are None if the model has none.

    Attributes:
        state: the shape and type of one state.
        state_count: K if states are the integers below K, else None.
        value_shape, value_support: those of one observation.
    """

    def __init__(self, initial: Any, transition: Any, emission: Any, proposal: Any, covariates: Any) -> None:
        self._given = {"initial": initial, "transition": transition, "emission": emission}
        if not isinstance(initial, Distribution) and (covariates is None or not callable(initial)):
            raise TypeError(f"initial must be a NumPyro distribution, such as Normal(0, 1); got {initial!r}.")
        if proposal is not None:
            self._given["proposal"] = proposal
        for name, function in self._given.items():
            if name != "initial" or not isinstance(function, Distribution):
                _require_function(name, function, _ARGUMENTS[name] + ("covariate",) * (covariates is not None))
        jax.eval_shape(self._inspect, covariates)
        # The compiled code belongs to this object, and is freed with it. A cache keyed on the functions would
        # miss a change in a variable that they read.
        self.ask = jax.jit(lambda query, options, *arguments: query(self, *options, *arguments), static_argnums=(0, 1))

    def _law(self, name: str, covariate: Any, *arguments: Array) -> Distribution:
        law = self._given[name]
        if not isinstance(law, Distribution):
            law = law(*arguments) if covariate is None else law(*arguments, covariate)
        if not isinstance(law, Distribution):
            raise TypeError(f"{name} must return a NumPyro distribution, but returned {type(law).__name__}.")
        # The law is for one particle, so its batch can only be independent entries.
        return law.to_event() if law.batch_shape else law

    def _inspect(self, covariates: Any) -> None:
        key, covariate = jax.random.key(0), jax.tree.map(lambda part: part[0], covariates)
        initial = self._law("initial", covariate)
        first = jax.eval_shape(initial.sample, key)
        transition = self._law("transition", covariate, jnp.zeros(first.shape, first.dtype))
        self._require_state_shape("transition", transition, first.shape)
        dtype = jnp.result_type(first.dtype, jax.eval_shape(transition.sample, key).dtype)
        self.state = jax.ShapeDtypeStruct(first.shape, dtype)
        before, after = _count_states(initial), _count_states(transition)
        self.state_count = max(before, after) if before and after else None

        state = jnp.zeros(first.shape, dtype)
        self.value_shape, self.value_support = self._describe_values(state, covariate)
        if "proposal" in self._given:
            proposal = self._law("proposal", covariate, state, jnp.zeros(self.value_shape))
            self._require_state_shape("proposal", proposal, first.shape)

    def _describe_values(self, state: Array, covariate: Any) -> tuple[tuple[int, ...], constraints.Constraint]:
        emission = self._law("emission", covariate, state)
        return emission.event_shape, _fixed_support(emission)

    @staticmethod
    def _require_state_shape(name: str, law: Distribution, shape: tuple[int, ...]) -> None:
        if law.event_shape != shape:
            raise ValueError(
                f"{name} gives states of shape {law.event_shape}, but initial gives states of shape {shape}. "
                "Write each for a single particle."
            )

    def _sample(self, key: Array, count: int, law_of: Callable[..., Distribution], *given: Array) -> Array:
        noise = particle.standard_normal(key, (count, *self.state.shape), jnp.result_type(float, self.state.dtype))
        draws = jax.vmap(lambda key, noise, *given: _draw(law_of(*given), key, noise))
        return draws(jax.random.split(key, count), noise, *given).astype(self.state.dtype)

    def _initial(self, key: Array, count: int, covariate: Any) -> Array:
        return self._sample(key, count, lambda: self._law("initial", covariate))

    def _transition(self, key: Array, particles: Array, covariate: Any) -> Array:
        return self._sample(key, len(particles), lambda x: self._law("transition", covariate, x), particles)

    def _log_move(self, name: str, before: Array, after: Array, covariate: Any, *y: Array) -> Array:
        after = after.astype(jnp.result_type(float, after))
        return jax.vmap(lambda x, to: _log_density(self._law(name, covariate, x, *y), to, True))(before, after)

    def _propose(self, key: Array, particles: Array, y: Array, covariate: Any) -> tuple[Array, Array]:
        y = y.astype(int) if self.value_support.is_discrete else y
        moved = self._sample(key, len(particles), lambda x: self._law("proposal", covariate, x, y), particles)
        wanted = self._log_move("transition", particles, moved, covariate)
        return moved, wanted - self._log_move("proposal", particles, moved, covariate, y)

    def _log_emission(self, particles: Array, y: Array, covariate: Any) -> Array:
        return jax.vmap(lambda x: _log_density(self._law("emission", covariate, x), y, False))(particles)

    def model(self) -> particle.Model:
        return particle.Model(
            self._initial,
            self._transition,
            self._log_emission,
            lambda *arguments: self._log_move("transition", *arguments),
            self._propose if "proposal" in self._given else None,
        )

    def evidence(self, series: particle.Series) -> particle.Series:
        """The series as the functions of `model` take it."""
        return series

    def summed(self, series: particle.Series) -> Array:
        """The exact log-likelihood, by the forward algorithm over all `state_count` states."""
        states = jnp.arange(self.state_count).astype(self.state.dtype)

        def tables(now: particle.Series) -> tuple[Array, Array, Array]:
            initial = self._law("initial", now.covariates)
            first = jax.vmap(lambda x: _log_density(initial, x.astype(float), True))(states)
            moves = jax.vmap(lambda x: self._log_move("transition", jnp.full_like(states, x), states, now.covariates))
            scores = jnp.where(jnp.isnan(now.y).all(), 0, self._log_emission(states, now.y, now.covariates))
            return jnp.exp(first), jnp.exp(moves(states)), scores

        initial, transition, log_emission = jax.vmap(tables)(self.evidence(series))
        return discrete.log_likelihood(discrete.Chain(initial, transition, series.starts), log_emission)

    def emit(self, key: Array, states: Array, covariates: Any, given: Array | None = None) -> Array:
        """Observations along a path of states, keeping the entries of `given` that are not NaN."""

        def single(key: Array, state: Array, covariate: Any, y: Array | None) -> Array:
            law = self._law("emission", covariate, state)
            return law.sample(key) if y is None else emissions.given_observed(law, key, y)

        return jax.vmap(single)(jax.random.split(key, len(states)), states, covariates, given)

    def predictive_cdf(self, key: Array, series: particle.Series, settings: particle.Settings) -> Any:
        """The filter's result, keeping P(Y[t] < y[t] | y[:t]) and P(Y[t] <= y[t] | y[:t])."""

        def keep(step: particle.Step) -> Any:
            y, covariate, _ = step.now
            bounds = jax.vmap(lambda x: emissions.cdf_bounds(self._law("emission", covariate, x), y))
            return jax.tree.map(step.predicted.average, bounds(step.predicted.particles))

        return particle.run(key, self.model(), series, settings, keep)
