from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense_gaussian
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother
from support import case_names, load_case, published, reference_table

from seqppl.reference import LinearGaussianModel, kalman_filter, lds_em, rts_smoother

# A nearly diffuse start is beyond the covariance form.
COVARIANCE_FORM_CASES = sorted(set(case_names("lds")) - {"lds_near_diffuse_prior"})


def random_problem(seed, size=2, outputs=3, steps=12):
    rng = np.random.default_rng(seed)

    def random_cov(n):
        root = rng.normal(size=(n, n))
        return root @ root.T + 0.1 * np.eye(n)

    model = LinearGaussianModel(
        initial_mean=rng.normal(size=size),
        initial_cov=random_cov(size),
        transition=0.5 * rng.normal(size=(size, size)),
        transition_cov=random_cov(size),
        observation=rng.normal(size=(outputs, size)),
        observation_cov=random_cov(outputs),
    )
    y = rng.normal(size=(steps, outputs))
    y[rng.random(y.shape) < 0.25] = np.nan
    y[3:4] = np.nan
    return model, y


@settings(derandomize=True, deadline=None, max_examples=30, database=None)
@given(st.integers(0, 10**6), st.integers(1, 3), st.integers(1, 3), st.integers(1, 6))
def test_filter_and_smoother_match_a_dense_gaussian(seed, size, outputs, steps):
    model, y = random_problem(seed, size, outputs, steps)
    smoothed, filtered = rts_smoother(model, y), kalman_filter(model, y)
    for name, expected in dense_gaussian(**vars(model), y=y)._asdict().items():
        assert_allclose(getattr(smoothed, name), expected, atol=1e-9, err_msg=name)
    for t in range(steps):
        prefix = dense_gaussian(**vars(model), y=y[: t + 1])
        assert_allclose(filtered.mean[t], prefix.mean[t], atol=1e-9)
        assert_allclose(filtered.cov[t], prefix.cov[t], atol=1e-9)


def test_filter_and_smoother_match_statsmodels():
    model, y = random_problem(0, steps=50)
    peer = KalmanSmoother(
        k_endog=3,
        k_states=2,
        design=model.observation,
        obs_cov=model.observation_cov,
        transition=model.transition,
        selection=np.eye(2),
        state_cov=model.transition_cov,
    )
    peer.bind(y)
    peer.initialize_known(model.initial_mean, model.initial_cov)
    expected = peer.smooth()

    filtered, smoothed = kalman_filter(model, y), rts_smoother(model, y)
    assert_allclose(filtered.log_likelihood, expected.llf_obs.sum(), rtol=1e-10)
    for got, time_last in [
        (filtered.predicted_mean, expected.predicted_state[:, :-1]),
        (filtered.predicted_cov, expected.predicted_state_cov[..., :-1]),
        (smoothed.mean, expected.smoothed_state),
        (smoothed.cov, expected.smoothed_state_cov),
        (smoothed.lag_one_cov, expected.smoothed_state_autocov[..., :-1]),
    ]:
        assert_allclose(got, np.moveaxis(time_last, -1, 0), atol=1e-9)


@pytest.mark.parametrize("name", COVARIANCE_FORM_CASES)
def test_hard_case(name):
    case = load_case(name)
    expected, tolerance = case["expected"], case["tolerance"]
    smoothed = rts_smoother(LinearGaussianModel(**case["model"]), case["observations"])
    assert_allclose(smoothed.log_likelihood, expected["log_likelihood"], **tolerance["log_likelihood"])
    assert_allclose(smoothed.mean, expected["smoothed"]["mean"], **tolerance["smoothed.mean"])
    assert_allclose(smoothed.cov, expected["smoothed"]["cov"], **tolerance["smoothed.cov"])


def test_states_may_have_very_different_units():
    model, y = random_problem(1)
    units = np.array([1e-9, 1e6])
    rescaled = LinearGaussianModel(
        model.initial_mean * units,
        model.initial_cov * np.outer(units, units),
        model.transition * np.outer(units, 1 / units),
        model.transition_cov * np.outer(units, units),
        model.observation / units,
        model.observation_cov,
    )
    assert_allclose(rts_smoother(rescaled, y).mean / units, rts_smoother(model, y).mean, atol=1e-10)


def test_bad_input_is_refused():
    model, y = random_problem(0)
    with pytest.raises(ValueError, match="2 column"):
        kalman_filter(model, y[:, :2])
    with pytest.raises(ValueError, match="transition must have shape"):
        replace(model, transition=np.eye(3))
    with pytest.raises(ValueError, match="transition_cov must be symmetric and positive"):
        replace(model, transition_cov=[[1e-18, 2e-18], [2e-18, 1e-18]])
    with pytest.raises(ValueError, match="time step 1 has no density"):
        kalman_filter(LinearGaussianModel([0], [[1]], [[1]], [[0]], [[1]], [[0]]), [[1], [2]])
    with pytest.raises(ValueError, match="noise"):
        lds_em(model, y, learn=["noise"])
    with pytest.raises(ValueError, match="at least 2 time steps"):
        lds_em(model, y[:1])


@settings(derandomize=True, deadline=None, max_examples=8, database=None)
@given(st.integers(0, 10**6))
def test_em_raises_the_likelihood_at_every_step(seed):
    model, y = random_problem(seed, steps=25)
    fit = lds_em(model, y, iterations=5)
    assert (np.diff(fit.trace) > 0).all()
    assert_allclose(fit.log_likelihood, dense_gaussian(**vars(fit.model), y=y).log_likelihood, rtol=1e-9)


@pytest.mark.parametrize("size", [1, 2])
def test_em_keeps_a_noiseless_transition_noiseless(size):
    model, y = random_problem(0, size, steps=40)
    start = replace(model, transition=np.eye(size), transition_cov=np.zeros((size, size)))
    fit = lds_em(start, y, iterations=10)
    assert_allclose(fit.model.transition_cov, 0, atol=1e-12)


@pytest.mark.parametrize(("name", "terms"), [("initial_cov", 1), ("transition_cov", 11), ("observation_cov", 12)])
def test_em_covariance_step_obeys_fishers_identity(name, terms):
    """For a covariance S in n terms, the gradient of the log-likelihood is n/2 S^-1 (S_new - S) S^-1."""
    model, y = random_problem(2)
    old, new = getattr(model, name), getattr(lds_em(model, y, learn=[name], iterations=1).model, name)
    precision = np.linalg.inv(old)
    assert_allclose(terms / 2 * precision @ (new - old) @ precision, gradient(model, y, name), atol=1e-6)


def test_em_transition_step_obeys_fishers_identity():
    """The gradient of the log-likelihood in A is Q^-1 (A_new - A) sum_t E[x x']."""
    model, y = random_problem(2)
    fitted = lds_em(model, y, learn=["transition"], iterations=1).model
    states = dense_gaussian(**vars(model), y=y)
    second_moment = states.cov[:-1].sum(axis=0) + states.mean[:-1].T @ states.mean[:-1]
    implied = np.linalg.solve(model.transition_cov, fitted.transition - model.transition) @ second_moment
    assert_allclose(implied, gradient(model, y, "transition"), atol=1e-6)
    assert_array_equal(fitted.transition_cov, model.transition_cov)


def test_em_observation_step_obeys_fishers_identity():
    """The gradient of the log-likelihood in C is R^-1 (C_new - C) sum_t E[x x']."""
    model, y = random_problem(2)
    fitted = lds_em(model, y, learn=["observation"], iterations=1).model
    states = dense_gaussian(**vars(model), y=y)
    second_moment = states.cov.sum(axis=0) + states.mean.T @ states.mean
    implied = np.linalg.solve(model.observation_cov, fitted.observation - model.observation) @ second_moment
    assert_allclose(implied, gradient(model, y, "observation"), atol=1e-6)


def gradient(model, y, name, step=1e-6):
    value = getattr(model, name)
    slopes = np.empty_like(value)
    for index in np.ndindex(value.shape):
        nudge = np.zeros_like(value)
        nudge[index] = step
        if name.endswith("_cov"):
            nudge = (nudge + nudge.T) / 2
        up, down = (dense_gaussian(**vars(model) | {name: value + sign * nudge}, y=y) for sign in (1, -1))
        slopes[index] = (up.log_likelihood - down.log_likelihood) / (2 * step)
    return slopes


def test_published_nile_variances_are_a_fixed_point_of_em():
    case = published("nile_local_level")
    level, noise = case["figures"]["level_variance"], case["figures"]["obs_variance"]
    start = LinearGaussianModel([0], [[1e12]], [[1]], [[level]], [[1]], [[noise]])
    y = reference_table(case["file"])[["volume"]]
    fit = lds_em(start, y, learn=["transition_cov", "observation_cov"])

    assert fit.converged
    assert_allclose(fit.model.transition_cov, level, rtol=0, atol=case["tolerance"]["level_variance"])
    assert_allclose(fit.model.observation_cov, noise, rtol=0, atol=case["tolerance"]["obs_variance"])
