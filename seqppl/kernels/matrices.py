"""Linear algebra for the small matrices inside a loop over time.

XLA compiles a loop of elementwise operations into one kernel, and a LAPACK call in the body prevents
that. These versions also accept singular matrices, and stay differentiable there.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels import loops

# Up to these sizes a product is spelled out in elementwise operations, which fuse with their neighbours.
_MAX_FUSED_INNER = 8
_MAX_FUSED_SINGLE = 16
# JAX 0.10 has good code of its own for a longer vector times a matrix. That of later versions is five times slower.
_MAX_SPELLED_VECTOR = 32 if jax.__version_info__ < (0, 11) else 64
_MAX_PLAIN_SUM = 32
# A last axis no longer than this leaves vector instructions mostly idle, so time is put there instead.
SHORT_AXIS = 4


def in_pairs(combine: Callable[[Any, Any], Any], terms: Sequence[Any]) -> Any:
    """`reduce` as a balanced tree, whose branches the processor works on side by side."""
    half = (len(terms) + 1) // 2
    return terms[0] if len(terms) == 1 else combine(in_pairs(combine, terms[:half]), in_pairs(combine, terms[half:]))


def larger(a: Array, b: Array) -> Array:
    """The maximum in one instruction, without the care that `jnp.maximum` takes over NaN."""
    return lax.select(a > b, a, b)


def first_largest(terms: Sequence[Array]) -> Array:
    """`argmax` over a few arrays, entry by entry."""

    def winner(first: tuple[Array, Any], second: tuple[Array, Any]) -> tuple[Array, Array]:
        return larger(second[0], first[0]), jnp.where(second[0] > first[0], second[1], first[1])

    return in_pairs(winner, [(term, jnp.full(term.shape, index, int)) for index, term in enumerate(terms)])[1]


def reciprocal(total: Array) -> Array:
    """1 / total, kept finite at zero."""
    return 1 / larger(jnp.full_like(total, jnp.finfo(total.dtype).tiny), total)


def matmul(a: Array, b: Array) -> Array:
    inner = a.shape[-1]
    if a.ndim == b.ndim == 2 and len(a) <= _MAX_FUSED_SINGLE and inner < _MAX_FUSED_SINGLE:
        return (a[:, :, None] * b).sum(1)
    if inner > _MAX_FUSED_INNER:
        return jnp.matmul(a, b, precision="highest")
    return reduce(operator.add, (a[..., :, k, None] * b[..., None, k, :] for k in range(inner)))


def matvec(a: Array, x: Array) -> Array:
    return matmul(a, x[..., None])[..., 0]


def vecmat(x: Array, a: Array) -> Array:
    if x.ndim == 1 and _MAX_FUSED_INNER < len(x) <= _MAX_SPELLED_VECTOR:
        return in_pairs(operator.add, [x[k] * a[..., k, :] for k in range(len(x))])
    if x.ndim == 1 and a.ndim == 2 and len(x) > _MAX_SPELLED_VECTOR:
        return jnp.matmul(x, a, precision="highest")
    return matmul(x[..., None, :], a)[..., 0, :]


def along_last(combine: Any, x: Array) -> Array:
    """A reduction over the last axis, such as `jnp.add` or `jnp.maximum`."""
    if x.shape[-1] > _MAX_FUSED_INNER:
        return combine.reduce(x, axis=-1)
    return reduce(combine, (x[..., k] for k in range(x.shape[-1])))


def halving_sum(x: Array) -> Array:
    """The sum of a vector. XLA adds up one longer than 32 by windows, an entry at a time."""
    while len(x) > _MAX_PLAIN_SUM:
        half = (len(x) + 1) // 2
        x = x[:half] + jnp.pad(x[half:], (0, len(x) % 2))
    return x.sum()


def outer(x: Array, y: Array) -> Array:
    return x[..., :, None] * y[..., None, :]


def diagonal(a: Array) -> Array:
    return jnp.diagonal(a, axis1=-2, axis2=-1)


def symmetrised(a: Array) -> Array:
    return a if a.shape[-1] == 1 else (a + a.mT) / 2


def inverse_sqrt(x: Array, keep: Array) -> Array:
    """1/sqrt(x) where `keep`, else 0."""
    return jnp.where(keep, 1 / jnp.sqrt(jnp.where(keep, x, 1)), 0)


def scan_varying(step: Callable[..., Any], model: Any, varying: dict, carry: Any, inputs: Any, reverse: bool) -> Any:
    """`lax.scan` of `step(carry, the model at t, inputs[t])`. `varying` holds the fields that have a time axis."""
    return loops.scan(
        lambda x, now: step(x, model._replace(**now[0]), now[1]), carry, (varying, inputs), reverse=reverse
    )


def covariance_root(cov: Array, rounding: int = 1) -> Array:
    """Lower-triangular L with L L' = cov, for a positive semidefinite matrix or a stack of them.

    `rounding` is the relative error of its entries, in units of eps.
    """
    size = cov.shape[-1]
    noise = rounding * size * jnp.finfo(cov.dtype).eps * diagonal(cov)

    def eliminate(rest: Array, k: Array) -> tuple[Array, Array]:
        pivot = rest[..., k, k]
        column = rest[..., k] * inverse_sqrt(pivot, pivot > noise[..., k])[..., None]
        column = jnp.where(jnp.arange(size) >= k, column, 0)
        return rest - outer(column, column), column

    return jnp.moveaxis(loops.scan(eliminate, symmetrised(cov), jnp.arange(size))[1], 0, -1)


def triangularise(rows: Array, count: int) -> tuple[Array, Array]:
    """Modified Gram-Schmidt on the first `count` rows.

    Returns (L, rest) with rows rows' = L L' + rest rest', where L is lower triangular with `count`
    columns. A row that depends on those above it gives a column of zeros.
    """
    rounding = (4 * jnp.finfo(rows.dtype).eps) ** 2 * (rows[:count] ** 2).sum(-1)

    def project_out(rest: Array, k: Array) -> tuple[Array, Array]:
        products = (rest * rest[k]).sum(-1)
        scale = inverse_sqrt(products[k], products[k] > rounding[k])
        column = products * scale
        rest = rest - outer(column, rest[k] * scale)
        return jnp.where(jnp.arange(len(rows))[:, None] > k, rest, 0), column

    rest, columns = loops.scan(project_out, rows, jnp.arange(count))
    return columns.T, rest


def invert_lower(lower: Array) -> Array:
    """Inverse of a lower-triangular matrix or a stack of them; a zero pivot gives a row of zeros."""
    size = lower.shape[-1]
    pivots = diagonal(lower)
    reciprocal = jnp.where(pivots > 0, 1 / jnp.where(pivots > 0, pivots, 1), 0)

    def substitute(inverse: Array, k: Array) -> tuple[Array, None]:
        unit = jnp.arange(size) == k
        row = (unit - vecmat(lower[..., k, :], inverse)) * reciprocal[..., k, None]
        return inverse + outer(unit, row), None

    return loops.scan(substitute, jnp.zeros_like(lower), jnp.arange(size))[0]


@jax.custom_jvp
def inverse_root(cov: Array) -> Array:
    """The lower-triangular W with W cov W' = I, but for a row of zeros where an entry follows from those before it."""
    return invert_lower(covariance_root(cov))


@inverse_root.defjvp
def _inverse_root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """In closed form (Murray, 2016), which compiles in a fraction of the time of the loops' own derivative."""
    whitener = inverse_root(*primals)
    change, size = matmul(matmul(whitener, symmetrised(*tangents)), whitener.mT), whitener.shape[-1]
    lower_half = jnp.tri(size, dtype=change.dtype) - jnp.eye(size, dtype=change.dtype) / 2
    return whitener, -matmul(lower_half * change, whitener)
