"""Impulse responses and variance decompositions."""

from typing import Any

import numpy as np
import pandas as pd

from seqppl import Fit
from seqppl.plots import mpl
from seqppl.plots.canvas import as_result, several_axes
from seqppl.plots.labels import add_legend, annotate, number_x_ticks, shortened
from seqppl.plots.mpl import Axes
from seqppl.plots.selection import position, require_fit
from seqppl.plots.style import GREY, colour, line_style

_MAX_BY_DEFAULT = 4


def _chosen(argument: str, wanted: Any, fit: Fit, ax: Any, most: int = _MAX_BY_DEFAULT) -> list[Any]:
    names = list(fit.observed.columns)
    if wanted is None:
        return names[: 1 if isinstance(ax, mpl.axes.Axes) else most]
    return [names[position(argument, str(one), names)] for one in (wanted if isinstance(wanted, list) else [wanted])]


def _draw(ax: Axes, curve: pd.DataFrame, number: int) -> Any:
    ax.fill_between(curve.index, curve["lower"], curve["upper"], color=colour(number), alpha=0.2, lw=0)
    ax.margins(x=0)
    number_x_ticks(ax, 5)
    return ax.plot(curve.index, curve["mean"], marker="o" * (len(curve) == 1), **line_style(number))[0]


def impulse_response(
    fit: Fit,
    steps: int = 12,
    ax: Any = None,
    *,
    response: Any = None,
    shock: Any = None,
    level: float = 0.95,
    orthogonal: bool = True,
    cumulative: bool = False,
) -> Any:
    """`fit.impulse_response` with its intervals: a row of panels for each response, and a column for each shock.

    Args:
        ax: one Axes for each panel. A single one takes the first.
        response, shock: a column's name, or a list of them. By default, the first four.

    Example:
        >>> import numpy as np, seqppl
        >>> walks = np.random.default_rng(0).normal(size=(200, 2)).cumsum(0)
        >>> fit = seqppl.fit(seqppl.zoo.VAR(1), walks, method="mle", progress=False)
        >>> seqppl.plots.impulse_response(fit, 8).shape
        (2, 2)
    """
    require_fit(fit)
    table = fit.impulse_response(steps, level=level, orthogonal=orthogonal, cumulative=cumulative)
    responses, shocks = _chosen("response", response, fit, ax), _chosen("shock", shock, fit, ax)
    shape = len(responses), len(shocks)
    if ax is None:
        size = max(2.6 * shape[1], 4.5), 0.6 + 1.9 * shape[0]
        ax = mpl.pyplot.subplots(*shape, figsize=size, layout="constrained", sharey="row" if orthogonal else False)[1]
    axes = np.reshape(np.array(several_axes(ax, shape[0] * shape[1]), dtype=object), shape)
    for (row, column), own in np.ndenumerate(axes):
        own.axhline(0, color=GREY, linewidth=0.6, zorder=0)
        _draw(own, table.xs((responses[row], shocks[column]), level=(1, 2)), 0)
        kind = f"{'cumulative ' * cumulative}response, {100 * level:g}% interval"
        title = f"{shortened(shocks[column])} → {shortened(responses[row])}"
        annotate(own, title, "steps after the shock" * (row == shape[0] - 1), kind * (column == 0))
    return axes.item() if axes.size == 1 else axes


def variance_decomposition(
    fit: Fit, steps: int = 12, ax: Any = None, *, response: Any = None, shock: Any = None, level: float = 0.95
) -> Any:
    """`fit.variance_decomposition` with its intervals: a panel for each response, and a line for each shock.

    Args:
        ax: one Axes for each panel. A single one takes the first.
        response, shock: a column's name, or a list of them. By default, the first four responses and eight shocks.

    Example:
        >>> import numpy as np, seqppl
        >>> walks = np.random.default_rng(0).normal(size=(200, 2)).cumsum(0)
        >>> fit = seqppl.fit(seqppl.zoo.VAR(1), walks, method="mle", progress=False)
        >>> len(seqppl.plots.variance_decomposition(fit, 8))
        2
    """
    require_fit(fit)
    table = fit.variance_decomposition(steps, level=level)
    responses, shocks = _chosen("response", response, fit, ax), _chosen("shock", shock, fit, None, 8)
    axes = several_axes(ax, len(responses), stacked=True)
    for own, name in zip(axes, responses, strict=True):
        lines = [_draw(own, table.xs((name, source), level=(1, 2)), number) for number, source in enumerate(shocks)]
        own.set_ylim(-0.02, 1.02)
        annotate(own, f"Forecast variance of {name}", "steps ahead" * (own is axes[-1]), "share")
        if own is axes[0]:
            add_legend(own, [(line, f"shock to {source}") for line, source in zip(lines, shocks, strict=True)])
    return as_result(axes)
