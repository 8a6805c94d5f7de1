"""A story with nothing latent, such as GARCH: each value's law follows from the values before it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from seqppl.marginalize.law import Rows, Story, choose


class DirectStory(Story):
    def _at_each(self, function: Callable[..., Any], rows: Rows) -> Any:
        return jax.vmap(lambda now, values: function(self.step.body, self.entered(now), values))(
            rows, self.usable(rows)
        )

    def _terms(self, rows: Rows) -> Array:
        return self.members_first(self._at_each(self.log_density, rows))

    def log_prob(self, value: Any) -> Array:
        return self.each(lambda rows: self.unless_broken(self._terms(rows).sum(-1), rows), value)

    def one_step(self, y: Any) -> Array:
        return self.each(lambda rows: jnp.where(self.scored(rows), self._terms(rows), jnp.nan), y)

    def leave_one_out(self, y: Any) -> Array:
        self.require("leave_one_out")
        return self.one_step(y)

    def _drawn_once(self, key: Array, rows: Rows, values: list[Array]) -> list[Array]:
        def draw(now: Rows, key: Array, values: list[Array]) -> list[Array]:
            return self.drawn(self.step.body, self.entered(now), key, values)

        return jax.vmap(draw)(rows, jax.random.split(key, self.length), values)

    def fresh(self, key: Array, y: Any) -> Array:
        def draw(rows: Rows, key: Array) -> Array:
            nothing = [jnp.full_like(value, jnp.nan) for value in rows.values]
            return self.as_values(self.side_by_side(self._drawn_once(key, rows, nothing), 1))

        self.require("fresh")
        return self.each(draw, y, key)

    def sample_left_out(self, key: Array, y: Any) -> Array:
        self.require("sample_left_out")
        return self.fresh(key, y)

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        return self.each(lambda rows: self.scores_of(self._at_each(self.cdf_bounds, rows), rows), y)

    def predicted_moments(self, y: Any) -> tuple[Array, Array]:
        def moments(rows: Rows) -> Any:
            described = choose(rows.age >= 0, ~rows.unknown, False)
            return tuple(self.as_values(choose(described, part, jnp.nan)) for part in self._at_each(self.moments, rows))

        return self.each(moments, y)

    def impute(self, key: Array, y: Any) -> Array:
        def fill(rows: Rows, key: Array) -> Array:
            first_key, key = jax.random.split(key)
            return self.filled(key, rows, self._drawn_once(first_key, rows, rows.values), lambda _: None)

        return self.keeping_given(self.each(fill, y, key), y)


def unless_gaps(law: Story, y: Any, general: Callable[[], Array]) -> Array:
    """The log density of a story in which only missing values are unknown. Without them it is a plain sum."""
    layout = law.layout._replace(length=law.length)
    direct = DirectStory(law.step.written or law.step, None, law.parts, layout, law.structure)
    direct = direct.laid_out(law.length, law.starts, complete=law.complete)
    return law._unless_broken(y, lambda: direct.log_prob(y), general)
