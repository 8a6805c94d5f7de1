"""`seqppl.load`: the one way to open every kind of saved fit."""

from importlib import import_module
from pathlib import Path
from typing import Any

from seqppl.results import storage

# Each is imported only when a file of its kind is opened.
_READERS: dict[Any, str] = {"tagger": "seqppl.tagging.storage", "word_vectors": "seqppl.words.storage"}


def load(path: str | Path, model: Any = None) -> Any:
    """Read what a fit's `save` wrote. A model of your own is code, which the file does not hold: pass it again."""
    groups = storage.read(Path(path))
    reader = import_module(_READERS.get(storage.kind_of(groups), storage.__name__))
    return reader.rebuild(Path(path), groups, model)
