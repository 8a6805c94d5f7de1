"""Stochastic volatility."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import lax
from numpyro.distributions import constraints, transforms
from scipy.ndimage import uniform_filter1d

from seqppl.arguments import require_whole
from seqppl.data import Sequences, require_observations, require_one_column
from seqppl.distributions import StateSpace, TimeVarying
from seqppl.distributions.base import constant
from seqppl.zoo.base import Dims, Model, Values
from seqppl.zoo.priors.scaling import summarise


@dataclass(eq=False, repr=False)
class StochasticVolatility(Model):
    """y[t] ~ N(mean, exp(h[t] / 2)), where the log variance h is a stationary autoregression:

        h[t] - log_variance = persistence (h[t-1] - log_variance) + N(0, log_variance_sd)

    Args:
        particles: how many answer questions about the states and the future. PMMH tunes its own number.
    """

    particles: int = 500

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("particles", self.particles, minimum=2)

    def _parameters(self) -> dict[str, Any]:
        centre, unit = self.scales["mean"], self.scales["sd"]
        signed = transforms.AffineTransform(-1.0, 2.0, domain=constraints.unit_interval)
        return {
            "mean": self.parameter("mean", dist.Normal(centre, unit), unit),
            "level": self.parameter("log_variance", dist.Normal(2 * jnp.log(unit), 3.0)),
            "persistence": self.parameter("persistence", dist.TransformedDistribution(dist.Beta(20.0, 1.5), signed)),
            "sd": self.parameter("log_variance_sd", dist.HalfNormal(1.0)),
        }

    def generate(self, y: Any) -> Any:
        parameters = self._parameters()
        varying = {name: value.value for name, value in parameters.items() if isinstance(value, TimeVarying)}

        def initial(*now: Any) -> dist.Distribution:
            at = parameters | dict(*now)
            return dist.Normal(at["level"], at["sd"] / jnp.sqrt(1 - at["persistence"] ** 2))

        def transition(h: Any, *now: Any) -> dist.Distribution:
            at = parameters | dict(*now)
            return dist.Normal(at["level"] + at["persistence"] * (h - at["level"]), at["sd"])

        def emission(h: Any, *now: Any) -> dist.Distribution:
            return dist.Normal((parameters | dict(*now))["mean"], jnp.exp(h / 2))

        first = initial if varying else initial()
        law = StateSpace(
            first, transition, emission, length=len(y), particles=self.particles, covariates=varying or None
        )
        return numpyro.sample("y", law, obs=y)

    def over_latent_path(self) -> Model:
        model = _OverLatentPath.__new__(_OverLatentPath)
        vars(model).update(vars(self))
        return model

    def values(self, data: Sequences) -> np.ndarray:
        return data.table[:, 0]

    def check(self, data: Sequences) -> None:
        require_one_column(data, "StochasticVolatility")

    def measure(self, data: Sequences) -> dict[str, Any]:
        require_observations(data, 10, "a volatility that moves")
        return {name: value.reshape(()) for name, value in summarise(data).items()}

    def parameter_dims(self) -> Dims:
        return dict.fromkeys(("mean", "log_variance", "persistence", "log_variance_sd"), ())

    def labels(self, data: Sequences) -> dict[str, Sequence[Any]]:
        return {"state": ["log variance"]}

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        unit = self.scales["sd"]
        return {
            "mean": np.array(self.scales["mean"] + rng.normal(0, 0.1 * unit)),
            "log_variance": np.array(2 * np.log(unit) + rng.normal(-0.3, 0.5)),
            "persistence": np.array(rng.uniform(0.8, 0.98)),
            "log_variance_sd": np.array(rng.uniform(0.1, 0.5)),
        }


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
        at = {name: jnp.broadcast_to(constant(value), len(y)) for name, value in self._parameters().items()}
        starts, readings, centre = self._inputs["starts"], self._inputs["readings"], 2 * jnp.log(self.scales["sd"])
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
        return numpyro.sample(
            "y",
            dist.Normal(at["mean"], jnp.exp(h / 2)).mask(seen),
            obs=jnp.where(seen, y, self.scales["mean"]),
        )

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        return super().guess(data, rng) | {"_scores": rng.normal(0, 1, len(data.values))}
