"""Looking back along sequences that are laid end to end."""

from typing import NamedTuple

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


def count_after(events: Array, position: Array) -> Array:
    """At each t, the number of true entries later in the same sequence."""
    return count_before(events[::-1], steps_since(jnp.roll(position == 0, -1)[::-1]))[::-1]


def gap_reach(observed: Array, order: int, position: Array) -> Array:
    """At each t, how many steps up to t belong to a gap, or to the values after it that look back into it.

    `observed` has shape (T, E), and a row that lacks any entry is a gap. Such a stretch ends with `order` whole rows.
    Gaps before the first and after the last observed value of a sequence do not count.
    """
    shown = observed.any(1)
    continues = shown | (count_after(shown, position) > 0)
    gap = ~observed.all(1) & (shown | (count_before(shown, position) > 0)) & continues
    looks_back = (count_before(gap, position) > 0) & (steps_since(jnp.roll(gap, 1)) < order)
    return jnp.where((gap | looks_back) & continues, steps_since(~looks_back) + 1, 0)


class Opening(NamedTuple):
    """The presample of a conditional autoregression of order p in E columns: the values that it takes as given.

    Its equation holds from p rows after the first row that shows anything. Those p rows are its initial state, which
    takes p E observed values to pin down. So that many are taken as given, however they are spread over time.
    """

    age: Array  # rows since the first that shows anything; -1 before it
    seen: Array  # observed values in the earlier rows
    determined: Array  # whether the sequence as a whole has enough of them


def opening(observed: Array, order: int, position: Array) -> Opening:
    """`observed` has shape (T, E)."""
    here = observed.sum(1)
    seen = count_before(here, position)
    begun = (seen + here > 0) | (order == 0)
    total = seen + here + count_after(here, position)
    return Opening(jnp.where(begun, count_before(begun, position), -1), seen, total >= order * observed.shape[1])


def first_row(y: Array, age: Array) -> Array:
    """At each t, the first row of its sequence that shows anything."""
    return y[jnp.arange(len(y)) - jnp.maximum(age, 0)]
