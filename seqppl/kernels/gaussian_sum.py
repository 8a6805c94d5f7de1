"""The Gaussian-sum filter of a switching autoregression with gaps.

Given the regimes, the last p values are jointly Gaussian. The filter keeps one Gaussian for each window of recent
regimes, and merges those that differ only in a regime that leaves the window, matching their first two moments. This
is the generalised pseudo-Bayesian filter. Once p values in a row are observed the Gaussians are points again, so
nothing is lost where the window spans a gap and the values that look back into it.

Windows are numbered as in `discrete.Chain`, and run along the last axis of every array.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from seqppl.kernels.autodiff import fast_if, finite_or_zero, log_sum_exp, with_gradient

# Where gaps never let up, a left-out value is followed through so many observed ones for each lag.
_MAX_FOLLOWED = 16

# `density(error, sd, resolution)`, the log-density of a one-step error.
Density = Callable[[Array, Array, Array | None], Array]


class Steps(NamedTuple):
    """In regime k, d[t] ~ N(weights[k] . (d[t-1], ..., d[t-p]) + shift[k], variance[k]). Time is the first axis.

    Where d[t] is a row of E entries, its lags lie side by side, `weights`, `shift` and `value` have an axis over the
    entries after that over the regimes, `variance` has two, and `observed` has one.
    """

    log_moves: Array  # (K, K); where a sequence starts, each row is the initial distribution
    weights: Array  # (K, p)
    shift: Array  # (K,)
    variance: Array  # (K,)
    value: Array  # (K,), d[t] in each regime if it is observed
    past: Array  # (p, K), likewise at each lag
    observed: Array
    scored: Array
    resolution: Array | None


class Mixture(NamedTuple):
    """The law of the last p values, by window of regimes."""

    log_probs: Array  # (C,)
    mean: Array  # (p, C)
    cov: Array  # (p, p, C)


class Update(NamedTuple):
    log_increment: Array
    # For each window that is one regime longer than the mixture's: the one-step error, its spread and its density.
    error: Array
    sd: Array
    log_emission: Array


def points(log_probs: Array, past: Array, components: int) -> Mixture:
    """The mixture when the last p values are observed. `log_probs` covers the regimes on which they depend."""
    order, regimes = past.shape
    copies = components // len(log_probs)
    at_lag = np.array([np.arange(components) // min(regimes**lag, components) % regimes for lag in range(order)])
    mean = (past[..., None] * (at_lag[:, None] == np.arange(regimes)[:, None])).sum(1)
    cov = jnp.zeros((order, order, components), past.dtype)
    return Mixture(jnp.tile(log_probs, copies) - np.log(copies).item(), mean, cov)


def moved(log_probs: Array, now: Steps) -> Array:
    """The log probability of each window followed by each regime."""
    regimes = len(now.shift)
    return log_probs.repeat(regimes) + jnp.tile(now.log_moves.ravel(), len(log_probs) // regimes)


def weigh(log_probs: Array, now: Steps, log_emission: Array) -> tuple[Array, Array, Array]:
    """The log increment; the log probability of each new window; and its shares by the regime that has left it."""
    joint = (moved(log_probs, now) + log_emission).reshape(len(now.shift), -1)
    merged = log_sum_exp(joint, 0)
    total = log_sum_exp(merged)
    return total, merged - finite_or_zero(total), jnp.exp(joint - finite_or_zero(merged))


def _observe_number(density: Density, mean: Array, cov: Array, now: Steps) -> tuple[Array, ...]:
    """The next mean and covariance in each window, and the last three parts of `Update`."""
    components = mean.shape[-1] // len(now.shift)
    weights, shift, variance, value = (
        jnp.tile(part, components) for part in (now.weights.T, now.shift, now.variance, now.value)
    )
    cross = (cov * weights).sum(1)
    variance += (weights * cross).sum(0)
    expected = shift + (weights * mean).sum(0)
    error, sd = jnp.where(now.observed, value - expected, 0), jnp.sqrt(variance)

    # The oldest value is dropped. An observed one sharpens the others, and has no variance of its own.
    gain = jnp.where(now.observed, cross[:-1] / variance, 0)
    mean = jnp.vstack([expected + error, mean[:-1] + gain * error])
    edge = jnp.where(now.observed, 0, jnp.vstack([variance, cross[:-1]]))
    rest = jnp.concatenate([edge[1:, None], cov[:-1, :-1] - gain[:, None] * cross[:-1]], 1)
    return mean, jnp.concatenate([edge[None], rest]), error, sd, density(error, sd, now.resolution)


def _observe_row(density: Density, mean: Array, cov: Array, now: Steps) -> tuple[Array, ...]:
    """Likewise for a row, whose entries are conditioned on one after another."""
    components, (entries, size) = mean.shape[-1] // len(now.shift), now.weights.shape[1:]
    weights, shift, variance, value = (
        jnp.tile(jnp.moveaxis(part, 0, -1), components) for part in (now.weights, now.shift, now.variance, now.value)
    )
    cross, kept = (weights[:, :, None] * cov).sum(1), size - entries
    variance += (cross[:, None] * weights).sum(2)
    expected = shift + (weights * mean).sum(1)
    error, sd = jnp.where(now.observed[:, None], value - expected, 0), jnp.sqrt(jnp.einsum("iiw->iw", variance))
    upper = jnp.concatenate([variance, cross[:, :kept]], 1)
    cov = jnp.concatenate([upper, jnp.concatenate([cross[:, :kept].swapaxes(0, 1), cov[:kept, :kept]], 1)])

    def condition(moments: tuple[Array, Array], entry: Array) -> tuple[tuple[Array, Array], Array]:
        (mean, cov), seen = moments, now.observed[entry]
        own, left = jnp.where(seen, cov[entry, entry], 1), jnp.where(seen, value[entry] - mean[entry], 0)
        gain, known = jnp.where(seen, cov[entry] / own, 0), seen & (jnp.arange(size) == entry)
        cov = jnp.where((known[:, None] | known)[..., None], 0, cov - gain[:, None] * cov[entry])
        return (mean + gain * left, cov), jnp.where(seen, density(left, jnp.sqrt(own), None), 0)

    (mean, cov), terms = lax.scan(condition, (jnp.vstack([expected, mean[:kept]]), cov), jnp.arange(entries))
    return mean, cov, error, sd, terms.sum(0)


def advance(density: Density, mixture: Mixture, now: Steps, tilt: Array | float = 0.0) -> tuple[Mixture, Update]:
    """`tilt` is added to the log weight of each window."""
    regimes, (size, components) = len(now.shift), mixture.mean.shape
    mean, cov = (moment.repeat(regimes, -1) for moment in mixture[1:])
    observe = _observe_row if now.observed.ndim else _observe_number
    mean, cov, error, sd, log_emission = observe(density, mean, cov, now)
    log_emission = jnp.where(now.scored, log_emission, 0)
    total, log_probs, shares = weigh(mixture.log_probs, now, log_emission + tilt)

    mean, cov = mean.reshape(size, regimes, components), cov.reshape(size, size, regimes, components)
    merged = (shares * mean).sum(1)
    apart = mean - merged[:, None]
    following = Mixture(log_probs, merged, (shares * (cov + apart[:, None] * apart)).sum(2))
    return following, Update(total, error, sd, log_emission)


class Sweep(NamedTuple):
    """The filter's inputs. It takes a step of the forward algorithm wherever every lag is observed."""

    steps: Steps
    in_doubt: Array  # (T,), whether the value or one of its lags is in a gap
    log_emission: Array  # (T, N K), for the other steps; N windows hold all that matters there


class _Carry(NamedTuple):
    log_probs: Array  # of the N short windows
    mixture: Mixture
    current: Array  # whether the mixture is; it lapses during plain steps

    def resumed(self, past: Array) -> Mixture:
        fresh = points(self.log_probs, past, len(self.mixture.log_probs))
        return jax.tree.map(lambda kept, new: jnp.where(self.current, kept, new), self.mixture, fresh)


def _begin(sweep: Sweep, components: int) -> _Carry:
    short = sweep.log_emission.shape[1] // sweep.steps.shift.shape[1]
    log_probs = jnp.full(short, -np.log(short), sweep.log_emission.dtype)
    return _Carry(log_probs, points(log_probs, sweep.steps.past[0], components), jnp.array(False))


def _plain_step(log_probs: Array, now: Sweep) -> tuple[Array, Array]:
    total, log_probs, _ = weigh(log_probs, now.steps, now.log_emission)
    return log_probs, total


def _step(density: Density, carry: _Carry, now: Sweep) -> tuple[_Carry, Update]:
    def plain() -> tuple[Array, Mixture, Update]:
        log_probs, total = _plain_step(carry.log_probs, now)
        unused = jnp.ones(len(carry.mixture.log_probs) * len(now.steps.shift), total.dtype)
        by_entry = jnp.broadcast_to(unused, (*now.steps.observed.shape, len(unused)))
        return log_probs, carry.mixture, Update(total, by_entry, by_entry, unused)

    def mixed() -> tuple[Array, Mixture, Update]:
        mixture, update = advance(density, carry.resumed(now.steps.past), now.steps)
        return log_sum_exp(mixture.log_probs.reshape(-1, len(carry.log_probs)), 0), mixture, update

    log_probs, mixture, update = fast_if(~now.in_doubt, plain, jax.checkpoint(mixed))
    return _Carry(log_probs, mixture, now.in_doubt), update


def updates(density: Density, sweep: Sweep, components: int) -> Update:
    """At every step; but what is by window only where `in_doubt`."""
    return lax.scan(partial(_step, density), _begin(sweep, components), sweep)[1]


def last_mixture(density: Density, sweep: Sweep, components: int) -> Mixture:
    sweep = sweep._replace(in_doubt=sweep.in_doubt.at[-1].set(True))
    return lax.scan(partial(_step, density), _begin(sweep, components), sweep)[0].mixture


def mixtures_before(density: Density, sweep: Sweep, components: int, rows: Array) -> Mixture:
    """The mixture just before each of these rows, which must not decrease."""

    def at(t: Array) -> Sweep:
        return jax.tree.map(lambda part: part[t], sweep)

    def up_to(carry: _Carry, ends: tuple[Array, Array]) -> tuple[_Carry, Mixture]:
        carry = lax.fori_loop(*ends, lambda t, carry: _step(density, carry, at(t))[0], carry)
        return carry, carry.resumed(sweep.steps.past[ends[1]])

    return lax.scan(up_to, _begin(sweep, components), (jnp.append(0 * rows[0], rows[:-1]), rows))[1]


def _total(density: Density, components: int, sweep: Sweep) -> Array:
    """In blocks, between which alone the gradient stores a mixture. A block without gaps does not touch it."""

    def plain(carry: _Carry, part: Sweep) -> tuple[_Carry, Array]:
        log_probs, terms = lax.scan(_plain_step, carry.log_probs, part)
        return _Carry(log_probs, carry.mixture, jnp.array(False)), terms

    def mixed(carry: _Carry, part: Sweep) -> tuple[_Carry, Array]:
        carry, found = lax.scan(partial(_step, density), carry, part)
        return carry, found.log_increment

    def block(carry: _Carry, part: Sweep) -> tuple[_Carry, Array]:
        return fast_if(~part.in_doubt.any(), lambda: plain(carry, part), lambda: jax.checkpoint(mixed)(carry, part))

    length = len(sweep.in_doubt)
    size = math.isqrt(length) // 4 + 4
    rows = np.arange(-(-length // size) * size).reshape(-1, size) % length
    terms = lax.scan(block, _begin(sweep, components), jax.tree.map(lambda part: part[rows], sweep))[1]
    return terms.ravel()[:length].sum()


def log_likelihood(density: Density, sweep: Sweep, components: int) -> Array:
    """The gradient is taken here, so that a caller who branches round this holds no mixtures for it."""
    total = partial(_total, density, components)
    return with_gradient(total, jax.value_and_grad(total, (0,), allow_int=True))(sweep)


def leave_one_out(density: Density, sweep: Sweep, more: Array, log_increments: Array, log_beta: Array) -> Array:
    """log p(y[t] | every other y), where t is scored.

    The filter is run on from t as if y[t] were missing, until p observed values in a row have made it forget that.
    There it meets the backward messages `log_beta`, (T, C). `more` says whether a sequence has later observed values.
    """
    order = sweep.steps.weights.shape[-1] // sweep.steps.observed[0].size

    def without(t: Array, mixture: Mixture) -> Array:
        def unfinished(state: tuple[Any, ...]) -> Array:
            later, run, followed = state[:3]
            return (later < t) | (more[later] & (run < order) & (followed < _MAX_FOLLOWED * order))

        def follow(state: tuple[Any, ...]) -> tuple[Any, ...]:
            later, run, followed, mixture, lost = state
            later += 1
            now = jax.tree.map(lambda part: part[later], sweep.steps)
            now = now._replace(observed=now.observed & (later > t), scored=now.scored & (later > t))
            mixture, update = advance(density, mixture, now)
            lost += log_increments[later] - update.log_increment
            return later, (run + 1) * now.observed.all(), followed + now.observed.any(), mixture, lost

        later, _, _, mixture, lost = lax.while_loop(unfinished, follow, (t - 1, 0 * t, 0 * t, mixture, nothing))
        return lost - log_sum_exp(mixture.log_probs + log_beta[later])

    def step(carry: _Carry, inputs: tuple[Array, Sweep]) -> tuple[_Carry, Array]:
        t, now = inputs
        term = fast_if(~now.steps.scored, lambda: nothing + jnp.nan, lambda: without(t, carry.resumed(now.steps.past)))
        return _step(density, carry, now)[0], term

    nothing = jnp.zeros((), log_beta.dtype)
    return lax.scan(step, _begin(sweep, log_beta.shape[1]), (jnp.arange(len(more)), sweep))[1]
