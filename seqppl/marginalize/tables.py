"""A discrete story's tables of moves and of evidence, from running its step in every state at once."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.kernels.autodiff import log_sum_exp, safe_log
from seqppl.kernels.matrices import SHORT_AXIS
from seqppl.marginalize.chain import Chain, Joint
from seqppl.marginalize.graph import Run
from seqppl.marginalize.law import Rows, Story, choose, row
from seqppl.marginalize.sites import Site


class Tables(Story):
    """A `history` is a row and those just before it, latest first. A state is one number, or one for each member."""

    plan: Chain
    _moves_read_values: bool

    @property
    def depth(self) -> int:
        return max(self.plan.order, self.plan.reach)

    def history(self, rows: Rows) -> list[Rows]:
        return [
            rows,
            *(jax.tree.map(lambda part, lag=lag: jnp.roll(part, lag, 0), rows) for lag in range(1, self.depth + 1)),
        ]

    def values_of(self, joint: Joint, index: Array) -> dict[str, Array]:
        digits = joint.digits(index)
        return {
            site.name: self.step.as_value(site, jnp.stack(digits[site.name], -1) + (site.choices or (0,))[0])
            for site in joint.sites
        }

    def _choices(self, site: Site, run: Run) -> Array:
        """[(member,) cell, choice]"""
        probs = site.probabilities(run)
        if self.step.masks and site.mask in self.step.masks:
            # A masked site has every value alike.
            probs = jnp.where(run[site.mask][..., None], probs, 1 / probs.shape[-1])
        return self.step.by_member(site, probs).reshape(*self.step.members, -1, probs.shape[-1])

    def _chance(self, joint: Joint, run: Run, index: Array) -> Array:
        """[(member)]: the probability of this joint value, which the run has been given."""
        digits, chance = joint.digits(index), jnp.ones(self.step.members)
        for site in joint.sites:
            probs = self._choices(site, run)
            chance *= math.prod(probs[..., cell, :][..., digit] for cell, digit in enumerate(digits[site.name]))
        return chance

    def _chances(self, joint: Joint, run_with: Callable[[dict[str, Array]], Run]) -> Array:
        """[(member,) value]"""
        if len(joint.sites) == 1 and joint.cells(joint.sites[0]) == 1:
            return self._choices(joint.sites[0], run_with({}))[..., 0, :]
        chance = jax.vmap(lambda index: self._chance(joint, run_with(self.values_of(joint, index)), index), out_axes=-1)
        return chance(np.arange(joint.size))

    def _after(self, now: Rows, carry: list[Array] | None, move: Array) -> list[Array]:
        return self.entered(now, carry, self.values_of(self.plan.moves, move)).each(self.step.body.carry)

    def _first_carry(self, now: Rows, opening: Array) -> list[Array]:
        if not self.plan.free_start:
            return self.opened(now, self.values_of(self.plan.opening, opening)).each(self.step.opening.carry)
        carry = None
        for _ in range(max(self.depth, 1)):
            carry = self._after(now, carry, opening)
        return carry or []

    def carry_before(self, history: Sequence[Rows], past: Array, depth: int, *, regular: bool = False) -> list[Array]:
        """The hidden carry that the window `past` leaves, as far as `depth` steps of it matter."""
        size, carry = self.plan.moves.size, list(map(self.step.graph.zeros, self.step.before))
        for lag in reversed(range(depth)):
            carry = self._after(history[lag + 1], carry, past // size**lag % size)
            if not regular:
                opening = jnp.minimum(past // size**lag % size**self.plan.opening_digits, self.plan.openings - 1)
                first = self._first_carry(history[lag], opening)
                carry = [jnp.where(history[lag].age == 0, *pair) for pair in zip(first, carry, strict=True)]
        return carry

    def in_state(self, history: Sequence[Rows], state: Array, local: Any = 0) -> Run:
        plan = self.plan
        latent = self.values_of(plan.moves, state % plan.moves.size) | self.values_of(plan.local, local)
        return self.entered(history[0], self.carry_before(history, state // plan.moves.size, plan.reach), latent)

    def _moves_from(self, now: Rows, carry: list[Array]) -> Array:
        return self._chances(self.plan.moves, lambda latent: self.entered(now, carry, latent))

    def moves(self, rows: Rows, *, varies: bool, regular: bool) -> Array:
        """[(member,) (time,) window, move]"""

        def table(history: list[Rows]) -> Array:
            def from_(past: Any) -> Array:
                return self._moves_from(history[0], self.carry_before(history, past, self.plan.order, regular=regular))

            return jax.vmap(from_, out_axes=-2)(np.arange(self.plan.states))

        if varies:
            return jax.vmap(table, out_axes=-3)(self.history(rows))
        return table([row(rows, 0)] * (self.depth + 1))

    def _initial(self, now: Rows) -> Array:
        plan = self.plan
        if plan.free_start:
            probs = jnp.full((*self.step.members, plan.openings), 1 / plan.openings)
        else:
            probs = self._chances(plan.opening, lambda latent: self.opened(now, latent))
        if not self.step.leads:
            moves = jax.vmap(lambda opening: self._moves_from(now, self._first_carry(now, opening)), out_axes=-2)
            pairs = probs[..., None] * moves(np.arange(plan.openings))
            probs = pairs.reshape(*self.step.members, -1) if plan.opening_digits else pairs.sum(-2)
        return jnp.pad(probs, [(0, 0)] * (probs.ndim - 1) + [(0, plan.states - probs.shape[-1])])

    def chain(self, rows: Rows) -> tuple[Array, Array]:
        """The kernels' initial distribution and transition, for each member."""
        regular = self.plan.plain_start
        varies = "transition" in self.varying or self._moves_read_values or bool(self.step.masks) or not regular
        if varies or self.layout.own_openings or self.step.leads:
            initial = self.members_first(self.at_starts(self._initial, rows))
            initial = initial[..., 0, :] if initial.shape[-2] == 1 else initial
        else:
            initial = self._initial(row(rows, 0))
        return initial, self.moves(rows, varies=varies, regular=regular)

    def by_state(self, function: Callable[..., Any], rows: Rows) -> tuple[Array, Any]:
        """Each local choice's chance, and `function(stage, run, values)`: [time, (member,) window, choice, ...]."""
        step, plan, members = self.step, self.plan, len(self.step.members)
        history, values = self.history(rows), self.usable(rows)

        def at(state: Any, history: list[Rows], values: list[Array]) -> Any:
            def given(local: Any) -> Any:
                run = self.in_state(history, state, local)
                return self._chance(plan.local, run, local), function(step.body, run, values)

            return jax.vmap(given, out_axes=members)(np.arange(plan.local.size))

        def led(now: Rows) -> Any:
            def given(state: Any) -> Any:
                run = self.opened(now, self.values_of(plan.opening, state % plan.moves.size))
                return function(step.opening, run, now.values)

            return jax.vmap(given, out_axes=members)(np.arange(plan.states))

        # The longer axis goes last, where vector instructions run along it.
        if plan.states <= SHORT_AXIS:
            tables = jax.vmap(jax.vmap(at, (None, 0, 0)), (0, None, None))(np.arange(plan.states), history, values)
            weights, results = jax.tree.map(lambda table: jnp.moveaxis(table, 0, 1 + members), tables)
        else:
            over_states: Any = jax.vmap(at, (0, None, None), members)
            weights, results = jax.vmap(over_states, (None, 0, 0))(np.arange(plan.states), history, values)
        if step.leads:
            first = jax.tree.map(lambda table: jnp.expand_dims(table, 2 + members), self.at_starts(led, rows))
            results = jax.tree.map(lambda new, old: choose(rows.age >= 0, old, new), first, results)
            weights = choose(rows.age >= 0, weights, 1 / plan.local.size)
        return weights, results

    def evidence(self, rows: Rows, *, complete: bool = False) -> Array:
        """[(member,) time, window]: the log density of the values."""
        weights, terms = self.by_state(lambda *arguments: self.log_density(*arguments, complete=complete), rows)
        return self.members_first(log_sum_exp(safe_log(weights) + terms) if self.plan.local.sites else terms[..., 0])
