"""Resuming a run whose checkpoint has an earlier format."""

import copy
from dataclasses import replace

from seqppl.density.preparation import build_target
from seqppl.infer.estimate import Task
from seqppl.infer.mcmc.checkpoint import Checkpoint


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
