"""Dicts of features as a sparse matrix, with a row for each token."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from seqppl.data.labels import describe
from seqppl.data.text.tagged import Sentences


def word_features(words: Sequence[str]) -> list[dict[str, Any]]:
    """The features that a tagger gives plain words: the word, its endings and shape, and its neighbours.

    Example:
        >>> from seqppl.tagging import word_features
        >>> features = word_features(["The", "dog"])[1]
        >>> features["previous"], features["last2"]
        ('the', 'og')
    """
    # No lower-cased word has a capital, so these marks differ from every word.
    lower = ["START", *(word.lower() for word in words), "END"]
    return [
        {
            "bias": True,
            "word": lower[t + 1],
            "last3": lower[t + 1][-3:],
            "last2": lower[t + 1][-2:],
            "previous": lower[t],
            "next": lower[t + 2],
            "capital": word[:1].isupper(),
            "digit": any(map(str.isdigit, word)),
        }
        for t, word in enumerate(words)
    ]


def as_dicts(data: Sentences) -> list[Mapping[str, Any]]:
    words = sum(isinstance(token, str) for token in data.tokens)
    if 0 < words < len(data.tokens):
        raise TypeError("Some tokens are words and some are dicts of features. Use one kind throughout.")
    return [each for sentence in data.split(data.tokens) for each in word_features(sentence)] if words else data.tokens


def _entries(name: str, value: Any) -> Iterator[tuple[str, float]]:
    """Names and values of features, by the rules of python-crfsuite. None and NaN are missing, and count as absent."""
    if isinstance(value, str):
        yield f"{name}={value}", 1.0
    elif isinstance(value, Real | np.bool_):
        if math.isinf(value):
            raise ValueError(f"Feature {name!r} is {value}, and must be finite")
        if value and not math.isnan(value):
            yield name, float(value)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _entries(f"{name}:{key}", item)
    elif isinstance(value, list | tuple | set | frozenset) and all(isinstance(item, str) for item in value):
        yield from ((f"{name}={item}", 1.0) for item in sorted(value))
    elif value is not None and value is not pd.NA:
        raise ValueError(f"Feature {name!r} is {value!r:.60}, and must be text, a number, a list of text or a dict")


def feature_matrix(
    tokens: Iterable[Mapping[str, Any]], index: pd.Index, known: Sequence[str] | None = None
) -> tuple[sparse.csr_array, list[str]]:
    """The matrix, and the names of its columns: `known`, when other features are left out, or else all that occur."""
    places = {name: place for place, name in enumerate(known or ())}
    columns, values, ends = [], [], [0]
    for row, token in enumerate(tokens):
        try:
            for key, item in token.items():
                # Nearly every feature is one of the first two kinds, which need no call.
                if type(item) is str:
                    entries: Iterable[tuple[str, float]] = ((f"{key}={item}", 1.0),)
                elif type(item) is bool:
                    entries = ((str(key), 1.0),) if item else ()
                else:
                    entries = _entries(str(key), item)
                for name, value in entries:
                    place = places.setdefault(name, len(places)) if known is None else places.get(name)
                    if place is not None:
                        columns.append(place)
                        values.append(value)
        except ValueError as error:
            raise ValueError(f"{error}; see {describe(index, row)}.") from None
        ends.append(len(columns))
    parts = np.array(values, float), np.array(columns, np.int32), np.array(ends, np.int32)
    matrix = sparse.csr_array(parts, shape=(len(ends) - 1, len(places)))
    matrix.sum_duplicates()
    return matrix, list(places)
