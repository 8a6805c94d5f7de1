"""ARIMA, and structural models of several parts. Data and likelihoods both come from their dense covariances."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from seqppl import zoo
from seqppl.reference import dense

from .case import Case, Layout, Values, one_of, units

LENGTH = 140


class Design(NamedTuple):
    kind: str
    gaps: bool


class Kind(NamedTuple):
    model: Any
    ranges: dict[str, Any]  # of the true values, at unit scale
    terms: Callable[[Values, np.ndarray], list[dense.Term]]


def _airline(v: Values, x: np.ndarray) -> list[dense.Term]:
    ma = np.convolve(np.r_[1, v["ma"]], np.r_[1, 0, 0, 0, v["seasonal_ma"]])[1:]
    return [dense.arima(LENGTH, [], ma, v["noise_sd"], (1, 4))]


def _level_and(part: Callable[[Values, np.ndarray], dense.Term]) -> Callable[[Values, np.ndarray], list[dense.Term]]:
    return lambda v, x: [dense.walk(LENGTH, v["level_sd"]), part(v, x), dense.noise(LENGTH, v["observation_sd"])]


_LEVEL = {"level_sd": (0.3, 0.6), "observation_sd": (0.7, 1.2)}
_KINDS = {
    "arima": Kind(
        zoo.ARIMA((1, 1, 1)),
        {"ar": ([0.3], [0.8]), "ma": ([0.2], [0.6]), "noise_sd": (0.5, 2)},
        lambda v, x: [dense.arima(LENGTH, v["ar"], v["ma"], v["noise_sd"], (1,))],
    ),
    "airline": Kind(
        zoo.ARIMA((0, 1, 1), (0, 1, 1, 4)),
        {"ma": ([-0.7], [0.3]), "seasonal_ma": ([-0.8], [-0.2]), "noise_sd": (0.5, 2)},
        _airline,
    ),
    "fractional season": Kind(
        zoo.Structural(seasonal={30.44: 2}),
        _LEVEL | {"seasonal_sd": ([0.05], [0.3])},
        _level_and(lambda v, x: dense.waves(LENGTH, 30.44, [1, 2], v["seasonal_sd"][0])),
    ),
    "cycle": Kind(
        zoo.Structural(cycle=True),
        _LEVEL | {"cycle_sd": (0.8, 1.5), "cycle_period": (6, 16), "cycle_damping": (0.88, 0.96)},
        _level_and(lambda v, x: dense.cycle(LENGTH, v["cycle_sd"], v["cycle_period"], v["cycle_damping"])),
    ),
    "drifting": Kind(
        zoo.Structural(varying="~ x"),
        _LEVEL | {"varying_sd": ([0.1], [0.4])},
        _level_and(lambda v, x: dense.drifting(x, v["varying_sd"][0])),
    ),
}


def draw_design(rng: np.random.Generator) -> Design:
    return Design(one_of(rng, *_KINDS), rng.random() < 0.5)


def draw_case(design: Design, rng: np.random.Generator) -> Case:
    (model, ranges, terms), layout, (scale, origin) = _KINDS[design.kind], Layout(LENGTH), units(rng)
    truth = {name: np.array(rng.uniform(*ends) * scale ** name.endswith("_sd")) for name, ends in ranges.items()}
    x = rng.normal(1, 1, LENGTH)
    basis, cov = dense.total(terms(truth, x))
    y = origin + scale * basis @ rng.normal(size=basis.shape[1]) + np.linalg.cholesky(cov) @ rng.normal(size=LENGTH)
    y = layout.gaps(y, rng) if design.gaps else y

    def log_likelihoods(values: Values) -> list[float]:
        return [dense.Posterior(y - origin, terms(values, x)).log_likelihood()]

    tables = layout.tables(y, x if model.covariates else None)
    return Case(model, truth=truth, log_likelihoods=log_likelihoods, traits=["gaps"] * design.gaps, **tables)
