"""Matrices as heat maps, and the transition matrix as one."""

from typing import Any

import numpy as np
import pandas as pd

from seqppl import Fit
from seqppl.data.times.clock import plural
from seqppl.plots.canvas import one_axes
from seqppl.plots.labels import CHARACTER_WIDTH, add_colour_bar, annotate, inches, name_x_ticks, name_y_ticks
from seqppl.plots.mpl import Axes
from seqppl.plots.selection import require_fit
from seqppl.plots.style import INK

_MIN_CELL_HEIGHT = 0.12  # inches


def transition(fit: Fit, ax: Axes | None = None) -> Axes:
    """The mean probability of each move, written in its cell where there is room.

    A transition that depends on covariates is averaged over the data. In continuous time, it spans the median gap.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
        >>> seqppl.plots.transition(fit).get_title("left")
        'Transition probabilities'
    """
    require_fit(fit)
    shown = transition_of(fit)
    table = shown["table"]
    width, height = np.clip((1.6 + 0.55 * table.shape[1], 1.6 + 0.4 * table.shape[0]), 3, 8)
    return draw_transition(one_axes(ax, (width, height)), **shown)


def transition_of(fit: Fit) -> dict[str, Any]:
    """The arguments of `draw_transition`."""
    if (clock := fit.data.clock) is None:
        return {"table": fit.n_step(1)}
    span = float(f"{clock.span(clock.step):.2g}")
    return {"table": fit.n_step(span), "over": f" over {span:g} {plural(str(fit.time_unit))}"}


def draw_transition(ax: Axes, table: pd.DataFrame, over: str = "") -> Axes:
    draw_matrix(ax, table, _rounded)
    if not ax.texts:
        ax.images[-1].set_clim(0, table.to_numpy().max())
    averaged = table.columns.name != "to"
    title = f"Transitions{over}, averaged over the data" if averaged else f"Transition probabilities{over}"
    annotate(ax, title, "to", "from")
    return ax


def draw_matrix(ax: Axes, table: pd.DataFrame, text: Any = None, shades: Any = None, **colours: Any) -> None:
    """A heat map of the table or of `shades`, with `text(entry)` in the cells if there is room, else a colour bar."""
    shades = np.asarray(table if shades is None else shades)
    colours = colours or {"cmap": "Blues", "vmin": 0, "vmax": 1}
    image = ax.imshow(shades, aspect="auto", origin="upper", **colours)
    width, height = np.divide(inches(ax), table.shape[::-1])
    texts = table.map(text).to_numpy() if text and height >= _MIN_CELL_HEIGHT else None
    if texts is not None and (needed := CHARACTER_WIDTH * max(1, *map(len, texts.flat))) <= 1.1 * width:
        size = "small" if 1.1 * needed <= width and height >= 1.2 * _MIN_CELL_HEIGHT else "x-small"
        for (row, column), entry in np.ndenumerate(texts):
            dark = np.mean(image.to_rgba(shades[row, column])[:3]) < 0.55
            ax.text(column, row, entry, ha="center", va="center", fontsize=size, color="white" if dark else INK)
    else:
        add_colour_bar(ax, image)
    name_x_ticks(ax, table.columns)
    name_y_ticks(ax, table.index)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)


def _rounded(p: float) -> str:
    """Rounding must not make a move look impossible or certain."""
    if p in (0, 1):
        return f"{p:.0f}"
    if 0.01 <= p <= 0.99:
        return f"{p:.2f}"
    return "<.001" if p < 0.001 else ">.999" if p > 0.999 else f"{p:.3f}"
