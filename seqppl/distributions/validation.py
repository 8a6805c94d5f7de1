"""Checks on parameters and values. Each passes over what is being traced and has no value yet."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import biject_to, constraints

# Loose enough for single precision, and for probabilities typed to six decimals.
_TOLERANCE = 1e-5


class UnsupportedQuery(ValueError):
    """A model cannot answer this query. The message gives the reason, or names the method to write.

    Example:
        >>> from seqppl.distributions import LinearChain, UnsupportedQuery
        >>> try:
        ...     LinearChain([[0.0, 1.0]], [[0.0, 0.0], [0.0, 0.0]]).last_state([1])
        ... except UnsupportedQuery as refusal:
        ...     print(refusal)
        A LinearChain is normalised over the whole sequence, so it cannot go on one step at a time.
    """


def is_concrete(tree: Any) -> bool:
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _refuse(at_fault: np.ndarray, name: str, problem: Callable[[tuple[int, ...]], str]) -> None:
    if at_fault.any():
        where = tuple(int(i) for i in np.argwhere(at_fault)[0])
        raise ValueError(f"{name}{list(where) if where else ''} {problem(where)}")


def require_finite(name: str, value: np.ndarray) -> None:
    _refuse(~np.isfinite(value), name, lambda at: f"is {value[at]}. It must be a finite number.")


def require_positive(name: str, value: np.ndarray) -> None:
    require_finite(name, value)
    _refuse(~(value > 0), name, lambda at: f"is {value[at]:g}. It must be above 0.")


def require_probabilities(name: str, value: np.ndarray) -> None:
    require_finite(name, value)
    _refuse(value < 0, name, lambda at: f"is {value[at]:g}. Probabilities cannot be negative.")
    total = value.sum(-1)
    advice = "Each row must sum to one: rows are the state left, and columns the state entered."
    if name != "transition":
        advice = "Probabilities must sum to one."
    _refuse(np.abs(total - 1) > _TOLERANCE, name, lambda at: f"sums to {total[at]:g}. {advice}")


def require_covariance(name: str, value: np.ndarray) -> None:
    require_finite(name, value)
    variance = np.abs(np.diagonal(value, axis1=-2, axis2=-1))
    spread = np.sqrt(np.where(variance > 0, variance, 1))
    unit_free = value / spread[..., None] / spread[..., None, :]
    lopsided = (np.abs(unit_free - unit_free.mT) > _TOLERANCE).any((-2, -1))
    _refuse(lopsided, name, lambda _: "is not symmetric. Pass a covariance matrix, not a factor of one.")
    # An entry with no variance has no unit to judge by, and can covary with nothing.
    covaries = ((variance == 0)[..., None] & (value != 0)).any((-2, -1))
    negative = covaries | (np.linalg.eigvalsh(unit_free)[..., 0] < -_TOLERANCE)
    _refuse(negative, name, lambda _: "is not positive semidefinite: some direction has a negative variance.")


# By type, since a constraint is not hashable.
_REQUIREMENTS: dict[type, Callable[[str, np.ndarray], None]] = {
    type(constraints.simplex): require_probabilities,
    type(constraints.positive): require_positive,
    type(constraints.positive_semidefinite): require_covariance,
}


def require(constraint: Any, name: str, value: np.ndarray) -> None:
    if isinstance(constraint, constraints.less_than):
        # Minus infinity is a score that forbids.
        value = np.where(np.isneginf(value), np.finfo(np.float32).min, value)
    _REQUIREMENTS.get(type(constraint), require_finite)(name, value)
    if type(constraint) not in _REQUIREMENTS and base_support(constraint) is not constraints.real:
        with jax.ensure_compile_time_eval():
            _refuse(~np.asarray(constraint(value)), name, lambda at: f"is {value[at]}. It must be in {constraint}.")


def first_step(at_fault: np.ndarray) -> str:
    """Where the first fault lies, in words, for an array whose last axis is time."""
    *sequence, step = (int(i) for i in np.argwhere(at_fault)[0])
    within = f" of sequence {sequence[0] if len(sequence) == 1 else tuple(sequence)}" if sequence else ""
    return f"time step {step}{within} (counting from 0)"


def require_possible(log_increments: Any) -> None:
    """Refuse to describe the states behind data that has probability zero."""
    if is_concrete(log_increments) and np.isneginf(log_increments).any():
        raise ValueError(
            f"The observation at {first_step(np.isneginf(log_increments))} is impossible under the model, "
            "given those before it. Check that value, and the zeros among the model's parameters."
        )


def base_support(support: Any) -> Any:
    """The support of one entry."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


class OrMissing(constraints.Constraint):
    """A sequence whose entries each satisfy `base` or are NaN."""

    def __init__(self, base: constraints.Constraint, event_dim: int) -> None:
        self.base = base
        self.event_dim = event_dim

    @property
    def is_discrete(self) -> bool:
        return self.base.is_discrete

    def __call__(self, x: Any) -> Any:
        missing = jnp.isnan(x).any(tuple(range(-self.base.event_dim, 0)))
        return (self.base(x) | missing).all(tuple(range(self.base.event_dim - self.event_dim, 0)))

    def feasible_like(self, prototype: Any) -> Any:
        return self.base.feasible_like(prototype)

    def eq(self, other: object, static: bool = False) -> Any:
        if not isinstance(other, OrMissing):
            return False
        return self.event_dim == other.event_dim and self.base.eq(other.base, static=static)

    def tree_flatten(self) -> tuple[Any, Any]:
        return (self.base,), (("base",), {"event_dim": self.event_dim})

    def __repr__(self) -> str:
        return f"OrMissing({self.base!r})"


@biject_to.register(OrMissing)
def _biject_to_complete(constraint: OrMissing) -> Any:
    return biject_to(constraints.independent(constraint.base, constraint.event_dim - constraint.base.event_dim))
