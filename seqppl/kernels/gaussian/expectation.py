"""The objective of EM's M-step."""

import math

import jax.numpy as jnp
from jax import Array

from seqppl.kernels.gaussian.posterior import Smoothed
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import diagonal, inverse_root, matmul, matvec, outer


def _expected_log_density(error: Array, spread: Array, cov: Array) -> Array:
    """The sum of E log N(e; 0, cov) over errors with these means and covariances.

    Only directions in which `cov` has variance count.
    """
    whitener = inverse_root(cov)
    scale = diagonal(whitener)
    squares = matvec(whitener, error) ** 2 + diagonal(matmul(matmul(whitener, spread), whitener.mT))
    return (jnp.log(jnp.where(scale > 0, scale / math.sqrt(2 * math.pi), 1)) - squares / 2).sum()


def expected_log_prior(system: System, states: Smoothed) -> Array:
    """E log p(x), for x distributed as `states`."""
    mean, cov = states.mean, states.cov
    transition, offset, noise = (
        getattr(system, name)[1:] if system.varies(name) else getattr(system, name)
        for name in ("transition", "transition_offset", "transition_cov")
    )
    cross = matmul(states.lag_one_cov, transition.mT)
    move_spread = cov[1:] - cross - cross.mT + matmul(matmul(transition, cov[:-1]), transition.mT)
    first = _expected_log_density(mean[0] - system.initial_mean, cov[0], system.initial_cov)
    return first + _expected_log_density(mean[1:] - matvec(transition, mean[:-1]) - offset, move_spread, noise)


def expected_log_joint(system: System, y: Array, states: Smoothed) -> Array:
    """E log p(x, observed y), for x distributed as `states`."""
    observed = ~jnp.isnan(y)
    error = jnp.where(observed, y, 0) - matvec(system.observation, states.mean)
    spread = matmul(matmul(system.observation, states.cov), system.observation.mT)
    noise = system.observation_cov * outer(observed, observed)
    return expected_log_prior(system, states) + _expected_log_density(error, spread, noise)
