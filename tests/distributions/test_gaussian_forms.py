"""The banded, split and collapsed forms, against a dense Gaussian and against the square-root form."""

from functools import partial
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from kernels.helpers import assert_close, assert_mean, keys, products, quick_jit
from numpy.testing import assert_allclose
from oracles import dense_gaussian
from scipy.linalg import block_diag, toeplitz
from scipy.signal import lfilter
from scipy.stats import multivariate_normal

from seqppl.distributions import DiffuseLinearGaussian, LinearGaussian, TimeVarying
from seqppl.distributions.gaussian_forms import Form
from seqppl.distributions.linear_gaussian import Diagonal
from seqppl.kernels import gaussian

pytestmark = pytest.mark.usefixtures("float64")
slow = partial(pytest.param, marks=pytest.mark.slow)
LENGTH = 24
PANEL = np.isin(np.arange(LENGTH), [0, 11])


def trend_and_season(period):
    season = np.eye(period - 1, k=-1)
    season[0] = -1
    return block_diag([[1, 1], [0, 1]], season), np.eye(1, period + 1) + np.eye(1, period + 1, 2)


def in_square_roots(law):
    """The same model with every matrix written out, and a transition that only the square-root form takes."""
    full = law.in_full({name: jnp.asarray(getattr(law, name), float) for name in law.axes})
    full = {name: TimeVarying(value) if name in law.varying else value for name, value in full.items()}
    full["transition"] = TimeVarying(jnp.broadcast_to(full["transition"], (law.length, *full["transition"].shape)))
    return type(law)(**full, length=law.length, starts=law.starts, shown=law.shown and np.array(law.shown))


def answers(law, y):
    moments = law.filter(y), law.smooth(y), law.fitted_moments(y), law.predicted_moments(y)
    return *moments, law.one_step(y), law.residual_bounds(y)[0], law.leave_one_out(y)


def assert_same(got, expected, tolerance):
    for mine, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        assert_allclose(mine, theirs, rtol=tolerance, atol=tolerance)


def score(build, parameters, y):
    return quick_jit(jax.value_and_grad(lambda p, y: build(p).log_prob(y), (0, 1)))(parameters, y)


@pytest.mark.parametrize("degree", [0, 2])
def test_the_banded_form_matches_a_dense_toeplitz_covariance(degree):
    rng, polynomial = np.random.default_rng(0), np.array([1, -0.5, 0.3][: degree + 1])
    y, autocovariances = rng.normal(size=LENGTH), np.array([2.0, -0.7, 0.3, 0.1])
    y[[0, 10, 22, 23]] = np.nan

    def exact(y, autocovariances):
        pieces = (np.convolve(y[span], polynomial, "valid") for span in np.s_[1:10, 11:22])
        padded = np.pad(autocovariances, (0, LENGTH))
        return sum(multivariate_normal(cov=toeplitz(padded[: len(w)])).logpdf(w) for w in pieces)

    def banded(y, autocovariances):
        return gaussian.banded_log_likelihood(y, polynomial, autocovariances, PANEL)

    run = quick_jit(jax.value_and_grad(banded, (0, 1), has_aux=True))
    (value, sound), gradient = run(y, autocovariances)
    a, b = 3e-4 * rng.normal(size=LENGTH), 3e-4 * rng.normal(size=4)
    stencil = {-2: 1 / 12, -1: -8 / 12, 1: 8 / 12, 2: -1 / 12}
    change = sum(weight * exact(y + k * a, autocovariances + k * b) for k, weight in stencil.items())
    assert sound
    assert_close(value, exact(y, autocovariances))
    assert_allclose(gradient[0] @ a + gradient[1] @ b, change, rtol=1e-7)
    assert not run(np.where(np.arange(LENGTH) == 5, np.nan, y), autocovariances)[0][1]
    assert not run(y, np.array([1.0, 0.9, 0, 0]))[0][1]


def structural(sds, length, period, **options):
    transition, observation = trend_and_season(period)
    noise, offset = Diagonal(sds[:3] ** 2), np.eye(period + 1)[1] * sds[4]
    matrices = transition, noise, observation, sds[3:4, None] ** 2
    law = DiffuseLinearGaussian(
        np.zeros(period + 1), 1e12, *matrices, length=length, transition_offset=offset, **options
    )
    return law.laid_out(length, law.starts, unbroken=True)


@pytest.mark.slow
@pytest.mark.parametrize(("length", "period"), [(160, 12), (3000, 4)])
def test_a_structural_model_keeps_its_digits_at_any_ratio_of_variances(length, period):
    """The longer series is too ill-conditioned for the banded form when the slope and the level hardly move."""
    build, rng = partial(structural, length=length, period=period), np.random.default_rng(0)
    fast = quick_jit(jax.value_and_grad(lambda sds, y: build(sds).log_prob(y)))
    exact = quick_jit(jax.value_and_grad(lambda sds, y: in_square_roots(build(sds)).log_prob(y)))
    for sds in [[0.3, 0.01, 0.1, 1], [1e-7, 1e-9, 1e-7, 1], [0, 0, 1, 0], [1, 1e-6, 0, 0], [0, 1, 0, 1e-4]]:
        sds = np.append(sds, 1e-3)
        level = (sds[4] + sds[1] * rng.normal(size=length)).cumsum().cumsum() + sds[0] * rng.normal(
            size=length
        ).cumsum()
        season = np.resize(rng.normal(size=period), length) + lfilter(
            [sds[2]], np.ones(period), rng.normal(size=length)
        )
        y = (level + season + sds[3] * rng.normal(size=length))[:, None]
        y[-7:] = np.nan
        (value, gradient), (expected, slopes) = fast(sds, y), exact(sds, y)
        assert_allclose(value, expected, rtol=1e-9, atol=1e-6)
        assert_allclose(gradient * sds, slopes * sds, rtol=1e-6, atol=1e-5)


def test_a_short_structural_model_compiles_the_banded_form_alone():
    with mock.patch.object(Form, "__init__", side_effect=AssertionError):
        jax.eval_shape(lambda sds, y: structural(sds, 160, 12).log_prob(y), np.ones(5), np.zeros((160, 1)))


def mixed(p, starts=None, unbroken=False):
    """A diffuse level and season, a stationary autoregression, and a drifting coefficient."""
    season = trend_and_season(6)[0]
    transition = jax.scipy.linalg.block_diag(season[1:, 1:], jnp.stack([p["ar"], jnp.array([1.0, 0])]), 1)
    observation = np.tile(np.append([1, 1, 0, 0, 0, 0], [1, 0, 0]), (LENGTH, 1, 1)).astype(float)
    observation[:, 0, 8] = np.cos(np.arange(LENGTH))
    law = DiffuseLinearGaussian(
        p["mean"] * np.eye(9)[6],
        jnp.diag(jnp.where(np.isin(np.arange(9), [6, 7]), p["start"], 1e12)),
        transition,
        Diagonal(p["variances"]),
        TimeVarying(observation + p["ma"] * np.eye(1, 9, 7)),
        TimeVarying(p["noise"]),
        length=LENGTH,
        transition_offset=TimeVarying(p["push"]),
        starts=starts,
        pattern=block_diag(season[1:, 1:], [[1, 1], [1, 0]], 1) != 0,
        shown=np.eye(9)[[0, 6]] + np.eye(9)[[1, 8]],
    )
    return law.laid_out(LENGTH, starts, unbroken=unbroken)


def mixed_problem():
    rng = np.random.default_rng(1)
    p = {"ar": np.array([0.5, -0.2]), "ma": 0.4, "mean": 0.3, "start": 1.5, "variances": rng.uniform(0.1, 1, 9)}
    p |= {"noise": rng.uniform(0, 1, (LENGTH, 1, 1)), "push": rng.normal(size=(LENGTH, 9))}
    y = rng.normal(size=(LENGTH, 1))
    y[[1, 15, 23]] = np.nan
    return p, y


@pytest.mark.slow
@pytest.mark.parametrize("starts", [None, PANEL], ids=["one", "panel"])
def test_the_split_form_matches_square_roots(starts):
    # Told that there are no gaps, it has no fallback to lean on.
    (p, y), build = mixed_problem(), partial(mixed, starts=starts, unbroken=True)
    assert_close(score(build, p, y), score(lambda p: in_square_roots(build(p)), p, y), 1e-7)
    got = quick_jit(lambda p, y: answers(build(p), y))(p, y)
    expected = quick_jit(lambda p, y: answers(in_square_roots(build(p)), y))(p, y)
    # While the start is diffuse, filtered and predicted variances are huge, and only their leading digits are known.
    settled = np.isin(np.arange(LENGTH), [9, 10, 22, 23])
    for part in (0, 3):
        assert_close(*([x[settled] for x in side[part][:2]] for side in (got, expected)), 1e-7)
    assert_same([got[1:3], got[4:]], [expected[1:3], expected[4:]], 1e-7)


@pytest.mark.slow
def test_the_split_form_gives_way_after_a_long_gap():
    y = np.random.default_rng(0).normal(size=(3000, 1)).cumsum(0)
    y[20:2980] = np.nan
    law = structural(np.array([0.1, 1, 0.1, 1, 0]), 3000, 3, shown=1).laid_out(3000)

    def both(law, y):
        return law.log_prob(y), law.smooth(y)

    assert_close(quick_jit(both)(law, y), quick_jit(both)(in_square_roots(law), y), 1e-9)


def moving_average(theta):
    response = jnp.array([1, theta])
    cov, start = jnp.outer(response, response), jnp.array([[1 + theta**2, theta], [theta, theta**2]])
    matrices = np.eye(2, k=1), cov, np.eye(1, 2), np.zeros((1, 1))
    return LinearGaussian(np.zeros(2), start, *matrices, length=300, pattern=np.eye(2, k=1)).laid_out(
        300, unbroken=True
    )


def test_a_moving_average_need_not_be_invertible():
    y, run = np.random.default_rng(0).normal(size=300), quick_jit(lambda theta, y: moving_average(theta).log_prob(y))
    for theta in (0.7, -1.0, 1.3, -3.7):
        exact = multivariate_normal(cov=toeplitz(np.pad([1 + theta**2, theta], (0, 298)))).logpdf(y)
        assert_close(run(theta, y[:, None]), exact, 1e-9)


def factors(p, starts=None, unbroken=False):
    matrices = p["transition"], Diagonal(p["noise"]), p["loadings"], Diagonal(p["variances"])
    law = LinearGaussian(np.zeros(3), 2.0, *matrices, length=LENGTH, observation_offset=p["mean"], shown=2)
    return law.laid_out(LENGTH, starts, unbroken=unbroken)


def factor_problem(ragged):
    rng = np.random.default_rng(2)
    p = {"transition": rng.normal(0, 0.4, (3, 3)), "noise": np.array([1, 0.5]), "loadings": rng.normal(size=(5, 2))}
    p |= {"variances": rng.uniform(0.2, 2, 5), "mean": rng.normal(size=5)}
    y = rng.normal(size=(LENGTH, 5))
    y[-2:] = np.nan
    if ragged:
        y[rng.random(y.shape) < 0.3] = y[3] = y[5, 1:] = y[0, :4] = np.nan
    return p, y


@pytest.mark.parametrize("ragged", [True, slow(False)])
def test_collapsed_rows_match_a_dense_gaussian(ragged):
    p, y = factor_problem(ragged)
    value = quick_jit(lambda p, y: factors(p, unbroken=not ragged).log_prob(y))
    one_exact_column = p | {"variances": p["variances"] * [1, 1, 1e-10, 1, 1]}
    for each in (p, one_exact_column, p | {"loadings": p["loadings"][:, :1] * [1, 2]}):
        noises = np.diag([*each["noise"], 0]), np.pad(each["loadings"], ((0, 0), (0, 1))), np.diag(each["variances"])
        exact = dense_gaussian(np.zeros(3), 2 * np.eye(3), each["transition"], *noises, y - each["mean"])
        assert_close(value(each, y), exact.log_likelihood, 1e-9)


@pytest.mark.slow
@pytest.mark.parametrize(("ragged", "starts"), [(True, PANEL), (False, None)])
def test_collapsed_rows_match_square_roots(ragged, starts):
    (p, y), build = factor_problem(ragged), partial(factors, starts=starts, unbroken=not ragged)
    sides = build, lambda p: in_square_roots(build(p))
    scores = [quick_jit(jax.value_and_grad(lambda p, y, side=side: side(p).log_prob(y), (0, 1))) for side in sides]
    # A state that nothing loads on still has a gradient in its loadings.
    for each in (p, p | {"loadings": p["loadings"] * [1, 0]}):
        assert_close(*(run(each, y) for run in scores), 1e-9)

    def asked(side, p, y):
        return answers(side(p), y), side(p).viterbi(y).states, side(p).expected_log_joint(side(p).expectations(y), y)

    assert_same(*(quick_jit(partial(asked, side))(p, y) for side in sides), 1e-8)


@pytest.mark.study
@pytest.mark.parametrize("form", ["banded", "split", "collapsed"])
def test_hessians_match_square_roots(form):
    build, (p, y) = {
        "banded": (
            partial(structural, length=LENGTH, period=4),
            (np.linspace(0.2, 1, 5), np.sin(np.arange(LENGTH))[:, None]),
        ),
        "split": (partial(mixed, unbroken=True), mixed_problem()),
        "collapsed": (factors, factor_problem(ragged=True)),
    }[form]

    def curvature(build):
        return quick_jit(lambda p: jax.jvp(jax.grad(lambda p: build(p).log_prob(y)), (p,), (p,))[1])(p)

    assert_close(curvature(build), curvature(lambda p: in_square_roots(build(p))), 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["split", "collapsed"])
def test_draws_have_the_smoother_s_moments(form):
    build, (p, y) = (partial(mixed, starts=PANEL, unbroken=True), mixed_problem())
    if form == "collapsed":
        build, (p, y) = factors, factor_problem(ragged=True)

    @jax.jit
    def run(p, y):
        law = build(p)
        queries = law.sample_states, law.impute, law.sample_left_out
        draws = jax.vmap(lambda key: [query(key, y) for query in queries])(keys(4000))
        blanked = jnp.where(np.arange(LENGTH)[:, None] == np.array([2, 20])[:, None, None], np.nan, y)
        return draws, law.smooth(y), law.fitted_moments(blanked), law.fitted_moments(y)

    (paths, filled, left_out), smoothed, without, (mean, variance) = jax.tree.map(np.asarray, run(p, y))
    assert_mean(paths, smoothed.mean)
    assert_mean(products(paths - smoothed.mean, paths - smoothed.mean), smoothed.cov)
    gaps, seen = np.isnan(y), ~np.isnan(y[20])
    for draws, centre, spread in (
        (filled[:, gaps], mean[gaps], variance[gaps]),
        (left_out[:, 20, seen], without[0][1, 20, seen], without[1][1, 20, seen]),
    ):
        assert_mean(draws, centre)
        assert_mean((draws - centre) ** 2, spread)


def test_many_columns_form_no_square_matrix():
    def work(loadings, variances, y):
        law = LinearGaussian(np.zeros(2), 1.0, np.eye(2) / 2, np.eye(2), loadings, Diagonal(variances), length=9)
        return law.log_prob(y), law.fitted_moments(y), law.residual_bounds(y), law.impute(jax.random.key(0), y)

    text = str(jax.make_jaxpr(work)(np.ones((77, 2)), np.ones(77), np.ones((9, 77))))
    assert "[9,77]" in text
    assert "77,77" not in text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observation_cov": Diagonal([1.0, 0, 1])}, r"observation_cov\[1\] is 0"),
        ({"transition_cov": Diagonal([-1.0])}, r"transition_cov\[0\] is -1"),
        ({"transition_cov": Diagonal(np.ones(3))}, "describes 3 states, but initial_mean has 2"),
        ({"pattern": np.eye(3)}, "pattern must have the shape of transition"),
        ({"shown": 3}, "shown must be from 1 to 2"),
    ],
)
def test_bad_structure_is_refused(changes, message):
    arguments = {"transition_cov": np.eye(2), "observation": np.ones((3, 2)), "observation_cov": Diagonal(np.ones(3))}
    with pytest.raises(ValueError, match=message):
        LinearGaussian(np.zeros(2), 1.0, np.eye(2), **arguments | changes, length=4, validate_args=True)
