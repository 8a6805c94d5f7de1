"""Matplotlib's modules, imported on first use. That takes half a second, in which an overview's queries can compile."""

# ruff: noqa: F401
from typing import TYPE_CHECKING, Any


def load() -> Any:
    import matplotlib.pyplot

    return matplotlib


if TYPE_CHECKING:
    from matplotlib import axes, collections, colormaps, colors, dates, lines, patches, path, pyplot, ticker
    from matplotlib.axes import Axes
    from matplotlib.colorbar import Colorbar
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D
    from matplotlib.patches import FancyBboxPatch
else:
    # These serve annotations only.
    Axes = Colorbar = FancyBboxPatch = Figure = Line2D = Any

    def __getattr__(name: str) -> Any:
        # Python itself asks a module for names such as `__path__`.
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(load(), name)
