"""Panels shared out over devices and processes give the answer of one device."""

import json
import os
import socket
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scale import sharded_fits
from support import ROOT

import seqppl
from seqppl import zoo
from seqppl.infer.devices import balanced

# Only a hang takes so long.
PATIENCE = 900


def run(scenario, folder, processes=1):
    """What each process of the scenario wrote."""
    environment = {name: value for name, value in os.environ.items() if "_proxy" not in name.lower()}
    paths = [str(Path(seqppl.__file__).parent.parent), str(ROOT / "tests")]
    environment |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(paths)}
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    outputs = [folder / f"{number}.json" for number in range(processes)]
    children = []
    try:
        for number, output in enumerate(outputs):
            cluster = [str(port), str(number)] if processes > 1 else []
            command = [sys.executable, sharded_fits.__file__, scenario, output, *cluster]
            children.append(subprocess.Popen(command, env=environment))
        assert children[0].wait(PATIENCE) == 0
    finally:
        for child in children:
            child.kill()
            child.wait()
    return [json.loads(output.read_text()) for output in outputs]


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    return run("own_models", tmp_path_factory.mktemp("own"))[0]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return run("two_processes", tmp_path_factory.mktemp("pair"), 2)


@pytest.mark.slow
def test_a_penalty_and_a_prior_from_the_data_count_once_over_three_devices(own):
    np.testing.assert_allclose(*own["map"], rtol=1e-6)
    np.testing.assert_allclose(own["last device"], own["map"][1], rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("statistic of y", "centring cannot be shared out"),
        ("parameter for each row", "with_a_path cannot be shared out"),
        ("numpy", "jax.numpy only"),
        ("few sequences", "the data has 2 for 3 devices"),
        ("em", "'mle' reaches the same point"),
        ("batches", "not both"),
    ],
)
def test_what_cannot_be_shared_out_is_refused(own, case, message):
    assert own[case].startswith("ValueError") and message in own[case]


@pytest.mark.study
@pytest.mark.parametrize("scenario", ["zoo_models", "variational"])
def test_three_devices_give_the_answer_of_one(scenario, tmp_path):
    for case, (shared, alone) in run(scenario, tmp_path)[0].items():
        np.testing.assert_allclose(shared, alone, rtol=1e-4, atol=1e-5, err_msg=case)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "mle"])
def test_two_processes_give_the_answer_of_one(pair, method):
    options = sharded_fits.NUTS if method == "nuts" else {"method": "mle", "starts": 2}
    with warnings.catch_warnings(action="ignore", category=seqppl.FitWarning):
        alone = sharded_fits.outcome(zoo.HMM(2), sharded_fits.regimes(), **options)
    assert pair[0][method] == pair[1][method]
    np.testing.assert_allclose(pair[0][method], alone, rtol=1e-5)


@pytest.mark.slow
def test_processes_given_different_fits_both_refuse(pair):
    assert all("were given different fits" in results["other seed"] for results in pair)


@pytest.mark.slow
def test_a_process_that_dies_gives_the_other_an_error(pair):
    assert pair[0]["death"].startswith("ConnectionError: Another process")


@pytest.mark.parametrize("devices", [2, "gpu", [], [0, 1], "twice"])
def test_devices_must_be_devices(devices):
    with pytest.raises(ValueError, match="devices must be"):
        seqppl.fit(zoo.AR(1), sharded_fits.series(), devices=jax.devices() * 2 if devices == "twice" else devices)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(1, 500), min_size=4, max_size=40), st.integers(2, 4))
def test_no_device_is_ahead_by_more_than_its_shortest_sequence(lengths, count):
    device_of = balanced(lengths, count)
    rows = np.bincount(device_of, lengths, count)
    assert rows.min() > 0
    assert rows.max() - rows.min() <= np.array(lengths)[device_of == rows.argmax()].min()
