"""Covariates and random intercepts on any parameter.

    link(parameter[t]) = link(parameter) + effect . x[t] + shared effect . z[t] + offset[t] + intercept[group[t]]

So the parameter itself is the value at average covariates, baseline levels, no offset and no random intercept.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution, constraints
from numpyro.distributions.transforms import AffineTransform, ComposeTransform, Transform

from seqppl.distributions import StateSpace, TimeVarying
from seqppl.distributions.base import constant
from seqppl.distributions.validation import base_support
from seqppl.kernels.matrices import along_last
from seqppl.zoo.formulas.design import Design
from seqppl.zoo.priors.supports import SparseSimplex, ZeroElsewhere

if TYPE_CHECKING:
    from seqppl.zoo.base import Labels, Model

# Axes with these names run over hidden states, so they change when the states are relabelled.
STATE_DIMS = ("state", "next_state")


class Link(NamedTuple):
    shift: Callable[[Array, Array], Array]  # the parameter, moved by so much on the scale of the link
    unit: Any = 1.0  # the size of a large effect
    information: float = 0.5  # roughly, what one row says about an effect of that size
    free: np.ndarray | None = None  # the entries that have effects, if not all


def _tilt(probs: Array, by: Array) -> Array:
    # Clipping keeps the exponential finite, at half the cost of a softmax's search for the maximum.
    limit = 0.4 * jnp.log(jnp.finfo(by.dtype).max)
    weights = probs * jnp.exp(by.clip(-limit, limit))
    return weights / along_last(jnp.add, weights)[..., None]


def link_for(support: Any, unit: Any = 1.0) -> Link:
    """The identity for real parameters, the logarithm for positive ones, and the logit for probabilities."""
    support = base_support(support)
    if isinstance(support, SparseSimplex):
        return Link(_tilt, information=0.03, free=support.free)
    if support is constraints.real:
        return Link(jnp.add, unit)
    transform = dist.biject_to(support)
    return Link(lambda value, by: transform(transform.inv(value) + by))


def rescaling(entries: np.ndarray) -> Link:
    """The link under which effects on the diagonal of a covariance multiply its standard deviations."""

    def shift(cov: Any, by: Any) -> Any:
        factor = jnp.exp(jnp.diagonal(by, axis1=-2, axis2=-1))
        return cov * factor[..., None] * factor[..., None, :]

    return Link(shift, free=np.diag(entries))


def with_effects(model: "Model", name: str, value: Any, link: Link) -> Any:
    """`value`, or a `TimeVarying` version of it if `name` has a formula."""
    if name not in model.formulas:
        return value
    model.unapplied.discard(name)
    rows, scales, shape = model.call_inputs["designs"][name], model.scales["effects"][name], jnp.shape(value)
    unit = jnp.broadcast_to(link.unit, shape)

    def on_free(prior: Distribution) -> Distribution:
        if link.free is None:
            return prior
        free = link.free.reshape(shape + (1,) * (len(prior.shape()) - len(shape)))
        return ZeroElsewhere(prior, np.broadcast_to(free, prior.shape()))

    total = jnp.zeros((len(rows["matrix"]), *shape))
    if len(scales["spread"]):
        effect = model.parameter(f"{name}_effect", on_free(dist.Normal(0, 2 * unit[..., None] / scales["spread"])))
        total += (rows["matrix"] @ effect.reshape(-1, effect.shape[-1]).T).reshape(total.shape)
    free = np.ones(shape, bool) if link.free is None else np.broadcast_to(link.free, shape)
    if "shared_spread" in scales:
        axes = _shared_axes(model.parameter_dims()[name])
        prior = dist.Normal(0, 2 * unit.mean(axes)[..., None] / scales["shared_spread"])
        if not (used := free.any(axes)[..., None]).all():
            prior = ZeroElsewhere(prior, np.broadcast_to(used, prior.shape()))
        effect = jnp.expand_dims(model.parameter(f"{name}_shared_effect", prior), axes)
        total += free * jnp.moveaxis(effect @ rows["shared"].T, -1, 0)
    if "offset" in scales:
        total += free * rows["offset"].reshape(-1, *[1] * len(shape))
    for group, counts in scales["rows"].items():
        sd = model.parameter(f"{name}_{group}_sd", on_free(dist.HalfNormal(unit)))[..., None]
        # Scores are standardised where a group says little (sd^2 I << 1) and unscaled where it says much,
        # so that the sampler meets a funnel in neither case.
        score_sd = jnp.sqrt(1 + link.information * counts * (sd / unit[..., None]) ** 2)
        scores = numpyro.sample(scores_site(name, group), on_free(dist.Normal(0, score_sd)).to_event())
        intercepts = numpyro.deterministic(f"{name}_by_{group}", scores * sd / score_sd)
        unseen = sd[..., 0] * _unseen_scores(rows.get("unseen", {}).get(group), shape, link.free)
        # The groups that were not in the training data, -1, -2, ..., count from the end.
        table = jnp.concatenate([jnp.moveaxis(intercepts, -1, 0), unseen[::-1]])
        total += table[jnp.maximum(rows["levels"][group], -len(unseen))]
    return TimeVarying(link.shift(value, total))


def _shared_axes(dims: tuple[str, ...]) -> tuple[int, ...]:
    """Those along which a shared effect is the same: the states', or all of them if the parameter has none."""
    return tuple(axis for axis, dim in enumerate(dims) if dim in STATE_DIMS) or tuple(range(len(dims)))


def mean_offset(model: "Model", name: str) -> Any:
    """How far a formula's offset moves its parameter on average, beyond what the model's scales allow for."""
    return model.scales.get("effects", {}).get(name, {}).get("offset", 0.0)


def _at_no_offset(model: "Model", name: str, support: Any) -> Transform | None:
    """The map from a parameter at the data's mean offset to the same at none."""
    scales, support = model.scales.get("effects", {}).get(name, {}), base_support(support)
    if "offset" not in scales or support.event_dim:
        return None
    if support is constraints.real:
        return AffineTransform(-scales["offset"], 1)
    if support is constraints.positive:
        return AffineTransform(0, jnp.exp(-scales["offset"]), domain=support)
    link = dist.biject_to(support)
    return ComposeTransform([link.inv, AffineTransform(-scales["offset"], 1), link])


class WithoutOffset(dist.TransformedDistribution):
    """A prior moved along its link, which leaves its support as it was."""

    @property
    def support(self) -> constraints.Constraint:
        return self.base_dist.support


def prior_without_offset(model: "Model", name: str, prior: Distribution) -> Distribution:
    """A default prior is scaled to the data, offset and all, whereas a rate, say, is for one unit of exposure."""
    shift = _at_no_offset(model, name, prior.support)
    return prior if shift is None else WithoutOffset(prior, shift)


def guess_without_offset(model: "Model", name: str, value: np.ndarray, support: Any) -> np.ndarray:
    """Likewise for a starting value that was estimated from the data as it is."""
    shift = _at_no_offset(model, name, support)
    return value if shift is None else np.asarray(shift(value))


def scores_site(name: str, group: str) -> str:
    return f"_{name}_by_{group}"


def _unseen_scores(scores: Array | None, shape: tuple[int, ...], free: np.ndarray | None) -> Array:
    """The standardised intercepts of new groups, from [group, free entry]. If none are given, the median group's."""
    if scores is None:
        return jnp.zeros((1, *shape))
    entries = np.flatnonzero(np.ones(shape) if free is None else free)
    return jnp.zeros((len(scores), math.prod(shape))).at[:, entries].set(scores).reshape(len(scores), *shape)


def _group_dim(group: str) -> str:
    taken = ("chain", "draw", "state", "next_state", "column", "lag", "symbol", "history", "latent", "component")
    return f"{group}_group" if group in taken else group


def effect_dims(name: str, own: tuple[str, ...], design: Design) -> dict[str, tuple[str, ...]]:
    named = {f"{name}_effect": (*own, f"{name}_term")} if design.terms else {}
    if design.shared_terms:
        kept = (dim for axis, dim in enumerate(own) if axis not in _shared_axes(own))
        named[f"{name}_shared_effect"] = (*kept, f"{name}_shared_term")
    for group in design.groups:
        named |= {
            f"{name}_{group}_sd": own,
            f"{name}_by_{group}": (*own, _group_dim(group)),
            scores_site(name, group): (*own, _group_dim(group)),
        }
    return named


def effect_labels(name: str, design: Design) -> "Labels":
    terms = {f"{name}_term": design.terms, f"{name}_shared_term": design.shared_terms}
    return terms | {_group_dim(group): list(levels) for group, levels in design.groups.items()}


def join(law: Callable[..., Any], *parameters: Any) -> Any:
    """`lift`, for a distribution, whose batch axes take the time axis by broadcasting."""
    emission = law(*map(constant, parameters))
    return TimeVarying(emission) if any(isinstance(value, TimeVarying) for value in parameters) else emission


def lift(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(*arguments)`, taken at each time step if any argument is `TimeVarying`."""
    axes = tuple(0 if isinstance(argument, TimeVarying) else None for argument in arguments)
    if 0 not in axes:
        return function(*arguments)
    return TimeVarying(jax.vmap(function, axes)(*map(constant, arguments)))


def state_space(initial: Any, transition: Any, emission: Any, parameters: Any, length: int, particles: int) -> Any:
    """A `StateSpace` whose three functions take, last, the dict of `parameters` as they are at their time step."""
    varying = {name: value.value for name, value in parameters.items() if isinstance(value, TimeVarying)}

    def bound(function: Any) -> Any:
        if varying:
            return lambda *arguments: function(*arguments[:-1], parameters | arguments[-1])
        return lambda state: function(state, parameters)

    first = bound(initial) if varying else initial(parameters)
    return StateSpace(
        first, bound(transition), bound(emission), length=length, particles=particles, covariates=varying or None
    )
