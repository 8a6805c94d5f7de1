"""The distinct modes of the posterior, each with a Gaussian approximation and a first guess at its mass."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from seqppl.density.target import POSTERIOR, Symmetry, Target, evaluate
from seqppl.infer.estimate import Task
from seqppl.infer.optimise.lbfgs import MAX_DENSE, OptimisationResult, curvature, maximise
from seqppl.infer.optimise.screening import HOPELESS, margin
from seqppl.infer.optimise.search import Search, ranked
from seqppl.infer.optimise.starts import Starts
from seqppl.infer.relabelling import labels

_MAX_MODES = 8
_PARAMETERS_OF_A_COLUMN, _MAX_DENSE_IF_WIDE = 10, 2500
# On a logarithm or a logit, a peak wider than this is a ridge.
_WIDEST = 3.0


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

    @property
    def log_volume(self) -> float:
        return np.log(self.factor).sum() if self.factor.ndim == 1 else np.linalg.slogdet(self.factor)[1]


class Mode(NamedTuple):
    metric: Metric
    log_density: float  # NaN if no peak was found, and the metric is only a place to start and a rough scale
    gaussian: bool  # whether the metric is Laplace's approximation, so that `mass` can be believed
    mass: float = 1.0

    def log_share(self, z: np.ndarray) -> np.ndarray:
        return self.log_density - (self.metric.whiten(z) ** 2).sum(-1) / 2


class Landscape(NamedTuple):
    target: Target
    symmetry: Symmetry | None
    modes: list[Mode]  # by decreasing mass, all labelled like the first
    # Whether the states can trade labels in a way that no permutation of axes expresses.
    hidden_symmetry: bool = False


def _diagonal(z: np.ndarray, widths: np.ndarray) -> Metric:
    return Metric(z, widths if len(z) > MAX_DENSE else np.diag(widths))


def rough_mode(z: np.ndarray, unit: np.ndarray) -> Mode:
    return Mode(_diagonal(z, 0.1 * unit), np.nan, False)


def _needs_correlations(target: Target) -> bool:
    """The parameters of a wide table's columns are tied together by its few states, which no diagonal can follow."""
    columns = math.prod(np.shape(target.program.y)[1:])
    return target.size <= max(MAX_DENSE, min(_PARAMETERS_OF_A_COLUMN * columns, _MAX_DENSE_IF_WIDE))


def _approximate(target: Target, result: OptimisationResult, unit: np.ndarray, polished: bool = False) -> Mode:
    """Laplace's approximation at a stationary point, with any direction that is not curved enough cut short."""
    z, widths = result.z, result.widths
    if not _needs_correlations(target) or not np.isfinite(hessian := curvature(target, POSTERIOR, z, widths)).all():
        return Mode(_diagonal(z, widths), result.value, False)
    strengths, directions = np.linalg.eigh(hessian)
    unitless = ~target.per_coordinate([latent.has_units for latent in target.latent_sites])
    # The least strength at which a direction spans no more than the widest peak does.
    spans = np.abs(directions) * (widths / unit * np.where(unitless, 1, 1e-3))[:, None]
    least = (spans.max(0) / _WIDEST) ** 2
    factor = widths[:, None] * (directions / np.sqrt(np.maximum(np.abs(strengths), least)) @ directions.T)
    arrived = np.linalg.norm(evaluate(target, z).gradient @ factor) < 0.3 and strengths[0] > 0
    if not (arrived or polished):
        further = maximise(target, POSTERIOR, result, unit, 1e-5, newton=True)
        if further.stationary:
            return _approximate(target, further, unit, True)
    return Mode(Metric(z, factor), result.value, bool(arrived and (strengths > least / 4).all()))


def _same(mode: Mode, z: np.ndarray, value: float) -> bool:
    return bool(abs(value - mode.log_density) < 0.5 and np.linalg.norm(mode.metric.whiten(z)) < 1)


def _mirrored(target: Target, states: int, mode: Mode, result: OptimisationResult) -> bool:
    """Whether this optimum is that mode with its states under other labels, which only the priors may prefer."""
    if abs(evaluate(target, result.z).log_likelihood - evaluate(target, mode.metric.centre).log_likelihood) > 0.1:
        return False
    first, second = labels.profiles_of(target, states, np.stack([mode.metric.centre, result.z]))
    order = labels.matching(Symmetry(states, (), True), second[None], first)[0]
    return np.allclose(first, second[:, order], atol=0.05) and not np.allclose(first, second, atol=0.1)


def find_modes(task: Task, target: Target, starts: Starts, report: Callable[[int], object]) -> Landscape:
    """Modes that differ only in the labels of the states count once."""
    search = Search(task, target, POSTERIOR, starts.unit)
    results = search.with_moves(search.from_starts(starts, report))
    best = search.best(results)
    symmetry = search.symmetry_at(best or results[0]._replace(z=starts.points[0]))
    if symmetry is not None and not symmetry.prior_too:
        search.target = target = replace(target, symmetry=symmetry)
        results = ranked([search.maximise(result) if result.stationary else result for result in results])
        best = search.best(results)
    # With no peak, as in a hierarchical model whose density is unbounded, the search led nowhere useful.
    if best is None:
        return Landscape(target, symmetry, [rough_mode(starts.points[0], starts.unit)])

    lowest = best.value - margin(target)
    peaks = [result for result in results if result.stationary and result.value > lowest]
    points = labels.align_like(target, symmetry, np.stack([peak.z for peak in peaks]), best.z[None])
    modes: list[Mode] = []
    states, hidden_symmetry = task.info.states, False
    for peak, z in zip(peaks, points, strict=True):
        if len(modes) == _MAX_MODES or any(_same(mode, z, peak.value) for mode in modes):
            continue
        # Two chains that are alike may also trade places with each other.
        partial = symmetry is None or symmetry.chains
        if partial and states and any(_mirrored(target, states, mode, peak) for mode in modes):
            hidden_symmetry = True
            continue
        # Relabelling moves the widths too, and under some transforms the optimum itself.
        peak = peak if np.array_equal(z, peak.z) else search.maximise(z)
        if not peak.stationary or any(_same(mode, peak.z, peak.value) for mode in modes):
            continue
        mode = _approximate(target, peak, starts.unit)
        if not any(_same(other, mode.metric.centre, mode.log_density) for other in modes):
            modes += [mode] if mode.gaussian or mode.log_density > best.value - HOPELESS else []

    masses = softmax([mode.log_density + mode.metric.log_volume for mode in modes])
    modes = sorted((mode._replace(mass=mass) for mode, mass in zip(modes, masses, strict=True)), key=lambda m: -m.mass)
    if results[0].value > best.value + HOPELESS:
        # The density is unbounded up there. Only sampling can show whether the way to it holds any mass.
        start = labels.align_like(target, symmetry, results[0].start[None], best.z[None])[0]
        modes.append(rough_mode(start, starts.unit)._replace(mass=0.0))
    return Landscape(target, symmetry, modes, hidden_symmetry)
