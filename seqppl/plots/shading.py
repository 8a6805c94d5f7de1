"""Discrete states over time: the best path, and each state's probability."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from seqppl import Fit, UnsupportedQuery
from seqppl.plots import mpl
from seqppl.plots.canvas import WIDE, one_axes
from seqppl.plots.labels import MAX_IN_LEGEND, add_colour_bar, add_legend, name_y_ticks, state_name
from seqppl.plots.mpl import Axes
from seqppl.plots.selection import Selection, select, thinned
from seqppl.plots.series import MAX_BLOCKS, MAX_POINTS, block_means, draw_series
from seqppl.plots.style import area_style, tint
from seqppl.plots.timeline import Timeline

_MAX_VISITS, _VISITS_IN_ZOOM = 400, 60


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
    # Of several chains the first is shown. Any other is `fit.chains[name]`.
    return next(iter(fit.chains.values()), fit)


def draw_regimes(ax: Axes, shown: Selection, path: pd.Series, labels: pd.Index, *, zoom: bool = False) -> Axes:
    """With more visits than can be told apart: the last ones if `zoom`, and otherwise each block's commonest state."""
    codes = labels.get_indexer(path.iloc[shown.rows])
    changes, last = np.flatnonzero(np.diff(codes)) + 1, None
    if zoom and len(changes) > _MAX_VISITS:
        last = int(float(f"{len(codes) - changes[-_VISITS_IN_ZOOM]:.1g}"))
        last = last if last < len(codes) else None
    edges = draw_series(ax, shown, "Most probable states", last).edges
    codes = codes[last and -last :]
    if np.count_nonzero(np.diff(codes)) > MAX_BLOCKS:
        shares, edges = block_means(codes[:, None] == np.arange(len(labels)), edges, MAX_BLOCKS)
        codes = shares.argmax(1)
    bounds = np.r_[0, np.flatnonzero(np.diff(codes)) + 1, len(codes)]
    if len(labels) > MAX_IN_LEGEND:
        return _shade_in_order(ax, edges[bounds], codes[bounds[:-1]], labels)
    entries = []
    for code, label in enumerate(labels):
        own = codes[bounds[:-1]] == code
        left, right = edges[bounds[:-1][own]], edges[bounds[1:][own]]
        corners = np.stack(np.broadcast_arrays(np.c_[left, left, right, right], [0, 1, 1, 0]), -1)
        # One patch a state, however many visits it has.
        patch = mpl.patches.PathPatch(
            mpl.path.Path.make_compound_path_from_polys(corners),
            transform=ax.get_xaxis_transform(),
            zorder=0,
            snap=False,
            in_layout=False,
            **area_style(code, len(labels), 0.4),
        )
        if own.any():
            ax.add_artist(patch)
        entries.append((patch, state_name(label)))
    add_legend(ax, entries)
    return ax


def _shade_in_order(ax: Axes, edges: np.ndarray, codes: np.ndarray, labels: pd.Index) -> Axes:
    """For more states than a legend holds: shades that run in the order of the states."""
    shades = mpl.colors.ListedColormap(
        [tint(shade, 0.6) for shade in mpl.colormaps["turbo"](np.linspace(0.05, 0.95, len(labels)))]
    )
    mesh = mpl.collections.QuadMesh(
        np.stack(np.meshgrid(edges, [0, 1]), -1),
        antialiased=False,
        array=codes,
        cmap=shades,
        clim=(-0.5, len(labels) - 0.5),
        transform=ax.get_xaxis_transform(),
        zorder=0,
        rasterized=True,
    )
    ax.add_collection(mesh, autolim=False)
    name_y_ticks(add_colour_bar(ax, mesh).ax, list(map(state_name, labels)))
    return ax


def draw_probabilities(ax: Axes, shown: Selection, table: pd.DataFrame, kind: str = "Smoothed", site: str = "") -> Axes:
    timeline = Timeline(shown.times)
    names = [state_name(label) for label in table.columns]
    ylabel = draw_stack(ax, timeline.edges, table.to_numpy()[shown.rows], names)
    timeline.mark(ax, shown.titled(f"{kind} state probabilities{f' of {site}' * bool(site)}"), ylabel)
    return ax


def draw_stack(ax: Axes, edges: np.ndarray, probs: np.ndarray, names: list[str]) -> str:
    """probs[time, name] stacked, or a row for each where they are many. Returns the vertical axis's label."""
    # Shares that flicker from one block to the next are averaged over longer blocks.
    flickers = np.abs(np.diff(probs, axis=0)).sum() / 2 > MAX_BLOCKS
    probs, edges = block_means(probs, edges, MAX_BLOCKS // 4 if flickers else MAX_POINTS // 2)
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
