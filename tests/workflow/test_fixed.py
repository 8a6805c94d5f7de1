"""Fixed values, users' priors and starting values, and the slips that would count the data twice."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import simulators
from numpyro.distributions import biject_to
from scipy import optimize, stats

import seqppl
from seqppl import reference, zoo
from seqppl.distributions import Autoregressive, HiddenMarkov, TimeVarying, stationary
from seqppl.zoo.priors.fixing import partly_fixed

fit = functools.partial(seqppl.fit, progress=False)
Y = simulators.two_regimes(1, length=151)[0]
NAN = np.nan


def test_with_every_parameter_known_a_fit_answers_queries():
    known = {"initial": [0.6, 0.4], "transition": [[0.7, 0.3], [0.4, 0.6]], "probs": [[0.1, 0.4, 0.5], [0.6, 0.3, 0.1]]}
    result = fit(zoo.HMM(2, "categorical", initial="free"), [0, 2, 1, 1, 2, 0], fixed=known)
    assert result.log_likelihood == pytest.approx(-6.884775, abs=1e-6)
    assert result.aic == -2 * result.log_likelihood and not result.problems
    assert list(result.viterbi()) == [1, 0, 0, 0, 0, 1]


def test_a_model_with_no_parameters_is_exported_and_saved(tmp_path):
    def known(y):
        numpyro.sample("y", HiddenMarkov(np.array([0.3, 0.7]), np.eye(2), emission, length=len(y)), obs=y)

    emission, y = dist.Normal(np.array([0.0, 1.0])), Y[:5]
    exact = np.log([0.3, 0.7] @ stats.norm.pdf(y[:, None], [0, 1]).prod(0))
    result = fit(known, y)
    terms = result.to_arviz(by="step")["log_likelihood"]["y"]
    assert terms.shape == (1, 1, 5) and float(terms.sum()) == pytest.approx(exact)
    result.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(seqppl.load(tmp_path / "fit.nc", model=known).smooth(), result.smooth())


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mle", "em"])
def test_the_free_entries_reach_the_constrained_maximum(method):
    def loss(x):
        stay = 1 / (1 + np.exp(-x[1]))
        table = stats.norm.logpdf(Y[:, None], [0.5, x[0]], np.exp([x[2], x[3]]))
        return -reference.forward_backward([0.5, 0.5], [[0.7, 0.3], [1 - stay, stay]], table).log_likelihood

    best = optimize.minimize(loss, [4, 2, 0, 0])
    fixed = {"mean": [0.5, NAN], "transition": [[0.7, NAN], [NAN, NAN]], "initial": [0.5, 0.5]}
    result = fit(zoo.HMM(2), Y, method=method, fixed=fixed)
    assert result.log_likelihood == pytest.approx(-best.fun, abs=1e-5)
    np.testing.assert_allclose(result.params["mean"], [0.5, best.x[0]], atol=1e-3)
    assert result.diagnostics["parameters"] == 4
    assert "mean[0]" not in result.summary().index


@pytest.mark.slow
def test_the_free_probabilities_of_a_row_have_the_conjugate_posterior():
    y = np.random.default_rng(0).choice(3, 40)
    result = fit(zoo.Markov(), y, fixed={"transition": [[0.4, NAN, NAN], [NAN] * 3, [0.2, 0.3, 0.5]]})
    counts = np.bincount(y[1:][y[:-1] == 0])
    exact, draws = stats.beta(counts[1] + 1, counts[2] + 1, scale=0.6), result.posterior["transition"].values
    np.testing.assert_allclose(
        [draws[..., 0, 1].mean(), draws[..., 0, 1].std()], [exact.mean(), exact.std()], atol=0.006
    )
    np.testing.assert_allclose(draws.sum(-1), 1)
    assert (draws[..., 0, 0] == 0.4).all()


def test_entries_of_a_users_site_can_be_fixed():
    def model(y):
        with numpyro.plate("lag", 2):
            slopes = numpyro.sample("slopes", dist.Normal())
        numpyro.sample("y", Autoregressive(slopes, 0, 1, length=len(y), start="conditional"), obs=y)

    result = fit(model, Y, method="mle", fixed={"slopes": [0, NAN]}, starts=1)
    np.testing.assert_allclose(result.params["slopes"], [0, Y[2:] @ Y[:-2] / (Y[:-2] @ Y[:-2])], atol=1e-7)
    assert result.posterior["slopes"].dims == ("chain", "draw", "lag")


def test_a_partly_fixed_covariance_has_the_volume_that_autodiff_gives(float64):
    values = np.array([[NAN, NAN, 0], [NAN, 2, NAN], [0, NAN, NAN]])
    prior = partly_fixed("cov", dist.Wishart(5.0, jnp.eye(3)), values, np.isnan(values))
    transform, z = biject_to(prior.support), np.array([0.3, -0.4, 0.2, 0.7])

    @jax.jit
    def found(z):
        slopes = jax.jacobian(lambda z: transform(z)[np.tril(np.isnan(values))])(z)
        return transform(z), transform.inv(transform(z)), transform.log_abs_det_jacobian(z, transform(z)), slopes

    matrix, back, volume, slopes = found(z)
    np.testing.assert_allclose(matrix, np.where(np.isnan(values), matrix.T, values))
    np.testing.assert_allclose(back, z)
    np.testing.assert_allclose(volume, np.linalg.slogdet(slopes)[1])


@pytest.mark.parametrize(
    ("model", "fixed", "message"),
    [
        (zoo.HMM(2, priors={"transition": dist.Beta(8, 2)}), {}, "prior for transition"),
        (zoo.HMM(2, priors={"sd": dist.Normal(1, 0.1)}), {}, "prior for sd"),
        (zoo.AR(1, priors={"noise_sd": dist.Uniform(-1, 2)}), {}, "prior for noise_sd"),
        (zoo.HMM(2), {"sd": [-1, NAN]}, r"sd\[0\] is -1"),
        (zoo.HMM(2), {"mean": np.inf}, "mean.* finite"),
        (zoo.HMM(2), {"mean": "low"}, "mean must be a number"),
        (zoo.HMM(2), {"transition": [[0.9, 0.2], [0.1, 0.8]]}, "transition.* sums to 1.1"),
        (zoo.HMM(3), {"transition": [0.7, 0.6, NAN]}, "transition.* sums to 1.3"),
        (zoo.HMM(2, moves="left_to_right"), {"transition": [[0.9, 0.1], [0.1, 0.9]]}, "forbidden"),
    ],
)
def test_a_prior_or_value_outside_its_support_is_refused_by_name(model, fixed, message):
    with pytest.raises(ValueError, match=message):
        fit(model, Y, method="map", fixed=fixed)


@pytest.mark.parametrize(
    ("slip", "fix"), [("covariate", "TimeVarying"), ("plate", "out of that plate"), ("mask", "NaN"), ("scale", "NaN")]
)
def test_a_slip_that_would_score_copies_of_the_series_is_refused(slip, fix):
    def model(y, x):
        mean = numpyro.sample("mean", dist.Normal(jnp.zeros(2), 5).to_event(1))
        mean = mean + x[:, None] if slip == "covariate" else mean
        law = HiddenMarkov(jnp.full(2, 0.5), jnp.full((2, 2), 0.5), dist.Normal(mean, 1), length=len(y))
        around = {
            "plate": numpyro.plate("t", len(y)),
            "mask": numpyro.handlers.mask(mask=x > 0),
            "scale": numpyro.handlers.scale(scale=x**2),
        }
        with around.get(slip, numpyro.handlers.scale(scale=1)):
            numpyro.sample("y", law, obs=y)

    with pytest.raises(ValueError, match=f"many copies.*{fix}"):
        fit(model, pd.DataFrame({"y": Y, "x": Y[::-1]}), column="y", covariates=["x"], method="map")


def test_a_formula_that_a_parameter_cannot_take_is_refused():
    table = pd.DataFrame({"a": Y, "b": Y[::-1], "x": np.arange(len(Y)) % 3})
    with pytest.raises(ValueError, match=r"correlation .* cannot take covariates"):
        fit(zoo.HMM(2, formulas={"correlation": "~ x"}), table, method="map")


@pytest.mark.slow
def test_a_group_past_the_end_of_its_array_is_refused():
    def model(y, clinic):
        level = numpyro.sample("level", dist.Normal(jnp.zeros(3), 5).to_event(1))
        transition = numpyro.sample("transition", dist.Dirichlet(jnp.ones((2, 2))).to_event(1))
        emission = TimeVarying(dist.Normal(level[clinic][:, None] + jnp.array([0, 4]), 1))
        numpyro.sample("y", HiddenMarkov(stationary(transition), transition, emission, length=len(y)), obs=y)

    table, options = pd.DataFrame({"y": Y, "clinic": np.arange(len(Y)) % 3}), {"method": "map", "starts": 1}
    result = fit(model, table, covariates=["clinic"], **options)
    from_one = table.assign(clinic=table["clinic"] + 1)
    for call in (lambda: result.log_score(from_one), lambda: fit(model, from_one, covariates=["clinic"], **options)):
        with pytest.raises(ValueError, match=r"past the end.*'clinic'"):
            call()


def test_a_model_without_parameters_has_an_empty_summary():
    def model(y):
        numpyro.sample("y", Autoregressive(np.zeros(1), 0.0, 1.0, length=len(y)), obs=y)

    result = fit(model, Y)
    assert result.summary().empty and not result.notes
    assert result.log_likelihood == pytest.approx(stats.norm.logpdf(Y).sum())


def test_a_fit_starts_from_the_parameters_of_another():
    first = fit(zoo.HMM(2), Y, method="mle")
    again = fit(zoo.HMM(2), Y, method="mle", init=first.params, max_iterations=3)
    assert again.log_likelihood == pytest.approx(first.log_likelihood, abs=1e-7)
