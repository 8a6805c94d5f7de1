"""One compiled chain, run from a thread in short blocks and steered from the host."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seqppl.density.target import Target, evaluate
from seqppl.infer.mcmc.checkpoint import Arrays, Checkpoint
from seqppl.infer.mcmc.integrator import TREE, TURN, Point
from seqppl.infer.mcmc.trajectory import QUARTER, Noise, noise_of, transition
from seqppl.infer.mcmc.transport import Sample, Transport, Warp
from seqppl.infer.optimise.modes import Metric, rough_mode
from seqppl.runtime.compiling import compiled
from seqppl.runtime.threads import Tick, is_in_step

# A block of transitions runs without the host. It is kept short, so that Ctrl-C is heard.
_BLOCK = 256
_BLOCK_SECONDS = 0.15
STATS = ("lp", "energy", "acceptance_rate", "step_size", "n_steps", "tree_depth", "diverging")
# Among turns or jumps, one transition in so many is a tree, which can follow a tail that the map has missed.
TREE_INTERVAL = 16
# A refused turn repeats the draw, so turns aim higher than trees need to.
_TURN_ACCEPTANCE = 0.85


class State(NamedTuple):
    u: Any
    potential: Any
    gradient: Any
    log_steps: Any  # the logarithm of the step size, for each kind of transition


class _Schedule(NamedTuple):
    """For each transition of a block."""

    kind: Any
    acceptance: Any  # at which its step size aims
    gain: Any  # of that aim; 0 after warm-up


@compiled
def _advance(
    target: Target, transport: Transport, state: State, noise: Noise, schedule: _Schedule, count: Array
) -> Any:
    """`count` transitions. Returns the new state, and for each a row of u, its gradient and the statistics."""
    potential_and_grad = jax.value_and_grad(partial(transport.potential, target))

    def advance(row: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, rows = carry
        now, (kind, acceptance, gain) = jax.tree.map(lambda stack: stack[row], (noise, schedule))
        step_size, start = jnp.exp(state.log_steps)[kind], Point(state.u, now.momentum, *state[1:3])
        path, depth = transition(potential_and_grad, start, step_size, kind, now)
        draw, accepted = path.draw, path.acceptance_sum / path.steps
        # Robbins and Monro's rule. A turn takes at least two steps, since with one it does worse than a jump.
        log_steps = state.log_steps + (np.arange(3) == kind) * (gain * (accepted - acceptance)).clip(-1, 1)
        log_steps = jnp.minimum(log_steps, np.log([np.inf, QUARTER / 2, QUARTER]))
        stats = jnp.array((-draw.potential, draw.energy, accepted, step_size, path.gradients, depth, path.diverging))
        state = State(draw.position, draw.potential, draw.gradient, log_steps)
        return state, rows.at[row].set(jnp.concatenate([state.u, state.gradient, stats]))

    return lax.fori_loop(0, count, advance, (state, jnp.zeros((_BLOCK, 2 * len(state.u) + len(STATS)))))


def _like_arguments(target: Target) -> tuple[Any, ...]:
    zeros = np.zeros(target.size)
    transport = Transport(rough_mode(zeros, zeros).metric, Warp.none(target.size))
    noise = noise_of(0, 0, np.zeros(0), target.size, _BLOCK)
    schedule = _Schedule(np.zeros(_BLOCK, int), np.zeros(_BLOCK), np.zeros(_BLOCK))
    return target, transport, State(zeros, np.array(0.0), zeros, np.zeros(3)), noise, schedule, 0


def start_compiling(target: Target) -> None:
    """The sampler takes longest to compile, so it does so while the modes are sought."""
    _advance.start(*_like_arguments(target))


def advancer(target: Target, metric: Metric) -> Callable[..., Any]:
    """The compiled transitions, for maps whose metric has the shape of this one."""
    target, transport, *rest = _like_arguments(target)
    return _advance.given(target, transport._replace(metric=metric), *rest)


@dataclass
class Leg:
    """A stretch of one chain, under one map and one kind of transition."""

    transport: Transport
    state: State
    seed: int
    kind: int = TREE
    done: int = 0
    rows: tuple[np.ndarray, ...] = ()
    block: int = 4

    def record(self) -> Arrays:
        own = {"seed": self.seed, "kind": self.kind, "done": self.done, "rows": self.rows}
        return self.transport.metric._asdict() | self.transport.warp._asdict() | self.state._asdict() | own

    @classmethod
    def resumed(cls, record: Arrays, target: Target, checkpoint: Checkpoint) -> "Leg":
        metric, warp, state = (kind(*(record[name] for name in kind._fields)) for kind in (Metric, Warp, State))
        transport = Transport(metric, warp)
        z, log_density, _ = transport.from_sampler(*state[:3])
        if not np.isclose(evaluate(target, z).value, log_density, rtol=1e-10, atol=1e-7):
            raise checkpoint.mismatch("its model, priors or data give another density")
        return cls(transport, state, int(record["seed"]), int(record["kind"]), int(record["done"]), (record["rows"],))

    def kinds(self, numbers: np.ndarray) -> np.ndarray:
        return np.where(numbers % TREE_INTERVAL == TREE_INTERVAL - 1, TREE, self.kind)

    def _schedule(self, target_accept: float | None) -> _Schedule:
        numbers = self.done + np.arange(_BLOCK)
        kinds = self.kinds(numbers)
        acceptance = np.where(kinds == TREE, target_accept or 0.0, _TURN_ACCEPTANCE)
        # The share refused grows as the square of the step size.
        gain = (numbers + 2.0) ** -0.7 / (2 * (1 - acceptance))
        return _Schedule(kinds, acceptance, gain * (target_accept is not None) * (kinds <= TURN))

    def run(
        self,
        advance: Callable[..., Any],
        total: int,
        target_accept: float | None,
        keep: Callable[["Leg"], None],
        tick: Tick,
    ) -> None:
        """Make the rest of `total` transitions, adapting the step size if there is a `target_accept`.

        How they fall into blocks changes none of them.
        """
        tick(min(self.done, total))
        while self.done < total:
            count, began, schedule = (
                min(self.block, total - self.done),
                time.perf_counter(),
                self._schedule(target_accept),
            )
            noise = noise_of(self.seed, self.done, schedule.kind[:count], len(self.state.u), _BLOCK)
            state, rows = advance(self.transport, self.state, noise, schedule, count)
            self.state = State(*map(np.asarray, state))
            self.done, self.rows = self.done + count, (*self.rows, np.asarray(rows)[:count].copy())
            affordable = 1 if is_in_step() else count * _BLOCK_SECONDS / (time.perf_counter() - began)
            self.block = int(np.clip(affordable, 1, min(8 * self.block, _BLOCK)))
            keep(self)
            tick(count)

    def history(self, total: int, thinning: int = 1) -> tuple[Sample, np.ndarray]:
        """Of the first `total` transitions, every so many, and their statistics."""
        size = len(self.state.u)
        rows = np.concatenate(self.rows)[:total].reshape(-1, thinning, 2 * size + len(STATS))
        u, gradients, stats = np.split(rows[:, -1], [size, 2 * size], axis=1)
        sample = self.transport.from_sampler(u, -stats[:, 0], gradients)
        # A divergence counts even if its own draw is not kept.
        stats[:, 0], stats[:, -1] = sample.log_density, rows[..., -1].max(1)
        return sample, stats
