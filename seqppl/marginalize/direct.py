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

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        return self.each(lambda rows: self.scores_of(self._at_each(self.cdf_bounds, rows), rows), y)

    def predicted_moments(self, y: Any) -> tuple[Array, Array]:
        def moments(rows: Rows) -> Any:
            described = choose(rows.age >= 0, ~rows.unknown, False)
            return tuple(self.as_values(choose(described, part, jnp.nan)) for part in self._at_each(self.moments, rows))

        return self.each(moments, y)

    def impute(self, key: Array, y: Any) -> Array:
        def fill(rows: Rows, key: Array) -> Array:
            keys = jax.random.split(key, self.length + 1)
            draw = jax.vmap(lambda now, key: self.drawn(self.step.body, self.entered(now), key, now.values))
            return self.filled(keys[0], rows, draw(rows, keys[1:]), lambda _: None)

        return self.keeping_given(self.each(fill, y, key), y)
