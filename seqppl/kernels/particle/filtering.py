"""The particle filter: resample if the weights are uneven, move, and weight by the observation.

    w[t, n] = W[t-1, n] p(y[t] | x[t, n]) p(x[t, n] | x[t-1, n]) / q(x[t, n] | x[t-1, n], y[t])

W is w normalised, and q the proposal, by default the transition itself. The product over t of
sum_n w[t, n] is an unbiased estimate of p(y).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels.autodiff import fast_if, finite_or_zero
from seqppl.kernels.particle.cloud import Cloud
from seqppl.kernels.particle.model import Model, Series
from seqppl.kernels.particle.resampling import RESAMPLERS


class Settings(NamedTuple):
    particles: int = 1000
    resampling: str = "systematic"
    ess_threshold: float = 0.5  # resample when the effective sample size is at most this share of the particles


class Step(NamedTuple):
    """All that is known at one time. Whatever the caller does not keep is never computed."""

    now: Series
    predicted: Cloud  # given the observations before this one
    filtered: Cloud
    ancestors: Array  # each particle's parent in the cloud before; meaningless at the start of a sequence


class Filtered(NamedTuple):
    last: Cloud
    log_increments: Array  # (T,): log p(y[t] | y[:t]); 0 where y[t] is missing, -inf if no particle allows it
    ess: Array  # (T,): the effective sample size; 0 if no particle allows y[t]
    kept: Any


def _weigh(model: Model, proposed: Cloud, now: Series) -> tuple[Cloud, Array, Array]:
    missing = jnp.isnan(now.y).all()
    scores = model.log_emission(proposed.particles, now.y, now.covariates)
    # A particle without weight may lie where the emission is undefined.
    unscored = missing | jnp.isneginf(proposed.log_weights)
    log_weights = proposed.log_weights + jnp.where(unscored, 0, scores).astype(proposed.log_weights.dtype)
    shift = lax.stop_gradient(finite_or_zero(log_weights.max()))
    weights = jnp.exp(log_weights - shift)
    total = weights.sum()
    log_total = shift + jnp.log(total)
    # When every weight is lost the filter goes on from even ones, so that no NaN follows the -inf.
    alive = jnp.isfinite(log_total)
    log_weights = jnp.where(alive, log_weights - log_total, -math.log(len(weights)))
    ess = jnp.where(alive, 1 / ((weights / total) ** 2).sum(), 0)
    # An infinite density is a fault of the model, and a sampler must not take it for a good fit.
    log_increment = jnp.where(missing, 0, jnp.where(jnp.isposinf(log_total), jnp.nan, log_total))
    return Cloud(proposed.particles, log_weights), log_increment, ess


def _resample(key: Array, settings: Settings, cloud: Cloud, ess: Array) -> tuple[Cloud, Array]:
    count = len(cloud.particles)
    due = ess <= settings.ess_threshold * count
    unchanged = cloud, jnp.arange(count, dtype=jnp.int32)

    def resampled() -> tuple[Cloud, Array]:
        ancestors = RESAMPLERS[settings.resampling](key, lax.stop_gradient(cloud.weights))
        fresh = Cloud.even(cloud.particles[ancestors], cloud.log_weights.dtype), ancestors
        # Under vmap, this branch runs for all if it is due for any.
        return jax.tree.map(lambda new, old: jnp.where(due, new, old), fresh, unchanged)

    return fast_if(~due, lambda: unchanged, resampled)


def _move(key: Array, model: Model, cloud: Cloud, now: Series) -> tuple[Cloud, Cloud]:
    """The cloud moved by the transition, and by the proposal where there is one and y is complete."""

    def blind() -> Cloud:
        return Cloud(model.transition(key, cloud.particles, now.covariates), cloud.log_weights)

    def guided() -> Cloud:
        particles, log_ratio = model.proposal(key, cloud.particles, now.y, now.covariates)
        return Cloud(particles, cloud.log_weights + log_ratio.astype(cloud.log_weights.dtype))

    predicted = blind()
    return predicted, predicted if model.proposal is None else lax.cond(jnp.isnan(now.y).any(), blind, guided)


def run(
    key: Array,
    model: Model,
    series: Series,
    settings: Settings,
    keep: Callable[[Step], Any] = lambda step: None,
    after: Cloud | None = None,
) -> Filtered:
    """Filter `series`, from the cloud `after` if one precedes it, and stack `keep(step)` over time."""
    dtype = jnp.result_type(float, series.y)
    count = settings.particles if after is None else len(after.particles)

    def born(key: Array, now: Series) -> Cloud:
        return Cloud.even(model.initial(key, count, now.covariates), dtype)

    def finish(now: Series, predicted: Cloud, proposed: Cloud, ancestors: Array) -> Any:
        filtered, log_increment, ess = _weigh(model, proposed, now)
        return (filtered, ess), (log_increment, ess, keep(Step(now, predicted, filtered, ancestors)))

    def step(carry: tuple[Cloud, Array], inputs: tuple[Array, Series]) -> Any:
        (resampling_key, key), now = inputs
        cloud, ancestors = _resample(resampling_key, settings, *carry)
        if now.starts is None:
            return finish(now, *_move(key, model, cloud, now), ancestors)
        predicted, proposed = lax.cond(now.starts, lambda: (born(key, now),) * 2, lambda: _move(key, model, cloud, now))
        return finish(now, predicted, proposed, ancestors)

    keys = jax.random.split(key, (len(series.y), 2))
    if after is not None:
        after = Cloud(after.particles, after.log_weights.astype(dtype))
        (last, _), outputs = lax.scan(step, (after, 1 / (after.weights**2).sum()), (keys, series))
        return Filtered(last, *outputs)

    # Taking the first step apart spares a single sequence one branch in every step.
    first = jax.tree.map(lambda part: part[0], series)
    cloud = born(keys[0, 1], first)
    carry, head = finish(first, cloud, cloud, jnp.arange(count, dtype=jnp.int32))
    (last, _), tail = lax.scan(step, carry, jax.tree.map(lambda part: part[1:], (keys, series)))
    return Filtered(last, *jax.tree.map(lambda one, rest: jnp.concatenate([one[None], rest]), head, tail))
