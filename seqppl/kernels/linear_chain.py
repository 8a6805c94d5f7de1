"""A linear-chain random field, as a hidden Markov model for the discrete kernel.

    score(y) = sum of unary[t, y[t]] + sum of pairwise[y[t-1], y[t]]

Moderate pairwise scores become transition weights, exp(pairwise). Extreme ones would underflow, though a unary
score can outweigh any of them. Then the state is the pair (y[t-1], y[t]) and every score is an emission, which the
kernel keeps as a logarithm. That is exact for all scores, and costs K times as much.

Each function takes `moderate`: what `is_moderate` gives, or None to have that tested as it runs.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seqppl.kernels import discrete
from seqppl.kernels.autodiff import fast_if, finite_or_zero, log_sum_exp

_jit = partial(jax.jit, static_argnames="moderate")


class Scores(NamedTuple):
    unary: Array  # (T, K)
    pairwise: Array  # (K, K), or (T, K, K) where entry t governs the move into t
    starts: Array  # (T,), true at 0 and wherever another sequence begins

    @property
    def tags(self) -> int:
        return self.unary.shape[-1]

    def centred(self) -> "Scores":
        """The same distribution, with the largest score of each kind at 0."""

        def less_largest(x: Array, axis: Any) -> Array:
            return x - lax.stop_gradient(finite_or_zero(x.max(axis, keepdims=True)))

        return Scores(less_largest(self.unary, -1), less_largest(self.pairwise, (-2, -1)), self.starts)

    def only(self, allowed: Array) -> "Scores":
        return self._replace(unary=jnp.where(allowed, self.unary, -jnp.inf))

    def reversed(self) -> "Scores":
        pairwise = self.pairwise if self.pairwise.ndim == 2 else jnp.roll(self.pairwise, -1, 0)[::-1]
        return Scores(self.unary[::-1], pairwise.mT, jnp.roll(self.starts, -1)[::-1])


def is_moderate(pairwise: Any) -> Any:
    """Whether the weight of every allowed move, and its square, can be held as a number. NumPy in, NumPy out."""
    xp = np if isinstance(pairwise, np.ndarray) else jnp
    reach = -0.4 * math.log(jnp.finfo(pairwise.dtype).tiny)
    return ((pairwise >= pairwise.max((-2, -1), keepdims=True) - reach) | xp.isneginf(pairwise)).all()


def _on_chain(question: Callable[..., Any], scores: Scores, moderate: bool | None) -> Any:
    """`question(chain, log_emission, moves)`, where `moves` is the part of the emission that is not unary."""
    (unary, pairwise, starts), tags = scores, scores.tags
    # The kernel's probabilities are each divided by K, and the emissions give that back.
    share, lift = jnp.asarray(1 / tags, unary.dtype), math.log(tags)

    def over_tags() -> Any:
        chain = discrete.Chain(jnp.full(tags, share), jnp.exp(pairwise) * share, starts)
        return question(chain, unary + lift, 0)

    def over_pairs() -> Any:
        initial = jnp.where(jnp.arange(tags**2) < tags, share, 0)
        chain = discrete.Chain(initial, jnp.full((tags**2, tags), share), starts)
        moves = jnp.where(starts[:, None, None], 0, pairwise).reshape(len(unary), -1)
        return question(chain, moves + jnp.tile(unary + lift, tags), moves)

    if moderate is None:
        return fast_if(is_moderate(lax.stop_gradient(pairwise)), over_tags, over_pairs)
    return over_tags() if moderate else over_pairs()


def path_score(scores: Scores, path: Array) -> Array:
    time, before = jnp.arange(len(path)), jnp.roll(path, 1)
    moves = scores.pairwise[before, path] if scores.pairwise.ndim == 2 else scores.pairwise[time, before, path]
    return (scores.unary[time, path] + jnp.where(scores.starts, 0, moves)).sum()


# The rest take centred scores.


@_jit
def log_normaliser(scores: Scores, moderate: bool | None) -> Array:
    """log of the sum of exp(score) over all paths."""
    return _on_chain(lambda chain, emission, _: discrete.log_likelihood(chain, emission), scores, moderate)


@_jit
def marginals(scores: Scores, moderate: bool | None) -> tuple[Array, Array]:
    """p(y[t]), and terms that sum to the log normaliser."""

    def question(chain: discrete.Chain, emission: Array, _: Any) -> tuple[Array, Array]:
        probs, terms = discrete.smooth(chain, emission)
        return probs.reshape(len(probs), -1, scores.tags).sum(1), terms

    return _on_chain(question, scores, moderate)


@_jit
def pair_marginals(scores: Scores, moderate: bool | None) -> Array:
    """p(y[t-1] = i, y[t] = j) at [t, i, j]; zero where t starts a sequence."""

    def question(chain: discrete.Chain, emission: Array, _: Any) -> Array:
        if chain.first_order:
            return discrete.pair_posteriors(chain, emission)
        pairs = discrete.smooth(chain, emission)[0].reshape(-1, scores.tags, scores.tags)
        return jnp.where(scores.starts[:, None, None], 0, pairs)

    return _on_chain(question, scores, moderate)


@_jit
def best_path(scores: Scores, moderate: bool | None) -> tuple[Array, Array]:
    """The path with the highest score, and terms that sum to that score."""
    states, terms = _on_chain(lambda chain, emission, _: discrete.best_path(chain, emission), scores, moderate)
    return states % scores.tags, terms


@_jit
def sample_path(key: Array, scores: Scores, moderate: bool | None) -> Array:
    return _on_chain(lambda chain, e, _: discrete.sample_path(key, chain, e), scores, moderate) % scores.tags


@_jit
def from_before(scores: Scores, moderate: bool | None) -> Array:
    """The log weight that earlier steps give to each tag at t, up to a constant for each t."""

    def question(chain: discrete.Chain, emission: Array, moves: Any) -> Array:
        weights = discrete.filter(chain, emission).log_predicted + moves
        return log_sum_exp(weights.reshape(len(weights), -1, scores.tags), 1)

    return _on_chain(question, scores, moderate)


def from_after(scores: Scores, moderate: bool | None) -> Array:
    return from_before(scores.reversed(), moderate)[::-1]
