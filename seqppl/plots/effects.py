"""The effect of an intervention."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from seqppl.intervention import Impact
from seqppl.plots.canvas import as_result, chosen_panels, several_axes
from seqppl.plots.labels import add_legend
from seqppl.plots.selection import select, statistic
from seqppl.plots.series import draw_band, draw_line, draw_values
from seqppl.plots.style import GREY, MODEL, tint
from seqppl.plots.timeline import Timeline

_TITLES = {
    "predicted": "Observed, and forecast from before the intervention",
    "pointwise": "Effect at each time",
    "cumulative": "Cumulative effect",
}


def impact(
    result: Impact,
    ax: Any = None,
    *,
    panels: str | Sequence[str] | None = None,
    sequence: Hashable = None,
    column: Hashable = None,
) -> Any:
    """What `seqppl.impact` found: the panels "predicted", "pointwise" and "cumulative".

    Example:
        >>> import seqppl
        >>> nile = seqppl.datasets.load("nile")
        >>> dam = seqppl.impact(seqppl.zoo.AR(1), nile, start=1899, method="map", starts=2, progress=False)
        >>> seqppl.plots.impact(dam, panels="cumulative").get_title("left")
        'Cumulative effect'
    """
    if not isinstance(result, Impact):
        raise TypeError(f"The first argument is what seqppl.impact returns; got {type(result).__name__}.")
    names, shown = chosen_panels(panels, list(_TITLES), ax), select(result.observed, sequence, column)
    rows = result.observed.index[shown.rows]
    later = rows.isin(result.predicted.index)
    if not later.any():
        raise ValueError(f"{shown.titled('The data')} ends before the intervention. Choose another with sequence=.")
    axes, timeline, first = several_axes(ax, len(names), stacked=True), Timeline(shown.times), int(later.argmax())
    x = timeline.x[later]
    for name, own in zip(names, axes, strict=True):
        table = getattr(result, name)
        mean, lower, upper = (
            statistic(table[table.index.isin(rows)], key, shown.column) for key in ("mean", "lower", "upper")
        )
        # A single step has no width of its own.
        span = x if len(x) > 1 else timeline.edges[-2:]
        band = draw_band(own, span, *np.broadcast_arrays(lower, upper, span)[:2], color=tint(MODEL, 0.3))
        entries = [(draw_line(own, x, mean, color=MODEL, linewidth=1.4), "mean"), (band, f"{100 * result.level:g}%")]
        if name == "predicted":
            entries.insert(0, (draw_values(own, timeline.x, shown.values, None), "observed"))
        else:
            own.axhline(0, color=GREY, linewidth=0.8)
        own.axvline(timeline.edges[first], color=GREY, linewidth=0.8, linestyle=":")
        timeline.mark(own, shown.titled(_TITLES[name]), shown.name)
        if own is not axes[-1]:
            own.set_xlabel("")
        add_legend(own, entries)
    return as_result(axes)
