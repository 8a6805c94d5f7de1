"""A story's step: a graph from the carry and the sites' values to their laws and the next carry."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.marginalize.dependence import Tags, joined, spread
from seqppl.marginalize.graph import Graph, Run, Var
from seqppl.marginalize.sites import Site

# A value from further back than this counts as remembered for ever.
FOR_EVER = 13


class Alias(NamedTuple):
    """A variable that holds observed values, as the step's input does before it is passed as `obs`."""

    var: Var
    last: str  # the last site that it takes any entry from
    places: np.ndarray  # of each entry, among those of the stage's observed sites laid end to end


class Stage(NamedTuple):
    """The sites of the step, or those before the loop that make the first carry."""

    sites: list[Site]
    aliases: list[Alias]
    carry: list[Var]  # that it hands on
    inputs: list[Var]  # what it reads that is no constant and owes nothing to any site

    @property
    def latent(self) -> list[Site]:
        return [site for site in self.sites if not site.observed]

    @property
    def observed(self) -> list[Site]:
        return [site for site in self.sites if site.observed]

    @property
    def sources(self) -> set[Var]:
        return {site.value for site in self.latent} | {alias.var for alias in self.aliases}

    def give(self, run: Run, site: Site, values: Mapping[str, Array]) -> None:
        """Set what holds the value of this site. `values` has it, and those of the observed sites before it."""
        if not site.observed:
            run[site.value] = values[site.name]
            for alias in (alias for alias in self.aliases if alias.last == site.name):
                run[alias.var] = values[site.name].ravel()[alias.places]
            return
        earlier = [values[other.name] for other in self.observed[: self.observed.index(site) + 1]]
        for alias in (alias for alias in self.aliases if alias.last == site.name):
            first = sum(value.size for value in earlier[:-1])
            whole = np.array_equal(alias.places.ravel(), first + np.arange(site.size))
            source = earlier[-1] if whole else jnp.concatenate([value.ravel() for value in earlier])[alias.places]
            run[alias.var] = source.reshape(alias.places.shape)

    def unfold(self, run: Run, choose: Callable[[Site], Array]) -> dict[str, Array]:
        """Go through the sites in order, giving each the value that is chosen for it."""
        values: dict[str, Array] = {}
        for site in self.sites:
            values[site.name] = choose(site)
            self.give(run, site, values)
        return values

    def seeds(self, tags_of: Callable[[Site], Tags | None], channels: int) -> dict[Var, Tags | None]:
        """Tags for the stage's sources, from those of each site's value."""
        seeds = {site.value: tags_of(site) for site in self.latent}
        # A visible chain's aliases hold its symbol, which is taken as latent.
        holders = [site for site in self.latent if any(alias.last == site.name for alias in self.aliases)]
        each = ((site, tags_of(site)) for site in holders or self.observed)
        rows = [np.broadcast_to(0 if own is None else own, (*site.shape, channels)) for site, own in each]
        flat = np.concatenate([np.zeros((0, channels)), *(row.reshape(-1, channels) for row in rows)]).astype(np.int32)
        return seeds | {alias.var: flat[alias.places] if flat[alias.places].any() else None for alias in self.aliases}


class Plate(NamedTuple):
    """A plate whose members are proved to be independent sequences."""

    size: int
    axes: Mapping[str, int]  # in each site's value
    owners: Mapping[Var, np.ndarray]  # the member that each entry of a variable depends on, or -1


@dataclass(frozen=True, eq=False)
class Step:
    """Only the parts of the carry that hold something of a site's value, and matter to some law, are here.

    Any other part, such as a counter, has been worked out beforehand and is among the inputs.
    """

    graph: Graph
    constants: list[Var]
    opening: Stage
    body: Stage
    before: list[Var]  # the carry as the body receives it
    masks: list[Var]  # of the latent sites, where they do not depend on any site
    named: Mapping[str, Var]  # the deterministic sites and the parts of the carry that depend on latent sites
    plate: Plate | None = None
    written: "Step | None" = None  # the step as the story has it, if this one differs

    @property
    def leads(self) -> bool:
        """Whether the opening observes a value, and so takes up the first row of each sequence."""
        return bool(self.opening.observed)

    def settled(
        self,
        tags_of: Callable[[Site], Tags | None],
        channels: int,
        carried: Callable[[Tags], Tags] = lambda tags: tags,
        **options: Any,
    ) -> dict[Var, Tags]:
        """The tags of every variable after any number of steps. `carried` acts on them between two steps."""
        seeds = self.opening.seeds(tags_of, channels) | self.body.seeds(tags_of, channels)
        carry: list[Any] = [None] * len(self.before)
        while True:
            tags = spread(self.graph, seeds | dict(zip(self.before, carry, strict=True)), channels, **options)
            handed = [joined(*map(tags.get, pair)) for pair in zip(self.opening.carry, self.body.carry, strict=True)]
            later = [joined(old, None if new is None else carried(new)) for old, new in zip(carry, handed, strict=True)]
            if all(map(np.array_equal, carry, later)):
                return tags
            carry = later

    @cached_property
    def sites(self) -> list[Site]:
        return self.body.sites + self.opening.sites

    @cached_property
    def _ages(self) -> dict[Var, Tags]:
        """A channel for each site, with 1 more than the age in steps of the oldest value of it that is read."""

        def own_channel(site: Site) -> Tags:
            return np.array([other is site for other in self.sites], np.int32)

        def older(tags: Tags) -> Tags:
            return np.minimum(tags + (tags > 0), FOR_EVER + 1)

        return self.settled(own_channel, len(self.sites), older)

    def lags(self, variables: Sequence[Var]) -> dict[str, int]:
        """The sites that these variables read, with how many steps back they reach at most."""
        ages = joined(*(self._ages[var].reshape(-1, len(self.sites)).max(0) for var in variables if var in self._ages))
        return (
            {} if ages is None else {site.name: int(age) - 1 for site, age in zip(self.sites, ages, strict=True) if age}
        )

    def entries(self, var: Var, sites: Sequence[Site]) -> np.ndarray:
        """Which entries of the variable depend on any of these sites."""
        names = {site.name for site in sites}
        channels = [k for k, site in enumerate(self.sites) if site.name in names]
        return self._ages[var][..., channels].any(-1) if var in self._ages else np.zeros(self.graph.shape(var), bool)

    @cached_property
    def latent(self) -> list[Site]:
        return self.body.latent + self.opening.latent

    @cached_property
    def hidden(self) -> list[np.ndarray]:
        """Which entries of each part of the carry depend on latent sites. The rest follow from the data."""
        return [self.entries(var, self.latent) for var in self.before]

    @cached_property
    def fed_back(self) -> list[Site]:
        """The observed sites whose values some law of the step reads."""
        read = self.lags([var for site in self.body.sites for var in site.reads])
        return [site for site in self.body.observed if site.name in read]

    @cached_property
    def read_at_once(self) -> list[Site]:
        """The observed sites whose values are read by a later site of the same step."""
        needed = self.graph.ancestors(var for site in self.body.sites for var in site.reads)
        if not any(alias.var in needed for alias in self.body.aliases):
            return []
        return self.fed_back

    @cached_property
    def tests_for_gaps(self) -> bool:
        """Whether the step asks if an observed value is NaN, and so has its own rule for gaps."""
        tests = (
            node for node in self.graph.nodes if node.name in ("ne", "eq", "is_finite") and len(set(node.inputs)) == 1
        )
        return any(self.entries(node.inputs[0], self.fed_back).any() for node in tests)

    def reads_inputs(self, variables: Sequence[Var]) -> bool:
        """Whether any of these depends on something that changes from step to step, other than the sites."""
        found = self.graph.ancestors(variables)
        while more := [
            new for old, new in zip(self.before, self.body.carry, strict=True) if old in found and new not in found
        ]:
            found |= self.graph.ancestors(more)
        return not found.isdisjoint(self.body.inputs)

    # The members of the plate.

    @property
    def members(self) -> tuple[int, ...]:
        return () if self.plate is None else (self.plate.size,)

    def own_shape(self, site: Site) -> tuple[int, ...]:
        """Of one member's part of a site's value."""
        return tuple(
            size for axis, size in enumerate(site.shape) if not self.plate or axis != self.plate.axes[site.name]
        )

    def by_member(self, site: Site, value: Array, leading: int = 0) -> Array:
        """[*leading, (member,) entry] from [*leading, *shape] or [*leading, *cells]."""
        if self.plate is not None:
            value = jnp.moveaxis(value, leading + self.plate.axes[site.name], leading)
        return value.reshape(*value.shape[: leading + len(self.members)], -1)

    def as_value(self, site: Site, entries: Array, leading: int = 0) -> Array:
        """The inverse of `by_member`. Entries without an axis of members are those of each."""
        front = (*entries.shape[:leading], *self.members)
        value = jnp.broadcast_to(entries, (*front, entries.shape[-1])).reshape(*front, *self.own_shape(site))
        return value if self.plate is None else jnp.moveaxis(value, leading, leading + self.plate.axes[site.name])

    def of_owner(self, var: Var, flags: Array) -> Array:
        """For each entry of a variable, the flag of the member that it belongs to."""
        if self.plate is None:
            return flags
        return flags[self.plate.owners[var]] if var in self.plate.owners else flags.any()
