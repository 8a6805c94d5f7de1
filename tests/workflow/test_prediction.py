"""Backtests, comparisons, and models that keep their data in other shapes."""

import functools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import simulators
from scipy import stats

import seqppl
from seqppl import reference, zoo
from seqppl.backtesting import crps
from seqppl.distributions import Autoregressive, HiddenMarkov, TimeVarying

fit = functools.partial(seqppl.fit, progress=False)
backtest = functools.partial(seqppl.backtest, progress=False)
rng = np.random.default_rng


def test_crps_has_the_gaussian_closed_form():
    exact = 0.7 * (2 * stats.norm.cdf(0.7) - 1) + 2 * stats.norm.pdf(0.7) - 1 / np.sqrt(np.pi)
    assert crps(stats.norm.ppf((np.arange(4000) + 0.5) / 4000), 0.7) == pytest.approx(exact, abs=5e-4)


def test_a_backtest_scores_what_a_fit_to_the_past_predicts():
    y = simulators.autoregression(rng(0), 60)
    scores = backtest(zoo.AR(1, "conditional"), y, origins=[40, 50], horizon=2, method="mle", starts=1).scores
    assert list(scores.index) == [40, 41, 50, 51] and list(scores["horizon"]) == [1, 2, 1, 2]
    past = reference.ar_least_squares(y[:50], 1)
    slope, mean = past.coefficients[0], y[49]
    for step, spread in enumerate([1, np.hypot(1, slope)]):
        mean = past.intercept + slope * mean
        assert scores.loc[50 + step, "log_score"] == pytest.approx(
            stats.norm.logpdf(y[50 + step], mean, spread * past.noise_sd), abs=1e-5
        )


def test_nothing_after_the_origin_touches_the_fit():
    y = simulators.autoregression(rng(0), 60)
    wild = np.concatenate([y[:41], 1e6 * y[41:]])
    # MAP feels the priors, whose scale would change if they saw the later values.
    first, second = (backtest(zoo.AR(1, "conditional"), data, origins=[40], method="map").scores for data in (y, wild))
    pd.testing.assert_frame_equal(first, second, check_exact=True)


@pytest.mark.study
def test_a_backtest_scores_a_switching_model_beyond_one_step():
    y = simulators.two_regimes()[0]
    model = zoo.SwitchingAR(2, 1)
    scores = backtest(model, y, origins=[140], horizon=2, method="mle", starts=4).scores
    past = fit(model, y[:140], method="mle", starts=4)
    draws = past.sample_forecast(2, 20_000).values[:, 1]
    assert scores["log_score"].iloc[1] == pytest.approx(np.log((abs(draws - y[141]) < 0.2).mean() / 0.4), abs=0.15)


@pytest.mark.study
@pytest.mark.filterwarnings("ignore::seqppl.FitWarning")
@pytest.mark.parametrize(
    ("model", "simulate"),
    [
        (zoo.AR(2), lambda seed: simulators.autoregression(rng(seed), 63)),
        (zoo.Structural(), lambda seed: simulators.local_level(rng(seed), 63)),
        (zoo.HMM(2), lambda seed: simulators.two_regimes(seed, 63)[0]),
    ],
    ids=["ar", "structural", "hmm"],
)
def test_ninety_percent_intervals_cover_about_ninety_percent(model, simulate):
    covered = []
    for seed in range(120):
        y = simulate(seed)
        result = fit(model, y[:60], chains=1, warmup=150, draws=200, starts=3, target_accept=0.85, seed=seed)
        lower, upper = np.quantile(result.sample_forecast(3, 600, seed=seed), [0.05, 0.95], axis=0)
        covered.append((lower <= y[60:]) & (y[60:] <= upper))
    print(f"coverage of {model}: {np.mean(covered):.3f}")
    assert np.mean(covered) == pytest.approx(0.9, abs=0.055)


@pytest.mark.filterwarnings("ignore::seqppl.FitWarning")
@pytest.mark.study
def test_compare_prefers_the_true_order_on_the_points_that_both_score():
    panel = [simulators.autoregression(rng(seed), 25, (0.3, 0.5)) for seed in range(12)]
    options = {"chains": 2, "warmup": 200, "draws": 300, "starts": 2}
    fits = {order: fit(zoo.AR(order, "conditional"), panel, **options) for order in (1, 2)}
    by_point, by_sequence = seqppl.compare(fits), seqppl.compare(fits, by="sequence")
    assert list(by_point.index) == list(by_sequence.index) == [2, 1]
    assert (by_point["units"] == 12 * 23).all() and (by_sequence["units"] == 12).all()
    assert by_point.loc[1, "difference"] > 2 * by_point.loc[1, "difference_se"]

    # Each sequence, scored by a fit that never saw it.
    held_out = 0
    for k, y in enumerate(panel):
        others = fit(zoo.AR(2, "conditional"), panel[:k] + panel[k + 1 :], **options).posterior
        slopes, intercept, sd = (
            others[name].values.reshape(600, -1) for name in ("coefficients", "intercept", "noise_sd")
        )
        terms = stats.norm.logpdf(y[2:], intercept + slopes @ np.stack([y[1:-1], y[:-2]]), sd).sum(1)
        held_out += np.logaddexp.reduce(terms) - np.log(600)
    assert by_sequence.loc[2, "elpd"] == pytest.approx(held_out, abs=0.6)

    other = fit(zoo.AR(2, "conditional"), [y + 1e-6 for y in panel], **options)
    with pytest.raises(ValueError, match="different data"):
        seqppl.compare([fits[2], other])


def _regimes(y, length):
    mean = numpyro.sample("mean", dist.Normal(jnp.array([0.0, 4.0]), 1).to_event(1))
    return HiddenMarkov(np.full(2, 0.5), simulators.STICKY, dist.Normal(mean, 1), length=length)


@pytest.mark.slow
def test_a_plate_of_sequences_and_a_list_give_the_same_answers():
    def plated(y):
        law = _regimes(y, y.shape[1])
        with numpyro.plate("sequence", len(y)):
            numpyro.sample("y", law, obs=y)

    def single(y):
        numpyro.sample("y", _regimes(y, len(y)), obs=y)

    y = simulators.two_regimes()[0].reshape(3, 50)
    first, second = (fit(model, data, method="map", starts=4) for model, data in [(plated, y), (single, list(y))])
    for ask in (
        seqppl.Fit.smooth,
        lambda result: result.forecast(2)["state"],
        lambda result: result.viterbi().to_frame(),
    ):
        pd.testing.assert_frame_equal(ask(first), ask(second), atol=1e-5)


@pytest.mark.slow
def test_a_model_may_use_numpy_on_its_data_and_new_data_moves_none_of_its_constants():
    def model(y):
        slope = numpyro.sample("slope", dist.Uniform(-1, 1))
        numpyro.sample("y", Autoregressive(slope[None], 0, np.std(y), length=len(y), offset=np.mean(y)), obs=y)

    y = simulators.autoregression(rng(0), 60)
    result = fit(model, y, method="mle", starts=2)
    forecast = result.forecast(1, y + 100).iloc[0]
    assert forecast["mean"] == pytest.approx(y.mean() + result.params["slope"] * (y[-1] + 100 - y.mean()))
    assert forecast["sd"] == pytest.approx(y.std())


def test_a_model_that_feeds_its_own_data_back_gets_no_false_forecast_or_loo():
    def model(y):
        slope = numpyro.sample("slope", dist.Normal(jnp.array([0.0, 0.8]), 0.1).to_event(1))
        emission = TimeVarying(dist.Normal(slope * y[:-1, None], 1))
        numpyro.sample("y", HiddenMarkov(np.full(2, 0.5), simulators.STICKY, emission, length=len(y) - 1), obs=y[1:])

    result = fit(model, simulators.autoregression(rng(0), 60), method="map", starts=2)
    assert list(result.smooth().index) == list(range(1, 60))
    assert "log_likelihood" not in result.to_arviz()
    with pytest.raises(ValueError, match="computed from the observations"):
        result.forecast(2)


def _ar_errors(y, offset=0, observed=None):
    law = Autoregressive(np.array([0.5]), 0, 1, length=len(y if observed is None else observed), offset=offset)
    numpyro.sample("z", law, obs=y if observed is None else observed)


@pytest.mark.slow
def test_what_a_model_observes_may_depend_on_its_parameters():
    def model(y, x):
        _ar_errors(y, observed=y - numpyro.sample("slope", dist.Normal(0, 5)) * x)

    table = pd.DataFrame({"y": simulators.autoregression(rng(0), 30), "x": rng(1).normal(size=30)})
    result = fit(model, table, covariates="x", method="prior", draws=5)
    residuals = table["y"].to_numpy() - result.posterior["slope"].values.T * table["x"].to_numpy()
    np.testing.assert_allclose(result.smooth()["sd"], residuals.std(0), atol=1e-6)
    with pytest.raises(ValueError, match="depends on its parameters"):
        result.forecast(1, future={"x": [1.0]})


@pytest.mark.slow
def test_a_model_that_rewrites_the_past_when_run_longer_is_not_forecast():
    def model(y):
        trend = numpyro.sample("rise", dist.Normal(0, 100)) * jnp.arange(len(y)) / len(y)
        _ar_errors(y, TimeVarying(trend))

    y = np.arange(30) + simulators.autoregression(rng(0), 30)
    with pytest.raises(ValueError, match="changes its account"):
        fit(model, y, method="map", starts=1).forecast(5)
    with pytest.raises(ValueError, match=r"first 30 steps.*changes its account"):
        backtest(model, np.append(y, np.arange(30.0, 35)), origins=[30], horizon=5, method="map", starts=1)


def test_a_site_that_holds_part_of_the_data_keeps_that_parts_labels():
    def model(y):
        _ar_errors(y, numpyro.sample("level", dist.Normal()), ((y - y.mean()) / y.std())[:20])

    y = pd.Series(simulators.autoregression(rng(0), 30), pd.RangeIndex(1900, 1930, name="year"), name="price")
    result = fit(model, y, method="map", starts=1)
    assert result.replay.observe().data.to_pandas().name == "z"
    assert list(result.replay.observe().data.index) == list(range(1900, 1920))
    with pytest.raises(ValueError, match="statistics of the whole series"):
        result.log_score(2 * y)


@pytest.mark.slow
def test_point_estimates_of_different_orders_are_ranked_alike_in_any_units():
    y = simulators.autoregression(rng(0), 60)
    first, second = (
        seqppl.compare(
            {order: fit(zoo.AR(order, "conditional"), scale * y, method="least_squares") for order in (1, 4)}
        )
        for scale in (1e6, 1e-6)
    )
    pd.testing.assert_series_equal(first["aic"].diff(), second["aic"].diff())
    assert (first["units"] == 56).all()
