"""Parameters with their labels: the posterior, and its summary."""

import itertools
from collections.abc import Sequence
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


def plain_labels(labels: Any) -> np.ndarray:
    """Labels of a type that xarray, ArviZ and netCDF all take."""
    index = pd.Index(labels, tupleize_cols=False).infer_objects()
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp()
    if isinstance(index, pd.DatetimeIndex):
        return (index if index.tz is None else index.tz_convert(None)).to_numpy()
    return index.to_numpy() if index.dtype.kind in "iuf" else np.array([str(label) for label in index])


class Naming:
    """Which parameters are reported, in what order, and what their axes and entries are called."""

    def __init__(self, model: Model, data: Sequences, info: ModelInfo) -> None:
        declared = model.dims()
        # A zoo model reports what it declares; sites with a leading underscore only serve to build those.
        self.names = [
            name for name in declared or info.order if name in info.shapes and not (declared and name[0] == "_")
        ]
        self.angles = angle_parameters(model)
        self.dims = {name: declared.get(name) or self._own_dims(name, info) for name in info.order}
        sizes = {
            dim: size
            for name, dims in self.dims.items()
            for dim, size in zip(dims, info.shapes[name].shape, strict=True)
        }
        labels = model.coords(data)
        self.labels: dict[str, Sequence[Any]] = {dim: list(labels.get(dim, range(size))) for dim, size in sizes.items()}

    @staticmethod
    def _own_dims(name: str, info: ModelInfo) -> tuple[str, ...]:
        ndim, plates = info.shapes[name].ndim, info.plates[name]
        taken = ("chain", "draw", *info.order)
        named = {axis: plate for axis, plate in plates.items() if plate not in taken}
        return tuple(named.get(axis - ndim, f"{name}_dim_{axis}") for axis in range(ndim))

    def unwrapped(self, draws: Values) -> Values:
        """Angles cut opposite their circular mean, so that ordinary means and intervals make sense."""
        draws = dict(draws)
        for name in self.angles:
            draws[name] = unwrap(draws[name], (0, 1))
        return draws

    def dataset(self, values: Values, leading: tuple[str, ...], names: Sequence[str] | None = None) -> xr.Dataset:
        # ArviZ needs the names of the leading axes, so a site called "draw" is shown as "draw_".
        variables = {
            name + "_" * (name in leading): ((*leading, *self.dims[name]), values[name])
            for name in (self.names if names is None else names)
        }
        dataset = xr.Dataset(variables)
        coords = {
            dim: plain_labels(self.labels[dim]) if dim in self.labels else np.arange(size)
            for dim, size in dataset.sizes.items()
        }
        return dataset.assign_coords(coords)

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
        return np.concatenate([part.reshape(*part.shape[:leading], -1) for part in parts], -1)


def unwrap(angles: np.ndarray, axis: Any) -> np.ndarray:
    centre = np.angle(np.exp(1j * angles).sum(axis, keepdims=True))
    return angles - 2 * np.pi * np.round((angles - centre) / (2 * np.pi))


def summarise(naming: Naming, estimate: Estimate, *, chains: bool) -> pd.DataFrame:
    """One row for each number that is estimated; constants are left out."""
    draws = naming.flatten(naming.unwrapped(estimate.draws), 2)
    table = pd.DataFrame(np.nan, naming.entries(), ["mean", "sd", LOWER, UPPER, "ess_bulk", "ess_tail", "r_hat"])
    table["mean"] = draws.mean((0, 1))
    if draws.shape[:2] == (1, 1):
        for column, statistic in zip(("sd", LOWER, UPPER), estimate.errors.values(), strict=False):
            table[column] = naming.flatten(statistic, 0)
        return table[table["sd"] != 0]

    # The diagonal of a correlation matrix is constant but for rounding.
    varies = ~(np.ptp(draws, axis=(0, 1)) <= 8 * np.finfo(float).eps * np.abs(table["mean"].to_numpy()))
    varies |= not varies.any()
    table, draws = table[varies].copy(), draws[..., varies]
    table["sd"] = draws.std((0, 1), ddof=1)
    table[LOWER], table[UPPER] = np.quantile(draws, INTERVAL, axis=(0, 1))
    if chains:
        table[["ess_bulk", "ess_tail", "r_hat"]] = convergence(draws).to_numpy()
    return table
