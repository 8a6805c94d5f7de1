"""word2vec's update, for a short run of words at once.

Which words are in which windows is a banded matrix, so the work on real pairs is a few small matrix products. In the
skip-gram, the pairs of one window share their noise words, which leaves the expected gradient as it is.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from seqppl.runtime.executable import OPTIONS

RUN = 64
_BUCKETS = 2048


class Tables(NamedTuple):
    vectors: Any
    contexts: Any


class Batch(NamedTuple):
    """Whole runs of words. `words` and `sentences` go on for a window on either side."""

    words: Any
    sentences: Any
    windows: Any  # [run, word]: the size of its window, drawn afresh each time; 0 for padding
    noise: Any  # [run, word, negative]
    rates: Any  # [run]


class _PairTerms(NamedTuple):
    gradient: Array  # of the log-likelihood, by the score
    curvature: Array  # minus its second derivative
    log_likelihood: Array


def _logistic_terms(scores: Array, sign: Any, weights: Array) -> _PairTerms:
    """Pairs that are real where `sign` is 1 and noise where it is -1, each counted `weights` times."""
    wrong = jax.nn.sigmoid(-sign * scores)
    log_right = jnp.minimum(sign * scores, 0) + jnp.log(jnp.maximum(wrong, 1 - wrong))
    return _PairTerms(weights * sign * wrong, weights * wrong * (1 - wrong), (weights * log_right).sum())


def _curvature_bound(pairs: _PairTerms, others: Array) -> Array:
    """For each pair, a bound on what it adds to the curvature along one of its vectors, given the other."""
    return pairs.curvature * (others**2).sum(-1) + jnp.abs(pairs.gradient)


def _rates(rows: Array, curvatures: Array, rate: Array) -> Array:
    """Updates made at once cannot see each other, and would overshoot for a word that fills much of the run.

    So its step is held to 2 / curvature. Rows share a few buckets, which keeps the cost free of the vocabulary.
    """
    buckets = rows % _BUCKETS
    totals = jnp.zeros(_BUCKETS, curvatures.dtype).at[buckets].add(curvatures, mode="promise_in_bounds")
    return jnp.minimum(rate, 2 / totals[buckets])


def _rows(table: Array, rows: Array) -> Array:
    return table.at[rows].get(mode="promise_in_bounds")


def _add(table: Array, rows: Array, steps: Array) -> Array:
    return table.at[rows].add(steps, mode="promise_in_bounds")


def _skipgram(tables: Tables, words: Array, centres: Array, near: Array, noise: Array, rate: Array) -> Any:
    outputs = jnp.concatenate([words, noise.ravel()])
    given, around, others = _rows(tables.vectors, centres), _rows(tables.contexts, words), _rows(tables.contexts, noise)
    real = _logistic_terms(given @ around.T, 1, near)
    negative = _logistic_terms((given[:, None] * others).sum(-1), -1, near.sum(1, keepdims=True))

    gradients = real.gradient @ around + jnp.einsum("tk,tkd->td", negative.gradient, others)
    rates = _rates(centres, _curvature_bound(real, around).sum(1) + _curvature_bound(negative, others).sum(1), rate)
    vectors = _add(tables.vectors, centres, rates[:, None] * gradients)

    curvatures = [_curvature_bound(real, given[:, None]).sum(0), _curvature_bound(negative, given[:, None]).ravel()]
    real_rates, negative_rates = jnp.split(_rates(outputs, jnp.concatenate(curvatures), rate), [len(words)])
    contexts = _add(tables.contexts, words, (real.gradient * real_rates).T @ given)
    contexts = _add(
        contexts, noise, (negative.gradient * negative_rates.reshape(noise.shape))[..., None] * given[:, None]
    )
    return Tables(vectors, contexts), real.log_likelihood + negative.log_likelihood, near.sum()


def _cbow(tables: Tables, words: Array, centres: Array, near: Array, noise: Array, rate: Array) -> Any:
    outputs, sizes = jnp.concatenate([centres[:, None], noise], 1), near.sum(1, keepdims=True)
    given, others = near @ _rows(tables.vectors, words) / jnp.maximum(sizes, 1), _rows(tables.contexts, outputs)
    signs = jnp.where(jnp.arange(outputs.shape[1]) == 0, 1, -1)
    pairs = _logistic_terms((given[:, None] * others).sum(-1), signs, jnp.minimum(sizes, 1))

    # As in word2vec, each word of a window takes the whole step of their mean.
    rates = _rates(words, _curvature_bound(pairs, others).sum(1) @ near, rate)
    vectors = _add(tables.vectors, words, (near * rates).T @ jnp.einsum("tk,tkd->td", pairs.gradient, others))
    rates = _rates(outputs, _curvature_bound(pairs, given[:, None]), rate)
    contexts = _add(tables.contexts, outputs, (rates * pairs.gradient)[..., None] * given[:, None])
    return Tables(vectors, contexts), pairs.log_likelihood, jnp.minimum(sizes, 1).sum()


@partial(jax.jit, compiler_options=OPTIONS, static_argnames="kind", donate_argnums=0)
def sgd_steps(tables: Tables, batch: Batch, runs: Any, *, kind: str) -> tuple[Tables, Array]:
    """The tables after the first `runs` runs; and their log-likelihood and number of real pairs, as they were met."""
    window = (len(batch.words) - batch.windows.size) // 2
    distances = jnp.abs(jnp.arange(-window, RUN + window) - jnp.arange(RUN)[:, None])

    def step(run: Array, carry: tuple[Tables, Array]) -> tuple[Tables, Array]:
        words, sentences = (lax.dynamic_slice_in_dim(part, run * RUN, RUN + 2 * window) for part in batch[:2])
        near = (distances > 0) & (distances <= batch.windows[run][:, None])
        near &= sentences[window:-window, None] == sentences
        tables, *totals = (_skipgram if kind == "skipgram" else _cbow)(
            carry[0], words, words[window:-window], near.astype(jnp.float32), batch.noise[run], batch.rates[run]
        )
        return tables, carry[1] + jnp.stack(totals)

    return lax.fori_loop(0, runs, step, (tables, jnp.zeros(2, jnp.float32)))
