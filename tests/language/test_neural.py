import itertools
import sys

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from kernels.helpers import assert_close, quick_jit
from scipy import stats

import seqppl
from seqppl import zoo
from seqppl.distributions import NeuralCategorical, NeuralGaussian
from seqppl.kernels.neural import BODIES, Body

STEPS = 150  # past a Transformer's context, and past the chunks in which a network reads


def network(kind, inputs, outputs):
    rng, body = np.random.default_rng(0), Body(kind, 4, 2, context=5)
    return body, *(rng.normal(0, 0.6, shape) for shape in [(inputs, 4), body.size, (outputs, 4), outputs])


@pytest.mark.parametrize("kind", BODIES)
def test_a_later_input_changes_no_earlier_output(kind, float64):
    law, y = NeuralGaussian(*network(kind, 3, 2), length=STEPS), np.random.default_rng(1).normal(size=STEPS)
    scores = quick_jit(law.one_step)
    for changed in (0, 1, 7, 63, 64, 128, STEPS - 4):
        moved = np.flatnonzero(scores(y + 3 * (np.arange(STEPS) == changed)) != scores(y))
        # An output further on moves too, so the network does read its past.
        assert moved[0] == changed and changed + 3 in moved


@pytest.mark.slow
@pytest.mark.parametrize("kind", BODIES)
def test_step_by_step_draws_follow_the_density(kind, float64):
    law, paths = NeuralCategorical(*network(kind, 2, 2), length=4), np.array(list(itertools.product((0, 1), repeat=4)))
    log_probs, draws = quick_jit(lambda: (law.log_prob(paths), law.sample(jax.random.key(0), (20_000,))))()
    assert_close(np.exp(log_probs).sum(), 1)
    counts = (np.asarray(draws)[:, None] == paths).all(-1).sum(0)
    np.testing.assert_array_less(
        np.abs(counts - 20_000 * np.exp(log_probs)), 5 * np.sqrt(20_000 * np.exp(log_probs)) + 1
    )


def test_without_a_readout_it_is_an_autoregression_that_restarts(float64):
    body, embedding, weights, readout, bias = network("rnn", 3, 2)
    y, starts = np.array([0.3, 1.0, np.nan, 2.0, 1.5, -1.0, 0.0]), np.arange(7) == 5
    law = NeuralGaussian(
        body, embedding, weights, 0 * readout, 0 * bias, length=7, persistence=0.6, noise=0.5, starts=starts
    )
    expected = np.where(
        starts | (np.arange(7) == 0), stats.norm.logpdf(y), stats.norm.logpdf(y, 0.6 * np.roll(y, 1), 0.5)
    )
    np.testing.assert_allclose(quick_jit(law.one_step)(y), expected)


def echoes(length):
    """Each symbol is, nine times in ten, the exclusive or of those one and three steps before."""
    rng, bits = np.random.default_rng(0), [0, 1, 1]
    while len(bits) < length:
        bits.append(bits[-1] ^ bits[-3] ^ (rng.random() < 0.1))
    return pd.Series(np.array(["a", "b"])[np.array(bits, int)])


@pytest.mark.slow
def test_a_network_of_symbols_goes_through_the_workflow(tmp_path):
    symbols = echoes(4000)
    models = {"gru": (zoo.NeuralSequence(width=16), None), "bigram": (zoo.Markov(), "mle")}
    fits = {
        name: seqppl.fit(model, symbols[:3000], method=how, progress=False) for name, (model, how) in models.items()
    }
    table, fit = seqppl.compare(fits, data=symbols), fits["gru"]
    assert table.loc["gru", "log_score"] == pytest.approx(-stats.bernoulli.entropy(0.1), abs=0.05)
    assert table.loc["bigram", "log_score"] == pytest.approx(-np.log(2), abs=0.02)
    expected = "ab"[(symbols[2999] == "b") ^ (symbols[2997] == "b")]
    assert fit.forecast(2)["probability"].iloc[0][expected] == pytest.approx(0.9, abs=0.06)
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_series_equal(seqppl.load(tmp_path / "fit.nc").log_score(), fit.log_score())
    figure = fit.plot()
    assert sum(bool(ax.lines or ax.collections or ax.images or ax.patches) for ax in figure.axes) >= 3
    plt.close(figure)


@pytest.mark.slow
def test_a_network_of_values_learns_what_an_autoregression_cannot():
    rng, y = np.random.default_rng(0), [0.0]
    while len(y) < 1500:
        y.append(1 - 1.4 * abs(y[-1]) + 0.1 * rng.normal())
    y = pd.Series(1e4 + 50 * np.array(y))
    fit = seqppl.fit(zoo.NeuralSequence("convolution", width=8, layers=1), y[:1200], progress=False)
    table = seqppl.compare({"network": fit, "ar": seqppl.fit(zoo.AR(1), y[:1200], method="mle")}, data=y)
    assert table.loc["network", "log_score"] == pytest.approx(-stats.norm.entropy(scale=5), abs=0.15)
    assert table.loc["ar", "log_score"] < table.loc["network", "log_score"] - 0.5
    ahead = fit.forecast(2).iloc[0]
    assert ahead["lower"] < 1e4 + 50 - 1.4 * abs(y[1199] - 1e4) < ahead["upper"] < ahead["lower"] + 30


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "equinox", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[neural\]"'):
        zoo.NeuralSequence()


@pytest.mark.parametrize(
    ("settings", "data", "options", "message"),
    [
        ({"body": "lstm"}, None, {}, "body must be one of"),
        ({"body": "transformer", "width": 6}, None, {}, "multiple of its 4 heads"),
        ({}, [], {}, "empty|no "),
        ({}, list("abab"), {}, "Too few observations"),
        ({}, list("ab" * 50), {"method": "nuts"}, "limit is 2,000"),
    ],
)
def test_bad_input_is_named(settings, data, options, message):
    with pytest.raises(ValueError, match=message):
        seqppl.fit(zoo.NeuralSequence(**settings), data, **options)
