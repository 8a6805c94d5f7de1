"""Every way to store a column, as one of a few types, so that the storage never changes an answer.

They are bool, int64, float64, text, dates, durations, periods and categories, with NaN or NaT for a missing value.
"""

import datetime
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd


def plain_table(frame: pd.DataFrame) -> pd.DataFrame:
    plain = frame.set_axis(plain_index(frame.index))
    for position in range(frame.shape[1]):
        column = frame.iloc[:, position]
        if (converted := plain_column(column)) is not column:
            plain.isetitem(position, converted.array)
    return plain


def plain_index(index: pd.Index) -> pd.Index:
    if isinstance(index, pd.MultiIndex):
        return pd.MultiIndex.from_arrays([plain_index(index.get_level_values(k)) for k in range(index.nlevels)])
    column = pd.Series(index)
    converted = plain_column(column)
    return index if converted is column else pd.Index(converted, name=index.name, tupleize_cols=False)


def plain_column(column: pd.Series) -> pd.Series:
    """The column in its plain type; the same object if it has one."""
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return plain_column(_from_arrow(column))
    if isinstance(dtype, pd.SparseDtype):
        return plain_column(column.sparse.to_dense())
    if isinstance(dtype, pd.CategoricalDtype):
        levels = plain_index(dtype.categories)
        return column if levels is dtype.categories or not levels.is_unique else column.cat.rename_categories(levels)
    if isinstance(dtype, pd.StringDtype) and dtype.na_value is pd.NA:
        return pd.Series(column.to_numpy(object, na_value=np.nan), column.index, name=column.name)
    if dtype.kind in "biuf":
        return _plain_numbers(column)
    return _from_objects(column) if dtype == np.dtype(object) else column


def without_accidental_order(column: pd.Series) -> pd.Series:
    """Arrow and polars list unordered categories as they were met, which must not choose a baseline."""
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered:
        return column.astype(object).infer_objects()
    return column


def _from_arrow(column: pd.Series) -> pd.Series:
    converted = column.array.__arrow_array__().to_pandas(date_as_object=False)
    return without_accidental_order(converted.set_axis(column.index).rename(column.name))


def _plain_numbers(column: pd.Series) -> pd.Series:
    kind = column.dtype.kind
    if kind == "f" or column.hasnans:
        wanted: type = np.float64
    elif kind == "u" and len(column) and column.max() >= 2**63:
        wanted = np.uint64
    else:
        wanted = np.bool_ if kind == "b" else np.int64
    if column.dtype == np.dtype(wanted):
        return column
    if kind == "b" and column.hasnans:
        return column.astype(object).where(column.notna(), np.nan)  # as symbols, these stay True and False
    missing = {"na_value": np.nan} if column.hasnans else {}
    return pd.Series(column.to_numpy(wanted, **missing), column.index, name=column.name)


def _from_objects(column: pd.Series) -> pd.Series:
    types = set(map(type, column.dropna()))

    def all_are(*wanted: type) -> bool:
        return bool(types) and all(issubclass(found, wanted) for found in types)

    if all_are(bool, np.bool_):
        return column if column.hasnans else column.astype(bool)
    if all_are(datetime.timedelta, np.timedelta64):
        return pd.to_timedelta(column)
    if all_are(Real, Decimal):
        return _from_numbers(column)
    if all_are(datetime.time):
        return column.map(str, na_action="ignore")  # as a file has them
    if all_are(datetime.date, np.datetime64):
        try:
            return pd.to_datetime(column)
        except ValueError:  # Offsets from UTC differ, as across a clock change. As text they are read with the times.
            return column.map(str, na_action="ignore")
    return column.infer_objects() if all_are(pd.Period) else column


def _from_numbers(column: pd.Series) -> pd.Series:
    try:
        numbers = column.where(column.notna(), np.nan).astype(float)
    except OverflowError:
        return column
    if column.hasnans or not (numbers % 1 == 0).all():
        return numbers
    # Long ids would merge as floats.
    return column.map(int).astype(np.int64 if numbers.abs().max() < 2**63 else object)
