"""The prior of a lag polynomial whose roots all lie outside the unit circle."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from seqppl.kernels.autoregression import from_partial_autocorrelations
from seqppl.zoo.base import Model
from seqppl.zoo.formulas.effects import Link, lift, with_effects
from seqppl.zoo.priors.supports import signed_beta


def partial_site(name: str) -> str:
    """The site of the partial autocorrelations from which this parameter is built."""
    return "_partial" if name == "coefficients" else f"_{name}_partial"


def stable_coefficients(model: Model, name: str, order: int, sign: int = 1) -> Any:
    """The coefficients of a stationary autoregression, or with `sign=-1` those of an invertible moving average."""
    if not order:
        return np.zeros(0)
    if model.given(name):
        return model.parameter(name, dist.Normal().expand((order,)), 0.3)

    def coefficients(partial: Any) -> Any:
        return sign * from_partial_autocorrelations(partial)

    # Partial autocorrelations map the cube (-1, 1)^order onto that region, one to one.
    shrinkage = 1 + np.arange(order) / 2
    partial = model.parameter(partial_site(name), signed_beta(shrinkage, shrinkage))
    numpyro.deterministic(name, coefficients(partial))
    link = Link(lambda value, by: jnp.tanh(jnp.arctanh(value) + sign * by), 0.5)
    return lift(coefficients, with_effects(model, name, partial, link))
