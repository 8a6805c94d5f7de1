"""The discrete recursions, parallel in time.

Each is linear, so a scan element is a matrix of logarithms: row i is the message that results from state i.
Nothing can underflow, so this form serves every input, including those that `tree` cannot.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from seqppl.kernels import parallel_scan
from seqppl.kernels.autodiff import finite_or_zero, log_sum_exp
from seqppl.kernels.discrete.chain import Chain
from seqppl.kernels.discrete.messages import log_backward_step


class _Element(NamedTuple):
    rows: Array  # row i is the message after, if that before was sure of state i
    weights: Array  # what was taken off each row, kept apart so that an unlikely row loses no digits
    forgets: Array  # whether a sequence starts within, so that all rows are alike


def _at(chain: Chain, t: Array) -> Chain:
    return Chain(
        jnp.asarray(chain.initial)[t] if chain.initial.ndim == 2 else chain.initial,
        jnp.asarray(chain.transition)[t] if chain.time_varying else chain.transition,
        (t == 0) if chain.starts is None else (t == 0) | jnp.asarray(chain.starts)[t],
    )


def _messages(
    advance: Callable[[Array, Chain, Array], tuple[Array, Any]],
    total: Callable[[Array, int], Array],
    log_chain: Chain,
    log_emission: Array,
    *,
    reverse: bool = False,
) -> Any:
    """The outputs of `advance(message, the chain at t, log_emission[t])`, which adds up by `total`."""

    def levelled(message: Array) -> tuple[Array, Array]:
        # Backward messages come scaled to the states that can be reached, and others may be far larger.
        level = jnp.zeros((), message.dtype) if reverse else total(message, 0)
        return message - finite_or_zero(level), level

    def step(message: Array, inputs: tuple[Array, Array]) -> tuple[Array, Any]:
        message, outputs = advance(message, _at(log_chain, inputs[0]), inputs[1])
        return levelled(message)[0], outputs

    def followed(element: _Element, rows: Array, weights: Array, forgets: Array) -> _Element:
        weights = jnp.where(forgets, 0, element.weights + weights)
        return _Element(rows, weights - finite_or_zero(weights.max()), element.forgets | forgets)

    def extend(element: _Element, inputs: tuple[Array, Array]) -> _Element:
        now = _at(log_chain, inputs[0])
        rows, weights = jax.vmap(lambda row: levelled(advance(row, now, inputs[1])[0]))(element.rows)
        return followed(element, rows, weights, now.starts)

    def apply(message: Array, element: _Element) -> tuple[Array, Array]:
        shares, weight = levelled(message + element.weights)
        return jnp.where(element.forgets, element.rows[0], total(shares[:, None] + element.rows, 0)), weight

    def combine(earlier: _Element, later: _Element) -> _Element:
        rows, weights = jax.vmap(apply, (0, None))(earlier.rows, later)
        return followed(earlier, rows, weights, later.forgets)

    zeros = log_chain.full(0)
    empty = _Element(jnp.log(jnp.eye(log_chain.states, dtype=zeros.dtype)), zeros, jnp.array(False))
    monoid = parallel_scan.Monoid(empty, extend, combine, lambda message, element: apply(message, element)[0])
    return parallel_scan.scan(step, monoid, zeros, (jnp.arange(len(log_emission)), log_emission), reverse=reverse)[1]


def _forward(total: Callable[[Array, int], Array], log_chain: Chain, log_emission: Array) -> Array:
    def advance(filtered: Array, now: Chain, e: Array) -> tuple[Array, Array]:
        predicted = jnp.where(now.starts, now.initial, total(now.by_destination(filtered[:, None] + now.transition), 0))
        return predicted + e, predicted

    return _messages(advance, total, log_chain, log_emission)


def log_forward(log_chain: Chain, log_emission: Array) -> Array:
    """log predicted[t]."""
    return _forward(log_sum_exp, log_chain, log_emission)


def log_backward(log_chain: Chain, log_evidence: Array) -> Array:
    """log beta[t]."""
    return _messages(log_backward_step, log_sum_exp, log_chain, log_evidence, reverse=True)


def best_scores(log_chain: Chain, log_emission: Array) -> tuple[Array, Array]:
    """The score of the best path into each state, less the largest of them; and that largest."""
    scores = _forward(jnp.max, log_chain, log_emission) + log_emission
    top = scores.max(1)
    return scores - finite_or_zero(top)[:, None], top


def trace_back(log_chain: Chain, scores: Array) -> Array:
    """From the end, the state that maximises its score plus the log-probability of the next move.

    Here an element maps the state after it to the state at its beginning.
    """
    length, states = len(scores), jnp.arange(log_chain.states)
    origins = log_chain.by_destination(jnp.repeat(states, log_chain.transition.shape[-1]))

    def pointers(score: Array, t: Array) -> Array:
        # The last step looks round to the first, which is a start.
        then = _at(log_chain, (t + 1) % length)
        best = then.by_destination(score[:, None] + then.transition).argmax(0)
        return jnp.where(then.starts, score.argmax(), origins[best, states])

    def follow(state: Array, pointers: Array) -> Array:
        return pointers[state]

    monoid, each = parallel_scan.Monoid(states, follow, follow, follow), jax.vmap(pointers)(scores, jnp.arange(length))
    return parallel_scan.scan(lambda *now: (follow(*now),) * 2, monoid, states[0], each, reverse=True)[1]
