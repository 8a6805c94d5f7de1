"""The semi-Markov likelihood beside seqppl's own HMM on the states that count down each stay."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from timing import Result, gradient_of, in_turns, require_agreement

from seqppl.distributions import HiddenMarkov, HiddenSemiMarkov

STATES, LONGEST, LENGTH = 4, 100, 10_000
FIRST = np.full(STATES, 1 / STATES)


def moves_of(parameters: Any) -> Any:
    return jax.nn.softmax(jnp.where(np.eye(STATES, dtype=bool), -jnp.inf, parameters["moves"]))


def semi_markov(parameters: Any, length: int = LENGTH) -> HiddenSemiMarkov:
    emission, stay = dist.Normal(parameters["mean"], parameters["sd"]), parameters["stay"]
    return HiddenSemiMarkov(FIRST, moves_of(parameters), emission, *stay, length=length)


def expanded(parameters: Any) -> HiddenMarkov:
    """State (k, r) has r more steps to go. Stays past `LONGEST` are too rare here to show in the likelihood."""
    stay = jax.nn.softmax(semi_markov(parameters).stay().log_prob(np.arange(1, LONGEST + 1)[:, None]).T)
    entering = (moves_of(parameters)[..., None] * stay).reshape(STATES, -1)
    transition = jnp.kron(np.eye(STATES), np.eye(LONGEST, k=-1)).at[::LONGEST].set(entering)
    emission = dist.Normal(parameters["mean"].repeat(LONGEST), parameters["sd"].repeat(LONGEST))
    return HiddenMarkov((FIRST[:, None] * stay).ravel(), transition, emission, length=LENGTH)


def gradients() -> Iterator[Result]:
    rng = np.random.default_rng(0)
    parameters = {
        "mean": 2.0 * np.arange(STATES),
        "sd": np.ones(STATES),
        "moves": rng.normal(size=(STATES, STATES)),
        "stay": np.array([[8.0, 15, 20, 25], [6.0, 20, 30, 60]]),
    }
    y = jax.jit(lambda own: semi_markov(own).sample(jax.random.key(0)))(parameters)
    sides = [
        gradient_of(lambda own, y, law=law: law(own).log_prob(y), parameters, y) for law in (semi_markov, expanded)
    ]
    require_agreement(*(side() for side in sides), tolerance=1e-6)
    work = f"Semi-Markov, K={STATES}, stays to {LONGEST}, T={LENGTH:,}"
    yield Result(work, "seqppl's HMM on the expanded states", 20, *in_turns(*sides))
