"""Values that each depend on a hidden discrete state alone, however that state moves."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints

from seqppl.distributions import emission as emissions
from seqppl.distributions import validation
from seqppl.distributions.base import Parameters, SequenceDistribution, StateKind, TimeVarying, constant
from seqppl.distributions.validation import base_support


class Emitting(SequenceDistribution):
    """y[t] ~ emission[z[t]]. A subclass supplies the law of z, through the queries about the states."""

    pytree_data_fields: tuple[str, ...] = ("emission",)
    state_kind: ClassVar[StateKind] = "discrete"
    hidden = True
    # `(key, sample_shape)` gives paths from the prior; `(key, y)` each state given the values at all other times.
    _prior_path: Callable[..., Array]
    _left_out_states: Callable[..., Array]

    def __init__(
        self, parameters: Parameters, emission: Distribution | TimeVarying, *, length: int, **options: Any
    ) -> None:
        if not isinstance(constant(emission), Distribution):
            raise TypeError(f"emission must be a NumPyro distribution, such as Normal(means, sds); got {emission!r}.")
        own_axes = (length,) * isinstance(emission, TimeVarying) + np.shape(constant(parameters["initial"]))[-1:]
        shape = constant(emission).batch_shape
        if shape[-len(own_axes) :] != own_axes:
            raise ValueError(
                f"The emission's batch shape must end in {own_axes}, with one entry for each state, but is "
                f"{shape}. For vector observations, call .to_event(1) on it."
            )
        super().__init__(
            parameters | {"emission": emission}, length=length, batch_shape=shape[: -len(own_axes)], **options
        )

    def provides(self, query: str) -> bool:
        return hasattr(self.emission, "probs") if query == "fitted_probs" else super().provides(query)

    @property
    def states(self) -> int:
        return self.transition.shape[-1]

    def value_shape(self) -> tuple[int, ...]:
        return self.emission.event_shape

    def value_support(self) -> constraints.Constraint:
        support = base_support(self.emission.support)
        if any(np.ndim(bound) for bound in jax.tree.leaves(support)):
            # Bounds that differ between states cannot be held against a sequence.
            return constraints.nonnegative_integer if support.is_discrete else constraints.real
        return support

    def _for_each_state(self, function: Any, y: Any, *, entrywise: bool = True) -> Any:
        """`function(y)` with y broadcast against the emission; results have axes (..., T, K, *entries)."""
        entries = self.emission.event_dim
        y = jnp.expand_dims(self._values(y), -1 - entries)
        if "emission" in self.varying:
            return function(y)
        # A constant emission has no time axis, so time goes in front of its batch.
        y = jnp.broadcast_to(
            y, np.broadcast_shapes(y.shape[: -2 - entries], self.batch_shape) + y.shape[-2 - entries :]
        )
        results = function(jnp.moveaxis(y, -2 - entries, 0))
        return jax.tree.map(lambda result: jnp.moveaxis(result, 0, -2 - entries * entrywise), results)

    def _log_emission(self, y: Any) -> Array:
        complete = self._known_complete(y)
        log_emission = self._for_each_state(
            lambda y: emissions.log_density(self.emission, y, complete), y, entrywise=False
        )
        if validation.is_concrete(log_emission) and self.emission.event_dim and np.isnan(log_emission).any():
            raise ValueError(
                f"{type(self.emission).__name__} emissions have no density for a partly missing observation. "
                "Set the whole row to NaN, or use a multivariate normal or t, or independent entries."
            )
        return log_emission

    def _emit(self, key: Array, states: Array, given: Array | None = None) -> Array:
        """Observations drawn in `states`, keeping the entries of `given` that are not NaN."""
        entries = self.emission.event_dim

        def draw(y: Array) -> Array:
            batch = np.broadcast_shapes(y.shape[: y.ndim - entries], self.emission.batch_shape)
            if given is None:
                return emissions.sample(self.emission, key, batch)
            y = jnp.broadcast_to(y, batch + self.emission.event_shape)
            return emissions.given_observed(self.emission, key, y)

        shape = states.shape + self.emission.event_shape
        draws = self._for_each_state(draw, jnp.broadcast_to(0.0 if given is None else given, shape))
        return emissions.select(draws, states)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        path_key, emission_key = jax.random.split(key)
        return self._emit(emission_key, self._prior_path(path_key, sample_shape))

    def impute(self, key: Array, y: Any) -> Array:
        path_key, emission_key = jax.random.split(key)
        return self._emit(emission_key, self.sample_states(path_key, y), self._values(y))

    def sample_left_out(self, key: Array, y: Any) -> Array:
        path_key, emission_key = jax.random.split(key)
        states = self._left_out_states(path_key, y)
        return self._emit(emission_key, states if self.known is None else jnp.where(self.known < 0, states, self.known))

    def _mix(self, probs: Array, by_state: Array) -> Array:
        entries = self.emission.event_dim
        return (jnp.expand_dims(probs, tuple(range(-entries, 0))) * by_state).sum(-1 - entries)

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        """Normal scores of P(Y[t] < y[t] | y[:t]) and P(Y[t] <= y[t] | y[:t]), entry by entry."""
        predicted, bounds = (
            self.predicted_probs(y),
            self._for_each_state(partial(emissions.cdf_bounds, self.emission), y),
        )
        return emissions.bound_scores((self._mix(predicted, bound) for bound in bounds), self._values(y))

    def fitted_moments(self, y: Any) -> tuple[Array, Array]:
        """Mean and variance of a fresh observation at each time, given `y`."""
        probs = self.smooth(y)[0]
        with emissions.needing(self.emission, "mean and variance"):
            moments = self.emission.mean, self.emission.variance
        mean, variance = self._for_each_state(lambda y: jnp.broadcast_arrays(*moments, y)[:2], y)
        overall = self._mix(probs, mean)
        apart = mean - jnp.expand_dims(overall, -1 - self.emission.event_dim)
        return overall, self._mix(probs, variance + apart**2)

    def fitted_probs(self, y: Any) -> Array:
        """For categorical emissions, the probability of each symbol in a fresh observation at each time."""
        probs = self.emission.probs if "emission" in self.varying else self.emission.probs[..., None, :, :]
        return (self.smooth(y)[0][..., None] * probs).sum(-2)
