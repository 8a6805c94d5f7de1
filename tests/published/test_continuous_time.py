"""Published fits in continuous time: heart transplants (msm), lung function (nlme) and a fur seal's track."""

import functools

import numpy as np
import pytest
from support import check, published, reference_table

import seqppl
from seqppl import zoo

fit = functools.partial(seqppl.fit, progress=False)
pytestmark = [pytest.mark.filterwarnings("error::seqppl.FitWarning"), pytest.mark.slow, pytest.mark.optimised]
VISITS = {"column": "state", "id": "id", "time": "years"}
MOVES = [(1, 2), (1, 4), (2, 1), (2, 3), (2, 4), (3, 2), (3, 4)]
DAILY = "~ np.cos(2 * np.pi * hour / 24) + np.sin(2 * np.pi * hour / 24)"


def square(table):
    return table["mean"].to_numpy().reshape(4, 4)


def cav_markov(**options):
    return fit(zoo.ContinuousTimeMarkov(moves=MOVES, exact=[4]), reference_table("cav.csv"), **VISITS, **options)


def cav_covariates(**options):
    rates = {(1, 2): "~ donor_age + rejections", (1, 4): "~ donor_age"}
    model = zoo.ContinuousTimeMarkov(moves=MOVES, exact=[4], rates=rates)
    return fit(model, reference_table("cav.csv"), **VISITS, **options)


def cav_misclassification(**options):
    cav = reference_table("cav.csv")
    onward, neighbours = [(a, b) for a, b in MOVES if a < b], [(1, 2), (2, 1), (2, 3), (3, 2)]
    model = zoo.ContinuousTimeHMM(4, "categorical", "first", moves=onward, exact=[4], misread=neighbours)
    # The first row is the known start, and no reading.
    return fit(model, cav.assign(state=cav["state"].where(cav["years"] > 0)), **VISITS, **options)


def asthma(**options):
    table = reference_table("asthma.csv")
    return fit(zoo.OrnsteinUhlenbeck(), table, time="hour", fixed={"observation_sd": 0}, **options)


def asthma_daily(**options):
    return fit(zoo.OrnsteinUhlenbeck(regressors=DAILY), reference_table("asthma.csv"), time="hour", **options)


def fur_seal(**options):
    track = reference_table("fur_seal.csv", dtype={"quality": str})[:300]
    track["quality"] = track["quality"].map({"3": "good", "2": "good", "1": "good", "0": "low", "A": "unrated"})
    model = zoo.OrnsteinUhlenbeck(integrated=True, time_unit="hour", formulas={"observation_sd": "~ quality"})
    return fit(model, track, column=["east_km", "north_km"], time="time", **options)


def test_cav_markov():
    found, peer = cav_markov(method="mle"), published("cav_markov")["peer_values"]
    check(
        "cav_markov",
        minus_2_loglik=-2 * found.log_likelihood,
        generator=square(found.generator()),
        mean_stay=found.dwell_times()["expected"][:3],
        transition_10_years=square(found.transition_probabilities(10))[:3],
        years_in_state_from_1=found.time_in_states().loc[1, "mean"][:3],
    )
    at_point = cav_markov(fixed={"rates": [0.25, 0.25, 0.166, 0.166, 0.166, 0.25, 0.5]})
    assert -2 * at_point.log_likelihood == pytest.approx(peer["minus_2_loglik_at_test_point"], abs=1e-4)


@pytest.mark.study
def test_cav_with_deaths_as_visits():
    found = fit(zoo.ContinuousTimeMarkov(moves=MOVES), reference_table("cav.csv"), **VISITS, method="mle")
    expected = published("cav_markov")["peer_values"]["minus_2_loglik_deaths_as_visits"]
    assert -2 * found.log_likelihood == pytest.approx(expected, abs=2e-3)


def test_cav_markov_covariates():
    found = cav_covariates(method="mle")
    check(
        "cav_markov_covariates",
        minus_2_loglik=-2 * found.log_likelihood,
        generator_at_zero=square(found.generator(at={"donor_age": 0, "rejections": 0})),
        effects=np.log(found.hazard_ratios()["hazard_ratio"]),
    )


def test_cav_misclassification():
    found = cav_misclassification(method="mle")
    check(
        "cav_misclassification",
        minus_2_loglik=-2 * found.log_likelihood,
        generator=square(found.generator()),
        misclassification=found.params["probs"][:3, :3],
        viterbi_100103=found.viterbi().loc[100103],
        smoothed_state_2_100103=found.smooth().loc[100103, 2],
    )
    expected = published("cav_misclassification")["peer_values"]["minus_2_loglik"]
    assert -2 * found.log_likelihood == pytest.approx(expected, abs=2e-3)


def test_asthma():
    found = asthma(method="mle")
    check("asthma_ou", **found.params, variance=found.params["sd"] ** 2, loglik=found.log_likelihood)


def test_asthma_with_noise_and_a_daily_cycle():
    found, angle = asthma_daily(method="mle"), 2 * np.pi * reference_table("asthma.csv")["hour"] / 24
    effects = found.params["mean_effect"]
    check(
        "asthma_ou_noise_daily",
        regression=[found.params["mean"] - effects @ [np.cos(angle).mean(), np.sin(angle).mean()], *effects],
        variance=found.params["sd"] ** 2,
        time_constant=found.params["time_constant"],
        obs_variance=found.params["observation_sd"] ** 2,
        loglik=found.log_likelihood,
    )


def test_fur_seal():
    found = fur_seal(method="mle")
    check(
        "fur_seal_correlated_walk",
        velocity_sd=found.params["sd"],
        time_constant=found.params["time_constant"],
        error_sds=found.params["observation_sd"] * np.exp([0, *found.params["observation_sd_effect"]]),
        loglik=found.log_likelihood,
        smoothed_position_last=found.smooth()["mean"].iloc[-1, :2],
    )


@pytest.mark.study
@pytest.mark.parametrize("case", [cav_markov, cav_covariates, cav_misclassification, asthma, asthma_daily, fur_seal])
def test_the_default_posterior_is_clean_and_covers_the_maximum(case):
    posterior, maximum = case(), case(method="mle").summary()["mean"]
    summary = posterior.summary()
    print(summary, posterior.notes, sep="\n")
    assert not posterior.problems
    assert maximum[summary.index].between(summary["2.5%"], summary["97.5%"]).all()


@pytest.mark.study
def test_cav_misclassification_by_fixed_entries():
    cav, free = reference_table("cav.csv"), np.nan
    probs = [[free, free, 0, 0], [free, free, free, 0], [0, free, free, 0], [0, 0, 0, 1]]
    model = zoo.ContinuousTimeHMM(4, "categorical", moves=[(a, b) for a, b in MOVES if a < b], exact=[4])
    readings = cav.assign(state=cav["state"].where(cav["years"] > 0))
    found = fit(model, readings, **VISITS, method="mle", fixed={"probs": probs, "initial": [1, 0, 0, 0]})
    expected = published("cav_misclassification")["peer_values"]["minus_2_loglik"]
    assert -2 * found.log_likelihood == pytest.approx(expected, abs=2e-3)
