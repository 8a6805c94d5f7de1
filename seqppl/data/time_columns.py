"""Finding the time among a table's columns, where it may be spread over several."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from seqppl.data.labels import listing
from seqppl.data.times import holds_clock, holds_dates, is_plainly_time, parse_times, plain_name, repeats

Found = tuple[pd.Index, list[Hashable]]  # times, and the columns that they have used up
_SYNONYMS = {"yr": "year", "isoyear": "year", "qtr": "quarter", "isoweek": "week", "epiweek": "week", "wk": "week"}


def detect_time(
    frame: pd.DataFrame, levels: list[pd.Index], sequence: np.ndarray | None
) -> tuple[pd.Index | None, list[Hashable]]:
    """The times, if the index or some columns plainly hold them, and the columns that are times."""
    columns = [labels for name in frame if is_plainly_time(labels := pd.Index(frame[name]), sequence)]
    spent = [labels.name for labels in columns]
    if joined := join_calendar(frame, sequence):
        columns = [*(labels for labels in columns if labels.name not in joined[1]), joined[0]]
        spent += joined[1]
    candidates = [level for level in levels if level.dtype.kind == "m" or is_plainly_time(level, sequence)] + columns
    if any(holds_dates(labels) and not holds_clock(labels) for labels in candidates):
        candidates = [labels for labels in candidates if not holds_clock(labels) and plain_name(labels.name) != "hour"]
    if not candidates:
        return None, spent
    times = min(candidates, key=lambda labels: (repeats(labels, sequence), not holds_dates(labels)))
    if repeats(times, sequence) and (joined := _join_clock(times, frame)):
        times, spent = joined[0], spent + joined[1]
    return times, list(dict.fromkeys(spent))


def complete_time(times: pd.Index, frame: pd.DataFrame, sequence: np.ndarray | None, clock: bool = False) -> Found:
    """A named time, with the columns that complete it: the year of a month, or the clock time of a repeated date."""
    name, spent = times.name, []
    joined = join_calendar(pd.concat([pd.DataFrame({name: times}), frame.reset_index(drop=True)], axis=1), sequence)
    if joined and name in joined[1] and (plain_name(name) != "year" or repeats(times, sequence)):
        times, spent = joined[0], [other for other in joined[1] if other != name]
    if (clock or repeats(times, sequence)) and (joined := _join_clock(times, frame)):
        times, spent = joined[0], spent + joined[1]
    return times, spent


def join_all(frame: pd.DataFrame) -> pd.Index | None:
    """The one time that all these columns spell together."""
    times, used = join_calendar(frame, None) or (None, [])
    dated = [labels for name in frame if holds_dates(labels := pd.Index(frame[name])) and not holds_clock(labels)]
    if times is None and dated:
        times, used = dated[0], [dated[0].name]
    if times is not None and (joined := _join_clock(times, frame)):
        times, used = joined[0], used + joined[1]
    return times if len(used) == frame.shape[1] else None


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
    named = [label for label in table if plain_name(label) == plain_name(name)]
    levels = [table.index.get_level_values(name)] if name is not None and name in table.index.names else []
    if isinstance(table.index, pd.DatetimeIndex | pd.PeriodIndex):
        levels = [table.index]
    dated = like.dtype.kind == "M" or isinstance(like, pd.PeriodIndex)
    times, others = pd.Index(table[named[0]]) if named else next(iter(levels), None), table.drop(columns=named)
    if times is None and dated:
        times = (join_calendar(table, None) or [None])[0]
    if times is None:
        return None
    if dated:
        times = complete_time(times, others, None, clock=like.dtype.kind == "M" and (like != like.normalize()).any())[0]
    times = parse_times(times, like)
    # Months 1 to 12 without their year are a covariate, and say nothing of the order.
    return None if dated and times.dtype.kind in "iuf" else times


def _by_role(frame: pd.DataFrame) -> dict[str, Hashable]:
    return {_SYNONYMS.get(plain_name(name), plain_name(name)): name for name in frame}


def join_calendar(frame: pd.DataFrame, sequence: np.ndarray | None) -> Found | None:
    """The times that a year column spells with a month and day, a month, a quarter or a week."""
    names = _by_role(frame)
    found = []
    for unit, parts, separator, most in [
        ("date", ["year", "month", "day"], "-", 31),
        ("month", ["year", "month"], "-", 12),
        ("quarter", ["year", "quarter"], "q", 4),
        ("week", ["year", "week"], "-w", 53),
    ]:
        used = [names[part] for part in parts if part in names]
        if len(used) == len(parts) and frame[used].notna().all(axis=None):
            year, *rest = (frame[name].astype(str).str.replace(r"^[qQwW]|\.0$", "", regex=True) for name in used)
            if not _counts_on(year, rest[-1], most):
                joined = pd.Index(year.str.cat(rest, sep=separator), name=unit)
                found += [(joined, used)] if holds_dates(joined) else []
    if not found:
        return None
    finest = min(found, key=lambda one: repeats(one[0], sequence))[0]
    return finest, list(dict.fromkeys(name for _, used in found for name in used))


def _counts_on(year: pd.Series, part: pd.Series, most: int) -> bool:
    """Whether these are the weeks or months of a study, say, which do not start again with the year."""
    numbers = pd.to_numeric(part.astype(object), errors="coerce")
    years = numbers.groupby(year.to_numpy())
    runs_on = (years.min() - years.max().shift()).iloc[1:] == 1
    return bool((numbers > most).mean() > 0.1 or (len(runs_on) and runs_on.all()))


def _join_clock(days: pd.Index, frame: pd.DataFrame) -> Found | None:
    """Dates with the times of day that the table has, as one column or as hours, minutes and seconds."""
    names = _by_role(frame)
    clocks = [name for name in frame if holds_clock(pd.Index(frame[name]))]
    parts = {
        unit: pd.to_numeric(frame[names[unit]].astype(object), errors="coerce").to_numpy(float)
        for unit in ("hour", "minute", "second")
        if unit in names
    }
    if not (clocks or "hour" in parts) or holds_clock(days):
        return None
    dates = parse_times(days)
    if dates.dtype.kind != "M" or (dates != dates.normalize()).any():
        return None
    if clocks:
        used = [names["time"] if names.get("time") in clocks else clocks[0]]
        clock = parse_times(pd.Index(frame[used[0]]))
    else:
        used = [names[unit] for unit in parts]
        first, *rest = (pd.to_timedelta(amounts, unit) for unit, amounts in parts.items())
        clock = sum(rest, first)
    return (dates + clock).rename(days.name), used
