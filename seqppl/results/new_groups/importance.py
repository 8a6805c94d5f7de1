"""Adaptive importance sampling of small standard normal vectors, given more and more data.

Many independent problems are solved at once: one for each draw of the parameters and each block of the data. A block
has a run of targets, its prior times the likelihood of the data up to some row. Points come in stages, the first from
the prior. Where they are too few for the next target, in effect, another stage is drawn from a Gaussian fitted to that
target. All points so far are weighted against the mixture of their proposals, as in adaptive multiple importance
sampling. A mode too narrow for the points to show is searched for. Only values of the likelihood are needed, and
no target's points or weights depend on a later target.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from seqppl.results.new_groups.proposals import (
    effective_size,
    hidden_peak,
    laplace,
    moments,
    nearest,
    neighbourhood,
    normalised,
    tempered,
)

# `log_likelihood(points[draw, block, point, coordinate], draws)` is [draw, target, point], for those of the draws.
LogLikelihood = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MAX_STAGES, _MAX_SEARCHES = 100, 4
_CELLS_IN_WINDOW = 1_000_000


class Sample(NamedTuple):
    points: np.ndarray  # [draw, block, point, coordinate]
    log_weights: np.ndarray  # [draw, target, point], up to a constant
    enough: np.ndarray  # [draw, target]: whether the effective number of points is as it should be


def stage_size(dimension: int) -> int:
    """A power of two, with at least four points for each coefficient of a quadratic."""
    return 2 ** int(np.ceil(np.log2(max(32 * min(dimension, 2), 2 * (dimension + 1) * (dimension + 2)))))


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
        self.searches = np.zeros(len(self.draw), int)  # those of them that were for a rival mode
        self.rival = np.full(len(self.draw), -1)  # the point about which to search next
        self.irregular = np.zeros(len(self.draw), bool)  # whether a quadratic has ever failed to fit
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

    def _log_weights(self, problems: np.ndarray) -> np.ndarray:
        return self.log_ratios[-1][problems] + self.likelihood[self.draw[problems], self.target[problems]]

    def _find_rivals(self, active: np.ndarray) -> None:
        """Note a second mode that has too few points to show its mass, where a target otherwise has enough."""
        self.rival[active] = -1
        some = active[self.irregular[active] & (self.tries[active] > 0) & (self.searches[active] < _MAX_SEARCHES)]
        some = some[effective_size(self._log_weights(some)) >= enough_points(self.size)]
        likelihood = self.likelihood[self.draw[some], self.target[some]]
        self.rival[some] = hidden_peak(self.points[some], self.log_ratios[-1][some], likelihood)

    def advance(self, active: np.ndarray) -> np.ndarray:
        """Pass the targets that have enough points, and return the problems that have targets left."""
        self._find_rivals(active)
        moving, width = active[self.rival[active] < 0], 1
        while len(moving):
            ahead = self.target[moving, None] + np.arange(width)
            inside = ahead < self.end[moving, None]
            draws = np.broadcast_to(self.draw[moving, None], ahead.shape)
            log_weights = self.likelihood[draws, np.where(inside, ahead, 0)] + self.log_ratios[-1][moving, None]
            passed = np.logical_and.accumulate(inside & (effective_size(log_weights) >= enough_points(self.size)), 1)
            self.served[draws[passed], ahead[passed]] = len(self.proposals) - 1
            self.target[moving] += passed.sum(1)
            self.tries[moving[passed[:, 0]]] = self.searches[moving[passed[:, 0]]] = 0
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
        later, rival = self._log_weights(active), self.rival[active]
        earlier = ratios + np.where((target > self.first[active])[:, None], self.likelihood[draws, target - 1], 0)
        mean, root = moments(points, tempered(earlier, later, max(self.size / 6, 3 * dimension)))

        local = np.flatnonzero((tries % 2 == 0) | (rival >= 0))
        centres = np.where(rival >= 0, rival, later.argmax(1))[local]
        log_density = later + self.log_mixture[active]
        near = local[:, None], nearest(points[local], centres[:, None], self.size // 2)[:, 0]
        peak, curvature, good = laplace(points[near], log_density[near])
        mean[local[good]], root[local[good]] = peak[good], curvature[good]
        self.irregular[active[local[~good]]] = True
        stuck = ~good & (tries[local] > 0)
        log_near = log_density[near][stuck]
        weights = tempered(np.zeros(log_near.shape), log_near, max(self.size / 8, 2 * dimension))
        mean[local[stuck]], root[local[stuck]] = moments(points[near][stuck], weights)

        scouts = local[~good & (rival[local] >= 0)]
        near = scouts[:, None], nearest(points[scouts], rival[scouts, None], neighbourhood(dimension))[:, 0]
        mean[scouts] = points[scouts, rival[scouts]]
        root[scouts] = moments(points[near], normalised(np.zeros(near[1].shape)))[1]
        self.tries[active] += 1
        self.searches[active] += rival >= 0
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
    while len(active := sampler.advance(active)) and len(sampler.proposals) < _MAX_STAGES + 4 * dimension:
        sampler.add_stage(active, *sampler.propose(active))
    return sampler.result()
