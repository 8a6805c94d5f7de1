"""Particle MCMC against the exact answer."""

import functools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import simulators

import seqppl
from seqppl.distributions import LinearGaussian, StateSpace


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


@pytest.mark.slow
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
