"""Coordinates in which an autoregression's coefficients and intercept are nearly independent in the posterior.

A whitened site keeps its name, its value and its prior. Only the map from the sampler's coordinates changes.
"""

from typing import Any

import jax.numpy as jnp
import numpyro
from jax import Array
from jax.scipy.linalg import solve_triangular
from numpyro.distributions import Distribution, biject_to, constraints
from numpyro.distributions.transforms import Transform
from numpyro.primitives import Messenger

from seqppl.distributions.validation import base_support
from seqppl.zoo.base import Model
from seqppl.zoo.formulas.effects import Link, prior_without_offset, with_effects


class _Coefficients(constraints.independent):
    """Any real array of this shape, (p,) or (p, E, E), reached as `centre + left z right` for z of shape (E, p E)."""

    def __init__(self, factors: dict[str, Any], shape: tuple[int, ...]) -> None:
        super().__init__(constraints.real, len(shape))
        self.factors, self.shape = factors, shape

    def tree_flatten(self) -> tuple[Any, Any]:
        fixed = {"shape": self.shape, "reinterpreted_batch_ndims": len(self.shape)}
        return (self.base_constraint, self.factors), (("base_constraint", "factors"), fixed)


class _Colouring(Transform):
    domain = constraints.real_matrix

    def __init__(self, support: _Coefficients) -> None:
        self.support = support

    @property
    def codomain(self) -> _Coefficients:
        return self.support

    def __call__(self, z: Array) -> Array:
        factors = self.support.factors
        rows = factors["centre"] + factors["left"] @ z @ factors["right"]
        return rows.reshape(*z.shape[:-1], -1, z.shape[-2]).swapaxes(-3, -2).reshape(self.forward_shape(z.shape))

    def _inverse(self, value: Array) -> Array:
        factors, shape = self.support.factors, self.inverse_shape(value.shape)
        rows = value.reshape(*shape[:-2], -1, shape[-2], shape[-2]).swapaxes(-3, -2).reshape(shape)

        def single(rows: Array) -> Array:
            rows = solve_triangular(factors["left"], rows - factors["centre"], lower=True)
            return solve_triangular(factors["right"], rows.T, trans="T", lower=True).T

        return jnp.vectorize(single, signature="(e,n)->(e,n)")(rows)

    def log_abs_det_jacobian(self, z: Array, value: Array, intermediates: Any = None) -> Array:
        left, right = (jnp.log(jnp.diag(self.support.factors[side])).sum() for side in ("left", "right"))
        return jnp.full(z.shape[:-2], left * z.shape[-1] + right * z.shape[-2])

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[:-2] + self.support.shape

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[: -len(self.support.shape)] + self.support.factors["centre"].shape

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.support,), (("support",), {})


biject_to.register(_Coefficients, _Colouring)


class _Whitened(Distribution):
    pytree_data_fields = ("prior", "factors")

    def __init__(self, prior: Distribution, factors: dict[str, Any]) -> None:
        self.prior, self.factors = prior, factors
        super().__init__((), prior.event_shape)

    @property
    def support(self) -> _Coefficients:
        return _Coefficients(self.factors, self.event_shape)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.prior.sample(key, sample_shape)

    def log_prob(self, value: Array) -> Array:
        return self.prior.log_prob(value)


class whitened(Messenger):
    """Within this, `coefficients` are sampled in the coordinates of `factors`, if they may be any real numbers."""

    def __init__(self, factors: dict[str, Any] | None) -> None:
        super().__init__()
        self.factors = factors

    def process_message(self, msg: dict[str, Any]) -> None:
        sampled = msg["type"] == "sample" and msg["name"] == "coefficients"
        if self.factors and sampled and base_support(msg["fn"].support) is constraints.real:
            msg["fn"] = _Whitened(msg["fn"], self.factors)


def centred_intercept(model: Model, default: Distribution, shift: Any, unit: Any) -> Any:
    """The parameter `intercept` less `shift`. That difference has the prior `default`, unless the user gave one.

    An intercept is nearly independent of the coefficients only in an equation written about the data's mean.
    """
    if model.given("intercept"):
        value = model.parameter("intercept", default, effects=False) - shift
    else:
        value = model.parameter("_centred_intercept", prior_without_offset(model, "intercept", default), effects=False)
        numpyro.deterministic("intercept", value + shift)
    return with_effects(model, "intercept", value, Link(jnp.add, unit))
