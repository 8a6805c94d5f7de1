"""One transition of the No-U-Turn sampler, with multinomial draws (Betancourt, 2017) and Stan's checks for a U-turn.

It is written out because NumPyro's takes as long to compile as a small model does: here the random numbers are
arguments, and no loop has a branch. The same loops make a quarter turn, for a posterior close to a standard normal.
That is split Hamiltonian Monte Carlo (Shahbaba, Lan, Johnson and Neal, 2014): one extension, of a set length, whose end
is accepted by Metropolis's rule.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import ndtri

from seqppl.infer.mcmc.integrator import Point, PotentialAndGrad, either, step
from seqppl.kernels.particle.noise import split_mix

MAX_TREE_DEPTH = 10
# After a quarter of its period, a standard normal's position is independent of where it began.
QUARTER = np.pi / 2
_MAX_TURN_STEPS = 64
_DIVERGENT_ERROR = 1000
_SPANS = 2 ** np.arange(MAX_TREE_DEPTH)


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
    return Noise(*(table[:, start:end] for start, end in zip([0, *ends], ends, strict=False)))


def _uniform(seed: Array, index: Array) -> Array:
    """Made when it is needed: a table would take a thousand numbers a transition, mostly unused."""
    bits = split_mix((seed[0] * 2**53).astype(np.uint64), (index + 1).astype(np.uint64))
    return (bits >> 11) / 2**53


class Trajectory(NamedTuple):
    """Consecutive steps, with a draw from among them."""

    end: Point
    draw: Point
    log_weight: Array
    momentum_sum: Array
    acceptance_sum: Array
    steps: Array
    gradients: Array
    diverging: Array
    stopped: Array  # by a U-turn, or by a step that cannot be retraced


class _Span(NamedTuple):
    """The momenta of a stretch of the path, in the order in which it was made."""

    before: Array  # at the point that precedes it
    first: Array
    total: Array


def _turns(first: Array, total: Array, second_half: _Span, last: Array) -> Array:
    """Whether a stretch has begun to double back: as a whole, or in either half with one point of the other.

    Without the last two, a stretch that has gone round a whole orbit would pass.
    """

    def doubles_back(one: Array, other: Array, total: Array) -> Array:
        inner = total - (one + other) / 2
        return jnp.stack([one * inner, other * inner])

    products = (
        doubles_back(first, last, total),
        doubles_back(first, second_half.first, total - second_half.total + second_half.first),
        doubles_back(second_half.before, last, second_half.total + second_half.before),
    )
    return (jnp.concatenate(products).sum(-1) <= 0).any(0)


def _rise(change: Array) -> Array:
    return jnp.where(jnp.isnan(change), jnp.inf, change)


def _open(trajectory: Trajectory, most_steps: Any) -> Array:
    return (trajectory.steps < most_steps) & ~trajectory.diverging & ~trajectory.stopped


def _extend(
    potential_and_grad: PotentialAndGrad,
    old: Trajectory,
    step_size: Array,
    steps: Array,
    tree: Array,
    energy: Array,
    pick: Array,
) -> tuple[Trajectory, Array]:
    """So many steps from the end of `old`, unless they diverge or some span of them turns; and their first momentum."""

    def advance(carry: tuple[Trajectory, _Span]) -> tuple[Trajectory, _Span]:
        new, spans = carry
        end, gradients, reversible = step(potential_and_grad, new.end, step_size, tree)
        error = _rise(end.energy - energy)
        log_weight = jnp.logaddexp(new.log_weight, -error)
        # Row k follows the span of 2^k steps that this step is in. As a span ends, the row above is its second half.
        place = new.steps & (_SPANS - 1)
        spans = either(place[:, None] == 0, _Span(new.end.momentum, end.momentum, jnp.zeros_like(end.momentum)), spans)
        spans = spans._replace(total=spans.total + end.momentum)
        turned = _turns(spans.first[1:], spans.total[1:], _Span(*(rows[:-1] for rows in spans)), end.momentum)
        return Trajectory(
            end,
            either(_uniform(pick, old.steps + new.steps) < jnp.exp(-error - log_weight), end, new.draw),
            log_weight,
            new.momentum_sum + end.momentum,
            # A step that had to be cut counts as refused, so that adaptation keeps such steps rare.
            new.acceptance_sum + jnp.exp(jnp.minimum(-error, 0)) * (gradients == 1),
            new.steps + 1,
            new.gradients + gradients,
            error > _DIVERGENT_ERROR,
            ~reversible | ((turned & (place == _SPANS - 1)[1:]).any() & tree),
        ), spans

    rows = jnp.zeros((len(_SPANS), len(old.momentum_sum)))
    empty = jax.tree.map(jnp.zeros_like, old)._replace(end=old.end, log_weight=jnp.array(-jnp.inf))
    new, spans = lax.while_loop(lambda carry: _open(carry[0], steps), advance, (empty, _Span(rows, rows, rows)))
    return new, spans.first[-1]


def _by_its_end(path: Trajectory, energy: Array) -> Trajectory:
    """The path as a Metropolis proposal."""
    error = _rise(path.end.energy - energy)
    accepted = jnp.exp(jnp.minimum(-error, 0)) * (path.gradients == path.steps)
    return path._replace(draw=path.end, log_weight=-error, acceptance_sum=path.steps * accepted)


def transition(
    potential_and_grad: PotentialAndGrad, start: Point, step_size: Array, tree: Array, noise: Noise
) -> tuple[Trajectory, Array]:
    """The trajectory through `start`, and how often it was extended. A tree is doubled until it turns."""
    energy = start.energy
    # A turn's length varies a little, so that no direction can come back to its start every time.
    steps = (QUARTER / step_size + noise.switch[2]).clip(1, _MAX_TURN_STEPS).astype(int)
    step_size = jnp.where(tree, step_size, QUARTER * (0.9 + 0.2 * noise.switch[1]) / steps)

    def double(carry: tuple[Trajectory, Point, Array]) -> tuple[Trajectory, Point, Array]:
        whole, earliest, depth = carry
        forward = noise.direction[depth] < 0.5
        near, far = either(forward, (whole.end, earliest), (earliest, whole.end))
        signed, count = jnp.where(forward, step_size, -step_size), jnp.where(tree, whole.steps + 1, steps)
        new, first = _extend(potential_and_grad, whole._replace(end=near), signed, count, tree, energy, noise.pick)
        new = either(tree, new, _by_its_end(new, energy))
        latest, earliest = either(forward, (new.end, far), (far, new.end))
        switch = ~new.diverging & ~new.stopped & (noise.switch[depth] < jnp.exp(new.log_weight - whole.log_weight))
        momentum_sum = whole.momentum_sum + new.momentum_sum
        turned = _turns(far.momentum, momentum_sum, _Span(near.momentum, first, new.momentum_sum), new.end.momentum)
        whole = Trajectory(
            latest,
            either(switch, new.draw, whole.draw),
            jnp.logaddexp(whole.log_weight, new.log_weight),
            momentum_sum,
            whole.acceptance_sum + new.acceptance_sum,
            whole.steps + new.steps,
            whole.gradients + new.gradients,
            new.diverging,
            new.stopped | turned | ~tree,
        )
        return whole, earliest, depth + 1

    zero, none, no = jnp.zeros(()), jnp.array(0), jnp.array(False)
    alone = Trajectory(start, start, zero, start.momentum, zero, none, none, no, no)
    whole, _, depth = lax.while_loop(lambda carry: _open(carry[0], 2**MAX_TREE_DEPTH - 1), double, (alone, start, none))
    return whole, depth
