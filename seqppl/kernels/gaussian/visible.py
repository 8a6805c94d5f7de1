"""A system in companion form, whose state is its last few outputs, where no sequence resumes after a gap.

The state is then known until a sequence ends, so there is nothing to filter: an observed row is copied into it.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array

from seqppl.kernels.autodiff import safe_log
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.loops import scan
from seqppl.kernels.matrices import covariance_root, diagonal, inverse_root, matvec


def _equation(system: System, y: Array) -> tuple[Array, Array, Array]:
    """At each time, the weights of the past, the shift and the covariance of the newest row."""
    (length, outputs), size = y.shape, len(system.initial_mean)
    return (
        jnp.broadcast_to(system.transition[..., :outputs, :], (length, outputs, size)),
        jnp.broadcast_to(system.transition_offset[..., :outputs], y.shape),
        jnp.broadcast_to(system.transition_cov[..., :outputs, :outputs], (length, outputs, outputs)),
    )


def _expected(weights: Array, drive: Array, y: Array) -> Array:
    """weights[t] . past + drive[t], which stands in for y[t] in the past where that is missing."""

    def step(past: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        value = (now[0] * past).sum(-1) + now[1]
        return jnp.concatenate([jnp.where(jnp.isnan(now[2]), value, now[2]), past])[: len(past)], value

    return scan(step, jnp.zeros(weights.shape[-1], y.dtype), (weights, drive, y))[1]


def predict(system: System, y: Array) -> tuple[Array, Array]:
    """The mean and covariance of each row, given those before it."""
    weights, shift, noise = _equation(system, y)
    size = weights.shape[-1]

    def step(past: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        cross = (now[0][:, :, None] * past).sum(1)
        cov = (cross[:, None] * now[0]).sum(-1) + now[1]
        return jnp.where(now[2], 0, jnp.block([[cov, cross], [cross.T, past]])[:size, :size]), cov

    cov = scan(step, jnp.zeros((size, size), y.dtype), (weights, noise, ~jnp.isnan(y[:, 0])))[1]
    return _expected(weights, shift, y), cov


def innovations(system: System, y: Array) -> tuple[Array, Array]:
    """Each output standardised given the past and the outputs before it, and log p(y[t] | y[:t]); NaN if missing."""
    weights, shift, noise = _equation(system, y)
    whitener = inverse_root(noise)
    errors = matvec(whitener, y - _expected(weights, shift, y))
    return errors, (safe_log(diagonal(whitener)) - (errors**2 + math.log(2 * math.pi)) / 2).sum(-1)


def impute(key: Array, system: System, y: Array) -> Array:
    """y with its missing rows drawn."""
    weights, shift, noise = _equation(system, y)
    drive = shift + matvec(covariance_root(noise), jax.random.normal(key, y.shape, y.dtype))
    return jnp.where(jnp.isnan(y), _expected(weights, drive, y), y)
