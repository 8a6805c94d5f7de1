"""The multivariate normal and t as emissions, of which any entries may be missing."""

import math
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array

from seqppl.distributions.emission import (
    cdf_bounds,
    family_cdf_bounds,
    family_log_density,
    family_sample,
    given_observed,
)
from seqppl.distributions.special import MAX_DF, log_student
from seqppl.kernels.matrices import covariance_root, diagonal, inverse_root, invert_lower, matmul, matvec, outer

Elliptical: TypeAlias = dist.MultivariateNormal | dist.MultivariateStudentT


def scatter(emission: Any) -> Array:
    """The covariance of a normal, or the shape matrix of a t."""
    return matmul(emission.scale_tril, emission.scale_tril.mT)


def _whitened(emission: Any, y: Array, complete: bool) -> tuple[Array, Array, Array]:
    """The squared Mahalanobis distance of the observed entries, their number, and half their log-determinant."""
    observed = ~jnp.isnan(y)
    root = emission.scale_tril if complete else covariance_root(scatter(emission) * outer(observed, observed))
    standardised = matvec(invert_lower(root), jnp.where(observed, y, 0) - emission.loc)
    log_scales = jnp.log(jnp.where(observed, diagonal(root), 1))
    return jnp.where(observed, standardised**2, 0).sum(-1), observed.sum(-1, dtype=y.dtype), log_scales.sum(-1)


@family_log_density.register
def _(emission: dist.MultivariateNormal, y: Array, complete: bool) -> Array:
    squared, count, log_scale = _whitened(emission, y, complete)
    return -log_scale - (squared + count * math.log(2 * math.pi)) / 2


@family_log_density.register
def _(emission: dist.MultivariateStudentT, y: Array, complete: bool) -> Array:
    squared, count, log_scale = _whitened(emission, y, complete)
    return log_student(squared, emission.df, y.shape[-1] if complete else count) - log_scale


def marginals(emission: Any) -> dist.Distribution:
    """The law of each entry on its own, along the last axis of the batch."""
    scale = jnp.sqrt((emission.scale_tril**2).sum(-1))
    if isinstance(emission, dist.MultivariateStudentT):
        return dist.StudentT(jnp.expand_dims(emission.df, -1), emission.loc, scale)
    return dist.Normal(emission.loc, scale)


@family_cdf_bounds.register
def _(emission: Elliptical, y: Array) -> tuple[Array, Array]:
    return cdf_bounds(marginals(emission), y)


def _stretch(key: Array, df: Any, squared: Any, count: Any, batch: tuple[int, ...]) -> Array:
    """A t is a normal stretched at random. This draws that factor, given `count` entries at this squared distance."""
    df = jnp.minimum(df, MAX_DF)
    return jnp.sqrt((df + squared) / (2 * jax.random.gamma(key, (df + count) / 2, batch)))[..., None]


@family_sample.register
def _(emission: dist.MultivariateStudentT, key: Array, batch: tuple[int, ...]) -> Array:
    stretch_key, key = jax.random.split(key)
    noise = matvec(emission.scale_tril, jax.random.normal(key, batch + emission.event_shape))
    return emission.loc + _stretch(stretch_key, emission.df, 0, 0, batch) * noise


@given_observed.register
def _(emission: Elliptical, key: Array, y: Array) -> Array:
    observed, cov = ~jnp.isnan(y), scatter(emission)
    stretch_key, key = jax.random.split(key)
    noise = matvec(emission.scale_tril, jax.random.normal(key, y.shape, y.dtype))
    if isinstance(emission, dist.MultivariateStudentT):
        noise *= _stretch(stretch_key, emission.df, *_whitened(emission, y, False)[:2], y.shape[:-1])
    draw = emission.loc + noise
    whitener = inverse_root(cov * outer(observed, observed))
    draw += matvec(cov, matvec(whitener.mT, matvec(whitener, jnp.where(observed, y - draw, 0))))
    return jnp.where(observed, y, draw)
