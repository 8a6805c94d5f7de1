"""Rows without values at further times, for questions about data in continuous time."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from seqppl.data.covariates import with_covariates
from seqppl.data.identity import find_labels
from seqppl.data.labels import describe, labelled
from seqppl.data.limits import require_within_row_limit
from seqppl.data.rows import as_frame, find_column
from seqppl.data.sequences import Sequences, take_rows
from seqppl.data.times.clock import read_times
from seqppl.data.times.parsing import plain_name


def _require_continuous(data: Sequences) -> None:
    if data.clock is None:
        raise ValueError("times= is for models in continuous time, and this one counts steps. Give a number of steps.")


def _as_table(times: Any) -> pd.DataFrame | None:
    if isinstance(times, Mapping) or hasattr(times, "columns"):
        table = pd.DataFrame(times) if isinstance(times, Mapping) else as_frame(times)
        return table.reset_index([name for name in table.index.names if name is not None and name not in table])
    return None


def asked_times(data: Sequences, times: Any) -> tuple[np.ndarray, pd.Index]:
    """The number of a sequence and a time for each question: from times for all, or a table of ids and times."""
    _require_continuous(data)
    own, count, table = data.index.get_level_values(-1), len(data.lengths), _as_table(times)
    if table is not None:
        times = table[find_column(list(table), own.name or "time")]
    labels = pd.Index(times if pd.api.types.is_list_like(times) else [times])
    if labels.empty:
        raise ValueError("times is empty. Give at least one time.")
    labels = read_times(labels.rename(own.name), own)
    if table is None or count == 1:
        require_within_row_limit(count * len(labels), "Those times for every sequence are", "Ask for fewer.")
        return np.arange(count).repeat(len(labels)), labels.take(np.tile(np.arange(len(labels)), count))
    ids = table[find_column(list(table), data.index.names[0])]
    sequence = find_labels(ids, data.index.get_level_values(0)[data.starts])
    if (sequence < 0).any():
        unknown = f"{data.index.names[0]} {ids.iloc[(sequence < 0).argmax()]}"
        raise ValueError(f"times names {unknown}, which the data lacks. Pass that subject's history as data=.")
    return sequence, labels


def _with_rows(data: Sequences, sequence: np.ndarray, times: pd.Index) -> tuple[Sequences, np.ndarray, np.ndarray]:
    """The data with a row at each of these times; the row of each time; and each row's place in the data, or -1."""
    assert data.clock is not None
    own = data.index.get_level_values(-1)
    every, owner = own.append(times).rename(own.name), np.r_[data.starts.cumsum() - 1, sequence]
    elapsed = data.clock.elapsed(every)
    order = np.lexsort((elapsed, owner))
    distinct = np.r_[True, (np.diff(owner[order]) != 0) | (np.diff(elapsed[order]) != 0)]
    rows = np.empty(len(order), int)
    rows[order] = distinct.cumsum() - 1
    kept = order[distinct]
    source = np.where(kept < len(own), kept, -1)
    values = data.values[source]
    values[source < 0] = np.nan
    ids = data.index.get_level_values(0)[data.starts][owner[kept]] if data.index.nlevels > 1 else None
    index, lengths = labelled(ids, every[kept]), tuple(np.bincount(owner[kept]).tolist())
    longer = replace(data, values=values, index=index, lengths=lengths, covariates=take_rows(data.covariates, source))
    return longer, rows[len(own) :], source


def _refuse(data: Sequences, sequence: np.ndarray, times: pd.Index, at_fault: np.ndarray, problem: str) -> None:
    if at_fault.any():
        ids = data.index.get_level_values(0)[data.starts][sequence] if data.index.nlevels > 1 else None
        raise ValueError(f"times has {describe(labelled(ids, times), int(at_fault.argmax()))}, {problem}")


def with_times(
    data: Sequences, sequence: np.ndarray, times: pd.Index, needed: Sequence[str]
) -> tuple[Sequences, np.ndarray]:
    """The data with a row at each of these times, and those rows. The `needed` covariates hold from the row before."""
    assert data.clock is not None
    own = data.index.get_level_values(-1)
    early = data.clock.elapsed(times) < data.clock.elapsed(own[data.starts])[sequence]
    _refuse(data, sequence, times, early, "which is before the first row of that sequence. Ask for later times.")
    longer, rows, source = _with_rows(data, sequence, times)
    before = np.maximum.accumulate(source)
    columns = {} if data.covariates is None else {name: data.covariates[name] for name in data.covariates}
    columns = {name: column.reindex(before if name in needed else source).array for name, column in columns.items()}
    for name in data.clock.held:
        if name not in columns and plain_name(name) == plain_name(own.name):
            # The time itself holds too, or asking about a gap would change what happens in it.
            inside = ~np.append(data.starts[1:], True)[before]
            columns[name] = longer.index.get_level_values(-1).where(~inside, own[before]).array
    return replace(longer, covariates=pd.DataFrame(columns) if columns else None), rows


def with_future_times(
    data: Sequences, times: Any, future: Any, needed: Sequence[str], changing: Collection[str] = ()
) -> tuple[Sequences, np.ndarray]:
    """`with_future`, at these times. If they are a table, it may hold the covariates too."""
    sequence, labels = asked_times(data, times)
    assert data.clock is not None
    last = data.index.get_level_values(-1)[np.cumsum(data.lengths) - 1]
    past = data.clock.elapsed(labels) <= data.clock.elapsed(last)[sequence]
    fix = "Ask for later times, or give a table of ids and times. `states_at` answers for the past."
    _refuse(data, sequence, labels, past, f"which is not after the last row of that sequence. {fix}")
    longer, _, source = _with_rows(data, sequence, labels)
    future = _as_table(times) if future is None else future
    return with_covariates(data, longer, source < 0, future, needed, changing), source < 0
