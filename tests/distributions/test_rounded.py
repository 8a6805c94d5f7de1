"""The probabilities of rounding intervals, against differences of SciPy's distribution functions."""

import itertools

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import integrate, stats

from seqppl.distributions import Rounded
from seqppl.distributions.emission import cdf_bounds, given_observed, log_density, sample

pytestmark = pytest.mark.usefixtures("float64")
STEP = 0.25
SPREADS = STEP * np.array([1e-6, 0.02, 0.3, 1, 4])
CENTRE = 2.1


def gamma(spread):
    return (CENTRE / spread) ** 2, CENTRE / spread**2


# From a spread: our law, and SciPy's.
LAWS = {
    "normal": (lambda s: dist.Normal(CENTRE, s), lambda s: stats.norm(CENTRE, s)),
    "student_t": (lambda s: dist.StudentT(2.5, CENTRE, s), lambda s: stats.t(2.5, CENTRE, s)),
    "nearly normal t": (lambda s: dist.StudentT(1e17, CENTRE, s), lambda s: stats.norm(CENTRE, s)),
    "log_normal": (lambda s: dist.LogNormal(np.log(CENTRE), s), lambda s: stats.lognorm(s, scale=CENTRE)),
    "gamma": (lambda s: dist.Gamma(*gamma(4 * s)), lambda s: stats.gamma(gamma(4 * s)[0], 0, 1 / gamma(4 * s)[1])),
    "hurdle_gamma": (
        lambda s: dist.HurdleGamma(0.2, *gamma(4 * s)),
        lambda s: stats.gamma(gamma(4 * s)[0], 0, 1 / gamma(4 * s)[1]),
    ),
}


def exact_masses(name, y, spreads):
    peer = LAWS[name][1](spreads)
    lower = np.where((y == STEP) & (name in ("gamma", "log_normal")), 0, y - STEP / 2)
    upper = y + STEP / 2
    mass = np.where(y > CENTRE, peer.sf(lower) - peer.sf(upper), peer.cdf(upper) - peer.cdf(lower))
    return 0.8 * mass + 0.2 * (y == 0) if name == "hurdle_gamma" else mass


@pytest.mark.parametrize(
    "name", [name if name == "normal" else pytest.param(name, marks=pytest.mark.slow) for name in LAWS]
)
def test_an_interval_has_its_probability_and_its_slope(name):
    y = STEP * np.arange(name != "hurdle_gamma", 40)[:, None]

    def ours(log_spread):
        return log_density(Rounded(LAWS[name][0](jax.numpy.exp(log_spread)), STEP), y, True)

    value, slope = jax.jit(lambda at: jax.jvp(ours, (at,), (np.ones(5),)))(np.log(SPREADS))
    with np.errstate(divide="ignore", invalid="ignore"):
        exact, ahead, behind = (np.log(exact_masses(name, y, SPREADS * np.exp(by))) for by in (0, 1e-5, -1e-5))
        exact_slope = (ahead - behind) / 2e-5
    assert np.isfinite(value).all()
    assert np.isfinite(slope).all()
    # SciPy underflows beyond.
    held = exact > -600
    np.testing.assert_allclose((value + np.log(STEP) * (y > 0))[held], exact[held], atol=2e-6)
    np.testing.assert_allclose(slope[held], exact_slope[held], atol=1e-4, rtol=1e-5)


def test_a_fine_grid_gives_the_density():
    steps, y = np.array([0, 1e-14, 1e-6, 0.004, 0.011]), np.array([-3, 0, 0.4, 9.0])[:, None]
    ours = jax.jit(lambda steps: Rounded(dist.Normal(np.zeros(5)), steps).log_prob(y))(steps)
    nodes, weights = np.polynomial.legendre.leggauss(8)
    exact = np.log(stats.norm.pdf(y[..., None] + steps[:, None] * nodes / 2) @ weights / 2)
    np.testing.assert_allclose(ours, exact, atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["normal", "gamma", "hurdle_gamma", "von_mises"])
def test_draws_and_residuals_agree_with_the_probabilities(name):
    step = np.pi / 8 if name == "von_mises" else STEP
    base = dist.VonMises(3.0, 4.0) if name == "von_mises" else LAWS[name][0](0.1 if name == "normal" else 0.6)

    @jax.jit
    def drawn(law):
        y = sample(law, jax.random.key(0), (20_000,))
        return y, log_density(law, y, True), *cdf_bounds(law, y)

    y, density, below, at_most = map(np.asarray, drawn(Rounded(base, step)))
    np.testing.assert_allclose(y / step, np.round(y / step), atol=1e-12)
    mass = np.exp(density) * np.where((y == 0) & (name == "hurdle_gamma"), 1, step)
    np.testing.assert_allclose(at_most - below, mass, atol=1e-7)
    assert stats.kstest(below + np.random.default_rng(0).random(len(y)) * mass, "uniform").pvalue > 1e-3


def box(centre, shape, df, y):
    """The probability of the unit square around y: one side by quadrature, and the other by its conditional law."""
    slope, rest = shape[0, 1] / shape[0, 0], np.linalg.det(shape) / shape[0, 0]

    def strip(x):
        stretch = (df + (x - centre[0]) ** 2 / shape[0, 0]) / (df + 1)
        ends = (y[1] + np.array([[-0.5], [0.5]]) - centre[1] - slope * (x - centre[0])) / np.sqrt(stretch * rest)
        return stats.t.pdf(x, df, centre[0], shape[0, 0] ** 0.5) * np.diff(stats.t.cdf(ends, df + 1), axis=0)[0]

    return integrate.fixed_quad(strip, y[0] - 0.5, y[0] + 0.5, n=60)[0]


@pytest.mark.slow
@pytest.mark.parametrize("df", [5.0, np.inf])
def test_boxes_have_nearly_their_probabilities(df):
    centre, cells = np.array([0.2, -0.3]), np.array(list(itertools.product(np.arange(-7.0, 8), repeat=2)))

    @jax.jit
    def masses(root):
        base = (
            dist.MultivariateStudentT(df, centre, root)
            if df < np.inf
            else dist.MultivariateNormal(centre, scale_tril=root)
        )
        return jax.numpy.exp(Rounded(base, 1.0).log_prob(cells))

    for spreads, correlation in [((0.3, 0.3), 0.5), ((0.3, 1.5), 0.8), ((1.5, 0.3), 0.8), ((0.5, 0.5), 0.8)]:
        shape = np.outer(spreads, spreads) * np.array([[1, correlation], [correlation, 1]])
        exact = np.array([box(centre, shape, min(df, 1e9), cell) for cell in cells])
        distance = np.abs(masses(np.linalg.cholesky(shape)) - exact).sum() / 2
        assert distance < 0.01


@pytest.mark.slow
def test_one_rounded_column_beside_an_exact_one_is_exact_and_is_imputed_on_its_grid():
    root = np.linalg.cholesky([[0.09, 0.24], [0.24, 1.0]])
    law = Rounded(dist.MultivariateNormal(np.zeros(2), scale_tril=root), np.array([1.0, 0]), np.array([0, np.nan]))
    y = np.array([[1, 1.3], [np.nan, 1.3], [1, np.nan], [np.nan, np.nan]])
    given = np.diff(stats.norm(0.24 * 1.3, 0.18).cdf([0.5, 1.5]))[0]
    expected = [given * stats.norm.pdf(1.3), stats.norm.pdf(1.3), np.diff(stats.norm(0, 0.3).cdf([0.5, 1.5]))[0], 1]
    np.testing.assert_allclose(np.exp(jax.jit(law.log_prob)(y)), expected, rtol=1e-10)
    draws = jax.jit(given_observed)(law, jax.random.key(0), np.tile(y, (10_000, 1, 1)))
    assert (draws[:, 1, 0] == 1).mean() == pytest.approx(given, abs=0.012)
    assert draws[:, 2, 1].mean() == pytest.approx(0.8 * stats.truncnorm(0.5 / 0.3, 1.5 / 0.3).mean(), abs=0.02)


def test_a_family_without_intervals_is_refused():
    with pytest.raises(TypeError, match="got Poisson"):
        Rounded(dist.Poisson(1.0), 1.0)
