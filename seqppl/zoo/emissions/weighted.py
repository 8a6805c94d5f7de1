"""Statistics of each state's share of the data."""

from functools import cached_property

import numpy as np

from seqppl.zoo.base import Values


class Weighted:
    """Observations with each state's weight on them. Moments have the state on their first axis."""

    def __init__(self, y: np.ndarray, weights: np.ndarray, held: Values) -> None:
        self.y, self.weights, self.held = y, weights, held

    def _total(self, values: np.ndarray) -> np.ndarray:
        return (self.weights.T @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])

    def average(self, values: np.ndarray) -> np.ndarray:
        """Over the values that are not NaN. It is NaN for a state with no weight on them."""
        with np.errstate(invalid="ignore", divide="ignore"):
            if (missing := np.isnan(values)).any():
                return self._total(np.where(missing, 0, values)) / self._total(1.0 - missing)
            return (self._total(values).T / self._visits).T

    @cached_property
    def _visits(self) -> np.ndarray:
        return self._total(np.ones(len(self.y)))

    @cached_property
    def _centre(self) -> np.ndarray:
        """Moments are taken about this, which keeps the digits of data that lies far from zero."""
        return np.nanmean(self.y, 0) if np.isnan(self.y).any() else self.y.mean(0)

    @cached_property
    def _offset(self) -> np.ndarray:
        return self.average(self.y - self._centre)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.held.get("mean", self._centre + self._offset)

    @cached_property
    def sd(self) -> np.ndarray:
        squares = self.average((self.y - self._centre) ** 2)
        variance = squares - self._offset**2 + (self._centre + self._offset - self.mean) ** 2
        # In a narrow state far from the centre, that difference has lost digits.
        for state in set(np.nonzero(variance < 1e-4 * squares)[0]):
            variance[state] = self.average((self.y - self.mean[state]) ** 2)[state]
        return np.sqrt(variance)

    @cached_property
    def counts(self) -> np.ndarray:
        """Each state's weight on the observed values of each column."""
        return self._total(1.0 - np.isnan(self.y))

    def quantiles(self, *shares: float) -> np.ndarray:
        """[share, state, ...]"""
        columns = []
        for column in self.y.reshape(len(self.y), -1).T:
            order = np.argsort(column)[: np.count_nonzero(~np.isnan(column))]
            below = self.weights[order].cumsum(0)
            columns.append([column[order[(below >= share * below[-1]).argmax(0)]] for share in shares])
        return np.moveaxis(np.array(columns), 0, -1).reshape(len(shares), -1, *self.y.shape[1:])

    def with_none_empty(self) -> "Weighted":
        """A state that has no weight on some column's observed values gets a little on every row."""
        empty = (self.counts == 0).reshape(self.weights.shape[1], -1).any(1)
        return Weighted(self.y, self.weights + empty / len(self.y), self.held) if empty.any() else self
