"""Stochastic volatility with its latent path among the parameters, which gives NUTS a gradient."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import lax
from scipy.ndimage import uniform_filter1d

from seqppl.data import Sequences
from seqppl.distributions.base import constant
from seqppl.zoo.base import Model, Values
from seqppl.zoo.custom import Custom
from seqppl.zoo.stochastic_volatility import StochasticVolatility


class _OverLatentPath(StochasticVolatility):
    """The same model with the path among its parameters.

    Neither the path nor its shocks suit NUTS: each meets a funnel as the persistence nears 1. So the sampler
    moves scores that would be standard normal if every observation were a Gaussian reading of h[t], with a
    variance of 2, which matches its information. That only changes variables, and the posterior is exact.
    """

    # The joint mode of a path and its parameters is nowhere near the posterior's mass.
    search_width: ClassVar[int] = 0

    def inputs(self, data: Sequences) -> dict[str, Any]:
        squares = ((self.values(data) - self.scales["mean"]) / self.scales["sd"]) ** 2
        local = uniform_filter1d(np.nan_to_num(squares, nan=1), 21) + 0.02
        # One Newton step from a local variance, in logarithms relative to that of all the data.
        readings = np.log(local) + squares / local - 1
        return super().inputs(data) | {"starts": data.starts, "readings": readings}

    def generate(self, y: Any) -> Any:
        at = {name: jnp.broadcast_to(constant(value), len(y)) for name, value in self.draw_parameters().items()}
        starts, readings, centre = (
            self.call_inputs["starts"],
            self.call_inputs["readings"],
            2 * jnp.log(self.scales["sd"]),
        )
        slope = jnp.where(starts, 0, at["persistence"])
        shift = (1 - slope) * (at["level"] - centre)
        variance = at["sd"] ** 2 / jnp.where(starts, 1 - at["persistence"] ** 2, 1)

        def look_back(later: tuple[Any, Any], now: tuple[Any, ...]) -> tuple[Any, Any]:
            """What the readings from t on say of h[t], as a precision and a precision times a mean."""
            slope, shift, variance, reading = now
            precision, pull = later[0] + ~jnp.isnan(reading) / 2, later[1] + jnp.nan_to_num(reading) / 2
            kept = 1 / (1 + variance * precision)
            return (slope**2 * precision * kept, slope * (pull - precision * shift) * kept), (kept, pull)

        _, (kept, pull) = lax.scan(look_back, (jnp.zeros(()),) * 2, (slope, shift, variance, readings), reverse=True)
        scores = numpyro.sample("_scores", dist.Normal().expand((len(y),)).to_event(1).mask(False))
        drive = kept * (shift + variance * pull) + jnp.sqrt(variance * kept) * scores
        _, path = lax.scan(lambda x, now: (now[0] * x + now[1],) * 2, jnp.zeros(()), (kept * slope, drive))
        shocks = path - slope * jnp.roll(path, 1) - shift
        numpyro.factor("path", (jnp.log(kept) - shocks**2 / variance).sum() / 2)
        h = centre + path
        seen = ~jnp.isnan(y)
        law = dist.Normal(at["mean"], jnp.exp(h / 2)).mask(seen)
        return numpyro.sample("y", law, obs=jnp.where(seen, y, self.scales["mean"]))

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        return super().guess(data, rng) | {"_scores": rng.normal(0, 1, len(data.values))}


def over_latent_path(model: Model) -> Model | None:
    """For a model that needs particles: the same model with its path among the parameters, if it has that form."""
    if isinstance(model, Custom) and model.path == "kept":
        return model.variant(path="sampled")
    if not isinstance(model, StochasticVolatility):
        return None
    other = _OverLatentPath.__new__(_OverLatentPath)
    vars(other).update(vars(model))
    return other
