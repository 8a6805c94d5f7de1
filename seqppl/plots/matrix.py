"""The transition matrix."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from seqppl.plots.canvas import one_axes
from seqppl.plots.labels import CHARACTER_WIDTH, annotate, inches, name_x_ticks, name_y_ticks
from seqppl.plots.selection import require_fit
from seqppl.plots.shading import require_discrete
from seqppl.plots.style import INK
from seqppl.results import Fit

_CELL_WIDTH, _CELL_HEIGHT = 5.5 * CHARACTER_WIDTH, 0.14


def transition(fit: Fit, ax: Axes | None = None) -> Axes:
    """The mean probability of each move, written in its cell where there is room.

    A transition that depends on covariates is averaged over the data.
    """
    require_fit(fit)
    require_discrete(fit)
    table = fit.n_step(1)
    width, height = np.clip((1.6 + 0.55 * table.shape[1], 1.6 + 0.4 * table.shape[0]), 3, 8)
    return draw_transition(one_axes(ax, (width, height)), fit, table)


def draw_transition(ax: Axes, fit: Fit, table: pd.DataFrame) -> Axes:
    probs = table.to_numpy()
    width, height = inches(ax)
    written = probs.shape[1] * _CELL_WIDTH <= width and len(probs) * _CELL_HEIGHT <= height
    image = ax.imshow(probs, cmap="Blues", vmin=0, vmax=1 if written else None, aspect="auto", origin="upper")
    if written:
        for (row, column), p in np.ndenumerate(probs):
            shade = "white" if p > 0.6 else INK
            ax.text(column, row, _rounded(p), ha="center", va="center", fontsize="small", color=shade)
    else:
        bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
        bar.ax.tick_params(labelsize="small")
    name_x_ticks(ax, table.columns)
    name_y_ticks(ax, table.index)
    averaged = fit.replay.law.transition.ndim > 2
    annotate(ax, "Transitions, averaged over the data" if averaged else "Transition probabilities", "to", "from")
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return ax


def _rounded(p: float) -> str:
    """Rounding must not make a move look impossible or certain."""
    if p in (0, 1):
        return f"{p:.0f}"
    if 0.01 <= p <= 0.99:
        return f"{p:.2f}"
    return "<.001" if p < 0.001 else ">.999" if p > 0.999 else f"{p:.3f}"
