"""The progress of NUTS in a file, from which a killed run goes on to the draws that it would have made."""

import json
import threading
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from seqppl.arguments import as_plain
from seqppl.runtime.replacing import replacing

# `old_checkpoints` reads the earlier ones.
FORMAT = 3
_OLD_DEFAULT_WARMUP = 1000
MIN_INTERVAL = 10.0
# Writing takes at most one part in so many of the time.
_PATIENCE = 50

Arrays = dict[str, Any]


class Checkpoint:
    """The latest record of each leg of a chain, by name. A value in it is an array, or a tuple of blocks of rows."""

    def __init__(self, path: str | Path, settings: dict[str, Any]) -> None:
        self.path, self._header = Path(path).absolute(), {"seqppl_checkpoint": FORMAT} | settings
        self._records: dict[str, Arrays] = {}
        self._lock, self._due, self._changed = threading.Lock(), time.monotonic() + MIN_INTERVAL, False
        if self.path.exists():
            self._read()
        else:
            self._write()

    def _read(self) -> None:
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
                arrays = dict(stored)
            header = json.loads(str(arrays.pop("header")))
            header["seqppl_checkpoint"]
        except (zipfile.BadZipFile, IsADirectoryError, ValueError, KeyError, TypeError, EOFError):
            raise ValueError(f"{self.path} is not a checkpoint, or is damaged. Give checkpoint= a new name.") from None
        if header["seqppl_checkpoint"] in range(1, FORMAT):
            self._header["seqppl_checkpoint"] = header["seqppl_checkpoint"]
            self._header["warmup"] = _OLD_DEFAULT_WARMUP if self.warmup is None else self.warmup
        if changed := [name for name, value in self._header.items() if header.get(name) != value]:
            raise self.mismatch(f"it differs in {', '.join(changed)}")
        for key, value in arrays.items():
            name, field = key.split("/")
            self._records.setdefault(name, {})[field] = value

    @property
    def format(self) -> int:
        return self._header["seqppl_checkpoint"]

    @property
    def warmup(self) -> Any:
        return self._header["warmup"]

    def convert(self, change: Callable[[Arrays], Arrays | None]) -> None:
        """Replace each record, or drop it."""
        self._records = {name: new for name, record in self._records.items() if (new := change(record))}

    def mismatch(self, reason: str) -> ValueError:
        if self.format == 1:
            reason += " (seqppl 0.2.0 wrote it, and a model that has changed since must start afresh)"
        return ValueError(
            f"The checkpoint {self.path} belongs to another fit: {reason}. Repeat the call that made it, or give "
            "checkpoint= a new name."
        )

    def _write(self) -> None:
        began = time.monotonic()
        arrays: Arrays = {
            f"{name}/{field}": np.concatenate(value) if isinstance(value, tuple) else value
            for name, record in self._records.items()
            for field, value in record.items()
        }
        with replacing(self.path) as scratch, scratch.open("wb") as file:
            np.savez(file, header=json.dumps(self._header, default=as_plain), **arrays)
        self._due = time.monotonic() + max(MIN_INTERVAL, _PATIENCE * (time.monotonic() - began))
        self._changed = False

    def get(self, name: str) -> Arrays | None:
        return self._records.get(name)

    def put(self, name: str, record: Arrays) -> None:
        with self._lock:
            self._records[name], self._changed = record, True
            if time.monotonic() >= self._due:
                self._write()

    def flush(self) -> None:
        with self._lock:
            if self._changed:
                self._write()
