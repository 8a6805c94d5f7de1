"""The objective, iteration by iteration."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from seqppl.plots.canvas import COMPACT, one_axes
from seqppl.plots.labels import annotate
from seqppl.plots.selection import require_fit
from seqppl.plots.style import MODEL
from seqppl.results import Fit

_MOST_MARKED = 40


def trace(fit: Fit, ax: Axes | None = None) -> Axes:
    """EM's log-likelihood at the start and after each iteration, or SVI's ELBO in each round."""
    require_fit(fit)
    if fit.estimate.trace is None:
        raise ValueError(f"Only EM and SVI keep a trace, and the method was {fit.method!r}.")
    ax = one_axes(ax, COMPACT)
    variational = fit.method == "svi"
    steps = np.arange(len(fit.trace)) + variational
    ax.plot(steps, fit.trace, color=MODEL, linewidth=1.4, marker="." if len(steps) <= _MOST_MARKED else "")
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.ticklabel_format(axis="y", useOffset=False)
    labels = ("round", "ELBO") if variational else ("iteration", "log-likelihood")
    annotate(ax, f"Progress of {fit.method.upper()}", *labels)
    return ax
