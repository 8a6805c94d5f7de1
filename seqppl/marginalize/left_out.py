"""Leave-one-out for a discrete story whose later steps read the value that is left out.

Given the path, that value enters only the next few steps, whose density is normal in it or can be summed over it. And
1 / p(y[t] | other y) is the posterior mean, over the path, of 1 / p(y[t] | other y, path).
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.kernels import discrete
from seqppl.kernels.autodiff import log_sum_exp, safe_log
from seqppl.marginalize.chain import MAX_MOVES, Chain
from seqppl.marginalize.law import Rows, row
from seqppl.marginalize.linear import degrees_in, require_normal
from seqppl.marginalize.source import NotExact
from seqppl.marginalize.step import FOR_EVER, Step
from seqppl.marginalize.tables import Tables


def memory(step: Step, chain: Chain) -> int | None:
    """How many later steps read a value, if that value can be integrated or summed over; else None."""
    site, *others = step.body.observed
    if others or site.size > 1 or chain.local.sites or step.leads or any(one.weights for one in step.sites):
        return None
    lag = step.lags([var for one in step.body.sites for var in one.reads]).get(site.name, 0)
    if step.read_at_once or lag >= FOR_EVER or chain.states * chain.moves.size**lag > math.isqrt(MAX_MOVES):
        return None
    if site.choices is not None:
        return lag
    if any(site.name in step.lags(one.reads) for one in chain.moves.sites):
        return None
    try:
        require_normal(step, degrees_in(step, [site]), [site])
    except NotExact:
        return None
    return lag if jnp.issubdtype(step.graph.types[site.value].dtype, jnp.floating) else None


class LeftOut(Tables):
    _memory: int | None

    def _nearby(self, history: list[Rows], later: Rows, state: Array, moves: Array, value: Array) -> Array:
        """The log density of all that reads this value in place of the row's own."""
        step, plan, (site,) = self.step, self.plan, self.step.body.observed
        now = history[0]._replace(fed=[value.reshape(site.shape)])
        run = self.in_state([now, *history[1:]], state)
        total = self.log_density(step.body, run, now.fed)
        for lag in range(self._memory or 0):
            carry, now = run.each(step.body.carry), row(later, lag)
            run = self.entered(now, None, self.values_of(plan.moves, moves[lag]))
            run.update(step.before, carry)
            terms = self.log_density(step.body, run, now.values)
            if self._moves_read_values:
                terms += safe_log(self._chance(plan.moves, run, moves[lag]))
            total += jnp.where(now.age == history[0].age + lag + 1, terms, 0)
        return total

    def left_out(self, rows: Rows, key: Array | None = None) -> Array:
        """log p(y[t] | every other y); or with a key, a draw from that law."""
        plan, (site,), count = self.plan, self.step.body.observed, self._memory or 0
        size, chain = plan.moves.size, discrete.Chain(*self.chain(rows), self.restarts)
        log_smoothed, log_moves = discrete.log_path_posterior(chain, self.evidence(rows))
        states, *moves = np.indices((plan.states, *[size] * count)).reshape(count + 1, -1)
        moves_ahead = np.reshape(moves, (count, len(states))).T

        def at(t: Array, history: list[Rows], key: Array) -> Array:
            ahead = jnp.minimum(t + 1 + np.arange(count), self.length - 1)
            later, log_weights, window = row(rows, ahead), log_smoothed[t][states], states
            later = later._replace(age=jnp.where(t + 1 + np.arange(count) < self.length, later.age, -1))
            for lag, move in enumerate(moves):
                follows = later.age[lag] == history[0].age + lag + 1
                log_weights += jnp.where(follows, log_moves[ahead[lag]][window, move], -math.log(size))
                window = (window * size + move) % plan.states
            seen = history[0].fed[0].reshape(()).astype(float)

            def given(state: Any, moves: Any, key: Array) -> tuple[Array, Array]:
                """Minus the log density of the value given the rest and the path, and a draw in its place."""

                def density(value: Any) -> Array:
                    return self._nearby(history, later, state, moves, value)

                if site.choices is not None:
                    terms = jax.vmap(density)(np.array(site.choices, float))
                    return log_sum_exp(terms) - density(seen), site.choices[0] + jax.random.categorical(key, terms)
                slope, curvature = jax.jvp(jax.grad(density), (seen,), (jnp.ones(()),))
                draw = seen - slope / curvature + jax.random.normal(key) / jnp.sqrt(-curvature)
                return (jnp.log(-2 * math.pi / curvature) - slope**2 / curvature) / 2, draw

            surprise, draws = jax.vmap(given, (0, 0, None))(states, moves_ahead, jax.random.fold_in(key, 0))
            log_weights = jnp.where(jnp.isneginf(log_weights), -jnp.inf, log_weights + surprise)
            return (
                -log_sum_exp(log_weights)
                if scoring
                else draws[jax.random.categorical(jax.random.fold_in(key, 1), log_weights)] * 1.0
            )

        scoring = key is None
        keys = jax.random.split(jax.random.key(0) if key is None else key, self.length)
        return jnp.where(self.scored(rows), jax.vmap(at)(jnp.arange(self.length), self.history(rows), keys), jnp.nan)
