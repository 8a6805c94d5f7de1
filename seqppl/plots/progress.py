"""The objective, iteration by iteration."""

import numpy as np

from seqppl import Fit, UnsupportedQuery
from seqppl.plots.canvas import COMPACT, one_axes
from seqppl.plots.labels import add_legend, annotate, number_x_ticks
from seqppl.plots.mpl import Axes
from seqppl.plots.selection import require_fit
from seqppl.plots.style import GREY, MODEL

_MAX_MARKED = 40


def trace(fit: Fit, ax: Axes | None = None) -> Axes:
    """EM's log-likelihood at the start and after each iteration, SVI's ELBO in each round, or Adam's scores.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="em", starts=2, progress=False)
        >>> seqppl.plots.trace(fit).get_title("left")
        'Progress of EM'
    """
    require_fit(fit)
    if not hasattr(fit, "trace"):
        raise UnsupportedQuery(f"Only EM, SVI and Adam keep a trace, and the method was {fit.method!r}.")
    ax = one_axes(ax, COMPACT)
    if fit.method == "adam":
        return _learning_curves(ax, fit)
    if fit.method == "svi":
        return draw_progress(ax, fit.trace, 1, "Progress of SVI", "round", "ELBO")
    return draw_progress(ax, fit.trace, 0, f"Progress of {fit.method.upper()}", "iteration", "log-likelihood")


def draw_progress(ax: Axes, values: np.ndarray, first: int, *labels: str) -> Axes:
    steps = first + np.arange(len(values))
    ax.plot(steps, values, color=MODEL, linewidth=1.4, marker="." if len(steps) <= _MAX_MARKED else "")
    number_x_ticks(ax, 5)
    ax.ticklabel_format(axis="y", useOffset=False)
    annotate(ax, *labels)
    return ax


def _learning_curves(ax: Axes, fit: Fit) -> Axes:
    iterations, training, held_out = fit.trace.T
    entries = [
        (ax.plot(iterations, scores, color=color, linewidth=1.4)[0], name)
        for scores, color, name in ((training, GREY, "training"), (held_out, MODEL, "held out"))
        if np.isfinite(scores).any()
    ]
    entries.append((ax.axvline(fit.diagnostics["best_iteration"], color=MODEL, linewidth=0.8, linestyle=":"), "kept"))
    number_x_ticks(ax, 4)
    annotate(ax, "Progress of training", "iteration", "mean log score")
    add_legend(ax, entries)
    return ax
