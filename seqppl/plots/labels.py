"""Titles, ticks and legends. Names come from users, so none is read as mathtext or TeX."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from seqppl.plots import mpl
from seqppl.plots.mpl import Axes, Colorbar

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
MAX_IN_LEGEND = 12

# Sizes of small text, in inches.
CHARACTER_WIDTH = 0.075
_LINE_HEIGHT = 0.17
_TINY_HEIGHT = 0.062
_LONGEST_NAME = 24


def inches(ax: Axes) -> tuple[float, float]:
    """The room that the axes can count on, once labels and a legend have taken theirs."""
    return 0.8 * ax.bbox.width / ax.figure.dpi, 0.8 * ax.bbox.height / ax.figure.dpi


def shortened(name: Any) -> str:
    """Long names lose their middle, since they often differ only at one end."""
    text, half = str(name), _LONGEST_NAME // 2
    text = text.replace(" ", "␣") if text.isspace() else text
    return text if len(text) <= _LONGEST_NAME else f"{text[:half]}…{text[1 - half :]}"


def state_name(label: Any) -> str:
    return f"state {label}" if isinstance(label, int | np.integer) else str(label)


def annotate(ax: Axes, title: str, xlabel: Any = "", ylabel: Any = "") -> None:
    width, height = inches(ax)

    def wrapped(text: Any, room: float) -> str:
        return textwrap.fill(str(text), max(int(room / CHARACTER_WIDTH), 18), max_lines=3, placeholder="…")

    ax.set_title(wrapped(title, 1.2 * width), loc="left", fontsize="medium", **LITERAL)
    ax.set_xlabel(wrapped(xlabel, width), fontsize="small", **LITERAL)
    ax.set_ylabel(wrapped(ylabel, height), fontsize="small", **LITERAL)
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        if "labelsize" not in axis.get_tick_params():
            axis.set_tick_params(labelsize="small")
        axis.get_offset_text().set_fontsize("small")


def number_x_ticks(ax: Axes, bins: int, *, whole: bool = True) -> None:
    ax.xaxis.set_major_locator(mpl.ticker.MaxNLocator(bins, integer=whole, min_n_ticks=1, steps=[1, 2, 2.5, 5, 10]))


def name_x_ticks(ax: Axes, names: Sequence[Any], *, may_turn: bool = True) -> None:
    """Names at 0, 1, ...: all if they fit, turned upright if that helps, and otherwise every few."""
    width = inches(ax)[0]
    longest = max(len(shortened(name)) for name in names[:: max(len(names) // 100, 1)])
    fitting = int(width / (CHARACTER_WIDTH * (longest + min(longest, 2))))
    if longest == 1 and fitting < len(names) <= width / _TINY_HEIGHT:
        ax.set_xticks(range(len(names)), list(map(shortened, names)), **LITERAL)
        ax.tick_params("x", labelsize="xx-small")
        return
    turned = may_turn and fitting < len(names) and longest > 2
    places = _every_few(len(names), int(width / _LINE_HEIGHT) if turned else fitting)
    ax.set_xticks(places, [shortened(names[k]) for k in places], rotation=90 * turned, **LITERAL)


def name_y_ticks(ax: Axes, names: Sequence[Any]) -> None:
    """Names at 0, 1, ...: all if they fit, in tiny type if that helps, and otherwise every few."""
    fitting, height = max(int(inches(ax)[1] / _LINE_HEIGHT), 4), inches(ax)[1]
    tiny = fitting < len(names) <= height / _TINY_HEIGHT
    places = _every_few(len(names), len(names) if tiny else fitting)
    ax.set_yticks(places, [shortened(names[k]) for k in places], **LITERAL)
    if tiny:
        ax.tick_params("y", labelsize="xx-small")


def _every_few(count: int, most: int) -> range:
    return range(0, count, -(-count // max(most, 1)))


def add_colour_bar(ax: Axes, shades: Any) -> Colorbar:
    width = 0.1 / inches(ax)[0]
    bar = ax.figure.colorbar(shades, cax=ax.inset_axes((1 + width, 0, width, 1)))
    bar.ax.tick_params(labelsize="small")
    return bar


def add_legend(ax: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    """A legend of (artist, name) pairs, beside the axes, where it hides no data."""
    shown, rest = entries[:MAX_IN_LEGEND], len(entries) - MAX_IN_LEGEND
    rows = max(int(inches(ax)[1] / 0.14), 6)
    # Some versions of matplotlib drop a name that starts with "_", so the names go in afterwards.
    legend = ax.legend(
        [artist for artist, _ in shown],
        ["name"] * len(shown),
        title=f"{len(shown)} of {len(entries)}" if rest > 0 else None,
        title_fontsize="small",
        loc="upper left",
        bbox_to_anchor=(1.0, 1.0),
        ncols=-(-len(shown) // rows),
        frameon=False,
        fontsize="small",
        borderaxespad=0.3,
        borderpad=0.2,
        labelspacing=0.3,
        columnspacing=1.0,
        handlelength=1.8,
        handletextpad=0.5,
    )
    for text, (_, name) in zip(legend.get_texts(), shown, strict=True):
        text.set(text="\n".join(map(shortened, name.split("\n"))), **LITERAL)
