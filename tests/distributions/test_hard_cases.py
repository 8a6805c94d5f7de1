"""The numerically hard inputs, through the public distributions.

Likelihoods and smoothers are compiled with the usual settings, which decide how they round.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from kernels.helpers import quick_jit
from numpy.testing import assert_allclose
from support import case_names, load_case, run_length_decode

from seqppl.distributions import Autoregressive, HiddenMarkov, LinearGaussian

pytestmark = pytest.mark.usefixtures("float64")

POSSIBLE = [name for name in case_names("hmm") if name != "hmm_impossible_observation"]


def hidden_markov(case, **changes):
    model = case["model"] | case["model"]["emission"] | changes
    if model["family"] == "gaussian":
        emission = dist.Normal(jnp.asarray(model["mean"]), jnp.asarray(model["sd"]))
    else:
        emission = dist.Categorical(jnp.asarray(model["probs"]))
    return HiddenMarkov(model["initial"], model["transition"], emission, length=len(case["observations"]))


def check(got, expected, tolerance):
    assert_allclose(got, expected, equal_nan=False, **tolerance)


@jax.jit
def log_prob_and_smooth(model, y):
    return model.log_prob(y), model.smooth(y)


def check_hidden_markov(case, tolerance):
    value, smoothed = jax.device_get(log_prob_and_smooth(hidden_markov(case), case["observations"]))
    expected = case["expected"]
    check([value, smoothed.log_likelihood], expected["log_likelihood"], tolerance["log_likelihood"])
    check(smoothed.probs[expected["smoothed"]["times"]], expected["smoothed"]["probs"], tolerance["smoothed"])
    return value


@pytest.mark.parametrize("name", POSSIBLE)
def test_hidden_markov(name):
    case = load_case(name)
    y, expected, tolerance = case["observations"], case["expected"], case["tolerance"]
    check_hidden_markov(case, tolerance)

    if best := expected.get("viterbi"):
        path = quick_jit(HiddenMarkov.viterbi)(hidden_markov(case), y)
        check(path.log_joint, best["log_joint"], tolerance["viterbi"])
        allowed = best.get("any_of") or [run_length_decode(runs).tolist() for runs in best["any_of_rle"]]
        assert path.states.tolist() in allowed

    if "gradient" in expected:

        def log_prob(at):
            transition = jax.nn.softmax(at["transition_logits"])
            return hidden_markov(case, transition=transition, mean=at["mean"], sd=at["sd"]).log_prob(y)

        point = {key: np.array(case["model"]["emission"][key]) for key in ("mean", "sd")}
        with np.errstate(divide="ignore"):
            point["transition_logits"] = np.log(case["model"]["transition"])
        for key, gradient in quick_jit(jax.grad(log_prob))(point).items():
            check(gradient, expected["gradient"][key], tolerance["gradient"])


def test_a_million_steps_in_single_precision():
    case = load_case("hmm_million_steps")
    tolerance, smoothed = case["tolerance"]["float32"], case["expected"]["smoothed"]
    with jax.enable_x64(False):
        assert check_hidden_markov(case, tolerance).dtype == np.float32
        # The gradient has a backward pass of its own.
        by_gradient = jax.jit(HiddenMarkov.expectations)(hidden_markov(case), case["observations"])[2]
    check(np.asarray(by_gradient)[smoothed["times"]], smoothed["probs"], tolerance["smoothed"])


def test_an_impossible_observation():
    case = load_case("hmm_impossible_observation")
    model, y = hidden_markov(case), case["observations"]
    assert model.log_prob(y) == float(case["expected"]["log_likelihood"])
    for query in (model.filter, model.smooth, model.viterbi, model.pairwise):
        with pytest.raises(ValueError, match=f"time step {case['expected']['error']['time']} "):
            query(y)
    assert np.isnan(quick_jit(HiddenMarkov.smooth)(model, y).probs).all()


@pytest.mark.parametrize("name", case_names("lds"))
def test_linear_gaussian(name):
    case = load_case(name)
    y, expected, tolerance = case["observations"], case["expected"], case["tolerance"]
    value, smoothed = log_prob_and_smooth(LinearGaussian(**case["model"], length=len(y)), y)
    check([value, smoothed.log_likelihood], expected["log_likelihood"], tolerance["log_likelihood"])
    check(smoothed.mean, expected["smoothed"]["mean"], tolerance["smoothed.mean"])
    check(smoothed.cov, expected["smoothed"]["cov"], tolerance["smoothed.cov"])


def test_a_unit_root():
    case = load_case("ar_unit_root")
    y = case["observations"]

    def log_prob(start):
        return jax.jit(lambda: Autoregressive(**case["model"], length=len(y), start=start).log_prob(y))()

    check(log_prob("conditional"), case["expected"]["log_likelihood"], case["tolerance"]["log_likelihood"])
    assert log_prob("stationary") == -np.inf
