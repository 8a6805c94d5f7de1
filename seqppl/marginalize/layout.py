"""What the distribution of a story declares, and how its value holds those of the observed sites."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from seqppl.distributions.base import SequenceDistribution
from seqppl.marginalize.sites import Factor, Site
from seqppl.marginalize.step import Step
from seqppl.marginalize.structure import Structure


class Parts(NamedTuple):
    """The arrays that a `Step` reads. Those with time first have a row for each row of the values."""

    constants: list[Array]
    opening: list[Array]  # with an axis of sequences first, if each has its own
    inputs: list[Array]
    masks: list[Array]
    # By site: what the step is handed where the value is masked, or the story has its own rule for gaps; else infinity.
    fills: dict[str, Array]


class Layout(NamedTuple):
    length: int
    given: int = 0  # how many rows at the start of each sequence the story only reads
    own_openings: bool = False  # whether each sequence has its own inputs to the opening
    panel: bool = False  # whether the rows may be several sequences end to end
    positional: bool = False  # whether the inputs of a row may depend on more than its own data
    reverse: bool = False


class StoryLayout(SequenceDistribution):
    """The law of what a story's step observes. The values of several sites lie side by side, and a plate is the batch.

    Attributes:
        structure: what was found in the story.
    """

    pytree_data_fields: tuple[str, ...] = ("parts",)
    pytree_aux_fields: tuple[str, ...] = ("step", "plan", "layout", "structure", "_refusals", "_entries", "feeds_back")
    step: Step
    parts: Parts

    def __init__(self, step: Step, plan: Any, parts: Parts, layout: Layout, structure: Structure) -> None:
        self.step, self.plan, self.parts, self.layout, self.structure = step, plan, parts, layout, structure
        shapes = [step.own_shape(site) for site in step.body.observed]
        whole = all(site.discrete for site in step.body.observed)
        self._entries = shapes[0] if len(shapes) == 1 else (sum(map(math.prod, shapes)),), whole
        self.feeds_back = self._needs_every_value()
        self._refusals = tuple(self._lacking().items())
        super().__init__({}, length=layout.length, batch_shape=step.members, validate_args=False)
        by_row = parts.inputs or (layout.panel and (parts.masks or parts.fills))
        self.varying = frozenset(["inputs"] if by_row else [])

    # What it declares.

    def _needs_every_value(self) -> bool:
        """Whether a missing value leaves the later ones without a density."""
        return bool(self.step.fed_back)

    def _lacking(self) -> dict[str, str]:
        """The queries that this story cannot have, each with the reason."""
        lacking, names = {}, " and ".join(repr(site.name) for site in self.step.fed_back)
        if self.feeds_back:
            lacking = dict.fromkeys(
                ("leave_one_out", "sample_left_out", "fitted_moments", "fitted_probs", "fresh", "emission"),
                f"The story's laws read earlier values of {names}, which this query would have to integrate over. "
                "To compare models, use seqppl.compare(fits, data=...) or seqppl.backtest.",
            )
        if self.layout.positional or self.layout.reverse:
            reason = "An online filter needs a story whose inputs are the data and covariates of the same row."
            lacking |= dict.fromkeys(("last_state", "advance"), reason)
        return lacking

    @property
    def refusals(self) -> Mapping[str, str]:  # type: ignore[override]
        return dict(self._refusals)

    def provides(self, query: str) -> bool:
        return query not in self.refusals and super().provides(query)

    @property
    def conditioned_on(self) -> int:
        return self.layout.given

    @property
    def generative(self) -> bool:
        """Whether its sites can all be drawn, as a `factor` cannot."""
        return all(site.family != Factor.__name__ for site in self.structure.sites)

    def value_shape(self) -> tuple[int, ...]:
        return self._entries[0]

    def value_support(self) -> constraints.Constraint:
        return constraints.integer_greater_than(-math.inf) if self._entries[1] else constraints.real

    def arrays(self) -> list[Array]:
        return [] if self.parts is None else [*self.parts.constants, *self.parts.inputs]

    def outline(self) -> Self:
        """A copy without the step, which holds the user's code."""
        other = copy.copy(self)
        other.step = other.plan = other.parts = None  # type: ignore[assignment]
        return other

    def laid_out(self, length: int, starts: Any = None, **promises: bool) -> Self:
        other = super().laid_out(length, starts, **promises)
        if length != self.length and self.parts is not None:

            def resized(part: Array, fill: Any) -> Array:
                kept = part if length > self.length else part[:0]
                return jnp.concatenate([kept, jnp.full((length - len(kept), *part.shape[1:]), fill, part.dtype)])

            other.parts = self.parts._replace(
                masks=[resized(mask, True) for mask in self.parts.masks],
                fills={name: resized(fill, jnp.inf) for name, fill in self.parts.fills.items()},
            )
        return other

    # Between the value of the distribution and those of the sites.

    def split(self, y: Array) -> list[Array]:
        step = self.step
        table = jnp.moveaxis(y.reshape(*step.members, self.length, -1), -2, 0)
        ends = np.cumsum([site.size // math.prod(step.members) for site in step.body.observed])
        columns = jnp.split(table, ends[:-1], -1)
        return [step.as_value(site, own, 1) for site, own in zip(step.body.observed, columns, strict=True)]

    def side_by_side(self, values: Sequence[Array], leading: int = 0, sites: Sequence[Site] | None = None) -> Array:
        """[*leading, (member,) entry], from an array for each observed site."""
        pairs = zip(self.step.body.observed if sites is None else sites, values, strict=True)
        return jnp.concatenate([self.step.by_member(site, value, leading) for site, value in pairs], -1)

    def as_values(self, table: Array) -> Array:
        """From [time, (member,) entry]."""
        return jnp.moveaxis(table, 0, -2).reshape(*self.step.members, *self.event_shape)

    def members_first(self, table: Array) -> Array:
        """From [time, (member,) ...]."""
        return jnp.moveaxis(table, 0, len(self.step.members))

    def for_each_member(self, function: Callable[..., Any], *arrays: Any, key: Array | None = None) -> Any:
        """`function(*arrays, [key])`, where the arrays have the members, if there are any, on their first axis."""
        keys = [] if key is None else [jax.random.split(key, self.step.members) if self.step.members else key]
        return (jax.vmap(function) if self.step.members else function)(*arrays, *keys)
