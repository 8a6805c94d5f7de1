"""Times that are written as numbers but are not counts: 202401, 2024.01, 2024013109, 0930.

The usual codes that hold a whole year are decoded. Any other shows itself by its carries, and is refused.
"""

import numpy as np
import pandas as pd

from seqppl.data.labels import time_subject

_YEARS = (1600, 2100)
# Week 1 is the week, beginning on this weekday, that holds this day of January: ISO, the CDC's, strftime's %W and %U.
_WEEK_CALENDARS = (("Mon", 4, "W-SUN"), ("Sun", 4, "W-SAT"), ("Mon", 7, "W-SUN"), ("Sun", 7, "W-SAT"))
# Where a field of a calendar or a clock ends, or may seem to for a weekend: months, hours, days, weeks, minutes.
_FIELD_ENDS = (12, 13, 24, 28, 29, 30, 31, 52, 53, 60)
_DAY = np.timedelta64(1, "D")


def decoded(numbers: np.ndarray, name: str) -> pd.Index | None:
    """The dates or periods that these numbers spell, if they plainly do. `name` may tell weeks from months."""
    if name == "t" or not len(numbers):
        return None
    if name in ("date", "datetime") and _are_serial_dates(numbers):
        return pd.DatetimeIndex(np.datetime64("1899-12-30") + np.rint(86_400 * numbers).astype("m8[s]"))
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


def _are_serial_dates(numbers: np.ndarray) -> bool:
    """Whether these are a spreadsheet's counts of days that end between 1980 and 2050, and not YYMMDD."""
    month, day = numbers // 100 % 100, numbers % 100
    could_be_coded = ((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all()
    return bool(numbers.min() > 366 and 29_221 <= numbers.max() < 55_153 and not could_be_coded)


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
    if "week" in name or (last >= 50 and np.count_nonzero(np.diff(np.unique(part)) == 1) > 2):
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
    """By the first calendar that has each of these weeks, and puts no week of its own at the turn of a year."""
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
        zeroth = starts[week == 0]
        skips_to_zeroth = ~np.isin(zeroth - 7 * _DAY, starts) & np.isin(zeroth - 14 * _DAY, starts)
        if exists.all() and not skips_53rd.any() and not skips_to_zeroth.any():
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
    if len(np.unique(high[rows])) > 1:
        return bool(np.median(low[rows]) <= 4 * step or np.ptp(low[rows]) == 0)
    # One jump may be chance, unless it comes just where a field of a calendar ends, or skips most of the range.
    if base == 10:
        return bool(low.max() == 4 and low.min() == 1 and high.min() > 0)
    place = base // 100  # of the two leading digits
    last = low[rows - 1].max()
    ends = {last // place, last // place + 1, (last + step) // place}
    if not ends.isdisjoint(_FIELD_ENDS) and np.median(low[rows]) < max(5 * place, 2 * step):
        return True
    return bool(np.median(low[rows]) <= 4 * step and high.min() > 0 and low.max() < 0.37 * base)
