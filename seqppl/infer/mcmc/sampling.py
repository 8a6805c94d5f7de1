"""The default fit: find the modes, sample from them, weigh them, and align the labels."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from seqppl.density.target import Symmetry, Target, constrain, from_prior
from seqppl.infer.conjugate import exact_draws
from seqppl.infer.estimate import Estimate, Task
from seqppl.infer.mcmc import old_checkpoints
from seqppl.infer.mcmc.chain import JUMP, TREE, TURN, Compiled
from seqppl.infer.mcmc.checkpoint import FORMAT, Checkpoint
from seqppl.infer.mcmc.nuts import Chains
from seqppl.infer.mcmc.weighing import Run, Weighed, weigh
from seqppl.infer.optimise.modes import Landscape, find_modes, rough_mode
from seqppl.infer.relabelling import labels
from seqppl.runtime.compiling import random_keys
from seqppl.zoo.base import Values

APPRECIABLE_MASS = 0.05
_CAREFUL_ACCEPTS = (0.97, 0.995)
_MAX_THINNING = 8
# Past so many gradients a draw, or gradients times data points in all, another run is the user's decision.
_MAX_STEPS = 200
_MAX_WORK = 3e9
_FEW_COORDINATES = 40
# Draws of each chain that first looks at a rival mode.
_PILOT = 200
_LABELLING_DRAWS = 50


class _Attempt(NamedTuple):
    target_accept: float
    thinning: int  # transitions for each draw
    tuning: int  # the thinning of the attempt whose warm-up it uses, and whose transitions it keeps

    def followed(self, *, diverged: bool, old: bool) -> "_Attempt":
        """Twice as long a run. After a divergence, or if length alone did not help, it first adapts again.

        A run from an `old` checkpoint goes through the attempts that the file may hold.
        """
        thinning = self.thinning + 1 if old and self.thinning < 4 else 2 * self.thinning
        if not (old or diverged or self.tuning < self.thinning):
            return self._replace(thinning=thinning)
        higher = next((value for value in _CAREFUL_ACCEPTS if value > self.target_accept), self.target_accept)
        return _Attempt(higher if diverged else self.target_accept, thinning, thinning)


def locate_modes(task: Task, target: Target) -> Landscape:
    with task.bar("finding modes", None) as bar:
        # With much data the parameters usually tell the states apart, and their probabilities are never needed.
        labels.start_compiling(target, task.info.states if task.model.search_width and not task.much_data else None)
        starts = task.find_starts(max(task.model.search_width, 1), target)
        if not task.model.search_width:
            return Landscape(target, None, [rough_mode(starts.points[0], starts.unit)])
        bar.reset(len(starts.points))
        return find_modes(task, target, starts, bar.update)


def estimate_from(task: Task, landscape: Landscape, weighed: Weighed) -> Estimate:
    """The draws with their labels aligned, and the modes labelled likewise."""
    target, symmetry, points = landscape.target, landscape.symmetry, weighed.run.points
    flat = points.reshape(-1, target.size)
    aligned, notes = labels.align_draws(target, task.model, symmetry, flat)
    estimate = Estimate(as_chains(constrain(target, aligned), len(points)), weighed.run.stats, notes=notes)
    if landscape.hidden_symmetry and task.info.states and _labels_switch(target, task.info.states, aligned):
        estimate.problems.append(
            "The states trade labels between draws, and cannot be relabelled because their parameters lie in separate "
            "sites or have unlike priors. Put each parameter's values for all states in one array, under one prior."
        )
    order = [k for k in np.argsort([-mode.mass for mode in weighed.modes]) if np.isfinite(weighed.modes[k].log_density)]
    if modes := [weighed.modes[k] for k in order]:
        mass, centres = np.array([mode.mass for mode in modes]), np.stack([mode.metric.centre for mode in modes])
        like = aligned[:: -(-len(aligned) // _LABELLING_DRAWS)]
        estimate.mode_values = constrain(target, labels.align_like(target, symmetry, centres, like))
        log_density = np.array([mode.log_density for mode in modes])
        estimate.mode_stats = {"mass": mass, "share_of_draws": weighed.shares[order], "log_density": log_density}
    if not weighed.trusted:
        masses = sorted((mode.mass for mode in weighed.modes), reverse=True)
        rivals = [f"{mass:.0%}" for k, mass in enumerate(masses) if k < 2 or mass >= APPRECIABLE_MASS]
        estimate.problems.append(
            f"The posterior has {len(rivals)} rival modes, holding roughly {' and '.join(rivals)} of its mass, and the "
            "draws may weigh them wrongly. They explain the data in different ways: compare them in fit.modes, then "
            "try NUTS with more draws, another number of states, or priors that rule one out."
        )
    return estimate


def _labels_switch(target: Target, states: int, points: np.ndarray) -> bool:
    orders = labels.common_orders(Symmetry(states, (), True), labels.profiles_of(target, states, points))
    return bool(np.unique(orders, axis=0, return_counts=True)[1].max() < 0.99 * len(points))


def as_chains(values: Values, chains: int) -> Values:
    return {name: value.reshape(chains, len(value) // chains, *value.shape[1:]) for name, value in values.items()}


def _open_checkpoint(path: str | Path, task: Task, sizes: dict[str, Any]) -> Checkpoint:
    if task.target.shards is not None and jax.process_count() > 1:
        raise ValueError("checkpoint= serves a fit in one process. Leave it out, or use this process's devices only.")
    start = {"seed": task.rng.bit_generator.state, "starts": task.starts}
    init = {name: value.tolist() for name, value in task.init.items()}
    return Checkpoint(path, sizes | start | {"init": init, "parameters": task.target.size})


def sample(
    task: Task,
    unsettled: Callable[[Estimate], bool],
    *,
    chains: int,
    warmup: int | None,
    draws: int,
    target_accept: float | None = None,
    checkpoint: str | Path | None = None,
) -> Estimate:
    """Unless `target_accept` is given, sample on with more care while `unsettled` says that it would help."""
    if target_accept is not None and not 0 < target_accept < 1:
        raise ValueError(f"target_accept must lie between 0 and 1, such as 0.95; got {target_accept!r}.")
    sizes = {"chains": chains, "warmup": warmup, "draws": draws, "target_accept": target_accept}
    saved = None if checkpoint is None else _open_checkpoint(checkpoint, task, sizes)
    if (saved is None or saved.format == FORMAT) and (exact := exact_draws(task, chains, draws)):
        return exact
    task = old_checkpoints.in_coordinates_of(saved, task)
    # The sampler takes longest to compile, so it does so while the modes are sought.
    Compiled(task.target, chains)
    task.meanwhile()
    landscape = locate_modes(task, task.target)
    old = old_checkpoints.upgrade(saved, landscape.target)
    samplers: dict[int, Chains] = {}
    tuned: dict[int, int] = {}

    def run(attempt: _Attempt, mode: int, in_full: bool) -> Run:
        if mode not in samplers:
            metric, prefix = landscape.modes[mode].metric, f"mode{mode}-" if mode else ""
            samplers[mode] = Chains(landscape.target, metric, chains, task.rng, saved, prefix)
        if tuned.get(mode) != attempt.tuning:
            tuned[mode] = attempt.tuning
            # Only a dear density repays compiling it again for jumps.
            cheapest = TREE if target_accept or attempt.tuning > 1 else JUMP if task.much_data else TURN
            with task.bar("warming up", None if warmup is None else chains * warmup) as bar:
                name = f"thinning{attempt.tuning}"
                samplers[mode].warm_up(name, warmup, attempt.target_accept, bar, cheapest)
        kept = draws if in_full else min(draws, _PILOT)
        description = "a rival mode" if mode else "sampling" if attempt.thinning == 1 else "sampling for longer"
        with task.bar(description, chains * kept * attempt.thinning, leave=not mode) as bar:
            return Run(*samplers[mode].sample(kept, attempt.thinning, bar))

    # Shorter steps follow a small posterior further into its odd corners, and cost little there.
    small = not task.much_data and task.target.size <= _FEW_COORDINATES
    attempt = _Attempt(target_accept or (0.9 if small else 0.8), 1, 1)
    while True:
        estimate = estimate_from(task, landscape, weigh(landscape, partial(run, attempt), task.rng))
        estimate.numbers = {"target_accept": attempt.target_accept, "thinning": attempt.thinning}
        estimate.numbers |= {"warmup": samplers[0].warmup, "share_by_nuts": samplers[0].share_by_nuts}
        # Work is counted, not timed, so that a seed gives the same draws on any machine.
        steps = estimate.sample_stats["n_steps"].mean() * attempt.thinning
        affordable = steps < _MAX_STEPS and steps * chains * draws * task.data.values.size < _MAX_WORK
        last = target_accept is not None or attempt.thinning == _MAX_THINNING
        if last or estimate.problems or not affordable or not unsettled(estimate):
            return estimate
        attempt = attempt.followed(diverged=bool(estimate.sample_stats["diverging"].any()), old=old)


def sample_prior(task: Task, *, draws: int) -> Estimate:
    nowhere = np.full((draws, task.target.size), np.nan)
    points = from_prior(task.target, random_keys(task.rng, draws), nowhere)
    for name, part in task.target.split(np.isnan(points).all(0)).items():
        if part.any():
            raise ValueError(f"The prior of {name!r} cannot be sampled. Give it a proper one.")
    return Estimate(as_chains(constrain(task.target, points), 1))
