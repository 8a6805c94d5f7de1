"""The companion form of a vector autoregression, its stationary law, and a map onto the stationary region."""

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from seqppl.kernels import loops
from seqppl.kernels.matrices import matmul, symmetrised

# The sum has 2 to this many terms, which is enough for any root that is at least 1e-8 inside the unit circle.
_DOUBLINGS = 32


def companion(coefficients: Array) -> Array:
    """The transition of the last p values side by side, from coefficients of shape (p, K, K)."""
    order, size, _ = coefficients.shape
    shift = jnp.eye((order - 1) * size, order * size, dtype=coefficients.dtype)
    return jnp.vstack([coefficients.swapaxes(0, 1).reshape(size, -1), shift])


def stationary_cov(transition: Array, noise_cov: Array) -> Array:
    """The P for which P = A P A' + Q, by Smith's doubling. It is not finite unless the process is stationary."""
    if len(transition) == 1:
        return noise_cov / jnp.maximum(1 - transition**2, 0)

    def double(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        cov, power = carry
        return (cov + matmul(matmul(power, cov), power.T), matmul(power, power)), None

    return symmetrised(loops.scan(double, (noise_cov, transition), length=_DOUBLINGS)[0][0])


def stationary_coefficients(free: Array) -> Array:
    """The coefficients of a stationary process with unit noise, from any real (p, K, K), one to one.

    This is the map of Ansley and Kohn (1986): each matrix becomes a partial autocorrelation with singular values
    below 1, and Whittle's recursion turns those into coefficients. For K = 1 a partial autocorrelation is tanh(free).
    """
    identity = jnp.eye(free.shape[1], dtype=free.dtype)
    raw = jnp.sinh(free)
    partials = solve_triangular(jnp.linalg.cholesky(identity + raw @ raw.mT), raw, lower=True)

    def over(matrix: Array, root: Array) -> Array:
        return solve_triangular(root, matrix.mT, lower=True, trans=1).mT

    forward = backward = free[:0]
    root = backward_root = identity
    for partial in partials:
        last, backward_last = over(root @ partial, backward_root), over(backward_root @ partial.T, root)
        forward, backward = (
            jnp.concatenate([forward - last @ backward[::-1], last[None]]),
            jnp.concatenate([backward - backward_last @ forward[::-1], backward_last[None]]),
        )
        root = root @ jnp.linalg.cholesky(identity - partial @ partial.T)
        backward_root = backward_root @ jnp.linalg.cholesky(identity - partial.T @ partial)
    return solve_triangular(root, identity, lower=True) @ forward @ root
