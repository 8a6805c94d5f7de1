"""Whole paths of states: the most probable one, and random ones."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels.autodiff import finite_or_zero
from seqppl.kernels.discrete import few_states, messages, parallel, posterior
from seqppl.kernels.discrete.chain import Chain
from seqppl.kernels.matrices import along_last, first_largest, in_pairs, larger
from seqppl.kernels.parallel_scan import use_parallel_scan

# Up to so many states, a maximum over them is spelled out.
_MAX_UNROLLED = 32


def _trace_back(log_chain: Chain, scores: Array) -> Array:
    """From the end, the state that maximises its score plus the log-probability of the next move."""
    if use_parallel_scan(*scores.shape):
        return parallel.trace_back(log_chain, scores)
    if few_states.suits(log_chain):
        return few_states.trace_back(log_chain, list(scores.T))
    moves = log_chain.transition.shape[-1]
    destinations = log_chain.at_destination(jnp.arange(log_chain.states)).T

    def step(onward: Array, now: Chain, score: Array) -> tuple[Array, Array]:
        state = first_largest(list(score + onward)) if now.initial.size <= _MAX_UNROLLED else jnp.argmax(score + onward)
        move = state if log_chain.first_order else state % moves
        into_state = lax.dynamic_index_in_dim(now.transition, move, keepdims=False, allow_negative_indices=False)
        if not log_chain.first_order:
            into_state = jnp.where(destinations[move] == state, into_state, -jnp.inf)
        return into_state if log_chain.starts is None else jnp.where(now.starts, 0, into_state), state

    return log_chain.transposed().scan(step, log_chain.full(0), scores, reverse=True)[1]


@jax.jit
def best_path(chain: Chain, log_emission: Array) -> tuple[Array, Array]:
    """Viterbi: the most probable path, and terms that sum to its log joint probability with the data.

    The first term that is -inf marks the step at which the data became impossible.
    """
    log_chain = messages.in_logs(chain)
    if use_parallel_scan(*log_emission.shape):
        scores, terms = parallel.best_scores(log_chain, log_emission)
        return parallel.trace_back(log_chain, scores), terms
    if few_states.suits(chain):
        return few_states.best_path(log_chain, log_emission)

    def step(best: Array, now: Chain, e: Array) -> tuple[Array, Array]:
        if now.first_order and now.states <= _MAX_UNROLLED:
            moved = in_pairs(larger, [score + row for score, row in zip(best, now.transition, strict=True)])
        else:
            moved = now.by_destination(best[:, None] + now.transition).max(0)
        best = lax.select(now.starts, now.initial, moved - finite_or_zero(best.max())) + e
        return best, best

    shifted, shift = messages.shift_to_zero(log_emission)
    scores = log_chain.scan(step, log_chain.full(0), shifted)[1]
    return _trace_back(log_chain, scores), along_last(jnp.maximum, scores) + shift


@jax.jit
def sample_path(key: Array, chain: Chain, log_emission: Array) -> Array:
    """One draw from p(z | y), by forward filtering and backward sampling with the Gumbel-max trick."""
    filtered = posterior.filter(chain, log_emission).log_probs
    return _trace_back(messages.in_logs(chain), filtered + jax.random.gumbel(key, filtered.shape, filtered.dtype))


@partial(jax.jit, static_argnames="length")
def sample_prior_path(key: Array, chain: Chain, length: int) -> Array:
    moves = chain.transition.shape[-1]

    def choose(probs: Array, uniform: Array) -> Array:
        cumulative = probs.cumsum()
        return jnp.argmax(cumulative > uniform * cumulative[-1])

    def step(state: Array, now: Chain, uniform: Array) -> tuple[Array, Array]:
        moved = (state * moves + choose(now.transition[state], uniform)) % chain.states
        state = lax.select(now.starts, choose(now.initial, uniform), moved)
        return state, state

    return chain.scan(step, jnp.argmax(chain.full(0)), jax.random.uniform(key, (length,), chain.transition.dtype))[1]


def path_from_marginals(probs: Array, pairs: Array, starts: Array | None) -> Array:
    """The best path of the Markov chain that has these marginals of its states and moves."""
    moves = pairs / jnp.maximum(pairs.sum(-1, keepdims=True), jnp.finfo(pairs.dtype).tiny)
    return best_path(Chain(probs, moves, starts), jnp.zeros_like(probs))[0]
