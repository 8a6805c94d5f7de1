"""Published ARIMA and structural models: their estimates, and a posterior with every default."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from support import check, published, reference_table

import seqppl
from seqppl import zoo
from seqppl.distributions import LinearGaussian, TimeVarying

pytestmark = pytest.mark.filterwarnings("error::seqppl.FitWarning")
AIRLINE = zoo.ARIMA((0, 1, 1), (0, 1, 1, 12))
LAGS = ["rate_change_lag", "inflation_lag", "surplus_lag", "money_growth_lag"]


class Case(NamedTuple):
    model: Any
    file: str
    column: str
    transform: Any = np.positive
    fixed: Any = None


CASES = {
    "airline_sarima": Case(AIRLINE, "airline", "passengers", np.log),
    "airline_sarima_gaps": Case(AIRLINE, "airline", "passengers_with_gaps", np.log),
    "lh_arma11": Case(zoo.ARIMA((1, 0, 1)), "lh", "hormone"),
    "lake_huron_arma11_trend": Case(zoo.ARIMA((1, 0, 1), regressors="~ year"), "lake_huron", "level_ft"),
    "lake_huron_ar2_trend": Case(zoo.ARIMA((2, 0, 0), regressors="~ year"), "lake_huron", "level_ft"),
    "airline_trigonometric": Case(zoo.Structural("linear", {12: 6}), "airline", "passengers", np.log, {"slope_sd": 0}),
    "lynx_level_cycle": Case(zoo.Structural(cycle=True), "lynx", "trapped", np.log10, {"observation_sd": 0}),
    "us_births_two_seasons": Case(
        zoo.Structural(seasonal={7: 3, 365.25: 2}), "us_births", "births", np.log, {"seasonal_sd": [np.nan, 0]}
    ),
    "us_money_time_varying_regression": Case(
        zoo.Structural(varying="~ " + " + ".join(LAGS)), "us_money", "money_growth"
    ),
}


def fit(name, **options):
    case = CASES[name]
    table = reference_table(f"{case.file}.csv")
    table[case.column] = case.transform(table[case.column])
    return seqppl.fit(case.model, table, column=case.column, progress=False, **{"fixed": case.fixed} | options)


@functools.cache
def estimate(name):
    return fit(name, method="mle")


def arima_figures(result):
    sd = result.params["noise_sd"]
    return result.params | {"sd": sd, "variance": sd**2, "loglik": result.log_likelihood}


def variances(result):
    names = {"observation_sd": "obs_variance", "seasonal_sd": "seasonal_variance"}
    return {names.get(name, name.replace("_sd", "_variance")): sd**2 for name, sd in result.params.items()}


def waves(period, harmonics, length):
    angles = 2 * np.pi * np.outer(np.arange(length), range(1, harmonics + 1)) / period
    return np.stack([np.cos(angles), np.sin(angles)], -1).reshape(length, -1)


def flat(result, *first_rows):
    """The likelihood under a flat prior, from that given the first values."""
    return result.log_likelihood - np.linalg.slogdet(np.column_stack(first_rows))[1]


@pytest.mark.slow
def test_the_airline_model_and_its_forecasts():
    result = estimate("airline_sarima")
    check("airline_sarima", **arima_figures(result))
    ahead, expected = result.forecast(12).iloc[[0, 5, 11]], published("airline_sarima")["peer_values"]
    np.testing.assert_allclose(ahead[["mean", "sd"]].T, [expected["forecast_mean"], expected["forecast_sd"]], atol=1e-4)


@pytest.mark.slow
def test_the_airline_model_interpolates_six_years_of_gaps():
    result = estimate("airline_sarima_gaps")
    gaps = result.smooth().iloc[[132, 137, 142]]
    check("airline_sarima_gaps", **arima_figures(result), interpolated_mean=gaps["mean"], interpolated_sd=gaps["sd"])


@pytest.mark.study
def test_luteinising_hormone():
    check("lh_arma11", **arima_figures(estimate("lh_arma11")))


@pytest.mark.study
@pytest.mark.parametrize("name", ["lake_huron_arma11_trend", "lake_huron_ar2_trend"])
def test_lake_huron(name):
    result = estimate(name)
    (slope,), centre = result.params["regression_effect"], reference_table("lake_huron.csv")["year"].mean()
    check(name, **arima_figures(result), regression=[result.params["mean"] + slope * (1920 - centre), slope])


@pytest.mark.study
def test_airline_passengers_with_a_trigonometric_season():
    result = estimate("airline_trigonometric")
    states = result.smooth()["mean"]
    check(
        "airline_trigonometric",
        **variances(result),
        loglik_flat=flat(result, np.ones(13), np.arange(13), waves(12, 6, 13)[:, :-1]),
        slope=states["slope"],
        smoothed_level_first_last=states["level"].iloc[[0, -1]],
    )


@pytest.mark.slow
def test_the_lynx_cycle():
    result = estimate("lynx_level_cycle")
    check(
        "lynx_level_cycle",
        **variances(result),
        damping=result.params["cycle_damping"],
        period=result.params["cycle_period"],
        loglik_flat=result.log_likelihood,
        smoothed_cycle_first_last=result.components()["mean"]["cycle"].iloc[[0, -1]],
    )


@pytest.mark.study
def test_births_by_the_week_and_the_year():
    result = estimate("us_births_two_seasons")
    parts = result.components()["mean"]
    check(
        "us_births_two_seasons",
        **variances(result),
        weekly_variance=result.params["seasonal_sd"][0] ** 2,
        loglik_flat=flat(result, np.ones(11), waves(7, 3, 11), waves(365.25, 2, 11)),
        smoothed_level_first_last=parts["level"].iloc[[0, -1]],
        yearly=np.linalg.lstsq(waves(365.25, 2, len(parts)), parts["seasonal_365.25"])[0],
    )


@pytest.mark.study
def test_money_growth_from_a_diffuse_start():
    name = "us_money_time_varying_regression"
    result, expected, tolerance = (
        estimate(name),
        published(name)["reproduced_with"]["gave"],
        published(name)["tolerance"],
    )
    sds = np.r_[result.params["level_sd"], result.params["varying_sd"]]
    assert sds == pytest.approx(expected["diffuse_coefficient_sds"], abs=tolerance["coefficient_sds"])
    assert result.params["observation_sd"] == pytest.approx(expected["diffuse_obs_sd"], abs=tolerance["obs_sd"])
    assert result.log_likelihood == pytest.approx(expected["diffuse_loglik_given_first"], abs=tolerance["loglik"])


@pytest.mark.study
def test_money_growth_from_the_start_that_was_published():
    """That is a proper prior and ten rows that are not scored, so it takes a model of one's own."""
    table = reference_table("us_money.csv")
    rows = np.c_[np.ones(len(table)), table[LAGS]][:, None]

    def law(sds, obs_sd, length):
        steps, noise = jnp.diag(sds**2), jnp.reshape(obs_sd**2, (1, 1))
        observation = TimeVarying(rows[:length])
        return LinearGaussian(np.zeros(5), 50 * np.eye(5) + steps, np.eye(5), steps, observation, noise, length=length)

    def model(y):
        sds = numpyro.sample("coefficient_sds", dist.HalfNormal(np.full(5, 0.3)).to_event(1))
        obs_sd = numpyro.sample("obs_sd", dist.HalfNormal(1))
        numpyro.sample("y", law(sds, obs_sd, len(y)), obs=y[:, None])
        numpyro.factor("first_rows", -law(sds, obs_sd, 10).log_prob(y[:10, None]))

    result = seqppl.fit(model, pd.Series(table["money_growth"]), method="mle", progress=False)
    last = result.filter()["mean"].iloc[-2]
    check("us_money_time_varying_regression", **result.params, loglik=result.log_likelihood, predicted_last=last)


@pytest.mark.study
@pytest.mark.parametrize("name", CASES)
def test_the_default_posterior_is_clean_and_holds_the_estimate(name):
    """Nothing is fixed here, so scales that the published model sets to zero must be sampled near it."""
    result, best = fit(name, fixed=None), estimate(name).summary()["mean"]
    summary = result.summary()
    print(summary.assign(estimate=best))
    assert not result.problems and summary["ess_bulk"].min() > 400 and summary["r_hat"].max() < 1.01
    assert ((summary["mean"] - best).abs() / summary["sd"]).max() < 3
