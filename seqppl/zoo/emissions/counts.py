"""Emission families of whole numbers."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution

from seqppl.data import Sequences, refuse_values, require_counts
from seqppl.distributions import TimeVarying
from seqppl.zoo.base import Values
from seqppl.zoo.emissions.family import Family
from seqppl.zoo.emissions.weighted import Weighted


def _mean_above_zero(data: Weighted) -> np.ndarray:
    """A state that has seen no event starts as if it had seen half of one."""
    return np.maximum(data.average(data.y), 0.5 / (data.counts + 1))


class Poisson(Family):
    """y ~ Poisson(rate). The prior of each rate is exponential, with mean m + 2s of the data."""

    names = ("rate",)
    exact = True
    check = staticmethod(require_counts)

    def priors(self) -> tuple[Distribution, ...]:
        return (dist.Exponential(1 / self.large),)

    def law(self, rate: Any) -> Distribution:
        return dist.Poisson(rate)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        return (data.average(data.y),)

    def guess(self, data: Weighted) -> Values:
        return {"rate": _mean_above_zero(data)}


class NegativeBinomial(Family):
    """Overdispersed counts, whose variance is mean + (dispersion mean)^2."""

    names = ("mean", "dispersion")
    check = staticmethod(require_counts)

    def priors(self) -> tuple[Distribution, ...]:
        return dist.Exponential(1 / self.large), dist.HalfNormal(1.5)

    def law(self, mean: Any, dispersion: Any) -> Distribution:
        return dist.NegativeBinomial2(mean, dispersion**-2)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        mean = _mean_above_zero(data)
        return mean, np.sqrt(np.maximum(data.sd**2 - mean, 0.1 * mean)) / mean


class Bernoulli(Family):
    names = ("probability",)
    exact = True

    def check(self, data: Sequences) -> None:
        at_fault = (data.table != 0) & (data.table != 1) & ~np.isnan(data.table)
        refuse_values(data, at_fault, "The bernoulli family needs 0 or 1", "value", "Correct it, or use binomial.")

    def priors(self) -> tuple[Distribution, ...]:
        return (dist.Uniform(0.0, 1.0),)

    def law(self, probability: Any) -> Distribution:
        return dist.Bernoulli(probability)

    def mean_trials(self, data: Weighted) -> Any:
        return 1

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        with np.errstate(invalid="ignore"):
            return (data.average(data.y) / self.mean_trials(data),)

    def guess(self, data: Weighted) -> Values:
        return {"probability": (data.counts * data.average(data.y) + 0.5) / (data.counts * self.mean_trials(data) + 1)}


class Binomial(Bernoulli):
    arguments = ("trials",)

    def check(self, data: Sequences) -> None:
        require_counts(data)
        at_fault = data.table > np.reshape(self.model.trials_in(data), (-1, 1))
        refuse_values(data, at_fault, "Successes cannot outnumber the trials", "value", "Correct it, or trials=.")

    def parameters(self) -> tuple[Any, ...]:
        trials = self.model.trials
        if isinstance(trials, str):
            trials = TimeVarying(jnp.reshape(self.model.call_inputs["trials"], (-1, *[1] * len(self.shape))))
        return *super().parameters(), trials

    def law(self, probability: Any, trials: Any) -> Distribution:  # type: ignore[override]
        return dist.Binomial(trials, probability)

    def mean_trials(self, data: Weighted) -> Any:
        return data.average(np.reshape(data.held["trials"], (-1, *[1] * (data.y.ndim - 1))) + 0 * data.y)
