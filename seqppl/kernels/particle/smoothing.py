"""Whole paths given all the data, by backward sampling.

Given x[t+1], particle n is its parent with probability proportional to W[t, n] p(x[t+1] | x[t, n]). Scoring
all N costs N for each path and step. Instead, as Dau and Chopin propose, a short Metropolis chain with that
target starts from the parent that the filter recorded, which is already a draw from it. The cost does not
grow with N, and a transition with no noise in some direction simply keeps its recorded parents.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels.particle.cloud import Cloud
from seqppl.kernels.particle.filtering import Filtered, Settings, run
from seqppl.kernels.particle.model import Model, Series
from seqppl.kernels.particle.resampling import multinomial

_METROPOLIS_MOVES = 2


def _redraw_parents(key: Array, model: Model, cloud: Cloud, parents: Array, children: Array, now: Series) -> Array:
    choice_key, acceptance_key = jax.random.split(key)
    shape = (_METROPOLIS_MOVES, len(parents))
    candidates = multinomial(choice_key, cloud.weights, shape)
    if model.log_transition is not None:
        thresholds = jnp.log(jax.random.uniform(acceptance_key, shape, cloud.log_weights.dtype))
        current, *offered = jax.vmap(
            lambda chosen: model.log_transition(cloud.particles[chosen], children, now.covariates)
        )(jnp.vstack([parents, candidates]))
        for candidate, density, threshold in zip(candidates, offered, thresholds, strict=True):
            accepted = threshold < density - current
            parents, current = jnp.where(accepted, candidate, parents), jnp.where(accepted, density, current)
    # The start of a sequence says nothing about the end of the one before.
    return parents if now.starts is None else jnp.where(now.starts, candidates[0], parents)


def sample_paths(key: Array, model: Model, series: Series, settings: Settings, paths: int) -> Filtered:
    """The filter's result, in which `kept` is (T, paths, *state).

    Without `model.log_transition` the paths follow the filter's own family tree. Each is still a draw given
    the data, but far from the end they all coincide.
    """
    filter_key, last_key, backward_key = jax.random.split(key, 3)
    result = run(filter_key, model, series, settings, lambda step: (step.filtered, step.ancestors))
    clouds, ancestors = result.kept

    def step(chosen: Array, inputs: tuple[Array, Array]) -> tuple[Array, Any]:
        key, t = inputs
        children = clouds.particles[t, chosen]
        before = jax.tree.map(lambda part: part[jnp.maximum(t - 1, 0)], clouds)
        now = jax.tree.map(lambda part: part[t], series)
        return _redraw_parents(key, model, before, ancestors[t, chosen], children, now), children

    length = len(series.y)
    inputs = jax.random.split(backward_key, length), jnp.arange(length)
    last = multinomial(last_key, result.last.weights, (paths,))
    return result._replace(kept=lax.scan(step, last, inputs, reverse=True)[1])
