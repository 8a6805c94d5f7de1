"""The passes over the data, which need only the gains, in whichever form those were computed.

Once the gains reach their steady state they need not be computed again. So a stack of matrices may be shorter
than the data: its last entry then holds for every later step.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels import loops, windows
from seqppl.kernels.autodiff import safe_log
from seqppl.kernels.gaussian import parallel
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import matmul, matvec, vecmat
from seqppl.kernels.parallel_scan import use_parallel_scan

_MAX_STATES_WRITTEN_OUT = 8


class Gains(NamedTuple):
    """What the filter does with an innovation of covariance F. It does not depend on the values of y."""

    gain: Array  # K = P C' F^-1
    decorrelator: Array  # unit lower-triangular U with F^-1 = U' diag(precision) U
    precision: Array  # of each output given those before it; 0 if it is missing or has no variance

    def diffuse(self, system: System, vague: Array | float) -> Array:
        """Whether a step serves to pin down the start: its predictive variance exceeds `vague`, which may be (T,).

        That takes at most one step for each state. Any later one owes its variance to noise or a long gap.
        """
        wide = ((self.precision > 0) & (self.precision < 1 / jnp.asarray(vague)[..., None])).any(-1)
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


def _closed_loop(system: System, push: Array) -> Array:
    """L = A - push C, which moves one predicted mean to the next. Here `system` looks ahead."""
    return system.transition - matmul(push, system.observation)


def _is_large(push: Array) -> bool:
    """Whether writing out L for every step would cost more than the loop that reads it."""
    return push.shape[1] > _MAX_STATES_WRITTEN_OUT and not use_parallel_scan(*push.shape[:2])


def _linear_recursion(
    system: System, push: Array, drive: Array, start: Array, *, reverse: bool = False
) -> tuple[Array, Array]:
    """Repeat x <- L[t] x + drive[t], or in reverse L[t]' x. Returns the final x, and that which began each step."""
    times = jnp.arange(len(drive)).clip(max=len(push) - 1)
    if _is_large(push):

        def in_factors(x: Array, now: System, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
            pushed = lax.dynamic_index_in_dim(push, inputs[0], keepdims=False)
            if reverse:
                return vecmat(x, now.transition) - vecmat(vecmat(x, pushed), now.observation) + inputs[1], x
            return matvec(now.transition, x) - matvec(pushed, matvec(now.observation, x)) + inputs[1], x

        return system.scan(in_factors, start, (times, drive), reverse=reverse)

    matrices = _closed_loop(system, push).mT if reverse else _closed_loop(system, push)
    if use_parallel_scan(*drive.shape):
        return parallel.linear_recursion(matrices, drive, start, reverse=reverse)

    def step(x: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        matrix = now[0] if now[0].ndim else lax.dynamic_index_in_dim(matrices, now[0], keepdims=False)
        return matvec(matrix, x) + now[1], x

    return loops.scan(step, start, (matrices if len(matrices) == len(drive) else times, drive), reverse=reverse)


def _ahead(system: System, gains: Gains) -> tuple[System, Array]:
    """The system looking ahead, and A K: how an observation moves the next predicted mean."""
    ahead = system.looking_ahead()
    return ahead, matmul(ahead.transition, gains.gain)


class Means(NamedTuple):
    filtered: Array
    residual: Array  # the decorrelated innovation
    scaled_residual: Array  # the same, over its variance
    log_increments: Array  # log p(y[t] | y[:t])


def filter_means(system: System, gains: Gains, y: Array) -> Means:
    observed = ~jnp.isnan(y)
    y = jnp.where(observed, y, 0)
    ahead, push = _ahead(system, gains)
    _, predicted = _linear_recursion(ahead, push, apply(push, y) + ahead.transition_offset, system.initial_mean)
    innovation = y - apply(system.observation, predicted)
    residual = apply(gains.decorrelator, innovation)

    def held(x: Array) -> Array:
        return jnp.concatenate([x, jnp.broadcast_to(x[-1], (len(y) - len(x), x.shape[1]))])

    # An output that the model fixes exactly has no density: its log precision counts as -inf.
    scaled = jnp.where(observed, held(gains.precision) * residual, 0)
    terms = (held(safe_log(gains.precision)) - scaled * residual - math.log(2 * math.pi)) / 2
    filtered = predicted + apply(gains.gain, innovation)
    return Means(filtered, residual, scaled, jnp.where(observed, terms, 0).sum(-1))


class Adjoint(NamedTuple):
    """A derivative of log p(y) in the means: r and u, or N and D, in Durbin and Koopman's notation."""

    initial: Array  # in the mean of x[0]
    next_state: Array  # in the predicted mean of x[t+1]
    output: Array  # in the mean of y[t]
    summed: Array  # `next_state`, over time


def slopes(system: System, gains: Gains, means: Means) -> Adjoint:
    """The first derivatives."""
    ahead, push = _ahead(system, gains)
    surprise = apply(gains.decorrelator.mT, means.scaled_residual)
    drive = apply(system.observation.mT, surprise)
    initial, later = _linear_recursion(ahead, push, drive, jnp.zeros_like(drive[0]), reverse=True)
    return Adjoint(initial, later, surprise - apply(push.mT, later), later.sum(0))


def curvatures(system: System, gains: Gains) -> Adjoint:
    """Minus the second derivatives, for a series as long as the stack of gains."""
    ahead, push = _ahead(system, gains)
    inverse_cov = gains.inverse_cov
    zeros = jnp.zeros(system.initial_cov.shape, push.dtype)

    def terms(now: System, push: Array, inverse_cov: Array) -> tuple[Array, Array]:
        return _closed_loop(now, push), matmul(now.observation.mT, matmul(inverse_cov, now.observation))

    def step(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        closed_loop, own = now
        return own + matmul(closed_loop.T, matmul(later, closed_loop)), later

    def in_output(later: Array, push: Array, inverse_cov: Array) -> Array:
        return inverse_cov + matmul(push.mT, matmul(later, push))

    def whole_step(carry: tuple[Array, Array], now: System, inputs: tuple[Array, Array]) -> tuple[Any, Any]:
        # With these found in the loop, JAX drops the stack of N unless the gradient in A or C is wanted.
        later, summed = carry
        return (step(later, terms(now, *inputs))[0], summed + later), (later, in_output(later, *inputs))

    if _is_large(push):
        (initial, summed), (later, output) = ahead.scan(whole_step, (zeros, zeros), (push, inverse_cov), reverse=True)
        return Adjoint(initial, later, output, summed)
    closed_loop, own = terms(ahead, push, inverse_cov)
    if use_parallel_scan(*push.shape[:2]):
        initial, later = parallel.linear_recursion(closed_loop.mT, own, zeros, closed_loop, reverse=True)
    else:
        initial, later = loops.scan(step, zeros, (closed_loop, own), reverse=True)
    return Adjoint(initial, later, in_output(later, push, inverse_cov), later.sum(0))
