"""The one form in which models receive data."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from seqppl.arguments import require_whole
from seqppl.data.labels import describe, labelled, positions
from seqppl.data.limits import require_within_row_limit
from seqppl.data.times.clock import Clock
from seqppl.data.times.spacing import following_times


def take_rows(covariates: pd.DataFrame | None, rows: np.ndarray) -> pd.DataFrame | None:
    """These rows of the covariates, if there are any. Row -1 is missing throughout."""
    return None if covariates is None else covariates.reindex(rows).reset_index(drop=True)


@dataclass(frozen=True, eq=False)
class Sequences:
    """One or more sequences laid end to end, without padding.

    Attributes:
        values: float64, with time on the first axis. NaN is missing; symbols are codes 0..K-1.
        index: one label a row; a MultiIndex of (id, time) if the data came as several sequences.
        lengths: the number of rows of each sequence.
        columns: the names of the value columns.
        symbols: the label of each code, or None for numeric data.
        covariates: columns that explain the values, row by row; None if there are none.
        alphabets: in a table of numbers and symbols, the label of each code for each column of symbols.
        clock: how the times are counted, if the data is in continuous time; None if each row is one step.
    """

    values: np.ndarray
    index: pd.Index
    lengths: tuple[int, ...]
    columns: tuple[str, ...]
    symbols: tuple[Any, ...] | None
    covariates: pd.DataFrame | None = None
    alphabets: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    clock: Clock | None = None

    def __post_init__(self) -> None:
        # A saved file holds it as a plain tuple.
        if type(self.clock) is tuple:
            object.__setattr__(self, "clock", Clock(*self.clock))

    def alphabet(self, column: str) -> tuple[Any, ...] | None:
        """The label of each code in this column, or None if it holds numbers."""
        return self.alphabets.get(column, self.symbols)

    def decoded(self, values: np.ndarray) -> np.ndarray:
        """`values`, whose last axis runs over the columns, with symbols in place of their codes."""
        if self.symbols is None and not self.alphabets:
            return values
        cells = values.astype(object)
        for k, column in enumerate(self.columns):
            if (alphabet := self.alphabet(column)) is not None:
                codes = np.nan_to_num(values[..., k], nan=-1).astype(int)
                cells[..., k] = np.array([*alphabet, np.nan], dtype=object)[codes]
        return cells

    @property
    def table(self) -> np.ndarray:
        """The values with one row a time step and one column an entry."""
        return self.values.reshape(len(self.values), -1)

    @property
    def complete(self) -> bool:
        return not np.isnan(self.values).any()

    @property
    def starts(self) -> np.ndarray:
        """True at the first row of each sequence."""
        return positions(self.lengths) == 0

    @property
    def elapsed(self) -> np.ndarray:
        """Each row's time as a number: in the clock's unit, or in steps from the start of its sequence."""
        if self.clock is None:
            return positions(self.lengths).astype(float)
        return self.clock.elapsed(self.index.get_level_values(-1))

    def extended(self, steps: int) -> tuple["Sequences", np.ndarray]:
        """Each sequence followed by `steps` missing rows, and a mask of those rows.

        The new labels continue the times, or read "+1", "+2", ... where there is no pattern to continue. In
        continuous time they are then the median gap apart.
        """
        require_whole("steps", steps, minimum=0)
        added = int(steps) * len(self.lengths)
        require_within_row_limit(len(self.values) + added, "The extended data has", "Ask for fewer steps.")
        if steps == 0:
            return self, np.zeros(len(self.values), dtype=bool)
        lengths = np.add(self.lengths, steps)
        is_new = positions(lengths) >= np.repeat(self.lengths, lengths)
        values = np.full((len(is_new), *self.values.shape[1:]), np.nan)
        values[~is_new] = self.values

        times = self.index.get_level_values(-1)
        following = following_times if self.clock is None else self.clock.following
        times = times.append(following(times, self.starts, steps)).rename(times.name)
        if len(self.lengths) > 1:
            times = times.take(np.where(is_new, len(self.values) + is_new.cumsum(), (~is_new).cumsum()) - 1)
        ids = self.index.get_level_values(0)[self.starts].repeat(lengths) if self.index.nlevels > 1 else None
        covariates = take_rows(self.covariates, np.where(is_new, -1, (~is_new).cumsum() - 1))
        index = labelled(ids, times)
        return replace(self, values=values, index=index, lengths=tuple(lengths.tolist()), covariates=covariates), is_new

    def select(self, kept: np.ndarray) -> "Sequences":
        """The rows that a mask keeps. Those of one sequence should be consecutive."""
        lengths = np.add.reduceat(kept.astype(int), np.flatnonzero(self.starts))
        rows = np.flatnonzero(kept)
        # A slice, unlike a mask, is sure to keep the frequency of dates.
        index = self.index[rows[0] : rows[-1] + 1] if len(self.lengths) == 1 else self.index[kept]
        kept_lengths, covariates = tuple(lengths[lengths > 0].tolist()), take_rows(self.covariates, rows)
        return replace(self, values=self.values[kept], index=index, lengths=kept_lengths, covariates=covariates)

    def head(self, n: int) -> "Sequences":
        """The first `n` rows of each sequence."""
        require_whole("n", n, minimum=1)
        return self.select(positions(self.lengths) < n)

    def to_pandas(self, values: Any = None) -> pd.Series | pd.DataFrame:
        """The data, or `values` of the same shape in its place, labelled and with symbols decoded."""
        cells = np.array(self.values if values is None else values)
        cells = self.decoded(cells.reshape(len(cells), -1)).reshape(cells.shape)
        if cells.ndim == 1:
            return pd.Series(cells, self.index, name=self.columns[0]).infer_objects()
        return pd.DataFrame(cells.reshape(len(cells), -1), self.index, list(self.columns)).infer_objects()

    def label(self, row: int | np.integer) -> str:
        """A row's label for a message, such as "1951Q2" or "sequence 2, time 7"."""
        return describe(self.index, int(row))
