"""Where a plot is drawn: on the axes that the caller gave, on a new figure, or on a page."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from seqppl.arguments import require_choice
from seqppl.plots import mpl
from seqppl.plots.labels import LITERAL
from seqppl.plots.mpl import Axes, Figure

WIDE = (7.0, 2.6)
COMPACT = (5.2, 3.2)
# In inches. A page is at most A4.
_PAGE_WIDTH, _MAX_PAGE_HEIGHT, _TEXT_HEIGHT = 8.27, 11.69, 0.25


def new_page(fit: Any, height: float, notes: Iterable[str] = ()) -> Figure:
    """A figure with `height` inches for panels, the fit's title above them, and notes below."""
    notes = [*notes, *["This fit may not be trustworthy: see fit.problems."] * bool(fit.problems)]
    heading = textwrap.wrap(fit.title, 90, max_lines=3)
    footer = [line for note in notes for line in textwrap.wrap(note, 125, max_lines=2)]
    height = min(height + _TEXT_HEIGHT * (len(heading) + len(footer)), _MAX_PAGE_HEIGHT)
    figure = mpl.pyplot.figure(figsize=(_PAGE_WIDTH, height))
    figure.set_layout_engine("constrained", w_pad=0.08, h_pad=0.05)
    figure.suptitle("\n".join(heading), fontsize="medium", fontweight="bold", **LITERAL)
    if footer:
        figure.supxlabel("\n".join(footer), x=0.01, ha="left", fontsize="small", **LITERAL)
    return figure


def one_axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    if ax is None:
        return mpl.pyplot.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, mpl.axes.Axes):
        raise TypeError(f"ax must be one matplotlib Axes; got {type(ax).__name__}.")
    return ax


def several_axes(ax: Any, count: int, *, stacked: bool = False) -> list[Axes]:
    if ax is None:
        size = (WIDE[0], 0.9 + 1.7 * count) if stacked else (max(2.9 * count, COMPACT[0]), 2.7)
        shape = (count, 1) if stacked else (1, count)
        ax = mpl.pyplot.subplots(*shape, figsize=size, layout="constrained")[1]
    axes = list(np.ravel(np.array(ax, dtype=object)))
    if not all(isinstance(each, mpl.axes.Axes) for each in axes):
        raise TypeError(f"ax must be matplotlib Axes, one for each panel; got {type(ax).__name__}.")
    if len(axes) != count:
        raise ValueError(f"There are {count} panels to draw, but ax holds {len(axes)} axes.")
    return axes


def chosen_panels(panels: str | Sequence[str] | None, choices: Sequence[str], ax: Any) -> list[str]:
    """By default all of them, or the first if there is a single Axes to draw on."""
    if panels is None:
        return list(choices[:1] if isinstance(ax, mpl.axes.Axes) else choices)
    names = [panels] if isinstance(panels, str) else list(panels)
    if not names:
        raise ValueError(f"panels needs at least one of {', '.join(map(repr, choices))}.")
    for name in names:
        require_choice("panels", name, choices)
    return names


def as_result(axes: list[Axes]) -> Any:
    """As `plt.subplots` gives them: one Axes, or an array of several."""
    return axes[0] if len(axes) == 1 else np.array(axes, dtype=object)
