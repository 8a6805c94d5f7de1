"""A Markov chain in continuous time: it may move at any instant, and is seen only at visits.

    y[t] ~ Categorical(expm(gap[t] generator)[y[t-1]])

The generator has the rates of the moves off its diagonal, and rows that sum to zero. A death is timed exactly, so
it has a density: that of reaching any state, and dying from it just then.

Run this file to learn how long an illness lasts, from visits that seldom see it begin or end.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.linalg import expm

import seqppl
from seqppl.distributions import ContinuousTimeChain

STATES, DEAD = ["well", "ill", "dead"], 2


def parameters() -> jnp.ndarray:
    """The generator, per year."""
    onset = numpyro.sample("onset", dist.Exponential(1))
    recovery = numpyro.sample("recovery", dist.Exponential(1))
    death = numpyro.sample("death", dist.Exponential(jnp.ones(2)).to_event(1))
    rates = jnp.array([[0, onset, death[0]], [recovery, 0, death[1]], [0, 0, 0]])
    return rates - jnp.diag(rates.sum(1))


def story(y: np.ndarray, years: np.ndarray) -> None:
    """One random choice for each visit after the first."""
    generator = parameters()
    for t in range(1, len(y)):
        probs = expm((years[t] - years[t - 1]) * generator)[y[t - 1]]
        if y[t] == DEAD:
            numpyro.factor(f"y_{t}", jnp.log(probs @ generator[:, DEAD]))
        else:
            numpyro.sample(f"y_{t}", dist.Categorical(probs), obs=y[t])


def model(y: np.ndarray, years: np.ndarray) -> None:
    """The same, with all the exponentials at once. It also sums over missing states, and serves many patients."""
    numpyro.sample("y", ContinuousTimeChain(parameters(), years, exact=[DEAD]), obs=y)


def main() -> None:
    visits = seqppl.datasets.simulate_visits(100)
    data = seqppl.data.as_sequences(visits, column="state", id="id", time="years", symbols=STATES, continuous=True)
    fit = seqppl.fit(model, data, covariates=["years"])
    print("Years in one stay:", fit.dwell_times().round(1), sep="\n")
    print("\nHalf a year ahead:", fit.n_step(0.5).round(2), sep="\n")


if __name__ == "__main__":
    main()
