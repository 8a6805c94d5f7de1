"""Plots of a tagger."""

import textwrap
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from seqppl.plots.canvas import one_axes
from seqppl.plots.labels import CHARACTER_WIDTH, DOUBTFUL, LITERAL, annotate, inches, name_x_ticks, name_y_ticks
from seqppl.plots.style import COLOURS, INK
from seqppl.tagging import TaggerFit

_DRAWS = 50
_LONGEST_SHOWN = 25
_TOKENS_IN_ALL = 1_000_000


def _require_tagger(fit: Any) -> None:
    if not isinstance(fit, TaggerFit):
        raise TypeError(f"The first argument is a fit of a tagger, such as zoo.CRF; got {type(fit).__name__}.")


def _grid(ax: Axes, table: pd.DataFrame, texts: Any = None, **colours: Any) -> None:
    """The table as shades, with `texts` in the cells if there is room, and else a colour bar."""
    image, (width, height) = ax.imshow(table, aspect="auto", **colours), inches(ax)
    longest = np.inf if texts is None else max(map(len, np.ravel(texts)))
    if table.shape[1] * longest * CHARACTER_WIDTH <= 1.1 * width and len(table) * 0.12 <= height:
        for (row, column), text in np.ndenumerate(texts):
            dark = np.mean(image.to_rgba(table.iloc[row, column])[:3]) < 0.5
            ax.text(column, row, text, ha="center", va="center", fontsize="x-small", color="white" if dark else INK)
    else:
        ax.figure.colorbar(image, ax=ax, fraction=0.04, pad=0.02).ax.tick_params(labelsize="small")
    name_x_ticks(ax, table.columns)
    name_y_ticks(ax, table.index)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)


def tag_probabilities(
    fit: TaggerFit, data: Any = None, *, sentence: Any = None, draws: int | None = _DRAWS, ax: Axes | None = None
) -> Axes:
    """The probability of each tag along one sentence, by default the longest of up to 25 tokens.

    Dots mark the best path, and rings the known tags.
    """
    _require_tagger(fit)
    corpus = fit.read(data)
    names, lengths = corpus.index.get_level_values(0)[corpus.starts], corpus.lengths[corpus.lengths > 0]
    if sentence is not None and sentence not in names:
        raise ValueError(f"There is no sentence {sentence!r}. They run from {names[0]} to {names[-1]}.")
    fitting = np.where(lengths <= _LONGEST_SHOWN, lengths, -lengths).argmax()
    number = fitting if sentence is None else names.get_loc(sentence)
    one = corpus.part(slice(lengths[:number].sum(), lengths[: number + 1].sum()))
    probs, path = fit.smooth(one, draws=draws), fit.tags.get_indexer(fit.viterbi(one, draws=draws))
    ax = one_axes(ax, (7, np.clip(1.5 + 0.2 * len(fit.tags), 2.4, 8)))
    _grid(ax, probs.set_axis(one.words if any(one.words) else range(len(path))).T, cmap="Blues", vmin=0, vmax=1)
    ax.plot(path, "o", color=COLOURS[1], markersize=3.5)
    ax.plot(one.tags, "o", color=COLOURS[1], markersize=9, fillstyle="none")
    rings = "" if np.isnan(one.tags).all() else ", rings: true tags"
    annotate(ax, f"Tag probabilities in sentence {names[number]} (dots: best path{rings})")
    return ax


def tag_transitions(fit: TaggerFit, ax: Axes | None = None) -> Axes:
    """How much each tag favours each next tag: the pairwise scores, or an HMM's transition probabilities."""
    _require_tagger(fit)
    ax, scores = one_axes(ax, (4.8, 4)), "pairwise" in fit.params
    values = fit.params["pairwise" if scores else "transition"]
    reach = np.abs(values).max() or 1
    colours = {"cmap": "RdBu", "vmin": -reach, "vmax": reach} if scores else {"cmap": "Blues", "vmin": 0, "vmax": 1}
    _grid(ax, pd.DataFrame(values, fit.tags, fit.tags), np.char.mod("%.1f" if scores else "%.2f", values), **colours)
    annotate(ax, "Pairwise scores" if scores else "Transition probabilities", "to", "from")
    return ax


def confusion(fit: TaggerFit, data: Any = None, *, draws: int | None = _DRAWS, ax: Axes | None = None) -> Axes:
    """How often each true tag is given each tag, shaded by its share of the row."""
    _require_tagger(fit)
    counts = fit.confusion(data, draws=draws)
    ax, shares = one_axes(ax, (4.8, 4)), counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
    _grid(ax, shares, np.where(counts > 0, counts.astype(str), "").astype(str), cmap="Blues", vmin=0, vmax=1)
    accuracy, source = np.trace(counts) / counts.to_numpy().sum(), " of the training data" * (data is None)
    annotate(ax, f"{accuracy:.1%}{source} tagged rightly", "predicted", "true")
    return ax


def overview(fit: TaggerFit, data: Any = None) -> Figure:
    corpus, height = fit.read(data), float(np.clip(1.4 + 0.16 * len(fit.tags), 2.6, 5))
    figure = plt.figure(figsize=(8.27, 2 * height + 0.4), layout="constrained")
    figure.suptitle(textwrap.fill(fit.title, 90), fontsize="medium", fontweight="bold", **LITERAL)
    tagged = not np.isnan(corpus.tags).all()
    top, bottom = figure.subfigures(2, squeeze=False)[:, 0]
    tag_probabilities(fit, corpus, ax=top.subplots())
    axes = bottom.subplots(1, 1 + tagged, squeeze=False)[0]
    tag_transitions(fit, axes[0])
    if tagged:
        draws = int(np.clip(_TOKENS_IN_ALL // len(corpus.tags), 4, _DRAWS))
        confusion(fit, None if data is None else corpus, draws=draws, ax=axes[1])
    if fit.problems:
        figure.supxlabel(DOUBTFUL, x=0.01, ha="left", fontsize="small")
    return figure
