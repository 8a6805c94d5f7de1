"""Chains side by side, a core each, with Ctrl-C heard at once."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import Any

import jax

# `tick(steps)` reports progress, and raises if the run has been stopped.
Tick = Callable[[int], None]


class _Stopped(Exception):
    pass


def side_by_side(jobs: Sequence[Callable[[Tick], Any]], bar: Any) -> list[Any]:
    """Run the jobs, which may call compiled functions but must not trace: NumPyro's handlers are global."""
    stop, done = threading.Event(), [0] * len(jobs)

    def run(number: int) -> Any:
        def tick(steps: int) -> None:
            done[number] += steps
            if stop.is_set():
                raise _Stopped

        tick(0)
        with jax.enable_x64(True):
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
