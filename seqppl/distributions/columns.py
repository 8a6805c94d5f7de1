"""An emission with its own family for each column."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints

from seqppl.distributions.emission import cdf_bounds, family_cdf_bounds, family_log_density, log_density, sample


class Columns(Distribution):
    """A vector of independent entries, one from each of several scalar distributions.

    Example:
        >>> from numpyro.distributions import Normal, Poisson
        >>> from seqppl.distributions import Columns
        >>> round(float(Columns([Normal(0.0, 1.0), Poisson(1.0)]).log_prob([0.0, 0.0])), 3)
        -1.919
    """

    pytree_data_fields = ("parts",)
    support = constraints.real_vector

    def __init__(self, parts: Sequence[Distribution], *, validate_args: bool | None = None) -> None:
        if any(part.event_shape for part in parts):
            raise ValueError("Columns takes one distribution of a single number for each column.")
        self.parts = tuple(parts)
        batch_shape = np.broadcast_shapes(*(part.batch_shape for part in parts))
        super().__init__(batch_shape, (len(parts),), validate_args=validate_args)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        keys = jax.random.split(key, len(self.parts))
        batch = (*sample_shape, *self.batch_shape)
        return _stack([sample(part, key, batch) for part, key in zip(self.parts, keys, strict=True)])

    def log_prob(self, value: Any) -> Array:
        return log_density(self, jnp.asarray(value), False)

    @property
    def mean(self) -> Array:
        return _stack([part.mean for part in self.parts])

    @property
    def variance(self) -> Array:
        return _stack([part.variance for part in self.parts])


def _stack(columns: Sequence[Array]) -> Array:
    return jnp.stack(jnp.broadcast_arrays(*columns), -1, dtype=jnp.result_type(float, *columns))


@family_log_density.register
def _(emission: Columns, y: Array, complete: bool) -> Array:
    terms = (log_density(part, y[..., k], complete) for k, part in enumerate(emission.parts))
    return sum(terms, jnp.zeros((), y.dtype))


@family_cdf_bounds.register
def _(emission: Columns, y: Array) -> tuple[Array, Array]:
    below, at_most = zip(*(cdf_bounds(part, y[..., k]) for k, part in enumerate(emission.parts)), strict=True)
    return _stack(below), _stack(at_most)
