"""The log-probability of a count as a function of its signal, and integrals of it against a normal law.

The signal is measured from a centre at which the count is about as expected, so that large counts keep their digits.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import log_ndtr, logsumexp

# exp of more than this would overflow a product in float32, and no count is as far below its mean.
_MAX_EXPONENT = 60.0
# A log-concave density is integrated out to where it has fallen by so many nats.
_DROP = 30.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(24)


class Counts(NamedTuple):
    """At a signal d from the centre, log p(count) has changed by

    count d - mean (exp(d) - 1)                   for a Poisson law, and otherwise by
    count d - trials log(1 + share (exp(d) - 1)), where share = mean / trials.

    A negative binomial has count + size trials. A step that says nothing has count and mean 0.
    """

    events: Array
    mean: Array
    trials: Array | None

    @property
    def informative(self) -> Array:
        return self.mean > 0

    @property
    def _share(self) -> Array:
        return self.mean / jnp.where(self.informative, self.trials, 1)  # type: ignore[arg-type]

    def log_ratio(self, d: Array) -> Array:
        near = jnp.minimum(d, _MAX_EXPONENT)
        growth = jnp.exp(near) - 1
        if self.trials is None:
            return self.events * near - self.mean * growth
        return self.events * d - self.trials * (jnp.log1p(self._share * growth) + self.informative * (d - near))

    def derivatives(self, d: Array) -> tuple[Array, Array]:
        """The first derivative of `log_ratio`, and minus the second."""
        factor = jnp.exp(jnp.minimum(d, _MAX_EXPONENT))
        if self.trials is None:
            return self.events - self.mean * factor, self.mean * factor
        total = 1 + self._share * (factor - 1)
        expected = self.mean * factor / total
        return self.events - expected, expected * (1 - self._share) / total


def _bisect(rising: Callable[[Array], Array], low: Array, high: Array, steps: int) -> Array:
    """The point between these at which `rising` turns false, or just past it."""

    def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        middle = (bounds[0] + bounds[1]) / 2
        onward = rising(middle)
        return jnp.where(onward, middle, bounds[0]), jnp.where(onward, bounds[1], middle)

    return lax.fori_loop(0, steps, halve, (low, high))[1]


def _span(counts: Counts, mean: Array, variance: Array) -> Array:
    """[3, ...]: where the count's likelihood times N(mean, variance) begins, peaks and ends, in sds from the mean."""
    sd = jnp.sqrt(variance)

    def log_density(z: Array) -> Array:
        return counts.log_ratio(mean + sd * z) - z**2 / 2

    # At the peak, z is sd times the slope of the likelihood, which falls as z rises.
    reach = jnp.arcsinh(sd * counts.derivatives(mean)[0])
    bounds = jnp.minimum(reach, 0), jnp.maximum(reach, 0)
    peak = jnp.sinh(_bisect(lambda u: sd * counts.derivatives(mean + sd * jnp.sinh(u))[0] > jnp.sinh(u), *bounds, 40))
    lowest, sides = log_density(peak) - _DROP, jnp.stack([-jnp.ones_like(peak), jnp.ones_like(peak)])
    bounds = jnp.full_like(sides, -25), jnp.full_like(sides, math.log(2 * _DROP) / 2)
    ends = peak + sides * jnp.exp(_bisect(lambda u: log_density(peak + sides * jnp.exp(u)) > lowest, *bounds, 8))
    return jnp.stack([ends[0], peak, ends[1]])


def _panels(breaks: Array) -> tuple[Array, Array]:
    """Gauss-Legendre nodes and weights between successive breaks, along the first axis."""
    shape = (-1, *[1] * breaks.ndim)
    half = (breaks[1:] - breaks[:-1]) / 2
    nodes = breaks[:-1] + half * (1 + _NODES.astype(half.dtype).reshape(shape))
    weights = half * _WEIGHTS.astype(half.dtype).reshape(shape)
    return nodes.reshape(-1, *breaks.shape[1:]), weights.reshape(-1, *breaks.shape[1:])


class Tilted(NamedTuple):
    """A normal law times a count's likelihood: the log of its mass, and its moments in sds from the normal's mean."""

    log_mass: Array
    mean: Array
    variance: Array


def tilted(counts: Counts, mean: Array, variance: Array) -> Tilted:
    """Accurate however wide the normal law is, and however far the count is from it."""
    z, weights = _panels(_span(counts, mean, variance))
    terms = counts.log_ratio(mean + jnp.sqrt(variance) * z) - (z**2 + math.log(2 * math.pi)) / 2
    log_mass = logsumexp(terms, 0, weights)
    weights *= jnp.exp(terms - log_mass)
    centre = (weights * z).sum(0)
    return Tilted(log_mass, centre, (weights * (z - centre) ** 2).sum(0))


def log_tails(threshold: Counts, mean: Array, variance: Array) -> tuple[Array, Array]:
    """log P(signal < G) and log P(signal > G), where the density of G is in proportion to the likelihood `threshold`.

    A count is at most y if its signal is below such a G: the log of a gamma variable, or the logit of a beta.
    """
    sd, wide = jnp.sqrt(variance).clip(min=jnp.finfo(variance.dtype).eps), jnp.full_like(variance, 1e6)
    own = _span(threshold, jnp.zeros_like(mean), wide) * jnp.sqrt(wide)
    g, weights = _panels(jnp.sort(jnp.concatenate([own, jnp.stack([mean - 8 * sd, mean, mean + 8 * sd])]), axis=0))
    terms = jax.nn.log_softmax(threshold.log_ratio(g) + jnp.log(weights), 0)
    return logsumexp(terms + log_ndtr((g - mean) / sd), 0), logsumexp(terms + log_ndtr((mean - g) / sd), 0)
