"""Cells of any type as float64: numbers as they are, symbols as codes."""

import datetime
from collections.abc import Callable, Mapping
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from seqppl.data.labels import listing

Place = Callable[[int], str]  # where a cell is, in words, from its position in the flattened array


def encode(cells: np.ndarray, symbols: Any, place: Place) -> tuple[np.ndarray, tuple[Any, ...] | None]:
    """A new float64 array of the same shape, and the alphabet if the cells are symbols."""
    flat = cells.ravel()
    if cells.dtype.kind in "mM":
        raise ValueError(f"Found a date or duration {place(0)}. Choose the values with column=, or convert it.")
    if cells.dtype.kind in "biuf" and (symbols is None or symbols is False):
        values, alphabet = flat.astype(np.float64), None
    else:
        values, alphabet = _encode_distinct(flat, symbols, place)
    if (infinite := np.isinf(values)).any():
        raise _infinite(place(int(infinite.argmax())))
    return values.reshape(cells.shape), alphabet


def encode_by_column(
    cells: np.ndarray, columns: tuple[str, ...], symbols: Mapping[str, Any], place: Place
) -> tuple[np.ndarray, dict[str, tuple[Any, ...]]]:
    """`encode`, with an alphabet of its own for each column that `symbols` names."""
    table, alphabets = cells.reshape(len(cells), -1), {}
    values = np.empty(table.shape)
    for k, name in enumerate(columns):

        def place_in_column(row: int, k: int = k) -> str:
            return place(row * len(columns) + k)

        values[:, k], alphabet = encode(table[:, k], symbols.get(name, False), place_in_column)
        if alphabet is not None:
            alphabets[name] = alphabet
    return values.reshape(cells.shape), alphabets


def _encode_distinct(flat: np.ndarray, symbols: Any, place: Place) -> tuple[np.ndarray, tuple[Any, ...] | None]:
    try:
        codes, found = pd.factorize(flat if flat.dtype.kind in "iuO" else flat.astype(object))
    except TypeError:
        nested = next(position for position, cell in enumerate(flat) if not pd.api.types.is_hashable(cell))
        raise ValueError(
            f"The data is ragged: found a {type(flat[nested]).__name__} {place(nested)}, where one value "
            "belongs. Give every row the same number of values."
        ) from None

    def first(code: int) -> str:
        return place(int((codes == code).argmax()))

    distinct = [_plain(cell) for cell in found]
    for code, cell in enumerate(distinct):
        if isinstance(cell, complex):
            raise ValueError(f"Found the complex number {cell} {first(code)}. Use real and imaginary columns.")
        if isinstance(cell, datetime.date | datetime.timedelta | pd.Period):
            raise ValueError(f"Found the time {cell} {first(code)}. Choose the values with column=.")
        if not isinstance(cell, str | int | float):
            raise ValueError(f"Found {cell!r} {first(code)}, which is not one number or symbol. Replace it.")
        if cell in (np.inf, -np.inf):
            raise _infinite(first(code))

    if symbols is None or symbols is False:
        numbers = [_number(cell) for cell in distinct]
        if None not in numbers:
            return np.array([*numbers, np.nan])[codes], None
        if symbols is False or numbers.count(None) < len(numbers):
            code = numbers.index(None)
            raise ValueError(
                f"Found the text {distinct[code]!r} {first(code)}, where a number belongs. "
                "Correct it or mark it as missing; choose other values with column=; "
                "or, for labels, use a model of symbols."
            )
        symbols = True

    alphabet = _alphabet(sorted(distinct, key=lambda s: (isinstance(s, str), s)) if symbols is True else symbols)
    code_of = {symbol: code for code, symbol in enumerate(alphabet)}
    for code, cell in enumerate(distinct):
        if cell not in code_of:
            raise ValueError(
                f"Unknown symbol {cell!r} {first(code)}. The symbols are {listing(alphabet)}: "
                "use one of them, or mark it as missing."
            )
    return np.array([*(code_of[cell] for cell in distinct), np.nan])[codes], alphabet


def _alphabet(symbols: Any) -> tuple[Any, ...]:
    if not np.iterable(symbols):
        raise ValueError(f"symbols must be True, False, None or a list of symbols; got {symbols!r}.")
    alphabet = tuple(_plain(symbol) for symbol in symbols)
    if len(set(alphabet)) < len(alphabet):
        raise ValueError(f"The symbols {listing(alphabet)} hold a duplicate. List each one once.")
    return alphabet


def _plain(cell: Any) -> Any:
    """The cell as a built-in type. A missing value turns a column of ints into floats, so undo that."""
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, Real | Decimal) and not isinstance(cell, int):
        cell = float(cell)
        return int(cell) if cell.is_integer() else cell
    return cell


def _number(cell: str | float) -> float | None:
    if isinstance(cell, str) and "_" in cell:  # Python would read the label 1_2 as 12
        return None
    try:
        return float(cell)
    except ValueError:
        return None
    except OverflowError:
        return np.inf


def _infinite(where: str) -> ValueError:
    return ValueError(f"Found an infinite value {where}. Correct it, or mark it as missing with NaN.")
