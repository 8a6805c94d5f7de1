"""The proof that a step is linear and Gaussian, and the choice of the Kalman filter's state."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.marginalize.dependence import AFFINE, COPY, Tags, culprit
from seqppl.marginalize.graph import Node, Run, Var
from seqppl.marginalize.sites import Site
from seqppl.marginalize.source import NotExact
from seqppl.marginalize.step import Step


class Slot(NamedTuple):
    """Entries of a variable that are part of the state."""

    var: Var
    places: np.ndarray  # [(member,) entry], into the flattened variable
    whole: bool

    @property
    def size(self) -> int:
        return self.places.shape[-1]

    def take(self, value: Array) -> Array:
        in_order = self.whole and np.array_equal(self.places.ravel(), np.arange(self.places.size))
        return value.reshape(self.places.shape) if in_order else value.ravel()[self.places]

    def put(self, entries: Array, shape: tuple[int, ...]) -> Array:
        """A value of the variable, with zeros in its other entries."""
        source = np.full(math.prod(shape), self.places.size)
        source[self.places.ravel()] = np.arange(self.places.size)
        flat = jnp.broadcast_to(entries, self.places.shape).ravel()
        return (flat if np.array_equal(source, np.arange(self.places.size)) else jnp.append(flat, 0)[source]).reshape(
            shape
        )


class State(NamedTuple):
    """The filter's state, as the slots that it is made of."""

    slots: list[Slot]

    @property
    def size(self) -> int:
        return sum(slot.size for slot in self.slots)

    def read(self, run: Run) -> Array:
        return jnp.concatenate([slot.take(run.each([slot.var])[0]) for slot in self.slots], -1).astype(float)

    def unpacked(self, step: Step, vector: Array) -> dict[Var, Array]:
        ends = np.cumsum([slot.size for slot in self.slots])
        return {
            slot.var: slot.put(vector[..., end - slot.size : end], step.graph.shape(slot.var))
            for slot, end in zip(self.slots, ends, strict=True)
        }


class Linear(NamedTuple):
    least: State  # all that the likelihood needs
    shown: State  # what queries report, followed by the rest of `least`
    names: Mapping[str, int]  # of what queries report, with the number of entries of each
    hidden: list[np.ndarray]  # which entries of the carry are in the state
    # Whether the observed values are in the state too, so that a missing one is integrated over wherever it is read.
    holds_values: bool
    at_first: Mapping[Var, Var]  # for an opening that leads, its counterpart of each variable of the state


def _called(node: Node) -> str:
    words = dict.fromkeys(("lt", "le", "gt", "ge", "eq", "ne"), "a comparison") | {
        "convert_element_type": "a cast to integers",
        "mul": "a product of two parts of it",
        "div": "a division by it",
        "integer_pow": "a power",
        "custom_jvp_call": "a function with a derivative of its own",
    }
    return words.get(node.name, f"`{node.name}`")


def degrees_in(step: Step, sites: Sequence[Site]) -> dict[Var, Tags]:
    names = {site.name for site in sites}
    return step.settled(lambda site: np.array([COPY], np.int32) if site.name in names else None, 1, linear=True)


def require_degree(step: Step, degrees: Mapping[Var, Tags], site: Site, variables: Sequence[Var], most: int) -> None:
    """That these variables of a site are affine in the state, or with `most` of 0, do not read it."""
    degree = max((int(degrees[var].max()) for var in variables if var in degrees), default=0)
    if degree > most > 0:
        node = culprit(step.graph, degree)
        raise NotExact(node.line, f"the mean of {site.name!r} is not linear in the state, because of {_called(node)}")
    if degree > most:
        raise NotExact(site.line, f"the noise of {site.name!r} depends on the state")


def require_normal(step: Step, degrees: Mapping[Var, Tags], sites: Sequence[Site]) -> None:
    for site in sites:
        if site.normal is None:
            raise NotExact(site.line, f"the site {site.name!r} is {site.family.__name__}, which is not normal")
        require_degree(step, degrees, site, site.normal[:1], AFFINE)
        require_degree(step, degrees, site, [site.normal[1], *site.weights], 0)


def slot_of(step: Step, var: Var, entries: np.ndarray | None = None) -> Slot:
    shape = step.graph.shape(var)
    chosen = np.ones(shape, bool) if entries is None else entries
    if step.plate is None:
        return Slot(var, np.flatnonzero(chosen), bool(chosen.all()))
    owners = np.where(chosen, step.plate.owners.get(var, -1), -1).ravel()
    counts = np.bincount(owners[owners >= 0], minlength=step.plate.size)
    if np.ptp(counts):
        raise NotExact(step.body.sites[0].line, "the members of the plate have states of unlike sizes")
    index = np.argsort(owners, kind="stable")[(owners < 0).sum() :]
    return Slot(var, index.reshape(step.plate.size, -1), bool((owners >= 0).all()))


def _shown(step: Step, degrees: Mapping[Var, Tags], carried: Sequence[Var]) -> dict[str, Var]:
    """The latent sites, and what the story computes from them that is linear, and more than an earlier value."""
    shown = {site.name: site.value for site in step.body.latent}
    for name, var in step.named.items():
        degree = int(degrees[var].max()) if var in degrees else 0
        lagged = degree == COPY and var in carried
        if 0 < degree <= AFFINE and not lagged and var not in shown.values() and step.entries(var, step.latent).all():
            shown[name] = var
    return shown


def state_of(
    step: Step, degrees: Mapping[Var, Tags], noisy: Sequence[Site], read: Sequence[Var], *, holds_values: bool
) -> Linear:
    """`read` is what the observations depend on the state through."""
    hidden = [step.entries(var, noisy) for var in step.before]
    entries = {
        new: step.entries(new, noisy) | own for new, own in zip(step.body.carry, hidden, strict=True) if own.any()
    }
    if any(int(degrees[var].max()) > AFFINE for var in entries if var in degrees):
        node = culprit(step.graph, max(int(degrees[var].max()) for var in entries if var in degrees))
        raise NotExact(node.line, f"the carry is not linear in the state, because of {_called(node)}")
    slots = {var: slot_of(step, var, own) for var, own in entries.items()}
    if holds_values:
        slots |= {site.value: slot_of(step, site.value) for site in step.body.observed}
    else:
        needed = step.graph.ancestors(read, [var for var, slot in slots.items() if slot.whole])
        sources = {site.value: None for site in step.body.latent} | dict(zip(step.before, hidden, strict=True))
        slots = {
            var: slot_of(step, var, own) for var, own in sources.items() if var in needed and (own is None or own.any())
        } | slots
    shown = _shown(step, degrees, step.body.carry) or {site.name: site.value for site in step.body.observed}
    front = {var: slot_of(step, var) for var in shown.values()}
    names = {name: front[var].size for name, var in shown.items()}
    at_first = _counterparts(step, [*front, *slots]) if step.leads else {}
    every = State([*front.values(), *(slot for var, slot in slots.items() if var not in front)])
    return Linear(State(list(slots.values())) if slots else every, every, names, hidden, holds_values, at_first)


def _counterparts(step: Step, variables: Sequence[Var]) -> dict[Var, Var]:
    opening, body = step.opening, step.body
    pairs = dict(zip(body.carry, opening.carry, strict=True))
    for first, later in ((opening.latent, body.latent), (opening.observed, body.observed)):
        if [site.shape for site in first] == [site.shape for site in later]:
            pairs |= {new.value: old.value for old, new in zip(first, later, strict=True)}
    if not pairs.keys() >= set(variables):
        site = opening.observed[0]
        raise NotExact(site.line, f"{site.name!r} is observed before the loop, from states unlike those of a step")
    return pairs


def linear_of(step: Step, *, literal_gaps: bool) -> Linear:
    """`literal_gaps` is whether the step is handed something of the story's choosing in place of a missing value."""
    means = [site.normal[0] for site in step.body.observed if site.normal]
    if (step.fed_back and not literal_gaps) or step.leads:
        try:
            degrees = degrees_in(step, step.sites)
            require_normal(step, degrees, step.sites)
            kinds = [(step.graph.types[site.value], site.shape) for site in step.sites]
            if not literal_gaps and all(
                kind.shape == shape and jnp.issubdtype(kind.dtype, jnp.floating) for kind, shape in kinds
            ):
                return state_of(step, degrees, step.sites, means, holds_values=True)
        except NotExact:
            if step.leads or not step.latent:
                raise
    degrees = degrees_in(step, step.latent)
    require_normal(step, degrees, step.sites)
    if step.leads or not step.latent:
        raise NotExact(
            step.body.observed[0].line, "values that are observed before the loop must be floats, and not masked"
        )
    return state_of(step, degrees, step.latent, means, holds_values=False)
