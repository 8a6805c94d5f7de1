"""Compiled chains, steered from the host in short blocks: each from a thread, or on an accelerator several at once."""

import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seqppl.density.target import POSTERIOR, Target, evaluate, evaluator
from seqppl.infer.mcmc.checkpoint import Arrays, Checkpoint
from seqppl.infer.mcmc.integrator import Point
from seqppl.infer.mcmc.jumps import jump, potentials
from seqppl.infer.mcmc.trajectory import QUARTER, Noise, noise_of, transition
from seqppl.infer.mcmc.transport import Sample, Transport, Warp
from seqppl.infer.optimise.modes import Metric, rough_mode
from seqppl.runtime.compiling import compiled
from seqppl.runtime.threads import Tick, is_in_step

# A block of transitions runs without the host. It is kept short, so that Ctrl-C is heard.
_BLOCK = 256
_BLOCK_SECONDS = 0.15
STATS = ("lp", "energy", "acceptance_rate", "step_size", "n_steps", "tree_depth", "diverging")
# The kinds of transition: NUTS, a quarter turn and an independent jump.
TREE, TURN, JUMP = range(3)
# For each kind, one transition in so many is a tree, which can follow a tail that the map has missed.
TREE_INTERVALS = (1, 32, 64)
# A refused turn repeats the draw, so turns aim higher than trees need to.
_TURN_ACCEPTANCE = 0.85


class State(NamedTuple):
    u: Any
    potential: Any
    gradient: Any
    log_steps: Any  # the logarithm of the step size, of trees and of turns


class _Schedule(NamedTuple):
    """For each transition of a block."""

    kind: Any
    acceptance: Any  # at which its step size aims
    gain: Any  # of that aim; 0 after warm-up


class _Block(NamedTuple):
    """The next `length` transitions of a chain."""

    transport: Transport
    state: State
    noise: Noise
    schedule: _Schedule
    length: Any


# It hands out each block that it needs, and is sent what `_transitions` makes of it. None says that it has ended.
Run = Generator[_Block | None, Any, None]


def _transitions(target: Target, block: _Block) -> Any:
    """The new state, and for each transition a row of u, its gradient and the statistics."""
    transport, state, noise, schedule, count = block
    potential_and_grad = partial(transport.potential_and_grad, target)

    def advance(row: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, rows = carry
        now, (kind, acceptance, gain) = jax.tree.map(lambda stack: stack[row], (noise, schedule))
        step_size, start = jnp.exp(state.log_steps)[kind], Point(state.u, now.momentum, *state[1:3])
        path, depth = transition(potential_and_grad, start, step_size, kind == TREE, now)
        draw, accepted = path.draw, path.acceptance_sum / path.steps
        # Robbins and Monro's rule. A turn takes at least two steps, since with one it does worse than a jump.
        log_steps = state.log_steps + (np.arange(2) == kind) * (gain * (accepted - acceptance)).clip(-1, 1)
        log_steps = jnp.minimum(log_steps, np.log([np.inf, QUARTER / 2]))
        stats = jnp.array((-draw.potential, draw.energy, accepted, step_size, path.gradients, depth, path.diverging))
        state = State(draw.position, draw.potential, draw.gradient, log_steps)
        return state, rows.at[row].set(jnp.concatenate([state.u, state.gradient, stats]))

    return lax.fori_loop(0, count, advance, (state, jnp.zeros((_BLOCK, 2 * len(state.u) + len(STATS)))))


@compiled
def _advance(target: Target, blocks: _Block) -> Any:
    return (jax.vmap(_transitions, (None, 0)) if blocks.length.ndim else _transitions)(target, blocks)


def _batched(blocks: Sequence[_Block], size: int) -> _Block:
    """Stacked, with idle chains to fill the batch. A batch of one has no such axis."""
    if size == 1:
        return blocks[0]
    idle = [blocks[0]._replace(length=0)] * (size - len(blocks))
    return jax.tree.map(lambda *parts: np.stack(parts), *blocks, *idle)


class Compiled:
    """What chains ask of their target, for maps whose metric has the shape of this one. It compiles meanwhile."""

    def __init__(self, target: Target, chains: int, metric: Metric | None = None) -> None:
        zeros = np.zeros(target.size)
        self._target, self.at_once = target, min(target.points_at_once, chains)
        self._like = Transport(metric or rough_mode(zeros, zeros).metric, Warp.none(target.size))
        state, noise = State(zeros, np.array(0.0), zeros, np.zeros(2)), noise_of(0, range(0), target.size, _BLOCK)
        schedule = _Schedule(np.zeros(_BLOCK, int), np.zeros(_BLOCK), np.zeros(_BLOCK))
        self._advance = _advance.given(target, _batched([_Block(self._like, state, noise, schedule, 0)], self.at_once))
        self.evaluate = evaluator(target, POSTERIOR)

    @cached_property
    def potentials(self) -> Callable[..., Any]:
        points = np.zeros((_BLOCK, self._target.size))
        return potentials.given(self._target, self._like, points, 0, at_once=self._target.points_at_once)

    def complete(self, runs: Sequence[Run]) -> None:
        """Take up to `at_once` chains to their ends, together."""
        blocks = [next(run) for run in runs]
        while waiting := {run: block for run, block in zip(runs, blocks, strict=True) if block is not None}:
            runs, found = list(waiting), self._advance(_batched(list(waiting.values()), self.at_once))
            found = jax.tree.map(np.asarray, found)
            each = [found] if self.at_once == 1 else [jax.tree.map(itemgetter(k), found) for k in range(len(runs))]
            blocks = [run.send(own) for run, own in zip(runs, each, strict=True)]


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
        def part(kind: Any) -> Any:
            return kind(*(record[name] for name in kind._fields))

        transport, state = Transport(part(Metric), part(Warp)), part(State)
        z, log_density, _ = transport.from_sampler(*state[:3])
        if not np.isclose(evaluate(target, z).value, log_density, rtol=1e-10, atol=1e-7):
            raise checkpoint.mismatch("its model, priors or data give another density")
        return cls(transport, state, int(record["seed"]), int(record["kind"]), int(record["done"]), (record["rows"],))

    def kinds(self, numbers: np.ndarray) -> np.ndarray:
        return np.where((numbers + 1) % TREE_INTERVALS[self.kind], self.kind, TREE)

    def _next_block(self, program: Compiled, noise: Noise, count: int, target_accept: float | None) -> _Block:
        if np.isnan(self.state.gradient).any():
            z = self.transport.from_sampler(*self.state[:3]).points
            found = program.evaluate(z)
            self.state = self.state._replace(
                gradient=self.transport.to_sampler(Sample(z, found.value, found.gradient))[2]
            )
        numbers = self.done + np.arange(_BLOCK)
        kinds = self.kinds(numbers)
        acceptance = np.where(kinds == TREE, target_accept or 0.0, _TURN_ACCEPTANCE)
        # The share refused grows as the square of the step size.
        gain = (target_accept is not None) * (numbers + 2.0) ** -0.7 / (2 * (1 - acceptance))
        return _Block(self.transport, self.state, noise, _Schedule(kinds, acceptance, gain), count)

    def _jump(self, program: Compiled, noise: Noise, count: int) -> np.ndarray:
        """The gradient is left unknown, as NaN, until a tree needs it."""
        u, potential, accepted = jump(
            lambda points: program.potentials(self.transport, points, count), *self.state[:2], noise, count
        )
        self.state = State(u[-1], np.asarray(potential[-1]), np.nan * u[-1], self.state.log_steps)
        energy = potential + (noise.momentum[:count] ** 2).sum(1) / 2
        return np.column_stack([u, np.nan * u, *np.broadcast_arrays(-potential, energy, accepted, QUARTER, 1, 0, 0)])

    def run(
        self, program: Compiled, total: int, target_accept: float | None, keep: Callable[["Leg"], None], tick: Tick
    ) -> Run:
        """Make the rest of `total` transitions, adapting the step size if there is a `target_accept`.

        How they fall into blocks changes none of them.
        """
        tick(min(self.done, total))
        while self.done < total:
            count, began = min(self.block, total - self.done), time.perf_counter()
            # Jumps stop before the next tree.
            jumps = min(count, (-self.done - 1) % TREE_INTERVALS[JUMP]) if self.kind == JUMP else 0
            count = max(jumps, 1) if self.kind == JUMP else count
            noise = noise_of(self.seed, range(self.done, self.done + count), len(self.state.u), _BLOCK)
            if jumps:
                rows = self._jump(program, noise, count)
            else:
                self.state, rows = yield self._next_block(program, noise, count, target_accept)
            self.done, self.rows = self.done + count, (*self.rows, rows[:count].copy())
            if jumps or self.kind != JUMP:
                affordable = 1 if is_in_step() else count * _BLOCK_SECONDS / (time.perf_counter() - began)
                self.block = int(np.clip(affordable, 1, min(8 * self.block, _BLOCK)))
            keep(self)
            tick(count)
        yield None

    def history(self, total: int, thinning: int = 1) -> tuple[Sample, np.ndarray]:
        """Of the first `total` transitions, every so many, and their statistics."""
        size = len(self.state.u)
        rows = np.concatenate(self.rows)[:total].reshape(-1, thinning, 2 * size + len(STATS))
        u, gradients, stats = np.split(rows[:, -1], [size, 2 * size], axis=1)
        sample = self.transport.from_sampler(u, -stats[:, 0], gradients)
        # A divergence counts even if its own draw is not kept.
        stats[:, 0], stats[:, -1] = sample.log_density, rows[..., -1].max(1)
        return sample, stats
