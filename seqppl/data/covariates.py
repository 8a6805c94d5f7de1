"""The covariates of each row: those that came with the data, and those of the steps to be forecast."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from seqppl.data.identity import find_labels
from seqppl.data.labels import first_few, labelled, listing, positions
from seqppl.data.rows import as_frame, find_column, match_columns
from seqppl.data.sequences import Sequences
from seqppl.data.times.clock import read_times
from seqppl.data.times.columns import times_in
from seqppl.data.times.parsing import plain_name


def constant_within(data: Sequences, column: pd.Series) -> bool:
    """Whether a covariate is time-invariant: constant within every sequence."""
    return bool((column.groupby(data.starts.cumsum()).nunique() <= 1).all())


def as_type_of(column: pd.Series, original: pd.Series) -> pd.Series:
    """Integers as integers again, where gaps or another table made them floats. A model may index by them."""
    if original.dtype.kind not in "iub" or column.isna().any():
        return column
    numbers = pd.to_numeric(column.astype(object), errors="coerce")
    if original.dtype.kind == "b":
        return numbers.astype(bool) if numbers.isin((0, 1)).all() else column
    return numbers.astype(int) if (numbers % 1 == 0).all() else column


def _holds(data: Sequences, name: Any) -> bool:
    """Whether a covariate acts only between the rows of data in continuous time."""
    return data.clock is not None and name in data.clock.held


def _over_gaps(data: Sequences, column: pd.Series) -> pd.Series:
    """The column with each subject's own value at the steps where nothing was observed.

    One that holds between rows keeps its last value there, and at a sequence's last row, where it has no effect.
    """
    holds = _holds(data, column.name)
    gaps = column.isna() & (np.isnan(data.table).all(1) | (holds and np.roll(data.starts, -1)))
    if not gaps.any() or not (holds or constant_within(data, column)):
        return column
    own = column.groupby(data.starts.cumsum())
    filled = column.mask(gaps, own.ffill() if holds else own.transform("first")).infer_objects()
    # Skipped periods have made floats of any integers.
    return filled.astype(int) if filled.dtype.kind == "f" and (filled % 1 == 0).all() else filled


def covariate_table(
    data: Sequences, names: Sequence[str], *, allow_missing: bool = False, carry: bool = True
) -> pd.DataFrame:
    """The named covariates, among which may be the id and the time.

    With `carry`, one that is constant within each sequence holds at that sequence's gaps too.
    """
    table = pd.DataFrame(index=pd.RangeIndex(len(data.values)))
    levels = {plain_name(name): level for level, name in enumerate(data.index.names)}
    if data.index.nlevels > 1:
        levels.setdefault("id", 0)
    for name in names:
        if data.covariates is not None and name in data.covariates:
            column = data.covariates[name]
            table[name] = _over_gaps(data, column) if carry and not allow_missing else column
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
                f"The covariate {name!r} is missing or infinite at {first_few(unusable.to_numpy(), data.label)}. "
                "Covariates are needed at every step, skipped periods included: fill them in."
            )
    return table


def changing_covariates(data: Sequences) -> list[str]:
    """The covariates that change within some sequence, and so have no value beyond its end."""
    columns = () if data.covariates is None else data.covariates.items()
    return [str(name) for name, column in columns if not (_holds(data, name) or constant_within(data, column))]


def with_future(
    data: Sequences, steps: int, future: Any, needed: Sequence[str], changing: Collection[str] = ()
) -> tuple[Sequences, np.ndarray]:
    """`data.extended(steps)`, with the covariates of the new rows taken from `future`.

    A covariate that is constant within each sequence is carried forward, unless `future` has it or it is
    known from other data to be `changing`. So is one that holds between rows.
    """
    extended, is_new = data.extended(steps)
    return with_covariates(data, extended, is_new, future, needed, changing), is_new


def with_covariates(
    data: Sequences,
    extended: Sequences,
    is_new: np.ndarray,
    future: Any,
    needed: Sequence[str],
    changing: Collection[str],
) -> Sequences:
    """`extended`, which is `data` and some later rows, with the covariates of those."""
    if extended.covariates is None or data.covariates is None:
        return extended
    counts = np.subtract(extended.lengths, data.lengths)
    steps = int(counts.max())
    past = {name: _over_gaps(data, data.covariates[name]) for name in needed if name in data.covariates}
    changing = {*changing, *changing_covariates(data)}
    asked = [name for name in past if name in changing]
    given = pd.DataFrame()
    if future is not None:
        given = _aligned(_as_table(future, extended, steps, list(past), asked), extended, is_new, counts)
    covariates = extended.covariates.copy()
    found = match_columns(list(given), list(past))
    for name, column in past.items():
        if name in found:
            values = as_type_of(given[found[name]], column)
        elif name not in asked:
            values = column.groupby(data.starts.cumsum()).last().repeat(counts)
        else:
            raise ValueError(
                f"This forecast needs future values of the covariate {name!r}. Pass future=, a table with "
                f"{steps} rows{' for each id' if len(data.lengths) > 1 else ''} and the columns {listing(asked)}."
            )
        parts = column.set_axis(np.flatnonzero(~is_new)), values.set_axis(np.flatnonzero(is_new))
        covariates[name] = pd.concat(parts).sort_index()
    return replace(extended, covariates=covariates)


def _as_table(future: Any, extended: Sequences, steps: int, names: list[Any], asked: list[Any]) -> pd.DataFrame:
    """`future` with named columns. Those of an array are the covariates `asked` for, or all the `names`."""
    if isinstance(future, Mapping):
        return pd.DataFrame({name: [own] if np.isscalar(own) else own for name, own in future.items()})
    if isinstance(future, list) and future and isinstance(future[0], Mapping):
        return pd.DataFrame(future)
    if isinstance(future, pd.Series) and future.name is None and len(asked or names) == 1:
        return future.to_frame((asked or names)[0])
    if hasattr(future, "columns") or hasattr(future, "to_frame"):
        return as_frame(future)
    cells, sequences = np.array(future, dtype=object), len(extended.lengths)
    for columns in (asked or names, names):
        shapes = [(sequences * steps, len(columns)), (sequences, steps, len(columns))]
        # An axis of length one may be left out.
        if cells.squeeze().shape in [tuple(size for size in shape if size != 1) for shape in shapes]:
            table = pd.DataFrame(cells.reshape(shapes[0]), columns=columns).infer_objects()
            if extended.index.nlevels == 1:
                return table
            return table.set_axis(extended.index.get_level_values(0)[extended.starts].repeat(steps))
    raise ValueError(
        f"As an array, future= needs a row for each of {steps} steps"
        f"{f' of each of {sequences} sequences' if sequences > 1 else ''}, and a column for each of "
        f"{listing(asked or names)}; got shape {cells.shape}."
    )


def _aligned(table: pd.DataFrame, extended: Sequences, is_new: np.ndarray, counts: np.ndarray) -> pd.DataFrame:
    """The rows of `future=` in the order of the new rows: by their times if it has them, else as they come."""
    wanted, sequences, steps = extended.index[is_new], len(counts), int(counts.max())

    def labels(name: Any) -> pd.Index | None:
        if plain_name(name) in map(plain_name, table):
            return pd.Index(table[find_column(list(table), name)])
        return table.index.get_level_values(name) if name is not None and name in table.index.names else None

    ids = labels(wanted.names[0]) if wanted.nlevels > 1 else None
    if ids is None and sequences > 1:
        raise ValueError(f"future= needs a column {wanted.names[0]!r}, to say which sequence each row continues.")
    known = extended.index.get_level_values(0)[extended.starts]
    sequence = np.zeros(len(table), int) if ids is None else find_labels(ids, known)
    own = extended.index.get_level_values(-1)
    named = None if extended.clock is None else labels(own.name)
    times = times_in(table, own.name, own) if named is None else read_times(named, own)
    wanted_times = wanted.get_level_values(-1)
    if times is None:
        times = pd.Index(table.groupby(sequence).cumcount())
        # Row labels that continue the data's own show that the table begins at the first step.
        if (times[sequence >= 0] >= steps).any() and list(table.index[:steps]) != list(wanted_times):
            raise ValueError(
                f"future= has {times[sequence >= 0].max() + 1} rows{' for an id' if sequences > 1 else ''} and no "
                f"times, so it is not clear which belong to the {steps} steps. Pass those rows only, or add the time "
                "column."
            )
        wanted_times = pd.Index(positions(counts))
    keys = labelled(pd.Index(sequence), times)
    if (twice := keys.duplicated()).any():
        raise ValueError(f"future= has two rows for {labelled(ids, times)[twice][0]}. Keep one.")
    rows = keys.get_indexer(labelled(pd.Index(np.arange(sequences).repeat(counts)), wanted_times))
    if (rows < 0).any():
        absent = np.zeros(len(is_new), bool)
        absent[is_new] = rows < 0
        raise ValueError(f"future= has no row for {first_few(absent, extended.label)}. Add it, or ask for fewer steps.")
    return table.iloc[rows]
