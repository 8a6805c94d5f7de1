"""Published posteriors, and posteriors that must come out clean with every default."""

import functools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.distributions import constraints
from support import check, published, reference_table

import seqppl
from seqppl import zoo
from seqppl.distributions import Autoregressive, HiddenMarkov

fit = functools.partial(seqppl.fit, progress=False)
pytestmark = pytest.mark.filterwarnings("error::seqppl.FitWarning")
UNIFORM = np.full(2, 0.5)


def increasing(name, means):
    """Two positive values in increasing order, with unit normal priors."""
    values = numpyro.sample(name, dist.ImproperUniform(constraints.positive_ordered_vector, (), (2,)))
    numpyro.factor(f"{name}_prior", dist.Normal(jnp.array(means), 1).log_prob(values).sum())
    return values


def ar_k(y):
    alpha = numpyro.sample("alpha", dist.Normal(0, 10))
    beta = numpyro.sample("beta", dist.Normal(jnp.zeros(5), 10).to_event(1))
    sigma = numpyro.sample("sigma", dist.HalfCauchy(2.5))
    numpyro.sample("y", Autoregressive(beta, alpha, sigma, length=len(y), start="conditional"), obs=y)


def hmm_example(y):
    theta = numpyro.sample("theta", dist.Dirichlet(jnp.ones((2, 2))).to_event(1))
    emission = dist.Normal(increasing("mu", [3.0, 10.0]), 1)
    numpyro.sample("y", HiddenMarkov(UNIFORM, theta, emission, length=len(y)), obs=y)


def hmm_drive(y):
    theta = numpyro.sample("theta", dist.Dirichlet(jnp.array([[4.0, 2.0], [2.0, 4.0]])).to_event(1))
    rates = jnp.stack([increasing("phi", [0.0, 3.0]), increasing("lambda", [0.0, 3.0])], axis=1)
    numpyro.sample("y", HiddenMarkov(UNIFORM, theta, dist.Exponential(rates).to_event(1), length=len(y)), obs=y)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("posteriordb_arK", ar_k),
        ("posteriordb_hmm_example", hmm_example),
        ("posteriordb_hmm_drive_0", hmm_drive),
    ],
)
@pytest.mark.slow
def test_posteriordb(name, model):
    summary = fit(model, reference_table(published(name)["file"])).summary()
    check(name, posterior_mean=summary["mean"], posterior_sd=summary["sd"])


@pytest.mark.study
def test_earthquakes_on_ten_seeds():
    for seed in range(10):
        result = fit(zoo.HMM(3, "poisson"), reference_table("earthquakes.csv"), seed=seed)
        print(
            f"earthquakes, seed {seed}: r-hat {result.summary()['r_hat'].max():.4f}, rates "
            f"{result.params['rate'].round(2)}"
        )
        assert result.summary()["r_hat"].max() <= 1.01
        np.testing.assert_allclose(result.params["rate"], [13.2, 19.7, 29.6], atol=0.4)


@pytest.mark.slow
def test_the_nile_with_forty_values_blanked():
    volume = seqppl.datasets.load("nile")["volume"].astype(float)
    volume.iloc[np.r_[20:40, 60:80]] = np.nan
    result = fit(zoo.Structural(), volume)
    least = result.summary()[["ess_bulk", "ess_tail"]].min(axis=None)
    print(f"Nile with gaps: least ESS {least:.0f}")
    assert least > 400
    assert not result.to_arviz().sample_stats["diverging"].any()
    spread = result.smooth()["sd"]
    assert spread[1900] > 1.5 * spread[1920]


@pytest.mark.study
@pytest.mark.parametrize("name", ["elk 2", "elk 3", "hamilton", "drivers", "seasonal drivers"])
def test_a_clean_posterior_with_defaults(name):
    elk = functools.partial(
        zoo.HMM,
        emission={"step_km": "zero_inflated_gamma", "angle_rad": "von_mises"},
        transition="~ scale(dist_water_m)",
    )
    tracks, drivers = (
        reference_table("elk.csv"),
        np.log(reference_table("uk_drivers.csv").set_index("month")["drivers_ksi"]),
    )
    model, data, options, entry, estimate = {
        "elk 2": (elk(2), tracks, {"id": "id"}, "step_km_mean[1]", 3.333),
        "elk 3": (elk(3), tracks, {"id": "id"}, "step_km_mean[2]", 4.840),
        "hamilton": (zoo.SwitchingAR(2, 4), reference_table("hamilton_gnp.csv"), {}, "mean[1]", 1.164),
        "drivers": (zoo.Structural(), drivers, {}, "level_sd", 0.011866**0.5),
        "seasonal drivers": (zoo.Structural(seasonal=12), drivers, {}, "level_sd", 0.000945723**0.5),
    }[name]
    summary = fit(model, data, **options).summary()
    print(f"{name}: r-hat {summary['r_hat'].max():.4f}, least bulk ESS {summary['ess_bulk'].min():.0f}")
    assert summary.loc[entry, "2.5%"] < estimate < summary.loc[entry, "97.5%"]


@pytest.mark.study
@pytest.mark.parametrize("method", ["pmmh", "nuts"])
def test_the_pound_has_its_published_volatility(method):
    case = published("gbp_usd_sv_posterior")
    returns = reference_table(case["file"])["return_pct"].dropna().to_numpy()
    sd_prior = dist.TransformedDistribution(dist.InverseGamma(2.5, 0.025), dist.transforms.PowerTransform(0.5))
    model = zoo.StochasticVolatility(priors={"log_variance": dist.Normal(0, 10**0.5), "log_variance_sd": sd_prior})
    draws = fit(model, returns - returns.mean(), method=method, fixed={"mean": 0}).posterior
    found = {
        "phi": draws["persistence"],
        "sigma": draws["log_variance_sd"],
        "beta": np.exp(draws["log_variance"] / 2),
    }
    check("gbp_usd_sv_posterior", **{name: value.mean() for name, value in found.items()})
