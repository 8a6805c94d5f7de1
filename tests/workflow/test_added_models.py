"""Models that are added by the documented hooks, with no edit elsewhere."""

import re
from dataclasses import dataclass

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import support
from numpy.testing import assert_allclose
from scipy.stats import norm

import seqppl
from seqppl import zoo
from seqppl.distributions import Autoregressive
from seqppl.zoo.emissions import FAMILIES, Family

TRUTH = {"omega": 0.5, "alpha": 0.4}


def arch_sd(previous, omega, alpha):
    return np.sqrt(omega + alpha * previous**2)


@pytest.fixture(scope="module")
def arch():
    """The manual's own ARCH model, from the first two blocks of its page, with a series and its fit."""
    page, names = (support.ROOT / "docs" / "adding-a-model.md").read_text("utf-8"), {"__name__": "__main__"}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)[:2]), names)
    y = np.random.default_rng(0).normal(size=2000)
    for t in range(1, len(y)):
        y[t] *= arch_sd(y[t - 1], **TRUTH)
    y[100] = np.nan
    return names["ARCH"], y, seqppl.fit(names["ARCH"](), y, method="mle", progress=False)


@pytest.mark.slow
@pytest.mark.xdist_group("arch")
def test_arch_recovers_the_truth_and_has_the_plain_likelihood(arch):
    _, y, fit = arch
    summary = fit.summary()
    for name, true in TRUTH.items():
        assert abs(summary["mean"][name] - true) < 3 * summary["sd"][name] < 0.15
    assert fit.log_likelihood == pytest.approx(np.nansum(norm.logpdf(y[1:], 0, arch_sd(y[:-1], **fit.params))))


@pytest.mark.slow
@pytest.mark.xdist_group("arch")
def test_arch_forecasts_simulates_and_is_saved(arch, tmp_path):
    model, y, fit = arch
    omega, alpha = fit.params["omega"], fit.params["alpha"]
    first = arch_sd(y[-1], omega, alpha)
    assert_allclose(fit.forecast(2)["sd"], [first, arch_sd(first, omega, alpha)], rtol=0.1)
    assert float(fit.simulate(20).var()) == pytest.approx(omega / (1 - alpha), rel=0.1)
    fit.save(tmp_path / "arch.nc")
    assert seqppl.load(tmp_path / "arch.nc", model()).params == fit.params


@dataclass(eq=False, repr=False)
class RandomWalk(zoo.Model):
    """y[t] ~ N(y[t-1] + drift, noise_sd)."""

    def generate(self, y):
        drift = self.parameter("drift", dist.Normal(0, self.scales["step"]))
        noise_sd = self.parameter("noise_sd", dist.HalfNormal(2 * self.scales["step"]))
        law = Autoregressive(np.ones(1), drift, noise_sd, length=len(y), start="conditional")
        return numpyro.sample("y", law, obs=y)

    def values(self, data):
        return data.table[:, 0]

    def measure(self, data):
        return {"step": np.nanstd(np.diff(self.values(data)))}

    def parameter_dims(self):
        return {"drift": (), "noise_sd": ()}

    def guess(self, data, rng):
        return {"drift": 0.0, "noise_sd": self.scales["step"] * rng.lognormal()}


@pytest.mark.slow
def test_a_random_walk_has_the_mean_and_the_spread_of_its_steps():
    nile = seqppl.datasets.load("nile")
    steps, found = np.diff(nile["volume"]), seqppl.fit(RandomWalk(), nile, method="mle", progress=False).params
    assert_allclose([found["drift"], found["noise_sd"]], [steps.mean(), steps.std()], rtol=1e-4)


class Geometric(Family):
    names = ("probability",)
    exact = True

    def priors(self):
        return (dist.Uniform(0.0, 1.0),)

    def law(self, probability):
        return dist.Geometric(probability)

    def estimate(self, data):
        return (1 / (1 + data.average(data.y)),)


@pytest.mark.slow
def test_an_added_emission_family_with_one_state_is_the_plain_estimate(monkeypatch):
    monkeypatch.setitem(FAMILIES, "geometric", Geometric)
    y = np.random.default_rng(0).geometric(0.3, 100) - 1
    fit = seqppl.fit(zoo.HMM(1, "geometric"), y, method="mle", starts=1, progress=False)
    assert_allclose(fit.params["probability"], 1 / (1 + y.mean()), rtol=1e-6)
