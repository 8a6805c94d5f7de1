"""Files that earlier releases wrote still open. They are never written again."""

import shutil

import h5py
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import support
import xarray as xr
from saved.whole import assert_same
from scipy import stats

import seqppl
from seqppl import reference, zoo
from seqppl.distributions import Autoregressive
from seqppl.results.saving import container

SAVED = support.ROOT / "tests" / "saved"


def test_a_file_of_format_3_opens_whole():
    fit = seqppl.load(SAVED / "format_3.nc")
    values, covariates = fit.params, fit.data.covariates
    assert not fit.problems and fit.model.priors["noise_sd"].base_dist.scale == 0.5
    assert list(covariates["g"].cat.categories) == ["b", "a"]
    y, design = fit.data.values, np.c_[covariates["x"] - covariates["x"].mean(), covariates["g"] == "a"]
    mean = values["intercept"] + design[1:] @ values["intercept_effect"] + values["coefficients"] * y[:-1]
    expected = stats.norm.logpdf(y[1:], mean, values["noise_sd"]).sum()
    assert fit.log_likelihood == pytest.approx(expected) == fit.log_score().sum()
    ahead = fit.forecast(2, future=pd.DataFrame({"x": [0, 0], "g": ["a", "b"]}))
    assert list(ahead.index.strftime("%F")) == ["2024-12-24", "2024-12-27"]


def opened(name, folder, model=None):
    """A fit of 0.2.0, once it has been seen to have the file's draws and to survive being saved again."""
    path = SAVED / "0.2.0" / f"{name}.nc"
    fit = seqppl.load(path, model)
    with xr.open_dataset(path, group="posterior", engine="h5netcdf") as stored:
        xr.testing.assert_equal(fit.posterior, stored)
    fit.save(folder / "again.nc")
    again = seqppl.load(folder / "again.nc", model)
    for part in ("data", "estimate", "problems", "title"):
        assert_same(getattr(again, part), getattr(fit, part))
    return fit


def advice(fit):
    return [problem for problem in fit.problems if "should be fitted again" in problem]


def student_t_log_likelihood(fit):
    values = fit.params
    df, mean, scale = (values[name].reshape(2, -1) for name in ("df", "mean", "scale"))
    emission = stats.t.logpdf(fit.data.table[:, None], df, mean, scale).sum(-1)
    return reference.forward_backward(values["initial"], values["transition"], emission).log_likelihood


@pytest.mark.slow
def test_student_t_columns_stay_independent(tmp_path):
    fit = opened("student_t_columns", tmp_path)
    assert fit.model.covariance == "diagonal" and not advice(fit)
    assert fit.log_score().sum() == pytest.approx(student_t_log_likelihood(fit)) == fit.log_likelihood
    assert seqppl.load(SAVED / "0.2.0" / "student_t_columns.nc", zoo.HMM(2, "student_t")).model.covariance == "diagonal"


@pytest.mark.slow
def test_a_likelihood_that_had_lost_its_digits_is_not_taken_for_damage(tmp_path):
    fit = opened("student_t_gnp", tmp_path)
    assert len(advice(fit)) == 1 and fit.log_score().sum() == pytest.approx(student_t_log_likelihood(fit))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "advised"), [("spline", 0), ("decimal", 0), ("ar_calendar", 0), ("lds_given", 1)])
def test_a_model_that_can_be_expressed_gives_the_likelihood_that_it_gave(name, advised, tmp_path):
    fit = opened(name, tmp_path)
    assert fit.log_score().sum() == pytest.approx(fit.log_likelihood) and len(advice(fit)) == advised
    if name == "ar_calendar":
        assert fit.forecast(1).index[0] == pd.Timestamp("2023-05-15")


@pytest.mark.slow
def test_a_switching_autoregression_with_gaps_answers_in_todays_model(tmp_path):
    fit = opened("switching_gaps", tmp_path)
    assert len(advice(fit)) == 1 and fit.log_score().count() == 40 - 2 - 1


@pytest.mark.slow
def test_rounded_data_is_scored_by_its_density_as_it_was(tmp_path):
    fit = opened("switching_rounded", tmp_path)
    assert "rounding" in zoo.SwitchingAR(2, 1).prepared(fit.data).scales
    assert "rounding" not in fit.model.scales and not advice(fit)


def own_slip(y):
    slope = numpyro.sample("slope", dist.Normal(0, 1))
    numpyro.sample("y", Autoregressive(jnp.zeros(1), slope * np.ones(len(y)), 1.0, length=len(y)), obs=y)


@pytest.mark.parametrize(("name", "model"), [("subscript", None), ("ar_bad_prior", None), ("own_slip", own_slip)])
def test_a_model_that_is_now_refused_keeps_its_draws_and_data(name, model, tmp_path):
    fit = opened(name, tmp_path, model)
    assert advice(fit)[0] in repr(fit) and len(fit.data.values) == 40 and fit.summary()["sd"].gt(0).all()
    with pytest.raises(ValueError, match="should be fitted again"):
        fit.forecast(1)


def test_an_outdated_fit_reports_the_draws_as_the_file_shows_them(tmp_path):
    """A file shows angles unwrapped, and keeps the sampler's own values beside them."""
    saved = container.read(SAVED / "0.2.0" / "subscript.nc")
    shown = saved.groups["posterior"]["noise_sd"].values
    saved.description["estimate"]["draws"]["noise_sd"] = shown - 2 * np.pi
    container.write(tmp_path / "fit.nc", saved.kind, saved.description | {"outdated": True}, saved.groups)
    assert seqppl.load(tmp_path / "fit.nc").summary().loc["noise_sd", "mean"] == pytest.approx(shown.mean())


@pytest.mark.slow
@pytest.mark.parametrize(("name", "parameter"), [("student_t_columns", "scale"), ("spline", "noise_sd")])
def test_damage_to_an_old_file_is_not_taken_for_a_change_of_model(name, parameter, tmp_path):
    shutil.copy(SAVED / "0.2.0" / f"{name}.nc", path := tmp_path / "fit.nc")
    with h5py.File(path, "r+") as file:
        file["posterior"][parameter][0] *= 2
    with pytest.raises(ValueError, match="is damaged"):
        seqppl.load(path)


def test_an_old_file_still_refuses_another_model():
    for name, model in (("own_slip", zoo.AR(1)), ("switching_gaps", zoo.SwitchingAR(3, 1))):
        with pytest.raises(ValueError, match="as it was when fitted"):
            seqppl.load(SAVED / "0.2.0" / f"{name}.nc", model)
