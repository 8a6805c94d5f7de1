"""A Markov-switching vector autoregression: a hidden chain chooses how each row follows the last.

    z[t] ~ Categorical(transition[z[t-1]])
    y[t] ~ Normal(coefficients[z[t]] y[t-1], sd[z[t]])

Run this file to find where a simulated track turns left, and where right.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.control_flow import scan

import seqppl
from seqppl.distributions import SwitchingVectorAutoregressive, stationary


def parameters() -> tuple[jnp.ndarray, jnp.ndarray, jnp.ndarray]:
    transition = numpyro.sample("transition", dist.Dirichlet(2 + 6 * jnp.eye(2)).to_event(1))
    coefficients = numpyro.sample("coefficients", dist.Normal(jnp.zeros((2, 2, 2)), 1).to_event(3))
    return transition, coefficients, numpyro.sample("sd", dist.HalfNormal(jnp.ones(2)).to_event(1))


def story(y: np.ndarray) -> None:
    """The first row is taken as given."""
    transition, coefficients, sd = parameters()

    def step(carry: tuple, row: jnp.ndarray) -> tuple[tuple, None]:
        state = numpyro.sample("state", dist.Categorical(transition[carry[0]]))
        row = numpyro.sample("y", dist.Normal(coefficients[state] @ carry[1], sd[state]).to_event(1), obs=row)
        return (state, row), None

    scan(step, (numpyro.sample("first_state", dist.Categorical(stationary(transition))), y[0]), y[1:])


def model(y: np.ndarray) -> None:
    """The same, with the regimes summed out. It also integrates over missing entries."""
    transition, coefficients, sd = parameters()
    regimes = coefficients[:, None], jnp.zeros((2, 2)), sd[:, None, None] ** 2 * jnp.eye(2)
    law = SwitchingVectorAutoregressive(stationary(transition), transition, *regimes, length=len(y))
    numpyro.sample("y", law, obs=y)


def main() -> None:
    rng, velocity = np.random.default_rng(0), [np.array([1.0, 0.0])]
    for turn in np.tile([0.5, -0.5], 3).repeat(25):
        rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
        velocity.append(0.95 * rotation @ velocity[-1] + rng.normal(0, 0.3, 2))
    fit = seqppl.fit(model, np.array(velocity))
    print(fit.params["coefficients"].round(2))
    path = fit.viterbi()
    print("\nThe direction changes at steps", *path.index[1:][np.diff(path) != 0])


if __name__ == "__main__":
    main()
