"""How functions are compiled, and run over many draws."""

import copy
from collections.abc import Callable, Iterator
from functools import partial, update_wrapper, wraps
from operator import attrgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from seqppl.kernels.parallel_scan import on_accelerator
from seqppl.runtime import memory
from seqppl.runtime.executable import Call, Executable, Settings, SharedExecutable
from seqppl.runtime.placement import device_for
from seqppl.runtime.threads import in_order

# Unoptimised code compiles in half the time, and runs 3 to 15 times slower. The next level saves a fifth, at no cost
# unless loops are long.
_CELLS_BY_EFFORT = (2e6, 2e8)


class compiled:
    """`jax.jit` for a function that only the host calls, with its static arguments passed by name.

    It can compile in the background, and keeps its programs on disk where `cache` allows. It runs on the CPU, unless
    the arguments hold a `Placement` or are spread over devices. Any thread may call it.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self._function = function
        self._effort: int | None = None
        # Copies at other efforts keep their programs under the same name.
        self._owner = object()

    def for_work(self, cells: float) -> "compiled":
        """The function, compiled with no more effort than a run over so many cells repays."""
        other = copy.copy(self)
        other._effort = next((effort for effort, most in enumerate(_CELLS_BY_EFFORT) if cells <= most), None)
        return other

    def __call__(self, *arguments: Any, **static: Any) -> Any:
        leaves, program = self._program(arguments, static)
        return program(*leaves)

    def given(self, shared: Any, *like: Any, **static: Any) -> Callable[..., Any]:
        """The function of the other arguments, which must be like these. It is quicker to call many times."""
        program = self._program((shared, *like), static)[1]
        first = program.put(jax.tree.leaves(shared))
        return lambda *others: program(*first, *jax.tree.leaves(others))

    def start(self, *arguments: Any, **static: Any) -> None:
        """Begin to compile for arguments like these, and return at once."""
        self._program(arguments, static)

    def _program(self, arguments: Any, static: dict[str, Any]) -> tuple[list[Any], Executable | SharedExecutable]:
        leaves, structure = jax.tree.flatten(arguments)
        types = tuple(map(jax.typeof, leaves))
        options = tuple(static.items()), Settings.current(), _shared_device(leaves), self._effort
        return leaves, memory.program_for(self._owner, Call(self._function, structure, types, *options))


def _shared_device(leaves: list[Any]) -> Any:
    for leaf in leaves:
        if isinstance(leaf, jax.Array) and leaf.sharding.num_devices > 1:
            return min(leaf.sharding.addressable_devices, key=attrgetter("id"))
    return None


def traced_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a part of several compiled functions, which then share its trace while the settings stay the same."""
    jitted = jax.jit(lambda _, *arguments: function(*arguments), static_argnums=0, inline=True)
    return wraps(function)(lambda *arguments: jitted(Settings.current(), *arguments))


def is_accelerated(arguments: Any) -> bool:
    """Whether work on these goes to one device that would rather do many things at once."""
    with jax.default_device(device_for(arguments)):
        return on_accelerator() and _shared_device(jax.tree.leaves(arguments)) is None


def map_first(function: Callable[[Any], Any], points: Any, count: Any, shape: tuple[int, ...], at_once: int) -> Any:
    """The function, whose values have this shape, at the first `count` of the points, which fill whole batches."""

    def one(row: Any, table: Any) -> Any:
        return table.at[row].set(function(points[row]))

    def several(batch: Any, table: Any) -> Any:
        rows = batch * at_once + jnp.arange(at_once)
        # Spare places repeat a real point, since an arbitrary one could send the whole batch to a kernel's slow form.
        return table.at[rows].set(jax.vmap(function)(points[rows.clip(max=count - 1)]))

    turns, fill = (count, one) if at_once == 1 else (-(-count // at_once), several)
    return jax.lax.fori_loop(0, turns, fill, jnp.zeros((len(points), *shape)))


def over_draws(function: Callable[..., Any]) -> compiled:
    """Compile `function(shared, draw, **static)` to run over a stack of draws: in turn, or on a GPU all at once."""

    @wraps(function)
    def mapped(shared: Any, draws: Any, **static: Any) -> Any:
        each = partial(function, shared, **static)
        return jax.vmap(each)(draws) if on_accelerator() else jax.lax.map(each, draws)

    return compiled(mapped)


def in_chunks(function: Any, shared: Any, draws: Any, size: int, **static: Any) -> Iterator[Any]:
    """The results of an `over_draws` function, `size` draws at a time.

    The last chunk is padded, so that one compilation serves any number of draws.
    """
    count = len(jax.tree.leaves(draws)[0])

    def chunk(first: int) -> Any:
        rows = np.arange(first, first + size).clip(max=count - 1)
        return jax.tree.map(lambda stack: stack[rows], draws)

    def results(first: int) -> Any:
        return jax.tree.map(lambda stack: np.asarray(stack)[: count - first], run(chunk(first)))

    run = function.given(shared, chunk(0), **static)
    firsts = range(0, count, size)
    # Devices that share an array must all see the same calls in the same order.
    yield from in_order(results, firsts) if _shared_device(jax.tree.leaves(shared)) is None else map(results, firsts)


def for_all(function: Any, shared: Any, draws: Any, size: int, **static: Any) -> Any:
    """`in_chunks`, joined into one stack."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *in_chunks(function, shared, draws, size, **static))


def random_keys(rng: np.random.Generator, count: int) -> np.ndarray:
    """Raw JAX keys, made without compiling anything."""
    return rng.integers(0, 2**32, (count, 2), dtype=np.uint32)


def as_key(raw: Any) -> Any:
    return jax.random.wrap_key_data(raw, impl="threefry2x32")
