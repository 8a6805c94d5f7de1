"""Maximum likelihood, MAP, EM and SVI, against closed forms, peers and the hard cases."""

import functools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import simulators
import support
from hmmlearn.hmm import GaussianHMM
from statsmodels.tsa.api import ARIMA, VAR, MarkovAutoregression

import seqppl
from seqppl import reference, zoo
from seqppl.distributions import HiddenMarkov, LinearGaussian

fit = functools.partial(seqppl.fit, progress=False)
rng = np.random.default_rng


def test_a_faulty_m_step_shows_as_a_fall_in_the_trace():
    class Faulty(zoo.HMM):
        def maximise(self, expectations, values, data):
            return super().maximise(expectations, values, data) | {"mean": values["mean"] + 3}

    with pytest.warns(seqppl.FitWarning, match="stalled"):
        trace = fit(Faulty(2), simulators.two_regimes()[0], method="em", init={"mean": [0, 4], "sd": 1}).trace
    assert trace[1] < trace[0] - 1


def test_a_chain_is_fitted_by_counting():
    result = fit(zoo.Markov(), [[1, 3, 2], [3], [1, 1, 3, 2]], method="mle")
    np.testing.assert_allclose(result.params["initial"], [2 / 3, 0, 1 / 3], atol=1e-15)
    np.testing.assert_allclose(result.params["transition"], [[1 / 3, 0, 2 / 3], [1 / 3] * 3, [0, 1, 0]], atol=1e-15)
    assert "Never left in the data: 2." in repr(result)


def test_a_chain_gives_pagerank_and_powers_of_its_matrix():
    result = fit(zoo.Markov(), [list("abcabca"), list("acd")], method="mle")
    transition = result.params["transition"]
    google = 0.85 * transition + 0.15 / 4
    ranks = result.stationary(damping=0.85)["mean"]
    assert list(ranks.index) == list("abcd")
    np.testing.assert_allclose(ranks, np.linalg.matrix_power(google, 500)[0])
    np.testing.assert_allclose(result.n_step(3), np.linalg.matrix_power(transition, 3))
    with pytest.raises(ValueError, match="'z'"):
        result.smooth(list("abz"))
    with pytest.raises(ValueError, match=r"time step 1.*impossible"):
        result.smooth(list("aab"))


def _start(case):
    model = case["model"]
    return {
        "initial": model["initial"],
        "transition": model["transition"],
        "mean": model["emission"]["mean"],
        "sd": model["emission"]["sd"],
    }


@pytest.mark.filterwarnings("ignore::seqppl.FitWarning")
@pytest.mark.parametrize("name", support.case_names("hmm_em"))
def test_one_em_step_of_the_hard_cases(name):
    case = support.load_case(name)
    start = _start(case)
    result = fit(
        zoo.HMM(len(start["mean"]), initial="free"),
        case["observations"],
        method="em",
        init=start,
        max_iterations=1,
    )
    assert result.trace[0] == pytest.approx(case["expected"]["log_likelihood"], abs=1e-9)
    for parameter, expected in case["expected"]["em_step"].items():
        np.testing.assert_allclose(result.params[parameter], expected, **case["tolerance"]["em_step"])


def test_a_collapsing_variance_is_named():
    case = support.load_case("hmm_em_variance_collapse")
    for method in ("em", "mle"):
        with pytest.raises(ValueError, match="variance of state 1 collapses"):
            fit(
                zoo.HMM(2, initial="free"),
                case["observations"],
                method=method,
                init=_start(case),
                max_iterations=200,
            )


def test_a_collapse_in_a_users_model_is_named():
    def model(y):
        sd = numpyro.sample("sd", dist.HalfNormal(jnp.ones(2)).to_event(1))
        emission = dist.Normal(jnp.array([0.0, 7.3]), sd)
        numpyro.sample("y", HiddenMarkov(np.full(2, 0.5), simulators.STICKY, emission, length=len(y)), obs=y)

    y = support.load_case("hmm_em_variance_collapse")["observations"]
    for method in ("mle", "em"):
        with pytest.raises(ValueError, match=r"sd\[1\] collapses"):
            fit(model, y, method=method, init={"sd": [1.0, 0.5]})


@pytest.mark.parametrize(
    ("covariance", "peer_name"), [("full", "full"), ("diagonal", "diag"), ("spherical", "spherical")]
)
@pytest.mark.slow
def test_baum_welch_follows_hmmlearn_on_a_panel(covariance, peer_name):
    y = simulators.two_regimes()[0][:, None] + rng(1).normal(size=(150, 2))
    peer = GaussianHMM(2, peer_name, min_covar=0, covars_prior=0, covars_weight=1, n_iter=4, tol=0, init_params="")
    peer.startprob_, peer.transmat_, peer.means_ = (
        np.full(2, 0.5),
        simulators.STICKY,
        np.array([[1.0, 0.0], [2.0, 3.0]]),
    )
    peer.covars_ = {"full": np.stack([np.eye(2)] * 2), "diag": np.ones((2, 2)), "spherical": np.ones(2)}[peer_name]
    start = {"initial": 0.5, "transition": peer.transmat_, "mean": peer.means_, "sd": 1.0}
    start |= {"correlation": np.eye(2)} if covariance == "full" else {}
    with pytest.warns(seqppl.FitWarning, match="before it converged"):
        result = fit(
            zoo.HMM(2, initial="free", covariance=covariance),
            [y[:100], y[100:]],
            method="em",
            init=start,
            max_iterations=4,
        )
    peer.fit(y, [100, 50])
    np.testing.assert_allclose(result.trace[:4], peer.monitor_.history, rtol=1e-10)
    np.testing.assert_allclose(result.params["mean"], peer.means_, rtol=1e-8)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (zoo.HMM(2), simulators.two_regimes()[0]),
        (zoo.Structural(), simulators.local_level(rng(0), 100)),
        (
            zoo.LDS(1),
            np.where(
                rng(0).random((120, 2)) < 0.1,
                np.nan,
                simulators.autoregression(rng(1), 120, (0.8,))[:, None] + rng(2).normal(size=(120, 2)),
            ),
        ),
    ],
    ids=["stationary hmm", "structural", "lds"],
)
@pytest.mark.slow
def test_em_climbs_to_the_maximum_in_any_units(model, y):
    best = fit(model, y, method="mle", starts=3)
    em = fit(model, y, method="em", starts=2)
    assert (np.diff(em.trace) >= 0).all() and len(em.trace) > 3
    assert em.trace[-1] == pytest.approx(em.log_likelihood, rel=1e-14, abs=0)
    assert em.log_likelihood == pytest.approx(best.log_likelihood, abs=1e-5)

    scored = np.count_nonzero(~np.isnan(y)) - isinstance(model, zoo.Structural)
    for method in ("mle", "map", "em"):
        plain = fit(model, y, method=method, starts=3)
        for scale, shift in [(1e9, 0), (1e-9, 0), (1, 1e9)]:
            moved = fit(model, scale * y + shift, method=method, starts=3)
            assert moved.log_likelihood + scored * np.log(scale) == pytest.approx(plain.log_likelihood, abs=2e-3)
            assert moved.problems == []
            np.testing.assert_allclose(moved.residuals(), plain.residuals(), atol=5e-3)


@pytest.mark.study
@pytest.mark.parametrize("method", ["nuts", "svi"])
@pytest.mark.parametrize("model", [zoo.HMM(2), zoo.AR(1, "conditional"), zoo.Structural()], ids=repr)
def test_a_posterior_does_not_depend_on_units(model, method):
    y = simulators.two_regimes()[0]
    plain = fit(model, y, method=method)
    for scale, shift in [(1e9, 0), (1e-9, 0), (1, 1e9)]:
        moved = fit(model, scale * y + shift, method=method)
        assert method == "svi" or moved.problems == []
        np.testing.assert_allclose(moved.log_score() + np.log(scale), plain.log_score(), atol=0.08)


@pytest.mark.study
def test_an_autoregression_with_gaps_and_a_regressor_matches_statsmodels():
    x = rng(0).normal(size=103)
    y = simulators.autoregression(rng(1), 100) + 2 * x[:100]
    y[[0, 30, 31, 98]] = np.nan
    result = fit(zoo.AR(2, regressors="~ x"), pd.DataFrame({"y": y, "x": x[:100]}), method="mle")
    peer = ARIMA(y, x[:100], (2, 0, 0)).fit(cov_type="approx", method_kwargs={"pgtol": 1e-9})
    assert (result.log_likelihood, result.aic) == pytest.approx((peer.llf, peer.aic), abs=1e-4)
    ours = result.summary().loc[["mean_effect[x]", "coefficients[1]", "coefficients[2]"]]
    np.testing.assert_allclose(ours[["mean", "sd"]].T, [peer.params[1:4], peer.bse[1:4]], atol=2e-3)
    forecast = result.forecast(3, future={"x": x[100:]})
    np.testing.assert_allclose(forecast[["lower", "upper"]], peer.get_forecast(3, exog=x[100:]).conf_int(), atol=5e-3)
    assert result.bic == pytest.approx(5 * np.log(96) - 2 * peer.llf, abs=1e-4)


@pytest.mark.slow
def test_a_vector_autoregression_matches_statsmodels():
    y = simulators.rotating(rng(0), 120)
    result, peer = fit(zoo.VAR(2), y, method="mle"), VAR(y).fit(2)
    assert result.log_likelihood == pytest.approx(peer.llf, abs=1e-6)
    np.testing.assert_allclose(result.params["coefficients"], peer.coefs, atol=1e-5)
    np.testing.assert_allclose(result.params["intercept"], peer.intercept, atol=1e-4)
    np.testing.assert_allclose(result.forecast(4)["mean"], peer.forecast(y[-2:], 4), atol=1e-4)


@pytest.mark.slow
def test_a_switching_mean_and_noise_match_statsmodels_at_its_estimate():
    y = simulators.two_regimes()[0]
    result = fit(zoo.SwitchingAR(2, 2, ("mean", "coefficients")), y, method="mle", starts=4)
    values = result.params
    packed = [
        *values["transition"][:, 0],
        *values["mean"],
        values["noise_sd"] ** 2,
        *values["coefficients"].T.ravel(),
    ]
    peer = MarkovAutoregression(y, 2, 2).smooth(packed)
    assert result.log_likelihood == pytest.approx(peer.llf, abs=1e-8)
    np.testing.assert_allclose(result.smooth()[2:], peer.smoothed_marginal_probabilities, atol=1e-8)


def test_fixed_parameters_stay_and_do_not_count():
    y = simulators.two_regimes()[0]
    held = {"mean": [4.0, 0.0]}
    em, mle = (fit(zoo.HMM(2), y, method=method, fixed=held, starts=6) for method in ("em", "mle"))
    np.testing.assert_array_equal(em.params["mean"], held["mean"])
    np.testing.assert_allclose(em.params["sd"], mle.params["sd"], atol=1e-4)
    assert mle.aic == pytest.approx(2 * 4 - 2 * mle.log_likelihood)


def test_a_site_of_a_users_model_can_be_fixed():
    def model(y):
        mean, sd = numpyro.sample("mean", dist.Normal(0, 5)), numpyro.sample("sd", dist.HalfNormal(5))
        numpyro.sample("y", dist.Normal(mean, sd), obs=y)

    y = rng(0).normal(size=20)
    result = fit(model, y, method="mle", fixed={"mean": 1.0}, starts=1)
    assert (result.params["mean"], result.params["sd"]) == pytest.approx((1.0, np.sqrt(np.mean((y - 1) ** 2))))


def drifting_level(y):
    drift = numpyro.sample("drift", dist.Normal(0, 0.1))
    one = jnp.eye(1)
    law = LinearGaussian(jnp.zeros(1), one, one, 0.25 * one, one, one, length=y.shape[0], transition_offset=drift[None])
    numpyro.sample("y", law, obs=y[:, None])


def _exact_drift(sequences):
    """The posterior is Gaussian, by generalised least squares."""
    precision, slope = 1 / 0.1**2, 0.0
    for y in sequences:
        time = np.arange(len(y))
        weights = np.linalg.solve(1 + 0.25 * np.minimum.outer(time, time) + np.eye(len(y)), time)
        precision, slope = precision + weights @ time, slope + weights @ y
    return slope / precision, precision**-0.5


@pytest.mark.slow
def test_map_and_svi_are_exact_for_a_gaussian_posterior_with_or_without_minibatches():
    sequences = [simulators.local_level(rng(k), 10 + k) + 0.2 * np.arange(10 + k) for k in range(9)]
    mean, sd = _exact_drift(sequences)
    mode = fit(drifting_level, sequences, method="map", starts=2).summary().loc["drift"]
    assert (mode["mean"], mode["sd"]) == pytest.approx((mean, sd), rel=1e-5)
    for options in ({}, {"batch_size": 2}):
        result = fit(drifting_level, sequences, method="svi", starts=2, draws=2000, **options)
        found = result.summary().loc["drift"]
        assert abs(found["mean"] - mean) < 0.15 * sd and found["sd"] == pytest.approx(sd, rel=0.1)
        assert result.pareto_k < 0.7 and result.problems == []


@pytest.mark.slow
def test_svi_owns_up_to_a_posterior_that_it_cannot_follow():
    def heavy_tails(y):
        centre = numpyro.sample("centre", dist.Cauchy(jnp.zeros(30), 1).to_event(1))
        numpyro.sample("y", dist.Normal(1e-3 * jnp.tanh(centre).sum(), 1), obs=y)

    with pytest.warns(seqppl.FitWarning, match="Pareto k"):
        assert fit(heavy_tails, rng(0).normal(size=5), method="svi", starts=2).pareto_k > 0.7


@pytest.mark.study
def test_em_by_gradient_steps_reaches_a_boundary():
    def model(y):
        initial = numpyro.sample("initial", dist.Dirichlet(np.ones(2)))
        transition = numpyro.sample("transition", dist.Dirichlet(np.ones((2, 2))).to_event(1))
        rate = numpyro.sample("rate", dist.Gamma(2, 0.25).expand([2]).to_event(1))
        numpyro.sample("y", HiddenMarkov(initial, transition, dist.Poisson(rate), length=len(y)), obs=y)

    counts = np.random.default_rng(0).poisson(np.repeat([4, 8, 4, 8, 4], [60, 10, 80, 15, 35]))
    fit = seqppl.fit(model, counts, method="em", starts=2, progress=False)
    start = reference.HiddenMarkovModel(np.ones(2) / 2, np.ones((2, 2)) / 2, reference.PoissonEmission([3, 9]))
    assert not fit.problems and len(fit.trace) < 300
    assert fit.log_likelihood == pytest.approx(reference.baum_welch(start, counts).log_likelihood, abs=1e-5)


def test_models_that_differ_only_in_a_scale_are_compiled_apart():
    def weighted(weight):
        def model(y):
            mean = numpyro.sample("mean", dist.Normal())
            with numpyro.handlers.scale(scale=weight):
                numpyro.sample("y", dist.Normal(mean).expand([2]).to_event(), obs=y)

        return fit(model, np.array([1.0, 2.0]), method="map", starts=1).params["mean"]

    assert [weighted(1.0), weighted(4.0)] == pytest.approx([3 / 3, 12 / 9], abs=1e-5)
