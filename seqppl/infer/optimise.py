"""Maximum likelihood and MAP, by L-BFGS from many starts or in closed form."""

import numpy as np

from seqppl.infer.estimate import Estimate, Task
from seqppl.infer.point import Optimum, collapse_error, conclude, expect, require_no_random_effects
from seqppl.infer.search import MOST_ITERATIONS, Summit, climb
from seqppl.infer.target import LIKELIHOOD, POSTERIOR, POSTERIOR_MODE, Objective, constrain, evaluate, pick

# Each nat that a variance's logarithm falls gains at least half a nat for as long as it is collapsing.
_COLLAPSING_SLOPE = 0.4


def _inspect(task: Task, objective: Objective, summit: Summit) -> Optimum:
    target = task.target
    values = pick(constrain(target, summit.z[None]), 0)
    collapse = task.model.degeneracy(values, lambda: expect(target, values).of_sites[0], task.data)
    gradients, parts = target.split(evaluate(target, summit.z, objective).gradient), target.split(summit.z)
    for slot in target.slots:
        if collapse is None and not slot.has_units and summit.converged:
            falling = ~(np.abs(gradients[slot.name]) < _COLLAPSING_SLOPE) & (
                parts[slot.name] < np.log(1e-6 * _size(task))
            )
            if falling.any():
                where = np.argwhere(falling)[0].tolist()
                collapse = f"{slot.name.lstrip('_')}{where or ''} collapses to the edge of its range"
    return Optimum(values, summit.value, summit.converged, collapse)


def _size(task: Task) -> float:
    return float(max(np.nanstd(task.data.values), np.nanvar(task.data.values), 1))


def optimise(task: Task, method: str, *, max_iterations: int = MOST_ITERATIONS) -> Estimate:
    require_no_random_effects(task, method)
    objective = POSTERIOR_MODE if method == "map" else LIKELIHOOD
    starts = task.find_starts(2 * task.model.search_width)
    solution = task.model.solve(method, task.data)
    if solution is not None:
        return conclude(task, objective, [Optimum(task.model.as_sites(solution), np.nan, True)], starts.unit)
    if method not in ("mle", "map"):
        raise ValueError(f"method={method!r} is for zoo.AR only. Use method='mle'.")

    optima = []
    with task.bar("optimising", len(starts.points)) as bar:
        for number, z in enumerate(starts.points):
            if number % 2:
                # The Jacobian keeps a climb off the boundaries, where it would stall, until it has found a hill.
                z = climb(task.target, POSTERIOR, z, starts.unit, 0.1, max_iterations).z
            optima.append(climb(task.target, objective, z, starts.unit, 1e-3, max_iterations))
            bar.update()
    optima.sort(key=lambda summit: -summit.value)
    inspected = [_inspect(task, objective, summit) for summit in optima]
    for summit, optimum in zip(optima, inspected, strict=True):
        if not optimum.collapse:
            best = _inspect(task, objective, climb(task.target, objective, summit.z, starts.unit, 1e-8, max_iterations))
            if not best.collapse:
                return conclude(
                    task,
                    objective,
                    [best._replace(converged=best.converged or summit.converged), *inspected],
                    starts.unit,
                )
    raise collapse_error(inspected[0].collapse or best.collapse or "")
