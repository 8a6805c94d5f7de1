"""The scaled passes and Viterbi for a handful of states, where the layout of the numbers decides the speed.

Inside a loop each state's value is a scalar of its own, and stays in a register from one step to the next.
Outside, arrays are (K, T), so that vector instructions run along time.
"""

import operator

import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels.autodiff import finite_or_zero
from seqppl.kernels.discrete.chain import Chain
from seqppl.kernels.discrete.scaled import Gradient, ScaledPass, over_starts
from seqppl.kernels.matrices import SHORT_AXIS, first_largest, in_pairs, larger, outer, reciprocal

Scalars = list[Array]


def suits(chain: Chain) -> bool:
    return chain.first_order and chain.states <= SHORT_AXIS


def _times(left: Scalars, right: Scalars) -> Scalars:
    return list(map(operator.mul, left, right))


def _total(terms: Scalars) -> Array:
    return in_pairs(operator.add, terms)


def _unless_start(now: Chain, moved: Scalars) -> Scalars:
    return [lax.select(now.starts, first, value) for first, value in zip(now.initial, moved, strict=True)]


def _shift_to_zero(log_emission: Array) -> tuple[Array, Array]:
    shift = lax.stop_gradient(finite_or_zero(in_pairs(jnp.maximum, list(log_emission.T))))
    return log_emission.T - shift, shift


def _backward(chain: Chain, evidence: Array) -> Array:
    def step(beta: Scalars, now: Chain, e: Scalars) -> tuple[Scalars, Scalars]:
        weights = _times(beta, e)
        earlier = [_total(_times(weights, list(row))) for row in now.transition]
        return earlier if chain.starts is None else [jnp.where(now.starts, 1, value) for value in earlier], weights

    return jnp.stack(chain.scan(step, list(chain.full(1)), list(evidence), reverse=True)[1])


def gradient_of(chain: Chain, predicted: Array, evidence: Array, weights: Array) -> Gradient:
    """By the formulas of `scaled`, from arrays of shape (K, T). The evidence is e[t] / c[t]."""
    before = jnp.where(chain.start_flags(weights.shape[1]), 0, jnp.roll(predicted * evidence, 1, 1))
    transition = outer(before.T, weights.T) if chain.time_varying else (before[:, None] * weights).sum(-1)
    return over_starts(chain, weights.T), transition, (predicted * weights).T


def scaled_pass(chain: Chain, log_emission: Array) -> ScaledPass:
    def step(joint: Scalars, now: Chain, e: Scalars) -> tuple[Scalars, Scalars]:
        scale = reciprocal(_total(joint))
        predicted = _unless_start(now, [_total(_times(joint, list(column))) * scale for column in now.transition.T])
        return _times(predicted, e), predicted

    shifted, shift = _shift_to_zero(log_emission)
    emission = jnp.exp(shifted)
    predicted = jnp.stack(chain.scan(step, list(chain.full(1)), list(emission))[1])
    totals = _total(list(predicted * emission))

    def gradient() -> Gradient:
        evidence = emission * reciprocal(totals)
        weights = _backward(chain, evidence)
        if evidence.dtype != jnp.float64:
            weights *= reciprocal((predicted * weights).sum(0))
        return gradient_of(chain, predicted, evidence, weights)

    return ScaledPass(shift, predicted, totals, lambda: shifted.T, gradient)


def trace_back(log_chain: Chain, scores: Scalars) -> Array:
    """The best earlier state is found for every state and time at once, which leaves the loop only to look it up."""
    following = jnp.roll(log_chain.transition, -1, 0) if log_chain.time_varying else log_chain.transition[None]
    last = jnp.roll(log_chain.start_flags(len(scores[0])), -1)
    moves = (jnp.where(last, 0, following[:, state].T) for state in range(log_chain.states))
    pointers = first_largest([score + move for score, move in zip(scores, moves, strict=True)])

    def step(onward: Array, t: Array) -> tuple[Array, Array]:
        state = lax.dynamic_slice(pointers, (onward, t), (1, 1), allow_negative_indices=False)[0, 0]
        return state, state

    return lax.scan(step, jnp.asarray(0, int), jnp.arange(len(last)), reverse=True)[1]


def best_path(log_chain: Chain, log_emission: Array) -> tuple[Array, Array]:
    def step(best: Scalars, now: Chain, e: Scalars) -> tuple[Scalars, Scalars]:
        top = in_pairs(larger, [*best, jnp.finfo(e[0].dtype).min])
        into = (list(map(operator.add, best, column)) for column in now.transition.T)
        best = list(map(operator.add, _unless_start(now, [in_pairs(larger, moves) - top for moves in into]), e))
        return best, best

    shifted, shift = _shift_to_zero(log_emission)
    scores = log_chain.scan(step, list(log_chain.full(0)), list(shifted))[1]
    return trace_back(log_chain, scores), in_pairs(jnp.maximum, scores) + shift
