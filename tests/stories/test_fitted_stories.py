"""`fit` on a story: the same answers as on its distribution written by hand, under the story's own names."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import story_models as stories
from numpyro import sample
from numpyro.contrib.control_flow import scan
from scipy import stats

import seqppl
from seqppl.distributions import HiddenMarkov, LinearGaussian, MarkovChain
from seqppl.distributions.dynamic_glm import DynamicGLM
from seqppl.results import pointwise

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::seqppl.FitWarning")]

RNG = np.random.default_rng(0)
Y = np.repeat([-1.0, 1.0, -1.0, 1.0], 6) + 0.6 * RNG.normal(size=24)
GAPPED, PANEL = np.where(np.arange(24) == 7, np.nan, Y), [Y[:9], Y[9:14], Y[14:]]
MOVES, MEANS = np.array([[0.8, 0.2], [0.3, 0.7]]), np.array([-1.0, 0.8])
SWITCHING = {"transition": MOVES, "intercept": MEANS, "phi": 0.3}


def known(story, data, **options):
    """The fit with every parameter given, so that each answer is that of one distribution."""
    covariates = {"covariates": options.pop("covariates")} if "covariates" in options else {}
    return seqppl.fit(story, data, fixed=options, progress=False, **covariates)


def observing(law):
    return lambda y: sample("y", law(len(y)), obs=y)


def same(ours, theirs, tolerance=1e-8):
    np.testing.assert_allclose(np.ravel(ours), np.ravel(theirs), rtol=tolerance, atol=tolerance)


def left_out(fit):
    return pointwise.terms(fit.replay)[0]


def test_a_panel_of_regimes_with_a_gap():
    data = [GAPPED[:14], GAPPED[14:]]
    ours = known(stories.regimes, data, transition=MOVES, mean=MEANS)
    theirs = known(observing(lambda n: HiddenMarkov(MOVES[0], MOVES, dist.Normal(MEANS, 0.7), length=n)), data)
    assert ours.algorithm == "forward algorithm"
    assert "'state' is summed out exactly" in repr(ours)
    for query in ("smooth", "viterbi", "stationary"):
        pd.testing.assert_frame_equal(*(pd.DataFrame(getattr(fit, query)()) for fit in (ours, theirs)))
    same(ours.forecast(2), theirs.forecast(2))
    same(left_out(ours), left_out(theirs))


def test_a_switching_autoregression_restarts_from_each_sequences_own_first_value():
    ours = known(stories.switching_ar, PANEL, **SWITCHING)

    def by_hand(y):
        initial, emission = MOVES.mean(0), stats.norm.pdf(y[1:, None], MEANS + 0.3 * y[:-1, None], 0.7)
        return np.log(np.linalg.multi_dot([initial * emission[0], *(MOVES * row for row in emission[1:])]).sum())

    same(ours.log_likelihood, sum(map(by_hand, PANEL)))
    grid, y = np.linspace(-9, 9, 601), PANEL[0]
    others = np.trapezoid([np.exp(by_hand(np.where(np.arange(9) == 4, value, y))) for value in grid], grid)
    same(left_out(ours)[4], by_hand(y) - np.log(others))
    first = ours.forecast(2).iloc[0]
    same(first["mean"], first["state"] @ MEANS + 0.3 * y[-1], 0.03)
    with pytest.raises(seqppl.UnsupportedQuery, match="one that is missing comes before the value at"):
        ours.smooth(GAPPED)


def test_an_online_filter_follows_the_carry():
    fit = known(stories.switching_ar, Y[:-2], **SWITCHING)
    online = fit.online()
    same([online.update(value) for value in Y[-2:]], fit.filter(Y).iloc[-2:])


def test_time_and_a_covariate_continue_and_statistics_stay_frozen(tmp_path):
    x, future = RNG.normal(size=24), np.array([3.0, -2.0])
    values = {"slope": 0.1, "effect": 0.5, "phi": 0.6, "sd": 0.4}
    fit = known(stories.trend_and_covariate, pd.DataFrame({"y": GAPPED, "x": x}), covariates="x", **values)
    time = np.arange(26)
    mean = 0.1 * time + 0.5 * (np.append(x, future) - x.mean()) / x.std() + 0.6 ** (time + 1) * Y[0]
    root = 0.4 * np.tril(0.6 ** np.subtract.outer(time, time).clip(0))
    cov, seen = root @ root.T + 0.09 * np.eye(26), np.flatnonzero(~np.isnan(GAPPED))
    gain = np.linalg.solve(cov[np.ix_(seen, seen)], cov[seen, 24:]).T
    forecast = fit.forecast(2, future={"x": future})
    same(forecast["mean"], mean[24:] + gain @ (Y - mean[:24])[seen])
    same(forecast["sd"] ** 2, np.diag(cov[24:, 24:] - gain @ cov[seen, 24:]))
    assert fit.state_labels.tolist() == ["error"]

    fit.save(tmp_path / "story.nc")
    same(seqppl.load(tmp_path / "story.nc", stories.trend_and_covariate).log_likelihood, fit.log_likelihood)


def test_each_sequence_counts_its_own_time():
    def story(y):
        def step(t, value):
            sample("y", dist.Normal(0.2 * t, 1), obs=value)
            return t + 1, None

        scan(step, 0, y)

    same(known(story, PANEL).log_likelihood, sum(stats.norm.logpdf(y, 0.2 * np.arange(len(y))).sum() for y in PANEL))


def test_each_sequence_has_its_own_constants():
    def story(y, group):
        mean = jnp.asarray(MEANS)[group[0]]
        scan(lambda last, value: (sample("y", dist.Laplace(mean + 0 * last, 1), obs=value), None), 0.0, y)

    table = pd.DataFrame({"y": Y, "group": np.repeat([1, 0], [10, 14])})
    fit = seqppl.fit(story, table, column="y", id="group", covariates="group", progress=False)
    same(fit.log_likelihood, stats.laplace.logpdf(Y, MEANS[table["group"]]).sum())


def test_numpy_on_a_panel_is_refused_only_where_it_would_mix_the_sequences():
    def story(first, y):
        sd = float(np.std(np.asarray(y)))
        scan(lambda last, value: (sample("y", dist.Laplace(last, sd), obs=value), None), first(y), y)

    expected = sum(stats.laplace.logpdf(np.diff(y, prepend=0), 0, Y.std()).sum() for y in PANEL)
    same(known(lambda y: story(lambda y: 0.0, y), PANEL).log_likelihood, expected)
    with pytest.raises(ValueError, match=r"cannot be run on each apart\. Use jax\.numpy"):
        known(lambda y: story(lambda y: y[0], y), PANEL)


def test_garch_has_scores_residuals_and_forecasts():
    fit = known(stories.garch, Y, omega=0.3, alpha=0.2, beta=0.4)
    variance = [Y.var()]
    for value in Y:
        variance.append(0.3 + 0.2 * value**2 + 0.4 * variance[-1])
    sd = np.sqrt(variance)
    same(fit.params["sd"], sd[:-1])
    same(fit.residuals(), Y / sd[:-1])
    same(fit.log_score(), stats.norm.logpdf(Y, 0, sd[:-1]))
    same(fit.forecast(2)["sd"], [sd[-1], np.sqrt(0.3 + 0.6 * variance[-1])], 0.02)


def test_lags_among_the_inputs_are_fitted_but_not_forecast():
    def story(y):
        scan(lambda _, pair: (None, sample("y", dist.Normal(0.5 * pair[0], 1), obs=pair[1])), None, (y[:-1], y[1:]))

    fit = known(story, Y)
    same(fit.log_likelihood, stats.norm.logpdf(Y[1:], 0.5 * Y[:-1]).sum())
    with pytest.raises(seqppl.UnsupportedQuery, match="Hand them from step to step in the carry"):
        fit.forecast(2)


def test_symbols_with_a_gap_are_a_markov_chain():
    moves, symbols = RNG.dirichlet(np.ones(3), 3), pd.Series(list("abccabacbb")).mask(np.arange(10) == 4)
    ours = known(stories.symbols, symbols, transition=moves)
    theirs = known(observing(lambda n: MarkovChain(np.eye(3)[0], moves, length=n)), symbols)
    same(ours.log_likelihood, theirs.log_likelihood)
    pd.testing.assert_frame_equal(ours.smooth(), theirs.smooth())
    pd.testing.assert_frame_equal(ours.forecast(2), theirs.forecast(2))


def test_a_plate_over_the_columns_is_a_panel():
    def story(y):
        def step(level, values):
            with numpyro.plate("series", y.shape[1]):
                level = sample("level", dist.Normal(level, 0.5))
                sample("y", dist.Normal(level, 1), obs=values)
            return level, None

        scan(step, jnp.zeros(y.shape[1]), y)

    table = pd.DataFrame(GAPPED.reshape(8, 3), columns=list("abc"))
    one = observing(lambda n: LinearGaussian([0], [[0.25]], [[1]], [[0.25]], [[1]], [[1]], length=n))
    ours, theirs = known(story, table), known(lambda y: one(y[:, None]), table["b"])
    same(ours.smooth().loc["b"], theirs.smooth())
    same(ours.forecast(2).loc["b"], theirs.forecast(2))


def test_counts_on_a_linear_path_are_a_dynamic_glm():
    counts = RNG.poisson(3, 12)
    ours = known(stories.drifting_rate, counts, sd=0.3)
    law = observing(lambda n: DynamicGLM([0], [[4.09]], [[1]], [[0.09]], [1], "poisson", exposure=2, length=n))
    assert ours.algorithm == "Laplace approximation"
    same(ours.log_likelihood, known(law, counts).log_likelihood, 1e-6)


def test_a_fixed_first_state_does_not_keep_labels_from_aligning():
    fit = seqppl.fit(stories.regimes, Y, chains=2, draws=300, progress=False)
    mean = fit.posterior["mean"].to_numpy()
    assert (mean[..., 0] < mean[..., 1]).mean() > 0.99
    assert fit.viterbi().tolist() == np.repeat([0, 1, 0, 1], 6).tolist()
    same(pickle.loads(pickle.dumps(fit)).params["mean"], fit.params["mean"])


@pytest.mark.study
def test_each_of_two_chains_has_its_own_labels_and_tables():
    slow, fast = np.repeat([0, 1, 0, 1], 20), np.tile(np.repeat([0, 1], 5), 8)
    table = pd.DataFrame({"size": RNG.normal(4 * slow, 0.5), "count": RNG.poisson(0.3 + 15 * fast)})
    fit = seqppl.fit(stories.two_chains, table, progress=False)
    assert not fit.problems
    assert fit.viterbi().to_dict("list") == {"slow": slow.tolist(), "fast": fast.tolist()}
    same(fit.smooth()["fast"][1].round(), fast)
    same(fit.chains["slow"].sample_states(50).mean("draw").round(), slow)
    assert "Smoothed state probabilities of fast" in [ax.get_title("left") for ax in fit.plot().axes]


def on_a_grid(y, gains):
    """For the saturating story: the likelihood of each gain and the last state's mean, by quadrature."""
    x = np.linspace(-6, 6, 241)
    belief = np.tile(stats.norm.pdf(x) * 0.05, (len(gains), 1))
    moves = stats.norm.pdf(x, gains[:, None, None] * np.tanh(x)[:, None], 0.6) * 0.05
    for value in y:
        belief = np.einsum("gi,gij->gj", belief, moves) * (1 if np.isnan(value) else stats.norm.pdf(value, x, 0.5))
    return belief.sum(1), belief @ x / belief.sum(1)


@pytest.mark.parametrize("method", [None, pytest.param("pmmh", marks=pytest.mark.study)])
def test_a_nonlinear_story_has_the_posterior_that_quadrature_gives(method):
    gains = np.linspace(-1, 3, 81)
    likelihood, last = on_a_grid(GAPPED, gains)
    weights = likelihood * stats.norm.pdf(gains) / (likelihood @ stats.norm.pdf(gains))
    fit = seqppl.fit(stories.saturating, GAPPED, method=method, chains=2, progress=False)
    assert fit.algorithm == ("particle filter" if method else "sampled path")
    assert "jnp.tanh(x)" in repr(fit)
    gain = fit.summary().loc["gain"]
    same([gain["mean"], gain["sd"]], [weights @ gains, np.sqrt(np.cov(gains, aweights=weights, ddof=0))], 0.025)
    same(fit.smooth()["mean"].iloc[-1], weights @ last, 0.03)


@pytest.mark.study
def test_a_gap_in_a_switching_autoregression_is_drawn_by_particles():
    fit = known(stories.switching_ar, GAPPED, **SWITCHING)
    grid = np.linspace(-6, 6, 121)
    density = seqppl.marginalize(stories.switching_ar)
    with jax.enable_x64(True):
        joint = jax.jit(
            jax.vmap(
                lambda y: numpyro.infer.util.log_density(density, (y,), {}, SWITCHING)[1]["y"]["fn"].log_prob(y[1:])
            )
        )
        expected = np.log(np.trapezoid(np.exp(joint(np.where(np.isnan(GAPPED), grid[:, None], Y))), grid))
    assert fit.algorithm == "particle filter"
    same(fit.log_score().sum(), expected, 0.002)


@pytest.mark.study
@pytest.mark.parametrize("story", [stories.regimes, stories.local_level])
def test_em_finds_the_maximum(story):
    em, direct = (seqppl.fit(story, GAPPED, method=method, starts=3, progress=False) for method in ("em", "mle"))
    assert (np.diff(em.trace) > -1e-9).all()
    same(em.log_likelihood, direct.log_likelihood, 1e-5)


@pytest.mark.study
def test_the_nile_as_a_story_is_clean_and_backtests_like_the_zoos():
    nile = seqppl.datasets.load("nile")
    fit = seqppl.fit(stories.local_level, nile, progress=False)
    assert not fit.problems
    assert fit.state_columns == {"level": "volume"}
    zoo = seqppl.fit(seqppl.zoo.Structural(), nile, progress=False)
    same(fit.smooth()["mean"], zoo.smooth()["mean"], 0.005)
    assert seqppl.compare({"story": fit, "zoo": zoo})["difference"].abs().max() < 0.5
    options = {"horizon": 2, "origins": [80], "method": "mle", "starts": 2, "progress": False}
    scores = (
        seqppl.backtest(model, nile, **options).scores for model in (stories.local_level, seqppl.zoo.Structural())
    )
    same(*(own["log_score"] for own in scores), 0.002)
