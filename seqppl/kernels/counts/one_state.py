"""The exact likelihood of a model with one state, by quadrature around its Gaussian approximation.

Under the approximation the standardised states are a Gaussian chain. A step with correlation rho multiplies the
Hermite coefficient of degree n by rho^n (Mehler's formula), and an observation multiplies the values at the nodes by
its likelihood over its site. Unlike a grid, that needs no more nodes as the state's noise shrinks.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.kernels import loops
from seqppl.kernels.counts import smoothing
from seqppl.kernels.counts.approximation import log_excess, ratios, with_enough_nodes
from seqppl.kernels.counts.observations import Counts
from seqppl.kernels.counts.smoothing import Forward, Signal, Sites
from seqppl.kernels.matrices import inverse_sqrt


def _chain(signal: Signal, run: Forward) -> tuple[Array, Array]:
    """Each signal's standard deviation, with the sign of its weight, and each state's correlation with the last."""
    ahead, predicted = signal.system.looking_ahead(), run.cov[:, 0, 0]
    move, noise, filtered = ahead.transition[..., 0, 0], ahead.transition_cov[..., 0, 0], predicted * run.kept
    following = move**2 * filtered + noise
    informed = (following > 0) & (jnp.arange(len(predicted)) < len(predicted) - 1)
    following = jnp.where(informed, following, 1)
    gain, left = jnp.where(informed, move * filtered / following, 0), jnp.where(informed, noise / following, 1)

    def earlier(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return (now[0] + now[1] ** 2 * later,) * 2

    variance = loops.scan(earlier, jnp.zeros_like(filtered[0]), (filtered * left, gain), reverse=True)[1]
    inverse_sd = inverse_sqrt(variance, variance > 0)
    sd = variance * inverse_sd
    return signal.system.observation[..., 0, 0] * sd, jnp.roll(gain * inverse_sd, 1) * sd


def log_likelihood(signal: Signal, counts: Counts, sites: Sites) -> Array:
    """The log of the mean of exp(sum of `log_ratio`). Any sites near the best give the same value."""
    run = smoothing.forward(signal, sites)
    mean, (sd, correlation) = smoothing.marginals(signal, sites, run)[0], _chain(signal, run)

    def remainder(nodes: np.ndarray, basis: np.ndarray) -> Array:
        powers, factor = jnp.ones_like(sd)[:, None], correlation[:, None]
        while powers.shape[1] < len(nodes):
            powers, factor = jnp.hstack([powers, powers * factor]), factor**2

        def step(coefficients: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            coefficients = basis @ (now[1] * ((now[0] * coefficients) @ basis))
            return coefficients / coefficients[0], coefficients[0]

        inputs = powers[:, : len(nodes)], ratios(counts, sites, mean, sd, nodes).T
        return jnp.log(loops.scan(step, jnp.eye(1, len(nodes), dtype=sd.dtype)[0], inputs)[1]).sum()

    return run.log_mass + log_excess(counts, sites, mean).sum() + with_enough_nodes(remainder, counts, sd)
