"""The search finds the main mode, rival modes get their true weights, and states keep their labels."""

import functools
import subprocess
import sys
import warnings

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import support
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import seqppl
from seqppl import zoo
from seqppl.density.target import Symmetry
from seqppl.distributions import Autoregressive, HiddenMarkov, stationary
from seqppl.infer.relabelling import labels

fit = functools.partial(seqppl.fit, progress=False)
pytestmark = pytest.mark.filterwarnings("error::seqppl.FitWarning")


def sticky_path(rng, length, states=2):
    return np.cumsum((rng.random(length) > 0.95) * rng.integers(1, states, length)) % states


def two_levels(length=151):
    rng = np.random.default_rng(0)
    return rng.normal(10 + 4 * (np.arange(length) // 19 % 2))


@settings(deadline=None, derandomize=True, max_examples=25)
@given(st.integers(2, 7), st.integers(0, 1000))
def test_shuffled_state_probabilities_are_put_back_in_one_order(states, seed):
    rng = np.random.default_rng(seed)
    found = np.sqrt(special.softmax(3 * np.eye(states)[np.arange(50) % states] + rng.normal(size=(40, 50, states)), -1))
    shuffles = rng.permuted(np.tile(np.arange(states), (40, 1)), axis=1)
    orders = labels.common_orders(Symmetry(states, (), True), np.take_along_axis(found, shuffles[:, None], 2))
    assert len(np.unique(np.take_along_axis(shuffles, orders, 1), axis=0)) == 1


@pytest.mark.slow
def test_states_that_differ_in_a_slope_keep_their_labels():
    rng = np.random.default_rng(0)
    x, path = rng.normal(size=300), np.arange(300) // 25 % 2
    result = fit(
        zoo.HMM(2, formulas={"mean": "~ x"}), pd.DataFrame({"y": rng.normal((3 * path - 1.5) * x, 0.7), "x": x})
    )
    assert (np.diff(result.posterior["mean_effect"].values, axis=2) > 2).all()
    assert (result.viterbi() == path).mean() > 0.95


@pytest.mark.slow
def test_states_that_differ_in_an_angle_keep_their_labels():
    rng = np.random.default_rng(1)
    assert (
        fit(zoo.HMM(2, "von_mises"), rng.vonmises(3 * sticky_path(rng, 300) - 1.5, 8)).smooth().max(axis=1).mean()
        > 0.99
    )


def test_an_outlier_scrambles_no_labels_and_is_named_if_it_collapses_a_variance():
    y = two_levels()
    y[77] = -9999
    sd = fit(zoo.HMM(2), y).posterior["sd"].values
    assert (sd[..., 0] < sd[..., 1]).all()
    with pytest.warns(seqppl.FitWarning, match="-9999 at time 77"):
        fit(zoo.HMM(2), y, method="mle")


@pytest.mark.parametrize("method", ["nuts", "mle"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_calm_and_a_turbulent_state_go_by_their_spread(method, sign):
    y = sign * np.random.default_rng(0).normal(0, 1 + 4 * (np.arange(151) // 19 % 2))
    result = fit(zoo.HMM(2), y, method=method)
    np.testing.assert_allclose(result.params["sd"], [1, 5], rtol=0.25)
    assert not any("told apart" in note for note in result.notes)


def test_states_that_the_data_cannot_tell_apart_are_named():
    # The sampler may rightly complain of such a posterior too.
    with warnings.catch_warnings(action="ignore", category=seqppl.FitWarning):
        result = fit(zoo.HMM(2), np.random.default_rng(0).normal(size=151), target_accept=0.9)
    assert any("cannot be told apart by any parameter: 0 and 1" in note for note in result.notes)


@pytest.mark.slow
def test_an_idle_state_does_not_mix_up_two_clear_ones():
    counts = np.random.default_rng(0).poisson(np.tile(np.repeat([20.0, 60.0], 25), 3))
    with warnings.catch_warnings(action="ignore", category=seqppl.FitWarning):
        result = fit(zoo.HMM(3, "poisson"), counts, target_accept=0.9)
    assert result.smooth().max(axis=1).mean() > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mle", "em"])
def test_the_search_finds_states_whose_scales_differ_by_digits(method):
    rng, mean, sd = np.random.default_rng(1), np.array([1, 10, 2000]), np.array([0.3, 1, 50])
    path = sticky_path(rng, 300, 3)
    result = fit(zoo.HMM(3), rng.normal(mean[path], sd[path]), method=method)
    np.testing.assert_allclose(result.params["mean"], mean, rtol=0.1)


@pytest.mark.slow
def test_the_search_splits_and_merges_the_states_of_a_users_model():
    def model(y):
        transition = numpyro.sample("transition", dist.Dirichlet(jnp.ones((4, 4))).to_event(1))
        with numpyro.plate("state", 4):
            emission = dist.Normal(
                numpyro.sample("mean", dist.Normal(0, 3000)), numpyro.sample("sd", dist.LogNormal(0, 4))
            )
        numpyro.sample("y", HiddenMarkov(stationary(transition), transition, emission, length=len(y)), obs=y)

    mean, sd, path = np.array([1, 10, 14, 2000]), np.array([0.03, 1, 1, 50]), np.arange(400) // 20 % 4
    result = fit(model, np.random.default_rng(0).normal(mean[path], sd[path]), method="map")
    np.testing.assert_allclose(result.params["mean"], mean, rtol=0.03)
    np.testing.assert_allclose(result.summary()["sd"].filter(like="mean"), result.params["sd"] / 10, rtol=0.1)


@pytest.mark.slow
def test_heavy_tails_find_both_levels_beside_an_outlier():
    y = two_levels()
    y[100] = 999
    np.testing.assert_allclose(fit(zoo.HMM(2, "student_t"), y, method="map").params["mean"], [10, 14], atol=0.4)


@pytest.mark.slow
@pytest.mark.parametrize("start", ["stationary", "conditional"])
def test_the_levels_of_subjects_are_not_taken_for_a_unit_root(start):
    rng = np.random.default_rng(0)
    panel = dict(enumerate(rng.normal(rng.normal(50, 8, (12, 1)), 1, (12, 25))))
    with warnings.catch_warnings(action="ignore", category=seqppl.FitWarning):
        result = fit(zoo.AR(1, start, regressors="~ (1 | id)"), panel, chains=1, warmup=0, draws=4, target_accept=0.9)
    assert abs(result.modes.loc["coefficients[1]", 0]) < 0.25


@pytest.mark.study
def test_the_search_finds_twenty_states():
    rng = np.random.default_rng(0)
    result = fit(zoo.HMM(20), rng.normal(4 * sticky_path(rng, 5000, 20)), method="map")
    np.testing.assert_allclose(result.params["mean"], 4 * np.arange(20), atol=0.5)


@pytest.mark.slow
@pytest.mark.parametrize(("shift", "extra"), [(0, 0), (0.03, 0), (0, 300)])
def test_rival_modes_of_a_mixture_have_the_weights_that_quadrature_gives(shift, extra):
    def model(y):
        mean = numpyro.sample("mean", dist.Normal(0, 10).expand([2]).to_event(1))
        if extra:
            numpyro.sample("other", dist.Normal().expand([extra]).to_event(1))
        law = HiddenMarkov(jnp.full(2, 0.5), jnp.full((2, 2), 0.5), dist.Normal(mean, 1), length=len(y))
        numpyro.sample("y", law, obs=y)

    # Two states must cover three clusters, so the middle one joins the low one or the high one.
    noise = np.random.default_rng(0).normal(0, 0.5, 20)
    y = np.random.default_rng(1).permutation(np.add.outer([-5, shift, 5], noise - noise.mean()).ravel())
    grid = np.linspace(-8, 8, 401)
    log_density = sum(np.logaddexp.outer(row, row) for row in stats.norm.logpdf(y[:, None], grid))
    log_density += np.add.outer(*[stats.norm.logpdf(grid, 0, 10)] * 2)
    exact = special.softmax(log_density)[np.minimum.outer(grid, grid) < -3.7].sum()
    result = fit(model, y)
    assert np.mean(result.posterior["mean"].values.min(-1) < -3.7) == pytest.approx(exact, abs=0.015)
    assert result.modes.loc["mass"].max() == pytest.approx(exact, abs=0.015)


@pytest.mark.slow
def test_skewed_modes_of_unlike_widths_have_the_weights_that_quadrature_gives():
    def level(x, numpy=jnp):
        return numpy.where(x > 0, x**4, numpy.abs(x) * 0.3)

    def model(y):
        x = numpyro.sample("x", dist.StudentT(3, 0, 3))
        numpyro.sample("y", Autoregressive(jnp.zeros(1), level(x), 1.0, length=len(y)), obs=y)

    def density(x):
        return np.exp(stats.t.logpdf(x, 3, 0, 3) + stats.norm.logpdf(y, level(x, np)).sum())

    y = np.random.default_rng(0).normal(2, 1, 8)
    below, above = integrate.quad(density, -30, 0, epsabs=0)[0], integrate.quad(density, 0, 3, epsabs=0)[0]
    assert 0.05 < above / (below + above) < 0.5
    assert (fit(model, y).posterior["x"] > 0).mean() == pytest.approx(above / (below + above), abs=0.015)


@pytest.mark.slow
def test_states_in_separate_sites_keep_one_labelling():
    def model(y):
        mean = jnp.stack([numpyro.sample(name, dist.Normal(12, 5)) for name in ("first", "second")])
        law = HiddenMarkov(jnp.full(2, 0.5), 0.05 + 0.9 * jnp.eye(2), dist.Normal(mean, 1), length=len(y))
        numpyro.sample("y", law, obs=y)

    np.testing.assert_allclose(np.sort(list(fit(model, two_levels()).params.values())), [10, 14], atol=0.3)


@pytest.mark.study
def test_a_slice_of_the_random_study_has_no_silent_fault():
    command = [sys.executable, "-m", "validation.random_study", "--first", "30", "--step", "11", "--cases", "4"]
    done = subprocess.run(command, cwd=support.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
