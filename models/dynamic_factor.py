"""One hidden factor behind several series.

    factor[t] ~ Normal(persistence * factor[t-1], 1), from its stationary law
    y[t] ~ Normal(loadings * factor[t], noise_sd)

Run this file to estimate a series' latest values from the others. `zoo.DynamicFactor(1)` is this model, ready made.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import seqppl
from seqppl.distributions import LinearGaussian


def parameters(columns: int) -> tuple[jnp.ndarray, ...]:
    persistence = numpyro.sample("persistence", dist.Uniform(-1, 1))
    # Changing the sign of the factor and of every loading changes nothing, so one loading is held positive.
    anchor = numpyro.sample("anchor", dist.HalfNormal(2))
    others = numpyro.sample("others", dist.Normal(jnp.zeros(columns - 1), 2).to_event(1))
    noise_sd = numpyro.sample("noise_sd", dist.LogNormal(jnp.zeros(columns), 1).to_event(1))
    return persistence, jnp.append(anchor, others), noise_sd


def story(y: np.ndarray) -> None:
    """One random choice for the factor and one for the row, at each time."""
    persistence, loadings, noise_sd = parameters(y.shape[1])
    law = dist.Normal(0, 1 / jnp.sqrt(1 - persistence**2))
    for t in range(len(y)):
        factor = numpyro.sample(f"x_{t}", law)
        numpyro.sample(f"y_{t}", dist.Normal(loadings * factor, noise_sd).to_event(1), obs=y[t])
        law = dist.Normal(persistence * factor, 1)


def model(y: np.ndarray) -> None:
    """The same, with the factor integrated out by the Kalman filter, which passes over missing entries."""
    persistence, loadings, noise_sd = parameters(y.shape[1])
    one = jnp.eye(1)
    moves = jnp.zeros(1), one / (1 - persistence**2), persistence * one, one
    numpyro.sample("y", LinearGaussian(*moves, loadings[:, None], jnp.diag(noise_sd**2), length=len(y)), obs=y)


def main() -> None:
    rng = np.random.default_rng(0)
    factor = rng.normal(size=100)
    for t in range(1, len(factor)):
        factor[t] += 0.8 * factor[t - 1]
    whole = np.outer(factor, [1.0, 0.7, -0.5, 0.9]) + rng.normal(0, 0.6, (100, 4))
    y = whole.copy()
    y[-3:, 0] = np.nan
    fit = seqppl.fit(model, y)
    print(fit.summary().round(2))
    filled = fit.fitted().iloc[-3:, ::4]
    print("\nThe first series, which is published late:", filled.assign(truth=whole[-3:, 0]).round(1), sep="\n")


if __name__ == "__main__":
    main()
