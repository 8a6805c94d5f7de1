"""Times that start again, as a clock's do at midnight, and that sorting would scramble."""

import numpy as np
import pandas as pd

from seqppl.data.labels import time_subject

_DAY = np.timedelta64(1, "D")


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


def refuse_restart(times: pd.Index, sequence: np.ndarray) -> None:
    """Months 11, 12, 1, 2 are more likely in order than shuffled, and sorting would scramble them."""
    if times.dtype.kind not in "iuf":
        return
    order = np.argsort(sequence, kind="stable")
    for rows in (order, order[::-1]):
        values, starts = times.to_numpy(float)[rows], np.diff(sequence[rows], prepend=-1) != 0
        falls, own = np.flatnonzero((np.diff(values, prepend=0) < 0) & ~starts), starts.cumsum() - 1
        ends_lower = values[np.append(starts[1:], True)] < values[starts]
        restarts = falls[(values[falls] <= 1) & ((np.bincount(own) > 3) & ends_lower)[own[falls]]]
        if len(restarts) and len(np.unique(own[falls])) == len(falls):
            raise _starts_again(times, rows[restarts[0]])


def refuse_scrambling(times: pd.Index, sequence: np.ndarray, order: np.ndarray, steps: np.ndarray) -> None:
    """Refuse to sort rows that come in even runs, as a code's or a clock's do, if that opens a gap between runs.

    `times` are as given. `order` sorts them, and `steps` then lead from each to the next.
    """
    if times.dtype.kind not in "iufm" or steps.max() <= 2:
        return
    given = np.argsort(sequence, kind="stable")
    if not ((steps[1:] > 2) & (np.abs(np.diff(np.argsort(given)[order])) != 1)).any():
        return
    within = np.diff(sequence[given]) == 0
    gaps = np.diff(times.asi8[given] if times.dtype.kind == "m" else times.to_numpy(float)[given])[within]
    usual = np.quantile(gaps, 0.5, method="lower")
    even = np.isclose(gaps, usual, rtol=1e-3, atol=0).sum()
    if even >= 4 and even > 0.6 * len(gaps):
        raise _starts_again(times, given[1:][within][(np.sign(gaps) != np.sign(usual)).argmax()])


def _starts_again(times: pd.Index, row: int) -> ValueError:
    return ValueError(
        f"{time_subject(times)} starts again in row {row} (counting from 0), so the order is ambiguous. Write dates "
        "as in 2024-01-31, sort the rows by it if that is their order, or drop it to keep them as they are."
    )
