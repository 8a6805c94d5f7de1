"""Each distribution against an independent statement of its model."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from kernels.helpers import assert_close, quick_jit
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from oracles import dense_gaussian, enumerate_paths
from scipy import stats
from scipy.special import softmax
from statsmodels.tsa.statespace.sarimax import SARIMAX

from seqppl.distributions import (
    Autoregressive,
    DiffuseLinearGaussian,
    HiddenMarkov,
    LinearGaussian,
    MarkovChain,
    TimeVarying,
    stationary,
)

pytestmark = pytest.mark.usefixtures("float64")

NAN = np.nan
INITIAL, TRANSITION = np.array([0.3, 0.7]), np.array([[0.8, 0.2], [0.4, 0.6]])


@quick_jit
def chain_queries(model, y):
    decoded = model.decode(*model.path_posterior(y))
    return model.log_prob(y), model.smooth(y).probs, model.pairwise(y), model.viterbi(y), decoded


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("order", [1, 3])
def test_markov_chain_matches_a_sum_over_its_gaps(order, seed):
    rng = np.random.default_rng(seed)
    initial, transition = rng.dirichlet(np.ones(2**order)), rng.dirichlet(np.ones(2), (7, 2**order))
    y = np.where(rng.uniform(size=7) < seed / 8, NAN, rng.integers(2, size=7))
    # The second sequence is shorter than the higher order.
    spans = [(0, 5), (5, 7)]

    def probability(path):
        total = 1
        for begin, end in spans:
            total *= initial.reshape((2,) * order)[path[begin:end][:order]].sum()
            for t in range(begin + order, end):
                total *= transition[t].reshape((2,) * (order + 1))[path[t - order : t + 1]]
        return total

    paths = list(itertools.product(*([0, 1] if np.isnan(value) else [int(value)] for value in y)))
    joint, visits = np.array([probability(path) for path in paths]), np.eye(2)[np.array(paths)]
    pairs = np.einsum("p,pti,ptj->tij", joint / joint.sum(), np.roll(visits, 1, 1), visits)
    smoothed, pairs[[0, 5]] = pairs.sum(1), 0
    best = np.array(paths[joint.argmax()])

    model = MarkovChain(initial, TimeVarying(transition), length=7, order=order, starts=np.arange(7) == 5)
    assert_close(chain_queries(model, y), [np.log(joint.sum()), smoothed, pairs, best, np.log(joint.max()), best])


def test_an_unknown_symbol_is_impossible():
    model, log_prob = MarkovChain(INITIAL, TRANSITION, length=3), quick_jit(MarkovChain.log_prob)
    for y in ([0, 2, 1], [0, -1, 1], [0, 0.5, 1], [NAN, 2, 1]):
        assert log_prob(model, np.array(y, float)) == -np.inf


MEANS, COVS = np.array([[0.0, 1], [2, -1]]), np.array([[[1, 0.6], [0.6, 2]], [[0.5, -0.3], [-0.3, 1]]])
RATES = np.array([[0, 0], [1.0, 3]])
PAIRS = [[0.1, 0.4], [NAN, NAN], [NAN, -1.2], [1.7, NAN]]


def marginal_normal(y, k):
    seen = ~np.isnan(y)
    return stats.multivariate_normal.logpdf(y[seen], MEANS[k, seen], COVS[k][np.ix_(seen, seen)])


# The emission as a function of a number that is 1, some data, and the density of y in state k.
EMISSIONS = {
    "partly missing vectors": (lambda s: dist.MultivariateNormal(s * MEANS, COVS), PAIRS, marginal_normal),
    "shared by the states": (
        lambda s: dist.Normal(0, s).expand((2, 2)).to_event(1),
        PAIRS,
        lambda y, k: np.nansum(stats.norm.logpdf(y)),
    ),
    "a probability of zero": (
        lambda s: dist.Bernoulli(s * np.array([0, 0.6])),
        [0, 1, NAN, 0],
        lambda y, k: stats.bernoulli.logpmf(y, [0, 0.6][k]),
    ),
    "a rate of zero": (
        lambda s: dist.Poisson(s * np.array([0, 2.0])),
        [0, 3, NAN, 0],
        lambda y, k: stats.poisson.logpmf(y, [0, 2][k]),
    ),
    "supports that differ": (
        lambda s: dist.Uniform(0, s * np.array([1.0, 3])),
        [0.5, 2, NAN, 0.1],
        lambda y, k: stats.uniform.logpdf(y, 0, [1, 3][k]),
    ),
    "a mixture that rules a state out": (
        lambda s: dist.MixtureSameFamily(dist.Categorical(TRANSITION), dist.Poisson(s * RATES)),
        [0, 2, NAN, 0],
        lambda y, k: np.log(TRANSITION[k] @ stats.poisson.pmf(y, RATES[k])),
    ),
    "simplices": (
        lambda s: dist.Dirichlet(s * 5 * TRANSITION),
        [[0.2, 0.8], [NAN, NAN], [0.5, 0.5], [0.9, 0.1]],
        lambda y, k: stats.dirichlet.logpdf(y, 5 * TRANSITION[k]),
    ),
}


@pytest.mark.parametrize("name", EMISSIONS)
def test_emissions_match_scipy_and_keep_the_gradient_finite(name):
    emission, y, log_density = EMISSIONS[name]
    y = np.array(y, float)
    with np.errstate(divide="ignore"):
        table = [[0 if np.isnan(value).all() else log_density(value, k) for k in range(2)] for value in y]
    score = quick_jit(
        jax.value_and_grad(lambda s: HiddenMarkov(INITIAL, TRANSITION, emission(s), length=4).log_prob(y))
    )
    (low, _), (value, gradient), (high, _) = (score(1 + step) for step in (-1e-6, 0.0, 1e-6))
    assert_close(value, enumerate_paths(INITIAL, TRANSITION, table).log_likelihood)
    assert_close(gradient, (float(high) - float(low)) / 2e-6, 1e-7)


@quick_jit
def gaussian_queries(model, y):
    return model.log_prob(y), model.smooth(y), model.residual_bounds(y)[0]


@pytest.mark.parametrize("gaps", [[], [0, 4, 5, 11], [1, 2, 3, 4]])
@pytest.mark.parametrize("coefficients", [[0.5, -0.3, 0.2], [0.99, 0.0, 0.0]])
def test_stationary_autoregression_matches_statsmodels(coefficients, gaps):
    y = np.random.default_rng(0).normal(size=12)
    y[gaps] = NAN
    peer = SARIMAX(y, order=(3, 0, 0), trend="c").smooth([0.4, *coefficients, 0.7**2])
    value, smoothed, residuals = jax.device_get(gaussian_queries(Autoregressive(coefficients, 0.4, 0.7, length=12), y))
    assert_close([value, smoothed.log_likelihood], [peer.llf] * 2)
    assert_close([smoothed.mean[:, 0], smoothed.cov[:, 0, 0]], [peer.smoothed_state[0], peer.smoothed_state_cov[0, 0]])
    assert_close(residuals[~np.isnan(y)], peer.standardized_forecasts_error[0, ~np.isnan(y)])


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_autoregression_does_not_depend_on_units(unit):
    y = np.random.default_rng(0).normal(size=12)
    y[[0, 4]] = NAN
    (value, smoothed, _), (scaled_value, scaled, _) = (
        jax.device_get(gaussian_queries(Autoregressive([0.5, -0.3, 0.2], 0.4 * u, 0.7 * u, length=12), y * u))
        for u in (1.0, unit)
    )
    assert_close([scaled_value + 10 * np.log(unit), scaled.mean / unit, scaled.cov / unit**2], [value, *smoothed[:2]])


def test_a_conditional_autoregression_takes_only_its_first_observed_values_as_given():
    y = np.array([NAN, 0.3, NAN, 1.0, 1.5, NAN, 2.5, 2.0])
    coefficients = np.array([1.25, -0.2])
    model = Autoregressive(coefficients, 0.1, 0.5, length=8, start="conditional", start_sd=3.0)
    companion, noise = np.array([coefficients, [1, 0]]), np.diag([0.25, 0])
    system = np.full(2, 0.3), np.diag([9.0, 0]), companion, noise, [[1, 0]], [[0]]
    exact, given = (dense_gaussian(*system, y[2:end, None], [0.1, 0]) for end in (None, 4))
    value, smoothed, _ = jax.device_get(gaussian_queries(model, y))
    assert_close([value, smoothed.log_likelihood], [exact.log_likelihood - given.log_likelihood] * 2)
    assert_allclose(smoothed.mean[:, 0], [*y[:2], *exact.mean[:, 0]])


def test_an_autoregression_of_order_zero_is_white_noise():
    log_prob = quick_jit(Autoregressive.log_prob)
    for y in np.array([[0.3, 1.0, -2.0], [0.3, NAN, -2.0]]):
        assert_close(log_prob(Autoregressive([], 0.4, 0.7, length=3), y), np.nansum(stats.norm.logpdf(y, 0.4, 0.7)))


def test_linear_gaussian_paths():
    y, offset, shift = np.array(PAIRS), np.array([0.2, -0.1]), np.arange(8.0).reshape(4, 2)
    parameters = MEANS[0], COVS[0], TRANSITION, COVS[1], MEANS, COVS[0]
    model = LinearGaussian(*parameters, length=4, transition_offset=offset, observation_offset=TimeVarying(shift))
    path, lag_one_cov = jax.device_get(quick_jit(lambda m, y: (m.viterbi(y), m.pairwise(y)))(model, y))
    exact = dense_gaussian(*parameters, y, offset, shift)
    assert_close([path.states, lag_one_cov], [exact.mean, exact.lag_one_cov])

    x, normal = exact.mean, stats.multivariate_normal.logpdf
    prior = normal(x[0], MEANS[0], COVS[0]) + normal(x[1:] - x[:-1] @ TRANSITION.T, offset, COVS[1]).sum()
    errors = y - shift - x @ MEANS.T + MEANS[0]
    assert_close(path.log_joint, prior + sum(marginal_normal(errors[t], 0) for t in (0, 2, 3)))


@quick_jit
def diffuse_level(variance, noise, y):
    model = DiffuseLinearGaussian([0.0], variance * jnp.eye(1), [[1.0]], [[0.3]], [[1.0]], noise * jnp.eye(1), length=6)
    return model.log_prob(y), model.smooth(y).log_likelihood, model.one_step(y), model.leave_one_out(y)


@pytest.mark.parametrize("variance", [1e12, 1e16])
def test_a_diffuse_level_takes_the_first_observation_as_given(variance):
    y = np.array([NAN, 1.0, 1.4, NAN, 0.2, 0.9])[:, None]
    value, smoothed, one_step, left_out = diffuse_level(variance, 0.5, y)
    exact = dense_gaussian(y[1], [[0.5 + 0.3]], [[1]], [[0.3]], [[1]], [[0.5]], y[2:]).log_likelihood
    assert_close([value, smoothed, np.nansum(one_step)], [exact] * 3)
    assert_array_equal(np.flatnonzero(np.isnan(one_step)), [0, 1, 3])
    assert_array_equal(np.flatnonzero(np.isnan(left_out)), [0, 3])


def test_each_sequence_has_a_diffuse_start_however_large_the_noise():
    y = np.array([1.0, 1.4, 0.2, NAN, 0.9, 0.5])[:, None]
    parameters = [0.0], [[1e12]], [[1.0]], [[0.3]], [[1.0]], [[1e7]]
    model = DiffuseLinearGaussian(*parameters, length=6, starts=np.arange(6) == 3)
    value, one_step = quick_jit(lambda m, y: (m.log_prob(y), m.one_step(y)))(model, y)
    whole, given = (
        sum(dense_gaussian(*parameters, y[span]).log_likelihood for span in spans)
        for spans in (np.s_[:3, 3:], np.s_[:1, 3:5])
    )
    assert_close(value, whole - given)
    assert_array_equal(np.flatnonzero(np.isnan(one_step)), [0, 3, 4])


@pytest.mark.slow
def test_plain_numpyro_inference_matches_a_grid():
    def likelihood(mean):
        emission = dist.Normal(mean * np.array([-1, 1]), 1)
        return HiddenMarkov(stationary(TRANSITION), TRANSITION, emission, length=60)

    def model(y=None):
        numpyro.sample("y", likelihood(numpyro.sample("mean", dist.HalfNormal(3))), obs=y)

    key, grid = jax.random.key(0), np.linspace(0, 4, 401)
    y = np.array(quick_jit(lambda: likelihood(2.0).sample(key))())
    y[10:15] = NAN
    log_posterior = quick_jit(jax.vmap(lambda mean: likelihood(mean).log_prob(y)))(grid) - grid**2 / 18
    weights = softmax(np.asarray(log_posterior))
    mean = weights @ grid
    sd = np.sqrt(weights @ (grid - mean) ** 2)

    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=1000, progress_bar=False)
    mcmc.run(key, y)
    draws = np.asarray(mcmc.get_samples()["mean"])
    assert_allclose([draws.mean(), draws.std()], [mean, sd], atol=sd / 4)

    guide = AutoNormal(model)
    fitted = SVI(model, guide, numpyro.optim.Adam(0.01), Trace_ELBO()).run(key, 1500, y, progress_bar=False)
    assert_allclose(guide.median(fitted.params)["mean"], mean, atol=sd)

    simulated = np.asarray(Predictive(model, {"mean": draws})(key)["y"])
    assert simulated.shape == (1000, 60)
    assert_allclose((simulated**2).mean(), 1 + (draws**2).mean(), rtol=0.02)


@pytest.mark.parametrize(
    ("family", "arguments", "y"),
    [
        (dist.Normal, (np.zeros(1), 2.0), [0.3, 1.0]),
        (dist.Poisson, (np.ones(1),), [0.0, 3.0]),
        (dist.BernoulliProbs, (np.full(1, 0.3),), [0.0, 1.0]),
        (dist.NegativeBinomial2, (np.ones(1), 2.0), [0.0, 3.0]),
        (dist.VonMises, (np.zeros(1), 2.0), [0.3, 1.0]),
        (dist.MultivariateNormal, (np.zeros((1, 2)), np.eye(2)), [[0.3, 1.0], [0.0, 2.0]]),
    ],
)
def test_a_subclass_keeps_its_own_density(family, arguments, y, float64):
    class Tempered(family):
        def log_prob(self, value):
            return super().log_prob(value) / 2

    @quick_jit
    def both(y):
        law = HiddenMarkov(np.ones(1), np.ones((1, 1)), Tempered(*arguments), length=2)
        return law.log_prob(y), family(*arguments).log_prob(y).sum() / 2

    assert_close(*both(np.array(y)))
