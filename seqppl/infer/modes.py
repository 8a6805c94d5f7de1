"""The distinct modes of the posterior, each with a Gaussian approximation and a share of the mass."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from seqppl.infer import labels
from seqppl.infer.preparation import Outline
from seqppl.infer.search import MOST_DENSE, Starts, Summit, climb, curvature
from seqppl.infer.target import POSTERIOR, Symmetry, Target, evaluate
from seqppl.zoo import Model

# A summit this many nats below the best cannot make up for it in width.
_HOPELESS = 20
_MOST_MODES = 6
_MANY_COORDINATES = 40


class Metric(NamedTuple):
    """The map z = centre + factor u, under which u should be about standard normal."""

    centre: np.ndarray
    factor: np.ndarray  # a matrix, or its diagonal

    def position(self, u: Any) -> Any:
        return self.centre + (u @ self.factor.T if self.factor.ndim == 2 else u * self.factor)

    def whiten(self, z: np.ndarray) -> np.ndarray:
        if self.factor.ndim == 1:
            return (z - self.centre) / self.factor
        # Rows are brought to one size first, since coordinates may differ in units by many digits.
        size = np.abs(self.factor).max(1)
        return np.linalg.solve(self.factor / size[:, None], ((z - self.centre) / size).T).T


class Mode(NamedTuple):
    metric: Metric
    log_density: float
    log_volume: float  # NaN if there is no Gaussian approximation, and the metric is only a rough scale
    mass: float = 1.0

    def log_share(self, z: np.ndarray) -> np.ndarray:
        return self.log_density - (self.metric.whiten(z) ** 2).sum(-1) / 2


def _approximate(target: Target, z: np.ndarray, unit: np.ndarray) -> Mode | None:
    """Laplace's approximation at z, if z is a proper peak."""
    found, hessian = evaluate(target, z), curvature(target, POSTERIOR, z, unit)
    if not np.isfinite(hessian).all() or (np.diag(hessian) <= 0).any():
        return None
    width = np.diag(hessian) ** -0.5
    strengths, directions = np.linalg.eigh(hessian * np.outer(width, width))
    if strengths[0] <= 0:
        return None
    factor = (unit * width)[:, None] * (directions / np.sqrt(strengths) @ directions.T)
    # A Newton step of many standard deviations means a ridge or a funnel, and no peak.
    if np.linalg.norm(found.gradient @ factor) > 1:
        return None
    return Mode(Metric(z, factor), found.value, np.log(width).sum() - np.log(strengths).sum() / 2)


def rough_mode(z: np.ndarray, unit: np.ndarray) -> Mode:
    return Mode(Metric(z, 0.1 * unit if len(z) > MOST_DENSE else np.diag(0.1 * unit)), np.nan, np.nan)


def _climbing_units(target: Target, starts: Starts) -> np.ndarray:
    """With many coordinates L-BFGS is slow to learn their widths, so they are measured once, some way up a hill."""
    if not _MANY_COORDINATES < target.size <= MOST_DENSE:
        return starts.unit
    z = climb(target, POSTERIOR, starts.points[0], starts.unit, iterations=50).z
    strengths = np.nan_to_num(np.diag(curvature(target, POSTERIOR, z, starts.unit)))
    return starts.unit / np.sqrt(np.abs(strengths).clip(1e-2, 1e8))


def find_modes(
    target: Target,
    model: Model,
    outline: Outline,
    starts: Starts,
    rng: np.random.Generator,
    report: Callable[[], object],
) -> tuple[Target, Symmetry | None, list[Mode]]:
    """Modes by decreasing mass, counting once those that differ only in the labels of the states."""
    summits, steps = [], _climbing_units(target, starts)
    for start in starts.points:
        summits.append(climb(target, POSTERIOR, start, steps))
        report()
    summits.sort(key=lambda summit: -summit.value)
    symmetry = labels.find_symmetry(target, model, outline, labels.generic_near(summits[0].z, starts.unit, rng))
    if symmetry is not None and not symmetry.prior_too:
        target = replace(target, symmetry=symmetry)
        summits = sorted(
            (climb(target, POSTERIOR, summit.z, starts.unit) for summit in summits),
            key=lambda summit: -summit.value,
        )
    if target.size > MOST_DENSE:
        return target, symmetry, [rough_mode(summits[0].z, starts.unit)]

    modes: list[Mode] = []
    failures = 0
    for summit in summits:
        if (
            len(modes) == _MOST_MODES
            or failures == _MOST_MODES
            or (modes and summit.value < modes[0].log_density - _HOPELESS)
        ):
            break
        if any(_same(target, model, symmetry, mode, summit) for mode in modes):
            continue
        mode = _approximate(target, summit.z, starts.unit)
        failures += mode is None
        modes += [mode] if mode else []
    # With no peak, as in a hierarchical model whose density is unbounded, the climbs led nowhere useful.
    if not modes:
        return target, symmetry, [rough_mode(starts.points[0], starts.unit)]
    masses = softmax([mode.log_density + mode.log_volume for mode in modes])
    return (
        target,
        symmetry,
        sorted(
            (mode._replace(mass=mass) for mode, mass in zip(modes, masses, strict=True)),
            key=lambda mode: -mode.mass,
        ),
    )


def _same(target: Target, model: Model, symmetry: Symmetry | None, mode: Mode, summit: Summit) -> bool:
    if abs(summit.value - mode.log_density) > 0.5:
        return False
    z = labels.align_points(target, model, symmetry, np.stack([mode.metric.centre, summit.z]))[1]
    return bool(np.linalg.norm(mode.metric.whiten(z)) < 1)


def visits(
    target: Target, model: Model, symmetry: Symmetry | None, modes: list[Mode], points: np.ndarray
) -> np.ndarray:
    """[chain, mode]: the share of each chain's draws that lie nearest to each mode."""
    if len(modes) == 1:
        return np.ones((len(points), 1))
    flat = points.reshape(-1, points.shape[-1])
    shares = [
        mode.log_share(labels.align_points(target, model, symmetry, np.vstack([mode.metric.centre, flat]))[1:])
        for mode in modes
    ]
    nearest = np.argmax(shares, 0).reshape(points.shape[:2])
    return (nearest[..., None] == np.arange(len(modes))).mean(1)
