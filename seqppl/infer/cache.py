"""Compiled programs, kept on disk from one process to the next.

JAX's own cache needs a global flag, and finds a program only after tracing it, which is most of a small fit's time.
This one is keyed by the arguments' structure. That decides the program only if all its code is seqppl's or its
libraries', so a user's function or class is never cached. Data and priors are arguments, and are not stored.
"""

import hashlib
import io
import os
import pickle
import platform
import sys
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import numpy as np
import platformdirs
from jax.experimental import serialize_executable
from numpyro.distributions import distribution

from seqppl.data.replacing import replacing

MOST_BYTES = 500_000_000
_SUFFIX = ".seqppl-program"
_LIBRARIES = ("equinox", "jax", "jaxlib", "numpy", "numpyro", "optax", "scipy")


def _folder() -> Path | None:
    """SEQPPL_CACHE names the folder, or turns the cache off if it is empty."""
    name = os.environ.get("SEQPPL_CACHE", platformdirs.user_cache_dir("seqppl"))
    return Path(name) if name else None


def _source_digest() -> bytes:
    sources = sorted(Path(__file__).parent.parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).digest()


# Read now, since the files may change under a running process.
_SOURCE = _source_digest()


@cache
def _machine() -> Any:
    versions = [found.version for name in _LIBRARIES for found in metadata.distributions(name=name)]
    return versions, sys.version, platform.platform(), platform.node(), np.show_config("dicts")["SIMD Extensions"]


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] in ("seqppl", "builtins", "functools", *_LIBRARIES)


class _Describer(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        owner = item if isinstance(item, type | FunctionType) else type(item)
        if not _is_ours(owner.__module__):
            raise pickle.PicklingError(f"{owner} may change between runs")
        if isinstance(owner, type) and issubclass(owner, distribution.Distribution):
            raise pickle.PicklingError(f"{owner} was not made portable")
        return NotImplemented


def _description(item: Any) -> bytes | None:
    """Bytes that mean the same in every process, if there are such."""
    text = io.BytesIO()
    describer = _Describer(text)
    # Without a memo, equal descriptions give equal bytes.
    describer.fast = True
    try:
        describer.dump(item)
    except (pickle.PicklingError, AttributeError, TypeError, ValueError):
        return None
    return text.getvalue()


def place_of(name: tuple[str, str], call: Any) -> Path | None:
    """The file for the program that this call compiles to, if it may be kept. `name` is the module and function."""
    if not _is_ours(name[0]):
        return None
    flags = repr(sorted(jax.config.values.items())), os.environ.get("XLA_FLAGS"), distribution._VALIDATION_ENABLED
    folder, text = _folder(), _description((name, call, flags, _SOURCE, _machine()))
    return folder / f"{hashlib.sha256(text).hexdigest()}{_SUFFIX}" if folder and text else None


def read(place: Path) -> bytes | None:
    """The stored program, if there is one that can be trusted."""
    with suppress(OSError):
        # Loading runs code, so another user's file is left alone.
        if hasattr(os, "getuid") and place.stat().st_uid != os.getuid():
            return None
        stored = place.read_bytes()
        digest, body = stored[:32], stored[32:]
        if hashlib.sha256(body).digest() == digest:
            place.touch()
            return body
    return None


def load(stored: bytes) -> Any:
    return serialize_executable.deserialize_and_load(*pickle.loads(stored))


def store(place: Path, program: Any) -> None:
    """A full or read-only disk costs only the next run's time."""
    if _description(program.out_tree) is None:
        return
    with suppress(OSError, ValueError, pickle.PicklingError, jax.errors.JaxRuntimeError):
        body = pickle.dumps(serialize_executable.serialize(program))
        place.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(place) as scratch:
            scratch.touch(0o600)
            scratch.write_bytes(hashlib.sha256(body).digest() + body)
        _drop_least_used(place.parent)


def _drop_least_used(folder: Path) -> None:
    files = [(path.stat(), path) for path in folder.glob(f"*{_SUFFIX}")]
    total = 0
    for status, path in sorted(files, key=lambda file: -file[0].st_mtime):
        total += status.st_size
        if total > MOST_BYTES:
            path.unlink()
