"""The dynamic factor model, against one large normal vector."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import seqppl
from seqppl import zoo
from seqppl.kernels.vector_autoregression import companion, stationary_coefficients
from seqppl.reference.factors import factor_log_likelihood, factor_moments
from seqppl.zoo.estimation.factors import unconstrained
from seqppl.zoo.priors.loadings import AnchoredLoadings

LAGS = np.array([[[0.6, 0.2], [-0.1, 0.3]], [[0.1, 0.0], [0.2, -0.2]]])


def simulate(rows, columns, coefficients, seed=0):
    """The first column hardly loads, and the columns begin and end at different times."""
    rng = np.random.default_rng(seed)
    order, size, _ = coefficients.shape
    factors = rng.normal(size=(rows + 50, size))
    for t in range(order, len(factors)):
        factors[t] += sum(lag @ factors[t - 1 - i] for i, lag in enumerate(coefficients))
    loadings, unit = rng.normal(size=(columns, size)), 10.0 ** rng.integers(-2, 3, columns)
    loadings[0] *= 0.01
    truth = {"mean": 5 * unit, "loadings": loadings * unit[:, None], "coefficients": coefficients}
    truth["noise_sd"] = rng.uniform(0.5, 1, columns) * unit
    y = truth["mean"] + factors[50:] @ truth["loadings"].T + rng.normal(0, truth["noise_sd"], (rows, columns))
    time = np.arange(rows)[:, None]
    y[(time < rng.integers(rows // 5, size=columns)) | (time >= rows - rng.integers(4, size=columns))] = np.nan
    return y, truth


@pytest.mark.slow
def test_the_map_reaches_stationary_processes_and_only_those(float64):
    forward = jax.jit(stationary_coefficients)
    for free in np.random.default_rng(0).normal(size=(10, 3, 2, 2)):
        coefficients = np.asarray(forward(free))
        assert np.abs(np.linalg.eigvals(companion(coefficients))).max() < 1
        np.testing.assert_allclose(unconstrained(coefficients), free, atol=1e-6)
    assert np.isnan(unconstrained(np.ones((1, 2, 2)))).all()


@pytest.mark.slow
def test_the_loadings_prior_is_a_density_that_its_draws_follow(float64):
    prior, grid = AnchoredLoadings(2, 2), np.sinh(np.linspace(-3.4, 3.4, 121))
    points = np.stack(np.meshgrid(grid, np.sinh(3 * np.linspace(-2, 2, 121)) / 4, grid, indexing="ij"), -1)
    density = np.exp(jax.jit(prior.log_prob)(points))
    plane = integrate.simpson(density, x=points[0, :, 0, 1], axis=1)
    assert integrate.simpson(integrate.simpson(plane, x=grid), x=grid) == pytest.approx(1, abs=2e-3)
    drawn = np.asarray(jax.jit(lambda key: prior.sample(key, (4000,)))(jax.random.key(0)))
    for axis, entry in ((1, 0), (0, 2)):
        cdf = integrate.cumulative_simpson(integrate.simpson(plane, x=grid, axis=axis), x=grid, initial=0)
        assert stats.kstest(drawn[:, entry], lambda x, cdf=cdf: np.interp(x, grid, cdf)).pvalue > 1e-3


@pytest.mark.slow
def test_likelihood_and_filled_edges_are_those_of_the_dense_normal():
    y, truth = simulate(30, 5, LAGS)
    fit = seqppl.fit(zoo.DynamicFactor(2, 2), y, fixed=truth)
    assert fit.log_likelihood == pytest.approx(factor_log_likelihood(y, **truth), abs=1e-7)
    mean, cov = factor_moments(**truth, length=30)
    gap = np.isnan(y.ravel())
    weights = np.linalg.solve(cov[~gap][:, ~gap], cov[~gap][:, gap])
    filled = fit.fitted()
    expected = mean[gap] + (y.ravel() - mean)[~gap] @ weights
    np.testing.assert_allclose(filled["mean"].to_numpy().ravel()[gap], expected, rtol=1e-7)
    spread = np.sqrt(np.diag(cov[gap][:, gap] - cov[gap][:, ~gap] @ weights))
    np.testing.assert_allclose(filled["sd"].to_numpy().ravel()[gap], spread, rtol=1e-7)
    assert fit.smooth()["mean"].shape == (30, 2)


@pytest.mark.slow
def test_chains_agree_when_the_first_column_hardly_loads():
    y, truth = simulate(150, 8, LAGS[:1], seed=1)
    fit = seqppl.fit(zoo.DynamicFactor(2), y, progress=False)
    assert not fit.problems and "anchored to" in fit.notes[0]
    # This does not depend on the rotation.
    loadings = fit.posterior["loadings"].values.reshape(-1, 8, 2)
    shared = loadings @ loadings.mT
    assert (np.abs(shared.mean(0) - truth["loadings"] @ truth["loadings"].T) < 4 * shared.std(0)).all()


@pytest.mark.study
def test_hundreds_of_columns_keep_the_scale_of_the_factors():
    y, truth = simulate(100, 200, LAGS[:1], seed=2)
    fit = seqppl.fit(zoo.DynamicFactor(2), y, progress=False)
    assert not fit.problems
    ours, true = (np.linalg.svd(one["loadings"] / truth["mean"][:, None])[1] for one in (fit.params, truth))
    np.testing.assert_allclose(ours, true, rtol=0.25)


def test_starts_and_anchors_do_not_depend_on_units_or_on_the_order_of_the_columns():
    y = pd.DataFrame(simulate(80, 6, LAGS[:1])[0], columns=list("abcdef"))
    remarks = []
    for table in (y, (y * [1e6, 1, 1e-6, 1, 1e3, 1] + 50).iloc[:, ::-1]):
        model = zoo.DynamicFactor(2).prepared(table)
        data = model.read(table)
        remarks += model.remarks(data)
        sites = model.as_sites(model.guess(data, np.random.default_rng(0)))
        assert np.isfinite(sites["_loadings"]).all() and np.isfinite(sites["_dynamics"]).all()
    assert remarks[0] == remarks[1] and "'a'" not in remarks[0]


def test_bad_input_is_refused():
    y = simulate(40, 3, LAGS[:1])[0]
    with pytest.raises(ValueError, match="more factors than columns"):
        seqppl.fit(zoo.DynamicFactor(4), y)
    with pytest.raises(ValueError, match="not those of a stationary process"):
        seqppl.fit(zoo.DynamicFactor(1), y, fixed={"coefficients": 1.0})
    with pytest.raises(ValueError, match="at least two values"):
        seqppl.fit(zoo.DynamicFactor(1), np.column_stack([y, np.where(np.arange(40) == 5, 1, np.nan)]))
    for settings in ((0,), (1, 0), (1.5,), (10**9,), (30, 10)):
        with pytest.raises(ValueError, match=r"factors|order"):
            zoo.DynamicFactor(*settings)
