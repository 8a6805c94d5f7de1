"""Covariates, subjects and columns mean the same in new data, in forecasts and after loading."""

import functools

import numpy as np
import pandas as pd
import polars as pl
import pytest
import simulators

import seqppl
from seqppl import fitting, zoo
from seqppl.data.new_data import read_like

fit = functools.partial(seqppl.fit, progress=False)
RNG = np.random.default_rng(0)


def matrix(model, data):
    return next(iter(model.inputs(data)["designs"].values()))["matrix"]


@pytest.mark.slow
def test_covariates_of_every_type_forecast_and_load(tmp_path):
    steps = np.arange(60)
    table = pd.DataFrame(
        {
            "level": pd.Categorical(steps % 3, [0, 1, 2, 3]),
            "flag": steps % 2 == 0,
            "band": pd.cut(steps % 5, [-1, 1, 4]),
            "y": 10 * (steps % 3) + 100 * (steps % 2 == 0) + 1000 * (steps % 5 > 1) + steps + RNG.normal(0, 0.01, 60),
        },
        pd.period_range("2000Q1", periods=60, freq="Q", name="quarter"),
    )
    result = fit(zoo.AR(1, regressors="~ level + flag + band + quarter"), table, method="mle")
    result.save(tmp_path / "fit.nc")
    future = {"level": [2, 1], "flag": [False, True], "band": [pd.Interval(-1, 1), pd.Interval(1, 4)]}
    for one in (result, seqppl.load(tmp_path / "fit.nc")):
        np.testing.assert_allclose(one.forecast(2, future=future)["mean"], [20 + 60, 1110 + 61], atol=0.05)


def test_a_month_beside_a_year_is_still_twelve_levels():
    table = pd.DataFrame(
        {"year": np.arange(36) // 12 + 2000, "month": np.arange(36) % 12 + 1, "y": RNG.normal(size=36)}
    )
    model = zoo.AR(1, regressors="~ C(month)")
    data = model.read(table)
    assert matrix(model.prepared(data), data).shape == (36, 11)


def test_columns_are_matched_by_name_and_the_time_step_must_agree():
    table = pd.DataFrame(RNG.normal(size=(10, 2)), columns=["a", "b"]).assign(t=np.arange(10))
    training = zoo.VAR(1).read([table, table])
    np.testing.assert_array_equal(read_like([table[["t", "b", "a"]]], training, (), ()).values, table[["a", "b"]])
    with pytest.raises(ValueError, match="which the new data lacks"):
        read_like([table.rename(columns={"a": "c"})], training, (), ())
    with pytest.raises(ValueError, match="steps of 5"):
        read_like(table.assign(t=5 * table["t"]), training, (), ())


def test_only_an_id_makes_a_sequence_one_of_the_training_subjects():
    panel = [RNG.normal(size=8), RNG.normal(size=8)]
    model = zoo.AR(1, formulas={"mean": "~ (1 | id)"}).prepared(panel)

    def levels(data):
        return set(model.inputs(read_like(data, model.read(panel), ["id"], ["id"]))["designs"]["mean"]["levels"]["id"])

    assert (levels(panel), levels(panel[0]), levels({1: panel[1]})) == ({-1, -2}, {-1}, {1})


@pytest.mark.parametrize("library", [pd, pl])
def test_wide_tables_are_the_same_panel_as_the_long_one(library):
    values = RNG.normal(size=(2, 4))
    by_column = library.DataFrame({"year": np.arange(2000, 2004), "a": values[0], "b": values[1]})
    by_row = library.DataFrame({"who": ["a", "b"]} | {f"visit {k}": values[:, k] for k in range(4)})
    for table, id, wide in [(by_column, None, True), (by_row, "who", False)]:
        data = fitting.read(zoo.AR(1), table, None, id, None, wide)
        np.testing.assert_array_equal(data.values, values.ravel())
        assert data.lengths == (4, 4) and list(data.index.get_level_values(0).unique()) == ["a", "b"]


def test_independent_symbols_and_estimates_on_a_boundary_are_reported():
    frequencies = fit(zoo.Markov(0), list("aaabbc"), method="mle")
    np.testing.assert_allclose(frequencies.params["transition"], [[3 / 6, 2 / 6, 1 / 6]])
    summary = fit(zoo.Markov(), [list("abbbb"), list("acccc"), list("aabbb")], method="mle").summary()
    assert len(summary) == 12 and summary.loc["transition[b, b]", "mean"] == 1


@pytest.mark.study
def test_minibatches_serve_a_zoo_model_with_covariates():
    tracks = simulators.tracks(RNG, 12, 60)
    model = zoo.HMM(2, {"angle": "von_mises", "step": "zero_inflated_gamma"}, transition="~ water")
    whole, batched = (
        fit(model, tracks, id="id", method="svi", starts=4, **options).summary() for options in ({}, {"batch_size": 4})
    )
    assert ((whole["mean"] - batched["mean"]).abs() < 0.4 * whole["sd"]).all()
    np.testing.assert_allclose(batched["sd"], whole["sd"], rtol=0.3)
