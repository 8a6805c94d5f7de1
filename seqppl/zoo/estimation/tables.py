"""Tables of the data, from which starting values and closed forms are computed."""

from typing import Any

import numpy as np

from seqppl.data import Sequences
from seqppl.data.labels import positions


def filled(data: Sequences) -> np.ndarray:
    """The table with its gaps bridged by straight lines, which is good enough for a starting guess."""
    time = np.arange(len(data.values))
    return np.column_stack([np.interp(time, time[~np.isnan(y)], y[~np.isnan(y)]) for y in data.table.T])


def changes(data: Sequences) -> np.ndarray:
    """The differences between successive observed values of a single column, within each sequence."""
    observed = ~np.isnan(data.table[:, 0])
    return np.diff(data.table[observed, 0])[np.diff(data.starts.cumsum()[observed]) == 0]


def lag_table(table: np.ndarray, data: Sequences, order: int) -> np.ndarray:
    """[t, lag] for lags 1 to `order`; NaN before the start of a sequence."""
    time, lags = np.arange(len(table)), np.arange(1, order + 1)
    lagged = table[np.maximum(time[:, None] - lags, 0)]
    lagged[positions(data.lengths)[:, None] < lags] = np.nan
    return lagged


def complete_windows(data: Sequences, order: int) -> np.ndarray:
    """Whether each row and the `order` rows before it are all observed."""
    observed = np.where(np.isnan(data.table).any(1), np.nan, 0)
    return ~np.isnan(observed + lag_table(observed, data, order).sum(1))


def regress(response: np.ndarray, predictors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and residuals over the complete rows, for standardised data.

    A unit ridge keeps the answer finite however few the rows.
    """
    rows = ~np.isnan(np.column_stack([response, predictors])).any(1)
    x, y = predictors[rows], response[rows]
    coefficients = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)
    return coefficients, y - x @ coefficients if rows.sum() > x.shape[1] + 1 else response


def normalised(counts: np.ndarray, otherwise: Any = None) -> np.ndarray:
    """Rows that sum to one. A row without counts keeps its value in `otherwise`."""
    totals = counts.sum(-1, keepdims=True)
    rows = counts / np.where(totals > 0, totals, 1)
    return rows if otherwise is None else np.where(totals > 0, rows, otherwise)
