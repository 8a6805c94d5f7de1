"""The log-likelihood of a linear-Gaussian system, and its gradient from the smoother.

With smoothed means x, adjoints r, N, u, D and B[t] = N[t+1] A P[t|t], the derivative with respect to

    b  is  r[t+1]        Q  is  (r r' - N) / 2        A  is  r[t+1] x[t]' - B[t]
    y  is  -u[t]         R  is  (u u' - D) / 2        C  is  u[t] x[t]' - K' (I - A' B[t]).

No covariance is inverted, so singular noise needs no special case.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from seqppl.kernels.autodiff import fast_if, with_gradient
from seqppl.kernels.gaussian import covariance_form, passes, root_form
from seqppl.kernels.gaussian.passes import Adjoint, Gains
from seqppl.kernels.gaussian.system import System
from seqppl.kernels.matrices import covariance_root, diagonal, invert_lower, matmul, matvec, outer, symmetrised
from seqppl.kernels.parallel_scan import use_parallel_scan


class Score(NamedTuple):
    value: Array
    # The derivatives.
    system: System
    y: Array
    smoothed: Array


# Steady-state gains are looked for at the start of a series, if it is long enough to repay compiling that.
_MIN_SETTLING_STEPS, _AMPLE_SETTLING_STEPS = 64, 512
_MIN_STEADY_STATE_LENGTH = 1024


def _gradient(
    system: System,
    gains: Gains,
    slopes: Adjoint,
    curvatures: Adjoint,
    smoothed: Array,
    curvature_times_cov: Array,
    skipped: Array | None = None,
) -> tuple[System, Array]:
    r, u = slopes.next_state, slopes.output

    def over_time(
        name: str, left: Array, right: Array, data_free: Array, *, move: bool, summed: Array | None = None
    ) -> Array:
        if system.varies(name):
            # The term for the move out of the last step is zero, and rolls round to the unused entry 0.
            return jnp.roll(outer(left, right) - data_free, int(move), 0)
        if data_free[0].size == 1 and len(data_free) == len(left):
            # The selection keeps JAX 0.10 from handing the terms to a library that is slow on axes of length 1.
            terms = (outer(left, right) - data_free).ravel()
            return jnp.where(jnp.isnan(terms), jnp.nan, terms).sum().reshape(1, 1)
        total = matmul(left.T, right) - (data_free.sum(0) if summed is None else summed)
        # With steady-state gains, the middle step stands for all those that were skipped.
        return total - skipped * data_free[len(data_free) // 2] if skipped is not None else total

    push = matmul(system.looking_ahead().transition, gains.gain)
    output_term = gains.gain.mT - matmul(push.mT, curvature_times_cov)
    gradient = System(
        initial_mean=slopes.initial,
        initial_cov=(outer(slopes.initial, slopes.initial) - curvatures.initial) / 2,
        transition=over_time("transition", r, smoothed, curvature_times_cov, move=True),
        transition_offset=jnp.roll(r, 1, 0) if system.varies("transition_offset") else slopes.summed,
        transition_cov=over_time("transition_cov", r, r, curvatures.next_state, move=True, summed=curvatures.summed)
        / 2,
        observation=over_time("observation", u, smoothed, output_term, move=False),
        observation_cov=over_time("observation_cov", u, u, curvatures.output, move=False) / 2,
    )
    return gradient, -u


def _covariance_score(system: System, y: Array, gains: Gains, filtered_cov: Array, curvatures: Adjoint) -> Score:
    means = passes.filter_means(system, gains, y)
    slopes = passes.slopes(system, gains, means)
    moved_cov = matmul(system.looking_ahead().transition, filtered_cov)
    smoothed = means.filtered + passes.apply(moved_cov.mT, slopes.next_state)
    product = matmul(curvatures.next_state, moved_cov)
    skipped = (~jnp.isnan(y[:, 0])).sum() - len(gains.gain) if len(gains.gain) < len(y) else None
    gradient = _gradient(system, gains, slopes, curvatures, smoothed, product, skipped)
    return Score(means.log_increments.sum(), *gradient, smoothed)


def root_score(system: System, y: Array, vague: Array | None = None) -> Score:
    gains, roots = root_form.covariances(system, ~jnp.isnan(y))
    means = passes.filter_means(system, gains, y)
    slopes, curvatures = passes.slopes(system, gains, means), passes.curvatures(system, gains)
    smoothed = root_form.run_backward(gains, roots, means)
    first, product = root_form.curvature_times_cov(system, gains, roots)
    # Under a diffuse start N[0] is smaller than its own rounding error, which `first` takes out.
    root = covariance_root(system.initial_cov)
    initial = curvatures.initial + matmul(first - matmul(curvatures.initial, root), invert_lower(root))
    curvatures = curvatures._replace(initial=symmetrised(initial))
    terms = means.log_increments
    if vague is not None:
        terms = jnp.where(gains.diffuse(system, vague), 0, terms)
    return Score(terms.sum(), *_gradient(system, gains, slopes, curvatures, smoothed, product), smoothed)


def _stepwise_score(system: System, y: Array, otherwise: Callable[[], Score]) -> Score:
    gains, filtered_cov, accurate = covariance_form.covariances(system, ~jnp.isnan(y))
    return fast_if(
        accurate,
        lambda: _covariance_score(system, y, gains, filtered_cov, passes.curvatures(system, gains)),
        otherwise,
    )


def _unchanged(before: Array, after: Array) -> Array:
    spread = jnp.sqrt(jnp.abs(diagonal(after)))
    return (jnp.abs(after - before) <= 64 * jnp.finfo(after.dtype).eps * outer(spread, spread)).all()


def _settling_steps(length: int, states: int) -> int:
    """With one state a full step is nearly as cheap as a settled one, so a long search would not repay its cost."""
    return max(_MIN_SETTLING_STEPS, length // 32, min(length // 10, _AMPLE_SETTLING_STEPS) if states > 1 else 0)


def fast_score(system: System, y: Array, otherwise: Callable[[], Score]) -> Score:
    """By the covariance form, in its steady state if that is reached; or `otherwise()` if it would lose digits."""
    matrices = ("transition", "transition_cov", "observation", "observation_cov")
    if len(y) < _MIN_STEADY_STATE_LENGTH or any(map(system.varies, matrices)):
        return _stepwise_score(system, y, otherwise)

    # Covariances settle from the start and curvatures from the end. If both have by the middle of a
    # short stretch, that stretch gives them for a series of any length.
    middle = _settling_steps(len(y), len(system.initial_mean))
    constant = system._replace(transition_offset=system.initial_mean)
    gains, filtered_cov, accurate = covariance_form.covariances(constant, jnp.ones((2 * middle, y.shape[1]), bool))
    curvatures = passes.curvatures(constant, gains)
    settled = _unchanged(*filtered_cov[middle - 1 : middle + 1]) & _unchanged(
        *curvatures.next_state[middle : middle + 2]
    )
    # Steps that are missing at the end, as padding is, change nothing before them.
    steps = (~jnp.isnan(y[:, 0])).sum()
    unbroken = (jnp.isnan(y) == (jnp.arange(len(y)) >= steps)[:, None]).all() & (steps >= 2 * middle)
    return fast_if(
        accurate & settled & unbroken,
        lambda: _covariance_score(system, y, gains, filtered_cov, curvatures),
        lambda: _stepwise_score(system, y, otherwise),
    )


@jax.jit
def score(system: System, y: Array) -> Score:
    if use_parallel_scan(len(y), len(system.initial_mean)):
        return root_score(system, y)
    return fast_score(system, y, lambda: root_score(system, y))


def _value_and_gradient(system: System, y: Array) -> tuple[Array, tuple[System, Array]]:
    found = score(system, y)
    return found.value, (found.system, found.y)


@jax.jit
def _diffuse_value_and_gradient(system: System, y: Array, vague: Array) -> tuple[Array, tuple[System, Array, Array]]:
    found = root_score(system, y, vague)
    return found.value, (found.system, found.y, jnp.zeros_like(vague))


# JAX drops the backward passes when only the value is used.
log_likelihood = with_gradient(lambda *args: _value_and_gradient(*args)[0], _value_and_gradient)

# The observations whose predictive variance exceeds `vague` are taken as given. Their terms depend only on how the
# diffuse states move and are observed, so the gradient holds for all else.
diffuse_log_likelihood = with_gradient(lambda *args: _diffuse_value_and_gradient(*args)[0], _diffuse_value_and_gradient)


def _left_out(system: System, y: Array) -> tuple[Array, Array]:
    """A root L of the precision of y[t] given every other y, and L' times the distance of y[t] from its mean."""
    gains, _ = root_form.covariances(system, ~jnp.isnan(y))
    slopes = passes.slopes(system, gains, passes.filter_means(system, gains, y))
    root = covariance_root(passes.curvatures(system, gains).output)
    return root, matvec(invert_lower(root), slopes.output)


@jax.jit
def left_out_shifts(key: Array, system: System, y: Array) -> Array:
    """What to add to each y[t] to make it a draw given every other y."""
    root, standardised = _left_out(system, y)
    return matvec(invert_lower(root).mT, jax.random.normal(key, y.shape, y.dtype) - standardised)


@jax.jit
def leave_one_out(system: System, y: Array, vague: Array | float = math.inf) -> Array:
    """log p(y[t] | every other y): that law has precision D[t], and y[t] lies D^-1 u from its mean.

    It is NaN where the other observations leave a variance above `vague`.
    """
    observed = ~jnp.isnan(y)
    root, standardised = _left_out(system, y)
    terms = jnp.log(jnp.where(observed, diagonal(root), 1)) - (standardised**2 + math.log(2 * math.pi)) / 2
    terms = jnp.where(diagonal(root) ** 2 < 1 / jnp.asarray(vague)[..., None], jnp.nan, terms)
    return jnp.where(observed, terms, 0).sum(-1)
