"""State queries for any model that is a finite Markov chain underneath."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.distributions import validation
from seqppl.distributions.base import Parameters, Path, SequenceDistribution, StateKind, StateProbabilities
from seqppl.kernels import discrete
from seqppl.kernels.autodiff import safe_log


def stationary(transition: Any) -> Array:
    """The distribution p with p A = p, for a row-stochastic matrix A or a stack of them.

    Example:
        >>> from seqppl.distributions import stationary
        >>> [round(float(p), 2) for p in stationary([[0.9, 0.1], [0.3, 0.7]])]
        [0.75, 0.25]
    """
    if np.ndim(transition) < 2 or np.shape(transition)[-1] != np.shape(transition)[-2]:
        raise ValueError(f"transition must be a square matrix, but has shape {np.shape(transition)}.")
    if validation.is_concrete(transition):
        validation.require_probabilities("transition", np.asarray(transition, float))
    probs = discrete.stationary(jnp.asarray(transition))
    if validation.is_concrete(probs) and np.isnan(probs).any():
        raise ValueError(
            "The chain has no unique stationary distribution: it has two groups of states that are never "
            "left. Give the initial distribution yourself."
        )
    return probs


class DiscreteLatent(SequenceDistribution):
    """A subclass supplies the chain, and the log-density of the observations in each of its states.

    Example:
        >>> from seqppl.distributions import MarkovChain
        >>> law = MarkovChain([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], length=3)
        >>> law.state_kind, law.states
        ('discrete', 2)
    """

    state_kind: ClassVar[StateKind] = "discrete"

    def _chain(self, parameters: Parameters) -> discrete.Chain:
        return discrete.Chain(parameters["initial"], parameters["transition"], parameters["starts"])

    def _path_chain(self, chain: discrete.Chain) -> discrete.Chain:
        """The chain to maximise over, in which each path that users see is a single path."""
        return chain

    def _log_emission(self, y: Any) -> Array:
        raise NotImplementedError

    def _shown_states(self, states: Array) -> Array:
        """What users call the state, where the chain's own states are windows of several."""
        return states

    def _shown_probs(self, probs: Array) -> Array:
        if probs.shape[-1] == self.states:
            return probs
        return probs @ jax.nn.one_hot(self._shown_states(jnp.arange(probs.shape[-1])), self.states, dtype=probs.dtype)

    def _scored(self, y: Any) -> Array:
        return self._observed(y)

    @property
    def states(self) -> int:
        return self.transition.shape[-1]

    def _run(self, kernel: Any, y: Any, key: Array | None = None) -> Any:
        def single(parameters: Parameters, log_emission: Array, *keys: Array) -> Any:
            return kernel(*keys, self._chain(parameters), log_emission)

        return self._map(single, (self._log_emission(y), 2), key=key)

    def _probabilities(self, probs: Array, log_increments: Array) -> StateProbabilities:
        validation.require_possible(log_increments)
        total = log_increments.sum(-1)
        # Under jit nothing can be raised, and a table of numbers would pass for an answer.
        probs = jnp.where(jnp.isneginf(total)[..., None, None], jnp.nan, self._shown_probs(probs))
        return StateProbabilities(probs, total)

    def log_prob(self, value: Any) -> Array:
        return self._run(discrete.log_likelihood, value)

    def filter(self, y: Any) -> StateProbabilities:
        """p(state[t] | y[:t+1])."""
        filtered = self._run(discrete.filter, y)
        return self._probabilities(jnp.exp(filtered.log_probs), filtered.log_increments)

    def smooth(self, y: Any) -> StateProbabilities:
        """p(state[t] | y)."""
        return self._probabilities(*self._run(discrete.smooth, y))

    def predict(self, y: Any, steps: int) -> StateProbabilities:
        """State probabilities at the `steps` times that follow `y`."""
        longer, padded = self._continued(y, steps)
        probs, log_likelihood = longer.filter(padded)
        return StateProbabilities(probs[..., self.length :, :], log_likelihood)

    def pairwise(self, y: Any) -> Array:
        """p(state[t-1] = i, state[t] = j | y) at [t, i, j]; zero where t starts a sequence."""

        def single(chain: discrete.Chain, log_emission: Array) -> Array:
            pairs = discrete.pair_posteriors(chain, log_emission)
            if chain.first_order:
                return pairs
            shown = self._shown_states(jnp.arange(chain.states))
            table = jnp.zeros((len(pairs), self.states, self.states), pairs.dtype)
            return table.at[:, shown[:, None], chain.at_destination(shown)].add(pairs)

        validation.require_possible(self.one_step(y))
        return self._run(single, y)

    def viterbi(self, y: Any) -> Path:
        """The most probable path, and its log joint probability with `y`."""
        states, terms = self._run(lambda chain, e: discrete.best_path(self._path_chain(chain), e), y)
        validation.require_possible(terms)
        return Path(self._shown_states(states), terms.sum(-1))

    def path_posterior(self, y: Any) -> tuple[Array, Array]:
        """The marginals of the chain's own states and moves, which determine the posterior of the path."""

        def single(chain: discrete.Chain, log_emission: Array) -> tuple[Array, Array]:
            chain = self._path_chain(chain)
            return discrete.smooth(chain, log_emission)[0], discrete.pair_posteriors(chain, log_emission)

        return self._run(single, y)

    def decode(self, probs: Array, pairs: Array, starts: Any = None) -> Array:
        """The best path of the Markov chain with these marginals, such as an average of `path_posterior`.

        They describe one sequence, or several end to end.
        """
        return self._shown_states(discrete.path_from_marginals(probs, pairs, self.starts if starts is None else starts))

    def sample_states(self, key: Array, y: Any) -> Array:
        """One draw of the whole path given `y`."""
        validation.require_possible(self.one_step(y))
        return self._shown_states(self._run(discrete.sample_path, y, key))

    def _prior_path(self, key: Array, sample_shape: tuple[int, ...]) -> Array:
        def single(parameters: Parameters, key: Array) -> Array:
            return discrete.sample_prior_path(key, self._chain(parameters), self.length)

        return self._shown_states(self.expand((*sample_shape, *self.batch_shape))._map(single, key=key))

    def one_step(self, y: Any) -> Array:
        return jnp.where(self._scored(y), self._run(discrete.filter, y).log_increments, jnp.nan)

    def leave_one_out(self, y: Any) -> Array:
        return jnp.where(self._scored(y), self._run(discrete.leave_one_out, y), jnp.nan)

    def _left_out_states(self, key: Array, y: Any) -> Array:
        """At each time, a draw of the state given every other value."""

        def single(key: Array, chain: discrete.Chain, log_emission: Array) -> Array:
            filtered = discrete.filter(chain, log_emission)
            return jax.random.categorical(key, filtered.log_predicted + discrete.log_backward(chain, filtered))

        return self._shown_states(self._run(single, y, key))

    def _predicted(self, y: Any) -> Array:
        """p(the chain's state at t | y[:t])."""
        return jnp.exp(self._run(discrete.filter, y).log_predicted)

    def predicted_probs(self, y: Any) -> Array:
        """p(state[t] | y[:t])."""
        return self._shown_probs(self._predicted(y))

    def expectations(self, y: Any) -> tuple[Array, Array, Array]:
        """Expected counts of each first state and of each move, and the smoothed probabilities."""

        def single(chain: discrete.Chain, log_emission: Array) -> tuple[Array, Array, Array]:
            def log_likelihood(initial: Array, transition: Array, log_emission: Array) -> Array:
                return discrete.log_likelihood(discrete.Chain(initial, transition, chain.starts), log_emission)

            initial, transition, smoothed = jax.grad(log_likelihood, (0, 1, 2))(*chain[:2], log_emission)
            return chain.initial * initial, chain.transition * transition, smoothed

        return self._run(single, y)

    def expected_log_joint(self, expectations: tuple[Array, Array, Array], y: Any) -> Array:
        initial, transition, log_emission = self._run(lambda chain, log_emission: (*chain[:2], log_emission), y)
        terms = zip(expectations, (safe_log(initial), safe_log(transition), log_emission), strict=True)
        return jnp.stack([(count * jnp.where(count > 0, term, 0)).sum() for count, term in terms]).sum()

    def last_state(self, y: Any) -> Any:
        """All that `advance` needs to remember of `y`."""
        return self._run(discrete.filter, y).log_probs[..., -1, :]

    def advance(self, state: Any, y: Any) -> tuple[Any, StateProbabilities]:
        """Filter the single step `y`, which follows `state`."""
        return self._advance(state, self._log_emission(y))

    def _advance(self, state: Array, log_emission: Array) -> tuple[Array, StateProbabilities]:
        def single(parameters: Parameters, state: Array, log_emission: Array) -> Any:
            chain = self._chain(parameters)
            # A silent first step holds the remembered state in logarithms, where none can underflow.
            transition = chain.transition[0] if chain.time_varying else chain.transition
            resumed = discrete.Chain(chain.full(1 / chain.states), transition)
            return discrete.filter(resumed, jnp.vstack([state, log_emission]))

        filtered = self._map(single, (state, 1), (log_emission, 2))
        return filtered.log_probs[..., -1, :], self._probabilities(
            jnp.exp(filtered.log_probs[..., 1:, :]), filtered.log_increments[..., 1:]
        )
