"""Emission families and the structure of the chain: each density against SciPy's, and each truth recovered."""

import functools

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import simulators
from numpyro import handlers
from numpyro.infer import MCMC, NUTS
from scipy import stats

import seqppl
from seqppl import reference, zoo
from seqppl.distributions.emission import log_density

fit = functools.partial(seqppl.fit, progress=False)
STATES = simulators.chain(np.random.default_rng(0), 600)


def gamma(mean, sd):
    return stats.gamma((mean / sd) ** 2, scale=sd**2 / mean)


# A family, its parameters in the two states, and the same law from SciPy.
FAMILIES = {
    "student_t": (
        {"mean": [0, 6], "scale": [1, 0.5], "df": [4, 6]},
        lambda mean, scale, df: stats.t(df, mean, scale),
    ),
    "negative_binomial": (
        {"mean": [2, 30], "dispersion": [0.5, 0.3]},
        lambda mean, dispersion: stats.nbinom(dispersion**-2, 1 / (1 + mean * dispersion**2)),
    ),
    "bernoulli": ({"probability": [0.1, 0.9]}, lambda probability: stats.bernoulli(probability)),
    "binomial": ({"probability": [0.2, 0.7]}, lambda probability: stats.binom(12, probability)),
    "gamma": ({"mean": [1, 8], "sd": [0.5, 3]}, gamma),
    "log_normal": (
        {"log_mean": [0, 3], "log_sd": [0.5, 0.8]},
        lambda log_mean, log_sd: stats.lognorm(log_sd, scale=np.exp(log_mean)),
    ),
    "exponential": ({"mean": [1, 20]}, lambda mean: stats.expon(scale=mean)),
    "von_mises": (
        {"mean": [3.1, 0.5], "concentration": [2, 6]},
        lambda mean, concentration: stats.vonmises(concentration, mean),
    ),
}


def example(name):
    values, law = FAMILIES[name]
    values = {key: np.array(value, float) for key, value in values.items()}
    y = law(**{key: value[STATES] for key, value in values.items()}).rvs(random_state=1)
    log_emission = (law(**values).logpmf if y.dtype.kind == "i" else law(**values).logpdf)(y[:, None])
    return zoo.HMM(2, name, trials=12 if name == "binomial" else None), values, y, log_emission


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_has_scipys_density(name, float64):
    model, values, y, log_emission = example(name)
    held = model.prepared(y, values | {"transition": simulators.STICKY})
    ours = jax.jit(lambda y: handlers.trace(held).get_trace(y)["y"]["fn"].log_prob(y))(y)
    assert ours == pytest.approx(
        reference.forward_backward([0.6, 0.4], simulators.STICKY, log_emission).log_likelihood, rel=1e-9
    )


@pytest.mark.study
@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_recovers_its_parameters_and_has_normal_residuals(name):
    model, values, y, _ = example(name)
    result = fit(model, y, method="mle", starts=8)
    for key, truth in values.items():
        rows = result.summary().loc[[f"{key}[0]", f"{key}[1]"]]
        error = rows["mean"] - truth
        assert (np.abs((error + np.pi) % (2 * np.pi) - np.pi if name == "von_mises" else error) < 4 * rows["sd"]).all()
    assert stats.kstest(result.residuals(), "norm").pvalue > 0.001
    assert fit(model, y, method="em", starts=3).log_likelihood == pytest.approx(result.log_likelihood, abs=1e-3)


@pytest.mark.slow
def test_forbidden_moves_are_exactly_zero():
    y = np.random.default_rng(0).normal(np.repeat([3.0, 0.0, 3.0], [20, 30, 25]), 0.5)
    result = fit(zoo.HMM(3, moves="left_to_right"), y, method="mle", starts=6)
    transition = result.params["transition"]
    np.testing.assert_allclose(transition, [[19 / 20, 1 / 20, 0], [0, 29 / 30, 1 / 30], [0, 0, 1]], atol=1e-3)
    assert np.count_nonzero(transition) == 5
    np.testing.assert_array_equal(result.viterbi(), np.repeat([0, 1, 2], [20, 30, 25]))
    np.testing.assert_allclose(result.dwell_times()["observed"], [20, 30, np.inf], atol=0.1)


@pytest.mark.slow
def test_known_states_are_kept_and_name_the_states():
    y, truth = simulators.two_regimes()
    names = np.array(["rest", "fly"], object)
    table = pd.DataFrame({"y": y, "seen": np.where(np.arange(150) % 10 == 0, names[truth], None)})
    table.loc[5, ["y", "seen"]] = 4.0, "rest"
    result = fit(zoo.HMM(2, known="seen"), table, method="mle", starts=6)
    assert result.posterior["mean"].sel(state="fly").item() == pytest.approx(4, abs=0.3)
    assert result.smooth().loc[5, "rest"] == 1
    assert (result.viterbi(table[["y"]]) == names[truth]).mean() > 0.95
    assert list(result.forecast(1)["state"]) == ["fly", "rest"]


def test_new_data_reuses_the_training_encoding():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(3, 2, 120), "kind": rng.choice(list("abc"), 120)})
    table["y"] = rng.normal(table["x"] * (1 + (table["kind"] == "b")))
    result = fit(zoo.HMM(1, formulas={"mean": "~ scale(x) * kind"}), table, method="mle", starts=2)
    design = np.column_stack([(table["kind"] == kind) * column for kind in "abc" for column in (1, table["x"])])
    errors = table["y"] - design @ np.linalg.lstsq(design, table["y"])[0]
    expected = stats.norm.logpdf(errors, 0, errors.std(ddof=0))
    only_b = table["kind"] == "b"
    np.testing.assert_allclose(result.log_score(table[only_b]), expected[only_b], atol=1e-5)
    with pytest.raises(ValueError, match="has the level 'd'"):
        result.log_score(table.assign(kind="d"))


def test_a_sticky_prior_is_the_dirichlet_that_it_says():
    prior = fit(zoo.HMM(3, stickiness=7, moves="banded"), simulators.two_regimes()[0], method="prior", draws=4000)
    np.testing.assert_allclose(
        prior.params["transition"], [[8 / 9, 1 / 9, 0], [0.1, 0.8, 0.1], [0, 1 / 9, 8 / 9]], atol=0.01
    )


@pytest.mark.slow
@pytest.mark.parametrize("number", [np.float32, np.array, jax.numpy.array])
def test_a_setting_of_any_numeric_type_reaches_the_compiled_model_whole(number):
    model = zoo.HMM(np.int32(2), stickiness=number(2.5)).prepared(np.arange(9.0))
    leaves, structure = jax.tree.flatten(model)
    assert structure.unflatten(leaves).stickiness == 2.5


@pytest.mark.slow
def test_a_zoo_model_runs_under_plain_numpyro():
    y = simulators.autoregression(np.random.default_rng(0), 200, (0.5,))
    sampler = MCMC(NUTS(zoo.AR(1)), num_warmup=100, num_samples=200, progress_bar=False)
    sampler.run(jax.random.key(0), y)
    assert sampler.get_samples()["coefficients"].mean() == pytest.approx(
        reference.ar_least_squares(y, 1).coefficients[0], abs=0.03
    )


@pytest.mark.parametrize("size", [0.5, 999.0, 1001.0, 1e15])
def test_a_negative_binomial_keeps_its_digits_up_to_the_poisson_limit(size, float64):
    counts = np.arange(30.0)
    exact = stats.poisson(7).logpmf(counts) if size > 1e12 else stats.nbinom(size, size / (size + 7)).logpmf(counts)
    ours = jax.jit(lambda size: log_density(dist.NegativeBinomial2(7.0, size), counts, True))(size)
    np.testing.assert_allclose(ours, exact, atol=1e-10)
