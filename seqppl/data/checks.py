"""What particular models need of their data. Each check raises a ValueError that names the fix."""

import numpy as np

from seqppl.data.labels import listing
from seqppl.data.sequences import Sequences


def require_one_column(data: Sequences, model_name: str) -> None:
    """Refuse more than one value a time step. Both (T,) and (T, 1) pass."""
    require_table(data, model_name)
    if len(data.columns) > 1:
        raise ValueError(
            f"{model_name} models one column, but the data has shape {data.values.shape}, with columns "
            f"{listing(data.columns)}. Choose one with column=, or pass several sequences as a list."
        )


def require_table(data: Sequences, model_name: str) -> None:
    """Refuse values with more axes than time and column."""
    if data.values.ndim > 2:
        raise ValueError(
            f"{model_name} takes one row a time step, but the data has shape {data.values.shape}. "
            "If the first axis counts sequences, pass list(data)."
        )


def require_counts(data: Sequences) -> None:
    """Refuse negative and fractional values."""
    table = _table(data)
    for problem, at_fault in [("negative", table < 0), ("fractional", table % 1 > 0)]:
        if at_fault.any():
            row, column = divmod(int(at_fault.argmax()), table.shape[1])
            raise ValueError(
                f"Counts must be whole numbers from 0, but column {data.columns[column]!r} has the {problem} "
                f"value {table[row, column]} at {data.label(row)}. Correct it, or use a model of real values."
            )


def require_variation(data: Sequences) -> None:
    """Refuse a column whose observed values are all equal. The test is exact, so units do not matter."""
    lowest, highest = np.fmin.reduce(_table(data)), np.fmax.reduce(_table(data))
    for name, low, high in zip(data.columns, lowest, highest, strict=True):
        if low == high:
            value = float(low) if data.symbols is None else data.symbols[int(low)]
            raise ValueError(
                f"Column {name!r} is constant: every observed value is {value!r}, so there is no variation "
                "to model. Choose other values with column=."
            )


def require_observations(data: Sequences, minimum: int, why: str) -> None:
    """Refuse fewer than `minimum` time steps with an observed value, over all sequences together.

    `why` says what needs them, as in "an autoregression of order 4".
    """
    observed = int((~np.isnan(_table(data))).any(axis=1).sum())
    if observed < minimum:
        raise ValueError(
            f"Too few observations ({why}): the data has {observed}, and at least {minimum} are needed. "
            "Give more data, or choose a smaller model."
        )


def _table(data: Sequences) -> np.ndarray:
    return data.values.reshape(len(data.values), -1)
