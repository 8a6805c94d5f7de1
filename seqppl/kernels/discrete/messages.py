"""The forward and backward recursions, once on scaled probabilities and once on logarithms.

    predicted[t] = filtered[t-1] A          filtered[t] = predicted[t] e[t] / c[t]
    beta[t-1]    = A (e[t] beta[t] / c[t])  c[t]        = p(y[t] | y[:t])

The scaled form needs no exponential inside the loop, but forgets a state whose probability underflows.
That is harmless if every state is refilled at each step, or if what was lost could not have grown back.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels.autodiff import fast_if, finite_or_zero, log_sum_exp, safe_log
from seqppl.kernels.discrete.chain import Chain
from seqppl.kernels.matrices import along_last, halving_sum, reciprocal, vecmat


def _ample(probs: Array) -> Array:
    # With no probability below f, what underflows is at most tiny / f, against a refill of f.
    limits = jnp.finfo(probs.dtype)
    return (probs >= float(limits.tiny / limits.eps) ** 0.5).all()


def refills(chain: Chain) -> Array:
    """Whether every state of a first-order chain gains enough at each step to make up for an underflow."""
    return _ample(chain.transition[1:] if chain.time_varying else chain.transition) & _ample(chain.initial)


def underflow_is_harmless(chain: Chain, shifted: Callable[[], Array], predicted: Array, totals: Array) -> Array:
    """Whether the scaled passes give the likelihood, its gradient and the smoothed probabilities to rounding.

    An underflow drops at most tiny / c[t] of a state's probability. What a unit of that state would have grown
    to, summed over all later times, obeys the backward recursion with 1 added at each step. It bounds beta too.
    """
    chain, totals = jax.tree.map(lax.stop_gradient, (chain, totals))
    limits = jnp.finfo(totals.dtype)

    def cannot_grow_back() -> Array:
        def step(growth: Array, pull_back: Callable[..., Array], e: Array) -> tuple[Array, Array]:
            return pull_back(e * growth, at_start=0) + 1, growth

        emission, scale = jnp.exp(lax.stop_gradient(shifted())), reciprocal(totals)[:, None]
        growth = _backwards(chain, step, jnp.maximum(emission, limits.tiny) * scale)
        return (growth * scale).sum() < float(limits.eps / limits.tiny) ** 0.5

    if not chain.first_order:
        return cannot_grow_back()
    # The predictions are the refills themselves, and are fewer to check than a matrix for each step.
    return fast_if(
        _ample(predicted) if chain.time_varying else refills(chain), lambda: jnp.array(True), cannot_grow_back
    )


def shift_to_zero(log_emission: Array) -> tuple[Array, Array]:
    """Rows whose largest entry is 0, and what was taken off each."""
    shift = lax.stop_gradient(finite_or_zero(along_last(jnp.maximum, log_emission)))
    return log_emission - shift[:, None], shift


def scaled_forward(chain: Chain, emission: Array) -> tuple[Array, Array]:
    """predicted[t], and c[t]."""

    def step(last: tuple[Array, Array], now: Chain, e: Array) -> tuple[Any, tuple[Array, Array]]:
        # Normalising after the product lets the processor do the two side by side.
        predicted = lax.select(now.starts, now.initial, now.move(last[0]) * reciprocal(last[1]))
        joint = predicted * e
        total = halving_sum(joint)
        return (joint, total), (predicted, total)

    return chain.scan(step, (chain.full(1), chain.full(1)[0]), emission)[1]


def _backwards(chain: Chain, step: Callable[..., Any], inputs: Any) -> Any:
    """Scan from the end. `step` is given, in place of the chain at t, the function that multiplies by A."""
    # One matrix is worth transposing, and one for each step is not.
    transposed = chain.first_order and not chain.time_varying

    def pull_back(now: Chain, weights: Array, at_start: int) -> Array:
        if transposed:
            earlier = vecmat(weights, now.transition)
        else:
            earlier = along_last(jnp.add, now.transition * now.at_destination(weights))
        return jnp.where(now.starts, at_start, earlier)

    scanned = chain.transposed() if transposed else chain
    return scanned.scan(lambda x, now, e: step(x, partial(pull_back, now), e), chain.full(1), inputs, reverse=True)[1]


def scaled_backward(chain: Chain, emission: Array, scale: Array) -> tuple[Array, Array]:
    """beta[t], and e[t] beta[t] / c[t], given scale[t] = 1 / c[t]."""

    def step(beta: Array, pull_back: Callable[..., Array], inputs: tuple[Array, Array]) -> tuple[Array, Any]:
        weights = inputs[0] * inputs[1] * beta
        return pull_back(weights, at_start=1), (beta, weights)

    return _backwards(chain, step, (emission, scale))


def in_logs(chain: Chain) -> Chain:
    return Chain(safe_log(chain.initial), safe_log(chain.transition), chain.starts)


def log_forward(log_chain: Chain, log_emission: Array) -> Array:
    """log predicted[t]."""

    def step(filtered: Array, now: Chain, e: Array) -> tuple[Array, Array]:
        moved = log_sum_exp(now.by_destination(filtered[:, None] + now.transition), 0)
        predicted = lax.select(now.starts, now.initial, moved)
        return normalised(predicted + e)[0], predicted

    return log_chain.scan(step, log_chain.full(0), log_emission)[1]


def log_backward_step(beta: Array, now: Chain, e: Array) -> tuple[Array, Array]:
    return jnp.where(now.starts, 0, log_sum_exp(now.transition + now.at_destination(e + beta), 1)), beta


def log_backward(log_chain: Chain, log_evidence: Array) -> Array:
    """log beta[t]."""

    return log_chain.scan(log_backward_step, log_chain.full(0), log_evidence, reverse=True)[1]


def normalised(log_weights: Array) -> tuple[Array, Array]:
    """Log probabilities along the last axis, and the log of what the weights summed to."""
    total = log_sum_exp(log_weights)
    return log_weights - finite_or_zero(total)[..., None], total
