"""Whole fits in fresh processes, so that each pays for its own compilation and has its own peak memory."""

import multiprocessing
import os
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def reference_file(name: str) -> Path:
    if "SEQPPL_REFERENCE_DATA" not in os.environ:
        sys.exit(f"Set SEQPPL_REFERENCE_DATA to the folder that holds {name}.")
    return Path(os.environ["SEQPPL_REFERENCE_DATA"]) / name


def _measured(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    result = function(*arguments)
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The function's result, and the process's peak memory in MB."""
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measured, function, *arguments).result()
