"""The model that the particle kernels run, and the data that they run along."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax


class Model(NamedTuple):
    """Functions of N particles, along the first axis. Each also takes the step's covariate, last."""

    initial: Callable[..., Array]  # (key, N) -> particles
    transition: Callable[..., Array]  # (key, particles) -> particles
    log_emission: Callable[..., Array]  # (particles, y) -> (N,), leaving out the entries of y that are NaN
    log_transition: Any = None  # (particles, their successors) -> (N,); only backward sampling needs it
    proposal: Any = None  # (key, particles, y) -> (particles, log of transition over proposal density)


class Series(NamedTuple):
    """Everything that has time on its first axis; within a scan, its entry at one time."""

    y: Array
    covariates: Any = None  # any pytree; entry t governs the move into t
    starts: Any = None  # true where a new sequence begins


def simulate(key: Array, model: Model, series: Series) -> Array:
    """One path of states from the prior. Of `series.y`, only the length is used."""
    keys = jax.random.split(key, len(series.y))
    starts = jnp.arange(len(keys)) == 0
    if series.starts is not None:
        starts |= series.starts

    def step(state: Array, now: tuple[Array, Any, Array]) -> tuple[Array, Array]:
        key, covariate, start = now
        state = lax.cond(
            start, lambda: model.initial(key, 1, covariate), lambda: model.transition(key, state, covariate)
        )
        return state, state[0]

    unused = model.initial(key, 1, jax.tree.map(lambda part: part[0], series.covariates))
    return lax.scan(step, unused, (keys, series.covariates, starts))[1]
