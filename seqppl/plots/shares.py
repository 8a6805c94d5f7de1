"""The shares of a panel's subjects in each state over time."""

from typing import Any

import pandas as pd

from seqppl import Fit
from seqppl.data.times.clock import plural
from seqppl.plots.canvas import WIDE, one_axes
from seqppl.plots.labels import add_legend, annotate, number_x_ticks, state_name
from seqppl.plots.mpl import Axes
from seqppl.plots.selection import thinned
from seqppl.plots.style import colour, line_style, marker

_MARKERS = 25


def prevalence(fit: Fit, ax: Axes | None = None, *, times: Any = None, draws: int | None = None) -> Axes:
    """Observed against expected prevalence: the points and the lines of `Fit.prevalence`, with 95% intervals.

    Example:
        >>> import seqppl
        >>> visits = seqppl.datasets.simulate_visits(30)
        >>> model = seqppl.zoo.ContinuousTimeMarkov(exact=["dead"])
        >>> fit = seqppl.fit(model, visits, column="state", id="id", time="years", method="map", progress=False)
        >>> seqppl.plots.prevalence(fit).get_ylabel()
        'share of subjects'
    """
    table = thinned(fit, draws).prevalence(times)
    return draw_prevalence(one_axes(ax, WIDE), table, fit.time_unit)


def draw_prevalence(ax: Axes, table: pd.DataFrame, unit: str | None) -> Axes:
    entries = []
    for number, label in enumerate(table.index.unique("state")):
        own = table.xs(label, level="state")
        ax.fill_between(own.index, own["2.5%"], own["97.5%"], color=colour(number), alpha=0.2, linewidth=0)
        line = ax.plot(own.index, own["expected"], **line_style(number))[0]
        size = 3.5 if len(own) <= _MARKERS else 2
        points = ax.plot(own.index, own["observed"], marker(number), color=colour(number), markersize=size)[0]
        entries.append(((line, points), state_name(label)))
    ax.set_ylim(-0.03, 1.03)
    ax.margins(x=0.01)
    number_x_ticks(ax, 8, whole=unit is None)
    since = "steps since the first row" if unit is None else f"time since the first row, in {plural(unit)}"
    annotate(ax, "Shares of states: observed (points) and expected (lines)", since, "share of subjects")
    add_legend(ax, entries)
    return ax
