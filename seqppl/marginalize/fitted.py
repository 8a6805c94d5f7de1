"""A story as `fit` runs it: on one sequence or on several end to end, by the route that its survey chose."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array

from seqppl.marginalize import statistics
from seqppl.marginalize.algorithms import Found
from seqppl.marginalize.graph import Run
from seqppl.marginalize.handler import (
    Handed,
    Retelling,
    Told,
    deterministic,
    factor,
    observed,
    run_of,
    site_name,
    value_of,
)
from seqppl.marginalize.layout import Layout
from seqppl.marginalize.particles import ParticleStory
from seqppl.marginalize.parts import Extracted, extract, in_front, with_rows_in_front
from seqppl.marginalize.path import FreePath
from seqppl.marginalize.recording import Message, Recording, record
from seqppl.marginalize.survey import Survey, Telling, as_integers, found_by
from seqppl.marginalize.transform import stories_in


class Panel(NamedTuple):
    """Several sequences end to end, for a story that is run on each alone."""

    rows: Any  # [sequence, position]: the row of the data; past a sequence's end, its last
    places: Any  # of each row of the data, in that table
    firsts: Any  # the row at which each sequence starts

    @classmethod
    def of(cls, lengths: tuple[int, ...]) -> "Panel":
        sizes, position = np.array(lengths)[:, None], np.arange(max(lengths))
        firsts = sizes.cumsum(0) - sizes
        return cls(firsts + np.minimum(position, sizes - 1), np.flatnonzero(position < sizes), firsts[:, 0])


@dataclass(frozen=True, eq=False)
class Fitted:
    """One run of a surveyed model.

    `path` is "integrated"; "sampled", to make it a parameter; or "kept", to integrate it out and yet name its sites
    among the parameters, so that a fit holds the draws that NUTS made of them.
    """

    model: Callable[..., Any]
    survey: Survey
    measured: Mapping[str, Any]
    y: Any
    inputs: Mapping[str, Any]
    panel: Panel | None
    several: bool
    path: str
    free_start: bool

    @cached_property
    def data(self) -> tuple[tuple[Any], Mapping[str, Any]]:
        return (as_integers(self.y) if self.survey.integer else self.y,), self.inputs

    @cached_property
    def recording(self) -> Recording:
        panel = self.panel
        data = self.data if panel is None else jax.tree.map(lambda x: jnp.asarray(x)[panel.rows[0]], self.data)
        return record(self.model, *data, steps=len(self.y), trace_data=self.survey.traced)

    @cached_property
    def stories(self) -> dict[int, tuple[Found, Telling]]:
        stories = {}
        for reading, telling in zip(stories_in(self.recording), self.survey.scans, strict=True):
            if self.panel is not None:
                own = reading.graph.descendants(self.recording.data, self._frozen)
                reading = replace(reading, own=frozenset(own))
            if telling.route != "as written":
                found = found_by(
                    telling.route, reading, plated=self.survey.plated and not self.several, free_start=self.free_start
                )
                stories[reading.loop.number] = found, telling
        return stories

    def __call__(self) -> Any:
        if self.several:
            self._require_separable()
        retelling = Retelling([found for found, _ in self.stories.values()], self._tell)
        return retelling.run(self.model, *self.data[0], **self.data[1])

    @cached_property
    def _frozen(self) -> dict[int, Any]:
        return statistics.frozen(self.recording, self.measured)

    def _require_separable(self) -> None:
        recording, problem = self.recording, None
        if len(self.stories) < len(self.survey.scans):
            problem = next(telling.reason for telling in self.survey.scans if telling.route == "as written")
        told = {site.name for found, _ in self.stories.values() for site in found.step.sites}
        for found, _ in self.stories.values():
            if error := found.reading.later_use(found.reading.loop.results):
                problem = error.reason
            elif found.reading.loop.reverse:
                problem = f"the scan at {found.reading.loop.line} runs in reverse"
        for site in (site for site in recording.sites if site.name not in told):
            if site.observed and statistics.reads_data(recording, [site.value], self._frozen):
                problem = f"at {site.line}, the site {site.name!r} observes data outside the scan"
        if problem:
            raise ValueError(f"The data is several sequences, and the story cannot be run on each apart: {problem}.")

    def _extracted(self, found: Found, telling: Telling, handed: Handed) -> tuple[Extracted, int]:
        """The step's arrays, lengthened by the given rows at the start of each sequence; and how many those are."""
        recording, step = self.recording, found.step
        steps = found.reading.loop.length + step.leads
        length = len(self.y) if self.panel is None else self.panel.rows.shape[1]
        given = length - steps if telling.aligned or self.several else 0
        if given < 0:
            raise ValueError(f"The scan at {found.reading.loop.line} has {steps} steps, for {length} rows of data.")

        def run_on(data: list[Array]) -> Run:
            run = run_of(recording, handed)
            run.values |= self._frozen | dict(zip(recording.data, data, strict=False))
            return run

        def one(data: list[Array], y: Array) -> Extracted:
            parts, values, derived, results = extract(found, run_on(data))
            if given or self.survey.integer:
                values = self._beside_data(found, values, y, given, aligned=telling.aligned)
            return Extracted(with_rows_in_front(parts, given), values, derived, results)

        data = jax.tree.leaves(self.data)
        if (panel := self.panel) is None:
            return one(data, self.y), given
        each = jax.vmap(one)(*jax.tree.map(lambda x: jnp.asarray(x)[panel.rows], (data, self.y)))

        def joined(tree: Any) -> Any:
            return jax.tree.map(lambda table: table.reshape(-1, *table.shape[2:])[panel.places], tree)

        def stepped(table: Array) -> Array:
            return joined(jax.vmap(lambda stack: in_front(stack, given + step.leads))(table))

        parts, carried = each.parts, len(found.reading.loop.after)
        parts = parts._replace(
            constants=run_on([]).each(step.constants),
            inputs=joined(parts.inputs),
            masks=joined(parts.masks),
            fills=joined(parts.fills),
        )
        results = [own[-1] if k < carried else stepped(own)[given + step.leads :] for k, own in enumerate(each.results)]
        return Extracted(parts, joined(each.values), jax.tree.map(stepped, each.derived), results), given

    def _beside_data(self, found: Found, values: list[Array], y: Array, given: int, *, aligned: bool) -> list[Array]:
        """The values after the rows that are only read, and with the data's gaps, which integers could not hold."""
        step, sites = found.step, found.step.body.observed
        if not aligned:
            if self.survey.integer:
                # Where the gaps went cannot be told, so such data is made impossible.
                return [
                    jnp.where(jnp.isnan(y).any(), jnp.inf, in_front(value, given)).at[:given].set(jnp.nan)
                    for value in values
                ]
            return [in_front(value, given).astype(float).at[:given].set(jnp.nan) for value in values]
        table = jnp.reshape(y, (len(y), *step.members, -1))
        columns = jnp.split(table, np.cumsum([np.prod(step.own_shape(site), dtype=int) for site in sites])[:-1], -1)
        own = [step.as_value(site, column, 1) for site, column in zip(sites, columns, strict=True)]
        return [
            jnp.concatenate([data[:given], jnp.where(jnp.isnan(data[given:]), jnp.nan, value)])
            for data, value in zip(own, values, strict=True)
        ]

    def _tell(self, found: Found, handed: Handed) -> Told:
        telling = self.stories[found.reading.loop.number][1]
        (parts, values, derived, results), given = self._extracted(found, telling, handed)
        layout = Layout(
            len(values[0]), given, self.panel is not None, self.several, not telling.by_rows, found.reading.loop.reverse
        )
        law = found._replace(structure=telling.structure or found.structure).law(parts, layout)
        value = value_of(law, values)

        def messages() -> list[Message]:
            told = [observed(site_name(found), law, value)]
            if isinstance(law, ParticleStory) and self.path != "integrated":
                told = self._with_path(law, value, told)
            return told + deterministic(derived)

        return Told(messages, results)

    def _with_path(self, law: ParticleStory, value: Array, integrated: list[Message]) -> list[Message]:
        firsts = jnp.zeros(1, int) if self.panel is None else jnp.asarray(self.panel.firsts)
        starts = None if self.panel is None else jnp.zeros(law.length, bool).at[firsts].set(True)
        free = FreePath(law.laid_out(law.length, starts), value, firsts)
        if self.path == "kept":
            shapes = jax.eval_shape(free.joint, jnp.zeros(free.event_shape))[1]
            return integrated + deterministic({name: jnp.zeros(kind.shape) for name, kind in shapes.items()})
        log_density, values = free.joint(numpyro.sample("_path", free))
        return [factor(integrated[0]["name"], log_density), *deterministic(values)]
