"""The graphical model, unrolled over a few steps."""

import math
import textwrap
from typing import Any

import numpy as np

from seqppl import UnsupportedQuery
from seqppl.arguments import require_whole
from seqppl.plots import mpl
from seqppl.plots.canvas import one_axes
from seqppl.plots.labels import CHARACTER_WIDTH, LITERAL, shortened
from seqppl.plots.mpl import Axes, FancyBboxPatch
from seqppl.plots.style import GREY, INK, MODEL, tint
from seqppl.zoo.description import Description
from seqppl.zoo.description.graph import Graph, Variable

MAX_STEPS, MAX_VARIABLES = 12, 30
# The drawing's units are inches.
_NODE, _GAP, _ROW, _MARGIN = 0.5, 0.6, 1.0, 0.45
_PARAMETER_COLUMNS, _PARAMETER_LINES, _FONT = 26, 4, 8.5


def graph(fit: Any, steps: int = 4, ax: Axes | None = None) -> Axes:
    """The graphical model over the first `steps` steps, from a fit or from a model's `describe(data)`.

    Observed variables are shaded, and inputs are square. One that is a function of its parents is dashed. The
    parameters beside a row enter at every step of it.

    Example:
        >>> import seqppl
        >>> description = seqppl.zoo.HMM(2).describe(seqppl.datasets.load("gnp"))
        >>> ax = seqppl.plots.graph(description, steps=2)
        >>> [text.get_text() for text in ax.texts if "[" in text.get_text()]
        ['z[0]', 'z[1]', 'y[0]', 'y[1]']
    """
    if require_whole("steps", steps, minimum=1) > MAX_STEPS:
        raise ValueError(f"steps can be at most {MAX_STEPS}, since every step looks the same; got {steps}.")
    description = fit if isinstance(fit, Description) else fit.describe()
    rows = _rows(description.graph)
    if not 0 < len(rows) <= MAX_VARIABLES:
        raise UnsupportedQuery(
            f"The graph shows from 1 to {MAX_VARIABLES} variables that have a value at each step, and "
            f"{description.title} has {len(rows)}. Print its describe() instead."
        )

    width = max(_NODE, 0.2 + CHARACTER_WIDTH * max(len(f"{shortened(row.name)}[{steps - 1}]") for row in rows))
    pitch, names = width + _GAP, [_parameters(row) for row in rows]
    beside = CHARACTER_WIDTH * max(len(line) for text in names for line in text.split("\n"))
    left, right = -width / 2 - _MARGIN - beside, (steps - 1) * pitch + width / 2 + _MARGIN
    top, bottom = _ROW * 0.75, -_ROW * (len(rows) - 0.25)
    ax = one_axes(ax, (max(right - left + 0.2, 4.0), top - bottom + 0.6))

    # On axes that are smaller than the drawing, the text shrinks with it.
    room = np.array(ax.get_position(original=True).size) * ax.figure.bbox.size / ax.figure.dpi
    font = {"fontsize": _FONT * min(1, *room * 1.15 / (right - left, top - bottom)), "va": "center", **LITERAL}
    nodes = {}
    for place, (row, text) in enumerate(zip(rows, names, strict=True)):
        y = -_ROW * place
        if text:
            band = mpl.patches.Rectangle(
                (left, y - 0.36), right - left, 0.72, color=tint(GREY, 0.08), linewidth=0, zorder=0
            )
            ax.add_patch(band)
            ax.text(left + 0.1, y, text, color=INK, **font)
        for t in range(steps):
            nodes[row.name, t] = _node(ax, row, (t * pitch, y), width), (t, place)
            ax.text(t * pitch, y, f"{shortened(row.name)}[{t}]", ha="center", zorder=3, **font)
        ax.text(right - 0.2, y, "…", ha="center", color=GREY, **font)
    for edge in description.graph.edges:
        for t in range(edge.lag, steps):
            _arrow(ax, *nodes[edge.parent, t - edge.lag], *nodes[edge.child, t], len(rows), directed=edge.directed)

    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    ax.set_axis_off()
    title = textwrap.fill(description.title, max(int((right - left) / 0.085), 40), max_lines=2, placeholder="…")
    ax.set_title(title, loc="left", fontsize="medium", **LITERAL)
    return ax


def _rows(model: Graph) -> list[Variable]:
    """Each variable above those that it acts on. Covariates of the data alone go below it, clear of the states."""
    kinds = {variable.name: variable.kind for variable in model.variables}
    height = {name: int(kind != "observed") for name, kind in kinds.items()}
    children = {name: {edge.child for edge in model.edges if edge.parent == name} for name in kinds}
    below: set[str] = set()
    for _ in model.variables:
        for edge in model.edges:
            if not edge.lag or (
                kinds[edge.parent] == kinds[edge.child] == "hidden" and edge.parent not in children[edge.child]
            ):
                height[edge.parent] = max(height[edge.parent], height[edge.child] + 1)
        for name, own in children.items():
            if kinds[name] in ("input", "computed") and all(
                kinds[child] == "observed" or child in below for child in own
            ):
                below.add(name)
    side = {name: 1 if name in below and "hidden" in kinds.values() else -1 for name in kinds}
    return sorted(model.variables, key=lambda row: side[row.name] * height[row.name])


def _parameters(row: Variable) -> str:
    names = ", ".join(map(shortened, row.parameters))
    return textwrap.fill(names, _PARAMETER_COLUMNS, max_lines=_PARAMETER_LINES, placeholder=" …")


def _node(ax: Axes, row: Variable, centre: tuple[float, float], width: float) -> FancyBboxPatch:
    looks: dict[str, dict[str, Any]] = {
        "hidden": {"facecolor": "white"},
        "observed": {"facecolor": tint(MODEL, 0.35)},
        "computed": {"facecolor": "white", "linestyle": "--"},
        "input": {"facecolor": tint(GREY, 0.25)},
    }
    shape = mpl.patches.BoxStyle.Round(0, rounding_size=0.03 if row.kind == "input" else _NODE / 2)
    corner = centre[0] - width / 2, centre[1] - _NODE / 2
    patch = mpl.patches.FancyBboxPatch(
        corner, width, _NODE, shape, edgecolor=INK, linewidth=1, zorder=2, **looks[row.kind]
    )
    ax.add_patch(patch)
    return patch


def _arrow(
    ax: Axes,
    parent: FancyBboxPatch,
    start: tuple[int, int],
    child: FancyBboxPatch,
    end: tuple[int, int],
    rows: int,
    *,
    directed: bool,
) -> None:
    """`start` and `end` are a step and a row. An arrow bends where a straight one would pass through a node."""
    across, down = end[0] - start[0], end[1] - start[1]
    span = max(across, abs(down))
    bend = (
        0.0 if span == 1 else 0.25 / span if math.gcd(across, down) == 1 else (0.55 + 0.25 * (not across)) / span**0.7
    )
    if not down and end[1] < rows - 1:
        bend = -bend
    centres = [(node.get_x() + node.get_width() / 2, node.get_y() + node.get_height() / 2) for node in (parent, child)]
    look: dict[str, Any] = {
        "color": INK,
        "linewidth": 0.9,
        "mutation_scale": 11,
        "shrinkA": 0,
        "shrinkB": 1,
        "zorder": 1,
    }
    ends: dict[str, Any] = {"patchA": parent, "patchB": child, "arrowstyle": "-|>" if directed else "-"}
    ax.add_patch(
        mpl.patches.FancyArrowPatch(centres[0], centres[1], connectionstyle=f"arc3,rad={bend}", **ends, **look)
    )
