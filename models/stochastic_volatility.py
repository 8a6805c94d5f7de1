"""Stochastic volatility: the logarithm of the variance wanders, so calm and stormy spells alternate.

    h[0] ~ Normal(level, sd / sqrt(1 - persistence^2))
    h[t] ~ Normal(level + persistence (h[t-1] - level), sd)
    y[t] ~ Normal(0, exp(h[t] / 2))

The state is continuous and enters the variance, so neither the forward algorithm nor the Kalman filter
applies, and a particle filter estimates the likelihood. Run this file to see when US growth was volatile.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan

import seqppl
from seqppl.distributions import StateSpace


def parameters() -> tuple[jnp.ndarray, jnp.ndarray, jnp.ndarray]:
    level = numpyro.sample("level", dist.Normal(0, 1))
    persistence = numpyro.sample("persistence", dist.Beta(20, 2))
    sd = numpyro.sample("sd", dist.Gamma(3, 12))
    return level, persistence, sd


def story(y: np.ndarray) -> None:
    """One random choice for each state and each observation. This is what is fitted."""
    level, persistence, sd = parameters()

    def step(previous: jnp.ndarray, value: jnp.ndarray) -> tuple[jnp.ndarray, None]:
        h = numpyro.sample("h", dist.Normal(level + persistence * (previous - level), sd))
        numpyro.sample("y", dist.Normal(0, jnp.exp(h / 2)), obs=value)
        return h, None

    # The log variance is in equilibrium just before the first value, and so at that value too.
    scan(step, numpyro.sample("before", dist.Normal(level, sd / jnp.sqrt(1 - persistence**2))), y)


def model(y: np.ndarray) -> None:
    """What method="pmmh" makes of the story: its three laws, with the states integrated out by particles."""
    level, persistence, sd = parameters()
    system = StateSpace(
        initial=dist.Normal(level, sd / jnp.sqrt(1 - persistence**2)),
        transition=lambda h: dist.Normal(level + persistence * (h - level), sd),
        emission=lambda h: dist.Normal(0, jnp.exp(h / 2)),
        length=len(y),
    )
    numpyro.sample("y", system, obs=y)


def main() -> None:
    growth = seqppl.datasets.load("gnp")["growth"]
    fit = seqppl.fit(story, growth - growth.mean(), method="pmmh")  # By default NUTS would sample the path too.
    print(*fit.notes, fit.summary().round(2), sep="\n")
    volatility = np.exp(fit.smooth()["mean"] / 2)
    print("\nStandard deviation of quarterly growth:", volatility.iloc[::12].round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main()
