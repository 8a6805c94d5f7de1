"""The passes over the data, which need only the gains, in whichever form those were computed.

Once the gains have settled they need not be computed again. So a stack of matrices may be shorter than
the data: its last entry then holds for every later step.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels import spans, windows
from seqppl.kernels.autodiff import safe_log
from seqppl.kernels.gaussian import parallel
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import matmul, matvec


class Gains(NamedTuple):
    """What the filter does with an innovation of covariance F. It does not depend on the values of y."""

    gain: Array  # K = P C' F^-1
    decorrelator: Array  # unit lower-triangular U with F^-1 = U' diag(precision) U
    precision: Array  # of each output given those before it; 0 if it is missing or has no variance

    def diffuse(self, system: System, vague: Array | float) -> Array:
        """Whether a step serves to pin down the start: its predictive variance exceeds `vague`.

        That takes at most one step for each state. Any later one owes its variance to noise or a long gap.
        """
        wide = ((self.precision > 0) & (self.precision < 1 / vague)).any(-1)
        restarts = (system.transition == 0).all((1, 2)) if system.varies("transition") else None
        earlier = windows.count_before(wide, windows.positions(restarts, len(wide)))
        return wide & (earlier < len(system.initial_mean))

    @property
    def inverse_cov(self) -> Array:
        return matmul(self.decorrelator.mT * self.precision[..., None, :], self.decorrelator)


def apply(matrices: Array, vectors: Array) -> Array:
    """matrices[t] @ vectors[t] for every t; one matrix without a time axis serves them all."""
    if matrices.ndim == 2:
        return matmul(vectors, matrices.T)
    head = matvec(matrices, vectors[: len(matrices)])
    if len(matrices) == len(vectors):
        return head
    return jnp.concatenate([head, apply(matrices[-1], vectors[len(matrices) :])])


def _linear_recursion(matrices: Array, drive: Array, start: Array, *, reverse: bool = False) -> tuple[Array, Array]:
    """Repeat x <- matrices[t] x + drive[t]. Returns the final x, and the x that each step began with."""
    if spans.chosen(*drive.shape):
        return parallel.linear_recursion(matrices, drive, start, reverse=reverse)

    def step(x: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        t, push = now
        return matvec(lax.dynamic_index_in_dim(matrices, t, keepdims=False), x) + push, x

    return lax.scan(step, start, (jnp.arange(len(drive)).clip(max=len(matrices) - 1), drive), reverse=reverse)


def _closed_loop(system: System, gains: Gains) -> tuple[Array, Array]:
    """A K and L = A (I - K C): how an observation, and a predicted mean, move the next predicted mean."""
    transition = system.looking_ahead().transition
    push = matmul(transition, gains.gain)
    return push, transition - matmul(push, system.observation)


class Means(NamedTuple):
    filtered: Array
    residual: Array  # the decorrelated innovation
    scaled_residual: Array  # the same, over its variance
    log_increments: Array  # log p(y[t] | y[:t])


def filter_means(system: System, gains: Gains, y: Array) -> Means:
    observed = ~jnp.isnan(y)
    y = jnp.where(observed, y, 0)
    push, closed_loop = _closed_loop(system, gains)
    drive = apply(push, y) + system.looking_ahead().transition_offset
    _, predicted = _linear_recursion(closed_loop, drive, system.initial_mean)
    innovation = y - apply(system.observation, predicted)
    residual = apply(gains.decorrelator, innovation)

    def held(x: Array) -> Array:
        return jnp.concatenate([x, jnp.broadcast_to(x[-1], (len(y) - len(x), x.shape[1]))])

    # An output that the model fixes exactly has no density: its log precision counts as -inf.
    scaled = held(gains.precision) * residual
    terms = (held(safe_log(gains.precision)) - scaled * residual - math.log(2 * math.pi)) / 2
    filtered = predicted + apply(gains.gain, innovation)
    return Means(filtered, residual, scaled, jnp.where(observed, terms, 0).sum(-1))


class Adjoint(NamedTuple):
    """A derivative of log p(y) in the means: r and u, or N and D, in Durbin and Koopman's notation."""

    initial: Array  # in the mean of x[0]
    next_state: Array  # in the predicted mean of x[t+1]
    output: Array  # in the mean of y[t]


def slopes(system: System, gains: Gains, means: Means) -> Adjoint:
    """The first derivatives."""
    push, closed_loop = _closed_loop(system, gains)
    surprise = apply(gains.decorrelator.mT, means.scaled_residual)
    drive = apply(system.observation.mT, surprise)
    initial, later = _linear_recursion(closed_loop.mT, drive, jnp.zeros_like(drive[0]), reverse=True)
    return Adjoint(initial, later, surprise - apply(push.mT, later))


def curvatures(system: System, gains: Gains) -> Adjoint:
    """Minus the second derivatives, for a series as long as the stack of gains."""
    push, closed_loop = _closed_loop(system, gains)
    inverse_cov = gains.inverse_cov
    own = matmul(system.observation.mT, matmul(inverse_cov, system.observation))

    def step(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        closed_loop, own = now
        return own + matmul(closed_loop.T, matmul(later, closed_loop)), later

    if spans.chosen(*own.shape[:2]):
        initial, later = parallel.linear_recursion(
            closed_loop.mT, own, jnp.zeros_like(own[0]), closed_loop, reverse=True
        )
    else:
        initial, later = lax.scan(step, jnp.zeros_like(own[0]), (closed_loop, own), reverse=True)
    return Adjoint(initial, later, inverse_cov + matmul(push.mT, matmul(later, push)))
