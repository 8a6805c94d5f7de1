"""Published point estimates, through the public interface, at the tolerances stated with them."""

import functools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from support import check, published, reference_table

import seqppl
from seqppl import zoo
from seqppl.distributions import HiddenMarkov, LinearGaussian, stationary

fit = functools.partial(seqppl.fit, progress=False)
two_or_three_states = pytest.mark.parametrize(
    "states", [pytest.param(2, marks=pytest.mark.study), pytest.param(3, marks=pytest.mark.slow)]
)


@pytest.mark.parametrize("rates", [[10, 30], [10, 20, 30]])
def test_earthquakes_by_em(rates):
    states = len(rates)
    start = {"rate": rates, "initial": 1 / states, "transition": 0.1 + (1 - 0.1 * states) * np.eye(states)}
    result = fit(
        zoo.HMM(states, "poisson", initial="free"),
        reference_table("earthquakes.csv"),
        method="em",
        init=start,
    )
    figures = {
        "loglik": result.log_likelihood,
        "loglik_after_0_1_2_em_steps": result.trace[:3],
        "rates": result.params["rate"],
    }
    check(f"earthquakes_poisson{states}_free", **figures, **result.params)


@two_or_three_states
def test_earthquakes_from_a_stationary_start(states):
    result = fit(zoo.HMM(states, "poisson"), reference_table("earthquakes.csv"), method="mle")
    ahead = result.forecast(10)["state"].loc[[2007, 2008, 2009, 2016]]
    figures = {
        "loglik": result.log_likelihood,
        "rates": result.params["rate"],
        "state_probabilities_2007_2008_2009_2016": ahead,
    }
    check(f"earthquakes_poisson{states}_stationary", **figures, **result.params)


def test_the_nile_and_its_residuals():
    result = fit(zoo.Structural(), reference_table("nile.csv"), method="mle")
    tests = result.residual_tests(lags=9)["statistic"]
    variances = {
        "obs_variance": result.params["observation_sd"] ** 2,
        "level_variance": result.params["level_sd"] ** 2,
    }
    check("nile_local_level", **variances, ljung_box_9=tests["ljung_box"], **tests)
    assert result.log_likelihood == pytest.approx(
        published("nile_local_level")["peer_values"]["loglik_given_first_observation"], abs=1e-5
    )


def test_sunspots():
    sunspots = reference_table("sunspots.csv")
    check("sunspots_ar4_yule_walker", ar=fit(zoo.AR(4), sunspots, method="yule_walker").params["coefficients"])
    for method in ("least_squares", "mle"):
        result = fit(zoo.AR(9, "conditional"), sunspots, method=method)
        check(
            "sunspots_ar9_ols",
            ar=result.params["coefficients"],
            intercept=result.params["intercept"],
            loglik=result.log_likelihood,
        )


def test_alofi():
    result = fit(zoo.Markov(), reference_table("alofi_rain.csv"), column="state", method="mle")
    check(
        "alofi_markov_chain",
        counts=result.model.counts(result.data)[1],
        loglik=result.log_likelihood,
        **result.params,
    )


class Rounded(dist.Normal):
    """The mass that a normal law gives to the unit interval around a value."""

    def log_prob(self, value):
        # Folded into the lower tail, where the difference keeps its digits.
        near = self.loc - jnp.abs(value - self.loc)
        upper, lower = self.log_cdf(near + 0.5), self.log_cdf(near - 0.5)
        return upper + jnp.log(-jnp.expm1(lower - upper))


def whole_minutes(states, y):
    transition = numpyro.sample("transition", dist.Dirichlet(jnp.ones((states, states))).to_event(1))
    means = numpyro.sample("means", dist.Normal(jnp.full(states, 70), 20).to_event(1))
    sds = numpyro.sample("sds", dist.HalfNormal(jnp.full(states, 15)).to_event(1))
    initial = numpyro.deterministic("initial", stationary(transition))
    numpyro.sample("y", HiddenMarkov(initial, transition, Rounded(means, sds), length=len(y)), obs=y)


@two_or_three_states
def test_the_geyser(states):
    result = fit(
        functools.partial(whole_minutes, states),
        reference_table("geyser.csv"),
        column="waiting",
        method="mle",
    )
    check(f"geyser_waiting_normal{states}", loglik=result.log_likelihood, **result.params)


@pytest.mark.study
@pytest.mark.parametrize("method", ["mle", "em"])
@pytest.mark.parametrize("initial", ["stationary", "free"])
@pytest.mark.parametrize("name", ["earthquakes", "geyser"])
def test_the_best_known_optimum_on_twenty_seeds(name, initial, method):
    if name == "earthquakes":
        model, data = zoo.HMM(3, "poisson", initial=initial), reference_table("earthquakes.csv")
        best = published(f"earthquakes_poisson3_{initial}")["figures"]["loglik"]
    else:
        model, data = zoo.HMM(3, initial=initial), reference_table("geyser.csv")["waiting"]
        peer = "normal_density_stationary" if initial == "stationary" else "normal_density_free_initial"
        best = published("geyser_waiting_normal3")["peer_values"][peer]["loglik"]
    found = [fit(model, data, method=method, seed=seed).log_likelihood for seed in range(20)]
    np.testing.assert_allclose(found, best, atol=1e-3, rtol=0)


@pytest.mark.slow
def test_the_volatility_quasi_likelihood():
    def model(y):
        mu = numpyro.sample("mu", dist.Normal(-10, 3))
        phi = numpyro.sample("phi", dist.Uniform(-1, 1))
        variance = numpyro.sample("state_variance", dist.HalfNormal(1))
        one = jnp.eye(1)
        matrices = (variance / (1 - phi**2) * one, phi * one, variance * one, one, np.pi**2 / 2 * one)
        law = LinearGaussian(jnp.zeros(1), *matrices, length=len(y), observation_offset=mu[None] - 1.27)
        numpyro.sample("y", law, obs=y[:, None])

    returns = reference_table("gbp_usd.csv")["return_pct"].dropna() / 100
    result = fit(model, np.log((returns - returns.mean()) ** 2), method="mle")
    check("gbp_usd_sv_quasi_likelihood", loglik=result.log_likelihood, **result.params)


def elk(states, **options):
    emission = {"step_km": "zero_inflated_gamma", "angle_rad": "von_mises"}
    model = zoo.HMM(states, emission, initial="free", transition="~ scale(dist_water_m)")
    return fit(model, reference_table("elk.csv"), id="id", time="t", method="mle", **options)


@pytest.mark.study
def test_elk_in_two_states():
    result = elk(2, starts=10)
    values, moves = result.params, ([0, 1], [1, 0])
    check(
        "elk_hmm2_covariate",
        loglik=result.log_likelihood,
        step_mean=values["step_km_mean"],
        step_sd=values["step_km_sd"],
        zero_mass=values["step_km_zero_mass"],
        angle_mean=values["angle_rad_mean"],
        angle_concentration=values["angle_rad_concentration"],
        logit_intercept=np.log(values["transition"][moves] / np.diag(values["transition"])),
        logit_slope=values["transition_effect"][moves][:, 0],
        initial=values["initial"],
    )


@pytest.mark.study
def test_elk_in_three_states():
    # The published fit is a local maximum. The search finds it, and also a higher one.
    result = elk(3)
    aics = result.aic + 2 * (result.log_likelihood - result.modes.loc["objective"])
    check(
        "elk_hmm3_covariate",
        aic=aics[(aics - published("elk_hmm3_covariate")["figures"]["aic"]).abs().idxmin()],
    )


@pytest.mark.slow
def test_hamilton():
    result = fit(zoo.SwitchingAR(2, 4), reference_table("hamilton_gnp.csv"), method="mle")
    values = result.params
    check(
        "hamilton_msar4",
        loglik=result.log_likelihood,
        means=values["mean"],
        ar=values["coefficients"],
        log_sigma=np.log(values["noise_sd"]),
        p_low_to_low=values["transition"][0, 0],
        p_high_to_low=values["transition"][1, 0],
    )
    paths = published("hamilton_msar4")["reference_paths"]
    expected = reference_table(paths["file"])
    np.testing.assert_allclose(result.filter()[1].iloc[4:], expected["filtered_high"], atol=paths["tolerance"], rtol=0)
    np.testing.assert_allclose(result.smooth()[1].iloc[4:], expected["smoothed_high"], atol=paths["tolerance"], rtol=0)


@pytest.mark.parametrize(("name", "seasonal"), [("uk_drivers_local_level", None), ("uk_drivers_level_seasonal", 12)])
@pytest.mark.slow
def test_uk_drivers(name, seasonal):
    drivers = np.log(reference_table("uk_drivers.csv").set_index("month")["drivers_ksi"])
    result = fit(zoo.Structural(seasonal=seasonal), drivers, method="mle")
    variances = {
        "obs_variance": result.params["observation_sd"] ** 2,
        "level_variance": result.params["level_sd"] ** 2,
    }
    check(name, **variances, smoothed_level_first=result.smooth().iloc[0, 0])
