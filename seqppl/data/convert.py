"""From whatever the user has to checked `Sequences`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from seqppl.data.labels import describe, first_few, labelled
from seqppl.data.rows import EMPTY, Roles, Rows, as_rows, refuse_ambiguous_lists
from seqppl.data.sequences import Sequences, take_rows
from seqppl.data.times import codes as time_codes
from seqppl.data.times import cycles as time_cycles
from seqppl.data.times.clock import Clock, read_times
from seqppl.data.times.jitter import on_grid
from seqppl.data.times.parsing import CYCLES, parse_times, plain_name
from seqppl.data.times.spacing import fill_skipped, find_spacing, has_frequency
from seqppl.data.values import encode, encode_by_column
from seqppl.data.wide import rows_as_sequences

_IGNORE_TIMES = (
    "To treat rows as consecutive steps, drop the time column or index (reset_index(drop=True)); "
    "to model that column, name it in column=."
)
_IN_CONTINUOUS_TIME = (
    "For irregular times, use zoo.ContinuousTimeMarkov in place of a Markov chain, zoo.ContinuousTimeHMM for hidden "
    "states, or zoo.OrnsteinUhlenbeck for an autoregression or a trend."
)


def as_sequences(
    data: Any,
    *,
    column: Any = None,
    id: Hashable = None,
    time: Hashable = None,
    symbols: Any = False,
    covariates: Sequence[str] = (),
    allow_unobserved: bool = False,
    continuous: bool | None = False,
) -> Sequences:
    """Check `data` and lay it out as sequences in time order, with skipped periods as missing values.

    Args:
        data: an array, a list of values, a list or dict of sequences, a Series, or a pandas or polars
            DataFrame. `Sequences` are returned as they are.
        column: the name or names of the columns to model; by default all but the id and the time.
        id: the column that says which sequence a row belongs to.
        time: the column that orders the rows; or a list of those that spell the time together; by default,
            the index or columns that plainly do.
        symbols: False for numbers, True for labels, the alphabet itself, or None to tell from the values.
            A dict says so for some columns by name, and the others are numbers.
        covariates: the names of columns that explain the values and are not themselves modelled.
        allow_unobserved: whether a column may be missing throughout, as in the history of a new subject.
        continuous: whether the times may be irregular. No period is then filled in. None accepts `Sequences` of
            either kind.

    Raises:
        ValueError: with the cause, the row and the fix, for data that no model could use.

    Example:
        >>> import pandas as pd
        >>> from seqppl.data import as_sequences
        >>> as_sequences(pd.DataFrame({"year": [2023, 2020, 2021], "y": [3, 1, 2]})).values.tolist()
        [1.0, 2.0, nan, 3.0]
    """
    if isinstance(data, Sequences):
        if data.clock is not None and continuous is False:
            raise ValueError(
                f"The data was read in continuous time, but this model counts steps. {_IN_CONTINUOUS_TIME}"
            )
        return with_clock(data) if continuous else data
    if isinstance(data, str) and data and symbols is False:
        raise ValueError(
            f"The data is the text {data[:40]!r}, but numbers are needed. Read a file with "
            "seqppl.data.read_table, and a built-in data set with seqppl.datasets.load."
        )
    parts = data.values() if isinstance(data, Mapping) else [data]
    if symbols is None and any(isinstance(part, str) for part in parts):
        symbols = True
    if symbols is None or symbols is False or isinstance(symbols, Mapping):
        refuse_ambiguous_lists(data)
    rows = as_rows(data, Roles(column, id, time, covariates, bool(continuous)))
    if rows.cells.size == 0:
        raise ValueError(EMPTY)
    sequence = np.zeros(len(rows.times), int) if rows.sequence is None else rows.sequence
    if rows.timed:
        times = (read_times if continuous else parse_times)(rows.times)
        rows = rows._replace(times=time_cycles.past_midnight(times, sequence))
        if time is None and plain_name(rows.times.name) in CYCLES:
            time_cycles.refuse_restart(rows.times, sequence)
    if symbols is True and rows.categories is not None:
        symbols = rows.categories

    def place(position: int) -> str:
        row, entry = divmod(position, len(rows.columns))
        return f"in column {rows.columns[entry]!r} at {_label(rows, row)}"

    alphabet = None
    alphabets: dict[str, tuple[Any, ...]] = {}
    if isinstance(symbols, Mapping):
        values, alphabets = encode_by_column(rows.cells, rows.columns, symbols, place)
    else:
        values, alphabet = encode(rows.cells, symbols, place)
    if not allow_unobserved:
        _require_observed_columns(values, rows.columns)
    source, index, lengths = _arrange(rows, sequence, bool(continuous))
    values = values[source]
    values[source < 0] = np.nan
    sequences = Sequences(values, index, lengths, rows.columns, alphabet, take_rows(rows.covariates, source), alphabets)
    # With one row for each id and no time among them, time can only run along the columns.
    one_row_each = id is not None and not rows.timed and len(lengths) == len(values) and len(rows.columns) > 1
    sequences = rows_as_sequences(sequences) if one_row_each else sequences
    return with_clock(sequences) if continuous else sequences


def with_clock(data: Sequences) -> Sequences:
    """The data in continuous time."""
    if data.clock is not None:
        return data
    times = data.index.get_level_values(-1)
    if times.dtype == object or not (times[1:] > times[:-1])[~data.starts[1:]].all():
        raise ValueError("A model in continuous time needs times that rise. Pass a table, and name them with time=.")
    return replace(data, clock=Clock.of(times, data.starts))


def _label(rows: Rows, row: int) -> str:
    ids = None if rows.ids is None or rows.sequence is None else rows.ids[rows.sequence[[row]]]
    return describe(labelled(ids, rows.times[[row]]), 0)


def _require_observed_columns(values: np.ndarray, columns: tuple[str, ...]) -> None:
    unobserved = np.isnan(values).reshape(len(values), -1).all(axis=0)
    if unobserved.all():
        raise ValueError("All values are missing. Check how the data was read, and the choice of column.")
    if unobserved.any():
        name = columns[unobserved.argmax()]
        raise ValueError(f"All values of column {name!r} are missing. Leave it out, with column= say.")


def _arrange(rows: Rows, sequence: np.ndarray, continuous: bool) -> tuple[np.ndarray, pd.Index, tuple[int, ...]]:
    """Sort by sequence and time. Gives each row's source (-1 for a skipped period), index and lengths."""
    times = rows.times
    order = np.arange(len(times))
    if rows.sequence is None and (not rows.timed or has_frequency(times)):
        return order, times, (len(times),)
    order = times.argsort() if rows.timed else order
    order = order[np.argsort(sequence[order], kind="stable")]
    times = times[order]
    starts = np.diff(sequence[order], prepend=-1) != 0
    first_rows = np.flatnonzero(starts)

    if rows.timed:
        repeated = np.append(False, times[1:] == times[:-1]) & ~starts
        fix = "Keep one row for each time or, if the rows belong to several sequences, pass id=."
        _refuse_pairs(rows, order, repeated, "Duplicate times", fix if continuous else f"{fix} {_IGNORE_TIMES}")
    if rows.timed and not continuous:
        spacing = find_spacing(times, starts)
        time_codes.refuse_carries(times, starts, spacing.steps, spacing.step)
        time_cycles.refuse_split_night(times, starts, spacing.step)
        if not spacing.steps.all() and (grid := on_grid(times, starts)) is not None:
            times, spacing = grid, find_spacing(grid, starts)
        time_cycles.refuse_scrambling(rows.times, sequence, order, spacing.steps)
        fix = "This model needs times a whole number of steps apart: round or resample them, with to_period say."
        fix = f"{fix} {_IN_CONTINUOUS_TIME} {_IGNORE_TIMES}"
        _refuse_pairs(rows, order, spacing.steps == 0, "Irregular times", fix)
        times, places = fill_skipped(times, spacing)
        present, order = order, np.full(len(times), -1)
        order[places], first_rows = present, places[first_rows]

    lengths = np.diff(first_rows, append=len(order))
    ids = None if rows.ids is None else rows.ids.repeat(lengths)
    return order, labelled(ids, times), tuple(lengths.tolist())


def _refuse_pairs(rows: Rows, order: np.ndarray, at_fault: np.ndarray, problem: str, fix: str) -> None:
    """Name the first few rows at fault, each with the one that precedes it in time."""

    def pair(fault: int) -> str:
        a, b = sorted(order[fault - 1 : fault + 1])
        return f"rows {a} and {b} ({_label(rows, a)} and {_label(rows, b)})"

    if shown := first_few(at_fault, pair):
        source = "the index" if rows.times.name is None else repr(rows.times.name)
        raise ValueError(f"{problem} in {source}, counting rows from 0: {shown}. {fix}")
