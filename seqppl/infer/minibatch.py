"""A panel cut into parts of one shape: minibatches, or one part for each device."""

from dataclasses import replace

import jax
import numpy as np

from seqppl.arguments import require_whole
from seqppl.density.padding import with_padding
from seqppl.density.program import Program
from seqppl.infer.estimate import Task


def _grouped(group_of: np.ndarray) -> list[np.ndarray]:
    """The members of each group, in their own order."""
    return np.split(np.argsort(group_of, kind="stable"), np.bincount(group_of).cumsum()[:-1])


def stacked_parts(task: Task, part_of: np.ndarray) -> Program:
    """One program whose data has a leading axis over parts, given the part of each sequence."""
    data = task.data
    every_length = np.array(data.lengths)
    rows = _grouped(np.repeat(part_of, every_length))
    lengths = [tuple(every_length[members].tolist()) for members in _grouped(part_of)]
    if len({(len(own), sum(own)) for own in lengths}) > 1:
        # Sequences of missing values bring every part to the same number of sequences, and of rows.
        sequences = max(map(len, lengths))
        lengths = [(*own, *[1] * (sequences - len(own))) for own in lengths]
        total = max(map(sum, lengths)) + 1
        lengths = [(*own, total - sum(own)) for own in lengths]
    programs = []
    for own_rows, own_lengths in zip(rows, lengths, strict=True):
        part = with_padding(task.model, data, own_rows, own_lengths)
        # Each padding row starts afresh, so that an explosive system cannot overflow along them.
        starts = part.starts | (np.arange(len(part.values)) >= len(own_rows))
        programs.append(replace(Program.of(task.model, part), starts=starts if len(own_lengths) > 1 else None))
    y, inputs, starts = jax.tree.map(lambda *parts: np.stack(parts), *((p.y, p.inputs, p.starts) for p in programs))
    return Program(task.target.program.model, y, inputs, starts, all(program.complete for program in programs))


def minibatches(task: Task, size: int) -> Program:
    """`stacked_parts`, for batches of about `size` sequences."""
    require_whole("batch_size", size, minimum=1)
    data = task.data
    if size >= len(data.lengths):
        raise ValueError(
            f"batch_size counts sequences, and the data has only {len(data.lengths)}. Lower it, or leave it out."
        )
    if task.target.program.constants is not None:
        raise ValueError("Minibatches need a model that treats its data with jax.numpy only.")
    count = -(-len(data.lengths) // size)
    # Dealing sequences out by length gives the batches nearly the same number of rows.
    shuffled = task.rng.permutation(len(data.lengths))
    batch_of = np.empty(len(data.lengths), int)
    batch_of[shuffled[np.argsort(np.array(data.lengths)[shuffled], kind="stable")]] = np.arange(len(batch_of)) % count
    return stacked_parts(task, batch_of)
