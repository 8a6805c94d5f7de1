"""Asking the observed site's distribution a question, once for each draw of the parameters.

Nothing here knows which model it holds, so a model that a user wrote gets every answer too.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from seqppl.data import Sequences, require_whole, with_future
from seqppl.data.labels import labelled, positions
from seqppl.distributions import MarkovChain
from seqppl.infer.compiling import as_key, compiled, in_chunks, over_draws, random_keys
from seqppl.infer.preparation import Outline, identified
from seqppl.infer.program import Program, sequence_sites
from seqppl.infer.target import pick
from seqppl.zoo.base import Model, Values
from seqppl.zoo.custom import Custom

# `question(law, y, key)` returns arrays with time on the axis after the batch.
Question = Callable[[Any, Any, Any], Any]


class Continuations(NamedTuple):
    """In place of a question: so many draws of the future rows of a hidden Markov model."""

    paths: int


_MOST_DRAWS_IN_CHUNK = 50
_CELLS_IN_CHUNK = 200_000
# A particle filter is run for this many of the draws.
_MOST_FILTER_RUNS = 200


@partial(over_draws, static_argnames=("question", "complete"))
def _ask(shared: Any, draw: tuple[Values, Any], question: Question | Continuations, complete: bool) -> Any:
    program, y, starts, rows = shared
    law = sequence_sites(replace(program, noise=draw[1]).replay(draw[0]))[0]["fn"]
    batch = y.ndim - law.event_dim
    law = law.laid_out(y.shape[batch], starts, complete=complete)
    if isinstance(question, Continuations):
        return law.continuation(y, rows).sample(as_key(draw[1]), (question.paths,))
    answer = question(law, y, as_key(draw[1]))
    answer = jax.tree.map(lambda part: part.reshape(-1, *part.shape[batch + 1 :]), answer)
    return answer if rows is None else jax.tree.map(lambda part: part[rows], answer)


@compiled
def _site(program: Program, values: Values) -> Any:
    site = sequence_sites(program.replay(values))[0]
    return site["fn"].outline(), site["value"]


def one_step(law: Any, y: Any, key: Any) -> Any:
    return law.one_step(y)


@dataclass(frozen=True)
class Scene:
    """The values that the observed site sees, labelled, and the program that gives their distribution."""

    program: Program
    data: Sequences
    batch: tuple[int, ...] = ()  # the site's batch shape, if the model keeps its sequences on their own axis

    @property
    def y(self) -> np.ndarray:
        return self.data.values.reshape(*self.batch, -1, *self.data.values.shape[1:])

    @property
    def starts(self) -> np.ndarray | None:
        if len(self.data.lengths) == math.prod(self.batch):
            return None
        return self.data.starts.reshape(*self.batch, -1)

    def hiding(self, hidden: np.ndarray) -> "Scene":
        values = self.data.values.copy()
        values[hidden] = np.nan
        return replace(self, data=replace(self.data, values=values))


class Replay:
    def __init__(self, model: Model, program: Program, sketch: Outline, data: Sequences, draws: Values) -> None:
        self.program, self.outline, self.data, self.model = program, sketch, data, model
        self.draws = {slot.name: draws[slot.name].reshape(-1, *draws[slot.name].shape[2:]) for slot in sketch.slots}
        self.count = len(next(iter(self.draws.values())))
        if not sketch.exact and self.count > _MOST_FILTER_RUNS:
            self.draws = pick(self.draws, np.arange(_MOST_FILTER_RUNS) * self.count // _MOST_FILTER_RUNS)
            self.count = _MOST_FILTER_RUNS

    def require_unchanged(self) -> None:
        if len(self.outline.observed) != 1:
            raise ValueError(
                f"This needs a model with one observed site from seqppl.distributions, and {self.model} has "
                f"{len(self.outline.observed)}. For several sequences, write the model for one and pass a list."
            )
        if not isinstance(self.model, Custom):
            return
        with jax.enable_x64(True):
            now = identified(self.program)[0].model
        if vars(now)["fingerprint"] != vars(self.program.model)["fingerprint"]:
            raise ValueError(
                f"{self.model} no longer computes what it did when it was fitted: a variable that it reads from "
                "outside has changed. Restore that variable, or bind it with functools.partial and fit again."
            )

    def site(self, program: Program) -> tuple[Any, np.ndarray]:
        with jax.enable_x64(True):
            return jax.device_get(_site(program, pick(self.draws, 0)))

    @cached_property
    def law(self) -> Any:
        """The observed site's distribution at the first draw: good for its type and shapes."""
        self.require_unchanged()
        return self.site(self.program)[0]

    @cached_property
    def feeds_back(self) -> bool:
        """Whether the model builds the distribution of each value from other values, out of sight of the filter."""
        if not self.law.varying or not isinstance(self.model, Custom):
            return False
        shuffled = replace(self.data, values=np.random.default_rng(0).permuted(self.data.values, axis=0))
        pairs = zip(*map(jax.tree.leaves, (self.law, self.site(self.program.on(shuffled))[0])), strict=True)
        return not all(np.allclose(a, b, rtol=1e-9, atol=0, equal_nan=True) for a, b in pairs)

    def require_exact(self) -> None:
        if not self.outline.exact:
            raise ValueError(
                "LOO would be invalid here: a particle filter only estimates the likelihood, and LOO's importance "
                "weights need it exactly. Compare such models with seqppl.backtest."
            )

    def require_generative(self, wanted: str) -> None:
        if self.feeds_back:
            raise ValueError(
                f"{wanted} would be wrong for {self.model}: its time-varying parameters are computed "
                "from the observations "
                "themselves. For lagged values, use Autoregressive or SwitchingAutoregressive."
            )

    def _scene_of(self, data: Sequences, *, new: bool) -> Scene:
        program = self.program.on(data) if new else self.program
        law, value = self.site(program) if isinstance(self.model, Custom) else (self.law, program.y)
        value = np.asarray(value, float)
        batch = value.shape[: value.ndim - law.event_dim]
        values = value.reshape(-1, *law.event_shape[1:])
        own_starts = isinstance(self.model, Custom) and law.starts is not None and program.starts is None
        if batch or own_starts or len(values) > len(data.values):
            starts = np.broadcast_to(law.starts if own_starts else False, (*batch, law.length)) | (
                np.arange(law.length) == 0
            )
            lengths = np.diff(np.flatnonzero(starts), append=starts.size)
            index = labelled(pd.Index(np.arange(len(lengths)).repeat(lengths)), pd.Index(positions(lengths)))
            seen = Sequences(
                values,
                data.index if len(values) == len(data.values) else index,
                tuple(lengths.tolist()),
                (),
                None,
            )
        else:
            # A site shorter than the data, as after differencing, has lost the first rows.
            seen = data.select(np.arange(len(data.values)) >= len(data.values) - len(values))
        same = values.size == seen.values.size and np.array_equal(values.ravel(), seen.values.ravel(), equal_nan=True)
        entries = values[0].size
        columns = (
            seen.columns
            if len(seen.columns) == entries
            else ("y",)
            if entries == 1
            else tuple(f"y{k}" for k in range(entries))
        )
        seen = replace(seen, values=values, columns=columns, symbols=data.symbols if same else None)
        # Where it can, the training program gives the distribution, so that new data moves none of its constants.
        return Scene(program if law.varying or batch else self.program, seen, batch)

    @cached_property
    def _training(self) -> Scene:
        return self._scene_of(self.data, new=False)

    def read(self, data: Any) -> Sequences:
        """New data, read as the training data was and held to the model's rules."""
        if not isinstance(data, Sequences):
            data = self.model.read_like(data, self.data)
        self.model.check(data)
        return data

    def scene(self, data: Any = None) -> Scene:
        self.require_unchanged()
        return self._training if data is None else self._scene_of(self.read(data), new=True)

    def ahead(self, steps: int, data: Any = None, future: Any = None) -> tuple[Scene, np.ndarray]:
        """The scene with each sequence continued by missing values, and the numbers of those rows."""
        require_whole("steps", steps, minimum=1)
        self.require_generative("A forecast")
        source = self.data if data is None else self.read(data)
        scene = self.scene(None if data is None else source)
        longer, is_new = scene.data.extended(steps)
        program = scene.program
        if self.law.varying:
            program = program.on(with_future(source, steps, future, self.model.needed_ahead)[0])
            if isinstance(self.model, Custom):
                self._require_runs_ahead(program)
        return Scene(program, longer, scene.batch), np.flatnonzero(is_new)

    def _require_runs_ahead(self, program: Program) -> None:
        try:
            self.site(program)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{self.model} varies over time, and cannot be run for more steps than its data has. Build what varies "
                "from len(y), or from columns named in covariates=, and not from an array outside the function."
            ) from error

    def ask(
        self,
        question: Question | Continuations,
        scene: Scene,
        *,
        draws: int | None = None,
        seed: int = 0,
        rows: np.ndarray | None = None,
    ) -> Iterator[Any]:
        """Answers for evenly spaced draws, a chunk at a time. More `draws` than there are repeats them."""
        if draws is not None:
            require_whole("draws", draws, minimum=1)
        count = draws or self.count
        chosen = ((np.arange(count) + 0.5) * self.count / count).astype(int)
        width = max(
            scene.data.values[0].size,
            getattr(self.law, "states", 1) ** 2,
            getattr(self.law, "particles", 1) // 20,
        )
        size = (
            1
            if count == 1
            else int(np.clip(_CELLS_IN_CHUNK // (len(scene.data.values) * width), 1, _MOST_DRAWS_IN_CHUNK))
        )
        chunks = in_chunks(
            _ask,
            (scene.program, scene.y, scene.starts, rows),
            (pick(self.draws, chosen), random_keys(np.random.default_rng(seed), count)),
            size,
            question=question,
            complete=scene.data.complete,
        )
        while True:
            # Only around each step: the caller's own code runs between them.
            with jax.enable_x64(True):
                chunk = next(chunks, None)
            if chunk is None:
                return
            yield chunk

    def collect(self, question: Question | Continuations, scene: Scene, **options: Any) -> Any:
        """The answers, stacked over draws."""
        return jax.tree.map(lambda *parts: np.concatenate(parts), *self.ask(question, scene, **options))

    def average(self, question: Question | Continuations, scene: Scene, **options: Any) -> Any:
        total, count = None, 0
        for chunk in self.ask(question, scene, **options):
            sums = jax.tree.map(lambda part: part.sum(0), chunk)
            total = sums if total is None else jax.tree.map(np.add, total, sums)
            count += len(jax.tree.leaves(chunk)[0])
        return jax.tree.map(lambda part: part / count, total)

    def first_terms(self, scene: Scene) -> np.ndarray:
        """log p(y[t] | y[:t]) at one draw, which shows what is scored and what is impossible."""
        return self.collect(one_step, scene, draws=1)[0]

    def require_possible(self, scene: Scene) -> None:
        # The training data was possible at every draw, or it would not have been drawn.
        if scene is not self._training and (impossible := np.isneginf(self.first_terms(scene))).any():
            row = int(impossible.argmax())
            raise ValueError(
                f"The observation at {scene.data.label(row)} (time step {row}) is impossible under the fitted model, "
                "given those before it. Check that value, or set it to NaN."
            )

    def thinned(self, draws: int | None) -> int | None:
        return None if draws is None else min(draws, self.count)

    def state_labels(self, count: int) -> pd.Index:
        labels = self.model.coords(self.data).get("state")
        if labels is None and isinstance(self.law, MarkovChain) and len(self.data.symbols or ()) == count:
            labels = self.data.symbols
        return pd.Index(range(count) if labels is None else labels, name="state", tupleize_cols=False)
