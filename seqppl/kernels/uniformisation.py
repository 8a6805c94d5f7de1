"""exp(h Q) for a generator Q and many gaps h, by uniformisation and squaring. Time is the last axis.

With a clock r as fast as the fastest state is left, B = I + Q / r is a transition matrix, and

    exp(h Q) = sum over n of Poisson(n; r h) B^n.

No term is negative and nothing is diagonalised. So equal rates are no special case, and the smallest probability
keeps its relative accuracy. A long gap is halved until the series is short, and the result is squared back.

The barriers keep XLA from computing a matrix afresh for each entry of the product that it enters.
`rates` is (K, K), or (K, K, T) with a matrix for each gap. Its diagonal is ignored.
"""

import itertools
import math
import operator
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seqppl.kernels.autodiff import log_sum_exp, safe_log
from seqppl.kernels.matrices import along_last

# The most ticks of the clock that a series spans. A term is cheap if all gaps share the powers of B.
_SHARED_REACH, _OWN_REACH = 8.0, 1.0
_MAX_FUSED_STATES = 8


def product(a: Array, b: Array) -> Array:
    if len(a) > _MAX_FUSED_STATES:
        return jnp.einsum("ik...,kj...->ij...", a, b, precision="highest")
    return reduce(operator.add, (a[:, k, None] * b[None, k] for k in range(len(a))))


def _log_product(a: Array, b: Array) -> Array:
    return log_sum_exp(a[:, :, None] + b[None], 1)


def _along_rows(combine: Any, matrices: Array) -> Array:
    return along_last(combine, jnp.moveaxis(matrices, 1, -1))[:, None]


def _terms(reach: float, like: Array) -> int:
    """A path of d < K moves first shows in term d, and the terms after that fall off as those of exp(reach) do."""
    eps = float(jnp.finfo(like.dtype).eps)
    return next(n for n in itertools.count(1) if reach**n / math.factorial(n) < eps) + len(like) - 1


def _shared_series(jumps: Array, ticks: Array) -> Array:
    def term(last: tuple[Array, Array], n: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        return (product(last[0], jumps), last[1] * ticks * (1 / n)), last

    first = jnp.eye(len(jumps), dtype=jumps.dtype), jnp.ones_like(ticks)
    powers, weights = lax.scan(term, first, jnp.arange(1, _terms(_SHARED_REACH, jumps) + 1, dtype=jumps.dtype))[1]
    return jnp.tensordot(powers, weights, (0, 0), precision="highest")


@jax.custom_vjp
def _own_series(exponent: Array) -> Array:
    """Horner's rule over blocks of terms (Paterson and Stockmeyer), which takes few products."""
    terms = _terms(_OWN_REACH, exponent)
    width = math.isqrt(terms)
    blocks = np.reshape([1 / math.factorial(n) for n in range(-(-terms // width) * width)], (-1, width))
    powers = [jnp.eye(len(exponent), dtype=exponent.dtype)[..., None], exponent]
    while len(powers) <= width:
        powers.append(lax.optimization_barrier(product(powers[-1], powers[1])))

    def block(coefficients: Any) -> Array:
        return reduce(operator.add, map(operator.mul, powers[:-1], coefficients))

    def step(total: Array, coefficients: Array) -> tuple[Array, None]:
        return product(total, powers[-1]) + block(coefficients), None

    return lax.scan(step, block(blocks[-1].tolist()), jnp.asarray(blocks[:-1], exponent.dtype), reverse=True)[0]


def _series_pull_back(exponent: Array, slope: Array) -> tuple[Array]:
    """The adjoint of a power series is its own derivative at the transpose, which stores nothing."""
    return (jax.jvp(_own_series.fun, (exponent.swapaxes(0, 1),), (slope,))[1],)


_own_series.defvjp(lambda exponent: (_own_series.fun(exponent), exponent), _series_pull_back)


def _short_steps(rates: Array, gaps: Array) -> tuple[Array, Array]:
    """exp(h Q / 2^s) for each gap, and s."""
    shared = rates.ndim == 2
    diagonal = np.eye(len(rates), dtype=bool).reshape(rates.shape[:2] + (1,) * (rates.ndim - 2))
    rates = jnp.where(diagonal, 0, rates)
    leaving = _along_rows(jnp.add, rates)
    fastest = lax.stop_gradient(along_last(jnp.maximum, leaving[:, 0].T))
    clock = jnp.where(fastest > 0, fastest, 1 / lax.stop_gradient(1 + gaps.max()))
    jumps = jnp.where(diagonal, clock - leaving, rates) * (1 / clock)
    # A negative gap has no transition matrix.
    ticks = jnp.where(gaps < 0, jnp.nan, clock * gaps)
    most = jnp.where(jnp.isfinite(ticks), lax.stop_gradient(ticks), 0).max()
    halvings = jnp.maximum(jnp.frexp(most / (_SHARED_REACH if shared else _OWN_REACH))[1], 0)
    ticks *= jnp.ldexp(jnp.ones((), ticks.dtype), -halvings)
    series = _shared_series(jumps, ticks) if shared else _own_series(lax.optimization_barrier(jumps * ticks))
    # Each row of the series sums to exp(ticks), whatever the rates.
    return series * lax.optimization_barrier(jnp.exp(-ticks)), halvings


def _square(probs: Array) -> Array:
    # Without the division, an error in a row's sum would double at each squaring.
    squared = lax.optimization_barrier(product(probs, probs))
    return squared * lax.optimization_barrier(1 / _along_rows(jnp.add, squared))


def _log_square(logs: Array) -> Array:
    squared = _log_product(logs, logs)
    return squared - log_sum_exp(squared, 1)[:, None]


@jax.custom_vjp
def _squared(probs: Array, times: Array) -> Array:
    return lax.fori_loop(0, times, lambda _, probs: _square(probs), probs)


def _pull_back(given: tuple[Array, Array], slope: Array) -> tuple[Array, None]:
    """Each squaring pulls a slope G back to P' G + G P'. Those maps commute, so they run forward and store nothing."""

    def step(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        probs, slope = carry
        # Rows sum to one, so what a row's slopes share has no effect. Over a long gap it would swamp the rest.
        common = jnp.clip(0, _along_rows(jnp.minimum, slope), _along_rows(jnp.maximum, slope))
        slope = lax.optimization_barrier(slope - lax.optimization_barrier(common))
        back = probs.swapaxes(0, 1)
        return _square(probs), product(back, slope) + product(slope, back)

    return lax.fori_loop(0, given[1], step, (given[0], slope))[1], None


_squared.defvjp(lambda *given: (_squared.fun(*given), given), _pull_back)


@jax.custom_vjp
def _log_squared(probs: Array, times: Array) -> Array:
    return lax.fori_loop(0, times, lambda _, logs: _log_square(logs), safe_log(probs))


def _log_forward(probs: Array, times: Array) -> tuple[Array, tuple[Array, Array, Array]]:
    logs = _log_squared.fun(probs, times)
    return logs, (probs, times, logs)


def _log_pull_back(given: tuple[Array, Array, Array], slope: Array) -> tuple[Array, None]:
    def step(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        logs, slope = carry
        back = logs.swapaxes(0, 1)
        return _log_square(logs), _log_product(jnp.concatenate([back, slope], 1), jnp.concatenate([slope, back]))

    probs, times, logs = given
    slope = jnp.where(slope > 0, safe_log(slope) - logs, -jnp.inf)
    slope = lax.fori_loop(0, times, step, (safe_log(probs), slope))[1]
    return jnp.exp(jnp.where(probs > 0, slope, -jnp.inf)), None


_log_squared.defvjp(_log_forward, _log_pull_back)


@jax.jit
def transition_matrices(rates: Array, gaps: Array) -> Array:
    """(K, K, T): the probability of each state, one gap after each state. Its derivative is for reverse mode."""
    return _squared(*_short_steps(rates, gaps))


@jax.jit
def log_transition_matrices(rates: Array, gaps: Array) -> Array:
    """Their logarithms, which cannot underflow. A function that is differentiated must not fall as these rise."""
    return _log_squared(*_short_steps(rates, gaps))
