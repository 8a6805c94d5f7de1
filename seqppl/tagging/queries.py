"""Tags and their probabilities, with the uncertainty of the parameters averaged in."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqppl.distributions.linear_chain import LinearChain
from seqppl.kernels import discrete
from seqppl.runtime.compiling import as_key, compiled, random_keys
from seqppl.runtime.placement import on_host
from seqppl.tagging.corpus import Corpus, Question
from seqppl.zoo.base import Values
from seqppl.zoo.tagger import Tagger


def log_prob(law: LinearChain, tags: Any, key: Any) -> Any:
    return law.log_prob(tags)


def path_posterior(law: LinearChain, tags: Any, key: Any) -> Any:
    return law.path_posterior(tags)


def _smoothed(law: LinearChain, tags: Any, key: Any) -> Any:
    return law.smooth(tags).probs


def _best(law: LinearChain, tags: Any, key: Any) -> Any:
    return law.viterbi(tags).states


def _sampled(law: LinearChain, tags: Any, key: Any) -> Any:
    return law.sample_states(as_key(key), tags)


def _one_step(law: LinearChain, tags: Any, key: Any) -> Any:
    return law.one_step(tags)


_decode = compiled(discrete.path_from_marginals)


@dataclass(frozen=True)
class Query:
    """A corpus under some draws of the parameters."""

    model: Tagger
    corpus: Corpus
    draws: list[Values]
    given_tags: bool

    def _each(self, question: Question, rng: np.random.Generator | None = None) -> Iterator[np.ndarray]:
        for values in self.draws:
            keys = None if rng is None else random_keys(rng, len(self.corpus.blocks))
            with on_host():
                answers = self.corpus.ask(self.model, values, question, given_tags=self.given_tags, keys=keys)
                joined = self.corpus.joined(answers)
            yield joined

    def marginals(self) -> np.ndarray:
        return np.asarray(sum(self._each(_smoothed))) / len(self.draws)

    def best_path(self) -> np.ndarray:
        if len(self.draws) == 1:
            return next(self._each(_best))
        with on_host():
            # Block by block, since the pairwise marginals of a whole corpus may not fit in memory.
            return np.concatenate([self._best_on_average(part) for part in self.corpus.parts()])

    def _best_on_average(self, part: Corpus) -> np.ndarray:
        probs = pairs = np.zeros(())
        for values in self.draws:
            (answer,) = part.ask(self.model, values, path_posterior, given_tags=self.given_tags)
            probs, pairs = probs + np.asarray(answer[0]), pairs + np.asarray(answer[1])
        return part.joined([_decode(probs / len(self.draws), pairs, part.blocks[0].starts)])

    def paths(self, seed: int) -> np.ndarray:
        return np.stack(list(self._each(_sampled, np.random.default_rng(seed))))

    def sentence_log_likelihoods(self) -> np.ndarray:
        """[draw, sentence], over the sentences that have tokens."""
        first_rows = np.flatnonzero(self.corpus.starts)
        return np.stack([np.add.reduceat(np.nan_to_num(terms), first_rows) for terms in self._each(_one_step)])
