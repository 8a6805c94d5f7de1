"""Whole fits in fresh processes, so that each pays for its own compilation and has its own peak memory."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def reference_file(name: str) -> Path:
    if "SEQPPL_REFERENCE_DATA" not in os.environ:
        sys.exit(f"Set SEQPPL_REFERENCE_DATA to the folder that holds {name}.")
    return Path(os.environ["SEQPPL_REFERENCE_DATA"]) / name


def peak_bytes() -> int:
    # getrusage would count the parent's peak too.
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def _measured(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    result = function(*arguments)
    return result, peak_bytes() / 2**20


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The function's result, and the process's peak memory in MB."""
    os.environ.update(JAX_ENABLE_COMPILATION_CACHE="false", SEQPPL_CACHE="")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, function, *arguments).result()
