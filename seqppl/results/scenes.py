"""What the observed site sees. A model that a user wrote may have reshaped or transformed the data on the way."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from seqppl.data import Sequences
from seqppl.data.labels import labelled, positions
from seqppl.density.program import Program, sequence_sites
from seqppl.runtime.compiling import compiled
from seqppl.runtime.placement import on_host
from seqppl.zoo.base import Values


@dataclass(frozen=True)
class ObservedData:
    """The site's values, labelled, and the program that gives their distribution."""

    program: Program
    data: Sequences
    batch: tuple[int, ...] = ()  # the site's batch shape, if the model keeps its sequences on their own axis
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

    def hiding(self, hidden: np.ndarray) -> "ObservedData":
        values = self.data.values.copy()
        values[hidden] = np.nan
        return replace(self, data=replace(self.data, values=values))


class SiteInfo(NamedTuple):
    law: Any
    value: np.ndarray
    parameters: list[np.ndarray]  # of the law, as far as they are arrays


@compiled
def _sight(program: Program, values: Values) -> SiteInfo:
    site = sequence_sites(program.replay(values))[0]
    return SiteInfo(site["fn"].outline(), site["value"], site["fn"].arrays())


def sight(program: Program, values: Values) -> SiteInfo:
    with on_host():
        return jax.device_get(_sight(program, values))


def alike(first: Any, second: Any) -> bool:
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return all(np.allclose(a, b, rtol=1e-9, atol=0, equal_nan=True) for a, b in pairs)


def response_to_last_row(data: Sequences, look: Callable[[Sequences], SiteInfo]) -> np.ndarray:
    """How much the site's value at each step changes when the last row of the data does."""
    values = data.values.copy()
    values[-1] = np.nan_to_num(values[-1]) + max(np.nanstd(values), float(not (values % 1 > 0).any()))
    before, after = (np.nan_to_num(look(one).value * 1.0) for one in (data, replace(data, values=values)))
    return np.abs(after - before).reshape(len(before), -1).max(1)


def label_site(data: Sequences, name: str, look: Callable[[Sequences], SiteInfo]) -> tuple[Sequences, tuple[int, ...]]:
    """The site's values as sequences, with the data's labels as far as they still apply; and its batch shape."""
    law, value, _ = look(data)
    batch = value.shape[: value.ndim - law.event_dim]
    values = np.asarray(value, float).reshape(-1, *law.event_shape[1:])
    own_starts = law.starts is not None and len(data.lengths) == 1
    lost = len(data.values) - len(values)
    if batch or own_starts or lost < 0:
        starts = np.broadcast_to(law.starts if own_starts else False, (*batch, law.length)).copy()
        starts[..., 0] = True
        lengths = np.diff(np.flatnonzero(starts), append=starts.size)
        index = labelled(pd.Index(np.arange(len(lengths)).repeat(lengths)), pd.Index(positions(lengths)))
        seen = Sequences(values, index if lost else data.index, tuple(lengths.tolist()), (), None)
    elif lost:
        # Differencing loses the first rows, and holding data out the last.
        rows, response = np.arange(len(data.values)), response_to_last_row(data, look)
        seen = data.select(rows >= lost if response[-1] > 5 * np.median(response[:-1]) else rows < len(values))
    else:
        seen = data

    entries = values[0].size
    same = np.array_equal(values.ravel(), seen.values.ravel(), equal_nan=True)
    columns = (name,) if entries == 1 else tuple(f"{name}{k}" for k in range(entries))
    if same and len(seen.columns) == entries:
        columns = seen.columns
    return replace(seen, values=values, columns=columns, symbols=data.symbols if same else None), batch
