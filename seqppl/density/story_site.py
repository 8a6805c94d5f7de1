"""The checks on a story, which is run afresh on whatever data it is asked about."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from seqppl.data import Sequences
from seqppl.data.wide import columns_as_sequences
from seqppl.density.observed import ObservedData
from seqppl.density.program import Program, sequence_sites
from seqppl.density.user_models import UserSite
from seqppl.distributions import UnsupportedQuery
from seqppl.runtime.compiling import compiled
from seqppl.runtime.placement import on_host
from seqppl.zoo.base import Values


@compiled
def _broken(program: Program, values: Values) -> Any:
    site = sequence_sites(program.replay(values))[0]
    return site["fn"].broken(site["value"])


class StorySite(UserSite):
    law: Any

    @cached_property
    def _aligned(self) -> bool:
        return any(scan.aligned for scan in self.model.survey.scans)  # type: ignore[attr-defined]

    def require_generative(self, wanted: str) -> None:
        if self.values_move:
            problem = "what it observes depends on its parameters. Observe the data itself, and put the rest in its law"
        elif self.feeds_back:
            problem = "its step reads observations from among its inputs. Hand them from step to step in the carry"
        elif not self.law.generative:
            problem = "its step holds a factor, which cannot be drawn. Write that as a site with obs="
        elif self.law.layout.reverse and wanted in ("A forecast", "A backtest"):
            problem = "its scan runs in reverse"
        else:
            return
        raise UnsupportedQuery(f"{wanted} would be wrong for {self.model}: {problem}.")

    def _observe(self, data: Sequences) -> ObservedData:
        obs, program = super()._observe(data), self.program_on(data)
        if data is self.data:
            return obs
        if program.constants is not None and not self.law.varying:
            pairs = zip(self.trace(self.data).parameters, self.trace(data).parameters, strict=True)
            if not all(np.array_equal(*pair) for pair in pairs):
                raise UnsupportedQuery(
                    f"{self.model} computes constants from its data with NumPy, and other data would change them. "
                    "Use jax.numpy, whose statistics are frozen at the training data."
                )
        if self.law.feeds_back and not obs.data.complete:
            with on_host():
                broken = np.ravel(_broken(program, self.point))
            if broken.any():
                raise UnsupportedQuery(self.law.gap_message(obs.data.label(broken.argmax())))
        # Its first carry may come from the data.
        return replace(obs, program=program)

    def _labelled(self, data: Sequences) -> tuple[Sequences, tuple[int, ...]]:
        law, value, _ = self.trace(data)
        batch = value.shape[: value.ndim - law.event_dim]
        values = np.asarray(value, float).reshape(-1, *law.event_shape[1:])
        if self._aligned and not batch:
            return replace(data, values=values), batch
        if batch == data.values.shape[1:] and values.shape == (data.values.size,):
            # The members of the plate are the columns of the table.
            wide = columns_as_sequences(data)
            return replace(wide, values=values, symbols=wide.symbols if self._aligned else None), batch
        if self.law.layout.reverse and not batch and len(values) == len(data.values):
            seen = replace(data, values=values, index=data.index[::-1], covariates=None)
            return (seen if np.array_equal(values[::-1], data.values, equal_nan=True) else self._named(seen)), batch
        seen, batch = super()._labelled(data)
        return self._named(seen), batch

    def _named(self, seen: Sequences) -> Sequences:
        names = self.law.structure.names(observed=True)
        return (
            replace(seen, columns=tuple(names), symbols=None, alphabets={})
            if len(names) == seen.values[0].size
            else seen
        )
