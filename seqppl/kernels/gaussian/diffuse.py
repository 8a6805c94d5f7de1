"""The log-likelihood under a diffuse start, given the observations that serve to pin the state down.

With n states and one output, the first n observations h fix the state up to noise:

    x[n] = M h + sum over k = 1..n of W[k] (b + state noise[k]) - M (output noise),

where M = A^n O^-1, the rows of O are C A^t, W[n] = I, and W[k] = W[k+1] A - M[:, k] C. Nothing in that is large, so
the rest of the series can take the fast forms of the filter.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from seqppl.kernels.autodiff import fast_if, with_gradient
from seqppl.kernels.gaussian.likelihood import Score, fast_score, root_score
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import covariance_root, diagonal, invert_lower, matmul, matvec, outer, triangularise
from seqppl.kernels.parallel_scan import use_parallel_scan

# Below so many steps times states, a whole fit gains less than the second form takes to compile.
_MIN_WORK = 1000


class _Weights(NamedTuple):
    rows: Array  # O
    power: Array  # A^n
    of_head: Array  # M
    of_noise: Array  # W[1..n]
    sound: Array  # whether the start is diffuse in every direction, and the observations see each


def _weights(system: System, vague: Array) -> _Weights:
    transition, observation = system.transition, system.observation[0]
    identity = jnp.eye(len(observation), dtype=transition.dtype)
    power, rows = lax.scan(
        lambda power, _: (matmul(power, transition), matvec(power.T, observation)), identity, length=len(identity)
    )
    lower, _ = triangularise(rows, len(rows))
    whitener = invert_lower(lower)
    of_head = matmul(power, matmul(matmul(whitener, rows).T, whitener))

    def earlier(weight: Array, column: Array) -> tuple[Array, Array]:
        return matmul(weight, transition) - outer(column, observation), weight

    of_start, of_noise = lax.scan(earlier, identity, of_head.T, reverse=True)
    spread, _ = triangularise(matmul(rows, covariance_root(system.initial_cov)), len(rows))
    forgotten = jnp.abs(of_start).max() < jnp.finfo(transition.dtype).eps ** (2 / 3)
    # `vague` lies halfway to the initial variance, on a log scale. This asks for most of the other half.
    wide = diagonal(spread) ** 2 > vague**0.25 * diagonal(system.initial_cov).max() ** 0.75
    return _Weights(rows, power, of_head, of_noise, forgotten & wide.all())


def _score(system: System, y: Array, vague: Array) -> Score:
    states = len(system.initial_mean)
    short = len(y) <= states or len(y) * states < _MIN_WORK
    if y.shape[1] > 1 or short or system.varying or use_parallel_scan(len(y), states):
        return root_score(system, y, vague)
    rows, power, of_head, of_noise, sound = _weights(system, vague)

    def after_diffuse_steps(system: System, y: Array) -> tuple[System, Array]:
        # The initial mean cancels. Working about it keeps the digits of data that lies far from zero.
        mean = matvec(power, system.initial_mean) + matvec(of_head, y[:states, 0] - matvec(rows, system.initial_mean))
        mean += matvec(of_noise.sum(0), system.transition_offset)
        cov = matmul(matmul(of_noise, system.transition_cov), of_noise.mT).sum(0)
        cov += system.observation_cov[0, 0] * matmul(of_head, of_head.T)
        return system._replace(initial_mean=mean, initial_cov=cov), y[states:]

    def failed(*arguments: Any) -> Score:
        return jnp.array(-jnp.inf, y.dtype), jax.tree.map(jnp.zeros_like, arguments)

    def attempt() -> Score:
        rest, pull_back = jax.vjp(after_diffuse_steps, system, y)
        value, gradient = fast_score(*rest, lambda: failed(*rest))
        return value, pull_back(gradient)

    # Both failures lead to one copy of the square-root form, which is slow to compile.
    found = fast_if(sound & jnp.isfinite(y[:states]).all(), attempt, lambda: failed(system, y))
    return fast_if(jnp.isfinite(found[0]), lambda: found, lambda: root_score(system, y, vague))


def _value_and_gradient(system: System, y: Array, vague: Array) -> tuple[Array, tuple[System, Array, Array]]:
    value, gradient = _score(system, y, vague)
    return value, (*gradient, jnp.zeros_like(vague))


# The given observations are those whose predictive variance exceeds `vague`. Their terms depend on A and C alone,
# so the gradient holds for all else.
diffuse_log_likelihood = with_gradient(lambda *args: _value_and_gradient(*args)[0], _value_and_gradient)
