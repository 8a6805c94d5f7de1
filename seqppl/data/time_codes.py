"""Times that are written as numbers but are not counts: 202401, 2024.01, 2024013109, or hours that start again.

The usual codes that hold a whole year are decoded. Any other shows itself by its carries, and is refused.
"""

import numpy as np
import pandas as pd

from seqppl.data.labels import time_subject

_YEARS = (1600, 2100)
# Week 1 is the week, beginning on this weekday, that holds this day of January: ISO, the CDC's, strftime's %W and %U.
_WEEK_CALENDARS = (("Mon", 4, "W-SUN"), ("Sun", 4, "W-SAT"), ("Mon", 7, "W-SUN"), ("Sun", 7, "W-SAT"))
# How many places a field of a calendar or a clock can have.
_RADICES = (12, 13, 24, 28, 29, 30, 31, 52, 53, 60, 365, 366)
_DAY = np.timedelta64(1, "D")


def decoded(numbers: np.ndarray, name: str) -> pd.Index | None:
    """The dates or periods that these numbers spell, if they plainly do. `name` may tell weeks from months."""
    if name == "t" or not len(numbers):
        return None
    fractional = (numbers % 1 != 0).any()
    for digits in (1, 2) if fractional else (1, 2, 3, 4, 6, 8, 10):
        scaled = numbers * 10**digits if fractional else numbers
        codes = np.rint(scaled).astype(np.int64)
        year, part = np.divmod(codes, 10**digits)
        if not (_YEARS[0] <= year.min() <= year.max() <= _YEARS[1] and np.allclose(scaled, codes, rtol=1e-12)):
            continue
        if digits > 3:
            return _dates(codes, digits)
        # Within one year these forms may as well be counts or fractions, and are spaced rightly as such.
        if np.ptp(year) == 0 and (fractional or digits != 2):
            return None
        return of_year(year, part, digits, name)
    return None


def _dates(codes: np.ndarray, digits: int) -> pd.Index | None:
    """From YYYYMMDD, which hours, minutes and seconds may follow. Some sources count hours from 1 to 24."""
    day, clock = np.divmod(codes, 10 ** (digits - 4))
    clock = clock * 10 ** (10 - digits)
    hour, minute, second = clock // 10_000, clock // 100 % 100, clock % 100
    dates = pd.to_datetime(pd.Index(day).astype(str), format="%Y%m%d", errors="coerce")
    if dates.hasnans or clock.max() > 240_000 or max(minute.max(), second.max()) > 59:
        return None
    return dates + (3600 * hour + 60 * minute + second).astype("m8[s]")


def of_year(year: np.ndarray, part: np.ndarray, digits: int, name: str) -> pd.Index | None:
    """Quarters, months, weeks or days of the year; None where the parts could be another division of it."""
    first, last, turns = part.min(), part.max(), np.ptp(year) > 0
    if digits == 3:
        dates = _new_year(year) + (part - 1) * _DAY
        return pd.DatetimeIndex(dates) if first >= 1 and (dates < _new_year(year + 1)).all() else None
    if "week" in name or (last >= 50 and len(np.unique(part)) > 4):
        return _weeks(year, part)
    if first < 1 or (first == last and len(np.unique(year)) > 2):
        return None
    if last <= 4 and ("quarter" in name or (turns and last == 4 and "month" not in name and digits == 1)):
        return pd.PeriodIndex.from_ordinals(4 * (year - 1970) + part - 1, freq="Q")
    # Year after year of 01 to 04 is more likely quarters than months, and 01 to 06 may be pairs of months.
    if last <= 12 and ("month" in name or not turns or (digits == 2 and last > 6)):
        return pd.PeriodIndex.from_ordinals(12 * (year - 1970) + part - 1, freq="M")
    return None


def _new_year(year: np.ndarray) -> np.ndarray:
    return (year - 1970).astype("M8[Y]").astype("M8[D]")


def _weeks(year: np.ndarray, week: np.ndarray) -> pd.Index | None:
    """By the first calendar that has each of these weeks, and puts no 53rd between a 52nd and a first."""
    if week.max() > 53:
        return None
    for weekday, day, frequency in _WEEK_CALENDARS:
        first, following = (
            np.busday_offset(_new_year(own) + (day - 1) * _DAY, 0, "backward", weekmask=weekday)
            for own in (year, year + 1)
        )
        starts = first + 7 * (week - 1) * _DAY
        exists = (starts < following) & ((week > 0) | ((day == 7) & (first > _new_year(year))))
        next_week = starts[week == 52] + 7 * _DAY
        skips_53rd = ~np.isin(next_week, starts) & np.isin(next_week + 7 * _DAY, starts[week == 1])
        if exists.all() and not skips_53rd.any():
            return pd.DatetimeIndex(starts).to_period(frequency)
    # Years of 52 weeks each follow no calendar, so they are labelled as R labels them.
    return pd.Index(year + (week - 1) / 52) if week.min() >= 1 and week.max() == 52 else None


def refuse_carries(times: pd.Index, starts: np.ndarray, steps: np.ndarray, step: float) -> None:
    """Refuse sorted numbers whose gaps are the carries of a code, as from 0959 to 1000, and not skipped periods."""
    if times.dtype.kind not in "iuf" or (steps == 1).all():
        return
    numbers = times.to_numpy(float)
    scale = next((10**k for k in range(7) if np.allclose(numbers * 10**k, np.rint(numbers * 10**k), 1e-13, 0)), None)
    if scale is None or not 0 <= numbers.min() <= numbers.max() * scale < 2**53:
        return
    codes = np.rint(numbers * scale).astype(np.int64)
    for digits in range(1, len(str(codes.max()))):
        high, low = np.divmod(codes, 10**digits)
        rows = np.flatnonzero((np.diff(high, prepend=0) != 0) & ~starts)
        if len(rows) and (steps[rows] != 1).all() and _are_carries(high, low, rows, 10**digits, round(step * scale)):
            before, after = times[rows[0] - 1], times[rows[0]]
            raise ValueError(
                f"{time_subject(times)} jumps from {before} to {after}, like a code whose last digits start again, "
                "so it is not clear whether periods were skipped. Write times as in 2024-01-31 09:30, 2024-01, "
                "2024Q1 or 2024-W05, or number the steps 1, 2, 3. If those periods are missing, give each a row "
                "without a value."
            )


def _are_carries(high: np.ndarray, low: np.ndarray, rows: np.ndarray, base: int, step: int) -> bool:
    """Whether the `low` digits leave a part of their range unused, and start again at each of these rows."""
    if np.ptp(low) + step > 0.75 * base or np.median(high[rows] - high[rows - 1]) > 1:
        return False
    from_the_start = np.median(low[rows]) <= 4 * step
    if len(np.unique(high[rows])) > 1:
        return bool(from_the_start or np.ptp(low[rows]) == 0)
    # One jump may be chance, unless it comes just where a field of a calendar ends, or skips most of the range.
    places = low.max() + (step if low.min() == 0 else 0)
    if base == 10:
        return bool(places == 4 and low.min() == 1 and high.min() > 0)
    return bool(from_the_start and (places in _RADICES or (high.min() > 0 and 3 * low.max() < base)))


def past_midnight(times: pd.Index, sequence: np.ndarray) -> pd.Index:
    """Times of day with a day added after midnight, where a sequence's rows show that they run on through it."""
    if not _is_clock(times):
        return times
    order = np.argsort(sequence, kind="stable")
    clock, later = times.to_numpy(), np.zeros(len(times), bool)
    for rows in (order, order[::-1]):
        own = pd.Series(clock[rows]).groupby(sequence[rows])
        gaps = own.diff()
        falls, rises = ((gaps * sign < pd.Timedelta(0)).groupby(sequence[rows]) for sign in (1, -1))
        onward = (gaps.isna() | (gaps % _DAY < pd.Timedelta(hours=12))).groupby(sequence[rows]).transform("all")
        once_round = (falls.transform("sum") == 1) & (own.transform("last") < own.transform("first"))
        # Read from the bottom, two rising times would pass for a night.
        later[rows] |= onward & once_round & (falls.cumsum() > 0) & ((rows is order) | rises.transform("any"))
    return times + later * _DAY


def _is_clock(times: pd.Index) -> bool:
    return times.dtype.kind == "m" and pd.Timedelta(0) <= times.min() <= times.max() < _DAY


def refuse_split_night(times: pd.Index, starts: np.ndarray, step: float) -> None:
    """Refuse sorted times of day that are unbroken at midnight, and broken for half a day elsewhere."""
    if not _is_clock(times):
        return
    clock, sequence = times.to_numpy(), starts.cumsum() - 1
    unbroken = clock[starts] + _DAY - clock[np.append(starts[1:], True)] <= np.timedelta64(int(step), times.unit)
    broken = (np.diff(clock, prepend=clock[0]) > np.timedelta64(12, "h")) & ~starts & unbroken[sequence]
    if broken.any():
        raise ValueError(
            f"{time_subject(times)} has nothing from {times[broken.argmax() - 1]} to {times[broken.argmax()]}, so it "
            "may run past midnight, and the order is ambiguous. Add the dates, or put the rows in order."
        )


def refuse_restart(times: pd.Index, sequence: np.ndarray, named_as_cycle: bool) -> None:
    """Months 11, 12, 1, 2 are more likely in order than shuffled, and sorting would scramble them.

    Under any other name, the numbers must end where a calendar's field does, and sorting them must open a gap.
    """
    if times.dtype.kind not in "iufm" or times.is_monotonic_increasing:
        return
    numbers = (times / pd.Timedelta(hours=1) if times.dtype.kind == "m" else times).to_numpy(float)
    order = np.argsort(sequence, kind="stable")
    for rows in (order, order[::-1]):
        values, starts = numbers[rows], np.diff(sequence[rows], prepend=-1) != 0
        gaps, own = np.where(starts, 0, np.diff(values, prepend=0)), starts.cumsum() - 1
        falls = np.flatnonzero(gaps < 0)
        if not (gaps > 0).any() or len(np.unique(own[falls])) < len(falls):
            continue
        step = np.median(gaps[gaps > 0])
        seam = (values[starts] - values[np.append(starts[1:], True)])[own[falls]]
        restarts = (np.bincount(own)[own[falls]] > 3) & (seam > 0) & (values[falls] <= max(1, step))
        if not named_as_cycle:
            cycle = values[falls - 1] + step - values[falls]
            ends = np.isclose(cycle[:, None], (*_RADICES, 1440, 2400, 86_400, 240_000)).any(1)
            restarts &= ends & (seam > 1.5 * step)
        if restarts.any():
            row = rows[falls[restarts.argmax()]]
            raise ValueError(
                f"{time_subject(times)} starts again in row {row} (counting from 0), so the order is ambiguous. "
                "Give full dates, sort the rows by it if that is their order, or drop it to keep them as they are."
            )
