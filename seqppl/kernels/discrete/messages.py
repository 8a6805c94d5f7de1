"""The forward and backward recursions, once on scaled probabilities and once on logarithms.

    predicted[t] = filtered[t-1] A          filtered[t] = predicted[t] e[t] / c[t]
    beta[t-1]    = A (e[t] beta[t] / c[t])  c[t]        = p(y[t] | y[:t])

The scaled form needs no exponential inside the loop, but forgets a state whose probability underflows.
That is harmless exactly when every state is refilled at each step, which `scaled_or_logs` tests.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels.autodiff import fast_if, finite_or_zero, log_sum_exp, safe_log
from seqppl.kernels.discrete.chain import Chain
from seqppl.kernels.matrices import along_last, vecmat


def scaled_or_logs(chain: Chain, scaled: Callable[[], Any], logs: Callable[[], Any]) -> Any:
    if not chain.first_order:
        return logs()
    # With no probability below f, what underflows is at most tiny / f, against a refill of f.
    limits = jnp.finfo(chain.transition.dtype)
    floor = float(limits.tiny / limits.eps) ** 0.5
    moves = chain.transition[1:] if chain.time_varying else chain.transition
    return fast_if((moves >= floor).all() & (chain.initial >= floor).all(), scaled, logs)


def lost_nothing(chain: Chain, log_emission: Array, predicted: Array) -> Array:
    """Whether every product in the scaled forward pass was either exactly zero or far from underflow."""
    limits = jnp.finfo(predicted.dtype)
    floor = float(limits.tiny / limits.eps) ** (1 / 3)
    factors = (chain.initial, chain.transition, predicted)
    in_range = [((x >= floor) | (x == 0)).all() for x in factors]
    return jnp.stack([*in_range, ((log_emission >= math.log(floor)) | jnp.isneginf(log_emission)).all()]).all()


def shift_to_zero(log_emission: Array) -> tuple[Array, Array]:
    """Rows whose largest entry is 0, and what was taken off each."""
    shift = lax.stop_gradient(finite_or_zero(along_last(jnp.maximum, log_emission)))
    return log_emission - shift[:, None], shift


def reciprocal(total: Array) -> Array:
    """1 / c[t], kept finite at an impossible observation."""
    return 1 / jnp.maximum(total, jnp.finfo(total.dtype).tiny)


def scaled_forward(chain: Chain, emission: Array) -> tuple[Array, Array]:
    """predicted[t], and predicted[t] e[t], which sums to c[t]."""

    def step(joint: Array, now: Chain, e: Array) -> tuple[Array, tuple[Array, Array]]:
        # Normalising after the product lets the processor do the two side by side.
        moved = now.move(joint) * reciprocal(joint.sum())
        predicted = lax.select(now.starts, now.initial, moved)
        return predicted * e, (predicted, predicted * e)

    return chain.scan(step, chain.full(1), emission)[1]


def scaled_backward(chain: Chain, evidence: Array) -> tuple[Array, Array]:
    """beta[t], and evidence[t] beta[t], from evidence[t] = e[t] / c[t]."""

    def step(beta: Array, now: Chain, e: Array) -> tuple[Array, tuple[Array, Array]]:
        if chain.first_order:
            earlier = vecmat(e * beta, now.transition)
        else:
            earlier = along_last(jnp.add, now.transition * now.at_destination(e * beta))
        return earlier if chain.starts is None else jnp.where(now.starts, 1, earlier), (beta, e * beta)

    scanned = chain.transposed() if chain.first_order else chain
    return scanned.scan(step, chain.full(1), evidence, reverse=True)[1]


def in_logs(chain: Chain) -> Chain:
    return Chain(safe_log(chain.initial), safe_log(chain.transition), chain.starts)


def log_forward(log_chain: Chain, log_emission: Array) -> Array:
    """log predicted[t]."""

    def step(filtered: Array, now: Chain, e: Array) -> tuple[Array, Array]:
        moved = log_sum_exp(now.by_destination(filtered[:, None] + now.transition), 0)
        predicted = lax.select(now.starts, now.initial, moved)
        return normalised(predicted + e)[0], predicted

    return log_chain.scan(step, log_chain.full(0), log_emission)[1]


def log_backward(log_chain: Chain, log_evidence: Array) -> Array:
    """log beta[t]."""

    def step(beta: Array, now: Chain, e: Array) -> tuple[Array, Array]:
        return jnp.where(now.starts, 0, log_sum_exp(now.transition + now.at_destination(e + beta), 1)), beta

    return log_chain.scan(step, log_chain.full(0), log_evidence, reverse=True)[1]


def normalised(log_weights: Array) -> tuple[Array, Array]:
    """Log probabilities along the last axis, and the log of what the weights summed to."""
    total = log_sum_exp(log_weights)
    return log_weights - finite_or_zero(total)[..., None], total
