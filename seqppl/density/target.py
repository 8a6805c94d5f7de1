"""The posterior as a function of one unconstrained vector, z."""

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
from seqppl.runtime.compiling import as_key, compiled, for_all, over_draws
from seqppl.zoo.base import Values
from seqppl.zoo.priors.supports import Masked, SparseSimplex

_CHUNK = 64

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
        for name, axes in self.axes:
            for axis in axes:
                values[name] = values[name].take(order, axis=axis)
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
        """One value for each slot, spread over its coordinates."""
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


@compiled
def _evaluate(problem: tuple[Target, Objective], z: Array) -> Array:
    target, objective = problem

    def total(z: Array) -> tuple[Array, Array]:
        likelihood, prior, jacobian = target.terms(z)
        counted = jnp.where(objective.prior, prior, 0) + jnp.where(objective.jacobian, jacobian, 0)
        return likelihood + counted, jnp.stack([likelihood, prior])

    (value, terms), gradient = jax.value_and_grad(total, has_aux=True)(z) if target.exact else (total(z), 0 * z)
    return jnp.concatenate([value[None], terms, gradient])


class Evaluation(NamedTuple):
    value: float
    log_likelihood: float
    log_prior: float
    gradient: np.ndarray

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.gradient).all())


def _unpack(result: Array) -> Evaluation:
    numbers = np.array(result)
    value, log_likelihood, log_prior = numbers[:3].tolist()
    return Evaluation(value, log_likelihood, log_prior, numbers[3:])


def evaluate(target: Target, z: np.ndarray, objective: Objective = POSTERIOR) -> Evaluation:
    return _unpack(_evaluate((target, objective), z))


def evaluator(target: Target, objective: Objective) -> Callable[[np.ndarray], Evaluation]:
    """`evaluate` for many points."""
    function = _evaluate.given((target, objective), np.zeros(target.size))
    return lambda z: _unpack(function(z))


@over_draws
def _constrain(target: Target, z: Array) -> dict[str, Array]:
    return named_values(target.trace(z))


def constrain(target: Target, points: np.ndarray) -> Values:
    """The parameters at each of a stack of points."""
    return for_all(_constrain, target.unsharded, points, _CHUNK)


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
    return for_all(_locate, target.unsharded, (otherwise, given), _CHUNK)


@over_draws
def _from_prior(target: Target, point: tuple[Array, Array]) -> Array:
    z, key = point
    fallback = target.trace(z)

    def choose(site: Site) -> Array | None:
        try:
            jax.eval_shape(site["fn"].sample, as_key(key))
        except NotImplementedError:
            return fallback[site["name"]]["value"]
        return None

    return _flatten(target, target.program.trace(choose, as_key(key)))


def from_prior(target: Target, keys: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """A draw of z from the prior for each key. Sites with an improper prior stay as in `otherwise`."""
    return for_all(_from_prior, target.unsharded, (otherwise, keys), _CHUNK)


def stack(dicts: list[Values]) -> Values:
    return {name: np.stack([values[name] for values in dicts]) for name in dicts[0]}


def pick(values: Values, index: Any) -> Values:
    return {name: value[index] for name, value in values.items()}
