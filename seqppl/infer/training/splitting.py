"""The steps of the data, divided into windows to train on and values to hold out."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Real

import numpy as np

from seqppl.data.labels import positions
from seqppl.kernels.neural import Steps

HOLDOUT = 0.2
MAX_HELD_OUT = 8000
# From this many sequences, whole ones are held out: the ends of short sequences are unlike the rest of them.
MANY_SEQUENCES = 10
# Steps that the network reads, unscored, before a stretch that is held out.
_RUN_UP = 128
_CHUNK = 64


@dataclass(frozen=True)
class Split:
    steps: Steps
    rows: np.ndarray  # those to train on
    checked: Steps  # [chunk, step]: the held-out values, each stretch after its run-up
    counted: np.ndarray  # which of those are held out

    @property
    def held_out(self) -> int:
        return int(self.counted.sum())

    def batches(self, most: int, window: int) -> tuple[int, Iterator[Steps]]:
        """The batch size, and batches [row, step] in which each row continues where it ended in the batch before.

        The rows of a batch are spread evenly over the training steps, and go round and round them.
        """
        count = len(self.rows)
        if window > 100 * count or min(most * window, max(count, window)) > 1_000_000:
            raise ValueError(f"Windows of {window:,} steps, {most:,} at a time, are too many. Lower either.")
        # A power of two, so that data of nearly the same size shares a compiled program.
        size = min(most, 1 << max(count // window, 1).bit_length() - 1)
        first = (np.arange(size) * count // size)[:, None] + np.arange(window)
        return size, (self.steps.take(self.rows[(first + shift) % count]) for shift in itertools.count(0, window))


def _held(sizes: np.ndarray, wanted: int, rng: np.random.Generator) -> np.ndarray:
    """How many values to hold out from the end of each sequence."""
    if len(sizes) >= MANY_SEQUENCES:
        order, held = rng.permutation(len(sizes)), np.zeros_like(sizes)
        # The last one chosen gives only what is still wanted.
        held[order] = np.diff(sizes[order].cumsum().clip(max=wanted), prepend=0)
        return held
    return np.diff(sizes.cumsum() * wanted // sizes.sum(), prepend=0)


def split(steps: Steps, starts: np.ndarray | None, holdout: float | None, rng: np.random.Generator) -> Split:
    """Only values that follow an observed one count: the network has no say in the others."""
    if holdout is not None and not (isinstance(holdout, Real) and 0 <= holdout < 1):
        raise ValueError(f"holdout is the share of the data to hold out, from 0 to below 1; got {holdout!r}.")
    rows = np.flatnonzero(~np.isnan(steps.value) & (steps.position > 0))
    wanted = min(round(HOLDOUT * len(rows)), MAX_HELD_OUT) if holdout is None else round(holdout * len(rows))
    if wanted >= len(rows) or (wanted < 2 and holdout != 0):
        raise ValueError(
            f"Of {len(rows):,} values that follow an observed one, {wanted:,} would be held out. At least 2 must be, "
            "and some left to train on. Give more data, or change holdout."
        )
    sequence = np.zeros(len(rows), int) if starts is None else np.cumsum(starts)[rows]
    sizes = np.unique(sequence, return_counts=True)[1]
    held = np.repeat(_held(sizes, wanted, rng), sizes)
    left = np.repeat(sizes, sizes) - positions(sizes)
    is_held, is_read = left <= held, (left <= held + _RUN_UP) & (held > 0)

    read = np.flatnonzero(is_read)
    length = max(_CHUNK, 1 << max(len(read) - 1, 0).bit_length())
    padded = np.pad(read, (0, length - len(read))).reshape(-1, _CHUNK)
    checked = steps.take(rows[padded])
    # Where a run-up begins in the middle of a run, the network must forget what it read before.
    since = np.pad(positions(np.unique(sequence[read], return_counts=True)[1]), (0, length - len(read)))
    checked = checked._replace(position=np.minimum(checked.position, since.reshape(padded.shape) + 1))
    counted = np.pad(is_held[read], (0, length - len(read))).reshape(padded.shape)
    return Split(steps, rows[~is_held], checked, counted)
