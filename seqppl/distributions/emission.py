"""Densities, distribution functions and draws of any NumPyro distribution that is used as an emission.

Here values already broadcast against the distribution's batch, and NaN is missing, entry by entry.
The modules `families`, `elliptical`, `rounded` and `columns` register particular families.
"""

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial, reduce, singledispatch
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import ndtri
from numpyro.distributions import Distribution, constraints

from seqppl.distributions.validation import UnsupportedQuery
from seqppl.kernels.autodiff import finite_or_zero, log_sum_exp
from seqppl.kernels.matrices import SHORT_AXIS

_QUADRATURE_POINTS = 256


@contextmanager
def needing(emission: Distribution, what: str) -> Iterator[None]:
    """NumPyro raises a bare `NotImplementedError` for what a distribution lacks."""
    try:
        yield
    except NotImplementedError as error:
        raise UnsupportedQuery(f"This needs the {what} of {type(emission).__name__}, which has none.") from error


def _event_axes(emission: Distribution) -> tuple[int, ...]:
    return tuple(range(-emission.event_dim, 0))


def _implementation(generic: Any, emission: Distribution, *methods: str) -> Any:
    """What is registered for the emission's family. A subclass with such a method of its own is another family."""
    own = type(emission)
    for kind in own.__mro__:
        if kind in generic.registry and all(getattr(own, name) is getattr(kind, name, None) for name in methods):
            return generic.registry[kind]
    return generic.registry[object]


def log_density(emission: Distribution, y: Array, complete: bool) -> Array:
    """The log-density of the observed entries: 0 if there are none, and -inf outside the support."""
    return _implementation(family_log_density, emission, "log_prob")(emission, y, complete)


def log_prob(emission: Distribution, value: Array) -> Array:
    """`emission.log_prob`, for a value in the support, with all its digits."""
    return _implementation(family_log_prob, emission, "log_prob")(emission, value)


def cdf_bounds(emission: Distribution, y: Array) -> tuple[Array, Array]:
    """P(Y < y) and P(Y <= y), for each entry on its own. They mean nothing where y is missing."""
    with needing(emission, "`cdf` method"):
        return _implementation(family_cdf_bounds, emission, "log_prob", "cdf")(emission, y)


def sample(emission: Distribution, key: Array, batch: tuple[int, ...]) -> Array:
    """Independent draws in this shape, to which the emission's batch must broadcast."""
    with needing(emission, "`sample` method"):
        return _implementation(family_sample, emission, "sample")(emission, key, batch)


@singledispatch
def family_log_density(emission: Distribution, y: Array, complete: bool) -> Array:
    missing = jnp.isnan(y)
    events = _event_axes(emission)
    usable = emission.support(y) & ~missing.any(events)
    # A value that is not used is replaced first: masking its density afterwards leaves a NaN gradient.
    stand_in = lax.stop_gradient(emission.support.feasible_like(jnp.zeros(jnp.shape(usable) + emission.event_shape)))
    value = jnp.where(jnp.expand_dims(usable, events), y, stand_in.astype(y.dtype))
    density = log_prob(emission, value.astype(int) if emission.support.is_discrete else value)
    # A partly missing value of a family that cannot be marginalised has no density.
    unusable = jnp.where(missing.all(events), 0, jnp.where(missing.any(events), jnp.nan, -jnp.inf))
    return jnp.where(usable, density, unusable)


@singledispatch
def family_log_prob(emission: Distribution, value: Array) -> Array:
    return emission.log_prob(value)


@family_log_prob.register
def _(emission: dist.ExpandedDistribution, value: Array) -> Array:
    density = log_prob(emission.base_dist, value)
    return density + jnp.zeros(emission.batch_shape, density.dtype)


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


@singledispatch
def family_table(entries: Distribution, rows: Array, general: Callable[[], Array]) -> Array:
    """The log-density of each of `rows` (T, E) in each state, for independent entries with batch shape (K, E)."""
    return general()


@family_log_density.register
def _(emission: dist.Independent, y: Array, complete: bool) -> Array:
    entries = emission.base_dist

    def general() -> Array:
        return log_density(entries, y, complete).sum(tuple(range(-emission.reinterpreted_batch_ndims, 0)))

    if emission.event_dim == len(emission.batch_shape) == 1 and y.shape[1:] == (1, *emission.event_shape):
        return _implementation(family_table, entries, "log_prob")(entries, y[:, 0], general)
    return general()


def _by_component(emission: dist.MixtureSameFamily, y: Array, complete: bool) -> Array:
    """The log joint density of `y` and each component, along the last axis."""
    y = jnp.expand_dims(y, -1 - emission.event_dim)
    weights = jax.nn.log_softmax(emission.mixing_distribution.logits)
    return weights + log_density(emission.component_distribution, y, complete)


@family_log_density.register
def _(emission: dist.MixtureSameFamily, y: Array, complete: bool) -> Array:
    return log_sum_exp(_by_component(emission, y, complete))


def normal_scores(probs: Array) -> Array:
    """Standard normal quantiles, kept finite where a probability has rounded to 0 or 1."""
    limits = jnp.finfo(probs.dtype)
    return ndtri(probs.clip(limits.tiny, 1 - limits.epsneg))


def symbol_scores(probs: Array, y: Array) -> tuple[Array, Array]:
    """Normal scores of P(Y < y) and P(Y <= y), from the probabilities of the symbols 0, 1, ...; NaN where y is."""
    symbols = jnp.arange(probs.shape[-1])
    below, at_most = ((probs * counted).sum(-1) for counted in (symbols < y[..., None], symbols <= y[..., None]))
    return bound_scores((below, at_most), y)


def bound_scores(bounds: Iterable[Array], y: Array) -> tuple[Array, Array]:
    """Normal scores of P(Y < y) and P(Y <= y); NaN where y is."""
    low, high = (jnp.where(jnp.isnan(y), jnp.nan, normal_scores(bound)) for bound in bounds)
    return low, high


@singledispatch
def family_cdf_bounds(emission: Distribution, y: Array) -> tuple[Array, Array]:
    if emission.event_dim:
        raise UnsupportedQuery(f"Residuals are not defined for {type(emission).__name__} emissions.")
    support = emission.support
    if support.is_discrete:
        return _summed_cdf(emission, y)
    cdf = _integrated_cdf(emission, y) if support == constraints.circular else emission.cdf(y)
    # NumPyro's formulas hold only within the support.
    cdf = jnp.where(y < getattr(support, "lower_bound", -jnp.inf), 0, cdf)
    cdf = jnp.where(y > getattr(support, "upper_bound", jnp.inf), 1, cdf)
    return cdf, cdf


def _summed_cdf(emission: Distribution, y: Array) -> tuple[Array, Array]:
    mass = jnp.exp(log_density(emission, y, False))

    def add_mass(value: Array, below: Array) -> Array:
        return below + jnp.where(value < y, jnp.exp(log_density(emission, value.astype(y.dtype), True)), 0)

    below = lax.fori_loop(0, jnp.nanmax(y, initial=0).astype(int), add_mass, jnp.zeros_like(mass))
    return below, below + mass


def _integrated_cdf(emission: Distribution, y: Array) -> Array:
    width = (y + jnp.pi) / _QUADRATURE_POINTS

    def add_strip(k: Array, total: Array) -> Array:
        return total + width * jnp.exp(log_density(emission, (k + 0.5) * width - jnp.pi, False))

    return lax.fori_loop(0, _QUADRATURE_POINTS, add_strip, jnp.zeros_like(log_density(emission, y, False)))


@family_cdf_bounds.register
def _(emission: dist.ExpandedDistribution | dist.Independent, y: Array) -> tuple[Array, Array]:
    return cdf_bounds(emission.base_dist, y)


@family_cdf_bounds.register
def _(emission: dist.MixtureSameFamily, y: Array) -> tuple[Array, Array]:
    axis = -1 - emission.event_dim
    weights = jnp.expand_dims(emission.mixing_distribution.probs, _event_axes(emission))
    below, at_most = cdf_bounds(emission.component_distribution, jnp.expand_dims(y, axis))
    return (weights * below).sum(axis), (weights * at_most).sum(axis)


@singledispatch
def family_sample(emission: Distribution, key: Array, batch: tuple[int, ...]) -> Array:
    return emission.expand(batch).sample(key)


@family_sample.register
def _(emission: dist.ExpandedDistribution | dist.Independent, key: Array, batch: tuple[int, ...]) -> Array:
    entries = emission.event_shape[: emission.event_dim - emission.base_dist.event_dim]
    return sample(emission.base_dist, key, batch + entries)


@family_sample.register
def _(emission: dist.MixtureSameFamily, key: Array, batch: tuple[int, ...]) -> Array:
    choice_key, key = jax.random.split(key)
    draws = sample(emission.component_distribution, key, (*batch, emission.mixture_size))
    return select(draws, sample(emission.mixing_distribution, choice_key, batch))


@singledispatch
def given_observed(emission: Distribution, key: Array, y: Array) -> Array:
    """Draw the missing entries of `y`, which spans the emission's whole batch, given its other entries."""
    return jnp.where(jnp.isnan(y), sample(emission, key, y.shape[: y.ndim - emission.event_dim]), y)


@given_observed.register
def _(emission: dist.ExpandedDistribution | dist.Independent, key: Array, y: Array) -> Array:
    return given_observed(emission.base_dist, key, y)


@given_observed.register
def _(emission: dist.MixtureSameFamily, key: Array, y: Array) -> Array:
    choice_key, key = jax.random.split(key)
    chosen = jax.random.categorical(choice_key, _by_component(emission, y, False))
    axis = -1 - emission.event_dim
    repeated = jnp.repeat(jnp.expand_dims(y, axis), emission.mixture_size, axis)
    return select(given_observed(emission.component_distribution, key, repeated), chosen)


def select(draws: Array, index: Array) -> Array:
    """One of `draws` for each entry of `index`, along the axis that follows those of `index`."""
    index_axes = index.ndim
    index = jnp.expand_dims(index, tuple(range(index_axes, draws.ndim)))
    return jnp.take_along_axis(draws, index, index_axes).squeeze(index_axes)
