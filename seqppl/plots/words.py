"""Plots of word vectors."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from seqppl.plots.canvas import new_page, one_axes
from seqppl.plots.labels import CHARACTER_WIDTH, LITERAL, annotate, inches, shortened
from seqppl.plots.mpl import Axes, Figure
from seqppl.plots.progress import draw_progress
from seqppl.plots.style import INK, MODEL, PALE
from seqppl.words import WordVectorFit

_LINE = 0.14  # inches
# Where a name may go: on which side of its point, and how many lines up. The nearest come first.
_SPOTS = [(side, lines) for lines in (0, 1, -1, 2, -2, 3, -3, 4, -4) for side in (1, -1)]


def word_map(fit: WordVectorFit, words: Iterable[str] | None = None, ax: Axes | None = None) -> Axes:
    """These words, or the commonest, on their first two principal components.

    Example:
        >>> import seqppl
        >>> text = ["the cat eats fish", "the dog eats meat", "a cat sleeps", "a dog sleeps"]
        >>> fit = seqppl.fit(seqppl.zoo.WordVectors("svd", dimensions=3, min_count=1), text)
        >>> [name.get_text() for name in seqppl.plots.word_map(fit, ["cat", "fish", "sleeps"]).texts]
        ['cat', 'fish', 'sleeps']
    """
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
    figure = new_page(fit, 8.75)
    top, bottom = figure.subplots(2, height_ratios=(4, 1))
    word_map(fit, words, top)
    if fit.method == "svd":
        draw_progress(bottom, fit.singular_values, 1, "Singular values", "dimension")
    else:
        draw_progress(bottom, fit.trace, 1, "Log-likelihood of a real pair with its negative samples", "epoch")
    return figure
