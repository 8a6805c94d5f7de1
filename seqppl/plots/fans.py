"""Forecasts: a fan of intervals after the recent data, or the probability of each symbol."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from seqppl import Fit
from seqppl.arguments import require_whole
from seqppl.plots.canvas import WIDE, one_axes
from seqppl.plots.labels import add_legend
from seqppl.plots.mpl import Axes
from seqppl.plots.selection import Selection, select, statistic, thinned
from seqppl.plots.series import draw_values
from seqppl.plots.shading import draw_stack
from seqppl.plots.style import GREY, MODEL, tint
from seqppl.plots.timeline import Timeline

LEVELS = (0.5, 0.95)
_MIN_HISTORY = 40


def forecast(
    fit: Fit,
    steps: int,
    future: Any = None,
    ax: Axes | None = None,
    *,
    sequence: Hashable = None,
    column: Hashable = None,
    history: int | None = None,
    levels: Sequence[float] = LEVELS,
    draws: int | None = None,
    seed: int = 0,
) -> Axes:
    """The next `steps` values: their mean and intervals or, for symbols, their probabilities.

    Args:
        future: the covariates at those steps, as `Fit.forecast` takes them.
        history: how many past values to show. By default three times `steps`, and at least 40.
        levels: the share that each interval covers.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
        >>> seqppl.plots.forecast(fit, 8, levels=[0.8]).get_title("left")
        'Forecast'
    """
    fit = thinned(fit, draws)
    if history is not None:
        require_whole("history", history, minimum=0)
    shown = select(fit.observed, sequence, column)
    tables = forecast_tables(fit, shown, steps, future, levels, seed)
    return draw_forecast(one_axes(ax, WIDE), shown, tables, history)


def forecast_tables(
    fit: Fit, shown: Selection, steps: int, future: Any = None, levels: Sequence[float] = LEVELS, seed: int = 0
) -> dict[float, pd.DataFrame]:
    """The forecast of the shown sequence at each level, the widest first."""
    require_whole("steps", steps, minimum=1)
    widest_first = sorted(np.ravel(levels).tolist(), reverse=True)
    if not widest_first:
        raise ValueError("levels needs at least one share for an interval to cover, such as (0.5, 0.95).")
    rows = slice(shown.sequence * steps, (shown.sequence + 1) * steps)
    return {
        level: fit.forecast(steps, future=future, level=level, seed=seed).iloc[rows]
        for level in (widest_first if shown.symbols is None else widest_first[:1])
    }


def draw_forecast(ax: Axes, shown: Selection, tables: dict[float, pd.DataFrame], history: int | None = None) -> Axes:
    widest = next(iter(tables.values()))
    ahead = widest.index.get_level_values(-1)
    if shown.symbols is not None:
        before = sum(len(shown.data.alphabet(name) or ()) for name in shown.data.columns[: shown.column])
        timeline = Timeline(ahead)
        probs = widest["probability"].to_numpy(float)[:, before : before + len(shown.symbols)]
        ylabel = draw_stack(ax, timeline.edges, probs, [str(symbol) for symbol in shown.symbols])
        timeline.mark(ax, shown.titled(f"Forecast of {shown.name}"), ylabel)
        return ax

    past = min(max(3 * len(ahead), _MIN_HISTORY) if history is None else history, len(shown.values))
    recent = slice(len(shown.values) - past, None)
    timeline = Timeline(shown.times[recent].append(ahead).rename(shown.times.name))
    x, entry = timeline.x[past:], shown.entry
    entries: list[tuple[Any, str]] = []
    if past:
        entries.append((draw_values(ax, timeline.x[:past], shown.values[recent], None), "observed"))
        ax.axvline(timeline.edges[past], color=GREY, linewidth=0.6, linestyle=":")
    mean = statistic(widest, "mean", entry)
    entries.append((ax.plot(x, mean, color=MODEL, linewidth=1.5, marker="o" if len(x) == 1 else "")[0], "mean"))
    # A single step has no width of its own.
    span = x if len(x) > 1 else timeline.edges[-2:]
    for rank, (level, table) in enumerate(tables.items(), 1):
        lower, upper = (statistic(table, bound, entry) for bound in ("lower", "upper"))
        shade = tint(MODEL, 0.45 * rank / len(tables))
        entries.append((ax.fill_between(span, lower, upper, color=shade, linewidth=0), f"{100 * level:g}%"))
    timeline.mark(ax, shown.titled("Forecast"), shown.name)
    add_legend(ax, entries)
    return ax
