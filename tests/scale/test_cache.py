"""Compiled programs on disk: found again by another process, and never the wrong one."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from seqppl.distributions import HiddenMarkov
from seqppl.infer import cache
from seqppl.infer.compiling import compiled
from seqppl.infer.portable import portable, restored

FIT = """
import json, jax, numpy as np, numpyro.distributions as dist, seqppl
prior = dist.StudentT(4.0, 0.7, 0.01)
compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **details: compilations.append(1) if event.endswith("backend_compile_duration") else None
)
y = 1234.5678 + np.random.default_rng(0).normal(size=20)
model = seqppl.zoo.AR(1, start="conditional", priors={"coefficients": prior})
fit = seqppl.fit(model, y, method="map", progress=False)
print(json.dumps([len(compilations), dist.StudentT.gather_pytree_data_fields(), fit.params["coefficients"][0]]))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQPPL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.slow
def test_another_process_compiles_nothing_and_gets_the_same_fit(folder):
    def run(hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": str(hash_seed)}
        done = subprocess.run([sys.executable, "-c", FIT], env=environment, check=True, capture_output=True)
        assert not done.stderr
        return json.loads(done.stdout)

    compilations, orders, estimates = zip(*map(run, (1, 2, 3)), strict=True)
    assert compilations[0] > 0 and compilations[1:] == (0, 0)
    assert len(set(map(tuple, orders))) > 1, "these hash seeds no longer reorder NumPyro's fields"
    assert len(set(estimates)) == 1 and estimates[0] == pytest.approx(0.7, abs=0.01)
    first_value = (1234.5678 + np.random.default_rng(0).normal(size=1)).tobytes()
    assert not any(first_value in path.read_bytes() for path in folder.iterdir())


def log_prob(law, x):
    return law.log_prob(x)


class Shifted(dist.Normal):
    def log_prob(self, value):
        return super().log_prob(value - 1)


def test_only_the_libraries_own_code_is_kept(folder):
    own = compiled(dist.Normal.log_prob)
    assert_allclose(compiled(log_prob)(dist.Normal(2.0, 3.0), 1.0), stats.norm.logpdf(1, 2, 3), rtol=1e-6)
    assert_allclose(own(Shifted(2.0, 3.0), 1.0), stats.norm.logpdf(1, 2, 3), rtol=1e-6)
    assert not folder.exists()
    assert_allclose(own(dist.Normal(2.0, 3.0), 1.0), stats.norm.logpdf(1, 2, 3), rtol=1e-6)
    (kept,) = folder.iterdir()
    assert kept.stat().st_mode & 0o077 == 0


def test_a_damaged_file_is_compiled_again_and_a_bad_folder_is_harmless(folder, monkeypatch):
    def value():
        return compiled(dist.Normal.log_prob)(dist.Normal(2.0, 3.0), 1.0)

    expected = value()
    (kept,) = folder.iterdir()
    kept.write_bytes(kept.read_bytes()[:-100])
    assert value() == expected and cache.read(kept)
    for name in (str(kept / "below a file"), ""):
        monkeypatch.setenv("SEQPPL_CACHE", name)
        assert value() == expected


def test_the_least_used_programs_make_room_and_other_files_stay(folder, monkeypatch):
    def keep(size):
        before = set(folder.glob("*"))
        compiled(dist.Normal.log_prob)(dist.Normal(), np.zeros(size))
        return set(folder.glob("*")) - before

    (first,), (second,) = keep(2), keep(3)
    (folder / "notes.txt").write_text("mine")
    for age, path in enumerate((folder / "notes.txt", first, second)):
        os.utime(path, (age, age))
    assert not keep(2)
    monkeypatch.setattr(cache, "MOST_BYTES", 2.5 * first.stat().st_size)
    (third,) = keep(4)
    assert set(folder.iterdir()) == {first, third, folder / "notes.txt"}


def test_a_portable_tree_has_its_leaves_by_name_and_is_restored():
    assert jax.tree.leaves(portable(dist.StudentT(4.0, 5.0, 6.0)))[-3:] == [4, 5, 6]
    law = HiddenMarkov(np.ones(2) / 2, np.eye(2), dist.Normal(np.arange(2.0)).mask(True), length=3)
    assert jax.tree.structure(restored(portable([law]))) == jax.tree.structure([law])
