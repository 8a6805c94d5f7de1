"""The Kalman filter's covariance recursion on square roots, exact for diffuse and singular models.

Write the filtered state as x[t] = mean[t] + root[t] s[t], with s[t] standard normal. Each step
triangularises the joint law of (y[t], x[t], s[t-1]) and so finds

    s[t-1] = on_innovation e[t] + on_state s[t] + on_noise n[t],

where e[t] is the standardised innovation and n[t] is independent of all the data. The three matrices
are blocks of a rotation. Smoothing by this recursion therefore inverts nothing and amplifies no error.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from seqppl.kernels.gaussian import parallel
from seqppl.kernels.gaussian.passes import Gains, Means
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import covariance_root, diagonal, invert_lower, matmul, matvec, triangularise
from seqppl.kernels.parallel_scan import use_parallel_scan


class Roots(NamedTuple):
    root: Array
    on_innovation: Array
    on_state: Array
    on_noise: Array


def covariances(system: System, observed: Array) -> tuple[Gains, Roots]:
    outputs, states = observed.shape[1], len(system.initial_mean)
    identity = jnp.eye(states, dtype=system.initial_cov.dtype)
    rooted = system._replace(
        transition_cov=covariance_root(system.transition_cov),
        observation_cov=covariance_root(system.observation_cov),
    )
    previous_rows = jnp.pad(identity, ((0, 0), (0, states + outputs)))

    def step(root: Array, now: System, inputs: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        seen, first = inputs
        moved = jnp.concatenate([matmul(now.transition, root), now.transition_cov], axis=1)
        predicted = jnp.where(first, jnp.pad(root, ((0, 0), (0, states))), moved)
        output_rows = jnp.concatenate([matmul(now.observation, predicted), now.observation_cov], axis=1)
        state_rows = jnp.pad(predicted, ((0, 0), (0, outputs)))
        rows = jnp.concatenate([jnp.where(seen[:, None], output_rows, 0), state_rows, previous_rows])
        lower, rest = triangularise(rows, outputs + states)
        return lower[outputs:-states, outputs:], (lower, rest[-states:])

    lower, on_noise = parallel.filter_roots(step, rooted, covariance_root(system.initial_cov), observed)
    innovation_root = lower[:, :outputs, :outputs]
    whitener = invert_lower(innovation_root)
    gains = Gains(
        gain=matmul(lower[:, outputs:-states, :outputs], whitener),
        decorrelator=diagonal(innovation_root)[..., None] * whitener,
        precision=diagonal(whitener) ** 2,
    )
    root, previous = lower[:, outputs:-states, outputs:], lower[:, -states:]
    return gains, Roots(root, previous[..., :outputs], previous[..., outputs:], on_noise)


def _inverse_sd(gains: Gains) -> Array:
    present = gains.precision > 0
    return jnp.where(present, jnp.sqrt(jnp.where(present, gains.precision, 1)), 0)


def run_backward(
    gains: Gains, roots: Roots, means: Means, last: Array | None = None, noise: Array | None = None
) -> Array:
    """The path of x given the last s and every n; its smoothed mean if both are left out."""
    drive = matvec(roots.on_innovation, _inverse_sd(gains) * means.residual)
    if noise is not None:
        drive += matvec(roots.on_noise, noise)
    last = jnp.zeros_like(drive[0]) if last is None else last
    _, standardised = parallel.linear_recursion(roots.on_state, drive, last, reverse=True)
    return means.filtered + matvec(roots.root, standardised)


def smoothed_covariances(roots: Roots) -> tuple[Array, Array]:
    """Cov(x[t] | y), and Cov(x[t+1], x[t] | y) for all but the last t."""
    states = roots.root.shape[-1]

    def step(spread: Array, inputs: tuple[Array, Array]) -> tuple[Array, Any]:
        on_state, on_noise = inputs
        inherited = matmul(on_state, spread)
        earlier, _ = triangularise(jnp.concatenate([inherited, on_noise], axis=1), states)
        return earlier, (spread, inherited)

    identity = jnp.eye(states, dtype=roots.root.dtype)
    spread, inherited = parallel.smoother_roots(step, identity, roots.on_state, roots.on_noise)
    root = matmul(roots.root, spread)
    return matmul(root, root.mT), matmul(root[1:], matmul(roots.root[:-1], inherited[1:]).mT)


def curvature_times_cov(system: System, gains: Gains, roots: Roots) -> tuple[Array, Array]:
    """N[0] times the root of the initial covariance, and N[t+1] A[t+1] P[t|t], which the gradient needs.

    Under a diffuse start their factors are huge and tiny, so they get a recursion of their own on
    N[t+1] A[t+1] root[t], whose terms are all of moderate size.
    """
    whitener = _inverse_sd(gains)[..., None] * gains.decorrelator

    def step(product: Array, now: System, inputs: tuple[Array, Array, Roots]) -> tuple[Array, Array]:
        gain, whitener, roots = inputs
        later = matmul(matmul(now.transition.T, product), roots.on_state.T)
        through_output = matmul(whitener.T, roots.on_innovation.T) - matmul(gain.T, later)
        return later + matmul(now.observation.T, through_output), product

    zeros = jnp.zeros_like(roots.root[0])
    if use_parallel_scan(*roots.root.shape[:2]):
        ahead = system.looking_ahead().transition
        closed_loop = ahead - matmul(matmul(ahead, gains.gain), system.observation)
        drive = matmul(matmul(roots.on_innovation, whitener), system.observation).mT
        first, product = parallel.linear_recursion(closed_loop.mT, drive, zeros, roots.on_state.mT, reverse=True)
    else:
        first, product = system.looking_ahead().scan(step, zeros, (gains.gain, whitener, roots), reverse=True)
    return first, matmul(product, roots.root.mT)
