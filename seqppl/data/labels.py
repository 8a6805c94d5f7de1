"""Labels of rows: building them, and quoting them in messages."""

import datetime
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd


def positions(lengths: Any) -> np.ndarray:
    """Each row's place in its own sequence: lengths (2, 3) give 0, 1, 0, 1, 2."""
    lengths = np.asarray(lengths)
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)


def labelled(ids: pd.Index | None, times: pd.Index) -> pd.Index:
    if ids is None:
        return times
    names = [ids.name or "sequence", times.name or "time"]
    return pd.MultiIndex.from_arrays([ids, times], names=names)


def describe(index: pd.Index, row: int) -> str:
    """A row's label as a message shows it: "1951Q2", or "sequence 2, time 7"."""
    labels = index[row] if isinstance(index, pd.MultiIndex) else (index[row],)
    return ", ".join(_describe_level(name, label) for name, label in zip(index.names, labels, strict=True))


def _describe_level(name: Any, label: Any) -> str:
    if isinstance(label, pd.Timestamp) and label.time() == datetime.time.min:
        return str(label.date())
    if isinstance(label, pd.Timestamp | pd.Period):
        return str(label)
    return f"{name or 'row'} {label}"


def first_few(at_fault: np.ndarray, describe_row: Callable[[int], str]) -> str:
    """The first three rows at fault, and a count of the others; empty if there is none."""
    rows = np.flatnonzero(at_fault)
    return "; ".join(map(describe_row, rows[:3].tolist())) + (f"; and {len(rows) - 3:,} more" if len(rows) > 3 else "")


def time_subject(times: pd.Index) -> str:
    return "The time" if times.name is None else f"The time {times.name!r}"


def listing(items: Iterable[Any], limit: int = 20) -> str:
    shown = [repr(item) for item in islice(items, limit + 1)]
    return ", ".join(shown[:limit]) + (", ..." if len(shown) > limit else "")


def level_text(level: Any) -> str:
    """A category as text, the same whether a whole number came as an integer or, beside gaps, as a float."""
    return str(int(level)) if isinstance(level, float) and level.is_integer() else str(level)


def as_text_categories(column: pd.Series) -> pd.Series:
    """The column as a Categorical of `level_text`, with the levels that occur, in their own order."""
    levels = column.astype("category").cat.remove_unused_categories()
    texts = pd.Index([level_text(level) for level in levels.cat.categories], dtype=object)
    # Two levels may read alike, as 1 and "1" do.
    codes = np.append(texts.unique().get_indexer(texts), -1)[levels.cat.codes]
    return pd.Series(pd.Categorical.from_codes(codes, texts.unique()), column.index)
