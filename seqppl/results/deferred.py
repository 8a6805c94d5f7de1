"""Tables over draws and time that are too large to hold in memory."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from seqppl.results.asking import stacked

# Given the numbers of some draws, it gives their values, some draws at a time.
Chunks = Callable[[np.ndarray], Iterable[np.ndarray]]


class _OnDemand(BackendArray):
    def __init__(self, compute: Chunks, shape: tuple[int, ...], dtype: Any) -> None:
        self.compute, self.shape, self.dtype = compute, shape, np.dtype(dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._outer)

    def _outer(self, key: tuple[Any, ...]) -> np.ndarray:
        chains, draws, *others = (np.arange(size)[part] for size, part in zip(self.shape, key, strict=True))
        wanted = np.add.outer(chains * self.shape[1], draws)
        shape = (*wanted.shape, *(size for own in others for size in own.shape))
        if 0 in shape:
            return np.empty(shape, self.dtype)
        entries = (slice(None), *np.ix_(*map(np.ravel, others)))
        chunks = (chunk[entries].astype(self.dtype, copy=False) for chunk in self.compute(wanted.ravel()))
        return stacked(chunks, wanted.size).reshape(shape)

    def __deepcopy__(self, memo: Any) -> "_OnDemand":
        """ArviZ copies its data freely, and this never changes."""
        return self


def on_demand(compute: Chunks, shape: tuple[int, ...], dtype: Any = float) -> Any:
    """Data [chain, draw, ...] for xarray, of which only the draws that are read are computed.

    It behaves as a variable of an open file does: a selection stays unread, and what has been read whole is kept.
    """
    return indexing.MemoryCachedArray(indexing.LazilyIndexedArray(_OnDemand(compute, shape, dtype)))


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
