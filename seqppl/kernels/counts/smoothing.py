"""The Kalman filter and smoother of a scalar signal that is seen through Gaussian sites.

States that no noise reaches can be passed as a regression instead, which is de Jong's augmented filter. The loops
then carry no covariance for them.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from seqppl.kernels import loops
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import in_pairs, matmul, matvec, outer, symmetrised, vecmat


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


def _seen_from_start(system: System, length: int) -> Array:
    """C[t] A^t."""
    rows, power = system.observation[..., 0, :], system.transition
    if not system.varies("observation"):
        return loops.scan(lambda row, _: (vecmat(row, power), row), rows, length=length)[1]
    for digit in range((length - 1).bit_length()):
        rows = jnp.where((np.arange(length) >> digit & 1)[:, None] == 1, rows @ power, rows)
        power = power @ power
    return rows


def as_regression(signal: Signal, noiseless: tuple[int, ...]) -> Signal:
    """The same signal without these states, which start independent. The transition must be constant."""
    system, length = signal.system, len(signal.shift)
    still = np.array(noiseless)
    moving = np.setdiff1d(np.arange(len(system.initial_mean)), still)
    rows = _seen_from_start(system, length)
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
    system, (slope, precision) = signal.system, sites
    shifts = signal.shift[:, None] if signal.design is None else jnp.column_stack([signal.shift, signal.design])
    first = np.eye(1, shifts.shape[1], dtype=shifts.dtype)[0]

    def step(carry: tuple[Array, Array], now: System, inputs: tuple[Sites, Array]) -> tuple[Any, Any]:
        (mean, cov), (site, shift), row = carry, inputs, now.observation[0]
        cross = matvec(cov, row)
        kept = 1 / (1 + site.precision * (cross * row).sum())
        predicted = matmul(now.observation, mean)[0] + shift
        pull = kept * site.slope * first - kept * site.precision * predicted
        filtered = cov * kept if len(cov) == 1 else cov - outer(cross * (kept * site.precision), cross)
        moved = matmul(matmul(now.transition, filtered), now.transition.T)
        mean = matmul(now.transition, mean + outer(cross, pull)) + outer(now.transition_offset, first)
        return (mean, symmetrised(moved) + now.transition_cov), (cov, cross, predicted, pull)

    start = outer(system.initial_mean, first), system.initial_cov
    cov, cross, predicted, pull = system.looking_ahead().scan(step, start, (sites, shifts))[1]
    variance = (cross * system.observation[..., 0, :]).sum(-1)
    kept = 1 / (1 + precision * variance)
    log_mass = (jnp.log(kept) / 2 + kept * (sites.log_value(predicted[:, 0]) + slope**2 * variance / 2)).sum()
    if signal.design is None:
        return Forward(log_mass, cov, cross, variance, kept, predicted, pull, None, None)

    # Here and in `marginals`, taking the data's column out of the long arrays would cost more than multiplying it.
    products = (predicted.T @ pull)[1:]
    identity = jnp.eye(len(products), dtype=products.dtype)
    root = jnp.linalg.cholesky(identity - products[:, 1:])
    whitener = solve_triangular(root, identity, lower=True)
    score = matvec(whitener, products[:, 0])
    log_mass += (score**2).sum() / 2 - jnp.log(jnp.diag(root)).sum()
    return Forward(log_mass, cov, cross, variance, kept, predicted, pull, whitener, matvec(whitener.T, score))


def marginals(signal: Signal, sites: Sites, run: Forward) -> tuple[Array, Array]:
    """The mean and variance of each d[t], given all the sites."""

    def step(later: tuple[Array, Array], now: System, inputs: tuple[Array, ...]) -> tuple[Any, Any]:
        (weight, cross, variance, kept, predicted, pull), row = inputs, now.observation[0]
        slopes = matmul(now.transition.T, later[0])
        curvature = matmul(matmul(now.transition.T, later[1]), now.transition)
        pushed = matvec(curvature, cross)
        moved, narrowed = matmul(cross[None], slopes)[0], (cross * pushed).sum()
        half = row * (weight * (1 + weight * narrowed) / 2) - weight * pushed
        earlier = slopes + outer(row, pull - weight * moved), curvature + outer(row, half) + outer(half, row)
        return earlier, (predicted + variance * pull + kept * moved, narrowed)

    last = jnp.zeros((run.cross.shape[1], run.pull.shape[1]), run.pull.dtype), jnp.zeros_like(run.cov[0])
    inputs = run.kept * sites.precision, run.cross, run.variance, run.kept, run.predicted, run.pull
    means, narrowed = signal.system.looking_ahead().scan(step, last, inputs, reverse=True)[1]
    variance = jnp.maximum(run.kept * (run.variance - run.kept * narrowed), 0)
    if run.whitener is None or run.beta is None:
        return means[:, 0], variance
    found = jnp.vstack([jnp.append(1, run.beta), jnp.pad(run.whitener, ((0, 0), (1, 0)))]) @ means.T
    return found[0], variance + in_pairs(jnp.add, [row**2 for row in found[1:]])
