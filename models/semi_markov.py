"""A hidden semi-Markov model: two states alternate, and each keeps going for a stay of its own law.

    a stay in state k ~ 1 + Poisson(stay_mean[k])
    y[t] ~ Normal(mean[z[t]], sd)

Run this file to see a machine's next breakdown forecast from how long it has already run.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan

import seqppl
from seqppl.distributions import HiddenSemiMarkov


def parameters() -> tuple[jnp.ndarray, jnp.ndarray, jnp.ndarray]:
    stay_mean = numpyro.sample("stay_mean", dist.LogNormal(jnp.full(2, 2.0), 1).to_event(1))
    mean = numpyro.sample("mean", dist.Normal(jnp.array([0.0, 3.0]), 1).to_event(1))
    return stay_mean, mean, numpyro.sample("sd", dist.HalfNormal(2))


def story(y: np.ndarray) -> None:
    """A Markov chain on the state and its age, which may be as great as the data is long."""
    stay_mean, mean, sd = parameters()
    ages = jnp.arange(len(y))[:, None]
    count = dist.Poisson(stay_mean)
    hazard = jnp.exp(count.log_prob(ages)) / (1 - count.cdf(ages) + jnp.exp(count.log_prob(ages)))

    def step(carry: jnp.ndarray, value: jnp.ndarray) -> tuple[jnp.ndarray, None]:
        age, state = jnp.divmod(carry, 2)
        ends = jnp.where(carry < 0, 1, hazard[age, state])
        probs = ends * (jnp.arange(2 * len(y)) == 1 - state) + (1 - ends) * (jnp.arange(2 * len(y)) == carry + 2)
        carry = numpyro.sample("age_and_state", dist.Categorical(probs))
        numpyro.sample("y", dist.Normal(mean[carry % 2], sd), obs=value)
        return carry, None

    scan(step, jnp.array(-1), y)


def model(y: np.ndarray) -> None:
    """The same, at a cost for each step that grows with the longest stay and not with the square of the length."""
    stay_mean, mean, sd = parameters()
    law = HiddenSemiMarkov([1.0, 0.0], [[0.0, 1.0], [1.0, 0.0]], dist.Normal(mean, sd), stay_mean, length=len(y))
    numpyro.sample("y", law, obs=y)


def main() -> None:
    rng = np.random.default_rng(0)
    broken = np.tile([0, 1], 6).repeat(1 + rng.poisson(np.tile([14, 3], 6)))
    fit = seqppl.fit(model, rng.normal(3.0 * np.append(broken, np.zeros(10))))
    print(fit.dwell_times().round(1))
    print("\nAfter ten good steps, the chance of being broken at each of the next:")
    print(fit.forecast(12)["state"][1].round(2).to_string())


if __name__ == "__main__":
    main()
