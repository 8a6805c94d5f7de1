"""The emissions of a hidden Markov model, over the histogram of the data."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from seqppl import Fit
from seqppl.plots import mpl
from seqppl.plots.canvas import COMPACT, one_axes
from seqppl.plots.labels import MAX_IN_LEGEND, add_legend, annotate, name_x_ticks, number_x_ticks, state_name
from seqppl.plots.mpl import Axes
from seqppl.plots.selection import Selection, select, thinned
from seqppl.plots.style import INK, MODEL, PALE, area_style, line_style, marker
from seqppl.results import EmissionDensities

_MAX_BARS = 8
_MAX_MARKED = 40
# A density can be unbounded, so the axis ends at so many times the histogram's height.
_HEADROOM = 2
# With this share of the data in one bin, only a logarithmic axis shows the rest.
_LOPSIDED = 0.4


def emissions(fit: Fit, ax: Axes | None = None, *, column: Hashable = None, draws: int | None = None) -> Axes:
    """Each state's density or mass, weighted by the time spent in it, over the histogram of all sequences.

    An emission that depends on covariates is averaged over the times spent in its state.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
        >>> seqppl.plots.emissions(fit).get_title("left")
        'Emissions'
    """
    fit = thinned(fit, draws)
    shown = select(fit.observed, column=column)
    mixture = fit.emission_densities(shown.name)
    return draw_emissions(one_axes(ax, COMPACT), shown, mixture)


def draw_emissions(ax: Axes, shown: Selection, mixture: EmissionDensities) -> Axes:
    densities, histogram, edges, discrete, zeros = mixture
    parts, total = densities.to_numpy(), densities.to_numpy().sum(1)
    x = densities.index.to_numpy() if shown.symbols is None else np.arange(len(parts))
    entries: list[tuple[Any, str]] = [(ax.stairs(histogram, edges, fill=True, color=PALE, linewidth=0), "observed")]
    # Stacked bars, so that their sum can be compared with the observed share behind it.
    stacked = shown.symbols is not None or (discrete and len(x) <= _MAX_BARS)
    is_crowded = not stacked and len(densities.columns) > MAX_IN_LEGEND - 2
    if not stacked:
        entries.append((ax.plot(x, total, color=INK, linewidth=0.9, zorder=3)[0], "all states"))
    for k, label in enumerate(densities.columns):
        artist: Any
        if stacked:
            artist = ax.bar(x, parts[:, k], 0.5, parts[:, :k].sum(1), **area_style(k, parts.shape[1]))
        elif is_crowded:
            artist = ax.plot(x, parts[:, k], color=MODEL, linewidth=0.8)[0]
        else:
            marks: dict[str, Any] = {"marker": marker(k), "markersize": 2.5, "linewidth": 1}
            artist = ax.plot(x, parts[:, k], **line_style(k) | (marks if discrete and len(x) <= _MAX_MARKED else {}))[0]
        if not is_crowded:
            entries.append((artist, state_name(label)))
    if is_crowded:
        entries.append((artist, "each state"))
    if zeros is not None:
        note = "zeros, not drawn:\n{:.1%} observed\n{:.1%} fitted".format(*zeros)
        entries.append((mpl.lines.Line2D([], [], linestyle="none"), note))
    if shown.symbols is None:
        number_x_ticks(ax, 5, whole=discrete)
    else:
        name_x_ticks(ax, shown.symbols)
    tallest = histogram.max()
    top = np.clip(np.nanmax(total), tallest, _HEADROOM * tallest)
    if not stacked and tallest > _LOPSIDED * histogram.sum() and len(histogram) > _MAX_BARS:
        ax.set_yscale("log")
        ax.set_ylim(histogram[histogram > 0].min() / 3, 1.5 * top)
    else:
        ax.set_ylim(0, 1.05 * top)
    ax.set_xlim(edges[0], edges[-1])
    annotate(ax, "Emissions", shown.name, "probability" if discrete else "density")
    add_legend(ax, entries)
    return ax
