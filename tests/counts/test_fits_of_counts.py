"""`Structural` on counts, and the correction of its fits."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from counts import oracles
from scipy.special import softmax

import seqppl
from seqppl import zoo
from seqppl.distributions import DynamicGLM

TABLE = pd.DataFrame({"y": [0, 3, 1, 0, 2, 5, 1, 0], "n": [4, 5, 6, 4, 5, 9, 3, 2]})


@pytest.mark.parametrize(
    ("settings", "changes", "message"),
    [
        ({"emission": "gamma"}, {}, "emission must be"),
        ({"exposure": "n"}, {}, "does not apply"),
        ({"emission": "binomial"}, {}, "needs exposure="),
        ({"emission": "binomial", "exposure": 2.5}, {}, "whole number"),
        ({"emission": "poisson", "exposure": -1}, {}, "exposure must be"),
        ({"emission": "poisson", "exposure": np.ones(8)}, {}, "name of a column"),
        ({"emission": "poisson", "exposure": "n"}, {"n": [1, 2, -3, 1, 1, 1, 1, 1]}, "'n' is negative at"),
        ({"emission": "poisson", "exposure": "n"}, {"n": [1, 0, 3, 1, 1, 1, 1, 1]}, "without exposure"),
        ({"emission": "poisson", "exposure": "n"}, {"n": list("abcdefgh")}, "not a number"),
        ({"emission": "binomial", "exposure": "n"}, {"n": 4}, "outnumber"),
        ({"emission": "binomial", "exposure": "n"}, {"n": 9.5}, "whole number of trials"),
        ({"emission": "bernoulli"}, {}, "needs 0 or 1"),
        ({"emission": "poisson"}, {"y": TABLE["y"] / 2}, "whole numbers"),
        ({"emission": "poisson", "exposure": "n"}, {"y": 0}, "is constant"),
    ],
)
def test_bad_input_is_refused(settings, changes, message):
    with pytest.raises(ValueError, match=message):
        seqppl.fit(zoo.Structural(**settings), TABLE.assign(**changes), column="y")


def test_the_unit_of_exposure_moves_only_the_centre_of_the_priors():
    model = zoo.Structural(emission="poisson", exposure="n")
    small, large = (model.prepared(TABLE.assign(n=TABLE["n"] * unit)).scales for unit in (1, 1e6))
    assert small["mean"] - large["mean"] == pytest.approx(np.log(1e6))
    np.testing.assert_allclose([small["sd"], small["step"]], [large["sd"], large["step"]])


@pytest.mark.slow
def test_only_states_that_no_noise_reaches_are_taken_as_fixed():
    def noiseless(**fixed):
        y = np.arange(30) % 5
        model = zoo.Structural("linear", 3, ar=1, emission="poisson").prepared(y, fixed)
        with numpyro.handlers.seed(rng_seed=0):
            return model.noiseless(list(model.parts()))

    assert noiseless(level_sd=0, ar_sd=0.1) == []
    assert noiseless(slope_sd=0) == [1]
    assert noiseless(level_sd=0, slope_sd=0, seasonal_sd=0) == [0, 1, 2, 3]


@pytest.mark.study
def test_a_season_that_has_never_seen_an_event_is_forecast_to_see_few():
    rng = np.random.default_rng(0)
    people = rng.uniform(1e5, 3e5, 80)
    table = pd.DataFrame({"y": rng.poisson(people * np.tile([2e-5, 0, 1e-5, 4e-5], 20)), "people": people})
    model = zoo.Structural(seasonal=4, emission="poisson", exposure="people")
    fit = seqppl.fit(model, table, column="y", fixed={"seasonal_sd": 0}, progress=False)
    assert not fit.problems and "Importance sampling" in fit.notes[-1]
    ahead = fit.forecast(4, future={"people": [2e5] * 4})
    np.testing.assert_allclose(ahead["mean"], [4, 0, 2, 8], rtol=0.35, atol=0.1)
    assert ahead["lower"].min() == 0 and ahead["upper"].iloc[1] <= 1
    assert list(fit.components()["mean"]) == ["level", "seasonal"]
    assert fit.fitted()["mean"].sum() == pytest.approx(table["y"].sum(), rel=0.02)
    with pytest.raises(ValueError, match="is negative"):
        fit.forecast(1, future={"people": [-1]})


@pytest.mark.study
def test_the_correction_brings_the_draws_to_the_exact_posterior():
    """An idle second state keeps quadrature out, and the counts are low enough to leave the approximation biased."""
    rng = np.random.default_rng(0)
    x = rng.normal(0, 1, 600)
    for t in range(1, len(x)):
        x[t] += 0.9 * x[t - 1]
    y, first = rng.poisson(np.exp(x - 3)) * 1.0, np.diag([1.0, 0])

    def model(y):
        noise = numpyro.sample("noise", dist.Uniform(0.4, 2))
        system = np.zeros(2), first, 0.9 * first, noise**2 * first, first[0]
        numpyro.sample("y", DynamicGLM(*system, "poisson", length=len(y), observation_offset=-3.0), obs=y)

    fit = seqppl.fit(model, y, progress=False)
    grid, states = np.linspace(0.4, 2, 33), np.linspace(-20, 10, 201)
    weights = softmax([oracles.on_a_grid(y, "poisson", 0, 1, 0.9, noise, -3, grid=states)[1].sum() for noise in grid])
    mean, found = weights @ grid, fit.summary().loc["noise"]
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    print(fit, fit.diagnostics, found, mean, sd, sep="\n")
    assert "resampled" in fit.notes[-1] and not fit.problems
    assert found["mean"] == pytest.approx(mean, abs=0.07 * sd) and found["sd"] == pytest.approx(sd, rel=0.06)

    estimate = seqppl.fit(model, y, method="mle", starts=1, progress=False)
    exact = oracles.on_a_grid(y, "poisson", 0, 1, 0.9, estimate.params["noise"], -3, grid=states)[1].sum()
    assert estimate.log_likelihood == pytest.approx(exact, abs=4 * estimate.diagnostics["importance_error"])
