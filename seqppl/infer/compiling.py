"""How functions are compiled, and run over many draws."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache, update_wrapper, wraps
from typing import Any, NamedTuple

import jax
import numpy as np

from seqppl.infer import cache
from seqppl.infer.portable import portable, restored
from seqppl.kernels import spans

OPTIONS = {
    # Chains have a core each. One thread also fixes the order of sums, and so the draws. JAX 0.10 ignores it.
    "xla_cpu_multi_thread_eigen": False,
}


class _Call(NamedTuple):
    """All that decides what a call compiles to."""

    structure: Any
    types: tuple[Any, ...]
    static: tuple[tuple[str, Any], ...]
    context: Any


class compiled:
    """`jax.jit` for a function that only the host calls, with its static arguments passed by name.

    It can compile in the background, and keeps its programs on disk where `cache` allows.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self._function = function
        self._begin = lru_cache(256)(self._compile)
        self._for_any_devices = lru_cache(256)(self._flat)

    def __call__(self, *arguments: Any, **static: Any) -> Any:
        leaves, call = _describe(arguments, static)
        return self._program(call)(*leaves)

    def given(self, shared: Any, *like: Any) -> Callable[..., Any]:
        """The function of the other arguments, which must be like these. It is quicker to call many times."""
        return _with_first(self._program(_describe((shared, *like), {})[1]), shared)

    def start(self, *arguments: Any, **static: Any) -> None:
        """Begin to compile for arguments like these, and return at once."""
        if _one_cpu():
            self._begin(_describe(arguments, static)[1])

    def for_threads(self, shared: Any, *like: Any) -> Callable[..., Any]:
        """As `given`, and never tracing: NumPyro's handlers are global, so threads cannot."""
        leaves, call = _describe((shared, *like), {})
        program = self._program(call)
        return _with_first(program if _one_cpu() else program.lower(*leaves).compile(), shared)

    def _program(self, call: _Call) -> Any:
        return self._begin(call) if _one_cpu() else self._for_any_devices(call)

    def _jit(self, flat: Callable[..., Any]) -> Any:
        flat.__name__ = self._function.__name__
        return jax.jit(flat, compiler_options=OPTIONS)

    def _flat(self, call: _Call) -> Any:
        return self._jit(lambda *leaves: self._function(*call.structure.unflatten(leaves), **dict(call.static)))

    def _compile(self, call: _Call) -> Callable[..., Any]:
        """The program, which waits for its compilation when it is called."""
        structure: Any
        order, structure = jax.tree.flatten(portable(call.structure.unflatten(range(len(call.types)))))
        types = [call.types[leaf] for leaf in order]
        name = self._function.__module__, self._function.__qualname__
        place = cache.place_of(name, (structure, repr(types), call.static, call.context))

        def flat(*leaves: Any) -> Any:
            return portable(self._function(*restored(structure.unflatten(leaves)), **dict(call.static)))

        def finish(lowered: Any) -> Any:
            program = lowered.compile()
            if place:
                cache.store(place, program)
            return program

        if place and (stored := cache.read(place)):
            pending = _in_background(cache.load, stored)
        else:
            shapes = [jax.ShapeDtypeStruct(kind.shape, kind.dtype, weak_type=kind.weak_type) for kind in types]
            pending = _in_background(finish, self._jit(flat).lower(*shapes))
        return lambda *leaves: restored(pending.result()(*[leaves[leaf] for leaf in order]))


def _with_first(program: Callable[..., Any], first: Any) -> Callable[..., Any]:
    leaves = jax.tree.leaves(first)
    leaves = jax.device_put(leaves) if _one_cpu() else leaves
    return lambda *others: program(*leaves, *jax.tree.leaves(others))


def _in_background(work: Callable[[Any], Any], argument: Any) -> Future:
    def run(x64: bool) -> Any:
        with jax.enable_x64(x64):
            return work(argument)

    worker = ThreadPoolExecutor(1)
    pending = worker.submit(run, jax.enable_x64.value)
    worker.shutdown(wait=False)
    return pending


def _describe(arguments: Any, static: dict[str, Any]) -> tuple[list[Any], _Call]:
    leaves, structure = jax.tree.flatten(arguments)
    context = jax.enable_x64.value, spans.forced_block.value
    return leaves, _Call(structure, tuple(map(jax.typeof, leaves)), tuple(static.items()), context)


def _one_cpu() -> bool:
    """With more devices, where the arguments lie decides the program too, which is left to JAX."""
    return jax.device_count() == 1 and jax.default_backend() == "cpu"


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
