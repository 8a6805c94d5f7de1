"""The result of fitting word vectors."""

import difflib
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqppl.arguments import require_whole
from seqppl.data.labels import listing
from seqppl.data.text.vocabulary import as_text
from seqppl.infer.estimate import Estimate
from seqppl.results.base import BaseFit
from seqppl.results.parameters import Naming
from seqppl.runtime.replacing import replacing
from seqppl.words.held_out import area_under_curve, real_and_noise
from seqppl.words.steps import Tables
from seqppl.zoo.base import Values
from seqppl.zoo.word_vectors import WordVectors

_WORDS_TO_PROJECT = 60


def _listed(words: str | Iterable[str]) -> list[str]:
    return [words] if isinstance(words, str) else list(words)


def _unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


def _problems(trace: np.ndarray, negatives: int) -> list[str]:
    # What one score for all pairs achieves: the odds of a real pair are 1 to `negatives`.
    baseline = negatives * np.log(negatives) - (1 + negatives) * np.log(1 + negatives)
    if (trace[~np.isnan(trace)][-1:] > baseline).any():
        return []
    return [
        "The vectors tell real pairs from noise no better than a constant would. Use more text or more epochs, "
        "a learning_rate near 0.025, or kind='svd', which suits a short text."
    ]


class WordVectorFit(BaseFit):
    """Fitted word vectors: a point estimate, which `word in fit` and `len(fit)` treat as a vocabulary.

    Attributes:
        model: the settings.
        method: "sgd" or "svd".
        counts: how often each word occurred, commonest first.
        params: "vectors" and "contexts", each with a row for each word.
        diagnostics: the number of words read, and the epochs and learning rate.

    Example:
        >>> import seqppl
        >>> text = ["the cat eats fish", "the dog eats meat", "a cat sleeps", "a dog sleeps"]
        >>> fit = seqppl.fit(seqppl.zoo.WordVectors("svd", dimensions=3, min_count=1), text)
        >>> len(fit), "cat" in fit
        (8, True)
    """

    model: WordVectors
    _storage = "seqppl.words.storage"

    def __init__(
        self, model: WordVectors, counts: pd.Series, tables: Tables, records: Values, numbers: dict[str, Any]
    ) -> None:
        self.counts, self.words, self.tables, self.records = counts, counts.index, tables, records
        draws, trace = {name: table[None, None] for name, table in tables._asdict().items()}, records.get("trace")
        problems = [] if trace is None else _problems(trace, model.negatives)
        naming = Naming(list(draws), dict.fromkeys(draws, ("word", "dimension")), {"word": self.words.to_numpy()})
        super().__init__(model, model.method, Estimate(draws, trace=trace, numbers=numbers, problems=problems), naming)

    def __contains__(self, word: object) -> bool:
        return word in self.words

    def __len__(self) -> int:
        return len(self.words)

    # The vectors.

    @property
    def vectors(self) -> pd.DataFrame:
        """A row for each word.

        Example:
            >>> import seqppl
            >>> text = ["the cat eats fish", "the dog eats meat", "a cat sleeps", "a dog sleeps"]
            >>> fit = seqppl.fit(seqppl.zoo.WordVectors("svd", dimensions=3, min_count=1), text)
            >>> fit.vectors.shape
            (8, 3)
        """
        return pd.DataFrame(self.tables.vectors, self.words, copy=True).rename_axis(columns="dimension")

    def embed(self, words: str | Iterable[str]) -> pd.DataFrame:
        """The vectors of these words, in order. An unseen word has a row of NaN, which models take as missing.

        Example:
            >>> import seqppl
            >>> text = ["the cat eats fish", "the dog eats meat", "a cat sleeps", "a dog sleeps"]
            >>> fit = seqppl.fit(seqppl.zoo.WordVectors("svd", dimensions=3, min_count=1), text)
            >>> fit.embed(["cat", "cow"]).isna().all(axis=1).tolist()
            [False, True]
        """
        return self.vectors.reindex(_listed(words))

    @cached_property
    def _directions(self) -> np.ndarray:
        return _unit(self.tables.vectors)

    def _places(self, words: list[str]) -> np.ndarray:
        if not words:
            raise ValueError("Give at least one word.")
        for word in words:
            if word not in self:
                close = difflib.get_close_matches(str(word).lower(), self.words)
                raise ValueError(
                    f"{word!r} has no vector: it did not occur min_count={self.model.min_count} times. "
                    + f"Did you mean {listing(close)}? " * bool(close)
                    + "Test with `word in fit`."
                )
        return self.words.get_indexer(words)

    def similarity(self, word: str, other: str) -> float:
        """The cosine of the angle between two words' vectors.

        Example:
            >>> import seqppl
            >>> text = ["the cat eats fish", "the dog eats meat", "a cat sleeps", "a dog sleeps"]
            >>> fit = seqppl.fit(seqppl.zoo.WordVectors("svd", dimensions=3, min_count=1), text)
            >>> fit.similarity("cat", "dog") > fit.similarity("cat", "fish")
            True
        """
        first, second = self._directions[self._places([word, other])]
        return float(first @ second)

    def neighbours(self, words: str | Iterable[str], count: int = 10, *, minus: str | Iterable[str] = ()) -> pd.Series:
        """The other words nearest, by cosine, to the sum of the directions of `words` less those of `minus`.

        Example:
            >>> import seqppl
            >>> text = ["the cat eats fish", "the dog eats meat", "a cat sleeps", "a dog sleeps"]
            >>> fit = seqppl.fit(seqppl.zoo.WordVectors("svd", dimensions=3, min_count=1), text)
            >>> fit.neighbours("cat", 3).shape
            (3,)
        """
        require_whole("count", count, minimum=1)
        words, minus = _listed(words), _listed(minus)
        places = self._places(words + minus)
        target = _unit(np.repeat(np.float32([1, -1]), [len(words), len(minus)]) @ self._directions[places])
        if not target.any():
            raise ValueError(f"{listing(words + minus)} give no direction: they cancel, or never had a context.")
        cosines = pd.Series(self._directions @ target, self.words, name="similarity", dtype=float)
        return cosines.drop(words + minus).nlargest(count)

    def analogy(self, a: str, b: str, c: str, count: int = 5) -> pd.Series:
        """`a` is to `b` as `c` is to what? The words nearest to b - a + c.

        Example:
            >>> import seqppl
            >>> text = ["the cat eats fish", "the dog eats meat", "a cat sleeps", "a dog sleeps"]
            >>> fit = seqppl.fit(seqppl.zoo.WordVectors("svd", dimensions=3, min_count=1), text)
            >>> fit.analogy("cat", "fish", "dog", 1).index.tolist()
            ['meat']
        """
        return self.neighbours([b, c], count, minus=a)

    def projection(self, words: Iterable[str] | None = None) -> pd.DataFrame:
        """The first two principal components of these words' directions; by default, of the commonest words.

        Example:
            >>> import seqppl
            >>> text = ["the cat eats fish", "the dog eats meat", "a cat sleeps", "a dog sleeps"]
            >>> fit = seqppl.fit(seqppl.zoo.WordVectors("svd", dimensions=3, min_count=1), text)
            >>> fit.projection(["cat", "dog", "fish"]).shape
            (3, 2)
        """
        words = list(self.words[:_WORDS_TO_PROJECT] if words is None else dict.fromkeys(_listed(words)))
        points = self._directions[self._places(words)].astype(float)
        left, values, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
        scores = np.c_[left * values, np.zeros(len(words))][:, :2]
        scores *= np.sign(scores[np.abs(scores).argmax(0), [0, 1]])
        return pd.DataFrame(scores, pd.Index(words, name="word"), ["first", "second"])

    def summary(self, count: int = 20) -> pd.DataFrame:
        """The commonest words, each with its count and its three nearest neighbours.

        Example:
            >>> import seqppl
            >>> text = ["the cat eats fish", "the dog eats meat", "a cat sleeps", "a dog sleeps"]
            >>> fit = seqppl.fit(seqppl.zoo.WordVectors("svd", dimensions=3, min_count=1), text)
            >>> list(fit.summary())
            ['count', 'neighbours']
        """
        require_whole("count", count, minimum=1)
        common = self.counts[self._directions.any(1)].head(count)
        return common.to_frame().assign(neighbours=[", ".join(self.neighbours(word, 3).index) for word in common.index])

    # Checks.

    def auc(self, data: Any, *, seed: int = 0) -> float:
        """How well the vectors tell pairs within a window of this text from noise: 0.5 by chance, and at most 1.

        Pass text that the fit has not seen. Words without a vector are left out.

        Example:
            >>> import seqppl
            >>> text = ["the cat eats fish", "the dog eats meat", "a cat sleeps", "a dog sleeps"]
            >>> fit = seqppl.fit(seqppl.zoo.WordVectors("svd", dimensions=3, min_count=1), text)
            >>> 0 <= fit.auc("the dog eats fish") <= 1
            True
        """
        text, noise = as_text(data).within(self.words), self.model.noise(self.counts.to_numpy())
        examples = real_and_noise(text, self.model.window, noise, np.random.default_rng(seed))
        return area_under_curve(self.tables.vectors, self.tables.contexts, examples)

    @property
    def singular_values(self) -> np.ndarray:
        """Those that kind="svd" kept, largest first.

        Example:
            >>> import seqppl
            >>> text = ["the cat eats fish", "the dog eats meat", "a cat sleeps", "a dog sleeps"]
            >>> fit = seqppl.fit(seqppl.zoo.WordVectors("svd", dimensions=3, min_count=1), text)
            >>> fit.singular_values.shape
            (3,)
        """
        if self.method != "svd":
            raise AttributeError(f"Only kind='svd' has singular values. {self.model} has a trace.")
        return self.records["singular_values"]

    def _notes(self) -> list[str]:
        rare = self.diagnostics["words_read"] - self.counts.sum()
        return [f"{rare:,} words of the text were too rare for min_count={self.model.min_count}."] if rare else []

    # Output.

    def plot(self, words: Iterable[str] | None = None) -> Any:
        """A map of these words, or of the commonest, above the trace or the singular values, as a matplotlib figure.

        Example:
            >>> import seqppl
            >>> text = ["the cat eats fish", "the dog eats meat", "a cat sleeps", "a dog sleeps"]
            >>> fit = seqppl.fit(seqppl.zoo.WordVectors("svd", dimensions=3, min_count=1), text)
            >>> fit.plot(["cat", "dog", "fish"]).savefig("words.png")
        """
        from seqppl.plots.words import overview  # Plots stand above results, and matplotlib is slow to import.

        return overview(self, words)

    def export(self, path: str | Path) -> None:
        """Write the word2vec text format, in UTF-8. It splits at white space, which in a word becomes "_".

        Example:
            >>> import seqppl
            >>> text = ["the cat eats fish", "the dog eats meat", "a cat sleeps", "a dog sleeps"]
            >>> fit = seqppl.fit(seqppl.zoo.WordVectors("svd", dimensions=3, min_count=1), text)
            >>> fit.export("vectors.txt")
        """
        names = pd.Index([re.sub(r"\s", "_", word) or "_" for word in self.words], dtype=object)
        if names.has_duplicates:
            alike = self.words[names.duplicated(keep=False)]
            raise ValueError(f"The format has no room for white space, without which {listing(alike)} read alike.")
        # Nine digits bring back every single-precision number exactly.
        row = " %.9g" * self.model.dimensions + "\n"
        with replacing(Path(path)) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
            file.write(f"{len(self)} {self.model.dimensions}\n")
            for name, vector in zip(names, self.tables.vectors, strict=True):
                file.write(name + row % tuple(vector.tolist()))

    def _observation_groups(self, log_likelihood: bool | None) -> dict[str, xr.Dataset]:
        if log_likelihood:
            raise ValueError("Word vectors have no pointwise log-likelihood. Pass held-out text to auc.")
        return {}

    def _data_size(self) -> str:
        return f"{self.counts.sum():,} words, {len(self):,} of them distinct"
