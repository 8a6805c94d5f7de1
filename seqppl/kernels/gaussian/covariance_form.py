"""The Kalman filter's covariance recursion in its textbook form: fast, but it subtracts."""

import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels.gaussian.passes import Gains
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import diagonal, matmul, matvec, outer, symmetrised

_MAX_OUTPUTS_UNROLLED = 4


def _condition_on_one(cov: Array, now: System, observed: Array) -> tuple[Gains, Array]:
    cross = (now.observation.T * cov).sum(0)
    variance = (cross * now.observation[0]).sum() + now.observation_cov[0, 0]
    precision = jnp.where(observed, 1 / jnp.where(observed, variance, 1), 0)
    gain = cross * precision
    return Gains(gain[:, None], jnp.ones((1, 1), cov.dtype), precision[None]), cov - outer(gain, cross)


def condition(cov: Array, now: System, observed: Array) -> tuple[Gains, Array]:
    """The gains and the filtered covariance, from the predicted one, taking one output at a time."""
    outputs = len(observed)
    if outputs == 1:
        return _condition_on_one(cov, now, observed[0])
    cross = matmul(now.observation, cov)
    innovation_cov = matmul(cross, now.observation.T) + now.observation_cov

    # Gaussian elimination on the rows of [F | I | C P] leaves [. | F^(-1/2) | F^(-1/2) C P], up to scale.
    def eliminate(k: int | Array, rows: Array) -> Array:
        below = (jnp.arange(outputs) > k) & observed[k]
        return rows - outer(jnp.where(below, rows[:, k], 0) / jnp.where(observed[k], rows[k, k], 1), rows[k])

    rows = jnp.concatenate([innovation_cov, jnp.eye(outputs, dtype=cov.dtype), cross], axis=1)
    if outputs <= _MAX_OUTPUTS_UNROLLED:
        for k in range(outputs - 1):
            rows = eliminate(k, rows)
    else:
        rows = lax.fori_loop(0, outputs - 1, eliminate, rows)
    variance = (rows[:, :outputs] * jnp.eye(outputs, dtype=cov.dtype)).sum(-1)
    precision = jnp.where(observed, 1 / jnp.where(observed, variance, 1), 0)
    decorrelator, cross = rows[:, outputs : 2 * outputs], rows[:, 2 * outputs :]
    weighted = cross.T * precision
    return Gains(matmul(weighted, decorrelator), decorrelator, precision), cov - matmul(weighted, cross)


def propagate(filtered: Array, now: System) -> Array:
    return symmetrised(matmul(matmul(now.transition, filtered), now.transition.mT) + now.transition_cov)


def covariances(system: System, observed: Array) -> tuple[Gains, Array, Array]:
    """The gains, the filtered covariances, and whether rounding left them accurate."""

    def step(carry: tuple[Array, Array], now: System, seen: Array) -> tuple[tuple[Array, Array], tuple[Gains, Array]]:
        cov, largest = carry
        gains, filtered = condition(cov, now, seen)
        return (propagate(filtered, now), jnp.maximum(largest, cov)), (gains, filtered)

    start = symmetrised(system.initial_cov)
    (_, largest), (gains, filtered) = system.looking_ahead().scan(step, (start, start), observed)
    return gains, filtered, _accurate(system, diagonal(largest), gains.precision)


def _accurate(system: System, largest_variance: Array, precision: Array) -> Array:
    """Whether no innovation variance is a small difference of large numbers.

    Rounding leaves an error of eps times the largest variance a state ever had. The ratio is free of
    units, and the bound keeps two thirds of the digits.
    """
    reach = matvec(jnp.abs(system.observation), jnp.sqrt(largest_variance)) ** 2
    ratio = (reach + diagonal(system.observation_cov)) * precision
    return ((ratio >= 0) & (ratio < float(jnp.finfo(ratio.dtype).eps) ** (-1 / 3))).all()
