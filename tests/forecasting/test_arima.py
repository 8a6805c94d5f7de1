"""ARIMA against the dense Gaussian density of the same process."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from kernels.helpers import quick_jit
from numpy.testing import assert_allclose

import seqppl
from seqppl import zoo
from seqppl.distributions import IntegratedARMA
from seqppl.kernels import arma
from seqppl.reference import dense

LENGTH = 40
WALK = np.random.default_rng(0).normal(size=LENGTH).cumsum()
SEASONAL = {"ar": [0.5], "ma": [0.3], "seasonal_ar": [-0.3], "seasonal_ma": [-0.6], "noise_sd": 0.8}
MULTIPLIED = {"ar": [0.5, 0, 0, -0.3, 0.15], "ma": [0.3, 0, 0, -0.6, -0.18], "sd": 0.8}
slow = pytest.mark.slow


def without(y, *times):
    return np.where(np.isin(np.arange(len(y)), times), np.nan, y)


def known(model, data, values, **options):
    return seqppl.fit(model, data, fixed=values, progress=False, **options)


@pytest.mark.parametrize(
    ("ar", "ma", "lags", "gaps"),
    [
        pytest.param([0.5, -0.3], [0.4], (1,), (38, 39), id="differenced"),
        pytest.param([], [-0.4, 0, 0, -0.6, 0.24], (1, 4), (), id="banded"),
        pytest.param([0.9], [0.4, 0.2], (), (0, 7, 8), marks=slow, id="stationary with gaps"),
        pytest.param([0.5], [-0.4], (1, 4), (9, 20, 21, 22), marks=slow, id="seasonal with gaps"),
        pytest.param([], [2.0], (1,), (5,), marks=slow, id="not invertible"),
        pytest.param([], [-0.5], (1, 1, 4), (), marks=slow, id="three differences"),
    ],
)
def test_the_likelihood_and_its_gradient_are_the_dense_ones(ar, ma, lags, gaps, float64):
    y, point = without(WALK, *gaps), np.r_[ar, ma, 0.8]

    def expected(point):
        return dense.Posterior(y, [dense.arima(LENGTH, *np.split(point[:-1], [len(ar)]), point[-1], lags)])

    def ours(point):
        law = IntegratedARMA(*jnp.split(point[:-1], [len(ar)]), point[-1], length=LENGTH, differences=lags, spread=5.0)
        return law.log_prob(y)

    value, gradient = quick_jit(jax.value_and_grad(ours))(point)
    ends = [[expected(point + way * step).log_likelihood() for way in (1e-4, -1e-4)] for step in np.eye(len(point))]
    assert value == pytest.approx(expected(point).log_likelihood(), abs=1e-7)
    assert_allclose(gradient, np.subtract(*np.transpose(ends)) / 2e-4, rtol=1e-5, atol=1e-5)


def test_autocovariances_are_sums_of_products_of_impulse_responses(float64):
    rng, ours = np.random.default_rng(0), quick_jit(lambda ar, ma: arma.autocovariances(ar, ma, 8))
    for _ in range(20):
        ar, ma = -np.poly(rng.uniform(-0.9, 0.9, 3))[1:], rng.normal(size=4)
        assert_allclose(ours(ar, ma), dense.arma(8, ar, ma, 1).cov[0], rtol=1e-9, atol=1e-10)


@slow
def test_coefficients_that_are_not_stationary_make_the_data_impossible(float64):
    law = IntegratedARMA([1.2], [0.3], 1.0, length=LENGTH)
    assert law.log_prob(WALK) == law.log_prob(without(WALK, 7)) == -np.inf


@slow
def test_a_seasonal_regression_with_gaps_from_the_start_answers_as_the_dense_model_does():
    x = np.random.default_rng(1).normal(size=LENGTH + 3)
    y = without(1e6 + WALK + 2 * x[:LENGTH], 2, 17, 18)
    model = zoo.ARIMA((1, 1, 1), (1, 1, 1, 4), regressors="~ x")
    fit = known(model, pd.DataFrame({"y": y, "x": x[:LENGTH]}), SEASONAL | {"regression_effect": 2.0})
    oracle = dense.Posterior(np.r_[y, [np.nan] * 3] - 1e6 - 2 * x, [dense.arima(LENGTH + 3, **MULTIPLIED, lags=(1, 4))])
    # The third season is first seen at step 6, so step 5 is already predicted.
    given = [0, 1, 3, 4, 6]
    assert fit.log_likelihood == pytest.approx(oracle.log_likelihood(given), abs=1e-7)
    scores = fit.log_score()
    assert np.flatnonzero(scores.isna()).tolist() == sorted([*given, 2, 17, 18])
    assert scores.sum() == pytest.approx(fit.log_likelihood, abs=1e-7)
    table, (mean, sd) = pd.concat([fit.smooth(), fit.forecast(3, future={"x": x[LENGTH:]})]), oracle.moments(0)
    assert_allclose(table["mean"] - 1e6, mean + 2 * x, atol=1e-7)
    assert_allclose(table["sd"], sd, atol=1e-5)


@slow
@pytest.mark.parametrize("gaps", [(), (11,)])
def test_each_sequence_of_a_panel_starts_afresh_in_any_units(gaps):
    panel = [without(WALK[:25], *gaps), 100 - WALK[25:]]
    values = SEASONAL | {"noise_sd": 0.8e-6}
    fit = known(zoo.ARIMA((1, 1, 1), (1, 1, 1, 4)), [1e-6 * y for y in panel], values)
    each = [dense.Posterior(y, [dense.arima(len(y), **MULTIPLIED, lags=(1, 4))]).log_likelihood() for y in panel]
    assert fit.log_likelihood == pytest.approx(sum(each) + (LENGTH - 10 - len(gaps)) * np.log(1e6), abs=1e-6)


@slow
def test_with_no_other_terms_it_is_the_autoregression_priors_and_all():
    options = {"method": "map", "starts": 1, "progress": False}
    arima, ar = (seqppl.fit(model, WALK, **options).params for model in (zoo.ARIMA((2, 0, 0)), zoo.AR(2)))
    assert_allclose(arima.pop("ar"), ar.pop("coefficients"), atol=1e-5)
    assert_allclose([arima[name] for name in ar], list(ar.values()), atol=1e-4)


@slow
def test_the_default_priors_fill_the_stationary_and_invertible_region():
    posterior = seqppl.fit(zoo.ARIMA((2, 0, 2), (1, 0, 2, 4)), WALK, method="prior", progress=False).posterior
    for name, sign in {"ar": -1, "ma": 1, "seasonal_ar": -1, "seasonal_ma": 1}.items():
        draws = posterior[name].values.reshape(-1, posterior[name].shape[-1])
        largest = [np.abs(np.roots([1, *sign * draw])).max() for draw in draws]
        assert 0.99 < max(largest) < 1 and min(largest) < 0.3


@slow
def test_a_subset_of_lags_can_be_estimated_under_a_prior_of_ones_own():
    shocks = np.random.default_rng(2).normal(size=403)
    model = zoo.ARIMA((0, 0, 3), priors={"ma": dist.Normal(0, 0.5)})
    y = shocks[3:] + 0.6 * shocks[:-3]
    fit = known(model, y, {"ma": [0, 0, np.nan]}, method="map", starts=2)
    assert_allclose(fit.params["ma"], [0, 0, 0.6], atol=0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"order": 2}, r"order must be \(p, d, q\)"),
        ({"order": (1, -1, 0)}, "d in order must be a whole number"),
        ({"order": (1.5, 0, 0)}, "p in order must be a whole number"),
        ({"seasonal_order": (0, 1, 1)}, r"seasonal_order must be \(P, D, Q, s\)"),
        ({"seasonal_order": (0, 1, 1, 1)}, "period, which must be at least 2"),
        ({"seasonal_order": (1, 1, 0, 365)}, "looks back 730 steps, and the limit is 500"),
        ({"order": (0, 9, 0)}, "takes 9 differences"),
        ({"order": (0, 0, 1), "formulas": {"ma": "~ x"}}, "cannot change within a sequence"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        zoo.ARIMA(**settings)


@pytest.mark.parametrize(
    ("model", "y", "fixed", "message"),
    [
        (zoo.ARIMA((0, 1, 1), (0, 1, 1, 12)), WALK[:13], {}, "shorter than its differencing.* first 13 values"),
        (zoo.ARIMA((0, 0, 0), (0, 1, 0, 12)), np.split(WALK, 4), {}, "longest sequence is shorter"),
        (zoo.ARIMA((2, 1, 2)), WALK[:5], {}, "at least 7 are needed"),
        (zoo.ARIMA((0, 2, 0)), np.arange(20.0), {}, "Every difference of the data is zero"),
        (zoo.ARIMA((1, 0, 1)), WALK, {"ar": 1.0}, "ar are not those of a stationary process"),
    ],
)
def test_unsuitable_data_is_refused(model, y, fixed, message):
    with pytest.raises(ValueError, match=message):
        known(model, y, fixed)


@slow
@pytest.mark.parametrize("ar", [[], [0.5, -0.3]])
def test_differencing_first_answers_as_the_filter_does(ar, float64):
    starts, y = np.arange(LENGTH) == 25, without(WALK, 22, 23, 24, 37, 38, 39)
    law = IntegratedARMA(ar, MULTIPLIED["ma"], 0.8, length=LENGTH, differences=(1, 4), offset=3.0, spread=5.0)

    def answers(unbroken):
        own = law.laid_out(LENGTH, starts, unbroken=unbroken)
        return own.one_step(y), own.residual_bounds(y)[0], *own.fitted_moments(y), *own.smooth(y)

    shortcut, general = quick_jit(lambda: (answers(True), answers(False)))()
    for ours, theirs in zip(shortcut, general, strict=True):
        assert_allclose(ours, theirs, atol=1e-7)
    impute = quick_jit(law.laid_out(LENGTH, starts, unbroken=True).impute)
    drawn, (mean, variance) = np.asarray(impute(jax.random.key(0), np.tile(y, (4000, 1)))), general[2:4]
    assert (abs(drawn.mean(0) - mean) <= 4 * np.sqrt(abs(variance) / 4000) + 1e-7).all()
    assert_allclose(drawn.var(0), variance, rtol=0.1, atol=1e-7)
