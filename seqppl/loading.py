"""`seqppl.load`: the one way to open every kind of saved fit."""

from importlib import import_module
from pathlib import Path
from typing import Any

from seqppl.results.saving import container

# Each is imported only when a file of its kind is opened.
_READERS = {
    "sequence": "seqppl.results.saving.storage",
    "tagger": "seqppl.tagging.storage",
    "word_vectors": "seqppl.words.storage",
}


def load(path: str | Path, model: Any = None) -> Any:
    """Read what a fit's `save` wrote. A model of your own is code, which the file does not hold: pass it again.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
        >>> fit.save("fit.nc")
        >>> seqppl.load("fit.nc").summary().equals(fit.summary())
        True
    """
    saved = container.read(Path(path))
    if saved.kind not in _READERS:
        raise ValueError(f"{path} holds a fit of the kind {saved.kind!r}, which this seqppl lacks. Upgrade seqppl.")
    return import_module(_READERS[saved.kind]).rebuild(saved, model)
