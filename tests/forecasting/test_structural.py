"""The parts of `Structural`, and its diffuse start, against dense Gaussians with flat priors."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import seqppl
from seqppl import plots, zoo
from seqppl.reference import dense

LENGTH = 60
WALK, X = np.random.default_rng(0).normal(size=(2, LENGTH))
WALK, X = 50 + WALK.cumsum(), 2 + X
EVERY_PART = zoo.Structural("damped", {4: 2, 10.5: 1}, cycle=True, ar=2, varying="~ x", regressors="~ z")
VALUES = {
    "level_sd": 0.3,
    "slope_sd": 0.1,
    "slope_damping": 0.8,
    "seasonal_sd": [0.1, 0.05],
    "cycle_sd": 0.4,
    "cycle_period": 7.0,
    "cycle_damping": 0.9,
    "ar": [0.5, -0.2],
    "ar_sd": 0.3,
    "varying_sd": 0.1,
    "observation_sd": 0.5,
    "regression_effect": 1.5,
}
slow = pytest.mark.slow


def known(model, data, values):
    return seqppl.fit(model, data, fixed=values, progress=False)


def assert_agrees(fit, oracle, given=None, tolerance=1e-6):
    """The likelihood, the one-step scores that add up to it, and each part that has a state."""
    assert fit.log_likelihood == pytest.approx(oracle.log_likelihood(given), abs=tolerance)
    assert fit.log_score().sum() == pytest.approx(fit.log_likelihood, abs=tolerance)
    table = fit.components().drop(columns="regression", level=1, errors="ignore")
    ours = np.stack([table["mean"].T, table["sd"].T], 1)
    assert_allclose(ours, [oracle.moments(k) for k in range(len(oracle.terms))], atol=tolerance)


@pytest.fixture(scope="module")
def every_part():
    y, z = np.where(np.isin(np.arange(LENGTH), [20, 21, 40]), np.nan, WALK), np.arange(LENGTH) % 3 == 0
    return known(EVERY_PART, pd.DataFrame({"y": y + 1.5 * z, "x": X, "z": 1.0 * z}), VALUES), y


@slow
def test_every_part_at_once_is_the_dense_model(every_part):
    fit, y = every_part
    terms = [
        dense.trend(LENGTH, 0.3, 0.1, 0.8),
        dense.waves(LENGTH, 4, [1, 2], 0.1),
        dense.waves(LENGTH, 10.5, [1], 0.05),
        dense.cycle(LENGTH, 0.4, 7, 0.9),
        dense.arma(LENGTH, [0.5, -0.2], [], 0.3),
        dense.drifting(X, 0.1),
        dense.noise(LENGTH, 0.5),
    ]
    assert_agrees(fit, dense.Posterior(y, terms))
    means = fit.components()["mean"]
    assert list(means) == ["level", "seasonal_4", "seasonal_10.5", "cycle", "ar", "x", "regression", "irregular"]
    assert_allclose(means.sum(axis=1)[~np.isnan(y)], fit.data.table[~np.isnan(y), 0])
    assert_allclose(fit.smooth()["mean"]["x"] * X, means["x"])


@slow
def test_the_plot_draws_each_part_and_the_level_over_the_data(every_part):
    fit, _ = every_part
    axes, means = plots.components(fit), fit.components()["mean"]
    for ax, name in zip(axes, means, strict=True):
        assert ax.get_title("left") == f"Component: {name}"
        assert_allclose(ax.lines[-1].get_ydata(), means[name])
    assert_allclose(axes[0].lines[0].get_ydata(), fit.data.table[:, 0])
    with pytest.raises(ValueError, match="component must be one of 'level'"):
        plots.components(fit, component="slope")
    plt.close("all")


@slow
def test_fractional_periods_survive_saving(every_part, tmp_path):
    fit, _ = every_part
    fit.save(tmp_path / "fit.nc")
    loaded = seqppl.load(tmp_path / "fit.nc")
    assert loaded.model.seasonal == {4: 2, 10.5: 1}
    pd.testing.assert_frame_equal(loaded.components(), fit.components())


@slow
def test_a_trend_and_dummy_seasons_are_the_dense_model():
    values = {"level_sd": 0.3, "slope_sd": 0.1, "seasonal_sd": 0.2, "observation_sd": 0.5}
    terms = [dense.trend(LENGTH, 0.3, 0.1), dense.dummies(LENGTH, 4, 0.2), dense.noise(LENGTH, 0.5)]
    assert_agrees(known(zoo.Structural("linear", 4), WALK, values), dense.Posterior(WALK, terms))


@slow
def test_with_no_trend_nothing_is_taken_as_given():
    fit = known(zoo.Structural(None, ar=1), WALK, {"mean": 48.0, "ar": 0.9, "ar_sd": 1.0, "observation_sd": 0.5})
    oracle = dense.Posterior(WALK - 48, [dense.arma(LENGTH, [0.9], [], 1.0), dense.noise(LENGTH, 0.5)])
    assert fit.log_likelihood == pytest.approx(oracle.flat_log_likelihood, abs=1e-9)
    assert fit.log_score().notna().all() and list(fit.components()["mean"]) == ["ar", "mean", "irregular"]


@slow
@pytest.mark.parametrize("unit", [1.0, 1e-9, 1e9])
def test_a_regressor_that_starts_late_is_pinned_down_when_it_does(unit):
    x = np.where(np.arange(LENGTH) < 45, 0, X)
    values = {"level_sd": 0.3, "varying_sd": 0.1 / unit, "observation_sd": 0.5}
    fit = known(zoo.Structural(varying="~ x"), pd.DataFrame({"y": WALK + 3 * x, "x": unit * x}), values)
    terms = [dense.walk(LENGTH, 0.3), dense.drifting(x, 0.1), dense.noise(LENGTH, 0.5)]
    assert_agrees(fit, dense.Posterior(WALK + 3 * x, terms), given=[0, 45])
    assert np.flatnonzero(fit.log_score().isna()).tolist() == [0, 45]


DAYS = np.arange(400)
DAILY = 9 + 0.1 * np.cos(2 * np.pi * DAYS / 365.25) + 0.1 * (DAYS % 7 == 2) + np.resize(X, 400) / 30


def daily(y, yearly):
    values = {"level_sd": 0.005, "seasonal_sd": [0.001, 0.0005], "observation_sd": 0.04}
    terms = [
        dense.walk(400, 0.005),
        dense.waves(400, 7, [1, 2, 3], 0.001),
        dense.waves(400, 365.25, range(1, yearly + 1), 0.0005),
        dense.noise(400, 0.04),
    ]
    return known(zoo.Structural(seasonal={7: 3, 365.25: yearly}), y, values), terms


def log_vandermonde(frequencies):
    """log |det| of the first rows of a constant and of waves, from the distances between their roots."""
    angles = 2 * np.pi * np.r_[0, frequencies, np.negative(frequencies)]
    distances = 2 * np.abs(np.sin((angles[:, None] - angles) / 2))[np.triu_indices(len(angles), 1)]
    return np.log(distances).sum() - len(frequencies) * np.log(2)


@slow
def test_first_values_that_barely_determine_the_states_are_still_the_ones_given():
    fit, terms = daily(DAILY, 2)
    oracle = dense.Posterior(DAILY, terms)
    assert np.linalg.cond(oracle.whole.basis[:11]) > 1e7
    assert_agrees(fit, oracle)
    exact = oracle.flat_log_likelihood + log_vandermonde([1 / 7, 2 / 7, 3 / 7, 1 / 365.25, 2 / 365.25])
    assert fit.log_likelihood == pytest.approx(exact, abs=1e-6)
    assert np.flatnonzero(fit.log_score().isna()).tolist() == list(range(11))


@slow
def test_a_direction_that_is_never_seen_pins_nothing():
    y = np.where(DAYS % 7 < 5, DAILY, np.nan)
    fit, terms = daily(y, 2)
    # Without weekends, a level and the week come to one effect for each working day.
    terms[:2] = [dense.Term(np.eye(7)[DAYS % 7, :5], dense.total(terms[:2]).cov)]
    assert fit.log_likelihood == pytest.approx(dense.Posterior(y, terms).log_likelihood(), abs=1e-6)
    assert fit.log_score().notna().sum() == np.isfinite(y).sum() - 9


@slow
def test_first_values_that_rounding_cannot_tell_apart_leave_the_flat_prior_intact():
    fit, terms = daily(DAILY, 8)
    oracle, given = dense.Posterior(DAILY, terms), np.flatnonzero(fit.log_score().isna())
    assert len(given) == 23 and np.linalg.cond(oracle.whole.basis[:23]) > 1e15
    assert fit.log_score().sum() == pytest.approx(fit.log_likelihood, abs=1e-4)
    assert_allclose(fit.components()["mean"].T, [oracle.moments(k)[0] for k in range(4)], atol=1e-7)
    # Other parameters move the likelihood exactly as they move the flat one.
    other = known(fit.model, DAILY, {"level_sd": 0.02, "seasonal_sd": [0.001, 0.0005], "observation_sd": 0.01})
    moved = dense.Posterior(DAILY, [dense.walk(400, 0.02), *terms[1:3], dense.noise(400, 0.01)])
    change = moved.flat_log_likelihood - oracle.flat_log_likelihood
    assert other.log_likelihood - fit.log_likelihood == pytest.approx(change, abs=1e-6)


@slow
def test_each_sequence_of_a_panel_has_its_own_states_even_without_observation_noise():
    table = pd.DataFrame({"y": WALK, "x": X, "id": np.arange(LENGTH) // 35})
    values = {"level_sd": 0.8, "seasonal_sd": 0.1, "varying_sd": 0.0, "observation_sd": 0.0}
    model = zoo.Structural(seasonal={20.5: 1}, varying="~ x")
    fit, expected = seqppl.fit(model, table, id="id", fixed=values, progress=False), 0
    for _, own in table.groupby("id"):
        terms = [dense.walk(len(own), 0.8), dense.waves(len(own), 20.5, [1], 0.1), dense.drifting(own["x"].values, 0)]
        expected += dense.Posterior(own["y"].values, terms).log_likelihood()
    assert fit.log_likelihood == pytest.approx(expected, abs=1e-6)
    assert fit.log_score().sum() == pytest.approx(expected, abs=1e-6)


def test_a_frequency_of_two_periods_goes_to_the_shorter_also_inside_a_compiled_program():
    model = zoo.Structural(seasonal={np.float64(168): np.int64(8), 24: 2, 365.25: 1})
    expected = {168: [1, 2, 3, 4, 5, 6, 8], 24: [1, 2], 365.25: [1]}
    assert model.harmonics == jax.tree.map(lambda leaf: leaf, model).harmonics == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seasonal": {7: 4}}, "A period of 7 holds at most 3 harmonics"),
        ({"seasonal": {7: 0}}, "harmonics of the period 7 must be a whole number"),
        ({"seasonal": {"week": 2}}, "got the period 'week'"),
        ({"seasonal": {1.5: 1}}, "periods of at least 2 steps"),
        ({"seasonal": 365.25}, "give each its number of harmonics"),
        ({"seasonal": [7, 365]}, "give each its number of harmonics"),
        ({"seasonal": 168}, r"as in seasonal=\{168: 4\}"),
        ({"seasonal": {365: 90, 52.2: 20}}, "221 states, and the limit is 200"),
        ({"trend": None}, "nothing is left that moves"),
        ({"trend": "cubic"}, "trend must be one of"),
        ({"cycle": 11}, "cycle must be one of False, True"),
        ({"varying": "~ (1 | id)"}, "varying names covariates"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        zoo.Structural(**settings)


@pytest.mark.parametrize(
    ("model", "fixed", "message"),
    [
        (zoo.Structural(seasonal={100: 30}), {}, "whose start alone takes 61"),
        (zoo.Structural(regressors="~ x", varying="~ x"), {}, "'x' is in both"),
        (zoo.Structural(cycle=True), {"cycle_damping": 1}, "no stationary start"),
        (zoo.Structural(ar=2), {"ar": [0.6, 0.5]}, "not those of a stationary process"),
    ],
)
def test_a_model_that_the_data_cannot_determine_is_refused(model, fixed, message):
    with pytest.raises(ValueError, match=message):
        seqppl.fit(model, pd.DataFrame({"y": WALK, "x": X}), column="y", fixed=fixed)
