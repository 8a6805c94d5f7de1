"""Integrals of densities with one peak, by Gauss-Legendre rules that adapt to its place and width.

JAX's incomplete gamma and beta functions lose their digits at large parameters, and the latter has no derivative
in them. These integrals have a fixed cost, and a small relative error far into the tails.
"""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seqppl.distributions.special import MAX_DF, log_logit_beta, log_poisson, log_von_mises

LogDensity = Callable[[Array], Array]

# A rule ends where the density has fallen by so many nats. That is sought within a factor of e^20 of the scale.
_NEGLIGIBLE = 32
_SEARCH_RANGE, _BISECTIONS = 20, 8
_TAIL_POINTS, _INTERVAL_POINTS = 40, 20


def _outward_rule(log_density: LogDensity, scale: Array, limit: Any, points: int) -> tuple[Array, Array]:
    """Nodes and weights, on a new first axis, for a density that falls as its argument goes from 0 to `limit`."""
    top = log_density(jnp.zeros_like(scale))

    def bisect(step: Array, reach: Array) -> Array:
        nearer = reach * jnp.exp(-_SEARCH_RANGE * 0.5 ** step.astype(reach.dtype))
        return jnp.where(log_density(jnp.minimum(nearer, limit)) < top - _NEGLIGIBLE, nearer, reach)

    farthest = jnp.broadcast_to(scale * math.exp(_SEARCH_RANGE), top.shape).astype(top.dtype)
    reach = jnp.minimum(lax.fori_loop(0, _BISECTIONS, bisect, farthest), limit)
    # Under a hyperbolic sine the nodes are even within the scale, and spread geometrically along a heavy tail.
    span = jnp.arcsinh(reach / scale)
    nodes, weights = (
        jnp.asarray(part, top.dtype).reshape(-1, *[1] * top.ndim) for part in np.polynomial.legendre.leggauss(points)
    )
    stretched = jnp.sinh(span * (nodes + 1) / 2)
    return scale * stretched, scale * span / 2 * weights * jnp.sqrt(1 + stretched**2)


def interval_terms(log_density: LogDensity, lower: Any, upper: Any, mode: Array, scale: Array) -> tuple[Array, Array]:
    """Points in an interval, on a new first axis, and the logarithm of each one's part of the integral.

    Derivatives pass through the density alone, so the interval's ends must not depend on a parameter.
    """
    start, scale, lower, upper = map(
        lax.stop_gradient, jnp.broadcast_arrays(jnp.clip(mode, lower, upper), scale, lower, upper)
    )
    sides = jnp.array([-1, 1], start.dtype).reshape(2, *[1] * start.ndim)
    limits = jnp.stack([start - lower, upper - start])
    distances, weights = _outward_rule(lambda d: log_density(start + sides * d), scale, limits, _INTERVAL_POINTS)
    points = start + sides * distances
    terms = log_density(points) + jnp.log(weights)
    return points.reshape(-1, *points.shape[2:]), terms.reshape(-1, *terms.shape[2:])


def _tail(log_density: LogDensity, scale: Array, limit: Any = jnp.inf) -> Array:
    distances, weights = _outward_rule(log_density, scale, limit, _TAIL_POINTS)
    return (weights * jnp.exp(log_density(distances))).sum(0)


def log_scale_width(shape: Array) -> Array:
    """The shortest distance over which the density of the logarithm of a gamma variable bends."""
    return lax.rsqrt(jnp.maximum(shape, 1))


def gamma_tails(shape: Array, x: Array) -> tuple[Array, Array]:
    """P(X < x) and P(X > x) at unit rate. The logarithm of X has a concave log-density at every shape."""
    side, at_x = jnp.where(x < shape, -1, 1), log_poisson(shape, x) + jnp.log(shape)
    tail = _tail(lambda d: shape * side * d - x * jnp.expm1(side * d), log_scale_width(shape)) * jnp.exp(at_x)
    return jnp.where(x < shape, tail, 1 - tail), jnp.where(x < shape, 1 - tail, tail)


def beta_cdf(a: Array, b: Array, p: Array, q: Array) -> Array:
    """P(X < p) for a Beta(a, b) variable, by way of its logit. `q` is 1 - p."""
    below_mode = p * b < q * a
    # Of p and q, the smaller has the digits.
    own, least = jnp.where(p < q, a, b), jnp.minimum(p, q)
    side = jnp.where(below_mode == (p < q), -1, 1)
    overflow = 0.9 * math.log(jnp.finfo(least.dtype).max)

    def relative(d: Array) -> Array:
        near = jnp.minimum(side * d, overflow)
        return own * side * d - (a + b) * (jnp.log1p(least * jnp.expm1(near)) + (side * d - near))

    tail = _tail(relative, log_scale_width(jnp.minimum(a, b))) * jnp.exp(log_logit_beta(a, b, p, q))
    return jnp.where(below_mode, tail, 1 - tail)


def student_cdf(z: Array, df: Array) -> Array:
    df = jnp.minimum(df, MAX_DF)
    tail = beta_cdf(df / 2, jnp.full_like(df, 0.5), df / (df + z**2), z**2 / (df + z**2)) / 2
    return jnp.where(z < 0, tail, 1 - tail)


def von_mises_turns(angle: Array, concentration: Array) -> Array:
    """The mass between the mean and an angle from it, which is signed and gains one with each whole turn."""
    turns = jnp.round(angle / (2 * math.pi))
    angle -= 2 * math.pi * turns

    def log_density(d: Array) -> Array:
        return log_von_mises(jnp.sin((abs(angle) + d) / 2), concentration)

    return turns + jnp.sign(angle) * (0.5 - _tail(log_density, log_scale_width(concentration), math.pi - abs(angle)))
