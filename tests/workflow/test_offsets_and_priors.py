"""Default priors and starting values allow for offset(...), and no model drops a marked term."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from jax import tree
from numpy.testing import assert_allclose
from numpyro import handlers

import seqppl
from seqppl import zoo
from seqppl.runtime.placement import on_host

ROWS, OFFSET = 80, "~ offset(z)"
RNG = np.random.default_rng(0)
WALK = 0.3 * RNG.normal(size=(ROWS, 1)).cumsum(0)
PLAIN = pd.DataFrame(WALK + RNG.normal(size=(ROWS, 3)), pd.RangeIndex(ROWS, name="t"), list("ywv"))
Z = 1e4 + 1e3 * RNG.normal(size=ROWS)
SHIFTED = PLAIN.add(Z, axis=0).assign(z=Z)


def prepared(model, table, column):
    data = model.read(table, column)
    return model.prepared(data), data


def guess(model, data):
    return model.as_sites(model.guess(data, np.random.default_rng(0)))


def priors(model, data):
    """The law of each site, with every parameter at a starting value."""
    with on_host():
        run = handlers.substitute(handlers.seed(model, 0), guess(model, data))
        return {
            name: site.get("fn")
            for name, site in handlers.trace(run).get_trace(model.values(data), **model.inputs(data)).items()
        }


@pytest.mark.parametrize(
    ("kind", "arguments", "name", "column"),
    [
        (zoo.AR, (1,), "mean", "y"),
        (zoo.ARIMA, ((1, 0, 1),), "regression", "y"),
        (zoo.ARIMA, ((1, 0, 1),), "mean", "y"),
        (zoo.ARIMA, ((0, 1, 1),), "regression", "y"),
        (zoo.Structural, ("linear",), "regression", "y"),
        (zoo.Structural, (None, 4), "regression", "y"),
        (zoo.OrnsteinUhlenbeck, (), "mean", "y"),
        (zoo.OrnsteinUhlenbeck, (True,), "regression", ["y", "w"]),
        (zoo.DynamicFactor, (1,), "mean", ["y", "w", "v"]),
        (zoo.LDS, (1,), "observation_offset", ["y", "w"]),
        (zoo.HMM, (2,), "mean", ["y", "w"]),
        (zoo.HMM, (2, "gaussian_mixture"), "mean", "y"),
        (zoo.SwitchingAR, (2, 1), "mean", "y"),
        (zoo.StochasticVolatility, (), "mean", "y"),
    ],
)
def test_scales_and_starts_are_those_of_the_data_less_the_offset(kind, arguments, name, column):
    shifted = prepared(kind(*arguments, formulas={name: OFFSET}), SHIFTED, column)
    plain = prepared(kind(*arguments), PLAIN, column)
    assert shifted[0].scales["effects"][name]["offset"] == 0
    found, expected = (
        tree.leaves([model.scales | {"effects": {}}, guess(model, data)]) for model, data in (shifted, plain)
    )
    for pair in zip(found, expected, strict=True):
        assert_allclose(*pair, rtol=1e-6, atol=1e-8)


@pytest.mark.slow
def test_a_fit_with_an_offset_is_the_fit_to_the_difference():
    options = {"column": "y", "method": "map", "starts": 2, "progress": False}
    found = seqppl.fit(zoo.ARIMA((1, 0, 0), regressors=OFFSET), SHIFTED, **options)
    expected = seqppl.fit(zoo.ARIMA((1, 0, 0)), PLAIN, **options)
    for name, value in expected.params.items():
        assert_allclose(found.params[name], value, atol=1e-4)


def test_a_log_offset_of_counts_is_an_exposure():
    people = 1e6 * np.random.default_rng(1).lognormal(0, 1, ROWS)
    table = pd.DataFrame({"y": np.random.default_rng(2).poisson(2e-6 * people), "n": people})
    found, expected = (
        prepared(zoo.Structural(emission="poisson", **way), table, "y")[0].scales
        for way in ({"regressors": "~ offset(log(n))"}, {"exposure": "n"})
    )
    assert_allclose(*([scales[name] for name in ("mean", "sd", "step")] for scales in (found, expected)))


@pytest.fixture(scope="module")
def pushed():
    """Two autoregressions with no intercept but -10,000, which the offset undoes on average."""
    z = 1e4 + 5 * np.random.default_rng(3).normal(size=ROWS)
    y = 0.1 * np.random.default_rng(4).normal(size=(ROWS, 2))
    for t in range(ROWS):
        y[t] += 0.5 * y[t - 1] * (t > 0) + z[t] - 1e4
    return pd.DataFrame(y, columns=["y", "w"]).assign(z=z)


@pytest.mark.parametrize(
    ("model", "column"),
    [
        (zoo.AR(1, "conditional", regressors=OFFSET), "y"),
        (zoo.VAR(1, regressors=OFFSET), ["y", "w"]),
        (zoo.SwitchingAR(2, 1, "intercept", formulas={"intercept": OFFSET}), "y"),
        (zoo.SwitchingVAR(2, 1, formulas={"intercept": OFFSET}), ["y", "w"]),
    ],
)
@pytest.mark.slow
def test_an_intercept_s_prior_and_start_move_with_the_offset(pushed, model, column):
    model, data = prepared(model, pushed, column)
    start, prior = guess(model, data), priors(model, data)["_centred_intercept"]
    assert_allclose(start["intercept"], -1e4, atol=0.5)
    assert np.max(start["noise_sd"]) < pushed["z"].std() / 10
    expected = dist.Normal(-pushed["z"].mean(), 2.5 * model.scales["sd"]).log_prob(start["_centred_intercept"]).sum()
    assert_allclose(prior.log_prob(start["_centred_intercept"]), expected, rtol=1e-4)


def test_least_squares_takes_the_offset_from_the_responses_alone(pushed):
    model, data = prepared(zoo.AR(1, "conditional", regressors=OFFSET), pushed, "y")
    found, y = model.solve("mle", data), pushed["y"].to_numpy()
    expected = np.polyfit(y[:-1], y[1:] - pushed["z"][1:], 1)
    assert_allclose([found["coefficients"][0], found["intercept"]], expected, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("rates", ["~ offset(log(dose))", {("well", "ill"): "~ offset(log(dose))"}])
def test_the_prior_of_a_rate_follows_the_unit_of_its_exposure(rates):
    visits, model, found = (
        seqppl.datasets.simulate_visits(10),
        zoo.ContinuousTimeMarkov(exact=["dead"], rates=rates),
        [],
    )
    for unit in (1, 1e-6):
        data = model.read(visits.assign(dose=unit * (1 + visits["treated"])), "state", "id", "years")
        own = model.prepared(data)
        move = own.state_labels.index("well"), own.state_labels.index("ill")
        prior = np.broadcast_to(priors(own, data)["rates"].base.mean, own.possible.shape)
        found.append([unit * prior[move], unit * guess(own, data)["rates"][move]])
    assert_allclose(*found, rtol=1e-5)


@pytest.mark.slow
def test_controls_push_a_given_state_from_zero_whether_or_not_they_are_shared():
    table, found = PLAIN.assign(x=5 + PLAIN["w"]), []
    fixed = {"transition": 1, "observation": 1, "transition_cov": 1, "observation_cov": 1}
    for text, name in (("~ x", "transition_offset_effect"), ("~ shared(x)", "transition_offset_shared_effect")):
        found.append(seqppl.fit(zoo.LDS(1, controls=text), table, column="y", fixed=fixed | {name: 0.2}).params)
    assert_allclose([own["transition_offset"] for own in found], 0.2 * table["x"].mean())


@pytest.mark.parametrize("term", ["offset(z)", "shared(z)"])
def test_drifting_coefficients_take_no_marked_term(term):
    with pytest.raises(ValueError, match="neither offset"):
        zoo.Structural(varying=f"~ w + {term}")


def test_an_offset_that_no_parameter_would_use_is_refused():
    with pytest.raises(ValueError, match=r"correlation .* cannot take covariates, offsets"):
        seqppl.fit(zoo.VAR(1, formulas={"correlation": OFFSET}), SHIFTED, column=["y", "w"], progress=False)
