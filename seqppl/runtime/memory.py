"""The compiled programs that a process keeps. Each suits one shape of data, so a loop over series makes ever more."""

import ctypes
import gc
import sys
import threading
from collections import OrderedDict
from contextlib import suppress

import jax

from seqppl.runtime.executable import Call, Executable, SharedExecutable
from seqppl.runtime.isolation import tracing

# A fit uses about 10, and each kind of query 1 or 2 more. Each holds 1 to 20 MB.
MAX_PROGRAMS = 48
_DROPPED_BETWEEN_SWEEPS = 24

_programs: OrderedDict[tuple[object, Call], Executable | SharedExecutable] = OrderedDict()
_lock = threading.Lock()
_dropped = 0


def program_for(owner: object, call: Call) -> Executable | SharedExecutable:
    """The call's program, kept in place of the one that was used longest ago."""
    global _dropped
    key = owner, call
    with _lock:
        if (program := _programs.get(key)) is not None:
            _programs.move_to_end(key)
            return program
    program = Executable(call) if call.shared_device is None else SharedExecutable(call)
    with _lock:
        _programs[key] = program
        while len(_programs) > MAX_PROGRAMS:
            _programs.popitem(last=False)
            _dropped += 1
        due = _dropped >= _DROPPED_BETWEEN_SWEEPS
        _dropped %= _DROPPED_BETWEEN_SWEEPS
    if due:
        _sweep()
    return program


def _sweep() -> None:
    """Free what dropped programs leave behind: JAX keeps a trace of every inner function at every shape."""
    with tracing():
        # Unlike the public function, this one spares the user's own compiled functions.
        getattr(sys.modules.get("jax._src.util"), "clear_all_caches", jax.clear_caches)()
    gc.collect()
    # The compiler's threads each have a heap, whose free pages glibc returns only when asked.
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
