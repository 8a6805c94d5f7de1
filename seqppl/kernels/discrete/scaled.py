"""The scaled passes of the likelihood: forward at once, and backward when the gradient is asked for.

With w[t] = e[t] beta[t] / c[t], the derivative of the log-likelihood with respect to

    log_emission[t]   is  predicted[t] w[t], the smoothed probabilities,
    transition[i, j]  is  the sum of filtered[t-1, i] w[t, j] over the moves,
    initial           is  the sum of w[t] over the starts.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from seqppl.kernels.discrete import messages
from seqppl.kernels.discrete.chain import Chain
from seqppl.kernels.matrices import reciprocal

Gradient = tuple[Array, Array, Array]  # in the initial, transition and log-emission arrays


class ScaledPass(NamedTuple):
    shift: Array  # what was taken off each row of log-emissions
    predicted: Array  # in either layout
    totals: Array  # c[t], after that
    # These are called inside a branch, so that they cost nothing when it is not taken.
    shifted: Callable[[], Array]
    gradient: Callable[[], Gradient]


def over_starts(chain: Chain, weights: Array) -> Array:
    if chain.starts is None and chain.initial.ndim == 1:
        return weights[0]
    at_starts = jnp.where(chain.start_flags(len(weights))[:, None], weights, 0)
    return at_starts if chain.initial.ndim == 2 else at_starts.sum(0)


def scaled_pass(chain: Chain, log_emission: Array) -> ScaledPass:
    shifted, shift = messages.shift_to_zero(log_emission)
    emission = jnp.exp(shifted)
    predicted, totals = messages.scaled_forward(chain, emission)

    def gradient() -> Gradient:
        scale = reciprocal(totals)
        weights = messages.scaled_backward(chain, emission, scale)[1]
        if emission.dtype != jnp.float64:
            # Over a long sequence in single precision, rounding lets the scale of beta drift.
            weights *= reciprocal((predicted * weights).sum(-1, keepdims=True))
        moved = ~chain.start_flags(len(totals))
        before = jnp.roll(predicted * emission, 1, 0) * (jnp.roll(scale, 1) * moved)[:, None]
        if chain.first_order and not chain.time_varying:
            transition = jnp.matmul(before.T, weights, precision="highest")
        elif chain.time_varying:
            transition = before[..., None] * chain.at_destination(weights)
        else:
            # As a product for each rest of a window, since XLA's sum is many times slower over so short a last axis.
            moves = chain.transition.shape[-1]
            before, after = before.reshape(len(before), moves, -1), weights.reshape(len(before), -1, moves)
            transition = jnp.einsum("tfr,trk->frk", before, after, precision="highest").reshape(-1, moves)
        return over_starts(chain, weights), transition, predicted * weights

    return ScaledPass(shift, predicted, totals, lambda: log_emission - shift[:, None], gradient)
