"""Compiled programs, kept on disk from one process to the next.

JAX's own cache needs a global flag, and finds a program only after tracing it, which is most of a small fit's time.
This one is keyed by the arguments' structure. That decides the program only if all its code is seqppl's or its
libraries', so a user's function or class is never cached. Data and priors are arguments, and are not stored.

The cache only saves time, so whatever goes wrong in it means that the program is compiled afresh.
"""

import hashlib
import io
import os
import pickle
import platform
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from importlib import import_module, metadata
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numpy as np
import platformdirs
from numpyro.distributions import Distribution

from seqppl.runtime.replacing import remove_abandoned, replacing

MAX_BYTES = 500_000_000
_SUFFIX = ".seqppl-program"
_LIBRARIES = ("equinox", "jax", "jaxlib", "numpy", "numpyro", "optax", "scipy")

Result = TypeVar("Result")


def _none_on_failure(function: Callable[..., Result]) -> Callable[..., Result | None]:
    @wraps(function)
    def attempt(*arguments: Any) -> Result | None:
        with suppress(Exception):
            return function(*arguments)
        return None

    return attempt


def _folder() -> Path | None:
    """SEQPPL_CACHE names the folder, or turns the cache off if it is empty."""
    name = os.environ.get("SEQPPL_CACHE", platformdirs.user_cache_dir("seqppl"))
    return Path(name).absolute() if name else None


@_none_on_failure
def _source_digest() -> bytes | None:
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest() if sources else None


# Read now, since the files may change under a running process.
_SOURCE = _source_digest()


@cache
def _machine() -> Any:
    versions = [found.version for name in _LIBRARIES for found in metadata.distributions(name=name)]
    return versions, sys.version, platform.platform(), platform.node(), np.show_config("dicts")["SIMD Extensions"]


def is_library_module(module: str) -> bool:
    return module.partition(".")[0] in ("seqppl", "builtins", "functools", *_LIBRARIES)


class _Describer(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        owner = item if isinstance(item, type | FunctionType) else type(item)
        if not is_library_module(owner.__module__):
            raise pickle.PicklingError(f"{owner} may change between runs")
        if isinstance(owner, type) and issubclass(owner, Distribution):
            raise pickle.PicklingError(f"{owner} was not made portable")
        return NotImplemented


@_none_on_failure
def description(item: Any) -> bytes:
    """Bytes that mean the same in every process; None if the item holds code of the user's."""
    text = io.BytesIO()
    describer = _Describer(text)
    # Without a memo, equal descriptions give equal bytes.
    describer.fast = True
    describer.dump(item)
    return text.getvalue()


@_none_on_failure
def place_of(name: tuple[str, str], call: Any) -> Path | None:
    """The file for the program that this call compiles to, if it may be kept. `name` is the module and function."""
    folder = _folder()
    if not (folder and _SOURCE and is_library_module(name[0])):
        return None
    text = description((name, call, os.environ.get("XLA_FLAGS"), _SOURCE, _machine()))
    return folder / f"{hashlib.sha256(text).hexdigest()}{_SUFFIX}" if text else None


def _seal(place: Path, body: bytes) -> bytes:
    """It covers the name too, so a program is never taken for another."""
    return hashlib.sha256(place.name.encode() + body).digest()


@_none_on_failure
def read(place: Path) -> bytes | None:
    """The stored program, if there is one that can be trusted."""
    # Loading runs code, so a file that another user could have written is left alone.
    status = place.stat()
    if not place.is_file() or (hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022)):
        return None
    stored = place.read_bytes()
    if stored[:32] != _seal(place, stored[32:]):
        return None
    # Before 0.12.2, JAX sets LAPACK up only while it lowers a call to it. A program that calls it sooner crashes.
    import_module("jaxlib.cpu._lapack").initialize()
    with suppress(OSError):
        place.touch()
    return stored[32:]


def _serializer() -> Any:
    return import_module("jax.experimental.serialize_executable")


def load(stored: bytes, device: Any) -> Any:
    return _serializer().deserialize_and_load(*pickle.loads(stored), device.client, [device])


@_none_on_failure
def store(place: Path, program: Any) -> None:
    if description(program.out_tree) is None:
        return
    body = pickle.dumps(_serializer().serialize(program))
    place.parent.mkdir(0o700, parents=True, exist_ok=True)
    # What stands there could not be used, and its permissions or its link must not be kept.
    place.unlink(missing_ok=True)
    with replacing(place, private=True) as scratch:
        scratch.write_bytes(_seal(place, body) + body)
    remove_abandoned(place.parent, rf"[0-9a-f]{{48,64}}({re.escape(_SUFFIX)})?")
    _drop_least_used(place.parent)


def _drop_least_used(folder: Path) -> None:
    files = [(path.stat(), path) for path in folder.glob(f"*{_SUFFIX}")]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        if total > MAX_BYTES:
            path.unlink(missing_ok=True)
