import numpy as np
import pytest
from hmmlearn import hmm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import enumerate_paths
from support import case_names, load_case, published, reference_table, run_length_decode

from seqppl.reference import (
    CategoricalEmission,
    GaussianEmission,
    HiddenMarkovModel,
    PoissonEmission,
    baum_welch,
    forward_backward,
    viterbi,
)

INITIAL, TRANSITION = np.array([0.6, 0.4]), np.array([[0.8, 0.2], [0.3, 0.7]])
EMISSIONS = {
    "gaussian": GaussianEmission([0.5, 3.0], [1.0, 1.5]),
    "poisson": PoissonEmission([1.0, 3.0]),
    "categorical": CategoricalEmission([[0.4, 0.3, 0.1, 0.1, 0.1], [0.1, 0.1, 0.2, 0.3, 0.3]]),
}
# The million steps test a running sum in single precision, and take too long in a Python loop.
SOLVABLE_CASES = sorted(set(case_names("hmm")) - {"hmm_million_steps", "hmm_impossible_observation"})


def counts_in_two_regimes():
    return np.random.default_rng(0).binomial(4, np.repeat([0.2, 0.8, 0.2, 0.8], 15))


def case_model(case):
    emission = dict(case["model"]["emission"])
    family = {"gaussian": GaussianEmission, "categorical": CategoricalEmission}[emission.pop("family")]
    return HiddenMarkovModel(case["model"]["initial"], case["model"]["transition"], family(**emission))


def case_factors(case):
    model = case_model(case)
    return model.initial, model.transition, model.emission.log_prob(case["observations"])


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 6), st.sampled_from([1.0, 1000.0]))
def test_inference_matches_path_enumeration(seed, states, steps, evidence):
    rng = np.random.default_rng(seed)
    initial = rng.dirichlet(np.ones(states))
    transition = rng.random((states, states)) * (rng.random((states, states)) < 0.6) + 0.1 * np.eye(states)
    transition /= transition.sum(axis=1, keepdims=True)
    missing = rng.random((steps, 1)) < 0.2
    log_emission = np.where(missing, 0.0, evidence * rng.normal(size=(steps, states)))
    with_gaps = np.where(missing, np.nan, log_emission)

    expected = enumerate_paths(initial, transition, log_emission)
    posterior = forward_backward(initial, transition, with_gaps)
    assert_allclose(posterior.log_likelihood, expected.log_likelihood, rtol=1e-12, atol=1e-12)
    assert_allclose(posterior.smoothed, expected.smoothed, atol=1e-10)
    assert_allclose(posterior.pairs, expected.pairs, atol=1e-10)
    for t in range(steps):
        prefix = enumerate_paths(initial, transition, log_emission[: t + 1])
        assert_allclose(posterior.filtered[t], prefix.smoothed[t], atol=1e-10)

    path, log_joint = viterbi(initial, transition, with_gaps)
    log_prior = np.log(initial[path[0]] * transition[path[:-1], path[1:]].prod())
    path_score = log_prior + log_emission[np.arange(steps), path].sum()
    assert_allclose([log_joint, path_score], expected.log_joint, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("name", SOLVABLE_CASES)
def test_hard_case(name):
    case = load_case(name)
    expected, tolerance = case["expected"], case["tolerance"]
    posterior, best = forward_backward(*case_factors(case)), viterbi(*case_factors(case))

    assert_allclose(posterior.log_likelihood, expected["log_likelihood"], **tolerance["log_likelihood"])
    smoothed = expected["smoothed"]
    assert_allclose(posterior.smoothed[smoothed["times"]], smoothed["probs"], **tolerance["smoothed"])
    decoded = expected["viterbi"]
    assert_allclose(best.log_joint, decoded["log_joint"], **tolerance["viterbi"])
    paths = decoded.get("any_of") or [run_length_decode(path).tolist() for path in decoded["any_of_rle"]]
    assert best.states.tolist() in paths


@pytest.mark.parametrize("algorithm", [forward_backward, viterbi])
def test_impossible_data_names_the_time_step(algorithm):
    case = load_case("hmm_impossible_observation")
    with pytest.raises(ValueError, match=f"time step {case['expected']['error']['time']} is impossible"):
        algorithm(*case_factors(case))
    with pytest.raises(ValueError, match="time step 0 is impossible"):
        algorithm([1, 0], TRANSITION, [[-np.inf, 0]])


@pytest.mark.parametrize(
    ("initial", "transition", "log_emission", "message"),
    [
        ([0.5, 0.6], TRANSITION, [[0, 0]], "initial .* sum to one"),
        (INITIAL, TRANSITION.T, [[0, 0]], "transition .* sum to one"),
        (INITIAL, TRANSITION, [[0, 0, 0]], "shape"),
        (INITIAL, TRANSITION, np.empty((0, 2)), "non-empty"),
        (INITIAL, TRANSITION, [[0, 0], [np.nan, 0]], "time step 1"),
    ],
)
def test_bad_factors_are_refused(initial, transition, log_emission, message):
    with pytest.raises(ValueError, match=message):
        forward_backward(initial, transition, log_emission)


def hmmlearn_model(family, iterations):
    emission = EMISSIONS[family]
    options = {"n_components": 2, "n_iter": iterations, "tol": -np.inf, "init_params": ""}
    if family == "gaussian":
        peer = hmm.GaussianHMM(covars_prior=0, **options)
        peer.means_, peer.covars_ = emission.mean[:, None], emission.sd[:, None] ** 2
    elif family == "poisson":
        peer = hmm.PoissonHMM(**options)
        peer.lambdas_ = emission.rate[:, None]
    else:
        peer = hmm.CategoricalHMM(**options)
        peer.emissionprob_ = emission.probs
    peer.startprob_, peer.transmat_ = INITIAL, TRANSITION
    return peer


@pytest.mark.parametrize("family", EMISSIONS)
def test_baum_welch_follows_hmmlearn(family):
    y = counts_in_two_regimes()
    peer = hmmlearn_model(family, iterations=5).fit(y[:, None])
    fit = baum_welch(HiddenMarkovModel(INITIAL, TRANSITION, EMISSIONS[family]), y, iterations=5)

    assert not fit.converged
    assert_allclose(fit.trace, [*peer.monitor_.history, peer.score(y[:, None])], rtol=1e-10)
    assert_allclose(fit.model.transition, peer.transmat_, atol=1e-10)
    factors = fit.model.initial, fit.model.transition, fit.model.emission.log_prob(y)
    assert_allclose(forward_backward(*factors).smoothed, peer.predict_proba(y[:, None]), atol=1e-10)
    assert_array_equal(viterbi(*factors).states, peer.predict(y[:, None]))


@pytest.mark.parametrize("family", EMISSIONS)
def test_baum_welch_climbs_through_gaps(family):
    y = counts_in_two_regimes().astype(float)
    y[[0, 7, 8, 30, 59]] = np.nan
    fit = baum_welch(HiddenMarkovModel(INITIAL, TRANSITION, EMISSIONS[family]), y, iterations=6, tolerance=0)
    assert (np.diff(fit.trace) > 0).all()


@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1.0), (0.0, 1e-9)])
def test_baum_welch_does_not_depend_on_units(offset, unit):
    y, emission = counts_in_two_regimes(), EMISSIONS["gaussian"]
    moved = GaussianEmission(offset + unit * emission.mean, unit * emission.sd)
    plain = baum_welch(HiddenMarkovModel(INITIAL, TRANSITION, emission), y, iterations=3)
    fit = baum_welch(HiddenMarkovModel(INITIAL, TRANSITION, moved), offset + unit * y, iterations=3)
    assert_allclose(fit.model.emission.sd / unit, plain.model.emission.sd, rtol=1e-6)


@pytest.mark.parametrize("name", case_names("hmm_em"))
def test_one_em_step_of_a_hard_case(name):
    case = load_case(name)
    model = baum_welch(case_model(case), case["observations"], iterations=1).model
    parameters = model._asdict() | vars(model.emission)
    for parameter, expected in case["expected"]["em_step"].items():
        assert_allclose(parameters[parameter], expected, **case["tolerance"]["em_step"])


def test_a_collapsing_variance_names_the_state():
    case = load_case("hmm_em_variance_collapse")
    with pytest.raises(ValueError, match=f"state {case['expected']['error']['state']} collapsed"):
        baum_welch(case_model(case), case["observations"], iterations=20)


@pytest.mark.parametrize(
    ("family", "y", "message"),
    [
        ("poisson", [1, -1], "time step 1, which is not a count"),
        ("poisson", [1.5, 1], "time step 0, which is not a count"),
        ("categorical", [0, 5], "not a symbol from 0 to 4"),
        ("gaussian", [0, np.inf], "infinite at time step 1"),
        ("gaussian", [np.nan, np.nan], "missing"),
        ("gaussian", [], "empty"),
        ("gaussian", [[1, 2]], "shape"),
    ],
)
def test_baum_welch_refuses_bad_data(family, y, message):
    with pytest.raises(ValueError, match=message):
        baum_welch(HiddenMarkovModel(INITIAL, TRANSITION, EMISSIONS[family]), y)


@pytest.mark.parametrize("rates", [[10, 30], [10, 20, 30]])
def test_published_earthquake_iterates(rates):
    states = len(rates)
    case = published(f"earthquakes_poisson{states}_free")
    transition = 0.1 + (1 - 0.1 * states) * np.eye(states)
    start = HiddenMarkovModel(np.full(states, 1 / states), transition, PoissonEmission(rates))
    fit = baum_welch(start, reference_table(case["file"])["count"])

    assert fit.converged
    got = {
        "loglik": fit.log_likelihood,
        "rates": fit.model.emission.rate,
        "transition": fit.model.transition,
        "initial": fit.model.initial,
        "loglik_after_0_1_2_em_steps": fit.trace[:3],
    }
    for name, expected in case["figures"].items():
        assert_allclose(got[name], expected, rtol=0, atol=case["tolerance"][name], err_msg=name)
