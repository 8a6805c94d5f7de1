"""What the distribution of every story shares: its rows, its gaps, and running its step forwards."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seqppl.distributions import emission as emissions
from seqppl.distributions import validation
from seqppl.kernels import loops, windows
from seqppl.marginalize.graph import Run
from seqppl.marginalize.layout import StoryLayout
from seqppl.marginalize.sites import Site
from seqppl.marginalize.step import Stage


class Rows(NamedTuple):
    """All that the data determine, with time first; or one row of that."""

    age: Array  # how many steps of the same sequence came before; negative where there is no step
    values: list[Array]  # of each observed site; NaN where missing, taken as given, or `unknown`
    fed: list[Array]  # the same as the program reads them, with something harmless in each gap
    lost: list[Array]  # where `fed` holds only a stand-in
    unknown: Array  # for each member, whether the step reads a value that is missing
    inputs: list[Array]
    masks: list[Array]
    opening: list[Array]
    lead: list[Array]  # what the opening of this sequence observes
    carry: list[Array | None]  # as the step receives it, so far as it is not hidden


def row(rows: Any, index: Any) -> Any:
    return jax.tree.map(lambda part: part[index], rows)


def choose(flags: Array, new: Array, old: Any) -> Array:
    """`where`, with the flags on the leading axes."""
    return jnp.where(jnp.expand_dims(flags, tuple(range(flags.ndim, jnp.ndim(new)))), new, old)


def held_over(values: Array) -> Array:
    """Each gap filled with the last value before it, or else the first there is."""
    seen = ~jnp.isnan(values)
    last = lax.cummax(choose(seen, jnp.indices(values.shape)[0], -1))
    return jnp.nan_to_num(jnp.take_along_axis(values, jnp.where(last < 0, seen.argmax(0), last), 0), nan=1)


class Story(StoryLayout):
    """A subclass deals with the latent sites."""

    def each(self, function: Callable[..., Any], y: Any, key: Array | None = None) -> Any:
        """`function(rows, [key])` for each replica of the whole story in the batch."""
        law, members = copy.copy(self), self.step.members
        law.complete = self._known_complete(y)
        y = self._values(y).astype(float)
        batch = np.broadcast_shapes(self.batch_shape, y.shape[: y.ndim - self.event_dim])
        replicas, y = batch[: len(batch) - len(members)], jnp.broadcast_to(y, batch + self.event_shape)
        keys = [] if key is None else [jax.random.split(key, replicas) if replicas else key]

        def single(y: Array, *keys: Array) -> Any:
            return function(law.rows(law.split(y)), *keys)

        return reduce(lambda mapped, _: jax.vmap(mapped), replicas, single)(y, *keys)

    @property
    def position(self) -> Array:
        starts = None if self.starts is None else jnp.asarray(self.starts).reshape(-1, self.length)[0]
        return windows.positions(starts, self.length)

    @property
    def restarts(self) -> Array | None:
        """Where the kernels begin afresh. Each row that is taken as given stands alone."""
        return None if self.starts is None and not self.layout.given else self.position <= self.layout.given

    def past_given(self, states: Array, axis: int) -> Array:
        """The rows that are taken as given have no state of their own, and repeat that of the first step."""
        if not self.layout.given:
            return states
        rows = jnp.arange(self.length) + jnp.maximum(self.layout.given - self.position, 0)
        return jnp.take(states, rows, axis, mode="clip")

    def _any(self, flags: Sequence[Array], sites: Sequence[Site] | None = None) -> Array:
        return self.side_by_side(flags, 1, sites).any(-1)

    def _counted(self, count: Callable[[Array, Array], Array], flags: Array) -> Array:
        """Whether a flag is set before each row of the same sequence, or after it."""
        columns = jax.vmap(count, (1, None), 1)(flags.reshape(len(flags), -1), self.position)
        return columns.reshape(flags.shape) > 0

    def rows(self, values: list[Array], *, fresh: bool = True) -> Rows:
        """Unless `fresh`, the rows continue a sequence, and the carry is left to the caller."""
        step, parts, layout, position = self.step, self.parts, self.layout, self.position
        sites = step.body.observed
        age = position - layout.given - step.leads if fresh else position + 2**20
        if layout.given and fresh:
            values = [choose(position >= layout.given, value, jnp.nan) for value in values]
        present = self._any([~jnp.isnan(value) for value in values])
        # After its last value, a sequence goes on by the story's own laws, whatever the masks say.
        ended = ~(present | self._counted(windows.count_after, present))
        masked = [site for site in step.body.latent if site.mask in step.masks]
        masks = [
            mask | self._spread(site, ended | choose(age < 0, jnp.ones_like(ended), False))
            for site, mask in zip(masked, parts.masks, strict=True)
        ]

        fed, lost = (
            list(values),
            {site.name: jnp.zeros(value.shape, bool) for site, value in zip(sites, values, strict=True)},
        )
        for k, site in enumerate(sites):
            if not self.complete or layout.given:
                fed[k], lost[site.name] = held_over(values[k]), choose(age >= -step.leads, jnp.isnan(values[k]), False)
            if site.name in parts.fills and not self.complete:
                literal = (
                    lost[site.name] & ~jnp.isposinf(parts.fills[site.name]) & ~self._spread(site, ended, entries=True)
                )
                fed[k], lost[site.name] = jnp.where(literal, parts.fills[site.name], fed[k]), lost[site.name] & ~literal
        unknown = jnp.zeros_like(present)
        if self.feeds_back and not self.complete:
            gaps = self._any([lost[site.name] for site in step.fed_back], step.fed_back)
            unknown = self._counted(windows.count_before, gaps) | (
                gaps & (age >= 0).reshape(-1, *[1] * len(step.members)) & bool(step.read_at_once)
            )

        sequence = jnp.cumsum(position == 0) - 1
        opening = row(parts.opening, sequence) if layout.own_openings else []
        lead = (
            row(fed, jnp.minimum(jnp.arange(self.length) - position + layout.given, self.length - 1))
            if step.leads
            else []
        )
        rows = Rows(
            age,
            values,
            fed,
            list(lost.values()),
            unknown,
            parts.inputs,
            masks,
            opening,
            lead,
            [None] * len(step.before),
        )
        return rows._replace(carry=self._known_carry(rows)) if fresh else rows

    def _spread(self, site: Site, flags: Array, *, entries: bool = False) -> Array:
        """[time, (member)] so that it broadcasts against the site's cells, or its entries."""
        shape = [1] * len(site.shape if entries else site.cells)
        if self.step.plate is not None:
            shape[self.step.plate.axes[site.name]] = -1
        return flags.reshape(len(flags), *shape)

    def only_known(self, carry: Sequence[Array]) -> list[Array | None]:
        return [None if hidden.all() else part for part, hidden in zip(carry, self.hidden_entries, strict=True)]

    def _known_carry(self, rows: Rows) -> list[Array | None]:
        """What the data alone put in the carry before each row."""
        step = self.step
        if all(hidden.all() for hidden in self.hidden_entries):
            return rows.carry

        def first(now: Rows) -> list[Array | None]:
            return self.only_known(self.opened(now).each(step.opening.carry))

        def advance(carry: list[Array | None], now: Rows) -> tuple[Any, Any]:
            if self.restarts is not None or step.leads:
                carry = jax.tree.map(lambda new, old: jnp.where(now.age <= 0, new, old), first(now), carry)
            return self.only_known(self.entered(now._replace(carry=carry)).each(step.body.carry)), carry

        return loops.scan(advance, first(row(rows, 0)), rows)[1]

    @property
    def hidden_entries(self) -> list[np.ndarray]:
        """Which entries of the carry the subclass keeps track of."""
        return self.step.hidden

    def at_starts(self, function: Callable[[Rows], Any], rows: Rows) -> Any:
        """The function at each row; or if there is only one sequence, at its start, as a stack of one."""
        first = min(self.layout.given, self.length - 1)
        return jax.vmap(function)(row(rows, slice(first, first + 1)) if self.starts is None else rows)

    def broken(self, y: Any) -> Array:
        """At each time, whether a value has no density because the story reads an earlier one that is missing."""
        return self.each(lambda rows: self.members_first(self._broken(rows)), y)

    def _broken(self, rows: Rows) -> Array:
        return rows.unknown & self._any([~jnp.isnan(value) for value in rows.values])

    def unless_broken(self, total: Array, rows: Rows) -> Array:
        """A log-likelihood, or NaN if it has left out a value that it could not score."""
        if not self.feeds_back:
            return total
        broken = self.members_first(self._broken(rows))
        if validation.is_concrete(broken) and broken.any():
            raise ValueError(self.gap_message(validation.first_step(np.asarray(broken))))
        return total * jnp.where(broken.any(-1), jnp.nan, 1)

    def gap_message(self, place: str) -> str:
        return (
            f"The story's laws read earlier observations, and one that is missing comes before the value at {place}. "
            "That gap cannot be integrated over exactly. Split the sequence there, or fit the story to these data with "
            "seqppl.fit, which then uses a particle filter."
        )

    def usable(self, rows: Rows) -> list[Array]:
        """The values that can be scored."""
        if not self.feeds_back:
            return rows.values
        pairs = zip(self.step.body.observed, rows.values, strict=True)
        return [jnp.where(self._spread(site, rows.unknown, entries=True), jnp.nan, value) for site, value in pairs]

    def scored(self, rows: Rows) -> Array:
        return self.members_first(self._any([~jnp.isnan(value) for value in self.usable(rows)]))

    def _scored(self, y: Any) -> Array:
        return self.each(self.scored, y)

    # Running the step.

    def whole(self, y: Any) -> bool:
        return self._known_complete(y) and not self.layout.given

    def _started(
        self, stage: Stage, inputs: Sequence[Array], observed: Sequence[Array], latent: Mapping[str, Array]
    ) -> Run:
        run = Run(self.step.graph, dict(zip(self.step.constants, self.parts.constants, strict=True)))
        run.update(stage.inputs, inputs)
        values = dict(zip((site.name for site in stage.observed), observed, strict=True)) | dict(latent)
        stage.unfold(
            run, lambda site: values[site.name].reshape(site.shape) if site.name in values else jnp.zeros(site.shape)
        )
        return run

    def opened(self, now: Rows, latent: Mapping[str, Array] = {}) -> Run:
        """The opening of this row's sequence. Latent sites that are given no value are 0."""
        inputs = now.opening if self.layout.own_openings else self.parts.opening
        return self._started(self.step.opening, inputs, now.lead, latent)

    def entered(self, now: Rows, carry: Sequence[Array] | None = None, latent: Mapping[str, Array] = {}) -> Run:
        """The step at this row. `carry` supplies the hidden entries."""
        step, run = self.step, self._started(self.step.body, now.inputs, now.fed, latent)
        run.update(step.masks, now.masks)
        for k, (var, known, hidden) in enumerate(zip(step.before, now.carry, self.hidden_entries, strict=True)):
            own = step.graph.zeros(var) if carry is None else carry[k]
            run[var] = own if known is None else jnp.where(hidden, own, known) if hidden.any() else known
        return run

    def drawn(self, stage: Stage, run: Run, key: Array, values: Sequence[Array]) -> list[Array]:
        """Draw the latent sites of a stage and what is missing of its `values`, and return those."""
        keys = dict(
            zip((site.name for site in stage.sites), jax.random.split(key, len(stage.sites) or 1), strict=False)
        )
        given = {site.name: value.reshape(site.shape) for site, value in zip(stage.observed, values, strict=True)}
        result = stage.unfold(run, lambda site: site.draw(run, keys[site.name], given.get(site.name)))
        return [result[name].astype(float) for name in given]

    def filled(
        self, key: Array, rows: Rows, values: list[Array], entering: Callable[[Rows], list[Array] | None]
    ) -> Array:
        """The distribution's value, from `values` that are whole wherever the rows are not unknown.

        The other rows are drawn one after another. `entering` gives the hidden carry before each row.
        """
        step = self.step
        if self.feeds_back:
            pairs = zip(step.body.observed, rows.values, values, strict=True)
            values = [jnp.where(self._spread(site, rows.unknown, entries=True), old, new) for site, old, new in pairs]
            whole = self.rows(values)
            before = jax.vmap(lambda now, carry: self.entered(now, carry).each(step.before))(whole, entering(whole))
            running = rows.unknown & choose(rows.age > 0, jnp.roll(rows.unknown, 1, 0), False)

            def draw(carry: list[Array], now: Rows, before: list[Array], running: Array, key: Array) -> Any:
                parts = zip(step.before, carry, before, strict=True)
                run = self.entered(now)
                run.update(step.before, [jnp.where(step.of_owner(var, running), new, old) for var, new, old in parts])
                values = self.drawn(step.body, run, key, now.values)
                return run.each(step.body.carry), values

            def advance(carry: list[Array], inputs: tuple[Any, ...]) -> Any:
                return lax.cond(
                    inputs[0].unknown.any(), draw, lambda carry, now, *_: (carry, now.values), carry, *inputs
                )

            inputs = whole._replace(unknown=rows.unknown), before, running, jax.random.split(key, self.length)
            values = lax.scan(advance, row(before, 0), inputs)[1]
        return self.as_values(self.side_by_side(values, 1))

    def keeping_given(self, filled: Array, y: Any) -> Array:
        y = self._values(y)
        return jnp.where(jnp.isnan(y), filled, y)

    # What the queries ask of the observed sites, given all that is latent.

    def log_density(self, stage: Stage, run: Run, values: Sequence[Array], *, complete: bool = False) -> Array:
        pairs = zip(stage.observed, values, strict=True)
        terms = (
            self.step.by_member(site, site.log_density(run, value.reshape(site.shape), complete=complete))
            for site, value in pairs
        )
        return reduce(jnp.add, (term.sum(-1) for term in terms))

    def _entrywise(self, stage: Stage, results: Sequence[Sequence[Array]]) -> tuple[Array, ...]:
        shaped = [
            [jnp.broadcast_to(part, site.shape) for part in own]
            for site, own in zip(stage.observed, results, strict=True)
        ]
        return tuple(self.side_by_side(parts, 0, stage.observed).astype(float) for parts in zip(*shaped, strict=True))

    def cdf_bounds(self, stage: Stage, run: Run, values: Sequence[Array]) -> tuple[Array, ...]:
        pairs = zip(stage.observed, values, strict=True)
        return self._entrywise(
            stage, [emissions.cdf_bounds(site.law(run), value.reshape(site.shape)) for site, value in pairs]
        )

    def moments(self, stage: Stage, run: Run, values: Sequence[Array]) -> tuple[Array, ...]:
        def of(law: Any) -> tuple[Array, Array]:
            with emissions.needing(law, "mean and variance"):
                return law.mean, law.variance

        return self._entrywise(stage, [of(site.law(run)) for site in stage.observed])

    def scores_of(self, bounds: Sequence[Array], rows: Rows) -> tuple[Array, Array]:
        """`residual_bounds`, from the bounds of the one-step CDF as [time, (member,) entry]."""
        low, high = emissions.bound_scores(bounds, self.side_by_side(self.usable(rows), 1))
        return self.as_values(low), self.as_values(high)
