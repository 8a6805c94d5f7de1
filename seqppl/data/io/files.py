"""Reading and writing the table files that the command works with."""

import codecs
import csv
import io
import re
import zipfile
from collections import Counter
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from seqppl.data import limits
from seqppl.data.io.layout import PREAMBLE_ROWS, count_fields, table_from_cells
from seqppl.data.labels import listing

_NOTES_ROWS = 10  # a sheet this short, beside a longer one, is taken for notes
_EXCEL = {".xlsx", ".xlsm"}
_PARQUET = {".parquet", ".pq"}
_UNSUPPORTED = {".xls", ".xlsb", ".ods", ".json", ".jsonl", ".npy", ".npz", ".pkl", ".gz", ".zip"}


def read_table(path: str | Path) -> pd.DataFrame:
    """Read a CSV, TSV, Excel or Parquet file. What could be read in two ways raises a ValueError.

    Example:
        >>> from pathlib import Path
        >>> from tempfile import TemporaryDirectory
        >>> from seqppl.data import read_table
        >>> with TemporaryDirectory() as folder:
        ...     _ = Path(folder, "rain.csv").write_text("year;mm\\n2023;1,5\\n2024;2,25\\n")
        ...     table = read_table(Path(folder, "rain.csv"))
        >>> table["mm"].tolist()
        [1.5, 2.25]
    """
    path = Path(path)
    suffix = path.suffix.lower()
    try:
        require_within_file_limit(path.stat().st_size)
        if suffix in _UNSUPPORTED:
            raise ValueError(f"{suffix} files are not supported. Save it as CSV, TSV, .xlsx or Parquet.")
        return (_read_excel if suffix in _EXCEL else _read_parquet if suffix in _PARQUET else _read_text)(path)
    except (OSError, ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def write_table(frame: pd.DataFrame | pd.Series, path: str | Path) -> None:
    """Write a CSV, index included, in which no label can run as a formula in a spreadsheet."""
    frame = pd.DataFrame(frame)
    safe = frame.set_axis(_safe_index(frame.index)).set_axis(_safe_index(frame.columns), axis=1)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind in "OU":
            safe.isetitem(position, _safe_index(pd.Index(frame.iloc[:, position])).to_numpy())
    # With this line ending, a lone carriage return in a label is quoted too and so cannot start a row.
    safe.to_csv(path, encoding="utf-8", lineterminator="\r\n")


def _safe_index(index: pd.Index) -> pd.Index:
    if isinstance(index, pd.MultiIndex):
        return pd.MultiIndex.from_arrays([_safe_index(index.get_level_values(i)) for i in range(index.nlevels)])
    if index.dtype.kind in "OU":
        index = pd.Index([_as_text(label) for label in index], dtype=object, name=index.name, tupleize_cols=False)
    return index.rename(_as_text(index.name))


def _as_text(label: Any) -> Any:
    """An apostrophe marks a cell as text. Spreadsheets in many countries also split at ; and tab."""
    if not isinstance(label, str):
        return label
    return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[-+=@])", r"\1'", label)


def require_within_file_limit(size: int) -> None:
    if size > limits.MAX_FILE_BYTES:
        raise ValueError(
            f"it holds {size / 1e6:,.0f} MB, past the limit of {limits.MAX_FILE_BYTES / 1e6:,.0f} MB. "
            "Keep only the rows and columns that you need."
        )


def _read_parquet(path: Path) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    limits.require_within_row_limit(read_metadata(path).num_rows, "it has")
    return pd.read_parquet(path)


def _read_excel(path: Path) -> pd.DataFrame:
    try:
        with zipfile.ZipFile(path) as archive:
            require_within_file_limit(sum(member.file_size for member in archive.infolist()))
            parts = [archive.read(name) for name in archive.namelist() if name.endswith(".xml")]
        sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise ValueError("it is not an Excel workbook, or is damaged. Save it again as .xlsx.") from error
    used = [name for name, sheet in sheets.items() if not sheet.empty]
    tables = [name for name in used if len(sheets[name]) > _NOTES_ROWS] or used
    if len(tables) > 1:
        raise ValueError(f"the sheets {listing(tables)} could each hold the data. Save one on its own.")
    if any(re.search(rb"<(\w+:)?f[ >]", part) for part in parts):
        to_calculate = any(re.search(rb'fullCalcOnLoad="(1|true)"', part) for part in parts)
        for name in tables or sheets:
            _require_stored_values(path, name, to_calculate)
    if not tables:
        raise ValueError("it is empty.")
    return table_from_cells(sheets[tables[0]].fillna("").map(str))


def _require_stored_values(path: Path, sheet: str, to_calculate: bool) -> None:
    """Programs that write formulas leave their values empty, or 0, until a spreadsheet has calculated them."""
    from openpyxl import load_workbook

    with (
        closing(load_workbook(path, read_only=True)) as written,
        closing(load_workbook(path, read_only=True, data_only=True)) as stored,
    ):
        for book in (written, stored):
            book[sheet].reset_dimensions()  # Some writers state a wrong size.
        pairs = zip(chain.from_iterable(written[sheet].rows), chain.from_iterable(stored[sheet].rows), strict=True)
        results = [result for cell, result in pairs if cell.data_type == "f"]
    # A formula that gave empty text has the type of text.
    unknown = [result for result in results if result.value is None and result.data_type != "str"]
    if to_calculate and all(result.value == 0 for result in results):
        unknown = results
    if unknown:
        raise ValueError(
            f"cell {unknown[0].coordinate} of the sheet {sheet!r} holds a formula but not its value. "
            "Open the workbook in a spreadsheet, and save it again."
        )


def decode(content: bytes) -> str:
    """Text from UTF-8, from the encoding that a byte-order mark names, or else from Windows-1252."""
    from bs4 import UnicodeDammit

    if not content.removeprefix(codecs.BOM_UTF8):
        return ""  # which UnicodeDammit would log as a failure
    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if decoded.contains_replacement_characters or "\0" in text:
        raise ValueError(
            'it is not UTF-8 text, nor UTF-16 with a byte-order mark. Save it as UTF-8 (in Excel, "CSV UTF-8").'
        )
    return io.StringIO(text, newline=None).read()


def _read_text(path: Path) -> pd.DataFrame:
    text = decode(path.read_bytes())
    if not text.strip():
        raise ValueError("it is empty.")
    limits.require_within_row_limit(text.count("\n") - PREAMBLE_ROWS, "it has over")
    separator, width = _find_separator(text)
    if width == 1:
        text = re.sub(r'(?m)^""$', "NA", text)  # how pandas writes a missing value in a lone column
    try:
        cells = pd.read_csv(
            io.StringIO(text),
            sep=separator,
            names=range(width),
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("error: ")[2].strip()
        raise ValueError(f"{cause}. Check the separators and quotes there.") from None
    return table_from_cells(cells.fillna(""), separator, text)


def _find_separator(text: str) -> tuple[str, int]:
    """The separator that splits most of the first lines alike, and the most fields that one of them has."""
    lines = [line for line in islice(io.StringIO(text), 4 * PREAMBLE_ROWS) if line.strip("\n ")] or [""]
    widths = {mark: count_fields(lines, mark) for mark in "\t;|,"}

    def lines_split_alike(mark: str) -> int:
        return max(Counter(width for width in widths[mark] if width > 1).values(), default=0)

    # Decimal commas split lines too, so commas come last and must do strictly better.
    separator = max(widths, key=lines_split_alike)
    numerals = (re.fullmatch(r"\s*[-+]?[\d.]+,[\d.]+([eE][-+]?\d+)?\s*", line) for line in lines if "," in line)
    if separator == "," and "," not in lines[0] and all(numerals):
        separator = "\t"  # one column, whose commas are decimal
    return separator, max(widths[separator])
