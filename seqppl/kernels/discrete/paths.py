"""Whole paths of states: the most probable one, and random ones."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels.autodiff import finite_or_zero
from seqppl.kernels.discrete import messages, posterior
from seqppl.kernels.discrete.chain import Chain


def _trace_back(log_chain: Chain, scores: Array) -> Array:
    """From the end, the state that maximises its score plus the log-probability of the next move."""
    destinations = log_chain.at_destination(jnp.arange(log_chain.states))

    def step(onward: Array, now: Chain, score: Array) -> tuple[Array, Array]:
        state = jnp.argmax(score + onward)
        move = state % destinations.shape[1]
        into_state = jnp.where(destinations[:, move] == state, now.transition[:, move], -jnp.inf)
        return jnp.where(now.starts, 0, into_state), state

    return log_chain.scan(step, log_chain.full(0), scores, reverse=True)[1]


@jax.jit
def best_path(chain: Chain, log_emission: Array) -> tuple[Array, Array]:
    """Viterbi: the most probable path, and terms that sum to its log joint probability with the data.

    The first term that is -inf marks the step at which the data became impossible.
    """
    log_chain = messages.in_logs(chain)

    def step(best: Array, now: Chain, e: Array) -> tuple[Array, tuple[Array, Array]]:
        moved = now.by_destination(best[:, None] + now.transition).max(0)
        best = lax.select(now.starts, now.initial, moved) + e
        top = best.max()
        best -= finite_or_zero(top)
        return best, (best, top)

    _, (scores, terms) = log_chain.scan(step, log_chain.full(0), log_emission)
    return _trace_back(log_chain, scores), terms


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
