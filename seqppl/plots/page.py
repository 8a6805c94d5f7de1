"""The one-page overview. Its panels are chosen by what the fit can answer, not by which model it holds."""

from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from seqppl import Fit, UnsupportedQuery
from seqppl.plots import bands, curves, fans, mpl, replicas, residual_panels, shading, shares
from seqppl.plots.canvas import new_page
from seqppl.plots.densities import draw_emissions
from seqppl.plots.labels import MAX_IN_LEGEND
from seqppl.plots.matrix import draw_transition, transition_of
from seqppl.plots.mpl import Axes, Figure
from seqppl.plots.progress import trace
from seqppl.plots.selection import Selection, affordable_draws, select, thinned
from seqppl.plots.series import draw_columns, draw_series, legible_steps

Panel = Callable[[Axes], Any]

_TIMELINE_HEIGHT, _SUMMARY_HEIGHT, _TALL_HEIGHT = 1.6, 2.1, 3.0  # inches
# With more columns than this, all are shown together as a heat map.
_MAX_COLUMNS = 12
_AT_ONCE = 3
_MAX_SERIES = 3
_MAX_TIMELINES = 5
_FORECAST_STEPS = (3, 24)
_SIMULATIONS, _FITTED_STEPS = 200, 100
# A network simulates one step at a time, so the page asks it for no more steps than this in all.
_NETWORK_STEPS, _NETWORK_DRAWS = 200_000, (40, 200)


@dataclass
class _Plan:
    """The panels, each with its answer already computed, so that an unsupported query leaves no hole in the page."""

    timelines: list[Panel] = field(default_factory=list)  # each across the page
    summaries: list[Panel] = field(default_factory=list)  # two to a row
    checks: list[list[Panel]] = field(default_factory=list)  # whole rows
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def if_supported(self, subject: str) -> Iterator[None]:
        try:
            yield
        except UnsupportedQuery as reason:
            self.notes.append(f"No {subject}. {reason}")

    def carry_out(self, steps: dict[str, Callable[["_Plan"], None]]) -> None:
        """Add each subject's panels, in order. The subjects are worked on side by side, since each compiles."""

        def alone(subject: str) -> _Plan:
            own = _Plan(list(self.timelines) if subject == "states" else [])
            with own.if_supported(subject):
                steps[subject](own)
            return own

        pool = ThreadPoolExecutor(_AT_ONCE)
        try:
            pending = pool.map(alone, steps)
            mpl.load()
            parts = list(pending)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        self.timelines = []
        for part in parts:
            for name, own in vars(part).items():
                vars(self)[name] += own


def overview(fit: Fit, *, sequence: Hashable = None, column: Hashable = None, draws: int | None = None) -> Figure:
    """The page that suits the fit. By default it shows the longest few sequences or first few columns.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
        >>> seqppl.plots.overview(fit).axes[0].get_title("left")
        'Most probable states'
    """
    plan, light = _Plan(), thinned(fit, draws)
    observed = None
    with plan.if_supported("states, forecast or checks"):
        observed = light.observed
    first = select(observed or fit.data, sequence, column)
    longest = np.argsort(np.negative(first.data.lengths), kind="stable")[:_MAX_SERIES].tolist()
    sequences = [first] if sequence is not None else [replace(first, sequence=k) for k in longest]
    first, width = sequences[0], min(len(first.data.columns), _MAX_SERIES)
    columns = [first] if column is not None else [replace(first, column=k) for k in range(width)]
    series = sequences if len(sequences) > 1 else columns

    is_wide = len(series) > 1 and series is columns and len(first.data.columns) > _MAX_COLUMNS
    series = series[:1] if is_wide else series

    plan.timelines = [partial(draw_series, shown=shown, last=legible_steps(shown)) for shown in series]
    if observed and fit.method == "prior":
        # The states and residuals of parameters that have not seen the data say nothing.
        with plan.if_supported("simulations"):
            panel = partial(_predictive_panel, replicas.simulate(light))
            plan.summaries += [panel(name, shown) for shown in columns for name in ("distribution", "autocorrelation")]
            plan.timelines = [panel("series", shown) for shown in series]
    elif observed:
        steps: dict[str, Callable[[_Plan], None]] = {"states": partial(_plan_states, fit=light, series=series)}
        if light.has_discrete_states and sequence is None and len(first.data.lengths) > _MAX_SERIES:
            steps["shares of states"] = partial(_plan_shares, fit=light)
        steps |= _summary_steps(light, columns[:2]) | {"residuals": partial(_plan_residuals, fit=light, shown=first)}
        plan.carry_out(steps)
    if is_wide:
        plan.timelines.insert(0, partial(draw_columns, shown=first))
    if hasattr(fit, "trace"):
        plan.summaries.append(partial(trace, fit))
    return _lay_out(plan, fit, tall=len(first.symbols or ()) > MAX_IN_LEGEND)


def _predictive_panel(simulated: np.ndarray, name: str, shown: Selection) -> Panel:
    return partial(replicas.PANELS[name], shown=shown, sets=replicas.beside_observed(simulated, shown))


def _plan_states(plan: _Plan, fit: Fit, series: list[Selection]) -> None:
    if fit.chains:
        for name, chain in list(fit.chains.items())[: _MAX_TIMELINES - len(series)]:
            plan.timelines.append(partial(shading.draw_probabilities, shown=series[0], table=chain.smooth(), site=name))
    elif fit.has_discrete_states and fit.has_hidden_states:
        path, labels = fit.viterbi(), fit.state_labels
        plan.timelines = [
            partial(shading.draw_regimes, shown=shown, path=path, labels=labels, zoom=True) for shown in series
        ]
        if series[0].sequence == series[-1].sequence:
            plan.timelines.append(partial(shading.draw_probabilities, shown=series[0], table=fit.smooth()))
    elif fit.has_states and not fit.has_discrete_states and (fit.has_hidden_states or not fit.observed.complete):
        _plan_bands(plan, fit, series)


def _plan_bands(plan: _Plan, fit: Fit, series: list[Selection]) -> None:
    """A state on the data's scale is drawn over its series, and the others below, for the first sequence."""
    table = fit.smooth()
    for entry, label in enumerate(fit.state_labels):
        panel = partial(bands.draw_states, fit=fit, table=table, entries=[entry])
        rows = [row for row, shown in enumerate(series) if shown.name == fit.state_columns.get(label)]
        for row in rows:
            plan.timelines[row] = partial(panel, shown=series[row])
        if not rows and fit.has_hidden_states and len(plan.timelines) < _MAX_TIMELINES:
            plan.timelines.append(partial(panel, shown=series[0]))


def _simulations(fit: Fit) -> np.ndarray:
    if not fit.is_network:
        return replicas.simulate(fit, min(replicas.default_draws(fit), _SIMULATIONS))
    draws, (least, most) = _NETWORK_STEPS // len(fit.data.values), _NETWORK_DRAWS
    if draws < least:
        raise UnsupportedQuery("They are slow for a network and this much data: ask seqppl.plots.predictive_check.")
    return replicas.simulate(fit, min(draws, most))


def _plan_shares(plan: _Plan, fit: Fit) -> None:
    plan.timelines.append(partial(shares.draw_prevalence, table=fit.prevalence(), unit=fit.time_unit))


def _plan_emissions(plan: _Plan, fit: Fit, columns: list[Selection]) -> None:
    for shown in columns:
        with plan.if_supported("emissions"):
            plan.summaries.append(partial(draw_emissions, shown=shown, mixture=fit.emission_densities(shown.name)))


def _plan_fitted(plan: _Plan, fit: Fit, columns: list[Selection]) -> None:
    plan.summaries.append(partial(bands.draw_fitted, shown=columns[0], table=fit.fitted(), last=_FITTED_STEPS))


def _plan_simulations(plan: _Plan, fit: Fit, columns: list[Selection]) -> None:
    plan.summaries.append(_predictive_panel(_simulations(fit), "distribution", columns[0]))


def _plan_transitions(plan: _Plan, fit: Fit, columns: list[Selection]) -> None:
    if fit.has_stays:
        plan.summaries.append(partial(curves.draw_stays, table=fit.stay_lengths()))
        return
    few = fit.thin(affordable_draws(fit)) if fit.transition_covariates or fit.model.formulas else fit
    with plan.if_supported("transition matrix"):
        plan.summaries.append(partial(draw_transition, **transition_of(few)))
    for covariate in fit.transition_covariates[:1]:
        plan.summaries.append(partial(curves.draw_stationary, table=few.stationary_curves(covariate)))


def _plan_forecast(plan: _Plan, fit: Fit, columns: list[Selection]) -> None:
    if needed := fit.future_covariates:
        raise UnsupportedQuery(f"It needs future values of {', '.join(needed)}.")
    shown, steps = columns[0], int(np.clip(len(columns[0].values) // 10, *_FORECAST_STEPS))
    plan.summaries.append(partial(fans.draw_forecast, shown=shown, tables=fans.forecast_tables(fit, shown, steps)))


def _plan_residuals(plan: _Plan, fit: Fit, shown: Selection) -> None:
    errors = residual_panels.residuals_of(fit, shown)
    plan.checks.append([partial(draw, shown=shown, errors=errors) for draw in residual_panels.PANELS.values()])


def _summary_steps(fit: Fit, columns: list[Selection]) -> dict[str, Callable[[_Plan], None]]:
    if fit.has_emissions:
        steps = {"emissions": _plan_emissions}
    elif fit.is_gaussian and fit.has_hidden_states:
        # Simulated trends wander too far to show anything, and the residuals are the sharper check here.
        steps = {"fitted values": _plan_fitted}
    else:
        steps = {"simulations": _plan_simulations}
    if fit.has_discrete_states:
        steps["long-run probabilities"] = _plan_transitions
    steps["forecast"] = _plan_forecast
    return {subject: partial(step, fit=fit, columns=columns) for subject, step in steps.items()}


def _lay_out(plan: _Plan, fit: Fit, *, tall: bool) -> Figure:
    """Panels are `tall` where each has a row for each of many symbols."""
    rows = [plan.summaries[start : start + 2] for start in range(0, len(plan.summaries), 2)] + plan.checks
    timeline, summary = (_TALL_HEIGHT,) * 2 if tall else (_TIMELINE_HEIGHT, _SUMMARY_HEIGHT)
    heights = [timeline * len(plan.timelines), *(_SUMMARY_HEIGHT if row in plan.checks else summary for row in rows)]
    figure = new_page(fit, sum(heights), plan.notes)
    # Each part has its own margins, so that one row's legend does not narrow the others.
    parts = figure.subfigures(len(heights), height_ratios=heights, squeeze=False).ravel()
    axes = list(parts[0].subplots(len(plan.timelines), squeeze=False).ravel())
    for part, row in zip(parts[1:], rows, strict=True):
        axes += list(part.subplots(1, len(row), squeeze=False).ravel())
    for ax, panel in zip(axes, [*plan.timelines, *(panel for row in rows for panel in row)], strict=True):
        panel(ax)
    for ax in axes[: len(plan.timelines) - 1]:
        ax.set_xlabel("")
    return figure
