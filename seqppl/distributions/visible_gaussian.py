"""The queries of an autoregression, which need a filter only where a sequence resumes after a gap."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from seqppl.distributions import validation
from seqppl.distributions.base import StateMoments
from seqppl.distributions.gaussian_latent import GaussianLatent, Problem
from seqppl.kernels.gaussian import visible
from seqppl.kernels.matrices import diagonal


def _innovations(problem: Problem, _: Array) -> tuple[Array, Array]:
    errors, terms = visible.innovations(problem.system, problem.y)
    unscored = problem.scored(jnp.isnan(terms), True)
    return jnp.where(unscored[:, None], jnp.nan, errors), jnp.where(unscored, jnp.nan, terms)


def _given_the_data(problem: Problem, _: Array) -> tuple[Array, Array]:
    mean, cov = visible.predict(problem.system, problem.y)
    missing = jnp.isnan(problem.y)
    return jnp.where(missing, mean, problem.y) + problem.offset, jnp.where(missing[..., None], cov, 0)


class VisibleGaussian(GaussianLatent):
    """A `GaussianLatent` whose system is in companion form: its state is its last few values."""

    @property
    def order(self) -> int:
        raise NotImplementedError

    def _answer(self, query: str, y: Any, shortcut: Callable[[], Any], *key: Array) -> Any:
        """Each form takes long to compile, so the shortcut is taken only where it is known to hold."""
        return shortcut() if self.unbroken else getattr(super(), query)(*key, y)

    def step_cost(self, *, gaps: bool) -> int:
        return max(self.order * math.prod(self.value_shape()), 1) ** 2 if gaps else 1

    def _known_moments(self, y: Any) -> StateMoments:
        mean, cov = self._run(_given_the_data, y)
        terms = jnp.nan_to_num(self.one_step(y), neginf=-jnp.inf)
        validation.require_possible(terms)
        return StateMoments(mean, jnp.where(jnp.isnan(mean)[..., None], jnp.nan, cov), terms.sum(-1))

    def filter(self, y: Any) -> StateMoments:
        return self._answer("filter", y, lambda: self._known_moments(y))

    def smooth(self, y: Any) -> StateMoments:
        return self._answer("smooth", y, lambda: self._known_moments(y))

    def one_step(self, y: Any) -> Array:
        return self._answer("one_step", y, lambda: self._run(_innovations, y)[1])

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        return self._answer("residual_bounds", y, lambda: (self._as_values(self._run(_innovations, y)[0]),) * 2)

    def fitted_moments(self, y: Any) -> tuple[Array, Array]:
        def shortcut() -> tuple[Array, Array]:
            mean, cov = self._run(_given_the_data, y)
            return self._as_values(mean), self._as_values(diagonal(cov))

        return self._answer("fitted_moments", y, shortcut)

    def predicted_moments(self, y: Any) -> tuple[Array, Array]:
        def single(problem: Problem, _: Array) -> tuple[Array, Array]:
            mean, cov = visible.predict(problem.system, problem.y)
            return mean + problem.offset, diagonal(cov)

        return self._answer("predicted_moments", y, lambda: jax.tree.map(self._as_values, self._run(single, y)))

    def impute(self, key: Array, y: Any) -> Array:
        def single(problem: Problem, y: Array, key: Array) -> Array:
            return jnp.where(jnp.isnan(y), visible.impute(key, problem.system, problem.y) + problem.offset, y)

        return self._answer("impute", y, lambda: self._as_values(self._run(single, y, key)), key)

    def replicate(self, key: Array, y: Any) -> Array:
        """Which values are taken as given is known without a filter."""

        def given(problem: Problem, y: Array) -> Array:
            return jnp.where(problem.scored(jnp.isnan(problem.y).all(-1), True)[:, None], y, jnp.nan)

        return self.impute(key, self._as_values(self._run(given, y)))
