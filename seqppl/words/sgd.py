"""Skip-gram and CBOW, by stochastic gradients with negative sampling."""

import math
import sys
from collections.abc import Callable, Iterator

import jax
import numpy as np
from tqdm import tqdm

from seqppl.data.text.vocabulary import Text
from seqppl.words.steps import RUN, Batch, Tables, sgd_steps
from seqppl.zoo.word_vectors import WordVectors

_RUNS_AT_ONCE = 256
_LAST_RATE = 0.004  # as a share of the first
# A short text is read more often, since the vectors start near zero and take about so many words to leave it.
_WORDS_WANTED = {"skipgram": 1_000_000, "cbow": 2_000_000}
_EPOCHS = (5, 500)


def default_epochs(model: WordVectors, counts: np.ndarray) -> int:
    return int(np.clip(math.ceil(_WORDS_WANTED[model.kind] / (model.chance_kept(counts) @ counts)), *_EPOCHS))


def _noise_table(chances: np.ndarray) -> np.ndarray:
    """Words in about these shares, from which to draw uniformly."""
    size = max(2**18, 100 * len(chances))
    ends = np.round(np.r_[0, chances.cumsum()] * size).astype(int)
    return np.repeat(np.arange(len(chances), dtype=np.int32), np.diff(ends))


def _batches(
    model: WordVectors,
    text: Text,
    noise: np.ndarray,
    rate: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
) -> Iterator[tuple[Batch, int]]:
    """One pass over the text, in pieces of one shape, each with the number of its runs that hold words."""
    size, window = _RUNS_AT_ONCE * RUN, model.window
    words, sentences = (np.pad(part, (window, size + window)) for part in (text.words, text.sentences + 1))
    for first in range(0, len(text.words), size):
        count, span = min(size, len(text.words) - first), slice(first, first + size + 2 * window)
        windows, drawn = np.zeros(size, np.int32), np.zeros((size, model.negatives), np.int32)
        windows[:count] = rng.integers(1, window + 1, count, np.int32)
        drawn[:count] = noise.take(rng.integers(len(noise), size=drawn[:count].shape, dtype=np.int32))
        rates = rate(np.arange(first, first + size, RUN) / len(text.words)).astype(np.float32)
        by_run = windows.reshape(-1, RUN), drawn.reshape(-1, RUN, model.negatives)
        yield Batch(words[span], sentences[span], *by_run, rates), math.ceil(count / RUN)


def train(
    model: WordVectors, text: Text, rng: np.random.Generator, epochs: int, learning_rate: float, progress: bool
) -> tuple[Tables, np.ndarray]:
    """The tables, and for each epoch the mean log-likelihood of a real pair with its noise."""
    counts = text.counts()
    noise, chances = _noise_table(model.noise(counts)), model.chance_kept(counts).astype(np.float32)[text.words]
    shape = len(counts), model.dimensions
    start = (2 * rng.random(shape, np.float32) - 1) / np.float32(model.dimensions)
    tables = jax.device_put(Tables(start, np.zeros(shape, np.float32)))
    totals = np.zeros((epochs, 2))
    for epoch in tqdm(range(epochs), model.kind, unit="epoch", disable=not progress, leave=False, file=sys.stderr):

        def rate(done: np.ndarray, epoch: int = epoch) -> np.ndarray:
            return learning_rate * (1 - (1 - _LAST_RATE) * (epoch + done) / epochs)

        subsampled = text.only(np.flatnonzero(rng.random(len(chances), np.float32) < chances))
        pending = np.zeros(2)
        for batch, runs in _batches(model, subsampled, noise, rate, rng):
            # One batch behind, so that the next is drawn while this one runs.
            totals[epoch] += np.asarray(pending)
            tables, pending = sgd_steps(tables, batch, runs, kind=model.kind)
        totals[epoch] += np.asarray(pending)
    trace = np.divide(*totals.T, out=np.full(epochs, np.nan), where=totals[:, 1] > 0)
    return Tables(*map(np.array, tables)), trace
