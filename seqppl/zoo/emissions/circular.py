"""Emissions of angles."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints

from seqppl.data import Sequences, refuse_values
from seqppl.zoo.base import Dims, Values
from seqppl.zoo.emissions.continuous import Continuous
from seqppl.zoo.emissions.weighted import Weighted
from seqppl.zoo.estimation.tables import filled
from seqppl.zoo.formulas.effects import link_for, with_effects
from seqppl.zoo.priors.sites import sample_site


class VonMises(Continuous):
    names = ("mean", "concentration")
    location = "mean"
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
            # Any real number is an angle, so a user's prior or value need not lie between -pi and pi.
            mean = sample_site(
                model, prefix + "mean", dist.Uniform(-math.pi, math.pi).expand(self.shape), constraints.real
            )
            concentration = sample_site(model, prefix + "concentration", dist.HalfCauchy(2.0).expand(self.shape))
        else:
            # As a point in the plane, the mean has no seam at pi for the sampler to be caught on.
            prior = dist.MultivariateStudentT(3.0, jnp.zeros(2), 2 * jnp.eye(2), validate_args=False).expand(self.shape)
            point = model.parameter(f"_{prefix}resultant", prior, effects=False)
            mean = numpyro.deterministic(prefix + "mean", jnp.arctan2(point[..., 1], point[..., 0]))
            concentration = numpyro.deterministic(prefix + "concentration", jnp.hypot(point[..., 0], point[..., 1]))
        mean = with_effects(model, prefix + "mean", mean, link_for(constraints.real))
        return mean, with_effects(model, prefix + "concentration", concentration, link_for(constraints.positive))

    def law(self, mean: Any, concentration: Any) -> Distribution:
        return dist.VonMises(mean, concentration)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        resultant = data.average(np.cos(data.y)) + 1j * data.average(np.sin(data.y))
        # The chord to a mean direction of this length is the spread of a narrow state, and stays short for a wide one.
        chord = self.usable(np.sqrt(2 * (1 - np.abs(resultant)).clip(0))).clip(max=1.4)
        length = 1 - chord**2 / 2
        return np.angle(resultant), length * (2 - length**2) / (chord**2 / 2 * (1 + length))

    def without_offsets(self, guessed: Values) -> Values:
        """The mean and the concentration share one prior, which an offset of the concentration does not move."""
        return guessed

    def as_sites(self, values: Values) -> Values:
        if not {"mean", "concentration"} <= set(values):
            return {}
        point = values["concentration"] * np.exp(1j * values["mean"])
        return {"_resultant": np.stack([point.real, point.imag], -1)}

    def features(self, data: Sequences) -> np.ndarray:
        return np.hstack([np.cos(filled(data)), np.sin(filled(data))]) / 2


def angle_parameters(model: Any) -> tuple[str, ...]:
    """The parameters of any model that live on a circle."""
    families = getattr(model, "emission_families", ())
    return tuple(f"{family.prefix}mean" for family in families if isinstance(family, VonMises))


def angle_columns(model: Any, data: Sequences) -> tuple[str, ...]:
    """The columns that it models as angles."""
    parts = model.by_family(data) if angle_parameters(model) else ()
    return tuple(name for family, part in parts if isinstance(family, VonMises) for name in part.columns)
