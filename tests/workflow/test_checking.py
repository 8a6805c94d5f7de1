"""`seqppl.testing` catches planted errors, and lets right models through."""

import itertools

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

from seqppl.distributions import Autoregressive, HiddenMarkov, TimeVarying
from seqppl.testing import ModelCheckError, calibrate, check_model, ranks

Y = np.random.default_rng(0).normal(size=30)
STICKY = np.array([[0.9, 0.1], [0.1, 0.9]])


class SamplesTooWide(dist.Normal):
    def sample(self, key, sample_shape=()):
        return self.loc + 2 * (super().sample(key, sample_shape) - self.loc)


def regimes(y, family=dist.Normal, spoil=lambda sd: sd, shift=0.0):
    sd = spoil(numpyro.sample("sd", dist.LogNormal(0, 0.3)))
    emission = family(jnp.array([-1.0, 1.0]) + jnp.asarray(shift)[..., None], sd)
    emission = TimeVarying(emission) if jnp.ndim(shift) else emission
    numpyro.sample("y", HiddenMarkov(jnp.ones(2) / 2, STICKY, emission, length=len(y)), obs=y)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "check"),
    [
        (
            lambda y: regimes(y, SamplesTooWide, lambda sd: (sd + jax.lax.stop_gradient(sd)) / 2),
            {"gradient", "residuals"},
        ),
        (lambda y: regimes(y, shift=0.5 * y), {"timing"}),
    ],
)
def test_check_model_names_a_planted_error(model, check):
    with pytest.raises(ModelCheckError) as caught:
        check_model(model, Y)
    results = caught.value.report["result"]
    assert check <= set(results.index[results == "failed"]) and results["filter"] == "passed"


@pytest.mark.slow
def test_check_model_takes_covariates():
    report = check_model(lambda y, x: regimes(y, shift=x), pd.DataFrame({"y": Y, "x": Y[::-1]}), covariates="x")
    assert (report["result"] == "passed").all()


@pytest.mark.parametrize(("weight", "passes"), [(1.0, True), (4.0, False)])
@pytest.mark.study
def test_calibration_rejects_a_likelihood_counted_too_often(weight, passes, tmp_path):
    def model(y):
        mean = numpyro.sample("mean", dist.Normal())
        with numpyro.handlers.scale(scale=weight):
            numpyro.sample("y", Autoregressive(jnp.zeros(1), mean, 1.0, length=len(y), start="conditional"), obs=y)

    options = {"chains": 1, "warmup": 30, "draws": 200, "starts": 1, "ranked": 39, "progress": False}
    options |= {"target_accept": 0.8, "store": tmp_path / "ranks.jsonl"}
    first = calibrate(model, Y[:10], replications=5, **options)
    result = calibrate(model, Y[:10], replications=100, **options)
    assert result.passed == passes and result.ranks[:5].equals(first.ranks)
    assert result.summary().loc["mean", "coverage_90%"] == pytest.approx(0.9 if passes else 0.59, abs=0.13)
    figure = result.plot()
    assert ("rejected" in figure.axes[0].get_title()) != passes
    plt.close(figure)
    with pytest.raises(ValueError, match="seed"):
        calibrate(model, Y[:10], seed=1, **options)


def test_the_test_of_uniformity_is_exact():
    every = [np.array(each) for each in itertools.product(range(4), repeat=4)]
    p_values = np.array([ranks.p_value(each, 3) for each in every])
    # An exact p-value is the chance of one at most as large.
    np.testing.assert_allclose(p_values, (p_values <= p_values[:, None] + 1e-12).mean(1))
    low, high = ranks.band(4, 3, 0.1)
    counts = np.array([ranks.cumulative_counts(each, 3) for each in every])
    assert 0 < ((counts < low) | (counts > high)).any(1).mean() <= 0.1
    np.testing.assert_allclose(ranks.holm(np.array([0.04, 0.01, 0.03])), [0.06, 0.03, 0.06])
