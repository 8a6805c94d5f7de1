"""Labels, calendars and tables taken apart into simpler values, and put together again, for `encoding`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from dateutil.relativedelta import weekday


class NotPortable(Exception):
    """A file cannot hold this, so only the user can supply it again."""


def _offset(name: str, count: int, normalize: bool, keywords: dict[str, Any]) -> Any:
    kind = vars(pd.offsets).get(name)
    if not (isinstance(kind, type) and issubclass(kind, pd.offsets.BaseOffset)):
        raise ValueError(f"{name!r} is not a calendar")
    return kind(count, normalize=normalize, **keywords)


def _offset_parts(offset: Any) -> list[Any]:
    """Its name as text would leave out holidays, opening hours and much else."""
    keywords = dict(offset.kwds)
    if (calendar := keywords.pop("calendar", None)) is not None:
        # A calendar of NumPy's that was passed in overrules the other two.
        if (np.busdaycalendar(offset.weekmask).weekmask != calendar.weekmask).any():
            keywords["weekmask"] = calendar.weekmask.tolist()
        keywords["holidays"] = np.array(offset.holidays or calendar.holidays, "M8[D]").tolist()
    if vars(pd.offsets).get(type(offset).__name__) is not type(offset):
        raise NotPortable(f"the calendar {offset!r}, whose class is not one of pandas'")
    return [type(offset).__name__, offset.n, offset.normalize, keywords]


def _dates(ticks: np.ndarray, unit: str, zone: str | None, frequency: Any, name: Any) -> pd.DatetimeIndex:
    dates = pd.DatetimeIndex(ticks.view(f"M8[{unit}]"), name=name)
    return _with_frequency(dates if zone is None else dates.tz_localize("UTC").tz_convert(zone), frequency)


def _with_frequency(times: Any, frequency: Any) -> Any:
    return times if frequency is None else type(times)(times, freq=frequency)


def _date_parts(dates: pd.DatetimeIndex) -> list[Any]:
    try:
        parts = [dates.asi8, dates.unit, pa.timestamp("s", dates.tz).tz, dates.freq, dates.name]
        if _dates(*parts).tz_localize(None).equals(dates.tz_localize(None)):
            return parts
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise NotPortable(f"dates in the zone {dates.tz!r} at the frequency {dates.freq!r}") from error
    raise NotPortable(f"the time zone {dates.tz!r}")


def _durations(ticks: np.ndarray, unit: str, frequency: Any, name: Any) -> pd.TimedeltaIndex:
    return _with_frequency(pd.TimedeltaIndex(ticks.view(f"m8[{unit}]"), name=name), frequency)


def _labels(codes: np.ndarray, distinct: list[Any], dtype: Any, name: Any) -> pd.Index:
    return pd.Index(distinct, dtype=dtype, name=name, tupleize_cols=False).take(codes)


def _label_parts(labels: pd.Index) -> list[Any]:
    try:
        # pandas would take None and NaN, or 1 and True, for one label.
        places: dict[tuple[type, Any], int] = {}
        codes = np.array([places.setdefault((type(label), label), len(places)) for label in labels.tolist()], np.int64)
        dtype = labels.dtype if isinstance(labels.dtype, pd.StringDtype) else str(labels.dtype)
        parts: list[Any] = [codes, [label for _, label in places], dtype, labels.name]
        _labels(*parts)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise NotPortable(f"a column of {labels.dtype} that starts with {labels[0]!r}") from error
    return parts


def _index_parts(index: pd.Index) -> list[Any]:
    numeric = isinstance(index.dtype, np.dtype) and index.dtype.kind in "biuf"
    return [index.to_numpy(), index.name] if numeric else _label_parts(index)


def _index(*parts: Any) -> pd.Index:
    return pd.Index(parts[0], name=parts[1]) if len(parts) == 2 else _labels(*parts)


def _table_parts(table: pd.DataFrame) -> list[Any]:
    columns = [pd.Index(column, dtype=column.dtype, tupleize_cols=False) for _, column in table.items()]
    return [table.index, table.columns, *columns]


def _table(index: pd.Index, names: pd.Index, *columns: pd.Index) -> pd.DataFrame:
    table = pd.DataFrame({k: pd.Series(column.array, index, column.dtype) for k, column in enumerate(columns)}, index)
    return table.set_axis(names, axis=1)


def _text_type(storage: str, missing: Any) -> pd.StringDtype:
    return pd.StringDtype(storage) if missing is pd.NA else pd.StringDtype(storage, na_value=np.nan)


def _first(index: pd.Index) -> Any:
    return index[0]


KINDS: dict[str, tuple[Any, Callable[[Any], Any], Callable[..., Any]]] = {
    "table": (pd.DataFrame, _table_parts, _table),
    "levels": (
        pd.MultiIndex,
        lambda index: [list(index.levels), list(map(np.asarray, index.codes)), list(index.names)],
        lambda levels, codes, names: pd.MultiIndex(levels, codes, names=names),
    ),
    "steps": (
        pd.RangeIndex,
        lambda index: [index.start, index.stop, index.step, index.name],
        lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
    ),
    "dates": (pd.DatetimeIndex, _date_parts, _dates),
    "durations": (pd.TimedeltaIndex, lambda index: [index.asi8, index.unit, index.freq, index.name], _durations),
    "periods": (
        pd.PeriodIndex,
        lambda index: [index.asi8, index.freq, index.name],
        lambda ordinals, frequency, name: pd.PeriodIndex.from_ordinals(ordinals, freq=frequency, name=name),
    ),
    "categories": (
        pd.CategoricalIndex,
        lambda index: [np.asarray(index.codes), index.categories, index.ordered, index.name],
        lambda codes, levels, ordered, name: pd.Index(pd.Categorical.from_codes(codes, levels, ordered), name=name),
    ),
    "index": (pd.Index, _index_parts, _index),
    "text_type": (pd.StringDtype, lambda dtype: [dtype.storage, dtype.na_value], _text_type),
    "timestamp": (pd.Timestamp | np.datetime64, lambda time: [pd.DatetimeIndex([time])], _first),
    "duration": (pd.Timedelta | np.timedelta64, lambda time: [pd.TimedeltaIndex([time])], _first),
    "period": (pd.Period, lambda time: [pd.PeriodIndex([time])], _first),
    "interval": (pd.Interval, lambda span: [span.left, span.right, span.closed], pd.Interval),
    "offset": (pd.offsets.BaseOffset, _offset_parts, _offset),
    "weekday": (weekday, lambda day: [day.weekday, day.n], weekday),
}
