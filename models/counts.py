"""Counts whose rate drifts.

    x[0] ~ Normal(0, 2)
    x[t] ~ Normal(x[t-1], level_sd)
    y[t] ~ Poisson(exp(x[t]))

Run this file to follow the rate of a rare event. `zoo.Structural(emission="poisson")` is this model, ready made.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import seqppl
from seqppl.distributions import DynamicGLM

FIRST_SD = 2.0


def story(y: np.ndarray) -> None:
    """One random choice for each state and each count."""
    level_sd = numpyro.sample("level_sd", dist.HalfNormal(0.5))
    law = dist.Normal(0, FIRST_SD)
    for t in range(len(y)):
        level = numpyro.sample(f"x_{t}", law)
        numpyro.sample(f"y_{t}", dist.Poisson(jnp.exp(level)), obs=y[t])
        law = dist.Normal(level, level_sd)


def model(y: np.ndarray) -> None:
    """The same, with the states integrated out around their most probable path. Each matrix here is 1 by 1."""
    level_sd = numpyro.sample("level_sd", dist.HalfNormal(0.5))
    one = jnp.eye(1)
    law = DynamicGLM(
        initial_mean=jnp.zeros(1),
        initial_cov=FIRST_SD**2 * one,
        transition=one,
        transition_cov=level_sd**2 * one,
        observation=jnp.ones(1),
        family="poisson",
        length=len(y),
    )
    numpyro.sample("y", law, obs=y)


def main() -> None:
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.exp(rng.normal(0, 0.15, 120).cumsum()))
    fit = seqppl.fit(model, counts)
    print(fit.summary().round(2), *fit.notes, sep="\n")
    print("\nThe next counts, which cannot fall below zero:", fit.forecast(3).round(1), sep="\n")


if __name__ == "__main__":
    main()
