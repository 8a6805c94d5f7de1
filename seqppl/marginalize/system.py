"""The matrices of a step that is proved linear: its Jacobians, which are then the same at every point."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.kernels import gaussian
from seqppl.kernels.matrices import diagonal, matmul
from seqppl.marginalize.graph import Run, over_time
from seqppl.marginalize.law import Rows, Story, row
from seqppl.marginalize.linear import Linear, State
from seqppl.marginalize.sites import Site
from seqppl.marginalize.step import Stage


def linearised(function: Callable[..., Array], *sizes: int) -> tuple[Array, ...]:
    """The value of an affine function of vectors at zero, and its matrix in each."""
    zeros = [jnp.zeros(size) for size in sizes]
    return function(*zeros), *jax.jacfwd(function, tuple(range(len(sizes))))(*zeros)


def _squared(root: Array) -> Array:
    return matmul(root, root.mT) if root.shape[-1] else jnp.zeros((*root.shape[:-1], root.shape[-2]))


class Systems(Story):
    """Every member of a plate is given the same vector, which is enough since each reads only its own."""

    plan: Linear

    @property
    def hidden_entries(self) -> list[np.ndarray]:
        return self.plan.hidden

    def _needs_every_value(self) -> bool:
        return bool(self.step.fed_back) and not self.plan.holds_values

    def _lacking(self) -> dict[str, str]:
        lacking = super()._lacking()
        if self.step.plate or not all(hidden.all() for hidden in self.hidden_entries):
            reason = "An online filter needs one sequence, whose whole carry is linear in its sites."
            lacking |= dict.fromkeys(("last_state", "advance"), reason)
        return lacking

    def _noisy(self, stage: Stage) -> list[Site]:
        return stage.sites if self.plan.holds_values else stage.latent

    def _noise_size(self, sites: Sequence[Site]) -> int:
        return sum(site.size for site in sites) // math.prod(self.step.members)

    def _shaken(self, stage: Stage, sites: Sequence[Site], run: Run, noise: Array) -> dict[str, Array]:
        """The values of these sites under standard normal noise. A scale on a site narrows its noise."""
        values, first = {}, 0
        for site in sites:
            own = self.step.as_value(site, noise[first : (first := first + self._noise_size([site]))])
            if site.scale is not None:
                own = own / jnp.sqrt(site.per_entry(run[site.scale]))
            values[site.name] = site.from_noise(run, own)
            if site in self._noisy(stage):
                stage.give(run, site, values)
        return values

    def _stepped(self, state: State, now: Rows, carry: list[Array], noise: Array) -> Array:
        run = self.entered(now, carry)
        self._shaken(self.step.body, self._noisy(self.step.body), run, noise)
        return state.read(run)

    def carry_in(self, state: State, vector: Array) -> list[Array]:
        values = state.unpacked(self.step, vector)
        return [values.get(var, self.step.graph.zeros(var)) for var in self.step.body.carry]

    def _move(self, state: State, now: Rows) -> tuple[Array, Array, Array]:
        def moved(vector: Array, noise: Array) -> Array:
            return self._stepped(state, now, self.carry_in(state, vector), noise)

        offset, transition, root = linearised(moved, state.size, self._noise_size(self._noisy(self.step.body)))
        return transition, offset, _squared(root)

    def _first(self, state: State, now: Rows) -> tuple[Array, Array]:
        step = self.step

        def started(first_noise: Array, noise: Array) -> Array:
            run = self.opened(now)
            self._shaken(step.opening, self._noisy(step.opening), run, first_noise)
            if not step.leads:
                return self._stepped(state, now, run.each(step.opening.carry), noise)
            return state.read(Run(step.graph, {new: run[old] for new, old in self.plan.at_first.items()}))

        mean, *roots = linearised(
            started, *(self._noise_size(self._noisy(stage)) for stage in (step.opening, step.body))
        )
        return mean, _squared(jnp.concatenate(roots, -1))

    def in_state(self, state: State, now: Rows, vector: Array) -> Run:
        run = self.entered(now)
        known = dict(zip(self.step.before, self.hidden_entries, strict=True))
        for slot, (var, value) in zip(state.slots, state.unpacked(self.step, vector).items(), strict=True):
            if slot.whole:
                run[var] = value
            elif var in known:
                run[var] = jnp.where(known[var], value, run[var])
        return run

    def _observation(self, state: State, now: Rows) -> tuple[Array, Array, Array]:
        body = self.step.body

        def seen(vector: Array, noise: Array) -> Array:
            run = self.in_state(state, now, vector)
            if self.plan.holds_values:
                return self.side_by_side(run.each(site.value for site in body.observed))
            return self.side_by_side(list(self._shaken(body, body.observed, run, noise).values()))

        offset, observation, root = linearised(
            seen, state.size, self._noise_size(body.observed) * (not self.plan.holds_values)
        )
        return observation, offset, _squared(root)

    def _for_members(self, parts: Sequence[Array], ranks: Sequence[int]) -> list[Array]:
        members = len(self.step.members)
        return [
            self.members_first(part) if part.ndim > rank + members else part
            for part, rank in zip(parts, ranks, strict=True)
        ]

    def dynamics(self, state: State, rows: Rows) -> list[Array]:
        """The initial mean and covariance, and the matrix, offset and covariance of a move. Members come first."""
        if self.starts is None:
            first = self._first(state, row(rows, min(self.layout.given, len(rows.age) - 1)))
        else:
            first = over_time(lambda now: self._first(state, now), rows)
        return self._for_members([*first, *over_time(lambda now: self._move(state, now), rows)], (1, 2, 2, 1, 2))

    def system(self, state: State, rows: Rows) -> tuple[gaussian.System, Array]:
        """For each member: the kernels' system before any restart, and the offset of the observations."""
        seen = over_time(lambda now: self._observation(state, now), rows)
        observation, offset, cov = self._for_members(seen, (2, 1, 2))
        return gaussian.System._make([*self.dynamics(state, rows), observation, cov]), offset

    def tempering(self, rows: Rows) -> Any:
        """A density raised to a power is a narrower one times a constant. This is the log of those constants."""

        def of(stage: Stage, run: Run, values: Sequence[Array]) -> Array:
            seen, total = (
                dict(zip((site.name for site in stage.observed), values, strict=True)),
                jnp.zeros(self.step.members),
            )
            for site in (site for site in stage.sites if site.scale is not None):
                root, power = run.each((site.normal or ())[1:])[0], site.per_entry(run[site.weights[-1]])
                spread = diagonal(root) if site.event_dim else root
                terms = (1 - power) * jnp.log(math.sqrt(2 * math.pi) * spread) - jnp.log(power) / 2
                if site.observed:
                    gaps = jnp.isnan(seen[site.name].reshape(site.shape))
                    # What is left of a partly missing vector has other spreads.
                    partly = site.per_entry(gaps.any(-1)) if site.event_dim else gaps
                    terms = jnp.where(gaps, 0, jnp.where(partly, jnp.nan, terms))
                total += self.step.by_member(site, terms).sum(-1)
            return total

        def at(now: Rows) -> Array:
            stepped = jnp.where(now.age >= 0, of(self.step.body, self.entered(now), now.values), 0)
            first = of(self.step.opening, self.opened(now), now.lead if not self.step.leads else now.values)
            return stepped + jnp.where(now.age == -self.step.leads, first, 0)

        return jax.vmap(at)(rows).sum(0) if any(site.scale is not None for site in self.step.sites) else 0

    def unmasked(self, rows: Rows) -> Any:
        """1, or NaN where a latent site is masked before the last value: it then has no law to integrate over."""
        masked = [site for site in self.step.body.latent if site.mask in self.step.masks]
        flags = (self.step.by_member(site, mask, 1).all((0, -1)) for site, mask in zip(masked, rows.masks, strict=True))
        return math.prod(jnp.where(fine, 1, jnp.nan) for fine in flags)
