"""Posteriors of the states and of the missing observations."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from seqppl.kernels.gaussian import covariance_form, passes, root_form
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import covariance_root, invert_lower, matmul, matvec, triangularise


class Filtered(NamedTuple):
    mean: Array
    cov: Array
    standardised_innovations: Array  # each output given the past and the outputs before it
    log_increments: Array  # log p(y[t] | y[:t])
    diffuse: Array  # whether y[t] served to pin down a diffuse start


class Smoothed(NamedTuple):
    mean: Array
    cov: Array
    lag_one_cov: Array  # Cov(x[t+1], x[t] | y), T - 1 entries
    log_increments: Array


def _forward(system: System, y: Array) -> tuple[passes.Gains, root_form.Roots, passes.Means]:
    gains, roots = root_form.covariances(system, ~jnp.isnan(y))
    return gains, roots, passes.filter_means(system, gains, y)


@jax.jit
def filter(system: System, y: Array, vague: Array | float = math.inf) -> Filtered:
    gains, roots, means = _forward(system, y)
    innovations = jnp.where(jnp.isnan(y), jnp.nan, means.residual * jnp.sqrt(gains.precision))
    cov = matmul(roots.root, roots.root.mT)
    return Filtered(means.filtered, cov, innovations, means.log_increments, gains.diffuse(system, vague))


@jax.jit
def smooth(system: System, y: Array) -> Smoothed:
    gains, roots, means = _forward(system, y)
    cov, lag_one_cov = root_form.smoothed_covariances(roots)
    return Smoothed(root_form.run_backward(gains, roots, means), cov, lag_one_cov, means.log_increments)


@jax.jit
def sample_path(key: Array, system: System, y: Array) -> Array:
    """One draw from p(x | y)."""
    gains, roots, means = _forward(system, y)
    length, states, sources = roots.on_noise.shape
    noise = jax.random.normal(key, (length, sources), y.dtype)
    # Nothing comes before the first step, so its noise is free to serve as the last state's.
    return root_form.run_backward(gains, roots, means, noise[0, :states], noise)


@jax.jit
def impute(key: Array, system: System, y: Array) -> Array:
    """y with its missing entries drawn jointly, given the rest."""
    path_key, noise_key = jax.random.split(key)
    signal = matvec(system.observation, sample_path(path_key, system, y))
    observed = ~jnp.isnan(y)
    outputs = y.shape[-1]

    def noise_given_observed(root: Array, seen: Array, error: Array, fresh: Array) -> Array:
        lower, rest = triangularise(jnp.concatenate([root * seen[:, None], root]), outputs)
        explained = matvec(lower[outputs:], matvec(invert_lower(lower[:outputs]), error))
        return explained + matvec(rest[outputs:], fresh)

    noise = jax.vmap(noise_given_observed)(
        jnp.broadcast_to(covariance_root(system.observation_cov), (*y.shape, outputs)),
        observed,
        jnp.where(observed, y - signal, 0),
        jax.random.normal(noise_key, y.shape, y.dtype),
    )
    return jnp.where(observed, y, signal + noise)


def predict(mean: Array, cov: Array, system: System, steps: int) -> tuple[Array, Array]:
    """Moments of the state 1 to `steps` moves after N(mean, cov); what varies has one entry a step."""

    def step(moments: tuple[Array, Array], now: System, _: Array) -> tuple[tuple[Array, Array], ...]:
        mean, cov = moments
        moments = matvec(now.transition, mean) + now.transition_offset, covariance_form.propagate(cov, now)
        return moments, moments

    return system.scan(step, (mean, cov), jnp.arange(steps))[1]


def predicted(system: System, filtered: Filtered) -> tuple[Array, Array]:
    """Moments of x[t] given y[:t]."""
    mean = matvec(system.transition, jnp.roll(filtered.mean, 1, 0)) + system.transition_offset
    cov = covariance_form.propagate(jnp.roll(filtered.cov, 1, 0), system)
    return mean.at[0].set(system.initial_mean), cov.at[0].set(system.initial_cov)
