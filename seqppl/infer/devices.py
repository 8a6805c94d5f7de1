"""A fit shared out over devices, in one process or in several.

Every process runs the whole fit, and they meet only to add up the likelihood and its gradient. All get the
same sums, so all take the same decisions, and issue the same exchanges in the same order.
"""

import hashlib
import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import numpyro
import scipy
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from seqppl.density.program import Program
from seqppl.density.shards import AXIS, Shards, spread
from seqppl.density.target import LIKELIHOOD, Target, constrain, evaluate, locate, pick
from seqppl.infer.estimate import Estimate, Task
from seqppl.infer.minibatch import stacked_parts
from seqppl.infer.optimise.point import score_and_derive, sites_of
from seqppl.runtime import threads
from seqppl.runtime.placement import Placement

_METHODS = ("nuts", "svi", "map", "mle")
_TRIAL_POINTS = 3


def _mesh(devices: Any) -> Mesh:
    if isinstance(devices, str) and devices == "all":
        devices = jax.devices()
    if not (isinstance(devices, Sequence) and devices and all(isinstance(one, jax.Device) for one in devices)):
        raise ValueError(f"devices must be 'all' or a list of JAX devices, such as jax.devices()[:2]; got {devices!r}.")
    if len(set(devices)) < len(devices) or len({one.platform for one in devices}) > 1:
        raise ValueError(f"devices must be distinct and of one kind; got {devices!r}.")
    if all(one.process_index != jax.process_index(one.client) for one in devices):
        raise ValueError("None of these devices belongs to this process. Call fit only in the processes that own them.")
    return Mesh(np.array(devices), (AXIS,))


def pinned(program: Program, devices: Any) -> Program:
    """The program on the device that the user named, if that was a single one."""
    if devices is None or (mesh := _mesh(devices)).size > 1:
        return program
    return replace(program, placement=Placement.on(mesh.devices[0], by_user=True))


def _require_shardable(task: Task, method: str, options: dict[str, Any], count: int) -> None:
    if method not in _METHODS:
        hint = " 'mle' reaches the same point as 'em'." if method == "em" else ""
        raise ValueError(f"devices= serves the methods {', '.join(map(repr, _METHODS))}, and not {method!r}.{hint}")
    if options.get("batch_size") is not None:
        raise ValueError("Give batch_size or devices, not both.")
    if len(task.data.lengths) < count:
        raise ValueError(
            f"Each device takes whole sequences, and the data has {len(task.data.lengths)} for {count} devices. "
            "Use fewer devices, as in devices=jax.devices()[:2], or leave devices out."
        )
    if task.target.program.constants is not None:
        raise ValueError("devices= needs a model that treats its data with jax.numpy only, not with NumPy or Python.")
    if not task.info.observed:
        raise ValueError(f"{task.model} has no site that sums over sequences, so devices= has nothing to share out.")


def balanced(lengths: Sequence[int], count: int) -> np.ndarray:
    """The device of each sequence. The longest go first, each to the device that has the fewest rows so far."""
    loads, device_of = [(0, device) for device in range(count)], np.empty(len(lengths), int)
    for sequence in np.argsort(np.negative(lengths), kind="stable").tolist():
        rows, device_of[sequence] = loads[0]
        heapq.heapreplace(loads, (rows + lengths[sequence], loads[0][1]))
    return device_of


def _agree(mesh: Mesh, text: str, arrays: Any) -> bool:
    """Whether every process holds the same."""
    if not mesh.is_multi_process:
        return True
    digest = hashlib.sha256(text.encode())
    for array in jax.tree.leaves(arrays):
        digest.update(np.asarray(array).tobytes())
    own = np.frombuffer(digest.digest(), np.int32)
    gather = jax.jit(lambda each: each, out_shardings=NamedSharding(mesh, PartitionSpec()))
    return bool((np.asarray(gather(spread(mesh, np.tile(own, (mesh.size, 1))))) == own).all())


def _require_same_task(mesh: Mesh, task: Task, method: str, options: dict[str, Any]) -> None:
    program = task.target.program
    versions = [library.__version__ for library in (jax, np, numpyro, scipy)]
    settings = (method, sorted(options.items()), task.starts, task.rng.bit_generator.state, versions)
    if not _agree(mesh, repr((task.model, program.fingerprint, settings)), (program, task.init)):
        raise ValueError(
            "The processes were given different fits. Each must pass the same model, the whole of the same data, and "
            "the same seed and options, with the same versions of JAX, NumPyro, NumPy and SciPy."
        )


def _require_same_likelihood(task: Task, sharded: Target, points: np.ndarray) -> None:
    """Refuse a model whose likelihood is not the sum of what it gives on each part of the data."""
    error = ValueError(
        f"{task.model} cannot be shared out over devices: on a part of the sequences, padded with missing values, it "
        "fails or gives another likelihood. Each step's law must come from the parameters and that row's covariates, "
        "not from a statistic of y or of a covariate, a position in the whole data, or an array as long as it."
    )
    values = constrain(task.target, points)
    for k, z in enumerate(points):
        whole = float(score_and_derive(task.target.program, sites_of(task.target, pick(values, k)))[0])
        try:
            in_parts = evaluate(sharded, z, LIKELIHOOD).log_likelihood
        except (TypeError, ValueError, IndexError) as cause:
            if _lost_contact(cause):
                raise
            raise error from cause
        if np.isfinite(whole) and not np.isclose(in_parts, whole, rtol=1e-8, atol=1e-6):
            raise error


def _lost_contact(error: Exception) -> bool:
    # JAX has no class for this, and raises a ValueError or a RuntimeError, by where the result was awaited.
    return any(library in str(error).lower() for library in ("gloo", "nccl"))


def across(devices: Any, task: Task, method: str, run: Callable[..., Estimate], options: dict[str, Any]) -> Estimate:
    """`run(task, **options)`, with the task's sequences dealt out to the devices, if any are given."""
    if devices is None:
        return run(task, **options)
    mesh = _mesh(devices)
    if mesh.size == 1:
        target = replace(task.target, program=pinned(task.target.program, devices))
        return run(replace(task, target=jax.device_put(target, mesh.devices[0])), **options)
    try:
        _require_same_task(mesh, task, method, options)
        _require_shardable(task, method, options, mesh.size)
        parts = stacked_parts(task, balanced(task.data.lengths, mesh.size))
        sharded = replace(task.target, shards=Shards.of(parts, mesh))
        trials = np.random.default_rng(0).normal(0, 0.5, (_TRIAL_POINTS, sharded.size))
        _require_same_likelihood(task, sharded, trials)
        with threads.in_step():
            estimate = run(replace(task, target=sharded), **options)
        if not _agree(mesh, "", estimate.draws):
            raise RuntimeError("The processes ended with different draws. Run them on processors of one kind.")
        # The trial points may all have been impossible, or so far off as to hide a difference.
        last = locate(task.target, {name: draws[-1, -1:] for name, draws in estimate.draws.items()})
        _require_same_likelihood(task, sharded, last)
    except (ValueError, RuntimeError) as error:
        if mesh.is_multi_process and _lost_contact(error):
            raise ConnectionError(
                "Another process of this fit has died or cannot be reached. See its output, and start all again."
            ) from error
        raise
    return estimate
