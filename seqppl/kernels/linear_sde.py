"""What a linear stochastic differential equation, dx = (F x + c) dt + noise of covariance L dt, does over a gap h.

    A = exp(h F),   b = integral of exp(u F) c,   Q = integral of exp(u F) L exp(u F)',   for u from 0 to h.

Each is a Taylor series over a fraction of the gap, which is then doubled. Van Loan's block matrix is avoided, since
it holds exp(-h F), which overflows over a long gap.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels.autodiff import fast_if
from seqppl.kernels.matrices import matmul, matvec, symmetrised

# The most that the norm of F times a step may be, and the terms that then reach the precision of a float.
_REACH, _TERMS = 0.25, 15
_FEW_DOUBLINGS, _MAX_DOUBLINGS = 10, 80
# Below this gap, in time constants, the closed form for the variance of a position loses digits.
_SHORT = 0.5


class Step(NamedTuple):
    transition: Array
    offset: Array
    cov: Array


@jax.jit
def discretise(drift: Array, offset: Array, cov: Array, gaps: Array) -> Step:
    """A, b and Q for each gap; NaN where the norm of F times the gap is past 1e23."""
    identity = jnp.eye(len(drift), dtype=drift.dtype)
    norm, longest = lax.stop_gradient((jnp.abs(drift).sum(1).max(), gaps.max()))
    unit = jnp.where(norm > 0, _REACH / norm, 1 + longest)
    doublings = jnp.maximum(jnp.frexp(lax.stop_gradient(gaps) / unit)[1], 0)
    shares = gaps / unit * jnp.ldexp(jnp.ones_like(gaps), -doublings)

    def term(last: tuple[Step, Array], n: Array) -> tuple[tuple[Step, Array], tuple[Step, Array]]:
        (change, offset, cov), weights = last
        push = drift * (unit / n)
        following = Step(matmul(push, change), matvec(push, offset), 2 * symmetrised(matmul(push, cov)))
        return (following, weights * shares), last

    # Noise reaches an entry of Q through up to 2 (D - 1) products, and its series begins only there.
    orders = jnp.arange(2, _TERMS + 2 * len(drift), dtype=drift.dtype)
    terms, weights = lax.scan(term, (Step(drift * unit, offset * unit, symmetrised(cov) * unit), shares), orders)[1]
    # A - I stands in for A, whose slow parts would otherwise round to one.
    short = jax.tree.map(lambda stack: jnp.tensordot(weights, stack, (0, 0), precision="highest"), terms)

    def double(half: Step, number: Array) -> tuple[Step, None]:
        def where_due(new: Step, old: Step) -> Step:
            return jax.tree.map(lambda new, old: jnp.where(number < doublings, new.T, old.T).T, new, old)

        change, offset, cov = half
        moved = identity + change
        whole = (
            matmul(moved, change) + change,
            matvec(moved, offset) + offset,
            matmul(matmul(moved, cov), moved.mT) + cov,
        )
        return where_due(Step(*whole), half), None

    def doubled(most: int) -> Step:
        return lax.scan(double, short, jnp.arange(most))[0]

    many = jax.checkpoint(lambda: doubled(_MAX_DOUBLINGS))
    change, offset, cov = fast_if(doublings.max() <= _FEW_DOUBLINGS, lambda: doubled(_FEW_DOUBLINGS), many)
    reached = ((doublings <= _MAX_DOUBLINGS) & (gaps >= 0))[:, None, None]
    return Step(jnp.where(reached, identity + change, jnp.nan), offset, symmetrised(cov))


def ornstein_uhlenbeck(sd: Array, time_constant: Array, gaps: Array) -> tuple[Array, Array]:
    """A and Q in closed form, for dv = -v dt / time_constant + noise, where v has this stationary sd."""
    spans = gaps / time_constant
    return jnp.exp(-spans)[:, None, None], (-(sd**2) * jnp.expm1(-2 * spans))[:, None, None]


def integrated_ornstein_uhlenbeck(sd: Array, time_constant: Array, gaps: Array) -> tuple[Array, Array]:
    """The same for the pair (x, v), with dx = v dt."""
    spans = gaps / time_constant
    lost, short = -jnp.expm1(-spans), jnp.minimum(spans, _SHORT)
    series = jnp.zeros_like(spans)
    for n in range(21, 2, -1):
        series = series * short + (-1) ** n * (4 - 2**n) / math.factorial(n)
    position = (sd * time_constant) ** 2 * jnp.where(spans < _SHORT, series * short**3, 2 * (spans - lost) - lost**2)
    cross = sd**2 * time_constant * lost**2
    transition = jnp.ones_like(spans), time_constant * lost, jnp.zeros_like(spans), jnp.exp(-spans)
    cov = position, cross, cross, sd**2 * lost * (2 - lost)
    return jnp.stack(transition, -1).reshape(-1, 2, 2), jnp.stack(cov, -1).reshape(-1, 2, 2)
