"""Normal random numbers in double precision, several times faster on a CPU than `jax.random.normal`.

That function would be most of a particle filter's cost: its hash runs as a loop of its own, and its
inverse error function does not vectorise. Here everything is arithmetic, which XLA fuses into one kernel.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

_FRACTION_BITS = 52
_BITS_OF_ONE = np.float64(1).view(np.uint64)
_BITS_OF_ROOT_HALF = np.sqrt(0.5).view(np.int64)
# Taylor series in x^2 of atanh(x) / x and sin(x) / x, long enough for double precision where they are used.
_ATANH_SERIES = [1 / (2 * k + 1) for k in range(10)]
_SINE_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)]


def standard_normal(key: Array, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Independent draws, by the transform of Box and Muller."""
    if dtype != jnp.float64:
        return jax.random.normal(key, shape, dtype)
    # Splitting has hashed the key already, and hashing it again would put a loop in every step of a filter.
    high, low = jax.random.key_data(key)[-2:].astype(jnp.uint64)
    seed = (high << 32) | low
    positions = 2 * jnp.arange(math.prod(shape), dtype=jnp.uint64).reshape(shape)
    radius = jnp.sqrt(-2 * _log(_open_uniform(split_mix(seed, positions))))
    angle = math.pi * (_open_uniform(split_mix(seed, positions + 1)) - 0.5)
    return radius * _odd_series(_SINE_SERIES, angle)


def split_mix(seed: Array, positions: Array) -> Array:
    """These entries of the SplitMix64 stream of Steele, Lea and Flood."""
    bits = seed + positions * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def _open_uniform(bits: Array) -> Array:
    """Uniform on (0, 1). Setting the last bit rules out 0, and makes the grid symmetric."""
    fraction = (bits >> (64 - _FRACTION_BITS)) | np.uint64(1)
    return lax.bitcast_convert_type(fraction | _BITS_OF_ONE, jnp.float64) - 1


def _log(x: Array) -> Array:
    """For a positive x = m 2^e, with m within a factor sqrt(2) of 1: e log 2 + 2 atanh((m - 1) / (m + 1))."""
    bits = lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> _FRACTION_BITS
    mantissa = lax.bitcast_convert_type(bits - (exponent << _FRACTION_BITS), jnp.float64)
    return exponent.astype(x.dtype) * math.log(2) + 2 * _odd_series(_ATANH_SERIES, (mantissa - 1) / (mantissa + 1))


def _odd_series(coefficients: list[float], x: Array) -> Array:
    square, total = x * x, jnp.zeros_like(x)
    for coefficient in reversed(coefficients):
        total = total * square + coefficient
    return x * total
