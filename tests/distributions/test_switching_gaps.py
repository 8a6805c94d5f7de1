"""The switching autoregression across gaps, against every path of regimes with a dense Gaussian."""

import itertools

import jax
import numpy as np
import pytest
from distributions.switching_oracle import enumerate_paths, random_model, simulate
from kernels.helpers import assert_close, assert_mean, keys, quick_jit
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

from seqppl.distributions import SwitchingAutoregressive, TimeVarying

pytestmark = pytest.mark.usefixtures("float64")


def case(states, order, switching_mean, gaps, length=10, seed=0, shared=False):
    rng = np.random.default_rng(seed)
    model = random_model(rng, states, order, switching_mean)
    if shared:
        model |= {name: model[name][[0] * states] for name in ("coefficients", "noise_sd")}
    y = simulate(rng, model, length)
    y[gaps] = np.nan
    return model, y


HAMILTON = case(2, 2, True, [1, 6, 9])
CASES = [
    pytest.param(*case(2, 1, True, [3, 4, 7]), id="mean"),
    pytest.param(*HAMILTON, id="gap at the start", marks=pytest.mark.slow),
    pytest.param(*case(3, 1, False, [2, 3, 5], 8), id="intercept", marks=pytest.mark.slow),
    pytest.param(*case(2, 4, True, [5], 11), id="order 4", marks=pytest.mark.study),
]


@pytest.mark.parametrize(("model", "y"), CASES)
def test_every_observed_value_is_scored_exactly(model, y):
    law, exact = SwitchingAutoregressive(**model, length=len(y)), enumerate_paths(y, **model)
    value, terms, smoothed = quick_jit(lambda: (law.log_prob(y), law.one_step(y), law.smooth(y).probs))()
    assert np.isfinite(terms).sum() == np.isfinite(y).sum() - law.order
    assert_allclose(terms, exact.one_step, atol=1e-10)
    assert_close([value, smoothed], [exact.log_likelihood, exact.smoothed])


@pytest.mark.slow
def test_the_other_queries_are_exact():
    model, y = HAMILTON
    law, exact = SwitchingAutoregressive(**model, length=len(y)), enumerate_paths(y, **model)
    filtered, best, pairs, (residuals, _), left_out = quick_jit(
        lambda: [query(y) for query in (law.filter, law.viterbi, law.pairwise, law.residual_bounds, law.leave_one_out)]
    )()
    assert_close([filtered.probs, best.log_joint], [exact.filtered, exact.log_joint.max()])
    assert best.states.tolist() == exact.paths[exact.log_joint.argmax()].tolist()
    assert_close(pairs[1:, 0, 1], softmax(exact.log_joint) @ (np.diff(exact.paths) == 1))
    assert_allclose(residuals, exact.residuals, atol=1e-8)
    assert (np.isnan(left_out) == np.isnan(exact.one_step)).all()
    for t in np.flatnonzero(~np.isnan(left_out)):
        without = enumerate_paths(np.where(np.arange(len(y)) == t, np.nan, y), **model)
        # Leaving out one of these joins two gaps into more than the window spans.
        tolerance = 1e-3 if t in (3, 4) else 1e-9
        assert left_out[t] == pytest.approx(exact.log_likelihood - without.log_likelihood, abs=tolerance)


@pytest.mark.study
def test_paths_and_missing_values_are_drawn_from_their_posterior():
    model, y = HAMILTON
    law, exact = SwitchingAutoregressive(**model, length=len(y)), enumerate_paths(y, **model)
    paths, values = jax.jit(jax.vmap(lambda key: (law.sample_states(key, y), law.impute(key, y))))(keys(4000))
    assert_allclose(paths.mean(0), exact.smoothed[:, 1], atol=5 * 0.5 / np.sqrt(4000))
    assert_mean(values, exact.mean)
    assert_mean((values - exact.mean) ** 2, exact.variance)


@pytest.mark.slow
def test_the_online_filter_follows_through_gaps():
    model, y = HAMILTON
    exact, step = enumerate_paths(y, **model), SwitchingAutoregressive(**model, length=1)
    advance = quick_jit(step.advance)
    state = quick_jit(SwitchingAutoregressive(**model, length=2).last_state)(y[:2])
    for t in range(2, len(y)):
        state, result = advance(state, y[t : t + 1])
        assert_close(tuple(result), (exact.filtered[t : t + 1], np.nan_to_num(exact.one_step[t])))


@pytest.mark.slow
def test_the_sequences_of_a_panel_are_smoothed_apart():
    model, y = HAMILTON
    both, exact = np.r_[y, np.nan, y], enumerate_paths(y, **model | {"initial": model["initial"] @ model["transition"]})
    law = SwitchingAutoregressive(**model, length=21, starts=np.arange(21) == 10)
    probs = quick_jit(lambda: law.smooth(both).probs)()
    assert_close([probs[:10], probs[11:]], [enumerate_paths(y, **model).smoothed, exact.smoothed])


@pytest.mark.study
def test_a_panel_and_its_gradient_whichever_form_its_gaps_call_for():
    model, y = case(2, 1, True, [], 18)
    starts = np.arange(18) == 9

    @quick_jit
    @jax.value_and_grad
    def density(model, y):
        varying = {"mean": TimeVarying(model["mean"] + np.zeros((18, 1)))}
        return SwitchingAutoregressive(**model | varying, length=18, starts=starts).log_prob(y)

    def exact(step, y):
        moved = {name: value + step * direction[name] for name, value in model.items()}
        return sum(enumerate_paths(part, **moved).log_likelihood for part in (y[:9], y[9:]))

    rng = np.random.default_rng(1)
    direction = {name: rng.normal(size=np.shape(value)) for name, value in model.items()}
    for name in ("initial", "transition"):
        direction[name] -= direction[name].mean(-1, keepdims=True)
    for gaps in ([], [7, 8], [3, 8, 10, 11], [2, 3, 4, 5, 6, 7, 12]):
        gappy = np.where(np.isin(np.arange(18), gaps), np.nan, y)
        value, gradient = density(model, gappy)
        assert value == pytest.approx(exact(0, gappy), rel=1e-11)
        slope = sum((gradient[name] * direction[name]).sum() for name in model)
        assert slope == pytest.approx((exact(1e-6, gappy) - exact(-1e-6, gappy)) / 2e-6, rel=1e-6)


def test_rounded_values_are_scored_by_their_intervals_given_the_recorded_past():
    model, y = case(2, 1, True, [], 6)
    y = y.round()
    law = SwitchingAutoregressive(**model, length=6, resolution=1.0)
    paths = np.array(list(itertools.product(range(2), repeat=6)))
    now, deviations = paths[:, 1:], y - model["mean"][paths]
    noise = stats.norm(model["coefficients"][now, 0] * deviations[:, :-1], model["noise_sd"][now])
    intervals = noise.cdf(deviations[:, 1:] + 0.5) - noise.cdf(deviations[:, 1:] - 0.5)
    total = model["initial"][paths[:, 0]] @ (model["transition"][paths[:, :-1], now] * intervals).prod(1)
    value, drawn = quick_jit(lambda: (law.log_prob(y), law.sample(keys(1)[0])))()
    assert value == pytest.approx(np.log(total), rel=1e-10)
    assert not (drawn % 1).any()


def errors_beyond_the_window(states, order, switching_mean, length):
    """Of the log-likelihood and of the smoothed probabilities, where one stretch of gaps fills the series."""
    smooth = jax.jit(lambda model, y: SwitchingAutoregressive(**model, length=length)._across_gaps().smooth(y))
    errors = []
    for seed, shared in itertools.product(range(40), (True, False)):
        inner = np.arange(order, length - order)
        gaps = inner[::2] if seed % 2 and order > 1 else inner
        model, y = case(states, order, switching_mean, gaps, length, seed, shared)
        found, exact = smooth(model, y), enumerate_paths(y, **model)
        errors.append([abs(found.log_likelihood - exact.log_likelihood), abs(found.probs - exact.smoothed).max()])
    return np.array(errors)


@pytest.mark.study
def test_the_error_beyond_the_window_is_as_the_manual_states():
    shapes = [(2, 1, True, 13), (2, 1, False, 13), (2, 2, True, 13), (2, 2, False, 13), (3, 1, True, 9)]
    errors = np.vstack([errors_beyond_the_window(*shape) for shape in shapes])
    found = np.quantile(errors, [0.5, 0.9, 0.99, 1], axis=0)
    np.testing.assert_array_less(found, [[1e-10, 1e-10], [0.002, 0.001], [0.21, 0.08], [0.42, 0.28]])
    assert (found[1] > 1e-6).all(), "The window must be too short for these gaps."
