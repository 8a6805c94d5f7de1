"""A system run forward: one step past its filter, or from its start without any data."""

import jax
import jax.numpy as jnp
from jax import Array

from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import covariance_root, matmul, matvec


def predicted_outputs(system: System, mean: Array, cov: Array) -> tuple[Array, Array]:
    """The mean and variance of each output given the earlier rows, from the filtered moments of the state."""
    first = jnp.arange(len(mean))[:, None] == 0
    mean = matvec(system.transition, jnp.roll(mean, 1, 0)) + system.transition_offset
    mean = jnp.where(first, system.initial_mean, mean)

    def variance(loadings: Array, cov: Array) -> Array:
        return (matmul(loadings, cov) * loadings).sum(-1)

    moved = variance(matmul(system.observation, system.transition), jnp.roll(cov, 1, 0))
    moved += variance(system.observation, system.transition_cov)
    spread = jnp.where(first, variance(system.observation, system.initial_cov), moved)
    return matvec(system.observation, mean), spread + jnp.diagonal(system.observation_cov, 0, -2, -1)


def simulate(key: Array, system: System, length: int) -> Array:
    """(T, E): one draw of the outputs."""
    size, outputs = len(system.initial_mean), system.observation.shape[-2]
    noise = jax.random.normal(key, (length, size + outputs), system.initial_cov.dtype)
    drive = system.transition_offset + matvec(covariance_root(system.transition_cov), noise[:, :size])
    first = system.initial_mean + matvec(covariance_root(system.initial_cov), noise[0, :size])

    def step(state: Array, now: System, drive: Array) -> tuple[Array, Array]:
        return ((now.transition * state).sum(-1) + drive,) * 2

    states = system.scan(step, jnp.zeros_like(first), drive.at[0].set(first))[1]
    return matvec(system.observation, states) + matvec(covariance_root(system.observation_cov), noise[:, size:])
