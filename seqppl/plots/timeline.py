"""Any index as positions along the horizontal axis."""

import numpy as np
import pandas as pd

from seqppl.plots import mpl
from seqppl.plots.labels import CHARACTER_WIDTH, annotate, inches, name_x_ticks, number_x_ticks
from seqppl.plots.mpl import Axes

_DATE_TICK_WIDTH = 0.55


class Timeline:
    """Dates and numbers stand at their own values, and other labels at 0, 1, ...

    Attributes:
        x: the position of each time.
        edges: one more than that, the bounds of the stretch that each time stands for.
    """

    def __init__(self, times: pd.Index) -> None:
        self.times, self.name = times, "time" if times.name is None else str(times.name)
        self.dates = _as_dates(times)
        self.numeric = times.dtype.kind in "iuf" and times.is_monotonic_increasing
        if self.dates is not None:
            self.x = mpl.dates.date2num((self.dates.tz_convert(None) if self.dates.tz else self.dates).to_numpy())
        else:
            self.x = times.to_numpy(float) if self.numeric else np.arange(len(times), dtype=float)
        steps = np.diff(self.x) if len(times) > 1 else np.ones(1)
        self.edges = np.r_[self.x - np.r_[steps[0], np.diff(self.x)] / 2, self.x[-1] + steps[-1] / 2]

    def mark(self, ax: Axes, title: str = "", ylabel: str = "") -> None:
        """Set the limits, the ticks and the labels."""
        width = inches(ax)[0]
        if self.dates is not None:
            zone = self.dates.tz
            ax.xaxis_date(zone)
            # With maxticks below about twice minticks, some spans have no interval that satisfies both.
            most = int(np.clip(width / _DATE_TICK_WIDTH, 5, 10))
            locator = mpl.dates.AutoDateLocator(zone, minticks=2 + (most > 7), maxticks=most)
            ax.xaxis.set_major_locator(locator)
            ax.xaxis.set_major_formatter(mpl.dates.ConciseDateFormatter(locator, zone))
        elif self.numeric:
            digits = len(f"{np.abs(self.x).max():.0f}") + 3
            bins = int(np.clip(width / (CHARACTER_WIDTH * digits), 3, 9))
            number_x_ticks(ax, bins, whole=self.times.dtype.kind != "f")
            ax.ticklabel_format(axis="x", useOffset=False)
        else:
            name_x_ticks(ax, self.times, may_turn=False)
        ax.set_xlim(self.edges[0], self.edges[-1])
        annotate(ax, title, self.name, ylabel)


def _as_dates(times: pd.Index) -> pd.DatetimeIndex | None:
    if not isinstance(times, pd.PeriodIndex | pd.DatetimeIndex) or not times.is_monotonic_increasing:
        return None
    if times[0].year < 2 or times[-1].year > 9998:  # Beyond matplotlib's calendar.
        return None
    try:
        return times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times
    except pd.errors.OutOfBoundsDatetime:
        return None
