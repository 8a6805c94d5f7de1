"""Saved word vectors. docs/files.md has the format."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from seqppl.results.saving import container
from seqppl.words.result import WordVectorFit
from seqppl.words.steps import Tables
from seqppl.zoo.word_vectors import WordVectors

KIND = "word_vectors"


def contents(fit: WordVectorFit) -> container.Contents:
    description = {
        "settings": asdict(fit.model),
        "words": list(fit.words),
        "counts": fit.counts.to_numpy(),
        "records": fit.records,
        "numbers": fit.diagnostics,
    }
    return description, fit.groups()


def rebuild(saved: container.Saved, given: Any) -> WordVectorFit:
    if given is not None and not isinstance(given, WordVectors):
        raise ValueError(f"{saved.path} holds word vectors, and the model passed is {given!r}. Leave it out.")
    description = saved.description
    with container.unless_damaged(saved.path):
        model, words = WordVectors(**description["settings"]), pd.Index(description["words"], dtype=object, name="word")
        counts = pd.Series(description["counts"], words, name="count")
        tables = Tables(*(draws[0, 0] for draws in saved.draws(Tables._fields).values()))
        return WordVectorFit(model, counts, tables, description["records"], description["numbers"])
