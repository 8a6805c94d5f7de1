"""Posteriors in the split form: of some combinations of the states, and last, of the output's mean."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.kernels.gaussian.split_form import Later, Split, Steps, log_increments, smoothed_cov, smoothed_mean
from seqppl.kernels.gaussian.split_likelihood import diffuse_steps
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import covariance_root, diagonal, inverse_sqrt, matmul, matvec, symmetrised

# The rows of a matrix, which multiplies the state; None for the state itself.
Shown = tuple[tuple[float, ...], ...] | None


class Forward(NamedTuple):
    steps: Steps
    log_increments: Array
    diffuse: Array


def _readout(shown: Shown, part: Array, row: Array) -> Array:
    def combined(weights: Any) -> Array:
        return (weights.reshape(*weights.shape, *[1] * (part.ndim - 1)) * part).sum(weights.ndim - 1)

    if shown is None or np.array_equal(shown, np.eye(len(shown), len(part))):
        wanted = part[: None if shown is None else len(shown)]
    else:
        wanted = combined(np.array(shown, part.dtype))
    return jnp.concatenate([wanted, combined(row)[None]])


def _without_negative_variances(cov: Array) -> Array:
    """Rounding can leave one where a state is known exactly."""
    return jnp.where(np.eye(cov.shape[-1], dtype=bool), jnp.maximum(cov, 0), symmetrised(cov))


@partial(jax.jit, static_argnames="shown")
def forward(model: Split, y: Array, vague: Array | float, shown: Shown) -> Forward:
    steps = model.forward(y, partial(_readout, shown))
    return Forward(steps, log_increments(steps, y), diffuse_steps(model, steps, vague))


@partial(jax.jit, static_argnames="shown")
def filtered(model: Split, steps: Steps, shown: Shown) -> tuple[Array, Array]:
    rows = jnp.broadcast_to(model.system.observation[..., 0, :], steps.gain.shape)
    cov = jax.vmap(partial(_readout, shown))(steps.cov.mT, rows) + matmul(steps.root, steps.root.mT)
    return steps.mean, _without_negative_variances(cov)


@partial(jax.jit, static_argnames="shown")
def smoothed(model: Split, steps: Steps, shown: Shown) -> tuple[Array, Array]:
    def visit(later: Later, found: Steps, row: Array, _: None) -> tuple[None, tuple[Array, Array]]:
        return None, (smoothed_mean(later, found), _readout(shown, found.cov.T, row) + smoothed_cov(later, found))

    mean, cov = model.backward(steps, visit)[2]
    return mean, _without_negative_variances(cov)


@jax.jit
def left_out(model: Split, steps: Steps) -> tuple[Array, Array]:
    """The root of the precision of y[t] given every other y, and y[t] standardised by that law."""
    u, d = model.backward(steps, lambda later, *_: (None, (later.output_slope, later.output_curvature)))[2]
    scale = inverse_sqrt(d, d > 0)
    return d * scale, u * scale


@partial(jax.jit, static_argnames="shown")
def sample(key: Array, model: Split, steps: Steps, shown: Shown) -> Array:
    """One draw, by Durbin and Koopman's correction of the mean.

    It simulates the filter's errors in place of the states, since those stay small however the states grow.
    """
    system, transition, (length, states) = model.system, model.transition, steps.gain.shape
    noise = jax.random.normal(key, (length, 2 * states + 1), steps.gain.dtype)
    # As a system of its own, the error has the noise for its offset, and a fresh draw for its initial mean.
    errors = system._replace(
        initial_mean=matvec(covariance_root(system.initial_cov), noise[:, :states]),
        transition_offset=matvec(covariance_root(system.transition_cov), noise[:, states:-1]),
    )

    def step(error: Array, now: System, inputs: tuple[Array, Array]) -> tuple[Array, None, tuple[Array, Array]]:
        innovation = (now.observation[0] * error).sum() + inputs[1]
        error -= inputs[0] * innovation
        outputs = innovation, _readout(shown, error, now.observation[0])
        return transition.times(error) + now.transition_offset, None, outputs

    inputs = steps.gain, jnp.sqrt(diagonal(system.observation_cov)[..., 0]) * noise[:, -1]
    innovation, error = Split(errors, model.starts, model.pattern).scan(step, lambda now: now.initial_mean, inputs)[2]
    corrected = steps._replace(innovation=steps.innovation - innovation, mean=steps.mean + error)
    return model.backward(corrected, lambda later, found, *_: (None, smoothed_mean(later, found)))[2]
