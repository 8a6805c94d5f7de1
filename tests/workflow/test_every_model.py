"""The whole workflow, for every row of the catalogue."""

import pickle

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from saved.whole import assert_same_fit
from workflow.catalogue import rows

import seqppl
from seqppl import zoo
from seqppl.density.padding import padded, shared_length
from seqppl.density.preparation import build_target
from seqppl.density.target import evaluate, locate
from seqppl.kernels.parallel_scan import forced_block
from seqppl.testing import check_model

pytestmark = pytest.mark.filterwarnings("ignore::seqppl.FitWarning")
STEPS = 3
# Enough to bound every r-hat. The other tests are about what the answers mean, not their Monte Carlo error.
DRAWS = 200


@pytest.fixture(scope="module", params=rows())
def row(request):
    return request.param


@pytest.fixture(scope="module")
def fit(row):
    options = {"chains": 2, "warmup": 150, "draws": DRAWS, "starts": 4, "progress": False}
    if not isinstance(row.model, zoo.StochasticVolatility):
        options["target_accept"] = 0.85
    return seqppl.fit(row.model, row.data, **options, **(row.options or {}))


def test_simulation_density_gradient_and_states_agree(row):
    results = check_model(row.model, row.data, **(row.options or {}))["result"]
    assert results["simulation"] == results["paths"] == "passed"


@pytest.mark.study
def test_an_accelerators_batch_gives_the_same_density_and_gradient(fit, float64):
    if not fit.replay.info.exact:
        pytest.skip("this model's likelihood is random")
    target = build_target(fit.model, fit.data)[0]
    points = locate(target, {name: draws[0, :3] for name, draws in fit.estimate.draws.items()})
    in_turn = evaluate(target, points)
    with forced_block(8):
        for expected, found in zip(in_turn, evaluate(target, points), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7)


def test_padding_changes_neither_density_nor_gradient(fit, float64):
    longer = padded(fit.model, fit.data, shared_length(len(fit.data.values) + 1))
    if longer is fit.data or not fit.replay.info.exact:
        pytest.skip("this model is never padded")
    plain, long = (build_target(fit.model, data)[0] for data in (fit.data, longer))
    z = locate(plain, {name: draws[0, :1] for name, draws in fit.estimate.draws.items()})[0]
    for expected, found in zip(evaluate(plain, z), evaluate(long, z), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-8)


def test_parameters_are_labelled_numpy(fit):
    summary = fit.summary()
    assert list(summary) == ["mean", "sd", "2.5%", "97.5%", "ess_bulk", "ess_tail", "r_hat"]
    assert (summary["2.5%"] < summary["97.5%"]).all()
    assert summary["r_hat"].max() < 1.15
    assert (fit.posterior.sizes["chain"], fit.posterior.sizes["draw"]) == (2, DRAWS)
    assert all(type(value) is np.ndarray and value.dtype == np.float64 for value in fit.params.values())
    theirs = az.summary(fit.to_arviz(log_likelihood=False), kind="stats", round_to="none")
    assert set(summary.index) <= set(theirs.index)
    np.testing.assert_allclose(summary[["mean", "sd"]], theirs.loc[summary.index, ["mean", "sd"]], rtol=1e-9)
    np.testing.assert_allclose(
        np.concatenate([fit.params[name].ravel() for name in fit.posterior]), theirs["mean"], atol=1e-12
    )


def test_states_agree_with_each_other(fit):
    filtered, smoothed, paths = fit.filter(), fit.smooth(), fit.sample_states(400)
    assert filtered.index.equals(fit.data.index) and smoothed.index.equals(fit.data.index)
    if fit.has_discrete_states:
        np.testing.assert_allclose(smoothed.sum(axis=1), 1)
        np.testing.assert_allclose(filtered.iloc[-1], smoothed.iloc[-1], atol=1e-9)
        shares = np.stack([(paths == state).mean("draw") for state in smoothed], -1)
        np.testing.assert_allclose(shares, smoothed, atol=0.11)
        assert (fit.viterbi() == smoothed.idxmax(axis=1)).mean() > 0.8
    else:
        mean, sd = (np.reshape(smoothed[name], paths.shape[1:]) for name in ("mean", "sd"))
        assert (np.abs(paths.mean("draw") - mean) <= 0.3 * sd + 1e-8).all()
        assert (np.asarray(smoothed["lower"]) <= np.asarray(smoothed["upper"])).all()


def test_a_forecast_continues_the_labels_and_matches_its_own_draws(row, fit):
    forecast = fit.forecast(STEPS, future=row.future, level=0.8)
    assert len(forecast) == STEPS * len(fit.data.lengths)
    last = fit.data.index.get_level_values(-1)[np.cumsum(fit.data.lengths) - 1]
    step = row.data.index.freq if isinstance(last, pd.DatetimeIndex) else 1
    assert list(forecast.index.get_level_values(-1)) == [end + k * step for end in last for k in range(1, STEPS + 1)]
    draws = fit.sample_forecast(STEPS, 1000, future=row.future, seed=1).values
    if fit.data.symbols:
        shares = np.stack([(draws == symbol).mean(0) for symbol in fit.data.symbols], -1)
        np.testing.assert_allclose(shares, forecast["probability"], atol=0.07)
    else:
        lower, upper = (np.reshape(forecast[name], draws.shape[1:]) for name in ("lower", "upper"))
        assert 0.75 < ((lower <= draws) & (draws <= upper)).mean(0).reshape(len(forecast), -1)[:, 0].mean() < 0.92
    if row.future is not None:
        with pytest.raises(ValueError, match="needs future values"):
            fit.forecast(STEPS)


def test_the_online_filter_agrees_with_the_batch_one(fit):
    length = fit.data.lengths[0]
    first = fit.data.head(length).select(np.arange(sum(min(size, length) for size in fit.data.lengths)) < length)
    if fit.has_stays:
        with pytest.raises(seqppl.UnsupportedQuery, match="Call filter"):
            fit.online(first)
        return
    online = fit.online(first.head(length - 2))
    for t in (length - 2, length - 1):
        covariates = {} if first.covariates is None else first.covariates.iloc[t].to_dict()
        covariates |= {"time": first.index.get_level_values(-1)[t]} if first.clock else {}
        latest = online.update(first.to_pandas().iloc[t], **covariates)
    tolerance = 1e-6 if fit.method == "nuts" else 0.1
    pd.testing.assert_series_equal(latest, fit.filter().iloc[length - 1], atol=tolerance, check_names=False)
    assert online.log_score == pytest.approx(fit.log_score().iloc[length - 1], abs=tolerance)


def test_checks_pass_for_data_like_the_model(fit):
    residuals = np.asarray(fit.residuals())
    assert abs(np.nanmean(residuals)) < 0.35 and 0.7 < np.nanstd(residuals) < 1.3
    assert fit.residual_tests()["p_value"].between(0, 1).all()
    assert fit.simulate(2).shape[:2] == (2, len(fit.data.values))
    assert fit.predictive_check(100)["p_value"].between(0.005, 0.995).mean() > 0.7


def test_loo_is_there_wherever_it_is_valid(fit):
    if fit.method == "pmmh":
        assert "log_likelihood" not in fit.to_arviz()
        with pytest.raises(ValueError, match="LOO would be invalid"):
            seqppl.compare([fit, fit])
        return
    result = az.loo(fit.to_arviz())
    table = seqppl.compare({"a": fit, "b": fit})
    # A point is harder to predict for a fit that has not seen it.
    seen = np.log(
        np.exp(fit.groups(log_likelihood=True)["log_likelihood"].to_dataarray()).mean(("chain", "draw"))
    ).sum()
    assert 0 < seen - table.loc["a", "elpd"] < 2 * len(fit.summary()) + 5
    assert table.loc["a", "elpd"] == pytest.approx(getattr(result, "elpd", None) or result.elpd_loo, abs=0.5)


def test_the_overview_draws_every_panel(row, fit):
    figure = fit.plot()
    assert sum(bool(ax.lines or ax.collections or ax.images or ax.patches) for ax in figure.axes) >= 3
    left_out = [line for line in figure.get_supxlabel().splitlines() if line.startswith("No ")]
    assert all("forecast" in line and row.future is not None for line in left_out)
    plt.close(figure)


def test_a_saved_or_pickled_fit_answers_as_before(row, fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = seqppl.load(tmp_path / "fit.nc", None if isinstance(row.model, zoo.Model) else row.model)
    smoothed, forecast = fit.smooth(), fit.forecast(STEPS, future=row.future)
    for copy in (loaded, pickle.loads(pickle.dumps(fit))):
        assert_same_fit(copy, fit)
        pd.testing.assert_frame_equal(copy.smooth(), smoothed)
        pd.testing.assert_frame_equal(copy.forecast(STEPS, future=row.future), forecast)
    assert set(az.from_netcdf(tmp_path / "fit.nc").posterior.data_vars) == set(fit.params)
