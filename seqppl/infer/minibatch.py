"""A panel cut into batches of one shape."""

from dataclasses import replace

import jax
import numpy as np

from seqppl.data import Sequences, require_whole
from seqppl.infer.estimate import Task
from seqppl.infer.program import Program


def _padded(batch: Sequences, rows: int, sequences: int, carried: tuple[str, ...]) -> Sequences:
    """The batch, followed by sequences of missing values that bring it to this many rows and sequences."""
    source = np.arange(rows).clip(max=len(batch.values) - 1)
    padding = np.arange(rows) >= len(batch.values)
    values = batch.values[source]
    values[padding] = np.nan
    covariates = None if batch.covariates is None else batch.covariates.reindex(range(rows))
    if covariates is not None:
        kept = [name for name in carried if name in covariates]
        covariates[kept] = covariates[kept].ffill()
    extra = sequences - len(batch.lengths)
    lengths = (*batch.lengths, *[1] * (extra - 1), int(padding.sum()) - extra + 1)
    return replace(batch, values=values, index=batch.index[source], lengths=lengths, covariates=covariates)


def minibatches(task: Task, size: int) -> Program:
    """One program whose data has a leading axis over batches of about `size` sequences."""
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
    of_row = np.repeat(batch_of, data.lengths)
    batches = [data.select(of_row == k) for k in range(count)]
    rows, sequences = max(len(b.values) for b in batches) + 2, max(len(b.lengths) for b in batches) + 1
    programs = [Program.of(task.model, _padded(batch, rows, sequences, task.model.needed_ahead)) for batch in batches]
    y, inputs, starts = jax.tree.map(lambda *parts: np.stack(parts), *((p.y, p.inputs, p.starts) for p in programs))
    return replace(programs[0], model=task.target.program.model, y=y, inputs=inputs, starts=starts)
