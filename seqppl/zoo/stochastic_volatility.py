"""Stochastic volatility."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from seqppl.zoo.base import Dims
from seqppl.zoo.estimation.volatility import VolatilityEstimation
from seqppl.zoo.formulas.effects import state_space
from seqppl.zoo.priors.supports import signed_beta


@dataclass(eq=False, repr=False)
class StochasticVolatility(VolatilityEstimation):
    """The stochastic volatility (SV) model, a nonlinear state-space model whose log variance h is a stationary AR(1).

        h[t] - log_variance = persistence (h[t-1] - log_variance) + N(0, log_variance_sd)
        y[t] ~ N(mean, exp(h[t] / 2))

    A bootstrap particle filter estimates the likelihood, and the default method is particle marginal
    Metropolis-Hastings (PMMH). `method="nuts"` samples the path of h together with the parameters.

    Args:
        particles: how many answer questions about the states and the future. PMMH tunes its own number.

    Example:
        >>> import seqppl
        >>> from seqppl import zoo
        >>> data = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(zoo.StochasticVolatility(), data, method="prior", progress=False)
        >>> bool(fit.params["persistence"] > 0.7)  # the prior expects volatility to last
        True
    """

    particles: int = 500

    def draw_parameters(self) -> dict[str, Any]:
        m, s = self.scales["mean"], self.scales["sd"]
        return {
            "mean": self.parameter("mean", dist.Normal(m, s), s),
            "level": self.parameter("log_variance", dist.Normal(2 * jnp.log(s), 3.0)),
            "persistence": self.parameter("persistence", signed_beta(20.0, 1.5)),
            "sd": self.parameter("log_variance_sd", dist.HalfNormal(1.0)),
        }

    def generate(self, y: Any) -> Any:
        def initial(at: dict[str, Any]) -> dist.Distribution:
            return dist.Normal(at["level"], at["sd"] / jnp.sqrt(1 - at["persistence"] ** 2))

        def transition(h: Any, at: dict[str, Any]) -> dist.Distribution:
            return dist.Normal(at["level"] + at["persistence"] * (h - at["level"]), at["sd"])

        def emission(h: Any, at: dict[str, Any]) -> dist.Distribution:
            return dist.Normal(at["mean"], jnp.exp(h / 2))

        # Each function is given the parameters `at` its own time step, since a formula may vary them.
        law = state_space(initial, transition, emission, self.draw_parameters(), len(y), self.particles)
        return numpyro.sample("y", law, obs=y)

    def parameter_dims(self) -> Dims:
        return dict.fromkeys(("mean", "log_variance", "persistence", "log_variance_sd"), ())
