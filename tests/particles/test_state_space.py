"""Particle estimates, held against exact answers within their Monte Carlo error."""

import runpy

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from support import ROOT, published, reference_table

from seqppl import reference
from seqppl.distributions import HiddenMarkov, LinearGaussian, TimeVarying
from seqppl.distributions.state_space import StateSpace
from seqppl.kernels.particle import RESAMPLERS

pytestmark = pytest.mark.usefixtures("float64")

T = 12
RNG = np.random.default_rng(0)
LEVELS = RNG.normal(size=T).cumsum() / 2
PAIRS = np.stack([LEVELS, RNG.normal(size=T)], 1)
PAIRS[3], PAIRS[7, 0] = np.nan, np.nan
COUNTS = np.array([0, 1, np.nan, 4, 6, 3, 1, 0, 7, 5, np.nan, 2])
STARTS = np.isin(np.arange(T), [0, 5, 6])
PUSHES = RNG.normal(size=(T, 2)) / 2
MOVES = RNG.dirichlet([2, 2, 2], (T, 3))
LEFT_TO_RIGHT = np.array([[0.6, 0.4, 0], [0, 0.7, 0.3], [0.2, 0, 0.8]])
RATES = np.array([1.0, 3.0, 6.0])

# Most of these problems are so small that optimising the machine code takes longer than running it.
UNOPTIMISED = {"xla_backend_optimization_level": 0}


def repeated(estimate, repeats, options=UNOPTIMISED):
    keys = np.random.default_rng(0).integers(0, 2**32, (repeats, 2), np.uint32)
    run = jax.jit(lambda keys: jax.lax.map(estimate, keys), compiler_options=options)
    return jax.tree.map(np.asarray, run(keys))


def assert_centred(estimates, truth):
    """Every entry's average is within 4.5 standard errors of the truth."""
    truth = np.reshape(truth, estimates.shape[1:])
    np.testing.assert_array_equal(np.isnan(estimates.mean(0)), np.isnan(truth))
    error = estimates.std(0, ddof=1) / np.sqrt(len(estimates))
    np.testing.assert_array_less(np.nan_to_num(abs(estimates.mean(0) - truth) - 4.5 * error), 1e-12)


def assert_unbiased(log_estimates, log_truth):
    ratios = np.exp(log_estimates - float(log_truth))
    assert ratios.std() / np.sqrt(len(ratios)) < 0.03, "too noisy to show anything"
    assert_centred(ratios, 1)


def exactly(question):
    return jax.tree.map(np.asarray, jax.jit(question, compiler_options=UNOPTIMISED)())


def plane(**changes):
    parameters = {
        "initial_mean": np.array([0.3, -0.2]),
        "initial_cov": np.array([[1, 0.3], [0.3, 0.8]]),
        "transition": np.array([[0.9, 0.2], [-0.1, 0.7]]),
        "transition_cov": np.array([[0.4, 0.1], [0.1, 0.3]]),
        "observation": np.array([[1, 0.5], [0, 1]]),
        "observation_cov": np.array([[1, 0.4], [0.4, 1.2]]),
    }
    return LinearGaussian(**parameters | changes, length=T)


def regimes():
    return HiddenMarkov(np.array([0.5, 0.5, 0]), LEFT_TO_RIGHT, dist.Poisson(RATES), length=T)


def level(noise_sd=1.0, **options):
    return StateSpace(
        dist.Normal(0, noise_sd),
        lambda x: dist.Normal(0.9 * x, 0.7),
        lambda x: dist.Normal(x, noise_sd),
        **{"length": T} | options,
    )


def exact_level(noise_sd=1.0, **options):
    matrices = (np.full((1, 1), value) for value in (noise_sd**2, 0.9, 0.49, 1.0, noise_sd**2))
    return LinearGaussian(np.zeros(1), *matrices, **{"length": T} | options)


def volatility(mean, persistence, noise_sd, **options):
    return StateSpace(
        dist.Normal(mean, noise_sd / np.sqrt(1 - persistence**2)),
        lambda h: dist.Normal(mean + persistence * (h - mean), noise_sd),
        lambda h: dist.Normal(0, jnp.exp(h / 2)),
        **options,
    )


@pytest.mark.parametrize(("build", "y"), [(plane, PAIRS), (regimes, COUNTS)], ids=["kalman", "forward"])
def test_likelihood_is_unbiased_with_every_resampler(build, y):
    model = build()
    truth = exactly(lambda: model.log_prob(y))
    for name in RESAMPLERS:
        # So few particles that the log of the estimate is plainly biased, and a slip in the weights would be.
        law = StateSpace.of(model, 24, resampling=name, ess_threshold=0.7)
        estimates = repeated(lambda key, law=law: law.log_likelihood(key, y), 5000)
        assert_unbiased(estimates, truth)
        assert estimates.mean() < truth - 5 * estimates.std() / np.sqrt(len(estimates))


def test_error_falls_as_the_square_root():
    truth, repeats = exactly(lambda: exact_level().log_prob(LEVELS[:, None])), 400
    few, many = (
        repeated(lambda key, count=count: level(particles=count).log_likelihood(key, LEVELS), repeats, {}) - truth
        for count in (100, 2500)
    )
    assert np.log(np.mean(few**2) / np.mean(many**2)) == pytest.approx(np.log(25), abs=4 * np.sqrt(4 / repeats))


def test_agrees_with_the_reference_filter():
    law = volatility(0, 0.9, 0.5, length=T, particles=300, ess_threshold=1)
    ours = repeated(lambda key: law.filter(key, PAIRS[:, 1]), 100)
    theirs = [
        reference.bootstrap_filter(
            np.random.default_rng(seed),
            lambda rng, count: rng.normal(0, 0.5 / np.sqrt(1 - 0.81), count),
            lambda rng, h: rng.normal(0.9 * h, 0.5),
            lambda h, y: stats.norm.logpdf(y, 0, np.exp(h / 2)),
            PAIRS[:, 1],
            particles=300,
        )
        for seed in range(100)
    ]
    for name in ("log_likelihood", "mean", "ess"):
        differences = getattr(ours, name) - [getattr(one, name) for one in theirs]
        assert_centred(differences, np.zeros(differences.shape[1:]))


def test_a_good_proposal_keeps_the_answer_and_cuts_the_error():
    def optimal(x, y):
        variance = 1 / (1 / 0.49 + 1 / 0.04)
        return dist.Normal(variance * (0.9 * x / 0.49 + y / 0.04), np.sqrt(variance))

    y = np.where(np.arange(T) == 4, np.nan, LEVELS)
    guided, blind = (level(0.2, particles=100, proposal=proposal) for proposal in (optimal, None))
    estimates = repeated(lambda key: (guided.log_likelihood(key, y), blind.log_likelihood(key, y)), 1000)
    assert_unbiased(estimates[0], exactly(lambda: exact_level(0.2).log_prob(y[:, None])))
    assert estimates[0].std() < estimates[1].std() / 2


@pytest.mark.parametrize(
    "changes",
    [
        {
            "transition_offset": TimeVarying(PUSHES),
            "initial_mean": TimeVarying(PUSHES[::-1]),
            "starts": STARTS,
        },
        {"transition_cov": np.array([[0.4, 0.2], [0.2, 0.1]])},
    ],
    ids=["varying panel", "singular noise"],
)
@pytest.mark.slow
def test_moments_match_the_kalman_smoother(changes):
    model = plane(**changes)
    law = StateSpace.of(model, 2000)
    estimates = repeated(lambda key: (law.filter(key, PAIRS), law.smooth(key, PAIRS)), 30, {})
    for ours, exact in zip(estimates, exactly(lambda: (model.filter(PAIRS), model.smooth(PAIRS))), strict=True):
        assert_centred(ours.mean, exact.mean)
        assert_centred(ours.cov, exact.cov)
        assert_unbiased(ours.log_likelihood, exact.log_likelihood)
        assert ours.probs is None


def test_probabilities_match_forward_backward():
    emission = dist.Poisson(RATES * np.exp(PUSHES[:, :1] / 2))
    model = HiddenMarkov(np.array([0.2, 0.5, 0.3]), TimeVarying(MOVES), TimeVarying(emission), length=T, starts=STARTS)
    law = StateSpace.of(model, 4000)

    def estimate(key):
        return law.smooth(key, COUNTS).probs, law.keyed(key).residual_bounds(COUNTS)[1]

    probs, scores = repeated(estimate, 40)
    exact_probs, exact_scores = exactly(lambda: (model.smooth(COUNTS).probs, model.residual_bounds(COUNTS)[1]))
    # A state so rare that no path visits it has no standard error, so the rare are judged together.
    common = exact_probs > 1e-3
    assert_centred(probs[:, common], exact_probs[common])
    assert_centred(probs[:, ~common].sum(1), exact_probs[~common].sum())
    assert_centred(scores, exact_scores)


def test_backward_sampling_keeps_the_distant_past_diverse():
    y = np.random.default_rng(1).normal(size=300)
    law = level(length=300, particles=100)
    variances = repeated(lambda key: law.smooth(key, y).cov[0], 20)
    # The filter's own family tree has one ancestor this far back, and so a variance of 0.
    exact = exactly(lambda: exact_level(length=300).smooth(y[:, None]).cov[0, 0, 0])
    assert variances.mean() == pytest.approx(exact, abs=4 * variances.std() / np.sqrt(20))
    assert variances.min() > exact / 4


def test_paths_and_forecasts_are_draws_given_the_data():
    law, model = level(particles=300), exact_level(length=T + 2)
    paths, futures = repeated(lambda key: (law.sample_states(key, LEVELS), law.forecast(key, LEVELS, 2)), 1000)
    mean, variance, _ = exactly(lambda: model.smooth(np.append(LEVELS, [np.nan] * 2)[:, None]))
    draws = np.hstack([paths, futures])
    assert_centred(draws, mean)
    assert_centred((draws - mean[:, 0]) ** 2, variance[:, 0, 0] + (np.arange(T + 2) >= T))


def test_covariates_and_starts_govern_the_prior():
    law = StateSpace(
        dist.Normal(0, 1),
        lambda x, now: dist.Normal(x + now["push"], 1),
        lambda x, now: dist.Normal(x, now["sd"]),
        covariates={"push": [9, 1, 2, 9, 3], "sd": np.arange(1.0, 6)},
        starts=[1, 0, 0, 1, 0],
        length=5,
    )
    draws = np.asarray(jax.jit(lambda key: law.sample(key, (4000,)))(jax.random.key(0)))
    mean = np.array([0, 1, 3, 0, 3])
    assert law.varying
    assert_centred(draws, mean)
    assert_centred((draws - mean) ** 2, np.array([1, 2, 3, 1, 2]) + np.arange(1, 6) ** 2)


def test_keyed_view_answers_as_the_exact_family_does():
    y, model = PAIRS[:, :1], exact_level()

    def answers(law, y):
        return law.one_step(y), law.residual_bounds(y)[0], law.smooth(y).mean

    estimates = repeated(lambda key: answers(level().keyed(key, 2000), y[:, 0]), 40)
    assert estimates[2].shape == (40, T, 1)
    for ours, exact in zip(estimates, exactly(lambda: answers(model, y)), strict=True):
        assert_centred(ours, exact)


def test_online_filter_matches_the_batch():
    y, law = PAIRS[:, 0], level(particles=2000)

    def follow(key):
        def update(state, now):
            return law.keyed(now[0]).laid_out(1).advance(state, now[1][None])

        keys = jax.random.split(key, T - 1)
        return jax.lax.scan(update, law.keyed(keys[0]).laid_out(2).last_state(y[:2]), (keys[1:], y[2:]))[1]

    online = repeated(follow, 40)
    exact, terms = exactly(lambda: (exact_level().filter(y[:, None]), exact_level().one_step(y[:, None])))
    assert_centred(online.mean, exact.mean[2:])
    assert_centred(online.cov, exact.cov[2:])
    assert_unbiased(online.log_likelihood.sum(1), np.nansum(terms[2:]))


def test_each_member_of_a_batch_has_its_own_filter():
    y = np.stack([LEVELS, LEVELS, 3 * PAIRS[:, 1]])
    estimates = repeated(lambda key: level(particles=500).log_likelihood(key, y), 600)
    assert abs(np.corrcoef(estimates[:, :2].T)[0, 1]) < 4 / np.sqrt(600)
    assert_unbiased(estimates[:, 1], exactly(lambda: exact_level().log_prob(LEVELS[:, None])))


def test_likelihood_holds_one_step_of_particles():
    length, count = 1000, 10_000
    law = level(length=length, particles=count)
    compiled = jax.jit(law.log_likelihood).lower(jax.random.key(0), np.zeros(length)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 20 * count * 8


def test_likelihood_of_the_pound_at_the_published_parameters():
    case = published("gbp_usd_sv_posterior")
    returns = reference_table(case["file"])["return_pct"].dropna().to_numpy()
    figures = case["figures"]
    law = volatility(2 * np.log(figures["beta"]), figures["phi"], figures["sigma"], length=945, particles=4000)
    estimates = repeated(lambda key: law.log_likelihood(key, returns - returns.mean()), 16, {})
    error = estimates.std(ddof=1) / 4
    assert error < 0.1
    assert estimates.mean() == pytest.approx(case["peer_values"]["loglik_at_published_means"], abs=4 * error)


def test_the_two_forms_of_the_robot_agree():
    robot = runpy.run_path(str(ROOT / "models" / "corridor_robot.py"))
    moves, readings = np.array([9, 0.7, 3.0, 0.9]), np.array([1, 0, 1, 1])

    def weight_of_one_story(key):
        sites = numpyro.handlers.trace(numpyro.handlers.seed(robot["story"], key)).get_trace(moves, readings)
        return sum(site["fn"].log_prob(site["value"]) for site in sites.values() if site["is_observed"])

    def both(key):
        stories = jax.vmap(weight_of_one_story)(jax.random.split(key, 1000))
        return jnp.exp(stories).mean(), jnp.exp(robot["state_space"](moves, 1000).log_likelihood(key, readings))

    plain, filtered = repeated(both, 200)
    assert (plain - filtered).std() / np.sqrt(200) < 0.03 * plain.mean()
    assert_centred(plain - filtered, 0)
