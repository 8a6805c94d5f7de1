"""One transition of the No-U-Turn sampler, with multinomial draws (Betancourt, 2017) and a unit mass matrix.

This is the algorithm of NumPyro's `build_tree`, and is tested against it. It is written out because that one takes as
long to compile as a small model does: here the random numbers are arguments, and no loop has a branch.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import ndtri

from seqppl.kernels.particle.noise import split_mix

MAX_TREE_DEPTH = 10
_DIVERGENT_ERROR = 1000
_SPANS = 2 ** np.arange(1, MAX_TREE_DEPTH)


class Noise(NamedTuple):
    """All that is random in a transition. The momentum is standard normal, and the rest is uniform."""

    momentum: Any
    direction: Any  # for each doubling
    switch: Any  # for each doubling: whether the draw moves to the new half
    pick: Any  # seeds a number for each step: whether it becomes its half's candidate


def noise_of(seed: int, transitions: range, size: int, rows: int) -> Noise:
    """A row for each of these transitions of a chain, padded to `rows`. Each has its own place in the seed's stream."""
    ends = np.cumsum([size, MAX_TREE_DEPTH, MAX_TREE_DEPTH, 1]).tolist()
    stream = np.random.Generator(np.random.PCG64(seed).advance(transitions.start * ends[-1]))
    table = np.zeros((rows, ends[-1]))
    used = stream.random(out=table[: len(transitions)])
    used[:, :size] = ndtri(used[:, :size].clip(2.0**-54))
    return Noise(*np.split(table, ends[:-1], axis=1))


def _uniform(seed: Array, index: Array) -> Array:
    """Made when it is needed: a table would take a thousand numbers a transition, mostly unused."""
    bits = split_mix((seed[0] * 2**53).astype(np.uint64), (index + 1).astype(np.uint64))
    return (bits >> 11) / 2**53


class Point(NamedTuple):
    position: Array
    momentum: Array
    potential: Array
    gradient: Array

    @property
    def energy(self) -> Array:
        return self.potential + (self.momentum**2).sum() / 2


class Trajectory(NamedTuple):
    """Consecutive leapfrog steps, with a draw from among them."""

    end: Point
    draw: Point
    log_weight: Array
    momentum_sum: Array
    acceptance_sum: Array
    steps: Array
    diverging: Array
    turning: Array


def either(condition: Array, first: Any, second: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), first, second)


def _turns(first: Array, last: Array, total: Array) -> Array:
    """Whether a stretch with these momenta at its ends, and this sum of momenta, has begun to double back."""
    inner = total - (first + last) / 2
    return ((jnp.stack(jnp.broadcast_arrays(first, last)) * inner).sum(-1) <= 0).any(0)


def _extend(
    potential_and_grad: Callable[[Array], tuple[Array, Array]],
    old: Trajectory,
    step_size: Array,
    energy: Array,
    pick: Array,
) -> Trajectory:
    """As many points again as `old` has, from its end, unless they diverge or some span of them turns."""

    def leapfrog(carry: tuple[Trajectory, Array, Array]) -> tuple[Trajectory, Array, Array]:
        new, firsts, sums = carry
        momentum = new.end.momentum - step_size / 2 * new.end.gradient
        position = new.end.position + step_size * momentum
        potential, gradient = potential_and_grad(position)
        end = Point(position, momentum - step_size / 2 * gradient, potential, gradient)

        error = jnp.where(jnp.isnan(end.energy - energy), jnp.inf, end.energy - energy)
        log_weight = jnp.logaddexp(new.log_weight, -error)
        # Row k follows the span of 2^(k+1) steps that this step is in.
        place = new.steps & (_SPANS - 1)
        firsts = jnp.where(place[:, None] == 0, end.momentum, firsts)
        sums = jnp.where(place[:, None] == 0, 0, sums) + end.momentum
        new = Trajectory(
            end,
            either(_uniform(pick, old.steps + new.steps) < jnp.exp(-error - log_weight), end, new.draw),
            log_weight,
            new.momentum_sum + end.momentum,
            new.acceptance_sum + jnp.exp(jnp.minimum(-error, 0)),
            new.steps + 1,
            error > _DIVERGENT_ERROR,
            (_turns(firsts, end.momentum, sums) & (place == _SPANS - 1)).any(),
        )
        return new, firsts, sums

    spans = jnp.zeros((len(_SPANS), len(old.momentum_sum)))
    empty = jax.tree.map(jnp.zeros_like, old)._replace(end=old.end, log_weight=jnp.array(-jnp.inf))
    return lax.while_loop(lambda carry: _open(carry[0], old.steps + 1), leapfrog, (empty, spans, spans))[0]


def _open(trajectory: Trajectory, most_steps: Any) -> Array:
    return (trajectory.steps < most_steps) & ~trajectory.diverging & ~trajectory.turning


def build_tree(
    potential_and_grad: Callable[[Array], tuple[Array, Array]], start: Point, step_size: Array, noise: Noise
) -> tuple[Trajectory, Array]:
    """The trajectory through `start`, doubled until it turns, and its depth."""
    energy = start.energy

    def double(carry: tuple[Trajectory, Point, Array]) -> tuple[Trajectory, Point, Array]:
        whole, earliest, depth = carry
        forward = noise.direction[depth] < 0.5
        near, far = either(forward, (whole.end, earliest), (earliest, whole.end))
        new = _extend(
            potential_and_grad, whole._replace(end=near), jnp.where(forward, step_size, -step_size), energy, noise.pick
        )
        latest, earliest = either(forward, (new.end, far), (far, new.end))
        switch = ~new.diverging & ~new.turning & (noise.switch[depth] < jnp.exp(new.log_weight - whole.log_weight))
        momentum_sum = whole.momentum_sum + new.momentum_sum
        whole = Trajectory(
            latest,
            either(switch, new.draw, whole.draw),
            jnp.logaddexp(whole.log_weight, new.log_weight),
            momentum_sum,
            whole.acceptance_sum + new.acceptance_sum,
            whole.steps + new.steps,
            new.diverging,
            new.turning | _turns(far.momentum, new.end.momentum, momentum_sum),
        )
        return whole, earliest, depth + 1

    zero, none, no = jnp.zeros(()), jnp.array(0), jnp.array(False)
    alone = Trajectory(start, start, zero, start.momentum, zero, none, no, no)
    whole, _, depth = lax.while_loop(lambda carry: _open(carry[0], 2**MAX_TREE_DEPTH - 1), double, (alone, start, none))
    return whole, depth
