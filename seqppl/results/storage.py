"""Saved fits: one netCDF file, with ArviZ's groups and one of seqppl's own. docs/files.md has the format."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import xarray as xr

from seqppl.data.replacing import replacing
from seqppl.infer.estimate import Estimate
from seqppl.infer.point import score_and_derive
from seqppl.infer.preparation import identified
from seqppl.infer.program import Program
from seqppl.infer.target import pick
from seqppl.results import encoding
from seqppl.results.fit import Fit

# The newest format. A `Fit` is still written in format 1, and other kinds of fit in format 2.
FORMAT_VERSION = 2
_OWN_GROUP = "seqppl"
# A larger pointwise log-likelihood is left out of the file. `to_arviz` computes it again after loading.
_MOST_POINTWISE = 20_000_000


def _witness(fit: Fit) -> float:
    """The log-likelihood at the first draw, by which `load` knows that it has the right model."""
    with jax.enable_x64(True):
        return float(score_and_derive(fit.replay.program, pick(fit.replay.draws, 0))[0])


def _legal(dataset: xr.Dataset) -> xr.Dataset:
    """netCDF reads a slash in a name as a folder."""
    return dataset.rename(
        {name: str(name).replace("/", "|") for name in {*dataset.variables, *dataset.dims} if "/" in str(name)}
    )


def save(fit: Fit, path: Path) -> None:
    estimate = fit.estimate
    data, table = encoding.describe_data(fit.data)
    parts = {"mode_stats": estimate.mode_stats, "mode_values": estimate.mode_values} | {
        f"errors.{key}": value for key, value in estimate.errors.items()
    }
    parts["draws"] = {name: draws for name, draws in estimate.draws.items() if name not in fit.naming.names}
    optional = {name: value for name in ("trace", "log_weights") if (value := getattr(estimate, name)) is not None}
    parts["other"] = {"values": fit.data.values, "table": table} | optional
    arrays = [(part, name, value) for part, named in parts.items() for name, value in named.items()]
    description = {
        "method": fit.method,
        "model": encoding.describe_model(fit.model),
        "data": data,
        "numbers": estimate.numbers,
        "problems": estimate.problems,
        "posterior": fit.naming.names,
        "arrays": [(part, name) for part, name, _ in arrays],
        "witness": _witness(fit),
    }
    pointwise = (
        fit.replay.count > 1 and fit.replay.count * len(fit.data.values) <= _MOST_POINTWISE and fit.method != "prior"
    )
    groups = {name: _legal(group) for name, group in fit.groups(log_likelihood=None if pointwise else False).items()}
    own = {f"array{k}": value for k, (_, _, value) in enumerate(arrays)}
    _write(path, groups, own, format_version=1, description=json.dumps(description, default=_plain))


def save_kind(
    path: Path, kind: str, description: dict[str, Any], arrays: dict[str, np.ndarray], groups: dict[str, xr.Dataset]
) -> None:
    """Format 2, for a fit that is not a `Fit`. The description may be long, so it is an array of JSON bytes."""
    own = arrays | {"description": np.frombuffer(json.dumps(description, default=_plain).encode(), np.uint8)}
    legal = {name: _legal_labels(group) for name, group in groups.items()}
    _write(path, legal, own, format_version=2, kind=kind, checksum=_checksum(own, legal["posterior"]))


def _legal_labels(dataset: xr.Dataset) -> xr.Dataset:
    """netCDF cannot hold every character. The description has the labels as they are."""
    for name, labels in dataset.coords.items():
        if labels.dtype == object:
            texts = [
                str(label).encode(errors="backslashreplace").decode().replace("\0", "\\0") for label in labels.values
            ]
            dataset = dataset.assign_coords({name: (labels.dims, np.array(texts, object))})
    return dataset


def _checksum(own: Any, posterior: xr.Dataset) -> int:
    total = 0
    for arrays in (own, posterior):
        for name in sorted(map(str, arrays)):
            total = zlib.crc32(np.ascontiguousarray(arrays[name]).data, total)
    return total


def _write(path: Path, groups: dict[str, xr.Dataset], own: dict[str, Any], **attributes: Any) -> None:
    variables = {name: ([f"{name}_axis{axis}" for axis in range(np.ndim(value))], value) for name, value in own.items()}
    groups = groups | {_OWN_GROUP: xr.Dataset(variables, attrs=attributes)}
    # HDF5 does not survive a failed write: it crashes the process later. So it writes only to memory.
    image = xr.DataTree.from_dict(groups).to_netcdf(engine="h5netcdf")
    with replacing(path) as scratch:
        scratch.write_bytes(image)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray | jax.Array) else str(value)


def read(path: Path) -> dict[str, xr.Dataset]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with xr.open_datatree(path, engine="h5netcdf", decode_times=False) as tree:
            groups = {name: node.to_dataset().load() for name, node in tree.children.items()}
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise ValueError(
            f"{path} is not a saved fit, or was cut short or damaged: it cannot be read as netCDF."
        ) from error
    version = groups[_OWN_GROUP].attrs.get("format_version") if _OWN_GROUP in groups else None
    if version is None:
        raise ValueError(f"{path} is a netCDF file, but not a fit that seqppl saved. Try arviz.from_netcdf.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} was saved by a newer seqppl, in format {version}; this one reads up to format "
            f"{FORMAT_VERSION}. Upgrade seqppl."
        )
    return groups


def kind_of(groups: dict[str, xr.Dataset]) -> str | None:
    """What `save_kind` was told; None for a `Fit`."""
    return groups[_OWN_GROUP].attrs.get("kind")


@contextmanager
def unless_damaged(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, ValueError, OSError) as error:
        raise ValueError(f"{path} is damaged: part of the fit is missing or unreadable ({error}).") from error


def contents(groups: dict[str, xr.Dataset]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The description and the arrays that `save_kind` wrote. Call it within `unless_damaged`."""
    arrays = {str(name): value.values for name, value in groups[_OWN_GROUP].items()}
    if _checksum(arrays, groups["posterior"]) != groups[_OWN_GROUP].attrs["checksum"]:
        raise ValueError("its checksum does not match")
    return json.loads(arrays.pop("description").tobytes()), arrays


def rebuild(path: Path, groups: dict[str, xr.Dataset], model: Any) -> Fit:
    if kind := kind_of(groups):
        raise ValueError(
            f"{path} holds a fit of the kind {kind!r}. Open it with seqppl.load; if you did, upgrade seqppl."
        )
    with unless_damaged(path):
        description = json.loads(groups[_OWN_GROUP].attrs["description"])
        parts: dict[str, dict[str, np.ndarray]] = {}
        for k, (part, name) in enumerate(description["arrays"]):
            parts.setdefault(part, {})[name] = groups[_OWN_GROUP][f"array{k}"].values
        reported = {name: groups["posterior"][name.replace("/", "|")].values for name in description["posterior"]}
        other = parts["other"]
        data = encoding.rebuild_data(description["data"], other["values"], other["table"])

    estimate = Estimate(
        draws=reported | parts.get("draws", {}),
        sample_stats={str(name): value.values for name, value in groups.get("sample_stats", {}).items()},
        errors={part.removeprefix("errors."): named for part, named in parts.items() if part.startswith("errors.")},
        mode_stats=parts.get("mode_stats", {}),
        mode_values=parts.get("mode_values", {}),
        trace=other.get("trace"),
        log_weights=other.get("log_weights"),
        numbers=description["numbers"],
        problems=description["problems"],
    )
    with jax.enable_x64(True):
        rebuilt = encoding.rebuild_model(description["model"], data, model)
        program, outline = identified(Program.of(rebuilt, data))
    shapes = {name: draws.shape[2:] for name, draws in estimate.draws.items()}
    if shapes == {name: shape.shape for name, shape in outline.shapes.items()}:
        fit = Fit(rebuilt, data, description["method"], estimate, program, outline)
        # A particle filter's estimate may change with JAX's random numbers, and proves nothing.
        if not outline.exact or np.isclose(_witness(fit), description["witness"], rtol=1e-7, atol=1e-6, equal_nan=True):
            return fit
    if model is None:
        raise ValueError(f"{path} is damaged: its draws do not give the likelihood that was saved with them.")
    raise ValueError(
        f"{path} holds a fit of {description['model']['name']}, and the model passed has other parameters or another "
        "likelihood. Pass the model as it was when fitted."
    )
