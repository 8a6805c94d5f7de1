"""Maximum likelihood and MAP, by L-BFGS from many starts or in closed form."""

import functools

import numpy as np

from seqppl.infer.estimate import Estimate, Task
from seqppl.infer.point import Optimum, collapse_error, collapsing, conclude, e_step, require_no_random_effects
from seqppl.infer.search import MOST_ITERATIONS, Summit, climb
from seqppl.infer.target import LIKELIHOOD, POSTERIOR, POSTERIOR_MODE, Objective, constrain, pick


def _inspect(task: Task, objective: Objective, summit: Summit) -> Optimum:
    values = pick(constrain(task.target, summit.z[None]), 0)
    collapse = task.model.degeneracy(
        values, functools.cache(lambda: e_step(task.target, values)(values).of_sites[0]), task.data
    )
    return Optimum(values, summit.value, summit.converged, collapse or collapsing(task, objective, summit.z))


def optimise(task: Task, method: str, *, max_iterations: int = MOST_ITERATIONS) -> Estimate:
    require_no_random_effects(task, method)
    objective = POSTERIOR_MODE if method == "map" else LIKELIHOOD
    starts = task.find_starts(2 * task.model.search_width)
    if task.model.partly_fixed and method not in ("mle", "map"):
        raise ValueError(f"{method} takes no fixed parameters. Use method='mle'.")
    solution = None if task.model.partly_fixed else task.model.solve(method, task.data)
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
