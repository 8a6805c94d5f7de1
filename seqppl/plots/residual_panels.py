"""One-step residuals against what they should be: independent and standard normal."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from scipy.special import betaincinv, ndtr, ndtri

from seqppl import Fit, UnsupportedQuery
from seqppl.data.autocorrelation import autocorrelations
from seqppl.plots.canvas import as_result, chosen_panels, several_axes
from seqppl.plots.labels import annotate, number_x_ticks
from seqppl.plots.mpl import Axes
from seqppl.plots.selection import Selection, select, thinned
from seqppl.plots.series import MAX_POINTS
from seqppl.plots.style import GREY, MODEL, PALE
from seqppl.plots.timeline import Timeline

_TAILS = (0.025, 0.975)
_BOUND = ndtri(_TAILS[1])
_MAX_LAGS = 30


def residuals(
    fit: Fit,
    ax: Any = None,
    *,
    panels: str | Sequence[str] | None = None,
    sequence: Hashable = None,
    column: Hashable = None,
    draws: int | None = None,
    seed: int = 0,
) -> Any:
    """One-step residuals. Grey marks where 95% of the points fall if the model is right.

    Args:
        ax: one Axes for each panel.
        panels: of "series", "qq" and "autocorrelation". By default all, or the first on a single Axes.
        sequence: the one to show. By default the series is the first, and the other panels pool them all.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
        >>> seqppl.plots.residuals(fit, panels="qq").get_title("left")
        'Normal quantiles'
    """
    fit = thinned(fit, draws)
    names = chosen_panels(panels, list(PANELS), ax)
    shown = select(fit.observed, sequence, column)
    errors = residuals_of(fit, shown, seed)
    axes = several_axes(ax, len(names))
    for own, name in zip(axes, names, strict=True):
        PANELS[name](own, shown, errors)
    return as_result(axes)


def residuals_of(fit: Fit, shown: Selection, seed: int = 0) -> np.ndarray:
    """One for each row of the data; NaN where there is none."""
    every = fit.residuals(seed=seed).to_numpy().reshape(len(shown.pooled), -1)[:, shown.column]
    errors = shown.masked(np.where(np.isfinite(every), every, np.nan))
    if np.isnan(errors).all():
        raise UnsupportedQuery(f"{shown.name!r} has no residuals here: its values are missing or taken as given.")
    return errors


def lag_count(shown: Selection) -> int:
    return int(np.clip(max(shown.data.lengths) // 4, 1, _MAX_LAGS))


def _dots(count: int) -> dict[str, Any]:
    size = 4 if count < 500 else 1.5 if count < 20_000 else 0.4
    return {"marker": ".", "linestyle": "none", "color": MODEL, "markersize": size}


def _series(ax: Axes, shown: Selection, errors: np.ndarray) -> None:
    timeline, own = Timeline(shown.times), errors[shown.rows]
    ax.axhspan(-_BOUND, _BOUND, color=PALE, linewidth=0, zorder=0)
    ax.plot(timeline.x, own, rasterized=len(own) > MAX_POINTS, **_dots(len(own)))
    ylabel = f"residual of {shown.name}" if len(shown.data.columns) > 1 else "residual"
    timeline.mark(ax, shown.titled("Residuals"), ylabel)


def _quantiles(ax: Axes, shown: Selection, errors: np.ndarray) -> None:
    ordered = np.sort(errors[~np.isnan(errors)])
    count = len(ordered)
    ranks = np.arange(count)
    if count > MAX_POINTS:
        # Evenly along the axis, which keeps every point of the tails.
        reach = -ndtri(0.5 / count)
        ranks = np.unique((ndtr(np.linspace(-reach, reach, MAX_POINTS // 4)) * count).astype(int))
    expected = ndtri((ranks + 0.5) / count)
    # Each order statistic of uniform values has a beta distribution.
    lower, upper = (ndtri(betaincinv(ranks + 1, count - ranks, tail)) for tail in _TAILS)
    ax.fill_between(expected, lower, upper, color=PALE, linewidth=0)
    ax.plot(expected, ordered[ranks], **_dots(len(ranks)))
    ax.plot(expected[[0, -1]], expected[[0, -1]], color=GREY, linewidth=0.7, zorder=1)
    annotate(ax, "Normal quantiles", "expected", "residual")


def _autocorrelation(ax: Axes, shown: Selection, errors: np.ndarray) -> None:
    lags = np.arange(1, lag_count(shown) + 1)
    correlations = autocorrelations(errors, shown.data.starts, len(lags))
    bound = _BOUND / np.sqrt(np.count_nonzero(~np.isnan(errors)))
    ax.axhspan(-bound, bound, color=PALE, linewidth=0, zorder=0)
    ax.vlines(lags, 0, correlations, color=MODEL, linewidth=1)
    ax.plot(lags, correlations, **_dots(len(lags)))
    ax.axhline(0, color=GREY, linewidth=0.7, zorder=1)
    number_x_ticks(ax, 4)
    annotate(ax, "Autocorrelation", "lag", "correlation")


PANELS = {"series": _series, "qq": _quantiles, "autocorrelation": _autocorrelation}
