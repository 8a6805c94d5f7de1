"""Choosing ancestors, so that each particle's expected number of copies is proportional to its weight.

Weights need not sum to one. A particle of weight zero is never chosen.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax


def _running_total(values: Array) -> Array:
    def in_a_loop(values: Array) -> Array:
        return lax.scan(lambda total, value: (total + value,) * 2, jnp.zeros((), values.dtype), values)[1]

    # On a CPU the plain loop is several times faster than `cumsum`, which is built for parallel hardware.
    return lax.platform_dependent(values, cpu=in_a_loop, default=lambda x: jnp.cumsum(x, dtype=x.dtype))


def _one_from_each_stratum(weights: Array, offsets: Array) -> Array:
    """The owners of the points (k + offsets[k]) / N of the cumulative weight, found without a search."""
    count = len(weights)
    totals = _running_total(weights)
    edges = jnp.where(totals < totals[-1], totals * (count / totals[-1]), count)
    strata = edges.astype(jnp.int32)
    offset = offsets[jnp.minimum(strata, count - 1)] if offsets.ndim else offsets
    points_before = strata + (offset < edges - strata)
    # Point k belongs to the particle that follows all those with at most k points before their edge.
    return _running_total(jnp.zeros(count, jnp.int32).at[points_before].add(1, mode="drop"))


def systematic(key: Array, weights: Array) -> Array:
    """Evenly spaced points with one random shift: each count is within 1 of its expectation."""
    return _one_from_each_stratum(weights, jax.random.uniform(key, (), weights.dtype))


def stratified(key: Array, weights: Array) -> Array:
    """An independent point in each of N equal strata."""
    return _one_from_each_stratum(weights, jax.random.uniform(key, weights.shape, weights.dtype))


def multinomial(key: Array, weights: Array, shape: tuple[int, ...] | None = None) -> Array:
    """Independent draws; by default as many as there are weights."""
    totals = _running_total(weights)
    points = (1 - jax.random.uniform(key, weights.shape if shape is None else shape, weights.dtype)) * totals[-1]
    return jnp.searchsorted(totals, points).astype(jnp.int32)


RESAMPLERS: dict[str, Callable[[Array, Array], Array]] = {
    "systematic": systematic,
    "stratified": stratified,
    "multinomial": multinomial,
}
