"""Chains side by side, a core each, with Ctrl-C heard at once."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax

from seqppl.runtime.placement import on_host

# `tick(steps)` reports progress, and raises if the run has been stopped.
Tick = Callable[[int], None]

# Each result that is computed ahead is held in memory.
_MAX_AHEAD = 4
_IN_STEP = ContextVar("in_step", default=False)


class _Stopped(Exception):
    pass


@contextmanager
def in_step() -> Iterator[None]:
    """For work that several devices share. Each must see the same calls in the same order, so no job overlaps
    another, and nothing may be decided by the clock."""
    token = _IN_STEP.set(True)
    try:
        yield
    finally:
        _IN_STEP.reset(token)


def is_in_step() -> bool:
    return _IN_STEP.get()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(work: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """`map` for a compiled function. Once the first result has been taken, the next few are computed side by side."""
    workers, x64 = min(cores(), _MAX_AHEAD), jax.enable_x64.value
    if workers == 1 or len(items) < 3 or is_in_step():
        yield from map(work, items)
        return

    def run(item: Any) -> Any:
        with jax.enable_x64(x64):
            return work(item)

    yield work(items[0])
    pool, pending = ThreadPoolExecutor(workers), deque[Future]()
    try:
        for item in items[1:]:
            pending.append(pool.submit(run, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def side_by_side(jobs: Sequence[Callable[[Tick], Any]], bar: Any) -> list[Any]:
    """Run the jobs, one on each core. What they call should be compiled already: one thread traces at a time."""
    if is_in_step():
        return [job(bar.update) for job in jobs]
    stop, done = threading.Event(), [0] * len(jobs)

    def run(number: int) -> Any:
        def tick(steps: int) -> None:
            done[number] += steps
            if stop.is_set():
                raise _Stopped

        tick(0)
        with on_host():
            return jobs[number](tick)

    shown = 0
    with ThreadPoolExecutor(cores()) as pool:
        try:
            pending = futures = [pool.submit(run, number) for number in range(len(jobs))]
            while pending:
                finished, unfinished = wait(pending, 0.1, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                pending, total = list(unfinished), sum(done)
                bar.update(total - shown)
                shown = total
        finally:
            stop.set()
    return [future.result() for future in futures]
