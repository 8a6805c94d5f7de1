"""How an HMM meets awkward data: rounded, tied, constant, mixed with symbols, or with wild values."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
import simulators
from scipy import integrate, optimize, stats

import seqppl
from seqppl import reference, zoo
from seqppl.data import as_sequences
from seqppl.zoo.emissions import FAMILIES
from seqppl.zoo.priors import spreads
from seqppl.zoo.priors.resolution import find_grid, rounding
from seqppl.zoo.priors.scaling import prior_scales

rng = np.random.default_rng
fit = functools.partial(seqppl.fit, progress=False)
mle = functools.partial(fit, method="mle", starts=3)
STATES = simulators.chain(rng(0), 400)
EXACT = rng(1).normal(20.2 + 8 * STATES, 0.3 + 1.7 * STATES)
ROUNDED = EXACT.round()


def width(y, **options):
    found = rounding(as_sequences(y), **options)
    return 0 if found is None else found["width"]


@pytest.mark.parametrize("seed", range(20))
def test_the_grid_is_found_in_any_units_and_despite_stray_values(seed):
    random = rng(seed)
    unit = 10 ** random.uniform(-9, 9)
    y = random.normal(random.uniform(0, 1) + 8 * STATES, random.uniform(0.15, 1.5) + 2 * STATES).round()
    strays = random.choice([0, 1, 1, 20])
    y[:strays] += random.choice([1e-9, 1e-3, 0.5, -9999.25]) if strays == 1 else random.random(strays)
    y[30:40] = np.nan
    assert width(unit * (y + random.uniform(-1e4, 1e4))) == pytest.approx(unit, rel=1e-9)


def test_a_few_values_beside_two_common_ones_show_the_grid_and_a_nudge_does_not():
    assert width(np.repeat([1, 4, 4.001, 5], [30, 28, 1, 1])) == pytest.approx(1, abs=0.002)
    assert find_grid(np.repeat([0, 0.001, 1], [43, 1, 16])) is None


def test_the_grid_survives_a_conversion_that_rounds_again():
    assert width(((ROUNDED + 40 - 32) / 1.8).round(3).astype(np.float32)) == pytest.approx(1 / 1.8, rel=2e-3)


def test_intervals_are_used_only_where_a_state_may_be_narrow():
    assert find_grid(EXACT) is None
    assert width(EXACT) == width(EXACT.round(2)) == width(EXACT.round(6), varying_mean=True) == 0
    assert width(rng(0).normal(0, 8, 1000).round()) == width(seqppl.datasets.load("nile")) == 0
    hidden_in_a_wide_state = rng(0).normal(0, np.where(STATES, 0.3, 4)).round()
    about_a_line = rng(0).normal(np.arange(200) * 0.7, 0.3).round()
    assert width(hidden_in_a_wide_state) == width(about_a_line, varying_mean=True) == 1


def interval_log_likelihood(y, values, step=1.0):
    law = stats.norm(values["mean"], values["sd"])
    near = values["mean"] - abs(y[:, None] - values["mean"])
    log_mass = law.logcdf(near + step / 2) + np.log(
        -np.expm1(law.logcdf(near - step / 2) - law.logcdf(near + step / 2))
    )
    return reference.forward_backward(values["initial"], values["transition"], log_mass - np.log(step)).log_likelihood


@pytest.mark.slow
def test_a_state_narrower_than_the_rounding_is_recovered_and_its_queries_agree():
    result = mle(zoo.HMM(2), ROUNDED)
    assert result.params["sd"][0] == pytest.approx(EXACT[STATES == 0].std(), abs=0.04)
    assert result.log_likelihood == pytest.approx(interval_log_likelihood(ROUNDED, result.params), abs=1e-7)
    # Values that the training data lacks, and that are off its grid, take the general path.
    assert result.log_score(EXACT).sum() == pytest.approx(interval_log_likelihood(EXACT, result.params), abs=1e-7)
    assert stats.kstest(result.residuals(), "norm").pvalue > 0.01
    assert not (result.simulate(3).values % 1).any()

    nudged = mle(zoo.HMM(2), 1e-3 * (ROUNDED + 1e-3 * (np.arange(400) == 5)) + 7, method="em")
    np.testing.assert_allclose(1e3 * nudged.params["sd"], result.params["sd"], rtol=1e-3)
    assert nudged.log_likelihood + 400 * np.log(1e-3) == pytest.approx(result.log_likelihood, abs=0.02)


@pytest.mark.study
@pytest.mark.parametrize("name", ["student_t", "gamma", "zero_inflated_gamma", "log_normal", "von_mises"])
def test_each_family_recovers_a_spread_below_the_rounding(name):
    unit = 0.05 if name == "von_mises" else 1
    values = mle(zoo.HMM(2, name), unit * ROUNDED).params
    narrow = zoo.HMM(2, name).prepared(unit * ROUNDED).emission_families[0].spreads(values).min()
    assert narrow / unit == pytest.approx(EXACT[STATES == 0].std(), abs=0.04)


def test_the_prior_of_a_rounded_spread_is_the_law_that_it_samples(float64):
    prior = spreads.FadingNearZero(spreads.spread_prior({"sd": 0.1}), 0.1)
    grid = np.linspace(1e-9, 2, 4001)
    density, draws = jax.jit(lambda: (jax.numpy.exp(prior.log_prob(grid)), prior.sample(jax.random.key(0), (5000,))))()
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert cdf[-1] == pytest.approx(1, abs=1e-6)
    assert stats.kstest(draws, lambda x: np.interp(x, grid, cdf)).pvalue > 0.01


@pytest.mark.slow
def test_a_state_that_is_exactly_off_is_fitted_and_reported():
    with pytest.warns(seqppl.FitWarning, match="State 0 has collapsed onto one repeated value"):
        values = mle(zoo.HMM(2), np.where(STATES, EXACT, 0)).params
    on = EXACT[STATES == 1]
    np.testing.assert_allclose([values["mean"][1], values["sd"][1]], [on.mean(), on.std()], rtol=1e-4)


def problems_at(model, y, sd):
    data = model.read(y)
    return " ".join(model.prepared(data).problems({"sd": np.broadcast_to(sd, (2, 50, 2))}, data))


def test_a_posterior_whose_spread_has_collapsed_or_is_misstated_says_so():
    tied = np.where(np.arange(400) % 50, EXACT, 25.0)
    assert not problems_at(zoo.HMM(2), tied, [0.3, 2])
    assert "State 1 has collapsed onto tied values" in problems_at(zoo.HMM(2), tied, [2, 1e-12])
    assert "resolution={'y': 1.0}" in problems_at(zoo.HMM(2), rng(0).normal(0, 8, 400).round(), [0.5, 8])


@pytest.mark.parametrize("name", ["gaussian", "gaussian_mixture"])
def test_the_row_on_which_a_variance_collapses_is_named(name):
    y = pd.Series(np.where(np.arange(400) == 77, -9999, EXACT), pd.period_range("1990-01", periods=400, freq="M"))
    data = as_sequences(y)
    values, weights = {"mean": np.array([24, -9999.0]), "sd": np.array([4, 1e-3])}, np.eye(2)[(y < 0).astype(int)]
    if name == "gaussian_mixture":
        values, weights = {key: value[None] for key, value in values.items()}, np.ones((400, 1))
        values["weight"] = np.array([[0.99, 0.01]])
    model = zoo.HMM(weights.shape[1], name).prepared(data)
    assert "one row, the value -9999 at 1996-06" in model.degeneracy(values, lambda: (None, None, weights), data)


def test_priors_reach_a_rare_state_and_are_not_stretched_by_a_stray_value():
    y = rng(0).normal(size=10_000)
    y[:20] = rare = rng(1).normal(0, 100, 20)
    unit = prior_scales(as_sequences(y))["sd"]
    best = optimize.minimize_scalar(
        lambda sd: -stats.norm.logpdf(rare, 0, sd).sum() - stats.halfnorm.logpdf(sd, 0, 2.5 * unit), bounds=(1, 500)
    )
    assert best.x == pytest.approx(np.sqrt(np.mean(rare**2)), rel=0.03)

    clean, stray = (prior_scales(as_sequences(np.append(EXACT, last))) for last in (20, 1e9))
    assert "core_sd" not in clean
    np.testing.assert_allclose([stray["core_mean"], stray["core_sd"]], [clean["mean"], clean["sd"]], rtol=0.01)


def awkward_values(name):
    narrow_and_wide = np.where(STATES, rng(0).uniform(1e6, 2e6, 400), rng(1).uniform(1, 2, 400))
    y = np.column_stack([narrow_and_wide, rng(2).permutation(narrow_and_wide)])
    y[7, 0], y[9, 1] = 1e12, np.nan
    if name in ("poisson", "negative_binomial", "zero_inflated_gamma"):
        return np.floor(y - 1)
    if name in ("bernoulli", "binomial", "categorical"):
        return np.sign(np.floor(y - 1))
    return np.log(y) / 10 if name == "von_mises" else y[:, 0] if name == "gaussian_mixture" else y


@pytest.mark.parametrize("name", FAMILIES)
def test_a_guess_is_inside_the_parameters_ranges_whatever_the_path(name):
    model = zoo.HMM(4, name, trials=3 if name == "binomial" else None)
    data = model.read(awkward_values(name))
    path = STATES.copy()
    path[[9, 7]] = 2, -1
    guess = model.prepared(data).guess_from(path, data, rng(0))
    for key, value in guess.items():
        assert np.isfinite(value).all(), key
        if key == "correlation":
            assert np.linalg.eigvalsh(value).min() > 0
        elif key not in ("mean", "log_mean"):
            assert value.min() > 0, key
    if name in ("gaussian", "student_t", "gamma"):
        assert np.ravel(guess.get("sd", guess.get("scale")))[0] == pytest.approx(0.3, rel=0.3)


@pytest.mark.parametrize(
    ("emission", "arguments", "message"),
    [
        ("poisson", {"covariance": "full"}, "covariance= does not apply"),
        ({"a": "gaussian", "b": "gaussian"}, {"covariance": "full"}, "own family"),
        ("gaussian", {"components": 3}, "components= does not apply"),
        ("bernoulli", {"trials": 5}, "it is for binomial"),
        ("poisson", {"resolution": 1}, "resolution= does not apply"),
        ("gaussian", {"resolution": -1}, "0 for none"),
        ("gaussian", {"resolution": {"x": 1}}, "'x'"),
    ],
)
def test_an_argument_that_does_not_apply_is_refused(emission, arguments, message):
    with pytest.raises(ValueError, match=message):
        zoo.HMM(2, emission, **arguments).prepared(EXACT)


@pytest.mark.slow
@pytest.mark.parametrize("covariance", [None, pytest.param("spherical", marks=pytest.mark.study)])
def test_student_t_on_several_columns_is_a_multivariate_t(covariance):
    y = stats.multivariate_t([1, 2], [[1, 1.6], [1.6, 4]], df=5, seed=0).rvs(400)
    y[3, 0] = np.nan
    result = mle(zoo.HMM(1, "student_t", covariance=covariance), y)
    mean, scale, df = (result.params[name][0] for name in ("mean", "scale", "df"))
    shape = np.outer(scale, scale) * result.params.get("correlation", [np.eye(2)])[0]
    expected = stats.multivariate_t(mean, shape, df).logpdf(np.delete(y, 3, 0)).sum()
    assert result.log_likelihood == pytest.approx(expected + stats.t(df, mean[1], shape[1, 1] ** 0.5).logpdf(y[3, 1]))
    assert covariance or result.params["correlation"][0, 0, 1] == pytest.approx(0.8, abs=0.04)


@pytest.mark.slow
def test_a_table_may_mix_numbers_symbols_and_channels_that_never_fire():
    table = pd.DataFrame({"y": EXACT, "pose": np.array(["lie", "sit"])[STATES], "alarms": 0, "rain": 0.0})
    table["code"] = rng(0).choice([1, 2, 4], 400)
    families = ("gaussian", "categorical", "poisson", "zero_inflated_gamma", "categorical")
    result = mle(zoo.HMM(2, dict(zip(table, families, strict=True))), table, starts=2)
    assert result.posterior["code_symbol"].values.tolist() == [1, 2, 4]
    sitting = result.posterior["pose_probs"].sel(pose_symbol="sit").values.ravel()
    np.testing.assert_allclose(sitting, result.params["y_mean"] > 24, atol=1e-4)
    assert result.params["alarms_rate"].max() < 1e-4 < 0.9999 < result.params["rain_zero_mass"].min()
    # New data that lacks a symbol keeps the training codes.
    later = table[STATES == 1].iloc[:5].reset_index(drop=True)
    assert (result.viterbi(later) == sitting.argmax()).all()


@pytest.mark.study
@pytest.mark.parametrize("method", ["em", "mle", "nuts"])
@pytest.mark.parametrize("name", ["poisson", "negative_binomial", "bernoulli", "binomial"])
def test_each_family_of_counts_fits_a_silent_channel(name, method):
    y = np.column_stack([rng(0).random(400) < 0.1 + 0.8 * STATES, np.zeros(400)])
    result = fit(zoo.HMM(2, name, trials=1 if name == "binomial" else None), y, method=method)
    assert next(iter(result.params[key] for key in FAMILIES[name].names))[:, 1].max() < 0.02


def test_fixed_probabilities_may_cover_codes_that_the_data_lacks():
    known = {"initial": [0.6, 0.4], "transition": simulators.STICKY, "probs": [[0.1, 0.4, 0.5], [0.6, 0.3, 0.1]]}
    expected = reference.forward_backward(known["initial"], known["transition"], np.log(known["probs"]).T[[2, 2]])
    result = fit(zoo.HMM(2, "categorical", initial="free"), [2, 2], fixed=known)
    assert result.log_likelihood == pytest.approx(expected.log_likelihood)
