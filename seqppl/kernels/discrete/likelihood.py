"""The log-likelihood of a hidden Markov model, and its gradient from forward-backward.

With w[t] = e[t] beta[t] / c[t], the derivative with respect to

    log_emission[t]   is  predicted[t] w[t], the smoothed probabilities,
    transition[i, j]  is  the sum of filtered[t-1, i] w[t, j] over the moves,
    initial           is  the sum of w[t] over the starts.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array

from seqppl.kernels.autodiff import fast_if, finite_or_zero, safe_log, with_gradient
from seqppl.kernels.discrete import messages
from seqppl.kernels.discrete.chain import Chain
from seqppl.kernels.matrices import along_last, outer, vecmat

_Gradient = tuple[Array, Array, Array]

# With more states, one matrix product after the loop is faster.
_MOST_STATES_IN_ONE_LOOP = 8


def _over_starts(chain: Chain, weights: Array) -> Array:
    if chain.starts is None and chain.initial.ndim == 1:
        return weights[0]
    at_starts = jnp.where(chain.start_flags(len(weights))[:, None], weights, 0)
    return at_starts if chain.initial.ndim == 2 else at_starts.sum(0)


def _one_loop_gradient(chain: Chain, emission: Array, joint: Array, scale: Array) -> _Gradient:
    def step(carry: tuple[Array, ...], now: Chain, inputs: tuple[Array, ...]) -> tuple[Any, Any]:
        beta, next_weights, transition = carry
        e, joint, scale = inputs
        filtered, weights = joint * scale, e * scale * beta
        earlier = (vecmat(weights, now.transition), weights, transition + outer(filtered, next_weights))
        return earlier, filtered * beta

    last = (chain.full(1), chain.full(0), jnp.zeros_like(chain.transition))
    (_, initial, transition), smoothed = chain.transposed().scan(step, last, (emission, joint, scale), reverse=True)
    return initial, transition, smoothed


def _scaled_score(chain: Chain, shifted: Array) -> tuple[Array, _Gradient]:
    emission = jnp.exp(shifted)
    predicted, joint = messages.scaled_forward(chain, emission)
    totals = along_last(jnp.add, joint)
    scale = messages.reciprocal(totals)
    # Over a long sequence in single precision, rounding lets the scale of beta drift.
    drifts = emission.dtype != jnp.float64
    plain = chain.starts is None and chain.initial.ndim == 1 and chain.first_order and not chain.time_varying
    if plain and not drifts and chain.states <= _MOST_STATES_IN_ONE_LOOP:
        return safe_log(totals), _one_loop_gradient(chain, emission, joint, scale)

    evidence = emission * scale[:, None]
    _, weights = messages.scaled_backward(chain, evidence)
    if drifts:
        weights *= messages.reciprocal((predicted * weights).sum(-1, keepdims=True))
    before = jnp.where(chain.start_flags(len(weights))[:, None], 0, jnp.roll(joint * scale[:, None], 1, 0))
    if chain.first_order and not chain.time_varying:
        transition = jnp.matmul(before.T, weights, precision="highest")
    else:
        transition = before[..., None] * chain.at_destination(weights)
        transition = transition if chain.time_varying else transition.sum(0)
    return safe_log(totals), (_over_starts(chain, weights), transition, predicted * weights)


def _log_score(chain: Chain, shifted: Array) -> tuple[Array, _Gradient]:
    log_chain = messages.in_logs(chain)
    predicted = messages.log_forward(log_chain, shifted)
    filtered, totals = messages.normalised(predicted + shifted)
    evidence = shifted - finite_or_zero(totals)[:, None]
    weights = evidence + messages.log_backward(log_chain, evidence)
    smoothed, drift = messages.normalised(predicted + weights)
    weights -= finite_or_zero(drift)[:, None]

    def bounded_exp(x: Array) -> Array:
        # At a forbidden move the derivative can pass the largest float. The chain rule multiplies it
        # by zero there, so it must stay finite.
        limits = jnp.finfo(x.dtype)
        return jnp.exp(jnp.minimum(x, jnp.log(limits.max * limits.eps)))

    def add_move(total: Array, now: Chain, ends: tuple[Array, Array]) -> tuple[Array, Array]:
        move = jnp.where(now.starts, 0, bounded_exp(ends[0][:, None] + now.at_destination(ends[1])))
        return total + move, move

    zeros = jnp.zeros(chain.transition.shape[-2:], weights.dtype)
    summed, each = chain.scan(add_move, zeros, (jnp.roll(filtered, 1, 0), weights))
    transition = each if chain.time_varying else summed
    return totals, (_over_starts(chain, bounded_exp(weights)), transition, jnp.exp(smoothed))


def _value_and_gradient(chain: Chain, log_emission: Array) -> tuple[Array, tuple[Chain, Array]]:
    def summed(score: Callable[[Chain, Array], tuple[Array, _Gradient]]) -> tuple[Array, _Gradient]:
        shifted, shift = messages.shift_to_zero(log_emission)
        log_totals, gradient = score(chain, shifted)
        return (log_totals + shift).sum(), gradient

    if chain.first_order:
        score = messages.scaled_or_logs(chain, lambda: summed(_scaled_score), lambda: summed(_log_score))
    else:
        # No test on the inputs can vouch for a chain that is mostly zeros, so the scaled pass is tried and checked.
        attempt, shifted = summed(_scaled_score), messages.shift_to_zero(log_emission)[0]
        sound = messages.lost_nothing(chain, shifted, messages.scaled_forward(chain, jnp.exp(shifted))[0])
        sound &= jnp.isfinite(attempt[1][0]).all() & jnp.isfinite(attempt[1][1]).all()
        score = fast_if(sound, lambda: attempt, lambda: summed(_log_score))
    value, (initial, transition, emission) = score
    return value, (Chain(initial, transition, chain.starts), emission)


# JAX drops the backward pass when only the value is used.
log_likelihood = with_gradient(lambda *args: _value_and_gradient(*args)[0], _value_and_gradient)
