"""Compiled programs on disk: found again by another process, and never the wrong one."""

import hashlib
import json
import os
import subprocess
import sys
from collections import OrderedDict

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.experimental import serialize_executable
from numpy.testing import assert_allclose
from scipy import stats

from seqppl.distributions import HiddenMarkov
from seqppl.runtime import cache, memory
from seqppl.runtime.compiling import compiled
from seqppl.runtime.portable import portable, restored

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


def density():
    return compiled(dist.Normal.log_prob)(dist.Normal(2.0, 3.0), 1.0)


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
    expected = density()
    (kept,) = folder.iterdir()
    kept.write_bytes(kept.read_bytes()[:-100])
    assert density() == expected and cache.read(kept)
    for name in (str(kept / "below a file"), ""):
        monkeypatch.setenv("SEQPPL_CACHE", name)
        assert density() == expected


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
    monkeypatch.setattr(cache, "MAX_BYTES", 2.5 * first.stat().st_size)
    (third,) = keep(4)
    assert set(folder.iterdir()) == {first, third, folder / "notes.txt"}


def test_a_portable_tree_has_its_leaves_by_name_and_is_restored():
    assert jax.tree.leaves(portable(dist.StudentT(4.0, 5.0, 6.0)))[-3:] == [4, 5, 6]
    law = HiddenMarkov(np.ones(2) / 2, np.eye(2), dist.Normal(np.arange(2.0)).mask(True), length=3)
    assert jax.tree.structure(restored(portable([law]))) == jax.tree.structure([law])


def test_a_program_under_another_name_or_in_the_form_of_0_2_0_is_not_read(folder):
    density()
    (kept,) = folder.iterdir()
    body = cache.read(kept)
    assert cache.read(kept.rename(kept.with_name(f"0{kept.name}"))) is None
    kept.touch(0o600)
    kept.write_bytes(hashlib.sha256(body).digest() + body)
    assert cache.read(kept) is None


def fail(*arguments):
    raise RuntimeError("This is broken.")


TROUBLES = {
    "loading": lambda patch: patch.setattr(serialize_executable, "deserialize_and_load", fail),
    "running": lambda patch: patch.setattr(serialize_executable, "deserialize_and_load", lambda *_: fail),
    "serialising": lambda patch: patch.delattr(serialize_executable, "serialize"),
    "no serialiser": lambda patch: patch.setitem(sys.modules, serialize_executable.__name__, None),
    "no LAPACK set-up": lambda patch: patch.setitem(sys.modules, "jaxlib.cpu._lapack", None),
    "no validation flag": lambda patch: patch.delattr(dist.distribution, "_VALIDATION_ENABLED"),
    "no description of the machine": lambda patch: patch.setattr(cache, "_machine", fail),
}


@pytest.mark.parametrize("trouble", TROUBLES)
@pytest.mark.parametrize("stored", [True, False])
def test_any_trouble_means_a_fresh_compilation(folder, monkeypatch, trouble, stored):
    if stored:
        density()
    TROUBLES[trouble](monkeypatch)
    assert_allclose(density(), stats.norm.logpdf(1, 2, 3), rtol=1e-6)


def test_what_a_killed_process_left_in_the_cache_is_cleared_away(folder):
    folder.mkdir()
    (folder / f".{'a' * 48}.{'0' * 32}.tmp").write_bytes(b"half")
    density()
    assert len(list(folder.iterdir())) == 1


def test_few_programs_are_kept_however_many_shapes_there_are(monkeypatch):
    monkeypatch.setenv("SEQPPL_CACHE", "")
    monkeypatch.setattr(memory, "_programs", OrderedDict())
    monkeypatch.setattr(memory, "_dropped", 0)
    monkeypatch.setattr(memory, "MAX_PROGRAMS", 3)
    monkeypatch.setattr(memory, "_DROPPED_BETWEEN_SWEEPS", 8)
    traces, inner = [], jax.jit(lambda x: x.sum())
    own = jax.jit(lambda x: traces.append(1) or x)
    total, client = compiled(lambda x: inner(x)), jax.devices()[0].client
    own(1.0)
    before = len(client.live_executables())
    # The last of these brings a sweep.
    for length in range(1, 12):
        assert float(total(np.ones(length))) == length
    assert len(client.live_executables()) <= before + 3
    own(1.0)
    assert len(traces) == 1


EVERY_METHOD = """
import json, warnings, jax, numpy as np, seqppl
from seqppl import zoo
warnings.simplefilter("ignore", seqppl.FitWarning)
compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **details: compilations.append(1) if event.endswith("backend_compile_duration") else None
)
y = np.random.default_rng(0).normal(size=30)
short = {"chains": 1, "warmup": 20, "draws": 20}
special = {
    "nuts": (zoo.AR(1), short | {"target_accept": 0.8}),
    "svi": (zoo.AR(1), {"max_iterations": 100}),
    "em": (zoo.HMM(2), {"max_iterations": 5}),
    "pmmh": (zoo.StochasticVolatility(), short | {"particles": 20, "thinning": 1}),
    "adam": (zoo.NeuralSequence("rnn", width=2), {"max_iterations": 5}),
}
found = {}
# Nothing has called LAPACK yet when the first begins, and it is the method that does.
for method in sorted(seqppl.fitting.METHODS, key=lambda method: method != "svi"):
    model, options = special.get(method, (zoo.AR(1), {}))
    fit = seqppl.fit(model, y, method=method, starts=1, progress=False, **options)
    found[method] = [value.tolist() for value in fit.params.values()]
print(json.dumps([len(compilations), found]))
"""


@pytest.mark.slow
def test_every_method_runs_twice_from_one_cache(folder):
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    runs = []
    for _ in range(2):
        done = subprocess.run([sys.executable, "-c", EVERY_METHOD], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        runs.append(json.loads(done.stdout))
    (compiled_first, first), (compiled_second, second) = runs
    assert first == second and compiled_second < compiled_first / 4
