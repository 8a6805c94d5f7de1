"""The observations of a dynamic generalised linear model, given its signal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from seqppl.distributions.special import log_binomial, log_negative_binomial, log_poisson
from seqppl.kernels.counts.observations import Counts

LOG_LINKS, LOGIT_LINKS = ("poisson", "negative_binomial"), ("bernoulli", "binomial")
FAMILIES = LOG_LINKS + LOGIT_LINKS
# JAX draws Poisson counts in single precision. Above this mean a skewed normal, whose error is 1 / mean, is closer.
_LARGE_MEAN = 1e4


class Centred(NamedTuple):
    counts: Counts
    centre: Array  # the signal at which each count is about as expected
    log_prob: Array  # of the count there; 0 if it is missing


def _draw_poisson(key: Array, mean: Array) -> Array:
    z = jax.random.normal(key, mean.shape, mean.dtype)
    large = jnp.round(mean + jnp.sqrt(mean) * z + (z**2 - 1) / 6)
    return jnp.where(mean > _LARGE_MEAN, large, jax.random.poisson(key, jnp.minimum(mean, _LARGE_MEAN)))


class Observations(NamedTuple):
    """A family, with its exposure or number of trials and its dispersion, at each step."""

    family: str
    exposure: Array
    dispersion: Array

    @property
    def _size(self) -> Array:
        # With no dispersion the size would be infinite. The added term keeps it finite, and changes no digit.
        return 1 / (self.dispersion**2 + jnp.finfo(self.dispersion.dtype).eps ** 2)

    def centred(self, y: Array) -> Centred:
        seen = ~jnp.isnan(y) & (self.exposure > 0)
        count, exposure = jnp.where(seen, y, 0), jnp.where(seen, self.exposure, 1)
        typical, possible = count + 0.5, seen | ~(y > 0)
        if self.family in LOGIT_LINKS:
            possible &= count <= exposure
            failures = jnp.maximum(exposure - count, 0)
            share, rest = typical / (count + failures + 1), (failures + 0.5) / (count + failures + 1)
            trials, centre = count + failures, jnp.log(share / rest)
            mean, log_prob = trials * share, log_binomial(count, failures, share, rest)
        elif self.family == "poisson":
            trials, centre, mean, log_prob = None, jnp.log(typical / exposure), typical, log_poisson(count, typical)
        else:
            trials, centre = count + self._size, jnp.log(typical / exposure)
            mean = trials * typical / (typical + self._size)
            log_prob = log_negative_binomial(count, self._size, typical / self._size)
        counts = Counts(count, jnp.where(seen, mean, 0), None if trials is None else jnp.where(seen, trials, 0))
        return Centred(counts, centre, jnp.where(possible, jnp.where(seen, log_prob, 0), -jnp.inf))

    def threshold(self, counts: Counts, most: Array) -> Counts:
        """The likelihood that, as a density, is that of the signal below which a count is at most `most`."""
        if counts.trials is None:
            return counts._replace(events=most + 1)
        trials = counts.trials + 1 + (most - counts.events if self.family in LOG_LINKS else 0)
        return Counts(most + 1, counts.mean * trials / counts.trials, trials)

    @property
    def largest(self) -> Array:
        return self.exposure if self.family in LOGIT_LINKS else jnp.where(self.exposure > 0, jnp.inf, 0)

    def moments(self, signal: Array) -> tuple[Array, Array]:
        if self.family in LOGIT_LINKS:
            mean = self.exposure * jax.nn.sigmoid(signal)
            return mean, mean * jax.nn.sigmoid(-signal)
        # The bound keeps a square finite.
        mean = self.exposure * jnp.exp(signal.clip(max=0.4 * jnp.log(jnp.finfo(signal.dtype).max)))
        return mean, mean + (self.dispersion * mean) ** 2

    def draw(self, key: Array, signal: Array) -> Array:
        if self.family == "bernoulli":
            return (jax.random.logistic(key, signal.shape, signal.dtype) < signal) * self.exposure
        if self.family == "binomial":
            return jax.random.binomial(key, self.exposure, jax.nn.sigmoid(signal), signal.shape, signal.dtype)
        mean = self.moments(signal)[0]
        if self.family == "negative_binomial":
            key, gamma_key = jax.random.split(key)
            mean *= jax.random.gamma(gamma_key, self._size, signal.shape, signal.dtype) / self._size
        return _draw_poisson(key, mean)
