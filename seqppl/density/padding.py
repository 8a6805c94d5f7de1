"""Missing steps after the data, so that data of nearly the same length shares its compiled programs.

Nothing observed depends on such steps, so the likelihood is unchanged. The padded length depends on the data's alone,
and never on what the process has compiled before, so a seed still decides the draws.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from seqppl.data import Sequences
from seqppl.runtime.fingerprint import is_library_code
from seqppl.zoo.base import Model

_SHORTEST = 32
# Up to here lengths are a quarter apart at most, and then an eighth, since running costs ever more than compiling.
_COARSE_UP_TO = 1024
MAX_PADDED = 2**15
# Fitting so many rows of padding costs about as much as compiling for one more length.
_ROWS_PER_COMPILATION = 16_000
# Along much more padding than data, an explosive system's variance could overflow.
_MAX_STRETCH = 3


def shared_length(length: int) -> int:
    """The length whose programs serve data of this length."""
    if length > MAX_PADDED:
        return length
    step = 1 << max((length - 1).bit_length() - (3 if length <= _COARSE_UP_TO else 4), 0)
    return max(-(-length // step) * step, _SHORTEST)


def common_lengths(lengths: Sequence[int]) -> np.ndarray:
    """The length to pad each series to, such that compiling and padding together cost least."""
    own = np.array([shared_length(length) for length in lengths])
    sizes, counts = np.unique(own[own <= MAX_PADDED], return_counts=True)
    up_to = np.append(0, counts.cumsum())
    cost, first = np.zeros(len(sizes) + 1), np.zeros(len(sizes), int)
    for last, size in enumerate(sizes):
        totals = cost[: last + 1] + _ROWS_PER_COMPILATION + size * (up_to[last + 1] - up_to[: last + 1])
        totals[_MAX_STRETCH * sizes[: last + 1] < size] = np.inf
        first[last], cost[last + 1] = totals.argmin(), totals.min()
    common, last = own.copy(), len(sizes) - 1
    while last >= 0:
        common[(sizes[first[last]] <= own) & (own <= sizes[last])] = sizes[last]
        last = first[last] - 1
    return common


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
        # The needed ones never pass through NaN, which would change their types.
        covariates = data.covariates.iloc[source].reset_index(drop=True)
        for name in covariates.columns.difference(list(model.needed_ahead), sort=False):
            covariates[name] = covariates[name].iloc[: len(rows)].reindex(places)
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
