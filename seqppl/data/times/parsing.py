"""Recognising a time column, and reading times as people spell them."""

import datetime
import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from seqppl.data.column_types import plain_index
from seqppl.data.labels import time_subject
from seqppl.data.times import codes as time_codes
from seqppl.data.times.spacing import Spacing, find_spacing, in_zone

_ALWAYS_TIME = {"t", "year", "yr", "date", "datetime", "timestamp", "timestep", "timeperiod"}
_ALWAYS_TIME |= {"yearmonth", "yearquarter", "yearweek", "yyyymm", "yyyymmdd", "yyyymmddhh"}
CYCLES = {"quarter", "month", "week", "day", "hour"}
# The other names may mean a place in a cycle (the month of the year) or a measurement (a reaction time).
TIME_NAMES = _ALWAYS_TIME | CYCLES | {"time", "period"}

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_QUARTER = r"(\d{4})[-/ ]?q([1-4])|q([1-4])[-/ ]*(\d{4})"
_YEAR_MONTH = rf"\d{{4}}[-/m]\d\d?|\d\d?[-/]\d{{4}}|{_MONTH}[-/ ,]*\d{{4}}|\d{{4}}[-/ ]{_MONTH}"
_YEAR_LAST = r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4})"
_WEEK = r"(\d{4})[-/ ]?w(\d\d?)"
_CLOCK = r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?(?: ?([ap])\.?m\.?)?"
_OFFSET = r"(:\d\d(?:\.\d+)?(?: ?[AP]M)?) ?(?:Z|UTC|GMT|[+-]\d\d:?(?:\d\d)?)$"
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
    return labels.dtype.kind == "M" or isinstance(labels, pd.PeriodIndex) or _mostly_spells(labels, DATE)


def holds_clock(labels: pd.Index) -> bool:
    """Whether these are times of day. As durations they must be named so, since most durations are measurements."""
    if labels.dtype.kind == "m":
        return "time" in plain_name(labels.name) and labels.max() <= pd.Timedelta(days=1)
    return _mostly_spells(labels, _CLOCK)


def _mostly_spells(labels: pd.Index, pattern: str) -> bool:
    if labels.dtype.kind != "O":
        return False
    sample = [str(label).strip().lower() for label in labels.dropna()[:100]]
    return 2 * sum(re.fullmatch(pattern, label) is not None for label in sample) > len(sample)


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


def repeats(labels: pd.Index, sequence: np.ndarray | None) -> int:
    pairs = labels if sequence is None else pd.MultiIndex.from_arrays([sequence, labels])
    return int(pairs.duplicated().sum())


def parse_times(labels: pd.Index, like: pd.Index | None = None) -> pd.Index:
    """The labels as numbers, dates, periods or durations; in the zone, or the weeks, of times read before."""
    if labels.hasnans:
        raise ValueError(
            f"{time_subject(labels)} is missing in row {labels.isna().argmax()} (counting from 0). "
            "Fill it in or remove the row."
        )
    if isinstance(labels, pd.CategoricalIndex):
        labels = labels.astype(labels.categories.dtype)
    labels = plain_index(labels)
    if labels.dtype.kind == "M" and like is not None and like.dtype.kind == "M":
        if labels.tz is not None and like.tz is not None:
            return labels.tz_convert(like.tz)
        return in_zone(labels.tz_localize(None), like)
    if labels.dtype.kind in "mM" or isinstance(labels, pd.PeriodIndex):
        return labels
    name = "week" if isinstance(like, pd.PeriodIndex) and like.freqstr[0] == "W" else plain_name(labels.name)
    if labels.dtype.kind in "iuf":
        return _from_numbers(labels, name)
    codes, distinct = labels.factorize()  # a panel repeats its times, so read each only once
    text = pd.Series(distinct.astype(str)).str.strip().str.lower()
    if holds_dates(labels):
        times = pd.Index(_from_text(text, time_subject(labels), name)).take(codes)
    else:
        times = pd.Index(pd.to_numeric(text.astype(object), errors="coerce")).take(codes)
    _refuse_unread(labels, times.isna())
    return parse_times(times.rename(labels.name), like)


def _refuse_unread(labels: pd.Index, unread: np.ndarray) -> None:
    if unread.any():
        row = unread.argmax()
        raise ValueError(
            f"{time_subject(labels)} holds '{labels[row]}' in row {row} (counting from 0), which cannot be read "
            "as a time. Write all times alike, as in 7, 2024-01-31, 2024-01 or 2024Q1, or remove the row."
        )


def _from_numbers(labels: pd.Index, name: str) -> pd.Index:
    numbers = labels.to_numpy(float)
    _refuse_unread(labels, ~(np.abs(numbers) < 2.0**62))
    if (times := time_codes.decoded(numbers, name)) is not None:
        return times.rename(labels.name)
    return labels if labels.dtype == np.int64 or (numbers % 1 != 0).any() else labels.astype(np.int64)


def _from_text(text: pd.Series, subject: str, name: str) -> pd.Series:
    """Dates in the spelling that most of the lower-case `text` has; NaT for the others."""

    def mostly(pattern: str) -> bool:
        return bool(text.str.fullmatch(pattern).mean() >= 0.5)

    def only(pattern: str) -> pd.Series:
        return text.where(text.str.fullmatch(pattern))

    if mostly(_QUARTER):
        parts = text.str.extract(f"^(?:{_QUARTER})$")
        year, quarter = parts[0].fillna(parts[3]), parts[1].fillna(parts[2])
        return _dates(year + "-" + quarter.map({"1": "01", "2": "04", "3": "07", "4": "10"})).dt.to_period("Q")
    if mostly(_WEEK):
        return _of_year(text.str.extract(f"^{_WEEK}$"), "week", subject)
    if mostly(_YEAR_MONTH):
        parts = text.str.extract(r"^(\d{4})[-/](\d\d?)$")
        if parts.notna().all(axis=None) and _may_not_be_months(parts[1], name):
            return _of_year(parts, name, subject)
        return _dates(only(_YEAR_MONTH).str.replace(r"^(\d{4})m(\d)", r"\1-\2", regex=True)).dt.to_period("M")
    if mostly(_CLOCK):
        parts = text.str.extract(f"^{_CLOCK}$")
        hour, minute, second = (parts[k].astype(float) for k in range(3))
        hour = hour.where(parts[3].isna(), hour % 12 + 12 * (parts[3] == "p"))
        return pd.to_timedelta((1e6 * (3600 * hour + 60 * minute + second.fillna(0))).round(), "us")
    text = only(DATE)
    if (short := text.notna() & ~text.str.contains(r"(?:^|[^\d+:])\d{4}", na=False)).any():
        raise ValueError(
            f"{subject} holds '{text[short].iloc[0]}', whose two-digit year is ambiguous. Write dates as in 2024-01-31."
        )
    return _day_or_month_first(text, subject)


def _may_not_be_months(parts: pd.Series, name: str) -> bool:
    """Whether 2024-05 and its like could be weeks or quarters. One part past 12 is only a mistake."""
    numbers = parts.astype(int)
    unpadded_quarters = numbers.max() <= 4 and (parts.str.len() == 1).all()
    return "week" in name or "quarter" in name or numbers[numbers > 12].nunique() > 1 or unpadded_quarters


def _of_year(parts: pd.DataFrame, name: str, subject: str) -> pd.Series:
    read = parts.dropna().astype(int)
    times = time_codes.of_year(read[0].to_numpy(), read[1].to_numpy(), int(parts[1].str.len().max()), name)
    if times is None:
        raise ValueError(
            f"{subject} divides years into parts {read[1].min()} to {read[1].max()}, which fit no one calendar. "
            "Write times as in 2024-01-31, 2024-01, 2024Q1 or 2024-W05."
        )
    return pd.Series(times, read.index).reindex(parts.index)


def _day_or_month_first(text: pd.Series, subject: str) -> pd.Series:
    """Dates, with 01/02/2024 read in one way for the whole column."""
    pattern = rf"^(?:[a-z]+,? )?{_YEAR_LAST}"
    parts = text.str.extract(pattern).dropna().astype(int)
    if parts.empty:
        return _dates(text)

    def reading(day_first: bool) -> pd.Series:
        respelled = text.str.replace(pattern, r"\3-\2-\1" if day_first else r"\3-\1-\2", regex=True)
        return _dates(respelled.mask(text.index.isin(parts.index[parts[int(day_first)] > 12])))

    # Nobody writes the month first with dots.
    day_first = bool((parts[0] > 12).any() or text[parts.index].str.contains(r"^\D*\d+\.").all())
    if day_first or (parts[1] > 12).any() or not (unclear := parts[0] != parts[1]).any():
        return reading(day_first)
    # Monthly dates, read the wrong way, are the first twelve days of each January.
    worse, better = sorted(map(reading, (True, False)), key=_coverage)
    if _coverage(worse) < 0.5 and _coverage(better) >= 0.75:
        return better
    raise ValueError(
        f"{subject} holds '{text[unclear.idxmax()]}', which is ambiguous: the day or the month could "
        "come first. Write dates as in 2024-01-31."
    )


def _spacing_of(dates: pd.Series) -> Spacing:
    distinct = pd.DatetimeIndex(dates.dropna().unique()).sort_values()
    return find_spacing(distinct, np.arange(len(distinct)) == 0)


def _coverage(dates: pd.Series) -> float:
    """The share of the periods that have a date; 0 if the dates are irregular."""
    steps = _spacing_of(dates).steps if dates.notna().any() else np.zeros(1)
    return len(steps) / steps.sum() if steps.all() else 0.0


def _dates(text: pd.Series) -> pd.Series:
    text = text.str.upper()
    without_offset = text.str.replace(_OFFSET, r"\1", regex=True)
    local = _to_datetime(without_offset, utc=False)
    if without_offset.equals(text) or local.isna().all():
        return local
    instants = _to_datetime(text, utc=True)
    offsets = (local - instants.dt.tz_localize(None)).dropna().unique()
    if len(offsets) == 1:
        return instants.dt.tz_convert(datetime.timezone(offsets[0]))
    # The clock changes, by rules that the text does not name. Days keep to the local clock, and hours to UTC.
    on_local, on_utc = (np.count_nonzero(_spacing_of(dates).steps == 0) for dates in (local, instants))
    return local if on_local < on_utc and local.nunique() == instants.nunique() else instants


def _to_datetime(text: pd.Series, utc: bool) -> pd.Series:
    dates = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=utc)
    if dates.isna().any():
        dates = pd.to_datetime(text, format="mixed", errors="coerce", utc=utc)
    return dates
