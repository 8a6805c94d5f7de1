"""Sentences for taggers: tokens, each with a tag or without."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from seqppl.data.labels import describe, labelled, listing, positions
from seqppl.data.limits import require_within_row_limit

_FORMS = (
    "Pass a pair (sentences, tags), a list of sentences of (token, tag) pairs, or a DataFrame with a row for each "
    "token. A sentence is a list of tokens, and a token is a word or a dict of features."
)


@dataclass(frozen=True, eq=False)
class Sentences:
    """Sentences end to end. A token is a word or a dict of features, and a missing tag is None."""

    tokens: list[Any]
    tags: list[Any]
    lengths: np.ndarray  # a sentence may be empty
    index: pd.Index

    @cached_property
    def starts(self) -> np.ndarray:
        return positions(self.lengths) == 0

    def split(self, values: Sequence[Any]) -> list[list[Any]]:
        """One value a token, as one list a sentence."""
        return [list(values[end - size : end]) for size, end in zip(self.lengths, self.lengths.cumsum(), strict=True)]

    def coded(self, tags: Sequence[Any]) -> np.ndarray:
        """Each tag's place in `tags`, or NaN."""
        places = {tag: float(place) for place, tag in enumerate(tags)} | {None: np.nan}
        try:
            return np.array([places[tag] for tag in self.tags])
        except KeyError as error:
            raise ValueError(
                f"Unknown tag {error.args[0]!r} at {describe(self.index, self.tags.index(error.args[0]))}. The model's "
                f"tags are {listing(tags)}. Correct it, mark it missing with None, or list it in the model's tags=."
            ) from None


def table_columns(table: Any, column: Hashable, id: Hashable, time: Hashable, tokens: Any) -> dict[str, Any] | None:
    """Which columns of a table hold the tag, the sentence, the position and the token; None for other data."""
    tokens = [tokens] if isinstance(tokens, str) else list(tokens)
    if not isinstance(table, pd.DataFrame):
        if tokens or any(name is not None for name in (column, id, time)):
            raise ValueError("column=, id=, time= and covariates= name columns of a pandas DataFrame. " + _FORMS)
        return None
    if column is None:
        raise ValueError(f"Say which column holds the tags with column=. The table has {listing(table.columns)}.")
    require_columns(table, [column])
    rest = [name for name in table.columns if name not in (column, id, time)]
    if not tokens and len(rest) != 1:
        raise ValueError(
            "Say which column holds the words, or which columns hold the features, with covariates=, and which "
            f"holds the sentence with id=. The other columns are: {listing(rest) or 'none'}."
        )
    if column in tokens:
        raise ValueError(f"Column {column!r} holds the tags, so it cannot be among the covariates too.")
    return {"column": column, "id": id, "time": time, "tokens": tokens or rest}


def require_columns(table: pd.DataFrame, names: Iterable[Hashable]) -> None:
    for name in names:
        if name not in table.columns:
            raise ValueError(f"The table has no column {name!r}. It has {listing(table.columns)}.")


def as_sentences(data: Any, columns: Mapping[str, Any] | None = None) -> Sentences:
    if isinstance(data, Sentences):
        return data
    if isinstance(data, pd.DataFrame):
        if columns is None:
            raise ValueError("The model was not fitted to a table, so it cannot read one. Pass a list of sentences.")
        tokens, tags, lengths, index = _from_table(data, **columns)
    else:
        tokens, tags, lengths = _from_lists(data)
        index = labelled(pd.Index(np.repeat(np.arange(len(lengths)), lengths)), pd.Index(positions(lengths)))
    if not tokens:
        raise ValueError("The corpus is empty: it has no tokens. " + _FORMS)
    for row, token in enumerate(tokens):
        if not isinstance(token, str | dict | Mapping):
            hint = "Read words with keep_default_na=False." if token is None or token is np.nan else _FORMS
            raise TypeError(f"The token at {describe(index, row)} is {token!r}, which is not a word or a dict. {hint}")
    return Sentences(tokens, [_plain_tag(tag, index, row) for row, tag in enumerate(tags)], lengths, index)


def _plain_tag(tag: Any, index: pd.Index, row: int) -> Any:
    if tag is None or type(tag) is str:
        return tag
    tag = tag.item() if isinstance(tag, np.generic) else tag
    if tag is pd.NA or (isinstance(tag, float) and np.isnan(tag)):
        return None
    if isinstance(tag, float) and tag.is_integer():
        return int(tag)
    if not isinstance(tag, str | int):
        raise TypeError(f"The tag at {describe(index, row)} is {tag!r}. A tag is text, a whole number, or None.")
    return tag


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _as_lists(sentences: Any, what: str) -> list[list[Any]]:
    if not _is_list(sentences):
        raise TypeError(f"Expected a list of {what}s; got {type(sentences).__name__}. {_FORMS}")
    lists, count = [], 0
    for number, sentence in enumerate(sentences):
        if not _is_list(sentence):
            raise TypeError(
                f"Each {what} must be a list, but number {number} is {sentence!r:.60}. Split text into words, and "
                f"put a single sentence in a list of its own. {_FORMS}"
            )
        lists.append(list(sentence))
        count += len(lists[-1])
        require_within_row_limit(count, "The corpus has at least")
    return lists


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2


def _from_lists(data: Any) -> tuple[list[Any], list[Any], np.ndarray]:
    if isinstance(data, tuple) and len(data) == 2:
        sentences, tags = _as_lists(data[0], "sentence"), _as_lists(data[1], "sentence of tag")
        if len(sentences) != len(tags):
            raise ValueError(f"There are {len(sentences):,} sentences, but tags for {len(tags):,}. They must match.")
        for number, (sentence, own) in enumerate(zip(sentences, tags, strict=True)):
            if len(sentence) != len(own):
                raise ValueError(
                    f"Sentence {number} has {len(sentence)} tokens but {len(own)} tags. Give each token a tag, or None."
                )
        pairs = [pair for both in zip(sentences, tags, strict=True) for pair in zip(*both, strict=True)]
    else:
        sentences = _as_lists(data, "sentence")
        pairs = [item if _is_pair(item) else (item, None) for sentence in sentences for item in sentence]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs], np.array([len(each) for each in sentences], int)


def in_sentence_order(table: pd.DataFrame, id: Hashable, time: Hashable) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows sentence by sentence, and the length of each."""
    require_within_row_limit(len(table))
    keys = [name for name in (id, time) if name is not None]
    require_columns(table, keys)
    for name in keys:
        if table[name].isna().any():
            raise ValueError(f"Column {name!r} has a missing value, so a token has no place. Fill it or drop the row.")
    if time is not None and table.duplicated(keys).any():
        raise ValueError(f"Two rows have the same {listing(keys)}. Say which column holds the sentence with id=.")
    sentence = np.zeros(len(table), int) if id is None else pd.factorize(table[id])[0]
    within = np.arange(len(table)) if time is None else pd.factorize(table[time], sort=True)[0]
    return table.iloc[np.lexsort((within, sentence))], np.bincount(sentence)


def _from_table(
    table: pd.DataFrame, column: Hashable, id: Hashable, time: Hashable, tokens: list[Hashable]
) -> tuple[list[Any], list[Any], np.ndarray, pd.Index]:
    require_columns(table, tokens)
    table, lengths = in_sentence_order(table, id, time)
    ids = pd.Index(np.zeros(len(table), int) if id is None else table[id])
    index = labelled(ids, pd.Index(positions(lengths) if time is None else table[time]))
    if len(tokens) == 1 and not pd.api.types.is_numeric_dtype(table[tokens[0]]):
        items = table[tokens[0]].tolist()
    else:
        items = table[tokens].to_dict("records")
    return items, table[column].tolist() if column in table else [None] * len(table), lengths, index
