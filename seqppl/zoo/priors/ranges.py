"""Whether a user's prior or fixed value suits the parameter that it is given for.

A bound counts as inside, since a scale or a probability may be fixed at 0. Traced values pass unchecked.
"""

from typing import Any

import jax
import numpy as np
from numpyro.distributions import Distribution, biject_to, constraints

from seqppl.distributions.validation import base_support, is_concrete, require_covariance, require_probabilities
from seqppl.zoo.priors.supports import Masked, SparseSimplex

_COVARIANCES = (constraints.positive_definite, constraints.positive_semidefinite, constraints.corr_matrix)


def _refuse(name: str, value: np.ndarray, at_fault: Any, rule: str) -> None:
    if np.any(at_fault):
        where = tuple(np.argwhere(np.broadcast_to(at_fault, value.shape))[0].tolist())
        raise ValueError(f"{name}{list(where) if where else ''} is {value[where]:g}. It must be {rule}.")


def _require_inside(name: str, value: np.ndarray, support: Any) -> None:
    """NaN marks an entry that is left free."""
    support, free = base_support(support), np.isnan(value)
    _refuse(name, value, np.isinf(value), "a finite number")
    if support is constraints.simplex or isinstance(support, SparseSimplex):
        allowed = support.mask if isinstance(support, SparseSimplex) else np.ones(value.shape, bool)
        _refuse(name, value, ~allowed & (value > 0), "0, since that move is forbidden")
        value, free = np.nan_to_num(value), free & allowed
        remainder = (1 - value.sum(-1, keepdims=True)).clip(0)
        require_probabilities(name, value + free * remainder / free.sum(-1, keepdims=True).clip(1))
    elif isinstance(support, Masked):
        _require_inside(name, np.where(support.mask, value, np.nan), support.base)
    elif any(support is covariance for covariance in _COVARIANCES):
        diagonal = np.eye(value.shape[-1], dtype=bool)
        _refuse(name, value, diagonal & (value < 0), "at least 0, being a variance")
        if support is constraints.corr_matrix:
            _refuse(name, value, diagonal & ~free & ~np.isclose(value, 1), "1, being on the diagonal")
            _refuse(name, value, ~diagonal & (np.abs(value) > 1), "between -1 and 1")
        if not free.any():
            require_covariance(name, value)
    elif not support.event_dim and not support.is_discrete:
        lower, upper = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
        _refuse(name, value, value < lower, f"at least {np.max(lower):g}")
        _refuse(name, value, value > upper, f"at most {np.min(upper):g}")
    elif not free.any() and not np.all(support(value)):
        raise ValueError(f"{name} is outside its support, {support}.")


def require_value_fits(name: str, value: Any, shape: tuple[int, ...], support: Any) -> None:
    if is_concrete((value, support)):
        try:
            with jax.ensure_compile_time_eval():
                _require_inside(name, np.broadcast_to(value, shape), support)
        except ValueError as error:
            raise ValueError(f"The fixed value of {name} does not fit that parameter: {error}") from None


def require_prior_fits(name: str, prior: Distribution, support: Any) -> None:
    """Points towards every edge of the prior's support must lie in the parameter's."""
    if not is_concrete((prior.support, support)) or prior.support.is_discrete:
        return
    with jax.ensure_compile_time_eval():
        transform = biject_to(prior.support)
        shape = transform.inverse_shape(prior.shape())
        reach = 30 if base_support(prior.support).event_dim < 2 else 1
        for point in (np.full(shape, -1.0), np.ones(shape), np.random.default_rng(0).uniform(-0.1, 0.1, shape)):
            try:
                _require_inside(name, np.asarray(transform(reach * point)), support)
            except ValueError as error:
                raise ValueError(
                    f"The prior for {name} allows values that it cannot take, as when {error} Use a prior on that "
                    "range, such as a Dirichlet for rows of probabilities, a Beta for one probability, or a "
                    "LogNormal or TruncatedNormal for a scale."
                ) from None
