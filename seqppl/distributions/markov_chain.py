"""The Markov chain of any order, observed directly."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from seqppl.distributions.base import Parameters, constant
from seqppl.distributions.discrete_latent import DiscreteLatent
from seqppl.distributions.emission import symbol_scores
from seqppl.kernels import discrete, windows
from seqppl.kernels.autodiff import log_sum_exp, safe_log


class MarkovChain(DiscreteLatent):
    """y[0] ~ initial;  y[t] ~ transition[y[t-1]], on the symbols 0 to K-1. Missing values are summed out.

    Args:
        initial: (K^order,), the joint distribution of the first `order` symbols.
        transition: (K^order, K). A row is the last `order` symbols read as a number in base K, oldest first.
        length: the number of time steps.
        order: how many past symbols matter.
        starts: see `SequenceDistribution`.

    The first two may be `TimeVarying`.

    Example:
        >>> import numpy as np
        >>> from seqppl.distributions import MarkovChain
        >>> law = MarkovChain([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], length=3)
        >>> round(float(np.exp(law.log_prob([0, 0, 1]))), 3)
        0.045
    """

    arg_constraints: ClassVar = {"initial": constraints.simplex, "transition": constraints.simplex}
    axes: ClassVar = {"initial": "H", "transition": "HK"}
    pytree_aux_fields = ("order",)
    markov = True

    def __init__(
        self,
        initial: Any,
        transition: Any,
        *,
        length: int,
        order: int = 1,
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        shape = np.shape(constant(transition))
        if order < 1 or (len(shape) >= 2 and shape[-2] != shape[-1] ** order):
            raise ValueError(
                f"A chain on K symbols needs order >= 1 and a transition of shape (K^order, K); got "
                f"order {order} and shape {shape}."
            )
        self.order = order
        parameters = {"initial": initial, "transition": transition}
        super().__init__(parameters, length=length, starts=starts, validate_args=validate_args)

    def value_support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.states - 1)

    # The hidden state at t is the window (y[t], ..., y[t + order - 1]). Looking ahead, not back, gives
    # the first state the distribution `initial`, however short the sequence is.

    def _chain(self, parameters: Parameters) -> discrete.Chain:
        chain = super()._chain(parameters)
        return chain._replace(transition=jnp.roll(chain.transition, 1 - self.order, 0)) if chain.time_varying else chain

    def _path_chain(self, chain: discrete.Chain) -> discrete.Chain:
        if self.order == 1:
            return chain
        # Symbols past the end of a sequence must be summed over, not chosen: all their mass goes to 0.
        left = windows.steps_since(jnp.roll(chain.start_flags(self.length), -1)[::-1])[::-1]
        endings = self.states ** jnp.maximum(self.order - 1 - left, 0)[:, None]
        initial = jnp.zeros((self.length, chain.states), chain.initial.dtype)
        merged = jnp.arange(self.length)[:, None], jnp.arange(chain.states) // endings * endings
        transition = jnp.where(endings[..., None] > 1, jnp.arange(self.states) == 0, chain.transition)
        return discrete.Chain(initial.at[merged].add(chain.initial), transition, chain.starts)

    def _shown_states(self, states: Array) -> Array:
        return states // self.states ** (self.order - 1)

    def _log_emission(self, y: Any) -> Array:
        y = self._values(y)[..., None]
        shown = self._shown_states(jnp.arange(self.states**self.order))
        return jnp.where((y == shown) | jnp.isnan(y), jnp.zeros((), y.dtype), -jnp.inf)

    def _looked_up(self, parameters: Parameters, y: Array, asked: Array) -> Array:
        """p(y[t] = asked[..., t] | y[:t]), wherever no earlier symbol is missing."""
        initial, transition = parameters["initial"], parameters["transition"]
        symbol = jnp.where(self.value_support()(y), y, 0).astype(int)
        time = jnp.arange(len(y))
        position = windows.positions(parameters["starts"], len(y))
        history = windows.lagged(symbol, self.order, position) @ self.states ** jnp.arange(self.order)
        probs = transition[time, history, asked] if transition.ndim == 3 else transition[history, asked]
        for seen in range(self.order):
            joint = initial.reshape(*initial.shape[:-1], self.states**seen, self.states, -1).sum(-1)
            total = joint.sum(-1, keepdims=True) if seen else 1
            table = joint / jnp.where(total > 0, total, 1)
            opening = table[time - position, history, asked] if table.ndim == 3 else table[history, asked]
            probs = jnp.where(position == seen, opening, probs)
        return probs

    def _complete_terms(self, parameters: Parameters, y: Array) -> Array:
        """log p(y[t] | y[:t]) by looking it up; 0 for the missing steps that may end a sequence."""
        valid = self.value_support()(y)
        probs = self._looked_up(parameters, y, jnp.where(valid, y, 0).astype(int))
        return safe_log(jnp.where(valid, probs, jnp.isnan(y)))

    def _complete_leave_one_out(self, parameters: Parameters, y: Array) -> Array:
        # A symbol enters order + 1 terms, so symbols that far apart can be varied all at once.
        period = self.order + 1

        def with_symbol(phase: Array, symbol: Array) -> Array:
            varied = (jnp.arange(len(y)) % period == phase) & ~jnp.isnan(y)
            terms = self._complete_terms(parameters, jnp.where(varied, symbol, y))
            padded = jnp.pad(terms, (0, self.order))
            return sum((padded[lag : lag + len(y)] for lag in range(1, period)), terms)

        time = jnp.arange(len(y))
        scores = jax.vmap(jax.vmap(with_symbol, (None, 0), 1), (0, None))(jnp.arange(period), jnp.arange(self.states))
        scores = scores[time % period, time]
        return jnp.where(jnp.isnan(y), jnp.nan, scores[time, jnp.nan_to_num(y).astype(int)] - log_sum_exp(scores))

    def log_prob(self, value: Any) -> Array:
        return self._unless_broken(
            value,
            lambda: self._map(self._complete_terms, (self._values(value), 1)).sum(-1),
            lambda: DiscreteLatent.log_prob(self, value),
        )

    def one_step(self, y: Any) -> Array:
        return self._unless_broken(
            y,
            lambda: jnp.where(self._observed(y), self._map(self._complete_terms, (self._values(y), 1)), jnp.nan),
            lambda: DiscreteLatent.one_step(self, y),
        )

    def leave_one_out(self, y: Any) -> Array:
        return self._unless_broken(
            y,
            lambda: self._map(self._complete_leave_one_out, (self._values(y), 1)),
            lambda: DiscreteLatent.leave_one_out(self, y),
        )

    def sample_left_out(self, key: Array, y: Any) -> Array:
        return self._left_out_states(key, y)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self._prior_path(key, sample_shape)

    def impute(self, key: Array, y: Any) -> Array:
        return self.sample_states(key, y)

    def replicate(self, key: Array, y: Any) -> Array:
        return self.expand(jnp.shape(y)[:-1]).sample(key)

    def predicted_probs(self, y: Any) -> Array:
        """p(y[t] | y[:t]), at least where y[t] is observed."""

        def looked_up(parameters: Parameters, y: Array) -> Array:
            return self._looked_up(parameters, y, jnp.arange(self.states)[:, None]).T

        return self._unless_broken(
            y, lambda: self._map(looked_up, (self._values(y), 1)), lambda: DiscreteLatent.predicted_probs(self, y)
        )

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        """Normal scores of P(Y[t] < y[t] | y[:t]) and P(Y[t] <= y[t] | y[:t])."""
        return symbol_scores(self.predicted_probs(y), self._values(y))
