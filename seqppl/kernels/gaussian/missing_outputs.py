"""The missing entries of a partly observed row, whose noise is correlated with that of the observed ones."""

import jax.numpy as jnp
from jax import Array

from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import diagonal, inverse_root, matmul, matvec


def moments(system: System, y: Array, mean: Array, cov: Array) -> tuple[Array, Array]:
    """The mean and variance of each missing output given all of `y`, from the smoothed moments of the state."""
    seen = ~jnp.isnan(y)
    with_seen = system.observation_cov * seen[:, None, :]
    whitener = inverse_root(with_seen * seen[:, :, None])
    # The regression of each output's noise on the observed outputs' noise.
    slopes = matmul(matmul(with_seen, whitener.mT), whitener)
    loadings = system.observation - matmul(slopes, system.observation)
    variance = (matmul(loadings, cov) * loadings).sum(-1) + diagonal(system.observation_cov)
    return matvec(loadings, mean) + matvec(slopes, jnp.nan_to_num(y)), variance - (slopes * with_seen).sum(-1)
