"""Data simulated from the posterior or the prior, beside the data observed."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from seqppl import Fit, UnsupportedQuery
from seqppl.data.autocorrelation import autocorrelations, lagged_pairs
from seqppl.plots.canvas import as_result, chosen_panels, several_axes
from seqppl.plots.labels import add_legend, annotate, name_x_ticks, number_x_ticks
from seqppl.plots.mpl import Axes
from seqppl.plots.residual_panels import lag_count
from seqppl.plots.selection import Selection, affordable_draws, require_fit, select
from seqppl.plots.series import draw_line, draw_series, draw_values, limit_view
from seqppl.plots.style import INK, MODEL, tint

_SHARES = np.linspace(0.005, 0.995, 100)
_MIN_DRAWS = 40
# A chain with more possible moves than this gets fewer draws.
_CHEAP_MOVES = 100
_SERIES_SHOWN = 5
_BAND_STRENGTH = 0.3


def predictive_check(
    fit: Fit,
    ax: Any = None,
    *,
    panels: str | Sequence[str] | None = None,
    sequence: Hashable = None,
    column: Hashable = None,
    draws: int | None = None,
    seed: int = 0,
) -> Any:
    """A posterior predictive check: simulated data against the observed. With `method="prior"`, a prior one.

    Args:
        ax: one Axes for each panel.
        panels: of "distribution", "autocorrelation" and "series". By default all; on one Axes, the first.
        sequence: the one to show. By default the series is the first, and the other panels pool them all.
        draws: the number of simulated data sets.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
        >>> [ax.get_title("left") for ax in seqppl.plots.predictive_check(fit, draws=50)]
        ['Observed and simulated', 'Autocorrelation', 'Series']
    """
    require_fit(fit)
    names = chosen_panels(panels, list(PANELS), ax)
    shown = select(fit.observed, sequence, column)
    sets = beside_observed(simulate(fit, draws, seed), shown)
    axes = several_axes(ax, len(names))
    for own, name in zip(axes, names, strict=True):
        PANELS[name](own, shown, sets, legend=own is axes[-1] or name == "series")
    return as_result(axes)


def default_draws(fit: Fit) -> int:
    # A chain of higher order has more moves than pairs of states.
    states = len(fit.state_labels) if fit.has_discrete_states else 1
    moves = max(states**2, np.size(fit.params.get("transition", 0)))
    return max(int(affordable_draws(fit) * min(_CHEAP_MOVES / moves, 1)), _MIN_DRAWS)


def simulate(fit: Fit, draws: int | None = None, seed: int = 0) -> np.ndarray:
    """[draw, time, column]."""
    return np.atleast_3d(fit.simulate(default_draws(fit) if draws is None else draws, seed=seed).to_numpy())


def beside_observed(simulated: np.ndarray, shown: Selection) -> np.ndarray:
    """[set, time]: the observed data and then each simulation, all with the same gaps, and symbols as codes."""
    kept, own = ~np.isnan(shown.masked(shown.pooled)), simulated[..., shown.column]
    if not kept.any():
        raise UnsupportedQuery(f"{shown.name!r} has no observed values here to check against.")
    if shown.symbols is not None:
        own = pd.Index(shown.symbols, tupleize_cols=False).get_indexer(own.ravel()).reshape(own.shape)
    sets = np.vstack([shown.pooled, own.astype(float)])
    # An explosive draw, as a wide prior can give, must stay extreme rather than become a gap.
    return np.where(kept, np.nan_to_num(sets, nan=1e100).clip(-1e100, 1e100), np.nan)


def _compare(ax: Axes, x: np.ndarray, features: np.ndarray, *, joined: bool, legend: bool) -> np.ndarray:
    """The first row of `features` against the middle 95% of the others. Returns the middle half."""
    lower, *middle, upper = np.quantile(features[1:], (0.025, 0.25, 0.75, 0.975), axis=0)
    median = np.median(features[1:], axis=0)
    band: Any
    typical: Any
    if joined:
        band = ax.fill_between(x, lower, upper, color=tint(MODEL, _BAND_STRENGTH), linewidth=0)
        typical = ax.plot(x, median, color=MODEL, linewidth=1, linestyle="--")[0]
        observed = ax.plot(x, features[0], color=INK, linewidth=1.2)[0]
    else:
        band = ax.bar(x, upper - lower, 0.6, bottom=lower, color=tint(MODEL, _BAND_STRENGTH))
        typical = ax.hlines(median, x - 0.3, x + 0.3, color=MODEL, linewidth=1, linestyle="--")
        observed = ax.plot(x, features[0], "o", color=INK, markersize=4)[0]
    if legend:
        add_legend(ax, [(observed, "observed"), (typical, "simulated"), (band, "95%")])
    return np.array(middle)


def _distribution(ax: Axes, shown: Selection, sets: np.ndarray, *, legend: bool = True) -> None:
    sets, symbols = sets[:, ~np.isnan(sets[0])], shown.symbols
    if symbols is not None:
        shares = np.stack([(sets == code).mean(1) for code in range(len(symbols))], -1)
        _compare(ax, np.arange(len(symbols)), shares, joined=False, legend=legend)
        ax.set_ylim(0, 1.05 * ax.get_ylim()[1])
        name_x_ticks(ax, symbols)
        annotate(ax, "Observed and simulated", shown.name, "share")
        return
    # Quantiles need no bins, so they suit counts and the wild scales of a prior alike.
    quantiles = np.quantile(sets, _SHARES, axis=1).T
    middle = _compare(ax, _SHARES, quantiles, joined=True, legend=legend)
    usual = np.r_[quantiles[0], middle.ravel()]
    reach = np.ptp(usual)
    limit_view(ax, usual, np.clip(ax.dataLim.intervaly, usual.min() - reach, usual.max() + reach))
    ax.set_xlim(0, 1)
    annotate(ax, "Observed and simulated", "quantile", shown.name)


def _autocorrelation(ax: Axes, shown: Selection, sets: np.ndarray, *, legend: bool = True) -> None:
    lags, starts = np.arange(1, lag_count(shown) + 1), shown.data.starts
    if shown.symbols is None:
        # A constant simulation has no correlation to speak of.
        features, labels = np.nan_to_num(autocorrelations(sets, starts, len(lags))), ("Autocorrelation", "correlation")
    else:
        # Symbols have no order, so their memory is measured by how often one comes again.
        pairs = {lag: lagged_pairs(~np.isnan(sets[0]), starts, lag) for lag in lags.tolist()}
        repeats = [((sets[:, k:] == sets[:, :-k]) & own).sum(1) / max(own.sum(), 1) for k, own in pairs.items()]
        features, labels = np.stack(repeats, -1), ("Repeats", "share with the same symbol")
    _compare(ax, lags, features, joined=len(lags) > 1, legend=legend)
    number_x_ticks(ax, 4)
    annotate(ax, labels[0], "lag", labels[1])


def _series(ax: Axes, shown: Selection, sets: np.ndarray, *, legend: bool = True) -> None:
    x = draw_series(ax, shown, "Series").x
    observed, examples = ax.lines[-1], sets[1 : 1 + _SERIES_SHOWN, shown.rows]
    style = {"color": tint(MODEL, 0.55), "zorder": 1}
    if shown.symbols is None:
        lines = [draw_line(ax, x, example, linewidth=0.6, **style) for example in examples]
        # One explosive example must not flatten the rest.
        if not np.isnan(examples).all():
            limit_view(ax, shown.values, np.median(np.nanmin(examples, 1)), np.median(np.nanmax(examples, 1)))
    else:
        lines = [draw_values(ax, x, examples[0], shown.symbols, **style)]
        lines[0].set_ydata(np.asarray(lines[0].get_ydata()) - 0.3)
    if legend:
        add_legend(ax, [(observed, "observed"), (lines[0], "simulated")])


PANELS = {"distribution": _distribution, "autocorrelation": _autocorrelation, "series": _series}
