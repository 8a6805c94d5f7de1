"""Averages stop when they are precise, share their work, and do not depend on what was asked before."""

import pickle
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scale.test_streaming import fit_with_draws
from scipy import optimize, stats

import seqppl
from seqppl import reference, zoo
from seqppl.results import memo, mixtures, survey
from seqppl.runtime.sharing import without_repeats
from seqppl.runtime.threads import in_order

CHAINS, DRAWS = 4, 500


def two_regimes(seed=0, length=40):
    """A wide posterior, whose last chain differs from the others."""
    rng = np.random.default_rng(seed)
    y = rng.normal(2.0 * (np.arange(length) // 7 % 2))
    y[[9, 10]] = np.nan
    draws = {
        "transition": np.stack([rng.dirichlet(row, (CHAINS, DRAWS)) for row in ([8, 2], [2, 8])], 2),
        "initial": np.full((CHAINS, DRAWS, 2), 0.5),
        "mean": rng.normal([0, 2], 0.4, (CHAINS, DRAWS, 2)) + 0.7 * (np.arange(CHAINS) == 3)[:, None, None],
        "sd": rng.lognormal(0, 0.2, (CHAINS, DRAWS, 2)),
    }
    return fit_with_draws(zoo.HMM(2, initial="free"), y, draws)


@pytest.fixture(scope="module")
def fit():
    return two_regimes()


def every_draw(fit, steps):
    """The smoothed probabilities [draw, time, state], by a forward-backward pass written here."""
    values = {name: draws.reshape(-1, *draws.shape[2:]) for name, draws in fit.estimate.draws.items()}
    y, moves = np.append(fit.data.values, [np.nan] * steps), values["transition"]
    density = np.nan_to_num(stats.norm.pdf(y[:, None, None], values["mean"], values["sd"]), nan=1)
    alpha, beta = [values["initial"] * density[0]], [np.ones_like(density[0])]
    for earlier, later in zip(density[1:], density[:0:-1], strict=True):
        alpha.append(np.einsum("di,dij->dj", alpha[-1], moves) * earlier)
        beta.append(np.einsum("dij,dj->di", moves, later * beta[-1]))
    joint = np.array(alpha) * beta[::-1]
    return values, (joint / joint.sum(-1, keepdims=True)).swapaxes(0, 1)


def test_all_the_draws_give_the_exact_average_and_fewer_stay_within_the_stated_error(fit):
    exact = every_draw(fit, 0)[1].mean(0)
    np.testing.assert_allclose(fit.smooth(draws="all"), exact, atol=1e-12)
    assert 0 < np.abs(fit.smooth() - exact).max(axis=None) < 3 * survey.PROBABILITY_ERROR
    with pytest.raises(ValueError, match="whole number, or 'all'"):
        fit.smooth(draws="every")


def test_a_stricter_tolerance_takes_more_draws(monkeypatch):
    errors = []
    monkeypatch.setattr(survey, "_LEAST_DRAWS", (32, 32))
    monkeypatch.setattr(survey, "RESIDUAL_ERROR", 1)
    monkeypatch.setattr(survey, "PATH_ERROR", 1)
    for tolerance in (0.05, 0.002):
        monkeypatch.setattr(survey, "PROBABILITY_ERROR", tolerance)
        own = two_regimes()
        errors.append(np.abs(own.smooth() - every_draw(own, 0)[1].mean(0)).max(axis=None))
        assert errors[-1] < 3.5 * tolerance
    assert errors[1] < errors[0] / 3


def test_quantiles_are_those_of_the_mixture_over_draws_and_states(fit):
    values, probs = every_draw(fit, 3)
    forecast = fit.forecast(3, quantiles=[0.001, 0.5], draws="all").droplevel(1, axis=1)
    table = pd.concat([fit.fitted(quantiles=[0.001, 0.5], draws="all"), forecast.drop(columns="state")])
    for row in (0, 9, 20, 40, 42):

        def cdf(x, weights=probs[:, row]):
            return (weights * stats.norm.cdf(x, values["mean"], values["sd"])).sum(1).mean()

        found = [cdf(x) for x in table.loc[row, ["0.1%", "lower", "50%", "upper"]]]
        np.testing.assert_allclose(found, [0.001, 0.025, 0.5, 0.975], rtol=1e-6)
        assert table.loc[row, "mean"] == pytest.approx((probs[:, row] * values["mean"]).sum(1).mean())
    pd.testing.assert_frame_equal(fit.forecast(3, seed=1), fit.forecast(3))


@pytest.mark.parametrize("quantiles", [[0, 0.5], 90, [0.5, np.nan], "median"])
def test_quantiles_that_are_no_shares_are_refused(fit, quantiles):
    with pytest.raises(ValueError, match="shares between 0 and 1"):
        fit.forecast(2, quantiles=quantiles)


def test_answers_depend_neither_on_their_order_nor_on_what_the_caller_did_to_them(monkeypatch):
    passes, carry_out = [], survey._carry_out
    monkeypatch.setattr(survey, "_carry_out", lambda *arguments: passes.append(1) or carry_out(*arguments))
    queries = [lambda f: f.smooth(), lambda f: f.forecast(12), lambda f: f.residuals(), lambda f: f.viterbi()]
    first, second = two_regimes(), two_regimes()
    expected = [query(first) for query in queries]
    assert len(passes) == 1
    for query in queries[::-1]:
        answer = query(second)
        answer.iloc[:] = 0
    for copy in (second, pickle.loads(pickle.dumps(second))):
        assert all(query(copy).equals(own) for query, own in zip(queries, expected, strict=True))
    pd.testing.assert_frame_equal(first.forecast(5), expected[1].head(5))


def test_nearby_lengths_compile_nothing_new(fit, monkeypatch):
    def ask(fit):
        return fit.smooth(), fit.viterbi(), fit.forecast(4), fit.residuals()

    ask(two_regimes(length=37))
    other, lowerings, lower = two_regimes(1, 39), [], jax.stages.Traced.lower
    monkeypatch.setattr(jax.stages.Traced, "lower", lambda *a, **k: lowerings.append(1) or lower(*a, **k))
    assert len(ask(other)[1]) == 39 and not lowerings


def test_the_best_path_is_unchanged_by_the_steps_that_pad_it(fit):
    one = fit.thin(1)
    values = {name: draws[0] for name, draws in one.replay.draws.items()}
    emission = np.nan_to_num(stats.norm.logpdf(fit.data.values[:, None], values["mean"], values["sd"]))
    assert one.viterbi().tolist() == reference.viterbi(values["initial"], values["transition"], emission)[0].tolist()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_normal_mixtures_quantile_in_any_units_with_far_modes_and_point_masses(seed, unit):
    rng = np.random.default_rng(seed)
    means, sds = unit * rng.standard_cauchy((6, 30)), unit * rng.lognormal(0, 2, (6, 30))
    sds[0, :10], weights, share = 0, rng.dirichlet(np.ones(6), 30).T, rng.uniform(0.001, 0.999)
    found = mixtures.normal_quantile(means, sds, share, weights)

    def cdf(x):
        return (weights * stats.norm.cdf(x, means, np.maximum(sds, 1e-200))).sum(0)

    assert (cdf(found - 1e-6 * unit) < share + 1e-6).all() and (cdf(found + 1e-6 * unit) > share - 1e-6).all()


@pytest.mark.parametrize("guess", [(0.5, 0.6), (-300.0, -200.0), (1e4, 2e4)])
def test_a_cdf_is_inverted_from_any_guess(guess):
    shares, laws = np.array([0.01, 0.2, 0.5, 0.999]), [stats.poisson(7), stats.cauchy(3), stats.gamma(0.5)]

    def cdf(points):
        at_most = np.stack([law.cdf(points[..., k]) for k, law in enumerate(laws)], -1)
        at_most[..., 2] = 0.3 + 0.7 * at_most[..., 2]
        masses = laws[0].pmf(points[..., 0]), 0 * points[..., 1], 0.3 * (points[..., 2] == 0)
        return at_most - np.stack(masses, -1), at_most

    low, high = (np.full((1, 3), end) for end in guess)
    support = np.array([[0, -np.inf, 0], [np.inf] * 3])
    found = mixtures.invert_cdf(cdf, shares, low, high, np.array([True, False, False]), support)[:, 0].T
    np.testing.assert_array_equal(found[0], laws[0].ppf(shares))
    np.testing.assert_allclose(found[1], laws[1].ppf(shares), rtol=1e-3)
    np.testing.assert_allclose(found[2], laws[2].ppf(np.maximum(shares - 0.3, 0) / 0.7), rtol=1e-3)


def test_repeated_loops_are_merged_and_different_ones_are_not():
    def decayed(x, rate):
        return jax.lax.scan(lambda total, own: (rate * total + own,) * 2, 0.0, jnp.exp(x))[1]

    def answers(x):
        return decayed(x, 0.5), decayed(x, 0.5)[::-1], decayed(x, 0.25), decayed(-x, 0.5)

    x = jnp.arange(4.0)
    merged = jax.make_jaxpr(lambda x: without_repeats(lambda: answers(x)))(x)
    assert [step.primitive.name for step in merged.eqns].count("scan") == 3
    np.testing.assert_allclose(jax.core.eval_jaxpr(merged.jaxpr, merged.consts, x), answers(x))


def test_work_done_side_by_side_comes_back_in_order_with_its_errors():
    assert list(in_order(lambda k: k * k, range(20))) == [k * k for k in range(20)]
    with pytest.raises(ZeroDivisionError):
        list(in_order(lambda k: 1 / (k - 7), range(20)))


def test_kept_results_are_bounded(monkeypatch):
    monkeypatch.setattr(memo, "MAX_BYTES", 2000)
    kept, computed = memo.Memo(), []
    for key in "abab" + "cba":
        kept.get(key, lambda key=key: computed.append(key) or np.zeros(100))
    assert "".join(computed) == "abca"


@pytest.mark.slow
def test_counts_get_exact_quantiles_with_and_without_covariates():
    rng, rates = np.random.default_rng(0), np.array([2.0, 30.0])
    table = pd.DataFrame({"y": rng.poisson(rates[np.arange(30) // 5 % 2]), "x": np.tile([-1.0, 1.0], 15)})
    draws = {"transition": [[0.8, 0.2], [0.4, 0.6]], "initial": [0.5, 0.5], "rate": rates}
    for formulas, effect in [({}, 0), ({"rate": "~ x"}, 0.5)]:
        fixed = draws | ({"rate_effect": [[effect]] * 2} if effect else {})
        model = zoo.HMM(2, "poisson", initial="free", formulas=formulas)
        fit = seqppl.fit(model, table, column="y", fixed=fixed, progress=False)
        # With covariates, a forecast of less than a tenth of the rows would be simulated.
        ask = partial(fit.forecast, 4, future={"x": [1.0] * 4} if effect else None, quantiles=0.6)
        forecast = ask()
        pd.testing.assert_frame_equal(ask(seed=1), forecast)
        cdf = stats.poisson.cdf(np.arange(200)[:, None], rates * np.exp(effect)) @ forecast["state"].to_numpy().T
        for name, share in [("lower", 0.025), ("60%", 0.6), ("upper", 0.975)]:
            assert forecast[name].tolist() == (cdf >= share).argmax(0).tolist()


@pytest.mark.slow
def test_heavy_tails_get_exact_quantiles():
    fixed = {"transition": [[0.8, 0.2], [0.4, 0.6]], "mean": [0.0, 5.0], "scale": [1.0, 2.0], "df": [3.0, 3.0]}
    y = np.random.default_rng(0).normal(5.0 * (np.arange(30) // 5 % 2))
    forecast = seqppl.fit(zoo.HMM(2, "student_t"), y, fixed=fixed, progress=False).forecast(1, quantiles=0.999).iloc[0]
    weights, law = forecast["state"].to_numpy(), stats.t(3, fixed["mean"], fixed["scale"])
    expected = optimize.brentq(lambda x: law.cdf(x) @ weights - 0.999, 0, 100)
    assert forecast["99.9%"].item() == pytest.approx(expected, rel=1e-4)
