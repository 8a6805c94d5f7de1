"""Lag polynomials, and the moments and state-space form of ARMA and ARIMA processes whose noise has variance 1.

w[t] = sum of ar[i] w[t-1-i] + noise[t] + sum of ma[j] noise[t-1-j]
"""

from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import block_diag, solve_triangular

from seqppl.kernels import loops, windows
from seqppl.kernels.autoregression import short_history_predictors

# A system of so few equations is solved in elementwise operations, since a call to LAPACK would cost more than that.
_MAX_SPELLED_OUT = 4


def seasonal_product(short: Array, seasonal: Array, period: int) -> Array:
    """The coefficients after the leading 1 of (1 + short[0] B + ...)(1 + seasonal[0] B^period + ...)."""
    first, reach = jnp.append(1, short), len(seasonal) * period
    shifted = (
        seasonal[k] * jnp.pad(first, (lag, reach - lag)) for k, lag in enumerate(range(period, reach + 1, period))
    )
    return sum(shifted, jnp.pad(first, (0, reach)))[1:]


def differencing(lags: tuple[int, ...]) -> np.ndarray:
    """The product of 1 - B^lag over the lags, lowest power first."""
    return reduce(np.convolve, ([1, *[0] * (lag - 1), -1] for lag in lags), np.ones(1, int))


def _resized(vector: Array, size: int) -> Array:
    return jnp.pad(vector[:size], (0, max(size - len(vector), 0)))


def _hankel(vector: Array, size: int) -> Array:
    """Entry [i, j] is vector[i + j], or 0 past its end. Unlike a gather, this has a cheap gradient."""
    tiled = jnp.tile(_resized(vector, 2 * size), size + 1)
    return tiled[: size * (2 * size + 1)].reshape(size, -1)[:, :size]


def _lower_toeplitz(vector: Array, size: int) -> Array:
    """The matrix that multiplies by this lag polynomial."""
    return _hankel(jnp.pad(vector, (size - 1, 0)), size)[:, ::-1]


def toeplitz(vector: Array) -> Array:
    return _hankel(jnp.append(vector[:0:-1], vector), len(vector))[:, ::-1]


def is_stationary(ar: Array) -> Array:
    return short_history_predictors(lax.stop_gradient(ar))[2]


def impulse_response(ar: Array, ma: Array, size: int) -> Array:
    """The weights of noise[t], noise[t-1], ... in w[t]."""
    weights = _resized(jnp.append(1, ma), size)
    if not len(ar) or size == 1:
        return weights
    if size <= _MAX_SPELLED_OUT:
        for lag in range(1, size):
            weights += weights[lag - 1] * jnp.pad(_resized(ar, size - lag), (lag, 0))
        return weights
    return solve_triangular(_lower_toeplitz(jnp.append(1, -ar), size), weights, lower=True, unit_diagonal=True)


def _stepping_down(polynomial: Array, right: Array) -> Array:
    """The g with sum of polynomial[j] g[|k - j|] = right[k], by Levinson's recursion (Tunnicliffe Wilson, 1979)."""
    if len(right) == 1:
        return right
    last = polynomial[-1]
    earlier = _stepping_down(*((x - last * x[::-1])[:-1] / ((1 - last) * (1 + last)) for x in (polynomial, right)))
    return jnp.append(earlier, right[-1] - (polynomial[:0:-1] * earlier).sum())


def autocovariances(ar: Array, ma: Array, size: int) -> Array:
    """Those at lags 0 to size - 1, from the extended Yule-Walker equations. The process must be stationary."""
    with_noise = _hankel(jnp.append(1, ma), len(ma) + 1) @ impulse_response(ar, ma, len(ma) + 1)
    if not len(ar):
        return _resized(with_noise, size)
    count, polynomial = max(size, len(ar) + 1), jnp.append(1, -ar)
    if count <= _MAX_SPELLED_OUT:
        return _stepping_down(_resized(polynomial, count), _resized(with_noise, count))[:size]
    # Lags below zero fold back onto those above it.
    equations = _lower_toeplitz(polynomial, count) + _hankel(polynomial, count) * (np.arange(count) > 0)
    return jnp.linalg.solve(equations, _resized(with_noise, count))[:size]


def transition_pattern(integrated: int, p: int, q: int) -> np.ndarray:
    """Where the transition of `state_space` may be non-zero."""
    size = max(integrated + p, q + 1)
    pattern = np.eye(size, k=1, dtype=bool)
    pattern[integrated - 1, :integrated] = pattern[-1, size - p :] = True
    return pattern


def state_space(ar: Array, ma: Array, lags: tuple[int, ...]) -> tuple[Array | np.ndarray, Array, Array]:
    """Akaike's minimal form of the y whose differences at these lags, d in all, are w.

    Entry h of the state is the forecast of y[t+h] for h < d, and of w[t+h] from there on. So the first entry is y[t],
    and a diffuse start concerns the first d alone.

    Returns the transition, the effect of the noise on each entry, and the stationary covariance of all but the first d.
    """
    polynomial = differencing(lags)
    integrated, size = len(polynomial) - 1, len(transition_pattern(sum(lags), len(ar), len(ma)))
    transition = np.eye(size, k=1, dtype=int)
    transition[integrated - 1, :integrated] = -polynomial[:0:-1]

    response = impulse_response(ar, ma, size)
    unforeseen = _lower_toeplitz(jnp.append(0, response), size)[integrated:]
    stationary = toeplitz(autocovariances(ar, ma, size))[integrated:, integrated:] - unforeseen @ unforeseen.T
    if integrated:
        summed = impulse_response(jnp.asarray(-polynomial[1:], response.dtype), response[1:], integrated)
        response = jnp.concatenate([summed, response[integrated:]])
        stationary = block_diag(jnp.zeros((integrated, integrated), response.dtype), stationary)
    if len(ar):
        return transition + jnp.pad(ar[None, ::-1], ((size - 1, 0), (size - len(ar), 0))), response, stationary
    return transition, response, stationary


def one_step_errors(
    y: Array,
    polynomial: np.ndarray,
    ar: Array,
    autocovariances: Array,
    starts: Array | None,
    noise: Array | None = None,
) -> tuple[Array, Array, Array]:
    """If polynomial(B) y is ARMA, and only the last values of a sequence are missing: each y[t] given y[:t].

    This is the Schur recursion of the banded form, in which the autoregression continues each vector past its end
    (Morf, Sidhu and Kailath). It needs the autocovariances up to lag max(p, q + 1).

    Returns the differences, their errors and the variances of those. They mean nothing among the first values, nor
    where y is missing, unless standard normal `noise` is given to draw the errors from.
    """
    degree, zeros = len(polynomial) - 1, jnp.zeros_like(autocovariances[1:])
    missing, y = jnp.isnan(y), jnp.pad(jnp.nan_to_num(y), (degree, 0))
    w = jnp.asarray(sum(int(polynomial[lag]) * y[degree - lag : len(y) - lag] for lag in np.flatnonzero(polynomial)))
    weights, fresh = jnp.pad(ar[::-1], (len(zeros) - len(ar), 0)), (autocovariances[:-1], autocovariances[1:], zeros)

    def advanced(x: Array) -> Array:
        return jnp.append(x[1:], (weights * x).sum())

    def step(carry: tuple[Array, ...], now: tuple[Any, ...]) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
        value, first, missing, noise = now
        column, other, forecasts = (jnp.where(first, *pair) for pair in zip(fresh, carry, strict=True))
        if noise is not None:
            value = jnp.where(missing, forecasts[0] + jnp.sqrt(column[0]) * noise, value)
        error, reflection = value - forecasts[0], other[0] / column[0]
        shorter = column - reflection * other
        other = (1 - reflection) * (1 + reflection) * other - reflection * shorter
        return (shorter, advanced(other), advanced(forecasts + column * (error / column[0]))), (value, error, column[0])

    return loops.scan(step, fresh, (w, windows.positions(starts, len(w)) <= degree, missing, noise))[1]


def undifferenced(y: Array, w: Array, polynomial: np.ndarray) -> Array:
    """y with each missing value filled in so that polynomial(B) y is w there."""

    def step(past: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        value = jnp.where(jnp.isnan(now[0]), now[1] - (polynomial[1:].astype(y.dtype) * past).sum(), now[0])
        return jnp.append(value, past)[:-1], value

    if len(polynomial) == 1:
        return jnp.where(jnp.isnan(y), w, y)
    return loops.scan(step, jnp.zeros(len(polynomial) - 1, y.dtype), (y, w))[1]
