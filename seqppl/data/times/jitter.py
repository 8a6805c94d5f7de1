"""Times that are nearly regular, as a logger's are when it wakes a second or two late."""

import numpy as np
import pandas as pd

from seqppl.data.times.spacing import in_zone

_SHARE = 0.05  # of a step; of a day, it covers the hour by which a change of the clock moves a time in UTC
_SECONDS = 2
_ROUND_SECONDS = (86_400, 3600, 900, 60, 10, 1, 0.1, 0.01, 0.001)


def on_grid(times: pd.Index, starts: np.ndarray) -> pd.Index | None:
    """Sorted times moved onto a regular grid, if no gap misses a whole number of steps by more than a little."""
    if times.dtype.kind == "i":
        ticks = _snapped(times.to_numpy(), starts, [1], 0, np.inf)
        return None if ticks is None else pd.Index(ticks, name=times.name)
    if times.dtype.kind not in "mM":
        return None
    second = np.timedelta64(1, "s") / np.timedelta64(1, times.unit)
    units = [round(seconds * second) for seconds in _ROUND_SECONDS if seconds * second >= 1]
    zoned = getattr(times, "tz", None) is not None
    # Days are counted on the local clock, and shorter steps in elapsed time.
    daily = np.median(np.diff(times.asi8)[~starts[1:]]) > units[0] / 2
    plain = times if not zoned else times.tz_localize(None) if daily else times.tz_convert(None)
    ticks = _snapped(plain.asi8, starts, units, _SECONDS * second, units[0])
    if ticks is None:
        return None
    grid = pd.Index(ticks.astype(plain.dtype), name=times.name)
    return grid if not zoned else in_zone(grid, times) if daily else grid.tz_localize("UTC").tz_convert(times.tz)


def _snapped(
    ticks: np.ndarray, starts: np.ndarray, units: list[int], slack: float, max_step: float
) -> np.ndarray | None:
    """`units` are round amounts, largest first. Past `max_step`, a step is left to the calendars."""
    gaps = np.diff(ticks)[~starts[1:]]
    guess = np.quantile(gaps, 0.25, method="lower")
    mean = min(gaps[np.abs(gaps / guess - 1) < 0.5].mean(), max_step)
    tolerance = max(_SHARE * mean, min(slack, mean / 4))

    def rounded(amounts: np.ndarray) -> np.ndarray:
        result = amounts
        for unit in (unit for unit in reversed(units) if unit <= mean + tolerance):
            nearest = (amounts + unit // 2) // unit * unit
            result = np.where(np.abs(nearest - amounts) <= tolerance, nearest, result)
        return result

    sequence = starts.cumsum() - 1
    # A loop that sleeps between readings drifts from the round step, and keeps to its mean one.
    for step, drift in [(int(rounded(np.array(round(mean)))), 2 * tolerance), (round(mean), np.inf)]:
        whole = np.zeros(len(ticks), np.int64)
        whole[~starts] = np.rint(gaps / step)
        offsets = (whole.cumsum() - whole.cumsum()[starts][sequence]) * step
        close = (whole[~starts] > 0) & (np.abs(gaps - whole[~starts] * step) <= tolerance)
        if close.all() and np.abs(ticks - ticks[starts][sequence] - offsets).max() <= drift:
            return rounded(ticks[starts])[sequence] + offsets
    return None
