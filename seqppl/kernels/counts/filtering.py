"""The assumed-density filter: after each count, the state's law is the normal one with the right mean and covariance.

Unlike the sites of the smoother, it owes nothing to later counts.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from seqppl.kernels.counts.observations import Counts, tilted
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import diagonal, inverse_sqrt, matmul, matvec, outer, symmetrised


class Filtered(NamedTuple):
    mean: Array
    cov: Array
    signal_mean: Array  # given the counts before t
    signal_variance: Array
    log_increments: Array  # the log of the mean of exp(`log_ratio`) under that law


def propagate(mean: Array, cov: Array, now: System) -> tuple[Array, Array]:
    moved = symmetrised(matmul(matmul(now.transition, cov), now.transition.T))
    return matvec(now.transition, mean) + now.transition_offset, moved + now.transition_cov


def filter(system: System, shift: Array, counts: Counts) -> Filtered:
    def step(predicted: tuple[Array, Array], now: System, inputs: tuple[Array, Counts]) -> tuple[Any, Filtered]:
        (mean, cov), (shift, count), row = predicted, inputs, now.observation[0]
        cross = matvec(cov, row)
        centre, variance = (row * mean).sum() + shift, jnp.maximum((row * cross).sum(), 0)
        log_mass, moved, ratio = tilted(count, centre, variance)
        cross *= inverse_sqrt(variance, count.informative & (variance > 0))
        mean, cov = mean + cross * moved, cov - (1 - ratio) * outer(cross, cross)
        return propagate(mean, cov, now), Filtered(
            mean, cov, centre, variance, jnp.where(count.informative, log_mass, 0)
        )

    return system.looking_ahead().scan(step, (system.initial_mean, system.initial_cov), (shift, counts))[1]


def pinning(system: System, observed: Array) -> Array:
    """Whether each step sees a direction of the start that no earlier step has. The system has no noise."""
    least = jnp.finfo(system.initial_cov.dtype).eps ** 0.5 * diagonal(system.initial_cov)

    def step(cov: Array, now: System, seen: Array) -> tuple[Array, Array]:
        row = now.observation[0]
        cross = matvec(cov, row)
        variance = (row * cross).sum()
        pins = seen & (variance > (row**2 * least).sum())
        cross *= inverse_sqrt(variance, pins)
        cov -= outer(cross, cross)
        # What rounding leaves would grow with a trend, and pass for a new direction.
        cov = jnp.where(outer(*[diagonal(cov) > least] * 2), cov, 0)
        return propagate(row, cov, now)[1], pins

    return system.looking_ahead().scan(step, system.initial_cov, observed)[1]
