"""A Markov chain: tomorrow depends on the past only through today.

    y[0] ~ Categorical(initial)
    y[t] ~ Categorical(transition[y[t-1]])

Run this file to ask whether a quarter in which the US economy shrank tends to be followed by another.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from numpyro.contrib.control_flow import scan

import seqppl
from seqppl.distributions import MarkovChain

SYMBOLS = 2


def parameters() -> tuple[jnp.ndarray, jnp.ndarray]:
    initial = numpyro.sample("initial", dist.Dirichlet(jnp.ones(SYMBOLS)))
    transition = numpyro.sample("transition", dist.Dirichlet(jnp.ones((SYMBOLS, SYMBOLS))).to_event(1))
    return initial, transition


def story(y: np.ndarray) -> None:
    """One random choice for each step. This is what is fitted."""
    initial, transition = parameters()

    def step(probs: jnp.ndarray, value: jnp.ndarray) -> tuple[jnp.ndarray, None]:
        symbol = numpyro.sample("y", dist.Categorical(probs), obs=value)
        return transition[symbol], None

    scan(step, initial, y)


def model(y: np.ndarray) -> None:
    """What the story comes to: one distribution over the whole sequence, which sums over missing symbols."""
    initial, transition = parameters()
    numpyro.sample("y", MarkovChain(initial, transition, length=len(y)), obs=y)


def main() -> None:
    growth = seqppl.datasets.load("gnp")["growth"]
    fit = seqppl.fit(story, pd.Series(np.where(growth > 0, "grew", "shrank"), growth.index))
    print("One quarter ahead:", fit.n_step(1).round(2), sep="\n")
    print("\nA year ahead, today is nearly forgotten:", fit.n_step(4).round(2), sep="\n")
    print("\nIn the long run:", fit.stationary().round(2), sep="\n")


if __name__ == "__main__":
    main()
