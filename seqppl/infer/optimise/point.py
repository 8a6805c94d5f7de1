"""What the methods that give a single estimate share: choosing among optima, and describing the winner."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from seqppl.density.preparation import explain_failure, require_valid, row_terms
from seqppl.density.program import Program, is_observed, log_density, named_values, sequence_sites
from seqppl.density.target import Objective, Target, constrain, evaluate, locate, pick, stack
from seqppl.infer.estimate import Estimate, Task
from seqppl.infer.optimise.laplace import standard_errors
from seqppl.infer.optimise.lbfgs import OptimisationResult
from seqppl.infer.optimise.starts import BOUNDARY
from seqppl.infer.relabelling import numbering
from seqppl.infer.relabelling.symmetry import find_symmetry, generic_near
from seqppl.runtime.compiling import compiled
from seqppl.zoo.base import Values
from seqppl.zoo.emissions.circular import angle_parameters

# Optima closer than this in their objective count as one.
_SAME_OPTIMUM = 1e-2
_MAX_OPTIMA = 6
# A collapsing variance gains at least half a nat for each nat that its logarithm falls.
_COLLAPSING_SLOPE = 0.4
# In nats: how far a row under a collapsing variance stands above the typical one, and what the typical row may lose
# at the best proper optimum.
_SPIKE = 7
_DISTORTION = 0.25


class Optimum(NamedTuple):
    values: Values
    objective: float
    converged: bool
    collapse: str | None = None
    trace: np.ndarray | None = None


class Expectation(NamedTuple):
    log_likelihood: Any
    of_sites: list[Any]
    values: Values


@compiled
def _expect(program: Program, values: Values) -> Expectation:
    trace = program.replay(values)
    expectations = [site["fn"].expectations(site["value"]) for site in sequence_sites(trace)]
    derived = {name: value for name, value in named_values(trace).items() if name not in values}
    return Expectation(log_density(trace, is_observed), expectations, derived)


@compiled
def score_and_derive(program: Program, values: Values) -> tuple[Any, Values]:
    """The log-likelihood at these values of the latent sites, and every parameter there."""
    trace = program.replay(values)
    return log_density(trace, is_observed), named_values(trace)


def sites_of(target: Target, values: Values) -> Values:
    return {latent.name: np.asarray(values[latent.name], float) for latent in target.latent_sites}


def e_step(target: Target, like: Values) -> Callable[[Values], Expectation]:
    """EM's E-step, as a function of parameters shaped like these."""
    function = _expect.given(target.program, sites_of(target, like))

    def expect(values: Values) -> Expectation:
        sites = sites_of(target, values)
        found = jax.tree.map(np.asarray, function(sites))
        return found._replace(values=sites | found.values)

    return expect


def point_of(target: Target, values: Values) -> np.ndarray:
    z = locate(target, stack([values]))[0]
    return np.nan_to_num(z, nan=np.nan, posinf=BOUNDARY, neginf=-BOUNDARY)


def require_no_random_effects(task: Task, method: str) -> None:
    if task.model.hierarchical:
        raise ValueError(
            f"Random intercepts must be integrated out, and method={method!r} would maximise over them. "
            "Use method='nuts' or 'svi'."
        )


def _median(terms: np.ndarray) -> float:
    return float(np.median(terms[~np.isnan(terms)])) if not np.isnan(terms).all() else np.nan


def _rows_fitted_exactly(task: Task, z: np.ndarray) -> str:
    """Words for the rows whose density at z is out of all proportion, if they are few."""
    terms = row_terms(task.target, z, task.data)
    rows = np.flatnonzero(terms > _median(terms) + _SPIKE)
    return f", on the value at {' and '.join(map(task.data.label, rows))}" if 0 < len(rows) <= 5 else ""


def collapsing(task: Task, objective: Objective, z: np.ndarray) -> str | None:
    """For any model: a positive parameter that is next to nothing, while the objective still has a slope in it."""
    target = task.target
    slopes, parts = target.split(evaluate(target, z, objective).gradient), target.split(z)
    spread = np.nanstd(task.data.values)
    negligible = np.log(1e-6 * min(spread, 1)) if spread > 0 else -BOUNDARY
    for latent in (latent for latent in target.latent_sites if not (latent.has_units or latent.is_simplex)):
        falling = (parts[latent.name] < negligible) & ~(np.abs(slopes[latent.name]) < _COLLAPSING_SLOPE)
        if falling.any():
            entry = f"{latent.name.lstrip('_')}{np.argwhere(falling)[0].tolist() or ''}"
            return f"{entry} collapses to the edge of its range{_rows_fitted_exactly(task, z)}"
    return None


def inspect(task: Task, objective: Objective, result: OptimisationResult) -> Optimum:
    values = pick(constrain(task.target, result.z[None]), 0)
    collapse = task.model.degeneracy(
        values, functools.cache(lambda: e_step(task.unpadded, values)(values).of_sites[0]), task.data
    )
    return Optimum(values, result.value, result.converged, collapse or collapsing(task, objective, result.z))


def collapse_error(collapse: str) -> ValueError:
    return ValueError(
        f"The likelihood has no maximum from any start tried: {collapse}. Use fewer states, hold that parameter "
        "with fixed=, or use method='nuts', which integrates over it."
    )


def known(task: Task) -> Estimate:
    """With every parameter fixed, all methods give the same: those values."""
    target, z = task.target, np.zeros(0)
    require_valid(target, z, task.data)
    sites = sites_of(target, pick(constrain(target, z[None]), 0)) if target.latent_sites else {}
    log_likelihood, values = jax.device_get(score_and_derive(target.program, sites))
    if not np.isfinite(log_likelihood):
        raise explain_failure(target, z, task.data)
    return Estimate(
        {name: value[None, None] for name, value in values.items()},
        errors={
            "sd": {name: np.zeros(value.shape) for name, value in values.items()},
            "lower": values,
            "upper": values,
        },
        numbers={"log_likelihood": float(log_likelihood), "parameters": 0},
    )


def conclude(task: Task, objective: Objective, optima: list[Optimum], unit: np.ndarray) -> Estimate:
    """The estimate at `optima[0]`, with the other distinct optima listed beside it."""
    target, best = task.target, optima[0]
    distinct = [best]
    for optimum in sorted(optima[1:], key=lambda optimum: -optimum.objective):
        if optimum.converged and not optimum.collapse and optimum.objective < distinct[-1].objective - _SAME_OPTIMUM:
            distinct.append(optimum)
    del distinct[_MAX_OPTIMA:]

    values = [optimum.values for optimum in distinct]

    def errors_at(values: Values) -> dict[str, Values]:
        z = point_of(target, values)
        return (
            {} if best.collapse else standard_errors(target, objective, z, unit, task.rng, angle_parameters(task.model))
        )

    errors = errors_at(best.values)
    generic = generic_near(np.nan_to_num(point_of(target, best.values)), unit, task.rng)
    # Labels that the user's starting values gave are kept.
    if not task.init and (symmetry := find_symmetry(target, task.model, task.info, generic)):
        values = [sites_of(target, one) for one in values]
        orders = numbering.of_points(target, task.model, symmetry, values, errors.get("sd"))
        values = [symmetry.permute(one, order) for one, order in zip(values, orders, strict=True)]
        errors = errors_at(values[0]) if (np.diff(orders[0]) < 0).any() else errors
    completed = [jax.device_get(score_and_derive(target.program, sites_of(target, one))) for one in values]
    log_likelihood, winner = completed[0]

    estimate = Estimate(
        {name: value[None, None] for name, value in winner.items()},
        mode_stats={"objective": np.array([optimum.objective for optimum in distinct])},
        mode_values=stack([one for _, one in completed]),
        errors=errors,
        trace=best.trace,
        numbers={"log_likelihood": float(log_likelihood), "parameters": target.size},
    )
    if best.collapse:
        estimate.problems.append(f"At the last iteration {best.collapse}, and the likelihood has no maximum there.")
    elif not best.converged:
        estimate.problems.append("The search stopped before it converged. Raise max_iterations, or try another method.")
    passed_over = [optimum for optimum in optima if optimum.collapse and optimum.objective > best.objective]
    if passed_over:
        highest = max(passed_over, key=lambda optimum: optimum.objective)
        higher, own = (row_terms(target, point_of(target, one.values), task.data) for one in (highest, best))
        if _median(higher - own) > _DISTORTION:
            estimate.problems.append(
                f"The likelihood has no maximum: {highest.collapse}. This estimate avoids that, and so fits the other "
                "rows poorly. Correct that value or set it to NaN, or use heavier tails or method='nuts'."
            )
        else:
            estimate.notes.append(f"This is the best proper optimum. At higher points, {highest.collapse}.")
    return estimate
