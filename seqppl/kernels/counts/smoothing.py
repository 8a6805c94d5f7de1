"""The Kalman filter and smoother of a scalar signal that is seen through Gaussian sites.

States that no noise reaches can be passed as a regression instead, which is de Jong's augmented filter. The loops
then carry no covariance for them.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import matmul, matvec, outer, symmetrised


class Signal(NamedTuple):
    """d[t] = C x[t] + shift[t] + design[t] . beta, where beta is standard normal. The system has one output."""

    system: System
    shift: Array
    design: Array | None = None


class Sites(NamedTuple):
    """The factors exp(slope d - precision d^2 / 2)."""

    slope: Array
    precision: Array

    def log_value(self, d: Array) -> Array:
        return d * (self.slope - self.precision * d / 2)


def as_regression(signal: Signal, noiseless: tuple[int, ...]) -> Signal:
    """The same signal without these states, which start independent. The transition must be constant."""
    system, length = signal.system, len(signal.shift)
    still = np.array(noiseless)
    moving = np.setdiff1d(np.arange(len(system.initial_mean)), still)
    # C A^t, by the binary digits of t.
    rows, power = system.observation.reshape(-1, len(system.initial_mean)), system.transition
    for digit in range((length - 1).bit_length()):
        if system.varies("observation"):
            rows = jnp.where((np.arange(length) >> digit & 1)[:, None] == 1, rows @ power, rows)
        else:
            rows = jnp.vstack([rows, rows[: length - len(rows)] @ power])
        power = power @ power
    smaller = system._replace(
        initial_mean=system.initial_mean[moving],
        initial_cov=system.initial_cov[np.ix_(moving, moving)],
        transition=system.transition[np.ix_(moving, moving)],
        transition_offset=system.transition_offset[..., moving],
        transition_cov=system.transition_cov[..., moving[:, None], moving],
        observation=system.observation[..., moving],
    )
    design = rows[:, still] * jnp.sqrt(system.initial_cov[still, still])
    return Signal(smaller, signal.shift + rows[:, still] @ system.initial_mean[still], design)


class Forward(NamedTuple):
    """The filter's output. The means have a column for the data, and one for each entry of beta."""

    log_mass: Array  # of the signal's law times the sites
    cov: Array  # of x[t], given the sites before t
    cross: Array  # Cov(x[t], d[t]), likewise
    variance: Array  # of d[t], likewise
    kept: Array  # the share of that variance which site t leaves
    predicted: Array  # the mean of d[t]
    pull: Array  # site t moves the mean of x[t] by `cross` times this
    whitener: Array | None  # the inverse of the Cholesky factor of beta's precision
    beta: Array | None  # its mean


def forward(signal: Signal, sites: Sites) -> Forward:
    ahead, (slope, precision) = signal.system.looking_ahead(), sites

    def spread(cov: Array, now: System, precision: Array) -> tuple[Array, Any]:
        cross = matvec(cov, now.observation[0])
        variance = (cross * now.observation[0]).sum()
        kept = 1 / (1 + precision * variance)
        filtered = cov * kept if len(cov) == 1 else cov - outer(cross * (kept * precision), cross)
        moved = matmul(matmul(now.transition, filtered), now.transition.T)
        return symmetrised(moved) + now.transition_cov, (cov, cross)

    cov, cross = ahead.scan(spread, signal.system.initial_cov, precision)[1]
    variance = (cross * ahead.observation[..., 0, :]).sum(-1)
    kept = 1 / (1 + precision * variance)
    shifts = signal.shift[:, None] if signal.design is None else jnp.column_stack([signal.shift, signal.design])
    first = np.eye(1, shifts.shape[1], dtype=shifts.dtype)[0]

    def centre(mean: Array, now: System, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        own, gain = inputs
        output = matmul(now.observation, mean)[0]
        return matmul(now.transition, mean - outer(gain, output)) + own, output

    weight = kept * precision
    drive = outer(kept * slope, first) - weight[:, None] * shifts
    own = outer(matvec(ahead.transition, cross), drive) + outer(ahead.transition_offset, first)
    start = outer(signal.system.initial_mean, first)
    outputs = ahead.scan(centre, start, (own, cross * weight[:, None]))[1]
    predicted, pull = outputs + shifts, drive - weight[:, None] * outputs
    log_mass = (jnp.log(kept) / 2 + kept * (sites.log_value(predicted[:, 0]) + slope**2 * variance / 2)).sum()
    if signal.design is None:
        return Forward(log_mass, cov, cross, variance, kept, predicted, pull, None, None)

    products = predicted[:, 1:].T @ pull
    identity = jnp.eye(len(products), dtype=products.dtype)
    root = jnp.linalg.cholesky(identity - products[:, 1:])
    whitener = solve_triangular(root, identity, lower=True)
    score = matvec(whitener, products[:, 0])
    log_mass += (score**2).sum() / 2 - jnp.log(jnp.diag(root)).sum()
    return Forward(log_mass, cov, cross, variance, kept, predicted, pull, whitener, matvec(whitener.T, score))


def marginals(signal: Signal, sites: Sites, run: Forward) -> tuple[Array, Array]:
    """The mean and variance of each d[t], given all the sites."""
    ahead, weight = signal.system.looking_ahead(), run.kept * sites.precision

    def slopes(later: Array, now: System, inputs: tuple[Array, ...]) -> tuple[Array, Array]:
        cross, weight, pull = inputs
        later = matmul(now.transition.T, later)
        felt = matmul(cross[None], later)[0]
        return later + outer(now.observation[0], pull - weight * felt), felt

    def curvatures(later: Array, now: System, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        (cross, weight), row = inputs, now.observation[0]
        later = matmul(matmul(now.transition.T, later), now.transition)
        pushed = matvec(later, cross)
        felt = (cross * pushed).sum()
        half = row * (weight * (1 + weight * felt) / 2) - weight * pushed
        return later + outer(row, half) + outer(half, row), felt

    zeros = jnp.zeros((run.cross.shape[1], run.pull.shape[1]), weight.dtype)
    felt = ahead.scan(slopes, zeros, (run.cross, weight, run.pull), reverse=True)[1]
    means = run.predicted + run.variance[:, None] * run.pull + run.kept[:, None] * felt
    felt = ahead.scan(curvatures, jnp.zeros_like(run.cov[0]), (run.cross, weight), reverse=True)[1]
    variance = jnp.maximum(run.kept * (run.variance - run.kept * felt), 0)
    if run.whitener is None:
        return means[:, 0], variance
    return means[:, 0] + means[:, 1:] @ run.beta, variance + ((run.whitener @ means[:, 1:].T) ** 2).sum(0)
