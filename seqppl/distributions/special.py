"""Log-densities that keep their digits at large parameters, where a difference of log-gammas loses them all.

They follow Loader's saddle-point form: the log-density at the peak, less a deviance.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln, i0e

from seqppl.kernels.autodiff import fast_if, safe_log

_LOG_2PI = math.log(2 * math.pi)
# Stirling's series in odd powers of 1/x, and the x from which it has full precision.
_STIRLING = (1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_STIRLING_FROM = 15
_BESSEL_SERIES_FROM = 1e4
# Beyond this, no digit of a t differs from a normal's. The bound keeps an infinite df usable.
MAX_DF = 1e30


def log_peak(x: Any) -> Array:
    """x log x - x - log Gamma(x + 1): the log-probability of the count x under a Poisson law of mean x."""
    is_large = x > _STIRLING_FROM
    large, small = jnp.where(is_large, x, _STIRLING_FROM), jnp.where(is_large | (x == 0), 1, x)
    inverse, series = 1 / large, jnp.zeros_like(large)
    for coefficient in _STIRLING:
        series = series * inverse**2 + coefficient
    direct = jnp.where(x == 0, 0, small * (jnp.log(small) - 1) - gammaln(small + 1))
    return jnp.where(is_large, -(_LOG_2PI + jnp.log(large)) / 2 - series * inverse, direct)


def _deviance(count: Any, mean: Any) -> Array:
    """count log(count / mean) + mean - count. Both terms share one rounded ratio, so that its error cancels."""
    ratio = mean / jnp.where(count > 0, count, 1)
    return jnp.where(count > 0, count * (ratio - 1 - safe_log(ratio)), mean)


def log_poisson(count: Any, mean: Any) -> Array:
    """The count need not be whole."""
    return log_peak(count) - _deviance(count, mean)


def log_binomial(successes: Any, failures: Any, p: Any, q: Any) -> Array:
    """The counts need not be whole. `q` is 1 - p, which the caller may know to more digits."""
    trials = successes + failures
    return log_poisson(successes, trials * p) + log_poisson(failures, trials * q) - log_peak(trials)


def log_negative_binomial(count: Any, size: Any, odds: Any) -> Array:
    """`odds` is the mean over the size."""
    ratio = (1 + count / size) / (1 + odds)
    return (
        log_poisson(count, size * odds * ratio)
        + (log_peak(size) - log_peak(size + count))
        - size * (ratio - 1 - jnp.log(ratio))
        - jnp.log1p(count / size)
    )


def _textbook_if_small(size: Array, textbook: Callable[[], Array], careful: Callable[[], Array]) -> Array:
    """A textbook form takes half the time. Its error is about `size` units in the last place."""
    small = (size < jnp.finfo(size.dtype).eps ** -0.3).all()
    # Without the checkpoint, a gradient would set aside the memory of both branches.
    return fast_if(small, textbook, jax.checkpoint(careful))


def _times_log(count: Array, x: Array) -> Array:
    return count * jnp.where(count > 0, safe_log(x), 0)


@jax.jit
def poisson_log_pmf(count: Array, mean: Array) -> Array:
    return _textbook_if_small(
        mean, lambda: _times_log(count, mean) - gammaln(count + 1) - mean, lambda: log_poisson(count, mean)
    )


@jax.jit
def binomial_log_pmf(count: Array, trials: Array, p: Array, q: Array) -> Array:
    def textbook() -> Array:
        ways = gammaln(trials + 1) - gammaln(count + 1) - gammaln(trials - count + 1)
        return ways + _times_log(count, p) + _times_log(trials - count, q)

    return _textbook_if_small(trials, textbook, lambda: log_binomial(count, trials - count, p, q))


@jax.jit
def negative_binomial_log_pmf(count: Array, size: Array, odds: Array) -> Array:
    def textbook() -> Array:
        ways = gammaln(size + count) - gammaln(size) - gammaln(count + 1)
        return ways + _times_log(count, odds / (1 + odds)) - size * jnp.log1p(odds)

    return _textbook_if_small(size + count, textbook, lambda: log_negative_binomial(count, size, odds))


@jax.jit
def gamma_log_pdf(x: Array, shape: Array, rate: Array) -> Array:
    return _textbook_if_small(
        shape,
        lambda: (shape - 1) * jnp.log(x) - rate * x + (shape * jnp.log(rate) - gammaln(shape)),
        lambda: log_poisson(shape, rate * x) + jnp.log(shape) - jnp.log(x),
    )


def log_logit_beta(a: Any, b: Any, p: Any, q: Any) -> Array:
    """The log-density of the logit of a Beta(a, b) variable, at the logit of p."""
    return log_binomial(a, b, p, q) - jnp.log(1 / a + 1 / b)


def log_student(squared: Any, df: Any, dimension: Any = 1) -> Array:
    """The log-density of a standard t in so many dimensions, at this squared distance from its centre."""
    a, b = jnp.minimum(df, MAX_DF) / 2, dimension / 2
    at_centre = (a + b - 1) * jnp.log1p(b / a) - b * (1 + _LOG_2PI) + (log_peak(a) - log_peak(a + b))
    return at_centre - (a + b) * jnp.log1p(squared / (2 * a))


def log_von_mises(half_sine: Any, concentration: Any) -> Array:
    """From the sine of half the angle to the mean. The slope of the Bessel function cancels, and its series' not."""
    is_large = concentration > _BESSEL_SERIES_FROM
    large = jnp.where(is_large, concentration, _BESSEL_SERIES_FROM)
    series = (jnp.log(large) - _LOG_2PI) / 2 - (1 + (0.5 + 25 / 48 / large) / large) / (8 * large)
    at_mean = jnp.where(is_large, series, -_LOG_2PI - jnp.log(i0e(concentration)))
    return at_mean - 2 * concentration * half_sine**2
