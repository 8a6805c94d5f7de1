"""The part of a fit that a plot shows: some of the draws, one sequence, one column."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from seqppl import Fit
from seqppl.data import Sequences

# By default a plot simulates as many data sets as make so many time steps in all, within these bounds.
_STEPS_IN_ALL = 1_000_000
_DRAWS = (10, 400)
_MAX_LISTED = 8


def require_fit(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(f"The first argument is the Fit that seqppl.fit returns; got {type(fit).__name__}.")


def affordable_draws(fit: Fit) -> int:
    return int(np.clip(_STEPS_IN_ALL // len(fit.data.values), *_DRAWS))


def thinned(fit: Fit, draws: Any) -> Fit:
    """The fit, thinned to `draws` if they are given."""
    require_fit(fit)
    return fit if draws is None else fit.thin(draws)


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
    alone: bool = False  # whether panels that would pool all sequences keep to this one

    @cached_property
    def rows(self) -> slice:
        start = sum(self.data.lengths[: self.sequence])
        return slice(start, start + self.data.lengths[self.sequence])

    @property
    def times(self) -> pd.Index:
        return self.data.index.get_level_values(-1)[self.rows]

    @property
    def values(self) -> np.ndarray:
        return self.pooled[self.rows]

    @property
    def pooled(self) -> np.ndarray:
        """The column over all sequences."""
        return self.data.table[:, self.column]

    def masked(self, values: np.ndarray) -> np.ndarray:
        """`values`, whose last axis runs over all rows, with NaN outside the sequences that a panel pools."""
        kept = np.zeros(len(self.data.values), bool)
        kept[self.rows if self.alone else slice(None)] = True
        return np.where(kept, values, np.nan)

    @property
    def name(self) -> str:
        return self.data.columns[self.column]

    @property
    def symbols(self) -> tuple[Any, ...] | None:
        return self.data.alphabet(self.name)

    @property
    def entry(self) -> int:
        """The column's place in a table of statistics, where columns of symbols have none."""
        return sum(self.data.alphabet(name) is None for name in self.data.columns[: self.column])

    def titled(self, title: str) -> str:
        """The title, and which sequence it is about if there are several."""
        if len(self.data.lengths) == 1:
            return title
        kind = self.data.index.names[0] if self.data.index.nlevels > 1 else None
        return f"{title}, {kind or 'sequence'} {sequence_names(self.data)[self.sequence]}"


def select(data: Sequences, sequence: Hashable = None, column: Hashable = None) -> Selection:
    number = position("sequence", sequence, sequence_names(data))
    entry = position("column", None if column is None else str(column), list(data.columns))
    return Selection(data, number, entry, alone=sequence is not None)


def statistic(table: pd.DataFrame, name: str, entry: int) -> np.ndarray:
    """From a table of statistics, whose columns have a second level if there are several entries."""
    return table[name].to_numpy(float).reshape(len(table), -1)[:, entry]
