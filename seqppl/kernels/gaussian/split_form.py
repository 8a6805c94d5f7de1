"""The Kalman filter and smoother for one output and a sparse transition, in O(states²) a step.

The predicted covariance is held as P + U U'. U starts as a root of the initial covariance and P as zero, and all the
noise goes into P. A diffuse start is thus never subtracted from anything, and U, which takes no noise, never has to be
made triangular again. With f = U' c, and F = c' P c + R + f' f, an observation multiplies U on the right by a root M of
I - f f' / F.

The smoother is de Jong's, with r and N as in `passes`. It also carries U' r, N U and a root of I - U' N U, since
under a diffuse start each is a product of something huge and something that is mostly rounding error.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seqppl.kernels.autodiff import safe_log
from seqppl.kernels.gaussian.sparse import Pattern, Sparse
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.loops import apart
from seqppl.kernels.matrices import covariance_root, inverse_sqrt, matmul, outer, symmetrised

# Which combinations of the states are wanted: (an array with the states on its first axis, the output's row) -> theirs.
Readout = Callable[[Array, Array], Array]


def _weighted(weights: Array, x: Array) -> Array:
    """weights' x, for a vector or a matrix."""
    return (lax.broadcast_in_dim(weights, x.shape, (0,)) * x).sum(0)


def _inverse(x: Array, keep: Array) -> Array:
    return jnp.where(keep, 1 / jnp.where(keep, x, 1), 0)


class Shrinking(NamedTuple):
    """M = I - left right', with `column` in place of the column that `pivot` marks, if it marks any.

    If f' f is most of F, a reflection gathers f into one column, which is then scaled, so that nothing cancels however
    diffuse the start. Otherwise M is Potter's symmetric root, which stays smooth as f vanishes.
    """

    left: Array
    right: Array
    pivot: Array
    column: Array

    @classmethod
    def of(cls, loading: Array, precision: Array, share: Array) -> "Shrinking":
        """`share` is the root of 1 - f' f / F."""
        index, square = np.arange(len(loading)), _weighted(loading, loading)
        reflects = square * precision > 1 / 2
        unit = loading * inverse_sqrt(square, reflects)
        pivot = reflects & (index == jnp.where(abs(loading) == abs(loading).max(), index, 0).max())
        largest = jnp.where(pivot, unit, 0)
        normal = (unit + jnp.where(pivot, jnp.where(unit < 0, -1, 1), 0)) / (1 + abs(largest).sum())
        left = jnp.where(reflects, normal, loading * (precision / (1 + share)))
        return cls(left, jnp.where(reflects, unit - largest, loading), pivot, share * unit)

    def times(self, x: Array, axis: int = 0) -> Array:
        """M x for a vector or a matrix; along axis 1, x M'."""
        left, right, pivot, column = (lax.broadcast_in_dim(part, x.shape, (axis,)) for part in self)
        kept, replaced = jnp.where(pivot, 0, x), jnp.where(pivot, x, 0).sum(axis, keepdims=True)
        return kept - left * (right * x).sum(axis, keepdims=True) + column * replaced


class Steps(NamedTuple):
    """What the filter leaves at each step."""

    innovation: Array  # 0 where the output is missing
    variance: Array  # F
    precision: Array  # 1 / F; 0 where the output is missing
    prediction: Array
    gain: Array
    loading: Array  # f
    shrinking: Shrinking
    cancellation: Array  # how many times larger than F are the numbers that it is a difference of
    # The readout of the filtered mean, P and U.
    mean: Array
    cov: Array
    root: Array


class Adjoints(NamedTuple):
    """What the later observations say about a state."""

    slope: Array  # r
    curvature: Array  # N
    root_slope: Array  # U' r
    root_curvature: Array  # N U
    spread: Array  # a root of I - U' N U


class Later(NamedTuple):
    """The smoother at one step."""

    ahead: Adjoints  # of the next predicted state
    filtered: Adjoints
    predicted: Adjoints
    output_slope: Array  # u
    output_curvature: Array  # D
    through_gain: Array  # N K, with the filtered N


@partial(jax.tree_util.register_dataclass, data_fields=["system", "starts"], meta_fields=["pattern"])
@dataclass(frozen=True)
class Split:
    system: System  # as it is within a sequence, with a constant transition
    starts: Array | None
    pattern: Pattern

    @property
    def transition(self) -> Sparse:
        return Sparse.of(self.system.transition, self.pattern)

    def scan(
        self, step: Callable[..., Any], fresh: Callable[[System], Any], inputs: Any, *, reverse: bool = False
    ) -> tuple[Any, Any, Any]:
        """Run `step(carry, the system at t, inputs[t])`, from a `fresh` carry in each sequence.

        It returns the next carry, its terms of some sums, and its outputs. This returns the last carry, the sums and
        the stacked outputs.
        """
        system = self.system.looking_ahead()
        anew = jnp.roll(self.starts, -1) if reverse and self.starts is not None else self.starts
        first = system._replace(**{name: stack[0] for name, stack in system.varying.items()})
        step = jax.jit(step)
        terms = step.eval_shape(fresh(first), first, jax.tree.map(lambda stack: stack[0], inputs))[1]

        def whole(state: tuple[Any, Any], now: System, inputs: tuple[Any, Any]) -> tuple[Any, Any]:
            carry = state[0] if anew is None else jax.tree.map(partial(lax.select, inputs[0]), fresh(now), state[0])
            carry, terms, outputs = step(carry, now, inputs[1])
            return (carry, jax.tree.map(jnp.add, state[1], terms)), outputs

        zeros = jax.tree.map(lambda term: np.zeros(term.shape, term.dtype), terms)
        (carry, sums), outputs = system.scan(whole, (fresh(first), zeros), (anew, inputs), reverse=reverse)
        return carry, sums, outputs

    def forward(self, y: Array, readout: Readout) -> Steps:
        """`y` has shape (T,)."""
        transition, identity = self.transition, np.eye(len(self.system.transition), dtype=y.dtype)
        # P is singular in an ARMA model. Rounding upward keeps it from turning negative there.
        upward = 1 + 2 * jnp.finfo(y.dtype).eps * identity

        def step(carry: tuple[Array, ...], now: System, value: Array) -> tuple[Any, None, Steps]:
            mean, cov, root, largest = carry
            row, observed = now.observation[0], ~jnp.isnan(value)
            cross, loading, prediction = _weighted(row, cov), _weighted(row, root), _weighted(row, mean)
            noise = jnp.maximum(_weighted(row, cross) + now.observation_cov[0, 0], 0)
            variance = noise + _weighted(loading, loading)
            informs, has_noise = observed & (variance > 0), observed & (noise > 0)
            precision, noise_gain = _inverse(variance, informs), cross * _inverse(noise, has_noise)
            share = jnp.where(has_noise, jnp.sqrt(jnp.where(has_noise, noise * precision, 1)), 0)
            shrinking, through_root = Shrinking.of(loading, precision, share), (root * loading).sum(1)
            gain, innovation = (cross + through_root) * precision, jnp.where(observed, value - prediction, 0)
            largest = jnp.maximum(largest, (cov * identity).sum(0))

            mean += gain * innovation
            cov = apart(lambda cov: cov * upward - outer(noise_gain, cross))(cov)
            # (U - noise_gain f') M, where f' M is share f', or lies in the pivot's column alone.
            taken = (root * shrinking.left).sum(1) + jnp.where(shrinking.pivot.any(), 0, share) * noise_gain
            column = (root * shrinking.column).sum(1) - noise_gain * _weighted(loading, shrinking.column)
            root = apart(lambda u: jnp.where(shrinking.pivot, column[:, None], u - outer(taken, shrinking.right)))(root)
            cancellation = _weighted(row * row, largest) * precision
            wanted = (readout(part, row) for part in (mean, cov, root))
            found = Steps(innovation, variance, precision, prediction, gain, loading, shrinking, cancellation, *wanted)
            cov = transition.sandwich(cov) + now.transition_cov
            return (transition.times(mean) + now.transition_offset, cov, transition.times(root), largest), None, found

        def fresh(now: System) -> tuple[Any, ...]:
            return now.initial_mean, 0 * identity, now.initial_cov, 0 * identity[0]

        root, noise = covariance_root(self.system.initial_cov), symmetrised(self.system.transition_cov)
        rooted = self.system._replace(initial_cov=root, transition_cov=noise)
        return replace(self, system=rooted).scan(step, fresh, y)[2]

    def backward(self, steps: Steps, visit: Callable[..., tuple[Any, Any]], inputs: Any = None) -> tuple[Any, Any, Any]:
        """The adjoints of the first state, and the sums and outputs of `visit(later, steps[t], row, inputs[t])`.

        JAX drops whichever adjoints `visit` does not depend on.
        """
        pull, identity = self.transition.T, np.eye(steps.gain.shape[1], dtype=steps.gain.dtype)

        def step(ahead: Adjoints, now: System, inputs: tuple[Steps, Any]) -> tuple[Adjoints, Any, Any]:
            found, row = inputs[0], now.observation[0]
            slope, root_curvature = pull.times(ahead.slope), pull.times(ahead.root_curvature)
            curvature = pull.sandwich(ahead.curvature)
            filtered = Adjoints(slope, curvature, ahead.root_slope, root_curvature, ahead.spread)

            surprise, through_gain = found.innovation * found.precision, _weighted(found.gain, curvature)
            u, d = surprise - _weighted(found.gain, slope), found.precision + _weighted(found.gain, through_gain)
            root_curvature = apart(partial(found.shrinking.times, axis=1))(root_curvature)
            half = d / 2 * row - through_gain
            predicted = Adjoints(
                slope + row * u,
                curvature + outer(row, half) + outer(half, row),
                found.shrinking.times(ahead.root_slope) + found.loading * surprise,
                root_curvature + outer(row, found.loading * found.precision - _weighted(found.gain, root_curvature)),
                found.shrinking.times(ahead.spread),
            )
            return predicted, *visit(Later(ahead, filtered, predicted, u, d, through_gain), found, row, inputs[1])

        last = Adjoints._make([0 * identity[0], 0 * identity, 0 * identity[0], 0 * identity, identity])
        return self.scan(step, lambda _: last, (steps, inputs), reverse=True)


def log_increments(steps: Steps, y: Array) -> Array:
    """log p(y[t] | y[:t]), or 0 where it is missing."""
    terms = safe_log(steps.precision) - steps.precision * steps.innovation**2 - math.log(2 * math.pi)
    return jnp.where(jnp.isnan(y), 0, terms / 2)


def smoothed_mean(later: Later, found: Steps) -> Array:
    return found.mean + (found.cov * later.filtered.slope).sum(1) + (found.root * later.filtered.root_slope).sum(1)


def smoothed_cov(later: Later, found: Steps) -> Array:
    cross = matmul(found.cov, later.filtered.root_curvature)
    spread = matmul(found.root, later.filtered.spread)
    taken = matmul(matmul(found.cov, later.filtered.curvature), found.cov.T) + 2 * matmul(cross, found.root.T)
    return matmul(spread, spread.T) - taken
