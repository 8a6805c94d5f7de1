"""Sentences as arrays, packed into blocks of one size, so that one compiled program serves any corpus."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

from seqppl.data.labels import positions
from seqppl.data.text.tagged import Sentences
from seqppl.distributions.linear_chain import LinearChain
from seqppl.kernels.linear_chain import is_moderate
from seqppl.runtime.compiling import compiled
from seqppl.zoo.base import Values
from seqppl.zoo.tagger import Tagger

# The limit on tokens x tags in a corpus, and on tokens x tags x tags in one sentence.
MAX_CELLS = 100_000_000
_BLOCK_CELLS = 2_000_000
_MIN_BLOCK, _MAX_BLOCK = 256, 4096

# Takes the distribution of a block's tags, the tags themselves, and a raw key or None.
Question = Callable[[LinearChain, Any, Any], Any]


class Block(NamedTuple):
    """Whole sentences, then padding: sentences of one token that can only have the first tag."""

    tags: np.ndarray
    starts: np.ndarray
    real: np.ndarray


def require_room(lengths: np.ndarray, tags: int) -> None:
    if lengths.sum() * tags > MAX_CELLS:
        raise ValueError(
            f"{lengths.sum():,} tokens with {tags} tags are past the limit of {MAX_CELLS:,} for their product. "
            "Use a part of the corpus."
        )
    if lengths.max() * tags**2 > MAX_CELLS:
        raise ValueError(
            f"A sentence has {lengths.max():,} tokens, and with {tags} tags the limit is {MAX_CELLS // tags**2:,}. "
            "Split it into sentences; in a table, name their column with id=."
        )


@dataclass(frozen=True, eq=False)
class Corpus:
    matrix: sparse.csr_array  # a row of features for each token
    tags: np.ndarray  # places in the model's tags, or NaN
    lengths: np.ndarray
    index: pd.Index
    words: list[str]  # what a plot calls each token
    tag_count: int
    block_size: int | None = None

    @classmethod
    def of(cls, model: Tagger, data: Sentences, matrix: sparse.csr_array | None = None) -> "Corpus":
        require_room(data.lengths, len(model.labels))
        tags, words = data.coded(model.labels), [_shown(token) for token in data.tokens]
        return cls(
            model.matrix(data) if matrix is None else matrix, tags, data.lengths, data.index, words, len(model.labels)
        )

    @cached_property
    def starts(self) -> np.ndarray:
        return positions(self.lengths) == 0

    @cached_property
    def complete(self) -> bool:
        return not np.isnan(self.tags).any()

    @cached_property
    def _real(self) -> np.ndarray:
        """[block, place]: whether a token is there."""
        wanted = np.clip(min(len(self.tags), _BLOCK_CELLS // self.tag_count**2), _MIN_BLOCK, _MAX_BLOCK)
        size = self.block_size or 1 << int(max(wanted, self.lengths.max()) - 1).bit_length()
        filled = [0]
        for length in self.lengths.tolist():
            if filled[-1] + length > size:
                filled.append(0)
            filled[-1] += length
        return np.arange(size) < np.array(filled)[:, None]

    def _padded(self, values: np.ndarray, fill: Any) -> np.ndarray:
        padded = np.full(self._real.shape, fill, values.dtype)
        padded[self._real] = values
        return padded

    @cached_property
    def blocks(self) -> list[Block]:
        return list(map(Block, self._padded(self.tags, 0), self._padded(self.starts, True), self._real))

    @cached_property
    def padded_matrix(self) -> sparse.csr_array:
        ends = np.r_[0, self._padded(np.diff(self.matrix.indptr), 0).cumsum()].astype(self.matrix.indptr.dtype)
        return sparse.csr_array((self.matrix.data, self.matrix.indices, ends), (self._real.size, self.matrix.shape[1]))

    def part(self, rows: slice, block_size: int | None = None) -> "Corpus":
        """Some whole sentences."""
        lengths = np.diff(np.flatnonzero(np.append(self.starts[rows], True)))
        own = self.matrix[rows], self.tags[rows], lengths, self.index[rows], self.words[rows]
        return Corpus(*own, self.tag_count, block_size)

    def parts(self) -> Iterator["Corpus"]:
        """Each block as a corpus of its own."""
        sizes = self._real.sum(1)
        for rows in map(slice, sizes.cumsum() - sizes, sizes.cumsum()):
            yield self.part(rows, self._real.shape[1])

    def ask(
        self,
        model: Tagger,
        values: Values,
        question: Question,
        *,
        given_tags: bool,
        keys: Any = None,
        gradient: bool = False,
    ) -> Iterator[Any]:
        """The answer for each block, padding and all, at these values of the parameters.

        With `gradient`, it comes with its gradient by the unary scores and by the model's other parameters.
        """
        weights, others = model.weights(values)
        unary = (self.padded_matrix @ weights).reshape(*self._real.shape, -1)
        moderate = all(is_moderate(scores) for scores in others.values() if scores.ndim == 2)
        known = {"moderate": moderate, "complete": self.complete and given_tags, "gradient": gradient}
        for k, block in enumerate(self.blocks):
            block = block if given_tags else block._replace(tags=np.full_like(block.tags, np.nan))
            key = None if keys is None else keys[k]
            yield _answer(unary[k], others, block, key, question=question, chain=model.chain, **known)

    def joined(self, answers: Any) -> np.ndarray:
        """One array over the tokens, from one for each block."""
        return np.concatenate([np.asarray(part)[: real.sum()] for part, real in zip(answers, self._real, strict=True)])


def _shown(token: Any) -> str:
    if isinstance(token, Mapping):
        return next((value for value in (token.get("word"), *token.values()) if isinstance(value, str)), "")
    return str(token)


@compiled
def _answer(
    unary: Any,
    others: Values,
    block: Block,
    key: Any,
    *,
    question: Question,
    chain: Callable[..., LinearChain],
    moderate: bool,
    complete: bool,
    gradient: bool,
) -> Any:
    def answer(unary: Any, others: Values) -> Any:
        padded = jnp.where(block.real[:, None] | (jnp.arange(unary.shape[1]) == 0), unary, -jnp.inf)
        law = chain(padded, others, block.starts).promising(moderate=moderate, complete=complete)
        return question(law, block.tags, key)

    return (jax.value_and_grad(answer, (0, 1)) if gradient else answer)(unary, others)
