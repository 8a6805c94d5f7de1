"""Reading a covariate, however it is stored, as what it was in the training data: numbers, times or levels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from seqppl.data.column_types import plain_column
from seqppl.data.labels import as_text_categories, listing
from seqppl.data.times.parsing import holds_dates, parse_times

MAX_LEVELS = 1_000
_FEW_LEVELS = 10
# Such as 3.5 kg, 12%, $40 or 1,5.
_WITH_UNIT = r"[-+(]?[$€£¥] ?[-+]?[\d.,]+\)?|[-+]?\d*[.,]\d+.{0,8}|[-+]?\d+(?: \D{1,8}|%)"


@dataclass(frozen=True, eq=False)
class Reader:
    """Numbers stay numbers, and a duration counts days. Dates and periods count from `origin`; `levels` are text."""

    name: str
    origin: Any = None
    levels: pd.Index | None = None

    def __call__(self, column: pd.Series) -> pd.Series:
        column = plain_column(column.reset_index(drop=True))
        if self.levels is not None:
            return self._as_levels(column, self.levels)
        try:
            return pd.Series(self._as_numbers(column))
        except (TypeError, ValueError) as error:
            kind = "was numeric" if self.origin is None else "held times"
            raise ValueError(f"The covariate {self.name!r} {kind} in the training data. {error}") from None

    def _as_numbers(self, column: pd.Series) -> np.ndarray:
        if self.origin is None:
            numbers = column if column.dtype.kind in "biuf" else pd.to_numeric(column.astype(object))
            return numbers.to_numpy(int if numbers.dtype.kind == "b" else None)
        if isinstance(self.origin, pd.Timedelta):
            if column.dtype.kind in "iuf":
                raise ValueError("Give durations, since a number has no unit.")
            labels = pd.Index(column, name=self.name)
            durations = parse_times(labels) if holds_dates(labels) else pd.to_timedelta(labels.astype(object))
            return (durations / pd.Timedelta(days=1)).to_numpy(float)
        times = parse_times(pd.Index(column, name=self.name), pd.Index([self.origin]))
        if isinstance(self.origin, pd.Period):
            return pd.PeriodIndex(times, freq=self.origin.freq).asi8 - self.origin.ordinal
        return ((times - self.origin) / pd.Timedelta(days=1)).to_numpy(float)

    def _as_levels(self, column: pd.Series, known: pd.Index) -> pd.Series:
        column = as_text_categories(column)
        if len(unseen := column.cat.categories.difference(known)):
            raise ValueError(
                f"The covariate {self.name!r} has the level {unseen[0]!r}, but the training data only {listing(known)}."
            )
        return column.cat.set_categories(known)


def reader_for(name: str, training: pd.Series, categorical: bool) -> Reader:
    """`categorical` says that the formula asks for levels, with C()."""
    training = plain_column(training)
    if not categorical and (training.dtype == object or isinstance(training.dtype, pd.StringDtype)):
        training = _measurements_in(name, training)
    if isinstance(training.dtype, pd.PeriodDtype) or training.dtype.kind == "M":
        return Reader(name, origin=training.min())
    if training.dtype.kind == "m":
        return Reader(name, origin=pd.Timedelta(0))
    if training.dtype.kind in "biuf":
        return Reader(name)
    return Reader(name, levels=as_text_categories(training).cat.categories)


def _measurements_in(name: str, text: pd.Series) -> pd.Series:
    """Text is levels, unless it spells more dates or measurements than anyone would mean as categories."""
    count = text.nunique()
    numbers = pd.to_numeric(text.astype(object), errors="coerce")
    numeric = numbers.notna()
    many, mostly_distinct = count > _FEW_LEVELS, 2 * count > len(text)
    if many and numeric.all() and (mostly_distinct or (numbers % 1 != 0).any()):
        return numbers
    if many and holds_dates(pd.Index(text)):
        return pd.Series(parse_times(pd.Index(text, name=name)))
    measured = many and (mostly_distinct or text.astype(str).str.fullmatch(_WITH_UNIT).mean() > 0.5)
    if count > MAX_LEVELS or measured or (numeric.mean() > 0.5 and not numeric.all()):
        raise ValueError(
            f"The covariate {name!r} holds text such as {text.iloc[numeric.argmin()]!r} and has {count:,} "
            f"levels. If it is numeric, write plain numbers; if it groups rows, write (1 | {name}) or C({name})."
        )
    return text
