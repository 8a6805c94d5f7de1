"""A transition that is a few diagonals, rows and columns, as those of trends, seasons and autoregressions are."""

import operator
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seqppl.kernels.loops import apart
from seqppl.kernels.matrices import matmul, symmetrised

# The (row, column) of each entry that may be non-zero.
Pattern = tuple[tuple[int, int], ...]

# A row or column with more entries than this is kept whole, and not spread over diagonals.
_MAX_ON_DIAGONALS = 3


def pattern_of(matrix: Any) -> Pattern:
    return tuple((row, column) for row, column in np.argwhere(matrix).tolist())


def mask_of(pattern: Pattern, size: int) -> np.ndarray:
    mask = np.zeros((size, size), bool)
    mask[tuple(np.array(pattern, int).reshape(-1, 2).T)] = True
    return mask


def _shifted(x: Array, offset: int, axis: int) -> Array:
    """Entry i is x[i + offset], or zero beyond the ends."""
    edges = [(-offset, offset, 0) if each == axis else (0, 0, 0) for each in range(x.ndim)]
    return lax.pad(x, jnp.zeros((), x.dtype), edges) if offset else x


class Sparse(NamedTuple):
    """The sum of its parts, each under its offset or index."""

    diagonals: dict[int, Array]
    rows: dict[int, Array]
    columns: dict[int, Array]
    whole: Array | None = None  # in their place, if the parts would be too many to pay

    @classmethod
    def of(cls, matrix: Array, pattern: Pattern) -> "Sparse":
        size = len(matrix)
        left = mask_of(pattern, size)
        rows = np.flatnonzero(left.sum(1) > _MAX_ON_DIAGONALS)
        left[rows] = False
        columns = np.flatnonzero(left.sum(0) > _MAX_ON_DIAGONALS)
        in_columns = left.copy()
        left[:, columns] = False
        offsets = sorted({column - row for row, column in pattern_of(left)})
        if not 0 < len(rows) + len(columns) + len(offsets) < size:
            return cls({}, {}, {}, matrix)
        return cls(
            {k: jnp.where(left & np.eye(size, k=k, dtype=bool), matrix, 0).sum(1) for k in offsets},
            {i: matrix[i] for i in rows.tolist()},
            {j: jnp.where(in_columns[:, j], matrix[:, j], 0) for j in columns.tolist()},
        )

    @property
    def T(self) -> "Sparse":
        diagonals = {-k: _shifted(entries, -k, 0) for k, entries in self.diagonals.items()}
        return Sparse(diagonals, self.columns, self.rows, None if self.whole is None else self.whole.T)

    def times(self, x: Array, axis: int = 0) -> Array:
        """A x for a vector or a matrix; along axis 1, x A'."""
        if self.whole is not None:
            return matmul(x, self.whole.T) if axis else matmul(self.whole, x.reshape(len(x), -1)).reshape(x.shape)
        return self._by_parts(x, axis) if x.ndim == 1 else apart(lambda x: self._by_parts(x, axis))(x)

    def _by_parts(self, x: Array, axis: int) -> Array:
        def along(vector: Array) -> Array:
            return lax.broadcast_in_dim(vector, x.shape, (axis,))

        index = lax.broadcasted_iota(int, x.shape, axis)
        terms = [along(entries) * _shifted(x, k, axis) for k, entries in self.diagonals.items()]
        terms += [along(column) * lax.index_in_dim(x, j, axis) for j, column in self.columns.items()]
        terms += [jnp.where(index == i, (along(row) * x).sum(axis, keepdims=True), 0) for i, row in self.rows.items()]
        return reduce(operator.add, terms)

    def sandwich(self, x: Array) -> Array:
        """A x A', exactly symmetric."""
        return apart(symmetrised)(self.times(self.times(x), 1))
