"""Discrete states over time: the best path, and each state's probability."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from seqppl import Fit, UnsupportedQuery
from seqppl.plots.canvas import WIDE, one_axes
from seqppl.plots.labels import MAX_IN_LEGEND, add_colour_bar, add_legend, name_y_ticks, state_name
from seqppl.plots.selection import Selection, select, thinned
from seqppl.plots.series import MAX_POINTS, block_starts, draw_series
from seqppl.plots.style import area_style
from seqppl.plots.timeline import Timeline


def regimes(
    fit: Fit,
    ax: Axes | None = None,
    *,
    sequence: Hashable = None,
    column: Hashable = None,
    draws: int | None = None,
) -> Axes:
    """The series, shaded by the state of the most probable (Viterbi) path.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
        >>> seqppl.plots.regimes(fit).get_title("left")
        'Most probable states'
    """
    fit = _discrete(thinned(fit, draws))
    shown, path = select(fit.observed, sequence, column), fit.viterbi()
    return draw_regimes(one_axes(ax, WIDE), shown, path, fit.state_labels)


def state_probabilities(
    fit: Fit,
    ax: Axes | None = None,
    *,
    sequence: Hashable = None,
    filtered: bool = False,
    draws: int | None = None,
) -> Axes:
    """Each state's probability given all the data or, if `filtered`, the data up to its time.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
        >>> seqppl.plots.state_probabilities(fit, filtered=True).get_title("left")
        'Filtered state probabilities'
    """
    fit = _discrete(thinned(fit, draws))
    shown, table = select(fit.observed, sequence), fit.filter() if filtered else fit.smooth()
    return draw_probabilities(one_axes(ax, WIDE), shown, table, "Filtered" if filtered else "Smoothed")


def _discrete(fit: Fit) -> Fit:
    if not fit.has_discrete_states:
        instead = "plots.states" if fit.has_states else "plots.residuals or plots.forecast"
        raise UnsupportedQuery(f"This plot is for discrete states, which {fit.model} does not have. Use {instead}.")
    return fit


def draw_regimes(ax: Axes, shown: Selection, path: pd.Series, labels: pd.Index) -> Axes:
    edges = draw_series(ax, shown, "Most probable states").edges
    codes = labels.get_indexer(path.iloc[shown.rows])
    bounds = np.r_[0, np.flatnonzero(np.diff(codes)) + 1, len(codes)]
    entries = []
    for code, label in enumerate(labels):
        own = codes[bounds[:-1]] == code
        left, right = edges[bounds[:-1][own]], edges[bounds[1:][own]]
        corners = np.stack(np.broadcast_arrays(np.c_[left, left, right, right], [0, 1, 1, 0]), -1)
        # One patch a state, however many visits it has.
        patch = PathPatch(
            Path.make_compound_path_from_polys(corners),
            transform=ax.get_xaxis_transform(),
            zorder=0,
            snap=False,
            rasterized=len(bounds) > MAX_POINTS,
            in_layout=False,
            **area_style(code, len(labels), 0.4),
        )
        if own.any():
            ax.add_artist(patch)
        if own.any() or len(labels) <= MAX_IN_LEGEND:
            entries.append((patch, state_name(label)))
    add_legend(ax, entries)
    return ax


def draw_probabilities(ax: Axes, shown: Selection, table: pd.DataFrame, kind: str = "Smoothed") -> Axes:
    timeline = Timeline(shown.times)
    names = [state_name(label) for label in table.columns]
    ylabel = draw_stack(ax, timeline.edges, table.to_numpy()[shown.rows], names)
    timeline.mark(ax, shown.titled(f"{kind} state probabilities"), ylabel)
    return ax


def draw_stack(ax: Axes, edges: np.ndarray, probs: np.ndarray, names: list[str]) -> str:
    """probs[time, name] stacked, or a row for each where they are many. Returns the vertical axis's label."""
    starts = block_starts(len(probs), MAX_POINTS // 2)
    probs = np.add.reduceat(probs, starts) / np.diff(starts, append=len(probs))[:, None]
    edges = np.r_[edges[starts], edges[-1]]
    if len(names) > MAX_IN_LEGEND:
        rows = np.arange(len(names) + 1) - 0.5
        mesh = ax.pcolormesh(edges, rows, probs.T, cmap="Blues", vmin=0, rasterized=True)
        add_colour_bar(ax, mesh).set_label("probability", fontsize="small")
        name_y_ticks(ax, names)
        return ""
    tops = np.vstack([probs, probs[-1]]).cumsum(1)
    bottoms = np.c_[np.zeros(len(tops)), tops[:, :-1]]
    entries = [
        (ax.fill_between(edges, bottoms[:, k], tops[:, k], step="post", **area_style(k, len(names))), name)
        for k, name in enumerate(names)
    ]
    ax.set_ylim(0, 1)
    add_legend(ax, entries)
    return "probability"
