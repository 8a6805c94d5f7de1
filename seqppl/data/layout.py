"""Finding the table in a grid of text cells: titles above it, notes below, blank rows within."""

import re

import numpy as np
import pandas as pd

from seqppl.data.labels import listing
from seqppl.data.numerals import NUMBER, typed_columns
from seqppl.data.times import DATE, is_plainly_time

PREAMBLE_ROWS = 50
_SUMMARY = r"(grand |sub-?)?(totals?|sum|mean|average)\b.*"


def table_from_cells(cells: pd.DataFrame, separator: str = "", only_spacing: bool = False) -> pd.DataFrame:
    """The table with named, typed columns. `only_spacing` says that no blank row can be a time step."""
    cells = cells.set_axis(pd.RangeIndex(1, len(cells) + 1))  # line numbers, for messages
    cells = cells.apply(lambda column: column.str.strip())
    filled = cells != ""
    cells = cells.loc[filled.any(axis=1), filled.any(axis=0)]
    if cells.empty:
        raise ValueError("it is empty.")
    names, body = _split_header(cells)
    used = (names != "") | (body != "").any(axis=0)
    names, body = names[used], _without_notes(body.loc[:, used])
    if body.empty:
        raise ValueError("it has a header but no rows.")
    _refuse_misshapen(names, body)

    frame = typed_columns(body.set_axis(names.tolist(), axis=1), separator)
    # pandas and R save the row labels as a first column without a name.
    if len(names) > 1 and names.iloc[0] in ("", "Unnamed: 0"):
        frame = frame.set_index(names.iloc[0]).rename_axis(None)
        has_times = True
    else:
        frame = frame.reset_index(drop=True)
        has_times = len(names) > 1 and any(is_plainly_time(pd.Index(frame[name])) for name in frame)
    if not (has_times or only_spacing) and (skips := np.diff(body.index) > 1).any():
        raise ValueError(
            f"line {body.index[skips.argmax()] + 1} is blank, and with no time column that is ambiguous. "
            "Write NA there if it is a missing value, and otherwise remove the line."
        )
    return frame


def _is_datum(cell: str) -> bool:
    return re.fullmatch(f"{NUMBER}|{DATE}", cell.lower()) is not None


def _split_header(cells: pd.DataFrame) -> tuple[pd.Series, pd.DataFrame]:
    top = cells.head(2 * PREAMBLE_ROWS)
    filled, data = top != "", top.map(_is_datum)
    # The header names every column that the last of these rows use, except perhaps the saved row labels.
    in_use = filled.iloc[len(top) // 2 :].mean() >= 0.5
    needed = in_use & ((np.arange(len(in_use)) > 0) | (in_use.sum() == 1))
    full = filled.loc[:, needed].all(axis=1) & filled.loc[:, in_use].any(axis=1)
    for_data = full & data.any(axis=1)
    # Data starts at a run of rows with numbers; a lone one may be "Exported, 2024-01-31" in the title.
    runs = for_data & for_data.reindex(top.index + 1, fill_value=False).to_numpy()
    above = top.index[full & ~for_data & (top.index < (runs.idxmax() if runs.any() else np.inf))]
    if len(above):
        set_apart = [line for line in above if line - 1 not in top.index and data.any(axis=None)]
        line = set_apart[-1] if set_apart else above[0]
        if for_data.loc[:line].sum() < 3 and not _repeats_below(cells, line):
            return cells.loc[line], cells.loc[line + 1 :]

    line = full.idxmax()
    first = cells.loc[line]
    if in_use.sum() > 1 and not data.loc[line].iloc[0] and _counts_up(first[data.loc[line]].tolist()):
        return first, cells.loc[line + 1 :]
    # "0" above fractions is more likely the name that pandas gives an unnamed column.
    maybe_name = first.iloc[0] == "0" and not top.iloc[:, 0].str.fullmatch(r"-?\d+|NA").all()
    if cells.shape[1] == 1 and data.loc[line].all() and not maybe_name:
        return pd.Series("y", first.index), cells
    raise ValueError(
        f"line {line} ({listing(first, 5)}) looks like data, so the header is missing or repeated. "
        "Start the table with one row that names every column."
    )


def _counts_up(names: list[str]) -> bool:
    """Whether these are numbered columns, such as 0, 1, 2 or 2019, 2020."""
    if names != ["0"] and (len(names) < 2 or not all(name.isdecimal() for name in names)):
        return False
    return bool((np.diff([int(name) for name in names]) == 1).all())


def _repeats_below(cells: pd.DataFrame, line: int) -> bool:
    """Whether each cell of this row recurs in its column, as symbols do and names do not."""
    return bool((cells.loc[line + 1 :] == cells.loc[line]).any(axis=0).all())


def _without_notes(body: pd.DataFrame) -> pd.DataFrame:
    """Drop lines such as "Source: ..." under a table whose rows start with a number or a date."""
    if body.shape[1] == 1 or body.empty or not _is_datum(body.iloc[0, 0]):
        return body
    end = len(body)
    while (
        (body.iloc[end - 1, 1:] == "").all()
        and not _is_datum(cell := body.iloc[end - 1, 0])
        and len(cell) > 4
    ):
        end -= 1
    return body.iloc[:end]


def _refuse_misshapen(names: pd.Series, body: pd.DataFrame) -> None:
    for position in np.flatnonzero(names == ""):
        if position > 0:
            line = (body.iloc[:, position] != "").idxmax()
            raise ValueError(
                f"line {line} has {body.iloc[:, position][line]!r} in a column without a name. "
                "Name the column, or check that line's separators."
            )
    if names.duplicated().any():
        raise ValueError(f"two columns are named {names[names.duplicated()].iloc[0]!r}. Rename one.")
    label, *rest = [cell for cell in body.iloc[-1] if cell]
    if re.fullmatch(_SUMMARY, label.lower()) and any(map(_is_datum, rest)):
        raise ValueError(f"line {body.index[-1]} ({label!r}) is a summary, not an observation. Remove it.")
