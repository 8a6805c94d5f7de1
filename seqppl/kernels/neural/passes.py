"""Running a causal network along sequences that are laid end to end: over their values, and on through gaps."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels import windows

# Steps taken at once along the data, and paths simulated at once. Both bound the memory in use.
_CHUNK = 64
_PATHS_AT_ONCE = 100


class Steps(NamedTuple):
    """What is known at each step. A run is a stretch of observed values within one sequence."""

    value: Any
    past: Any  # the last two values of the run, the latest first; NaN where it has none
    position: Any  # how many values of the run came before

    def take(self, rows: Any) -> "Steps":
        return Steps(*(part[rows] for part in self))


class Network(NamedTuple):
    blank: Any  # the memory before any step
    advance: Callable[[Any, Array, Array], tuple[Any, Array]]  # (memory, past, position) -> (memory, outputs)
    draw: Callable[[Array, Array], Array]  # (key, outputs) -> values


def _opens(starts: Array | None, length: int) -> Array:
    return windows.positions(starts, length) == 0


def steps_of(y: Array, starts: Array | None) -> Steps:
    position = windows.steps_since(_opens(starts, len(y)) | jnp.roll(jnp.isnan(y), 1))
    past = jnp.where(jnp.arange(2) < position[:, None], windows.lagged(y, 2, position), jnp.nan)
    return Steps(y, past, position)


def map_outputs(network: Network, steps: Steps, function: Callable[[Array, Array], Any]) -> Any:
    """`function(outputs, value)` at every step. The outputs themselves are never all held at once."""
    length = len(steps.value)
    size = min(_CHUNK, length)
    rows = jnp.arange(-(-length // size) * size).clip(max=length - 1).reshape(-1, size)

    def chunk(memory: Any, now: Steps) -> tuple[Any, Any]:
        memory, outputs = network.advance(memory, now.past, now.position)
        return memory, function(outputs, now.value)

    results = lax.scan(jax.checkpoint(chunk, prevent_cse=False), network.blank, steps.take(rows))[1]
    return jax.tree.map(lambda part: part.reshape(-1, *part.shape[2:])[:length], results)


def _memory_before(network: Network, steps: Steps, row: Array) -> Any:
    """The last chunk ends just before `row`. The first may reach into an earlier run, which the network forgets."""

    def chunk(k: Array, memory: Any) -> Any:
        now = steps.take((row + k * _CHUNK + jnp.arange(_CHUNK)).clip(0))
        return network.advance(memory, now.past, now.position)[0]

    return lax.fori_loop((1 - steps.position[row]) // _CHUNK, 0, chunk, network.blank)


def simulate(
    network: Network,
    key: Array,
    y: Array,
    starts: Array | None,
    rows: Array,
    paths: int,
    record: Callable[[Array, Array, Array], Array],
) -> Array:
    """Simulate up to each of `rows` from the last value observed before it, reading the data once for each gap.

    Args:
        rows: in increasing order. Any past the end of `y` are passed over.
        paths: at least so many are drawn, in equal batches.
        record: from `(outputs[path], drawn[path], y[row])` of one batch, the array to keep.

    Returns:
        The records, as [batch, row, ...].
    """
    steps, length, count = steps_of(y, starts), len(y), len(rows)
    batches = -(-paths // _PATHS_AT_ONCE)
    size = -(-paths // batches)
    gap_start = jnp.arange(length) - windows.steps_since(_opens(starts, length) | jnp.roll(~jnp.isnan(y), 1))
    begins = jnp.append(gap_start, length)[rows.clip(max=length)]
    # Steps that are simulated on the way, and not asked for, write to a spare place.
    place = jnp.full(length, count).at[rows].set(jnp.arange(count), mode="drop")

    def step(row: Array, key: Array, memory: Any, past: Array, position: Array) -> tuple[Any, Array, Array]:
        memory, outputs = jax.vmap(network.advance, (0, 0, None))(memory, past[:, None], position[None])
        drawn = network.draw(jax.random.fold_in(key, row), outputs[:, 0]).astype(y.dtype)
        return memory, jnp.stack([drawn, past[:, 0]], -1), record(outputs[:, 0], drawn, y[row])

    def for_each_path(tree: Any) -> Any:
        return jax.tree.map(lambda part: jnp.broadcast_to(part, (size, *part.shape)), tree)

    def gap(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        done, records = carry
        begin = begins[done]
        done = jnp.searchsorted(begins, begin, "right").astype(done.dtype)
        start = _memory_before(network, steps, begin), steps.past[begin]

        def batch(number: Array, records: Array) -> Array:
            def forward(row: Array, carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
                position = steps.position[begin] + row - begin
                memory, past, kept = step(row, jax.random.fold_in(key, number), *carry[:2], position)
                return memory, past, carry[2].at[number, place[row]].set(kept)

            end = rows[done - 1].astype(begin.dtype) + 1
            return lax.fori_loop(begin, end, forward, (*for_each_path(start), records))[2]

        return done, lax.fori_loop(0, batches, batch, records)

    first = place[0], key, *for_each_path((network.blank, steps.past[0])), steps.position[0]
    kept = jax.eval_shape(step, *first)[2]
    records = jnp.zeros((batches, count + 1, *kept.shape), kept.dtype)
    wanted = (rows < length).sum()
    return lax.while_loop(lambda carry: carry[0] < wanted, gap, (jnp.zeros_like(wanted), records))[1][:, :count]
