"""A weighted sample of states."""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike


class Cloud(NamedTuple):
    """The methods are for a single time step."""

    particles: Array  # (N, *state)
    log_weights: Array  # (N,), normalised

    @classmethod
    def even(cls, particles: Array, dtype: DTypeLike) -> Self:
        return cls(particles, jnp.full(len(particles), -math.log(len(particles)), dtype))

    @property
    def weights(self) -> Array:
        return jnp.exp(self.log_weights)

    def average(self, values: Array) -> Array:
        """The weighted mean of one value for each particle. One without weight may be anything, even NaN."""
        weights = jnp.expand_dims(self.weights, tuple(range(1, values.ndim)))
        return jnp.where(weights > 0, weights * values, 0).sum(0) / weights.sum()

    def moments(self) -> tuple[Array, Array]:
        """Mean (D,) and covariance (D, D) of the flattened state."""
        states = self.particles.reshape(len(self.particles), -1).astype(self.log_weights.dtype)
        mean = self.average(states)
        apart = states - mean
        return mean, self.average(apart[:, :, None] * apart[:, None, :])

    def probabilities(self, states: int) -> Array:
        """The weight on each of the integers below `states`."""
        totals = jnp.zeros(states, self.log_weights.dtype).at[self.particles.astype(int)].add(self.weights)
        return totals / totals.sum()
