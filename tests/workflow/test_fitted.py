"""Fitted values, and the answers that need no filter, against closed forms and the general filter."""

import functools
import itertools

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
from scipy import stats

import seqppl
from seqppl import plots, zoo
from seqppl.distributions import Autoregressive, SwitchingAutoregressive, TimeVarying, VectorAutoregressive

fit = functools.partial(seqppl.fit, progress=False)
rng = np.random.default_rng


def conditional(cov, y, mean=0.0):
    """The mean and sd of each missing entry of a normal vector."""
    gap = np.isnan(y)
    weights = np.linalg.solve(cov[~gap][:, ~gap], cov[~gap][:, gap]).T
    return mean + weights @ (y[~gap] - mean), np.sqrt(np.diag(cov[gap][:, gap] - weights @ cov[~gap][:, gap]))


@pytest.mark.slow
def test_an_autoregression_predicts_what_is_observed_and_interpolates_what_is_not():
    y, fixed = rng(0).normal(3, size=20), {"coefficients": [0.6], "mean": 3.0, "noise_sd": 0.5}
    whole = fit(zoo.AR(1), y, fixed=fixed).fitted()
    np.testing.assert_allclose(whole["mean"], np.r_[3, 3 + 0.6 * (y[:-1] - 3)])
    np.testing.assert_allclose(whole["sd"], np.r_[0.5 / 0.8, [0.5] * 19])
    y[[4, 5, 19]] = np.nan
    table = fit(zoo.AR(1), y, fixed=fixed).fitted(level=0.8)
    mean, sd = conditional(0.6 ** np.abs(np.subtract.outer(*[np.arange(20)] * 2)) * 0.25 / 0.64, y, 3)
    np.testing.assert_allclose(table.loc[[4, 5, 19]], np.c_[mean, sd, *stats.norm.interval(0.8, mean, sd)])
    assert table.loc[6, "mean"] == pytest.approx(3 + 0.6**3 * (y[3] - 3))


@pytest.mark.slow
def test_a_level_is_fitted_with_its_noise_and_drawn_through_the_gaps():
    y = rng(0).normal(size=20).cumsum()
    y[[4, 5]] = np.nan
    result = fit(zoo.Structural(), y, fixed={"level_sd": 1.0, "observation_sd": 0.5})
    table, level = result.fitted(), result.smooth()
    mean, sd = conditional(1e7 + np.minimum.outer(*[np.arange(20)] * 2) + 0.25 * np.eye(20), y)
    np.testing.assert_allclose(table.loc[[4, 5], ["mean", "sd"]], np.c_[mean, sd], rtol=1e-5)
    np.testing.assert_allclose(table[["mean", "sd"]], np.c_[level["mean"], np.hypot(level["sd"], 0.5)])
    np.testing.assert_allclose(plots.fitted(result).lines[0].get_ydata(), table["mean"])
    assert "Fitted values" in [ax.get_title("left") for ax in result.plot().axes]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["regimes", "linear system"])
def test_a_gap_is_informed_by_the_correlated_column_beside_it(kind):
    cov = np.array([[1, 0.9], [0.9, 1]])
    y = rng(0).multivariate_normal([0, 0], cov, 20)
    y[7] = [1.5, np.nan]
    if kind == "regimes":
        model, fixed = zoo.HMM(1, covariance="full"), {"mean": [[0, 0]], "sd": [[1, 1]], "correlation": [cov]}
        result = fit(model, y, fixed=fixed)
    else:

        def model(y):
            law = seqppl.distributions.LinearGaussian([0.0], [[1.0]], [[0.0]], [[1.0]], [[0.0], [0.0]], cov, length=20)
            numpyro.sample("y", law, obs=y)

        result = fit(model, y)
    found = result.fitted().loc[7].xs("y1", level=1)
    np.testing.assert_allclose(found[["mean", "sd"]], [0.9 * 1.5, np.sqrt(0.19)], atol=0.02)


@pytest.mark.slow
def test_rounded_values_are_fitted_on_their_grid_from_the_smoothed_states():
    y, mean = rng(0).normal(2.0 * (np.arange(30) // 5 % 2)).round(), np.array([0.0, 2.0])
    result = fit(zoo.HMM(2), y, fixed={"transition": [[0.8, 0.2], [0.2, 0.8]], "mean": mean, "sd": [1.0, 1.0]})
    table, probs = result.fitted(), result.smooth().to_numpy()
    np.testing.assert_allclose(table["mean"], probs @ mean, atol=0.06)
    np.testing.assert_allclose(table["sd"] ** 2, 1 + 1 / 12 + 4 * probs.prod(1), rtol=0.07)
    assert (table[["lower", "upper"]] % 1 == 0).all(axis=None)


@pytest.mark.slow
def test_a_chain_is_forecast_from_its_last_symbols_as_its_filter_would():
    symbols = [list(rng(seed).choice(list("abc"), 25)) for seed in range(2)]
    result = fit(zoo.Markov(2), symbols, method="prior", draws=6)
    longer = [[*own, *[None] * 4] for own in symbols]
    expected = result.filter(longer).groupby(level=0).tail(4)
    np.testing.assert_allclose(result.forecast(4)["probability"], expected, atol=1e-12)
    np.testing.assert_array_equal(result.smooth().idxmax(axis=1), np.concatenate(symbols))
    codes, moves = pd.Index(list("abc")).get_indexer(symbols[0]), result.params["transition"]
    np.testing.assert_allclose(result.fitted()["probability"].loc[0].iloc[2:], moves[3 * codes[:-2] + codes[1:-1]])
    symbols[0][-2] = longer[0][-6] = None
    expected = result.filter(longer).groupby(level=0).tail(4)
    np.testing.assert_allclose(result.forecast(4, symbols)["probability"], expected, atol=1e-12)


def autoregressions():
    random, layout = rng(0), {"length": 14, "starts": np.isin(np.arange(14), [0, 8])}
    offset = TimeVarying(random.normal(size=14))
    yield Autoregressive([0.5, -0.3], 0.2, 0.7, offset=offset, **layout)
    yield Autoregressive([0.9, 0.4], 0.2, 0.7, start="conditional", **layout)
    yield VectorAutoregressive(random.normal(size=(2, 2, 2)) / 2, [0.1, 1.0], [[1.0, 0.6], [0.6, 2.0]], **layout)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("law", list(autoregressions()), ids=["stationary", "conditional", "vector"])
def test_an_unbroken_autoregression_answers_as_the_kalman_filter_does(law):
    y = rng(1).normal(size=law.event_shape)
    y[[5, 6, 7, 12, 13]] = np.nan
    unbroken = law.laid_out(14, law.starts, unbroken=True)

    def answers(law):
        predicted = [
            jax.numpy.where(jax.numpy.isnan(law.residual_bounds(y)[0]), 0, x) for x in law.predicted_moments(y)
        ]
        return law.smooth(y), law.one_step(y), law.residual_bounds(y), law.fitted_moments(y), predicted

    found, expected = (jax.tree.leaves(jax.jit(functools.partial(answers, own))()) for own in (unbroken, law))
    for pair in zip(found, expected, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-9)
    drawn = jax.jit(jax.vmap(lambda key: unbroken.impute(key, y)))(jax.random.split(jax.random.key(0), 20_000))
    mean, variance = unbroken.fitted_moments(y)
    assert (np.abs(drawn.mean(0) - mean) <= 0.04 * np.sqrt(variance) + 1e-9).all()
    np.testing.assert_allclose(drawn.var(0), variance, rtol=0.05, atol=1e-9)


@pytest.mark.slow
@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("gaps", [[], [5]], ids=["unbroken", "gap among the last lags"])
def test_a_switching_autoregression_continues_with_the_law_that_its_likelihood_implies(gaps):
    """Two sequences, whose next two values are held against a grid of their joint density."""
    chain, starts = ([0.3, 0.7], [[0.8, 0.2], [0.3, 0.7]]), np.arange(18) % 9 == 0
    equation = [[0.6, -0.3], [0.1, 0.5]], [0.0, 0.0], [0.5, 1.0]
    law = SwitchingAutoregressive(*chain, *equation, length=18, mean=[-1.0, 2.0], starts=starts)
    y, rows = rng(0).normal(size=18), np.array([7, 8, 16, 17])
    y[[*gaps, *rows]] = np.nan
    paths = jax.jit(lambda key, rows: law.continuation(y, rows).sample(key, (200_000,)))(jax.random.key(0), rows)
    grid = np.array(list(itertools.product(np.linspace(-7, 8, 51), repeat=2)))
    filled = np.tile(y, (len(grid), 1))
    filled[:, rows] = np.tile(grid, 2)
    terms = jax.jit(lambda filled: jax.lax.map(law.one_step, filled))(filled)
    for own in (slice(2), slice(2, 4)):
        weights = np.exp(terms[:, rows[own]].sum(1))
        np.testing.assert_allclose(paths[:, own].mean(0), np.average(grid, 0, weights), atol=0.015)
        np.testing.assert_allclose(np.cov(paths[:, own].T), np.cov(grid.T, aweights=weights, ddof=0), atol=0.03)


@pytest.mark.slow
def test_a_switching_autoregression_is_fitted_and_forecast_past_missing_last_values():
    y = rng(0).normal(size=30)
    y[-2:] = np.nan
    fixed = {"transition": [[0.9, 0.1], [0.2, 0.8]], "mean": [-1.0, 1.0], "coefficients": [0.5], "noise_sd": 0.7}
    result = fit(zoo.SwitchingAR(2, 1), y, fixed=fixed)
    columns, fitted = ["mean", "sd", "lower", "upper"], result.fitted()
    from_earlier = result.forecast(3, y[:-2]).droplevel(1, axis=1)[columns]
    np.testing.assert_allclose(result.forecast(1)[columns], from_earlier.iloc[2:], atol=0.08)
    np.testing.assert_allclose(fitted.iloc[-2:], from_earlier.iloc[:2], atol=0.08)
    level = result.smooth().to_numpy() @ fixed["mean"]
    np.testing.assert_allclose(fitted["mean"][1:-2], level[1:-2] + 0.5 * (y - level)[:-3], atol=0.04)
