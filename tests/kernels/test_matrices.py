"""The small matrices' routines, against LAPACK."""

import jax
import jax.numpy as jnp
import numpy as np
from numpy.testing import assert_allclose

from seqppl.kernels.matrices import inverse_root


def test_the_inverse_root_has_the_derivatives_of_lapacks_even_with_an_entry_masked(float64):
    rng, kept = np.random.default_rng(0), np.array([0, 2, 3])
    factor, weights = rng.normal(size=(2, 4, 4))
    mask = np.isin(np.arange(4), kept)

    def ours(factor):
        return (weights * inverse_root(factor @ factor.T * np.outer(mask, mask))).sum()

    def lapack(factor):
        root = jnp.linalg.cholesky(factor[kept] @ factor[kept].T)
        return (weights[np.ix_(kept, kept)] * jnp.linalg.inv(root)).sum()

    def orders(function):
        return jax.jit(lambda x: (function(x), jax.grad(function)(x), jax.hessian(function)(x)))(factor)

    for found, expected in zip(orders(ours), orders(lapack), strict=True):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-10)
