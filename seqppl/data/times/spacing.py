"""The regular spacing of times: finding it, filling skipped periods, and continuing it.

Times come sorted within sequences laid end to end; `starts` marks each sequence's first row.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from seqppl.data.labels import positions
from seqppl.data.limits import require_within_row_limit

# Fractional times are often rounded (1969.083, 1969.167), so they may miss by this share of a step.
_ROUNDING = 0.02
# Monday to Friday; and that week as another time zone shows it, which takes some weeks of data to tell from chance.
_WORKING_WEEKS = {"1111100": 0, "1111001": 21, "0111110": 21}


class Spacing(NamedTuple):
    steps: np.ndarray  # from the previous row; 1 at a start, 0 where that is no whole number of steps
    step: float
    shift: Callable[[pd.Index, np.ndarray], pd.Index]  # moves times on, in the unit of `step`

    def advance(self, times: pd.Index, steps: np.ndarray) -> pd.Index:
        return self.shift(times, steps * self.step)


def find_spacing(times: pd.Index, starts: np.ndarray) -> Spacing:
    """The spacing that leaves the fewest rows out of step; among equals, the most natural calendar."""
    if isinstance(times, pd.DatetimeIndex):
        return min(_calendars(times, starts), key=lambda spacing: np.count_nonzero(spacing.steps == 0))
    if isinstance(times, pd.PeriodIndex):
        step = np.gcd.reduce(_gaps(times.asi8, starts)) or 1
        return _spacing(times.asi8, starts, _shift_ticks, step)
    if isinstance(times, pd.TimedeltaIndex):
        return _spacing(times.asi8, starts, _shift_ticks)
    return _spacing(times.to_numpy(float if times.dtype.kind == "f" else np.int64), starts, _shift_numbers)


def fill_skipped(times: pd.Index, spacing: Spacing) -> tuple[pd.Index, np.ndarray]:
    """The times with skipped periods put in, and the row that each given time has among them."""
    widest = int(spacing.steps.argmax())
    require_within_row_limit(
        spacing.steps.sum(dtype=float),
        "With skipped periods filled in, the data has",
        f"The longest gap is from {times[widest - 1]} to {times[widest]}: check those times, or split there.",
    )
    rows = spacing.steps.cumsum() - 1
    if rows[-1] == len(times) - 1:
        return times, rows
    counts = np.append(spacing.steps[1:], 1)
    filled, ahead = times.repeat(counts), positions(counts)
    return filled.where(ahead == 0, spacing.advance(filled, ahead)).rename(times.name), rows


def following_times(times: pd.Index, starts: np.ndarray, steps: int) -> pd.Index:
    """The `steps` labels that follow each sequence, one sequence after another."""
    last = times[np.append(starts[1:], True)]
    ahead = np.tile(np.arange(1, steps + 1), len(last))
    if has_frequency(times) and len(last) == 1:
        return pd.date_range(last[0], periods=steps + 1, freq=times.freq, unit=times.unit)[1:]
    countable = isinstance(times, pd.PeriodIndex) or times.dtype.kind in "iuf"
    # One date alone does not say whether days, months or years follow.
    if (countable or (times.dtype.kind in "mM" and not starts.all())) and not times.hasnans:
        spacing = find_spacing(times, starts)
        if (spacing.steps == 1).all():
            return spacing.advance(last.repeat(steps), ahead)
    return pd.Index([f"+{step}" for step in ahead], dtype=object)


def has_frequency(times: pd.Index) -> bool:
    """Whether pandas vouches that these dates are regular and rising, on whatever calendar."""
    return isinstance(times, pd.DatetimeIndex) and times.freq is not None and times.freq.n > 0


def _gaps(ticks: np.ndarray, starts: np.ndarray) -> np.ndarray:
    return np.diff(ticks)[~starts[1:]]


def _spacing(ticks: np.ndarray, starts: np.ndarray, shift: Callable, step: float | None = None) -> Spacing:
    gaps = _gaps(ticks, starts)
    if step is None:
        # Not the smallest gap: one stray time would then pass as a finer grid that is mostly missing.
        forward = gaps[gaps > 0]
        step = np.quantile(forward, 0.25, method="lower") if len(forward) else 1
    if ticks.dtype.kind == "f":
        single = gaps[np.abs(gaps / step - 1) < 0.5]
        step = single.mean() if len(single) else step
        whole = np.rint(np.minimum(gaps / step, 2.0**62))
        fits = np.abs(gaps / step - whole) <= _ROUNDING * np.sqrt(np.abs(whole))
    else:
        whole, fits = gaps // step, gaps % step == 0
    steps = np.ones(len(ticks), dtype=np.int64)
    steps[~starts] = np.where(fits & (whole > 0), whole, 0)
    return Spacing(steps, step, shift)


def _calendars(times: pd.DatetimeIndex, starts: np.ndarray) -> Iterator[Spacing]:
    """The ways to count these dates, from months down to elapsed time."""
    local = times.tz_localize(None).to_numpy()
    days = local.astype("M8[D]")

    def on_calendar(ticks: np.ndarray, move: Callable, fits: np.ndarray | bool = True) -> Spacing:
        spacing = _spacing(ticks.astype(np.int64), starts, partial(_shift_days, move))
        same_hour = np.diff(local - days, prepend=np.timedelta64(0, "s")) == np.timedelta64(0, "s")
        spacing.steps[~(starts | (same_hour & fits))] = 0
        return spacing

    if len(days) > 1 and np.median(np.abs(np.diff(days).astype(int))) >= 26:
        months = days.astype("M8[M]")
        for move in (_month_end, _same_day, _last_business_day, _first_business_day):
            expected = move(np.roll(days, 1), (months - np.roll(months, 1)).astype(int))
            fits = (expected == days) & np.roll(move(days, np.array(0)) == days, 1)
            yield on_calendar(months, move, fits)
    for week, least_days in _WORKING_WEEKS.items():
        if np.is_busday(days, week).all() and np.ptp(days).astype(int) >= least_days:
            ticks = np.busday_count(days[0], days, week)
            business = on_calendar(ticks, partial(np.busday_offset, weekmask=week))
            if business.step == 1 and (_gaps(ticks, starts) != _gaps(days.astype(int), starts)).any():
                yield business
    yield on_calendar(days, lambda days, count: days + count.astype("m8[D]"))
    yield _spacing(times.asi8, starts, _shift_ticks)
    if times.tz is not None:
        yield _spacing(local.astype(np.int64), starts, _shift_local_ticks)


def _month_start(days: np.ndarray, months: np.ndarray) -> np.ndarray:
    return (days.astype("M8[M]") + np.asarray(months).astype("m8[M]")).astype("M8[D]")


def _month_end(days: np.ndarray, months: np.ndarray) -> np.ndarray:
    return _month_start(days, months + 1) - np.timedelta64(1, "D")


def _same_day(days: np.ndarray, months: np.ndarray) -> np.ndarray:
    return np.minimum(_month_start(days, months) + (days - days.astype("M8[M]")), _month_end(days, months))


def _last_business_day(days: np.ndarray, months: np.ndarray) -> np.ndarray:
    return np.busday_offset(_month_end(days, months), 0, roll="backward")


def _first_business_day(days: np.ndarray, months: np.ndarray) -> np.ndarray:
    return np.busday_offset(_month_start(days, months), 0, roll="forward")


def _shift_numbers(times: pd.Index, amounts: np.ndarray) -> pd.Index:
    if times.dtype.kind == "f":
        return pd.Index([float(f"{time:.15g}") for time in times.to_numpy(float) + amounts])  # 0.3, not 0.30..04
    return pd.Index(times.to_numpy(np.int64) + amounts)


def _shift_ticks(times: pd.Index, ticks: np.ndarray) -> pd.Index:
    if isinstance(times, pd.PeriodIndex):
        return pd.PeriodIndex.from_ordinals(times.asi8 + ticks, freq=times.freq)
    return times + ticks.astype(f"m8[{times.unit}]")


def _shift_local_ticks(times: pd.Index, ticks: np.ndarray) -> pd.Index:
    return in_zone(_shift_ticks(times.tz_localize(None), ticks), times)


def _shift_days(move: Callable, times: pd.Index, amounts: np.ndarray) -> pd.Index:
    local = times.tz_localize(None).to_numpy()
    days = local.astype("M8[D]")
    return in_zone(pd.DatetimeIndex(move(days, amounts) + (local - days)), times)


def in_zone(local: pd.Index, like: pd.Index) -> pd.Index:
    return local.tz_localize(like.tz, ambiguous=np.ones(len(local), dtype=bool), nonexistent="shift_forward")
