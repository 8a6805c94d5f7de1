"""A parameter's sample site, with the user's `priors=` and `fixed=` applied."""

import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import Distribution

from seqppl.zoo.priors.fixing import partly_fixed
from seqppl.zoo.priors.ranges import require_prior_fits, require_value_fits
from seqppl.zoo.priors.supports import frozen_mask, restricted, thawed_mask

if TYPE_CHECKING:
    from seqppl.zoo.base import Model


def split_fixed(values: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any], tuple[Any, ...]]:
    """The parameters fixed whole; those fixed in part, where NaN is a free entry; and the masks of those entries.

    The masks are hashable, since they decide the shapes of a compiled program.
    """
    whole: dict[str, Any] = {}
    partly: dict[str, Any] = {}
    for name, value in values.items():
        try:
            value = np.array(value, float)
        except (TypeError, ValueError):
            raise ValueError(
                f"The fixed value of {name} must be a number or an array of them, with NaN for each entry to "
                f"estimate; got {value!r}."
            ) from None
        (partly if np.isnan(value).any() else whole)[name] = value
    return whole, partly, tuple((name, frozen_mask(np.isnan(value))) for name, value in partly.items())


def sample_site(model: "Model", name: str, default: Distribution, support: Any = None) -> Any:
    """The user's prior and fixed values must lie in `support`, which is that of `default` unless given."""
    if not model.given(name):
        return numpyro.sample(name, default.to_event())
    with jax.ensure_compile_time_eval():
        support = default.support if support is None else support
    if name in model.fixed:
        return numpyro.deterministic(name, fixed_value(model, name, default.shape(), support))
    if name in model.priors:
        default = restricted(broadcast_prior(name, model.priors[name], default.shape()), default)
        require_prior_fits(name, default, support)
    if name in model.partly_fixed:
        default = given_fixed_entries(model, name, default, support)
    return numpyro.sample(name, default.to_event())


def fixed_value(model: "Model", name: str, shape: tuple[int, ...], support: Any) -> Any:
    value = shaped(name, model.held[name], shape)
    require_value_fits(name, model.held[name], shape, support)
    return value


def given_fixed_entries(model: "Model", name: str, prior: Distribution, support: Any) -> Distribution:
    values = fixed_value(model, name, prior.shape(), support)
    return partly_fixed(
        name, prior, values, np.broadcast_to(thawed_mask(dict(model.free_entries)[name]), prior.shape())
    )


def broadcast_prior(name: str, prior: Distribution, shape: tuple[int, ...]) -> Distribution:
    with contextlib.suppress(ValueError):
        prior = prior.expand(shape[: len(shape) - prior.event_dim])
    if prior.shape() != shape:
        raise ValueError(f"{name} has shape {shape}, but its prior has shape {prior.shape()}. They must broadcast.")
    return prior


def shaped(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    try:
        return jnp.broadcast_to(value, shape)
    except ValueError:
        raise ValueError(f"{name} has shape {shape}, but the value given for it has shape {value.shape}.") from None
