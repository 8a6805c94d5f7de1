"""The linear-chain conditional random field."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from seqppl.distributions import validation
from seqppl.distributions.base import Parameters, Path, SequenceDistribution, StateProbabilities, TimeVarying, constant
from seqppl.distributions.discrete_latent import DiscreteLatent
from seqppl.distributions.markov_chain import MarkovChain
from seqppl.kernels import linear_chain
from seqppl.kernels.autodiff import finite_or_zero, log_sum_exp
from seqppl.kernels.linear_chain import Scores

_SCORE = constraints.less_than(np.inf)


def _log_ratio(part: Array, whole: Array) -> Array:
    return part - finite_or_zero(whole)


def _log_share(log_weights: Array, allowed: Array) -> Array:
    return _log_ratio(log_sum_exp(jnp.where(allowed, log_weights, -jnp.inf)), log_sum_exp(log_weights))


class LinearChain(DiscreteLatent):
    """p(y) is proportional to exp(sum of unary[t, y[t]] + sum of pairwise[y[t-1], y[t]]), on the tags 0 to K-1.

    Missing tags are summed out. A query conditions on the tags in `y`, and on none if `y` is left out.

    Args:
        unary: (T, K) scores of each tag at each step.
        pairwise: (K, K) scores of each move, from row to column; may be `TimeVarying`. It is kept as
            `pairwise_scores`, since `pairwise(y)` gives the probabilities of the moves.
        starts: see `SequenceDistribution`.

    Scores may be of any size, and -inf forbids a tag or a move.

    Example:
        >>> from seqppl.distributions import LinearChain
        >>> LinearChain([[2.0, 0.0], [0.0, 0.5]], [[1.0, 0.0], [0.0, 1.0]]).viterbi().states.tolist()
        [0, 0]
    """

    arg_constraints: ClassVar = {"unary": _SCORE, "pairwise_scores": _SCORE}
    axes: ClassVar = {"unary": "K", "pairwise_scores": "KK"}
    pytree_aux_fields = ("promised_moderate",)
    refusals: ClassVar = {
        "transition": "A LinearChain has scores, and no transition matrix. `pairwise(y)` gives each step's moves.",
        "last_state": "A LinearChain is normalised over the whole sequence, so it cannot go on one step at a time.",
    }
    unary: Array
    pairwise_scores: Array

    def __init__(self, unary: Any, pairwise: Any, *, starts: Any = None, validate_args: bool | None = None) -> None:
        shape = np.shape(constant(unary))
        if len(shape) < 2 or 0 in shape[-2:]:
            raise ValueError(f"unary must have shape (T, K), a score for each step and tag, but has shape {shape}.")
        self.promised_moderate = False
        parameters = {"unary": TimeVarying(constant(unary)), "pairwise_scores": pairwise}
        super().__init__(parameters, length=shape[-2], starts=starts, validate_args=validate_args)

    @property
    def states(self) -> int:
        return self.unary.shape[-1]

    def value_support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.states - 1)

    def promising(self, *, moderate: bool, complete: bool = False) -> Self:
        """Under `jit`, spare the compilation of what extreme pairwise scores and missing tags need."""
        other = copy.copy(self)
        other.promised_moderate, other.complete = moderate, complete
        return other

    def _unknown_if_none(self, y: Any) -> Any:
        return np.full(self.length, np.nan) if y is None else y

    def _ask(self, question: Callable[..., Any], y: Any, key: Array | None = None) -> Any:
        """`question(scores, which tags y allows, moderate, [key])` for each sequence in the batch."""

        def single(parameters: Parameters, y: Array, *keys: Array) -> Any:
            starts = jnp.arange(self.length) == 0
            starts = starts if parameters["starts"] is None else starts | parameters["starts"]
            scores = Scores(parameters["unary"], parameters["pairwise_scores"], starts).centred()
            moderate: bool | None = self.promised_moderate or None
            if validation.is_concrete(self.pairwise_scores):
                moderate = bool(linear_chain.is_moderate(np.asarray(self.pairwise_scores, y.dtype)))
            allowed = (y[:, None] == jnp.arange(self.states)) | jnp.isnan(y[:, None])
            return question(scores, allowed, moderate, *keys)

        dtype = jnp.result_type(float, self.unary, self.pairwise_scores)
        return self._map(single, (self._values(self._unknown_if_none(y)).astype(dtype), 1), key=key)

    def _given(self, kernel: Callable[..., Any], y: Any, key: Array | None = None) -> Any:
        return self._ask(lambda scores, allowed, moderate, *keys: kernel(*keys, scores.only(allowed), moderate), y, key)

    def _log_total(self) -> Array:
        return self._ask(lambda scores, _, moderate: linear_chain.log_normaliser(scores, moderate), None)

    def _require_possible(self, y: Any) -> None:
        if validation.is_concrete((self, y)):
            validation.require_possible(self._given(linear_chain.marginals, y)[1])

    def log_prob(self, value: Any) -> Array:
        def of_path(scores: Scores, allowed: Array, _: Any) -> Array:
            return linear_chain.path_score(scores.only(allowed), allowed.argmax(-1))

        weight = self._unless_gaps(
            value, lambda: self._ask(of_path, value), lambda: self._given(linear_chain.log_normaliser, value)
        )
        return _log_ratio(weight, self._log_total())

    def _conditional(self, y: Any, *, on_later: bool) -> tuple[Array, Array]:
        """Log weights of the tags at t given the earlier tags, and perhaps the later; and which tags y allows."""

        def question(scores: Scores, allowed: Array, moderate: bool | None) -> tuple[Array, Array]:
            given = scores.only(allowed)
            after = linear_chain.from_after(given if on_later else scores, moderate)
            return linear_chain.from_before(given, moderate) + scores.unary + after, allowed

        return self._ask(question, y)

    def filter(self, y: Any = None) -> StateProbabilities:
        """p(tag[t] | y[:t+1]). The scores of later steps count, and their tags do not."""
        weights, allowed = self._conditional(y, on_later=False)
        kept = jnp.where(allowed, weights, -jnp.inf)
        return self._probabilities(jnp.exp(kept - log_sum_exp(kept)[..., None]), _log_share(weights, allowed))

    def smooth(self, y: Any = None) -> StateProbabilities:
        """p(tag[t] | y)."""
        probs, log_weight = self._probabilities(*self._given(linear_chain.marginals, y))
        return StateProbabilities(probs, _log_ratio(log_weight, self._log_total()))

    def pairwise(self, y: Any = None) -> Array:
        """p(tag[t-1] = i, tag[t] = j | y) at [t, i, j]; zero where t starts a sequence."""
        self._require_possible(y)
        return self._given(linear_chain.pair_marginals, y)

    def path_posterior(self, y: Any = None) -> tuple[Array, Array]:
        return self._given(linear_chain.marginals, y)[0], self._given(linear_chain.pair_marginals, y)

    def viterbi(self, y: Any = None) -> Path:
        """The most probable path that agrees with `y`, and its log probability."""
        tags, terms = self._given(linear_chain.best_path, y)
        validation.require_possible(terms)
        return Path(tags, _log_ratio(terms.sum(-1), self._log_total()))

    def sample_states(self, key: Array, y: Any = None) -> Array:
        """One draw of the whole path given `y`."""
        self._require_possible(y)
        return self._given(linear_chain.sample_path, y, key)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        self._require_possible(None)
        return self.expand((*sample_shape, *self.batch_shape))._given(linear_chain.sample_path, None, key)

    def impute(self, key: Array, y: Any) -> Array:
        return self.sample_states(key, y)

    def one_step(self, y: Any) -> Array:
        return jnp.where(self._observed(y), _log_share(*self._conditional(y, on_later=False)), jnp.nan)

    def leave_one_out(self, y: Any) -> Array:
        return jnp.where(self._observed(y), _log_share(*self._conditional(y, on_later=True)), jnp.nan)

    def _predicted(self, y: Any) -> Array:
        weights, _ = self._conditional(y, on_later=False)
        return jnp.exp(weights - log_sum_exp(weights)[..., None])

    residual_bounds = MarkovChain.residual_bounds  # type: ignore[assignment]
    expectations = SequenceDistribution.expectations  # type: ignore[assignment]
    expected_log_joint = SequenceDistribution.expected_log_joint
    last_state = SequenceDistribution.last_state  # type: ignore[assignment]
