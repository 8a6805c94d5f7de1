"""Local optimisation: L-BFGS, preconditioned by the curvature that it meets."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from seqppl.density.target import Evaluation, Objective, Target, evaluator

Evaluator = Callable[[np.ndarray], Evaluation]

# Beyond this many coordinates, curvature and mass matrices are diagonal.
MAX_DENSE = 300
MAX_ITERATIONS = 1000
FIRST_ROUND = 30
# In units. A coordinate that runs off to a boundary has no width of its own.
_WIDEST = 3.0
# A slope this steep, per width, is no peak.
STEEP = 0.1
_MAX_SHORTENINGS = 8
_value_and_gradient = attrgetter("value", "gradient")


class OptimisationResult(NamedTuple):
    z: np.ndarray
    value: float
    converged: bool  # whether it stopped before its iterations ran out
    widths: np.ndarray  # of each coordinate, with the others held
    stationary: bool  # whether the slope vanishes there, as it does not where a density is unbounded
    start: np.ndarray


def lbfgs(
    function: Callable[[np.ndarray], Any], start: np.ndarray, factor: np.ndarray, tolerance: float, iterations: int
) -> tuple[np.ndarray, float, int]:
    """Maximise `function(z) -> (value, gradient)` over z = start + factor u, until no slope in u exceeds `tolerance`.

    `factor` is a matrix or its diagonal. Returns the point, the value there and the iterations used.
    """
    apply = np.matmul if factor.ndim == 2 else np.multiply
    base, slope = function(start)
    if not np.isfinite(base):
        return start, -np.inf, 0

    def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(start + apply(factor, step))
        if np.isfinite(value) and np.isfinite(gradient).all():
            return base - value, -apply(gradient, factor)
        # A finite wall, from which the line search steps back by a sensible amount.
        return 1 + float(np.abs(apply(slope, factor) * step).sum()), np.zeros_like(step)

    options = {"maxiter": iterations, "maxfun": 3 * iterations + 20, "gtol": tolerance, "ftol": 1e-14}
    with np.errstate(over="ignore", invalid="ignore"):
        result = minimize(
            loss, np.zeros_like(start), jac=True, method="L-BFGS-B", options=options | {"maxcor": 20, "maxls": 40}
        )
    if not result.fun <= 0:
        return start, base, result.nit
    return start + apply(factor, result.x), base - result.fun, result.nit


def _probe(
    at: Evaluator, z: np.ndarray, value: Any, gradient: np.ndarray, directions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Along each direction from its own point: a step that is short beside the peak's width, and the gradient there."""
    steps, gradients = np.full((len(directions), 1), 1e-3), np.empty_like(directions)
    slopes, left = np.vecdot(gradient, directions), np.arange(len(directions))
    z, value = np.broadcast_to(z, directions.shape), np.broadcast_to(value, len(directions))
    for shortenings in range(_MAX_SHORTENINGS + 1):
        found = at(z[left] + steps[left] * directions[left])
        gradients[left], bend = found.gradient, np.abs(found.value - value[left] - steps[left, 0] * slopes[left])
        left, bend = left[~(bend < 0.01)], bend[~(bend < 0.01)]
        if not len(left) or shortenings == _MAX_SHORTENINGS:
            break
        steps[left, 0] *= np.where(np.isfinite(bend), 0.03 / np.sqrt(bend), 0.01)
    return steps, gradients


def equilibrated(
    target: Target,
    at: Evaluator,
    z: np.ndarray,
    value: np.ndarray,
    gradient: np.ndarray,
    widths: np.ndarray,
    unit: np.ndarray,
) -> np.ndarray:
    """Better widths at each of a stack of points, from the size of each row of the Hessian within its site.

    Two gradients a site show that.
    """
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (2, target.size))
    site = target.per_coordinate(list(range(len(target.latent_sites))))
    patterns = np.array([sign * own for own in site == np.unique(site)[:, None] for sign in signs[: own.sum()]])
    each = [np.repeat(part, len(patterns), 0) for part in (z, value, gradient, widths)]
    with np.errstate(all="ignore"):
        steps, gradients = _probe(at, each[0], each[1], each[2], each[3] * np.tile(patterns, (len(z), 1)))
        changes = ((gradients - each[2]) * each[3] / steps).reshape(len(z), *patterns.shape)
        strength = np.sqrt(np.mean(changes**2, 1, where=patterns != 0))
        return np.minimum(widths / np.sqrt(np.where(np.isfinite(strength), strength, 1)), _WIDEST * unit)


def curvature(target: Target, objective: Objective, z: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Minus the Hessian, per `unit`, from differences of the exact gradient. That needs no new compilation."""
    at = evaluator(target, objective)
    here = at(z)
    with np.errstate(all="ignore"):
        steps, ahead = _probe(at, z, here.value, here.gradient, np.diag(unit))
        steps = steps[:, 0] * unit
        # Far from zero, rounding changes the step.
        taken = (z + steps) - (z - steps)
        columns = (at(z - np.diag(steps)).gradient - ahead) * unit * (unit / taken)[:, None]
        return (columns + columns.T) / 2


def _whitening(target: Target, objective: Objective, z: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """A factor under which L-BFGS takes Newton's steps, and goes uphill at a saddle too."""
    hessian = curvature(target, objective, z, widths)
    if not np.isfinite(hessian).all():
        return widths
    np.fill_diagonal(hessian, np.maximum(np.abs(np.diag(hessian)), 0.1))
    strengths, directions = np.linalg.eigh(hessian)
    return widths[:, None] * directions / np.sqrt(np.abs(strengths) + 1e-10)


def maximise(
    target: Target,
    objective: Objective,
    start: np.ndarray | OptimisationResult,
    unit: np.ndarray,
    tolerance: float = 1e-3,
    iterations: int = MAX_ITERATIONS,
    *,
    newton: bool = False,
) -> OptimisationResult:
    """Rounds of L-BFGS from a point or an earlier result, each scaled afresh, until one gains nothing.

    Scaling is by the whole Hessian if `newton`, or once that costs no more than the iterations so far.
    """
    if isinstance(start, OptimisationResult):
        z, widths, origin = start.z, start.widths, start.start
    else:
        z, widths, origin = start, unit, start
    at = evaluator(target, objective)
    here, used, settled = at(z), 0, False
    if not np.isfinite(here.value):
        return OptimisationResult(z, -np.inf, False, widths, False, origin)
    while used < iterations and not settled:
        widths = equilibrated(target, at, z[None], np.array([here.value]), here.gradient[None], widths[None], unit)[0]
        dense = len(z) <= MAX_DENSE and (newton or used >= max(len(z), 2 * FIRST_ROUND))
        allowed, before = min(max(used, FIRST_ROUND), iterations - used), here.value
        factor = _whitening(target, objective, z, widths) if dense else widths
        z, _, taken = lbfgs(lambda z: _value_and_gradient(at(z)), z, factor, tolerance, allowed)
        here, used = at(z), used + max(taken, 1)
        settled = taken < allowed and here.value - before < max(tolerance, 1e-12 * abs(here.value))
    stationary = bool(np.abs(here.gradient * widths).max() < STEEP)
    return OptimisationResult(z, here.value, settled, widths, stationary, origin)
