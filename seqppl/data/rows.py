"""Arrays, tables and collections of them as rows in the order given, each with its time and sequence."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from seqppl.data.column_types import plain_table, without_accidental_order
from seqppl.data.labels import listing, positions
from seqppl.data.limits import require_within_row_limit
from seqppl.data.times.columns import complete_time, detect_time, join_all, require_joined
from seqppl.data.times.parsing import TIME_NAMES, holds_dates, is_plainly_time, plain_name

EMPTY = "The data is empty. Pass at least one observation."


class Rows(NamedTuple):
    cells: np.ndarray  # of any dtype, with rows on the first axis
    columns: tuple[str, ...]
    times: pd.Index
    timed: bool = False  # whether the times order and space the rows, or only label them
    sequence: np.ndarray | None = None  # each row's position in `ids`
    ids: pd.Index | None = None
    categories: pd.Index | None = None
    covariates: pd.DataFrame | None = None


class Roles(NamedTuple):
    """The columns that the user named for each purpose."""

    column: Any
    id: Hashable
    time: Hashable
    covariates: Sequence[str]
    continuous: bool = False  # whether the gaps between the times matter, so that no time may go unnoticed


def as_rows(data: Any, roles: Roles) -> Rows:
    if isinstance(data, pd.Categorical):
        data = pd.Series(data).rename_axis("time")
    if _is_table(data):
        return _from_table(as_frame(data), roles)
    if isinstance(data, Iterator):
        raise ValueError("The data is an iterator, which can be read only once. Pass list(data).")
    if isinstance(data, Mapping):
        return _from_parts(list(data.values()), pd.Index(list(data), tupleize_cols=False), roles)
    if isinstance(data, Sequence) and not isinstance(data, str):
        require_within_row_limit(len(data))
        if len(data) > 1 and all(_is_row(item, 1) for item in data):
            data = [item[0] for item in data]  # Sequences of one step each would have no dynamics to learn.
        elif len(data) and _is_nested(data[0]):
            return _from_parts(list(data), pd.RangeIndex(len(data)), roles)
    _refuse_column_names(roles)
    cells = _as_array(data)
    return Rows(cells, _default_names(cells), pd.RangeIndex(len(cells), name="time"))


def _is_table(data: Any) -> bool:
    return isinstance(data, pd.Series | pd.DataFrame) or type(data).__module__.startswith("polars.")


def _is_nested(item: Any) -> bool:
    return isinstance(item, list | tuple | range) or len(getattr(item, "shape", ())) > 0


def _is_row(item: Any, width: int) -> bool:
    if isinstance(item, list | tuple):
        return len(item) == width and not _is_nested(item[0])
    return getattr(item, "shape", None) == (width,) and not _is_table(item)


def refuse_ambiguous_lists(data: Any) -> None:
    """Many short lists of one length are as likely the rows of one table as they are sequences."""
    if isinstance(data, list | tuple) and data and isinstance(data[0], list | tuple):
        width = len(data[0])
        if width > 1 and len(data) > width * min(width, 4) and all(_is_row(item, width) for item in data):
            raise ValueError(
                f"The data is {len(data):,} lists of {width} values, which is ambiguous. For one sequence with "
                f"{width} columns, pass numpy.array(data); for {len(data):,} sequences, list(numpy.array(data))."
            )


def _refuse_column_names(roles: Roles) -> None:
    if any(name is not None for name in (roles.column, roles.id, roles.time)):
        raise ValueError("column=, id= and time= name columns, but the data has none. Pass a DataFrame.")


def _default_names(cells: np.ndarray) -> tuple[str, ...]:
    return ("y",) if cells.ndim == 1 else tuple(f"y{i}" for i in range(int(np.prod(cells.shape[1:]))))


def _as_array(data: Any) -> np.ndarray:
    if isinstance(data, Sequence):
        require_within_row_limit(len(data))
        # As objects, so that NumPy turns no number into text and takes ragged rows for later report.
        items = [item.tolist() if hasattr(item, "tolist") else item for item in data]
        return np.array(items, dtype=object)
    cells = np.asarray(data)
    if cells.ndim == 0:
        raise ValueError(f"The data must be an array, a list, a Series or a DataFrame; got {type(data).__name__}.")
    if cells.dtype.names:
        raise ValueError("The data is a structured array. Pass pandas.DataFrame(data).")
    require_within_row_limit(len(cells))
    if np.ma.is_masked(data):
        cells = cells.astype(float if cells.dtype.kind in "iuf" else object)
        cells[data.mask] = np.nan
    return cells


def as_frame(data: Any) -> pd.DataFrame:
    if not hasattr(data, "shape"):
        raise ValueError(f"The data is a {type(data).__name__}. Pass a DataFrame, from .collect() say.")
    require_within_row_limit(len(data))
    if not isinstance(data, pd.Series | pd.DataFrame):
        data = data.to_pandas()
        data = without_accidental_order(data) if data.ndim == 1 else data.apply(without_accidental_order)
    return plain_table(data.to_frame("y" if data.name in (None, "") else data.name) if data.ndim == 1 else data)


def _from_parts(parts: list[Any], ids: pd.Index, roles: Roles) -> Rows:
    if roles.id is not None:
        raise ValueError("id= splits one DataFrame, but the data is already several sequences. Leave it out.")
    if not parts:
        raise ValueError(EMPTY)
    for key, part in zip(ids, parts, strict=True):
        if not (_is_nested(part) or (isinstance(part, str) and not isinstance(ids, pd.RangeIndex))):
            raise ValueError(f"The data is ragged: sequence {key} is the single value {part!r}. Make it a list.")
        if len(part) == 0:
            raise ValueError(f"Sequence {key} is empty. Leave it out.")
    lengths = [len(part) for part in parts]
    require_within_row_limit(sum(lengths))
    sequence = np.repeat(np.arange(len(parts)), lengths)

    if all(_is_table(part) for part in parts):
        return _from_table(_stack_tables(parts, ids), roles, sequence, ids)
    _refuse_column_names(roles)
    for key, part in zip(ids, parts, strict=True):
        if _is_table(part) and holds_dates(as_frame(part).index):
            raise ValueError(f"Sequence {key} has dates and others do not. Give dates to all or to none.")
    arrays = [_as_array(part) for part in parts]
    for key, array in zip(ids, arrays, strict=True):
        if array.shape[1:] != arrays[0].shape[1:]:
            raise ValueError(
                f"Sequence {key} has shape {array.shape} but sequence {ids[0]} has {arrays[0].shape}. "
                "Sequences may differ only in length, the first axis."
            )
    one_kind = len({array.dtype.kind for array in arrays}) == 1
    cells = np.concatenate(arrays, dtype=None if one_kind else object)
    return Rows(cells, _default_names(cells), pd.Index(positions(lengths), name="time"), False, sequence, ids)


def _stack_tables(parts: list[Any], ids: pd.Index) -> pd.DataFrame:
    if all(isinstance(part, pd.Series) for part in parts):
        stacked = as_frame(pd.concat(parts))
    else:
        parts = [as_frame(part) for part in parts]
        for key, part in zip(ids, parts, strict=True):
            if set(part.columns) != set(parts[0].columns):
                raise ValueError(
                    f"Sequence {key} has the columns {listing(part.columns)} but sequence {ids[0]} has "
                    f"{listing(parts[0].columns)}. Give them the same columns."
                )
        stacked = plain_table(pd.concat(parts))
    if stacked.index.nlevels > 1:
        raise ValueError("A sequence in a list cannot have a MultiIndex. Pass one long DataFrame with id=.")
    for key, part in zip(ids, parts, strict=True):
        if stacked.index.dtype == object and part.index.dtype != parts[0].index.dtype:
            raise ValueError(
                f"Sequence {key} is indexed by {part.index.dtype} but sequence {ids[0]} by "
                f"{parts[0].index.dtype}. Index them alike, or drop the indexes with reset_index(drop=True)."
            )
    return stacked


def _from_table(frame: pd.DataFrame, roles: Roles, sequence: np.ndarray | None = None, ids: Any = None) -> Rows:
    column, id, time, covariates, continuous = roles
    width = frame.shape[1]
    if frame.empty:
        raise ValueError(EMPTY)
    if frame.columns.has_duplicates:
        raise ValueError(f"Two columns are named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one.")
    if id is time is None and frame.index.nlevels > 1 and TIME_NAMES.issuperset(map(plain_name, frame.index.names)):
        # An index of (year, month) spells one time, not an id and a time.
        distinct = len(set(frame.index.names)) == frame.index.nlevels
        joined = join_all(frame.index.to_frame(index=False)) if distinct else None
        frame = frame if joined is None else frame.set_axis(joined)
    levels = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]

    def take(name: Hashable) -> pd.Index:
        """Remove a column or an index level from the table."""
        nonlocal frame
        level_names = [level.name for level in levels]
        found = find_column([*frame.columns, *(name for name in level_names if name is not None)], name)
        labels = levels.pop(level_names.index(found)) if found in level_names else None
        if found in frame.columns:
            labels, frame = pd.Index(frame[found]), frame.drop(columns=[found])
        return labels

    id_labels = None if id is None else take(id)
    time_names = time if isinstance(time, list) else [time]
    times = None if time is None else require_joined([take(name) for name in time_names])
    if id is None and frame.index.nlevels > 1 and len(levels) == (2 if time is None else 1):
        time_first = time is None and is_plainly_time(levels[0]) and not holds_dates(levels[1])
        id_labels = levels.pop(1 if time_first and not is_plainly_time(levels[1]) else 0)
    if len(levels) > 1:
        if id is None or time is None:
            raise ValueError(f"The index has levels {listing(frame.index.names)}. Name two with id= and time=.")
        levels = []
    if id_labels is not None:
        if id_labels.hasnans:
            raise ValueError(
                f"The id is missing in row {id_labels.isna().argmax()} (counting from 0). Fill it in or remove the row."
            )
        sequence, ids = id_labels.factorize(sort=id is not None)
        ids = ids.rename(id_labels.name)

    wanted = [] if column is None else list(column) if pd.api.types.is_list_like(column) else [column]
    chosen = list(dict.fromkeys(find_column(list(frame.columns), name) for name in wanted))
    # A covariate that is no column here is the id or the time, or is missed when the model asks for it.
    explaining = match_columns(list(frame.columns), covariates)
    extras = pd.DataFrame({name: frame[found].reset_index(drop=True) for name, found in explaining.items()})
    if times is None:
        # A lone column is the values, whatever its name.
        others = frame.drop(columns=chosen) if frame.shape[1] > 1 else frame[[]]
        times, spent = detect_time(others, levels, sequence)
        if times is None and continuous:
            times = _index_as_time(levels, others if width > 1 else None)
    else:
        times, spent = complete_time(times, frame.drop(columns=chosen), sequence)
        spent += [name for name in frame if column is None and holds_dates(pd.Index(frame[name]))]
    frame = frame.drop(columns=spent)
    if times is not None:
        # As the index, the time is known at skipped periods and in the future too.
        explaining = {name: found for name, found in explaining.items() if not times.equals(pd.Index(extras[name]))}
    frame = frame[chosen] if chosen else frame.drop(columns=list(explaining.values()), errors="ignore")
    if frame.columns.empty:
        raise ValueError("No column is left to model beside the id and the time. Choose one with column=.")

    timed = times is not None
    if times is None and levels and (id is None or levels[0].name is not None):
        times = levels[0]
    elif times is None:
        times = pd.Index(frame.groupby(sequence).cumcount().to_numpy(), name="time")
    dtype = frame.dtypes.iloc[0]
    shared = isinstance(dtype, pd.CategoricalDtype) and all(other == dtype for other in frame.dtypes)
    cells = frame.iloc[:, 0].to_numpy() if frame.shape[1] == 1 else frame.to_numpy()
    categories, extras = dtype.categories if shared else None, extras[list(explaining)] if explaining else None
    return Rows(cells, tuple(map(str, frame.columns)), times, timed, sequence, ids, categories, extras)


def _index_as_time(levels: list[pd.Index], others: pd.DataFrame | None) -> pd.Index:
    """In continuous time, an index of numbers is the time, unless it only counts the rows of a wider table."""
    index = levels[0] if levels else pd.Index([])
    counts_rows = index.name is None and index.dtype.kind in "iu"
    if index.dtype.kind in "iuf" and (others is None or not counts_rows):
        return index
    columns = "" if others is None or others.columns.empty else f" The other columns are {listing(others.columns)}."
    raise ValueError(f"A model in continuous time needs the time of each row. Name its column with time=.{columns}")


def find_column(names: list[Hashable], wanted: Any) -> Hashable:
    if wanted in names:
        return wanted
    alike = list(dict.fromkeys(name for name in names if plain_name(name) == plain_name(wanted)))
    if len(alike) > 1:
        raise ValueError(f"The column {wanted!r} could be any of {listing(alike)}. Give its exact name.")
    if not alike:
        raise ValueError(f"There is no column {wanted!r} to use. The columns are {listing(names, 50)}.")
    return alike[0]


def match_columns(names: list[Hashable], wanted: Sequence[str]) -> dict[str, Hashable]:
    """The column of each wanted name that has one. With `a_b` wanted as well, it cannot stand in for `a b`."""
    free = [name for name in names if name not in wanted]
    loose = set(map(plain_name, free))
    return {
        name: name if name in names else find_column(free, name)
        for name in wanted
        if name in names or plain_name(name) in loose
    }
