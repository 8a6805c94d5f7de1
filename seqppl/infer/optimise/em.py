"""EM: an exact E-step, then the model's closed forms where it has them and gradient steps elsewhere."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from seqppl.density.program import is_observed, log_density, named_values, sequence_sites
from seqppl.density.target import LIKELIHOOD, Target, constrain, evaluate, pick
from seqppl.infer.estimate import Estimate, Task
from seqppl.infer.optimise.lbfgs import MAX_DENSE, lbfgs
from seqppl.infer.optimise.maximum import point_search
from seqppl.infer.optimise.point import (
    Optimum,
    collapse_error,
    collapsing,
    conclude,
    e_step,
    point_of,
    require_no_random_effects,
)
from seqppl.runtime.compiling import compiled
from seqppl.zoo.base import Values

# Every start gets a short run, and the most promising go on. Gains are in nats, which have no units.
_TRIAL_ITERATIONS = 30
_FINALISTS = 6
_FINALIST_GAIN = 1e-4
_OTHER_HILL = 0.05
_ROUNDING = 1e-10
_M_STEP_ITERATIONS = 8
_RESCALING_INTERVAL = 20


@compiled
def _expected_log_joint(target: Target, z: Any, held: Values, expectations: list[Any]) -> Any:
    def objective(z: Any) -> tuple[Any, Values]:
        trace = target.trace(z, held)
        sequences = sequence_sites(trace)
        total = log_density(trace, lambda site: is_observed(site) and all(site is not other for other in sequences))
        for site, expected in zip(sequences, expectations, strict=True):
            weight = 1 if site["scale"] is None else site["scale"]
            total += weight * site["fn"].expected_log_joint(expected, site["value"])
        return total, named_values(trace)

    return jax.value_and_grad(objective, has_aux=True)(z)


def _widths(objective: Callable[[np.ndarray], Any], z: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Each coordinate's width. Near a boundary one grows far wider than the rest, and would otherwise only creep."""
    slope = objective(z)[1]
    change = np.array([objective(z + 1e-3 * step)[1][k] - slope[k] for k, step in enumerate(np.diag(unit))])
    strength = np.abs(change * unit / 1e-3)
    return unit / np.sqrt(np.where(strength > 0, strength, 1).clip(1e-8, 1e8))


class _Run:
    """EM from one start. It can be continued."""

    def __init__(self, task: Task, z: np.ndarray, unit: np.ndarray) -> None:
        self.task, self.z, self.unit, self.steps = task, z, unit, unit
        # The user's values are taken as they are, exact zeros included.
        values = pick(constrain(task.target, z[None]), 0) | task.init
        self.expect = e_step(task.target, values)
        self.current = self.expect(values)
        self.trace = [float(self.current.log_likelihood)]
        self.gain = np.inf
        self.collapse: str | None = None

    def _maximise(self) -> Values:
        target, (_, expectations, values) = self.task.target, self.current
        model = self.task.model
        closed = (
            model.maximise(expectations[0], values, self.task.data) if expectations and not model.partly_fixed else {}
        )
        held = {latent.name: closed[latent.name] for latent in target.latent_sites if latent.name in closed}
        if len(held) == len(target.latent_sites):
            return held
        on_device = jax.device_put((held, expectations))

        def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
            (value, _), gradient = _expected_log_joint(target, z, *on_device)
            return float(value), np.asarray(gradient)

        if len(self.trace) % _RESCALING_INTERVAL == 0 and target.size <= MAX_DENSE:
            self.steps = _widths(objective, self.z, self.unit)
        self.z = lbfgs(objective, self.z, self.steps, 1e-7, _M_STEP_ITERATIONS)[0]
        return jax.device_get(_expected_log_joint(target, self.z, *on_device)[0][1])

    def advance(self, iterations: int, tolerance: float) -> None:
        while len(self.trace) <= iterations and self.gain > tolerance and not self.collapse:
            values = self._maximise()
            following = self.expect(values)
            # The states' weights are taken from before the step: after a collapse they may not be finite.
            self.collapse = self.task.model.degeneracy(
                following.values, lambda: self.current.of_sites[0], self.task.data
            )
            self.gain = float(following.log_likelihood) - self.trace[-1]
            if not np.isfinite(self.gain):
                self.collapse = self.collapse or "a variance collapses to zero"
            # A fall within rounding is convergence. A larger one is a faulty M-step, and the trace must show it.
            elif not -_ROUNDING * abs(self.trace[-1]) < self.gain < 0:
                self.current = following
                self.trace.append(float(following.log_likelihood))
        if not self.collapse and self.gain <= tolerance:
            self.collapse = collapsing(self.task, LIKELIHOOD, point_of(self.task.target, self.current.values))

    def optimum(self, tolerance: float) -> Optimum:
        return Optimum(self.current.values, self.trace[-1], self.gain <= tolerance, self.collapse, np.array(self.trace))


def _beyond(task: Task, runs: list[_Run], unit: np.ndarray) -> list[np.ndarray]:
    """A start on a higher hill than these runs found, if splitting and merging states leads to one."""
    if not (runs and task.searches_widely and task.info.states):
        return []
    search, best = point_search(task, LIKELIHOOD, unit), max(runs, key=lambda run: run.trace[-1])
    reached = search.maximise(point_of(task.target, best.current.values))
    found = search.best(search.with_moves([reached]))
    return [found.z] if found and found.value > best.trace[-1] + _OTHER_HILL else []


def _still_rising(task: Task, values: Values, unit: np.ndarray) -> str | None:
    """The parameter, if any, in which the likelihood itself still has a clear slope."""
    slopes = evaluate(task.target, point_of(task.target, values), LIKELIHOOD).gradient * unit
    steep = np.abs(slopes) > 0.01 * np.sqrt(task.data.values.size)
    return next((name.lstrip("_") for name, part in task.target.split(steep).items() if part.any()), None)


def expectation_maximisation(task: Task, *, max_iterations: int = 5000, tolerance: float = 1e-9) -> Estimate:
    require_no_random_effects(task, "em")
    starts = task.find_starts(2 * task.model.search_width)
    runs = []
    with task.bar("EM", len(starts.points) + 1) as bar:
        for z in starts.points:
            runs.append(_Run(task, z, starts.unit))
            runs[-1].advance(min(_TRIAL_ITERATIONS, max_iterations), max(tolerance, _FINALIST_GAIN))
            bar.update()
        finalists: list[_Run] = []
        for run in sorted(runs, key=lambda run: -run.trace[-1]):
            if len(finalists) < _FINALISTS:
                run.advance(max_iterations, max(tolerance, _FINALIST_GAIN))
                finalists += [] if run.collapse else [run]
        for z in _beyond(task, finalists, starts.unit):
            finalists.append(_Run(task, z, starts.unit))
            finalists[-1].advance(max_iterations, max(tolerance, _FINALIST_GAIN))
        for run in sorted(finalists, key=lambda run: -run.trace[-1]):
            run.advance(max_iterations, tolerance)
            if not run.collapse:
                break
    # One who asks for so many steps from one start gets the last of them, with the collapse named.
    if run.collapse and not (len(runs) == 1 and len(run.trace) > max_iterations):
        raise collapse_error(run.collapse)

    collapsed = [other for other in runs if other.collapse and other not in finalists]
    others = [other.optimum(_FINALIST_GAIN) for other in finalists + collapsed if other is not run]
    best = run.optimum(tolerance)
    estimate = conclude(task, LIKELIHOOD, [best, *others], starts.unit)
    if not estimate.problems and (name := _still_rising(task, best.values, starts.unit)):
        estimate.problems.append(
            f"EM stalled while the likelihood still rises in {name}: the hidden path ties that parameter down, as "
            "when it acts on a state without noise. Use method='mle'."
        )
    return estimate
