"""What the default fit promises: right posteriors, aligned labels, honest warnings, and good manners."""

import functools
import os
import signal
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import simulators
from scipy import stats

import seqppl
from seqppl import zoo
from seqppl.distributions import Autoregressive, HiddenMarkov, stationary

fit = functools.partial(seqppl.fit, progress=False)
pytestmark = pytest.mark.filterwarnings("error::seqppl.FitWarning")


def test_a_chain_has_the_conjugate_posterior():
    result = fit(zoo.Markov(), [[1, 3, 2], [3], [1, 1, 3, 2]])
    counts = np.array([[1, 0, 2], [0, 0, 0], [0, 2, 0]])
    exact = stats.beta(counts + 1, counts.sum(1, keepdims=True) + 2 - counts)
    np.testing.assert_allclose(result.params["transition"], exact.mean(), atol=0.02)
    np.testing.assert_allclose(result.posterior["transition"].std(("chain", "draw")), exact.std(), atol=0.015)
    np.testing.assert_allclose(result.params["initial"], np.array([3, 1, 2]) / 6, atol=0.02)


def test_a_second_fit_of_the_same_shape_compiles_nothing_and_leaves_jax_alone(monkeypatch):
    monkeypatch.setenv("SEQPPL_CACHE", "")
    compilations = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            compilations.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        fit(zoo.HMM(2), simulators.two_regimes(1, length=151)[0])
        assert 0 < len(compilations) <= 8
        compilations.clear()
        y, truth = simulators.two_regimes(2, length=151)
        result = fit(zoo.HMM(2), 1000 * y + 5, seed=3)
        assert compilations == []
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert jnp.zeros(1).dtype == jnp.float32
    np.testing.assert_allclose(result.params["mean"], [0, 4000], atol=300)
    assert (result.viterbi() == truth).mean() > 0.95


def test_rival_modes_get_their_weights_or_else_one_warning():
    # Three evenly spaced clusters, mirrored exactly: two states can split them in two equally good ways.
    noise = np.random.default_rng(0).normal(0, 0.3, 50)
    y = np.concatenate([noise - 5, noise[:25], [0], -noise[:25][::-1], 5 - noise[::-1]])
    with pytest.warns(seqppl.FitWarning, match="2 rival modes") as caught:
        fit(zoo.HMM(2), y, method="svi")
    assert len(caught) == 1
    result = fit(zoo.HMM(2), y)
    assert "several modes" in result.notes[-1]
    np.testing.assert_allclose(result.modes.loc["mass"].iloc[:2], 0.5, atol=0.02)
    np.testing.assert_allclose(np.sort(result.modes.loc["mean[0]"].iloc[:2]), [-5, -2.5], atol=0.3)


def test_too_few_draws_give_one_warning_that_says_what_to_try():
    with pytest.warns(seqppl.FitWarning, match="Try more draws") as caught:
        fit(zoo.HMM(2), simulators.two_regimes(1, length=151)[0], warmup=100, draws=20)
    assert len(caught) == 1


def uneven_priors(y):
    transition = numpyro.sample("transition", dist.Dirichlet(jnp.ones((2, 2))).to_event(1))
    with numpyro.plate("regime", 2):
        mean = numpyro.sample("mean", dist.Normal(jnp.array([2.1, 1.9]), 2))
    numpyro.deterministic("stay", jnp.diag(transition))
    numpyro.sample("y", HiddenMarkov(stationary(transition), transition, dist.Normal(mean, 1), length=len(y)), obs=y)


@pytest.mark.slow
def test_labels_of_a_users_model_are_aligned_in_every_array():
    result = fit(uneven_priors, simulators.two_regimes(length=300)[0])
    draws = result.posterior
    assert draws["mean"].dims == ("chain", "draw", "regime")
    # The prior favours, slightly, the labelling in which state 0 has the higher mean.
    assert (draws["mean"][..., 0] > draws["mean"][..., 1]).all()
    np.testing.assert_allclose(draws["stay"], np.diagonal(draws["transition"].values, axis1=2, axis2=3))
    np.testing.assert_allclose(result.params["stay"], [0.85, 0.9], atol=0.06)
    assert result.modes.shape[1] == 1


@pytest.mark.slow
def test_states_that_overlap_come_out_sorted_in_every_draw():
    counts = np.random.default_rng(0).poisson(np.repeat([4.0, 6.0], 20))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", seqppl.FitWarning)
        rate = fit(zoo.HMM(2, "poisson"), counts, target_accept=0.9).posterior["rate"].values
    assert (rate[..., 0] <= rate[..., 1]).all()
    assert (np.diff(rate) < 0.2).any()


@pytest.mark.slow
def test_the_mirror_image_of_a_banded_chain_is_no_rival():
    rng = np.random.default_rng(0)
    path = simulators.chain(rng, 200, np.array([[0.9, 0.1, 0], [0.1, 0.8, 0.1], [0, 0.1, 0.9]]))
    result = fit(zoo.HMM(3, moves="banded"), rng.normal(np.array([5.0, 9.0, 0.0])[path]))
    np.testing.assert_allclose(result.params["mean"], [0, 9, 5], atol=0.4)
    assert result.modes.loc["mass", 0] > 0.99


def test_a_variable_outside_the_model_is_never_read_stale():
    noise_sd = 1.0

    def model(y):
        slope = numpyro.sample("slope", dist.Uniform(-1, 1))
        numpyro.sample("y", Autoregressive(slope[None], 0, noise_sd, length=len(y), start="conditional"), obs=y)

    y = simulators.autoregression(np.random.default_rng(0), 60)
    first = fit(model, y, method="mle", starts=1)
    noise_sd = 2.0
    second = fit(model, y, method="mle", starts=1)
    assert second.summary().loc["slope", "sd"] == pytest.approx(2 * first.summary().loc["slope", "sd"], rel=1e-3)
    with pytest.raises(ValueError, match="no longer computes"):
        first.forecast(1)


_FIT = """
import hashlib, numpy as np, seqppl
rng = np.random.default_rng(0)
y = rng.normal(np.repeat(rng.integers(0, 10, 150), 40), 0.2)
start = {'mean': np.arange(10), 'sd': 0.2}
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs control of the cores")
@pytest.mark.skipif(jax.__version_info__ < (0, 11), reason="JAX 0.10 splits matrix products by the number of cores")
def test_a_seed_gives_the_same_draws_on_one_core_and_on_all():
    program = _FIT + (
        "fit = seqppl.fit(seqppl.zoo.HMM(10), y, chains=2, warmup=5, draws=4, init=start, target_accept=0.8)\n"
        "print(hashlib.sha256(fit.posterior['transition'].values.tobytes()).hexdigest())"
    )
    cores = os.sched_getaffinity(0)
    pinned = (f"import os; os.sched_setaffinity(0, {own})\n{program}" for own in ({min(cores)}, cores))
    digests = {subprocess.check_output([sys.executable, "-c", text]) for text in pinned}
    assert len(digests) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_a_run_that_would_take_hours():
    # A test runner in the background would pass on its own deafness to the signal.
    program = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import seqppl.__main__"
    command = [sys.executable, "-c", program, "fit", "ar", "nile", "--draws", "100000000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            seen = b""
            while b"it/s]" not in seen.partition(b"sampling")[2].partition(b"it/s]")[2]:
                seen += process.stderr.read1() or pytest.fail(seen.decode())
            process.send_signal(signal.SIGINT)
            assert b"interrupted" in process.communicate(timeout=60)[1]
            assert process.returncode == 130
        finally:
            process.kill()


def test_the_pointwise_log_likelihood_is_what_dropping_the_point_gives(float64):
    y = simulators.two_regimes(1, length=151)[0]
    result = fit(zoo.HMM(2), y)
    draw = {name: value.values for name, value in result.posterior.isel(chain=2, draw=7).items()}
    log_emission = stats.norm.logpdf(y[:, None], draw["mean"], draw["sd"])

    def log_likelihood(without):
        terms = log_emission * (np.arange(len(y)) != without)[:, None]
        return seqppl.reference.forward_backward(draw["initial"], draw["transition"], terms).log_likelihood

    dropped = [log_likelihood(-1) - log_likelihood(t) for t in range(len(y))]
    np.testing.assert_allclose(result.to_arviz().log_likelihood["y"][2, 7], dropped, atol=1e-9)


def test_answers_about_states_average_over_the_draws():
    y = simulators.two_regimes(1, length=151)[0]
    with pytest.warns(seqppl.FitWarning):
        result = fit(zoo.HMM(2), y, warmup=100, draws=5, target_accept=0.8)
    draws = result.posterior.stack(sample=("chain", "draw")).transpose("sample", ...)
    each = [
        seqppl.reference.forward_backward(initial, transition, stats.norm.logpdf(y[:, None], mean, sd)).smoothed
        for initial, transition, mean, sd in zip(
            *(draws[name].values for name in ("initial", "transition", "mean", "sd")), strict=True
        )
    ]
    np.testing.assert_allclose(result.smooth(), np.mean(each, 0), atol=1e-10)


@pytest.mark.study
def test_a_linear_system_is_identified():
    result = fit(zoo.LDS(2), simulators.rotating(np.random.default_rng(0), 300))
    eigenvalues = np.linalg.eigvals(result.params["transition"])
    np.testing.assert_allclose(np.sort_complex(eigenvalues), [0.8 - 0.3j, 0.8 + 0.3j], atol=0.07)
    np.testing.assert_allclose(np.diag(result.params["observation_cov"]), 0.36, atol=0.17)


@pytest.mark.study
def test_fifty_subjects_give_back_their_covariate_effect_and_spread():
    tracks = simulators.tracks(np.random.default_rng(0), 50, 100)
    model = zoo.HMM(2, {"step": "zero_inflated_gamma", "angle": "von_mises"}, transition="~ water + (1 | id)")
    result = fit(model, tracks, id="id", time="t")
    summary = result.summary()
    truth = {
        "step_mean[0]": 0.3,
        "step_mean[1]": 3.0,
        "angle_concentration[1]": 2.0,
        "transition_effect[0, 1, water]": -0.8,
        "transition_effect[1, 0, water]": 0.6,
        "transition_id_sd[0, 1]": 0.5,
        "transition_id_sd[1, 0]": 0.5,
    }
    for name, value in truth.items():
        assert abs(summary.loc[name, "mean"] - value) < 3 * summary.loc[name, "sd"] < 0.8 * abs(value)
    assert summary["r_hat"].max() <= 1.01
    assert abs(result.params["angle_mean"][0]) == pytest.approx(np.pi, abs=0.1)
    curve = result.transition_curves("water", [-1.0, 1.0])["mean"].xs((0, 1), level=("from", "to"))
    np.testing.assert_allclose(curve, 1 / (1 + np.exp([1.5 - 0.8, 1.5 + 0.8])), atol=0.05)
