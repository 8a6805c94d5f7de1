"""Finding the time among a table's columns, where it may be spread over several."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from seqppl.data.labels import listing
from seqppl.data.times.parsing import holds_clock, holds_dates, is_plainly_time, parse_times, plain_name, repeats

Found = tuple[pd.Index, list[Hashable]]  # times, and the columns that they have used up
_SYNONYMS = {"yr": "year", "isoyear": "year", "qtr": "quarter", "isoweek": "week", "epiweek": "week", "wk": "week"}


def detect_time(
    frame: pd.DataFrame, levels: list[pd.Index], sequence: np.ndarray | None
) -> tuple[pd.Index | None, list[Hashable]]:
    """The times, if the index or some columns plainly hold them, and the columns that are times."""
    columns = [labels for name in frame if is_plainly_time(labels := pd.Index(frame[name]), sequence)]
    spent = [labels.name for labels in columns]
    joined = join_calendar(frame, sequence)
    if joined and joined[0].name == "week" and (week := _by_role(frame)["week"]) in spent:
        joined = None if _suffices(pd.Index(frame[week]), joined[0], sequence) else joined
    if joined:
        columns = [*(labels for labels in columns if labels.name not in joined[1]), joined[0]]
        spent += joined[1]
    candidates = [level for level in levels if level.dtype.kind == "m" or is_plainly_time(level, sequence)] + columns
    if any(map(_holds_days, candidates)):
        candidates = [labels for labels in candidates if not holds_clock(labels) and plain_name(labels.name) != "hour"]
    if not candidates:
        return None, spent
    times = min(candidates, key=lambda labels: (repeats(labels, sequence), not holds_dates(labels)))
    times, clock = _with_clock(times, frame) if repeats(times, sequence) else (times, [])
    return times, list(dict.fromkeys(spent + clock))


def complete_time(times: pd.Index, frame: pd.DataFrame, sequence: np.ndarray | None) -> Found:
    """A named time, with the columns that complete it: the year of a month, or the clock time of a repeated date."""
    name, spent = times.name, []
    joined = join_calendar(pd.concat([pd.DataFrame({name: times}), frame.reset_index(drop=True)], axis=1), sequence)
    if joined and name in joined[1] and not _suffices(times, joined[0], sequence):
        times, spent = joined[0], [other for other in joined[1] if other != name]
    times, clock = _with_clock(times, frame) if repeats(times, sequence) else (times, [])
    return times, spent + clock


def _suffices(part: pd.Index, whole: pd.Index, sequence: np.ndarray | None) -> bool:
    """Whether one part orders the rows by itself, as the weeks of a study do whatever the year."""
    numbers = pd.to_numeric(part.astype(object), errors="coerce")
    if numbers.hasnans or repeats(part, sequence):
        return False
    try:
        dates = parse_times(whole)
    except ValueError:  # There is no week 60 or month 0.
        return True
    own = np.zeros(len(part)) if sequence is None else sequence
    return np.array_equal(np.lexsort((numbers, own)), np.lexsort((dates.factorize(sort=True)[0], own)))


def join_all(frame: pd.DataFrame) -> pd.Index | None:
    """The one time that all these columns spell together."""
    times, used = join_calendar(frame, None) or (None, [])
    dated = [labels for name in frame if _holds_days(labels := pd.Index(frame[name]))]
    if times is None and dated:
        times, used = dated[0], [dated[0].name]
    times, clock = (None, []) if times is None else _with_clock(times, frame)
    return times if len(used + clock) == frame.shape[1] else None


def require_joined(parts: list[pd.Index]) -> pd.Index:
    times = parts[0] if len(parts) == 1 else join_all(pd.DataFrame({part.name: part for part in parts}))
    if times is None:
        raise ValueError(
            f"The columns {listing(part.name for part in parts)} do not spell one time. Name a date and a time of "
            "day, or columns called year, with quarter, month, week, or month and day."
        )
    return times


def times_in(table: pd.DataFrame, name: Hashable, like: pd.Index) -> pd.Index | None:
    """The times of a further table, in the form of those `like` them; None if it has none of that kind."""
    dated = like.dtype.kind == "M" or isinstance(like, pd.PeriodIndex)
    named = [label for label in table if plain_name(label) == plain_name(name)]
    joined = join_calendar(table, None) if dated else None
    if joined and plain_name(name) == joined[0].name and set(named) <= set(joined[1]):
        times = joined[0]
    elif named:
        times = pd.Index(table[named[0]])
    elif name is not None and name in table.index.names:
        times = table.index.get_level_values(name)
    elif isinstance(table.index, pd.DatetimeIndex | pd.PeriodIndex):
        times = table.index
    else:
        return None
    if like.dtype.kind == "M" and (like != like.normalize()).any():
        times, _ = _with_clock(times, table)
    times = parse_times(times, like)
    # Months 1 to 12 without their year are a covariate, and say nothing of the order.
    return None if dated and times.dtype.kind in "iuf" else times


def _holds_days(labels: pd.Index) -> bool:
    return (holds_dates(labels) or plain_name(labels.name) == "date") and not holds_clock(labels)


def _by_role(frame: pd.DataFrame) -> dict[str, Hashable]:
    return {_SYNONYMS.get(plain_name(name), plain_name(name)): name for name in frame}


def join_calendar(frame: pd.DataFrame, sequence: np.ndarray | None) -> Found | None:
    """The times that a year column spells with a month and day, a month, a quarter or a week."""
    names = _by_role(frame)
    found = []
    for unit, parts, separator in [
        ("date", ["year", "month", "day"], "-"),
        ("month", ["year", "month"], "-"),
        ("quarter", ["year", "quarter"], "q"),
        ("week", ["year", "week"], "-w"),
    ]:
        used = [names[part] for part in parts if part in names]
        if len(used) == len(parts) and frame[used].notna().all(axis=None):
            year, *rest = (frame[name].astype(str).str.replace(r"^[qQwW]|\.0$", "", regex=True) for name in used)
            joined = pd.Index(year.str.cat(rest, sep=separator), name=unit)
            found += [(joined, used)] if holds_dates(joined) else []
    if not found:
        return None
    finest = min(found, key=lambda one: repeats(one[0], sequence))[0]
    return finest, list(dict.fromkeys(name for _, used in found for name in used))


def _with_clock(days: pd.Index, frame: pd.DataFrame) -> Found:
    """Dates with the times of day that the table may have, as one column or as hours, minutes and seconds."""
    names = _by_role(frame)
    clocks = [name for name in frame if holds_clock(pd.Index(frame[name]))]
    parts = {
        unit: pd.to_numeric(frame[names[unit]].astype(object), errors="coerce").to_numpy(float)
        for unit in ("hour", "minute", "second")
        if unit in names
    }
    if not (clocks or "hour" in parts) or holds_clock(days):
        return days, []
    dates = parse_times(days)
    if dates.dtype.kind != "M" or (dates != dates.normalize()).any():
        return days, []
    if clocks:
        used = [names["time"] if names.get("time") in clocks else clocks[0]]
        clock = parse_times(pd.Index(frame[used[0]]))
    else:
        used = [names[unit] for unit in parts]
        first, *rest = (pd.to_timedelta(amounts, unit) for unit, amounts in parts.items())
        clock = sum(rest, first)
    return (dates + clock).rename(days.name), used
