"""Nearby lengths share their programs, and `fit_each` gives what separate fits give."""

import numpy as np
import pandas as pd
import pytest
import simulators
from hypothesis import given, settings
from hypothesis import strategies as st

import seqppl
from seqppl import zoo
from seqppl.density.padding import common_lengths, shared_length
from seqppl.runtime import memory

OPTIONS = {"method": "mle", "starts": 2, "progress": False}


@pytest.fixture(scope="module")
def series():
    rng = np.random.default_rng(0)
    shapes = {"north": (70, 1.0), "south": (75, 1e3), "east": (80, 1e-3), "west": (66, 1.0)}
    return {name: scale * simulators.autoregression(rng, size) for name, (size, scale) in shapes.items()}


@pytest.fixture
def compiled(monkeypatch):
    """The names of the functions that are compiled from here on."""
    names, original = [], memory.Executable
    monkeypatch.setattr(memory, "Executable", lambda call: names.append(call.function.__name__) or original(call))
    return names


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 50_000), min_size=1, max_size=30))
def test_padding_is_bounded(lengths):
    own, common = np.array([shared_length(length) for length in lengths]), common_lengths(lengths)
    assert (own >= lengths).all() and (own <= np.maximum(1.25 * np.array(lengths), 32)).all()
    assert (common >= own).all() and (common <= 3 * own).all() and set(common) <= set(own)


def test_each_fit_is_the_exact_maximum_for_its_own_series(series):
    from statsmodels.tsa.arima.model import ARIMA

    fits = seqppl.fit_each(zoo.AR(1), series, **OPTIONS)
    assert list(fits) == list(series) and not fits.problems
    for name, values in series.items():
        theirs = ARIMA(values / values.std(), order=(1, 0, 0)).fit(method="innovations_mle")
        assert fits[name].params["coefficients"][0] == pytest.approx(theirs.params[1], abs=2e-3)
        expected = theirs.llf - len(values) * np.log(values.std())
        assert fits[name].diagnostics["log_likelihood"] == pytest.approx(expected, abs=1e-3)
        assert fits.summary().loc[name].equals(fits[name].summary())


def test_a_nearby_length_compiles_nothing(series, compiled):
    seqppl.fit(zoo.AR(1), series["north"], **OPTIONS)
    compiled.clear()
    for name in ("south", "east"):
        seqppl.fit(zoo.AR(1), series[name], **OPTIONS)
    assert not compiled


def test_bad_sequences_are_named_before_any_fit(series, compiled):
    with pytest.raises(ValueError, match=r"cannot be fitted: 'flat'\."):
        seqppl.fit_each(zoo.AR(1), series | {"flat": np.ones(50)}, **OPTIONS)
    assert not compiled
    with pytest.raises(ValueError, match="needs several sequences"):
        seqppl.fit_each(zoo.AR(1), series["north"], **OPTIONS)


@pytest.mark.slow
def test_a_failure_loses_no_other_fit(series):
    data = {"gappy": np.where(np.arange(70) == 9, np.nan, series["north"])} | series
    with pytest.warns(seqppl.FitWarning, match="could not be fitted, and are in .failures: 'gappy'"):
        fits = seqppl.fit_each(zoo.AR(1), data, method="yule_walker", progress=False)
    assert list(fits) == list(series)
    with pytest.raises(KeyError, match="could not be fitted"):
        fits["gappy"]


@pytest.mark.slow
def test_forecasts_continue_each_series_dates_with_its_own_covariates(series):
    rng = np.random.default_rng(1)
    parts = []
    for slope, (name, values) in enumerate(series.items()):
        x = rng.normal(size=len(values))
        dates = pd.date_range("2001-01-01", periods=len(values), freq="MS")
        parts.append(pd.DataFrame({"shop": name, "month": dates, "x": x, "y": values / values.std() + 50 * slope * x}))
    table = pd.concat(parts).sample(frac=1, random_state=0)
    fits = seqppl.fit_each(zoo.AR(1, regressors="~ x"), table, id="shop", time="month", **OPTIONS)
    ahead = fits.forecast(2, future={name: {"x": [1.0, 2.0]} for name in series})
    assert ahead.index.names == ["shop", "month"]
    for slope, part in enumerate(parts):
        own = ahead.loc[part["shop"].iloc[0]]
        assert own.index[0] == part["month"].iloc[-1] + pd.offsets.MonthBegin()
        np.testing.assert_allclose(own["mean"], [50 * slope, 100 * slope], atol=5)


@pytest.mark.slow
def test_a_backtest_with_regressors_compiles_once(series, compiled):
    x = np.random.default_rng(2).normal(size=80)
    table, model = pd.DataFrame({"y": 1e3 * series["east"] + x, "x": x}), zoo.AR(1, regressors="~ x")
    alone = seqppl.backtest(model, table, origins=[75], **OPTIONS).scores
    compiled.clear()
    scores = seqppl.backtest(model, table, origins=[40, 55, 75], **OPTIONS).scores
    assert not compiled
    pd.testing.assert_frame_equal(scores.iloc[-1:], alone)
    expected = seqppl.fit(model, table[:40], **OPTIONS).log_score(table[:41]).iloc[-1]
    assert scores["log_score"].iloc[0] == pytest.approx(expected, abs=1e-5)
