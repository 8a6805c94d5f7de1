"""What the benchmarks share: two sides that must agree, timed in turns."""

import statistics
import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

MAX_TURNS, FEWEST_TURNS, SECONDS = 41, 5, 2.0


class Result(NamedTuple):
    work: str
    peer: str
    target: float
    our_seconds: float
    peer_seconds: float


def worst(results: Iterable[Result]) -> Result:
    return min(results, key=lambda result: result.peer_seconds / result.our_seconds)


def gradient_of(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    """The compiled value and gradient in the first argument, with every argument passed at run time."""
    compiled, arguments = jax.jit(jax.value_and_grad(function)), jax.device_put(arguments)
    return lambda: compiled(*arguments)


def require_agreement(ours: Any, theirs: Any, tolerance: float = 1e-8) -> None:
    ours, theirs = (np.asarray(ravel_pytree(side)[0]) for side in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, equal_nan=False)


def in_turns(*sides: Callable[[], Any]) -> list[float]:
    """Each side's median seconds. Turns let all meet the same machine, and each turn begins with an untimed call."""
    # Until a larger array has been freed, glibc maps the largest buffer afresh at every call, which burdens one side.
    np.empty(30_000_000, np.uint8)
    for side in sides:
        jax.block_until_ready(side())
    seconds: list[list[float]] = [[] for _ in sides]
    deadline = time.perf_counter() + SECONDS
    while len(seconds[0]) < FEWEST_TURNS or (len(seconds[0]) < MAX_TURNS and time.perf_counter() < deadline):
        for side, times in zip(sides, seconds, strict=True):
            if not times or times[-1] < 0.1:
                jax.block_until_ready(side())
            began = time.perf_counter()
            jax.block_until_ready(side())
            times.append(time.perf_counter() - began)
    return [statistics.median(times) for times in seconds]
