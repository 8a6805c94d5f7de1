"""The autoregressions, against enumeration, numerical integration and their filters."""

import itertools

import jax
import numpy as np
import pytest
from kernels.helpers import quick_jit
from oracles import dense_gaussian
from scipy import stats
from scipy.special import logsumexp

from seqppl.distributions import Autoregressive, SwitchingAutoregressive, VectorAutoregressive

pytestmark = pytest.mark.usefixtures("float64")

INITIAL, TRANSITION = np.array([0.3, 0.7]), np.array([[0.8, 0.2], [0.4, 0.6]])
COEFFICIENTS, INTERCEPT, SD = np.array([[1.2, -0.4], [0.3, 0.2]]), np.array([0.1, -0.2]), np.array([0.6, 1.1])
Y = np.array([0.4, -0.3, 1.2, 0.8, -0.6, 1.9, 1.1, 0.2, -0.5])
SCORED = list(range(2, 9))
GRID = np.linspace(-9, 9, 181)


def by_enumeration(y, mean):
    paths = np.array(list(itertools.product(range(2), repeat=len(y))))
    terms = np.log(INITIAL[paths[:, 0]]) + np.log(TRANSITION[paths[:, :-1], paths[:, 1:]]).sum(1)
    deviations = y - mean[paths]
    for t in SCORED:
        now = paths[:, t]
        expected = INTERCEPT[now] + (COEFFICIENTS[now] * deviations[:, [t - 1, t - 2]]).sum(1)
        terms += stats.norm.logpdf(deviations[:, t], expected, SD[now])
    return logsumexp(terms)


def integrated_over(log_density, y, entry):
    def at(value):
        changed = y.copy()
        changed[entry] = value
        return log_density(changed)

    return logsumexp([at(value) for value in GRID]) + np.log(GRID[1] - GRID[0])


@pytest.mark.parametrize("mean", [None, np.array([-0.5, 1.0])], ids=["switching intercept", "switching mean"])
def test_a_switching_autoregression_sums_over_its_regimes(mean):
    law = SwitchingAutoregressive(INITIAL, TRANSITION, COEFFICIENTS, INTERCEPT, SD, length=len(Y), mean=mean)
    log_prob, left_out = quick_jit(lambda: (law.log_prob(Y), law.leave_one_out(Y)))()

    def exact(y):
        return by_enumeration(y, np.zeros(2) if mean is None else mean)

    assert log_prob == pytest.approx(exact(Y), rel=1e-12)
    assert list(np.flatnonzero(~np.isnan(left_out))) == SCORED
    dropped = [exact(Y) - integrated_over(exact, Y, t) for t in SCORED]
    np.testing.assert_allclose(np.asarray(left_out)[SCORED], dropped, atol=1e-8)


def test_a_switching_mean_keeps_its_gradient_where_a_regime_underflows():
    y, mean = np.where(np.arange(len(Y)) == 3, 90.0, Y), np.array([-0.5, 1.0])

    def log_prob(mean):
        return SwitchingAutoregressive(INITIAL, TRANSITION, COEFFICIENTS, INTERCEPT, SD, length=9, mean=mean).log_prob(
            y
        )

    value, gradient = quick_jit(jax.value_and_grad(log_prob))(mean)
    slopes = [(by_enumeration(y, mean + step) - by_enumeration(y, mean - step)) / 2e-5 for step in 1e-5 * np.eye(2)]
    assert value == pytest.approx(by_enumeration(y, mean), rel=1e-12)
    np.testing.assert_allclose(gradient, slopes, rtol=1e-6)


def test_a_column_that_starts_late_costs_the_others_only_the_values_that_pin_it_down():
    rng = np.random.default_rng(0)
    coefficients, cov, y = rng.normal(0, 0.4, (2, 2, 2)), np.array([[1.0, 0.4], [0.4, 0.7]]), rng.normal(size=(9, 2))
    y[:6, 1] = np.nan
    law = VectorAutoregressive(coefficients, INTERCEPT, cov, length=9, start_sd=np.full(2, 2), late_sd=np.full(2, 3))
    start = np.array([y[1, 0], 0, y[0, 0], 0]), np.kron([[13.0, 9], [9, 9]], np.diag([0, 1]))
    companion = np.vstack([np.hstack(coefficients), np.eye(2, 4)])
    system = *start, companion, np.pad(cov, (0, 2)), np.eye(2, 4), np.zeros((2, 2))
    later = np.vstack([[np.nan, np.nan], y[2:]])
    whole, given = (dense_gaussian(*system, later[:end], np.pad(INTERCEPT, (0, 2))).log_likelihood for end in (None, 3))
    value, terms = quick_jit(lambda: (law.log_prob(y), law.one_step(y)))()
    assert np.isnan(terms).tolist() == [True] * 4 + [False] * 5
    assert [value, np.nansum(terms)] == pytest.approx([whole - given] * 2, rel=1e-10)


def test_a_vector_autoregression_integrates_over_a_missing_entry():
    rng = np.random.default_rng(0)
    coefficients, cov, y = rng.normal(0, 0.4, (2, 2, 2)), np.array([[1.0, 0.4], [0.4, 0.7]]), rng.normal(size=(6, 2))

    def exact(y):
        errors = y[2:] - INTERCEPT - y[1:-1] @ coefficients[0].T - y[:-2] @ coefficients[1].T
        return stats.multivariate_normal(cov=cov).logpdf(errors).sum()

    log_prob = quick_jit(VectorAutoregressive(coefficients, INTERCEPT, cov, length=6).log_prob)
    assert log_prob(y) == pytest.approx(exact(y), rel=1e-12)
    y[3, 1] = np.nan
    assert log_prob(y) == pytest.approx(integrated_over(exact, y, (3, 1)), rel=1e-9)


@pytest.mark.parametrize("start", ["stationary", "conditional"])
def test_gaps_that_end_their_sequences_score_as_the_filter_does(start):
    y = np.array([0.3, -1.2, 0.8, 2.0, np.nan, np.nan, 0.5, np.nan, 1.1, 0.2, -0.7, np.nan])
    starts = np.isin(np.arange(len(y)), (0, 6, 8))
    law = Autoregressive(np.array([0.6, -0.3]), 0.4, 1.3, length=len(y), start=start, starts=starts)
    density, terms = jax.jit(lambda y: (law.log_prob(y), law.one_step(y)))(y)
    assert density == pytest.approx(np.nansum(terms), rel=1e-12)
