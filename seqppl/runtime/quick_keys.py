"""Random keys for programs that run briefly. JAX's own hash takes longer to compile than most models do."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import define_prng_impl

from seqppl.kernels.particle.noise import split_mix

# Where a key's stream holds the keys that are split or folded from it, far from its random numbers.
_SPLIT, _FOLDED = np.uint64(1 << 62), np.uint64(1 << 63)


def _stream(key: Array, first: Any, shape: tuple[int, ...]) -> Array:
    positions = first + jnp.arange(1, math.prod(shape) + 1, dtype=np.uint64).reshape(shape)
    return split_mix(lax.bitcast_convert_type(key, np.uint64), positions)


def _as_key(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits.astype(np.uint64), np.uint32)


_SPLIT_MIX = define_prng_impl(
    key_shape=(2,),
    seed=_as_key,
    split=lambda key, shape: _as_key(_stream(key, _SPLIT, shape)),
    random_bits=lambda key, width, shape: _stream(key, np.uint64(0), shape).astype(f"uint{width}"),
    fold_in=lambda key, data: _as_key(_stream(key, _FOLDED + jnp.asarray(data, np.uint64), ())),
    name="split_mix",
    tag="mix",
)


def quick_key(raw: Any) -> Array:
    """A key of the SplitMix64 generator, from two 32-bit words. It needs JAX's 64-bit types."""
    return jax.random.wrap_key_data(raw, impl=_SPLIT_MIX)
