"""The posterior as a function of one unconstrained vector, z."""

import contextlib
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp
from numpyro.distributions import biject_to, constraints
from scipy.optimize import linear_sum_assignment
from tqdm import tqdm

from seqppl.density.program import (
    Program,
    Site,
    Trace,
    is_latent,
    is_observed,
    is_sequence_site,
    log_density,
    named_values,
)
from seqppl.density.shards import Shards
from seqppl.distributions.validation import base_support
from seqppl.runtime.compiling import compiled, for_all, is_accelerated, map_first, over_draws, traced_once
from seqppl.runtime.quick_keys import quick_key
from seqppl.runtime.threads import side_by_side
from seqppl.zoo.base import Values
from seqppl.zoo.priors.supports import Masked, SparseSimplex

_CHUNK, _CELLS_IN_CHUNK = 256, 100_000
# With so many numbers in the data a density is dear, and one call takes few points, so that Ctrl-C is heard.
_DEAR_CELLS, _DEAR_POINTS, _CHEAP_POINTS = 4000, 4, 32
# An accelerator takes so many points at once, or fewer, so that their rows times their parameters stay below this.
_MAX_AT_ONCE, _CELLS_AT_ONCE = 8, 2**28

Axes = tuple[tuple[str, tuple[int, ...]], ...]


class LatentSite(NamedTuple):
    """Where a latent site lives in z."""

    name: str
    shape: tuple[int, ...]  # of its unconstrained value
    has_units: bool  # whether that is in the data's units, and not a logarithm or a ratio
    is_simplex: bool

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Symmetry(NamedTuple):
    """The axes along which the states can be relabelled without changing the likelihood."""

    states: int
    axes: Axes
    prior_too: bool
    only: tuple[tuple[int, ...], ...] | None = None  # the orders for which this holds, if not all
    classes: tuple[int, ...] | None = None  # or the class of each state, if labels are traded only within classes
    chains: tuple[tuple[int, Axes], ...] = ()  # if the states are joint ones: the size and the axes of each chain

    def by_chain(self, orders: Any) -> list[tuple[Axes, Any]]:
        """Each chain's axes, with the orders of its own states that these orders imply."""
        if not self.chains:
            return [(self.axes, orders)]
        sizes = [size for size, _ in self.chains]
        strides, digits = self.states // np.cumprod(sizes), np.unravel_index(orders, sizes)
        return [(axes, digits[k][..., strides[k] * np.arange(size)]) for k, (size, axes) in enumerate(self.chains)]

    def best_orders(self, likeness: np.ndarray) -> np.ndarray:
        """For each table likeness[label, state], the allowed order of the states with the greatest total."""
        labels = np.arange(self.states)
        if self.only is not None or (self.classes is None and self.states <= 4):
            orders = np.array(self.only or list(itertools.permutations(labels)))
            return orders[likeness[:, labels, orders].sum(-1).argmax(1)]
        if self.classes is not None:
            likeness = np.where(np.equal.outer(self.classes, self.classes), likeness, -np.inf)
        return np.array([linear_sum_assignment(table, maximize=True)[1] for table in likeness])

    def permute(self, values: dict[str, Any], order: Any) -> dict[str, Any]:
        values = dict(values)
        for named, own in self.by_chain(order):
            for name, axis in ((name, axis) for name, axes in named for axis in axes):
                values[name] = values[name].take(own, axis=axis)
        return values


class Objective(NamedTuple):
    """Whether the prior, and the Jacobian of the map from z, count beside the likelihood."""

    prior: bool
    jacobian: bool


POSTERIOR, POSTERIOR_MODE, LIKELIHOOD = Objective(True, True), Objective(True, False), Objective(False, False)


def latent_site_of(site: Site) -> LatentSite:
    support = base_support(site["fn"].support)
    entries = support.base if isinstance(support, Masked) else support
    return LatentSite(
        site["name"],
        tuple(biject_to(site["fn"].support).inverse_shape(jnp.shape(site["value"]))),
        entries is constraints.real or entries is constraints.ordered_vector,
        support is constraints.simplex or isinstance(support, SparseSimplex),
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Target:
    program: Program
    latent_sites: tuple[LatentSite, ...] = field(metadata={"static": True})
    exact: bool = field(metadata={"static": True})
    symmetry: Symmetry | None = field(default=None, metadata={"static": True})
    # With minibatches: the part of the data that stands in for it all, and how many such parts there are.
    batch: tuple[Program, Any] | None = None
    shards: Shards | None = None

    @property
    def size(self) -> int:
        return sum(latent.size for latent in self.latent_sites)

    @property
    def points_at_once(self) -> int:
        """How many starts, chains or proposals share each operation of the density. It is a power of two."""
        room = _CELLS_AT_ONCE // max(len(self.program.y) * self.size, 1)
        return min(1 << max(room.bit_length() - 1, 0), _MAX_AT_ONCE) if is_accelerated(self) else 1

    @property
    def unsharded(self) -> "Target":
        """For work that needs no density, and so no other device. One program then serves every such target."""
        return replace(self, shards=None, symmetry=None, batch=None)

    def split(self, z: Any) -> dict[str, Any]:
        ends = itertools.accumulate(latent.size for latent in self.latent_sites)
        return {
            latent.name: z[end - latent.size : end].reshape(latent.shape)
            for latent, end in zip(self.latent_sites, ends, strict=True)
        }

    def per_coordinate(self, values: list[Any]) -> np.ndarray:
        """One value for each latent site, spread over its coordinates."""
        return np.repeat(values, [latent.size for latent in self.latent_sites])

    def trace(self, z: Array, given: dict[str, Any] | None = None) -> Trace:
        """The model at z, except that the sites in `given` take those values."""
        parts, given = self.split(z), given or {}

        def choose(site: Site) -> Array:
            name = site["name"]
            return given[name] if name in given else biject_to(site["fn"].support)(parts[name])

        return self.program.trace(choose)

    def terms(self, z: Array) -> tuple[Array, Array, Array]:
        """The logarithms of the likelihood, the prior and the Jacobian."""
        trace = self.trace(z)
        jacobian = sum(
            biject_to(trace[name]["fn"].support).log_abs_det_jacobian(part, trace[name]["value"]).sum()
            for name, part in self.split(z).items()
        )
        return self._log_likelihood(trace), self._log_prior(trace), jnp.asarray(jacobian)

    def _log_likelihood(self, trace: Trace) -> Array:
        values = {latent.name: trace[latent.name]["value"] for latent in self.latent_sites}
        if self.shards is not None:
            sequences = self.shards.log_likelihood(self.program, values)
        elif self.batch is not None:
            sequences = self.batch[1] * log_density(self.batch[0].replay(values), is_sequence_site)
        else:
            return log_density(trace, is_observed)
        # Any other term, such as a penalty, counts once, however the sequences are divided.
        return sequences + log_density(trace, lambda site: is_observed(site) and not is_sequence_site(site))

    def _log_prior(self, trace: Trace) -> Array:
        symmetry = self.symmetry
        if symmetry is None or symmetry.prior_too:
            return log_density(trace, is_latent)
        # Relabelled draws follow the prior summed over labellings. Sampling that directly leaves no
        # labelling for the chains to miss.
        orders = np.array(list(itertools.permutations(range(symmetry.states))))
        values = named_values(trace)
        each = jax.vmap(lambda order: log_density(self.program.replay(symmetry.permute(values, order)), is_latent))
        return logsumexp(each(orders))

    def log_posterior(self, z: Array) -> Array:
        likelihood, prior, jacobian = self.terms(z)
        return likelihood + prior + jacobian


@traced_once
def value_and_gradient(target: Target, objective: Objective, z: Array) -> tuple[tuple[Array, Array], Array]:
    """The objective with its likelihood and prior, and its gradient: for the search and for the sampler."""

    def total(z: Array) -> tuple[Array, Array]:
        likelihood, prior, jacobian = target.terms(z)
        counted = jnp.where(objective.prior, prior, 0) + jnp.where(objective.jacobian, jacobian, 0)
        return likelihood + counted, jnp.stack([likelihood, prior])

    return jax.value_and_grad(total, has_aux=True)(z) if target.exact else (total(z), 0 * z)


@compiled
def _evaluate(problem: tuple[Target, Objective], points: Array, count: Array, at_once: int) -> Array:
    def row(z: Array) -> Array:
        (value, terms), gradient = value_and_gradient(*problem, z)
        return jnp.concatenate([value[None], terms, gradient])

    return map_first(row, points, count, (3 + problem[0].size,), at_once)


class Evaluation(NamedTuple):
    """At one point, or at each of a stack."""

    value: Any
    log_likelihood: Any
    log_prior: Any
    gradient: np.ndarray

    @property
    def finite(self) -> Any:
        return np.isfinite(self.value) & np.isfinite(self.gradient).all(-1)


def evaluate(target: Target, z: np.ndarray, objective: Objective = POSTERIOR) -> Evaluation:
    return evaluator(target, objective)(z)


def evaluator(target: Target, objective: Objective) -> Callable[[np.ndarray], Evaluation]:
    """`evaluate`, to be called many times. Cheap points share a call, and dear ones are spread over the cores."""
    dear = max(map(np.size, jax.tree.leaves(target))) + target.size >= _DEAR_CELLS
    at_once = target.points_at_once
    size = max(_DEAR_POINTS if dear else _CHEAP_POINTS, at_once)
    function = _evaluate.given((target, objective), np.zeros((size, target.size)), 0, at_once=at_once)

    def table(points: np.ndarray) -> np.ndarray:
        padded = np.zeros((size, target.size))
        padded[: len(points)] = points
        return np.array(function(padded, len(points)))[: len(points)]

    def at(z: np.ndarray) -> Evaluation:
        if z.ndim == 1:
            numbers = table(z[None])[0]
            value, likelihood, prior = numbers[:3].tolist()
            return Evaluation(value, likelihood, prior, numbers[3:])
        threaded = dear and len(z) > 1 and at_once == 1
        parts = np.array_split(z, max(-(-len(z) // size), 2 if threaded else 1))
        if threaded:
            tables = side_by_side([lambda _, part=part: table(part) for part in parts], tqdm(disable=True))
        else:
            tables = list(map(table, parts))
        numbers = np.concatenate(tables)
        return Evaluation(numbers[:, 0], numbers[:, 1], numbers[:, 2], numbers[:, 3:])

    return at


def _chunk_size(target: Target) -> int:
    return int(np.clip(_CELLS_IN_CHUNK // max(target.size, 1), 1, _CHUNK))


@over_draws
def _constrain(target: Target, z: Array) -> dict[str, Array]:
    return named_values(target.trace(z))


def start_constraining(target: Target) -> None:
    _constrain.start(target.unsharded, np.zeros((_chunk_size(target), target.size)))


def constrain(target: Target, points: np.ndarray) -> Values:
    """The parameters at each of a stack of points."""
    return for_all(_constrain, target.unsharded, points, _chunk_size(target))


def _flatten(target: Target, trace: Trace) -> Array:
    parts = []
    for latent in target.latent_sites:
        value = trace[latent.name]["value"]
        if latent.is_simplex:
            # An exact zero lies at infinity.
            value = (value + 1e-13) / (value + 1e-13).sum(-1, keepdims=True)
        parts.append(biject_to(trace[latent.name]["fn"].support).inv(value).ravel())
    return jnp.concatenate(parts)


@over_draws
def _locate(target: Target, point: tuple[Array, dict[str, Array]]) -> Array:
    return _flatten(target, target.trace(*point))


def locate(target: Target, values: Values, otherwise: np.ndarray | None = None) -> np.ndarray:
    """The point for each of a stack of parameter values. Sites not among them stay as in `otherwise`."""
    given = {
        latent.name: np.asarray(values[latent.name], float) for latent in target.latent_sites if latent.name in values
    }
    if otherwise is None:
        otherwise = np.zeros((len(next(iter(values.values()))), target.size))
    return for_all(_locate, target.unsharded, (otherwise, given), _chunk_size(target))


@over_draws
def _from_prior(target: Target, point: tuple[Array, Array], kept: tuple[str, ...]) -> Array:
    z, key = point[0], quick_key(point[1])
    fallback = target.trace(z)

    def choose(site: Site) -> Array | None:
        if site["name"] not in kept:
            with contextlib.suppress(NotImplementedError):
                jax.eval_shape(site["fn"].sample, key)
                return None
        return fallback[site["name"]]["value"]

    return _flatten(target, target.program.trace(choose, key))


def from_prior(target: Target, keys: np.ndarray, otherwise: np.ndarray, kept: tuple[str, ...] = ()) -> np.ndarray:
    """A draw of z from the prior for each key. Sites in `kept`, or with an improper prior, stay as in `otherwise`."""
    return for_all(_from_prior, target.unsharded, (otherwise, keys), _chunk_size(target), kept=kept)


def stack(dicts: list[Values]) -> Values:
    return {name: np.stack([values[name] for values in dicts]) for name in dicts[0]}


def pick(values: Values, index: Any) -> Values:
    return {name: value[index] for name, value in values.items()}
