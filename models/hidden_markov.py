"""A hidden Markov model: a chain that nobody sees chooses the law of each observation.

    z[0] ~ Categorical(stationary(transition))
    z[t] ~ Categorical(transition[z[t-1]])
    y[t] ~ Normal(mean[z[t]], sd)

Run this file to date the US recessions of 1951 to 1984 from growth alone.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan

import seqppl
from seqppl.distributions import HiddenMarkov, stationary

STATES = 2


def parameters() -> tuple[jnp.ndarray, jnp.ndarray, jnp.ndarray]:
    # Extra prior counts on the diagonal say that a regime tends to last.
    transition = numpyro.sample("transition", dist.Dirichlet(2 + 6 * jnp.eye(STATES)).to_event(1))
    mean = numpyro.sample("mean", dist.Normal(jnp.full(STATES, 0.5), 1).to_event(1))
    sd = numpyro.sample("sd", dist.HalfNormal(1))
    return transition, mean, sd


def story(y: np.ndarray) -> None:
    """One random choice for each state and each observation. This is what is fitted."""
    transition, mean, sd = parameters()

    def step(previous: jnp.ndarray, value: jnp.ndarray) -> tuple[jnp.ndarray, None]:
        z = numpyro.sample("z", dist.Categorical(transition[previous]))
        numpyro.sample("y", dist.Normal(mean[z], sd), obs=value)
        return z, None

    # The chain is in equilibrium just before the first value, and so at that value too.
    scan(step, numpyro.sample("before", dist.Categorical(stationary(transition))), y)


def model(y: np.ndarray) -> None:
    """What `fit` makes of the story: one distribution, whose forward algorithm sums the states out."""
    transition, mean, sd = parameters()
    emission = dist.Normal(mean, sd)
    numpyro.sample("y", HiddenMarkov(stationary(transition), transition, emission, length=len(y)), obs=y)


def main() -> None:
    # Nothing above says which state is which. The fit finds that they can trade labels, and aligns them.
    fit = seqppl.fit(story, seqppl.datasets.load("gnp"))
    print(fit.describe(), fit.summary().round(2), sep="\n\n")
    recession = fit.smooth()[0]
    print("\nQuarters more likely than not in recession:", *recession.index[recession > 0.5])


if __name__ == "__main__":
    main()
