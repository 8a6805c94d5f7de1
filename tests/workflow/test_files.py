"""Saved fits, and the command."""

import os
import subprocess
import sys

import arviz as az
import h5py
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import simulators
import support
import xarray as xr

import seqppl
from seqppl import reference, zoo
from seqppl.cli import main
from seqppl.distributions import Autoregressive
from seqppl.results.saving.container import FORMAT_VERSION

SAVED = support.ROOT / "tests" / "saved" / "format_1.nc"


def test_a_file_of_format_1_opens_whole():
    fit = seqppl.load(SAVED)
    assert repr(fit.model) == "HMM(states=2, priors={'mean': ...})"
    pd.testing.assert_series_equal(fit.data.to_pandas(), seqppl.datasets.load("gnp")["growth"].iloc[:40])
    draws = fit.posterior.stack(sample=("chain", "draw")).transpose("sample", ...)
    each = [
        reference.forward_backward(
            initial, transition, dist.Normal(mean, sd).log_prob(fit.data.values[:, None])
        ).smoothed
        for initial, transition, mean, sd in zip(
            *(draws[name].values for name in ("initial", "transition", "mean", "sd")), strict=True
        )
    ]
    np.testing.assert_allclose(fit.smooth(), np.mean(each, 0), atol=1e-5)
    assert str(fit.forecast(1).index[0]) == "1961Q2"
    assert fit.model.priors["mean"].scale == 1.5
    assert az.from_netcdf(SAVED).log_likelihood["y"].shape == (2, 10, 40)


def test_a_truncated_foreign_or_newer_file_is_refused(tmp_path):
    path = tmp_path / "fit.nc"
    for content in (SAVED.read_bytes()[:-2000], b"year,flow\n", b""):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved fit, or was cut short"):
            seqppl.load(path)
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with pytest.raises(ValueError, match="not a fit that seqppl saved"):
        seqppl.load(tmp_path / "other.nc")
    newer = tmp_path / "newer.nc"
    newer.write_bytes(SAVED.read_bytes())
    with h5py.File(newer, "r+") as file:
        file["seqppl"].attrs["format_version"] = FORMAT_VERSION + 1
    with pytest.raises(ValueError, match="newer seqppl"):
        seqppl.load(newer)


def test_a_failed_save_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError("disk full")

    path = tmp_path / "fit.nc"
    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="disk full"):
        seqppl.load(SAVED).save(path)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("fit.nc", b"earlier")]


def own_model(noise_sd):
    def model(y):
        slope = numpyro.sample("slope", dist.Uniform(-1, 1))
        numpyro.sample("y", Autoregressive(slope[None], 0, noise_sd, length=len(y)), obs=y)

    return model


def test_a_users_model_must_be_passed_again_and_be_the_same(tmp_path):
    fit = seqppl.fit(
        own_model(1.0),
        simulators.autoregression(np.random.default_rng(0), 40),
        method="mle",
        starts=2,
        progress=False,
    )
    fit.save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="Pass that model too"):
        seqppl.load(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="as it was when fitted"):
        seqppl.load(tmp_path / "fit.nc", own_model(2.0))
    loaded = seqppl.load(tmp_path / "fit.nc", own_model(1.0))
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    assert loaded.aic == fit.aic


def test_the_main_job(capsys):
    assert main(["fit", "hmm", "gnp", "--states", "2"]) == 0
    printed, progress = capsys.readouterr()
    assert "sampling: 100%" in progress and "Warning" not in progress
    summary, regimes = printed.split("Regimes")
    assert "r_hat" in summary and "ess_bulk" in summary
    spells = [line.split() for line in regimes.strip().splitlines()[1:]]
    assert (spells[0][0], spells[-1][1]) == ("1951Q2", "1984Q4")
    low = [(start, end) for start, end, _, state, _ in spells if state == "0"]
    assert all(any(start <= quarter <= end for start, end in low) for quarter in ("1958Q1", "1974Q4", "1982Q1"))


def test_out_holds_every_file_keeps_labels_as_text_and_never_overwrites(tmp_path, capsys):
    states = simulators.chain(np.random.default_rng(0), 60)
    table = pd.DataFrame(
        {
            "who": np.repeat(["=1+1", "b"], 30),
            "day": np.tile(np.arange(30), 2),
            "sky": np.array(["@dry", "wet"])[states],
        }
    )
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "sky.csv", index=False, sep=";")
    out = tmp_path / "out"
    command = [
        "fit",
        "markov",
        str(tmp_path / "sky.csv"),
        "--id",
        "who",
        "--time",
        "day",
        "--method",
        "mle",
        "--forecast",
        "2",
        "--out",
        str(out),
    ]
    assert main(command) == 0
    assert {file.name for file in out.iterdir()} == {
        "summary.csv",
        "states.csv",
        "forecast.csv",
        "plot.png",
        "fit.nc",
    }
    forecast = pd.read_csv(out / "forecast.csv")
    assert list(forecast["who"]) == ["'=1+1"] * 2 + ["b"] * 2 and list(forecast["day"]) == [30, 31] * 2
    counted = reference.count_chain([list(states[:30]), list(states[30:])]).transition
    np.testing.assert_allclose(seqppl.load(out / "fit.nc").params["transition"], counted)
    assert forecast.loc[0, "P(wet)"] == pytest.approx(counted[states[29], 1])

    (out / "summary.csv").write_text("mine")
    capsys.readouterr()
    assert main(command) == 2
    assert "--overwrite" in capsys.readouterr().err and (out / "summary.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("hmm nowhere.csv", "neither a file nor a built-in"),
        ("ar nile --states 2", "--states does not apply"),
        ("hmm nile --column flow", "'volume'"),
        ("hmm gnp --emission poisson", "Counts must be whole"),
        ("hmm gnp --forecast 0", "--forecast must be"),
    ],
)
def test_the_command_says_what_is_wrong(arguments, message, capsys):
    assert main(["fit", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_the_files_are_written_even_if_nobody_reads_the_output(tmp_path):
    command = [sys.executable, "-m", "seqppl", "fit", "ar", "nile", "--method", "mle", "--quiet", "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0 and (tmp_path / "plot.png").exists()


def test_priors_that_a_file_cannot_hold_are_asked_for(tmp_path):
    prior = dist.TransformedDistribution(dist.Gamma(2.0, 1.0), dist.transforms.PowerTransform(0.5))
    model = zoo.AR(1, priors={"noise_sd": prior})
    fit = seqppl.fit(model, simulators.autoregression(np.random.default_rng(0), 40), method="map", progress=False)
    fit.save(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="Pass that model too"):
        seqppl.load(tmp_path / "fit.nc")
    assert seqppl.load(tmp_path / "fit.nc", model).params == fit.params
