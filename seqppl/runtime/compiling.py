"""How functions are compiled, and run over many draws."""

from collections.abc import Callable, Iterator
from functools import update_wrapper, wraps
from operator import attrgetter
from typing import Any

import jax
import numpy as np

from seqppl.runtime import memory
from seqppl.runtime.executable import Call, Executable, Settings, SharedExecutable
from seqppl.runtime.placement import device_for


class compiled:
    """`jax.jit` for a function that only the host calls, with its static arguments passed by name.

    It can compile in the background, and keeps its programs on disk where `cache` allows. It runs on the CPU, unless
    the arguments hold a `Placement` or are spread over devices. Any thread may call it.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self._function = function

    def __call__(self, *arguments: Any, **static: Any) -> Any:
        leaves, program = self._program(arguments, static)
        return program(*leaves)

    def given(self, shared: Any, *like: Any) -> Callable[..., Any]:
        """The function of the other arguments, which must be like these. It is quicker to call many times."""
        program = self._program((shared, *like), {})[1]
        first = program.put(jax.tree.leaves(shared))
        return lambda *others: program(*first, *jax.tree.leaves(others))

    def start(self, *arguments: Any, **static: Any) -> None:
        """Begin to compile for arguments like these, and return at once."""
        self._program(arguments, static)

    def _program(self, arguments: Any, static: dict[str, Any]) -> tuple[list[Any], Executable | SharedExecutable]:
        leaves, structure = jax.tree.flatten(arguments)
        types = tuple(map(jax.typeof, leaves))
        call = Call(self._function, structure, types, tuple(static.items()), Settings.current(), _shared_device(leaves))
        return leaves, memory.program_for(self, call)


def _shared_device(leaves: list[Any]) -> Any:
    for leaf in leaves:
        if isinstance(leaf, jax.Array) and leaf.sharding.num_devices > 1:
            return min(leaf.sharding.addressable_devices, key=attrgetter("id"))
    return None


def over_draws(function: Callable[..., Any]) -> compiled:
    """Compile `function(shared, draw, **static)` to run over a stack of draws, one after another."""

    @wraps(function)
    def mapped(shared: Any, draws: Any, **static: Any) -> Any:
        return jax.lax.map(lambda draw: function(shared, draw, **static), draws)

    return compiled(mapped)


def in_chunks(function: Any, shared: Any, draws: Any, size: int, **static: Any) -> Iterator[Any]:
    """The results of an `over_draws` function, `size` draws at a time.

    The last chunk is padded, so that one compilation serves any number of draws.
    """
    count = len(jax.tree.leaves(draws)[0])
    # An array that spans several processes cannot be put anywhere again.
    with jax.default_device(device_for(shared)):
        shared = jax.tree.map(lambda leaf: leaf if isinstance(leaf, jax.Array) else jax.device_put(leaf), shared)
    for first in range(0, count, size):
        rows = np.arange(first, first + size).clip(max=count - 1)
        results = function(shared, jax.tree.map(lambda stack, rows=rows: stack[rows], draws), **static)
        yield jax.tree.map(lambda stack, kept=count - first: np.asarray(stack)[:kept], results)


def for_all(function: Any, shared: Any, draws: Any, size: int, **static: Any) -> Any:
    """`in_chunks`, joined into one stack."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *in_chunks(function, shared, draws, size, **static))


def random_keys(rng: np.random.Generator, count: int) -> np.ndarray:
    """Raw JAX keys, made without compiling anything."""
    return rng.integers(0, 2**32, (count, 2), dtype=np.uint32)


def as_key(raw: Any) -> Any:
    return jax.random.wrap_key_data(raw, impl="threefry2x32")
