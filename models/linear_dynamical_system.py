"""A linear dynamical system: a hidden quantity drifts, and is measured with noise.

    x[0] ~ Normal(1000, 500)
    x[t] ~ Normal(x[t-1], level_sd)
    y[t] ~ Normal(x[t], observation_sd)

Run this file to see the level of the Nile fall around 1899.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import seqppl
from seqppl.distributions import LinearGaussian

FIRST_MEAN, FIRST_SD = 1000.0, 500.0


def parameters() -> tuple[jnp.ndarray, jnp.ndarray]:
    level_sd = numpyro.sample("level_sd", dist.HalfNormal(200))
    observation_sd = numpyro.sample("observation_sd", dist.HalfNormal(200))
    return level_sd, observation_sd


def story(y: np.ndarray) -> None:
    """One random choice for each state and each observation."""
    level_sd, observation_sd = parameters()
    law = dist.Normal(FIRST_MEAN, FIRST_SD)
    for t in range(len(y)):
        level = numpyro.sample(f"x_{t}", law)
        numpyro.sample(f"y_{t}", dist.Normal(level, observation_sd), obs=y[t])
        law = dist.Normal(level, level_sd)


def model(y: np.ndarray) -> None:
    """The same, with the states integrated out by the Kalman filter. Each matrix here is 1 by 1."""
    level_sd, observation_sd = parameters()
    one = jnp.eye(1)
    system = LinearGaussian(
        initial_mean=jnp.array([FIRST_MEAN]),
        initial_cov=FIRST_SD**2 * one,
        transition=one,
        transition_cov=level_sd**2 * one,
        observation=one,
        observation_cov=observation_sd**2 * one,
        length=len(y),
    )
    numpyro.sample("y", system, obs=y[:, None])


def main() -> None:
    fit = seqppl.fit(model, seqppl.datasets.load("nile"))
    print(fit.summary().round(2))
    print("\nThe level, given all the data:", fit.smooth().loc[1894:1904].round(), sep="\n")


if __name__ == "__main__":
    main()
