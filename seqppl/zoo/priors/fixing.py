"""Priors on arrays of which some entries are fixed and the rest are estimated.

The site's value is the whole array, and the sampler sees only the free entries.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Dirichlet, Distribution, ExpandedDistribution, Independent, biject_to, constraints

from seqppl.distributions.validation import base_support
from seqppl.zoo.priors.supports import Masked, SparseDirichlet, SparseSimplex, ZeroElsewhere

_SYMMETRIC = (constraints.positive_definite, constraints.positive_semidefinite, constraints.corr_matrix)


class _Entries(Masked):
    """Arrays that equal `values` outside the mask, and whose other entries each satisfy `base`."""

    def __init__(self, mask: np.ndarray, base: Any, values: Any) -> None:
        super().__init__(mask, base)
        self.values = values

    def __call__(self, x: Any) -> Any:
        return self._all(jnp.where(self.mask, self.base(x), x == self.values))

    def fill(self, spread: Array) -> Array:
        return jnp.where(self.mask, super().fill(spread), self.values)

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.base, self.values), (("base", "values"), {"frozen": self.frozen})


class _Probabilities(_Entries, SparseSimplex):
    """Rows of probabilities, whose free entries share what the fixed ones leave."""

    @property
    def remainder(self) -> Array:
        return 1 - jnp.where(self.mask, 0, self.values).sum(-1, keepdims=True)

    def __call__(self, x: Any) -> Any:
        return self._all(constraints.simplex(x)[..., None] & (self.mask | (x == self.values)))

    def _logits(self, spread: Array) -> Array:
        return jnp.where(self.mask | ~self.mask.any(-1, keepdims=True), spread, -jnp.inf)

    def fill(self, spread: Array) -> Array:
        return jnp.where(self.mask, self.remainder * jax.nn.softmax(self._logits(spread)), self.values)

    def log_volume(self, spread: Array, value: Array) -> Array:
        return jax.nn.log_softmax(self._logits(spread))


class _Symmetric(_Entries):
    """Symmetric matrices, with logarithms of the free variances and inverse tanh of the free correlations."""

    @property
    def free(self) -> np.ndarray:
        return np.tril(self.mask)

    @property
    def _diagonal(self) -> np.ndarray:
        return np.eye(self.mask.shape[-1], dtype=bool)

    def __call__(self, x: Any) -> Any:
        return self._all(self.base(x)[..., None, None] & (self.mask | (x == self.values)))

    @staticmethod
    def _units(matrix: Array) -> Array:
        variance = jnp.diagonal(matrix, 0, -2, -1)
        # A state without noise has a fixed variance of 0, where the square root has no slope.
        sd = jnp.sqrt(jnp.where(variance > 0, variance, 1)) * (variance > 0)
        return sd[..., None] * sd[..., None, :]

    def fill(self, spread: Array) -> Array:
        variances = jnp.where(self.mask, jnp.exp(spread * self._diagonal), self.values)
        covariances = jnp.tanh(spread + spread.mT) * self._units(variances)
        return jnp.where(self.mask & ~self._diagonal, covariances, variances)

    def unfill(self, value: Array) -> Array:
        return jnp.where(self._diagonal, jnp.log(value), jnp.arctanh(value / self._units(value)))

    def log_volume(self, spread: Array, value: Array) -> Array:
        between = self.free & ~self._diagonal
        slope = jnp.where(between, self._units(value) / jnp.cosh(spread * between) ** 2, 1)
        return jnp.log(slope) + spread * self._diagonal


for _support in (_Entries, _Probabilities, _Symmetric):
    biject_to.register(_support, Masked.transform)


class PartlyFixed(Distribution):
    """`prior`, given the entries that `support` fixes. The density is right up to a constant."""

    pytree_data_fields = ("prior", "_support")

    def __init__(self, prior: Distribution, support: _Entries, *, validate_args: bool | None = None) -> None:
        self.prior, self._support = prior, support
        super().__init__((), support.mask.shape, validate_args=validate_args)

    @property
    def support(self) -> _Entries:
        return self._support

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        support = self.support
        if isinstance(self.prior, SparseDirichlet):
            return support.fill(jax.random.loggamma(key, self.prior.concentration, self.shape(sample_shape)))
        if isinstance(self.prior, ZeroElsewhere):
            return jnp.where(support.mask, self.prior.sample(key, sample_shape), support.values)
        raise NotImplementedError

    def log_prob(self, value: Array) -> Array:
        if isinstance(self.prior, SparseDirichlet):
            exponent = jnp.where(self.support.mask, self.prior.concentration - 1, 0)
            terms = exponent * jnp.log(jnp.where(exponent == 0, 1, value))
        else:
            terms = self.prior.log_prob(value)
        return terms.reshape(*value.shape[: value.ndim - self.event_dim], -1).sum(-1)


def unwrapped(prior: Distribution) -> Distribution:
    """The distribution that `expand` and `to_event` were called on."""
    while isinstance(prior, Independent | ExpandedDistribution):
        prior = prior.base_dist
    return prior


def partly_fixed(name: str, prior: Distribution, values: Any, free: np.ndarray) -> Distribution:
    """`prior`, with the entries that are not `free` held at `values`."""
    values, inner = jnp.where(free, 0, values), unwrapped(prior)
    support = base_support(inner.support)
    if isinstance(support, Masked):
        free = free & support.mask
    if isinstance(inner, Dirichlet | SparseDirichlet):
        return PartlyFixed(SparseDirichlet(inner.concentration, free), _Probabilities(free, None, values))
    if isinstance(inner, ZeroElsewhere) or not inner.event_dim:
        entry = inner.base if isinstance(inner, ZeroElsewhere) else inner
        return PartlyFixed(ZeroElsewhere(entry, free), _Entries(free, entry.support, values))
    if not support.event_dim:
        return PartlyFixed(prior, _Entries(free, support, values))
    if any(support is symmetric for symmetric in _SYMMETRIC) and (free == free.mT).all():
        if support is constraints.corr_matrix:
            diagonal = np.eye(free.shape[-1], dtype=bool)
            free, values = free & ~diagonal, jnp.where(diagonal, 1, values)
        return PartlyFixed(prior, _Symmetric(free, support, values))
    raise ValueError(
        f"The entries of {name} constrain each other, so those given cannot be fixed alone. Fix it whole or not at "
        "all; in a symmetric matrix, leave both of two mirrored entries free."
    )
