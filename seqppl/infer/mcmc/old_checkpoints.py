"""Resuming a run whose checkpoint has an earlier format.

In format 2 each chain had one record, its warm-up included, and a linear map of its own. Format 1 differs from that
only in that the coefficients of autoregressions were not whitened.
"""

import copy
from dataclasses import replace

import numpy as np

from seqppl.density.preparation import build_target
from seqppl.density.target import Target
from seqppl.infer.estimate import Task
from seqppl.infer.mcmc.chain import TREE, Leg
from seqppl.infer.mcmc.checkpoint import FORMAT, Arrays, Checkpoint
from seqppl.infer.mcmc.transport import Warp


def upgrade(checkpoint: Checkpoint | None, target: Target) -> bool:
    """Whether the format is old. A chain then keeps its draws and its map, or if it has no draws yet starts again."""
    if checkpoint is None or checkpoint.format == FORMAT:
        return False

    def converted(record: Arrays) -> Arrays | None:
        if "log_steps" in record:
            return record
        # Another seed, since the count of transitions starts again.
        own = {"kind": TREE, "done": record["done"] - checkpoint.warmup, "seed": record["seed"] ^ 1}
        record = record | own | Warp.none(len(record["u"]))._asdict() | {"log_steps": np.full(2, record["averaging1"])}
        leg = Leg.resumed(record, target, checkpoint)
        return leg.record() | {"rows": record["rows"]} if leg.done > 0 else None

    checkpoint.convert(converted)
    return True


def in_coordinates_of(checkpoint: Checkpoint | None, task: Task) -> Task:
    """The same posterior, in the coordinates that the checkpoint's chains move in."""
    if checkpoint is None or checkpoint.format > 1 or "whitening" not in task.model.scales:
        return task
    model = copy.copy(task.model)
    model.scales = model.scales | {"whitening": None}
    target, info = build_target(model, task.data)
    program = replace(target.program, placement=task.target.program.placement)
    return replace(
        task,
        model=model,
        target=replace(task.target, program=program, latent_sites=target.latent_sites),
        info=info,
    )
