"""Fits in continuous time, and their questions."""

import functools

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats

import seqppl
from seqppl import cli, zoo
from seqppl.data import as_sequences
from seqppl.distributions import LinearGaussian, discretise

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::seqppl.FitWarning")]
study = pytest.mark.study
fit = functools.partial(seqppl.fit, progress=False)

VISITS = seqppl.datasets.simulate_visits(120)
ROLES = {"id": "id", "time": "years"}
STATES = ["well", "ill", "dead"]
MOVES = [("well", "ill"), ("ill", "well"), ("well", "dead"), ("ill", "dead")]
YEAR = pd.Timedelta(days=365.25)
# Each patient enters on a day of their own.
DATED = VISITS.assign(years=pd.Timestamp("2011-05-01", tz="UTC") + VISITS["id"] * YEAR / 50 + VISITS["years"] * YEAR)


def illness(**options):
    return zoo.ContinuousTimeMarkov(STATES, moves=MOVES, exact=["dead"], **options)


def generator_of(rates):
    return rates - np.diag(rates.sum(1))


def square(table):
    return table["mean"].to_numpy().reshape(3, 3)


def walk(count=60, seed=0):
    rng = np.random.default_rng(seed)
    hours = rng.exponential(2.0, count).cumsum()
    level = stats.multivariate_normal(cov=4 * np.exp(-np.abs(hours[:, None] - hours) / 8)).rvs(random_state=rng)
    return pd.DataFrame({"hours": hours, "y": 10 + level + rng.normal(0, 0.7, count)})


@pytest.fixture(scope="module")
def chain():
    return fit(illness(), VISITS, column="state", **ROLES, method="mle")


@pytest.fixture(scope="module")
def dated():
    return fit(illness(), DATED, column="state", **ROLES, method="mle")


@pytest.fixture(scope="module")
def process():
    return fit(zoo.OrnsteinUhlenbeck(), walk(), time="hours", method="mle")


def test_the_answers_about_the_rates_are_those_of_scipy(chain):
    generator = generator_of(chain.params["rates"])
    assert_allclose(square(chain.generator()), generator)
    assert_allclose(square(chain.transition_probabilities([0.5, 7]).loc[7]), linalg.expm(7 * generator), atol=1e-14)
    assert_allclose(chain.n_step(2.5), linalg.expm(2.5 * generator), atol=1e-14)
    within = integrate.quad_vec(lambda time: linalg.expm(time * generator), 0, 12)[0]
    assert_allclose(square(chain.time_in_states(12)), within, atol=1e-9)
    in_all = square(chain.time_in_states())
    assert_allclose(in_all[:2, :2], np.linalg.inv(-generator[:2, :2]))
    assert np.isinf(in_all[:, 2]).all() and not in_all[2, :2].any()
    assert_allclose(chain.dwell_times()["expected"], [*-1 / np.diag(generator)[:2], np.inf])
    assert_allclose(chain.stationary()["mean"], [0, 0, 1])


def test_a_point_estimate_gives_them_the_intervals_of_its_curvature(chain):
    own, derived = chain.summary().loc["rates[ill, dead]"], chain.generator().loc["ill", "dead"]
    assert_allclose(derived[["2.5%", "97.5%"]], own[["2.5%", "97.5%"]], rtol=0.04)
    assert derived["2.5%"] < 0.25 < derived["97.5%"]


def test_the_state_between_and_after_visits_follows_the_bridge(chain):
    generator = generator_of(chain.params["rates"])
    patient = VISITS.groupby("id").filter(lambda own: len(own) > 2 and "dead" not in set(own["state"]))
    patient = patient[patient["id"] == patient["id"].iloc[0]]
    times, states = patient["years"].to_numpy(), patient["state"].map(STATES.index).to_numpy()
    between, after = 0.3 * times[1] + 0.7 * times[2], times[-1] + 4
    asked = pd.DataFrame({"id": patient["id"].iloc[0], "years": [after, between]})
    bridge = linalg.expm((between - times[1]) * generator)[states[1]]
    bridge = bridge * linalg.expm((times[2] - between) * generator)[:, states[2]]
    expected = [linalg.expm(4 * generator)[states[-1]], bridge / bridge.sum()]
    assert_allclose(chain.states_at(asked), expected, atol=1e-12)
    assert_allclose(chain.forecast(times=asked[:1])["probability"], expected[:1], atol=1e-12)


def test_dates_in_days_give_the_conclusions_of_numbers_in_years_and_survive_saving(chain, dated, tmp_path):
    assert dated.time_unit == "day" and "Rates are per day." in dated.notes
    assert_allclose(365.25 * dated.params["rates"], chain.params["rates"], rtol=1e-5)
    deaths = (VISITS["state"] == "dead").sum()
    assert dated.log_likelihood == pytest.approx(chain.log_likelihood - deaths * np.log(365.25), abs=1e-6)
    assert_allclose(dated.n_step(3 * YEAR), chain.n_step(3), atol=1e-5)
    assert_allclose(dated.smooth(), chain.smooth())

    dated.save(tmp_path / "fit.nc")
    loaded = seqppl.load(tmp_path / "fit.nc")
    assert loaded.data.clock == dated.data.clock and loaded.data.index.equals(dated.data.index)
    pd.testing.assert_frame_equal(loaded.n_step("400 days"), dated.n_step(400))


def test_the_default_priors_follow_the_unit_of_time(process):
    def modes(model, data, time, factor, **roles):
        scaled = data.assign(**{time: factor * data[time]})
        return [fit(model, one, time=time, method="map", **roles).params for one in (data, scaled)]

    years, seconds = modes(illness(), VISITS, "years", 3.15e7, column="state", id="id")
    assert_allclose(3.15e7 * seconds["rates"], years["rates"], rtol=1e-5)
    hours, aeons = modes(zoo.OrnsteinUhlenbeck(), walk(), "hours", 1e-12)
    for name, value in hours.items():
        assert_allclose(aeons[name] / (1e-12 if name == "time_constant" else 1), value, rtol=1e-4)


def test_observed_prevalence_allows_for_the_end_of_follow_up(chain):
    table, last = chain.prevalence([0, 2, 7]), VISITS.groupby("id").last()
    survival = stats.ecdf(stats.CensoredData.right_censored(last["years"], last["state"] != "dead")).sf
    assert_allclose(table.xs("dead", level="state")["observed"], 1 - survival.evaluate([0, 2, 7]), atol=1e-12)
    latest = VISITS[VISITS["years"] <= 2].groupby("id").last()["state"][last["years"] >= 2]
    assert table.loc[(2, "ill"), "observed"] == pytest.approx(survival.evaluate(2) * (latest == "ill").mean())
    expected = [linalg.expm(time * generator_of(chain.params["rates"]))[0] for time in (0, 2, 7)]
    assert_allclose(table["expected"], np.ravel(expected), atol=1e-12)
    assert (table["2.5%"] < table["expected"])[3:].all()


def test_an_ornstein_uhlenbeck_fit_predicts_at_any_time_as_the_dense_gaussian_does(process):
    data, params = walk(), process.params
    asked = np.array([17.123, data["hours"].iloc[-1] + 1.5, 500.0])
    times = np.r_[data["hours"], asked]
    cov = params["sd"] ** 2 * np.exp(-np.abs(times[:, None] - times) / params["time_constant"])
    gain = np.linalg.solve(cov[:60, :60] + params["observation_sd"] ** 2 * np.eye(60), cov[:60, 60:]).T
    mean = params["mean"] + gain @ (data["y"] - params["mean"])
    variance = np.diag(cov[60:, 60:] - gain @ cov[:60, 60:])
    assert_allclose(process.states_at(asked)[["mean", "sd"]].T, [mean, np.sqrt(variance)])
    forecast = process.forecast(times=asked[1:])
    assert_allclose(forecast[["mean", "sd"]].T, [mean[1:], np.sqrt(variance[1:] + params["observation_sd"] ** 2)])

    online = process.online(data[:58])
    for hours, value in data[58:].to_numpy():
        latest = online.update(value, time=hours)
    assert_allclose(latest, process.filter().iloc[-1])


@study
def test_a_model_of_ones_own_can_discretise_an_sde(process):
    def level(y, hours):
        mean, sd, time_constant, noise = (
            numpyro.sample(name, dist.LogNormal(1, 2)) for name in ("mean", "sd", "time_constant", "observation_sd")
        )
        one = jnp.ones((1, 1))
        steps = discretise(
            -one / time_constant, 2 * sd**2 / time_constant * one, hours, offset=mean[None] / time_constant
        )
        law = LinearGaussian(
            mean[None], sd**2 * one, observation=one, observation_cov=noise**2 * one, length=len(y), **steps
        )
        numpyro.sample("y", law, obs=y[:, None])

    own = fit(level, as_sequences(walk(), time="hours", continuous=True), covariates=["hours"], method="mle", starts=4)
    assert own.log_likelihood == pytest.approx(process.log_likelihood, abs=1e-6)
    assert_allclose(own.forecast(times=[150.5, 160]), process.forecast(times=[150.5, 160]), rtol=1e-4)


@study
def test_a_covariate_acts_from_its_row_on_in_batch_and_online():
    rng = np.random.default_rng(0)
    visits = VISITS.assign(x=rng.normal(size=len(VISITS)))
    found = fit(illness(rates={("well", "ill"): "~ treated + x"}), visits, column="state", **ROLES, method="mle")
    ratios = found.hazard_ratios().droplevel(["from", "to"])
    assert (ratios["2.5%"] < [0.5, 1]).all() and (ratios["97.5%"] > [0.5, 1]).all()
    rates = [found.generator(at={"treated": treated, "x": 0}).loc[("well", "ill"), "mean"] for treated in (0, 1)]
    assert rates[1] / rates[0] == pytest.approx(ratios.loc["treated", "hazard_ratio"])

    history = pd.DataFrame({"id": 0, "years": [0, 1.0], "state": "well", "treated": 0, "x": [0, 9.0]})
    expected = found.n_step(2, at={"treated": 0, "x": 9.0}).loc["well"]
    assert_allclose(found.forecast(data=history, times=[3])["probability"].iloc[0], expected)
    online = found.online(history)
    online.update("ill", time=3, x=-9.0)
    assert online.log_score == pytest.approx(np.log(expected["ill"]))
    assert_allclose(online.update(np.nan, time=3.5), found.n_step(0.5, at={"treated": 0, "x": -9.0}).loc["ill"])


@study
def test_a_marker_with_timed_deaths_finds_the_states():
    model = zoo.ContinuousTimeHMM(3, exact=["dead"], known="event")
    visits = VISITS.assign(event=VISITS["state"].where(VISITS["state"] == "dead"))
    found = fit(model, visits, column="marker", **ROLES, method="mle", starts=3)
    assert_allclose(found.params["mean"][:2], [0, 2.5], atol=0.25)
    assert not any("dead]" in name for name in found.summary().index if name.startswith(("mean", "sd")))
    assert (
        found.viterbi().map(dict(zip(found.state_labels, STATES, strict=True))).to_numpy() == VISITS["state"]
    ).mean() > 0.9
    fitted = found.fitted()
    assert fitted["mean"].isna().tolist() == visits["marker"].isna().tolist()
    forecast = found.forecast(1)
    alive = forecast["state", "dead"] < 1 - 1e-9
    assert forecast["mean"][alive].between(-0.3, 2.8).all() and forecast["mean"][~alive].isna().all()
    shares = forecast["state"][alive].to_numpy()[:, :2]
    assert_allclose(forecast["mean"][alive], shares @ found.params["mean"][:2] / shares.sum(1))


@study
def test_random_intercepts_on_a_rate_are_inferred_for_a_new_patient():
    model = illness(rates={("well", "ill"): "~ (1 | id)"})
    found = fit(
        model,
        VISITS[VISITS["id"] <= 25],
        column="state",
        **ROLES,
        method="prior",
        draws=64,
        fixed={"rates": [0.3, 0.2, 0.03, 0.25], "rates_well_ill_id_sd": 1.0},
    )
    history = pd.DataFrame({"id": 999, "years": [0, 4.0, 8], "state": "well"})

    def matrix(score, span):
        return linalg.expm(span * generator_of(np.array([[0, 0.3 * np.exp(score), 0.03], [0.2, 0, 0.25], [0, 0, 0]])))

    scores, weights = np.polynomial.hermite_e.hermegauss(40)
    weights *= [matrix(score, 4)[0, 0] ** 2 for score in scores]
    expected = weights @ [matrix(score, 2)[0] for score in scores] / weights.sum()
    assert_allclose(found.forecast(data=history, times=[10])["probability"].iloc[0], expected, atol=0.01)


@study
@pytest.mark.parametrize("time", ["years", None], ids=["continuous", "discrete"])
def test_the_overview_of_a_panel_shows_the_shares_of_states(chain, time):
    steps = VISITS[["id", "state"]]
    found = chain if time else fit(zoo.Markov(), steps, id="id", method="map")
    figure = found.plot()
    assert sum(ax.get_title("left").startswith("Shares of states") for ax in figure.axes) == 1
    assert "No " not in figure.get_supxlabel()
    plt.close(figure)
    if not time:
        third = steps.groupby("id").nth(2)["state"].value_counts(normalize=True).sort_index()
        assert_allclose(found.prevalence().loc[2, "observed"], third)


@study
def test_the_command_fits_a_multistate_model(tmp_path, capsys):
    VISITS.to_csv(tmp_path / "visits.csv", index=False)
    moves = ",".join(map("-".join, MOVES))
    options = f"--column state --id id --time years --moves {moves} --exact dead --method mle --forecast-at 12 15.5"
    arguments = [
        "fit",
        "continuous-time-markov",
        str(tmp_path / "visits.csv"),
        *options.split(),
        "--rates",
        "~ treated",
    ]
    assert cli.main([*arguments, "--quiet"]) == 0
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("rates[well, ill]", "Mean stays", "Hazard ratios", "15.5"))


@study
def test_em_reaches_the_maximum_of_a_hidden_chain():
    model, data = zoo.ContinuousTimeHMM(2), walk()
    best = fit(model, data, time="hours", method="mle", starts=2)
    start = {"mean": best.params["mean"] + 0.3, "sd": best.params["sd"], "rates": 2 * best.params["rates"]}
    by_em = fit(model, data, time="hours", method="em", init=start)
    assert by_em.log_likelihood == pytest.approx(best.log_likelihood, abs=1e-4)


@study
def test_a_backtest_scores_the_next_observations_at_their_own_times():
    data = walk()
    scores = seqppl.backtest(
        zoo.OrnsteinUhlenbeck(), data, time="hours", origins=[50], method="map", progress=False
    ).scores
    forecast = fit(zoo.OrnsteinUhlenbeck(), data[:50], time="hours", method="map").forecast(times=[data["hours"][50]])
    assert_allclose(scores["log_score"], stats.norm.logpdf(data["y"][50], forecast["mean"], forecast["sd"]), rtol=1e-4)
