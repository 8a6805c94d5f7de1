"""An Ornstein-Uhlenbeck process: a level that noise pushes about, and that is pulled back to its mean.

    dy = -(y - mean) dt / time_constant + sd sqrt(2 / time_constant) dW

Over any gap it is an AR(1), whose coefficient is exp(-gap / time_constant).

Run this file to fit the flow of the Nile from half of its years, chosen at random.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import seqppl
from seqppl.distributions import LinearGaussian, discretise


def parameters() -> tuple[jnp.ndarray, jnp.ndarray, jnp.ndarray]:
    mean = numpyro.sample("mean", dist.Normal(900, 300))
    sd = numpyro.sample("sd", dist.HalfNormal(300))
    time_constant = numpyro.sample("time_constant", dist.LogNormal(1, 1))
    return mean, sd, time_constant


def story(y: np.ndarray, year: np.ndarray) -> None:
    """One random choice for each observation. The first is stationary."""
    mean, sd, time_constant = parameters()
    numpyro.sample("y_0", dist.Normal(mean, sd), obs=y[0])
    for t in range(1, len(y)):
        kept = jnp.exp(-(year[t] - year[t - 1]) / time_constant)
        numpyro.sample(f"y_{t}", dist.Normal(mean + kept * (y[t - 1] - mean), sd * jnp.sqrt(1 - kept**2)), obs=y[t])


def model(y: np.ndarray, year: np.ndarray) -> None:
    """The same, from the differential equation. Any linear one will do in its place."""
    mean, sd, time_constant = parameters()
    one = jnp.ones((1, 1))
    steps = discretise(
        -one / time_constant, 2 * sd**2 / time_constant * one, year, offset=one[0] * mean / time_constant
    )
    law = LinearGaussian(one[0] * mean, one * sd**2, observation=one, observation_cov=0 * one, length=len(y), **steps)
    numpyro.sample("y", law, obs=y[:, None])


def main() -> None:
    half = seqppl.datasets.load("nile").sample(50, random_state=0)
    fit = seqppl.fit(model, seqppl.data.as_sequences(half, continuous=True), covariates=["year"])
    print(fit.summary().round(1))
    print("\nThe forecast returns to the mean:", fit.forecast(times=[1970.5, 1972, 1990]).round(), sep="\n")


if __name__ == "__main__":
    main()
