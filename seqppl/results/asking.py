"""Putting one question to the observed site's distribution, for a stack of draws."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from seqppl.density.observed import ObservedData
from seqppl.density.program import Program, sequence_sites
from seqppl.density.target import pick
from seqppl.distributions import SequenceDistribution
from seqppl.runtime.compiling import as_key, in_chunks, over_draws
from seqppl.runtime.placement import on_host
from seqppl.zoo.base import Values

# `question(law, y, key)` returns arrays with time on the axis after the batch.
Question = Callable[[SequenceDistribution, Any, Any], Any]
# By parameter and grouping: the standardised intercepts of new groups, [..., group, free entry].
Unseen = dict[str, dict[str, Any]]

_MAX_DRAWS_IN_CHUNK = 50
_CELLS_IN_CHUNK = 200_000
_GOLDEN = (np.sqrt(5) - 1) / 2


class Continuations(NamedTuple):
    """In place of a question: so many draws of the future rows, or another answer that a law derives from them."""

    paths: int
    answer: str = "sample"


def one_step(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.one_step(y)


def site_at(program: Program, values: Values, key: Any, unseen: Unseen) -> dict[str, Any]:
    """The observed site at one draw of everything unknown."""
    inputs = program.inputs
    if unseen:
        designs = {name: rows | {"unseen": unseen.get(name, {})} for name, rows in inputs["designs"].items()}
        inputs = inputs | {"designs": designs}
    return sequence_sites(replace(program, inputs=inputs, noise=key).replay(values))[0]


@over_draws
def _ask(
    shared: Any,
    draw: Any,
    question: Question | Continuations,
    complete: bool,
    unbroken: bool,
    own_values: bool,
    weighed: bool,
) -> Any:
    (program, y, starts, rows), (values, key, unseen) = shared, draw
    site = site_at(program, values, key, unseen)
    y = site["value"] if own_values else y
    batch = y.ndim - site["fn"].event_dim
    law: SequenceDistribution = site["fn"].laid_out(y.shape[batch], starts, complete=complete, unbroken=unbroken)
    if isinstance(question, Continuations):
        return getattr(law.continuation(y, rows), question.answer)(as_key(key), (question.paths,))
    answer = question(law, y, as_key(key))
    if weighed:
        terms = answer if question is one_step else law.one_step(y)
        answer = law.joint_increments(terms, y), terms, None if question is one_step else answer
    answer = jax.tree.map(lambda part: part.reshape(-1, *part.shape[batch + 1 :]), answer)
    return answer if rows is None else jax.tree.map(lambda part: part[rows], answer)


@dataclass(frozen=True)
class Asker:
    obs: ObservedData
    law: SequenceDistribution  # for its shapes
    draws: Values
    own_values: bool  # whether what the site observes depends on the parameters

    @property
    def unbroken(self) -> bool:
        """Whether values are missing only at the ends of sequences, as in a forecast."""
        missing = np.isnan(self.obs.data.table)
        return not (missing[:-1] & ~missing[1:] & ~self.obs.data.starts[1:, None]).any()

    @property
    def cells(self) -> int:
        """Roughly, the work of one answer."""
        values = self.obs.data.values
        return len(values) * max(values[0].size, self.law.step_cost(gaps=not self.unbroken))

    def __call__(
        self,
        question: Question | Continuations,
        chosen: np.ndarray,
        keys: np.ndarray,
        unseen: Unseen,
        *,
        rows: np.ndarray | None = None,
        weighed: bool = False,
    ) -> Iterator[Any]:
        """An answer for each of the `chosen` draws, a chunk at a time.

        If `weighed`, it comes after each row's share of the log-likelihood and its one-step score.
        """
        obs = self.obs
        chunks = in_chunks(
            _ask,
            (obs.program, obs.y, obs.starts, rows),
            (pick(self.draws, chosen), keys, unseen),
            1 if len(chosen) == 1 else int(np.clip(_CELLS_IN_CHUNK // self.cells, 1, _MAX_DRAWS_IN_CHUNK)),
            question=question,
            complete=obs.data.complete,
            unbroken=self.unbroken,
            own_values=self.own_values,
            weighed=weighed,
        )
        return on_host_chunks(chunks)


def on_host_chunks(chunks: Iterator[Any]) -> Iterator[Any]:
    """Each chunk computed in float64. The caller's own code runs between them, under its own settings."""
    while True:
        with on_host():
            chunk = next(chunks, None)
        if chunk is None:
            return
        yield chunk


def phase(number: Any) -> Any:
    """A point of the unit interval, the middle for 0, such that those of successive numbers spread evenly."""
    return (0.5 + number % 2**32 * _GOLDEN) % 1


def evenly(count: int, among: int, seed: int = 0) -> np.ndarray:
    """Evenly spaced places. The seed shifts them, or a path for each of many seeds would always have the same draw."""
    return ((np.arange(count) + phase(seed)) * among / count).astype(int)


def stacked(chunks: Iterable[Any], count: int) -> Any:
    """Chunks joined into `count` rows as they come, so that nothing is held twice."""
    whole, done = None, 0
    for chunk in chunks:
        if whole is None:
            whole = jax.tree.map(lambda part: np.empty((count, *part.shape[1:]), part.dtype), chunk)
        for stack, part in zip(jax.tree.leaves(whole), jax.tree.leaves(chunk), strict=True):
            stack[done : done + len(part)] = part
        done += len(part)
    return whole
