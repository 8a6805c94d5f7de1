"""The Durbin-Levinson recursion, between coefficients and partial autocorrelations."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax


def _reversed_head(coefficients: Array, size: Array) -> Array:
    """The first `size` coefficients in reverse order, then zeros."""
    lags = jnp.arange(len(coefficients))
    return jnp.where(lags < size, coefficients[size - 1 - lags], 0)


def from_partial_autocorrelations(partial: Array) -> Array:
    """Coefficients, which are stationary if and only if every partial autocorrelation is in (-1, 1)."""

    def step_up(coefficients: Array, k: Array) -> tuple[Array, None]:
        lower = coefficients - partial[k] * _reversed_head(coefficients, k)
        return jnp.where(jnp.arange(len(partial)) == k, partial[k], lower), None

    if len(partial) == 0:
        return partial
    return lax.scan(step_up, jnp.zeros_like(partial), jnp.arange(len(partial)))[0]


def short_history_predictors(coefficients: Array) -> tuple[Array, Array, Array]:
    """How a stationary autoregression is best predicted from its last k values, for k = 0 to p.

    Returns the weights, one row for each k; the error variances in units of the noise variance; and
    whether the process is stationary. If it is not, the first two mean nothing but are finite.
    """
    order = len(coefficients)

    def step_down(carry: tuple[Array, Array, Array], k: Array) -> tuple[Any, tuple[Array, Array]]:
        weights, variance, stationary = carry
        stationary &= jnp.abs(weights[k]) < 1
        partial = jnp.where(stationary, weights[k], 0)
        unexplained = (1 - partial) * (1 + partial)
        shorter = jnp.where(jnp.arange(order) < k, weights + partial * _reversed_head(weights, k), 0) / unexplained
        return (shorter, variance / unexplained, stationary), (shorter, variance / unexplained)

    one = jnp.ones((), coefficients.dtype)
    if order == 0:
        return coefficients[None], one[None], jnp.array(True)
    longest = coefficients, one, jnp.array(True)
    (*_, stationary), (weights, variances) = lax.scan(step_down, longest, jnp.arange(order), reverse=True)
    return jnp.vstack([weights, coefficients]), jnp.append(variances, one), stationary
