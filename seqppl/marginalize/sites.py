"""A sample site, as the variables of a graph that its distribution is built from."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution, constraints

from seqppl.distributions import emission as emissions
from seqppl.distributions.validation import base_support, is_concrete
from seqppl.kernels.matrices import matvec
from seqppl.marginalize.graph import Run, Var, mark
from seqppl.marginalize.source import Line, calling_line

STATIC = {"static": True}


class Factor(Distribution):
    """`numpyro.factor` as an observation of the number 0, so that it is scored as any other site is."""

    pytree_data_fields = ("log_factor",)
    support = constraints.real

    def __init__(self, log_factor: Any) -> None:
        self.log_factor = log_factor
        super().__init__(jnp.shape(log_factor), validate_args=False)

    def log_prob(self, value: Any) -> Array:
        return self.log_factor + jnp.zeros_like(value)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.zeros(self.shape(sample_shape))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Site:
    """The distribution is held without the wrappers that mask, expand or group it.

    Its `cells` are then independent, and each has `event_dim` axes. A mask or a scale broadcasts against the cells.
    """

    value: Var
    seen: Any  # the variable that is observed; None if the site is latent
    parameters: list[Var]
    mask: Var | None
    scale: Var | None
    normal: tuple[Var, Var] | None  # if the law is normal: its mean, and its scale or the Cholesky factor
    name: str = field(metadata=STATIC)
    family: Any = field(metadata=STATIC)
    structure: Any = field(metadata=STATIC)  # of the law, which the parameters fill
    ranks: tuple[int | None, ...] = field(metadata=STATIC)  # the axes of one cell in each parameter, if known
    shape: tuple[int, ...] = field(metadata=STATIC)
    event_dim: int = field(metadata=STATIC)
    plates: tuple[tuple[str, int], ...] = field(metadata=STATIC)  # the name of each, and its axis in `shape`
    discrete: bool = field(metadata=STATIC)
    choices: range | None = field(metadata=STATIC)  # the values of one cell, if they are few and known
    line: Line = field(metadata=STATIC)

    @property
    def observed(self) -> bool:
        return self.seen is not None

    @property
    def cells(self) -> tuple[int, ...]:
        return self.shape[: len(self.shape) - self.event_dim]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def weights(self) -> list[Var]:
        return [var for var in (self.mask, self.scale) if var is not None]

    @property
    def reads(self) -> list[Var]:
        """All that its density is computed from, but for its own value."""
        return [*self.parameters, *(self.normal or ()), *self.weights]

    def law(self, run: Run) -> Distribution:
        return self.structure.unflatten([run[var] for var in self.parameters])

    def weight(self, run: Run) -> Any:
        """What each cell's log density is multiplied by; None if nothing."""
        return math.prod(part.astype(float) for part in run.each(self.weights)) if self.weights else None

    def per_entry(self, cells: Any) -> Array:
        return jnp.broadcast_to(jnp.expand_dims(cells, tuple(range(-self.event_dim, 0))), self.shape)

    def log_density(self, run: Run, value: Array, *, complete: bool = False) -> Array:
        """Of each cell, and 0 where it is missing."""
        # With an axis of its own, the value cannot be mistaken for a parameter that varies with it.
        value = jnp.broadcast_to(value, (1, *self.shape)).astype(float)
        terms = jnp.broadcast_to(emissions.log_density(self.law(run), value, complete), (1, *self.cells))[0]
        weight = self.weight(run)
        return terms if weight is None else weight * jnp.where(weight > 0, terms, 0)

    def probabilities(self, run: Run) -> Array:
        """[*cells, choice]. A probability that the story wrote is used as it is, zeros included."""
        law, choices = self.law(run), np.array(self.choices)
        if isinstance(law, dist.CategoricalProbs):
            probs = law.probs
        elif isinstance(law, dist.CategoricalLogits):
            probs = jax.nn.softmax(law.logits)
        elif isinstance(law, dist.BernoulliProbs):
            probs = jnp.stack([1 - law.probs, law.probs], -1)
        else:
            probs = jax.vmap(lambda value: jnp.exp(emissions.log_prob(law, value)), out_axes=-1)(choices)
        if (weight := self.weight(run)) is not None:
            probs = jnp.where(probs > 0, probs, 1) ** weight[..., None] * ((probs > 0) | (weight[..., None] == 0))
        return jnp.broadcast_to(probs, (*self.cells, len(choices))).astype(float)

    def from_noise(self, run: Run, noise: Array) -> Array:
        """A normal site's value, given standard normal noise of its shape."""
        mean, root = run.each(self.normal or ())
        return mean + (matvec(root, noise) if self.event_dim else root * noise)

    def draw(self, run: Run, key: Array, given: Array | None = None) -> Array:
        """A value, which keeps the entries of `given` that are not NaN."""
        if given is None:
            return emissions.sample(self.law(run), key, self.cells)
        return emissions.given_observed(self.law(run), key, given)


def _unwrapped(law: Distribution) -> tuple[Distribution, list[tuple[Any, int]]]:
    """The law within, and each mask with the number of axes that count as one event under it."""
    masks = []
    while type(law) in (dist.MaskedDistribution, dist.Independent, dist.ExpandedDistribution):
        masks += [(law._mask, law.event_dim)] if type(law) is dist.MaskedDistribution else []
        law = law.base_dist
    return law, masks


def _ranks(law: Distribution) -> tuple[int | None, ...]:
    ranks: list[int | None] = []
    for name, part in zip(law.gather_pytree_data_fields(), law.tree_flatten()[0], strict=False):
        rule = law.arg_constraints.get(name, constraints.dependent)
        known = jax.tree_util.all_leaves([part]) and not constraints.is_dependent(rule)
        ranks += [rule.event_dim if known else None] * len(jax.tree.leaves(part))
    count = len(jax.tree.leaves(law))
    return tuple(ranks) if len(ranks) == count else (None,) * count


def _choices(law: Distribution) -> range | None:
    support = base_support(law.support)
    if law.event_dim or not is_concrete(support):
        return None
    if isinstance(support, type(constraints.boolean)):
        return range(2)
    if isinstance(support, constraints.integer_interval):
        low, high = np.unique(support.lower_bound), np.unique(support.upper_bound)
        return range(int(low[0]), int(high[0]) + 1) if len(low) == len(high) == 1 else None
    return None


def _normal(law: Any) -> tuple[Any, Any] | None:
    if type(law) is dist.Normal:
        return law.loc, law.scale
    if type(law) in (dist.MultivariateNormal, dist.LowRankMultivariateNormal):
        return law.loc, law.scale_tril
    return None


def site_of(msg: dict[str, Any], seen: Any) -> Site:
    """While the model is traced: the site of this message, with arrays in place of variables."""
    whole, value = msg["fn"], msg["value"]
    law, masks = _unwrapped(whole)
    shape, event_dim = np.broadcast_shapes(whole.shape(), jnp.shape(value)), whole.event_dim
    if type(law) is dist.Unit:
        law, shape, event_dim = Factor(law.log_factor), whole.batch_shape, 0
        value = seen = mark(0.0)
        masks = [(mask, 0) for mask, _ in masks]

    def over_cells(weight: Any, own_event_dim: int) -> Any:
        return jnp.expand_dims(weight, tuple(range(law.event_dim - own_event_dim, 0)))

    mask = None
    for own in (over_cells(*each) for each in masks):
        mask = own if mask is None else mask & own
    scale = None if msg["scale"] is None else over_cells(msg["scale"], event_dim)
    weights = [weight.shape + (1,) * law.event_dim for weight in (mask, scale) if weight is not None]
    shape = np.broadcast_shapes(shape, *weights)
    parameters, structure = jax.tree.flatten(law)
    plates = tuple((frame.name, len(shape) - event_dim + frame.dim) for frame in msg["cond_indep_stack"])
    return Site(
        value,
        seen,
        parameters,
        mask,
        scale,
        _normal(law),
        name=msg["name"],
        family=type(law),
        structure=structure,
        ranks=_ranks(law),
        shape=shape,
        event_dim=law.event_dim,
        plates=plates,
        discrete=law.support.is_discrete,
        choices=_choices(law),
        line=calling_line(),
    )
