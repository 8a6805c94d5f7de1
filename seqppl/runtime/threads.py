"""Chains side by side, a core each, with Ctrl-C heard at once."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from seqppl.runtime.placement import on_host

# `tick(steps)` reports progress, and raises if the run has been stopped.
Tick = Callable[[int], None]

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


def side_by_side(jobs: Sequence[Callable[[Tick], Any]], bar: Any) -> list[Any]:
    """Run the jobs, a thread each. What they call should be compiled already, since one thread traces at a time."""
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

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    shown = 0
    with ThreadPoolExecutor(cores) as pool:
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
