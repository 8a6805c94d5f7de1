"""What the models in continuous time share: irregular times, their unit, and covariates that hold between rows."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from seqppl.arguments import require_choice
from seqppl.data import Sequences, as_sequences
from seqppl.data.labels import labelled
from seqppl.data.times.clock import UNITS, Clock
from seqppl.zoo.base import Model
from seqppl.zoo.formulas.design import Formula


@dataclass(eq=False, repr=False)
class ContinuousTimeModel(Model):
    """A model of a process that runs all the time, and is seen at the data's times, however they are spaced.

    Args:
        time_unit: the unit of every rate and length of time, if the times are dates: "second", "minute", "hour", "day"
            (the default), "week", "month" or "year". Numbers are in their own unit.
    """

    _: KW_ONLY
    time_unit: str | None = None

    def __post_init__(self, **shorthands: str | None) -> None:
        super().__post_init__(**shorthands)
        if isinstance(self.time_unit, str):
            self.time_unit = self.time_unit.removesuffix("s")
        require_choice("time_unit", self.time_unit, (None, *UNITS))

    def acts_between_rows(self, name: str) -> bool:
        """Whether this parameter's formula governs what happens from each row until the next, and nothing else."""
        raise NotImplementedError

    def _read(self, data: Any, symbols: Any, **roles: Any) -> Sequences:
        return self._timed(as_sequences(data, symbols=symbols, covariates=self.covariates, continuous=True, **roles))

    def read(self, data: Any, column: Any = None, id: Hashable = None, time: Hashable = None) -> Sequences:
        return self._read(data, False, column=column, id=id, time=time)

    def _timed(self, data: Sequences) -> Sequences:
        """The data on a clock with this model's unit."""
        data = as_sequences(data, continuous=True)
        times, clock = data.index.get_level_values(-1), data.clock
        if isinstance(times, pd.PeriodIndex) and self.time_unit is not None:
            times, ids = times.to_timestamp(), data.index.get_level_values(0) if data.index.nlevels > 1 else None
            data, clock = replace(data, index=labelled(ids, times)), Clock.of(times, data.starts)
        assert clock is not None
        uses = [
            (variable, self.acts_between_rows(name))
            for name, text in self.formulas.items()
            for variable in Formula(text).variables
        ]
        held = tuple(dict.fromkeys(name for name, between in uses if between and (name, False) not in uses))
        wanted = clock._replace(unit=self.time_unit, held=held)
        return data if wanted == data.clock else replace(data, clock=wanted)

    def inputs(self, data: Sequences) -> dict[str, Any]:
        data = self._timed(data)
        return super().inputs(data) | {"times": data.elapsed}

    def gaps(self, data: Sequences) -> np.ndarray:
        """The times between successive rows of a sequence that show anything."""
        seen = ~np.isnan(data.table).all(1)
        gaps = np.diff(data.elapsed[seen])[np.diff(data.starts.cumsum()[seen]) == 0]
        if not len(gaps):
            raise ValueError(
                f"Too few observations: {self} needs some sequence to be seen at two times. Check id= and time=."
            )
        return gaps

    def unit_name(self, data: Sequences) -> str:
        assert data.clock is not None
        return data.clock.unit_name(data.index.get_level_values(-1))
