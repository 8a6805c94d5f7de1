"""Emission families of positive numbers."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution

from seqppl.data import Sequences, refuse_values, require_variation
from seqppl.zoo.base import Values
from seqppl.zoo.emissions.continuous import Continuous
from seqppl.zoo.emissions.family import Family
from seqppl.zoo.emissions.weighted import Weighted
from seqppl.zoo.estimation.tables import filled
from seqppl.zoo.priors.scaling import prior_scales
from seqppl.zoo.priors.spreads import location_prior, spread_prior


def _require_positive(data: Sequences, family: str) -> None:
    fix = "Correct it, or use the zero_inflated_gamma family if zeros are real."
    refuse_values(data, data.table <= 0, f"The {family} family needs values above 0", "value", fix)


class Exponential(Family):
    names = ("mean",)
    exact = True

    def check(self, data: Sequences) -> None:
        _require_positive(data, "exponential")

    def priors(self) -> tuple[Distribution, ...]:
        return (dist.Exponential(1 / self.large),)

    def law(self, mean: Any) -> Distribution:
        return dist.Exponential(1 / mean)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        return (data.average(data.y),)

    def features(self, data: Sequences) -> np.ndarray:
        return np.cbrt(filled(data))


class Gamma(Continuous):
    names: ClassVar[tuple[str, ...]] = ("mean", "sd")
    spread = "sd"

    def check(self, data: Sequences) -> None:
        _require_positive(data, "gamma")

    def priors(self) -> tuple[Distribution, ...]:
        return dist.Exponential(1 / self.large), self.spread_prior(self.scales)

    def law(self, mean: Any, sd: Any) -> Distribution:
        return dist.Gamma((mean / sd) ** 2, mean / sd**2)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        return data.average(data.y), self.usable(data.sd)

    def features(self, data: Sequences) -> np.ndarray:
        return np.cbrt(filled(data))


class ZeroInflatedGamma(Gamma):
    names = ("mean", "sd", "zero_mass")

    def check(self, data: Sequences) -> None:
        fix = "Correct it, or use a family of real values."
        refuse_values(data, data.table < 0, "The zero_inflated_gamma family needs values from 0", "negative value", fix)

    def continuous_part(self, data: Sequences) -> Sequences:
        return replace(data, values=np.where(data.values > 0, data.values, np.nan))

    def require_spread(self, data: Sequences) -> None:
        require_variation(replace(data, values=np.where(np.fmax.reduce(data.values) > 0, data.values, np.nan)))

    def priors(self) -> tuple[Distribution, ...]:
        return *super().priors(), dist.Uniform(0.0, 1.0)

    def law(self, mean: Any, sd: Any, zero_mass: Any) -> Distribution:  # type: ignore[override]
        return dist.HurdleGamma(zero_mass, (mean / sd) ** 2, mean / sd**2)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        # A column of zeros says nothing of the positive values.
        others = np.where(np.fmax.reduce(data.y) > 0, np.nan, self.scales["sd"])
        positive = Weighted(np.where(data.y > 0, data.y, others), data.weights, {}).with_none_empty()
        zeros = data.counts * data.average(1 - np.sign(data.y))
        return *super().estimate(positive), (zeros + 0.5) / (data.counts + 1)


class LogNormal(Continuous):
    names = ("log_mean", "log_sd")
    exact = True
    location = "log_mean"
    spread = "log_sd"

    def check(self, data: Sequences) -> None:
        _require_positive(data, "log_normal")

    def less_offset(self, data: Sequences) -> Sequences:
        return replace(data, values=(data.values.T * np.exp(-self.model.offset(data, self.prefix + "log_mean"))).T)

    def prior_scales(self, data: Sequences) -> dict[str, Any]:
        of_logs = prior_scales(replace(data, values=np.log(data.values)))
        return of_logs | {"resolution": prior_scales(data)["resolution"]}

    def spreads(self, values: Values) -> np.ndarray:
        log_mean, log_sd = (values[self.prefix + name] for name in self.names)
        with np.errstate(over="ignore"):
            return log_sd * np.exp(log_mean + log_sd)

    def priors(self) -> tuple[Distribution, ...]:
        return location_prior(self.scales), spread_prior(self.scales)

    def law(self, log_mean: Any, log_sd: Any) -> Distribution:
        return dist.LogNormal(log_mean, log_sd)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        held = {"mean": data.held["log_mean"]} if "log_mean" in data.held else {}
        logs = Weighted(np.log(data.y), data.weights, held)
        return logs.mean, logs.sd

    def guess(self, data: Weighted) -> Values:
        log_mean, log_sd = self.estimate(data)
        return {"log_mean": log_mean, "log_sd": self.usable(log_sd, np.exp(log_mean))}

    def features(self, data: Sequences) -> np.ndarray:
        return np.log(filled(data))
