"""From a recorded `scan` to its `Step`: what is latent, what is observed, and what is merely computed."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import numpyro.distributions as dist

from seqppl.marginalize.dependence import numbered, span, spread
from seqppl.marginalize.graph import Graph, Var
from seqppl.marginalize.plates import independent_plate
from seqppl.marginalize.recording import Loop, Recording
from seqppl.marginalize.sites import Site
from seqppl.marginalize.source import NotExact
from seqppl.marginalize.step import Alias, Stage, Step

_VIEWS = {"broadcast_in_dim", "convert_element_type", "copy", "dynamic_slice", "reshape", "slice", "split", "squeeze"}
_VIEWS |= {"mark", "transpose", "unstack"}


def frontier(graph: Graph, results: Iterable[Var], inside: Collection[Var], cut: Collection[Var]) -> list[Var]:
    """What the results are computed from, just outside a region of the graph."""
    outside = {var for var in range(len(graph.types)) if var not in inside}
    return sorted(graph.ancestors(results, {*cut, *outside}) & outside - graph.literals.keys())


@dataclass(frozen=True, eq=False)
class Reading:
    recording: Recording
    loop: Loop
    own: frozenset[Var] = frozenset()  # what differs between the sequences of a panel, and so is no constant

    @property
    def graph(self) -> Graph:
        return self.recording.graph

    @cached_property
    def carry(self) -> list[tuple[Var, Var, Var]]:
        """Each part as it is at first, before a step and after it. One that is only handed on is a constant."""
        parts = zip(self.loop.first, self.loop.before, self.loop.after, strict=True)
        return [part for part in parts if part[1] != part[2]]

    def reached(self, sources: Iterable[Var], cut: Collection[Var] = ()) -> set[Var]:
        """What depends on the sources within the loop, at the same step or a later one."""
        cut = {*cut, *self.loop.results, *(before for _, before, _ in self.carry)}
        found = self.graph.descendants(sources, cut)
        while more := [
            old for first, old, new in self.carry if old not in found and not found.isdisjoint((first, new))
        ]:
            found = self.graph.descendants([*found, *more], cut)
        return found

    def needed(self, results: Iterable[Var], cut: Collection[Var] = ()) -> set[Var]:
        """What the results depend on, at the same step or an earlier one."""
        cut = {*cut, *(before for _, before, _ in self.carry)}
        found = self.graph.ancestors(results, cut)
        while more := [new for _, old, new in self.carry if old in found and new not in found]:
            found |= self.graph.ancestors(more, cut)
        return found

    @cached_property
    def moving(self) -> set[Var]:
        """All that may change from step to step."""
        values = (site.value for site in self.loop.sites)
        return self.reached([*self.loop.inputs, *values, *(before for _, before, _ in self.carry)])

    @cached_property
    def latent(self) -> set[Var]:
        """All that depends on the step's latent sites."""
        return self.reached(site.value for site in self.loop.sites if not site.observed)

    def later_use(self, results: Iterable[Var]) -> NotExact | None:
        """If the density of the rest of the model depends on these results of the loop, where it does."""
        reached = self.graph.descendants(results)
        for site in self.recording.sites[self.loop.place :]:
            if not reached.isdisjoint([*site.reads, site.seen]):
                return NotExact(site.line, f"the site {site.name!r} uses what the scan returned")
        for loop in self.recording.loops:
            read = [*loop.first, *loop.series, *loop.after, *loop.outputs, *(v for s in loop.sites for v in s.reads)]
            if loop.number > self.loop.number and not reached.isdisjoint(read):
                return NotExact(loop.line, "a second scan uses what the first returned")
        return None

    def results_within(self, region: Collection[Var]) -> list[Var]:
        made = [*self.loop.after, *self.loop.outputs]
        return [result for result, var in zip(self.loop.results, made, strict=True) if var in region]

    def require_readable(self) -> None:
        if error := self.loop.unreadable or self.later_use(self.results_within(self.latent)):
            raise error
        for site in self.loop.sites:
            if site.seen in self.latent:
                raise NotExact(site.line, f"what the site {site.name!r} observes depends on a latent value")
            if not site.observed and self.graph.shape(site.value) != site.shape:
                raise NotExact(site.line, f"the mask or scale of {site.name!r} has more entries than the site")

    # The sites before the loop that belong to the path.

    def opening(self, allowed: Collection[str]) -> list[Site]:
        """Those of the allowed sites that serve only to start the latent carry, and what is observed of them."""
        graph, outer = self.graph, self.recording.sites
        firsts = {first for first, before, _ in self.carry if before in self.latent}
        cut = [before for _, before, _ in self.carry]
        reach = {site.name: graph.descendants([site.value], cut) for site in outer if site.name in allowed}
        elsewhere = {first for first, before, _ in self.carry if before not in self.latent}
        for loop in self.recording.loops:
            elsewhere |= {*loop.series, *loop.after, *loop.outputs, *(var for s in loop.sites for var in s.reads)}
            elsewhere |= set(loop.first if loop is not self.loop else ())
        chosen = [
            site
            for site in outer[: self.loop.place]
            if site.name in reach
            and not site.observed
            and site.mask is None
            and site.family is not dist.ImproperUniform
            if reach[site.name] & firsts and not reach[site.name] & elsewhere
        ]

        def readers(site: Site) -> list[Site]:
            return [other for other in outer if other is not site and reach[site.name] & {*other.reads, other.seen}]

        def belongs(site: Site) -> bool:
            return site in chosen or (site.observed and site in outer[: self.loop.place])

        while strays := [site for site in chosen if not all(map(belongs, readers(site)))]:
            chosen.remove(strays[0])
        kept = {other.name for site in chosen for other in (site, *readers(site))}
        return [site for site in outer if site.name in kept]

    # The observed values.

    def _aliases(self, sites: Sequence[Site], region: Collection[Var] | None) -> list[Alias]:
        """The variables of the region that hold only observed values, and that no earlier law reads."""
        graph, observed = self.graph, [site for site in sites if site.observed]
        ends = np.cumsum([site.size for site in observed], dtype=int)
        whole = {site.name: np.arange(end - site.size, end) for site, end in zip(observed, ends, strict=True)}
        observed = [site for site in observed if np.prod(graph.shape(site.value)) == site.size]
        aliases = [Alias(site.value, site.name, whole[site.name].reshape(graph.shape(site.value))) for site in observed]
        sources: dict[Var, list[Site]] = {}
        for site in observed if region is not None else ():
            var = site.value
            while (node := graph.makers.get(var)) and node.name in _VIEWS and node.inputs[0] in (region or ()):
                if (
                    var in self.loop.inputs
                    or var in self.loop.before
                    or not graph.literals.keys() >= set(node.inputs[1:])
                ):
                    break
                sources.setdefault(var := node.inputs[0], []).append(site)
        for var, takers in sorted(sources.items(), reverse=True):
            index = np.full(graph.shape(var), -1)
            tags = spread(graph, {var: numbered(np.arange(index.size).reshape(index.shape))}, 2)
            for site in takers:
                index.flat[span(tags[site.value])[1].ravel()] = whole[site.name]
            earlier = sites[: sites.index(takers[-1]) + 1]
            read = graph.ancestors((v for site in earlier for v in site.reads), [alias.var for alias in aliases])
            if (index >= 0).all() and var not in read and var not in self.loop.before:
                aliases.append(Alias(var, takers[-1].name, index))
        return aliases

    def step(self, opening: Sequence[Site] = (), *, plated: bool = True) -> tuple[Step, list[Var]]:
        """The step, and the variables that its `masks` stand for."""
        graph, loop = self.graph, self.loop
        hidden = self.reached(site.value for site in (*loop.sites, *opening) if not site.observed)
        masks: dict[Var, Var] = {}

        def unmasked(site: Site) -> Site:
            """A masked observation is a missing one. A latent site's mask is kept apart, as it may be overruled."""
            if site.mask is None or site.mask in hidden:
                return site
            if site.observed:
                return replace(site, mask=None)
            masks[var := graph.variable(graph.types[site.mask].update(shape=site.cells))] = site.mask
            return replace(site, mask=var)

        sites, opening = list(map(unmasked, loop.sites)), list(map(unmasked, opening))
        body = Stage(sites, self._aliases(sites, self.moving), [], [])
        start = Stage(opening, self._aliases(opening, None), [], [])
        # In the step, what the opening observes may be read as a constant.
        inside = self.reached([*body.sources, *(site.value for site in start.latent)])
        reads = [var for site in sites for var in site.reads]
        needed = self.needed(reads, body.sources)
        named = {name: var for name, var in zip(loop.derived_names, loop.derived, strict=True) if var in self.latent}
        named = {
            name: var for name, var in named.items() if self.needed([var], body.sources) & set(loop.before) <= needed
        }
        first, before, after = ([part[k] for part in self.carry if part[1] in needed & inside] for k in range(3))
        names = dict(zip(loop.before, loop.carry_names, strict=True))
        parts = {names[old]: new for old, new in zip(before, after, strict=True) if new in self.latent}
        named |= {name: var for name, var in parts.items() if name not in {*named, *(site.name for site in sites)}}

        # Indices that are written in the program stay in the step, where the proofs can see them.
        inside |= graph.written
        cut, results = {*body.sources, *before}, [*reads, *after, *named.values()]
        outside = [var for var in frontier(graph, results, inside, cut) if var not in masks]
        opened = graph.descendants(start.sources, [*before, *loop.inputs]) - self.moving
        starting = [*first, *(var for site in opening for var in site.reads)]
        kept = (graph.ancestors(results, cut) & inside - cut) | (graph.ancestors(starting, start.sources) & opened)
        step = Step(
            graph.part(kept - start.sources),
            [var for var in outside if var not in self.moving | self.own],
            start._replace(carry=first, inputs=frontier(graph, starting, opened, start.sources)),
            body._replace(carry=after, inputs=[var for var in outside if var in self.moving | self.own]),
            before,
            list(masks),
            named,
        )
        plate = independent_plate(step) if plated else None
        return (step if plate is None else replace(step, plate=plate)), list(masks.values())
