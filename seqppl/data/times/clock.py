"""Continuous time: times of any kind as numbers in one unit."""

import datetime
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from seqppl.data.labels import time_subject
from seqppl.data.times.parsing import parse_times
from seqppl.data.times.spacing import following_times

_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400, "week": 604_800}
UNITS = {name: pd.Timedelta(seconds=seconds) for name, seconds in _SECONDS.items()}
UNITS |= {"month": 365.25 / 12 * UNITS["day"], "year": 365.25 * UNITS["day"]}
DURATIONS = (datetime.timedelta, np.timedelta64)


def kind_of(times: pd.Index) -> str:
    if isinstance(times, pd.PeriodIndex):
        return f"periods of {times.freqstr}"
    return {"M": "dates", "m": "durations"}.get(times.dtype.kind, "numbers")


def _ticks(times: pd.Index) -> pd.Index:
    """Times that can be subtracted."""
    if isinstance(times, pd.PeriodIndex):
        return pd.Index(times.asi8)
    return times if getattr(times, "tz", None) is None else times.tz_convert(None)


class Clock(NamedTuple):
    """How the times of data in continuous time are counted. New data keeps that of the training data.

    Attributes:
        origin: the time that counts as 0.
        step: the median gap, which a forecast takes for a step.
        unit: that of every rate. Dates and durations are counted in it, and by default in days.
        held: the covariates that act only between rows, and so keep their last value where none is given.
    """

    origin: Any
    step: Any
    unit: str | None = None
    held: tuple[str, ...] = ()

    @classmethod
    def of(cls, times: pd.Index, starts: np.ndarray) -> "Clock":
        ticks = _ticks(times)
        gaps = (ticks[1:] - ticks[:-1])[~starts[1:]].sort_values()
        one = UNITS["day"] if ticks.dtype.kind in "mM" else 1
        return cls(ticks.min(), gaps[(len(gaps) - 1) // 2] if len(gaps) else one)

    @property
    def dated(self) -> bool:
        return isinstance(self.step, DURATIONS)

    def span(self, length: Any) -> Any:
        """A length of time, or several, in the unit. Numbers are in it already."""
        if np.asarray(length).dtype.kind in "iuf":
            return np.asarray(length, float)
        if not self.dated:
            raise ValueError(f"The data's times are no dates, so a length of time must be a number; got {length!r}.")
        return np.asarray(pd.to_timedelta(length) / UNITS[self.unit or "day"], float)

    def elapsed(self, times: pd.Index) -> np.ndarray:
        return self.span(_ticks(times) - self.origin)

    def later(self, times: pd.Index, spans: np.ndarray) -> pd.Index:
        """Each time, moved on by so many units."""
        if isinstance(times, pd.PeriodIndex):
            return pd.PeriodIndex.from_ordinals(times.asi8 + np.rint(spans).astype(int), freq=times.freq)
        return times + (
            pd.to_timedelta(spans * UNITS[self.unit or "day"].total_seconds(), "s") if self.dated else spans
        )

    def following(self, times: pd.Index, starts: np.ndarray, steps: int) -> pd.Index:
        """The `steps` times after each sequence: on the data's calendar if it keeps to one, else a `step` apart."""
        last = times[np.append(starts[1:], True)]
        regular = following_times(times, starts, steps)
        if regular.dtype != object:
            # Months differ in length, and so do days.
            first, tolerance = self.elapsed(regular[::steps]) - self.elapsed(last), 0.12 if self.dated else 1e-9
            if np.allclose(first, self.span(self.step), rtol=tolerance, atol=0):
                return regular
        ahead = np.tile(np.arange(1, steps + 1), len(last))
        if isinstance(times, pd.PeriodIndex):
            return self.later(last.repeat(steps), ahead * self.step)
        return last.repeat(steps) + pd.Index([self.step]).repeat(len(ahead)) * ahead

    def unit_name(self, times: pd.Index) -> str:
        """As in "per day"."""
        if isinstance(times, pd.PeriodIndex):
            return f"period ({times.freqstr})"
        if self.unit or self.dated:
            return self.unit or "day"
        return "unit of the index" if times.name is None else f"unit of {times.name!r}"


def plural(unit: str) -> str:
    """A `Clock.unit_name`, as in "counted in days"."""
    word, *rest = unit.split(" ", 1)
    return " ".join([f"{word}s", *rest])


def read_times(labels: pd.Index, like: pd.Index | None = None) -> pd.Index:
    """`parse_times`, except that a number with a fraction is never a code: 2020.04 is no month here."""
    numbers = pd.to_numeric(labels.astype(object), errors="coerce") if labels.dtype.kind in "fO" else labels
    plain = numbers.dtype.kind in "iuf" and np.isfinite(numbers).all() and kind_of(labels) == "numbers"
    if plain and (kind_of(like) == "numbers" if like is not None else (numbers % 1 != 0).any()):
        return numbers
    times = parse_times(labels, like)
    if like is None or kind_of(times) == kind_of(like):
        return times
    if isinstance(like, pd.PeriodIndex) and times.dtype.kind == "M":
        return times.to_period(like.freq)
    if like.dtype.kind == "M" and isinstance(times, pd.PeriodIndex):
        return parse_times(times.to_timestamp(), like)
    raise ValueError(
        f"{time_subject(like)} was in {kind_of(like)} in the training data, but is in {kind_of(times)} here, as in "
        f"{labels[0]}. Write both alike."
    )
