"""Summaries of the training data, from which default priors take their units."""

from collections.abc import Callable
from typing import Any

import numpy as np

from seqppl.data import Sequences, require_variation
from seqppl.zoo.priors.resolution import resolution_of

# A value is wild if it lies beyond the central 90% by so many times their range: ten standard deviations of a normal.
_WILD = 2.5
# No more than so many wild values are strays. More may be a rare state.
_MAX_STRAYS = 2
# Priors reach every value within so many of their units.
_REACH = 4


def _by_column(data: Sequences, describe: Callable[[np.ndarray], dict[str, Any]]) -> dict[str, np.ndarray]:
    rows = [describe(column[~np.isnan(column)]) for column in data.table.T]
    return {name: np.reshape([row[name] for row in rows], data.values.shape[1:]) for name in rows[0]}


def summarise(data: Sequences) -> dict[str, np.ndarray]:
    """Each column's mean, standard deviation and resolution, in the shape of one time step."""
    require_variation(data)
    return _by_column(data, lambda y: {"mean": y.mean(), "sd": y.std(), "resolution": resolution_of(y)})


def _tame(y: np.ndarray) -> np.ndarray:
    """The values that are not wild."""
    low, high = np.quantile(y, 0.05, method="higher"), np.quantile(y, 0.95, method="lower")
    margin = _WILD * (high - low)
    return y[(y >= low - margin) & (y <= high + margin)] if margin else y


def prior_scales(data: Sequences, heavy_tails: bool = False) -> dict[str, np.ndarray]:
    """`summarise`, for the priors of states that may be rare or far apart. A column may be constant, or empty.

    `sd` is widened to reach the farthest value, or a rare state would be pulled towards the rest. A prior so wide
    counts against every state that is used, which matters where wild values are no state: if they are strays, or
    the emission has `heavy_tails`. The other values' `core_mean` and `core_sd` are then given too, with the
    degrees of freedom of a t that still allows a state far from them.
    """

    def describe(y: np.ndarray) -> dict[str, Any]:
        y = y if len(y) else np.zeros(1)
        mean, core = y.mean(), _tame(y)
        # A constant has no spread, but its size is a unit. Zero has no size, and is the same in any.
        sd = max(y.std(), np.abs(y - mean).max() / _REACH) if np.ptp(y) else abs(mean) or 1.0
        wild = len(y) - len(core)
        apart = wild > 0 and (heavy_tails or wild <= _MAX_STRAYS)
        return {
            "mean": mean,
            "sd": sd,
            "resolution": resolution_of(y),
            "core_mean": core.mean() if apart else mean,
            "core_sd": core.std() if apart else sd,
            "core_df": 1.0 if apart and wild > _MAX_STRAYS else 3.0,
        }

    scales = _by_column(data, describe)
    if (scales["core_sd"] == scales["sd"]).all():
        return {name: scales[name] for name in ("mean", "sd", "resolution")}
    return scales


def scalars(scales: dict[str, np.ndarray]) -> dict[str, Any]:
    """The scales of a single column, without an axis for it."""
    return {name: value.reshape(()) for name, value in scales.items()}
