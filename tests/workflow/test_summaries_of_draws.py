"""Answers that must treat each draw on its own terms."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import seqppl
from seqppl import zoo
from seqppl.distributions import HiddenMarkov
from seqppl.infer.correction import _resampled
from seqppl.infer.estimate import Estimate


def test_resampled_draws_keep_their_statistics_and_no_divergence_is_lost():
    rng, x = np.random.default_rng(0), np.arange(100.0).reshape(2, 50)
    diverging, log_weights = np.isin(x, [10, 99]), rng.normal(size=x.shape)
    log_weights[diverging] = -50
    found = _resampled(Estimate({"x": x}, {"lp": -x, "diverging": diverging}), log_weights, rng)
    assert not np.isin(found.draws["x"], [10, 99]).any()
    assert_allclose(found.sample_stats["lp"], -found.draws["x"])
    assert found.sample_stats["diverging"].sum(1).tolist() == [1, 1]


@pytest.mark.slow
def test_quantiles_reach_past_a_bound_that_is_sampled():
    def model(y):
        low = numpyro.sample("low", dist.Uniform(-20, -1))
        emission = dist.Uniform(low, np.array([30.0, 30.0]))
        numpyro.sample("y", HiddenMarkov(np.full(2, 0.5), np.full((2, 2), 0.5), emission, length=len(y)), obs=y)

    fit = seqppl.fit(model, np.array([1.0, 5, 2, 8, 3]), method="prior", draws=100, chains=1, seed=1, progress=False)
    lows = fit.posterior["low"].values.ravel()
    lower = fit.forecast(1, level=0.99)["lower"].item()
    assert lower < lows[0]
    assert stats.uniform.cdf(lower, lows, 30 - lows).mean() == pytest.approx(0.005, rel=0.1)


@pytest.mark.slow
def test_the_time_in_a_state_over_all_time_is_the_median_over_the_draws():
    visits = pd.DataFrame({"id": [1, 1, 2, 2], "t": [0, 1.0, 0, 1], "state": ["a", "a", "a", "b"]})
    model = zoo.ContinuousTimeMarkov(moves=[("a", "b")])
    fit = seqppl.fit(model, visits, column="state", id="id", time="t", method="prior", draws=200, progress=False)
    stays = 1 / fit.posterior["rates"].values[..., 0, 1]
    assert_allclose(fit.time_in_states()["mean"], [np.median(stays), np.inf, 0, np.inf])


@pytest.mark.slow
@pytest.mark.parametrize("integrated", [False, True])
def test_without_noise_the_ornstein_uhlenbeck_state_is_the_data_regressors_and_all(integrated):
    table = pd.DataFrame({"y": [1.0, 4, 2, 7, 5], "z": [10.0, 0, 30, 20, 5]}).rename_axis("t")
    fixed = {"mean": 0, "sd": 1, "time_constant": 2, "observation_sd": 0}
    fit = seqppl.fit(zoo.OrnsteinUhlenbeck(integrated, regressors="~ offset(z)"), table, column="y", fixed=fixed)
    means = fit.smooth()["mean"]
    assert_allclose(means["position"] if integrated else means, table["y"], atol=1e-6)
