"""Text as sentences of words, and as the numbers of those words in a vocabulary."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from seqppl.data.io.files import decode, require_within_file_limit
from seqppl.data.labels import listing
from seqppl.data.text.tagged import in_sentence_order, require_columns

MAX_WORDS = 50_000_000
_FORMS = "Pass a string, a list of strings, a list of sentences that are each a list of words, or a pathlib.Path."


def split_text(text: str) -> list[list[str]]:
    """The lower-cased words of each paragraph. A word is a run of letters and digits; a blank line ends a paragraph.

    Example:
        >>> from seqppl.words import split_text
        >>> split_text("The dog runs.")
        [['the', 'dog', 'runs']]
    """
    text = unicodedata.normalize("NFC", text.lower()).replace("\r\n", "\n").replace("\r", "\n")
    paragraphs = re.split(r"\n\s*\n", text)
    # Many scripts write vowels as marks, which \w would take for gaps.
    gaps = {ord(character): " " for character in set(text) if unicodedata.category(character)[0] not in "LMN"}
    return [words for paragraph in paragraphs if (words := paragraph.translate(gaps).split())]


def read_text(path: Path) -> str:
    try:
        require_within_file_limit(path.stat().st_size)
        return decode(path.read_bytes())
    except (OSError, ValueError) as error:
        raise ValueError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


@dataclass(frozen=True, eq=False)
class Text:
    """Sentences end to end."""

    words: np.ndarray  # places in the vocabulary
    sentences: np.ndarray  # the number of each word's sentence
    vocabulary: pd.Index

    def counts(self) -> np.ndarray:
        return np.bincount(self.words, minlength=len(self.vocabulary))

    def only(self, kept: np.ndarray) -> "Text":
        """The words on either side of one that is left out become neighbours."""
        return Text(self.words[kept], self.sentences[kept], self.vocabulary)

    def within(self, vocabulary: pd.Index) -> "Text":
        """Numbered by another vocabulary, without the words that it lacks."""
        words = vocabulary.get_indexer(self.vocabulary).astype(np.int32)[self.words]
        return Text(words, self.sentences, vocabulary).only(words >= 0)

    def pairs(self, distance: int) -> tuple[np.ndarray, np.ndarray]:
        """Each word, and the one so many places later in its sentence."""
        together = self.sentences[:-distance] == self.sentences[distance:]
        return self.words[:-distance][together], self.words[distance:][together]


def as_text(data: Any, column: Hashable = None, id: Hashable = None, time: Hashable = None) -> Text:
    if isinstance(data, Text):
        return data
    if isinstance(data, pd.DataFrame):
        data = _from_table(data, column, id, time)
    elif any(name is not None for name in (column, id, time)):
        raise ValueError("column=, id= and time= name columns of a pandas DataFrame. " + _FORMS)
    places: dict[str, int] = {}
    words: list[int] = []
    lengths = []
    for number, sentence in enumerate(_sentences(data)):
        known = len(words)
        for word in sentence:
            if not isinstance(word, str):
                hint = "Leave the tags out." if isinstance(word, tuple) else "Read tables with keep_default_na=False."
                raise TypeError(f"Sentence {number} holds {word!r:.60}, and a word must be text. {hint}")
            words.append(places.setdefault(word, len(places)))
            if len(words) > MAX_WORDS:
                raise ValueError(f"The text is past the limit of {MAX_WORDS:,} words. Use a part of it.")
        lengths.append(len(words) - known)
    if not words:
        raise ValueError("The corpus is empty: it has no words. " + _FORMS)
    sentences = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    return Text(np.array(words, np.int32), sentences, pd.Index(list(map(str, places)), dtype=object, name="word"))


def _sentences(data: Any) -> Iterable[Iterable[Any]]:
    if isinstance(data, Path | str):
        yield from split_text(read_text(data) if isinstance(data, Path) else data)
        return
    if not isinstance(data, Iterable) or isinstance(data, bytes | Mapping | set):
        raise TypeError(f"Expected text; got {type(data).__name__}. {_FORMS}")
    loose: list[str] = []
    for number, item in enumerate(data):
        if isinstance(item, str):
            loose.append(item)
            if len(loose) > MAX_WORDS:
                break
        elif isinstance(item, Iterable) and not isinstance(item, bytes | Mapping):
            yield item
        else:
            raise TypeError(f"Item {number} is {item!r:.60}, which is neither text nor a list of words. {_FORMS}")
    # Strings are texts if most of them have several words, and otherwise the words of one sentence.
    if 2 * sum(len(item.split(maxsplit=1)) > 1 for item in loose) > sum(bool(item.strip()) for item in loose):
        yield from (sentence for item in loose for sentence in split_text(item))
    elif loose:
        yield loose


def _from_table(table: pd.DataFrame, column: Hashable, id: Hashable, time: Hashable) -> Any:
    rest = [name for name in table.columns if name not in (id, time)]
    if column is None and len(rest) != 1:
        raise ValueError(f"Say which column holds the text with column=. The table has {listing(table.columns)}.")
    column = rest[0] if column is None else column
    require_columns(table, [column])
    table, lengths = in_sentence_order(table, id, time)
    if id is None:
        return table[column]
    parts = np.split(table[column].to_numpy(object), lengths.cumsum()[:-1])
    return (sentence for part in parts for sentence in _sentences(part))
