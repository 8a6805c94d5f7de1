"""The covariates of each row: those that came with the data, and those of the steps to be forecast."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from seqppl.data.labels import labelled, listing, positions
from seqppl.data.rows import as_frame, find_column
from seqppl.data.sequences import Sequences
from seqppl.data.times import parse_times, plain_name

# In place of an id, for a sequence that is none of those in the training data.
NEW_SUBJECT = "(new subject)"


def covariate_table(data: Sequences, names: Sequence[str], *, allow_missing: bool = False) -> pd.DataFrame:
    """The named covariates, among which may be the id and the time."""
    table = pd.DataFrame(index=pd.RangeIndex(len(data.values)))
    levels = {plain_name(name): level for level, name in enumerate(data.index.names)}
    if data.index.nlevels > 1:
        levels.setdefault("id", 0)
    for name in names:
        if data.covariates is not None and name in data.covariates:
            table[name] = data.covariates[name]
        elif plain_name(name) in levels:
            table[name] = data.index.get_level_values(levels[plain_name(name)])
        else:
            raise ValueError(
                f"The model uses the covariate {name!r}, but the data has no such column. Pass a DataFrame "
                "that holds it; for a term such as (1 | id), pass id= as well."
            )
        unusable = table[name].isna() | table[name].isin([np.inf, -np.inf])
        if unusable.any() and not allow_missing:
            raise ValueError(
                f"The covariate {name!r} is missing or infinite at {describe_rows(data, unusable.to_numpy())}. "
                "Covariates are needed at every step, skipped periods included: fill them in."
            )
    return table


def describe_rows(data: Sequences, at_fault: np.ndarray) -> str:
    rows = np.flatnonzero(at_fault)
    more = f"; and {len(rows) - 3:,} more" if len(rows) > 3 else ""
    return "; ".join(data.label(row) for row in rows[:3]) + more


def with_future(data: Sequences, steps: int, future: Any, needed: Sequence[str]) -> tuple[Sequences, np.ndarray]:
    """`data.extended(steps)`, with the covariates of the new rows taken from the table `future`.

    In a panel, a covariate that never changes within a sequence is carried forward unless `future` has it.
    """
    extended, is_new = data.extended(steps)
    if extended.covariates is None or data.covariates is None:
        return extended, is_new
    sequence = extended.starts.cumsum() - 1
    given = (
        pd.DataFrame()
        if future is None
        else _aligned(pd.DataFrame(future) if isinstance(future, dict) else future, extended, is_new)
    )
    covariates = extended.covariates.copy()
    for name in (name for name in needed if name in covariates):
        known = covariates[name].groupby(sequence)
        if plain_name(name) in map(plain_name, given):
            values = given[find_column(list(given), name)].set_axis(np.flatnonzero(is_new))
            covariates[name] = pd.concat([covariates[name][~is_new], values]).sort_index()
        elif (known.nunique() == 1).all() and (len(data.lengths) > 1 or covariates[name][0] == NEW_SUBJECT):
            covariates[name] = known.ffill()
        else:
            raise ValueError(
                f"This forecast needs future values of the covariate {name!r}. Pass future=, a table with "
                f"{steps} rows{' for each id' if len(data.lengths) > 1 else ''} and the columns "
                f"{listing(name for name in needed if name in covariates)}."
            )
    return replace(extended, covariates=covariates), is_new


def _aligned(future: Any, extended: Sequences, is_new: np.ndarray) -> pd.DataFrame:
    """The rows of `future` in the order of the new rows: by their times if it has them, else as they come."""
    table = as_frame(future)
    wanted = extended.index[is_new]

    def labels(name: Any) -> pd.Index | None:
        if plain_name(name) in map(plain_name, table):
            return pd.Index(table[find_column(list(table), name)])
        return table.index.get_level_values(name) if name is not None and name in table.index.names else None

    ids = labels(wanted.names[0]) if wanted.nlevels > 1 else None
    if ids is None and len(extended.lengths) > 1:
        raise ValueError(f"future= needs a column {wanted.names[0]!r}, to say which sequence each row continues.")
    times = labels(wanted.names[-1])
    if times is None and isinstance(table.index, pd.DatetimeIndex | pd.PeriodIndex):
        times = table.index
    wanted_times = wanted.get_level_values(-1)
    if times is None:
        steps = is_new.sum() // len(extended.lengths)
        wanted_times = pd.Index(positions([steps] * len(extended.lengths)))
        times = pd.Index(table.groupby(np.zeros(len(table)) if ids is None else ids.to_numpy()).cumcount())
    else:
        times = parse_times(times)
    keys = labelled(ids, times)
    if keys.has_duplicates:
        raise ValueError(f"future= has two rows for {keys[keys.duplicated()][0]}. Keep one.")
    rows = keys.get_indexer(labelled(None if ids is None else wanted.get_level_values(0), wanted_times))
    if (rows < 0).any():
        absent = np.zeros(len(is_new), bool)
        absent[is_new] = rows < 0
        raise ValueError(f"future= has no row for {describe_rows(extended, absent)}. Add it, or ask for fewer steps.")
    return table.iloc[rows]
