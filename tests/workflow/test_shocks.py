"""A vector autoregression's impulse responses, variance decomposition and Minnesota prior."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from statsmodels.tsa.api import VAR

import seqppl
from seqppl import plots, zoo
from seqppl.distributions import UnsupportedQuery

LAGS = np.array([[[0.5, 0.2, 0], [-0.1, 0.3, 0.3], [0.2, 0, 0.1]], [[-0.2, 0, 0.1], [0, 0.2, 0], [0, -0.2, 0.2]]])
ROWS, STEPS = 400, 6


@pytest.fixture(scope="module")
def table():
    y = np.random.default_rng(0).normal(size=(ROWS, 3)) @ np.array([[1, 0.5, 0.2], [0, 1, -0.4], [0, 0, 1]])
    for t in range(2, ROWS):
        y[t] += LAGS[0] @ y[t - 1] + LAGS[1] @ y[t - 2]
    return pd.DataFrame(y * [1, 100, 0.01] + [0, 5000, 1], columns=["a", "$b$", "c"])


@pytest.fixture(scope="module")
def fit(table):
    return seqppl.fit(zoo.VAR(2), table, method="mle", progress=False)


def cube(column):
    return column.to_numpy().reshape(-1, 3, 3)


@pytest.mark.slow
def test_responses_and_their_standard_errors_are_those_of_statsmodels(table, fit):
    peer = VAR(table.to_numpy()).fit(2)
    responses = peer.irf(STEPS)
    # statsmodels divides the residuals' squares by their degrees of freedom, and maximum likelihood by their number.
    shrink = np.sqrt(peer.df_resid / peer.nobs)
    unit, orthogonal = fit.impulse_response(STEPS, orthogonal=False), fit.impulse_response(STEPS)
    np.testing.assert_allclose(cube(unit["mean"]), responses.irfs, rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(cube(orthogonal["mean"]), shrink * responses.orth_irfs, rtol=1e-7, atol=1e-12)
    summed = fit.impulse_response(STEPS, cumulative=True)
    np.testing.assert_allclose(cube(summed["mean"]), shrink * responses.orth_cum_effects, rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(cube(unit["sd"])[1:3], responses.stderr()[1:3], rtol=0.08)
    np.testing.assert_allclose(cube(orthogonal["sd"])[:3], responses.stderr(orth=True)[:3], rtol=0.08, atol=1e-12)
    shares = fit.variance_decomposition(STEPS)
    np.testing.assert_allclose(cube(shares["mean"]), peer.fevd(STEPS).decomp.swapaxes(0, 1), atol=1e-9)
    assert shares.index[0] == (1, "a", "a") and shares["lower"].min() >= 0 and shares["upper"].max() <= 1


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_change_of_units_changes_no_interval(table, fit, unit):
    found = seqppl.fit(zoo.VAR(2), unit * table, method="mle", progress=False).impulse_response(2) / unit
    expected = fit.impulse_response(2)
    np.testing.assert_allclose(found["mean"], expected["mean"], rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(found["sd"], expected["sd"], rtol=0.08, atol=1e-12)


@pytest.mark.slow
def test_a_posterior_averages_each_draw_s_own_response(table):
    posterior = seqppl.fit(zoo.VAR(2), table, progress=False)
    assert not posterior.problems
    first, second = np.moveaxis(posterior.posterior["coefficients"].values.reshape(-1, 2, 3, 3), 1, 0)
    found, each = posterior.impulse_response(2, orthogonal=False, level=0.8).loc[2], first @ first + second
    np.testing.assert_allclose(found["mean"], each.mean(0).ravel(), rtol=1e-9)
    np.testing.assert_allclose(found["upper"], np.quantile(each, 0.9, axis=0).ravel(), rtol=1e-9)


@pytest.mark.slow
def test_the_plots_draw_the_tables(fit):
    axes = plots.impulse_response(fit, STEPS, shock=["$b$", "c"])
    assert axes.shape == (3, 2) and axes[2, 0].get_title("left") == "$b$ → c"
    expected = fit.impulse_response(STEPS).xs(("c", "$b$"), level=(1, 2))["mean"]
    np.testing.assert_allclose(axes[2, 0].lines[-1].get_ydata(), expected)
    ax = plots.variance_decomposition(fit, STEPS, response="c")
    np.testing.assert_allclose(sum(np.asarray(line.get_ydata()) for line in ax.lines), 1)
    with pytest.raises(ValueError, match="shock must be one of"):
        plots.impulse_response(fit, shock="d")
    plt.close("all")


@pytest.mark.slow
def test_what_has_no_impulse_response_says_so(table, fit):
    for steps in (-1, 2.5, 10**6):
        with pytest.raises(ValueError, match="steps"):
            fit.impulse_response(steps)
    with pytest.raises(ValueError, match="steps"):
        fit.variance_decomposition(0)
    chain = seqppl.fit(zoo.Markov(), list("abba"), method="prior", draws=4, progress=False)
    with pytest.raises(UnsupportedQuery, match=r"zoo\.VAR has impulse responses"):
        chain.impulse_response(3)


def test_the_prior_is_a_random_walk_for_levels_and_noise_for_changes():
    changes = np.random.default_rng(1).normal(size=(60, 4))
    mixed = np.column_stack([changes[:, :2].cumsum(0), changes[:, 2:]])
    prior = zoo.VAR(2).prepared(mixed).scales["minnesota"]
    assert prior["own_lag"].tolist() == [1, 1, 0, 0] and prior["tightness"] == 0.2
    rescaled = zoo.VAR(2).prepared(mixed * [1e6, 1, 1e-6, 1] + 1e3).scales["minnesota"]
    np.testing.assert_allclose(rescaled["noise"], prior["noise"] * [1e6, 1, 1e-6, 1], rtol=1e-5)
    assert zoo.VAR(2, tightness=0.05).prepared(mixed).scales["minnesota"]["tightness"] == 0.05
    with pytest.raises(ValueError, match="tightness"):
        zoo.VAR(1, tightness=0)


def test_data_that_is_far_from_the_prior_loosens_it():
    y = np.random.default_rng(2).normal(size=(60, 2))
    for t in range(2, 60):
        y[t] += 1.6 * y[t - 1] - 0.9 * y[t - 2]
    assert zoo.VAR(2).prepared(y).scales["minnesota"]["tightness"] >= 1


@pytest.mark.slow
def test_short_series_in_levels_are_shrunk_towards_random_walks():
    walks = np.random.default_rng(3).normal(size=(30, 5)).cumsum(0) + 100
    shrunk = seqppl.fit(zoo.VAR(3), walks, method="map", starts=1, progress=False)
    plain = seqppl.fit(zoo.VAR(3), walks, method="mle", progress=False)
    truth = np.stack([np.eye(5), np.zeros((5, 5)), np.zeros((5, 5))])
    errors = [np.linalg.norm(fit.params["coefficients"] - truth) for fit in (shrunk, plain)]
    assert errors[0] < errors[1] / 2
