"""Priors that NumPyro lacks, chiefly on arrays in which some entries are exactly zero.

There the sampler sees only the free entries, and everything else sees the whole array.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln
from jax.scipy.stats import norm
from numpyro.distributions import Beta, Dirichlet, Distribution, TransformedDistribution, biject_to, constraints
from numpyro.distributions.transforms import AffineTransform, Transform


def frozen_mask(mask: np.ndarray) -> tuple[tuple[int, ...], bytes]:
    return mask.shape, np.ascontiguousarray(mask, bool).tobytes()


def thawed_mask(frozen: tuple[tuple[int, ...], bytes]) -> np.ndarray:
    return np.frombuffer(frozen[1], bool).reshape(frozen[0])


class Masked(constraints.Constraint):
    """Arrays of the mask's shape, zero outside it."""

    def __init__(self, mask: np.ndarray, base: Any = None) -> None:
        self.frozen, self.base = frozen_mask(mask), base

    @property
    def mask(self) -> np.ndarray:
        return thawed_mask(self.frozen)

    @property
    def free(self) -> np.ndarray:
        return self.mask

    @property
    def event_dim(self) -> int:
        return self.mask.ndim

    def _all(self, holds: Array) -> Array:
        return holds.all(tuple(range(-self.event_dim, 0)))

    def __call__(self, x: Any) -> Any:
        return self._all(jnp.where(self.mask, self.base(x), x == 0))

    def transform(self) -> Transform:
        return _Scatter(self)

    def fill(self, spread: Array) -> Array:
        """The value, from an array that holds the unconstrained entries in their places."""
        return jnp.where(self.mask, biject_to(self.base)(spread), 0)

    def unfill(self, value: Array) -> Array:
        return biject_to(self.base).inv(value)

    def log_volume(self, spread: Array, value: Array) -> Array:
        return biject_to(self.base).log_abs_det_jacobian(spread, value)

    def feasible_like(self, prototype: Any) -> Any:
        return self.fill(jnp.zeros_like(prototype))

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.base,), (("base",), {"frozen": self.frozen})


class SparseSimplex(Masked):
    """Rows of probabilities. Each row's free coordinates are log-ratios to one reference entry.

    The reference is the diagonal, where there is one, and else the first allowed entry.
    """

    @property
    def reference(self) -> np.ndarray:
        mask = self.mask
        preference = mask * (1 + np.eye(len(mask))) if mask.ndim == 2 and len(mask) == mask.shape[1] else mask
        return np.arange(mask.shape[-1]) == preference.argmax(-1)[..., None]

    @property
    def free(self) -> np.ndarray:
        return self.mask & ~self.reference

    def __call__(self, x: Any) -> Any:
        return self._all(constraints.simplex(x)[..., None] & (self.mask | (x == 0)))

    def fill(self, spread: Array) -> Array:
        return jax.nn.softmax(jnp.where(self.mask, spread, -jnp.inf))

    def unfill(self, value: Array) -> Array:
        return jnp.log(value / (value * self.reference).sum(-1, keepdims=True))

    def log_volume(self, spread: Array, value: Array) -> Array:
        return jax.nn.log_softmax(jnp.where(self.mask, spread, -jnp.inf))


class _Scatter(Transform):
    domain = constraints.real_vector

    def __init__(self, codomain: Masked) -> None:
        self.masked = codomain

    @property
    def codomain(self) -> Masked:
        return self.masked

    def _spread(self, x: Array) -> Array:
        free = self.codomain.free
        if not free.any():
            return jnp.zeros(x.shape[:-1] + free.shape, x.dtype)
        return jnp.where(free, x[..., np.maximum(free.cumsum().reshape(free.shape) - 1, 0)], 0)

    def __call__(self, x: Array) -> Array:
        return self.codomain.fill(self._spread(x))

    def _inverse(self, y: Array) -> Array:
        return self.codomain.unfill(y)[(..., *np.nonzero(self.codomain.free))]

    def log_abs_det_jacobian(self, x: Array, y: Array, intermediates: Any = None) -> Array:
        terms = jnp.where(self.codomain.mask, self.codomain.log_volume(self._spread(x), y), 0)
        return terms.sum(tuple(range(-self.codomain.event_dim, 0)))

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[:-1] + self.codomain.mask.shape

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*shape[: len(shape) - self.codomain.event_dim], int(self.codomain.free.sum()))

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.masked,), (("masked",), {})


biject_to.register(Masked, Masked.transform)
biject_to.register(SparseSimplex, Masked.transform)


class SparseDirichlet(Distribution):
    """Rows of probabilities, each Dirichlet on its allowed entries and zero on the others."""

    arg_constraints: ClassVar = {"concentration": constraints.positive}
    pytree_aux_fields = ("frozen",)

    def __init__(self, concentration: Any, allowed: np.ndarray, *, validate_args: bool | None = None) -> None:
        self.concentration, self.frozen = concentration, frozen_mask(allowed)
        super().__init__((), allowed.shape, validate_args=validate_args)

    @property
    def support(self) -> SparseSimplex:
        return SparseSimplex(thawed_mask(self.frozen))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.support.fill(jax.random.loggamma(key, self.concentration, self.shape(sample_shape)))

    def log_prob(self, value: Array) -> Array:
        allowed = thawed_mask(self.frozen)
        concentration = jnp.where(allowed, self.concentration, 1.0)
        kernel = (concentration - 1) * jnp.log(jnp.where(concentration == 1, 1, value)) - gammaln(concentration)
        rows = kernel.sum(-1) + gammaln((concentration * allowed).sum(-1))
        return rows.sum(tuple(range(1 - self.event_dim, 0)))


def flat_probabilities(*shape: int) -> SparseDirichlet:
    return SparseDirichlet(1.0, np.ones(shape, bool))


def signed_beta(a: Any, b: Any) -> Distribution:
    """Beta(a, b), stretched to (-1, 1)."""
    return TransformedDistribution(Beta(a, b), AffineTransform(-1.0, 2.0, domain=constraints.unit_interval))


class ZeroElsewhere(Distribution):
    """Independent entries from `base` where `free` is true, and zeros elsewhere."""

    pytree_data_fields = ("base",)
    pytree_aux_fields = ("frozen",)

    def __init__(self, base: Distribution, free: np.ndarray, *, validate_args: bool | None = None) -> None:
        self.base, self.frozen = base, frozen_mask(free)
        super().__init__((), free.shape, validate_args=validate_args)

    @property
    def support(self) -> Masked:
        return Masked(thawed_mask(self.frozen), self.base.support)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.where(thawed_mask(self.frozen), self.base.expand(self.event_shape).sample(key, sample_shape), 0)

    def log_prob(self, value: Array) -> Array:
        free = thawed_mask(self.frozen)
        terms = self.base.log_prob(jnp.where(free, value, self.base.support.feasible_like(value)))
        return jnp.where(free, terms, 0).sum(tuple(range(-self.event_dim, 0)))


class SortedNormal(Distribution):
    """`size` independent draws from N(0, scale), in increasing order."""

    arg_constraints: ClassVar = {"scale": constraints.positive}
    support = constraints.ordered_vector

    def __init__(self, scale: float, size: int, *, validate_args: bool | None = None) -> None:
        self.scale = scale
        super().__init__((), (size,), validate_args=validate_args)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.sort(self.scale * jax.random.normal(key, self.shape(sample_shape)))

    def log_prob(self, value: Array) -> Array:
        return norm.logpdf(value, 0, self.scale).sum(-1) + gammaln(self.event_shape[0] + 1.0)


def restricted(prior: Distribution, default: Distribution) -> Distribution:
    """The user's prior, made to respect the zeros of the default that it replaces."""
    if isinstance(default, ZeroElsewhere) and not prior.event_dim:
        return ZeroElsewhere(prior, thawed_mask(default.frozen))
    if isinstance(default, SparseDirichlet) and not default.support.mask.all():
        while hasattr(prior, "base_dist"):
            prior = prior.base_dist
        if not isinstance(prior, Dirichlet):
            raise ValueError("With forbidden moves, the prior for the transition matrix must be a Dirichlet.")
        return SparseDirichlet(prior.concentration, default.support.mask)
    return prior
