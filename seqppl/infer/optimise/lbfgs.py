"""Local optimisation: L-BFGS, preconditioned by the curvature that it meets."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize

from seqppl.density.target import Objective, Target, evaluator

# Beyond this many coordinates, curvature and mass matrices are diagonal.
MAX_DENSE = 300
MAX_ITERATIONS = 1000
FIRST_ROUND = 30
# In units. A coordinate that runs off to a boundary has no width of its own.
_WIDEST = 3.0
# A slope this steep, per width, is no peak.
_STEEP = 0.1
_MAX_SHORTENINGS = 8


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


def _function(target: Target, objective: Objective) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
    at = evaluator(target, objective)

    def function(z: np.ndarray) -> tuple[float, np.ndarray]:
        found = at(z)
        return found.value, found.gradient

    return function


def _probe(function: Any, z: np.ndarray, here: tuple[float, np.ndarray], direction: np.ndarray) -> tuple[float, Any]:
    """A step along `direction` that is short beside the peak's width, and the gradient after it."""
    step = 1e-3
    for _ in range(_MAX_SHORTENINGS):
        value, gradient = function(z + step * direction)
        bend = abs(value - here[0] - step * here[1] @ direction)
        if bend < 0.01:
            break
        step *= 0.03 / np.sqrt(bend) if np.isfinite(bend) else 0.01
    else:
        gradient = function(z + step * direction)[1]
    return step, gradient


def _equilibrated(target: Target, function: Any, z: np.ndarray, widths: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Better widths, from the size of each row of the Hessian within its site. Two gradients a site show that."""
    here, strength = function(z), np.ones(len(z))
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (2, len(z)))
    site = target.per_coordinate(list(range(len(target.latent_sites))))
    with np.errstate(all="ignore"):
        for own in site == np.unique(site)[:, None]:
            probes = [_probe(function, z, here, sign * widths * own) for sign in signs[: own.sum()]]
            changes = [((gradient - here[1]) * widths / step)[own] for step, gradient in probes]
            strength[own] = np.sqrt(np.mean(np.square(changes), 0))
        return np.minimum(widths / np.sqrt(np.where(np.isfinite(strength), strength, 1)), _WIDEST * unit)


def curvature(target: Target, objective: Objective, z: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Minus the Hessian, per `unit`, from differences of the exact gradient. That needs no new compilation."""
    function = _function(target, objective)
    here, columns = function(z), []
    with np.errstate(all="ignore"):
        for k, direction in enumerate(np.diag(unit)):
            step, ahead = _probe(function, z, here, direction)
            # Far from zero, rounding changes the step.
            taken = (z + step * direction)[k] - (z - step * direction)[k]
            columns.append((function(z - step * direction)[1] - ahead) * unit * unit[k] / taken)
        return (np.array(columns) + np.array(columns).T) / 2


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
    function = _function(target, objective)
    value, used, settled = function(z)[0], 0, False
    if not np.isfinite(value):
        return OptimisationResult(z, -np.inf, False, widths, False, origin)
    while used < iterations and not settled:
        widths = _equilibrated(target, function, z, widths, unit)
        dense = len(z) <= MAX_DENSE and (newton or used >= max(len(z), 2 * FIRST_ROUND))
        allowed, before = min(max(used, FIRST_ROUND), iterations - used), value
        factor = _whitening(target, objective, z, widths) if dense else widths
        z, value, taken = lbfgs(function, z, factor, tolerance, allowed)
        used += max(taken, 1)
        settled = taken < allowed and value - before < max(tolerance, 1e-12 * abs(value))
    stationary = bool(np.abs(function(z)[1] * widths).max() < _STEEP)
    return OptimisationResult(z, value, settled, widths, stationary, origin)
