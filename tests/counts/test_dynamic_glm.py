"""Counts behind a Gaussian signal, against a fine grid and against plain importance sampling."""

import jax
import numpy as np
import pytest
from counts import oracles
from numpy.testing import assert_allclose
from scipy import stats

from seqppl.distributions import DynamicGLM, TimeVarying

pytestmark = pytest.mark.usefixtures("float64")
KEY, STEPS = jax.random.key(0), 40
OPTIONS = {
    "poisson": {"exposure": np.linspace(0, 3, STEPS)},
    "negative_binomial": {"exposure": np.linspace(0.5, 3, STEPS), "dispersion": 0.6},
    "bernoulli": {"exposure": np.ones(STEPS)},
    "binomial": {"exposure": np.arange(STEPS) % 7},
}
EACH_FAMILY = [pytest.param(name, marks=[pytest.mark.slow] * (name != "poisson")) for name in OPTIONS]


def one_state(family, move, noise, offset, size=1, length=STEPS, **options):
    """With `size=2`, the same model with an idle second state, for which quadrature cannot be used."""
    first = np.eye(1, size)[0]
    options = (OPTIONS[family] if length == STEPS else {}) | options
    options |= {"exposure": TimeVarying(options["exposure"])} if "exposure" in options else {}
    system = 0 * first, np.diag(first), move * np.diag(first), noise**2 * np.diag(first), first
    return DynamicGLM(*system, family, length=length, observation_offset=offset, **options)


def simulate(family, move, noise, offset, seed=0, length=STEPS):
    rng = np.random.default_rng(seed)
    x = rng.normal(0, noise, length)
    for t in range(1, length):
        x[t] += move * x[t - 1]
    y = oracles.law_of(family, x + offset, **OPTIONS[family] if length == STEPS else {}).rvs(random_state=rng) * 1.0
    y[[7, 8, length - 2, length - 1]] = np.nan
    return y


def by_grid(y, family, move, noise, offset):
    return oracles.on_a_grid(y, family, 0, 1, move, noise, offset, **OPTIONS[family] if len(y) == STEPS else {})


@pytest.mark.parametrize("family", EACH_FAMILY)
def test_with_one_state_the_likelihood_is_exact(family):
    log_prob = jax.jit(lambda y, *parameters: one_state(family, *parameters).log_prob(y))
    for seed, parameters in enumerate([(0.7, 0.5, 0.0), (1.0, 0.1, -2.0), (-0.5, 1.0, 2.0), (0.2, 2.0, -1.0)]):
        y = simulate(family, *parameters, seed)
        assert float(log_prob(y, *parameters)) == pytest.approx(by_grid(y, family, *parameters)[1].sum(), abs=1e-4)
    assert log_prob(np.full(STEPS, np.nan), *parameters) == pytest.approx(0, abs=1e-12)
    if OPTIONS[family]["exposure"][0] == 0:
        assert log_prob(np.ones(STEPS), *parameters) == -np.inf


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 2])
def test_the_gradient_matches_differences(size):
    y, point = simulate("negative_binomial", 0.8, 0.5, 0.3), np.array([0.7, 0.6, 0.1, 0.5])
    both = jax.jit(
        jax.value_and_grad(lambda a: one_state("negative_binomial", *a[:3], size, dispersion=a[3]).log_prob(y))
    )
    differences = [(both(point + step)[0] - both(point - step)[0]) / 2e-4 for step in 1e-4 * np.eye(4)]
    assert_allclose(both(point)[1], differences, atol=1e-4)
    # Neither a state without noise nor counts without dispersion leave it undefined.
    assert np.isfinite(both(point * [1, 0, 1, 0])[1]).all()


@pytest.mark.slow
@pytest.mark.parametrize("family", ["negative_binomial", "binomial"])
def test_states_scores_and_residuals_are_those_of_the_grid(family):
    parameters = 0.8, 0.4, -0.5
    y, law = simulate(family, *parameters), one_state(family, *parameters)
    found = jax.jit(lambda y: (law.smooth(y)[:2], law.one_step(y), law.residual_bounds(y), law.fitted_moments(y)))(y)
    (mean, cov), one_step, bounds, fitted = found
    grid, terms, predicted, smoothed = by_grid(y, family, *parameters)
    assert_allclose(mean[:, 0], smoothed @ grid, atol=0.003)
    assert_allclose(cov[:, 0, 0], smoothed @ grid**2 - (smoothed @ grid) ** 2, rtol=0.02)
    assert_allclose(one_step, np.where(np.isnan(y), np.nan, terms), atol=0.03)
    table = oracles.law_of(
        family, grid + parameters[2], **{k: np.reshape(v, (-1, 1)) for k, v in OPTIONS[family].items()}
    )
    for bound, most in zip(bounds, (y - 1, y), strict=True):
        assert_allclose(stats.norm.cdf(bound), (predicted * table.cdf(most[:, None])).sum(1), atol=0.005)
    assert_allclose(fitted[0], (smoothed * table.mean()).sum(1), rtol=0.01)


@pytest.mark.slow
def test_sampled_paths_and_forecasts_have_the_skew_that_the_approximation_lacks():
    parameters = 0.9, 1.2, -1.0
    y, law = simulate("poisson", *parameters), one_state("poisson", *parameters)
    y[-8:-2] = 0
    grid, _, _, smoothed = by_grid(y, "poisson", *parameters)
    paths = jax.jit(lambda keys: jax.lax.map(lambda key: law.sample_states(key, y), keys))(jax.random.split(KEY, 4000))
    centred = grid - smoothed[-4] @ grid
    skew = smoothed[-4] @ centred**3 / (smoothed[-4] @ centred**2) ** 1.5
    assert skew < -0.4 and stats.skew(paths[:, -4, 0]) == pytest.approx(skew, abs=0.15)
    assert_allclose(paths[..., 0].mean(0), smoothed @ grid, atol=0.12)
    rows = np.array([STEPS - 2, STEPS - 1])
    ahead = jax.jit(lambda: law.continuation(y, rows).sample(KEY, (40_000,)))()
    rates = OPTIONS["poisson"]["exposure"][rows, None] * np.exp(grid + parameters[2])
    for most in (0, 1, 3):
        assert_allclose((ahead <= most).mean(0), (smoothed[rows] * stats.poisson.cdf(most, rates)).sum(1), atol=0.006)


@pytest.mark.slow
def test_importance_sampling_finds_the_error_in_a_long_series_of_low_counts():
    parameters = 0.7, 0.8, -1.0
    y = simulate("poisson", *parameters, length=2000)
    law = one_state("poisson", *parameters, size=2, length=2000)
    value, corrections = jax.jit(lambda: (law.log_prob(y), law.log_correction(KEY, y, 512, 24)))()
    error = by_grid(y, "poisson", *parameters)[1].sum() - float(value)
    assert error > 0.5 and corrections.std() < 0.4
    assert np.log(np.exp(corrections).mean()) == pytest.approx(error, abs=0.2)


def trend_and_season(length, **options):
    move = np.array([[1.0, 1, 0, 0], [0, 1, 0, 0], [0, 0, -1, -1], [0, 0, 1, 0]])
    system = (
        np.array([1.0, 0, 0, 0]),
        np.diag([4, 0.01, 1, 1]),
        move,
        np.diag([0.09, 0, 0, 0]),
        np.array([1.0, 0, 1, 0]),
    )
    return system, DynamicGLM(*system, "poisson", length=length, **options)


@pytest.mark.slow
def test_several_states_with_and_without_naming_the_noiseless_ones():
    y = np.array([3, 0, 5, 2, np.nan, 7, 4, 1, 9, 6, 0, 12, 5, 3, np.nan])
    (system, plain), (_, named) = trend_and_season(len(y)), trend_and_season(len(y), noiseless=(1, 2, 3))

    @jax.jit
    def run():
        return plain.log_prob(y), named.log_prob(y), named.log_correction(KEY, y, 2048, 16), named.smooth(y)

    value, faster, corrections, smoothed = run()
    exact, mean, sd = oracles.poisson_by_sampling(y, *oracles.dense_signal(*system, len(y)))
    assert faster == pytest.approx(float(value), abs=1e-8)
    assert value + corrections.mean() == pytest.approx(exact, abs=0.008)
    assert_allclose(smoothed.mean @ system[-1], mean, atol=0.01)
    assert_allclose(np.sqrt(smoothed.cov @ system[-1] @ system[-1]), sd, rtol=0.02)


@pytest.mark.slow
def test_sequences_end_to_end_under_a_diffuse_start():
    """A constant log-rate under a flat prior integrates to a gamma function."""
    y, starts = np.array([np.nan, 30, 41, 2e9, 2e9 + 5e4, 2e9 - 1e4]), np.arange(6) % 3 == 0
    law = DynamicGLM([0.0], [[1e8]], [[1.0]], [[0.0]], [1.0], "poisson", length=6, diffuse=[0], starts=starts)
    value, terms = jax.jit(lambda: (law.log_prob(y), law.one_step(y)))()
    parts = [part[~np.isnan(part)] for part in np.split(y, 2)]
    exact = sum(
        stats.multinomial.logpmf(part, part.sum(), np.full(len(part), 1 / len(part))) - np.log(part.sum())
        for part in parts
    )
    assert value == pytest.approx(exact, abs=1e-3)
    assert np.isnan(terms).tolist() == [True, True, False, True, False, False]


@pytest.mark.slow
def test_the_sites_settle_where_the_counts_hardly_bound_the_signal():
    move = np.array([[1.0, 0, 0], [0, -1, -1], [0, 1, 0]])

    @jax.jit
    def log_prob(noise, y):
        system = np.zeros(3), 100 * np.eye(3), move, noise**2 * np.diag([1.0, 0, 0]), np.array([1.0, 1, 0])
        return DynamicGLM(*system, "poisson", length=60).log_prob(y)

    rng = np.random.default_rng(0)
    for rates in ([4, 0, 8], [1e4, 0, 0], [0.05, 0, 0.1], np.exp(np.linspace(-12, 5, 60))):
        y = rng.poisson(np.resize(rates, 60)) * 1.0
        assert all(np.isfinite(log_prob(noise, y)) for noise in (1e-3, 0.3, 5.0))


def test_bad_arguments_are_refused():
    system = [0.0], [[1.0]], [[1.0]], [[1.0]], [1.0]
    with pytest.raises(ValueError, match="family must be"):
        DynamicGLM(*system, "normal", length=2)
    with pytest.raises(ValueError, match="dispersion="):
        DynamicGLM(*system, "negative_binomial", length=2)
    with pytest.raises(ValueError, match="exposure"):
        DynamicGLM(*system, "poisson", length=2, exposure=-1.0).validate_args()
