"""Adaptive importance sampling of small standard normal vectors, given more and more data.

Many independent problems are solved at once: one for each draw of the parameters and each block of the data. A block
has a run of targets, its prior times the likelihood of the data up to some row. Points come in stages, the first from
the prior. Where they are too few for the next target, in effect, another stage is drawn from a Gaussian fitted to that
target. All points so far are weighted against the mixture of their proposals, as in adaptive multiple importance
sampling. Only values of the likelihood are needed, and no target's points or weights depend on a later target.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

# `log_likelihood(points[draw, block, point, coordinate], draws)` is [draw, target, point], for those of the draws.
LogLikelihood = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MOST_STAGES = 100
# A quadratic stands for a log-density if it misses it by no more than this, in nats.
_MISFIT = 0.3
_BISECTIONS = 12
_CELLS_IN_WINDOW = 1_000_000


class Sample(NamedTuple):
    points: np.ndarray  # [draw, block, point, coordinate]
    log_weights: np.ndarray  # [draw, target, point], up to a constant
    enough: np.ndarray  # [draw, target]: whether the effective number of points is as it should be


def stage_size(dimension: int) -> int:
    """A power of two, with at least four points for each coefficient of a quadratic."""
    return 2 ** int(np.ceil(np.log2(max(32 * min(dimension, 2), 2 * (dimension + 1) * (dimension + 2)))))


def normalised(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to one along the last axis; equal ones if all are zero."""
    top = log_weights.max(-1, keepdims=True)
    weights = np.exp(np.subtract(log_weights, top, out=np.zeros(log_weights.shape), where=top > -np.inf))
    return weights / weights.sum(-1, keepdims=True)


def effective_size(log_weights: np.ndarray) -> np.ndarray:
    return 1 / np.square(normalised(log_weights)).sum(-1)


def enough_points(size: int) -> float:
    """The effective number of points that every target should have, if a stage has `size`."""
    return 0.6 * size


def resampled(weights: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """[..., draw]: the points, along the last axis of `weights`, at which their sum passes each of the `uniforms`."""
    count = weights.shape[-1]
    rows = np.arange(weights.size // count).reshape(*weights.shape[:-1], 1)
    found = np.searchsorted((weights.cumsum(-1).clip(max=1) + rows).ravel(), uniforms + rows, side="right")
    return (found - rows * count).clip(max=count - 1)


@lru_cache(8)
def _sobol(dimension: int, size: int) -> np.ndarray:
    from scipy.stats import qmc  # Slow to import.

    return (qmc.Sobol(dimension, scramble=False).random(size) * 2**30).astype(np.int64)


def _standard_points(seeds: np.ndarray, stage: int, size: int, dimension: int) -> np.ndarray:
    """[seed, point, coordinate]: Sobol's points under a random digital shift, each standard normal."""
    shifts = np.array([np.random.default_rng([seed, stage]).integers(2**30, size=dimension) for seed in seeds])
    return ndtri(((_sobol(dimension, size) ^ shifts[:, None]) + 0.5) / 2**30)


def _log_normal(points: np.ndarray, mean: np.ndarray, root: np.ndarray) -> np.ndarray:
    """[problem, point], less the constant that all proposals share."""
    scores = (points - mean[:, None]) @ np.linalg.inv(root).mT
    return -np.square(scores).sum(-1) / 2 - np.linalg.slogdet(root)[1][:, None]


def _moments(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and a root of the covariance."""
    mean = (weights[:, None] @ points)[:, 0]
    return mean, np.linalg.qr(np.sqrt(weights)[..., None] * (points - mean[:, None]), mode="r").mT


def _tempered(earlier: np.ndarray, later: np.ndarray, least: float) -> np.ndarray:
    """Weights as far along the geometric path from one target to the next as leaves `least` effective points."""
    # An impossible point counts as the least likely one, so that a spread is always left to measure.
    with np.errstate(invalid="ignore"):
        change = later - earlier
    finite = np.isfinite(change)
    change = np.where(
        finite, change, np.nan_to_num(change.min(1, keepdims=True, where=finite, initial=np.inf), posinf=0)
    )
    # The power is sought by its logarithm, since one step may bring any amount of information.
    low, high = np.full((len(change), 1), -60.0), np.zeros((len(change), 1))
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        holds = effective_size(earlier + np.exp(middle) * change)[:, None] >= least
        low, high = np.where(holds, middle, low), np.where(holds, high, middle)
    return normalised(earlier + np.exp(low) * change)


def _laplace(points: np.ndarray, log_density: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The Gaussian whose log-density fits these values by least squares, and whether it fits them well."""
    count, dimension = points.shape[1:]
    centre, root = _moments(points, np.full(points.shape[:2], 1 / count))
    scores = (points - centre[:, None]) @ np.linalg.inv(root).mT
    rows, columns = np.triu_indices(dimension)
    design = np.concatenate([scores, scores[..., rows] * scores[..., columns]], -1)
    design -= design.mean(1, keepdims=True)
    finite = np.isfinite(log_density).all(1)
    values = np.where(finite[:, None], log_density, 0)[..., None]
    values = values - values.mean(1, keepdims=True)
    fitted = np.linalg.solve(design.mT @ design, design.mT @ values)
    misfit = np.sqrt(np.square(values - design @ fitted).sum((1, 2)) / (count - design.shape[-1] - 1))
    upper = np.zeros(root.shape)
    upper[:, rows, columns] = fitted[:, dimension:, 0]
    precisions, axes = np.linalg.eigh(-(upper + upper.mT))
    good = finite & (misfit < _MISFIT) & (precisions[:, 0] > 0)
    spread = axes / np.sqrt(np.where(good[:, None], precisions, 1))[:, None]
    return centre + (root @ spread @ spread.mT @ fitted[:, :dimension])[..., 0], root @ spread, good


class _Sampler:
    """Problems are numbered draw by draw, and within a draw block by block."""

    def __init__(self, log_likelihood: LogLikelihood, counts: np.ndarray, dimension: int, seeds: np.ndarray) -> None:
        self.log_likelihood, self.seeds, self.size = log_likelihood, seeds, stage_size(dimension)
        self.draw, self.block = np.divmod(np.arange(len(seeds) * len(counts)), len(counts))
        self.block_of = np.arange(len(counts)).repeat(counts)
        self.end = counts.cumsum()[self.block]
        self.first = self.end - counts[self.block]
        self.target = self.first.copy()  # the first that has too few points
        self.tries = np.zeros(len(self.draw), int)  # the stages drawn for it
        self.points = np.empty((len(self.draw), 0, dimension))
        self.log_mixture = np.empty((len(self.draw), 0))
        self.proposals: list[tuple[np.ndarray, np.ndarray]] = []
        self.likelihood = np.empty((len(seeds), counts.sum(), 0))
        # After each stage, the prior over the mixture at each point; and the stage after which a target had enough.
        self.log_ratios: list[np.ndarray] = []
        self.served = np.full(self.likelihood.shape[:2], -1)

    def add_stage(self, active: np.ndarray, mean: np.ndarray, root: np.ndarray) -> None:
        """Draw from these Gaussians for the active problems. The others draw from the prior, and ignore it."""
        problems, dimension = len(self.draw), self.points.shape[-1]
        means, roots = np.zeros((problems, dimension)), np.tile(np.eye(dimension), (problems, 1, 1))
        means[active], roots[active] = mean, root
        standard = _standard_points(self.seeds, len(self.proposals), self.size, dimension)
        new = means[:, None] + standard[self.draw] @ roots.mT
        draws = np.unique(self.draw[active])
        likelihood = np.zeros((*self.likelihood.shape[:2], self.size))
        likelihood[draws] = self.log_likelihood(new.reshape(len(self.seeds), -1, *new.shape[1:])[draws], draws)
        self.likelihood = np.concatenate([self.likelihood, likelihood], -1)
        self.points = np.concatenate([self.points, new], 1)

        under_earlier = np.full(new.shape[:2], -np.inf)
        for means_before, roots_before in self.proposals:
            density = _log_normal(new[active], means_before[active], roots_before[active])
            under_earlier[active] = np.logaddexp(under_earlier[active], density)
        self.proposals.append((means, roots))
        self.log_mixture = np.concatenate([self.log_mixture, under_earlier], 1)
        self.log_mixture[active] = np.logaddexp(self.log_mixture[active], _log_normal(self.points[active], mean, root))
        ratios = np.full(self.log_mixture.shape, -np.inf)
        ratios[active] = -np.square(self.points[active]).sum(-1) / 2 - self.log_mixture[active]
        self.log_ratios.append(ratios)

    def advance(self, active: np.ndarray) -> np.ndarray:
        """Pass the targets that have enough points, and return the problems that have targets left."""
        moving, width = active, 1
        while len(moving):
            ahead = self.target[moving, None] + np.arange(width)
            inside = ahead < self.end[moving, None]
            draws = np.broadcast_to(self.draw[moving, None], ahead.shape)
            log_weights = self.likelihood[draws, np.where(inside, ahead, 0)] + self.log_ratios[-1][moving, None]
            passed = np.logical_and.accumulate(inside & (effective_size(log_weights) >= enough_points(self.size)), 1)
            self.served[draws[passed], ahead[passed]] = len(self.proposals) - 1
            self.target[moving] += passed.sum(1)
            self.tries[moving[passed[:, 0]]] = 0
            moving = moving[passed[:, -1] & (self.target[moving] < self.end[moving])]
            width = max(min(2 * width, _CELLS_IN_WINDOW // max(len(moving) * self.points.shape[1], 1)), 1)
        return active[self.target[active] < self.end[active]]

    def propose(self, active: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A Gaussian for each problem's next target.

        Every other try is made about the heaviest point, and so finds a narrow mode among several, or leaps to a far
        one. The rest match the moments of a tempered target, which is slower but cannot go astray.
        """
        points, ratios, tries = self.points[active], self.log_ratios[-1][active], self.tries[active]
        draws, target, dimension = self.draw[active], self.target[active], self.points.shape[-1]
        later = ratios + self.likelihood[draws, target]
        earlier = ratios + np.where((target > self.first[active])[:, None], self.likelihood[draws, target - 1], 0)
        mean, root = _moments(points, _tempered(earlier, later, max(self.size / 6, 3 * dimension)))

        local = np.flatnonzero(tries % 2 == 0)
        heaviest = points[local, later[local].argmax(1)]
        distances = np.square(points[local] - heaviest[:, None]).sum(-1)
        near = local[:, None], distances.argpartition(self.size // 2, axis=1)[:, : self.size // 2]
        log_density = (later + self.log_mixture[active])[near]
        peak, curvature, good = _laplace(points[near], log_density)
        mean[local[good]], root[local[good]] = peak[good], curvature[good]
        stuck = ~good & (tries[local] > 0)
        weights = _tempered(np.zeros(log_density.shape)[stuck], log_density[stuck], max(self.size / 8, 2 * dimension))
        mean[local[stuck]], root[local[stuck]] = _moments(points[near][stuck], weights)
        self.tries[active] += 1
        # A little wider than the target, by as much as costs a sixth of the points in any dimension.
        return mean, root * (1 + 0.35 / np.sqrt(dimension))

    def result(self) -> Sample:
        stage = np.where(self.served < 0, len(self.proposals) - 1, self.served)
        log_weights = self.likelihood
        for number, ratios in enumerate(self.log_ratios):
            draws, targets = np.nonzero(stage == number)
            problems = draws * (self.block[-1] + 1) + self.block_of[targets]
            log_weights[draws, targets, : ratios.shape[1]] += ratios[problems]
            log_weights[draws, targets, ratios.shape[1] :] = -np.inf
        return Sample(self.points.reshape(len(self.seeds), -1, *self.points.shape[1:]), log_weights, self.served >= 0)


def adaptive_sample(log_likelihood: LogLikelihood, counts: np.ndarray, dimension: int, seeds: np.ndarray) -> Sample:
    """Weighted points for every target. Block b has the next `counts[b]` targets, and each draw has a seed."""
    sampler = _Sampler(log_likelihood, counts, dimension, seeds)
    active = np.arange(len(sampler.draw))
    sampler.add_stage(active, np.zeros((len(active), dimension)), np.tile(np.eye(dimension), (len(active), 1, 1)))
    while len(active := sampler.advance(active)) and len(sampler.proposals) < _MOST_STAGES + 4 * dimension:
        sampler.add_stage(active, *sampler.propose(active))
    return sampler.result()
