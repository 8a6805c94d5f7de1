import decimal
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from kernels.helpers import assert_close, assert_mean, keys, products, quick_jit, stack
from numpy.testing import assert_allclose, assert_array_equal
from oracles import dense_gaussian
from scipy.linalg import block_diag
from statsmodels.tsa.statespace.structural import UnobservedComponents

from seqppl.distributions import DiffuseLinearGaussian
from seqppl.distributions.linear_gaussian import diffuse_ratio
from seqppl.kernels import gaussian
from seqppl.kernels.gaussian import System, likelihood

pytestmark = pytest.mark.usefixtures("float64")

# States, outputs, steps, and whether the parameters vary. "wide" is past every limit on unrolling.
LAYOUTS = {
    "constant": (2, 2, 6, False),
    "varying": (2, 3, 6, True),
    "wide": (9, 5, 5, False),
    "one step": (1, 1, 1, False),
}
REGIMES = {
    "ordinary": lambda s: s,
    "diffuse": lambda s: s._replace(initial_cov=1e12 * s.initial_cov),
    "singular": lambda s: s._replace(
        transition_cov=without_first(s.transition_cov), observation_cov=without_first(s.observation_cov)
    ),
    "known start": lambda s: s._replace(initial_cov=0 * s.initial_cov),
    "diffuse and sharp": lambda s: s._replace(initial_cov=s.initial_cov * [[1e12, 1e-6], [1e-6, 1e-24]]),
    "diffuse and singular": lambda s: REGIMES["diffuse"](REGIMES["singular"](s)),
}


def without_first(cov):
    kept = np.arange(cov.shape[-1]) > 0
    return cov * np.outer(kept, kept)


def random_system(rng, states, outputs, time=()):
    def cov(size, time):
        root = rng.normal(size=(*time, size, size + 2))
        return root @ root.mT / size

    transition = 0.9 * np.linalg.qr(rng.normal(size=(*time, states, states)))[0]
    offset, observation = rng.normal(size=(*time, states)), rng.normal(size=(*time, outputs, states))
    first = rng.normal(size=states), cov(states, ())
    return System(*first, transition, offset, cov(states, time), observation, cov(outputs, time))


def problem(layout, regime="ordinary", seed=0):
    states, outputs, steps, varying = LAYOUTS[layout]
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(steps, outputs))
    y[0, 1:] = y[2:3] = y[3:4, 0] = np.nan
    return REGIMES[regime](random_system(rng, states, outputs, (steps,) * varying)), y


def dense(system, y):
    return dense_gaussian(y=y, **system._asdict())


def at(system, t):
    return System(*(x[t] if system.varies(name) else x for name, x in system._asdict().items()))


def decimals(tree):
    return jax.tree.map(np.vectorize(decimal.Decimal, otypes=[object]), tree)


def precise_log_likelihood(system, y, observed):
    """The textbook filter on arrays of decimals, less the constant in 2 pi."""
    mean, cov, total = system.initial_mean, system.initial_cov, 0
    for t, seen in enumerate(observed):
        _, _, a, b, q, c, r = at(system, t)
        if t:
            mean, cov = a @ mean + b, a @ cov @ a.T + q
        mean, cov = (
            np.concatenate([c @ mean, mean]),
            np.block([[c @ cov @ c.T + r, c @ cov], [cov @ c.T, cov]]),
        )
        for k in np.flatnonzero(seen):
            error, gain = y[t, k] - mean[k], cov[k] / cov[k, k]
            total -= (cov[k, k].ln() + error**2 / cov[k, k]) / 2
            mean, cov = mean + gain * error, cov - np.outer(gain, cov[k])
        mean, cov = mean[len(seen) :], cov[len(seen) :, len(seen) :]
    return total


def precise_derivatives(system, y, direction):
    """The log-likelihood and its first two derivatives along a line, by differences at 150 digits."""
    observed = ~np.isnan(y)
    with decimal.localcontext(prec=150):
        step, point, line = decimal.Decimal("1e-40"), decimals((system, y)), decimals(direction)
        low, middle, high = (
            precise_log_likelihood(*jax.tree.map(lambda x, d, h=h: x + h * d, point, line), observed)
            for h in (-step, 0, step)
        )
        value = float(middle) - observed.sum() * math.log(2 * math.pi) / 2
        return value, float((high - low) / (2 * step)), float((high - 2 * middle + low) / step**2)


def plain_log_likelihood(system, y):
    def step(moments, y):
        mean, cov = moments
        seen = ~jnp.isnan(y)
        c = system.observation * seen[:, None]
        spread = c @ cov @ c.T + jnp.where(jnp.outer(seen, seen), system.observation_cov, jnp.eye(len(y)))
        error, inverse = jnp.where(seen, y, 0) - c @ mean, jnp.linalg.inv(spread)
        gain, a = cov @ c.T @ inverse, system.transition
        cov = a @ (cov - gain @ c @ cov) @ a.T + system.transition_cov
        term = jnp.linalg.slogdet(spread)[1] + error @ inverse @ error + seen.sum() * math.log(2 * math.pi)
        return (a @ (mean + gain @ error) + system.transition_offset, (cov + cov.T) / 2), -term / 2

    return jax.lax.scan(step, system[:2], y)[1].sum()


def symmetric(gradient):
    """Only the symmetric part of a derivative in a covariance means anything."""
    system, y = jax.device_get(gradient)
    return system._replace(**{k: (x + x.mT) / 2 for k, x in system._asdict().items() if "cov" in k}), y


def inner(left, right):
    return sum(np.vdot(*pair) for pair in zip(jax.tree.leaves(left), jax.tree.leaves(right), strict=True))


score = quick_jit(jax.value_and_grad(gaussian.log_likelihood, (0, 1)))
plain_score = quick_jit(jax.value_and_grad(plain_log_likelihood, (0, 1)))


@quick_jit
def queries(system, y):
    return gaussian.filter(system, y), gaussian.smooth(system, y), gaussian.leave_one_out(system, y)


@pytest.mark.parametrize(
    ("layout", "regime"),
    [(layout, "ordinary") for layout in LAYOUTS] + [("constant", "singular"), ("varying", "known start")],
)
def test_posteriors_match_the_dense_gaussian(layout, regime):
    system, y = problem(layout, regime)
    (filtered, smoothed, left_out), exact = jax.device_get(queries(system, y)), dense(system, y)
    assert_close([smoothed.log_increments.sum(), *smoothed[:3]], exact)
    assert_array_equal(np.isnan(filtered.standardised_innovations), np.isnan(y))
    time = np.arange(len(y))[:, None]
    for t in range(len(y)):
        so_far, others = (dense(system, np.where(kept, y, np.nan)) for kept in (time <= t, time != t))
        assert_close([filtered.mean[t], filtered.cov[t]], [so_far.mean[t], so_far.cov[t]])
        assert_close(filtered.log_increments[: t + 1].sum(), so_far.log_likelihood)
        assert_close(left_out[t], exact.log_likelihood - others.log_likelihood)


@pytest.mark.parametrize(
    ("layout", "regime"),
    [(layout, regime) for layout in ("constant", "varying") for regime in REGIMES]
    + [("wide", "ordinary"), ("wide", "diffuse"), ("one step", "ordinary")],
)
def test_every_gradient_matches_decimal_arithmetic(layout, regime):
    system, y = problem(layout, regime)
    value, gradient = score(system, y)
    # Steps of size one, and steps as large as the parameters themselves.
    for scale in [regime] if layout == "wide" else {"ordinary", regime}:
        parts, tree = jax.tree.flatten(problem(layout, scale, seed=1))
        for chosen in range(len(parts)):
            direction = tree.unflatten(np.nan_to_num(part) * (k == chosen) for k, part in enumerate(parts))
            exact = precise_derivatives(system, y, direction)
            assert_close([value, inner(gradient, direction)], exact[:2], 1e-8)


def test_leave_one_out_under_a_diffuse_prior():
    system, y = problem("constant", "diffuse")
    still = jax.tree.map(np.zeros_like, (system, y))
    whole, *others = (
        precise_derivatives(system, np.where(np.arange(6)[:, None] == t, np.nan, y), still)[0] for t in range(-1, 6)
    )
    assert_close(queries(system, y)[2], whole - np.array(others), 1e-8)


@quick_jit
def hessian_times(point, direction):
    return jax.jvp(jax.grad(gaussian.log_likelihood, (0, 1)), point, direction)[1]


@pytest.mark.parametrize("regime", REGIMES)
def test_hessian_matches_decimal_arithmetic(regime):
    system, y = problem("constant", regime)
    direction = jax.tree.map(np.nan_to_num, problem("constant", regime, seed=1))
    curvature = inner(hessian_times((system, y), direction), direction)
    assert_close(curvature, precise_derivatives(system, y, direction)[2], 1e-7)


def long_problem():
    rng = np.random.default_rng(2)
    return random_system(rng, 2, 2), rng.normal(size=(1100, 2))


@pytest.mark.parametrize("kind", ["settles", "padded", "gaps", "slow", "explosive"])
def test_a_long_series_matches_autodiff(kind):
    system, y = long_problem()
    if kind == "gaps":
        y[500:510] = y[700, 0] = np.nan
    if kind == "padded":
        y[900:] = np.nan
    if kind == "slow":
        system = system._replace(transition=np.eye(2), transition_cov=1e-5 * system.transition_cov)
    if kind == "explosive":
        system = system._replace(transition=1.5 * system.transition)
    (value, gradient), (expected, plain) = score(system, y), plain_score(system, y)
    assert_close([value, gradient], [expected, symmetric(plain)], 1e-8)


def test_settled_gains_are_used_and_have_the_right_hessian(monkeypatch):
    point = long_problem()
    point[1][1000:] = np.nan
    direction = random_system(np.random.default_rng(3), 2, 2), np.ones_like(point[1])
    monkeypatch.setattr(
        likelihood,
        "_stepwise_score",
        lambda system, y, _: likelihood.Score(*jax.tree.map(lambda x: x * np.nan, (y.sum(), system, y, y))),
    )

    def change_in(score):
        return quick_jit(lambda point, line: jax.jvp(lambda *args: score(*args)[1], point, line)[1])

    got = change_in(lambda *args: (None, likelihood.fast_score(*args, None)[1:3]))(point, direction)
    expected = change_in(jax.value_and_grad(plain_log_likelihood, (0, 1)))(point, direction)
    assert_close(got, symmetric(expected), 1e-8)


def test_a_padded_batch_with_both_forms_matches_its_sequences():
    problems = [problem("constant"), problem("constant", "diffuse", seed=1)]
    padded = [(system, np.vstack([y, np.full((2, 2), np.nan)])) for system, y in problems]
    batch = jax.device_get(quick_jit(jax.vmap(jax.value_and_grad(gaussian.log_likelihood)))(*stack(padded)))
    for n, (system, y) in enumerate(problems):
        value, (gradient, _) = score(system, y)
        assert_close([x[n] for x in jax.tree.leaves(batch)], [value, gradient], 1e-8)


def test_a_restart_separates_two_sequences():
    system, y = problem("varying")
    other = problem("varying", seed=1)[0]
    first = {name: np.stack([getattr(system, name)] * 4 + [getattr(other, name)] * 2) for name in System._fields[:2]}
    joined = quick_jit(System.restarting)(system._replace(**first), np.arange(6) == 4)
    head = dense(System(*system[:2], *(x[:4] for x in system[2:])), y[:4])
    tail = dense(System(*other[:2], *(x[4:] for x in system[2:])), y[4:])
    smoothed = jax.device_get(queries(joined, y)[1])
    assert_close(score(joined, y)[0], head.log_likelihood + tail.log_likelihood)
    assert_close(smoothed[:2], [np.concatenate(pair) for pair in zip(head[1:3], tail[1:3], strict=True)])
    assert_close(smoothed.lag_one_cov[3], 0)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(arrays(int, (2, 2), elements=st.integers(-30, 30)), arrays(bool, (6, 2)), st.sampled_from(list(REGIMES)))
def test_the_unit_of_each_state_and_output_changes_nothing(exponents, missing, regime):
    system, y = problem("constant", regime)
    y[missing] = np.nan
    x_unit, y_unit = 10.0**exponents
    x_cov, y_cov = np.outer(x_unit, x_unit), np.outer(y_unit, y_unit)
    units = x_unit, x_cov, np.outer(x_unit, 1 / x_unit), x_unit, x_cov, np.outer(y_unit, 1 / x_unit), y_cov
    rescaled = System(*map(np.multiply, system, units)), y * y_unit
    jacobian = (~np.isnan(y) * np.log(y_unit)).sum()
    assert_close(float(score(*rescaled)[0]) + jacobian, score(system, y)[0], 1e-8)
    assert_close(np.asarray(queries(*rescaled)[1].mean) / x_unit, queries(system, y)[1].mean, 1e-8)


def test_expected_log_joint_has_the_gradient_of_the_likelihood():
    system, y = problem("varying")
    gradient = quick_jit(jax.grad(gaussian.expected_log_joint, (0, 1)))(system, y, queries(system, y)[1])
    assert_close(symmetric(gradient), score(system, y)[1], 1e-9)


@quick_jit
def draws(system, y):
    return jax.vmap(lambda key: (gaussian.sample_path(key, system, y), gaussian.impute(key, system, y)))(keys(20_000))


@pytest.mark.parametrize("regime", ["ordinary", "singular"])
def test_sampled_paths_and_imputations_have_the_exact_moments(regime):
    system, y = problem("constant", regime)
    (paths, filled), exact = jax.device_get(draws(system, y)), dense(system, y)
    centred = paths - exact.mean
    assert_mean(centred, 0)
    assert_mean(products(centred, centred), exact.cov)
    assert_mean(products(centred[:, 1:], centred[:, :-1]), exact.lag_one_cov)

    # With the observation noise moved into the state, the law of y is that of a smoothed state.
    m, p, a, b, q, c, r = system
    design, zeros = np.hstack([c, np.eye(2)]), np.zeros(2)
    wider = np.append(m, zeros), block_diag(p, r), block_diag(a, 0 * r), np.append(b, zeros), block_diag(q, r)
    exact = dense(System(*wider, design, 0 * r), y)
    centred = filled - exact.mean @ design.T
    assert_mean(centred, 0)
    assert_mean(products(centred, centred), design @ exact.cov @ design.T)
    assert_mean(products(centred[:, 1:], centred[:, :-1]), design @ exact.lag_one_cov @ design.T)


def test_prediction_is_smoothing_with_no_data():
    system, y = problem("varying")
    exact = dense(system, y * np.nan)
    later = System(*system[:2], *(x[1:] for x in system[2:]))
    got = quick_jit(gaussian.predict, static_argnums=3)(*system[:2], later, 5)
    assert_close(got, [exact.mean[1:], exact.cov[1:]])


def diffuse_log_prob(system, y):
    return DiffuseLinearGaussian(**system._asdict(), length=len(y)).log_prob(y)


@quick_jit
def diffuse_score(variances, system, y):
    def log_likelihood(variances):
        noise = {
            "observation_cov": variances[:1, None],
            "transition_cov": jnp.diag(jnp.append(variances[1:], 0)),
        }
        return diffuse_log_prob(system._replace(**noise), y)

    return jax.value_and_grad(log_likelihood)(variances)


@pytest.mark.parametrize("gaps", [[], [0, 2, 5, 8, 17], range(20, 590)], ids=["none", "early", "long"])
def test_diffuse_likelihood_matches_the_exact_diffuse_filter(gaps):
    y = np.random.default_rng(0).normal(size=600).cumsum()
    y[gaps] = np.nan
    peer = UnobservedComponents(y, "local linear trend", seasonal=3, use_exact_diffuse=True)

    def exact(variances):
        result = peer.filter(variances, return_ssm=True)
        return result.llf_obs[result.forecasts_error_diffuse_cov[0, 0] < 1e-9].sum()

    variances = np.array([0.5, 0.3, 0.05, 0.1])
    # Long steps with a five-point stencil, since the peer rounds badly after the long gap.
    stencil = {-2: 1 / 12, -1: -8 / 12, 1: 8 / 12, 2: -1 / 12}
    slopes = [sum(w * exact(variances + k * step) for k, w in stencil.items()) / 1e-3 for step in 1e-3 * np.eye(4)]
    system = System(np.zeros(4), 1e12 * np.eye(4), peer["transition"], np.zeros(4), None, peer["design"], None)
    value, gradient = diffuse_score(variances, system, y[:, None])
    assert_close(value, exact(variances), 1e-9)
    assert_allclose(gradient, slopes, rtol=1e-6)


TREND = System(
    np.zeros(2), 1e12 * np.eye(2), np.array([[1.0, 1], [0, 0.9]]), np.array([0.3, -0.1]),
    np.array([[0.5, 0.1], [0.1, 0.2]]), np.array([[1.0, 0.5]]), np.array([[0.7]]),
)  # fmt: skip
DIFFUSE_STARTS = {
    "with drift": {},
    "about another mean": {"initial_mean": np.array([3.0, -2])},
    "no output noise": {"observation_cov": np.zeros((1, 1))},
    "one state known": {"initial_cov": np.diag([1e12, 1])},
    "one state never seen": {"transition": np.eye(2)},
    "one state barely seen": {"transition": np.diag([1, 1 - 5e-4])},
}


@quick_jit
def both_diffuse_forms(system, y):
    def in_square_roots(system, y):
        return gaussian.diffuse_log_likelihood(system, y, jnp.array(1e12 / diffuse_ratio(y.dtype)))

    return [jax.value_and_grad(form, (0, 1))(system, y) for form in (diffuse_log_prob, in_square_roots)]


@pytest.mark.parametrize("case", DIFFUSE_STARTS)
def test_the_split_form_matches_square_roots_from_any_diffuse_start(case):
    y = np.random.default_rng(0).normal(size=(500, 1)).cumsum(0)
    y[[2, 40, 41]] = np.nan
    start = TREND._replace(**DIFFUSE_STARTS[case])
    (value, (system, slopes)), (expected, (exact, exact_slopes)) = both_diffuse_forms(start, y)
    assert_close([value, slopes], [expected, exact_slopes], 1e-8)
    for name in ("transition_offset", "transition_cov", "observation_cov"):
        assert_close(getattr(system, name), getattr(exact, name), 1e-8)
