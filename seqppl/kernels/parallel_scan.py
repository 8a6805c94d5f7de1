"""A loop over time run in parallel, as an associative scan, and the choice of when to do so.

Time is cut into blocks. What a block does to the loop's carry is a *scan element*, and two elements combine
into one, so log2(blocks) rounds give the carry at the start of every block. The loop's own step then runs in
all blocks at once. 100,000 steps in a row become 32 + 12 + 32.

`lax.associative_scan` would compile `combine` twice for each round. Here it is compiled once, at any length.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels.autodiff import fast_if

_BLOCK = 32
_MIN_LENGTH = 8 * _BLOCK
# With K discrete states, a scan element costs K times the arithmetic of a plain step.
_MAX_STATES = 32

# For tests and benchmarks: `with forced_block(n)` runs blocks of n steps on any device, or none if n is 0.
forced_block = jax.make_user_context(None)


def _platform() -> str:
    device = jax.config.jax_default_device
    return jax.default_backend() if device is None else getattr(device, "platform", device)


def on_accelerator() -> bool:
    """Whether the work being traced is for a device that would rather do many things at once."""
    return _platform() != "cpu" if forced_block.value is None else forced_block.value > 0


def use_parallel_scan(length: int, states: int) -> bool:
    """Whether to run in parallel, which only an accelerator repays.

    JAX's default device decides, before tracing: `lax.platform_dependent` would trace both forms everywhere.
    """
    if forced_block.value is not None:
        return 0 < forced_block.value < length
    return length >= _MIN_LENGTH and states <= _MAX_STATES and on_accelerator()


class Monoid(NamedTuple):
    """A loop's scan elements and their operations. Earlier and later are in the order in which it runs."""

    identity: Any  # the element of no steps
    extend: Callable[[Any, Any], Any]  # (element, the inputs of the next step) -> element
    combine: Callable[[Any, Any], Any]  # (earlier, later) -> element
    apply: Callable[[Any, Any], Any]  # (the carry before, element) -> the carry after
    # If elements can fail: (the carries they gave, those with which the blocks before ended) -> whether they did not.
    sound: Callable[[Any, Any], Array] | None = None


def _where(condition: Array, yes: Any, no: Any) -> Any:
    return jax.tree.map(lambda yes, no: jax.vmap(jnp.where)(condition, yes, no), yes, no)


def _take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda stack: jnp.asarray(stack)[index], tree)


def _prefixes(monoid: Monoid, inputs: Any, times: Array) -> Any:
    """The element from the first step to the end of each block. `times` has a column for each."""
    count = times.shape[1]
    blocks = jnp.arange(count)

    def extend(each: Any, now: Array) -> tuple[Any, None]:
        return jax.vmap(monoid.extend)(each, _take(inputs, now)), None

    def double(each: Any, reach: Array) -> tuple[Any, None]:
        joined = jax.vmap(monoid.combine)(_take(each, (blocks - reach).clip(0)), each)
        return _where(blocks >= reach, joined, each), None

    empty = jax.tree.map(lambda part: jnp.broadcast_to(part, (count, *part.shape)), monoid.identity)
    return lax.scan(double, lax.scan(extend, empty, times)[0], 2 ** jnp.arange((count - 1).bit_length()))[0]


def scan(step: Callable[[Any, Any], Any], monoid: Monoid, carry: Array, inputs: Any, *, reverse: bool = False) -> Any:
    """`lax.scan`, for more steps than one block holds."""
    length, block = len(jax.tree.leaves(inputs)[0]), forced_block.value or _BLOCK
    places = jnp.arange(length + -length % block).reshape(-1, block).T
    times = (length - 1 - places if reverse else places).clip(0, length - 1)
    later = jax.vmap(monoid.apply, (None, 0))(carry, _prefixes(monoid, inputs, times[:, :-1]))

    def in_every_block(carries: Array, now: tuple[Array, Array]) -> tuple[Array, Any]:
        moved, outputs = jax.vmap(step)(carries, _take(inputs, now[0]))
        return _where(now[1] < length, moved, carries), outputs

    def in_order(stack: Array) -> Array:
        stack = stack.swapaxes(0, 1).reshape(places.size, *stack.shape[2:])[:length]
        return stack[::-1] if reverse else stack

    ends, outputs = lax.scan(in_every_block, jnp.concatenate([carry[None], later]), (times, places))
    result = ends[-1], jax.tree.map(in_order, outputs)
    if monoid.sound is None:
        return result
    return fast_if(
        monoid.sound(*lax.stop_gradient((later, ends[:-1]))),
        lambda: result,
        lambda: lax.scan(step, carry, inputs, reverse=reverse),
    )
