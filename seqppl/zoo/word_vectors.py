"""Word vectors: a word is known by the words around it."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

from seqppl.arguments import require_choice, require_positive, require_whole
from seqppl.data.labels import listing
from seqppl.data.text.vocabulary import Text, as_text
from seqppl.zoo.description import Description
from seqppl.zoo.tagger import settings_text

MAX_DIMENSIONS, MAX_WINDOW, MAX_NEGATIVES = 1000, 100, 100
MAX_NUMBERS = 100_000_000  # words x dimensions
_NOISE_POWER = 0.75


@dataclass(eq=False, repr=False)
class WordVectors:
    """Word embeddings: word2vec with negative sampling, or a truncated SVD.

    Each pair t of words is either real or noise:

        real[t] ~ Bernoulli(sigmoid(vectors[word[t]] @ contexts[other[t]]))

    Args:
        kind: "skipgram" pairs a word with each word near it, and "cbow" pairs the mean of those with the word.
            "svd" factorises the positive pointwise mutual information of the same pairs instead.
        dimensions: the length of a vector.
        window: the furthest that a context can be. A context's weight falls linearly with its distance.
        negatives: noise pairs for each real one. Noise follows the words' counts to the power 0.75.
        min_count: rarer words are left out.
        subsample: words with more than about this share of the text are thinned; 0 keeps them all.

    Example:
        >>> import seqppl
        >>> text = ["the cat eats fish", "the dog eats meat", "a cat sleeps", "a dog sleeps"]
        >>> fit = seqppl.fit(seqppl.zoo.WordVectors("svd", dimensions=3, min_count=1), text)
        >>> fit.vectors.shape
        (8, 3)
    """

    kind: str = "skipgram"
    dimensions: int = 100
    window: int = 5
    negatives: int = 5
    min_count: int = 5
    subsample: float = 1e-3

    def __post_init__(self) -> None:
        require_choice("kind", self.kind, ("skipgram", "cbow", "svd"))
        require_whole("min_count", self.min_count, minimum=1)
        for name, most in {"dimensions": MAX_DIMENSIONS, "window": MAX_WINDOW, "negatives": MAX_NEGATIVES}.items():
            require_whole(name, getattr(self, name), minimum=1)
            if getattr(self, name) > most:
                raise ValueError(f"{name} can be at most {most}; got {getattr(self, name)}.")
        if self.subsample != 0:
            require_positive("subsample", self.subsample)
            if self.subsample >= 1:
                raise ValueError(f"subsample is a share of the text, such as 0.001, or 0; got {self.subsample}.")

    @property
    def method(self) -> str:
        return "svd" if self.kind == "svd" else "sgd"

    def read(self, data: Any) -> Text:
        """The text in a vocabulary of its frequent words, commonest first."""
        text = as_text(data)
        counts = pd.Series(text.counts(), text.vocabulary).sort_values(ascending=False, kind="stable")
        vocabulary = counts.index[counts >= self.min_count]
        if len(vocabulary) < 2:
            raise ValueError(
                f"Fewer than two words occur min_count={self.min_count} times, among {len(text.words):,} such as "
                f"{listing(counts.index, 3)}. Use more text or a lower min_count. To read a file, pass a pathlib.Path."
            )
        if len(vocabulary) * self.dimensions > MAX_NUMBERS:
            raise ValueError(
                f"{len(vocabulary):,} words with {self.dimensions} dimensions are past the limit of {MAX_NUMBERS:,} "
                "for their product. Raise min_count, or lower dimensions."
            )
        text = text.within(vocabulary)
        if not len(text.pairs(1)[0]):
            raise ValueError("No sentence has two frequent words, so no word has a context. Pass whole sentences.")
        return text

    @staticmethod
    def noise(counts: np.ndarray) -> np.ndarray:
        return counts**_NOISE_POWER / (counts**_NOISE_POWER).sum()

    def chance_kept(self, counts: np.ndarray) -> np.ndarray:
        """The probability that subsampling keeps an occurrence of each word, by word2vec's rule."""
        ratio = (self.subsample or 1) * counts.sum() / counts
        return np.minimum(np.sqrt(ratio) + ratio, 1)

    def describe(self, data: Any = None) -> Description:
        """The equation. No prior is scaled to the text, so `data` may be left out.

        Example:
            >>> import seqppl
            >>> list(seqppl.zoo.WordVectors().describe().sections)
            ['Equations']
        """
        from seqppl.zoo.description.models import describe_program  # Few programs need it.

        if self.kind == "svd":
            equation, note = "max(0, pmi(word, other)) = vectors[word] @ contexts[other]", "It holds by least squares."
            return describe_program(self, lambda: None, {}, [], [note], [equation])
        notes = ["word[t] is the mean of the words around other[t]."] * (self.kind == "cbow")
        return describe_program(
            self, lambda: None, {}, ["real"], [*notes, "There are no priors: training stops early."]
        )

    def __call__(self, data: Any) -> None:
        """The NumPyro model of one pass over the text, with the same windows and noise at every call.

        It has standard normal priors. `fit` uses none, and is regularised by early stopping instead.
        """
        if self.kind == "svd":
            raise ValueError("kind='svd' is a factorisation and has no likelihood. Use 'skipgram' or 'cbow'.")
        text, rng = self.read(data), np.random.default_rng(0)
        counts = text.counts()
        text = text.only(rng.random(len(text.words)) < self.chance_kept(counts)[text.words])
        prior = dist.Normal().expand((len(counts), self.dimensions)).to_event()
        vectors, contexts = (jnp.asarray(numpyro.sample(name, prior)) for name in ("vectors", "contexts"))

        offsets = np.r_[-self.window : 0, 1 : self.window + 1]
        places = np.arange(len(text.words))[:, None] + offsets
        around = text.words.take(places, mode="clip")
        near = np.pad(text.sentences, self.window, constant_values=-1)[places + self.window] == text.sentences[:, None]
        near &= np.abs(offsets) <= rng.integers(1, self.window + 1, (len(near), 1))
        if self.kind == "skipgram":
            given, targets = vectors[text.words[near.nonzero()[0]]], around[near]
        else:
            has = near.any(1)
            shares = near[has] / near[has].sum(1, keepdims=True)
            given, targets = jnp.einsum("tw,twd->td", shares, vectors[around[has]]), text.words[has]
        noise = rng.choice(len(counts), (len(targets), self.negatives), p=self.noise(counts))
        logits = jnp.einsum("td,tkd->tk", given, contexts[np.c_[targets, noise]])
        real = np.broadcast_to(np.arange(1 + self.negatives) == 0, logits.shape).astype(int)
        numpyro.sample("real", dist.Bernoulli(logits=logits).to_event(), obs=real)

    __repr__ = settings_text
