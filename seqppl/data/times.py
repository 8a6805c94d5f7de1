"""Recognising a time column, and reading times as people spell them."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from seqppl.data.column_types import plain_index

_ALWAYS_TIME = {"t", "year", "yr", "date", "datetime", "timestamp", "timestep", "timeperiod"}
_CYCLES = {"quarter", "month", "week", "day", "hour"}
# The other names may mean a place in a cycle (the month of the year) or a measurement (a reaction time).
TIME_NAMES = _ALWAYS_TIME | _CYCLES | {"time", "period"}

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_QUARTER = r"(\d{4})[-/ ]?q([1-4])|q([1-4])[-/ ]*(\d{4})"
_YEAR_MONTH = rf"\d{{4}}[-/m]\d\d?|\d\d?[-/]\d{{4}}|{_MONTH}[-/ ,]*\d{{4}}|\d{{4}}[-/ ]{_MONTH}"
_YEAR_LAST = r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4})"
_WEEK = r"(\d{4})-?w(\d\d)"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?"
DATE = (
    rf"{_QUARTER}|{_YEAR_MONTH}|{_WEEK}|{_CLOCK}|{_MONTH}-\d\d"
    rf"|(?:[a-z]+,? )?(?:\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?\d{{2,4}}"
    rf"|\d\d?[a-z.]*[- ]?{_MONTH}[- ,]*\d{{2,4}}"
    rf"|{_MONTH} \d\d?[a-z]*,? \d{{2,4}})(?:[t ,]+\d\d?:.*)?"
)


def plain_name(name: Hashable) -> str:
    """A column's name without the differences of case and spacing that people do not mean."""
    return re.sub(r"[\s_]+", "", str(name)).casefold()


def holds_dates(labels: pd.Index) -> bool:
    if labels.dtype.kind == "M" or isinstance(labels, pd.PeriodIndex):
        return True
    if labels.dtype.kind != "O":
        return False
    sample = [str(label).strip().lower() for label in labels.dropna()[:100]]
    return 2 * sum(re.fullmatch(DATE, label) is not None for label in sample) > len(sample)


def is_plainly_time(labels: pd.Index, sequence: np.ndarray | None = None) -> bool:
    """Whether a column or an index holds times; `sequence` numbers the sequence of each row."""
    name = plain_name(labels.name)
    if holds_dates(labels):
        return True
    if name not in TIME_NAMES:
        return False
    if labels.dtype.kind == "O" and 2 * pd.to_numeric(labels.astype(object), errors="coerce").isna().mean() > 1:
        return False
    # A few repeats are mistakes in a time column, which are reported later; many mean it is not one.
    return name in _ALWAYS_TIME or repeats(labels, sequence) <= max(1, len(labels) // 10)


def refuse_restart(labels: pd.Index) -> None:
    """Months 11, 12, 1, 2 are more likely in order than shuffled, and sorting would scramble them."""
    if plain_name(labels.name) in _CYCLES and labels.dtype.kind in "iuf":
        numbers = labels.to_numpy(float, na_value=np.nan)
        jumps = np.flatnonzero(np.diff(numbers) != 1) + 1
        if len(numbers) > 3 and len(jumps) == 1 and numbers[jumps[0]] <= 1 < numbers[0]:
            raise ValueError(
                f"{_subject(labels)} starts again in row {jumps[0]} (counting from 0), so the order is "
                "ambiguous. Give full dates, name it with time= to sort by it, or drop it to keep the order."
            )


def repeats(labels: pd.Index, sequence: np.ndarray | None) -> int:
    pairs = labels if sequence is None else pd.MultiIndex.from_arrays([sequence, labels])
    return int(pairs.duplicated().sum())


def join_calendar_columns(frame: pd.DataFrame) -> tuple[pd.Index, list[Hashable]] | None:
    """The times that a year column spells with a quarter, month, or month and day; and the columns used."""
    names = {plain_name(name): name for name in frame}
    for unit, parts, separator in [
        ("date", ["year", "month", "day"], "-"),
        ("month", ["year", "month"], "-"),
        ("quarter", ["year", "quarter"], "q"),
    ]:
        used = [names[part] for part in parts if part in names]
        if len(used) == len(parts) and frame[used].notna().all(axis=None):
            year, *rest = (frame[name].astype(str).str.replace(r"^[qQ]|\.0$", "", regex=True) for name in used)
            joined = pd.Index(year.str.cat(rest, sep=separator), name=unit)
            if holds_dates(joined):
                return joined, used
    return None


def parse_times(labels: pd.Index) -> pd.Index:
    """The labels as numbers, dates, periods or durations."""
    if labels.hasnans:
        raise ValueError(
            f"{_subject(labels)} is missing in row {labels.isna().argmax()} (counting from 0). "
            "Fill it in or remove the row."
        )
    if isinstance(labels, pd.CategoricalIndex):
        labels = labels.astype(labels.categories.dtype)
    labels = plain_index(labels)
    if labels.dtype.kind in "mM" or isinstance(labels, pd.PeriodIndex):
        return labels
    if labels.dtype.kind in "iuf":
        return _from_numbers(labels)
    codes, distinct = labels.factorize()  # a panel repeats its times, so read each only once
    text = pd.Series(distinct.astype(str)).str.strip().str.lower()
    if holds_dates(labels):
        times = pd.Index(_from_text(text, _subject(labels))).take(codes)
    else:
        times = pd.Index(pd.to_numeric(text.astype(object), errors="coerce")).take(codes)
    _refuse_unread(labels, times.isna())
    return parse_times(times.rename(labels.name))


def _subject(labels: pd.Index) -> str:
    return "The time" if labels.name is None else f"The time {labels.name!r}"


def _refuse_unread(labels: pd.Index, unread: np.ndarray) -> None:
    if unread.any():
        row = unread.argmax()
        raise ValueError(
            f"{_subject(labels)} holds '{labels[row]}' in row {row} (counting from 0), which cannot be read "
            "as a time. Write all times alike, as in 7, 2024-01-31, 2024-01 or 2024Q1, or remove the row."
        )


def _from_numbers(labels: pd.Index) -> pd.Index:
    numbers = labels.to_numpy(float)
    _refuse_unread(labels, ~(np.abs(numbers) < 2.0**62))
    if (numbers % 1 != 0).any():
        return pd.Index(numbers, name=labels.name)
    whole = labels if labels.dtype == np.int64 else labels.astype(np.int64)
    # Read as a number, 20240131 would be followed by 69 skipped periods.
    for digits, spelling in [(10_000, "%Y%m%d"), (100, "%Y%m")]:
        if plain_name(labels.name) != "t" and 1600 * digits < numbers.min() <= numbers.max() < 2200 * digits:
            dates = pd.to_datetime(whole.astype(str), format=spelling, errors="coerce")
            if not dates.hasnans:
                return dates if digits == 10_000 else dates.to_period("M")
    return whole


def _from_text(text: pd.Series, subject: str) -> pd.Series:
    """Dates in the spelling that most of the lower-case `text` has; NaT for the others."""

    def mostly(pattern: str) -> bool:
        return bool(text.str.fullmatch(pattern).mean() >= 0.5)

    def only(pattern: str) -> pd.Series:
        return text.where(text.str.fullmatch(pattern))

    if mostly(_QUARTER):
        parts = text.str.extract(f"^(?:{_QUARTER})$")
        year, quarter = parts[0].fillna(parts[3]), parts[1].fillna(parts[2])
        return _dates(year + "-" + quarter.map({"1": "01", "2": "04", "3": "07", "4": "10"})).dt.to_period("Q")
    if mostly(_YEAR_MONTH):
        return _dates(only(_YEAR_MONTH).str.replace(r"^(\d{4})m(\d)", r"\1-\2", regex=True)).dt.to_period("M")
    if mostly(_WEEK):
        mondays = only(_WEEK).str.replace(_WEEK, r"\1 \2 1", regex=True)
        return pd.to_datetime(mondays, format="%G %V %u", errors="coerce").dt.to_period("W")
    if mostly(_CLOCK):
        return pd.to_timedelta(only(_CLOCK).str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True))
    text = only(DATE)
    if (short := text.notna() & ~text.str.contains(r"(?:^|[^\d+:])\d{4}", na=False)).any():
        raise ValueError(
            f"{subject} holds '{text[short].iloc[0]}', whose two-digit year is ambiguous. Write dates as in 2024-01-31."
        )
    return _dates(_year_first(text, subject))


def _year_first(text: pd.Series, subject: str) -> pd.Series:
    """Respell 31/01/2024 and 01/31/2024 as 2024-01-31, in one way for the whole column."""
    pattern = rf"^(?:[a-z]+,? )?{_YEAR_LAST}"
    parts = text.str.extract(pattern).dropna().astype(int)
    if parts.empty:
        return text
    # Nobody writes the month first with dots.
    day_first = (parts[0] > 12).any() or text[parts.index].str.contains(r"^\D*\d+\.").all()
    if not day_first and (parts[1] <= 12).all() and (unclear := parts[0] != parts[1]).any():
        raise ValueError(
            f"{subject} holds '{text[unclear.idxmax()]}', which is ambiguous: the day or the month could "
            "come first. Write dates as in 2024-01-31."
        )
    impossible = parts.index[parts[1 if day_first else 0] > 12]
    respelled = text.str.replace(pattern, r"\3-\2-\1" if day_first else r"\3-\1-\2", regex=True)
    return respelled.mask(text.index.isin(impossible))


def _dates(text: pd.Series) -> pd.Series:
    text = text.str.upper()
    # Offsets from UTC change with the seasons, and one column has one zone.
    utc = bool(text.str.contains(r":\d\d.*(?:Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?)$", na=False).any())
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=utc)
    if dates.isna().any():
        dates = pd.to_datetime(text, format="mixed", errors="coerce", utc=utc)
    return dates
