"""Saved word vectors. docs/word-vectors.md has the format."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from seqppl.results import storage
from seqppl.words.result import WordVectorFit
from seqppl.zoo.word_vectors import WordVectors

KIND = "word_vectors"


def save(fit: WordVectorFit, path: Path) -> None:
    description = {"settings": asdict(fit.model), "words": list(fit.words), "numbers": fit.diagnostics}
    storage.save_kind(
        path, KIND, description, fit.records | {"counts": fit.counts.to_numpy()}, {"posterior": fit.posterior}
    )


def rebuild(path: Path, groups: dict[str, xr.Dataset], given: Any) -> WordVectorFit:
    if given is not None and not isinstance(given, WordVectors):
        raise ValueError(f"{path} holds word vectors, and the model passed is {given!r}. Leave it out.")
    with storage.unless_damaged(path):
        description, arrays = storage.contents(groups)
        counts = pd.Series(
            arrays.pop("counts"), pd.Index(description["words"], dtype=object, name="word"), name="count"
        )
        tables = {name: groups["posterior"][name].values[0, 0] for name in ("vectors", "contexts")}
        return WordVectorFit(WordVectors(**description["settings"]), counts, tables, arrays, description["numbers"])
