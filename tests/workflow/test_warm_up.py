"""The sampler's map, the kinds of transition that warm-up chooses, and the tails that each then gives."""

import functools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import seqppl
from seqppl import zoo
from seqppl.infer.mcmc.transport import Sample, Transport, Warp, refitted
from seqppl.infer.optimise.modes import Metric

fit = functools.partial(seqppl.fit, progress=False)


def assert_uniform(ranks, effective):
    """Of draws under their exact distribution function: the tails and the middle, each to 4 standard errors."""
    for share in 0.01, 0.1, 0.5:
        error = np.sqrt(share * (1 - share) / effective)
        assert_allclose([np.mean(ranks < share), np.mean(ranks > 1 - share)], share, atol=4 * error)


def gradients_per_draw(result):
    return result.estimate.sample_stats["n_steps"].mean()


@settings(deadline=None, derandomize=True, max_examples=20)
@given(st.integers(1, 4), st.booleans(), st.integers(0, 1000))
def test_the_map_carries_points_densities_and_gradients_there_and_back(size, dense, seed):
    rng = np.random.default_rng(seed)
    factor = np.eye(size) + 0.2 * rng.normal(size=(size, size)) if dense else rng.lognormal(size=size)
    warp = Warp(rng.uniform(-0.9, 0.9, size), rng.normal(size=size), rng.lognormal(size=size))
    transport, z = Transport(Metric(rng.normal(size=size), factor), warp), rng.normal(size=size)

    def in_sampler(z):
        return transport.to_sampler(Sample(z, -np.cosh(z).sum(), -np.sinh(z)))

    u, potential, gradient = in_sampler(z)
    for back, start in zip(
        transport.from_sampler(u, potential, gradient), (z, -np.cosh(z).sum(), -np.sinh(z)), strict=True
    ):
        assert_allclose(back, start, rtol=1e-9, atol=1e-9)
    step = 1e-5 * rng.normal(size=size)
    ahead, behind = in_sampler(z + step), in_sampler(z - step)
    assert ahead[1] - behind[1] == pytest.approx(gradient @ (ahead[0] - behind[0]), rel=1e-5, abs=1e-12)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_few_draws_straighten_the_logarithms_of_small_counts_in_any_units(unit):
    shape, side = np.array([1, 1, 2, 5, 30.0]), unit * np.array([1, -1, 1, -1, 1])

    def sample(*counts):
        z = np.log(np.random.default_rng(counts).gamma(shape, size=(*counts, 5)))
        return Sample(z * side, (shape * z - np.exp(z)).sum(-1), (shape - np.exp(z)) / side)

    def unevenness(transport):
        u, potential, _ = transport.to_sampler(sample(4000))
        return np.std(potential - (u**2).sum(1) / 2)

    laplace = Transport(Metric(np.log(shape) * side, unit * shape**-0.5), Warp.none(5))
    assert unevenness(refitted(laplace, sample(4, 25))[0]) < 0.25 < 2 < unevenness(laplace)


def test_a_narrow_ridge_is_learnt_and_not_bent():
    rng, covariance = np.random.default_rng(0), np.array([[1, 0.9999], [0.9999, 1]])
    transport, root = Transport(Metric(np.zeros(2), np.eye(2)), Warp.none(2)), np.linalg.cholesky(covariance)
    for _ in range(4):
        z = 3 + rng.normal(size=(4, 25, 2)) @ root.T
        transport, change = refitted(transport, Sample(z, None, (3 - z) @ np.linalg.inv(covariance)))
    assert change < 1.1 and not transport.warp.skew.any()
    assert_allclose(np.linalg.svd(np.linalg.solve(root, transport.metric.factor))[1], 1, atol=0.03)
    assert_allclose(transport.metric.centre, 3, atol=0.02)


@pytest.mark.filterwarnings("ignore::seqppl.FitWarning")
def test_warm_up_ends_by_itself_unless_it_is_set_and_a_second_try_keeps_the_draws(monkeypatch):
    run = functools.partial(fit, zoo.AR(1, start="conditional"), np.random.default_rng(0).normal(size=40), draws=60)
    assert [run(warmup=steps).diagnostics["warmup"] for steps in (0, 7, 60, 333)] == [0, 7, 60, 333]
    assert run(target_accept=0.8).diagnostics["share_by_nuts"] == 1
    first, verdicts = run(), iter([True, False])
    assert 50 <= first.diagnostics["warmup"] <= 250
    monkeypatch.setattr(seqppl.results.diagnostics, "more_care_would_help", lambda *_: next(verdicts))
    second = run()
    assert second.diagnostics == first.diagnostics | {"thinning": 2}
    assert_array_equal(second.posterior["noise_sd"][:, :30], first.posterior["noise_sd"][:, 1::2])


@pytest.mark.slow
def test_many_skewed_parameters_take_quarter_turns_and_keep_their_tails():
    def model(y):
        rate = numpyro.sample("rate", dist.Exponential(jnp.ones(len(y))).to_event(1))
        numpyro.sample("y", dist.Poisson(rate).to_event(1), obs=y)

    counts = np.arange(120) % 4
    result = fit(model, counts)
    assert not result.problems and result.diagnostics["share_by_nuts"] < 0.1 and gradients_per_draw(result) < 4
    ranks = stats.gamma.cdf(result.posterior["rate"], counts + 1, scale=0.5)
    for count in range(4):
        assert_uniform(ranks[..., counts == count], 30 * 1200)


@pytest.mark.slow
def test_a_long_series_takes_jumps_and_keeps_its_tails(tmp_path):
    def model(y):
        mean = numpyro.sample("mean", dist.Normal(0, 1e4))
        precision = numpyro.sample("precision", dist.Exponential(1.0))
        # A skewed parameter, so that the proposal is not exact.
        numpyro.sample("rate", dist.Gamma(12.0, 1.0))
        numpyro.sample("y", dist.Normal(mean, precision**-0.5).expand([len(y)]).to_event(1), obs=y)

    y = np.random.default_rng(0).normal(5, 2, 5000)
    result = fit(model, y, draws=5000, checkpoint=tmp_path / "run.npz")
    assert not result.problems and result.diagnostics["warmup"] <= 100 and gradients_per_draw(result) < 1.2
    shape, rate = (len(y) + 1) / 2, 1 + len(y) * y.var() / 2
    mean = stats.t(2 * shape, y.mean(), np.sqrt(rate / shape / len(y)))
    for name, law in {"mean": mean, "precision": stats.gamma(shape, scale=1 / rate), "rate": stats.gamma(12)}.items():
        assert_uniform(law.cdf(result.posterior[name]), 8000)
    assert fit(model, y, draws=5000, checkpoint=tmp_path / "run.npz").posterior.identical(result.posterior)


@pytest.mark.slow
def test_a_scale_near_zero_in_a_centred_hierarchy_has_the_posterior_that_quadrature_gives():
    def model(y):
        sd = numpyro.sample("sd", dist.Gamma(2.0, 2.0))
        effect = numpyro.sample("effect", dist.Normal(0, sd).expand([len(y)]).to_event(1))
        numpyro.sample("y", dist.Normal(effect, 1).to_event(1), obs=y)

    y, grid = np.array([0.3, -1.2, 0.8, 1.5, -0.4, 0.1]), np.linspace(1e-4, 6, 6000)
    log_density = stats.gamma.logpdf(grid, 2, scale=0.5) + stats.norm.logpdf(y[:, None], 0, np.hypot(1, grid)).sum(0)
    result = fit(model, y, draws=4000)
    assert not result.problems
    effective = result.summary().loc["sd", ["ess_bulk", "ess_tail"]].min()
    assert_uniform(np.interp(result.posterior["sd"], grid, special.softmax(log_density).cumsum()), effective)
