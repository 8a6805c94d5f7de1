"""NumPyro's scalar families, over the whole range of their parameters.

Its own densities, distribution functions and samplers fail at the large values that an optimiser can reach, and
that large counts have. These stand in for them wherever such a family is an emission.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from numpyro.distributions.discrete import ZeroInflatedLogits, ZeroInflatedProbs
from scipy.special import gammaln

from seqppl.distributions import quadrature, special
from seqppl.distributions.emission import (
    cdf_bounds,
    family_cdf_bounds,
    family_log_density,
    family_log_prob,
    family_sample,
    family_table,
    log_density,
    log_prob,
    sample,
)
from seqppl.kernels.autodiff import fast_if, safe_log
from seqppl.kernels.matrices import matmul

Binomial: TypeAlias = dist.BinomialProbs | dist.BinomialLogits
Hurdle: TypeAlias = dist.HurdleProbs | dist.HurdleLogits
ZeroInflated: TypeAlias = ZeroInflatedProbs | ZeroInflatedLogits
Bounds = tuple[Array, Array]

# JAX draws Poisson counts in single precision. From this rate on, a normal draw with its skew corrected is closer.
_LARGE_RATE = 1000
# Up to this count, adding the masses is quicker than the integral.
_MAX_SUMMED = 500
_MIN_COLUMNS, _MAX_TABULATED = 4, 4096


def _floats(*values: Any) -> list[Array]:
    return [jnp.asarray(value, jnp.result_type(float, *values)) for value in values]


def _chances(emission: Any) -> tuple[Array, Array]:
    """Of success and of failure."""
    if isinstance(emission, dist.BinomialLogits):
        return jax.nn.sigmoid(emission.logits), jax.nn.sigmoid(-emission.logits)
    return emission.probs, 1 - emission.probs


def _count_bounds(emission: Any, y: Array, below: Array) -> Bounds:
    below = jnp.where(y > 0, below, 0)
    return below, below + jnp.exp(log_density(emission, y, False))


@family_log_prob.register
def _(emission: dist.BernoulliProbs, value: Array) -> Array:
    # NumPyro's own puts a floor under the probabilities.
    return safe_log(jnp.where(value == 1, emission.probs, 1 - emission.probs))


@family_log_prob.register
def _(emission: dist.Poisson, value: Array) -> Array:
    return special.poisson_log_pmf(*_floats(value, emission.rate))


@family_table.register
def _(entries: dist.Poisson, rows: Array, general: Callable[[], Array]) -> Array:
    """Two matrix products, where the counts are small enough for the textbook formula."""
    if rows.shape[1] < _MIN_COLUMNS:
        return general()
    rows, rate = _floats(rows, entries.rate)
    # Like `special.poisson_log_pmf`, it loses about as many units in the last place as the rates are large.
    limit = min(_MAX_TABULATED, int(jnp.finfo(rate.dtype).eps ** -0.3))
    seen = ~jnp.isnan(rows)
    counts = jnp.where(seen, rows, 0)

    def products() -> Array:
        factorials = gammaln(np.arange(limit) + 1.0).astype(rate.dtype)
        constant = jnp.asarray(factorials).at[counts.astype(np.int32)].get(mode="clip").sum(1, keepdims=True)
        return matmul(counts, jnp.log(rate).T) - matmul(seen.astype(rate.dtype), rate.T) - constant

    small = ((counts >= 0) & (counts < limit) & (counts == jnp.floor(counts))).all()
    return fast_if(small & ((rate > 0) & (rate < limit)).all(), products, jax.checkpoint(general))


@family_cdf_bounds.register
def _(emission: dist.Poisson, y: Array) -> Bounds:
    count, rate = _floats(y, emission.rate)
    largest = jnp.nanmax(count, initial=0)

    def summed() -> Array:
        def add(k: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            mass, below = carry
            return mass * rate / (k + 1).astype(rate.dtype), below + jnp.where(k < count, mass, 0)

        nothing = jnp.zeros(jnp.broadcast_shapes(count.shape, rate.shape), rate.dtype)
        return lax.fori_loop(0, largest.astype(int), add, (jnp.exp(-rate), nothing))[1]

    # At such rates the first mass does not underflow.
    few = (largest <= _MAX_SUMMED) & (rate.max() < -math.log(jnp.finfo(rate.dtype).tiny))
    return _count_bounds(emission, y, fast_if(few, summed, lambda: quadrature.gamma_tails(count, rate)[1]))


def _draw_counts(key: Array, rate: Array) -> Array:
    small_key, large_key = jax.random.split(key)
    root, z = jnp.sqrt(jnp.maximum(rate, _LARGE_RATE)), jax.random.normal(large_key, rate.shape, rate.dtype)
    # The Cornish-Fisher expansion of the quantile.
    large = jnp.floor(rate + root * z + (2 + z**2) / 6 - (2 * z + z**3) / (72 * root))
    small = jax.random.poisson(small_key, jnp.minimum(rate, _LARGE_RATE))
    return jnp.where(rate < _LARGE_RATE, small, large.astype(small.dtype))


@family_sample.register
def _(emission: dist.Poisson, key: Array, batch: tuple[int, ...]) -> Array:
    return _draw_counts(key, jnp.broadcast_to(_floats(emission.rate)[0], batch))


@family_log_prob.register
def _(emission: dist.GammaPoisson | dist.NegativeBinomialLogits, value: Array) -> Array:
    return special.negative_binomial_log_pmf(*_floats(value, emission.concentration, 1 / emission.rate))


@family_cdf_bounds.register
def _(emission: dist.GammaPoisson | dist.NegativeBinomialLogits, y: Array) -> Bounds:
    size, count, odds = _floats(emission.concentration, y, 1 / emission.rate)
    return _count_bounds(emission, y, quadrature.beta_cdf(size, count, 1 / (1 + odds), odds / (1 + odds)))


@family_sample.register
def _(emission: dist.GammaPoisson, key: Array, batch: tuple[int, ...]) -> Array:
    rate_key, count_key = jax.random.split(key)
    return _draw_counts(count_key, jax.random.gamma(rate_key, emission.concentration, batch) / emission.rate)


@family_log_prob.register
def _(emission: Binomial, value: Array) -> Array:
    return special.binomial_log_pmf(*_floats(value, emission.total_count, *_chances(emission)))


@family_cdf_bounds.register
def _(emission: Binomial, y: Array) -> Bounds:
    p, q = _chances(emission)
    return _count_bounds(emission, y, quadrature.beta_cdf(*_floats(emission.total_count - y + 1, y, q, p)))


@family_sample.register
def _(emission: Binomial, key: Array, batch: tuple[int, ...]) -> Array:
    p, q = _floats(*_chances(emission))
    rarer = jax.random.binomial(key, emission.total_count, jnp.minimum(p, q), batch, p.dtype)
    return jnp.where(p < q, rarer, emission.total_count - rarer).astype(int)


@family_log_prob.register
def _(emission: dist.Beta, value: Array) -> Array:
    a, b, p = _floats(emission.concentration1, emission.concentration0, value)
    inside = (p > 0) & (p < 1)
    p = jnp.where(inside, p, 0.5)
    at_edge = lax.stop_gradient(emission.log_prob(value))
    return jnp.where(inside, special.log_logit_beta(a, b, p, 1 - p) - jnp.log(p * (1 - p)), at_edge)


@family_cdf_bounds.register
def _(emission: dist.Beta, y: Array) -> Bounds:
    cdf = quadrature.beta_cdf(*_floats(emission.concentration1, emission.concentration0, y, 1 - y))
    return cdf, cdf


@family_log_prob.register
def _(emission: dist.BetaBinomial, value: Array) -> Array:
    a, b, up, down = _floats(emission.concentration1, emission.concentration0, value, emission.total_count - value)
    # The law of one negative binomial count, given its sum with another. That holds at any odds.
    odds = lax.stop_gradient((up + down) / (a + b))
    parts = special.log_negative_binomial(up, a, odds) + special.log_negative_binomial(down, b, odds)
    return parts - special.log_negative_binomial(up + down, a + b, odds)


@family_log_prob.register
def _(emission: dist.Gamma, value: Array) -> Array:
    return special.gamma_log_pdf(*_floats(value, emission.concentration, emission.rate))


@family_cdf_bounds.register
def _(emission: dist.Gamma, y: Array) -> Bounds:
    cdf = quadrature.gamma_tails(*_floats(emission.concentration, emission.rate * y))[0]
    return cdf, cdf


@family_sample.register
def _(emission: dist.Gamma, key: Array, batch: tuple[int, ...]) -> Array:
    draws = emission.expand(batch).sample(key)
    # At a small shape draws underflow to 0, which is outside the support.
    return jnp.maximum(draws, jnp.finfo(draws.dtype).tiny)


@family_log_prob.register
def _(emission: dist.StudentT, value: Array) -> Array:
    return special.log_student(((value - emission.loc) / emission.scale) ** 2, emission.df) - jnp.log(emission.scale)


@family_cdf_bounds.register
def _(emission: dist.StudentT, y: Array) -> Bounds:
    cdf = quadrature.student_cdf(*_floats((y - emission.loc) / emission.scale, emission.df))
    return cdf, cdf


@family_sample.register
def _(emission: dist.StudentT, key: Array, batch: tuple[int, ...]) -> Array:
    df = jnp.minimum(emission.df, special.MAX_DF)
    return dist.StudentT(df, emission.loc, emission.scale).expand(batch).sample(key)


@family_log_density.register
def _(emission: dist.VonMises, y: Array, complete: bool) -> Array:
    # Expanded, the sine of the difference takes the slow trigonometry once a step, and not once a state.
    angle = jnp.nan_to_num(y)
    cos, sin = lax.optimization_barrier((jnp.cos(angle / 2), jnp.sin(angle / 2)))
    towards = lax.optimization_barrier((jnp.cos(emission.loc / 2), jnp.sin(emission.loc / 2)))
    density = special.log_von_mises(*_floats(sin * towards[0] - cos * towards[1], emission.concentration))
    return jnp.where(jnp.isnan(y), 0, jnp.where(emission.support(angle), density, -jnp.inf))


@family_cdf_bounds.register
def _(emission: dist.VonMises, y: Array) -> Bounds:
    y, mean, concentration = _floats(y, emission.loc, emission.concentration)
    to_y, to_seam = (quadrature.von_mises_turns(angle - mean, concentration) for angle in (y, -math.pi))
    return to_y - to_seam, to_y - to_seam


@family_sample.register
def _(emission: dist.VonMises, key: Array, batch: tuple[int, ...]) -> Array:
    # NumPyro takes an arccosine, which has no digits left near 0. There the law is normal.
    (concentration,) = _floats(emission.concentration)
    limit = float(jnp.finfo(concentration.dtype).eps) ** -0.4
    wide = dist.VonMises(emission.loc, jnp.minimum(concentration, limit)).expand(batch).sample(key)
    narrow = emission.loc + jax.random.normal(key, batch, wide.dtype) * lax.rsqrt(concentration)
    return jnp.where(concentration < limit, wide, wrapped(narrow))


def wrapped(angle: Array) -> Array:
    return angle - 2 * math.pi * jnp.round(angle / (2 * math.pi))


def _log_gates(emission: Any) -> tuple[Array, Array]:
    """Of a certain zero, and of a draw from the base."""
    if isinstance(emission, dist.HurdleLogits | ZeroInflatedLogits):
        return jax.nn.log_sigmoid(emission.gate_logits), jax.nn.log_sigmoid(-emission.gate_logits)
    return safe_log(emission.gate), safe_log(1 - emission.gate)


@family_log_prob.register
def _(emission: Hurdle, value: Array) -> Array:
    zero, other = _log_gates(emission)
    if emission.support.is_discrete:
        other -= jnp.log(-jnp.expm1(log_prob(emission.base_dist, jnp.zeros((), int))))
    return jnp.where(value == 0, zero, other + log_prob(emission.base_dist, jnp.where(value == 0, 1, value)))


@family_log_prob.register
def _(emission: ZeroInflated, value: Array) -> Array:
    zero, other = _log_gates(emission)
    drawn = other + log_prob(emission.base_dist, value)
    return jnp.where(value == 0, jnp.logaddexp(zero, jnp.where(value == 0, drawn, 0)), drawn)


@family_cdf_bounds.register
def _(emission: Hurdle | ZeroInflated, y: Array) -> Bounds:
    below, at_most = cdf_bounds(emission.base_dist, y)
    if isinstance(emission, Hurdle):
        cut = cdf_bounds(emission.base_dist, jnp.zeros((), y.dtype))[1]
        below, at_most = (below - cut) / (1 - cut), (at_most - cut) / (1 - cut)
    gate = emission.gate
    return jnp.where(y == 0, 0, gate + (1 - gate) * below), gate + (1 - gate) * at_most


@family_sample.register
def _(emission: Hurdle | ZeroInflated, key: Array, batch: tuple[int, ...]) -> Array:
    gate_key, key = jax.random.split(key)
    draws = sample(emission.base_dist, key, batch)
    if isinstance(emission, Hurdle) and emission.support.is_discrete:

        def redraw(state: tuple[Array, Array]) -> tuple[Array, Array]:
            key, fresh = jax.random.split(state[0])
            return key, jnp.where(state[1] == 0, sample(emission.base_dist, fresh, batch), state[1])

        _, draws = lax.while_loop(lambda state: (state[1] == 0).any(), redraw, (jax.random.fold_in(key, 1), draws))
    return jnp.where(jax.random.bernoulli(gate_key, emission.gate, batch), 0, draws)
