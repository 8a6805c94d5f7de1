"""Plots of a tagger."""

from typing import Any

import numpy as np
import pandas as pd

from seqppl.plots.canvas import new_page, one_axes
from seqppl.plots.labels import annotate
from seqppl.plots.matrix import draw_matrix
from seqppl.plots.mpl import Axes, Figure
from seqppl.plots.style import COLOURS
from seqppl.tagging import TaggerFit

_DRAWS = 50
_LONGEST_SHOWN = 25
_TOKENS_IN_ALL = 1_000_000


def _require_tagger(fit: Any) -> None:
    if not isinstance(fit, TaggerFit):
        raise TypeError(f"The first argument is a fit of a tagger, such as zoo.CRF; got {type(fit).__name__}.")


def tag_probabilities(
    fit: TaggerFit, data: Any = None, *, sentence: Any = None, draws: int | None = _DRAWS, ax: Axes | None = None
) -> Axes:
    """The probability of each tag along one sentence, by default the longest of up to 25 tokens.

    Dots mark the best path, and rings the known tags.

    Example:
        >>> import seqppl
        >>> train = seqppl.tagging.simulate_sentences(20)
        >>> fit = seqppl.fit(seqppl.zoo.CRF(), train, progress=False)
        >>> ax = seqppl.plots.tag_probabilities(fit, [["the", "dog"]])
        >>> [label.get_text() for label in ax.get_xticklabels()]
        ['the', 'dog']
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
    draw_matrix(ax, probs.set_axis(one.words if any(one.words) else range(len(path))).T)
    ax.plot(path, "o", color=COLOURS[1], markersize=3.5)
    ax.plot(one.tags, "o", color=COLOURS[1], markersize=9, fillstyle="none")
    rings = "" if np.isnan(one.tags).all() else ", rings: true tags"
    annotate(ax, f"Tag probabilities in sentence {names[number]} (dots: best path{rings})")
    return ax


def tag_transitions(fit: TaggerFit, ax: Axes | None = None) -> Axes:
    """How much each tag favours each next tag: the pairwise scores, or an HMM's transition probabilities.

    Example:
        >>> import seqppl
        >>> train = seqppl.tagging.simulate_sentences(20)
        >>> fit = seqppl.fit(seqppl.zoo.CRF(), train, progress=False)
        >>> seqppl.plots.tag_transitions(fit).get_title("left")
        'Pairwise scores'
    """
    _require_tagger(fit)
    ax, scores = one_axes(ax, (4.8, 4)), "pairwise" in fit.params
    values = fit.params["pairwise" if scores else "transition"]
    reach = np.abs(values).max() or 1
    colours = {"cmap": "RdBu", "vmin": -reach, "vmax": reach} if scores else {}
    draw_matrix(ax, pd.DataFrame(values, fit.tags, fit.tags), ("{:.1f}" if scores else "{:.2f}").format, **colours)
    annotate(ax, "Pairwise scores" if scores else "Transition probabilities", "to", "from")
    return ax


def confusion(fit: TaggerFit, data: Any = None, *, draws: int | None = _DRAWS, ax: Axes | None = None) -> Axes:
    """How often each true tag is given each tag, shaded by its share of the row.

    Example:
        >>> import seqppl
        >>> train = seqppl.tagging.simulate_sentences(20)
        >>> fit = seqppl.fit(seqppl.zoo.CRF(), train, progress=False)
        >>> seqppl.plots.confusion(fit).get_xlabel()
        'predicted'
    """
    _require_tagger(fit)
    counts = fit.confusion(data, draws=draws)
    ax, shares = one_axes(ax, (4.8, 4)), counts.div(counts.sum(axis=1).clip(lower=1), axis=0)
    draw_matrix(ax, counts, lambda count: str(count or ""), shares)
    accuracy, source = np.trace(counts) / counts.to_numpy().sum(), " of the training data" * (data is None)
    annotate(ax, f"{accuracy:.1%}{source} tagged correctly", "predicted", "true")
    return ax


def overview(fit: TaggerFit, data: Any = None) -> Figure:
    corpus, height = fit.read(data), float(np.clip(1.4 + 0.16 * len(fit.tags), 2.6, 5))
    figure = new_page(fit, 2 * height)
    tagged = not np.isnan(corpus.tags).all()
    top, bottom = figure.subfigures(2, squeeze=False)[:, 0]
    tag_probabilities(fit, corpus, ax=top.subplots())
    axes = bottom.subplots(1, 1 + tagged, squeeze=False)[0]
    tag_transitions(fit, axes[0])
    if tagged:
        draws = int(np.clip(_TOKENS_IN_ALL // len(corpus.tags), 4, _DRAWS))
        confusion(fit, None if data is None else corpus, draws=draws, ax=axes[1])
    return figure
