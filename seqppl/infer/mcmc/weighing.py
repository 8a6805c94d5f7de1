"""Draws that give rival modes their true weights, where NUTS does not cross between them.

Each such mode gets chains of its own. A jump then carries draws from one mode to the like place in another, and how
the density changes on the way, in both directions, gives the ratio of their masses (Bennett, 1976; Meng and Schilling's
warp bridge sampling, 2002). Each chain that is reported takes its draws from the modes in those proportions.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, softmax

from seqppl.infer.optimise.modes import Landscape, Metric, Mode
from seqppl.infer.optimise.starts import scores_at
from seqppl.infer.relabelling import labels

_NEGLIGIBLE_MASS = 1e-3
# Standard errors of a mode's share: that to which the chains' own crossings must give it, and the largest to pass.
_CROSSING_ERROR = 0.01
_MAX_ERROR = 0.03
_MAX_JUMPS = 2000
_BATCHES = 20


class Run(NamedTuple):
    points: np.ndarray  # [chain, draw, coordinate]
    stats: dict[str, np.ndarray]


class Weighed(NamedTuple):
    run: Run
    modes: list[Mode]  # with their masses as the draws show them
    shares: np.ndarray  # of the draws that lie nearest to each
    trusted: bool


def _shrunk(estimate: np.ndarray, variance: float) -> np.ndarray:
    """James and Stein's estimate, which is zero where only noise was measured."""
    return estimate * max(0, 1 - estimate.size * variance / max((estimate**2).sum(), variance))


def _refitted(metric: Metric, points: np.ndarray) -> Metric:
    """The metric, moved towards the moments of these points as far as they are clearly other than its own."""
    u, noise = metric.whiten(points), 2 / len(points)
    centre, sd = metric.position(_shrunk(u.mean(0), noise)), np.exp(_shrunk(np.log(u.std(0).clip(1e-8)), noise))
    if metric.factor.ndim == 1 or u.shape[1] == 1:
        return Metric(centre, metric.factor * sd)
    identity = np.eye(len(sd))
    with np.errstate(invalid="ignore", divide="ignore"):
        strengths, directions = np.linalg.eigh(identity + _shrunk(np.nan_to_num(np.corrcoef(u.T) - identity), noise))
    return Metric(centre, metric.factor * sd @ (directions * np.sqrt(strengths.clip(1e-8)) @ directions.T))


class Regions:
    """The parameter space divided among the modes, whatever the labels of the states."""

    def __init__(self, landscape: Landscape, modes: list[Mode]) -> None:
        self.target, self.symmetry, self.modes = landscape.target, landscape.symmetry, modes
        if self.symmetry is not None and len(modes) > 1:
            centres = np.stack([mode.metric.centre for mode in modes])
            self.rows = labels.telling_rows(self.target, self.symmetry.states, centres)
            self.pivots = labels.profiles(self.target, self.symmetry.states, centres, self.rows)

    def views(self, points: np.ndarray) -> list[np.ndarray]:
        """The points as each mode would label them."""
        if self.symmetry is None:
            return [points] * len(self.modes)
        found = labels.profiles(self.target, self.symmetry.states, points, self.rows)
        orders = (labels.matching(self.symmetry, found, pivot) for pivot in self.pivots)
        return [labels.relabelled(self.target, self.symmetry, points, order) for order in orders]

    def _nearest(self, views: list[np.ndarray]) -> np.ndarray:
        with np.errstate(all="ignore"):
            shares = [mode.log_share(view) for mode, view in zip(self.modes, views, strict=True)]
        return np.nan_to_num(shares, nan=-np.inf).argmax(0)

    def nearest(self, points: np.ndarray) -> np.ndarray:
        if len(self.modes) == 1:
            return np.zeros(points.shape[:-1], int)
        return self._nearest(self.views(points.reshape(-1, points.shape[-1]))).reshape(points.shape[:-1])

    def log_density(self, points: np.ndarray, mode: int, heads: np.ndarray) -> np.ndarray:
        """The posterior, cut down to the regions that `mode` heads and to its labelling."""
        views = self.views(points)
        inside = (heads[self._nearest(views)] == mode) & (views[mode] == points).all(1)
        density = np.full(len(points), -np.inf)
        density[inside] = scores_at(self.target, points[inside])
        return density


def _bridge(there: np.ndarray, back: np.ndarray) -> tuple[float, float]:
    """The log ratio of two masses and its standard error, from the log density ratios of jumps each way."""

    def accepted(log_ratio: float) -> tuple[np.ndarray, np.ndarray]:
        return expit(there - log_ratio), expit(back + log_ratio)

    finite = np.abs(np.concatenate([there[np.isfinite(there)], back[np.isfinite(back)]]))
    if not (np.isfinite(there).any() and np.isfinite(back).any()) or min(len(there), len(back)) < _BATCHES:
        return np.nan, np.inf
    reach = finite.max() + 50
    log_ratio = brentq(lambda x: np.subtract(*map(np.mean, accepted(x))), -reach, reach, maxiter=2000)
    batches = [np.array([part.mean() for part in np.array_split(side, _BATCHES)]) for side in accepted(log_ratio)]
    overlap = batches[0].mean()
    # With hardly a jump accepted, the ratio may be off by as much as the overlap falls short.
    if overlap * min(len(there), len(back)) < 3:
        return log_ratio, 1 - np.log(max(overlap, 1e-300) * min(len(there), len(back)) / 3)
    return log_ratio, float(np.sqrt(sum(side.var(ddof=1) for side in batches) / _BATCHES) / overlap)


def _masses(regions: Regions, heads: np.ndarray, pools: dict[int, np.ndarray]) -> tuple[np.ndarray, float]:
    """The share of each pool's regions in the posterior, and the largest standard error of one."""
    frames, held_out, density = {}, {}, {}
    for mode, points in pools.items():
        points = regions.views(points[:: -(-len(points) // (2 * _MAX_JUMPS))])[mode]
        # A frame fitted to the draws that then jump would flatter them.
        fitting = np.arange(len(points)) * 2 * _BATCHES // len(points) % 2 == 0
        frames[mode], held_out[mode] = _refitted(regions.modes[mode].metric, points[fitting]), points[~fitting]
        density[mode] = scores_at(regions.target, held_out[mode])

    def jumps(source: int, goal: int) -> np.ndarray:
        landed = regions.log_density(frames[goal].position(frames[source].whiten(held_out[source])), goal, heads)
        with np.errstate(invalid="ignore"):
            change = landed - density[source] + frames[goal].log_volume - frames[source].log_volume
        return np.where(np.isfinite(change), change, -np.inf)

    base, *others = pools
    log_mass, error = np.transpose([(0, 0), *(_bridge(jumps(base, mode), jumps(mode, base)) for mode in others)])
    if np.isnan(log_mass).any():
        return softmax([np.log(regions.modes[mode].mass + _NEGLIGIBLE_MASS) for mode in pools]), np.inf
    masses = softmax(log_mass)
    shifted = softmax(log_mass + 2 * np.vstack([np.diag(error), -np.diag(error)]), axis=1)
    return masses, np.abs(shifted - masses).max() / 2


def _crossed(nearest: np.ndarray, number: int, mode: Mode) -> bool:
    """Whether these chains go in and out of a mode's region often enough to weigh it themselves."""
    inside = nearest == number
    share, entries = inside.mean(), (inside[:, 1:] & ~inside[:, :-1]).sum()
    error = share * (1 - share) * np.sqrt(2 / max(entries, 1))
    return bool((entries >= 200 or (entries >= 10 and error < _CROSSING_ERROR)) and share > mode.mass / 3)


def _from_draws(landscape: Landscape, mode: Mode, run: Run) -> Mode:
    """A Gaussian with the moments of a mode's first chain, where its curvature gave none."""
    points = labels.align_like(landscape.target, landscape.symmetry, run.points[0], run.points[0, -1:])
    metric = _refitted(_refitted(mode.metric, points), points)
    return Mode(metric, run.stats["lp"][0].mean() + points.shape[1] / 2, False, mode.mass)


def _interleaved(
    owner: np.ndarray, masses: dict[int, float], shape: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """[chain, draw]: which of the pooled draws to report. Each chain takes its own stretch of each mode's."""
    chosen, bounds = np.empty(shape, int), np.cumsum(list(masses.values()))[:-1]
    for chain, row in enumerate(chosen):
        turns = rng.permutation(np.searchsorted(bounds, (np.arange(shape[1]) + rng.random()) / shape[1]))
        for turn, mode in enumerate(masses):
            own, count = np.flatnonzero(owner == mode), int((turns == turn).sum())
            row[turns == turn] = own[((chain + np.arange(count) / max(count, 1)) * len(own) / shape[0]).astype(int)]
    return chosen


def _pooled(runs: dict[int, Run], nearest: dict[int, np.ndarray]) -> tuple[Run, np.ndarray]:
    def joined(arrays: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(arrays, 1).reshape(-1, *arrays[0].shape[2:])

    stats = {name: joined([run.stats[name] for run in runs.values()]) for name in runs[0].stats}
    return Run(joined([run.points for run in runs.values()]), stats), joined([nearest[mode] for mode in runs])


def weigh(landscape: Landscape, run: Callable[[int, bool], Run], rng: np.random.Generator) -> Weighed:
    """`run(mode, in_full)` gives chains started at that mode, as long as were asked for or a short pilot."""
    runs, modes = {0: run(0, True)}, list(landscape.modes)
    shape = runs[0].points.shape[:2]
    for number, mode in enumerate(modes if len(modes) > 1 else []):
        if not mode.gaussian:
            runs[number] = runs.get(number) or run(number, mode.mass > 0.1)
            modes[number] = _from_draws(landscape, mode, runs[number])
    regions = Regions(landscape, modes)
    nearest = {0: regions.nearest(runs[0].points)}
    for number, mode in list(enumerate(modes))[1:]:
        if _crossed(nearest[0], number, mode):
            runs.pop(number, None)
        elif number in runs or max(mode.mass, (nearest[0] == number).mean()) > _NEGLIGIBLE_MASS:
            runs[number] = runs.get(number) or run(number, mode.mass > 0.1)
            nearest[number] = regions.nearest(runs[number].points)

    for _ in range(2):
        # A mode that its own chains leave is no island, and goes with the one that they leave it for.
        heads = np.zeros(len(modes), int)
        for number in list(runs)[1:]:
            visits = np.bincount(nearest[number].ravel(), minlength=len(modes))
            heads[number] = number if visits[number] > visits.sum() / 4 else heads[visits.argmax()]
        if not heads.any():
            return _described(landscape, runs[0], nearest[0], True)
        pool, place = _pooled(runs, nearest)
        if (heads[place] == 0).mean() < 0.05:
            heads[heads == 0] = np.bincount(heads[place]).argmax()
        pools = {mode: pool.points[heads[place] == mode] for mode in np.unique(heads).tolist()}
        masses, error = _masses(regions, heads, pools)
        needed = dict(zip(pools, masses * np.prod(shape), strict=True))
        pilots = [mode for mode in pools if runs[mode].points.shape[1] < shape[1]]
        short = [mode for mode in pilots if needed[mode] > len(pools[mode]) or error > _CROSSING_ERROR]
        if not short:
            break
        for mode in short:
            runs[mode] = run(mode, True)
            nearest[mode] = regions.nearest(runs[mode].points)

    chosen = _interleaved(heads[place], dict(zip(pools, masses, strict=True)), shape, rng)
    reported = Run(pool.points[chosen], {name: values[chosen] for name, values in pool.stats.items()})
    return _described(landscape, reported, place[chosen], error < _MAX_ERROR)


def _described(landscape: Landscape, run: Run, nearest: np.ndarray, trusted: bool) -> Weighed:
    shares = np.bincount(nearest.ravel(), minlength=len(landscape.modes)) / nearest.size
    # A mode too small for the draws to show keeps its approximate mass.
    masses = np.where(shares > 0, shares, [min(mode.mass, 1 / nearest.size) for mode in landscape.modes])
    modes = [mode._replace(mass=mass) for mode, mass in zip(landscape.modes, masses / masses.sum(), strict=True)]
    return Weighed(run, modes, shares, trusted)
