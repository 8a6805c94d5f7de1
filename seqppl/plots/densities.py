"""The emissions of a hidden Markov model, over the histogram of the data."""

from collections.abc import Hashable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from seqppl.plots.canvas import COMPACT, one_axes
from seqppl.plots.labels import add_legend, annotate, name_x_ticks, state_name
from seqppl.plots.mixture import Mixture, mixture_of
from seqppl.plots.selection import select, thinned
from seqppl.plots.style import INK, PALE, area_style, line_style, marker
from seqppl.results import Fit

_MAX_BARS = 8
_MAX_MARKED = 40
# A density can be unbounded, so the axis ends at so many times the histogram's height.
_HEADROOM = 2
# With this share of the data in one bin, only a logarithmic axis shows the rest.
_LOPSIDED = 0.4


def emissions(fit: Fit, ax: Axes | None = None, *, column: Hashable = None, draws: int | None = None) -> Axes:
    """Each state's density or mass, weighted by the time spent in it, over the histogram of all sequences.

    An emission that depends on covariates is averaged over the times spent in its state.
    """
    fit = thinned(fit, draws)
    mixture = mixture_of(fit, select(fit, column=column))
    return draw_emissions(one_axes(ax, COMPACT), mixture)


def draw_emissions(ax: Axes, mixture: Mixture) -> Axes:
    symbols, total = mixture.shown.symbols, mixture.parts.sum(1)
    histogram = ax.stairs(mixture.histogram, mixture.edges, fill=True, color=PALE, linewidth=0)
    entries: list[tuple[Any, str]] = [(histogram, "observed")]
    stacked = symbols is not None or (mixture.discrete and len(mixture.grid) <= _MAX_BARS)
    if stacked:
        entries += _bars(ax, mixture)
    else:
        entries.append((ax.plot(mixture.grid, total, color=INK, linewidth=0.9, zorder=3)[0], "all states"))
        entries += _curves(ax, mixture)
    if mixture.zeros is not None:
        note = "zeros, not drawn:\n{:.1%} observed\n{:.1%} fitted".format(*mixture.zeros)
        entries.append((Line2D([], [], linestyle="none"), note))
    if symbols is None:
        ax.xaxis.set_major_locator(MaxNLocator(5, integer=mixture.discrete, steps=[1, 2, 2.5, 5, 10]))
    else:
        name_x_ticks(ax, symbols)
    tallest = mixture.histogram.max()
    top = np.clip(np.nanmax(total), tallest, _HEADROOM * tallest)
    if not stacked and tallest > _LOPSIDED * mixture.histogram.sum() and len(mixture.histogram) > _MAX_BARS:
        ax.set_yscale("log")
        ax.set_ylim(mixture.histogram[mixture.histogram > 0].min() / 3, 1.5 * top)
    else:
        ax.set_ylim(0, 1.05 * top)
    ax.set_xlim(mixture.edges[0], mixture.edges[-1])
    annotate(ax, "Emissions", mixture.shown.name, "probability" if mixture.discrete else "density")
    add_legend(ax, entries)
    return ax


def _curves(ax: Axes, mixture: Mixture) -> list[tuple[Any, str]]:
    marked = mixture.discrete and len(mixture.grid) <= _MAX_MARKED
    entries = []
    for k, label in enumerate(mixture.labels):
        style = line_style(k)
        if marked:
            style.update(marker=marker(k), markersize=2.5, linewidth=1)
        entries.append((ax.plot(mixture.grid, mixture.parts[:, k], **style)[0], state_name(label)))
    return entries


def _bars(ax: Axes, mixture: Mixture) -> list[tuple[Any, str]]:
    """Stacked, so that the whole can be held against the observed share behind it."""
    bottoms, count = mixture.parts.cumsum(1) - mixture.parts, len(mixture.labels)
    return [
        (
            ax.bar(mixture.grid, mixture.parts[:, k], 0.5, bottoms[:, k], **area_style(k, count)),
            state_name(label),
        )
        for k, label in enumerate(mixture.labels)
    ]
