"""Importance sampling of the path, with the Gaussian approximation as the proposal.

The weight of a whole path degenerates as the series grows. So paths are drawn one step at a time, each step already
informed by all later sites, and resampled whenever their weights grow uneven: a twisted particle filter.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import logsumexp

from seqppl.kernels import loops
from seqppl.kernels.autodiff import fast_if
from seqppl.kernels.counts.approximation import log_excess
from seqppl.kernels.counts.observations import Counts
from seqppl.kernels.counts.smoothing import Sites
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import covariance_root, matmul, matvec, outer, symmetrised

# A few random numbers at a time cost far more each, so up to this many are drawn before the loop.
_MAX_DRAWN_AHEAD = 20_000_000


class Chain(NamedTuple):
    """Given all the sites, x[t] = move[t] x[t-1] + offset[t] + root[t] noise, and d[t] = row[t] . x[t] + shift[t]."""

    move: Array
    offset: Array
    root: Array
    row: Array
    shift: Array


def conditioned(system: System, starts: Array, shift: Array, sites: Sites) -> Chain:
    """By the backward information filter. `system` does not restart yet, and `starts` is true at the first step."""
    roots = {name: covariance_root(getattr(system, name)) for name in ("initial_cov", "transition_cov")}
    rooted = system._replace(**roots).restarting(starts)
    identity = jnp.eye(len(rooted.initial_mean), dtype=shift.dtype)

    def step(later: tuple[Array, Array], now: System, inputs: tuple[Array, Sites]) -> tuple[Any, Chain]:
        (shift, site), row, noise = inputs, now.observation[0], now.transition_cov
        precision = later[0] + site.precision * outer(row, row)
        slope = later[1] + (site.slope - site.precision * shift) * row
        inner = identity + matmul(noise.T, matmul(precision, noise))
        root = (
            noise / jnp.sqrt(inner)
            if len(row) == 1
            else solve_triangular(jnp.linalg.cholesky(inner), noise.T, lower=True).T
        )
        move = now.transition - matmul(root, matmul(matmul(root.T, precision), now.transition))
        pull = slope - matvec(precision, now.transition_offset)
        offset = now.transition_offset + matvec(root, matvec(root.T, pull))
        earlier = symmetrised(matmul(now.transition.T, matmul(precision, move))), matvec(move.T, pull)
        return earlier, Chain(move, offset, root, row, shift)

    return rooted.scan(step, (0 * identity, 0 * identity[0]), (shift, sites), reverse=True)[1]


def state_moments(chain: Chain) -> tuple[Array, Array]:
    def step(last: tuple[Array, Array], now: Chain) -> tuple[Any, Any]:
        cov = matmul(matmul(now.move, last[1]), now.move.T) + matmul(now.root, now.root.T)
        return ((matvec(now.move, last[0]) + now.offset, cov),) * 2

    return loops.scan(step, (0 * chain.offset[0], 0 * chain.move[0]), chain)[1]


class _Step(NamedTuple):
    ancestors: Array
    states: Array  # (D, particles)
    signal: Array


def _run(
    key: Array,
    chain: Chain,
    counts: Counts,
    sites: Sites,
    particles: int,
    levelled: Array,
    record: Callable[[Any, Array, _Step], tuple[Any, Any]],
    memo: Any = None,
) -> tuple[Array, Array, Any, Any]:
    """The log of the estimate, the last log weights, and the carry and outputs of `record(memo, t, step)`.

    Steps where `levelled` is true begin with equal weights. Particles come in antithetic pairs, which cancels
    the skewness that is most of what a site misses.
    """
    dtype, (length, size) = chain.shift.dtype, chain.offset.shape
    unmoved, equal = jnp.arange(particles), jnp.full(particles, -math.log(particles), dtype)
    drawn_ahead = length * size * particles <= _MAX_DRAWN_AHEAD

    def normal(key: Array, *leading: int) -> Array:
        return jax.random.normal(key, (*leading, size, particles // 2), jnp.float32)

    def step(carry: Any, inputs: Any) -> tuple[Any, Any]:
        (states, log_weights, memo), (t, source, uniform, level, now, count, site) = carry, inputs
        weights = jnp.exp(log_weights)
        even = ((weights**2).sum() * particles < 2) & ~level

        def resampled() -> tuple[Array, Array, Array]:
            chosen = jnp.searchsorted(weights.cumsum(), (unmoved + uniform) / particles).clip(max=particles - 1)
            chosen = jnp.where(even, unmoved, chosen)
            return chosen, states[:, chosen], jnp.where(even, log_weights, equal)

        ancestors, states, log_weights = fast_if(even, lambda: (unmoved, states, log_weights), resampled)
        noise = now.root @ (source if drawn_ahead else normal(source)).astype(dtype)
        states = now.move @ states + now.offset[:, None] + jnp.hstack([noise, -noise])
        signal = now.row @ states + now.shift
        log_weights += log_excess(count, site, signal)
        increment = logsumexp(log_weights)
        memo, output = record(memo, t, _Step(ancestors, states, signal))
        return (states, log_weights - increment, memo), (increment, output)

    noise_key, uniform_key = jax.random.split(key)
    sources = normal(noise_key, length) if drawn_ahead else jax.random.split(noise_key, length)
    random = sources, jax.random.uniform(uniform_key, (length,), dtype)
    inputs = jnp.arange(length), *random, levelled, chain, counts, sites
    (_, log_weights, memo), (increments, outputs) = lax.scan(
        step, (jnp.zeros((size, particles), dtype), equal, memo), inputs
    )
    return increments.sum(), log_weights, memo, outputs


def log_mean_weight(key: Array, chain: Chain, counts: Counts, sites: Sites, particles: int) -> Array:
    """The log of an unbiased estimate of the mean, over paths, of the likelihood over the sites."""
    return _run(key, chain, counts, sites, particles, jnp.zeros(len(chain.shift), bool), lambda *_: (None, None))[0]


def sample_path(key: Array, chain: Chain, counts: Counts, sites: Sites, particles: int) -> Array:
    """One path of states, chosen by its weight."""
    key, last_key = jax.random.split(key)
    never = jnp.zeros(len(chain.shift), bool)
    _, log_weights, _, steps = _run(key, chain, counts, sites, particles, never, lambda _, t, step: (None, step))

    def trace_back(chosen: Array, step: _Step) -> tuple[Array, Array]:
        return step.ancestors[chosen], step.states[:, chosen]

    return loops.scan(trace_back, jax.random.categorical(last_key, log_weights), steps, reverse=True)[1]


def sample_ahead(key: Array, chain: Chain, counts: Counts, sites: Sites, particles: int, rows: Array) -> Array:
    """[row, particle]: equally likely signals at these rows, which follow all the counts of their sequence."""
    slots = jnp.full(len(chain.shift), len(rows)).at[rows].set(jnp.arange(len(rows)))

    def record(table: Array, t: Array, step: _Step) -> tuple[Array, None]:
        return lax.dynamic_update_index_in_dim(table, step.signal, slots[t], 0), None

    table = jnp.zeros((len(rows) + 1, particles), chain.shift.dtype)
    return _run(key, chain, counts, sites, particles, slots < len(rows), record, table)[2][:-1]
