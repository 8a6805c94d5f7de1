"""Results that a fit keeps, in case they are asked for again."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

import jax

MAX_BYTES = 200_000_000
_MAX_RESULTS = 16


def _size(result: Any) -> int:
    if isinstance(result, dict | tuple):
        return sum(map(_size, result.values() if isinstance(result, dict) else result))
    return sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves(result))


class Memo:
    """Drops what was used longest ago, and is empty in a copy. Threads that want the same result compute it once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._results: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._in_progress: dict[Hashable, threading.Lock] = {}

    def __reduce__(self) -> Any:
        return Memo, ()

    def get(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        with self._lock:
            turn = self._in_progress.setdefault(key, threading.Lock())
        with turn:
            try:
                found = self._results.get(key) or (result := compute(), _size(result))
                self._keep(key, found)
            finally:
                self._in_progress.pop(key, None)
        return found[0]

    def _keep(self, key: Hashable, found: tuple[Any, int]) -> None:
        with self._lock:
            results = self._results
            results[key] = found
            results.move_to_end(key)
            while len(results) > _MAX_RESULTS or sum(size for _, size in results.values()) > MAX_BYTES:
                results.popitem(last=False)
