"""Parameters with their labels: the posterior, and its summary."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqppl.data import Sequences
from seqppl.density.preparation import ModelInfo
from seqppl.infer.estimate import Estimate
from seqppl.infer.optimise.laplace import INTERVAL
from seqppl.results.convergence import convergence
from seqppl.zoo.base import Model, Values
from seqppl.zoo.emissions.circular import angle_parameters

LOWER, UPPER = (f"{share:.1%}" for share in INTERVAL)
_VALUES_AT_ONCE = 500_000


def plain_labels(labels: Any) -> np.ndarray:
    """Labels of a type that xarray, ArviZ and netCDF all take."""
    index = pd.Index(labels, tupleize_cols=False).infer_objects()
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex):
        return (index if index.tz is None else index.tz_convert(None)).to_numpy()
    return index.to_numpy() if index.dtype.kind in "iuf" else np.array([str(label) for label in index])


def _plate_dims(name: str, info: ModelInfo) -> tuple[str, ...]:
    ndim, taken = info.shapes[name].ndim, ("chain", "draw", *info.order)
    named = {axis: plate for axis, plate in info.plates[name].items() if plate not in taken}
    return tuple(named.get(axis - ndim, f"{name}_dim_{axis}") for axis in range(ndim))


@dataclass(frozen=True, eq=False)
class Naming:
    """Which parameters are reported, in what order, and what their axes and entries are called.

    Labels in a NumPy array become coordinates as they are, and others by way of `plain_labels`.
    """

    names: list[str]
    dims: Mapping[str, tuple[str, ...]]
    labels: Mapping[str, Any]
    angles: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: Model, data: Sequences, info: ModelInfo) -> "Naming":
        declared = model.dims()
        # A zoo model reports what it declares; sites with a leading underscore only serve to build those.
        names = [name for name in declared or info.order if name in info.shapes and not (declared and name[0] == "_")]
        dims = {name: declared.get(name) or _plate_dims(name, info) for name in info.order}
        sizes = {dim: size for name in dims for dim, size in zip(dims[name], info.shapes[name].shape, strict=True)}
        coords = model.coords(data)
        labels = {dim: list(coords.get(dim, range(size))) for dim, size in sizes.items()}
        return cls(names, dims, labels, angle_parameters(model))

    def unwrapped(self, draws: Values) -> Values:
        """Angles cut opposite their circular mean, so that ordinary means and intervals make sense."""
        return draws | {name: unwrap(draws[name], (0, 1)) for name in self.angles}

    def _axes_first(self) -> list[str]:
        """The names, in an order in which axes first appear as they do within every parameter.

        Otherwise ArviZ 1's summary puts a matrix's entries under the labels of its transpose.
        """

        def consistent(names: list[str]) -> bool:
            order = list(dict.fromkeys(dim for name in names for dim in self.dims[name]))
            shared = (
                (tuple(dim for dim in order if dim in own), own) for own in map(self.dims.__getitem__, self.names)
            )
            return all(seen == own[: len(seen)] for seen, own in shared)

        if consistent(self.names):
            return self.names
        chosen: list[str] = []
        while left := [name for name in self.names if name not in chosen]:
            chosen.append(next((name for name in left if consistent([*chosen, name])), left[0]))
        return chosen

    def dataset(self, draws: Values) -> xr.Dataset:
        leading = ("chain", "draw")
        # ArviZ needs the names of the leading axes, so a site called "draw" is shown as "draw_".
        dataset = xr.Dataset(
            {name + "_" * (name in leading): ((*leading, *self.dims[name]), draws[name]) for name in self._axes_first()}
        )
        # A model with no parameters is a single draw of nothing.
        sizes = dataset.sizes or dict.fromkeys(leading, 1)
        coords = {dim: self.labels.get(str(dim), np.arange(size)) for dim, size in sizes.items()}
        return dataset.assign_coords(
            {dim: labels if isinstance(labels, np.ndarray) else plain_labels(labels) for dim, labels in coords.items()}
        )

    def entries(self) -> list[str]:
        """A name for each number among the reported parameters, as in transition[0, 1]."""
        return [
            f"{name}[{', '.join(map(str, labels))}]" if labels else name
            for name in self.names
            for labels in itertools.product(*(self.labels[dim] for dim in self.dims[name]))
        ]

    def flatten(self, values: Values, leading: int) -> np.ndarray:
        """The reported parameters side by side, in the order of `entries`."""
        parts = [np.asarray(values[name], float) for name in self.names]
        return np.concatenate(
            [part.reshape(*part.shape[:leading], -1) for part in parts or [np.ones((1,) * leading + (0,))]], -1
        )


def unwrap(angles: np.ndarray, axis: Any) -> np.ndarray:
    centre = np.angle(np.exp(1j * angles).sum(axis, keepdims=True))
    return angles - 2 * np.pi * np.round((angles - centre) / (2 * np.pi))


def summarise(naming: Naming, estimate: Estimate) -> pd.DataFrame:
    """One row for each number that is estimated; constants are left out."""
    values = naming.unwrapped(estimate.draws)
    table = pd.DataFrame(np.nan, naming.entries(), ["mean", "sd", LOWER, UPPER, "ess_bulk", "ess_tail", "r_hat"])
    if not naming.names or values[naming.names[0]].shape[:2] == (1, 1):
        table["mean"] = naming.flatten(values, 2).mean((0, 1))
        for column, statistic in zip(("sd", LOWER, UPPER), estimate.errors.values(), strict=False):
            table[column] = naming.flatten(statistic, 0)
        return table[table["sd"] != 0]

    # A few columns at a time, since a large table's draws may fill much of the memory.
    tables = [values[name].reshape(*values[name].shape[:2], -1) for name in naming.names]
    width = max(1, _VALUES_AT_ONCE // math.prod(tables[0].shape[:2]))
    parts = (draws[..., first : first + width] for draws in tables for first in range(0, draws.shape[-1], width))
    rows = np.concatenate([_statistics(np.asarray(part, float), estimate) for part in parts])
    table[:], varies = rows[:, :-1], rows[:, -1] > 0
    return table[varies | (not varies.any())]


def _statistics(draws: np.ndarray, estimate: Estimate) -> np.ndarray:
    """The summary's row for each column of draws[chain, draw, column], and last whether it varies."""
    ordered = np.sort(np.ascontiguousarray(draws.reshape(-1, draws.shape[-1]).T))
    mean, diagnostics = draws.mean((0, 1)), np.full((len(ordered), 3), np.nan)
    # The diagonal of a correlation matrix is constant but for rounding.
    varies = ~(ordered[:, -1] - ordered[:, 0] <= 8 * np.finfo(float).eps * np.abs(mean))
    if independent := estimate.numbers.get("independent_draws"):
        diagnostics[:] = independent, independent, 1
    elif estimate.sample_stats and varies.any():
        diagnostics[varies] = convergence(draws[..., varies]).to_numpy()
    return np.column_stack([mean, ordered.std(1, ddof=1), *np.quantile(ordered, INTERVAL, axis=1), diagnostics, varies])
