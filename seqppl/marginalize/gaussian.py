"""A linear-Gaussian story, integrated out by the Kalman filter."""

import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.distributions import validation
from seqppl.distributions.base import Path, StateMoments
from seqppl.distributions.gaussian_latent import GaussianLatent, Problem
from seqppl.kernels import gaussian
from seqppl.kernels.gaussian import scalar, sparse
from seqppl.marginalize.direct import unless_gaps
from seqppl.marginalize.law import Rows, choose
from seqppl.marginalize.layout import Layout, Parts
from seqppl.marginalize.linear import Linear, State
from seqppl.marginalize.step import Step
from seqppl.marginalize.structure import Structure
from seqppl.marginalize.system import Systems

# A fit to fewer steps is mostly compilation, and so takes the form of the filter that compiles soonest.
_SHORT = 1024
MASKED_STATE = (
    "A latent site of the story is masked before the last value of its sequence. It then has no distribution, and "
    "cannot be integrated out. Mask only the observed sites, or give them NaN."
)


def tracked_columns(step: Step, plan: Linear) -> tuple[tuple[int, int], ...]:
    """The entries of the state that are the mean of a column of the values, each with that column."""
    entries = dict(
        zip((slot.var for slot in plan.shown.slots), np.cumsum([0, *plan.names.values()]).tolist(), strict=False)
    )
    pairs, column = [], 0
    for site in step.body.observed:
        size, mean = int(np.prod(step.own_shape(site))), (site.normal or (None,))[0]
        if mean in entries and step.graph.shape(mean) == site.shape:
            pairs += [(entries[mean] + k, column + k) for k in range(size)]
        column += size
    return tuple(pairs)


def _log_likelihood(problem: Problem, _: Array) -> Array:
    if problem.system.observation.shape[-2:] == (1, 1) and len(problem.y) < _SHORT:
        return scalar.log_likelihood(problem.system, problem.y)
    return problem.log_likelihood()


class GaussianStory(Systems, GaussianLatent):
    """Its state holds the entries of each quantity in `structure.states`, in turn."""

    pytree_aux_fields = ("hidden", "jointly_normal", "_tracked", "_size")

    def __init__(self, step: Step, plan: Linear, parts: Parts, layout: Layout, structure: Structure) -> None:
        super().__init__(step, plan, parts, layout, structure)
        self.hidden, self.jointly_normal = bool(step.body.latent), not self.feeds_back  # type: ignore[misc]
        self._tracked, self._size = tracked_columns(step, plan), plan.shown.size

    def tracked_column(self, entry: int) -> int | None:
        return dict(self._tracked).get(entry)

    def step_cost(self, *, gaps: bool) -> int:
        return self._size**2

    def _on(
        self, function: Any, state: State, rows: Rows, *more: Any, key: Array | None = None, scoring: bool = False
    ) -> Any:
        """`function(problem, y, *more, [key])` for each member. If `scoring`, all that it wants is the likelihood."""
        skipped = self.layout.given if scoring and self.starts is None else 0
        restarts = None if skipped else self.restarts
        # Without gaps the split form needs no fallback.
        split = scoring and self.unbroken and self.length < _SHORT
        pattern = sparse.pattern_of(np.ones((state.size, state.size))) if split else None

        def single(system: gaussian.System, offset: Array, y: Array, *rest: Array) -> Any:
            system = system._replace(**{name: stack[skipped:] for name, stack in system.varying.items()})
            problem = Problem(system, (y - offset)[skipped:], offset)
            return function(problem.in_sequences(restarts, pattern, guarded=False), y, *rest)

        y = self.members_first(self.side_by_side(self.usable(rows), 1))
        return self.for_each_member(single, *self.system(state, rows), y, *more, key=key)

    def _run(self, function: Any, y: Any, key: Array | None = None, *, after: tuple[Array, ...] = ()) -> Any:
        if not after:
            return self.each(
                lambda rows, *key: self._on(function, self.plan.shown, rows, key=next(iter(key), None)), y, key
            )
        self.require("advance")
        law = copy.copy(self)
        law.layout = self.layout._replace(given=0)
        return law._on(
            function, self.plan.shown, law.rows(law.split(self._values(y).astype(float)), fresh=False), *after
        )

    def _shown(self, problem: Problem, y: Array, states: Array) -> Array:
        return states[..., : sum(self.plan.names.values())]

    def log_prob(self, value: Any) -> Array:
        def filtered(rows: Rows) -> Array:
            total = self._on(_log_likelihood, self.plan.least, rows, scoring=True)
            valid = self.unmasked(rows)
            if validation.is_concrete(valid) and np.isnan(valid).any():
                raise ValueError(MASKED_STATE)
            return self.unless_broken(total + self.tempering(rows), rows) * valid

        return (
            self.each(filtered, value) if self.hidden else unless_gaps(self, value, lambda: self.each(filtered, value))
        )

    def _at_given(self, states: Array, y: Any) -> Array:
        if self.hidden or not self.layout.given:
            return self.past_given(states, -2)
        return jnp.where((self.position < self.layout.given)[:, None], self._values(y).reshape(states.shape), states)

    def _finished(self, result: StateMoments, y: Any, *, looks_ahead: bool) -> StateMoments:
        mean, cov, log_likelihood = result
        if not self.hidden:
            mean, cov = self._at_given(mean, y), jnp.where((self.position < self.layout.given)[:, None, None], 0, cov)
        elif looks_ahead:
            mean, cov = self.past_given(mean, -2), self.past_given(cov, -3)
        if self.feeds_back:
            lost = self.each(
                lambda rows: self.members_first(rows.unknown | (looks_ahead & self._broken(rows).any(0))), y
            )
            mean = jnp.where(lost[..., None], jnp.nan, mean)
        return StateMoments(mean, cov, log_likelihood)

    def filter(self, y: Any) -> StateMoments:
        return self._finished(super().filter(y), y, looks_ahead=False)

    def smooth(self, y: Any) -> StateMoments:
        return self._finished(super().smooth(y), y, looks_ahead=True)

    def viterbi(self, y: Any) -> Path:
        states, log_joint = super().viterbi(y)
        return Path(self._at_given(states, y), log_joint)

    def sample_states(self, key: Array, y: Any) -> Array:
        return self._at_given(super().sample_states(key, y), y)

    def leave_one_out(self, y: Any) -> Array:
        self.require("leave_one_out")
        return super().leave_one_out(y)

    def sample_left_out(self, key: Array, y: Any) -> Array:
        self.require("sample_left_out")
        return super().sample_left_out(key, y)

    def fitted_moments(self, y: Any) -> tuple[Array, Array]:
        self.require("fitted_moments")
        mean, variance = super().fitted_moments(y)
        if not self.layout.given:
            return mean, variance
        given = jnp.expand_dims(self.position < self.layout.given, tuple(range(1, self.event_dim)))
        return jnp.where(given, self._values(y), mean), jnp.where(given, 0, variance)

    def impute(self, key: Array, y: Any) -> Array:
        if not self.feeds_back:
            return self.keeping_given(super().impute(key, y), y)
        step, state = self.step, self.plan.least

        def fill(rows: Rows, key: Array) -> Array:
            path_key, opening_key, emission_key, rest_key = jax.random.split(key, 4)
            path = self._on(
                lambda problem, _, key: gaussian.sample_path(key, problem.system, problem.y), state, rows, key=path_key
            )
            path = jnp.moveaxis(path, -2, 0)

            def emit(now: Rows, vector: Array, key: Array) -> list[Array]:
                run, keys = self.in_state(state, now, vector), jax.random.split(key, len(now.values))
                return [site.draw(run, *pair) for site, *pair in zip(step.body.observed, keys, now.values, strict=True)]

            def entering(whole: Rows) -> list[Array]:
                def first(now: Rows, key: Array) -> list[Array]:
                    self.drawn(step.opening, run := self.opened(now), key, now.lead)
                    return run.each(step.opening.carry)

                firsts = jax.vmap(first)(whole, jax.random.split(opening_key, self.length))
                later = jax.vmap(lambda vector: self.carry_in(state, vector))(jnp.roll(path, 1, 0))
                return [choose(whole.age > 0, *pair) for pair in zip(later, firsts, strict=True)]

            return self.filled(
                rest_key, rows, jax.vmap(emit)(rows, path, jax.random.split(emission_key, self.length)), entering
            )

        return self.keeping_given(self.each(fill, y, key), y)

    def expectations(self, y: Any) -> Any:
        if not self.hidden:
            return None
        return self.each(
            lambda rows: self._on(lambda problem, _: gaussian.smooth(problem.system, problem.y), self.plan.least, rows),
            y,
        )

    def expected_log_joint(self, expectations: Any, y: Any) -> Array:
        def expected(problem: Problem, _: Array, states: Any) -> Array:
            return gaussian.expected_log_joint(problem.system, problem.y, states)

        if not self.hidden:
            return self.log_prob(y).sum()
        return self.each(
            lambda rows: self._on(expected, self.plan.least, rows, expectations) + self.tempering(rows), y
        ).sum()
