"""Colours and patterns. They are set artist by artist, so matplotlib's global settings stay as they are."""

from typing import Any

from seqppl.plots import mpl

# The palette of Okabe and Ito, with grey for black, which is kept for the data.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#777777")
MODEL = COLOURS[0]
INK = "#222222"
GREY = "#777777"
PALE = "#D9D9D9"

_DASHES = ("-", "--", "-.", (0, (1, 1)), (0, (5, 1, 1, 1, 1, 1)))
_MARKERS = "os^Dv<>"
_HATCHES = ("", "///", "\\\\\\", "...", "xxx", "|||", "---", "++")
_MAX_BY_COLOUR_ALONE = 4


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def tint(shade: Any, strength: float) -> tuple[float, ...]:
    """A colour mixed with white. Unlike transparency, it survives EPS."""
    return tuple(1 - strength * (1 - channel) for channel in mpl.colors.to_rgb(shade))


def line_style(number: int) -> dict[str, Any]:
    return {"color": colour(number), "linestyle": _DASHES[number % len(_DASHES)], "linewidth": 1.4}


def area_style(number: int, count: int, strength: float = 0.8) -> dict[str, Any]:
    """The fill of one of `count` states. When the colours come round again, the patterns have moved on."""
    hatch = _HATCHES[(number + number // len(COLOURS)) % len(_HATCHES)]
    return {
        "facecolor": tint(colour(number), strength),
        "edgecolor": tint(INK, strength),
        "linewidth": 0,
        "hatch": hatch if hatch and count > _MAX_BY_COLOUR_ALONE else None,
    }
