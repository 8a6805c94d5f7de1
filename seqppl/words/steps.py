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


class Stretch(NamedTuple):
    """Whole runs of words. `words` and `sentences` go on for a window on either side."""

    words: Any
    sentences: Any
    reaches: Any  # [run, word]: how far its window goes this time; 0 for padding
    noise: Any  # [run, word, negative]
    rates: Any  # [run]


class _Judged(NamedTuple):
    slope: Array  # of the log-likelihood, by the score
    bend: Array  # minus its second derivative
    log_likelihood: Array


def _judge(scores: Array, sign: Any, weights: Array) -> _Judged:
    """Pairs that are real where `sign` is 1 and noise where it is -1, each counted `weights` times."""
    wrong = jax.nn.sigmoid(-sign * scores)
    log_right = jnp.minimum(sign * scores, 0) + jnp.log(jnp.maximum(wrong, 1 - wrong))
    return _Judged(weights * sign * wrong, weights * wrong * (1 - wrong), (weights * log_right).sum())


def _curvature(pairs: _Judged, others: Array) -> Array:
    """For each pair, a bound on what it adds to the curvature along one of its vectors, given the other."""
    return pairs.bend * (others**2).sum(-1) + jnp.abs(pairs.slope)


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
    real = _judge(given @ around.T, 1, near)
    fake = _judge((given[:, None] * others).sum(-1), -1, near.sum(1, keepdims=True))

    slopes = real.slope @ around + jnp.einsum("tk,tkd->td", fake.slope, others)
    rates = _rates(centres, _curvature(real, around).sum(1) + _curvature(fake, others).sum(1), rate)
    vectors = _add(tables.vectors, centres, rates[:, None] * slopes)

    curvatures = [_curvature(real, given[:, None]).sum(0), _curvature(fake, given[:, None]).ravel()]
    real_rates, fake_rates = jnp.split(_rates(outputs, jnp.concatenate(curvatures), rate), [len(words)])
    contexts = _add(tables.contexts, words, (real.slope * real_rates).T @ given)
    contexts = _add(contexts, noise, (fake.slope * fake_rates.reshape(noise.shape))[..., None] * given[:, None])
    return Tables(vectors, contexts), real.log_likelihood + fake.log_likelihood, near.sum()


def _cbow(tables: Tables, words: Array, centres: Array, near: Array, noise: Array, rate: Array) -> Any:
    outputs, sizes = jnp.concatenate([centres[:, None], noise], 1), near.sum(1, keepdims=True)
    given, others = near @ _rows(tables.vectors, words) / jnp.maximum(sizes, 1), _rows(tables.contexts, outputs)
    signs = jnp.where(jnp.arange(outputs.shape[1]) == 0, 1, -1)
    pairs = _judge((given[:, None] * others).sum(-1), signs, jnp.minimum(sizes, 1))

    # As in word2vec, each word of a window takes the whole step of their mean.
    rates = _rates(words, _curvature(pairs, others).sum(1) @ near, rate)
    vectors = _add(tables.vectors, words, (near * rates).T @ jnp.einsum("tk,tkd->td", pairs.slope, others))
    rates = _rates(outputs, _curvature(pairs, given[:, None]), rate)
    contexts = _add(tables.contexts, outputs, (rates * pairs.slope)[..., None] * given[:, None])
    return Tables(vectors, contexts), pairs.log_likelihood, jnp.minimum(sizes, 1).sum()


@partial(jax.jit, compiler_options=OPTIONS, static_argnames="kind", donate_argnums=0)
def advance(tables: Tables, stretch: Stretch, runs: Any, *, kind: str) -> tuple[Tables, Array]:
    """The tables after the first `runs` runs; and their log-likelihood and number of real pairs, as they were met."""
    window = (len(stretch.words) - stretch.reaches.size) // 2
    distances = jnp.abs(jnp.arange(-window, RUN + window) - jnp.arange(RUN)[:, None])

    def step(run: Array, carry: tuple[Tables, Array]) -> tuple[Tables, Array]:
        words, sentences = (lax.dynamic_slice_in_dim(part, run * RUN, RUN + 2 * window) for part in stretch[:2])
        near = (distances > 0) & (distances <= stretch.reaches[run][:, None])
        near &= sentences[window:-window, None] == sentences
        tables, *totals = (_skipgram if kind == "skipgram" else _cbow)(
            carry[0], words, words[window:-window], near.astype(jnp.float32), stretch.noise[run], stretch.rates[run]
        )
        return tables, carry[1] + jnp.stack(totals)

    return lax.fori_loop(0, runs, step, (tables, jnp.zeros(2, jnp.float32)))
