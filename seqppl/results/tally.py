"""What is remembered of an answer as its draws go by."""

import copy
from typing import Self

import numpy as np


class Tally:
    """The mean of an array [row, ...] over draws, perhaps its variance, and the array itself at the first few.

    Args:
        spread: whether to find the variance.
        kept: how many draws to keep whole.
        late, kept_late: some rows, and how many draws to keep of those.
    """

    def __init__(
        self, *, spread: bool = True, kept: int = 0, late: np.ndarray | None = None, kept_late: int = 0
    ) -> None:
        self.count = 0
        self._spread, self._late = spread, np.arange(0) if late is None else late
        self._room = kept, kept_late
        self._kept: tuple[list[np.ndarray], list[np.ndarray]] = [], []

    def add(self, chunk: np.ndarray) -> None:
        if not self.count:
            self.first = chunk[0].astype(float)
            # Sums about a value near the mean keep their digits.
            self._origin = np.where(np.isfinite(self.first), self.first, 0) if self._spread else 0.0
            self._sum, self._squares = np.zeros_like(self.first), np.zeros_like(self._origin)
        with np.errstate(invalid="ignore", over="ignore"):
            apart = chunk - self._origin if self._spread else chunk
            self._sum += apart.sum(0) if len(chunk) > 1 else apart[0]
            if self._spread:
                self._squares += np.einsum("i...,i...->...", apart, apart)
        for store, room, rows in zip(self._kept, self._room, (slice(None), self._late), strict=True):
            if room > self.count:
                store.append(np.array(chunk[: room - self.count, rows]))
        self.count += len(chunk)

    def at(self, rows: np.ndarray) -> Self:
        """The tally of these rows alone, which are in order."""
        other, is_wanted = copy.copy(self), np.isin(self._late, rows)
        other.first, other._sum = self.first[rows], self._sum[rows]
        if self._spread:
            other._origin, other._squares = np.asarray(self._origin)[rows], self._squares[rows]
        other._late = np.searchsorted(rows, self._late[is_wanted])
        other._kept = [part[:, rows] for part in self._kept[0]], [part[:, is_wanted] for part in self._kept[1]]
        return other

    @property
    def mean(self) -> np.ndarray:
        return self._origin + self._sum / self.count

    @property
    def variance(self) -> np.ndarray:
        with np.errstate(invalid="ignore", over="ignore"):
            return np.maximum(self._squares / self.count - (self._sum / self.count) ** 2, 0)

    @property
    def nbytes(self) -> int:
        return 4 * self.first.nbytes + sum(part.nbytes for store in self._kept for part in store)

    def has_kept(self, rows: np.ndarray) -> bool:
        """Whether these are all among the late rows."""
        return bool(self._kept[1]) and bool(np.isin(rows, self._late).all())

    def draws(self, rows: np.ndarray | None = None) -> np.ndarray:
        """[draw, row, ...]: as many draws as were kept of these rows."""
        whole, late = self._kept
        if rows is not None and self.has_kept(rows):
            return np.concatenate(late)[:, np.searchsorted(self._late, rows)]
        return np.concatenate([part if rows is None else part[:, rows] for part in whole])
