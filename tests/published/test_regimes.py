"""Semi-Markov models, switching regressions and the switching VAR, against published and peers' results."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal
from support import check, published, reference_table

import seqppl
from seqppl import zoo

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::seqppl.FitWarning")]
MLE = {"method": "mle", "progress": False}


def earthquakes():
    return reference_table("earthquakes.csv")["count"]


@pytest.mark.parametrize("duration", ["poisson", "negative_binomial"])
def test_earthquakes_with_stays(duration):
    model = zoo.SemiMarkov(2, "poisson", duration, initial="free")
    fit = seqppl.fit(model, earthquakes(), fixed={"initial": [0.5, 0.5]}, **MLE)
    found = fit.params
    check(f"earthquakes_semi_markov_{duration}", rates=found["rate"], loglik=fit.diagnostics["log_likelihood"], **found)


def test_earthquakes_with_known_stays():
    known = {"rate": [13, 20, 30], "stay_mean": [9, 6, 3], "transition": [[0, 0.7, 0.3], [0.4, 0, 0.6], [0.2, 0.8, 0]]}
    starts = {"free": {"initial": np.ones(3) / 3}, "stationary": {}}
    fresh, equilibrium = (
        seqppl.fit(zoo.SemiMarkov(3, "poisson", "poisson", initial), earthquakes(), fixed=known | held, **MLE)
        for initial, held in starts.items()
    )
    check(
        "earthquakes_semi_markov_fixed",
        loglik_fresh=fresh.diagnostics["log_likelihood"],
        loglik_equilibrium=equilibrium.diagnostics["log_likelihood"],
    )


@pytest.mark.study
@pytest.mark.parametrize("duration", ["poisson", "negative_binomial"])
def test_earthquakes_with_stays_give_a_clean_posterior(duration):
    fit = seqppl.fit(zoo.SemiMarkov(2, "poisson", duration), earthquakes(), progress=False)
    assert fit.summary()["ess_bulk"].min() > 400
    np.testing.assert_allclose(fit.params["rate"], [15.4, 25.7], atol=1)


def test_fed_funds_switching_regression():
    table = reference_table("fedfunds.csv")
    table = table.assign(lag=table["fedfunds"].shift())[4:].reset_index(drop=True)
    model = zoo.SwitchingAR(2, 0, "mean", resolution=0, formulas={"mean": "~ lag + output_gap + inflation"})
    fit = seqppl.fit(model, table, column="fedfunds", **MLE)
    found, centres = fit.params, table[["lag", "output_gap", "inflation"]].mean()
    coefficients = np.c_[found["mean"] - found["mean_effect"] @ centres, found["mean_effect"]]
    order = np.argsort(-coefficients[:, 0])
    check(
        "fedfunds_switching_regression",
        to_state_0=found["transition"][order, order[0]],
        coefficients=coefficients[order],
        sd=found["noise_sd"],
        loglik=fit.diagnostics["log_likelihood"],
    )


def speed(table, **settings):
    model = zoo.HMM(2, {"log_rt": "gaussian", "correct": "bernoulli"}, "free", resolution=0, **settings)
    return seqppl.fit(model, table, id="series", **MLE)


def test_speed_with_a_covariate_of_the_moves():
    table = reference_table("speed.csv")
    # There the row that is left governs a move, and here the row that is entered.
    table["earlier"] = table.groupby("series")["payoff"].shift(fill_value=0)
    check("speed_transition_covariate", loglik=speed(table, transition="~ earlier").diagnostics["log_likelihood"])


def test_speed_with_regressions_in_each_state():
    table = reference_table("speed.csv")
    fit = speed(table, formulas={"log_rt_mean": "~ payoff", "correct_probability": "~ payoff"})
    found, order = fit.params, np.argsort(fit.params["log_rt_mean"])

    def line(at_centre, slope):
        return np.c_[at_centre - slope[:, 0] * table["payoff"].mean(), slope][order]

    check(
        "speed_glm_hmm",
        transition=found["transition"][np.ix_(order, order)],
        rt_coefficients=line(found["log_rt_mean"], found["log_rt_mean_effect"]),
        sds=found["log_rt_sd"][order],
        correct_coefficients=line(
            np.log(found["correct_probability"] / (1 - found["correct_probability"])),
            found["correct_probability_effect"],
        ),
        loglik=fit.diagnostics["log_likelihood"],
    )


def growth():
    return 100 * np.log(reference_table("us_macro.csv", index_col="quarter")).diff()[1:]


@pytest.mark.parametrize("method", ["mle", "em"])
def test_switching_var_of_output_and_consumption(method):
    """The published figures are those of a local maximum, which EM reaches from a calm and a volatile regime."""
    start = {
        "transition": [[0.9, 0.1], [0.1, 0.9]],
        "intercept": [[0.8, 0.8], [0.5, 0.5]],
        "coefficients": np.zeros((2, 1, 2, 2)),
        "noise_sd": [[0.5, 0.5], [1.0, 1.0]],
        "correlation": [[1, 0.5], [0.5, 1]],
    }
    fit = seqppl.fit(zoo.SwitchingVAR(2, 1), growth(), method="em", init=start, progress=False)
    fit = fit if method == "em" else seqppl.fit(zoo.SwitchingVAR(2, 1), growth(), init=fit.params, **MLE)
    found, order = fit.params, np.argsort(fit.params["noise_sd"][:, 0])
    sd = found["noise_sd"]
    check(
        "us_macro_switching_var",
        transition=found["transition"][np.ix_(order, order)],
        intercept=found["intercept"][order],
        coefficients=found["coefficients"][order, 0],
        covariance=(sd[:, None] * found["correlation"] * sd[..., None])[order],
        loglik=fit.diagnostics["log_likelihood"],
    )


def test_the_default_search_finds_a_higher_maximum_of_the_switching_var():
    fit = seqppl.fit(zoo.SwitchingVAR(2, 1), growth(), method="em", progress=False)
    y, found = growth().to_numpy(), fit.params
    covariances = found["noise_sd"][:, None] * found["correlation"] * found["noise_sd"][..., None]
    table = [
        multivariate_normal(intercept, cov).logpdf(y[1:] - y[:-1] @ lags[0].T)
        for intercept, lags, cov in zip(found["intercept"], found["coefficients"], covariances, strict=True)
    ]
    plain = seqppl.reference.forward_backward(found["initial"], found["transition"], np.transpose(table))
    assert fit.diagnostics["log_likelihood"] == pytest.approx(plain.log_likelihood, abs=1e-8)
    assert plain.log_likelihood > published("us_macro_switching_var")["figures"]["loglik"] + 1.5


@pytest.mark.study
def test_switching_var_gives_a_clean_posterior():
    fit = seqppl.fit(zoo.SwitchingVAR(2, 1), growth(), progress=False)
    assert fit.summary()["ess_bulk"].min() > 400
    np.testing.assert_allclose(np.sort(fit.params["noise_sd"][:, 0]), np.sqrt([0.153, 0.895]), atol=0.12)
