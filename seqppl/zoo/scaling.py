"""Summaries of the training data, from which default priors take their units."""

import numpy as np

from seqppl.data import Sequences, require_variation
from seqppl.data.labels import positions


def summarise(data: Sequences) -> dict[str, np.ndarray]:
    """Each column's mean, standard deviation and resolution, in the shape of one time step."""
    require_variation(data)
    gaps = [np.diff(np.unique(column[~np.isnan(column)])).min() for column in data.table.T]
    return {
        "mean": np.nanmean(data.values, 0),
        "sd": np.nanstd(data.values, 0),
        "resolution": np.reshape(gaps, data.values.shape[1:]),
    }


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


def require_windows(data: Sequences, order: int, minimum: int, model: object) -> None:
    found = int(complete_windows(data, order).sum())
    if found < minimum:
        raise ValueError(
            f"Too few observations for the order: {model} needs at least {minimum} values that each follow "
            f"{order} observed ones, and the data has {found}. Give more data, or lower the order."
        )


def regress(response: np.ndarray, predictors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and residuals over the complete rows, for standardised data.

    A unit ridge keeps the answer finite however few the rows.
    """
    rows = ~np.isnan(np.column_stack([response, predictors])).any(1)
    x, y = predictors[rows], response[rows]
    coefficients = np.linalg.solve(x.T @ x + np.eye(x.shape[1]), x.T @ y)
    return coefficients, y - x @ coefficients if rows.sum() > x.shape[1] + 1 else response
