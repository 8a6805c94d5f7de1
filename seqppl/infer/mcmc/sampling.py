"""The default fit: find the modes, sample from them, weigh them, and align the labels."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

from seqppl.density.target import Symmetry, Target, constrain, from_prior
from seqppl.infer.estimate import Estimate, Task
from seqppl.infer.mcmc import nuts
from seqppl.infer.mcmc.checkpoint import Checkpoint
from seqppl.infer.mcmc.old_checkpoints import in_coordinates_of
from seqppl.infer.mcmc.weighing import Run, Weighed, weigh
from seqppl.infer.optimise.modes import Landscape, find_modes, rough_mode
from seqppl.infer.relabelling import labels
from seqppl.runtime.compiling import random_keys
from seqppl.zoo.base import Values

APPRECIABLE_MASS = 0.05
_ATTEMPTS = (nuts.SamplerSettings(0.9, 1), nuts.SamplerSettings(0.97, 2), nuts.SamplerSettings(0.995, 3))
# Past so many leapfrog steps a draw, or steps times data points in all, another run is the user's decision.
_MAX_STEPS = 200
_MAX_WORK = 1e9
_MUCH_DATA = 5000
# Warm-up steps and draws of each chain that first looks at a rival mode.
_PILOT = 200
_LABELLING_DRAWS = 50


def locate_modes(task: Task, target: Target) -> Landscape:
    with task.bar("finding modes", None) as bar:
        starts = task.find_starts(max(task.model.search_width, 1), target)
        if not task.model.search_width:
            return Landscape(target, None, [rough_mode(starts.points[0], starts.unit)])
        labels.start_compiling(target, task.info.states)
        bar.reset(len(starts.points))
        return find_modes(task, target, starts, bar.update)


def estimate_from(task: Task, landscape: Landscape, weighed: Weighed) -> Estimate:
    """The draws with their labels aligned, and the modes labelled likewise."""
    target, symmetry, points = landscape.target, landscape.symmetry, weighed.run.points
    flat = points.reshape(-1, target.size)
    aligned, notes = labels.align_draws(target, task.model, symmetry, flat)
    estimate = Estimate(as_chains(constrain(target, aligned), len(points)), weighed.run.stats, notes=notes)
    if landscape.hidden_symmetry and task.info.states and _labels_switch(target, task.info.states, flat):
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
    warmup: int,
    draws: int,
    target_accept: float | None = None,
    checkpoint: str | Path | None = None,
) -> Estimate:
    """Unless `target_accept` is given, sample again with more care while `unsettled` says that it would help."""
    if target_accept is not None and not 0 < target_accept < 1:
        raise ValueError(f"target_accept must lie between 0 and 1, such as 0.95; got {target_accept!r}.")
    sizes = {"chains": chains, "warmup": warmup, "draws": draws, "target_accept": target_accept}
    saved = None if checkpoint is None else _open_checkpoint(checkpoint, task, sizes)
    task = in_coordinates_of(saved, task)
    nuts.start_compiling(task.target)
    landscape = locate_modes(task, task.target)

    def run(settings: nuts.SamplerSettings, mode: int, in_full: bool) -> Run:
        settling, kept = (warmup, draws) if in_full else (min(warmup, _PILOT), min(draws, _PILOT))
        description = "sampling" if settings.thinning == 1 else "again, with smaller steps"
        name = f"mode{mode}{'' if in_full else '-pilot'}-" if mode else ""
        metrics, steps = [landscape.modes[mode].metric] * chains, chains * (settling + kept * settings.thinning)
        with task.bar("a rival mode" if mode else description, steps, leave=not mode) as bar:
            return Run(
                *nuts.run_chains(landscape.target, metrics, task.rng, settling, kept, settings, bar, saved, name)
            )

    # With much data the posterior is close to Gaussian, and longer steps are safe.
    attempts = (nuts.SamplerSettings(0.8, 1), *_ATTEMPTS[1:]) if task.data.values.size >= _MUCH_DATA else _ATTEMPTS
    for settings in attempts if target_accept is None else [nuts.SamplerSettings(target_accept, 1)]:
        estimate = estimate_from(task, landscape, weigh(landscape, partial(run, settings), task.rng))
        estimate.numbers, stats = settings._asdict(), estimate.sample_stats
        # Work is counted, not timed, so that a seed gives the same draws on any machine.
        steps = stats["n_steps"].mean() * settings.thinning
        affordable = steps < _MAX_STEPS and steps * chains * draws * task.data.values.size < _MAX_WORK
        if estimate.problems or not affordable or not unsettled(estimate):
            break
    return estimate


def sample_prior(task: Task, *, draws: int) -> Estimate:
    nowhere = np.full((draws, task.target.size), np.nan)
    points = from_prior(task.target, random_keys(task.rng, draws), nowhere)
    for name, part in task.target.split(np.isnan(points).all(0)).items():
        if part.any():
            raise ValueError(f"The prior of {name!r} cannot be sampled. Give it a proper one.")
    return Estimate(as_chains(constrain(task.target, points), 1))
