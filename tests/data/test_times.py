"""Finding the time, ordering by it, filling skipped periods and continuing it."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from seqppl.data import as_sequences

nan = np.nan
N = 30


def dates(start, freq, tz=None):
    return pd.date_range(start, periods=N, freq=freq, tz=tz)


CALENDARS = {
    **{freq: dates("2023-12-27", freq) for freq in ["D", "B", "W", "2W", "28D", "15min", "MS", "ME"]},
    **{freq: dates("2023-12-27", freq) for freq in ["BME", "BMS", "QE", "QS", "YS", "YE"]},
    "mid-month": dates("2023-01-15 09:00", pd.DateOffset(months=1)),
    "days over a clock change": dates("2024-03-15", "D", "Europe/Berlin"),
    "hours over a clock change": dates("2024-10-26 12:00", "h", "Europe/Berlin"),
    "local six hours": dates("2024-03-28", "6h").tz_localize("Europe/Berlin"),
    "quarters": pd.period_range("1951Q2", periods=N, freq="Q"),
    "double months": pd.period_range("1951-01", periods=N, freq="2M"),
    "durations": pd.timedelta_range(0, periods=N, freq="10s"),
    "decades": pd.Index(np.arange(N) * 10 + 1700, name="year"),
    "tenths": pd.Index(np.arange(N) / 10, name="t"),
}


@pytest.mark.parametrize("calendar", CALENDARS)
@settings(derandomize=True, deadline=None, max_examples=5)
@given(skipped=st.sets(st.integers(1, N - 7), max_size=6), order=st.permutations(range(N - 5)))
def test_rows_are_sorted_gaps_filled_and_times_continued(calendar, skipped, order):
    times = CALENDARS[calendar]
    rows = [row for row in order if row not in skipped]
    found, is_new = as_sequences(pd.Series(rows, times[rows])).extended(5)
    assert_array_equal(found.values, [row if row in rows else nan for row in range(N)])
    assert found.index.tolist() == times.tolist()
    assert (found.index.name, found.index.dtype) == (times.name, times.dtype)
    assert is_new.tolist() == [False] * (N - 5) + [True] * 5


@settings(derandomize=True, deadline=None, max_examples=20)
@given(order=st.permutations(range(6)), library=st.sampled_from([pd, pl]))
def test_a_long_table_in_any_order(order, library):
    days = [datetime.date(2024, 6, day) for day in [1, 2, 4, 2, 3, 9]]
    columns = {"who": list("aaabbc"), "when": days, "y": [1, 2, 3, 4, 5, 6]}
    frame = library.DataFrame({name: [cells[row] for row in order] for name, cells in columns.items()})
    found, is_new = as_sequences(frame, id="WHO", time="when").extended(1)
    assert_array_equal(found.values, [1, 2, nan, 3, nan, 4, 5, nan, 6, nan])
    assert found.lengths == (5, 3, 2)
    assert found.index.names == ["who", "when"]
    assert found.index.get_level_values(1).day.tolist() == [1, 2, 3, 4, 5, 2, 3, 4, 9, 10]
    assert np.flatnonzero(is_new).tolist() == [4, 7, 9]


def test_a_holiday_is_missing_but_a_weekend_is_not():
    days = pd.to_datetime(["2024-03-27", "2024-03-28", "2024-04-02", "2024-04-03"])
    assert_array_equal(as_sequences(pd.Series([1, 2, 3, 4], days)).values, [1, 2, nan, nan, 3, 4])


@pytest.mark.parametrize("freq", ["bh", "SMS", "B", "D"])
def test_a_declared_frequency_is_followed(freq):
    times = dates("2024-01-01", freq)
    assert as_sequences(pd.Series(1.0, times)).head(5).extended(N - 5)[0].index.equals(times)


def test_each_series_in_a_list_follows_its_own_times():
    months = pd.period_range("2020-01", periods=3, freq="M")
    found = as_sequences([pd.Series([1, 2], months[[2, 0]]), pd.Series([3, 4], months[1:])])
    assert_array_equal(found.values, [2, nan, 1, 3, 4])
    assert found.label(3) == "sequence 1, 2020-02"


def test_a_multiindex_may_have_the_time_first():
    index = pd.MultiIndex.from_product([dates("2024-01-01", "D")[:2], ["a", "b"]])
    assert_array_equal(as_sequences(pd.Series([1, 2, 3, 4], index)).values, [1, 3, 2, 4])


@pytest.mark.parametrize(
    ("index", "following"),
    [
        ([0, 1, 5], ["+1", "+2"]),
        ([2, 1, 0], ["+1", "+2"]),
        (["x", "b", "c"], ["+1", "+2"]),
        ([4, 5, 6], [7, 8]),
    ],
)
def test_other_indexes_are_only_labels(index, following):
    found = as_sequences(pd.Series([1, 2, 3], index)).extended(2)[0]
    assert_array_equal(found.values, [1, 2, 3, nan, nan])
    assert found.index.tolist() == index + following


@pytest.mark.parametrize(
    ("columns", "skipped"),
    [
        ({"Year": [2003.0, 2001.0, 2000.0]}, "Year 2002"),
        ({"when": ["2001Q1", "2000 q3", "Q2 2000"]}, "2000Q4"),
        ({"when": ["Feb 2001", "december 2000", "Nov-2000"]}, "2001-01"),
        ({"when": ["2001M02", "2000M12", "2000M11"]}, "2001-01"),
        ({"when": ["2021-W02", "2020-W53", "2020-W52"]}, "2021-01-04/2021-01-10"),
        ({"when": ["02/02/2024", "31/01/2024", "30/01/2024"]}, "2024-02-01"),
        ({"when": ["2/2/2024", "1/31/2024", "1/30/2024"]}, "2024-02-01"),
        ({"when": ["04.02.2024", "02.02.2024", "01.02.2024"]}, "2024-02-03"),
        ({"when": ["Feb 2, 2024", "31 January 2024", "30-Jan-2024"]}, "2024-02-01"),
        (
            {"when": ["2024-03-31T04:00+02:00", "2024-03-31T00:00Z", "2024-03-31T00:00+01:00"]},
            "2024-03-31 01",
        ),
        ({"when": ["10:30", "10:10", "10:00"]}, "when 0 days 10:20"),
        ({"date": [20240202, 20240131, 20240130]}, "2024-02-01"),
        ({"month": [200102, 200012, 200011]}, "2001-01"),
        ({"year": [2001, 2000, 2000], "month": [2, 12, 11]}, "2001-01"),
        ({"year": [2001, 2000, 2000], "month": ["Feb", "Dec", "Nov"]}, "2001-01"),
        ({"year": [2001, 2000, 2000], "quarter": ["Q1", "Q3", "Q2"]}, "2000Q4"),
        ({"year": [1969.25, 1969.083, 1969.0]}, "year 1969.16"),
    ],
)
def test_the_time_column_is_found_however_it_is_spelled(columns, skipped):
    found = as_sequences(pd.DataFrame({**columns, "y": [4, 2, 1]}))
    assert_array_equal(found.values, [1, 2, nan, 4])
    assert found.label(2).startswith(skipped)


def test_a_measurement_named_like_a_time_is_a_value():
    frame = pd.DataFrame({"time": [5, 3, 5, 3, 5], "y": range(5)})
    assert as_sequences(frame).columns == ("time", "y")
    assert_array_equal(as_sequences(frame[:2], column="time").values, [5, 3])
    assert_array_equal(as_sequences(frame.time[:2]).values, [5, 3])


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([1, 2, 3, 2], r"Duplicate times .* rows 1 and 3 \(t 2 .*id=.*consecutive steps"),
        ([0, 1, 2, 3.4], "Irregular times .* rows 2 and 3"),
        ([*dates("2024-01-01", "h"), pd.Timestamp("2024-01-01 00:30")], "Irregular .* rows 0 and 30"),
        (pd.Timestamp("2024") + pd.to_timedelta([0, 1, 4, 11, 16, 30, 38], "D"), "Irregular"),
        (["2024-01-31", "2024-02-29", "2024-03-31", "2024-04-29"], "Irregular .* 0: rows 2 and 3"),
        ([1, 2, 3, 10**15], "limit of 10,000,000.*from 3 to"),
        ([0.5, 1, 1.5, 4e18, 4.1e18], "limit of 10,000,000|Irregular"),
        ([1, None, 3], "missing in row 1"),
        (["1", "2", "x"], "'x' in row 2"),
        (["2024-02-28", "2024-02-29", "2024-02-30"], "'2024-02-30' in row 2"),
        (["01/02/2024", "01/03/2024"], "'01/02/2024', which is ambiguous"),
        (["13/01/2024", "01/14/2024"], "'01/14/2024' in row 1"),
        (["13/01/68", "13/01/69"], "two-digit year"),
        (["Jan-68", "Feb-68"], "two-digit year"),
    ],
)
def test_bad_times_are_refused_with_their_rows(times, message):
    with pytest.raises(ValueError, match=message):
        as_sequences(pd.DataFrame({"t": times, "y": 1.0}))


@pytest.mark.parametrize("steps", [-1, 1.5, 10**9])
def test_bad_numbers_of_steps_are_refused(steps):
    with pytest.raises(ValueError, match="steps"):
        as_sequences([1, 2]).extended(steps)


def test_months_that_cross_a_new_year_are_not_sorted_unasked():
    frame = pd.DataFrame({"year": [2000, 2000, 2001, 2001], "month": [11, 12, 1, 2], "y": [1, 2, 3, 4]})
    with pytest.raises(ValueError, match="'month' starts again in row 2"):
        as_sequences(frame[["month", "y"]])
    found = as_sequences(frame.set_index(["year", "month"]))
    assert (found.lengths, found.label(2)) == ((4,), "2001-01")


def test_a_second_date_column_is_not_a_value():
    frame = pd.DataFrame({"from": dates("2024-01-01", "D"), "to": dates("2024-01-02", "D"), "y": 1.0})
    assert as_sequences(frame, time="to").columns == ("y",)
