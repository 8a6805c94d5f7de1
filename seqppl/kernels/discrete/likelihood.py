"""The log-likelihood of a hidden Markov model, and its gradient from forward-backward."""

from types import ModuleType

import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels.autodiff import fast_if, finite_or_zero, safe_log, with_gradient
from seqppl.kernels.discrete import few_states, messages, parallel, scaled, tree
from seqppl.kernels.discrete.chain import Chain
from seqppl.kernels.discrete.scaled import Gradient, over_starts
from seqppl.kernels.parallel_scan import use_parallel_scan


def _log_score(recursions: ModuleType, chain: Chain, shifted: Array) -> tuple[Array, Gradient]:
    log_chain = messages.in_logs(chain)
    predicted = recursions.log_forward(log_chain, shifted)
    filtered, totals = messages.normalised(predicted + shifted)
    evidence = shifted - finite_or_zero(totals)[:, None]
    weights = evidence + recursions.log_backward(log_chain, evidence)
    smoothed, drift = messages.normalised(predicted + weights)
    weights -= finite_or_zero(drift)[:, None]

    def bounded_exp(x: Array) -> Array:
        # At a forbidden move the derivative can pass the largest float. The chain rule multiplies it
        # by zero there, so it must stay finite.
        limits = jnp.finfo(x.dtype)
        return jnp.exp(jnp.minimum(x, jnp.log(limits.max * limits.eps)))

    def per_move(starts: Array, before: Array, after: Array) -> Array:
        return jnp.where(starts[..., None, None], 0, bounded_exp(before[..., None] + chain.at_destination(after)))

    moves = chain.start_flags(len(weights)), jnp.roll(filtered, 1, 0), weights
    if chain.time_varying:
        transition = per_move(*moves)
    elif recursions is parallel:
        transition = per_move(*moves).sum(0)
    else:
        # On a CPU that sum would hold a matrix for every step.
        zeros = jnp.zeros_like(chain.transition)
        transition, _ = lax.scan(lambda total, now: (total + per_move(*now), None), zeros, moves)
    return totals, (over_starts(chain, bounded_exp(weights)), transition, jnp.exp(smoothed))


def _parallel_score(chain: Chain, shifted: Array) -> tuple[Array, Gradient]:
    def by_products() -> tuple[Array, Gradient]:
        totals, gradient = tree.passes(chain, shifted)
        return safe_log(totals), gradient

    if not chain.first_order:
        return _log_score(parallel, chain, shifted)
    # An impossible step would make every product that holds it zero, and so spoil the other sequences too.
    sound = messages.refills(chain) & (shifted.max(1) == 0).all()
    return fast_if(sound, by_products, lambda: _log_score(parallel, chain, shifted))


def score(chain: Chain, log_emission: Array) -> tuple[Array, Gradient]:
    """log p(y[t] | y[:t]), and the gradient of their sum."""
    if use_parallel_scan(*log_emission.shape):
        shifted, shift = messages.shift_to_zero(log_emission)
        log_totals, gradient = _parallel_score(chain, shifted)
        return log_totals + shift, gradient
    few = few_states.suits(chain)
    attempt = (few_states if few else scaled).scaled_pass(chain, log_emission)

    # With few states the work on both sides of the branch runs along time. A flat array keeps that order through it.
    order = "F" if few else "C"

    def flat(log_totals: Array, gradient: Gradient) -> tuple[Array, ...]:
        return log_totals, *gradient[:2], gradient[2].ravel(order)

    log_totals, initial, transition, smoothed = fast_if(
        messages.underflow_is_harmless(chain, attempt.shifted, attempt.predicted, attempt.totals),
        lambda: flat(safe_log(attempt.totals), attempt.gradient()),
        lambda: flat(*_log_score(messages, chain, attempt.shifted())),
    )
    return log_totals + attempt.shift, (initial, transition, smoothed.reshape(log_emission.shape, order=order))


def _value_and_gradient(chain: Chain, log_emission: Array) -> tuple[Array, tuple[Chain, Array]]:
    increments, (initial, transition, emission) = score(chain, log_emission)
    return increments.sum(), (Chain(initial, transition, chain.starts), emission)


# JAX drops the backward pass when only the value is used.
log_likelihood = with_gradient(lambda *args: _value_and_gradient(*args)[0], _value_and_gradient)
