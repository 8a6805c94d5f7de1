"""The part of a fit that a plot shows: some of the draws, one sequence, one column."""

import copy
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from seqppl.arguments import require_whole
from seqppl.data import Sequences
from seqppl.density.target import pick
from seqppl.results import Fit

# By default a plot uses as many draws as make so many time steps in all, within these bounds.
_STEPS_IN_ALL = 1_000_000
_DRAWS = (10, 400)
_MAX_LISTED = 8


def require_fit(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(f"The first argument is the Fit that seqppl.fit returns; got {type(fit).__name__}.")


def affordable_draws(fit: Fit) -> int:
    return int(np.clip(_STEPS_IN_ALL // len(fit.data.values), *_DRAWS))


def thinned(fit: Fit, draws: int | None) -> Fit:
    """The fit, answering every question about the data from evenly spaced draws."""
    require_fit(fit)
    draws = affordable_draws(fit) if draws is None else draws
    require_whole("draws", draws, minimum=1)
    if draws >= fit.replay.count:
        return fit
    light = copy.copy(fit)
    light.replay = copy.copy(fit.replay)
    light.replay.draws = pick(fit.replay.draws, ((np.arange(draws) + 0.5) * fit.replay.count / draws).astype(int))
    light.replay.count = draws
    return light


def position(argument: str, wanted: Any, names: list[Any]) -> int:
    """Where `wanted` is among the names; the first if it is None."""
    if wanted is None:
        return 0
    if wanted not in names:
        listed = ", ".join(map(repr, names[:_MAX_LISTED])) + ", ..." * (len(names) > _MAX_LISTED)
        raise ValueError(f"{argument} must be one of {listed}; got {wanted!r}.")
    return names.index(wanted)


def sequence_names(data: Sequences) -> list[Any]:
    if data.index.nlevels > 1:
        return data.index.get_level_values(0)[data.starts].tolist()
    return list(range(len(data.lengths)))


@dataclass(frozen=True)
class Selection:
    """One column of one sequence, each by its number."""

    data: Sequences
    sequence: int
    column: int

    @classmethod
    def of(cls, data: Sequences, sequence: Hashable = None, column: Hashable = None) -> "Selection":
        return cls(
            data,
            position("sequence", sequence, sequence_names(data)),
            position("column", None if column is None else str(column), list(data.columns)),
        )

    @cached_property
    def rows(self) -> slice:
        start = sum(self.data.lengths[: self.sequence])
        return slice(start, start + self.data.lengths[self.sequence])

    @property
    def times(self) -> pd.Index:
        return self.data.index.get_level_values(-1)[self.rows]

    @property
    def values(self) -> np.ndarray:
        return self.data.table[self.rows, self.column]

    @property
    def pooled(self) -> np.ndarray:
        """The column over all sequences."""
        return self.data.table[:, self.column]

    @property
    def name(self) -> str:
        return self.data.columns[self.column]

    @property
    def symbols(self) -> tuple[Any, ...] | None:
        return self.data.alphabet(self.name)

    def titled(self, title: str) -> str:
        """The title, and which sequence it is about if there are several."""
        if len(self.data.lengths) == 1:
            return title
        kind = self.data.index.names[0] if self.data.index.nlevels > 1 else None
        return f"{title}, {kind or 'sequence'} {sequence_names(self.data)[self.sequence]}"


def select(fit: Fit, sequence: Hashable = None, column: Hashable = None) -> Selection:
    """From the values that the observed site sees, which a model may have derived from the data."""
    return Selection.of(fit.replay.scene().data, sequence, column)


def statistic(table: pd.DataFrame, name: str, entry: int) -> np.ndarray:
    """From a table of statistics, whose columns have a second level if there are several entries."""
    return table[name].to_numpy(float).reshape(len(table), -1)[:, entry]
