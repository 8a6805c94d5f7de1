"""A story whose latent sites are discrete, summed out by the forward algorithm."""

import copy
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution

from seqppl.distributions.base import Path, StateProbabilities
from seqppl.distributions.discrete_latent import DiscreteLatent
from seqppl.kernels import discrete
from seqppl.kernels.autodiff import safe_log
from seqppl.marginalize.chain import Chain
from seqppl.marginalize.law import Rows, choose, row
from seqppl.marginalize.layout import Layout, Parts
from seqppl.marginalize.left_out import LeftOut, memory
from seqppl.marginalize.step import Step
from seqppl.marginalize.structure import Structure


def left_out_states(key: Array, chain: discrete.Chain, log_emission: Array) -> Array:
    filtered = discrete.filter(chain, log_emission)
    return jax.random.categorical(key, filtered.log_predicted + discrete.log_backward(chain, filtered))


class DiscreteStory(LeftOut, DiscreteLatent):
    """Its states number the joint values of the chains in `structure.states`, with the first as the leading digit."""

    pytree_data_fields = ("_shown",)
    pytree_aux_fields = ("markov", "_size", "_window", "_moves_read_values", "_memory")
    hidden = True
    plan: Chain
    _shown: dict[str, Any] | None

    def __init__(self, step: Step, plan: Chain, parts: Parts, layout: Layout, structure: Structure) -> None:
        moves = [var for site in plan.moves.sites for var in site.reads]
        self._moves_read_values = any(site.name in step.lags(moves) for site in step.body.observed)
        self._size, self._window, self._shown = plan.moves.size, plan.window, None
        self.markov = not self._moves_read_values  # type: ignore[misc]
        self._memory = memory(step, plan) if step.fed_back and not step.plate else None
        super().__init__(step, plan, parts, layout, structure)
        others = [var for site in (*plan.local.sites, *step.body.observed) for var in site.reads]
        self.varying |= {
            name for name, read in (("transition", moves), ("emission", others)) if step.reads_inputs(read)
        }

    def _lacking(self) -> dict[str, str]:
        lacking, step, plan = super()._lacking(), self.step, self.plan
        site, *others = step.body.observed
        if others or plan.local.sites or plan.window > 1 or step.plate or site.weights or None in site.ranks:
            lacking.setdefault(
                "emission", "This story's observations do not have one plain distribution for each state."
            )
        if self._memory is not None:
            del lacking["leave_one_out"], lacking["sample_left_out"]
        if self._moves_read_values:
            lacking["transition"] = "The story's moves depend on its observations, so it has no transition matrix."
        if step.plate:
            lacking |= dict.fromkeys(("last_state", "advance"), "An online filter follows one sequence, not a plate.")
        return lacking

    @property
    def states(self) -> int:
        return self._size

    def step_cost(self, *, gaps: bool) -> int:
        return self._size ** (self._window + 1)

    def outline(self) -> Self:
        other = super().outline()
        other._shown = {name: getattr(self, name) for name in ("transition", "emission") if self.provides(name)}
        return other

    def _blank(self) -> Rows:
        law = copy.copy(self)
        law.complete = True
        return law.rows(law.split(jnp.zeros((*self.step.members, *self.event_shape))))

    @property
    def transition(self) -> Array:  # type: ignore[override]
        """Of a step that is far from the start, and not masked. In a chain of higher order, a row is a history."""
        self.require("transition")
        if self._shown is not None:
            return self._shown["transition"]
        rows = self._blank()
        rows = rows._replace(masks=[jnp.ones_like(mask) for mask in rows.masks])
        table = self.moves(rows, varies="transition" in self.varying, regular=True)
        return table[..., : self._size ** max(self.plan.order, 1), :]

    @property
    def emission(self) -> Distribution:  # type: ignore[override]
        self.require("emission")
        return self._emission(self._blank()) if self._shown is None else self._shown["emission"]

    def _emission(self, rows: Rows) -> Distribution:
        (site,), varies = self.step.body.observed, "emission" in self.varying

        def parameters(now: Rows) -> list[Array]:
            return jax.vmap(lambda state: self.in_state([now], state).each(site.parameters))(np.arange(self._size))

        front = (self.length, self._size)[not varies :]
        stacks = jax.vmap(parameters)(rows) if varies else parameters(row(rows, 0))
        law = site.structure.unflatten(
            jnp.expand_dims(stack, range(len(front), 2 * len(front) + len(site.cells) + (rank or 0) - stack.ndim))
            for stack, rank in zip(stacks, site.ranks, strict=True)
        )
        law._batch_shape = (*front, *site.cells)
        return law.to_event(len(site.cells))

    # The kernels.

    def _shown_states(self, states: Array) -> Array:
        return states % self._size

    def _on(self, kernel: Any, rows: Rows, key: Array | None = None, *, complete: bool = False) -> Any:
        (initial, transition), restarts = self.chain(rows), self.restarts

        def single(initial: Array, transition: Array, log_emission: Array, *keys: Array) -> Any:
            return kernel(*keys, discrete.Chain(initial, transition, restarts), log_emission)

        return self.for_each_member(single, initial, transition, self.evidence(rows, complete=complete), key=key)

    def _run(self, kernel: Any, y: Any, key: Array | None = None) -> Any:
        return self.each(lambda rows, *key: self._on(kernel, rows, *key, complete=self.whole(y)), y, key)

    def log_prob(self, value: Any) -> Array:
        def total(rows: Rows) -> Array:
            return self.unless_broken(self._on(discrete.log_likelihood, rows, complete=self.whole(value)), rows)

        return self.each(total, value)

    def _where_known(self, probs: Array, y: Any, *, looks_ahead: bool) -> Array:
        """NaN where the answer would need a missing value that the story reads."""
        if not self.feeds_back:
            return probs

        def lost(rows: Rows) -> Array:
            broken = jnp.cumsum(self._broken(rows), 0) > 0
            return self.members_first(
                (broken[-1] if looks_ahead else broken) | (rows.unknown & self._moves_read_values)
            )

        return jnp.where(self.each(lost, y)[..., None], jnp.nan, probs)

    def filter(self, y: Any) -> StateProbabilities:
        probs, log_likelihood = super().filter(y)
        return StateProbabilities(self._where_known(probs, y, looks_ahead=False), log_likelihood)

    def smooth(self, y: Any) -> StateProbabilities:
        probs, log_likelihood = super().smooth(y)
        return StateProbabilities(self._where_known(self.past_given(probs, -2), y, looks_ahead=True), log_likelihood)

    def viterbi(self, y: Any) -> Path:
        states, terms = self._run(discrete.best_path, y)
        stepped = jnp.where(self.position >= self.layout.given, terms, 0)
        return Path(self.past_given(self._shown_states(states), -1), stepped.sum(-1))

    def sample_states(self, key: Array, y: Any) -> Array:
        return self.past_given(super().sample_states(key, y), -1)

    def decode(self, probs: Array, pairs: Array, starts: Any = None) -> Array:
        law = copy.copy(self)
        law._event_shape, law.starts = (len(probs),), self.starts if starts is None else starts
        path = DiscreteLatent.decode(law, probs, pairs, law.restarts)
        return law.past_given(path, -1) if self.hidden else path

    def leave_one_out(self, y: Any) -> Array:
        self.require("leave_one_out")
        return self.each(self.left_out, y) if self.feeds_back else super().leave_one_out(y)

    # The values.

    def _mixed(self, function: Callable[..., Any], probs: Array, rows: Rows) -> tuple[Array, Any]:
        """The weight of each state and local choice, and the function there, as [time, (member,) case, ...]."""
        weights, results = self.by_state(function, rows)
        weights = weights * jnp.moveaxis(probs, -2, 0)[..., None]
        front = weights.shape[:-2]
        return weights.reshape(*front, -1, 1), [part.reshape(*front, -1, part.shape[-1]) for part in results]

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        def bounds(rows: Rows) -> tuple[Array, Array]:
            weights, parts = self._mixed(self.cdf_bounds, jnp.exp(self._on(discrete.filter, rows).log_predicted), rows)
            return self.scores_of([(weights * part).sum(-2) for part in parts], rows)

        return self.each(bounds, y)

    def fitted_moments(self, y: Any) -> tuple[Array, Array]:
        def moments(rows: Rows) -> tuple[Array, Array]:
            weights, (means, variances) = self._mixed(self.moments, self._on(discrete.smooth, rows)[0], rows)
            mean = (weights * means).sum(-2)
            return self.as_values(mean), self.as_values(
                (weights * (variances + (means - mean[..., None, :]) ** 2)).sum(-2)
            )

        self.require("fitted_moments")
        return self.each(moments, y)

    def _emitted(self, key: Array, rows: Rows, path: Array, values: Sequence[Array]) -> list[Array]:
        """What is missing of the values, drawn along a path of windows, [time, (member)]."""
        step, plan = self.step, self.plan
        choice_key, key = jax.random.split(key)
        local = jnp.zeros_like(path)
        if plan.local.sites:
            weights, terms = self.by_state(self.log_density, rows._replace(values=list(values)))
            cases = jnp.take_along_axis(safe_log(weights) + terms, path[..., None, None], -2)[..., 0, :]
            local = jax.random.categorical(choice_key, cases)

        def emit(history: list[Rows], state: Array, local: Array, key: Array, given: list[Array]) -> list[Array]:
            def from_(stage: Any, run: Any) -> list[Array]:
                keys = jax.random.split(key, len(given))
                sites = zip(stage.observed, step.body.observed, keys, given, strict=True)
                return [
                    own.draw(run, k, value.reshape(own.shape)).reshape(site.shape) * 1.0
                    for own, site, k, value in sites
                ]

            drawn = from_(step.body, self.in_state(history, state, local))
            if not step.leads:
                return drawn
            first = from_(step.opening, self.opened(history[0], self.values_of(plan.opening, state % self._size)))
            return [jnp.where(history[0].age < 0, *pair) for pair in zip(first, drawn, strict=True)]

        return jax.vmap(emit)(self.history(rows), path, local, jax.random.split(key, self.length), list(values))

    def _path(self, key: Array, rows: Rows) -> Array:
        return jnp.moveaxis(self._on(discrete.sample_path, rows, key), -1, 0)

    def impute(self, key: Array, y: Any) -> Array:
        def fill(rows: Rows, key: Array) -> Array:
            path_key, emission_key, rest_key = jax.random.split(key, 3)
            path = self._path(path_key, rows)
            # At the start of a sequence, what came before is in the row's own window.
            pasts = choose(rows.age + self.step.leads > 0, jnp.roll(path, 1, 0), path // self._size)

            def entering(whole: Rows) -> list[Array]:
                depth = max(self.plan.order, self.plan.reach)
                return jax.vmap(lambda history, past: self.carry_before(history, past, depth))(
                    self.history(whole), pasts
                )

            return self.filled(rest_key, rows, self._emitted(emission_key, rows, path, rows.values), entering)

        return self.keeping_given(self.each(fill, y, key), y)

    def _anew(self, key: Array, y: Any, path: Callable[[Array, Rows], Array]) -> Array:
        def draw(rows: Rows, key: Array) -> Array:
            path_key, key = jax.random.split(key)
            nothing = [jnp.full_like(value, jnp.nan) for value in rows.values]
            return self.as_values(self.side_by_side(self._emitted(key, rows, path(path_key, rows), nothing), 1))

        return self.each(draw, y, key)

    def fresh(self, key: Array, y: Any) -> Array:
        self.require("fresh")
        return self._anew(key, y, self._path)

    def sample_left_out(self, key: Array, y: Any) -> Array:
        self.require("sample_left_out")
        if self.feeds_back:
            return self.each(lambda rows, key: self.as_values(self.left_out(rows, key)[:, None]), y, key)
        return self._anew(key, y, lambda key, rows: jnp.moveaxis(self._on(left_out_states, rows, key), -1, 0))

    # One step at a time.

    def _remembered(self, rows: Rows) -> Rows:
        return row(rows, np.arange(len(rows.age) - self.depth - 1, len(rows.age)).clip(0))

    def last_state(self, y: Any) -> Any:
        self.require("last_state")
        return self.each(lambda rows: (self._on(discrete.filter, rows).log_probs[-1], self._remembered(rows)), y)

    def advance(self, state: Any, y: Any) -> tuple[Any, StateProbabilities]:
        self.require("advance")
        (log_probs, past), step = state, self.step
        last, now = row(past, -1), self.rows(self.split(self._values(y).astype(float)), fresh=False)
        after = self.only_known(self.entered(last).each(step.body.carry))
        first = self.only_known(self.opened(last).each(step.opening.carry))
        carry = jax.tree.map(lambda new, old: jnp.where(last.age < 0, new, old), first, after)
        lost = reduce(
            jnp.logical_or,
            (jnp.isnan(last.values[step.body.observed.index(site)]).any() for site in step.fed_back),
            last.unknown,
        )
        now = row(now, 0)._replace(age=last.age + 1, carry=carry, lead=last.lead, opening=last.opening)
        now = now._replace(unknown=now.unknown | (lost & (last.age >= -step.leads)))
        rows = jax.tree.map(lambda old, new: jnp.concatenate([old, new[None]]), past, now)
        moves = self.moves(rows, varies=True, regular=False)[-1]
        # A silent first step holds the remembered state in logarithms, where none can underflow.
        resumed = discrete.Chain(jnp.full(len(moves), 1 / len(moves)), moves)
        filtered = discrete.filter(resumed, jnp.stack([log_probs, self.evidence(rows)[-1]]))
        probs, score = self._probabilities(jnp.exp(filtered.log_probs[1:]), filtered.log_increments[1:])
        result = StateProbabilities(jnp.where(now.unknown, jnp.nan, probs), jnp.where(now.unknown, jnp.nan, score))
        return (filtered.log_probs[-1], self._remembered(rows)), result
