"""Which algorithm a story's step allows."""

import math
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from seqppl.marginalize.chain import chain_of
from seqppl.marginalize.counts import CountStory, counted
from seqppl.marginalize.direct import DirectStory
from seqppl.marginalize.discrete import DiscreteStory
from seqppl.marginalize.gaussian import GaussianStory
from seqppl.marginalize.graph import Var
from seqppl.marginalize.law import Story
from seqppl.marginalize.layout import Layout, Parts
from seqppl.marginalize.linear import linear_of
from seqppl.marginalize.particles import ParticleStory, Simulated, shown_by
from seqppl.marginalize.reading import Reading
from seqppl.marginalize.sites import Site
from seqppl.marginalize.source import NotExact
from seqppl.marginalize.step import Step
from seqppl.marginalize.structure import Structure
from seqppl.marginalize.visible import VisibleChain, revealed

FORWARD, KALMAN, LAPLACE = "forward algorithm", "Kalman filter", "Laplace approximation"
DIRECT, PARTICLES = "direct evaluation", "particle filter"


class Found(NamedTuple):
    """A step, with the class of its distribution and the `plan` that this class works from."""

    reading: Reading
    step: Step
    masks: list[Var]  # the variables of the recording that the step's own `masks` stand for
    kind: type[Story]
    plan: Any
    structure: Structure

    def law(self, parts: Parts, layout: Layout) -> Story:
        return self.kind(self.step, self.plan, parts, layout, self.structure)


def literal_sites(reading: Reading, step: Step) -> list[Site]:
    """The observed sites for which the story itself says what the step is handed in a gap."""
    read = {site.name for site in step.fed_back}
    masked = {site.name for site in step.body.observed if site.mask is None}
    return [
        s
        for s in reading.loop.sites
        if s.name in read and (step.tests_for_gaps or (s.mask is not None and s.name in masked))
    ]


def _found(
    reading: Reading, read: tuple[Step, list[Var]], kind: type[Story], plan: Any, algorithm: str, states: dict[str, int]
) -> Found:
    discrete = algorithm == FORWARD or (algorithm == PARTICLES and plan.chain is not None)
    return Found(reading, *read, kind, plan, Structure.of(read[0], algorithm, states, discrete=discrete))


def _opening(reading: Reading, allowed: Collection[str], suits: Any) -> list[Site]:
    """The sites before the loop that are part of the path, if what they observe is like what a step does."""
    sites = reading.opening([site.name for site in reading.recording.sites if site.name in allowed and suits(site)])
    first, later = ([site.size for site in own if site.observed] for own in (sites, reading.loop.sites))
    if first and first != later:
        if any(site.discrete for site in sites if not site.observed):
            site = next(site for site in sites if site.observed)
            raise NotExact(site.line, f"{site.name!r} is observed before the loop, and is unlike what a step observes")
        return []
    return sites


def _gaussian(reading: Reading, read: tuple[Step, list[Var]]) -> Found:
    plan = linear_of(read[0], literal_gaps=bool(literal_sites(reading, read[0])))
    return _found(reading, read, GaussianStory, plan, KALMAN, dict(plan.names))


def exact(reading: Reading, allowed: Collection[str], *, plated: bool = True, free_start: bool = False) -> Found:
    """`allowed` names the sites before the loop that may be summed or integrated out with the path."""
    reading.require_readable()
    latent = [site for site in reading.loop.sites if not site.observed]
    if not latent:
        read = reading.step(plated=plated)
        with suppress(NotExact):
            if not literal_sites(reading, read[0]) and (step := revealed(read[0])):
                chain = chain_of(step, reading.loop.length)
                return _found(reading, read, VisibleChain, chain, FORWARD, chain.names)._replace(step=step)
            if read[0].fed_back:
                return _gaussian(reading, read)
        return _found(reading, read, DirectStory, None, DIRECT, {})
    if any(site.discrete for site in latent):
        read = reading.step(_opening(reading, allowed, lambda site: site.discrete), plated=plated)
        chain = chain_of(read[0], reading.loop.length, free_start=free_start)
        return _found(reading, read, DiscreteStory, chain, FORWARD, chain.names)
    if opening := _opening(reading, allowed, lambda site: site.normal is not None):
        # If the first carry is not linear in them, they stay parameters.
        with suppress(NotExact):
            return _gaussian(reading, reading.step(opening, plated=plated))
    return _gaussian(reading, reading.step(plated=plated))


def for_counts(reading: Reading, allowed: Collection[str], *, plated: bool = True) -> Found | None:
    if any(site.normal is None for site in reading.loop.sites if not site.observed):
        return None
    for opening in (_opening(reading, allowed, lambda site: site.normal is not None), []):
        read = reading.step(opening, plated=plated)
        if plan := counted(read[0]):
            return _found(reading, read, CountStory, plan, LAPLACE, dict(plan[0].names))
    return None


def by_particles(reading: Reading, allowed: Collection[str]) -> Found:
    opening = _opening(reading, allowed, lambda _: True)
    first, later = ([site.shape for site in own if not site.observed] for own in (opening, reading.loop.sites))
    read = reading.step([] if any(site.observed for site in opening) and first != later else opening, plated=False)
    step, chain = read[0], None
    with suppress(NotExact):
        chain = chain_of(step, 1) if step.body.latent else None
    shown = shown_by(step)
    states = chain.names if chain else {name: math.prod(step.graph.shape(var)) for name, var in shown.items()}
    return _found(reading, read, ParticleStory, Simulated(shown, chain), PARTICLES, states)


def because(found: Found, reason: str | None) -> Found:
    return found._replace(structure=replace(found.structure, reason=reason))
