"""Filtering and smoothing with the Gaussian-sum filter, at a cost that grows with the gaps and not with the data.

Away from gaps both are those of a hidden Markov model on short windows of regimes. The mixture is touched only at the
steps in doubt, inside a loop that runs once or not at all: unlike a branch, that leaves its state in place.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seqppl.kernels.autodiff import log_sum_exp
from seqppl.kernels.gaussian_sum import Density, Mixture, Steps, Sweep, Update, advance, moved, points, weigh


class Forward(NamedTuple):
    before: Array  # (T, N): the log probability of each short window, just before each step
    log_probs: Array  # and just after it
    log_increments: Array
    records: Any  # of the steps in doubt, in their order


def _once_if(flag: Array, work: Callable[[Any], Any], state: Any) -> Any:
    return lax.fori_loop(0, flag.astype(int), lambda _, state: work(state), state)


def _short(mixture: Mixture, windows: int) -> Array:
    return log_sum_exp(mixture.log_probs.reshape(-1, windows), 0)


def _places(sweep: Sweep) -> Array:
    return sweep.in_doubt.cumsum() - 1


def forward(
    density: Density, sweep: Sweep, starts: Array, components: int, record: Callable[[Mixture, Steps, Update], Any]
) -> Forward:
    """The filter. At each step in doubt it keeps `record(the mixture before, the step, its update)`."""
    windows = sweep.log_emission.shape[1] // sweep.steps.shift.shape[1]
    # As in `discrete.Chain`, the regimes before a sequence are all 0.
    all_zero = jnp.where(np.arange(windows) == 0, 0, -jnp.inf).astype(sweep.log_emission.dtype)

    def step(carry: Any, inputs: tuple[Sweep, Array, Array, Array]) -> tuple[Any, tuple[Array, ...]]:
        now, start, continues, place = inputs
        before = jnp.where(start, all_zero, carry[0])

        def mixed(state: Any) -> Any:
            fresh = points(before, now.steps.past, components)
            earlier = jax.tree.map(lambda kept, new: jnp.where(continues, kept, new), state[2], fresh)
            mixture, update = advance(density, earlier, now.steps)
            records = jax.tree.map(
                lambda all, own: all.at[place].set(own), state[3], record(earlier, now.steps, update)
            )
            return update.log_increment, _short(mixture, windows), mixture, records

        total, *carry = _once_if(now.in_doubt, mixed, (*weigh(before, now.steps, now.log_emission)[:2], *carry[1:]))
        return carry, (before, carry[0], total)

    first = jax.tree.map(lambda part: part[0], sweep.steps)
    mixture = points(all_zero, first.past, components)
    shapes = jax.eval_shape(lambda: record(mixture, first, advance(density, mixture, first)[1]))
    records = jax.tree.map(lambda own: jnp.empty((len(starts), *own.shape), own.dtype), shapes)
    inputs = sweep, starts, jnp.roll(sweep.in_doubt, 1), _places(sweep)
    found: Any = lax.scan(step, cast(Any, [all_zero, mixture, records]), inputs)
    carry, (before, after, increments) = found
    return Forward(before, after, increments, carry[2])


def expected(
    density: Density, sweep: Sweep, starts: Array, components: int, function: Callable[..., Array], plain: Any
) -> Array:
    """At each step, the mean of `function(error, sd, resolution)` over the regimes, given the earlier values.

    `plain` holds the errors and their spreads on the short windows, which serve where nothing is in doubt.
    """

    def mean(log_probs: Array, now: Steps, error: Array, sd: Array) -> Array:
        return function(error, sd, now.resolution) @ jnp.exp(moved(log_probs, now))

    found = forward(density, sweep, starts, components, lambda before, now, own: mean(before.log_probs, now, *own[1:3]))
    elsewhere = jax.vmap(mean)(found.before, sweep.steps, *plain)
    return jnp.where(sweep.in_doubt[:, None], found.records[_places(sweep)], elsewhere)


def smooth(density: Density, sweep: Sweep, starts: Array, components: int) -> tuple[Array, Array]:
    """The log increments, and p(window before t, regime at t | y), (T, C, K).

    Of a window, only the regimes that the move depends on mean anything; the others are spread evenly. In doubt it is
    the derivative of the log-likelihood in the window's weight. Unlike a backward pass over the windows, that sees
    what later values say about a regime that was merged away.
    """
    found = forward(density, sweep, starts, components, lambda before, *_: before)
    (length, windows), regimes = found.before.shape, sweep.steps.shift.shape[1]
    shares = jax.vmap(weigh)(found.before, sweep.steps, sweep.log_emission)[2]
    ends, dtype = jnp.roll(starts, -1), shares.dtype

    def step(carry: Any, inputs: tuple[Any, ...]) -> tuple[Any, Array]:
        now, in_doubt, end, continues, place, shares, filtered = inputs
        later = jnp.where(end, jnp.exp(filtered), carry[0])

        def tilted(earlier: Mixture, tilt: Array) -> tuple[Mixture, Array, Array]:
            mixture, update = advance(density, earlier, now, tilt)
            return mixture, _short(mixture, windows), update.log_increment

        def mixed(state: Any) -> Any:
            earlier = jax.tree.map(lambda part: part[place], found.records)
            pull_back = jax.vjp(tilted, earlier, jnp.zeros(components * regimes, dtype))[1]
            onward = jax.tree.map(lambda part: jnp.where(continues, part, 0), state[1])
            slopes, joint = pull_back((onward, jnp.where(continues, 0, later), jnp.ones((), dtype)))
            return slopes.log_probs.reshape(-1, windows).sum(0), slopes, state[2].at[place].set(joint)

        joint = (shares * later).reshape(windows, regimes)
        return _once_if(in_doubt, mixed, (joint.sum(1), *carry[1:])), joint

    slopes = jax.tree.map(lambda part: jnp.zeros(part.shape[1:], dtype), found.records)
    carry = jnp.zeros(windows, dtype), slopes, jnp.zeros((length, components * regimes), dtype)
    inputs = sweep.steps, sweep.in_doubt, ends, jnp.roll(sweep.in_doubt, -1), _places(sweep), shares, found.log_probs
    (*_, wide), short = lax.scan(step, carry, inputs, reverse=True)
    # The likelihood is an approximation, so a derivative that should be tiny may be below zero.
    wide = wide[_places(sweep)].reshape(length, components, regimes).clip(0)
    joint = jnp.where(sweep.in_doubt[:, None, None], wide, jnp.tile(short.clip(0), (1, components // windows, 1)))
    return found.log_increments, joint / joint.sum((1, 2), keepdims=True)
