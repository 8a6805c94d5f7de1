"""A story whose observed symbols are themselves a Markov chain.

The symbol is taken as a latent site that each value reveals, so that a missing one is summed over.
"""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution, constraints

from seqppl.distributions.base import Path, StateProbabilities
from seqppl.marginalize.direct import unless_gaps
from seqppl.marginalize.discrete import DiscreteStory
from seqppl.marginalize.step import Step


class Revealed(Distribution):
    pytree_data_fields = ("symbol",)
    support = constraints.nonnegative_integer

    def __init__(self, symbol: Any, shape: tuple[int, ...]) -> None:
        self.symbol = symbol
        super().__init__(shape, validate_args=False)

    def log_prob(self, value: Any) -> Array:
        return jnp.where(value == self.symbol, 0.0, -jnp.inf)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return jnp.broadcast_to(self.symbol, self.shape(sample_shape))

    @property
    def mean(self) -> Array:
        return self.symbol * 1.0

    @property
    def variance(self) -> Array:
        return jnp.zeros(self.batch_shape)


def revealed(step: Step) -> Step | None:
    """The step with its one observed site as a latent one, if that is a single symbol which later steps read."""
    site, *others = step.body.sites
    single = math.prod(step.own_shape(site)) == 1 and step.graph.shape(site.value) == site.shape
    if others or not single or not step.fed_back or site.weights or not site.choices or site.choices[0]:
        return None
    structure = jax.tree.structure(Revealed(0, site.shape))
    seen = replace(site, name=f"{site.name} as seen", parameters=[site.value], ranks=(0,), structure=structure)
    plate = step.plate and step.plate._replace(axes={**step.plate.axes, seen.name: step.plate.axes[site.name]})
    return replace(step, body=step.body._replace(sites=[replace(site, seen=None), seen]), plate=plate, written=step)


class VisibleChain(DiscreteStory):
    hidden = False

    def _lacking(self) -> dict[str, str]:
        return super()._lacking() | {"emission": "The state of this story is the value itself."}

    def log_prob(self, value: Any) -> Array:
        return unless_gaps(self, value, lambda: DiscreteStory.log_prob(self, value))

    def _with_given(self, states: Array, y: Any, *, as_probs: bool = False) -> Array:
        """In the rows that are taken as given, the state is the value too."""
        symbols = self._values(y).reshape(states.shape[: states.ndim - as_probs])
        given = (self.position < self.layout.given) & ~jnp.isnan(symbols)
        if as_probs:
            return jnp.where(given[..., None], symbols[..., None] == jnp.arange(self.states), states)
        return jnp.where(given, symbols.astype(states.dtype), states)

    def filter(self, y: Any) -> StateProbabilities:
        probs, log_likelihood = super().filter(y)
        return StateProbabilities(self._with_given(probs, y, as_probs=True), log_likelihood)

    def smooth(self, y: Any) -> StateProbabilities:
        probs, log_likelihood = super().smooth(y)
        return StateProbabilities(self._with_given(probs, y, as_probs=True), log_likelihood)

    def viterbi(self, y: Any) -> Path:
        states, log_joint = super().viterbi(y)
        return Path(self._with_given(states, y), log_joint)

    def sample_states(self, key: Array, y: Any) -> Array:
        return self._with_given(super().sample_states(key, y), y)

    def path_posterior(self, y: Any) -> tuple[Array, Array]:
        probs, pairs = super().path_posterior(y)
        windows = self._with_given(probs[..., : self.states], y, as_probs=True)
        given = (self.position < self.layout.given)[:, None]
        return jnp.where(given, jnp.zeros_like(probs).at[..., : self.states].set(windows), probs), pairs
