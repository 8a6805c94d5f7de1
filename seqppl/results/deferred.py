"""Tables over draws and time that are too large to hold in memory."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing


class _OnDemand(BackendArray):
    def __init__(self, compute: Callable[[np.ndarray, np.ndarray], np.ndarray], shape: tuple[int, int, int]) -> None:
        self.compute, self.shape, self.dtype = compute, shape, np.dtype(float)

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._outer)

    def _outer(self, key: tuple[Any, ...]) -> np.ndarray:
        chains, draws, times = (np.arange(size)[part] for size, part in zip(self.shape, key, strict=True))
        wanted = np.add.outer(chains * self.shape[1], draws)
        shape = (*wanted.shape, *times.shape)
        return np.empty(shape) if 0 in shape else self.compute(wanted.ravel(), times.ravel()).reshape(shape)


def on_demand(compute: Callable[[np.ndarray, np.ndarray], np.ndarray], shape: tuple[int, int, int]) -> Any:
    """Data [chain, draw, time] for xarray, of which `compute(draws, times)` makes only the part that is read.

    It behaves as a variable of an open file does: a selection stays unread, and what has been read whole is kept.
    """
    return indexing.MemoryCachedArray(indexing.LazilyIndexedArray(_OnDemand(compute, shape)))


def by_columns(chunks: Iterable[np.ndarray], shape: tuple[int, int], most_cells: int) -> Iterator[np.ndarray]:
    """A table that arrives some rows at a time, handed on some columns at a time, by way of a temporary file."""
    rows, columns = shape
    if rows * columns <= most_cells:
        yield np.concatenate(list(chunks))
        return
    width = max(most_cells // rows, 1)
    with tempfile.TemporaryFile() as file:
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk, float).data)
        for first in range(0, columns, width):
            block = np.empty((rows, min(width, columns - first)))
            for number, row in enumerate(block):
                file.seek((number * columns + first) * block.itemsize)
                file.readinto(row.data)
            yield block
