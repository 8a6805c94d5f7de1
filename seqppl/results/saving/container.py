"""The file of a saved fit: netCDF, with ArviZ's groups and one of seqppl's own. docs/files.md has the format."""

import json
import os
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import xarray as xr

from seqppl.results.saving import encoding, old_formats
from seqppl.runtime.placement import on_host
from seqppl.runtime.replacing import replacing

FORMAT_VERSION = 3
_OWN_GROUP = "seqppl"
_CHECKED_GROUPS = (_OWN_GROUP, "posterior", "sample_stats", "observed_data", "log_likelihood")

# After the end of the netCDF data: a mark, and a checksum of every byte before it.
_TRAILER, _TRAILER_MARK = struct.Struct("<12sI"), b"seqppl-crc32"

# A description of the fit in plain values, and ArviZ's groups.
Contents = tuple[dict[str, Any], dict[str, xr.Dataset]]


class Saved(NamedTuple):
    path: Path
    version: int
    kind: str
    description: dict[str, Any]  # laid out as in the newest format, whatever the file's
    groups: dict[str, xr.Dataset]

    def draws(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        return {name: self.groups["posterior"][name].values for name in names}


def model_needed(name: str) -> ValueError:
    return ValueError(
        f"This file holds a fit of {name}, which has code or priors of your own. "
        "Pass that model too: seqppl.load(path, model)."
    )


def write(path: Path, kind: str, description: dict[str, Any], groups: Mapping[str, xr.Dataset]) -> None:
    arrays: dict[str, np.ndarray] = {}
    try:
        with on_host():
            text = json.dumps(encoding.encode(description, arrays))
            # Whatever would stop `load` stops this instead, while the fit is still at hand.
            encoding.decode(json.loads(text), arrays)
    except encoding.NotPortable as error:
        raise ValueError(
            f"Cannot save to {path}: a file cannot hold {error}. Use text, numbers or pandas' own types for labels and "
            "calendars. To keep this fit as it is, pickle it."
        ) from None
    arrays["description"] = np.frombuffer(text.encode(), np.uint8)
    own = xr.Dataset({name: ([f"{name}_axis{k}" for k in range(item.ndim)], item) for name, item in arrays.items()})
    legal = {name: _legal(group) for name, group in groups.items()} | {_OWN_GROUP: own}
    own.attrs = {"format_version": FORMAT_VERSION, "kind": kind, "checksum": _checksum(legal)}
    # HDF5 does not survive a failed write: it crashes the process later. So it writes only to memory.
    image = xr.DataTree.from_dict(legal).to_netcdf(engine="h5netcdf")
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(image)
        file.write(_TRAILER.pack(_TRAILER_MARK, zlib.crc32(image)))


def _legal_text(text: Any) -> str:
    return str(text).encode(errors="backslashreplace").decode().replace("\0", "\\0")


def is_legal_name(name: str) -> bool:
    return name == _legal_name(name)


def _legal_name(name: Any) -> str:
    """netCDF reads slashes and dots as folders, and keeps _nc4_ for itself."""
    return re.sub(r"/|^(?=\.*$)|(?<=_nc4)(?=_)", "|", _legal_text(name))


def _legal(dataset: xr.Dataset) -> xr.Dataset:
    """netCDF cannot hold every name or label. The description has them as they are."""
    taken, renamed = {*dataset.variables, *dataset.dims}, {}
    for name in sorted(name for name in map(str, taken) if not is_legal_name(name)):
        renamed[name] = _legal_name(name)
        while renamed[name] in taken:
            renamed[name] += "_"
        taken.add(renamed[name])
    dataset = dataset.rename(renamed)
    for coordinate, labels in dataset.coords.items():
        if labels.dtype.kind in "OUT":
            texts = np.array([_legal_text(label) for label in labels.values], object)
            dataset = dataset.assign_coords({coordinate: (labels.dims, texts)})
    return dataset


def _checksum(groups: Mapping[str, xr.Dataset]) -> int:
    total = 0
    for group in filter(groups.__contains__, _CHECKED_GROUPS):
        for name in sorted(map(str, groups[group])):
            array = np.ascontiguousarray(groups[group][name])
            total = zlib.crc32(array, zlib.crc32(f"{group}/{name}{array.shape}{array.dtype}".encode(), total))
    return total


@contextmanager
def unless_damaged(path: Path, fault: str = "is damaged: part of the fit is missing or unreadable") -> Iterator[None]:
    """For work on a file's contents, which may be anything."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"{path} {fault} ({error}).") from error


def _require_intact(file: BinaryIO) -> None:
    """One wrong byte can make HDF5 loop for ever, so it must not see one. A program that edits the file drops the
    trailer, and leaves the checksum of the arrays."""
    size = file.seek(max(file.seek(0, os.SEEK_END) - _TRAILER.size, 0))
    mark, expected = _TRAILER.unpack(file.read().ljust(_TRAILER.size))
    if mark == _TRAILER_MARK:
        total = file.seek(0)
        while block := file.read(min(size - file.tell(), 2**20)):
            total = zlib.crc32(block, total)
        if total != expected:
            raise ValueError("its checksum does not match")


def _require_self_contained(file: BinaryIO) -> None:
    """HDF5 can point into other files, which a saved fit never does."""
    import h5py  # Only loading needs it.

    with h5py.File(file, "r") as root:

        def points_outside(name: str, link: Any) -> bool | None:
            if not isinstance(link, h5py.HardLink):
                return True
            node = root[name]
            return (isinstance(node, h5py.Dataset) and bool(node.external or node.is_virtual)) or None

        if root.visititems_links(points_outside):
            raise ValueError("it refers to other files")


def _groups(path: Path) -> dict[str, xr.Dataset]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    with path.open("rb") as file, unless_damaged(path, "is not a saved fit, or was cut short or damaged"):
        _require_intact(file)
        _require_self_contained(file)
        file.seek(0)
        as_stored: Any = {"decode_times": False, "decode_timedelta": False, "mask_and_scale": False}
        with xr.open_datatree(file, engine="h5netcdf", **as_stored) as tree:
            return {name: node.to_dataset().load() for name, node in tree.children.items()}


def read(path: Path) -> Saved:
    groups = _groups(path)
    if "format_version" not in (attributes := groups[_OWN_GROUP].attrs if _OWN_GROUP in groups else {}):
        raise ValueError(f"{path} is a netCDF file, but not a fit that seqppl saved. Try arviz.from_netcdf.")
    with unless_damaged(path):
        version, kind = int(attributes["format_version"]), str(attributes.get("kind", "sequence"))
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} was saved by a newer seqppl, in format {version}; this one reads up to format "
            f"{FORMAT_VERSION}. Upgrade seqppl."
        )
    with unless_damaged(path), on_host():
        arrays = {str(name): item.values for name, item in groups[_OWN_GROUP].items()}
        if version < FORMAT_VERSION:
            description = old_formats.READERS[version, kind](attributes, arrays, groups)
        elif _checksum(groups) == attributes["checksum"]:
            description = encoding.decode(json.loads(arrays["description"].tobytes()), arrays)
        else:
            raise ValueError("its checksum does not match")
    return Saved(path, version, kind, description, {name: groups[name] for name in groups if name != _OWN_GROUP})
