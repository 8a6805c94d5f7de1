"""A run of NUTS that is stopped and resumed gives the draws of one that never was."""

import shutil
import signal
import subprocess
import sys

import numpy as np
import numpyro.distributions as dist
import pytest
import support
import xarray as xr

import seqppl
from seqppl import zoo
from seqppl.infer.mcmc import chain, checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::seqppl.FitWarning")
Y = np.random.default_rng(0).normal(size=40)
MODEL = zoo.AR(1, start="conditional")
OPTIONS = {"chains": 3, "warmup": 160, "draws": 60, "progress": False}

KILLED = """
import os, signal, sys, threading, numpy as np, seqppl
from seqppl.infer.mcmc import checkpoint
checkpoint.MIN_INTERVAL = checkpoint._PATIENCE = 0
put, lock = checkpoint.Checkpoint.put, threading.Lock()
def put_and_die(self, name, record):
    # Chains finish in any order, so the first that has draws is the last to be kept.
    with lock:
        put(self, name, record)
        if name.startswith("thinning1-chain"):
            os.kill(os.getpid(), signal.SIGKILL)
checkpoint.Checkpoint.put = put_and_die
y = np.random.default_rng(0).normal(size=40)
seqppl.fit(seqppl.zoo.AR(1, start="conditional"), y, chains=3, warmup=160, draws=60, checkpoint=sys.argv[1])
"""


def assert_same_draws(first, second):
    for group in ("posterior", "sample_stats"):
        xr.testing.assert_identical(*(fit.groups(log_likelihood=False)[group] for fit in (first, second)))


@pytest.fixture
def transitions(monkeypatch):
    """How many transitions each leg of a chain had left to make."""
    left, run = [], chain.Leg.run

    def counted(leg, program, total, *rest):
        left.append(max(total - leg.done, 0))
        return run(leg, program, total, *rest)

    monkeypatch.setattr(chain.Leg, "run", counted)
    return left


@pytest.mark.optimised
def test_a_killed_process_is_resumed(tmp_path, transitions):
    path = tmp_path / "run.npz"
    assert subprocess.run([sys.executable, "-c", KILLED, path], capture_output=True).returncode == -signal.SIGKILL
    resumed = seqppl.fit(MODEL, Y, checkpoint=path, **OPTIONS)
    assert 0 < sum(transitions) < 3 * 60
    assert_same_draws(resumed, seqppl.fit(MODEL, Y, **OPTIONS))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_checkpoint_of_each_format_is_resumed_with_its_draws(tmp_path, transitions, version):
    path = shutil.copy(support.ROOT / "tests" / "saved" / f"checkpoint_{version}.npz", tmp_path)
    with np.load(path) as stored:
        finished = stored["thinning1-chain0/rows"]
    fit = seqppl.fit(MODEL, Y, checkpoint=path, **OPTIONS)
    assert min(transitions[-3:]) == 0 < sorted(transitions[-3:])[1] <= 60
    assert fit.diagnostics["thinning"] == 1
    stats = fit.groups(log_likelihood=False)["sample_stats"]
    np.testing.assert_array_equal(stats["energy"][0], finished[:, 7])
    # From format 3 the stored density is that of the bent coordinates.
    if version < 3:
        np.testing.assert_array_equal(stats["lp"][0], finished[:, 6])


@pytest.mark.parametrize("careful", [False, True], ids=["one run", "again with more care"])
def test_a_run_interrupted_again_and_again(tmp_path, monkeypatch, transitions, careful):
    monkeypatch.setattr(seqppl.results.diagnostics, "more_care_would_help", lambda *_: careful)
    whole, put, calls = seqppl.fit(MODEL, Y, **OPTIONS), checkpoint.Checkpoint.put, []
    assert whole.diagnostics["thinning"] == (8 if careful else 1)

    def interrupt_some(self, *arguments):
        put(self, *arguments)
        calls.append(1)
        if len(calls) % 7 == 0:
            raise InterruptedError

    monkeypatch.setattr(checkpoint.Checkpoint, "put", interrupt_some)
    fits, attempts = [], 0
    while len(fits) < 2:
        attempts += 1
        transitions.clear()
        try:
            fits.append(seqppl.fit(MODEL, Y, checkpoint=tmp_path / "run.npz", **OPTIONS))
        except InterruptedError:
            assert attempts < 100
    assert attempts > 3 and not any(transitions)
    for fit in fits:
        assert_same_draws(fit, whole)


def test_a_file_of_another_fit_or_another_kind_is_refused_and_kept(tmp_path):
    path, notes = tmp_path / "run.npz", tmp_path / "notes.txt"
    seqppl.fit(MODEL, Y, checkpoint=path, **OPTIONS)
    notes.write_text("mine")
    np.savez(tmp_path / "other.npz", x=Y)
    (tmp_path / "cut.npz").write_bytes(path.read_bytes()[:-200])
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    other_prior = zoo.AR(1, start="conditional", priors={"coefficients": dist.Normal(0.5, 0.1)})
    for model, y, changes, message in [
        (MODEL, Y, {"seed": 1}, "differs in seed"),
        (MODEL, Y, {"draws": 61}, "differs in draws"),
        (MODEL, Y + np.eye(40)[5], {}, "another density"),
        (other_prior, Y, {}, "another density"),
        *((MODEL, Y, {"checkpoint": file}, "not a checkpoint") for file in (*before.keys() - {path}, tmp_path)),
    ]:
        with pytest.raises(ValueError, match=message):
            seqppl.fit(model, y, **OPTIONS | {"checkpoint": path} | changes)
    assert before == {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(FileNotFoundError, match="does not exist"):
        seqppl.fit(MODEL, Y, checkpoint=tmp_path / "absent" / "run.npz")
