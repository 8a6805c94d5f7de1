"""A variable for each column of the data. ArviZ would pool columns of any units, and its LOO-PIT takes one alone."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from seqppl.results import pointwise
from seqppl.results.deferred import on_demand

_RESERVED = ("chain", "draw", "time", "step", "sequence")


def _entries(whole: xr.Variable, place: tuple[Any, ...], draws: np.ndarray) -> list[np.ndarray]:
    return [whole.values.reshape(-1, *whole.shape[2:])[:, *place][draws]]


def _part(whole: xr.Variable, rows: np.ndarray, column: int, dim: str, dtype: Any) -> xr.Variable:
    """Some rows of one column. Unless the whole is large, it is computed once for all the columns."""
    place = (rows, column)[: whole.ndim - 2]
    if math.prod(whole.shape) > pointwise.MAX_HELD:
        return xr.Variable(("chain", "draw", dim), whole[:, :, *place]._data, whole.attrs)
    draws = on_demand(partial(_entries, whole, place), (*whole.shape[:2], len(rows)), dtype)
    return xr.Variable(("chain", "draw", dim), draws, whole.attrs)


def by_column(groups: dict[str, xr.Dataset], columns: Sequence[str], *, whole: bool) -> dict[str, xr.Dataset]:
    """The groups with each column at the times when it was observed. `whole` says that the values are whole numbers.

    LOO leaves out a row, so `log_likelihood` keeps its one variable. LOO-PIT looks for a column's weights under the
    column's name, so they are there as a coordinate, which LOO and power scaling pass over.
    """
    ((site, observed),) = groups["observed_data"].items()
    names = [column.replace("/", "|") + "_" * (column in _RESERVED) for column in columns]
    split = {}
    variables: dict[str, dict[str, xr.Variable]] = {group: {} for group in groups}
    coords: dict[str, Any] = {}
    time = str(observed.dims[0])
    for k, name in enumerate(names):
        values = observed.values[:, k]
        rows, dim, dtype = np.flatnonzero(~np.isnan(values)), f"{time}_{name}", int if whole else float
        labels = {key: own.values[rows] for key, own in observed.coords.items() if own.dims == (time,)}
        coords |= {f"{key}_{name}": (dim, own) for key, own in labels.items()}
        for group, own in variables.items():
            if group == "observed_data":
                own[name] = xr.Variable(dim, values[rows].astype(dtype))
            else:
                own[name] = _part(
                    groups[group][site].variable, rows, k, dim, float if group == "log_likelihood" else dtype
                )
    for group, own in variables.items():
        if group == "log_likelihood":
            split[group] = (
                groups[group].rename({site: f"{site}_rows"} if site in names else {}).assign_coords(own | coords)
            )
        else:
            split[group] = groups[group].drop_dims(time).assign(own).assign_coords(coords)
    return split
