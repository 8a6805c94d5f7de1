"""A proof that the members of a plate in the step are independent sequences, which NumPyro takes on trust."""

from collections.abc import Mapping

import numpy as np

from seqppl.marginalize.dependence import Tags, numbered, span
from seqppl.marginalize.graph import Var
from seqppl.marginalize.sites import Site
from seqppl.marginalize.step import Plate, Step


def _members(site: Site, axis: int) -> np.ndarray:
    return np.broadcast_to(np.arange(site.shape[axis]).reshape(-1, *[1] * (len(site.shape) - axis - 1)), site.shape)


def _reads_own_member(site: Site, axis: int, tags: Mapping[Var, Tags]) -> bool:
    def aligned(var: Var, rank: int) -> bool:
        low, high = span(tags[var])
        own = np.arange(site.shape[axis]).reshape(-1, *[1] * (len(site.cells) - axis - 1 + rank))
        fits = low.ndim >= own.ndim and low.shape[-own.ndim] == len(own)
        return fits and bool(((high < 0) | ((low == own) & (high == own))).all())

    ranks = [*zip(site.parameters, site.ranks, strict=True), *((var, 0) for var in site.weights)]
    return all(
        any(aligned(var, k) for k in (range(3) if rank is None else [rank])) for var, rank in ranks if var in tags
    )


def _proved(step: Step, name: str) -> Plate | None:
    axes = {site.name: dict(site.plates)[name] for site in step.body.sites}
    size = step.body.sites[0].shape[axes[step.body.sites[0].name]]
    for site in step.opening.sites:
        if size not in site.cells:
            return None
        axes[site.name] = dict(site.plates).get(name, site.cells.index(size))
    if any(site.shape[axes[site.name]] != size for site in step.sites):
        return None
    tags = step.settled(lambda site: numbered(_members(site, axes[site.name])), 2)
    spans = {var: span(tags[var]) for var in (*step.before, *step.body.carry, *step.named.values()) if var in tags}
    spans |= {site.value: span(tags[site.value]) for site in step.latent}
    if any(((high >= 0) & (low != high)).any() for low, high in spans.values()):
        return None
    if not all(_reads_own_member(site, axes[site.name], tags) for site in step.sites):
        return None
    return Plate(size, axes, {var: high for var, (_, high) in spans.items()})


def independent_plate(step: Step) -> Plate | None:
    """The largest plate that holds every site of the step, if nothing of one member reaches the law of another."""
    first = step.body.sites[0]
    shared = [name for name, _ in first.plates if all(name in dict(site.plates) for site in step.body.sites)]
    shared.sort(key=lambda name: -first.shape[dict(first.plates)[name]])
    return next(filter(None, (_proved(step, name) for name in shared)), None)
