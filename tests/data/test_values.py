"""Shapes, symbols and bad values."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from seqppl import data as sd
from seqppl import datasets
from seqppl.data import as_sequences

nan = np.nan


@pytest.mark.parametrize(
    "data",
    [
        [1, None, 3],
        (1.0, pd.NA, "3"),
        np.array([1, nan, 3], dtype=np.float32),
        np.ma.array([1, 99, 3], mask=[0, 1, 0]),
        list(np.ma.array([1, 99, 3], mask=[0, 1, 0])),
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Series([1, None, 3], dtype="int64[pyarrow]"),
        pd.DataFrame({"y": [1, nan, 3]}),
        pl.Series([1, None, 3]),
        pl.DataFrame({"t": [2, 0], "y": [3, 1]}).vstack(pl.DataFrame({"t": [1], "y": [None]})),
    ],
)
def test_every_container_gives_the_same_values(data):
    found = as_sequences(data)
    assert_array_equal(found.values, np.array([1, nan, 3]), strict=True)
    assert (found.lengths, found.columns, found.symbols) == ((3,), ("y",), None)


@pytest.mark.parametrize("shape", [(4,), (4, 1), (4, 2), (4, 2, 3)])
def test_arrays_keep_their_shape_and_are_copied(shape):
    array = np.ones(shape)
    found = as_sequences(array)
    array[:] = 0
    assert_array_equal(found.values, np.ones(shape), strict=True)
    assert found.to_pandas().size == array.size
    assert as_sequences(found) is found


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=5), min_size=1, max_size=5))
def test_symbol_sequences_survive_a_trip_through_pandas(parts):
    found = as_sequences(dict(enumerate(parts)), symbols=True)
    assert found.to_pandas().tolist() == [symbol for part in parts for symbol in part]
    assert found.starts.tolist() == [i == 0 for part in parts for i in range(len(part))]
    assert found.head(2).to_pandas().tolist() == [symbol for part in parts for symbol in part[:2]]
    again = as_sequences(found.to_pandas(), symbols=True)
    assert_array_equal(again.values, found.values)
    assert again.index.equals(found.index)


@pytest.mark.parametrize(
    ("data", "symbols", "alphabet", "codes"),
    [
        ("baab", True, ("a", "b"), [1, 0, 0, 1]),
        ({"x": "ba", "y": "c"}, None, ("a", "b", "c"), [1, 0, 2]),
        (np.array([10.0, nan, 2.0]), True, (2, 10), [1, nan, 0]),
        (np.array([True, False]), True, (False, True), [1, 0]),
        (pd.Series(pd.Categorical(["lo", None], ["lo", "hi"])), True, ("lo", "hi"), [0, nan]),
        (pd.Categorical(["lo", None], ["lo", "hi"]), True, ("lo", "hi"), [0, nan]),
        (["b", "a"], ["c", "b", "a"], ("c", "b", "a"), [1, 2]),
        (["1_2", "x"], None, ("1_2", "x"), [0, 1]),
        ([5, 2], None, None, [5, 2]),
    ],
)
def test_alphabets(data, symbols, alphabet, codes):
    found = as_sequences(data, symbols=symbols)
    assert repr(found.symbols) == repr(alphabet)
    assert_array_equal(found.values, codes)


@pytest.mark.parametrize("row", [lambda y: [y], lambda y: (y,), lambda y: np.array([y])])
def test_rows_of_one_value_are_one_sequence(row):
    found = as_sequences([row(y) for y in (1.5, nan, 3)])
    assert_array_equal(found.values, [1.5, nan, 3])
    assert found.lengths == (3,)


def test_many_short_lists_could_be_rows_or_sequences():
    table = np.arange(60).reshape(20, 3)
    with pytest.raises(ValueError, match="20 lists of 3 values, which is ambiguous"):
        as_sequences(table.tolist())
    assert as_sequences(table.T.tolist()).lengths == (20,) * 3
    assert as_sequences(list(table)).lengths == as_sequences(table.tolist(), symbols=True).lengths == (3,) * 20


def test_named_sequences_keep_their_order_and_labels():
    found = as_sequences({"b": np.ones((2, 2)), "a": [[1, 2]]})
    assert (found.lengths, found.columns) == ((2, 1), ("y0", "y1"))
    assert found.label(2) == "sequence a, time 0"
    assert found.to_pandas(found.values * 2).loc[("a", 0)].tolist() == [2, 4]


def test_columns_match_whatever_their_case_and_spacing():
    frame = pd.DataFrame({"Step km ": [1, 2], "Angle": [3, 4], "note": ["a", "b"]})
    found = as_sequences(frame, column=["angle", "step_km"])
    assert found.columns == ("Angle", "Step km ")
    assert_array_equal(found.values, [[3, 1], [4, 2]])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "empty"),
        (np.ones((3, 0)), {}, "empty"),
        ([[1], []], {}, "Sequence 1 is empty"),
        (3.0, {}, "got float"),
        ([nan, None], {}, "All values are missing"),
        (pd.DataFrame({"a": [1], "b": [nan]}), {}, "column 'b' are missing"),
        ([[1], [2, np.inf]], {}, "infinite .* sequence 1, time 1"),
        (np.array([[1, 2], [3, -np.inf]]), {}, "infinite .* 'y1' at time 1"),
        ([1, "x", 2], {}, "text 'x' .* time 1"),
        ([1, "x", 2], {"symbols": None}, "text 'x'"),
        ("nile.csv", {}, "read_table"),
        (np.array([1j, 2]), {}, "complex"),
        ([1, [2, 3]], {}, "ragged"),
        ([[2, 3], 1], {}, "ragged"),
        ([[[1, 2], [3]]], {}, "ragged"),
        ([np.ones((2, 2)), np.ones((2, 3))], {}, r"Sequence 1 has shape \(2, 3\)"),
        (["a", "z"], {"symbols": "ab"}, "Unknown symbol 'z' .* time 1.*'a', 'b'"),
        (pd.DataFrame({"a": [1], "b": [2]}), {"column": "c"}, "no column 'c'.*'a', 'b'"),
        (pd.DataFrame({"g": ["a", None], "y": [1, 2]}), {"id": "g"}, "id is missing in row 1"),
        ([1, 2], {"column": "y"}, "Pass a DataFrame"),
        (np.broadcast_to(1.0, 10_000_001), {}, "limit of 10,000,000"),
        (range(10**12), {}, "limit of 10,000,000"),
    ],
)
def test_bad_data_is_refused_with_its_cause(data, options, message):
    with pytest.raises(ValueError, match=message):
        as_sequences(data, **options)


@pytest.mark.parametrize(
    ("check", "arguments", "good", "bad", "message"),
    [
        (sd.require_one_column, ["AR"], np.ones((2, 1)), np.ones((2, 2)), "AR models one column"),
        (sd.require_table, ["LDS"], np.ones((2, 2)), np.ones((2, 2, 2)), r"LDS .* \(2, 2, 2\)"),
        (sd.require_counts, [], [0, nan, 3], [0, -1], "negative value -1.0 at time 1"),
        (sd.require_counts, [], [1e15], [2, nan, 1e-9], "fractional value 1e-09 at time 2"),
        (sd.require_variation, [], [1e-300, nan, 2e-300], [nan, 7, 7], "'y' is constant"),
        (sd.require_observations, [3, "order 2"], [[1, 2], [3]], [1, nan, 3], "order 2.*has 2.*least 3"),
    ],
)
def test_model_checks(check, arguments, good, bad, message):
    check(as_sequences(good), *arguments)
    with pytest.raises(ValueError, match=message):
        check(as_sequences(bad), *arguments)


@pytest.mark.parametrize(
    ("name", "column", "rows", "first", "last", "value"),
    [
        ("gnp", "growth", 135, "1951Q2", "1984Q4", 2.59316421),
        ("nile", "volume", 100, "year 1871", "year 1970", 1120),
        ("sunspots", "sunspots", 309, "year 1700", "year 2008", 5),
    ],
)
def test_built_in_data_sets(name, column, rows, first, last, value):
    found = as_sequences(datasets.load(name))
    assert (found.columns, found.lengths, found.label(0), found.label(-1)) == (
        (column,),
        (rows,),
        first,
        last,
    )
    assert found.values[0] == pytest.approx(value, rel=1e-14)


def test_an_unknown_data_set_lists_the_known_ones():
    with pytest.raises(ValueError, match="gnp, nile, sunspots"):
        datasets.load("niel")
