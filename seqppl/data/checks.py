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


def refuse_values(data: Sequences, at_fault: np.ndarray, rule: str, kind: str, fix: str) -> None:
    """Name the first entry of the table that is at fault."""
    if at_fault.any():
        row, column = divmod(int(at_fault.argmax()), data.table.shape[1])
        raise ValueError(
            f"{rule}, but column {data.columns[column]!r} has the {kind} {data.table[row, column]} at "
            f"{data.label(row)}. {fix}"
        )


def require_counts(data: Sequences) -> None:
    """Refuse negative and fractional values."""
    rule, fix = "Counts must be whole numbers from 0", "Correct it, or use a model of real values."
    refuse_values(data, data.table < 0, rule, "negative value", fix)
    refuse_values(data, data.table % 1 > 0, rule, "fractional value", fix)


def require_variation(data: Sequences) -> None:
    """Refuse a column whose observed values are all equal. The test is exact, so units do not matter."""
    lowest, highest = np.fmin.reduce(data.table), np.fmax.reduce(data.table)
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
    observed = int((~np.isnan(data.table)).any(axis=1).sum())
    if observed < minimum:
        raise ValueError(
            f"Too few observations ({why}): the data has {observed}, and at least {minimum} are needed. "
            "Give more data, or choose a smaller model."
        )
