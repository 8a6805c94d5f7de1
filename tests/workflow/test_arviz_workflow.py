"""ArviZ's predictive and prior checks, on either generation of it."""

import pickle

import arviz as az
import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import simulators
import xarray as xr
from distributions.arch import ARCH
from scipy import stats

import seqppl
from seqppl import zoo
from seqppl.density.preparation import build_target
from seqppl.distributions import Autoregressive
from seqppl.fitting import as_model
from seqppl.infer.estimate import Estimate
from seqppl.results import Fit, arviz_groups, pointwise

OLD = az.__version__.startswith("0.")
SHAPE = (2, 300)
SHORT = {"chains": 2, "warmup": 200, "draws": 300, "starts": 2, "progress": False}
pytestmark = pytest.mark.filterwarnings(
    "ignore::seqppl.FitWarning", "ignore::FutureWarning", "ignore::DeprecationWarning", "ignore::UserWarning"
)


def near(model, y, **values):
    """A fit whose draws lie close to these values, without the cost of sampling."""
    model, rng = as_model(model), np.random.default_rng(0)
    data = model.read(y)
    with jax.enable_x64(True):
        model = model.prepared(data)
        target, info = build_target(model, data)
    draws = {name: np.multiply(own, rng.normal(1, 0.02, SHAPE + np.shape(own))) for name, own in values.items()}
    draws |= {name: draws[name] / draws[name].sum(-1, keepdims=True) for name in {"transition", "initial"} & {*draws}}
    return Fit(model, data, "nuts", Estimate(draws), target.program, info)


def pit(data, name="y"):
    return np.asarray(az.loo_pit(data, y=name) if OLD else az.loo_pit(data, var_names=name)[name])


def uniformity(values):
    return stats.kstest(values, "uniform").pvalue


def memory(y):
    phi, sd = numpyro.sample("phi", dist.Uniform(-1, 1)), numpyro.sample("sd", dist.HalfNormal(3.0))
    numpyro.sample("y", Autoregressive(phi[None], 0.0, sd, length=len(y), start="conditional"), obs=y)


@pytest.fixture(scope="module")
def series():
    return simulators.autoregression(np.random.default_rng(0), 30)


@pytest.fixture(scope="module")
def small(series):
    return near(memory, series, phi=0.6, sd=1.2)


def test_predictions_are_the_law_that_the_log_likelihood_scores(small, series):
    data = small.to_arviz()
    assert not data["posterior_predictive"]["y"].variable._in_memory
    phi, sd = (small.posterior[name].values[..., None] for name in ("phi", "sd"))
    # Between two neighbours, an AR(1) is a bridge.
    mean, spread = phi * (series[:-2] + series[2:]) / (1 + phi**2), sd / np.sqrt(1 + phi**2)
    np.testing.assert_allclose(data["log_likelihood"]["y"][..., :-1], stats.norm.logpdf(series[1:-1], mean, spread))
    drawn = data["posterior_predictive"]["y"].values
    assert uniformity(stats.norm.cdf(drawn[..., :-1], mean, spread).ravel()) > 0.001
    part = small.to_arviz()["posterior_predictive"]["y"].isel(chain=1, draw=[7, 3], time=slice(2, 5))
    np.testing.assert_array_equal(part, drawn[1, [7, 3], 2:5])


@pytest.mark.slow
@pytest.mark.parametrize("by", ["step", "sequence"])
def test_the_terms_for_power_scaling_are_the_prior_and_the_whole_likelihood(small, series, by):
    data = small.to_arviz(by=by)
    phi, sd = (small.posterior[name].values for name in ("phi", "sd"))
    whole = stats.norm.logpdf(series[1:], phi[..., None] * series[:-1], sd[..., None]).sum(-1)
    np.testing.assert_allclose(data["log_likelihood"]["y"].values.sum(-1), whole)
    np.testing.assert_allclose(data["log_prior"]["sd"], stats.halfnorm.logpdf(sd, scale=3))
    assert uniformity(stats.halfnorm.cdf(data["prior"]["sd"].values.ravel(), scale=3)) > 0.001
    drawn = data["posterior_predictive"]["y"].values
    errors = drawn - phi[..., None] * series[:-1] if by == "step" else drawn[..., 1:] - phi[..., None] * drawn[..., :-1]
    assert uniformity(stats.norm.cdf(errors / sd[..., None]).ravel()) > 0.001
    # Each prior prediction belongs to the prior draw of the same number.
    phi, sd, drawn = (
        data[group][name].values[0] for group, name in (("prior", "phi"), ("prior", "sd"), ("prior_predictive", "y"))
    )
    assert uniformity(stats.norm.cdf((drawn[:, 1:] - phi[:, None] * drawn[:, :-1]) / sd[:, None]).ravel()) > 0.001


@pytest.mark.slow
def test_a_distribution_that_only_scores_has_each_step_imputed(series, monkeypatch):
    class Scoring(Autoregressive):
        def provides(self, query):
            return query != "sample_left_out" and super().provides(query)

    def model(y):
        numpyro.sample("y", Scoring([0.6], 0.0, numpyro.sample("sd", dist.HalfNormal(3.0)), length=len(y)), obs=y)

    fit = near(model, series, sd=1.2)
    mean, spread = 0.6 * (series[:-2] + series[2:]) / 1.36, fit.posterior["sd"].values[..., None] / np.sqrt(1.36)
    drawn = fit.to_arviz()["posterior_predictive"]["y"].values[..., 1:-1]
    assert uniformity(stats.norm.cdf(drawn, mean, spread).ravel()) > 0.001
    monkeypatch.setattr(arviz_groups, "MAX_IMPUTING", 100_000)
    assert "posterior_predictive" not in fit.to_arviz()
    with pytest.raises(seqppl.UnsupportedQuery, match="pass draws=111"):
        fit.to_arviz(predictive=True)
    assert fit.to_arviz(draws=100)["posterior_predictive"]["y"].shape == (2, 50, 30)


@pytest.fixture(scope="module")
def levels():
    rng = np.random.default_rng(1)
    noise = {"true": rng.normal(size=500), "wrong": rng.standard_t(1.5, 500)}
    walk = rng.normal(0, 0.7, 500).cumsum()
    return {name: seqppl.fit(zoo.Structural(), walk + own, **SHORT) for name, own in noise.items()}


@pytest.mark.slow
def test_loo_pit_is_uniform_under_the_true_model_alone(levels):
    fit = levels["true"]
    assert uniformity(pit(fit.to_arviz())) > 0.05
    assert uniformity(pit(levels["wrong"].to_arviz())) < 1e-4
    # Neither fresh series nor noise about the smoothed level would do as predictions.
    fresh = fit.simulate(600).values.reshape(*SHAPE, -1)
    noise = fit.posterior["observation_sd"].values[..., None] * np.random.default_rng(0).normal(size=fresh.shape)
    for draws in (fresh, fit.sample_states(600).values.reshape(fresh.shape) + noise):
        groups = fit.groups()
        groups["posterior_predictive"] = groups["log_likelihood"].copy(data={"y": draws})
        assert uniformity(pit(pointwise.arviz_adapter.package(groups))) < 0.01


@pytest.mark.slow
def test_arviz_draws_its_checks(levels):
    plt.close("all")
    data, whole = (levels["true"].to_arviz(by=by) for by in ("point", "sequence"))
    if OLD:
        az.plot_ppc(data, num_pp_samples=5), az.plot_ppc(data, group="prior", num_pp_samples=5)
        az.plot_loo_pit(data, y="y"), az.plot_dist_comparison(data)
        prior, likelihood = (az.psens(whole, component=name).to_dataarray() for name in ("prior", "likelihood"))
    else:
        az.plot_ppc_dist(data, num_samples=5), az.plot_ppc_dist(data, group="prior_predictive", num_samples=5)
        az.plot_loo_pit(data), az.plot_prior_posterior(data)
        prior, likelihood = (az.psense_summary(whole)[name] for name in ("prior", "likelihood"))
    assert [len(plt.figure(number).axes) > 0 for number in plt.get_fignums()] == [True] * 4
    plt.close("all")
    assert prior.max() < 0.05 < likelihood.min()


@pytest.mark.slow
@pytest.mark.parametrize("held", [pointwise.MAX_HELD, 1000])
def test_a_panel_of_several_columns_with_gaps(held, monkeypatch, tmp_path):
    monkeypatch.setattr(pointwise, "MAX_HELD", held)
    rng, mean, sd = np.random.default_rng(2), np.array([[1.0, 100], [4, 110]]), np.array([[1.0, 5], [1, 5]])
    states = np.cumsum(rng.random(300) < 0.1) % 2
    table = pd.DataFrame(rng.normal(mean[states], sd[states]), columns=["y", "km/h"])
    table.iloc[[3, 50], 0] = table.iloc[7] = np.nan
    chain = {"transition": [[0.9, 0.1], [0.1, 0.9]], "initial": [0.5, 0.5]}
    fit = near(zoo.HMM(2, covariance="diagonal"), {"a": table[:100], "b": table[100:]}, mean=mean, sd=sd, **chain)
    data = fit.to_arviz()
    assert {name: own.size for name, own in data["observed_data"].items()} == {"y": 297, "km|h": 299}
    assert min(uniformity(pit(data, name)) for name in ("y", "km|h")) > 0.01
    assert str(az.loo(data)) == str(az.loo(pointwise.arviz_adapter.package(fit.groups())))
    assert fit.to_arviz(by="sequence")["log_likelihood"]["sequence"].values.tolist() == ["a", "b"]
    few = fit.to_arviz(draws=20, predictive=False)
    few.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    for copied in (az.from_netcdf(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(few))):
        xr.testing.assert_allclose(copied["prior"]["mean"], few["prior"]["mean"])


@pytest.mark.slow
def test_a_model_without_states_is_checked_step_by_step():
    def arch(y):
        omega, alpha = numpyro.sample("omega", dist.HalfNormal(1.0)), numpyro.sample("alpha", dist.Uniform(0, 1))
        numpyro.sample("y", ARCH(omega, alpha, length=len(y)), obs=y)

    y = np.asarray(ARCH(0.5, 0.6, length=200).sample(jax.random.key(0)), float)
    fit = near(arch, y, omega=0.5, alpha=0.6)
    assert "log_likelihood" not in fit.to_arviz()
    assert fit.to_arviz()["posterior_predictive"]["y"].attrs["draws"] == "whole simulated sequences"
    assert uniformity(pit(fit.to_arviz(by="step"))) > 0.05
    assert uniformity(pit(near(arch, y, omega=4.0, alpha=0.1).to_arviz(by="step"))) < 1e-4


def test_an_improper_prior_has_no_draws(series):
    def flat(y):
        mean = numpyro.sample("mean", dist.ImproperUniform(dist.constraints.real, (), ()))
        numpyro.sample("y", dist.Normal(mean, 1), obs=y)

    fit = near(flat, series, mean=0.5)
    assert "prior" not in fit.to_arviz()
    terms = fit.to_arviz(by="sequence")["log_likelihood"]["y"][..., 0]
    np.testing.assert_allclose(terms, stats.norm.logpdf(series, fit.posterior["mean"].values[..., None]).sum(-1))
    with pytest.raises(ValueError, match="by must be one of"):
        fit.to_arviz(by="row")
