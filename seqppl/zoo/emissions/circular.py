"""Emissions of angles."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints

from seqppl.data import Sequences, refuse_values
from seqppl.zoo.base import Dims, Model, Values
from seqppl.zoo.emissions.continuous import Continuous
from seqppl.zoo.emissions.weighted import Weighted
from seqppl.zoo.formulas.effects import link_for
from seqppl.zoo.priors.scaling import filled


class VonMises(Continuous):
    names = ("mean", "concentration")
    spread = "concentration"

    def spreads(self, values: Values) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.minimum(values[self.prefix + "concentration"] ** -0.5, math.pi)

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
        # The chord to a mean direction of this length is the spread of a narrow state, and stays short for a wide one.
        chord = self.usable(np.sqrt(2 * (1 - np.abs(resultant)).clip(0))).clip(max=1.4)
        length = 1 - chord**2 / 2
        return np.angle(resultant), length * (2 - length**2) / (chord**2 / 2 * (1 + length))

    def as_sites(self, values: Values) -> Values:
        if not {"mean", "concentration"} <= set(values):
            return {}
        point = values["concentration"] * np.exp(1j * values["mean"])
        return {"_resultant": np.stack([point.real, point.imag], -1)}

    def features(self, data: Sequences) -> np.ndarray:
        return np.hstack([np.cos(filled(data)), np.sin(filled(data))]) / 2


def angle_parameters(model: Model) -> tuple[str, ...]:
    return model.angles


def angle_columns(model: Model, data: Sequences) -> tuple[str, ...]:
    return model.angle_columns(data)
