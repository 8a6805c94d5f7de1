"""Particle MCMC against the exact answer."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import simulators

import seqppl
from seqppl.distributions import HiddenMarkov, LinearGaussian, StateSpace, TimeVarying, stationary
from seqppl.distributions.state_space_base import SummedStateSpace


def noisy_autoregression(view, y):
    persistence = numpyro.sample("persistence", dist.Uniform(0, 1))
    level_sd = numpyro.sample("level_sd", dist.Gamma(4, 4))
    one = jnp.eye(1)
    law = LinearGaussian(jnp.zeros(1), one, persistence * one, level_sd**2 * one, one, one, length=len(y))
    numpyro.sample("y", view(law), obs=y[:, None])


exact, by_particles = (functools.partial(noisy_autoregression, view) for view in (lambda law: law, StateSpace.of))
RNG = np.random.default_rng(0)
Y = RNG.normal(simulators.autoregression(RNG, 50, (0.7,)))


@pytest.mark.filterwarnings("error::seqppl.FitWarning")
@pytest.mark.slow
def test_pmmh_is_the_default_and_agrees_with_exact_nuts():
    nuts, pmmh = (seqppl.fit(model, Y, progress=False) for model in (exact, by_particles))
    assert (nuts.method, pmmh.method) == ("nuts", "pmmh")
    assert 0.2 < pmmh.diagnostics["log_likelihood_variance"] < 2.5
    first, second = nuts.summary(), pmmh.summary()
    error = first["sd"] * np.sqrt(1 / first["ess_bulk"] + 1 / second["ess_bulk"])
    print(
        "PMMH less NUTS, in Monte Carlo errors:",
        ((second["mean"] - first["mean"]) / error).round(2).to_dict(),
    )
    assert (np.abs(first["mean"] - second["mean"]) < 4 * error).all()
    assert (np.abs(first["sd"] - second["sd"]) < 4 * error).all()
    np.testing.assert_allclose(pmmh.smooth()[["mean", "sd"]], nuts.smooth()[["mean", "sd"]], atol=0.06)
    with pytest.raises(ValueError, match="LOO would be invalid"):
        pmmh.to_arviz(log_likelihood=True)


@pytest.mark.study
@pytest.mark.filterwarnings("error::seqppl.FitWarning")
def test_nuts_over_the_path_agrees_with_pmmh_on_a_panel_with_gaps():
    rng = np.random.default_rng(1)
    panel = [np.where(rng.random(size) < 0.1, np.nan, simulators.volatile(rng, size)) for size in (50, 30)]
    model = seqppl.zoo.StochasticVolatility()
    first, second = (seqppl.fit(model, panel, method=method, progress=False).summary() for method in ("nuts", "pmmh"))
    error = first["sd"] * np.sqrt(1 / first["ess_bulk"] + 1 / second["ess_bulk"])
    assert (np.abs(first["mean"] - second["mean"]) < 4 * error).all()


def test_a_collapse_of_the_weights_is_reported_with_its_time():
    y = np.where(np.arange(50) == 17, 60.0, Y)
    with pytest.warns(seqppl.FitWarning, match=r"collapses at time 17 \(time step 17\)"):
        seqppl.fit(by_particles, y, progress=False, chains=2, warmup=60, draws=20, particles=128, thinning=1)


def test_integer_states_are_summed_as_the_forward_algorithm_does():
    rng = np.random.default_rng(2)
    initial, moves, mean = rng.dirichlet(np.ones(3)), rng.dirichlet(np.ones(3), (12, 3)), jnp.arange(3.0)
    y, starts = np.where(np.arange(12) % 5 == 3, np.nan, rng.normal(size=12)), np.arange(12) % 7 == 0
    hidden = HiddenMarkov(initial, TimeVarying(moves), dist.Normal(mean), length=12, starts=starts)
    laws = dist.Categorical(initial), lambda z, now: dist.Categorical(now[z]), lambda z, _: dist.Normal(mean[z])
    for law in StateSpace(*laws, length=12, covariates=moves, starts=starts), StateSpace.of(hidden):
        np.testing.assert_allclose(SummedStateSpace(law, jax.random.key(0)).log_prob(y), hidden.log_prob(y), rtol=1e-6)


def regimes(particles, y):
    transition = numpyro.sample("transition", dist.Dirichlet(jnp.ones((2, 2))).to_event(1))
    mean = numpyro.sample("mean", dist.Normal(jnp.array([1.0, 0.0]), 5).to_event(1))
    law = HiddenMarkov(stationary(transition), transition, dist.Normal(mean), length=len(y))
    numpyro.sample("y", StateSpace.of(law) if particles else law, obs=y)


@pytest.mark.slow
def test_pmmh_gives_every_draw_the_labels_that_nuts_does():
    y = np.random.default_rng(0).normal(4.0 * np.repeat([0, 1, 0, 1, 1, 0, 1, 0], 4))
    expected = seqppl.fit(functools.partial(regimes, False), y, progress=False)
    found = seqppl.fit(functools.partial(regimes, True), y, progress=False, warmup=400, draws=300, particles=128)
    assert (found.posterior["mean"].values @ [1, -1] > 0).all()
    np.testing.assert_allclose(found.summary()[["mean", "sd"]], expected.summary()[["mean", "sd"]], atol=0.05)
