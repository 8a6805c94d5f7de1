"""One row for each kind of model. Every row goes through the whole workflow."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import simulators

from seqppl import datasets, zoo
from seqppl.distributions import HiddenMarkov, stationary


class Row(NamedTuple):
    model: Any
    data: Any
    options: Any = None
    future: Any = None


def student_regimes(y):
    transition = numpyro.sample("transition", dist.Dirichlet(jnp.ones((2, 2))).to_event(1))
    mean = numpyro.sample("mean", dist.Normal(jnp.zeros(2), 5).to_event(1))
    emission = dist.StudentT(5, mean, 1)
    numpyro.sample("y", HiddenMarkov(stationary(transition), transition, emission, length=len(y)), obs=y)


def dated(values, frequency="MS"):
    index = pd.date_range("2001-01-01", periods=len(values), freq=frequency, name="date")
    return pd.DataFrame(values, index).add_prefix("y")


def with_gaps(table):
    table = table.copy()
    table.iloc[[20, 21], 0] = np.nan
    return table


def rows():
    rng = np.random.default_rng(0)
    levels, states = simulators.two_regimes(length=80)
    tracks = simulators.tracks(rng, 4, 50).drop(columns="truth")
    ahead = pd.DataFrame({"id": np.repeat(tracks["id"].unique(), 3), "water": 0.5})
    x = rng.normal(size=80)
    driven = pd.DataFrame({"y": simulators.autoregression(rng, 80) + 2 * x, "x": x}).rename_axis("t")
    pushed = driven.assign(y=simulators.local_level(rng, 80) + x)
    seasons = simulators.local_level(rng, 60) + np.tile([3.0, 0.0, -1.0, -2.0], 15)
    future = {"x": [0.0, 1.0, -1.0]}
    panel = {
        name: simulators.autoregression(rng, size) + rng.normal()
        for name, size in zip("abc", (50, 20, 30), strict=True)
    }
    counts = np.random.default_rng(1).poisson(np.array([2.0, 12.0])[states])
    stepped = np.random.default_rng(2).poisson(np.repeat([1.0, 12, 70, 12, 1, 12, 70, 12], 10))
    # With one peak in each state, a spare component roams, and short chains agree only by luck.
    two_peaks = np.random.default_rng(5).normal(7 * states + np.random.default_rng(6).choice([-1.5, 1.5], 80), 0.5)
    angles = {"step": "zero_inflated_gamma", "angle": "von_mises"}
    # On a grid with rows left out, so that the times are irregular and a forecast's step is 1.
    kept = np.arange(80) % 9 != 4
    visits = datasets.simulate_visits(40).query("state != 'dead'")
    visits = visits.assign(t=visits.groupby("id").cumcount() * 3 // 2 - visits.groupby("id").cumcount() // 4)

    table = {
        "markov": Row(zoo.Markov(order=2), list(np.array(["dry", "wet"])[states])),
        "ar": Row(zoo.AR(2), with_gaps(dated(simulators.autoregression(rng, 80)))),
        "hmm": Row(zoo.HMM(2), with_gaps(dated(levels, "QE"))),
        "structural": Row(zoo.Structural(seasonal=4), dated(seasons, "QS")),
        "switching": Row(zoo.SwitchingAR(2, 1), dated(levels)),
        "tracks": Row(
            zoo.HMM(2, angles, transition="~ scale(water) + (1 | id)"),
            tracks,
            {"id": "id", "time": "t"},
            ahead,
        ),
        "own": Row(student_regimes, pd.Series(levels).rename_axis("t")),
        "lds": Row(zoo.LDS(2), with_gaps(dated(simulators.rotating(rng, 80)))),
        "lds with lags and controls": Row(zoo.LDS(2, controls="~ x"), driven, None, future),
        "var": Row(zoo.VAR(1), with_gaps(dated(simulators.rotating(rng, 80)))),
        "ar with regressors": Row(zoo.AR(1, "conditional", regressors="~ x"), driven, None, future),
        "pooled ar": Row(zoo.AR(1, formulas={"mean": "~ (1 | id)", "coefficients": "~ (1 | id)"}), panel),
        "trend with regressors": Row(zoo.Structural("linear", regressors="~ x"), pushed, None, future),
        "arima": Row(zoo.ARIMA((1, 0, 1), (0, 1, 1, 4)), with_gaps(dated(seasons, "QS"))),
        "parts": Row(zoo.Structural("damped", {12.5: 1}, cycle=True, varying="~ x"), pushed, None, future),
        "switching noise": Row(zoo.SwitchingAR(2, 1, ("intercept", "coefficients", "noise_sd")), dated(levels)),
        "full covariance": Row(zoo.HMM(2), with_gaps(dated(levels[:, None] + rng.normal(size=(80, 2))))),
        "categorical": Row(zoo.HMM(2, "categorical"), list(np.array(list("abc"))[np.minimum(counts // 4, 2)])),
        "banded counts": Row(zoo.HMM(3, "negative_binomial", moves="banded"), stepped),
        "mixture": Row(zoo.HMM(2, "gaussian_mixture"), two_peaks),
        "drifting counts": Row(
            zoo.Structural(emission="poisson", exposure="n"),
            pd.DataFrame({"y": np.random.default_rng(3).poisson(2 * np.exp(1 + np.sin(np.arange(80) / 9))), "n": 2.0}),
        ),
        "dynamic factor": Row(
            zoo.DynamicFactor(1),
            with_gaps(dated(np.outer(driven["y"], [1, -0.7, 0.5]) + np.random.default_rng(4).normal(0, 1.5, (80, 3)))),
        ),
        "continuous-time chain": Row(zoo.ContinuousTimeMarkov(), visits, {"column": "state", "id": "id", "time": "t"}),
        "continuous-time hmm": Row(zoo.ContinuousTimeHMM(2), pd.Series(levels).rename_axis("t")[kept]),
        "ornstein-uhlenbeck": Row(zoo.OrnsteinUhlenbeck(), (driven["y"] - 2 * x)[kept]),
        "volatility": Row(zoo.StochasticVolatility(particles=200), simulators.volatile(rng, 80)),
        "semi-markov": Row(zoo.SemiMarkov(2), with_gaps(dated(levels))),
        "switching var": Row(zoo.SwitchingVAR(2), dated(simulators.rotating(rng, 80)[:, :2] + 4 * states[:, None])),
    }
    # All rows take too long for every run, so it leaves out those whose kernel another row or table has.
    variants = {"ar with regressors", "trend with regressors", "lds with lags and controls", "switching noise"}
    variants |= {"full covariance", "categorical", "banded counts", "mixture", "pooled ar", "tracks", "var", "arima"}
    variants |= {"parts", "dynamic factor", "drifting counts", "continuous-time chain", "ornstein-uhlenbeck"}
    variants |= {"switching var"}
    suites = {"hmm": []} | dict.fromkeys(variants, (pytest.mark.study,))
    return [
        pytest.param(row, id=name, marks=[pytest.mark.xdist_group(name), *suites.get(name, [pytest.mark.slow])])
        for name, row in table.items()
    ]
