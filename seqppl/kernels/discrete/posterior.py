"""Marginal posteriors of the states."""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from seqppl.kernels.autodiff import fast_if, finite_or_zero, log_sum_exp, safe_log
from seqppl.kernels.discrete import messages, parallel
from seqppl.kernels.discrete.chain import Chain
from seqppl.kernels.discrete.likelihood import score
from seqppl.kernels.matrices import along_last, reciprocal
from seqppl.kernels.parallel_scan import use_parallel_scan


class Filtered(NamedTuple):
    log_predicted: Array  # log p(z[t] | y[:t])
    log_probs: Array  # log p(z[t] | y[:t+1])
    log_increments: Array  # log p(y[t] | y[:t])
    log_evidence: Array  # log p(y[t] | z[t]) - log p(y[t] | y[:t])


def _scaled_or_logs(
    chain: Chain, length: int, scaled: Callable[[], Array], logs: Callable[[ModuleType], Array]
) -> Array:
    """For results that keep the relative accuracy of even the smallest probability."""
    if use_parallel_scan(length, chain.states):
        return logs(parallel)
    return fast_if(messages.refills(chain), scaled, lambda: logs(messages)) if chain.first_order else logs(messages)


@jax.jit
def filter(chain: Chain, log_emission: Array) -> Filtered:
    shifted, shift = messages.shift_to_zero(log_emission)
    predicted = _scaled_or_logs(
        chain,
        len(shifted),
        lambda: safe_log(messages.scaled_forward(chain, jnp.exp(shifted))[0]),
        lambda recursions: recursions.log_forward(messages.in_logs(chain), shifted),
    )
    filtered, totals = messages.normalised(predicted + shifted)
    return Filtered(predicted, filtered, totals + shift, shifted - finite_or_zero(totals)[:, None])


def log_backward(chain: Chain, filtered: Filtered) -> Array:
    """log p(y[t+1:] | z[t]) - log p(y[t+1:] | y[:t+1])."""
    ones = jnp.ones_like(filtered.log_increments)
    return _scaled_or_logs(
        chain,
        len(ones),
        lambda: safe_log(messages.scaled_backward(chain, jnp.exp(filtered.log_evidence), ones)[0]),
        lambda recursions: recursions.log_backward(messages.in_logs(chain), filtered.log_evidence),
    )


@jax.jit
def smooth(chain: Chain, log_emission: Array) -> tuple[Array, Array]:
    """p(z[t] | y), and log p(y[t] | y[:t])."""
    increments, (_, _, smoothed) = score(chain, log_emission)
    return smoothed * reciprocal(along_last(jnp.add, smoothed))[:, None], increments


@jax.jit
def pair_posteriors(chain: Chain, log_emission: Array) -> Array:
    """p(z[t-1] = i, then move k | y) at [t, i, k]; zero where t starts a sequence."""
    filtered = filter(chain, log_emission)
    before = jnp.roll(filtered.log_probs, 1, 0)
    after = filtered.log_evidence + log_backward(chain, filtered)
    pairs = before[:, :, None] + safe_log(chain.transition) + chain.at_destination(after)
    probs = jnp.exp(messages.normalised(pairs.reshape(len(pairs), -1))[0]).reshape(pairs.shape)
    return jnp.where(chain.start_flags(len(pairs))[:, None, None], 0, probs)


@jax.jit
def log_path_posterior(chain: Chain, log_emission: Array) -> tuple[Array, Array]:
    """The posterior as a Markov chain: log p(z[t] | y), and log p(move k | z[t-1] = i, y) at [t, i, k]."""
    filtered = filter(chain, log_emission)
    log_beta = log_backward(chain, filtered)
    moves = safe_log(chain.transition) + chain.at_destination(filtered.log_evidence + log_beta)
    return messages.normalised(filtered.log_probs + log_beta)[0], messages.normalised(moves)[0]


@jax.jit
def leave_one_out(chain: Chain, log_emission: Array) -> Array:
    """log p(y[t] | every other y)."""
    filtered = filter(chain, log_emission)
    without_own, _ = messages.normalised(filtered.log_predicted + log_backward(chain, filtered))
    return log_sum_exp(without_own + log_emission)
