"""The objective, iteration by iteration."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from seqppl.plots.canvas import COMPACT, one_axes
from seqppl.plots.labels import add_legend, annotate
from seqppl.plots.selection import require_fit
from seqppl.plots.style import GREY, MODEL
from seqppl.results import Fit

_MAX_MARKED = 40


def trace(fit: Fit, ax: Axes | None = None) -> Axes:
    """EM's log-likelihood at the start and after each iteration, SVI's ELBO in each round, or Adam's scores."""
    require_fit(fit)
    if fit.estimate.trace is None:
        raise ValueError(f"Only EM, SVI and Adam keep a trace, and the method was {fit.method!r}.")
    ax = one_axes(ax, COMPACT)
    if fit.method == "adam":
        return _learning_curves(ax, fit)
    variational = fit.method == "svi"
    steps = np.arange(len(fit.trace)) + variational
    ax.plot(steps, fit.trace, color=MODEL, linewidth=1.4, marker="." if len(steps) <= _MAX_MARKED else "")
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.ticklabel_format(axis="y", useOffset=False)
    labels = ("round", "ELBO") if variational else ("iteration", "log-likelihood")
    annotate(ax, f"Progress of {fit.method.upper()}", *labels)
    return ax


def _learning_curves(ax: Axes, fit: Fit) -> Axes:
    iterations, training, held_out = fit.trace.T
    entries = [
        (ax.plot(iterations, scores, color=color, linewidth=1.4)[0], name)
        for scores, color, name in ((training, GREY, "training"), (held_out, MODEL, "held out"))
        if np.isfinite(scores).any()
    ]
    entries.append((ax.axvline(fit.diagnostics["best_iteration"], color=MODEL, linewidth=0.8, linestyle=":"), "kept"))
    ax.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    annotate(ax, "Progress of training", "iteration", "mean log score")
    add_legend(ax, entries)
    return ax
