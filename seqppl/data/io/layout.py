"""Finding the table in a grid of text cells: titles above it, notes below, blank rows within."""

import csv
import io
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from seqppl.data.io.numerals import MISSING, NUMBER, typed_columns
from seqppl.data.labels import listing
from seqppl.data.times.parsing import DATE, TIME_NAMES, is_plainly_time, plain_name

PREAMBLE_ROWS = 50
_SUMMARY = r"(grand |sub-?)?(totals?|sum|mean|average)\b.*"


def table_from_cells(cells: pd.DataFrame, separator: str = "", text: str = "") -> pd.DataFrame:
    """The table with named, typed columns. A delimited file also gives its `separator` and its `text`."""
    cells = cells.set_axis(pd.RangeIndex(1, len(cells) + 1)).apply(_tidy)  # line numbers, for messages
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
    if text and (body.iloc[:, -1] == "").any():
        _refuse_short_rows(np.array(count_fields(io.StringIO(text), separator))[body.index - 1], body)

    frame = typed_columns(body.set_axis(names.tolist(), axis=1), separator)
    # pandas and R save the row labels as a first column without a name.
    if len(names) > 1 and names.iloc[0] in ("", "Unnamed: 0"):
        frame = frame.set_index(names.iloc[0]).rename_axis(None)
        has_times = True
    else:
        frame = frame.reset_index(drop=True)
        has_times = any(is_plainly_time(pd.Index(frame[name])) for name in frame)
    # Among several columns an empty line is only spacing, but ",," may be a row of missing values.
    only_spacing = text and not re.search(rf'(?m)^ *[{separator}"][{separator}" ]*$', text)
    can_skip = len(names) > 1 and (has_times or only_spacing)
    if not can_skip and (skips := np.diff(body.index) > 1).any():
        raise ValueError(
            f"line {body.index[skips.argmax()] + 1} is blank, and with no time column that is ambiguous. "
            "Write NA there if it is a missing value, and otherwise remove the line."
        )
    return frame


def count_fields(lines: Iterable[str], separator: str) -> list[int]:
    return [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]


def _tidy(column: pd.Series) -> pd.Series:
    # An accent can be stored in two ways that look alike, and would make two symbols of one.
    return column.str.strip().str.normalize("NFC")


def _is_datum(cell: str) -> bool:
    return re.fullmatch(f"{NUMBER}|{DATE}", cell.lower()) is not None


def _split_header(cells: pd.DataFrame) -> tuple[pd.Series, pd.DataFrame]:
    top = cells.head(2 * PREAMBLE_ROWS)
    filled, data = top != "", top.map(_is_datum)
    has_data = (data | top.isin(MISSING[1:])).any(axis=1)
    # A header names every column that the later rows use, except perhaps that of saved row labels.
    later = filled.iloc[len(top) // 2 :]
    needed = (later.mean() >= 0.5) | (later.any() & filled[~has_data].any())
    needed.iloc[0] &= needed.sum() == 1
    full = filled.loc[:, needed].all(axis=1) | (~filled.iloc[:, 0] & filled.iloc[:, 1:].all(axis=1))
    # Three rows with numbers start the data; fewer may be "Exported, 2024-01-31" in a title.
    in_data = has_data.rolling(3).sum().eq(3).cummax()
    above = top.index[full & ~has_data & ~in_data].tolist()
    if above:
        # A title can be as wide as the header, which then shows by naming a time or by following a gap.
        timed = [line for line in above if top.loc[line].map(plain_name).isin(TIME_NAMES).any()]
        apart = [line for line in above if line - 1 not in top.index or (top.loc[line - 1] == "NA").all()]
        line = (timed or apart[::-1] or above)[0] if data[in_data].any(axis=None) else above[0]
        if not _repeats_below(cells, line):
            return cells.loc[line], cells.loc[line + 1 :]

    line = full.idxmax()
    first, is_datum = cells.loc[line], data.loc[line]
    if not is_datum.iloc[0] and _counts_up(first[is_datum].tolist()):
        return first, cells.loc[line + 1 :]
    # "0" above fractions may be the name that pandas gives an unnamed column.
    maybe_name = first.iloc[0] == "0" and not top.iloc[:, 0].str.fullmatch(r"-?\d+|NA").all()
    if len(first) == 1 and has_data[line] and not maybe_name:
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
    while (body.iloc[end - 1, 1:] == "").all() and not _is_datum(cell := body.iloc[end - 1, 0]) and len(cell) > 4:
        end -= 1
    return body.iloc[:end]


def _refuse_short_rows(fields: np.ndarray, body: pd.DataFrame) -> None:
    needed = body.columns[-1] + 1
    if (short := fields < needed).any():
        raise ValueError(
            f"line {body.index[short.argmax()]} has {fields[short][0]} of {needed} cells, and it is not clear which "
            "are missing. Add a separator for each missing value."
        )


def _refuse_misshapen(names: pd.Series, body: pd.DataFrame) -> None:
    for position in 1 + np.flatnonzero(names.iloc[1:] == ""):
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
