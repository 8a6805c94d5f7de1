"""How functions are compiled, and run over many draws."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

_OPTIONS = {
    # Chains have a core each. One thread also fixes the order of sums, and so the draws, on any machine.
    "xla_cpu_multi_thread_eigen": False,
}


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit`, for a function that only the host calls."""
    return jax.jit(function, compiler_options=_OPTIONS, **options)


def over_draws(function: Callable[..., Any], **options: Any) -> Any:
    """Compile `function(shared, draw, **static)` to run over a stack of draws, one after another."""

    def mapped(shared: Any, draws: Any, **static: Any) -> Any:
        return jax.lax.map(lambda draw: function(shared, draw, **static), draws)

    mapped.__name__ = function.__name__
    return compiled(mapped, **options)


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
