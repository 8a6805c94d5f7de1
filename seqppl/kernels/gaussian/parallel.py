"""The recursions of the square-root filter and smoother, parallel in time on a device that repays it.

Only that of the covariances is not linear. Its scan element says what some data tells of the state before it, and
what is then left unknown of the state after it. It is kept in square roots, so a diffuse start costs no more digits
than it does step by step.

An element fails if some output has no variance given the state before it, or if it overflows. Both are found after the
fact, and that recursion then runs step by step.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import block_diag

from seqppl.kernels import loops, parallel_scan
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import invert_lower, matmul, triangularise
from seqppl.kernels.parallel_scan import Monoid


class _Element(NamedTuple):
    """Given the data within, after = transition before + noise n + a constant, with n standard normal."""

    transition: Array
    noise: Array
    information: Array  # a root of the precision with which that data measures the state before


def _scan(step: Callable[..., Any], monoid: Monoid, carry: Array, inputs: Any, *, reverse: bool = False) -> Any:
    if parallel_scan.use_parallel_scan(len(jax.tree.leaves(inputs)[0]), len(carry)):
        return parallel_scan.scan(step, monoid, carry, inputs, reverse=reverse)
    return loops.scan(step, carry, inputs, reverse=reverse)


def _root_of_sum(first: Array, second: Array) -> Array:
    return triangularise(jnp.concatenate([first, second], axis=1), len(first))[0]


def _followed(element: _Element, design: Array, transition: Array, noise: Array) -> _Element:
    """The element, then outputs and a new state that are [design; transition] times the old, plus `noise` n."""
    seen, maps = len(design), jnp.concatenate([design, transition])
    lower, moved = _root_of_sum(matmul(maps, element.noise), noise), matmul(maps, element.transition)
    learnt = matmul(invert_lower(lower[:seen, :seen]), moved[:seen])
    return _Element(
        moved[seen:] - matmul(lower[seen:, :seen], learnt),
        lower[seen:, seen:],
        _root_of_sum(element.information, learnt.T),
    )


def _same_roots(begun: Array, ended: Array) -> Array:
    sd = jnp.linalg.norm(ended, axis=-1, keepdims=True)
    return (jnp.abs(begun - ended) <= float(jnp.finfo(sd.dtype).eps) ** 0.5 * sd).all()


def _no_overflow(begun: Array, _: Array) -> Array:
    return jnp.isfinite(begun).all()


def filter_roots(step: Callable[..., Any], rooted: System, root: Array, observed: Array) -> Any:
    """The outputs of `step(root, the system at t, (observed[t], t == 0))`, which carries the filtered root.

    The noise covariances of `rooted` are given as their roots.
    """
    identity = jnp.eye(len(root), dtype=root.dtype)

    def extend(element: _Element, inputs: Any) -> _Element:
        now, (seen, first) = rooted._replace(**inputs[0]), inputs[1]
        transition, move = jnp.where(first, 0, now.transition), jnp.where(first, root, now.transition_cov)
        design, error = (jnp.where(seen[:, None], part, 0) for part in (now.observation, now.observation_cov))
        noise = jnp.block([[matmul(design, move), error], [move, jnp.zeros_like(design.T)]])
        return _followed(element, matmul(design, transition), transition, noise)

    def combine(earlier: _Element, later: _Element) -> _Element:
        return _followed(earlier, later.information.T, later.transition, block_diag(identity, later.noise))

    # The first step draws its state afresh, so no element that holds it depends on a carry.
    empty = _Element(identity, 0 * identity, 0 * identity)
    monoid = Monoid(empty, extend, combine, lambda _, element: element.noise, _same_roots)
    inputs = rooted.varying, (observed, jnp.arange(len(observed)) == 0)
    return _scan(lambda root, now: step(root, rooted._replace(**now[0]), now[1]), monoid, root, inputs)[1]


def smoother_roots(step: Callable[..., Any], last: Array, on_state: Array, on_noise: Array) -> Any:
    """The outputs of `step`, which carries back the root of the covariance of s[t-1] = on_state s[t] + on_noise n."""

    def apply(root: Array, element: tuple[Array, Array]) -> Array:
        return _root_of_sum(matmul(element[0], root), element[1])

    def combine(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        return matmul(later[0], earlier[0]), apply(earlier[1], later)

    empty = jnp.eye(len(last), dtype=last.dtype), jnp.zeros_like(last)
    return _scan(step, Monoid(empty, combine, combine, apply), last, (on_state, on_noise), reverse=True)[1]


def linear_recursion(
    left: Array, drive: Array, start: Array, right: Array | None = None, *, reverse: bool = False
) -> tuple[Array, Array]:
    """x <- left[t] x + drive[t] for a vector, or left[t] x right[t] + drive[t] for a matrix.

    Returns the final x, and the x that each step began with.
    """

    def apply(x: Array, element: Any) -> Array:
        left, drive, right = element
        return (matmul(left, x[:, None])[:, 0] if right is None else matmul(matmul(left, x), right)) + drive

    def combine(earlier: Any, later: Any) -> Any:
        both = None if right is None else matmul(earlier[2], later[2])
        return matmul(later[0], earlier[0]), apply(earlier[1], later), both

    identity = jnp.eye(len(start), dtype=start.dtype)
    empty = identity, jnp.zeros_like(start), None if right is None else identity
    monoid = Monoid(empty, combine, combine, apply, _no_overflow)
    return _scan(lambda x, now: (apply(x, now), x), monoid, start, (left, drive, right), reverse=reverse)
