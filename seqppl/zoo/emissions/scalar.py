"""Emission families of one number."""

import math
from dataclasses import replace
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints

from seqppl.data import Sequences, refuse_values, require_counts
from seqppl.zoo.base import Dims, Values
from seqppl.zoo.effects import link_for
from seqppl.zoo.emissions.family import Family, Weighted
from seqppl.zoo.scaling import filled, summarise


def require_positive(data: Sequences, family: str) -> None:
    fix = "Correct it, or use the zero_inflated_gamma family if zeros are real."
    refuse_values(data, data.table <= 0, f"The {family} family needs values above 0", "value", fix)


def _require_nonnegative(data: Sequences, family: str) -> None:
    fix = "Correct it, or use a family of real values."
    refuse_values(data, data.table < 0, f"The {family} family needs values from 0", "negative value", fix)


class StudentT(Family):
    names = ("mean", "scale", "df")
    spread = "scale"

    def priors(self) -> tuple[Distribution, ...]:
        return self.location_prior(), self.spread_prior(), dist.Gamma(2.0, 0.1)

    def law(self, mean: Any, scale: Any, df: Any) -> Distribution:
        return dist.StudentT(df, mean, scale)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        return data.mean, data.sd, np.full(self.shape, 8.0)


class Poisson(Family):
    names = ("rate",)
    exact = True
    check = staticmethod(require_counts)

    def priors(self) -> tuple[Distribution, ...]:
        return (self.size_prior(),)

    def law(self, rate: Any) -> Distribution:
        return dist.Poisson(rate)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        return (data.average(data.y),)


class NegativeBinomial(Family):
    names = ("mean", "dispersion")
    check = staticmethod(require_counts)

    def priors(self) -> tuple[Distribution, ...]:
        return self.size_prior(), dist.HalfNormal(1.5)

    def law(self, mean: Any, dispersion: Any) -> Distribution:
        return dist.NegativeBinomial2(mean, dispersion**-2)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        return data.mean, np.sqrt(np.maximum(data.sd**2 - data.mean, 0.1 * data.sd**2)) / data.mean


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

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        return (data.average(data.y),)


class Binomial(Bernoulli):
    def check(self, data: Sequences) -> None:
        require_counts(data)
        at_fault = data.table > np.reshape(self.model.trials_in(data), (-1, 1))
        refuse_values(data, at_fault, "Successes cannot outnumber the trials", "value", "Correct it, or trials=.")

    def parameters(self) -> tuple[Any, ...]:
        return *super().parameters(), self.model.trials_now(self.shape)

    def law(self, probability: Any, trials: Any) -> Distribution:  # type: ignore[override]
        return dist.Binomial(trials, probability)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        trials = np.reshape(data.held["trials"], (-1, *[1] * (data.y.ndim - 1)))
        return (data.average(data.y) / data.average(trials + 0 * data.y),)


class Exponential(Family):
    names: ClassVar[tuple[str, ...]] = ("mean",)
    exact = True

    def check(self, data: Sequences) -> None:
        require_positive(data, "exponential")

    def priors(self) -> tuple[Distribution, ...]:
        return (self.size_prior(),)

    def law(self, mean: Any) -> Distribution:
        return dist.Exponential(1 / mean)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        return (data.average(data.y),)

    def features(self, data: Sequences) -> np.ndarray:
        return np.cbrt(filled(data))


class Gamma(Exponential):
    names: ClassVar[tuple[str, ...]] = ("mean", "sd")
    exact = False
    spread = "sd"

    def check(self, data: Sequences) -> None:
        require_positive(data, "gamma")

    def priors(self) -> tuple[Distribution, ...]:
        return self.size_prior(), self.spread_prior()

    def law(self, mean: Any, sd: Any) -> Distribution:  # type: ignore[override]
        return dist.Gamma((mean / sd) ** 2, mean / sd**2)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        return data.mean, data.sd


class ZeroInflatedGamma(Gamma):
    names = ("mean", "sd", "zero_mass")

    def check(self, data: Sequences) -> None:
        _require_nonnegative(data, "zero_inflated_gamma")

    def priors(self) -> tuple[Distribution, ...]:
        return *super().priors(), dist.Uniform(0.0, 1.0)

    def law(self, mean: Any, sd: Any, zero_mass: Any) -> Distribution:  # type: ignore[override]
        return dist.HurdleGamma(zero_mass, (mean / sd) ** 2, mean / sd**2)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        positive = Weighted(np.where(data.y > 0, data.y, np.nan), data.weights, {})
        return positive.mean, positive.sd, data.average(1 - np.sign(data.y)).clip(0.005, 0.995)


class LogNormal(Family):
    names = ("log_mean", "log_sd")
    exact = True
    spread = "log_sd"

    def check(self, data: Sequences) -> None:
        require_positive(data, "log_normal")

    def measure(self, data: Sequences) -> dict[str, np.ndarray]:
        summarise(data)
        return summarise(replace(data, values=np.log(data.values)))

    def priors(self) -> tuple[Distribution, ...]:
        return self.location_prior(), self.spread_prior()

    def law(self, log_mean: Any, log_sd: Any) -> Distribution:
        return dist.LogNormal(log_mean, log_sd)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        logs = Weighted(
            np.log(data.y), data.weights, {"mean": data.held["log_mean"]} if "log_mean" in data.held else {}
        )
        return logs.mean, logs.sd

    def features(self, data: Sequences) -> np.ndarray:
        return np.log(filled(data))


class VonMises(Family):
    names = ("mean", "concentration")

    def check(self, data: Sequences) -> None:
        fix = "Convert degrees to radians, and wrap them: (angle + pi) % (2 * pi) - pi."
        refuse_values(data, np.abs(data.table) > math.pi, "Angles must lie between -pi and pi", "value", fix)

    def dims(self) -> Dims:
        dims = super().dims()
        return dims | {"_resultant": (*dims["mean"], "plane")}

    def parameters(self) -> tuple[Any, ...]:
        model, prefix = self.model, self.prefix
        if model.given(prefix + "mean") or model.given(prefix + "concentration"):
            mean = model.sample(prefix + "mean", dist.Uniform(-math.pi, math.pi).expand(self.shape))
            concentration = model.sample(prefix + "concentration", dist.HalfCauchy(2.0).expand(self.shape))
        else:
            # As a point in the plane, the mean has no seam at pi for the sampler to be caught on.
            prior = dist.MultivariateStudentT(3.0, jnp.zeros(2), 2 * jnp.eye(2)).expand(self.shape)
            point = model.sample(f"_{prefix}resultant", prior)
            mean = numpyro.deterministic(prefix + "mean", jnp.arctan2(point[..., 1], point[..., 0]))
            concentration = numpyro.deterministic(prefix + "concentration", jnp.hypot(point[..., 0], point[..., 1]))
        return (
            model.varied(prefix + "mean", mean, link_for(constraints.real)),
            model.varied(prefix + "concentration", concentration, link_for(constraints.positive)),
        )

    def law(self, mean: Any, concentration: Any) -> Distribution:
        return dist.VonMises(mean, concentration)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        resultant = data.average(np.cos(data.y)) + 1j * data.average(np.sin(data.y))
        length = np.abs(resultant).clip(0.01, 0.9)
        return np.angle(resultant), length * (2 - length**2) / (1 - length**2)

    def as_sites(self, values: Values) -> Values:
        if not {"mean", "concentration"} <= set(values):
            return {}
        point = values["concentration"] * np.exp(1j * values["mean"])
        return {"_resultant": np.stack([point.real, point.imag], -1)}

    def features(self, data: Sequences) -> np.ndarray:
        return np.hstack([np.cos(filled(data)), np.sin(filled(data))]) / 2
