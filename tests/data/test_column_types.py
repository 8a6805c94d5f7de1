"""Columns that hold the same values give the same data and the same design, and so the same fit."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from seqppl.data import as_sequences, read_table
from seqppl.zoo.formulas.design import Design, Formula

FORMULA = Formula("~ x + I(big**3) + C(code) + flag + kind + visit + wait + (1 | id)")


def arrow(kind):
    return lambda column: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(column.tolist()).cast(kind)))


def each(convert):
    return lambda column: pd.Series([convert(cell) for cell in column], dtype=object)


def cast(*dtypes):
    return [lambda column, dtype=dtype: column.astype(dtype) for dtype in dtypes]


DECIMAL = each(lambda cell: Decimal(str(cell)))
REALS = [
    *cast("float32", "Float64", "float64[pyarrow]", object, str, pd.SparseDtype(float)),
    DECIMAL,
    each(Fraction),
    lambda column: arrow(pa.decimal128(12, 3))(DECIMAL(column)),
]
WHOLE = [*cast("int32", "uint64", "Int32", "int64[pyarrow]", float, "Float64", object), DECIMAL]
TEXT = [*cast(object, "string", "category"), arrow(pa.string()), arrow(pa.dictionary(pa.int8(), pa.string()))]
DATES = [
    *cast("M8[s]", "M8[ns]", object, str),
    each(pd.Timestamp.date),
    each(pd.Timestamp.to_pydatetime),
    arrow(pa.date32()),
    arrow(pa.timestamp("ms")),
    lambda column: arrow(pa.large_string())(column.astype(str)),
]
STORAGE = {
    "id": TEXT,
    "date": DATES,
    "y": REALS,
    "x": REALS,
    "big": WHOLE,
    "code": [*WHOLE, *cast("int8", "category")],
    "flag": cast("boolean", "bool[pyarrow]", object, "uint8", float),
    "kind": TEXT,
    "visit": DATES,
    "wait": [*cast("m8[s]", object), each(pd.Timedelta.to_pytimedelta), arrow(pa.duration("us"))],
}


def table(rng, rows=40):
    frame = pd.DataFrame(
        {
            "id": np.repeat(["b", "a"], rows // 2),
            "date": np.tile(pd.date_range("2024-02-20", periods=rows // 2), 2),
            "y": rng.integers(-800, 800, rows) / 8,
            "x": rng.integers(-800, 800, rows) / 8,
            "big": rng.integers(3_000_000, 9_000_000, rows),
            "code": rng.choice([2, 10, 7], rows),
            "flag": rng.random(rows) < 0.5,
            "kind": rng.choice(["u", "v", "w"], rows),
            "visit": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 900, rows), "D"),
            "wait": pd.to_timedelta(rng.integers(0, 900, rows), "h"),
        }
    )
    return frame.sample(frac=1, random_state=rng).reset_index(drop=True)


def read(frame):
    return as_sequences(frame, column="y", id="id", time="date", covariates=FORMULA.variables)


def assert_same(frame, reference):
    data, expected = read(frame), read(reference)
    assert_array_equal(data.values, expected.values)
    assert data.index.tolist() == expected.index.tolist()
    design, right = Design(FORMULA, data), Design(FORMULA, expected)
    assert design.terms == right.terms
    # Either may be the training data, and the other new.
    for encoded in (design.encode(data), design.encode(expected), right.encode(data)):
        np.testing.assert_equal(encoded, right.encode(expected))


@pytest.mark.parametrize("seed", range(max(map(len, STORAGE.values()))))
def test_every_storage_gives_the_same_design(seed):
    reference = table(np.random.default_rng(seed))
    stored = {name: ways[seed % len(ways)](reference[name]) for name, ways in STORAGE.items()}
    assert_same(pd.DataFrame(stored), reference)


def test_whole_tables_of_other_libraries(tmp_path):
    reference = table(np.random.default_rng(0))
    assert_same(reference.convert_dtypes(), reference)
    assert_same(reference.convert_dtypes(dtype_backend="pyarrow").set_index(["id", "date"]), reference)
    kinds = {"kind": pl.Categorical, "id": pl.Categorical, "visit": pl.Date, "x": pl.Decimal(12, 3), "big": pl.Int32}
    assert_same(pl.from_pandas(reference).cast(kinds), reference)
    reference.assign(x=DECIMAL(reference.x), visit=reference.visit.dt.date).to_parquet(tmp_path / "a.parquet")
    assert_same(read_table(tmp_path / "a.parquet"), reference)


def test_dates_and_durations_count_days():
    frame = table(np.random.default_rng(0)).sort_values(["id", "date"])
    design = Design(FORMULA, read(frame))
    columns = dict(zip(design.terms, design.encode(read(frame))["matrix"].T, strict=True))
    for name in ("visit", "wait"):
        np.testing.assert_allclose(np.diff(columns[name]), frame[name].diff().dt.total_seconds()[1:] / 86_400)


@pytest.mark.parametrize("store", REALS)
def test_a_missing_value_is_missing_in_every_storage(store):
    column = store(pd.Series([1.5, 0.0, 3.0])).reindex([0, 7, 2]).reset_index(drop=True)
    assert_array_equal(as_sequences(column).values, [1.5, np.nan, 3])


@pytest.mark.parametrize("spelling", ["{:.1f} kg", "${:.2f}", "{:.0f}%", "about {}"])
def test_measurements_with_units_do_not_become_categories(spelling):
    frame = table(np.random.default_rng(0))
    with pytest.raises(ValueError, match=r"covariate 'x' holds text .* plain numbers"):
        Design(FORMULA, read(frame.assign(x=frame.x.map(spelling.format))))


def test_long_ids_stay_apart():
    ids = [Decimal(10**17 + k // 2) for k in range(4)]
    assert as_sequences(pd.DataFrame({"id": ids, "y": range(4)}), id="id").lengths == (2, 2)
