"""The closed-form M-step of the linear dynamical system: two regressions on the smoothed states."""

from collections.abc import Collection
from typing import Any

import numpy as np

from seqppl.data import Sequences
from seqppl.zoo.base import Values


def _regression(
    x: np.ndarray, x_cov: np.ndarray, y: np.ndarray, cross_cov: np.ndarray, slope: Any, offset: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Least squares of uncertain y on uncertain x, keeping the slope or offset that is not None.

    Returns both, and the summed squared errors but for y's own covariance. Covariances come summed over time.
    """
    x_centre, y_centre = (x.mean(0), y.mean(0)) if offset is None else (np.zeros(x.shape[1]), offset)
    x, y = x - x_centre, y - y_centre
    if slope is None:
        spread = np.sqrt(np.diag(x_cov + x.T @ x))
        scaled = np.linalg.lstsq(
            (x_cov + x.T @ x) / np.outer(spread, spread), (cross_cov.T + x.T @ y) / spread[:, None]
        )[0]
        slope = scaled.T / spread
    errors = y - x @ slope.T
    squares = errors.T @ errors + slope @ x_cov @ slope.T - cross_cov @ slope.T - slope @ cross_cov.T
    return slope, y_centre - slope @ x_centre, squares


def maximise(
    states: Any,
    values: Values,
    data: Sequences,
    fixed: Collection[str],
    anchors: int,
    other_columns: np.ndarray,
) -> Values:
    """New values of every parameter. Only the first `anchors` states are driven by noise."""
    new = {name: np.array(value) for name, value in values.items() if not name.startswith("_")}
    mean, cov = states.mean, states.cov

    def kept(name: str, rows: Any, free: bool = True) -> np.ndarray | None:
        return None if free and name not in fixed else values[name][rows]

    moved, driven = np.flatnonzero(~data.starts), slice(anchors)
    new["transition"][driven], new["transition_offset"][driven], squares = _regression(
        mean[moved - 1],
        cov[moved - 1].sum(0),
        mean[moved, driven],
        states.lag_one_cov[moved - 1, driven].sum(0),
        kept("transition", driven),
        kept("transition_offset", driven),
    )
    new["transition_cov"][driven, driven] = (squares + cov[moved, driven, driven].sum(0)) / len(moved)

    for column, y in enumerate(data.table.T):
        seen, row, free = ~np.isnan(y), slice(column, column + 1), column in other_columns
        new["observation"][row], new["observation_offset"][row], squares = _regression(
            mean[seen],
            cov[seen].sum(0),
            y[seen, None],
            np.zeros((1, mean.shape[1])),
            kept("observation", row, free),
            kept("observation_offset", row, free),
        )
        new["observation_cov"][row, row] = squares / seen.sum()

    # Column by column is right only for independent noise, and row by row only if no other state has noise.
    noise = values["observation_cov"]
    if np.count_nonzero(noise - np.diag(np.diag(noise))):
        del new["observation"], new["observation_offset"]
    if values["transition_cov"][anchors:].any():
        del new["transition"], new["transition_offset"]
    return new
