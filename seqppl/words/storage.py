"""Saved word vectors. docs/files.md has the format."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from seqppl.results.saving import container
from seqppl.words.result import WordVectorFit
from seqppl.zoo.word_vectors import WordVectors

KIND = "word_vectors"


def save(fit: WordVectorFit, path: Path) -> None:
    description = {
        "settings": asdict(fit.model),
        "words": list(fit.words),
        "counts": fit.counts.to_numpy(),
        "records": fit.records,
        "numbers": fit.diagnostics,
    }
    container.write(path, KIND, description, {"posterior": fit.posterior})


def rebuild(saved: container.Saved, given: Any) -> WordVectorFit:
    if given is not None and not isinstance(given, WordVectors):
        raise ValueError(f"{saved.path} holds word vectors, and the model passed is {given!r}. Leave it out.")
    description = saved.description
    with container.unless_damaged(saved.path):
        model, words = WordVectors(**description["settings"]), pd.Index(description["words"], dtype=object, name="word")
        counts = pd.Series(description["counts"], words, name="count")
        tables = {name: saved.groups["posterior"][name].values[0, 0] for name in ("vectors", "contexts")}
        return WordVectorFit(model, counts, tables, description["records"], description["numbers"])
