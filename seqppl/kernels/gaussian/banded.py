"""The log-likelihood of a series that a polynomial in the lag turns into a moving average, in O(order) a step.

The moving average w has a banded Toeplitz covariance G. The Schur recursion factors it, one column a step. With
b = G^-1 w, the derivative in the autocovariance at lag k is the sum of the kth diagonal of b b' - G^-1, halved at
lag 0. By the formula of Gohberg and Semencul, for n values and a = G^-1 e[0], that sum for G^-1 is

    sum over j of (n - k - 2j) a[j] a[j+k] / a[0].

So the gradient costs one pass back. Rounding changes the log-likelihood by about eps G[0, 0] trace(G^-1), which the
same formula gives.
"""

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.linalg import LinAlgError, solveh_banded

from seqppl.kernels import loops
from seqppl.kernels.autodiff import nan_unless, with_gradient


def _limit(dtype: Any) -> float:
    """The largest G[0, 0] trace(G^-1) allowed. It keeps the log-likelihood to about 1e-6 in float64."""
    return float(jnp.finfo(dtype).eps) ** (-3 / 5)


def well_conditioned(autocovariances: np.ndarray, length: int, dtype: Any) -> bool:
    """Whether these autocovariances pass the test for accuracy, in any sequences of this total length.

    The trace is convex in G, so any sum of such moving averages then passes too.
    """
    band = np.repeat(autocovariances[:length, None], length, 1)
    try:
        a = solveh_banded(band, np.eye(length, 1), lower=True)[:, 0]
    except LinAlgError:
        return False
    return bool(0 < autocovariances[0] * (length - 2 * np.arange(length)) @ a**2 / a[0] < _limit(dtype))


def _advanced(x: Array) -> Array:
    return lax.pad(x, jnp.zeros((), x.dtype), [(-1, 1, 0)])


def _delayed(x: Array, newest: Array) -> Array:
    return lax.pad(x, newest, [(1, -1, 0)])


def _score(w: Array, autocovariances: Array, position: Array, *, guarded: bool) -> tuple[Array, Any]:
    """`position` counts the values of w within each sequence, and is negative where there is none."""
    zeros, lags = jnp.zeros_like(autocovariances), np.arange(len(autocovariances))

    def forward(carry: tuple[Array, ...], now: tuple[Array, Array]) -> tuple[Any, Any]:
        fresh = autocovariances, _advanced(autocovariances), zeros, zeros
        column, other, *predicted = map(partial(lax.select, now[1] <= 0), fresh, carry)
        precision = 1 / column[0]
        weights, reflection = column * precision, other[0] * precision
        errors = now[0] - predicted[0][0], (now[1] == 0) - predicted[1][0]
        predicted = [_advanced(sums + weights * error) for sums, error in zip(predicted, errors, strict=True)]
        # The second vector is made from the new first one, which is the stable way to apply a hyperbolic rotation.
        column -= reflection * other
        other = _advanced((1 - reflection) * (1 + reflection) * other - reflection * column)
        return (column, other, *predicted), (_advanced(weights), precision, errors)

    weights, precision, errors = loops.scan(forward, (zeros,) * 4, (w, position))[1]
    inside = position >= 0

    def backward(carry: tuple[Any, ...], now: tuple[Any, ...]) -> tuple[Any, Array]:
        weights, precision, errors, position, last = now
        fresh = zeros, zeros, position + 1, 1 / precision
        b, a, length, last_variance = map(partial(lax.select, last), fresh, carry[:4])
        newest = [
            jnp.where(position >= 0, e * precision - (weights * x).sum(), 0)
            for e, x in zip(errors, (b, a), strict=True)
        ]
        b, a = map(_delayed, (b, a), newest)
        inverse = (length - 2 * position - lags) * a * (newest[1] * last_variance)
        return (b, a, length, last_variance, carry[4] + b * newest[0] - inverse, carry[5] + inverse[0]), newest[0]

    last = _advanced(position) <= 0
    carry = zeros, zeros, position[0], zeros[0], zeros, zeros[0]
    (*_, slopes, trace), b = loops.scan(backward, carry, (weights, precision, errors, position, last), reverse=True)
    terms = jnp.log(jnp.where(inside, precision, 1)) - precision * errors[0] ** 2 - math.log(2 * math.pi)
    value = jnp.where(inside, terms, 0).sum() / 2
    gradient = -b, jnp.where(lags == 0, slopes / 2, slopes), position
    if not guarded:
        return value, gradient
    return nan_unless(jnp.isfinite(value) & (abs(trace) * autocovariances[0] < _limit(w.dtype)), value, gradient)


def _differentiable(*, guarded: bool) -> Any:
    score = jax.jit(partial(_score, guarded=guarded))
    return with_gradient(lambda *arguments: score(*arguments)[0], score)


_LOG_LIKELIHOOD = {guarded: _differentiable(guarded=guarded) for guarded in (False, True)}


def banded_log_likelihood(
    y: Array,
    polynomial: Any,
    autocovariances: Array,
    starts: Array | None = None,
    *,
    mean: Any = 0,
    guarded: bool = True,
) -> tuple[Array, Array]:
    """The log density of y, if polynomial(L) y is a moving average with this mean, and whether that value is sound.

    The polynomial begins with 1. For one of degree p, the first p values of each sequence are taken as given. Values
    may be missing before and after the others, but not between them. Unless `guarded`, the loss of digits is not
    checked; `well_conditioned` can rule it out beforehand.
    """
    observed, degree = ~jnp.isnan(y), len(polynomial) - 1
    resumes = observed & ~_delayed(observed, jnp.array(False))
    unbroken = (
        resumes.sum() <= 1 if starts is None else (loops.count_since(resumes | starts & observed, starts) <= 1).all()
    )
    position = jnp.where(observed, loops.count_since(observed, starts) - 1 - degree, -1)
    y = jnp.pad(jnp.where(observed, y, 0), (degree, 0))
    lags = np.flatnonzero(polynomial).tolist() if isinstance(polynomial, np.ndarray) else range(degree + 1)
    w = sum(jnp.asarray(polynomial[lag], y.dtype) * y[degree - lag : len(y) - lag] for lag in lags) - mean
    value = _LOG_LIKELIHOOD[guarded](w, jnp.asarray(autocovariances, y.dtype), position)
    return value, unbroken & ~jnp.isnan(value)
