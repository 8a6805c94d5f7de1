"""Keeping seqppl's work apart from its caller's, and from other threads', where libraries hold global state."""

import sys
import threading
from collections import UserList
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from numpyro import primitives
from threadpoolctl import threadpool_limits

from seqppl.garbage import collection_paused

_TRACING = threading.RLock()
_THREAD = threading.local()
_STACK_NAME = "_PYRO_STACK"


class _Barrier(primitives.Messenger):
    """No message passes it. NumPyro's own `block` lets requests for random keys through."""

    def process_message(self, msg: dict[str, Any]) -> None:
        msg["stop"] = True


class _StackByThread(UserList):
    """NumPyro's stack of handlers as it is, except in a thread that seqppl is tracing in."""

    def __init__(self, shared: list[Any]) -> None:
        self._shared = shared

    @property
    def data(self) -> list[Any]:  # type: ignore[override]
        return getattr(_THREAD, "handlers", self._shared)

    def __getitem__(self, index: Any) -> Any:
        return self.data[index]


@contextmanager
def _own_handlers() -> Iterator[None]:
    """Other threads may run NumPyro meanwhile. Should it rename its stack, only that is lost: the barrier remains."""
    shared = getattr(primitives, _STACK_NAME, None)
    modules = [vars(module) for name, module in sys.modules.copy().items() if name.startswith("numpyro.") and module]
    holders = [names for names in modules if isinstance(shared, list) and names.get(_STACK_NAME) is shared]
    _THREAD.handlers = []
    try:
        for names in holders:
            names[_STACK_NAME] = _StackByThread(names[_STACK_NAME])
        yield
    finally:
        for names in holders:
            names[_STACK_NAME] = shared
        del _THREAD.handlers


@contextmanager
def tracing() -> Iterator[None]:
    """For running a model: one thread at a time, and out of reach of every NumPyro handler entered before."""
    with _TRACING, ExitStack() as stack:
        if not hasattr(_THREAD, "handlers"):
            stack.enter_context(collection_paused())
            stack.enter_context(_own_handlers())
            stack.enter_context(_Barrier())
        yield


class _SharedLimit:
    """The limit is the whole process's, so the first thread in sets it, and the last one out lifts it."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limits = threadpool_limits(1, "blas")
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limits.restore_original_limits()


# The host's matrices are small: BLAS threads only slow them, and would tie a result to the number of cores.
one_blas_thread = _SharedLimit()
