"""The random intercepts of groups that a fit has not seen are inferred, and integrated over, in every query."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, special, stats

import seqppl
from seqppl import zoo
from seqppl.density.preparation import build_target
from seqppl.infer.estimate import Estimate
from seqppl.results.new_groups import importance

rng = np.random.default_rng
MEAN, SLOPE, SPREAD = 50.0, 0.5, 5.0
AR = {"mean": MEAN, "coefficients": [SLOPE], "noise_sd": 1.0, "mean_id_sd": SPREAD}


def panel(values, ids, **columns):
    subjects, steps = np.shape(values)
    table = {"id": np.repeat(ids, steps), "t": np.tile(np.arange(steps), subjects), "y": np.ravel(values)}
    return pd.DataFrame(table | {name: np.repeat(own, steps) for name, own in columns.items()})


def held(model, table, fixed, **options):
    """A fit whose parameters are these, and whose training subjects have no intercepts. No sampler is compiled."""
    data = model.read(table, "y", "id", "t")
    with jax.enable_x64(True):
        model = model.prepared(data, fixed)
        target, info = build_target(model, data)
    draws = {name: np.zeros((1, 2, *shape.shape)) for name, shape in info.shapes.items()}
    return seqppl.Fit(model, data, "nuts", Estimate(draws), target.program, info)


def ar_cov(steps):
    return linalg.toeplitz(SLOPE ** np.arange(steps)) / (1 - SLOPE**2)


def one_step_errors(y, cov):
    """The log-density and the standardised error of each value given those before it, from a dense Gaussian."""
    root = np.linalg.cholesky(cov)
    errors = linalg.solve_triangular(root, y - MEAN, lower=True)
    return stats.norm.logpdf(errors) - np.log(np.diag(root)), errors


def conditional(y, cov):
    """Mean and sd of every value, given those that are not missing."""
    seen = ~np.isnan(y)
    gain = np.linalg.solve(cov[np.ix_(seen, seen)], cov[seen]).T
    return MEAN + gain @ (y[seen] - MEAN), np.sqrt(np.diag(cov - gain @ cov[seen]).clip(0))


@functools.cache
def pooled_ar():
    table = panel(rng(0).normal(MEAN, 5, (2, 12)), [1, 2])
    return held(zoo.AR(1, formulas={"mean": "~ (1 | id)"}), table, AR)


def subjects(seed=1, steps=12, levels=(38.0, 53.0)):
    return np.array(levels)[:, None] + rng(seed).multivariate_normal(np.zeros(steps), ar_cov(steps), len(levels))


def test_scores_are_those_of_the_dense_gaussian_and_use_only_the_past():
    y = subjects()
    scores = pooled_ar().log_score(panel(y, [7, 8])).to_numpy().reshape(y.shape)
    np.testing.assert_allclose(scores, [one_step_errors(own, ar_cov(12) + SPREAD**2)[0] for own in y], atol=0.02)
    # Sequences in a list are new subjects, each with an intercept of its own.
    np.testing.assert_allclose(pooled_ar().log_score(list(y)), scores.ravel(), atol=1e-9)
    y[0, 6:] += 400
    changed = pooled_ar().log_score(panel(y, [7, 8])).to_numpy().reshape(y.shape)
    np.testing.assert_allclose(changed[0, :6], scores[0, :6], atol=1e-9)
    np.testing.assert_allclose(changed[1], scores[1], atol=1e-9)
    np.testing.assert_allclose(changed[0], one_step_errors(y[0], ar_cov(12) + SPREAD**2)[0], atol=0.02)


def test_a_forecast_learns_from_the_history_or_else_spans_the_groups():
    y = np.vstack([subjects(levels=(20.0, 53.0)), np.full(12, np.nan)])
    y[1, :11] = np.nan
    forecast = pooled_ar().forecast(3, panel(y, [7, 8, 9]))
    mean, sd = np.hstack([np.array(conditional(np.r_[own, [np.nan] * 3], ar_cov(15) + 25))[:, 12:] for own in y])
    np.testing.assert_allclose((forecast["mean"] - mean) / sd, 0, atol=0.01)
    np.testing.assert_allclose(forecast["sd"], sd, rtol=0.01)
    np.testing.assert_allclose((forecast["upper"] - mean) / sd, stats.norm.ppf(0.975), atol=0.02)


@pytest.mark.slow
def test_a_subject_with_no_data_at_all_gets_the_spread_between_groups_from_any_seed():
    nobody = pd.DataFrame({"id": ["new"], "t": [0], "y": [np.nan]})
    sd = np.sqrt(SPREAD**2 + 1 / (1 - SLOPE**2))
    np.testing.assert_allclose(pooled_ar().forecast(1, nobody)[["mean", "sd"]], [[MEAN, sd]], rtol=0.005)
    singles = [pooled_ar().sample_forecast(1, 1, nobody, seed=seed).item() for seed in range(60)]
    assert stats.kstest(singles, stats.norm(MEAN, sd).cdf).pvalue > 0.01


@pytest.mark.slow
def test_compare_scores_new_subjects_by_their_marginal_likelihood():
    plain = held(
        zoo.AR(1), pooled_ar().data.to_pandas().reset_index(), {"mean": MEAN, "coefficients": 0.9, "noise_sd": 2}
    )
    y = subjects()
    table = seqppl.compare({"plain": plain, "pooled": pooled_ar()}, data=panel(y, [7, 8]))
    exact = stats.multivariate_normal(np.full(12, MEAN), ar_cov(12) + SPREAD**2).logpdf(y).sum()
    assert table.index[0] == "pooled" and table.loc["pooled", "elpd"] == pytest.approx(exact, abs=0.03)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::seqppl.FitWarning")
def test_a_backtest_knows_nothing_of_a_group_that_begins_at_its_origin():
    table = panel(subjects(levels=(44.0, 45.0)), [1, 2]).assign(era=lambda own: own["t"] // 5)
    fixed = {"mean": MEAN, "coefficients": [0.0], "noise_sd": 1.0, "mean_era_sd": SPREAD}
    options = {"id": "id", "time": "t", "fixed": fixed, "method": "prior", "progress": False}
    scores = seqppl.backtest(zoo.AR(1, regressors="~ (1 | era)"), table, origins=[10], horizon=2, **options).scores
    # Neither the earlier step nor the other subject's value at the same step may inform it.
    exact = stats.norm.logpdf(scores["observed"], MEAN, np.hypot(SPREAD, 1))
    np.testing.assert_allclose(scores["log_score"], exact, atol=0.01)


@pytest.mark.parametrize("ids", [[1.0, 2.0], ["1", "2"], ["001", "2.0"], pd.Categorical([1, 2]), np.float32([1, 2])])
def test_ids_of_another_type_are_the_same_subjects(ids):
    y = subjects()
    expected = [one_step_errors(own, ar_cov(12))[0] for own in y]
    np.testing.assert_allclose(pooled_ar().log_score(panel(y, ids)), np.ravel(expected), atol=1e-9)


@pytest.mark.slow
def test_residuals_gaps_and_simulations_follow_the_dense_gaussian():
    y, cov = subjects(), ar_cov(12) + SPREAD**2
    errors = [one_step_errors(own, cov)[1] for own in y]
    np.testing.assert_allclose(pooled_ar().residuals(panel(y, [7, 8])), np.ravel(errors), atol=0.02)

    y[0, [0, 1, 5]] = np.nan
    table = panel(y, [7, 8])
    mean, sd = conditional(y[0], cov)
    smoothed, filtered = pooled_ar().smooth(table).loc[7], pooled_ar().filter(table).loc[7]
    np.testing.assert_allclose(smoothed[["mean", "sd"]], np.c_[mean, sd], atol=0.02)
    for t in (0, 5):
        so_far = np.array(conditional(np.where(np.arange(12) < t, y[0], np.nan), cov))[:, t]
        np.testing.assert_allclose(filtered.loc[t, ["mean", "sd"]], so_far, atol=0.03 * so_far[1])

    seen = ~np.isnan(y[0])
    level = MEAN + SPREAD**2 * np.linalg.solve(cov[np.ix_(seen, seen)], y[0, seen] - MEAN).sum()
    assert pooled_ar().simulate(1000, table).values[:, :12].mean() == pytest.approx(level, abs=0.06)


@pytest.mark.slow
def test_a_long_history_far_from_the_prior_is_still_right():
    y = subjects(steps=1000, levels=(110.0,))[0]
    exact = one_step_errors(y, ar_cov(1000) + SPREAD**2)[0]
    scores = pooled_ar().log_score(y)
    np.testing.assert_allclose(scores, exact, atol=0.03)
    assert scores.sum() == pytest.approx(exact.sum(), abs=0.1)


@pytest.mark.slow
def test_an_online_filter_learns_a_new_subject():
    y = subjects(levels=(38.0,))[0]
    online, scores = pooled_ar().online(y[:2]), []
    for value in y[2:]:
        online.update(value)
        scores.append(online.log_score)
    np.testing.assert_allclose(scores, one_step_errors(y, ar_cov(12) + SPREAD**2)[0][2:], atol=0.03)
    mean, sd = conditional(np.append(y, np.nan), ar_cov(13) + SPREAD**2)
    np.testing.assert_allclose(online.update(np.nan)[["mean", "sd"]], [mean[-1], sd[-1]], atol=0.03)


@pytest.mark.slow
def test_subjects_at_a_new_site_share_what_the_past_says_of_it():
    model = zoo.AR(1, formulas={"mean": "~ (1 | id) + (1 | site)"})
    fit = held(model, panel(subjects(), [1, 2], site=["a", "b"]), AR | {"mean_id_sd": 1.0, "mean_site_sd": SPREAD})
    y = subjects(steps=6, levels=(40.0, 41.0, 42.0, 51.0))
    scores = fit.log_score(panel(y, [7, 8, 9, 10], site=["c", "c", "c", "a"])).to_numpy().reshape(y.shape)
    # In the order of time, and within a time in that of the subjects.
    exact = one_step_errors(y[:3].T.ravel(), np.kron(ar_cov(6) + 1, np.eye(3)) + SPREAD**2)[0]
    np.testing.assert_allclose(scores[:3].T.ravel(), exact, atol=0.03)
    np.testing.assert_allclose(scores[3], one_step_errors(y[3], ar_cov(6) + 1)[0], atol=0.03)
    with pytest.raises(ValueError, match="tie 41 unknown random intercepts"):
        fit.log_score(panel(np.ones((40, 2)), range(10, 50), site=["c"] * 40))


def forward(initial, transition, likelihood):
    """Textbook filtering and smoothing at each point of a grid: [point, ...] in, [time, point, ...] out."""
    filtered, terms, predicted = [], [], initial
    for now in likelihood:
        joint = predicted * now
        terms.append(np.log(joint.sum(-1)))
        filtered.append(joint / joint.sum(-1, keepdims=True))
        predicted = np.einsum("pi,pij->pj", filtered[-1], transition)
    smoothed = [filtered[-1]]
    for now in filtered[-2::-1]:
        ratio = smoothed[0] / np.einsum("pi,pij->pj", now, transition)
        smoothed.insert(0, now * np.einsum("pij,pj->pi", transition, ratio))
    return np.array(filtered), np.array(smoothed), np.array(terms)


@pytest.mark.slow
def test_intercepts_on_transitions_and_state_means_at_once_match_quadrature():
    draws = rng(3)
    y = draws.normal(np.array([1.0, 3.5])[np.cumsum(draws.random(20) < 0.35) % 2])
    fixed = {"mean": [0.0, 3.0], "sd": 1.0, "transition": [[0.9, 0.1], [0.2, 0.8]], "mean_id_sd": 0.7}
    model = zoo.HMM(2, transition="~ (1 | id)", formulas={"mean": "~ (1 | id)"})
    fit = held(model, panel(draws.normal(size=(2, 20)), [1, 2]), fixed | {"transition_id_sd": 1 - np.eye(2)})

    nodes, weights = np.polynomial.hermite_e.hermegauss(19)
    grid = np.stack(np.meshgrid(*[nodes] * 4), -1).reshape(-1, 4)
    log_prior = np.log(np.stack(np.meshgrid(*[weights / weights.sum()] * 4), -1).prod(-1)).ravel()
    leave = special.expit(special.logit([0.1, 0.2]) + grid[:, :2])
    transition = np.stack([1 - leave[:, 0], leave[:, 0], leave[:, 1], 1 - leave[:, 1]], -1).reshape(-1, 2, 2)
    likelihood = stats.norm.pdf(y[:, None, None], [0, 3] + 0.7 * grid[:, 2:])
    filtered, smoothed, terms = forward(leave[:, ::-1] / leave.sum(1, keepdims=True), transition, likelihood)
    log_joint = log_prior + terms.cumsum(0)
    posterior = special.softmax(log_joint, 1)

    np.testing.assert_allclose(fit.log_score(y), np.diff(special.logsumexp(log_joint, 1), prepend=0), atol=0.03)
    np.testing.assert_allclose(fit.filter(y), np.einsum("tp,tpk->tk", posterior, filtered), atol=0.02)
    np.testing.assert_allclose(fit.smooth(y), np.einsum("p,tpk->tk", posterior[-1], smoothed), atol=0.02)


@pytest.mark.slow
def test_known_states_inform_a_new_subjects_transitions():
    path = np.arange(16) // 2 % 2
    table = panel(np.tile(3.0 * path + rng(0).normal(size=16), (2, 1)), [1, 2]).assign(state=np.tile(path, 2))
    fixed = {"mean": [0, 3], "sd": 1, "transition": [[0.9, 0.1], [0.1, 0.9]], "initial": [0.5, 0.5]}
    model = zoo.HMM(2, transition="~ (1 | id)", known="state")
    fit = held(model, table, fixed | {"transition_id_sd": 1 - np.eye(2)})
    # The last state was kept four times and left three times.
    grid = np.linspace(-8, 8, 1601)
    leave = special.expit(special.logit(0.1) + grid)
    expected = np.average(leave, weights=stats.norm.pdf(grid) * leave**3 * (1 - leave) ** 4)
    ahead = fit.filter(pd.concat([table[:16], pd.DataFrame({"t": [16]})]).assign(id=3))
    assert ahead.iloc[-1, 0] == pytest.approx(expected, abs=0.01)


def sampled(terms, dimension, draws=32):
    """The posterior mean after each row, and the log marginal likelihood, for one block with these terms."""
    rows = terms(np.zeros((1, 1, dimension))).shape[-1]
    sample = importance.adaptive_sample(
        lambda points, _: terms(points[:, 0]).cumsum(-1).mT, np.array([rows]), dimension, np.arange(draws)
    )
    assert sample.enough.all()
    before = sample.log_weights - terms(sample.points[:, 0]).mT
    scores = special.logsumexp(sample.log_weights, -1) - special.logsumexp(before, -1)
    means = (special.softmax(sample.log_weights, -1) @ sample.points[:, 0]).mean(0)
    return means, (special.logsumexp(scores, 0) - np.log(draws)).sum()


@pytest.mark.parametrize("seed", range(6))
def test_the_sampler_matches_quadrature_however_skewed_narrow_or_far_the_posterior(seed):
    draws = rng(seed)
    spread, centre = draws.uniform(0.3, 2), draws.normal(0, 3)
    counts = draws.poisson(np.exp(2 + spread * centre), 100)
    values = draws.normal(0, np.exp(spread * centre), 100)
    terms = [
        lambda u: stats.poisson.logpmf(counts, np.exp(2 + spread * u)),
        lambda u: stats.norm.logpdf(values, 0, np.exp(spread * u)),
        lambda u: stats.t.logpdf(centre + values / values.std() / 10, 3, u, 0.1),
    ][seed % 3]
    grid = np.linspace(-8, 8, 16001)
    log_joint = stats.norm.logpdf(grid)[:, None] + terms(grid[:, None]).cumsum(1)
    posterior = special.softmax(log_joint, 0)
    mean = grid @ posterior
    means, marginal = sampled(terms, 1)
    np.testing.assert_allclose((means[:, 0] - mean) / np.sqrt(grid**2 @ posterior - mean**2), 0, atol=0.1)
    assert marginal == pytest.approx(special.logsumexp(log_joint[:, -1]) + np.log(0.001), abs=0.1)


def test_the_sampler_owns_up_where_constant_values_leave_no_spread():
    def log_likelihood(points, _):
        level, log_sd = np.moveaxis(points, -1, 0)
        return 200 * stats.norm.logpdf(1, level, np.exp(log_sd.clip(-300)))

    sample = importance.adaptive_sample(log_likelihood, np.array([1]), 2, np.arange(2))
    assert not sample.enough.any()
    best = np.take_along_axis(sample.points[:, 0], sample.log_weights.argmax(-1)[..., None], 1)
    np.testing.assert_allclose(best[..., 0], 1)


def test_the_sampler_weighs_two_narrow_modes():
    """Either state of a mixture may be the lower one, and only the prior tells the two readings apart."""
    y = rng(0).normal(np.tile([1.0, 4.0], 40), 0.5)

    def terms(u):
        return np.logaddexp(-2 * (y - 4 * u[..., :1]) ** 2, -2 * (y - 4 - 4 * u[..., 1:]) ** 2)

    low, high = y[::2].mean(), y[1::2].mean()
    modes = np.array([[low, high - 4], [high, low - 4]]) / 4
    expected = special.softmax(-np.square(modes).sum(1) / 2) @ modes
    # To have missed the lesser mode would move this by 0.24.
    np.testing.assert_allclose(sampled(terms, 2)[0][-1], expected, atol=0.04)
