"""`SwitchingAR` on data with gaps, rounding and outliers."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from numpyro import handlers
from scipy.signal import lfilter

import seqppl
from seqppl import zoo


def regimes(noise_sd=(1.0, 1.0), slope=0.5, length=200):
    rng = np.random.default_rng(0)
    path = np.cumsum(rng.random(length) > 0.93) % 2
    return 8 * path + lfilter([1], [1, -slope], rng.normal(0, np.array(noise_sd)[path])), path


def fit(model, data, method, **options):
    return seqppl.fit(model, data, method=method, progress=False, starts=4, **options)


def test_a_guess_is_finite_for_any_path_and_names_long_gaps():
    y = regimes()[0]
    y[20:40] = np.nan
    for switching in ("mean", ("intercept", "coefficients", "noise_sd")):
        with jax.enable_x64(True):
            model = zoo.SwitchingAR(3, 2, switching).prepared(y)
        for path in (np.zeros(200, int), np.r_[-1, 2, np.ones(198, int)]):
            guess = model.guess_from(path, model.read(y), np.random.default_rng(0))
            assert all(np.isfinite(value).all() for value in guess.values()) and (guess["noise_sd"] > 0).all()
    with jax.enable_x64(True):
        law = handlers.trace(handlers.seed(model, 0)).get_trace(y)["y"]["fn"]
        assert "2 of the 180 values" in law.approximation(y)


@pytest.mark.study
def test_every_other_value_is_enough():
    y, path = regimes(length=400)
    y[1::2] = np.nan
    result = fit(zoo.SwitchingAR(2, 1), y, "mle")
    assert_allclose(result.params["mean"], [0, 8], atol=0.4)
    assert (result.viterbi().to_numpy() == path)[::2].all()
    assert np.isfinite(result.residuals().to_numpy()).sum() == 199
    assert fit(zoo.SwitchingAR(2, 1), y, "em").log_likelihood == pytest.approx(result.log_likelihood, abs=1e-3)


@pytest.mark.study
def test_a_regime_narrower_than_the_rounding_keeps_its_spread():
    y = regimes((0.3, 2.0), slope=0, length=600)[0].round()
    y[5] += 0.001
    result = fit(zoo.SwitchingAR(2, 1, ("mean", "noise_sd")), y, "mle")
    assert_allclose(np.sort(result.params["noise_sd"]), [0.3, 2.0], rtol=0.12)
    assert any("interval of 1" in note for note in result.notes)


@pytest.mark.study
def test_a_collapse_names_its_row():
    y = np.random.default_rng(0).normal(size=80)
    y[37] = 1e4
    with pytest.raises(ValueError, match=r"one row, the value 10000 at .*37"):
        fit(zoo.SwitchingAR(2, 0, ("mean", "noise_sd")), y, "mle", init={"mean": [0, 1e4]})
