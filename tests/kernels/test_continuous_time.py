"""Matrix exponentials and linear SDEs, against mpmath at 60 digits and more."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from seqppl.kernels import linear_sde
from seqppl.kernels.uniformisation import log_transition_matrices, transition_matrices

pytestmark = pytest.mark.usefixtures("float64")

GAPS = np.array([0, 1e-12, 1e-4, 0.7, 9.0, 300.0, 1e6, 1e13])
RATES = {
    # One eigenvalue three times over, with a single eigenvector.
    "equal": np.eye(4, k=1),
    "nearly equal": np.diag([1, 1 + 1e-9, 1 - 1e-9], 1),
    "cycle": np.roll(np.eye(4), 1, 1) * 0.4,
    "stiff": np.array([[0, 1e5, 0, 0], [2e5, 0, 1e-9, 0], [0, 0, 0, 1e-3], [0, 1e-7, 0, 0]]),
    "two ends": np.array([[0, 0.3, 0.01, 0], [2, 0, 0, 0.2], [0, 0, 0, 0], [0, 0, 0, 0]]),
}


def exact_matrix(rates, gap, nudge=None):
    generator = mpmath.matrix(rates.tolist())
    if nudge is not None:
        generator[nudge[0]] *= 1 + nudge[1]
    for state in range(len(rates)):
        generator[state, state] = -sum(generator[state, :])
    return mpmath.expm(generator * gap)


def as_floats(matrices, function=lambda entry: entry):
    return np.array([[[float(function(entry)) for entry in row] for row in one.tolist()] for one in matrices])


def each_its_own(rates):
    return jnp.broadcast_to(rates[..., None], (*rates.shape, len(GAPS)))


FORMS = [pytest.param(lambda rates: rates, id="shared"), pytest.param(each_its_own, id="own", marks=pytest.mark.slow)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", RATES)
def test_every_probability_has_its_relative_accuracy(name, form):
    with mpmath.workdps(90):
        expected = as_floats([exact_matrix(RATES[name], gap) for gap in GAPS])
    assert_allclose(np.moveaxis(transition_matrices(form(RATES[name]), GAPS), -1, 0), expected, rtol=1e-12, atol=1e-300)
    # Without the long gaps nothing is squared, and the series alone must reach the far states.
    short = np.minimum(GAPS, GAPS[2])
    assert_allclose(np.moveaxis(transition_matrices(form(RATES[name]), short), -1, 0)[:3], expected[:3], rtol=1e-14)


def _weighted_logs(log_rates, allowed, weights, form, in_logs):
    rates = form(jnp.where(allowed, jnp.exp(log_rates), 0))
    if in_logs:
        return (weights * jnp.where(weights > 0, log_transition_matrices(rates, GAPS), 0)).sum()
    return (weights * jnp.log(jnp.where(weights > 0, transition_matrices(rates, GAPS), 1))).sum()


_slopes = jax.jit(jax.vmap(jax.grad(_weighted_logs), (None, None, 0, None, None)), static_argnums=(3, 4))


def _check_gradient(rates, form, in_logs, used, exchanges=0.0):
    """Gap by gap, that of the sum of the logarithms which are `used`, in the logarithms of the rates."""
    with mpmath.workdps(110):
        step, base = mpmath.mpf(10) ** -30, [exact_matrix(rates, gap) for gap in GAPS]
        weights = 1.0 * used(as_floats(base, lambda p: mpmath.log(p) if p > 0 else -mpmath.inf))
        expected = np.zeros((len(GAPS), *rates.shape))
        for move in map(tuple, np.argwhere(rates > 0).tolist()):
            for t, gap in enumerate(GAPS):
                moved = exact_matrix(rates, gap, (move, step))
                entries = map(tuple, np.argwhere(weights[t]).tolist())
                expected[t][move] = sum(mpmath.log(moved[entry] / base[t][entry]) for entry in entries) / step
    by_gap = np.eye(len(GAPS))[:, None, None] * np.moveaxis(weights, 0, -1)
    found = _slopes(np.log(rates + (rates == 0)), rates > 0, by_gap, form, in_logs)
    rounding = 16 * np.finfo(float).eps * exchanges
    np.testing.assert_array_less(np.abs(found - expected), 1e-8 * np.abs(expected) + 1e-10 + rounding)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["equal", "cycle", "two ends"])
def test_the_gradient_is_right_at_every_gap(name, form):
    _check_gradient(RATES[name], form, False, lambda logs: logs > -600)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_a_stiff_gradient_loses_only_the_rounding_of_its_fast_moves(form):
    """A slope is the expected count of a move less its rate times the time at risk, and here both reach 1e14."""
    rates = RATES["stiff"]
    exchanges = np.minimum(GAPS, 1 / rates[1, 2])[:, None, None] * np.where(rates > 1, rates, 0)
    _check_gradient(rates, form, False, lambda logs: logs > -600, exchanges)


@pytest.mark.slow
def test_logarithms_go_on_where_probabilities_underflow():
    found = log_transition_matrices(RATES["equal"], GAPS)[0, :3, 5:]
    # The number of moves is Poisson.
    assert_allclose(found, np.arange(3)[:, None] * np.log(GAPS[5:]) - GAPS[5:] - np.log([[1], [1], [2]]), rtol=1e-13)
    _check_gradient(RATES["equal"], lambda rates: rates, True, lambda logs: (logs > -2e6) & (logs < -1))


def exact_step(drift, offset, cov, gap):
    """By Van Loan's block matrices, with digits enough for their cancellation."""
    size, zero = len(drift), np.zeros_like(drift)
    with mpmath.workdps(80 + int(gap * np.abs(np.linalg.eigvals(drift).real).max())):
        blocks = mpmath.expm(mpmath.matrix(np.block([[-drift, cov], [zero, drift.T]]).tolist()) * gap)
        pushed = mpmath.expm(mpmath.matrix(np.block([[drift, offset[:, None]], [np.zeros(size + 1)]]).tolist()) * gap)
        transition = blocks[size:, size:].T
        return [as_floats([part])[0] for part in (transition, pushed[:size, size], transition * blocks[:size, size:])]


SDE_GAPS = np.array([1e-9, 1e-3, 0.3, 0.6, 4.0, 800.0])
DRIFTS = {
    "integrated": np.array([[0, 1.0], [0, -0.8]]),
    "twice integrated noise": np.array([[0, 1.0], [0, 0]]),
    "critically damped": np.array([[0, 1.0], [-0.25, -1]]),
    "oscillating in odd units": np.array([[0, 1e6], [-4e-6, -0.01]]),
}


@pytest.mark.parametrize("name", DRIFTS)
def test_a_linear_sde_is_discretised_exactly(name):
    offset, cov = np.array([0.0, 0.5]), np.diag([0, 2.0])
    found = linear_sde.discretise(DRIFTS[name], offset, cov, SDE_GAPS)
    for t, gap in enumerate(SDE_GAPS):
        transition, pushed, spread = exact_step(DRIFTS[name], offset, cov, gap)
        sds = np.sqrt(np.diag(spread))
        assert_allclose(found.transition[t], transition, rtol=1e-9, atol=1e-14)
        assert_allclose(found.offset[t] / sds, pushed[:, 0] / sds, rtol=1e-10, atol=1e-13)
        assert_allclose(found.cov[t] / np.outer(sds, sds), spread / np.outer(sds, sds), atol=1e-11)


@pytest.mark.slow
def test_the_closed_forms_and_their_gradients_are_those_of_the_general_one():
    def general(sd, time_constant):
        drift, cov = jnp.array([[0, 1], [0, -1 / time_constant]]), jnp.diag(jnp.array([0, 2 * sd**2 / time_constant]))
        step = linear_sde.discretise(drift, jnp.zeros(2), cov, SDE_GAPS)
        return step.transition, step.cov

    def closed(sd, time_constant):
        return linear_sde.integrated_ornstein_uhlenbeck(sd, time_constant, SDE_GAPS)

    for ours, theirs in zip(closed(1.3, 0.9), general(1.3, 0.9), strict=True):
        assert_allclose(ours, theirs, rtol=1e-12, atol=1e-15 * (ours[:, 1, 0] == 0).all())
    for ours, theirs in zip(linear_sde.ornstein_uhlenbeck(1.3, 0.9, SDE_GAPS), closed(1.3, 0.9), strict=True):
        assert_allclose(ours[:, 0, 0], theirs[:, 1, 1], rtol=1e-14)
    slopes = [jax.jit(jax.grad(lambda *x, f=f: jnp.log(f(*x)[1]).sum(), (0, 1)))(1.3, 0.9) for f in (closed, general)]
    assert_allclose(*slopes, rtol=1e-10)
