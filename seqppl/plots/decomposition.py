"""A series above its parts."""

from collections.abc import Hashable
from typing import Any

from seqppl import Fit
from seqppl.plots import mpl
from seqppl.plots.canvas import as_result, several_axes
from seqppl.plots.labels import add_legend
from seqppl.plots.selection import position, select, statistic, thinned
from seqppl.plots.series import draw_band, draw_line, draw_values
from seqppl.plots.style import GREY, MODEL, PALE
from seqppl.plots.timeline import Timeline

_MAX_BY_DEFAULT = 8


def components(
    fit: Fit,
    ax: Any = None,
    *,
    component: Any = None,
    sequence: Hashable = None,
    level: float = 0.95,
    draws: int | None = None,
) -> Any:
    """The parts of `fit.components()`, one above another, with their intervals. The level is drawn over the data.

    Args:
        ax: one Axes for each part. A single one takes the first.
        component: a part's name, or a list of them. By default, the first eight.

    Example:
        >>> import seqppl
        >>> nile = seqppl.datasets.load("nile")
        >>> fit = seqppl.fit(seqppl.zoo.Structural(), nile, method="map", starts=2, progress=False)
        >>> [ax.get_title("left") for ax in seqppl.plots.components(fit)]
        ['Component: level', 'Component: irregular']
    """
    fit = thinned(fit, draws)
    shown = select(fit.observed, sequence)
    table = fit.components(level=level).iloc[shown.rows]
    names = table["mean"].columns.tolist() if table.columns.nlevels > 1 else [0]
    default = names[: 1 if isinstance(ax, mpl.axes.Axes) else _MAX_BY_DEFAULT]
    wanted = default if component is None else component if isinstance(component, list) else [component]
    entries = [position("component", name, names) for name in wanted]
    axes, timeline = several_axes(ax, len(entries), stacked=True), Timeline(shown.times)
    for own, entry in zip(axes, entries, strict=True):
        mean, lower, upper = (statistic(table, name, entry) for name in ("mean", "lower", "upper"))
        legend: list[tuple[Any, str]] = []
        # Parts sum to the data only if an irregular is among them. Those of counts lie on the scale of the link.
        if names[entry] == "level" and "irregular" in names:
            legend.append((draw_values(own, timeline.x, shown.values, None, color=GREY, linewidth=0.6), "observed"))
        elif names[entry] != "level" and lower.min() <= 0 <= upper.max():
            own.axhline(0, color=PALE, linewidth=0.8, zorder=0)
        band = draw_band(own, timeline.x, lower, upper, color=MODEL, alpha=0.25)
        line = draw_line(own, timeline.x, mean, color=MODEL, linewidth=1.2 if len(mean) < 500 else 0.6)
        timeline.mark(own, shown.titled(f"Component: {names[entry]}"), shown.name if legend else "")
        if own is axes[0]:
            add_legend(own, [*legend, (line, "mean"), (band, f"{100 * level:g}% interval")])
        if own is not axes[-1] and ax is None:
            own.set_xlabel("")
    return as_result(axes)
