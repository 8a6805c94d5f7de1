"""What a fitted model's sequence site observes: of the training data, of new data, and of the future."""

import hashlib
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np

from seqppl.arguments import require_whole
from seqppl.data import Sequences, covariate_table, with_future
from seqppl.data.covariates import changing_covariates
from seqppl.data.inserting import with_future_times
from seqppl.data.labels import positions
from seqppl.data.new_data import read_like
from seqppl.density.change_detector import ChangeDetector
from seqppl.density.padding import may_pad, padded, shared_length, with_padding
from seqppl.density.preparation import ModelInfo, require_indices_inside
from seqppl.density.program import Program, sequence_sites
from seqppl.distributions import SequenceDistribution, UnsupportedQuery
from seqppl.runtime.compiling import compiled
from seqppl.runtime.placement import on_host
from seqppl.zoo.base import Model, Values


@dataclass(frozen=True)
class ObservedData:
    """The site's values, labelled, and the program that gives their distribution."""

    program: Program
    data: Sequences
    batch: tuple[int, ...] = ()  # the site's batch shape, if the model keeps its sequences on their own axis
    source: Sequences | None = None  # the data that the program was built on, if it varies over time
    paddable: bool = True  # false once its length is settled
    # What has been inferred from these very values, so that one query's several questions do it once.
    memo: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def y(self) -> np.ndarray:
        return self.data.values.reshape(*self.batch, -1, *self.data.values.shape[1:])

    @property
    def starts(self) -> np.ndarray | None:
        if len(self.data.lengths) == math.prod(self.batch):
            return None
        return self.data.starts.reshape(*self.batch, -1)

    @cached_property
    def digest(self) -> Hashable:
        """Equal for two only if, under one fitted model, they give the same answers."""
        leaves, structure = jax.tree.flatten((self.program, self.y, self.starts))
        content = hashlib.sha256()
        for leaf in map(np.asarray, leaves):
            content.update(repr((leaf.shape, leaf.dtype.str)).encode() + leaf.tobytes())
        return structure, content.digest()

    def with_values(self, values: np.ndarray) -> "ObservedData":
        """The same distribution, asked about other values."""
        return replace(self, data=replace(self.data, values=values))

    def spaced(self, added: np.ndarray) -> tuple["ObservedData", np.ndarray]:
        """With so many missing steps after each sequence, and where its own rows then lie. It needs `may_continue`."""
        data, lengths = self.data, self.data.lengths + added
        is_own = positions(lengths) < np.repeat(data.lengths, lengths)
        source = is_own.cumsum() - 1
        values = data.values[source]
        values[~is_own] = np.nan
        longer = replace(
            data, values=values, index=data.index[source], lengths=tuple(lengths.tolist()), covariates=None
        )
        return replace(self, data=longer), np.flatnonzero(is_own)


# Gives log p(y[t] | y[:t]) at one draw.
Terms = Callable[[ObservedData], np.ndarray]


class SiteInfo(NamedTuple):
    law: SequenceDistribution
    value: np.ndarray
    parameters: list[Any]  # of the law, as far as they are arrays


@compiled
def _site_info(program: Program, values: Values) -> SiteInfo:
    site = sequence_sites(program.replay(values))[0]
    return SiteInfo(site["fn"].outline(), site["value"], site["fn"].arrays())


class ObservedSite:
    """The one sequence site of a model that observes its data as it is, as every zoo model does.

    `UserSite` adds the checks that a user's function needs.
    """

    # Whether what the site observes depends on the parameters, as residuals of a regression do.
    values_move = False
    # Whether the model uses its data out of sight of the filter, so that hiding a value would not hide it.
    feeds_back = False

    def __init__(self, model: Model, program: Program, info: ModelInfo, data: Sequences, point: Values) -> None:
        self.model, self.program, self.info, self.data, self.point = model, program, info, data, point
        self._detector = ChangeDetector(program, info)

    def require_unchanged(self) -> None:
        if len(self.info.observed) != 1:
            raise UnsupportedQuery(
                f"This needs a model with one observed site from seqppl.distributions, and {self.model} has "
                f"{len(self.info.observed)}. For several sequences, write the model for one and pass a list."
            )
        if not self._detector.unchanged():
            raise UnsupportedQuery(
                f"{self.model} no longer computes what it did when it was fitted: a variable that it reads from "
                "outside has changed. Restore that variable, or bind it with functools.partial and fit again."
            )

    def require_generative(self, wanted: str) -> None:
        """Refuse what is `wanted` if it needs the distribution of values other than the observed ones."""

    def require_same_past(self, terms: Terms, short: ObservedData, long: ObservedData, past: np.ndarray) -> None:
        """Refuse a model that, run over more steps, describes the earlier ones differently."""

    def program_on(self, data: Sequences) -> Program:
        return self.program if data is self.data else require_indices_inside(self.program.on(data))

    def trace(self, data: Sequences, point: Values | None = None) -> SiteInfo:
        """The site when the model is run on this data, by default at the first draw."""
        with on_host():
            return jax.device_get(_site_info.for_work(len(data.values))(self.program_on(data), point or self.point))

    @cached_property
    def law(self) -> SequenceDistribution:
        """The distribution at the first draw: good for its shapes, and for what it declares and provides."""
        self.require_unchanged()
        longer = self.data if self.model.covariates else padded(self.model, self.data)
        law = self.trace(longer).law
        if longer is self.data:
            return law
        if law.varying or law.stochastic:
            return self.trace(self.data).law
        program = self.program
        return law.laid_out(len(program.y), program.starts, complete=self.data.complete, unbroken=law.unbroken)

    @cached_property
    def may_continue(self) -> bool:
        """Whether missing steps may be added after any data, without running the model on them."""
        return self.info.exact and not (self.law.varying or self.values_move or self.law.provides("network"))

    @cached_property
    def _shared_program(self) -> Program:
        """For a distribution in which nothing varies over time: the training program, at its shared length."""
        return self.program_on(padded(self.model, self.data))

    def padded(self, obs: ObservedData, rows: int = 0) -> ObservedData:
        """The same at a length that other data shares, where that is allowed. More `rows` need `may_continue`."""
        own = len(obs.data.values)
        allowed = self.info.exact and may_pad(self.model) and not self.law.provides("network")
        if obs.batch or not obs.paddable or not (allowed or rows > own):
            return obs
        length = shared_length(max(int(rows), own))
        if (key := f"padded to {length}") not in obs.memo:
            lengths = (*obs.data.lengths[:-1], obs.data.lengths[-1] + length - own)
            data = with_padding(self.model, replace(obs.data, covariates=None), np.arange(own), lengths)
            if obs.source is None:
                longer = ObservedData(self._shared_program if allowed else obs.program, data)
            else:
                source = padded(self.model, obs.source, length)
                longer = ObservedData(self.program_on(source), data, source=source)
            obs.memo[key] = replace(longer, paddable=False)
        return obs.memo[key]

    @cached_property
    def changing(self) -> list[str]:
        """The covariates that changed within some training sequence."""
        return changing_covariates(self.data)

    def _require_columns(self, data: Sequences) -> None:
        if len(data.columns) != len(self.data.columns):
            raise ValueError(
                f"The model was fitted to {len(self.data.columns)} columns, but the new data has {len(data.columns)}."
            )

    def read(self, data: Any) -> Sequences:
        """New data, read as the training data was and held to the model's rules."""
        if not isinstance(data, Sequences):
            groups = [name for design in self.model.designs.values() for name in design.groups]
            data = read_like(data, self.data, self.model.covariates, groups)
            # What changed within the training subjects is no trait of a new one, even if it has not changed yet.
            covariate_table(data, [name for name in self.model.needed_ahead if name in self.changing], carry=False)
        self._require_columns(data)
        self.model.check(data)
        return data

    def _observe(self, data: Sequences) -> ObservedData:
        program = self.program_on(data)
        # Where it can, the training program gives the distribution, so that new data moves none of its constants.
        seen = replace(data, values=program.y)
        return ObservedData(program, seen, source=data) if self.law.varying else ObservedData(self.program, seen)

    @cached_property
    def training(self) -> ObservedData:
        return self._observe(self.data)

    def observe(self, data: Any = None) -> ObservedData:
        """What the site observes of this data, or of the training data."""
        self.require_unchanged()
        return self.training if data is None or data is self.data else self._observe(self.read(data))

    def ahead(
        self, terms: Terms, steps: Any, data: Any, future: Any, times: Any = None
    ) -> tuple[ObservedData, np.ndarray]:
        """The observed data with each sequence continued by missing values, and the numbers of those rows."""
        if times is None:
            require_whole("steps", steps, minimum=1)
        elif steps is not None:
            raise ValueError("Give either steps or times=, not both.")
        self.require_generative("A forecast")
        if future is not None and not self.model.covariates:
            raise ValueError(f"future= is for covariates, and {self.model} has none. Leave it out.")
        source = self.data if data is None else self.read(data)
        if times is not None:
            longer, is_new = with_future_times(source, times, future, self.model.needed_ahead, self.changing)
            return self.observe(longer), np.flatnonzero(is_new)
        obs = self.observe(source)
        longer, is_new = obs.data.extended(steps)
        ahead = replace(obs, data=longer)
        if self.law.varying:
            try:
                continued = with_future(source, steps, future, self.model.needed_ahead, self.changing)[0]
                ahead = replace(ahead, program=self.program_on(continued), source=continued)
            except ValueError as error:
                if future is not None:
                    raise
                # No input was at fault: the covariates cannot be continued.
                raise UnsupportedQuery(str(error)) from error
            self.require_same_past(terms, obs, ahead, ~is_new)
        ahead.memo["possible"] = source is self.data
        return ahead, np.flatnonzero(is_new)

    def blanked(self, terms: Terms, whole: ObservedData, data: Sequences, future: np.ndarray) -> ObservedData:
        """`whole` without its `future` rows, which `data` lacks."""
        return self.observe(data)
