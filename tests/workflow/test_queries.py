"""A query answers the question that was asked, or says why it cannot."""

import functools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from workflow.test_new_groups import held, panel

import seqppl
from seqppl import zoo
from seqppl.data import as_sequences, covariate_table, with_future
from seqppl.data.identity import find_labels
from seqppl.distributions import Autoregressive, TimeVarying

fit = functools.partial(seqppl.fit, progress=False)
rng = np.random.default_rng


def continued(table, steps, future, names=("x",), **options):
    data = as_sequences(table, column="y", id="id" if "id" in table else None, covariates=names)
    longer, is_new = with_future(data, steps, future, names, **options)
    return longer.covariates[is_new]


ONE = pd.DataFrame({"y": np.arange(5.0), "x": np.arange(5), "w": np.arange(5) / 2, "age": 40})
TWO = panel(np.arange(6.0).reshape(2, 3), [1, 2], age=[40, 50], arm=["a", "b"]).assign(x=np.arange(6))


@pytest.mark.parametrize(
    ("table", "future"),
    [
        (ONE, {"x": range(8)}),
        (ONE, pd.DataFrame({"x": range(8)})[2:]),
        (ONE, np.arange(8)),
        (TWO, {"id": [1, 1, 2, 2, 2], "x": range(5)}),
        (TWO, np.arange(5)),
    ],
)
def test_surplus_future_rows_without_times_are_refused(table, future):
    with pytest.raises(ValueError, match="2 steps"):
        continued(table, 2, future)


def test_surplus_future_rows_are_passed_over_where_labels_say_which():
    assert list(continued(ONE, 2, pd.DataFrame({"x": range(20)})[5:])["x"]) == [5, 6]
    future = pd.DataFrame({"id": np.repeat(["2", "1", "3"], 6), "t": np.tile(range(6), 3), "x": range(18)})
    assert list(continued(TWO, 2, future)["x"]) == [9, 10, 3, 4]


@pytest.mark.parametrize("future", [[7, 8], np.array([7.0, 8.0]), np.array([[7], [8]]), jnp.array([7, 8]), (7, 8)])
def test_future_may_be_an_array_and_integers_stay_integers(future):
    ahead = continued(ONE, 2, future, ("age", "x"))
    assert ahead.to_dict("list") == {"age": [40, 40], "x": [7, 8]} and (ahead.dtypes == np.int64).all()


def test_an_array_may_hold_several_covariates_or_sequences():
    assert continued(ONE, 2, [[1, 0.5], [2, 1.5]], ("x", "w")).to_dict("list") == {"x": [1, 2], "w": [0.5, 1.5]}
    for shape in [(4,), (2, 2), (2, 2, 1)]:
        assert list(continued(TWO, 2, np.arange(4).reshape(shape))["x"]) == [0, 1, 2, 3]


@pytest.mark.parametrize("table", [TWO, TWO[:3], TWO[:3].drop(columns="id")])
def test_what_is_constant_within_a_subject_carries_over_gaps_and_into_forecasts(table):
    names = ("age", "arm")
    table = pd.concat([table, table[:1].assign(t=5)])
    data = as_sequences(table, column="y", id="id" if "id" in table else None, time="t", covariates=(*names, "x"))
    assert covariate_table(data, names)[:6].to_dict("list") == {"age": [40] * 6, "arm": ["a"] * 6}
    assert continued(table, 2, None, names)[:2].to_dict("list") == {"age": [40] * 2, "arm": ["a"] * 2}
    with pytest.raises(ValueError, match="'x' is missing"):
        covariate_table(data, ["x"])
    with pytest.raises(ValueError, match="needs future values of the covariate 'age'"):
        continued(table, 2, None, names, changing=["age"])


def test_labels_are_matched_across_types_but_distinct_texts_stay_distinct():
    assert list(find_labels(["1.1", "1.10", "b", "1.10"], ["1.1", "a"])) == [0, -1, -2, -1]
    assert list(find_labels([str(2**60 + 1), 7.0], [2**60, 2**60 + 1, 7])) == [1, 2]
    assert list(find_labels(["2020-01-02"], pd.to_datetime(["2020-01-01", "2020-01-02"]))) == [1]
    with pytest.raises(ValueError, match="could be '07' or '007'"):
        find_labels([7], ["07", "007"])


@pytest.mark.slow
def test_a_users_model_may_index_by_an_integer_covariate():
    def model(y, day):
        level = numpyro.sample("level", dist.Normal(jnp.zeros(3), 50).to_event(1))
        numpyro.sample("y", Autoregressive(np.zeros(1), 0, 0.1, length=len(y), offset=TimeVarying(level[day])), obs=y)

    table = pd.DataFrame({"day": np.arange(12) % 3, "y": 10.0 * (np.arange(12) % 3)})
    result = fit(model, table, covariates="day", fixed={"level": [0, 10, 20]})
    for future in ({"day": [2, 1]}, np.array([2.0, 1.0])):
        np.testing.assert_allclose(result.forecast(2, future=future)["mean"], [20, 10])
    online = result.online()
    online.update(20.0, day=2)
    assert online.log_score == pytest.approx(-np.log(0.1 * np.sqrt(2 * np.pi)))


SHORT = {
    "ar": (zoo.AR(3, "conditional"), {"coefficients": [0.5, 0.2, 0.1], "intercept": 1.0, "noise_sd": 1.0}, 1, 3),
    "var": (zoo.VAR(2), None, 2, 2),
    "switching": (zoo.SwitchingAR(2, 2), None, 1, 2),
    "structural": (zoo.Structural("linear"), {"level_sd": 1.0, "slope_sd": 0.1, "observation_sd": 1.0}, 1, 2),
}


@pytest.mark.parametrize("name", ["ar", *(pytest.param(name, marks=pytest.mark.study) for name in list(SHORT)[1:])])
def test_too_short_a_history_is_refused_and_the_shortest_that_serves_is_not(name):
    model, fixed, columns, needed = SHORT[name]
    y = rng(0).normal(size=(40, columns)).squeeze()
    result = fit(model, y, fixed=fixed) if fixed else fit(model, y, method="map", starts=1)
    short = y[: needed - 1]
    for query in (
        functools.partial(result.forecast, 1),
        functools.partial(result.sample_forecast, 1, 10),
        functools.partial(result.simulate, 1),
        result.log_score,
        result.online,
    ):
        with pytest.raises(ValueError, match="history is too short"):
            query(short)
    assert np.all(result.forecast(1, y[:needed])["sd"] < 10)
    with pytest.raises(ValueError, match="has none"):
        result.forecast(1, future=[1.0])


def chain_by(x):
    """A visible chain that leaves its first state with probability 0.1, or where x is true 0.6."""
    table = panel(rng(0).integers(2, size=x.shape), [1, 2]).assign(x=x.ravel())
    effect = np.array([[0, np.log(0.6 / 0.4 * 9)], [0, 0]])[..., None]
    fixed = {"transition": [[0.9, 0.1], [0.3, 0.7]], "initial": [0.5, 0.5], "transition_effect": effect}
    return held(zoo.Markov(formulas={"transition": "~ x"}), table, fixed)


CALM, RESTLESS = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([[0.4, 0.6], [0.3, 0.7]])


def test_the_long_run_is_that_of_all_the_subjects_unless_one_kind_is_asked_for():
    result = chain_by(np.array([[0] * 6, [1] * 6]))
    shares = np.array([[3 / 4, 1 / 4], [1 / 3, 2 / 3]])
    np.testing.assert_allclose(result.stationary()["mean"], shares.mean(0))
    np.testing.assert_allclose(result.stationary(at={"x": 1})["mean"], shares[1])
    joint = sum(own[:, None] * np.linalg.matrix_power(a, 5) for own, a in zip(shares, (CALM, RESTLESS), strict=True))
    np.testing.assert_allclose(result.n_step(5), joint / joint.sum(1, keepdims=True))
    np.testing.assert_allclose(result.n_step(2, at={"x": 0}), CALM @ CALM)
    np.testing.assert_allclose(result.dwell_times(at={"x": 1})["expected"], [1 / 0.6, 1 / 0.3])
    assert result.stationary().columns.name == "averaged over the data"


def test_the_long_run_follows_covariates_that_change_from_step_to_step():
    x = np.array([[0, 1, 1, 0, 1, 0], [0, 0, 0, 1, 0, 0]])
    result, joint = chain_by(x), np.zeros((2, 2))
    for own in x:
        moves, law = [(CALM, RESTLESS)[value] for value in np.tile(own, 51)], np.array([0.5, 0.5])
        for t in range(300):
            joint += (t >= 294) * law[:, None] * (moves[t] @ moves[t + 1] @ moves[t + 2]) / 12
            law = law @ moves[t]
    np.testing.assert_allclose(result.stationary()["mean"], joint.sum(1))
    np.testing.assert_allclose(result.n_step(3), joint / joint.sum(1, keepdims=True))


@pytest.mark.slow
def test_visits_that_are_cut_short_do_not_shorten_the_observed_length():
    paths = np.cumsum(rng(0).random((400, 5)) < 0.1, 1) % 2
    dwell = fit(zoo.Markov(), list(paths), method="mle").dwell_times()
    # At the maximum of the likelihood the two are the same number, though no visit is longer than five steps.
    np.testing.assert_allclose(dwell["observed"], dwell["expected"])
    assert dwell["observed"].min() > 7 and dwell["censored"].sum() == 400


@pytest.mark.slow
def test_single_simulations_from_different_seeds_have_different_parameters():
    fixed = {"coefficients": [0.0], "noise_sd": 0.01}
    result = fit(zoo.AR(1), rng(0).normal(size=8), method="prior", fixed=fixed, draws=200)
    levels = [result.simulate(seed=seed).values.mean() for seed in range(100)]
    assert np.std(levels) == pytest.approx(result.posterior["mean"].std().item(), rel=0.2)


@pytest.mark.slow
def test_a_backtest_leaves_out_a_sequence_that_has_not_begun():
    model, fixed = SHORT["ar"][:2]
    y = rng(0).normal(size=(2, 12))
    y[1, :9] = np.nan
    scores = seqppl.backtest(model, list(y), origins=[10], horizon=2, fixed=fixed, progress=False).scores
    assert list(scores.index) == [(0, 10), (0, 11)] and scores.notna().all(axis=None)
