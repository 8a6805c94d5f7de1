"""A panel's queries share one pass, and what can be compiled early is."""

import subprocess
import sys

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.distributions import Normal
from scale.test_streaming import fit_with_draws

import seqppl
from seqppl import fitting, reference, zoo
from seqppl.distributions import Autoregressive, SequenceDistribution, VectorAutoregressive
from seqppl.infer.estimate import Estimate
from seqppl.results import forecasts, survey

pytestmark = pytest.mark.slow


def regimes(count):
    rng = np.random.default_rng(0)
    return {
        "transition": np.stack([rng.dirichlet(row, (2, count)) for row in ([8, 2], [2, 8])], 2),
        "initial": np.full((2, count, 2), 0.5),
        "mean": rng.normal([0, 2], 0.4, (2, count, 2)),
        "sd": rng.lognormal(0, 0.2, (2, count, 2)),
    }


def panel():
    """Of unlike lengths, and one ends in a gap."""
    rng = np.random.default_rng(1)
    return [rng.normal(1, 1.5, 9), np.append(rng.normal(1, 1.5, 5), [np.nan] * 2), rng.normal(1, 1.5, 12)]


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(1) or function(*a, **k))
    return calls


def test_a_panels_states_and_forecasts_come_from_one_pass_and_match_the_textbook(monkeypatch):
    draws, passes = regimes(3), counted(monkeypatch, survey, "_carry_out")
    fit = fit_with_draws(zoo.HMM(2, initial="free"), panel(), draws)
    each = list(zip(*(own.reshape(6, *own.shape[2:]) for own in draws.values()), strict=True))

    def textbook(y, steps):
        y = np.append(y, [np.nan] * steps)[:, None]
        tables = [np.nan_to_num(-(((y - mean) / sd) ** 2) / 2 - np.log(sd)) for _, _, mean, sd in each]
        found = map(reference.forward_backward, [own[1] for own in each], [own[0] for own in each], tables)
        return np.array([own.smoothed for own in found])

    np.testing.assert_allclose(fit.smooth(), np.vstack([textbook(y, 0).mean(0) for y in panel()]), atol=1e-10)
    for steps in (1, 5, 22):
        probs, table = np.hstack([textbook(y, steps)[:, -steps:] for y in panel()]), fit.forecast(steps)
        np.testing.assert_allclose(table["state"], probs.mean(0), atol=1e-10)
        mean, sd = (draws[name].reshape(6, 1, 2) for name in ("mean", "sd"))
        below = np.asarray(Normal(mean, sd).cdf(table["upper"].to_numpy()[:, None]))
        np.testing.assert_allclose((probs * below).sum(-1).mean(0), 0.975, atol=1e-5)
    assert np.isnan(fit.residuals().to_numpy().ravel()).tolist() == np.isnan(np.concatenate(panel())).tolist()
    assert len(passes) == 1


def test_a_panels_simulated_forecasts_share_their_paths_and_continue_their_own_sequences(monkeypatch):
    fixed = {"transition": [[0.5, 0.5]] * 2, "coefficients": [[0.9]] * 2, "intercept": [0.0] * 2, "noise_sd": [0.1] * 2}
    series = [np.array([0.3, 2.0, -1.0, 0.0, 1.0, 5.0]), np.array([1.0, 0.0, -9.0, np.nan]), np.array([2.0, 1.0])]
    fit = seqppl.fit(
        zoo.SwitchingAR(2, 1, switching=("intercept", "coefficients", "noise_sd")), series, fixed=fixed, progress=False
    )
    simulations = counted(monkeypatch, forecasts, "simulate_future")
    for steps in (12, 15, 2):
        expected = np.outer([5.0, -8.1, 1.0], 0.9 ** np.arange(1, steps + 1)).ravel()
        np.testing.assert_allclose(fit.forecast(steps)["mean"], expected, atol=0.01)
    assert len(simulations) == 2


def test_replicas_of_an_autoregression_keep_the_values_that_go_unscored():
    y = np.random.default_rng(0).normal(size=(9, 2))
    y[0], y[1, 0], y[5, 1] = np.nan, np.nan, np.nan
    starts, key = np.arange(9) % 6 == 0, jax.random.key(0)
    for law, values in [
        (Autoregressive([0.5, 0.1], 0.0, 1.0, length=9, start="conditional", starts=starts), y[:, 0]),
        (VectorAutoregressive([np.eye(2) / 2], np.zeros(2), np.eye(2), length=9, starts=starts), y),
    ]:
        own, general = jax.jit(lambda y, law=law: (law.replicate(key, y), SequenceDistribution.replicate(law, key, y)))(
            values
        )
        np.testing.assert_allclose(own, general, rtol=1e-5)


@pytest.fixture
def sampler(monkeypatch):
    def sample(task, unsettled, **sizes):
        task.meanwhile()
        return Estimate(regimes(sizes["draws"]))

    monkeypatch.setattr(fitting.sampling, "sample", sample)
    monkeypatch.setattr(fitting, "cores", lambda: 3)
    return lambda: seqppl.fit(zoo.HMM(2, initial="free"), panel()[:2], chains=2, draws=500, progress=False)


def test_the_first_pass_compiles_during_the_fit_and_a_failure_there_is_not_the_fits(sampler, monkeypatch):
    fit = sampler()
    lowerings = counted(monkeypatch, jax.stages.Traced, "lower")
    states = fit.smooth()
    assert not lowerings
    monkeypatch.setattr(survey, "start_compiling", lambda replay: 1 / 0)
    pd.testing.assert_frame_equal(sampler().smooth(), states)


def test_importing_the_plots_leaves_the_slow_libraries_for_later():
    code = "import sys, seqppl.plots; sys.exit(bool({'matplotlib', 'scipy.stats'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], timeout=120).returncode == 0


def test_a_sampler_that_refuses_the_quick_keys_gets_jaxs_own():
    fixed = {"transition": [[0.5, 0.5]] * 2, "rate": [2.0, 6.0]}
    fit = seqppl.fit(zoo.HMM(2, "poisson"), np.arange(20) % 7, fixed=fixed, progress=False)
    assert float(fit.simulate(500).mean()) == pytest.approx(4, abs=0.15)
