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
from seqppl.results import diagnostics
from seqppl.runtime.replacing import replacing
from seqppl.words.held_out import area_under_curve, real_and_noise
from seqppl.zoo.base import Values
from seqppl.zoo.word_vectors import WordVectors

_WORDS_TO_PROJECT = 60


def _listed(words: str | Iterable[str]) -> list[str]:
    return [words] if isinstance(words, str) else list(words)


def _unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


class WordVectorFit:
    """Fitted word vectors: a point estimate, which `word in fit` and `len(fit)` treat as a vocabulary.

    Attributes:
        model: the settings.
        method: "sgd" or "svd".
        counts: how often each word occurred, commonest first.
        params: "vectors" and "contexts", each with a row for each word.
        diagnostics: the number of words read, and the epochs and learning rate.
    """

    def __init__(
        self, model: WordVectors, counts: pd.Series, params: Values, records: Values, diagnostics: dict[str, Any]
    ) -> None:
        self.model, self.counts, self.params, self.records, self.diagnostics = (
            model,
            counts,
            params,
            records,
            diagnostics,
        )
        self.method, self.words = "svd" if model.kind == "svd" else "sgd", counts.index

    def __contains__(self, word: object) -> bool:
        return word in self.words

    def __len__(self) -> int:
        return len(self.words)

    # The vectors.

    @property
    def vectors(self) -> pd.DataFrame:
        """A row for each word."""
        return pd.DataFrame(self.params["vectors"], self.words, copy=True).rename_axis(columns="dimension")

    def embed(self, words: str | Iterable[str]) -> pd.DataFrame:
        """The vectors of these words, in order. An unseen word has a row of NaN, which models take as missing."""
        return self.vectors.reindex(_listed(words))

    @cached_property
    def posterior(self) -> xr.Dataset:
        """The estimate as a single draw."""
        dims = ("chain", "draw", "word", "dimension")
        coords = dict(zip(dims, ([0], [0], self.words.to_numpy(), np.arange(self.model.dimensions)), strict=True))
        return xr.Dataset({name: (dims, table[None, None]) for name, table in self.params.items()}, coords)

    @cached_property
    def _directions(self) -> np.ndarray:
        return _unit(self.params["vectors"])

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
        """The cosine of the angle between two words' vectors."""
        first, second = self._directions[self._places([word, other])]
        return float(first @ second)

    def neighbours(self, words: str | Iterable[str], count: int = 10, *, minus: str | Iterable[str] = ()) -> pd.Series:
        """The other words nearest, by cosine, to the sum of the directions of `words` less those of `minus`."""
        require_whole("count", count, minimum=1)
        words, minus = _listed(words), _listed(minus)
        places = self._places(words + minus)
        target = _unit(np.repeat(np.float32([1, -1]), [len(words), len(minus)]) @ self._directions[places])
        if not target.any():
            raise ValueError(f"{listing(words + minus)} give no direction: they cancel, or never had a context.")
        cosines = pd.Series(self._directions @ target, self.words, name="similarity", dtype=float)
        return cosines.drop(words + minus).nlargest(count)

    def analogy(self, a: str, b: str, c: str, count: int = 5) -> pd.Series:
        """`a` is to `b` as `c` is to what? The words nearest to b - a + c."""
        return self.neighbours([b, c], count, minus=a)

    def projection(self, words: Iterable[str] | None = None) -> pd.DataFrame:
        """The first two principal components of these words' directions; by default, of the commonest words."""
        words = list(self.words[:_WORDS_TO_PROJECT] if words is None else dict.fromkeys(_listed(words)))
        points = self._directions[self._places(words)].astype(float)
        left, values, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
        scores = np.c_[left * values, np.zeros(len(words))][:, :2]
        scores *= np.sign(scores[np.abs(scores).argmax(0), [0, 1]])
        return pd.DataFrame(scores, pd.Index(words, name="word"), ["first", "second"])

    def summary(self, count: int = 20) -> pd.DataFrame:
        """The commonest words, each with its count and its three nearest neighbours."""
        require_whole("count", count, minimum=1)
        common = self.counts[self._directions.any(1)].head(count)
        return common.to_frame().assign(neighbours=[", ".join(self.neighbours(word, 3).index) for word in common.index])

    # Checks.

    def auc(self, data: Any, *, seed: int = 0) -> float:
        """How well the vectors tell pairs within a window of this text from noise: 0.5 by chance, and at most 1.

        Pass text that the fit has not seen. Words without a vector are left out.
        """
        text, noise = as_text(data).within(self.words), self.model.noise(self.counts.to_numpy())
        examples = real_and_noise(text, self.model.window, noise, np.random.default_rng(seed))
        return area_under_curve(self.params["vectors"], self.params["contexts"], examples)

    def _record(self, name: str) -> np.ndarray:
        if name not in self.records:
            raise AttributeError(f"{self.model} has no {name}. It has {listing(self.records)}.")
        return self.records[name]

    @property
    def trace(self) -> np.ndarray:
        """For each epoch, the mean log-likelihood of a real pair with its noise."""
        return self._record("trace")

    @property
    def singular_values(self) -> np.ndarray:
        return self._record("singular_values")

    @cached_property
    def problems(self) -> list[str]:
        """Why the fit should not be trusted, with what to try; empty if nothing was found."""
        if self.method == "svd":
            return []
        # What one score for all pairs achieves: the odds of a real pair are 1 to `negatives`.
        negatives, met = self.model.negatives, self.trace[~np.isnan(self.trace)]
        blind = negatives * np.log(negatives) - (1 + negatives) * np.log(1 + negatives)
        if len(met) and met[-1] > blind:
            return []
        return [
            "The vectors tell real pairs from noise no better than a constant would. Use more text or more epochs, "
            "a learning_rate near 0.025, or kind='svd', which suits a short text."
        ]

    @property
    def notes(self) -> list[str]:
        """What else a reader of the results should know."""
        rare = self.diagnostics["words_read"] - self.counts.sum()
        return [f"{rare:,} words of the text were too rare for min_count={self.model.min_count}."] if rare else []

    # Output.

    def plot(self, words: Iterable[str] | None = None) -> Any:
        """A map of these words, or of the commonest, above the course of the fit; as a matplotlib figure."""
        from seqppl.plots.words import overview  # Plots stand above results, and matplotlib is slow to import.

        return overview(self, words)

    def export(self, path: str | Path) -> None:
        """Write the word2vec text format, in UTF-8. It splits at white space, which in a word becomes "_"."""
        names = pd.Index([re.sub(r"\s", "_", word) or "_" for word in self.words], dtype=object)
        if names.has_duplicates:
            alike = self.words[names.duplicated(keep=False)]
            raise ValueError(f"The format has no room for white space, without which {listing(alike)} read alike.")
        # Nine digits bring back every single-precision number exactly.
        row = " %.9g" * self.model.dimensions + "\n"
        with replacing(Path(path)) as scratch, scratch.open("w", encoding="utf-8", newline="\n") as file:
            file.write(f"{len(self)} {self.model.dimensions}\n")
            for name, vector in zip(names, self.params["vectors"], strict=True):
                file.write(name + row % tuple(vector.tolist()))

    def save(self, path: str | Path) -> None:
        """Write one netCDF file, which `seqppl.load` reads. It holds the vocabulary, and not the text."""
        from seqppl.words.storage import save  # Storage builds fits, so it imports this module.

        save(self, Path(path))

    @property
    def title(self) -> str:
        return f"{self.model}, fitted by {self.method} to {self.counts.sum():,} words, {len(self):,} of them distinct"

    def __repr__(self) -> str:
        warning = [diagnostics.warning_text(self.problems)] if self.problems else []
        return "\n".join([self.title, *self.notes, *warning])
