"""Densities, distribution functions and samplers over the whole range of their parameters, against mpmath and SciPy."""

import itertools

import jax
import mpmath as mp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

from seqppl.distributions import HiddenMarkov
from seqppl.distributions.emission import cdf_bounds, given_observed, log_density, sample

pytestmark = pytest.mark.usefixtures("float64")
SCORES = (-7, -2, -0.3, 0, 1, 6)
G = mp.loggamma


def counts_near(mean, variance, most=np.inf):
    return {0.0, 1.0, *(float(np.clip(np.round(mean + z * variance**0.5), 0, most)) for z in SCORES)}


def student(y, df):
    return G((df + 1) / 2) - G(df / 2) - mp.log(df * mp.pi) / 2 - (df + 1) / 2 * mp.log1p(y**2 / df)


def poisson(y, rate):
    return y * mp.log(rate) - rate - G(y + 1)


def choose(n, y):
    return G(n + 1) - G(y + 1) - G(n - y + 1)


def binomial(y, p, n):
    return choose(n, y) + y * mp.log(p) + (n - y) * mp.log1p(-p)


def negative_binomial(y, mean, size):
    return choose(size + y - 1, y) - size * mp.log1p(mean / size) - y * mp.log1p(size / mean)


def gamma(y, shape, rate):
    return shape * mp.log(rate * y) - rate * y - G(shape) - mp.log(y)


def log_beta(a, b):
    return G(a) + G(b) - G(a + b)


def beta(y, a, b):
    return (a - 1) * mp.log(y) + (b - 1) * mp.log1p(-y) - log_beta(a, b)


def von_mises(y, concentration):
    return concentration * mp.cos(y - mp.mpf(0.5)) - mp.log(2 * mp.pi * mp.besseli(0, concentration))


# The law, its log-density in mpmath, and rows of a value and its parameters.
FAMILIES = {
    "student_t": (
        dist.StudentT,
        student,
        list(itertools.product([-1e6, -30, *SCORES], [1e-3, 0.3, 2, 29, 31, 1e4, 1e9, 1e16, 1e25, 1e60])),
    ),
    "poisson": (
        dist.Poisson,
        poisson,
        [(y, rate) for rate in [1e-200, 1e-3, 3, 16, 900, 1e6, 1e9, 1e14] for y in counts_near(rate, rate)],
    ),
    "binomial": (
        lambda p, n: dist.Binomial(n, p),
        binomial,
        [
            (y, p, n)
            for p, n in itertools.product([1e-30, 1e-12, 0.3, 1 - 1e-9], [1, 12, 1e4, 1e9, 1e14])
            for y in counts_near(n * p, n * p * (1 - p), n)
        ],
    ),
    "negative_binomial": (
        dist.NegativeBinomial2,
        negative_binomial,
        [
            (y, mean, size)
            for mean, size in itertools.product([1e-8, 7, 1e4, 1e11], [1e-3, 0.5, 20, 1e6, 1e15, 1e40])
            for y in counts_near(mean, mean + mean**2 / size)
        ],
    ),
    "gamma": (
        dist.Gamma,
        gamma,
        [
            (np.exp(z / max(shape, 1) ** 0.5) * shape / rate, shape, rate)
            for z, shape, rate in itertools.product(SCORES, [1e-4, 0.2, 1, 14, 16, 1e5, 1e10, 1e14], [1e-9, 3])
        ],
    ),
    "beta": (
        dist.Beta,
        beta,
        [
            (special.expit(np.log(a / b) + z / max(min(a, b), 1) ** 0.5), a, b)
            for z, (a, b) in itertools.product(SCORES, [(0.01, 0.5), (2, 3), (0.5, 1e12), (1e12, 3e12)])
        ],
    ),
    "beta_binomial": (
        lambda a, b: dist.BetaBinomial(a, b, 20),
        lambda y, a, b: choose(20, y) + log_beta(a + y, b + 20 - y) - log_beta(a, b),
        [(y, a, 2 * a) for y in (0, 7, 20) for a in (1e-3, 2, 1e8, 1e18)],
    ),
    "von_mises": (
        lambda concentration: dist.VonMises(0.5, concentration),
        von_mises,
        [
            (np.clip(0.5 + z / max(concentration, 4) ** 0.5, -3, 3), concentration)
            for z, concentration in itertools.product(SCORES, [1e-9, 2, 50, 9e3, 2e4, 1e9, 1e15])
        ],
    ),
    "hurdle_gamma": (
        lambda shape: dist.HurdleGamma(0.25, shape, shape),
        lambda y, shape: mp.log(0.75) + gamma(y, shape, shape) if y else mp.log(0.25),
        list(itertools.product([0, 1, 1 + 1e-7], [0.5, 1e14])),
    ),
    "zero_inflated_poisson": (
        lambda rate: dist.ZeroInflatedPoisson(0.25, rate),
        lambda y, rate: mp.log(0.75 * mp.exp(poisson(y, rate)) + 0.25 * (y == 0)),
        [(y, rate) for rate in (2, 1e13) for y in counts_near(rate, rate)],
    ),
}


# A slope is a difference of terms of this size, so the last digit of the value moves it by as much.
TERMS = dict.fromkeys(FAMILIES, lambda y, first: 0) | {
    "student_t": lambda y, df: y**2,
    "binomial": lambda y, p: y,
    "gamma": lambda y, shape: shape,
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_density_and_its_slope_keep_their_digits(name):
    law, exact, rows = FAMILIES[name]
    y, first, *rest = np.array(rows, float).T

    def stretched(log_factor, y, first, *rest):
        return log_density(law(first * jax.numpy.exp(log_factor), *rest), y, True)

    # Row by row, so that each takes the form that suits its own size.
    each = jax.jit(jax.value_and_grad(stretched))
    ours, slopes = np.array([each(0.0, *row) for row in zip(y, first, *rest, strict=True)]).T
    with mp.workdps(120):
        rows, step = [[mp.mpf(float(x)) for x in row] for row in rows], mp.mpf(10) ** -35
        expected = [exact(*row) for row in rows]
        moved = [exact(y, first * (1 + step), *rest) for y, first, *rest in rows]
        expected_slopes = np.array([(b - a) / step for a, b in zip(expected, moved, strict=True)], float)
    np.testing.assert_allclose(ours, np.array(expected, float), rtol=1e-8, atol=1e-8)
    assert (abs(slopes - expected_slopes) <= 1e-6 * (1 + abs(expected_slopes)) + 1e-15 * TERMS[name](y, first)).all()


def von_mises_cdf(y, concentration):
    def one(y, concentration):
        marks = [0.5 + z / concentration**0.5 for z in (-12, -4, 0, 4, 12)]
        points = [-mp.pi, *(mark for mark in marks if -np.pi < mark < y), y]
        scale = 2 * mp.pi * mp.besseli(0, concentration)
        return mp.quad(lambda x: mp.exp(concentration * mp.cos(x - 0.5)) / scale, points, method="gauss-legendre")

    with mp.workdps(25):
        return np.array([one(*row) for row in zip(y.tolist(), concentration.tolist(), strict=True)], float)


def gamma_lower(shape, x):
    """SciPy's incomplete gamma function stops its series early at large shapes, where Temme's expansion is exact."""
    with mp.workdps(60):
        exact = []
        for a, at in zip(map(mp.mpf, shape.tolist()), map(mp.mpf, x.tolist()), strict=True):
            if a < 5e5:
                exact.append((mp.gammainc(a, 0, at, regularized=True), mp.gammainc(a, at, regularized=True)))
                continue
            gap = at / a - 1 or mp.mpf(10) ** -20
            eta = mp.sign(gap) * mp.sqrt(2 * (gap - mp.log1p(gap)))
            term = mp.npdf(eta * mp.sqrt(a)) / mp.sqrt(a) * (1 / gap - 1 / eta)
            exact.append((mp.ncdf(eta * mp.sqrt(a)) - term, mp.ncdf(-eta * mp.sqrt(a)) + term))
    return np.array(exact, float).T


CDFS = {
    "student_t": lambda y, df: special.stdtr(df, y),
    "poisson": lambda y, rate: gamma_lower(y + 1, rate)[1],
    "binomial": lambda y, p, n: np.where(y < n, special.betaincc(y + 1, n - y, p), 1),
    "negative_binomial": lambda y, mean, size: np.where(
        size > 1e30,
        gamma_lower(y + 1, mean)[1],
        np.where(
            size > mean,
            special.betaincc(y + 1, size, mean / (size + mean)),
            special.betainc(size, y + 1, size / (size + mean)),
        ),
    ),
    "gamma": lambda y, shape, rate: gamma_lower(shape, y * rate)[0],
    "beta": lambda y, a, b: special.betainc(a, b, y),
    "von_mises": von_mises_cdf,
    "hurdle_gamma": lambda y, shape: 0.25 + 0.75 * gamma_lower(shape, y * shape)[0],
    "zero_inflated_poisson": lambda y, rate: 0.25 + 0.75 * gamma_lower(y + 1, rate)[1],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CDFS)
def test_a_distribution_function_keeps_its_digits_into_the_lower_tail(name):
    law, _, rows = FAMILIES[name]
    y, *parameters = np.array(rows, float).T
    _, at_most = jax.jit(lambda y, *parameters: cdf_bounds(law(*parameters), y))(y, *parameters)
    with np.errstate(all="ignore"):
        expected = CDFS[name](y, *parameters)
    np.testing.assert_allclose(at_most, expected, rtol=1e-6, atol=1e-10 if name == "von_mises" else 1e-300)


SAMPLED = {
    "student_t": [(0.3,), (5,), (1e18,), (np.inf,)],
    "poisson": [(0.5,), (999,), (1001,), (1e7,), (1e15,)],
    "binomial": [(0.3, 12), (1e-12, 1e13), (0.3, 1e9), (0.7, 1e14), (1 - 1e-9, 1e12)],
    "negative_binomial": [(7, 0.5), (7, 1e30), (1e11, 2), (1e11, 1e15)],
    "gamma": [(0.05, 3), (1e8, 3), (1e18, 3)],
    "von_mises": [(1e-9,), (2,), (1e6,), (1e7,), (1e18,)],
    "zero_inflated_poisson": [(2,), (1e13,)],
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SAMPLED)
def test_draws_follow_the_distribution_function(name):
    @jax.jit
    def drawn(*parameters):
        law = FAMILIES[name][0](*parameters)
        return cdf_bounds(law, sample(law, jax.random.key(0), (20_000, *law.batch_shape)).astype(float))

    below, at_most = drawn(*np.array(SAMPLED[name], float).T)
    uniform = below + np.random.default_rng(0).random(below.shape) * (at_most - below)
    assert min(stats.kstest(column, "uniform").pvalue for column in uniform.T) > 1e-3


def test_a_plain_numpyro_family_is_exact_within_a_users_chain():
    y, chain = np.array([-1.0, 0.3, 2.0]), (np.ones(1), np.ones((1, 1)))
    ours = jax.jit(lambda df: HiddenMarkov(*chain, dist.StudentT(df), length=3).log_prob(y))(np.array([1e17]))
    assert ours == pytest.approx(stats.norm.logpdf(y).sum(), abs=1e-12)


SHAPE = np.array([[2.0, 1.1, -0.4], [1.1, 1.0, 0.1], [-0.4, 0.1, 0.7]])
CENTRE = np.array([1.0, -2.0, 0.5])


@pytest.mark.parametrize("df", [3.5, 1e18])
def test_a_multivariate_t_scores_whichever_entries_are_observed(df):
    seen = np.array(list(itertools.product([True, False], repeat=3)))
    y = np.where(seen, [0.2, 1.0, -1.5], np.nan)
    law = dist.MultivariateStudentT(df, CENTRE, np.linalg.cholesky(SHAPE))
    peer = stats.multivariate_normal if df > 1e9 else lambda *moments: stats.multivariate_t(*moments, df)
    expected = [
        peer(CENTRE[own], SHAPE[np.ix_(own, own)]).logpdf(row[own]) if own.any() else 0
        for row, own in zip(y, seen, strict=True)
    ]
    np.testing.assert_allclose(jax.jit(log_density, static_argnums=2)(law, y, False), expected, atol=1e-10)


@pytest.mark.slow
def test_the_missing_entry_of_a_multivariate_t_is_drawn_from_its_conditional_law():
    law = dist.MultivariateStudentT(3.5, CENTRE, np.linalg.cholesky(SHAPE))
    draws = jax.jit(given_observed)(law, jax.random.key(0), np.tile([np.nan, 3.0, -1.5], (20_000, 1)))
    grid = np.linspace(-200, 200, 40_001)
    joint = stats.multivariate_t(CENTRE, SHAPE, 3.5).pdf(np.column_stack(np.broadcast_arrays(grid, 3.0, -1.5)))
    assert stats.kstest(draws[:, 0], lambda x: np.interp(x, grid, joint.cumsum() / joint.sum())).pvalue > 1e-3
