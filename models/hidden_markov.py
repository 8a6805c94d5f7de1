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
    """One random choice for each state and each observation. NumPyro sums over the states with funsor."""
    transition, mean, sd = parameters()
    probs = stationary(transition)
    for t in range(len(y)):
        state = numpyro.sample(f"z_{t}", dist.Categorical(probs), infer={"enumerate": "parallel"})
        numpyro.sample(f"y_{t}", dist.Normal(mean[state], sd), obs=y[t])
        probs = transition[state]


def model(y: np.ndarray) -> None:
    """The same, with the states summed out by the forward algorithm."""
    transition, mean, sd = parameters()
    emission = dist.Normal(mean, sd)
    numpyro.sample("y", HiddenMarkov(stationary(transition), transition, emission, length=len(y)), obs=y)


def main() -> None:
    # Nothing above says which state is which. The fit finds that they can trade labels, and aligns them.
    fit = seqppl.fit(model, seqppl.datasets.load("gnp"))
    print(fit.summary().round(2))
    recession = fit.smooth()[0]
    print("\nQuarters more likely than not in recession:", *recession.index[recession > 0.5])


if __name__ == "__main__":
    main()
