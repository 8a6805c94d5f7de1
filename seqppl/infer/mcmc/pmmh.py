"""Particle marginal Metropolis-Hastings.

A chain keeps the estimate of the likelihood with which it accepted its point, so its draws follow the exact
posterior however noisy the estimates are. Noise only makes it stick, and warm-up tunes that away.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from seqppl.density.program import sequence_sites
from seqppl.density.target import Symmetry, Target, constrain
from seqppl.infer.estimate import Estimate, Task
from seqppl.infer.mcmc.sampling import as_chains
from seqppl.infer.optimise.modes import Metric
from seqppl.infer.relabelling import labels
from seqppl.infer.relabelling.symmetry import find_symmetry, generic_near
from seqppl.runtime.compiling import compiled, random_keys
from seqppl.runtime.threads import Tick, side_by_side

_PILOT_PARTICLES = 128
_PARTICLES = (32, 16_384)
# Of the log-likelihood's estimate. About 1 gives the most effective draws for the work.
_WANTED_VARIANCE = 1.0
_MAX_VARIANCE = 3.0
_VARIANCE_RUNS = 40
# Shares of the warm-up. The proposal is refitted after each, and the particles retuned after two of them.
_WINDOWS = (0.1, 0.1, 0.15, 0.25, 0.25, 0.15)
_RETUNED_AFTER = (2, 3)
_ROUGH_WINDOWS = 3
# In nats, beyond one for each parameter.
_FAR_BELOW = 13
# Jumps to a fresh point come from a Student's t, a little wider than the posterior.
_JUMP_DEGREES = 5
_JUMP_WIDTH = 1.2
_STEP_SIZE = 2.2
_MOVES_PER_DRAW = 1.0
_MAX_THINNING = 20

_Density = Callable[[np.ndarray, np.random.Generator], float]


@compiled
def _log_posterior(target: Target, z: Any, noise: Any) -> Any:
    return replace(target, program=replace(target.program, noise=noise)).log_posterior(z)


@compiled
def _effective_particles(target: Target, z: Any) -> list[Any]:
    return [site["fn"].ess(site["value"]) for site in sequence_sites(target.trace(z)) if site["fn"].stochastic]


def _with_particles(target: Target, particles: int) -> Target:
    return target if target.exact else replace(target, program=replace(target.program, particles=particles))


def _density(target: Target) -> _Density:
    executable = _log_posterior.given(target, np.zeros(target.size), np.zeros(2, np.uint32))

    def density(z: np.ndarray, rng: np.random.Generator) -> float:
        value = float(executable(z, random_keys(rng, 1)[0]))
        return value if np.isfinite(value) else -np.inf

    return density


def _log_jump_density(u: np.ndarray) -> float:
    return -(_JUMP_DEGREES + len(u)) / 2 * np.log1p((u**2).sum() / _JUMP_WIDTH**2 / _JUMP_DEGREES)


class _Steps(NamedTuple):
    """Each field begins with the axes [chain, step]."""

    points: np.ndarray
    log_density: np.ndarray
    jumped: np.ndarray  # whether a jump was proposed
    accepted: np.ndarray

    def at(self, index: Any) -> "_Steps":
        return _Steps(*(field[index] for field in self))


@dataclass
class _Chain:
    z: np.ndarray
    rng: np.random.Generator
    step_size: float = _STEP_SIZE
    value: float = -np.inf

    def run(self, density: _Density, metric: Metric, jumps: float, count: int, rough: bool, tick: Tick) -> list[Any]:
        """The fields of `_Steps`, for this chain.

        A `rough` run adapts its step size, and estimates its own point afresh whenever it stays. That is
        no longer exact, but it cannot stick, so its rejections speak of the step size alone.
        """
        rng, rows = self.rng, []
        if not np.isfinite(self.value):
            self.value = density(self.z, rng)
        u = metric.whiten(self.z)
        for step in range(count):
            noise, jump = rng.normal(size=len(u)), rng.random() < jumps
            if jump:
                proposal = _JUMP_WIDTH * noise / np.sqrt(rng.chisquare(_JUMP_DEGREES) / _JUMP_DEGREES)
                correction = _log_jump_density(u) - _log_jump_density(proposal)
            else:
                proposal, correction = u + self.step_size * noise / np.sqrt(len(u)), 0.0
            z = metric.position(proposal)
            value = density(z, rng)
            accepted = np.log(rng.random()) + self.value < value + correction
            if accepted:
                self.z, u, self.value = z, proposal, value
            elif rough:
                self.value = density(self.z, rng)
            if rough:
                self.step_size *= np.exp(2 * (accepted - 0.3) / np.sqrt(step + 5))
            rows.append((self.z, self.value, jump, accepted))
            tick(1)
        return [np.array(field) for field in zip(*rows, strict=True)]


def _walk(walkers: list[_Chain], bar: Any, *arguments: Any) -> _Steps:
    runs = side_by_side([partial(walker.run, *arguments) for walker in walkers], bar)
    return _Steps(*map(np.stack, zip(*runs, strict=True)))


def _aligned(task: Task, symmetry: Symmetry | None, points: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """points[chain, step], with the same labels throughout, and any note on them. Repeats are labelled once."""
    target = _with_particles(task.target, _PILOT_PARTICLES)
    flat = points.reshape(-1, target.size)
    moved = np.append(True, np.diff(flat, axis=0).any(1))
    aligned, notes = labels.align_draws(target, task.model, symmetry, flat[moved])
    return aligned[moved.cumsum() - 1].reshape(points.shape), notes


def _refit(metric: Metric, points: np.ndarray, step_size: float) -> Metric:
    """The moments of points[chain, draw], shrunk towards what the step size implies as far as they are few."""
    u = metric.whiten(points.reshape(-1, points.shape[-1]))
    distinct = (np.diff(u, axis=0) != 0).any(1).sum() + 1
    weight = distinct / (distinct + 2 * u.shape[1])
    cov = weight * np.atleast_2d(np.cov(u.T)) + (1 - weight) * (step_size / _STEP_SIZE) ** 2 * np.eye(u.shape[1])
    return Metric(metric.position(u.mean(0)), metric.factor @ np.linalg.cholesky(cov))


def _gather(walkers: list[_Chain], steps: _Steps) -> _Steps:
    """The steps of the chains that have arrived. One still far down the slope joins the best."""
    heights = np.median(steps.log_density, axis=1)
    arrived = heights >= heights.max() - _FAR_BELOW - steps.points.shape[-1]
    for walker, has_arrived in zip(walkers, arrived, strict=True):
        walker.z = walker.z if has_arrived else walkers[heights.argmax()].z
    return steps.at(arrived)


def _noise_variance(density: _Density, z: np.ndarray, rng: np.random.Generator) -> float:
    values = np.array([density(z, rng) for _ in range(_VARIANCE_RUNS)])
    return float(values.var(ddof=1)) if np.isfinite(values).all() else np.inf


def _enough(particles: int, variance: float) -> int:
    """The variance falls as one over the number of particles. Powers of two keep recompilation rare."""
    wanted = np.clip(particles * min(variance / _WANTED_VARIANCE, 16), *_PARTICLES)
    return 2 ** int(np.ceil(np.log2(wanted) - 0.25))


def _filter_problems(task: Task, target: Target, z: np.ndarray, particles: int, variance: float) -> list[str]:
    if target.exact:
        return []
    ess = np.concatenate([np.ravel(each) for each in _effective_particles(target, z)])
    problems = []
    if ess.min() < 2:
        row = int(ess.argmin())
        where = f"{task.data.label(row)} (time step {row})" if len(ess) == len(task.data.values) else f"time step {row}"
        problems.append(
            f"The particle filter collapses at {where}, to {ess.min():.1f} effective particles of {particles}. "
            "Check that value, and try heavier tails or a proposal."
        )
    if variance > _MAX_VARIANCE:
        problems.append(
            f"With {particles} particles the log-likelihood's variance is {variance:.3g}, where "
            "about 1 is needed, so the chains stick. Try more with particles=, or a proposal."
        )
    return problems


def sample(
    task: Task,
    *,
    chains: int,
    warmup: int,
    draws: int,
    particles: int | None = None,
    thinning: int | None = None,
) -> Estimate:
    count = particles or _PILOT_PARTICLES
    target = _with_particles(task.target, count)
    starts = task.find_starts(max(chains, task.model.search_width), target)
    generic = generic_near(starts.points[0], starts.unit, np.random.default_rng(0))
    symmetry = find_symmetry(target, task.model, task.info, generic)
    target = replace(target, symmetry=symmetry)
    walkers = [_Chain(starts.points[k % len(starts.points)], rng) for k, rng in enumerate(task.rng.spawn(chains))]
    metric, density = Metric(starts.points[0], np.diag(0.1 * starts.unit)), _density(target)
    jumps, moving = 0.0, 0.2

    with task.bar("warming up", chains * warmup) as bar:
        for number, share in enumerate(_WINDOWS):
            length, rough = round(share * warmup), number < _ROUGH_WINDOWS
            if length < 4:
                continue
            steps = _walk(walkers, bar, density, metric, jumps, length, rough)
            refitting = number < len(_WINDOWS) - 1
            if refitting:
                # The proposal need then cover one labelling only.
                steps = steps._replace(points=_aligned(task, symmetry, steps.points)[0])
                for walker, points in zip(walkers, steps.points, strict=True):
                    walker.z = points[-1]
            if rough:
                steps = _gather(walkers, steps.at(np.s_[:, length // 2 :]))
                jumps = 0.5 if number == _ROUGH_WINDOWS - 1 else 0.0
            else:
                jumped, accepted = steps.jumped, steps.accepted
                jumps = 0.8 if accepted[jumped].sum() > 0.05 * jumped.sum() else 0.2
                # An accepted jump is worth many steps of a random walk.
                moving = (accepted * np.where(jumped, 1, 0.5 / target.size)).mean()
            if refitting:
                metric = _refit(metric, steps.points, float(np.median([walker.step_size for walker in walkers])))
            if number in _RETUNED_AFTER and particles is None and not target.exact:
                count = _enough(count, _noise_variance(density, metric.centre, task.rng))
                target = _with_particles(target, count)
                density = _density(target)
            for walker in walkers:
                walker.step_size, walker.value = _STEP_SIZE, -np.inf

    thinning = thinning or int(np.clip(np.ceil(_MOVES_PER_DRAW / max(moving, 1e-3)), 1, _MAX_THINNING))
    with task.bar("sampling", chains * draws * thinning, leave=True) as bar:
        steps = _walk(walkers, bar, density, metric, jumps, draws * thinning, False)
    kept = steps.at(np.s_[:, thinning - 1 :: thinning])
    points = kept.points.reshape(-1, target.size)
    typical = points[np.argmin((metric.whiten(points) ** 2).sum(1))]
    variance = _noise_variance(density, typical, task.rng)
    aligned, notes = _aligned(task, symmetry, points)
    return Estimate(
        as_chains(constrain(target, aligned), chains),
        {"lp": kept.log_density, "acceptance_rate": steps.accepted.reshape(chains, draws, thinning).mean(2)},
        numbers={"particles": count, "log_likelihood_variance": variance, "thinning": thinning},
        problems=_filter_problems(task, target, typical, count, variance),
        notes=notes,
    )
