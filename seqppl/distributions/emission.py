"""Densities, distribution functions and draws of any NumPyro distribution that is used as an emission.

Here values already broadcast against the distribution's batch, and NaN is missing, entry by entry.
"""

import math
import operator
from functools import partial, reduce, singledispatch
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import gammaln, i0e, ndtr, ndtri
from numpyro.distributions import Distribution, constraints

from seqppl.kernels.autodiff import finite_or_zero, log_sum_exp, safe_log
from seqppl.kernels.matrices import SHORT_AXIS, covariance_root, diagonal, invert_lower, matmul, matvec, outer

_QUADRATURE_POINTS = 256


def _event_axes(emission: Distribution) -> tuple[int, ...]:
    return tuple(range(-emission.event_dim, 0))


def _has_density_of(emission: Distribution, family: Any) -> bool:
    """A user's subclass with a `log_prob` of its own must not be taken for its parent."""
    return isinstance(emission, family) and type(emission).log_prob is getattr(family, "log_prob", None)


def log_density(emission: Distribution, y: Array, complete: bool) -> Array:
    """The log-density of the observed entries: 0 if there are none, and -inf outside the support."""
    registered = (kind for kind in type(emission).__mro__ if kind in family_log_density.registry)
    family = next((kind for kind in registered if _has_density_of(emission, kind)), object)
    return family_log_density.dispatch(family)(emission, y, complete)


@singledispatch
def family_log_density(emission: Distribution, y: Array, complete: bool) -> Array:
    missing = jnp.isnan(y)
    events = _event_axes(emission)
    usable = emission.support(y) & ~missing.any(events)
    # A value that is not used is replaced first: masking its density afterwards leaves a NaN gradient.
    stand_in = lax.stop_gradient(emission.support.feasible_like(jnp.zeros(jnp.shape(usable) + emission.event_shape)))
    value = jnp.where(jnp.expand_dims(usable, events), y, stand_in.astype(y.dtype))
    density = _log_prob(emission, value.astype(int) if emission.support.is_discrete else value)
    # A partly missing value of a family that cannot be marginalised has no density.
    unusable = jnp.where(missing.all(events), 0, jnp.where(missing.any(events), jnp.nan, -jnp.inf))
    return jnp.where(usable, density, unusable)


def _log_prob(emission: Distribution, value: Array) -> Array:
    if _has_density_of(emission, dist.BernoulliProbs):
        # NumPyro's own puts a floor under the probabilities.
        return safe_log(jnp.where(value == 1, emission.probs, 1 - emission.probs))
    if _has_density_of(emission, dist.Poisson):
        # NumPyro's own has a NaN gradient at a rate of zero.
        count = value.astype(jnp.result_type(float, emission.rate))
        return count * jnp.where(count > 0, safe_log(emission.rate), 0) - gammaln(count + 1) - emission.rate
    if _has_density_of(emission, dist.NegativeBinomial2):
        # NumPyro's own goes through betaln, which on JAX 0.10 has only eight digits.
        size, rate = emission.concentration, emission.rate
        count = value.astype(jnp.result_type(float, size))
        return (
            _log_rising_factorial(size, count)
            - gammaln(count + 1)
            - size * jnp.log1p(1 / rate)
            - count * jnp.log1p(rate)
        )
    return emission.log_prob(value)


def _log_rising_factorial(x: Array, count: Array) -> Array:
    """log Gamma(x + count) - log Gamma(x). For large x the difference would cancel, and Stirling's series is exact."""
    stirling = (x + count - 0.5) * jnp.log1p(count / x) + count * (jnp.log(x) - 1) - count / (12 * x * (x + count))
    return jnp.where(x > 1000, stirling, gammaln(x + count) - gammaln(x))


@jax.custom_jvp
def _normal_log_density(y: Array, loc: Array, scale: Array) -> Array:
    seen = ~jnp.isnan(y)
    standardised = (jnp.where(seen, y, 0) - loc) * (1 / scale) * seen.astype(y.dtype)
    return -(standardised**2) / 2 - jnp.log(math.sqrt(2 * math.pi) * scale) * seen.astype(y.dtype)


@partial(_normal_log_density.defjvp, symbolic_zeros=True)
def _(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    # The commonest emission by far. Written out, its gradient is two sums over time with no division in them.
    y, loc, scale = primals
    finite = jnp.isfinite(y).astype(y.dtype)
    standardised = (finite_or_zero(y) - loc) * (1 / scale) * finite
    slopes = -standardised, standardised, lax.optimization_barrier(standardised**2 - finite)
    moving = (slope * (t / scale) for slope, t in zip(slopes, tangents, strict=True) if not isinstance(t, SymbolicZero))
    return _normal_log_density(*primals), reduce(operator.add, moving)


@family_log_density.register
def _(emission: dist.Normal, y: Array, complete: bool) -> Array:
    dtype = jnp.result_type(y, emission.loc, emission.scale)
    shape = jnp.broadcast_shapes(y.shape, emission.batch_shape)
    # Parameters that vary with time need not exist where y is missing.
    parameters = (jnp.where(jnp.isnan(y), 1, x) if jnp.shape(x) == shape else x for x in (emission.loc, emission.scale))
    arguments = [jnp.asarray(x, dtype) for x in (y, *parameters)]
    if shape[-1:] > (SHORT_AXIS,):
        # A large table's slopes are found after the chain's passes, in the memory that those have freed.
        return (jax.checkpoint(_normal_log_density) if math.prod(shape) > 10**6 else _normal_log_density)(*arguments)
    return _normal_log_density(*(jnp.expand_dims(x, range(len(shape) - x.ndim)).T for x in arguments)).T


@family_log_density.register
def _(emission: dist.ExpandedDistribution, y: Array, complete: bool) -> Array:
    return log_density(emission.base_dist, y, complete) + jnp.zeros(emission.batch_shape, y.dtype)


@family_log_density.register
def _(emission: dist.Independent, y: Array, complete: bool) -> Array:
    return log_density(emission.base_dist, y, complete).sum(tuple(range(-emission.reinterpreted_batch_ndims, 0)))


def _by_component(emission: dist.MixtureSameFamily, y: Array, complete: bool) -> Array:
    """The log joint density of `y` and each component, along the last axis."""
    y = jnp.expand_dims(y, -1 - emission.event_dim)
    weights = jax.nn.log_softmax(emission.mixing_distribution.logits)
    return weights + log_density(emission.component_distribution, y, complete)


@family_log_density.register
def _(emission: dist.MixtureSameFamily, y: Array, complete: bool) -> Array:
    return log_sum_exp(_by_component(emission, y, complete))


@family_log_density.register
def _(emission: dist.VonMises, y: Array, complete: bool) -> Array:
    # Expanded, the cosine of the difference takes the slow trigonometry once a step, and not once a state.
    angle = jnp.nan_to_num(y)
    cos, sin = lax.optimization_barrier((jnp.cos(angle), jnp.sin(angle)))
    towards = lax.optimization_barrier((jnp.cos(emission.loc), jnp.sin(emission.loc)))
    density = emission.concentration * (cos * towards[0] + sin * towards[1] - 1)
    density -= jnp.log(2 * math.pi * i0e(emission.concentration))
    return jnp.where(jnp.isnan(y), 0, jnp.where(emission.support(angle), density, -jnp.inf))


@family_log_density.register
def _(emission: dist.MultivariateNormal, y: Array, complete: bool) -> Array:
    observed = ~jnp.isnan(y)
    root = emission.scale_tril
    if not complete:
        root = covariance_root(matmul(root, root.mT) * outer(observed, observed))
    standardised = matvec(invert_lower(root), jnp.where(observed, y, 0) - emission.loc)
    terms = -jnp.log(jnp.where(observed, diagonal(root), 1)) - (standardised**2 + math.log(2 * math.pi)) / 2
    return jnp.where(observed, terms, 0).sum(-1)


def normal_scores(probs: Array) -> Array:
    """Standard normal quantiles, kept finite where a probability has rounded to 0 or 1."""
    limits = jnp.finfo(probs.dtype)
    return ndtri(probs.clip(limits.tiny, 1 - limits.epsneg))


@singledispatch
def cdf_bounds(emission: Distribution, y: Array) -> tuple[Array, Array]:
    """P(Y < y) and P(Y <= y), for each entry on its own. They mean nothing where y is missing."""
    if emission.event_dim:
        raise ValueError(f"Residuals are not defined for {type(emission).__name__} emissions.")
    support = emission.support
    if support.is_discrete:
        return _summed_cdf(emission, y)
    if isinstance(emission, dist.HurdleProbs | dist.HurdleLogits):
        at_most = emission.gate + (1 - emission.gate) * emission.base_dist.cdf(y)
        return jnp.where(y == 0, 0, at_most), at_most
    cdf = _integrated_cdf(emission, y) if support == constraints.circular else emission.cdf(y)
    return cdf, cdf


def _summed_cdf(emission: Distribution, y: Array) -> tuple[Array, Array]:
    mass = jnp.exp(log_density(emission, y, False))
    if isinstance(emission, dist.Poisson | dist.GammaPoisson):
        at_most = emission.cdf(y)
        return at_most - mass, at_most

    def add_mass(value: Array, below: Array) -> Array:
        return below + jnp.where(value < y, jnp.exp(log_density(emission, value.astype(y.dtype), True)), 0)

    below = lax.fori_loop(0, jnp.nanmax(y, initial=0).astype(int), add_mass, jnp.zeros_like(mass))
    return below, below + mass


def _integrated_cdf(emission: Distribution, y: Array) -> Array:
    width = (y + jnp.pi) / _QUADRATURE_POINTS

    def add_strip(k: Array, total: Array) -> Array:
        return total + width * jnp.exp(log_density(emission, (k + 0.5) * width - jnp.pi, False))

    return lax.fori_loop(0, _QUADRATURE_POINTS, add_strip, jnp.zeros_like(log_density(emission, y, False)))


@cdf_bounds.register
def _(emission: dist.ExpandedDistribution | dist.Independent, y: Array) -> tuple[Array, Array]:
    return cdf_bounds(emission.base_dist, y)


@cdf_bounds.register
def _(emission: dist.MixtureSameFamily, y: Array) -> tuple[Array, Array]:
    axis = -1 - emission.event_dim
    weights = jnp.expand_dims(emission.mixing_distribution.probs, _event_axes(emission))
    below, at_most = cdf_bounds(emission.component_distribution, jnp.expand_dims(y, axis))
    return (weights * below).sum(axis), (weights * at_most).sum(axis)


@cdf_bounds.register
def _(emission: dist.MultivariateNormal, y: Array) -> tuple[Array, Array]:
    cdf = ndtr((y - emission.loc) / jnp.sqrt(emission.variance))
    return cdf, cdf


def given_observed(emission: Distribution, key: Array, y: Array) -> Array:
    """Draw the missing entries of `y`, which spans the emission's whole batch, given its other entries."""
    if isinstance(emission, dist.ExpandedDistribution | dist.Independent):
        return given_observed(emission.base_dist, key, y)
    if isinstance(emission, dist.MixtureSameFamily):
        choice_key, key = jax.random.split(key)
        chosen = jax.random.categorical(choice_key, _by_component(emission, y, False))
        axis = -1 - emission.event_dim
        repeated = jnp.repeat(jnp.expand_dims(y, axis), emission.mixture_size, axis)
        return select(given_observed(emission.component_distribution, key, repeated), chosen)
    observed = ~jnp.isnan(y)
    draw = emission.expand(y.shape[: y.ndim - emission.event_dim]).sample(key)
    if isinstance(emission, dist.MultivariateNormal):
        cov = emission.covariance_matrix
        whitener = invert_lower(covariance_root(cov * outer(observed, observed)))
        draw += matvec(cov, matvec(whitener.mT, matvec(whitener, jnp.where(observed, y - draw, 0))))
    return jnp.where(observed, y, draw)


def select(draws: Array, index: Array) -> Array:
    """One of `draws` for each entry of `index`, along the axis that follows those of `index`."""
    index_axes = index.ndim
    index = jnp.expand_dims(index, tuple(range(index_axes, draws.ndim)))
    return jnp.take_along_axis(draws, index, index_axes).squeeze(index_axes)
