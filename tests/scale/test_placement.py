"""Work goes to the CPU unless a GPU is known to win. A second CPU device stands in for the GPU."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from seqppl import zoo
from seqppl.data import as_sequences
from seqppl.density.preparation import build_target
from seqppl.runtime import placement
from seqppl.runtime.placement import Placement

Y = np.random.default_rng(0).normal(size=100_000)
GPU = Placement("gpu", 0)


def program_of(model, length):
    data = as_sequences(Y[:length])
    with placement.on_host():
        return build_target(model.prepared(data), data)[0].program


@pytest.fixture
def with_a_gpu(monkeypatch):
    real, gpu = placement._local_devices, SimpleNamespace(platform="gpu", id=0)
    monkeypatch.setattr(placement, "_local_devices", lambda platform: [gpu] if platform == "gpu" else real(platform))


@pytest.mark.parametrize(
    ("model", "length", "expected"),
    [
        (zoo.HMM(2), 200, None),
        (zoo.HMM(4), 200, None),
        (zoo.HMM(4), 100_000, GPU),
        (zoo.HMM(16), 100_000, None),
        (zoo.HMM(64), 100_000, None),
        (zoo.Structural(), 100_000, None),
        (zoo.SwitchingAR(4, 1), 100_000, None),
    ],
    ids=str,
)
def test_the_gpu_gets_only_the_work_at_which_it_was_seen_to_win(with_a_gpu, model, length, expected):
    assert program_of(model, length).placement == expected


def test_a_query_is_placed_by_its_own_data(with_a_gpu):
    assert program_of(zoo.HMM(4), 100_000).on(as_sequences(Y[:200])).placement is None
    assert program_of(zoo.HMM(4), 200).on(as_sequences(Y)).placement == GPU


def test_work_for_a_device_that_is_not_here_goes_to_the_cpu():
    assert placement.device_for([1.0, Placement("gpu", 99)]) == jax.devices("cpu")[0]


PREFERRED_DEVICE = """
import json, os, jax, numpy as np, seqppl
from seqppl.runtime.executable import Executable
jax.config.update("jax_num_cpu_devices", 2)
preferred = jax.devices()[1]
jax.config.update("jax_default_device", preferred)
used, run = set(), Executable.__call__

def watched(self, *leaves):
    result = run(self, *leaves)
    used.update(leaf.device.id for leaf in jax.tree.leaves(result))
    return result

Executable.__call__ = watched
y, found = np.random.default_rng(0).normal(size=30), []
for devices in (None, [preferred]):
    fit = seqppl.fit(seqppl.zoo.AR(1, "conditional"), y, method="map", starts=1, devices=devices, progress=False)
    in_fit = sorted(used)
    used.clear()
    score = fit.log_score(y[:20]).sum()
    found.append([in_fit, sorted(used), score, len(os.listdir(os.environ["SEQPPL_CACHE"]))])
    used.clear()
print(json.dumps(found))
"""


@pytest.mark.slow
def test_the_device_that_jax_prefers_is_used_only_when_it_is_named(tmp_path):
    environment = os.environ | {"SEQPPL_CACHE": str(tmp_path), "JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", PREFERRED_DEVICE], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    default, named = json.loads(done.stdout)
    assert default[:2] == [[0], [0]] and default[3] > 0
    assert named[:2] == [[1], [1]] and named[2] == pytest.approx(default[2])
