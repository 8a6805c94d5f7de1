"""One sequence of counts under a dynamic generalised linear model, as the kernels take it."""

import math
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.distributions.base import Parameters
from seqppl.distributions.emission import normal_scores
from seqppl.distributions.glm_families import Observations
from seqppl.kernels import windows
from seqppl.kernels.counts import approximation, filtering, importance, one_state, smoothing
from seqppl.kernels.counts.observations import log_tails, tilted
from seqppl.kernels.gaussian.system import System

# A sampled path is chosen from among this many, which leaves about 1 / PARTICLES of the approximation's error.
PARTICLES = 32


class CountProblem:
    def __init__(
        self, parameters: Parameters, y: Array, family: str, diffuse: tuple[int, ...], noiseless: tuple[int, ...]
    ) -> None:
        self.parameters, self.y, self.diffuse = parameters, y, np.array(diffuse, int)
        self.observations = Observations(
            family, *(jnp.broadcast_to(parameters[name], y.shape) for name in ("exposure", "dispersion"))
        )
        self.counts, self.centre, self.at_centre = self.observations.centred(y)
        self.shift = parameters["observation_offset"] - self.centre
        self.position = windows.positions(parameters["starts"], len(y))
        moves = ("initial_mean", "initial_cov", "transition", "transition_offset", "transition_cov")
        self.unstarted = System(
            **{name: parameters[name] for name in moves},
            observation=parameters["observation"][..., None, :],
            observation_cov=jnp.zeros((1, 1), y.dtype),
        )
        self.system = self.unstarted.restarting(parameters["starts"])
        self.signal = smoothing.Signal(self.system, self.shift)
        self.size = len(self.system.initial_mean)
        if 0 < len(noiseless) < self.size and not self.system.varies("transition"):
            self.signal = smoothing.as_regression(self.signal, noiseless)

    # Given all the counts.

    @cached_property
    def found(self) -> approximation.Approximation:
        return approximation.approximate(self.signal, self.counts)

    @cached_property
    def chain(self) -> importance.Chain:
        return importance.conditioned(self.unstarted, self.position == 0, self.shift, self.found.sites)

    @property
    def _proposal(self) -> tuple[importance.Chain, approximation.Counts, smoothing.Sites]:
        return self.chain, self.counts, self.found.sites

    def _constant(self) -> Array:
        """The counts' probability at their centres, less the normalising constant of each diffuse start."""
        if not len(self.diffuse):
            return self.at_centre.sum()
        seen = self.counts.informative
        sequences = (seen & (windows.count_before(seen, self.position) == 0)).sum()
        variances = jnp.diag(self.system.initial_cov)[self.diffuse]
        return self.at_centre.sum() + sequences * jnp.log(2 * math.pi * variances).sum() / 2

    def log_likelihood(self) -> Array:
        if self.size == 1:
            # Quadrature removes the error of the sites, so they need not settle.
            found = approximation.approximate(self.signal, self.counts, 1e-2)
            value = one_state.log_likelihood(self.signal, self.counts, found.following)
        else:
            found, value = self.found, approximation.log_likelihood(self.signal, self.counts, self.found)
        return jnp.where(found.settled & jnp.isfinite(value), value + self._constant(), -jnp.inf)

    def log_correction(self, key: Array, particles: int, runs: int) -> Array:
        proposal = self._proposal
        sampled = jax.lax.map(
            lambda key: importance.log_mean_weight(key, *proposal, particles), jax.random.split(key, runs)
        )
        return self.found.log_mass + sampled + self._constant() - self.log_likelihood()

    def sample_states(self, key: Array) -> Array:
        return importance.sample_path(key, *self._proposal, PARTICLES)

    def fresh(self, key: Array) -> Array:
        path_key, key = jax.random.split(key)
        signal = (self.sample_states(path_key) * self.parameters["observation"]).sum(-1)
        return self.observations.draw(key, signal + self.parameters["observation_offset"])

    def sample_ahead(self, key: Array, rows: Array, paths: int) -> Array:
        path_key, order_key, key = jax.random.split(key, 3)
        signal = importance.sample_ahead(path_key, *self._proposal, max(PARTICLES, paths + paths % 2), rows)
        signal = jax.random.permutation(order_key, signal.T)[:paths] + self.centre[rows]
        family, exposure, dispersion = self.observations
        return Observations(family, exposure[rows], dispersion[rows]).draw(key, signal)

    def fitted_moments(self) -> tuple[Array, Array]:
        found, (nodes, basis) = self.found, approximation.hermite(32)
        ratios = approximation.ratios(self.counts, found.sites, found.mean, found.sd, nodes)
        weights = basis[0, :, None] ** 2 * ratios
        weights /= weights.sum(0)
        means, variances = self.observations.moments(self.centre + found.mean + found.sd * nodes[:, None])
        mean = (weights * means).sum(0)
        variance = (weights * (variances + (means - mean) ** 2)).sum(0)
        # The moments of a wide signal's exponential lie in its tail, where the approximation is not to be trusted.
        trusted = self.counts.informative | (found.sd < 1)
        return jnp.where(trusted, mean, jnp.nan), jnp.where(trusted, variance, jnp.nan)

    def _cavity(self) -> tuple[Array, Array]:
        """The mean and variance of the signal, about its centre, given every other count."""
        found = self.found
        variance = found.sd**2 / (1 - found.sites.precision * found.sd**2)
        return found.mean - variance * (found.sites.slope - found.sites.precision * found.mean), variance

    def sample_left_out(self, key: Array) -> Array:
        (mean, variance), (signal_key, key) = self._cavity(), jax.random.split(key)
        noise = jax.random.normal(signal_key, mean.shape, mean.dtype)
        return self.observations.draw(key, self.centre + mean + jnp.sqrt(variance) * noise)

    def leave_one_out(self) -> Array:
        mean, variance = self._cavity()
        terms = self.at_centre + jnp.where(self.counts.informative, tilted(self.counts, mean, variance).log_mass, 0)
        return jnp.where(jnp.isnan(self.y), jnp.nan, terms)

    # Given the counts so far.

    @cached_property
    def filtered(self) -> filtering.Filtered:
        return filtering.filter(self.system, self.shift, self.counts)

    def _scored(self, terms: Array) -> Array:
        unscored = jnp.isnan(self.y)
        if len(self.diffuse):
            is_diffuse = np.isin(np.arange(self.size), self.diffuse)
            cov = jnp.diag(is_diffuse * jnp.diag(self.system.initial_cov))
            system = self.unstarted._replace(initial_cov=cov, transition_cov=0 * cov)
            unscored |= filtering.pinning(system.restarting(self.parameters["starts"]), self.counts.informative)
        return jnp.where(unscored & ~jnp.isneginf(self.at_centre), jnp.nan, terms)

    def one_step(self) -> Array:
        return self._scored(self.at_centre + self.filtered.log_increments)

    def residual_bounds(self) -> tuple[Array, Array]:
        def score(most: Array) -> Array:
            threshold = self.observations.threshold(self.counts, most)
            below, above = log_tails(threshold, self.filtered.signal_mean, self.filtered.signal_variance)
            certain = jnp.where(most < 0, 0.0, 1.0)
            inside = (most >= 0) & (most < self.observations.largest)
            below, above = jnp.where(inside, jnp.exp(below), certain), jnp.where(inside, jnp.exp(above), 1 - certain)
            return jnp.where(below < above, normal_scores(below), -normal_scores(above))

        low, high = jax.vmap(score)(jnp.stack([self.counts.events - 1, self.counts.events]))
        return self._scored(low), self._scored(high)
