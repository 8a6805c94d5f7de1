"""Plots of word vectors."""

import textwrap
from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from seqppl.plots.canvas import one_axes
from seqppl.plots.labels import CHARACTER_WIDTH, DOUBTFUL, LITERAL, annotate, inches, shortened
from seqppl.plots.style import INK, MODEL, PALE
from seqppl.words import WordVectorFit

_LINE = 0.14  # inches
# Where a name may go: on which side of its point, and how many lines up. The nearest come first.
_SPOTS = [(side, lines) for lines in (0, 1, -1, 2, -2, 3, -3, 4, -4) for side in (1, -1)]


def word_map(fit: WordVectorFit, words: Iterable[str] | None = None, ax: Axes | None = None) -> Axes:
    """These words, or the commonest, on their first two principal components."""
    if not isinstance(fit, WordVectorFit):
        raise TypeError(f"The first argument is a fit of zoo.WordVectors; got {type(fit).__name__}.")
    table = fit.projection(words)
    ax, points = one_axes(ax, (7, 6)), table.to_numpy()
    ax.scatter(points[:, 0], points[:, 1], s=10, color=MODEL, zorder=3)
    ax.margins(0.12)
    annotate(ax, "Words by the direction of their vectors", "first principal component", "second principal component")
    spans = np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
    _name_points(ax, [shortened(word) for word in table.index], points, points / spans * inches(ax) * 1.2)
    return ax


def _name_points(ax: Axes, names: list[str], points: np.ndarray, places: np.ndarray) -> None:
    """Each name in the nearest free spot. `places` are the points in inches."""
    centres, sizes = places, np.full(places.shape, 0.04)
    for name, point, place in zip(names, points, places, strict=True):
        size = np.array([CHARACTER_WIDTH * len(name), _LINE])
        spots = place + np.array(_SPOTS) * (size[0] / 2 + 0.05, _LINE)
        overlaps = np.clip((sizes + size) / 2 - np.abs(spots[:, None] - centres), 0, None).prod(-1).sum(1)
        best = overlaps.round(6).argmin()
        centres, sizes, (side, lines) = np.vstack([centres, spots[best]]), np.vstack([sizes, size]), _SPOTS[best]
        leader: Any = {"arrowstyle": "-", "color": PALE, "shrinkA": 0, "relpos": (side < 0, 0.5)} if lines else None
        style: Any = {"ha": "left" if side > 0 else "right", "va": "center", "fontsize": "small", "color": INK}
        offset = (72 * 0.05 * side, 72 * _LINE * lines)
        ax.annotate(name, point, offset, textcoords="offset points", arrowprops=leader, **style, **LITERAL)


def overview(fit: WordVectorFit, words: Iterable[str] | None = None) -> Figure:
    words = fit.projection(words).index
    figure, (top, bottom) = plt.subplots(2, figsize=(8.27, 9), height_ratios=(4, 1), layout="constrained")
    figure.suptitle(textwrap.fill(fit.title, 90), fontsize="medium", fontweight="bold", **LITERAL)
    word_map(fit, words, top)
    values = fit.singular_values if fit.method == "svd" else fit.trace
    bottom.plot(np.arange(len(values)) + 1, values, color=MODEL, linewidth=1.4, marker="." * (len(values) <= 40))
    bottom.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    if fit.method == "svd":
        annotate(bottom, "Singular values", "dimension")
    else:
        annotate(bottom, "Log-likelihood of a real pair with its noise", "epoch")
    if fit.problems:
        figure.supxlabel(DOUBTFUL, x=0.01, ha="left", fontsize="small")
    return figure
