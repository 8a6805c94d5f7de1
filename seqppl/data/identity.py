"""Whether two labels name the same subject, however each is stored."""

import datetime
import numbers
from collections import defaultdict
from collections.abc import Hashable
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pandas as pd

_DATES = (datetime.date, np.datetime64, pd.Period)


def _text(label: Any) -> str:
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def _value(label: Any) -> Hashable:
    """The number or the date that a label is or spells; otherwise its text."""
    if isinstance(label, _DATES):
        return label.to_timestamp() if isinstance(label, pd.Period) else pd.Timestamp(label)
    if isinstance(label, numbers.Integral | np.bool_):
        return int(label)
    text = _text(label)
    try:
        number = Decimal(text)
        return number if number.is_finite() else text
    except InvalidOperation:
        pass
    try:
        return datetime.datetime.fromisoformat(text)
    except ValueError:
        return text


def find_rows(index: pd.Index, known: pd.Index) -> np.ndarray:
    """The place of each row among the `known` ones, or -1. Both are labelled by time, or both by id and time."""
    if index.nlevels == 1:
        return known.get_indexer(index)
    ids = known.get_level_values(0).unique()
    own, others = (
        pd.MultiIndex.from_arrays([find_labels(one.get_level_values(0), ids), one.get_level_values(1)])
        for one in (index, known)
    )
    return others.get_indexer(own)


def find_labels(labels: Any, known: Any) -> np.ndarray:
    """The place of each label among the `known` ones. Those not there are -1, -2, ..., in the order they first come.

    1, 1.0, "1" and "001" are one subject. Two texts are the same only letter for letter, as "1.1" and "1.10" are not.
    """
    known = list(known)
    by_text = {_text(label): place for place, label in enumerate(known)}
    by_value = defaultdict(list)
    for place, label in enumerate(known):
        by_value[_value(label)].append(place)
    codes, distinct = pd.Index(labels, tupleize_cols=False).factorize()
    unknown: dict[Hashable, int] = {}

    def find(label: Any) -> int:
        if _text(label) in by_text:
            return by_text[_text(label)]
        alike = [
            k for k in by_value.get(_value(label), ()) if not (isinstance(label, str) and isinstance(known[k], str))
        ]
        if len(alike) > 1:
            raise ValueError(
                f"{label!r} could be {known[alike[0]]!r} or {known[alike[1]]!r}. Write it as one of those."
            )
        key = label if isinstance(label, str) else _text(_value(label)).removesuffix(".0")
        return alike[0] if alike else unknown.setdefault(key, -1 - len(unknown))

    return np.array([find(label) for label in distinct], int)[codes]
