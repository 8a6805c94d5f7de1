"""Looking back along sequences that are laid end to end."""

import jax.numpy as jnp
from jax import Array, lax


def steps_since(events: Array) -> Array:
    """At each t, the number of steps since the last true entry, or since t = 0."""
    time = jnp.arange(len(events))
    return time - lax.cummax(jnp.where(events, time, 0))


def positions(starts: Array | None, length: int) -> Array:
    """The position of each step within its own sequence."""
    return jnp.arange(length) if starts is None else steps_since(starts)


def lagged(y: Array, order: int, position: Array) -> Array:
    """y[t-1], ..., y[t-order] along a new axis 1, with zeros before the start of a sequence."""
    lags = jnp.arange(1, order + 1)
    inside = (lags <= position[:, None]).reshape(len(y), order, *(1,) * (y.ndim - 1))
    return jnp.where(inside, y[jnp.maximum(jnp.arange(len(y))[:, None] - lags, 0)], 0)


def count_before(events: Array, position: Array) -> Array:
    """At each t, the number of true entries earlier in the same sequence."""
    earlier = jnp.cumsum(events) - events
    return earlier - earlier[jnp.arange(len(events)) - position]


def past_first_run(observed: Array, run: int, position: Array) -> Array:
    """Whether `run` observations in a row came earlier in the same sequence."""
    follows_run = lagged(observed, run, position).all(1)
    return follows_run | (count_before(follows_run, position) > 0)
