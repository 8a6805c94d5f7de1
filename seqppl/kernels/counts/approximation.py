"""A Gaussian site for each count: Laplace's approximation, refined by expectation propagation.

Far from the answer a site is Newton's, the second-order expansion of its log-likelihood. Near it, the site is moved
until putting the true likelihood in its place changes neither the mean nor the variance of its signal. That makes
the log-likelihood stationary in the sites, so its gradient needs no derivative of the iteration.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.linalg import eigh_tridiagonal

from seqppl.kernels.counts import smoothing
from seqppl.kernels.counts.observations import Counts, Tilted
from seqppl.kernels.counts.smoothing import Signal, Sites

# The sizes of the Gauss-Hermite rules, and the standard deviations of the signal past which the next rule takes over.
_NODES, _WIDTHS = (8, 20, 96), (0.3, 1.2)
# A likelihood exceeds its site by more than this only where the Gaussian has no mass. Past so many standard deviations
# it may not exceed it at all, since a run of such ratios would magnify rounding.
_MAX_LOG_RATIO, _FARTHEST = 20.0, 7.0
_MAX_ITERATIONS, _MAX_STEP = 300, 2.0
# An iteration that ends with a larger mismatch than this has failed.
_SETTLED = 0.05
# The iterations before extrapolation may begin, and how many recent proposals it combines.
_PLAIN_ITERATIONS, _MEMORY = 3, 5


@cache
def hermite(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes for a standard normal, and [degree, node] the orthonormal polynomials times the roots of the weights."""
    nodes, basis = eigh_tridiagonal(np.zeros(size), np.sqrt(np.arange(1, size)))
    return nodes, basis


def with_enough_nodes(function: Callable[..., Any], counts: Counts, sd: Array) -> Any:
    """`function(nodes, basis)`, with the smallest Gauss-Hermite rule that suits the widest observed signal."""
    widest = jnp.where(counts.informative, jnp.abs(sd), 0).max()
    rules = [partial(function, *(part.astype(sd.dtype) for part in hermite(size))) for size in _NODES]
    return lax.switch(sum((widest > width).astype(int) for width in _WIDTHS), rules)


def log_excess(counts: Counts, sites: Sites, d: Array) -> Array:
    """The log of each likelihood over its site."""
    return counts.log_ratio(d) - sites.log_value(d)


def ratios(counts: Counts, sites: Sites, mean: Array, sd: Array, nodes: np.ndarray) -> Array:
    """[node, time]: each likelihood over its site, as a multiple of that ratio at the mean."""
    change = log_excess(counts, sites, mean + sd * nodes[:, None]) - log_excess(counts, sites, mean)
    return jnp.exp(jnp.minimum(change, (np.abs(nodes) < _FARTHEST).astype(change.dtype)[:, None] * _MAX_LOG_RATIO))


def _corrected(counts: Counts, sites: Sites, mean: Array, sd: Array) -> Tilted:
    """Each marginal, with the true likelihood in place of its own site."""

    def moments(nodes: np.ndarray, basis: np.ndarray) -> Array:
        return (basis[0] ** 2 * np.stack([nodes**0, nodes, nodes**2])) @ ratios(counts, sites, mean, sd, nodes)

    mass, first, second = with_enough_nodes(moments, counts, sd)
    return Tilted(jnp.log(mass) + log_excess(counts, sites, mean), first / mass, second / mass - (first / mass) ** 2)


class Approximation(NamedTuple):
    sites: Sites
    mean: Array  # of each signal, under those sites
    sd: Array
    log_mass: Array  # of the signal's law times the sites
    log_corrections: Array  # what putting each likelihood in place of its own site adds to that
    following: Sites  # one iteration later
    mismatch: Array  # the largest change that a site still asked of its marginal, in standard deviations

    @property
    def settled(self) -> Array:
        return self.mismatch < _SETTLED


def _newton(counts: Counts, point: Array) -> Sites:
    slope, curvature = counts.derivatives(point)
    return Sites(slope + curvature * point, curvature)


def _first_sites(counts: Counts, zeros: Array) -> Sites:
    """Newton's, at the centres. A Poisson likelihood is skewed, so its site is moved from its mode to its mean."""
    slope, precision = _newton(counts, zeros)
    return Sites(slope - jnp.where(counts.informative, 0.5, zeros) if counts.trials is None else slope, precision)


class _History(NamedTuple):
    """The last few proposals for the sites, and the mismatches that led to them, flattened, in a ring."""

    proposals: Array
    mismatches: Array
    latest: Array
    length: Array

    def with_latest(self, proposal: Array, mismatch: Array, length: Array) -> "_History":
        latest = lax.rem(self.latest + 1, _MEMORY)
        put = partial(lax.dynamic_update_index_in_dim, index=latest, axis=0)
        return _History(put(self.proposals, proposal), put(self.mismatches, mismatch), latest, length)

    def extrapolated(self) -> Array:
        """Anderson's acceleration: the combination of the proposals whose combined mismatch is least."""
        used = (self.latest - jnp.arange(_MEMORY)) % _MEMORY < self.length
        changes, moves = (jnp.where(used[:, None], x[self.latest] - x, 0) for x in (self.mismatches, self.proposals))
        products = changes @ changes.T
        ridge = jnp.diag(jnp.diag(products) * jnp.finfo(products.dtype).eps ** 0.5 + (jnp.diag(products) == 0))
        weights = jnp.linalg.solve(products + ridge, changes @ self.mismatches[self.latest])
        return self.proposals[self.latest] - weights @ moves


class _Iteration(NamedTuple):
    found: Approximation
    point: Array  # about which Newton's sites are expanded
    damping: Array
    history: _History
    number: Array


def approximate(signal: Signal, counts: Counts, tolerance: float = 1e-4) -> Approximation:
    """Nothing in the result has a derivative."""
    signal, counts = lax.stop_gradient((signal, counts))
    eps, seen = float(jnp.finfo(signal.shift.dtype).eps), counts.informative

    def improve(last: _Iteration) -> _Iteration:
        sites = last.found.following
        run = smoothing.forward(signal, sites)
        mean, variance = smoothing.marginals(signal, sites, run)
        sd, point = jnp.sqrt(variance), last.point + (mean - last.point).clip(-_MAX_STEP, _MAX_STEP)
        log_corrections, moved, ratio = _corrected(counts, sites, mean, sd)

        # Quadrature sees a likelihood only if its site is already near it, and the signal varies by more than rounding.
        slope, curvature = counts.derivatives(mean)
        tilt, bend = sd * (slope - sites.slope + sites.precision * mean), variance * (curvature - sites.precision)
        near = (jnp.abs(tilt) < 2.5) & (bend < 6) & (ratio > 0.05)
        mismatches = jnp.where(seen, jnp.where(near, jnp.stack([moved, ratio - 1]), 1), 0)
        mismatch = (jnp.abs(mismatches) + seen * jnp.abs(mean - point)).max()
        added = (1 / ratio - 1) / variance
        step = jnp.stack([added * mean + moved / (ratio * sd), added])

        # Sites that share a wide signal each correct all of its error, and so overshoot together.
        worse = (mismatch > last.found.mismatch) & (last.number > _PLAIN_ITERATIONS)
        damping = jnp.where(worse, jnp.maximum(0.7 * last.damping, 0.25), last.damping)
        matching = seen & near & (variance > eps**0.6)
        proposal = jnp.where(matching, jnp.stack(sites) + damping * step, jnp.stack(_newton(counts, point)))
        steady = (last.number >= _PLAIN_ITERATIONS) & (mismatch < jnp.minimum(2 * last.found.mismatch, 0.5))
        history = last.history.with_latest(proposal.ravel(), mismatches.ravel(), steady * last.history.length + 1)
        slope, precision = lax.cond(steady, history.extrapolated, proposal.ravel).reshape(2, -1)
        # A log-concave likelihood adds precision, whatever rounding or extrapolation says.
        following = Sites(slope - jnp.minimum(precision, 0) * mean, jnp.maximum(precision, 0))
        found = Approximation(sites, mean, sd, run.log_mass, log_corrections, following, mismatch)
        return _Iteration(found, point, damping, history, last.number + 1)

    def unsettled(state: _Iteration) -> Array:
        return (state.found.mismatch > max(tolerance, eps**0.4)) & (state.number < _MAX_ITERATIONS)

    zeros, none = jnp.zeros_like(signal.shift), jnp.zeros((), int)
    sites, one, blank = _first_sites(counts, zeros), jnp.ones_like(zeros[0]), jnp.tile(zeros, (_MEMORY, 2))
    start = Approximation(sites, zeros, zeros, one, zeros, sites, one * jnp.inf)
    return lax.while_loop(
        unsettled, improve, _Iteration(start, zeros, one, _History(blank, blank, none, none), none)
    ).found


def log_likelihood(signal: Signal, counts: Counts, found: Approximation) -> Array:
    """Expectation propagation's estimate of the log of the mean of exp(sum of `log_ratio`)."""
    moving = smoothing.forward(signal, found.following).log_mass
    corrections = found.log_corrections
    if counts.trials is not None:
        # Again, for their derivative in a dispersion.
        corrections = _corrected(counts, found.sites, found.mean, found.sd).log_mass
    corrections = jnp.where(counts.informative, corrections, 0)
    return found.log_mass + corrections.sum() + (moving - lax.stop_gradient(moving))
