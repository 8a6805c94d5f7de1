"""A structural time series: a level that drifts, plus a cycle that would die away without new shocks.

    level[t] ~ Normal(level[t-1], level_sd)
    cycle[t] ~ Normal(damping * (the pair cycle[t-1], turned by 2 pi / period), cycle_sd)
    y[t] ~ Normal(level[t] + the first of cycle[t], observation_sd)

Run this file to find the period of the sunspots. `zoo.Structural(cycle=True)` is this model, ready made.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.linalg import block_diag

import seqppl
from seqppl.distributions import LinearGaussian

FIRST_MEAN = np.array([6.0, 0, 0])
OBSERVATION = np.array([1.0, 1, 0])


def system() -> tuple[jnp.ndarray, ...]:
    """The state is the level and the cycle's pair. Each part has its own block of the transition."""
    level_sd, cycle_sd, observation_sd = (
        numpyro.sample(name, dist.HalfNormal(2)) for name in ("level_sd", "cycle_sd", "observation_sd")
    )
    angle = 2 * jnp.pi / numpyro.sample("period", dist.LogNormal(2.5, 0.5))
    damping = numpyro.sample("damping", dist.Beta(4, 1))
    turn = jnp.array([[jnp.cos(angle), jnp.sin(angle)], [-jnp.sin(angle), jnp.cos(angle)]])
    # The cycle starts with the spread that it has in the long run.
    long_run = cycle_sd / jnp.sqrt(1 - damping**2)
    first_sd, step_sd = jnp.array([5, long_run, long_run]), jnp.array([level_sd, cycle_sd, cycle_sd])
    return first_sd, block_diag(1.0, damping * turn), step_sd, observation_sd


def story(y: np.ndarray) -> None:
    """One random choice for each state and each observation."""
    first_sd, transition, step_sd, observation_sd = system()
    law = dist.Normal(FIRST_MEAN, first_sd)
    for t in range(len(y)):
        state = numpyro.sample(f"x_{t}", law.to_event(1))
        numpyro.sample(f"y_{t}", dist.Normal(OBSERVATION @ state, observation_sd), obs=y[t])
        law = dist.Normal(transition @ state, step_sd)


def model(y: np.ndarray) -> None:
    """The same, with the states integrated out by the Kalman filter."""
    first_sd, transition, step_sd, observation_sd = system()
    moves = FIRST_MEAN, jnp.diag(first_sd**2), transition, jnp.diag(step_sd**2)
    law = LinearGaussian(*moves, OBSERVATION[None], observation_sd**2 * jnp.eye(1), length=len(y))
    numpyro.sample("y", law, obs=y[:, None])


def main() -> None:
    # The square root evens out the peaks, which vary more than the troughs.
    fit = seqppl.fit(model, np.sqrt(seqppl.datasets.load("sunspots")))
    print(fit.summary().round(2))
    low, middle, high = np.quantile(fit.posterior["period"], [0.025, 0.5, 0.975])
    print(f"\nThe cycle lasts {middle:.1f} years (95% interval {low:.1f} to {high:.1f}).")


if __name__ == "__main__":
    main()
