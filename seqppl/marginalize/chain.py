"""The Markov chain in a step whose latent sites are all discrete."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from jax import Array

from seqppl.marginalize.sites import Site
from seqppl.marginalize.source import NotExact, TooManyStates
from seqppl.marginalize.step import FOR_EVER, Step

# The most entries in one step's table of moves, as in a chain of 2,048 states; and in those of all steps together.
MAX_MOVES = 2**22
MAX_TABLE = 2**29


class Joint(NamedTuple):
    """Several discrete sites as one. Its values number theirs, with the first site's as the leading digit."""

    step: Step
    sites: Sequence[Site]

    def cells(self, site: Site) -> int:
        return math.prod(self.step.own_shape(site))

    @property
    def size(self) -> int:
        return math.prod(len(site.choices or ()) ** self.cells(site) for site in self.sites)

    def digits(self, index: Array) -> dict[str, list[Array]]:
        digits, place = {}, self.size
        for site in self.sites:
            base = len(site.choices or ())
            digits[site.name] = [index // (place := place // base) % base for _ in range(self.cells(site))]
        return digits


class Chain(NamedTuple):
    """The kernels' state is a window of the last few values of `moves`, numbered with the latest as the last digit.

    Before a sequence is that long, the window holds the value of the `opening` in its place, over `opening_digits`.
    """

    moves: Joint  # the sites that later steps depend on
    local: Joint  # the others, which are summed within the step
    opening: Joint
    order: int  # how far back the moves read
    reach: int  # how far back the observations and the local sites read
    opening_digits: int
    window: int
    plain_start: bool  # whether the move into the second row is like any other
    free_start: bool  # whether the first carry is that of any one state, with equal chance, in place of the story's own

    @property
    def openings(self) -> int:
        return (self.moves if self.free_start else self.opening).size

    @property
    def states(self) -> int:
        return self.moves.size**self.window

    @property
    def names(self) -> dict[str, int]:
        """Each single chain, with its number of states."""
        cells = {site.name: self.moves.cells(site) for site in self.moves.sites}
        return {
            f"{site.name}[{k}]" if cells[site.name] > 1 else site.name: len(site.choices or ())
            for site in self.moves.sites
            for k in range(cells[site.name])
        }


def _reach(step: Step, sites: Sequence[Site]) -> int:
    names, furthest = {site.name: site for site in step.latent}, 0
    for site in sites:
        for name, lag in step.lags(site.reads).items():
            if name in names and lag >= FOR_EVER:
                raise NotExact(
                    site.line,
                    f"the law of {site.name!r} reads a carry that accumulates all the past values of {name!r}, or more "
                    f"than {FOR_EVER - 1} of them. Make what is remembered a discrete site of its own",
                )
            furthest = max(furthest, lag * (name in names))
    return furthest


def _moving_sites(step: Step) -> list[Site]:
    carried = set(step.lags(step.body.carry))
    for site in reversed(step.body.latent):
        carried |= set(step.lags(site.reads)) if site.name in carried else set()
    return [site for site in step.body.latent if site.name in carried] or step.body.latent


def _require_alike(step: Step, moves: Joint) -> None:
    """An opening that observes a value takes the place of a step, so it must have the step's form."""
    first = [(site.size, site.choices) for site in step.opening.latent]
    if first != [(site.size, site.choices) for site in moves.sites]:
        site = step.opening.observed[0]
        raise NotExact(site.line, f"{site.name!r} is observed before the loop, from states unlike those of a step")


def chain_of(step: Step, length: int, *, free_start: bool = False) -> Chain:
    for site in step.latent:
        if site.choices is None:
            kind = "has no fixed, finite set of values" if site.discrete else "is continuous beside discrete sites"
            raise NotExact(site.line, f"the latent site {site.name!r} {kind}")
    moves = Joint(step, _moving_sites(step))
    local = Joint(step, [site for site in step.body.latent if site not in moves.sites])
    opening = Joint(step, step.opening.latent)
    order, reach = _reach(step, moves.sites), _reach(step, [*local.sites, *step.body.observed])
    plain, digits, openings = order <= 1, 0, (moves if free_start else opening).size
    if step.leads:
        _require_alike(step, moves)
        same = {new.value: old.value for new, old in zip(moves.sites, opening.sites, strict=True)}
        pairs = zip(step.opening.carry, step.body.carry, step.hidden, strict=True)
        plain, digits = plain and all(same.get(new) == old for old, new, hidden in pairs if hidden.any()), 1
    elif openings > 1 and (order > 1 or reach or step.read_at_once):
        digits = math.ceil(math.log(openings, max(moves.size, 2)) - 1e-9)
    window = max(order, reach + 1, order - 1 + digits, reach + digits, 1 + digits * (not step.leads))
    chain = Chain(moves, local, opening, order, reach, digits, window, plain, free_start)
    _require_small(step, chain, length)
    return chain


def _require_small(step: Step, chain: Chain, length: int) -> None:
    moves, each = chain.states * chain.moves.size, chain.states * chain.local.size
    varies = step.masks or not chain.plain_start or step.reads_inputs([v for s in chain.moves.sites for v in s.reads])
    table = length * math.prod(step.members) * max(each, moves if varies else 0)
    if max(moves, each, chain.openings * chain.moves.size) > MAX_MOVES or table > MAX_TABLE:
        site = max(step.latent, key=lambda site: len(site.choices or ()) ** min(site.size, 64))
        count = f"{each:,}" if each < 10**12 else f"about 1e{math.log10(each):.0f}"
        raise TooManyStates(
            site.line,
            f"{site.name!r} and the other discrete sites have {count} joint states. The limit is {MAX_MOVES:,} moves "
            f"at a step, which is {math.isqrt(MAX_MOVES):,} states, and {MAX_TABLE:,} over all steps. Use fewer "
            "states, or put independent sequences under one plate that holds every site of the step",
        )
