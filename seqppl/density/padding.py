"""Missing steps after the data, so that data of nearly the same length shares its compiled programs.

Nothing observed depends on such steps, so the likelihood is unchanged. The padded length depends on the data's alone,
and never on what the process has compiled before, so a seed still decides the draws.
"""

from dataclasses import replace

import numpy as np

from seqppl.data import Sequences
from seqppl.runtime.fingerprint import is_library_code
from seqppl.zoo.base import Model

_SHORTEST = 32
# Up to here lengths are a quarter apart at most, and then an eighth, since running costs ever more than compiling.
_COARSE_UP_TO = 1024
MAX_PADDED = 2**15


def shared_length(length: int) -> int:
    """The length whose programs serve data of this length."""
    if length > MAX_PADDED:
        return length
    step = 1 << max((length - 1).bit_length() - (3 if length <= _COARSE_UP_TO else 4), 0)
    return max(-(-length // step) * step, _SHORTEST)


def may_pad(model: Model) -> bool:
    """A user's code may read its data's length or mean, which padding would change."""
    return is_library_code(model)


def with_padding(model: Model, data: Sequences, rows: np.ndarray, lengths: tuple[int, ...]) -> Sequences:
    """These rows of the data, followed by as many missing values as the lengths ask for.

    The padding repeats the last label, and those covariates that the model needs at every step.
    """
    places = np.arange(sum(lengths))
    source, padding = rows[places.clip(max=len(rows) - 1)], places >= len(rows)
    values = data.values[source]
    values[padding] = np.nan
    covariates = None
    if data.covariates is not None:
        covariates = data.covariates.iloc[rows].reset_index(drop=True).reindex(places)
        if padding.any():
            kept = [name for name in model.needed_ahead if name in covariates]
            covariates[kept] = covariates[kept].ffill()
    return replace(data, values=values, index=data.index[source], lengths=lengths, covariates=covariates)


def padded(model: Model, data: Sequences, length: int | None = None) -> Sequences:
    """The data with its last sequence continued to `length` rows in all, by default the shared length."""
    rows = len(data.values)
    added = (length or shared_length(rows)) - rows
    if not added or not may_pad(model):
        return data
    return with_padding(model, data, np.arange(rows), (*data.lengths[:-1], data.lengths[-1] + added))


def only_ends_missing(data: Sequences) -> bool:
    """Whether each row is whole or empty, and no sequence resumes after an empty one."""
    missing = np.isnan(data.table)
    empty = missing.all(1)
    return bool((missing.any(1) == empty).all() and not (empty[:-1] & ~empty[1:] & ~data.starts[1:]).any())
