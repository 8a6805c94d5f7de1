"""Standard errors and intervals of a point estimate, from the curvature of its objective."""

import numpy as np

from seqppl.density.target import Objective, Target, constrain
from seqppl.infer.optimise.lbfgs import curvature
from seqppl.zoo.base import Values

MAX_COORDINATES = 1000
INTERVAL = (0.025, 0.975)
# With less curvature than this per unit, a direction is flat: on a boundary, or not identified.
_FLAT = 1e-3
_DRAWS = 2000


def normal_axes(
    target: Target, objective: Objective, z: np.ndarray, unit: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Columns that are each one sd along an axis of the Gaussian at z, and which of those axes are not flat."""
    if target.size > MAX_COORDINATES or not np.isfinite(hessian := curvature(target, objective, z, unit)).all():
        return None
    # Flat coordinates are set aside first, so that they cannot leak into the directions of the others.
    curved = np.diag(hessian) > _FLAT
    width = np.where(curved, np.maximum(np.diag(hessian), _FLAT) ** -0.5, 1)
    strengths, directions = np.linalg.eigh(hessian * np.outer(width * curved, width * curved) - np.diag(~curved * 1.0))
    steps = (unit * width)[:, None] * directions
    peaked = strengths > 1e-6
    steps[:, peaked] /= np.sqrt(strengths[peaked])
    return steps, peaked


def normal_points(z: np.ndarray, steps: np.ndarray, peaked: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draws from that Gaussian, in opposite pairs. None moves along a flat axis."""
    noise = rng.normal(size=(_DRAWS // 2, peaked.sum()))
    return z + np.vstack([noise, -noise]) @ steps[:, peaked].T


def standard_errors(
    target: Target,
    objective: Objective,
    z: np.ndarray,
    unit: np.ndarray,
    rng: np.random.Generator,
    angles: tuple[str, ...],
) -> dict[str, Values]:
    """The sd by the delta method, and the lower and upper bounds from the Gaussian in z, to respect constraints.

    All three are NaN for a quantity that moves along a flat direction.
    """
    if (axes := normal_axes(target, objective, z, unit)) is None:
        return {}
    steps, peaked = axes
    ahead, behind = (constrain(target, z + sign * 1e-3 * steps.T) for sign in (1, -1))
    draws = constrain(target, normal_points(z, steps, peaked, rng))
    for name in angles:
        centre = ahead[name][0]
        for values in (ahead, behind, draws):
            values[name] = centre + (values[name] - centre + np.pi) % (2 * np.pi) - np.pi
    # Far from every boundary, only a true constant is the same at two points.
    has_units = target.per_coordinate([latent.has_units for latent in target.latent_sites])
    generic = constrain(target, np.where(has_units, z, 0) + 0.1 * unit * rng.normal(size=(2, len(z))))
    errors: dict[str, Values] = {"sd": {}, "lower": {}, "upper": {}}
    for name in ahead:
        change = ahead[name] * 1.0 - behind[name]
        slopes = np.where(np.abs(change) > 4 * np.finfo(float).eps * np.abs(ahead[name]), change / 2e-3, 0)
        sd, drift = np.linalg.norm(slopes[peaked], axis=0), np.linalg.norm(slopes[~peaked], axis=0)
        constant = np.isclose(generic[name][0], generic[name][1], rtol=1e-15, atol=0)
        for statistic, value in zip(errors, (sd, *np.quantile(draws[name] * 1.0, INTERVAL, axis=0)), strict=True):
            errors[statistic][name] = np.where((drift > 0.05 * sd) | ((sd == 0) & ~constant), np.nan, value)
    return errors
