"""Continuous states over time, with their intervals."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from seqppl import Fit, UnsupportedQuery
from seqppl.plots import mpl
from seqppl.plots.canvas import WIDE, as_result, one_axes, several_axes
from seqppl.plots.labels import add_legend, state_name
from seqppl.plots.mpl import Axes
from seqppl.plots.selection import Selection, position, select, statistic, thinned
from seqppl.plots.series import draw_band, draw_line, draw_values, limit_view
from seqppl.plots.style import GREY, INK, MODEL, line_style, tint
from seqppl.plots.timeline import Timeline

_MAX_BY_DEFAULT = 6
# An sd this many times the usual one is that of a diffuse start.
_DIFFUSE = 20


def states(
    fit: Fit,
    ax: Any = None,
    *,
    state: Any = None,
    sequence: Hashable = None,
    filtered: bool = False,
    level: float = 0.95,
    draws: int | None = None,
) -> Any:
    """Continuous states: the smoothed mean and interval, over the data where they share its scale.

    Args:
        ax: one Axes for each state, or a single one on which they are drawn together.
        state: a state's label, or a list of them. By default, the first six.
        filtered: whether to use only the data up to each time.

    Example:
        >>> import seqppl
        >>> nile = seqppl.datasets.load("nile")
        >>> fit = seqppl.fit(seqppl.zoo.Structural(), nile, method="map", starts=2, progress=False)
        >>> seqppl.plots.states(fit).get_title("left")
        'Smoothed state: level'
    """
    fit = thinned(fit, draws)
    if fit.has_discrete_states:
        raise UnsupportedQuery(
            f"This plot is for continuous states, and those of {fit.model} are discrete. "
            "Use plots.regimes or plots.state_probabilities."
        )
    shown = select(fit.observed, sequence)
    table = (fit.filter if filtered else fit.smooth)(level=level)
    labels = fit.state_labels.tolist()
    wanted = labels[:_MAX_BY_DEFAULT] if state is None else state if isinstance(state, list) else [state]
    entries = [position("state", label, labels) for label in wanted]
    groups = [entries] if isinstance(ax, mpl.axes.Axes) else [[entry] for entry in entries]
    axes = several_axes(ax, len(groups), stacked=True)
    for own, group in zip(axes, groups, strict=True):
        draw_states(own, fit, shown, table, group, level, "Filtered" if filtered else "Smoothed")
    return as_result(axes)


def draw_states(
    ax: Axes,
    fit: Fit,
    shown: Selection,
    table: pd.DataFrame,
    entries: list[int],
    level: float = 0.95,
    kind: str = "Smoothed",
) -> Axes:
    timeline, labels, single = Timeline(shown.times), fit.state_labels.tolist(), len(entries) == 1
    table = table.iloc[shown.rows]
    legend: list[tuple[Any, str]] = []
    in_view = []
    column = fit.state_columns.get(labels[entries[0]]) if single else None
    if column is not None:
        values = shown.data.table[shown.rows, shown.data.columns.index(column)]
        # Where nothing is hidden, the mean is the data itself but for the gaps.
        style = {"color": GREY, "linewidth": 0.6} if fit.has_hidden_states else {"linewidth": 1.2, "zorder": 3}
        legend.append((draw_values(ax, timeline.x, values, None, **style), "observed"))
        in_view.append(values)
    for number, entry in enumerate(entries):
        mean, sd, lower, upper = (statistic(table, name, entry) for name in ("mean", "sd", "lower", "upper"))
        style = line_style(number) | {"linewidth": 1.2 if len(mean) < 500 else 0.7}
        band = draw_band(ax, timeline.x, lower, upper, color=style["color"], alpha=0.25)
        line = draw_line(ax, timeline.x, mean, **style)
        if single:
            legend += [(line, "mean"), (band, f"{100 * level:g}% interval")]
        else:
            legend.append(((band, line), state_name(labels[entry])))
        in_view += _settled(mean, sd, lower, upper)
    limit_view(ax, *in_view)
    name = state_name(labels[entries[0]]) if single else "state"
    subject = "states" if not single else name if name.startswith("state ") else f"state: {name}"
    title = f"{kind} {subject if fit.has_hidden_states else 'values'}"
    timeline.mark(ax, shown.titled(title), name if column is None else column)
    add_legend(ax, legend)
    return ax


def fitted(
    fit: Fit,
    ax: Axes | None = None,
    *,
    sequence: Hashable = None,
    column: Hashable = None,
    level: float = 0.95,
    draws: int | None = None,
) -> Axes:
    """The data over its fitted values and their interval, which run on through the gaps.

    Example:
        >>> import seqppl
        >>> nile = seqppl.datasets.load("nile")
        >>> fit = seqppl.fit(seqppl.zoo.Structural(), nile, method="map", starts=2, progress=False)
        >>> seqppl.plots.fitted(fit).get_title("left")
        'Fitted values'
    """
    fit = thinned(fit, draws)
    shown = select(fit.observed, sequence, column)
    if shown.symbols is not None:
        raise UnsupportedQuery(f"This plot is for numbers, and {shown.name!r} holds symbols. See fit.fitted().")
    table = fit.fitted(level=level)
    return draw_fitted(one_axes(ax, WIDE), shown, table, level)


def draw_fitted(ax: Axes, shown: Selection, table: pd.DataFrame, level: float = 0.95, last: int | None = None) -> Axes:
    """All of the sequence, or its `last` steps."""
    own = slice(last and -last, None)
    timeline, values = Timeline(shown.times[own]), shown.values[own]
    mean, sd, lower, upper = (
        statistic(table, name, shown.entry)[shown.rows][own] for name in ("mean", "sd", "lower", "upper")
    )
    band = draw_band(ax, timeline.x, lower, upper, color=tint(MODEL, 0.3))
    line = draw_line(ax, timeline.x, mean, color=MODEL, linewidth=1.2 if len(mean) < 500 else 0.5, zorder=3)
    observed = draw_values(ax, timeline.x, values, None, color=INK, linestyle="none", marker=".", markersize=2.5)
    limit_view(ax, values, *_settled(mean, sd, lower, upper))
    timeline.mark(ax, shown.titled("Fitted values"), shown.name)
    add_legend(ax, [(observed, "observed"), (line, "mean"), (band, f"{100 * level:g}%")])
    return ax


def _settled(mean: np.ndarray, sd: np.ndarray, *bounds: np.ndarray) -> list[np.ndarray]:
    """The bounds, without those of a diffuse start."""
    if not np.isfinite(sd).any():
        return []
    return [bound[sd <= _DIFFUSE * max(np.nanmedian(sd), np.nanstd(mean))] for bound in bounds]
