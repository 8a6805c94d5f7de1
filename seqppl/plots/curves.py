"""Transition and long-run probabilities against a covariate."""

from typing import Any

import numpy as np
import pandas as pd

from seqppl import Fit
from seqppl.plots.canvas import COMPACT, one_axes
from seqppl.plots.labels import MAX_IN_LEGEND, add_legend, annotate, name_x_ticks, state_name
from seqppl.plots.mpl import Axes
from seqppl.plots.selection import position, thinned
from seqppl.plots.style import colour, line_style, marker

# The cost of a curve does not grow with the data, so a long series is no reason for fewer.
_DRAWS = 1000


def transition_curves(
    fit: Fit,
    covariate: str,
    ax: Axes | None = None,
    *,
    values: Any = None,
    origin: Any = None,
    draws: int = _DRAWS,
) -> Axes:
    """The probability of each change of state along a covariate, with the others at typical values.

    Args:
        values: where to evaluate it. By default the covariate's range, or each of its levels.
        origin: a state. The plot then shows every move from it, staying included.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp").assign(x=range(135))
        >>> model = seqppl.zoo.HMM(2, transition="~ x")
        >>> fit = seqppl.fit(model, gnp, method="map", starts=2, progress=False)
        >>> seqppl.plots.transition_curves(fit, "x").get_title("left")
        'Transition probabilities'
    """
    table = thinned(fit, draws).transition_curves(covariate, values)
    moves = table.index.droplevel(0).unique().tolist()
    if origin is None:
        moves = [(start, end) for start, end in moves if start != end]
        if len(moves) > MAX_IN_LEGEND:
            raise ValueError(f"{len(moves)} moves are too many for one plot. Choose a state with origin=.")
    else:
        position("origin", origin, list(dict.fromkeys(start for start, _ in moves)))
        moves = [move for move in moves if move[0] == origin]
    curves = {f"{start} → {end}": table.xs((start, end), level=(1, 2)) for start, end in moves}
    return _draw(one_axes(ax, COMPACT), curves, "Transition probabilities")


def stationary_curves(
    fit: Fit, covariate: str, ax: Axes | None = None, *, values: Any = None, draws: int = _DRAWS
) -> Axes:
    """Each state's long-run share, if a covariate stayed at each value and the others at typical ones.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp").assign(x=range(135))
        >>> model = seqppl.zoo.HMM(2, transition="~ x")
        >>> fit = seqppl.fit(model, gnp, method="map", starts=2, progress=False)
        >>> seqppl.plots.stationary_curves(fit, "x").get_title("left")
        'Long-run probabilities'
    """
    table = thinned(fit, draws).stationary_curves(covariate, values)
    return draw_stationary(one_axes(ax, COMPACT), table)


def draw_stationary(ax: Axes, table: pd.DataFrame) -> Axes:
    curves = {state_name(label): table.xs(label, level=1) for label in table.index.unique(1)}
    return _draw(ax, curves, "Long-run probabilities")


def stays(fit: Fit, ax: Axes | None = None, *, steps: int | None = None) -> Axes:
    """For a semi-Markov model, the probability of each length of stay in each state, with 95% bands.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(seqppl.zoo.SemiMarkov(2), gnp, method="map", starts=2, progress=False)
        >>> seqppl.plots.stays(fit).get_title("left")
        'Length of a stay'
    """
    table = thinned(fit, _DRAWS).stay_lengths(steps)
    return draw_stays(one_axes(ax, COMPACT), table)


def draw_stays(ax: Axes, table: pd.DataFrame) -> Axes:
    _draw(ax, {state_name(label): table.xs(label, level=1) for label in table.index.unique(1)}, "Length of a stay")
    ax.set_ylim(0, 1.05 * table.to_numpy().max())
    return ax


def _draw(ax: Axes, curves: dict[str, pd.DataFrame], title: str) -> Axes:
    grid = next(iter(curves.values())).index
    continuous = grid.dtype.kind in "iuf" and len(grid) > 2
    entries: list[tuple[Any, str]] = []
    for number, (name, curve) in enumerate(curves.items()):
        mean, lower, upper = (curve.sort_index() if continuous else curve).to_numpy().T
        if continuous:
            ax.fill_between(grid.sort_values(), lower, upper, color=colour(number), alpha=0.2, lw=0)
            line = ax.plot(grid.sort_values(), mean, **line_style(number))[0]
        else:
            # Nothing lies between two levels, so their points stand side by side, unjoined.
            x = np.arange(len(grid)) + 0.5 * ((number + 0.5) / len(curves) - 0.5)
            ax.vlines(x, lower, upper, color=colour(number), linewidth=1.4)
            line = ax.plot(x, mean, marker(number), color=colour(number), markersize=5)[0]
        entries.append((line, name))
    if continuous:
        ax.margins(x=0)
        ax.locator_params("x", nbins=5)
    else:
        name_x_ticks(ax, grid)
        ax.set_xlim(-0.5, len(grid) - 0.5)
    ax.set_ylim(-0.02, 1.02)
    annotate(ax, title, grid.name, "probability")
    add_legend(ax, entries)
    return ax
