"""Autoregressions whose lags are nearly collinear, against least squares."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import seqppl
from seqppl import zoo

MACRO = sm.datasets.macrodata.load_pandas().data[["realgdp", "realcons", "realinv", "cpi", "m1", "tbilrate"]]
LEVELS = MACRO.to_numpy()


def fit(model, data, **options):
    return seqppl.fit(model, data, progress=False, **options)


def solved(model, data, fixed=None, **reading):
    with jax.enable_x64(True):
        sequences = model.read(data, **reading)
        return model.prepared(sequences, fixed).solve("mle", sequences)


@pytest.mark.parametrize("seed", range(4))
def test_a_vector_autoregression_is_least_squares_in_any_units(seed):
    rng = np.random.default_rng(seed)
    unit, x = 10.0 ** rng.integers(-8, 9, 6), rng.normal(size=len(LEVELS))
    peer = sm.tsa.VAR(LEVELS, exog=x - x.mean()).fit(seed + 1)
    found = solved(zoo.VAR(seed + 1, regressors="~ x"), ((MACRO + 1e5) * unit).assign(x=x))
    assert_allclose(found["coefficients"] * unit / unit[:, None], peer.coefs, rtol=1e-5, atol=1e-7)
    assert_allclose(found["intercept_effect"][:, 0] / unit, peer.coefs_exog[:, 1], rtol=1e-5)
    assert_allclose(found["noise_sd"] / unit, np.sqrt(np.diag(peer.sigma_u_mle)), rtol=1e-7)


@pytest.mark.parametrize("fixed", [{}, {"intercept": 0.0}, {"coefficients": [1.2, -0.2]}, {"noise_sd": 3.0}], ids=str)
def test_a_ragged_panel_is_least_squares_on_what_is_not_fixed(fixed):
    parts = [LEVELS[:70, 0], LEVELS[90:, 1], LEVELS[:2, 2]]
    rows = np.vstack([np.column_stack([y[1:-1], y[:-2], np.ones(len(y) - 2), y[2:]]) for y in parts])
    weights = np.r_[fixed.get("coefficients", [np.nan] * 2), fixed.get("intercept", np.nan)]
    free = np.isnan(weights)
    weights[free] = np.linalg.lstsq(rows[:, :3][:, free], rows[:, 3] - rows[:, :3] @ np.nan_to_num(weights))[0]
    found = solved(zoo.AR(2, "conditional"), [np.r_[np.nan, y, np.nan] for y in parts], fixed)
    assert_allclose([*found["coefficients"], found["intercept"]], weights, rtol=1e-8)
    assert found["noise_sd"] == pytest.approx(np.sqrt(np.mean((rows[:, 3] - rows[:, :3] @ weights) ** 2)))


def test_least_squares_is_not_taken_for_the_maximum_where_it_is_none():
    gappy = LEVELS.copy()
    gappy[50, 2] = np.nan
    assert solved(zoo.VAR(2), gappy) is None
    assert solved(zoo.VAR(2), LEVELS, {"noise_sd": 10.0}) is None
    assert solved(zoo.VAR(1), LEVELS, {"coefficients": np.where(np.eye(6), np.nan, 0)}) is None
    assert solved(zoo.AR(2, "conditional", priors={"coefficients": dist.Uniform(-1, 1)}), LEVELS[:, 0]) is None
    assert solved(zoo.AR(1, "conditional"), 0.9 ** np.arange(40)) is None


def given_the_noise(result):
    """The mean and sd of the coefficients of VAR(4) under its default priors, by one large regression."""
    params, minnesota = result.params, result.model.scales["minnesota"]
    y = (LEVELS - LEVELS.mean(0)) / LEVELS.std(0)
    x = np.column_stack([np.ones(len(y) - 4), *(y[4 - lag : -lag] for lag in range(1, 5))])
    whitener = np.linalg.inv((params["noise_sd"] / LEVELS.std(0))[:, None] * np.linalg.cholesky(params["correlation"]))
    noise = minnesota["noise"] / LEVELS.std(0)
    precision = np.outer(1 / noise, np.outer(np.arange(1, 5), noise)) / minnesota["tightness"]
    prior = np.diag(np.column_stack([np.full(6, 1 / 2.5), precision]).ravel())
    responses = np.r_[(whitener @ y[4:].T).ravel(), prior @ np.eye(6, 25, k=1).ravel()]
    inverse = np.linalg.pinv(np.vstack([np.kron(whitener, x), prior]))
    moments = inverse @ responses, np.linalg.norm(inverse, axis=1)
    ratio = LEVELS.std(0)[:, None] / LEVELS.std(0)
    return [part.reshape(6, 25)[:, 1:].reshape(6, 4, 6).swapaxes(0, 1) * ratio for part in moments]


@pytest.mark.slow
def test_standard_errors_and_the_mode_of_a_vector_autoregression_in_levels():
    result, peer = fit(zoo.VAR(4), LEVELS, method="mle"), sm.tsa.VAR(LEVELS).fit(4)
    assert result.log_likelihood == pytest.approx(peer.llf, abs=1e-6)
    errors = peer.stderr * np.sqrt(peer.df_resid / peer.nobs)
    found = result.summary()["sd"]
    assert_allclose(found.filter(like="coefficients"), errors[1:].reshape(4, 6, 6).mT.ravel(), rtol=1e-3)
    assert_allclose(found.filter(like="intercept"), errors[0], rtol=1e-3)
    mode = fit(zoo.VAR(4), LEVELS, method="map", starts=1)
    mean, sd = given_the_noise(mode)
    assert mode.problems == []
    assert_allclose(mode.params["coefficients"] / sd, mean / sd, atol=1e-3)


@pytest.mark.study
@pytest.mark.parametrize("late", [2, 4], ids=["realinv", "m1"])
def test_with_gaps_the_search_reaches_what_a_start_at_least_squares_on_the_whole_data_does(late):
    gappy = LEVELS.copy()
    whole = {name: value for name, value in solved(zoo.VAR(4), gappy).items() if value.size}
    gappy[:12, late] = gappy[[60, 61, 130], 0] = np.nan
    start, result = fit(zoo.VAR(4), gappy, method="mle", init=whole), fit(zoo.VAR(4), gappy, method="mle", starts=1)
    assert result.problems == [] and result.log_likelihood == pytest.approx(start.log_likelihood, abs=1e-3)


@pytest.mark.study
def test_zero_restrictions_in_levels_reach_iterated_generalised_least_squares():
    y, held = LEVELS[:, :2], np.array([[[np.nan, 0], [np.nan, np.nan]]] * 3)
    x = np.column_stack([np.ones(len(y) - 3), *(y[3 - lag : len(y) - lag] for lag in (1, 2, 3))])
    # The restricted equation is least squares, and so is the other, given that one's errors.
    first = sm.OLS(y[3:, 0], x[:, [0, 1, 3, 5]]).fit()
    second = sm.OLS(y[3:, 1], np.column_stack([x, first.resid])).fit()
    result = fit(zoo.VAR(3), y, method="mle", fixed={"coefficients": held})
    assert result.log_likelihood == pytest.approx(first.llf + second.llf, abs=1e-4)


@pytest.mark.study
def test_the_posterior_of_a_vector_autoregression_in_levels():
    result = fit(zoo.VAR(4), LEVELS)
    mean, sd = given_the_noise(result)
    assert result.problems == []
    assert_allclose(result.params["coefficients"] / sd, mean / sd, atol=0.15)
    assert_allclose(result.posterior["coefficients"].std(("chain", "draw")), sd, rtol=0.1)
