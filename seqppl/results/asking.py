"""Putting one question to the observed site's distribution, for a stack of draws."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from seqppl.density.observed import ObservedData
from seqppl.density.padding import only_ends_missing
from seqppl.density.program import Program, sequence_sites
from seqppl.density.target import pick
from seqppl.distributions import SequenceDistribution, UnsupportedQuery
from seqppl.runtime.compiling import as_key, compiled, in_chunks, over_draws
from seqppl.runtime.placement import on_host
from seqppl.runtime.quick_keys import quick_key
from seqppl.zoo.base import Values

# `question(law, y, key)` returns arrays with time on the axis after the batch.
Question = Callable[[SequenceDistribution, Any, Any], Any]
# By parameter and grouping: the standardised intercepts of new groups, [..., group, free entry].
Unseen = dict[str, dict[str, Any]]

_MAX_DRAWS_IN_CHUNK = 50
_CELLS_IN_CHUNK = 400_000
# Only a Kalman filter's loops lose much by being compiled carelessly, so other work counts for this much less.
_SIMPLE_LOOPS = 0.25
_GOLDEN = (np.sqrt(5) - 1) / 2


class Continuations(NamedTuple):
    """In place of a question: so many draws of the future rows, or another answer that a law derives from them."""

    paths: int
    answer: str = "sample"


class Sample(NamedTuple):
    """Draws of all that is unknown."""

    chosen: np.ndarray  # of the posterior
    keys: np.ndarray
    unseen: Unseen

    def part(self, places: Any) -> "Sample":
        return jax.tree.map(lambda stack: stack[places], self)

    def nested(self) -> "Sample":
        """In an order in which every beginning is spread evenly over the whole."""
        return self.part(np.argsort(phase(np.arange(len(self.chosen))), kind="stable"))


def one_step(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.one_step(y)


def site_at(program: Program, values: Values, key: Any, unseen: Unseen) -> dict[str, Any]:
    """The observed site at one draw of everything unknown."""
    inputs = program.inputs
    if unseen:
        designs = {name: rows | {"unseen": unseen.get(name, {})} for name, rows in inputs["designs"].items()}
        inputs = inputs | {"designs": designs}
    return sequence_sites(replace(program, inputs=inputs, noise=key).replay(values))[0]


def _keyed(answer: Callable[[Any], Any], raw_key: Any) -> Any:
    """With the key that compiles quickly, unless a sampler takes only JAX's own, as JAX 0.10's Poisson one does."""
    try:
        return answer(quick_key(raw_key))
    except (NotImplementedError, UnsupportedQuery):
        return answer(as_key(raw_key))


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
        draw_from = getattr(law.continuation(y, rows), question.answer)
        return _keyed(lambda key: draw_from(key, (question.paths,)), key)
    answer = _keyed(partial(question, law, y), key)
    if weighed:
        terms = answer if question is one_step else law.one_step(y)
        answer = law.joint_increments(terms, y), terms, None if question is one_step else answer
    return jax.tree.map(lambda part: part.reshape(-1, *part.shape[batch + 1 :]), answer)


@dataclass(frozen=True)
class Asker:
    obs: ObservedData
    padded: ObservedData  # the same, at the length whose programs it shares
    law: SequenceDistribution  # for its shapes
    draws: Values
    own_values: bool  # whether what the site observes depends on the parameters

    @property
    def unbroken(self) -> bool:
        return only_ends_missing(self.obs.data)

    @property
    def cells(self) -> int:
        """Roughly, the size of one answer."""
        values = self.obs.data.values
        return len(values) * max(values[0].size, self.law.step_cost(gaps=not self.unbroken))

    @property
    def work(self) -> int:
        """Roughly, the work of one answer. A step of a filter reads all the parameters that hold at that step."""
        law = self.law
        shapes = map(np.shape, law.arrays())
        parameters = sum(math.prod(shape) // (law.length if law.length in shape else 1) for shape in shapes)
        return len(self.padded.data.values) * max(parameters, self.cells // len(self.obs.data.values))

    def _call(
        self, question: Question | Continuations, count: int, rows: np.ndarray | None = None, *, weighed: bool = False
    ) -> tuple[compiled, Any, int, dict[str, Any]]:
        """For so many answers: the function, what all draws share, the draws in a chunk, and the static arguments."""
        obs, work = self.padded, self.work
        if isinstance(question, Continuations) and rows is not None:
            work += question.paths * len(rows) * obs.data.values[0].size
        has_matrix_loops = self.law.state_kind == "continuous" and (self.law.hidden or not self.unbroken)
        # The points of an integral come in many calls.
        function = _ask if weighed else _ask.for_work(work * count * (1 if has_matrix_loops else _SIMPLE_LOOPS))
        shared = obs.program, obs.y, obs.starts, rows if isinstance(question, Continuations) else None
        size = 1 if count == 1 else int(np.clip(_CELLS_IN_CHUNK // work, 1, _MAX_DRAWS_IN_CHUNK))
        flags = {"complete": obs.data.complete, "unbroken": self.unbroken, "own_values": self.own_values}
        return function, shared, size, {"question": question, "weighed": weighed} | flags

    def start(self, question: Question, expected: int) -> None:
        """Begin to compile for so many answers, and return at once."""
        function, shared, size, static = self._call(question, expected)
        with on_host():
            function.start(
                shared, (pick(self.draws, np.zeros(size, int)), np.zeros((size, 2), np.uint32), {}), **static
            )

    def __call__(
        self,
        question: Question | Continuations,
        chosen: np.ndarray,
        keys: np.ndarray,
        unseen: Unseen,
        *,
        rows: np.ndarray | None = None,
        weighed: bool = False,
        expected: int | None = None,
    ) -> Iterator[Any]:
        """An answer for each of the `chosen` draws, a chunk at a time.

        If `weighed`, it comes after each row's share of the log-likelihood and its one-step score. `expected` is how
        many answers the program is to be compiled for, if not these.
        """
        obs, continues = self.padded, isinstance(question, Continuations)
        function, shared, size, static = self._call(question, expected or len(chosen), rows, weighed=weighed)
        chunks = in_chunks(function, shared, (pick(self.draws, chosen), keys, unseen), size, **static)

        def wanted(part: np.ndarray) -> np.ndarray:
            if rows is not None:
                return part[:, rows]
            return part[:, : len(self.obs.data.values)] if part.shape[1] == len(obs.data.values) else part

        return (chunk if continues else jax.tree.map(wanted, chunk) for chunk in on_host_chunks(chunks))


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
