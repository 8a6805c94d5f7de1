"""The default fit: find the modes, sample from them, and align the labels."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from seqppl.infer import labels, nuts
from seqppl.infer.checkpoint import Checkpoint
from seqppl.infer.compiling import random_keys
from seqppl.infer.estimate import Estimate, Task
from seqppl.infer.modes import Mode, find_modes, rough_mode, visits
from seqppl.infer.target import Symmetry, Target, constrain, from_prior
from seqppl.zoo.base import Values

APPRECIABLE_MASS = 0.05
_EFFORTS = (nuts.Effort(0.9, 1), nuts.Effort(0.97, 2), nuts.Effort(0.995, 3))
# Past so many leapfrog steps a draw, or steps times data points in all, another run is the user's decision.
_MOST_STEPS = 200
_MOST_WORK = 1e9
_MUCH_DATA = 5000


def locate_modes(task: Task, target: Target) -> tuple[Target, Symmetry | None, list[Mode]]:
    with task.bar("finding modes", None) as bar:
        starts = task.find_starts(max(task.model.search_width, 1), target)
        if not task.model.search_width:
            return target, None, [rough_mode(starts.points[0], starts.unit)]
        bar.reset(len(starts.points))
        return find_modes(target, task.model, task.outline, starts, task.rng, bar.update)


def _share_out(modes: list[Mode], chains: int) -> list[Mode]:
    """The mode that each chain starts from, in proportion to their mass. A rival then shows in r-hat too."""
    middles = (np.arange(chains) + 0.5) / chains
    return [modes[k] for k in np.searchsorted(np.cumsum([mode.mass for mode in modes]), middles)]


def describe_modes(
    task: Task,
    target: Target,
    symmetry: Symmetry | None,
    modes: list[Mode],
    points: np.ndarray,
    like: np.ndarray,
) -> tuple[Values, Values, list[str]]:
    """Statistics and parameters of the modes, labelled as the point `like` is, and any problem with them."""
    if np.isnan(modes[0].log_volume):
        return {}, {}, []
    shares = visits(target, task.model, symmetry, modes, points)
    mass = np.array([mode.mass for mode in modes])
    centres = labels.align_points(
        target, task.model, symmetry, np.stack([like, *(mode.metric.centre for mode in modes)])
    )
    stats = {
        "mass": mass,
        "share_of_draws": shares.mean(0),
        "log_density": np.array([mode.log_density for mode in modes]),
    }
    rivals = mass >= APPRECIABLE_MASS
    problems = []
    if rivals.sum() > 1 and (shares[:, rivals] < mass[rivals] / 10).any():
        listed = " and ".join(f"{share:.0%}" for share in mass[rivals])
        problems.append(
            f"The posterior has {rivals.sum()} rival modes, holding roughly {listed} of its mass, and the draws do not "
            "move between them. They explain the data in different ways: compare them in fit.modes, then try "
            "another number of states, or priors that rule one out."
        )
    return stats, constrain(target, centres[1:]), problems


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
    nuts.start_compiling(task.target)
    target, symmetry, modes = locate_modes(task, task.target)
    metrics = [mode.metric for mode in _share_out(modes, chains)]
    # With much data the posterior is close to Gaussian, and longer steps are safe.
    efforts = (nuts.Effort(0.8, 1), *_EFFORTS[1:]) if task.data.values.size >= _MUCH_DATA else _EFFORTS
    for effort in efforts if target_accept is None else [nuts.Effort(target_accept, 1)]:
        description = "sampling" if effort.thinning == 1 else "again, with smaller steps"
        with task.bar(description, chains * (warmup + draws * effort.thinning), leave=True) as bar:
            points, stats = nuts.run_chains(target, metrics, task.rng, warmup, draws, effort, bar, saved)
        aligned = labels.align_draws(target, task.model, symmetry, points.reshape(-1, target.size))
        estimate = Estimate(as_chains(constrain(target, aligned), chains), stats, numbers=effort._asdict())
        estimate.mode_stats, estimate.mode_values, estimate.problems = describe_modes(
            task, target, symmetry, modes, points, np.median(aligned, 0)
        )
        # Work is counted, not timed, so that a seed gives the same draws on any machine.
        steps = stats["n_steps"].mean() * effort.thinning
        affordable = steps < _MOST_STEPS and steps * chains * draws * task.data.values.size < _MOST_WORK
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
