"""Maximum likelihood and MAP, by L-BFGS from many starts or in closed form."""

import numpy as np

from seqppl.density.target import LIKELIHOOD, POSTERIOR_MODE, Objective
from seqppl.infer.estimate import Estimate, Task
from seqppl.infer.optimise.lbfgs import MAX_ITERATIONS, maximise
from seqppl.infer.optimise.point import Optimum, collapse_error, conclude, inspect, require_no_random_effects
from seqppl.infer.optimise.search import Search

# What the log-likelihood falls by, one standard error from its maximum.
_ONE_STANDARD_ERROR = 0.5


def point_search(task: Task, objective: Objective, unit: np.ndarray, iterations: int = MAX_ITERATIONS) -> Search:
    """A search that builds on no optimum at which a variance has collapsed."""
    return Search(
        task, task.target, objective, unit, lambda result: not inspect(task, objective, result).collapse, iterations
    )


def _proper_first(task: Task, optima: list[Optimum]) -> tuple[list[int], list[str]]:
    """The order in which to take these ranked optima, and a note if an improper one yields to a lower one."""
    order = list(range(len(optima)))
    top = next((optimum for optimum in optima if not optimum.collapse), None)
    if top is None or not (reason := task.model.impropriety(top.values, task.data)):
        return order, []
    for k, optimum in enumerate(optima):
        gap, usable = top.objective - optimum.objective, optimum.converged and not optimum.collapse
        if usable and gap < _ONE_STANDARD_ERROR and not task.model.impropriety(optimum.values, task.data):
            return [k, *order], [f"This is the best proper optimum. The objective is {gap:.2g} higher where {reason}."]
    return order, []


def optimise(task: Task, method: str, *, max_iterations: int = MAX_ITERATIONS) -> Estimate:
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

    search = point_search(task, objective, starts.unit, max_iterations)
    with task.bar("optimising", len(starts.points)) as bar:
        results = search.with_moves(search.from_starts(starts, bar.update))
    optima = [inspect(task, objective, result) for result in results]
    order, notes = _proper_first(task, optima)
    for result, optimum in ((results[k], optima[k]) for k in order):
        if not optimum.collapse:
            polished = maximise(task.target, objective, result, starts.unit, 1e-8, max_iterations, newton=True)
            best = inspect(task, objective, polished)
            if not best.collapse:
                best = best._replace(converged=best.converged or result.converged)
                estimate = conclude(task, objective, [best, *optima], starts.unit)
                estimate.notes += notes
                return estimate
    raise collapse_error(optima[0].collapse or best.collapse or "")
