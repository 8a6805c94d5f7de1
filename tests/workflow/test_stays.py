"""The semi-Markov model through `fit`: its own questions, its twin the HMM, EM, and bad settings."""

import numpy as np
import pytest
import simulators
from numpy.testing import assert_allclose
from scipy import stats

import seqppl
from seqppl import zoo

Y = simulators.two_regimes(length=80)[0]


@pytest.mark.slow
def test_known_stays_give_their_law_and_their_shares():
    known = {"mean": [0, 1, 2], "sd": 1, "stay_mean": [9, 6, 3], "stay_size": [2, 0.5, 7]}
    moves = np.array([[0, 0.7, 0.3], [0.4, 0, 0.6], [0.2, 0.8, 0]])
    fit = seqppl.fit(zoo.SemiMarkov(3), Y, fixed=known | {"transition": moves}, progress=False)
    mean, size = np.array(known["stay_mean"]), np.array(known["stay_size"])
    expected = stats.nbinom(size, size / (size + mean)).pmf(np.arange(30)[:, None])
    assert_allclose(fit.stay_lengths()["mean"].unstack(), expected, rtol=1e-9)
    time_spent = np.linalg.matrix_power(moves, 500)[0] * (1 + mean)
    assert_allclose(fit.stationary()["mean"], time_spent / time_spent.sum())
    assert_allclose(fit.dwell_times()["expected"], 1 + mean)
    assert "Length of a stay" in [ax.get_title("left") for ax in fit.plot().axes]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mle", "em"])
def test_geometric_stays_have_the_hmms_maximum(method):
    hmm = seqppl.fit(zoo.HMM(2), Y, method="mle", starts=4, progress=False)
    semi = seqppl.fit(zoo.SemiMarkov(2), Y, method=method, fixed={"stay_size": 1}, starts=2, progress=False)
    assert semi.log_likelihood == pytest.approx(hmm.log_likelihood, abs=1e-5)
    assert_allclose(1 + semi.params["stay_mean"], 1 / (1 - np.diag(hmm.params["transition"])), rtol=5e-3)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"states": 1}, "at least 2"),
        ({"duration": "gamma"}, "duration must be one of"),
        ({"moves": "left_to_right"}, "would lead nowhere"),
        ({"moves": [[1, 1], [0, 1]], "initial": "free"}, "a move to another state"),
        ({"stickiness": 3}, "give stay_mean a prior"),
        ({"transition": "~ x"}, "takes no formula"),
    ],
)
def test_settings_that_cannot_apply_are_refused(settings, words):
    with pytest.raises(ValueError, match=words):
        zoo.SemiMarkov(**{"states": 2} | settings)
