"""A linear dynamical system: a hidden quantity drifts, and is measured with noise.

    x[-1] ~ Normal(1000, 500), the year before the record
    x[t] ~ Normal(x[t-1], level_sd)
    y[t] ~ Normal(x[t], observation_sd)

Run this file to see the level of the Nile fall around 1899.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan

import seqppl
from seqppl.distributions import LinearGaussian

FIRST_MEAN, FIRST_SD = 1000.0, 500.0


def parameters() -> tuple[jnp.ndarray, jnp.ndarray]:
    level_sd = numpyro.sample("level_sd", dist.HalfNormal(200))
    observation_sd = numpyro.sample("observation_sd", dist.HalfNormal(200))
    return level_sd, observation_sd


def story(y: np.ndarray) -> None:
    """One random choice for each state and each observation. This is what is fitted."""
    level_sd, observation_sd = parameters()

    def step(previous: jnp.ndarray, value: jnp.ndarray) -> tuple[jnp.ndarray, None]:
        x = numpyro.sample("x", dist.Normal(previous, level_sd))
        numpyro.sample("y", dist.Normal(x, observation_sd), obs=value)
        return x, None

    scan(step, numpyro.sample("before", dist.Normal(FIRST_MEAN, FIRST_SD)), y)


def model(y: np.ndarray) -> None:
    """What `fit` makes of the story: 1 by 1 matrices, with which the Kalman filter integrates the states out."""
    level_sd, observation_sd = parameters()
    one = jnp.eye(1)
    system = LinearGaussian(
        initial_mean=jnp.array([FIRST_MEAN]),
        initial_cov=(FIRST_SD**2 + level_sd**2) * one,
        transition=one,
        transition_cov=level_sd**2 * one,
        observation=one,
        observation_cov=observation_sd**2 * one,
        length=len(y),
    )
    numpyro.sample("y", system, obs=y[:, None])


def main() -> None:
    fit = seqppl.fit(story, seqppl.datasets.load("nile"))
    print(fit.describe(), fit.summary().round(2), sep="\n\n")
    print("\nThe level, given all the data:", fit.smooth().loc[1894:1904].round(), sep="\n")


if __name__ == "__main__":
    main()
