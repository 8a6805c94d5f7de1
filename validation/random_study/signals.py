"""Random cases of a hidden signal: counts behind it, or many columns that share it."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

from seqppl import zoo
from seqppl.reference.factors import factor_log_likelihood

from .case import Case, Layout, Values, one_of, units


class Design(NamedTuple):
    emission: str | None  # None for a factor model
    length: int
    columns: int
    gaps: bool


def draw_design(rng: np.random.Generator) -> Design:
    emission = one_of(rng, None, None, "poisson", "negative_binomial", "binomial")
    return Design(emission, one_of(rng, 80, 150), one_of(rng, 4, 8), rng.random() < 0.5)


def _autoregression(rng: np.random.Generator, length: int, coefficient: float, sd: float) -> np.ndarray:
    x = rng.normal(0, sd, length)
    x[0] /= np.sqrt(1 - coefficient**2)
    for t in range(1, length):
        x[t] += coefficient * x[t - 1]
    return x


def _factor(design: Design, rng: np.random.Generator) -> Case:
    scale, origin = np.transpose([units(rng) for _ in range(design.columns)])
    coefficient = rng.uniform(-0.3, 0.9)
    loadings = scale * rng.uniform(0.5, 1.2, design.columns) * rng.choice([-1, 1], design.columns)
    loadings[0] *= one_of(rng, 1, 0.01)
    truth = {"mean": origin, "loadings": loadings[:, None], "coefficients": np.full((1, 1, 1), coefficient)}
    truth["noise_sd"] = scale * rng.uniform(0.6, 1.2, design.columns)
    y = rng.normal(origin + np.outer(_autoregression(rng, design.length, coefficient, 1), loadings), truth["noise_sd"])
    y = Layout(design.length).gaps(y, rng) if design.gaps else y

    def log_likelihoods(values: Values) -> list[float]:
        return [factor_log_likelihood(y, *(values[name] for name in truth))]

    # The sign of the loadings is the anchor's, which the data chooses.
    covered, traits = ("mean", "coefficients", "noise_sd"), ["gaps"] * design.gaps
    return Case(zoo.DynamicFactor(1), pd.DataFrame(y).add_prefix("y"), truth, log_likelihoods, traits, covered=covered)


def _counts(design: Design, rng: np.random.Generator) -> Case:
    """A stationary signal, whose likelihood a grid gives."""
    truth = {
        "mean": np.array(rng.uniform(-1, 3)),
        "ar": rng.uniform(0.5, 0.9, 1),
        "ar_sd": np.array(rng.uniform(0.3, 0.6)),
    }
    exposure = rng.integers(5, 30, design.length)
    if design.emission != "binomial":
        unit = one_of(rng, 1e-3, 1, 1e5)
        exposure, truth["mean"] = unit * exposure / 15, truth["mean"] - np.log(unit)
    if design.emission == "negative_binomial":
        truth["dispersion"] = np.array(rng.uniform(0.2, 0.5))

    def law(signal: np.ndarray, values: Values, exposure: np.ndarray) -> Any:
        if design.emission == "binomial":
            return stats.binom(exposure, special.expit(signal))
        if design.emission == "poisson":
            return stats.poisson(exposure * np.exp(signal))
        # SciPy loses digits beyond this size, at which the law is Poisson to more than are compared.
        size = min(values["dispersion"] ** -2, 1e9)
        return stats.nbinom(size, size / (size + exposure * np.exp(signal)))

    signal = truth["mean"] + _autoregression(rng, design.length, truth["ar"][0], truth["ar_sd"])
    y = law(signal, truth, exposure).rvs(random_state=rng) * 1.0
    y = Layout(design.length).gaps(y, rng) if design.gaps else y

    def log_likelihoods(values: Values) -> list[float]:
        coefficient, sd = values["ar"][0], values["ar_sd"]
        spread = sd / np.sqrt(1 - coefficient**2)
        grid, step = np.linspace(-9 * spread, 9 * spread, 1001, retstep=True)
        moves, belief = (
            stats.norm.pdf(grid, coefficient * grid[:, None], sd) * step,
            stats.norm.pdf(grid, 0, spread) * step,
        )
        total = 0.0
        for count, at_risk in zip(y, exposure, strict=True):
            belief = belief if np.isnan(count) else belief * law(values["mean"] + grid, values, at_risk).pmf(count)
            total, belief = total + np.log(belief.sum()), belief / belief.sum() @ moves
        return [total]

    model = zoo.Structural(None, ar=1, emission=design.emission, exposure="n")
    table = pd.DataFrame({"y": y, "n": exposure})
    return Case(model, table, truth, log_likelihoods, ["gaps"] * design.gaps, {"column": "y"})


def draw_case(design: Design, rng: np.random.Generator) -> Case:
    return (_counts if design.emission else _factor)(design, rng)
