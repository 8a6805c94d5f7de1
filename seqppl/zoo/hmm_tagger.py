"""The hidden Markov model of words, trained on their tags."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import sparse

from seqppl.arguments import require_positive
from seqppl.data.text.tagged import Sentences
from seqppl.distributions import LabelledHiddenMarkov
from seqppl.distributions.linear_chain import LinearChain
from seqppl.zoo.base import Dims, Values
from seqppl.zoo.tagger import Tagger


def _classes(word: str) -> tuple[str, ...]:
    """What stands for a word that was never seen, from the most telling to the least."""
    shape = "number" if any(map(str.isdigit, word)) else "capital" if word[:1].isupper() else "plain"
    return f"<unseen {shape} -{word[-2:].lower()}>", f"<unseen {shape}>", "<unseen word>"


@dataclass(eq=False, repr=False, kw_only=True)
class HMMTagger(Tagger):
    """A supervised hidden Markov model of words, fitted by smoothed counts, and by Baum-Welch where tags are missing.

        y[0] ~ Categorical(initial)
        y[t] ~ Categorical(transition[y[t-1]])
        word[t] ~ Categorical(emission[y[t]])

    An unseen word is read as its shape and ending. The prior counts for these classes come from the words that
    occur only once.

    Args:
        smoothing: what the Dirichlet priors add to every count.
        tags: see `Tagger`.

    Example:
        >>> import seqppl
        >>> train = seqppl.tagging.simulate_sentences(20)
        >>> fit = seqppl.fit(seqppl.zoo.HMMTagger(), train, progress=False)
        >>> fit.predict([["the", "dog"]])
        [['DET', 'NOUN']]
    """

    smoothing: float = 0.01

    dims: ClassVar[Dims] = {"initial": ("tag",), "transition": ("tag", "next_tag"), "emission": ("tag", "word")}

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("smoothing", self.smoothing)

    def _rare(self, data: Sentences) -> list[tuple[str, Any]]:
        counts = Counter(data.tokens)
        return [
            pair for pair in zip(data.tokens, data.tags, strict=True) if counts[pair[0]] == 1 and pair[1] is not None
        ]

    def encode(self, data: Sentences, known: Sequence[str] | None) -> tuple[sparse.csr_array, list[str]]:
        if not all(isinstance(token, str) for token in data.tokens):
            raise TypeError("HMMTagger generates words, so its tokens are plain words. For features, use zoo.CRF.")
        if known is None:
            classes = (name for word, _ in self._rare(data) for name in _classes(word))
            known = list(dict.fromkeys([*data.tokens, *classes, _classes("")[-1]]))
        places = {word: place for place, word in enumerate(known)}
        columns = [
            places[word] if word in places else next(places[name] for name in _classes(word) if name in places)
            for word in data.tokens
        ]
        parts = np.ones(len(columns)), columns, np.arange(len(columns) + 1)
        return sparse.csr_array(parts, shape=(len(columns), len(known))), list(known)

    def measure(self, data: Sentences, matrix: sparse.csr_array) -> Values:
        """The counts that the prior adds to each parameter."""
        added = {name: np.full(shape, float(self.smoothing)) for name, shape in self.shapes().items()}
        tags, words = ({name: place for place, name in enumerate(names)} for names in (self.labels, self.features))
        for word, tag in self._rare(data):
            added["emission"][tags[tag], [words[name] for name in _classes(word)]] += 1
        return added

    def weights(self, values: Values) -> tuple[Any, Values]:
        return np.log(values["emission"].T), {name: np.log(values[name]) for name in ("initial", "transition")}

    @staticmethod
    def chain(unary: Any, others: Values, starts: Any) -> LinearChain:
        return LinearChain(
            unary + jnp.where(starts[:, None], others["initial"], 0), others["transition"], starts=starts
        )

    def generate(self, matrix: sparse.csr_array, tags: np.ndarray, starts: np.ndarray) -> None:
        initial, transition, emission = (
            numpyro.sample(name, dist.Dirichlet(1 + self.scales[name]).to_event()) for name in self.dims
        )
        known = np.nan_to_num(tags, nan=-1).astype(int)
        law = LabelledHiddenMarkov(
            initial, transition, dist.Categorical(emission), known, length=len(tags), starts=starts
        )
        numpyro.sample("words", law, obs=matrix.indices)
