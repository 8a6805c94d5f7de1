"""Lines and bands over time. Long ones are drawn block by block, so that they stay quick and files small."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from seqppl.plots.labels import add_colour_bar, name_y_ticks
from seqppl.plots.mpl import Axes, Line2D
from seqppl.plots.selection import Selection
from seqppl.plots.style import INK
from seqppl.plots.timeline import Timeline

# Finer than print can show.
MAX_POINTS = 4000
# Areas of colour need a pixel or more each.
MAX_BLOCKS = 600
_MAX_JOINED_SYMBOLS = 150


def block_starts(length: int, most: int = MAX_POINTS) -> np.ndarray:
    return np.arange(0, length, -(-length // most))


def extreme_rows(y: np.ndarray) -> np.ndarray:
    """The rows of each block's least and greatest value. Unlike every n-th row, they keep the outliers."""
    if len(y) <= MAX_POINTS:
        return np.arange(len(y))
    starts = block_starts(len(y), MAX_POINTS // 2)
    blocks = np.pad(y, (0, -len(y) % starts[1]), constant_values=np.nan).reshape(len(starts), -1)
    missing = np.isnan(blocks)
    least, greatest = np.where(missing, np.inf, blocks).argmin(1), np.where(missing, -np.inf, blocks).argmax(1)
    return np.union1d(starts + least, starts + greatest)


def draw_line(ax: Axes, x: np.ndarray, y: np.ndarray, **style: Any) -> Line2D:
    rows = extreme_rows(y)
    x, y = x[rows], y[rows]
    # A value between two gaps has no line to show it.
    seen = np.pad(np.isfinite(y), 1)
    alone = seen[1:-1] & ~seen[:-2] & ~seen[2:]
    dots = {"marker": ".", "markersize": 3, "markevery": alone.tolist()} if alone.any() else {}
    return ax.plot(x, y, **(dots | style))[0]


def draw_band(ax: Axes, x: np.ndarray, lower: np.ndarray, upper: np.ndarray, **style: Any) -> Any:
    starts = block_starts(len(x))
    lower, upper = np.fmin.reduceat(lower, starts), np.fmax.reduceat(upper, starts)
    return ax.fill_between(x[starts], lower, upper, linewidth=0, **style)


def draw_values(ax: Axes, x: np.ndarray, y: np.ndarray, symbols: Sequence[Any] | None, **style: Any) -> Line2D:
    """Observations: a line of numbers, or a row of marks for each symbol."""
    style.setdefault("color", INK)
    if symbols is None:
        style.setdefault("linewidth", 0.9 if len(x) < 500 else 0.5 if len(x) < MAX_POINTS else 0.25)
        return draw_line(ax, x, y, **style)
    name_y_ticks(ax, symbols)
    ax.set_ylim(-0.5, len(symbols) - 0.5)
    if len(x) <= _MAX_JOINED_SYMBOLS:
        return ax.plot(x, y, ".-", markersize=4, linewidth=0.5, drawstyle="steps-mid", **style)[0]
    # One mark for each symbol that occurs in a block.
    block = np.arange(len(x)) * MAX_POINTS // len(x)
    rows = np.unique(block * (len(symbols) + 1) + np.nan_to_num(y, nan=len(symbols)), return_index=True)[1]
    return ax.plot(x[rows], y[rows], "|", markersize=min(8, 60 / len(symbols)), markeredgewidth=0.5, **style)[0]


def legible_steps(shown: Selection) -> int | None:
    """How many of the last steps to show of a long sequence of symbols, whose marks would merge; None for all."""
    return _MAX_JOINED_SYMBOLS if shown.symbols is not None and len(shown.values) > MAX_POINTS else None


def draw_series(ax: Axes, shown: Selection, title: str = "Data", last: int | None = None) -> Timeline:
    own = slice(last and -last, None)
    timeline = Timeline(shown.times[own])
    draw_values(ax, timeline.x, shown.values[own], shown.symbols)
    timeline.mark(ax, shown.titled(title if last is None else f"{title}, last {last:,} steps"), shown.name)
    return timeline


def block_means(table: np.ndarray, edges: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The means of the observed entries in at most so many blocks of rows, and the edges of those blocks."""
    starts = block_starts(len(table), most)
    totals, counts = (np.add.reduceat(part, starts, dtype=float) for part in (np.nan_to_num(table), ~np.isnan(table)))
    return totals / np.where(counts > 0, counts, np.nan), np.r_[edges[starts], edges[-1]]


def draw_columns(ax: Axes, shown: Selection) -> None:
    """Every column at once, each standardised."""
    timeline, table = Timeline(shown.times), pd.DataFrame(shown.data.table[shown.rows])
    scores, edges = block_means(((table - table.mean()) / table.std()).to_numpy(), timeline.edges, MAX_BLOCKS)
    rows = np.arange(table.shape[1] + 1) - 0.5
    mesh = ax.pcolormesh(edges, rows, scores.T, cmap="RdBu_r", vmin=-2.5, vmax=2.5, rasterized=True)
    add_colour_bar(ax, mesh).set_label("sds from the mean", fontsize="small")
    ax.invert_yaxis()
    name_y_ticks(ax, shown.data.columns)
    timeline.mark(ax, shown.titled(f"All {table.shape[1]:,} columns"))


def limit_view(ax: Axes, *parts: Any) -> None:
    """Fit the vertical axis to these values, and let anything wilder run off it."""
    values = np.concatenate([[], *map(np.ravel, parts)])
    values = values[np.isfinite(values)]
    if len(values) and (margin := 0.05 * np.ptp(values)):
        ax.set_ylim(values.min() - margin, values.max() + margin)
