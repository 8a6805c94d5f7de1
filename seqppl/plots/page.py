"""The one-page overview. Its panels are chosen by what the fit can answer, not by which model it holds."""

import textwrap
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from seqppl.data import Sequences
from seqppl.distributions import NeuralAutoregressive
from seqppl.plots import bands, curves, fans, replicas, residual_panels, shading
from seqppl.plots.densities import draw_emissions
from seqppl.plots.labels import DOUBTFUL, LITERAL
from seqppl.plots.matrix import draw_transition
from seqppl.plots.mixture import has_emissions, mixture_of
from seqppl.plots.progress import trace
from seqppl.plots.selection import Selection, select, thinned
from seqppl.plots.series import draw_series
from seqppl.results import Fit
from seqppl.results.dynamics import transition_covariates

Panel = Callable[[Axes], Any]

# In inches. The page is at most A4.
_WIDTH, _MAX_HEIGHT = 8.27, 11.69
_TIMELINE_HEIGHT, _SUMMARY_HEIGHT, _TEXT_HEIGHT = 1.6, 2.1, 0.25
_MAX_SERIES = 3
_MAX_TIMELINES = 5
_FORECAST_STEPS = (3, 24)
# A network simulates one step at a time, so the page asks it for no more steps than this in all.
_NETWORK_STEPS, _NETWORK_DRAWS = 200_000, (40, 200)


@dataclass
class _Plan:
    """The panels, each with its answer already computed, so that a refusal leaves no hole in the page."""

    timelines: list[Panel] = field(default_factory=list)  # each across the page
    summaries: list[Panel] = field(default_factory=list)  # two to a row
    checks: list[list[Panel]] = field(default_factory=list)  # whole rows
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def unless_refused(self, subject: str, *also: type[Exception]) -> Iterator[None]:
        refusals: tuple[type[Exception], ...] = (ValueError, NotImplementedError, *also)
        try:
            yield
        except refusals as refusal:
            self.notes.append(f"No {subject}. {refusal}".strip())


def overview(fit: Fit, *, sequence: Hashable = None, column: Hashable = None, draws: int | None = None) -> Figure:
    """The page that suits the fit. By default it shows the longest few sequences or first few columns."""
    plan, light = _Plan(), thinned(fit, draws)
    answers = False
    with plan.unless_refused("states, forecast or checks"):
        fit.replay.require_unchanged()
        answers = True
    first = select(light, sequence, column) if answers else Selection.of(fit.data, sequence, column)
    sequences = [first] if sequence is not None else [replace(first, sequence=k) for k in _longest(first.data)]
    first, width = sequences[0], min(len(first.data.columns), _MAX_SERIES)
    columns = [first] if column is not None else [replace(first, column=k) for k in range(width)]
    series = sequences if len(sequences) > 1 else columns

    if not answers:
        plan.timelines += [partial(draw_series, shown=shown) for shown in series]
    elif fit.method == "prior":
        # The states and residuals of parameters that have not seen the data say nothing.
        _plan_prior(plan, light, series, columns, only_shown=sequence is not None)
    else:
        _plan_timelines(plan, light, series)
        _plan_summaries(plan, light, columns[:2], only_shown=sequence is not None)
        with plan.unless_refused("residuals"):
            errors = residual_panels.residuals_of(light, first, only_shown=sequence is not None)
            plan.checks.append([partial(draw, shown=first, errors=errors) for draw in residual_panels.PANELS.values()])
    if fit.estimate.trace is not None:
        plan.summaries.append(partial(trace, fit))
    if fit.problems:
        plan.notes.append(DOUBTFUL)
    return _lay_out(plan, fit.title)


def _longest(data: Sequences) -> list[int]:
    return np.argsort(np.negative(data.lengths), kind="stable")[:_MAX_SERIES].tolist()


def _plan_prior(plan: _Plan, fit: Fit, series: list[Selection], columns: list[Selection], *, only_shown: bool) -> None:
    with plan.unless_refused("simulations"):
        simulated = replicas.simulate(fit)

        def panel(name: str, shown: Selection) -> Panel:
            sets = replicas.beside_observed(simulated, shown, only_shown=only_shown)
            return partial(replicas.PANELS[name], shown=shown, sets=sets)

        plan.summaries += [panel(name, shown) for shown in columns for name in ("distribution", "autocorrelation")]
        plan.timelines += [panel("series", shown) for shown in series]
    plan.timelines = plan.timelines or [partial(draw_series, shown=shown) for shown in series]


def _plan_timelines(plan: _Plan, fit: Fit, series: list[Selection]) -> None:
    plan.timelines = [partial(draw_series, shown=shown) for shown in series]
    if isinstance(fit.replay.law, NeuralAutoregressive):
        return
    first, one_sequence = series[0], series[0].sequence == series[-1].sequence
    with plan.unless_refused("states"):
        if fit.has_discrete_states and fit.has_hidden_states:
            path, labels = fit.viterbi(), fit.replay.state_labels(fit.replay.law.states)
            plan.timelines = [partial(shading.draw_regimes, shown=shown, path=path, labels=labels) for shown in series]
            if one_sequence:
                plan.timelines.append(partial(shading.draw_probabilities, shown=first, table=fit.smooth()))
        elif not fit.has_discrete_states and (fit.has_hidden_states or not first.data.complete):
            _plan_bands(plan, fit, series)


def _plan_bands(plan: _Plan, fit: Fit, series: list[Selection]) -> None:
    """A state on the data's scale is drawn over its series, and the others below, for the first sequence."""
    table = fit.smooth()
    for entry in range(len(bands.labels_in(fit, table))):
        column = bands.tracked_column(fit, series[0], entry)
        panel = partial(bands.draw_states, fit=fit, table=table, entries=[entry])
        rows = [row for row, shown in enumerate(series) if shown.column == column]
        for row in rows:
            plan.timelines[row] = partial(panel, shown=series[row])
        if not rows and fit.has_hidden_states and len(plan.timelines) < _MAX_TIMELINES:
            plan.timelines.append(partial(panel, shown=series[0]))


def _simulations(fit: Fit) -> np.ndarray:
    if not isinstance(fit.replay.law, NeuralAutoregressive):
        return replicas.simulate(fit)
    draws, (least, most) = _NETWORK_STEPS // len(fit.data.values), _NETWORK_DRAWS
    if draws < least:
        raise ValueError("They are slow for a network and this much data: ask seqppl.plots.predictive_check.")
    return replicas.simulate(fit, min(draws, most))


def _plan_summaries(plan: _Plan, fit: Fit, columns: list[Selection], *, only_shown: bool) -> None:
    first = columns[0]
    if has_emissions(fit):
        with plan.unless_refused("emissions"):
            plan.summaries += [partial(draw_emissions, mixture=mixture_of(fit, shown)) for shown in columns]
    else:
        with plan.unless_refused("simulations"):
            sets = replicas.beside_observed(_simulations(fit), first, only_shown=only_shown)
            plan.summaries.append(partial(replicas.PANELS["distribution"], shown=first, sets=sets))
    if fit.has_discrete_states:
        with plan.unless_refused("transition matrix"):
            plan.summaries.append(partial(draw_transition, fit=fit, table=fit.n_step(1)))
        for covariate in transition_covariates(fit.replay)[:1]:
            with plan.unless_refused("long-run probabilities"):
                plan.summaries.append(partial(curves.draw_stationary, table=fit.stationary_curves(covariate)))
    # The id, the time and whatever is constant within a subject continue by themselves.
    if fit.replay.law.varying and (needed := [name for name in fit.model.needed_ahead if name in fit.replay.changing]):
        plan.notes.append(f"No forecast. It needs future values of {', '.join(needed)}.")
        return
    # A model that holds arrays as long as the data fails on more steps, and JAX calls that a TypeError.
    with plan.unless_refused("forecast", *[TypeError] * bool(fit.replay.law.varying)):
        steps = int(np.clip(len(first.values) // 10, *_FORECAST_STEPS))
        plan.summaries.append(partial(fans.draw_forecast, outlook=fans.look_ahead(fit, first, steps)))


def _lay_out(plan: _Plan, title: str) -> Figure:
    rows = [plan.summaries[start : start + 2] for start in range(0, len(plan.summaries), 2)] + plan.checks
    heading = textwrap.wrap(title, 90, max_lines=3)
    notes = [line for note in plan.notes for line in textwrap.wrap(note, 125, max_lines=2)]
    heights = [_TIMELINE_HEIGHT * len(plan.timelines), *[_SUMMARY_HEIGHT] * len(rows)]
    height = min(sum(heights) + _TEXT_HEIGHT * (len(heading) + len(notes)), _MAX_HEIGHT)
    figure = plt.figure(figsize=(_WIDTH, height), layout=ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.05))
    figure.suptitle("\n".join(heading), fontsize="medium", fontweight="bold", **LITERAL)
    if notes:
        figure.supxlabel("\n".join(notes), x=0.01, ha="left", fontsize="small", **LITERAL)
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
