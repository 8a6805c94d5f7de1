"""Chains and Ornstein-Uhlenbeck processes at irregular times, in a random unit of time."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, stats

from seqppl import zoo
from seqppl.reference import multistate_log_likelihood, ornstein_uhlenbeck_log_likelihood

from .case import Case, Values, one_of, units

LENGTH = 200


class Design(NamedTuple):
    kind: str
    gaps: bool


def draw_design(rng: np.random.Generator) -> Design:
    return Design(one_of(rng, "chain", "hidden", "plain", "integrated"), rng.random() < 0.5)


def draw_case(design: Design, rng: np.random.Generator) -> Case:
    unit = one_of(rng, 1.0, 10.0 ** rng.integers(-6, 9))
    times = unit * rng.exponential(size=LENGTH).cumsum()
    blank = (rng.random(LENGTH) < 0.1 * design.gaps) & (np.arange(LENGTH) > 0)
    y, fields = (_chain if design.kind in ("chain", "hidden") else _process)(design.kind, times, blank, unit, rng)
    traits = [f"a gap of about {unit:g}", *["gaps"] * design.gaps]
    return Case(data=pd.DataFrame({"t": times, "y0": y}), traits=traits, options={"time": "t"}, **fields)


def _chain(kind: str, times: np.ndarray, blank: np.ndarray, unit: float, rng: np.random.Generator) -> Any:
    rates = rng.uniform(0.08, 0.3, (2, 2)) * (1 - np.eye(2)) / unit
    path = [rng.integers(2)]
    for gap in np.diff(times):
        path.append(rng.choice(2, p=linalg.expm(gap * (rates - np.diag(rates.sum(1))))[path[-1]]))
    scale, origin = units(rng)
    emission = {"mean": origin + scale * np.array([0, rng.uniform(3, 5)]), "sd": scale * rng.uniform(0.7, 1.2, 2)}
    hidden = kind == "hidden"
    y = np.where(blank, np.nan, rng.normal(emission["mean"][path], emission["sd"][path]) if hidden else path)

    def log_likelihoods(values: Values) -> list[float]:
        evidence = stats.norm.pdf(y[:, None], values["mean"], values["sd"]) if hidden else np.eye(2)[path]
        initial = values["rates"].sum(0) / values["rates"].sum() if hidden else evidence[0]
        return [multistate_log_likelihood(initial, values["rates"], times, np.where(blank[:, None], 1, evidence))]

    model = zoo.ContinuousTimeHMM(2) if hidden else zoo.ContinuousTimeMarkov()
    fields = {"model": model, "truth": {"rates": rates}, "log_likelihoods": log_likelihoods}
    if hidden:
        # The posterior of the path does at least as well as each value does alone.
        alone = stats.norm.pdf(y[:, None], **dict(zip(("loc", "scale"), emission.values(), strict=True)))
        accuracy = np.mean(np.where(blank, 0.5, alone[np.arange(LENGTH), path] / alone.sum(1)))
        fields |= {"truth": {"rates": rates, **emission}, "path": np.array(path), "separating": "mean"}
        fields |= {"best_accuracy": accuracy}
    return y, fields


def _process(kind: str, times: np.ndarray, blank: np.ndarray, unit: float, rng: np.random.Generator) -> Any:
    integrated, (scale, origin) = kind == "integrated", units(rng)
    sd, time_constant, noise = scale / unit**integrated, unit * rng.uniform(2, 8), scale * rng.uniform(0.2, 0.6)
    spans = (times - times[0]) / time_constant
    shape = np.exp(-np.abs(spans[:, None] - spans))
    if integrated:
        decay = np.exp(-spans)
        shape = time_constant**2 * (2 * np.minimum(spans[:, None], spans) - 1 + decay[:, None] + decay - shape)
    y = origin + np.linalg.cholesky(sd**2 * shape + noise**2 * np.eye(LENGTH)) @ rng.normal(size=LENGTH)
    y = np.where(blank, np.nan, y)

    def log_likelihoods(values: Values) -> list[float]:
        parameters = (values[name] for name in ("sd", "time_constant", "observation_sd"))
        return [ornstein_uhlenbeck_log_likelihood(y - values["mean"], times, *parameters, integrated)]

    truth = {"sd": sd, "time_constant": time_constant, "observation_sd": noise} | (
        {} if integrated else {"mean": origin}
    )
    truth = {name: np.array(value) for name, value in truth.items()}
    return y, {"model": zoo.OrnsteinUhlenbeck(integrated), "truth": truth, "log_likelihoods": log_likelihoods}
