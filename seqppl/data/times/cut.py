"""Which rows come at or after a given time."""

from typing import Any

import numpy as np
import pandas as pd

from seqppl.data.labels import positions
from seqppl.data.sequences import Sequences
from seqppl.data.times.parsing import parse_times


def _is_year(start: int, times: pd.Index) -> bool:
    """Whether the times are dates that reach into this year."""
    dated = times.dtype.kind == "M" or isinstance(times, pd.PeriodIndex)
    return dated and times.min().year <= start <= times.max().year


def _is_position(start: int, times: pd.Index, longest: int) -> bool:
    # Where the times are numbers, such as years, no number is both a time and a position.
    return times.dtype.kind not in "iuf" or bool(0 <= start < longest <= times.min())


def _like(start: Any, times: pd.Index) -> Any:
    """`start` as a time of the same kind as these."""
    if isinstance(times, pd.PeriodIndex):
        given = pd.Period(start) if isinstance(start, str) else start
        return pd.Period(given.start_time if isinstance(given, pd.Period) else pd.Timestamp(given), times.freq)
    if times.dtype.kind == "M":
        moment = start.start_time if isinstance(start, pd.Period) else pd.Timestamp(start)
        return parse_times(pd.DatetimeIndex([moment]), times)[0]
    return pd.Timedelta(start) if times.dtype.kind == "m" else float(start)


def from_time(data: Sequences, start: Any, argument: str) -> np.ndarray:
    """A mask of the rows from `start` on. That is a time or, if it cannot be one, a number of rows of each sequence."""
    times, places = data.index.get_level_values(-1), positions(data.lengths)
    if isinstance(start, int | np.integer) and not isinstance(start, bool):
        if _is_year(int(start), times):
            if start < max(data.lengths):
                raise ValueError(
                    f"{argument}={start} may be a year or a position. Give a date: "
                    f'"{start:04d}-01-01" for the year, or "{times[places == start][0]}" for that position.'
                )
            start = f"{start:04d}"
        elif _is_position(int(start), times, max(data.lengths)):
            return places >= start
    unreadable = ValueError(
        f"{argument} must be a time such as {times[len(times) // 2]}, or a position; got {start!r}."
    )
    if isinstance(start, bool) or not pd.api.types.is_scalar(start) or pd.isna(start):
        raise unreadable
    ordered = times.dtype.kind in "iufmM" or isinstance(times, pd.PeriodIndex)
    if isinstance(start, float) and times.dtype.kind not in "iuf":
        raise unreadable
    try:
        later = np.asarray(times >= _like(start, times) if ordered else times == start)
    except (TypeError, ValueError):
        raise unreadable from None
    # Labels that are not times follow the order of the rows.
    return pd.Series(later).groupby(data.starts.cumsum()).cummax().to_numpy()
