"""The Markov chain in continuous time, seen at irregular times."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from seqppl.distributions.base import Parameters, SequenceDistribution, TimeVarying, constant
from seqppl.distributions.discrete_latent import DiscreteLatent
from seqppl.distributions.emission import symbol_scores
from seqppl.distributions.timed import Timed
from seqppl.kernels import discrete, windows
from seqppl.kernels.autodiff import fast_if, log_sum_exp, safe_log, with_gradient
from seqppl.kernels.uniformisation import log_transition_matrices, product, transition_matrices


def _in_either_mode(function: Callable[..., Array]) -> Any:
    """A scalar function whose kernels have reverse-mode derivatives only, for forward mode too."""

    def value_and_gradient(*arguments: Any) -> tuple[Array, Any]:
        value, pull_back = jax.vjp(function, *arguments)
        return value, pull_back(jnp.ones_like(value))

    return with_gradient(function, value_and_gradient)


def _time_last(rates: Array) -> Array:
    return jnp.moveaxis(rates, 0, -1) if rates.ndim == 3 else rates


def _over_time(rates: Array) -> Array:
    """(K, K, T or 1), with zeros on the diagonal."""
    return jnp.where(np.eye(len(rates), dtype=bool)[..., None], 0, rates.reshape(*rates.shape[:2], -1))


def _moves(rates: Array, gaps: Array, entries: Array | None) -> Array:
    """(T, K, K). At an exactly timed entry, the density of reaching any state and leaving it just then."""
    rates = _time_last(rates)
    probs = transition_matrices(rates, gaps)
    if entries is not None:
        probs = jnp.where(entries > 0, product(probs, _over_time(rates)), probs)
    return jnp.moveaxis(probs, -1, 0)


@_in_either_mode
def _summed_over_states(initial: Array, moves: tuple[Array, Array, Any], starts: Any, log_emission: Array) -> Array:
    return discrete.log_likelihood(discrete.Chain(initial, _moves(*moves), starts), log_emission)


def _observed_moves(moves: tuple[Array, Array, Any], y: Array, scored: Array, logs: bool) -> Array:
    """The probability of each move, or its logarithm, where the state before it was seen."""
    rates, gaps, entries = moves
    rates = _time_last(rates)
    entered = jnp.arange(len(rates))[:, None] == y
    left, closing = jnp.roll(entered, 1, 1)[:, None], entered.astype(gaps.dtype)
    if entries is not None:
        closing = jnp.where(entries > 0, jnp.where(entered, _over_time(rates), 0).sum(1), closing)
    if logs:
        terms = jnp.where(left, log_transition_matrices(rates, gaps) + safe_log(closing), -jnp.inf)
        return jnp.where(scored, log_sum_exp(terms.reshape(-1, len(y)), 0), 0)
    return jnp.where(scored, (transition_matrices(rates, gaps) * jnp.where(left, closing, 0)).sum((0, 1)), 1)


def _far_from_underflow(probs: Array) -> Array:
    return probs.min() > float(jnp.finfo(probs.dtype).tiny) ** 0.9


def _observed_score(moves: tuple[Array, Array, Any], y: Array, scored: Array) -> tuple[Array, Any]:
    def in_logs() -> tuple[Array, Any]:
        return jax.value_and_grad(lambda moves: _observed_moves(moves, y, scored, True).sum())(moves)

    probs, pull_back = jax.vjp(lambda moves: _observed_moves(moves, y, scored, False), moves)
    scaled = jnp.log(probs).sum(), pull_back(1 / probs)[0]
    value, gradient = fast_if(_far_from_underflow(probs), lambda: scaled, in_logs)
    return value, (gradient, jnp.zeros_like(y), scored)


_observed_log_likelihood = with_gradient(lambda *arguments: _observed_score(*arguments)[0], _observed_score)


class JumpProcess(Timed, DiscreteLatent):
    """Discrete states that move at `rates`. A subclass says how they show, by `_log_evidence`.

    A step that rules out all but `exact` states is an entry: one of them was entered at that very time. At any other
    step that is observed, none has been entered yet.
    """

    held = ("rates",)
    markov = False
    pytree_aux_fields: tuple[str, ...] = ("exact",)
    rates: Array
    # In a replica: the steps at which the real subject had not entered an exact state.
    _surviving: Any = False

    def _set_up(self, parameters: Parameters, times: Any, exact: Sequence[int], **options: Any) -> None:
        self.exact = tuple(sorted(set(map(int, exact))))
        states = np.shape(constant(parameters["rates"]))[-1:]
        if not all((0,) <= (state,) < states for state in self.exact):
            raise ValueError(f"exact lists states by their numbers, from 0; got {list(exact)} for rates of {states}.")
        self._lay_out(parameters | {"entries": TimeVarying(np.zeros(np.shape(times)[-1:], np.int8))}, times, **options)

    def validate_args(self, strict: bool = True) -> None:
        super().validate_args(strict)
        if isinstance(self.rates, np.ndarray):
            between = self.rates * (1 - np.eye(self.states))
            if (between < 0).any():
                raise ValueError(f"rates has the entry {between.min():g} off its diagonal. A rate cannot be negative.")
            if between[..., self._is_exact, :].any():
                raise ValueError("An exact state must be absorbing. Set the rates that leave it to 0.")

    @property
    def states(self) -> int:
        return self.rates.shape[-1]

    @property
    def generator(self) -> Array:  # type: ignore[override]
        between = self.rates * (1 - np.eye(self.states, dtype=np.int8))
        return between - between.sum(-1, keepdims=True) * np.eye(self.states, dtype=np.int8)

    @property
    def _is_exact(self) -> np.ndarray:
        return np.isin(np.arange(self.states), self.exact)

    def _log_evidence(self, y: Any) -> Array:
        raise NotImplementedError

    def _is_entry(self, log_evidence: Array) -> Array:
        return (jnp.isneginf(log_evidence) | self._is_exact).all(-1)

    def _log_emission(self, y: Any) -> Array:
        log_evidence = self._log_evidence(y)
        if not self.exact:
            return log_evidence
        surviving = (self._observed(y) | self._surviving) & ~self._is_entry(log_evidence)
        return jnp.where(surviving[..., None] & self._is_exact, -jnp.inf, log_evidence)

    def _entering(self, log_emission: Array) -> Self:
        if not self.exact:
            return self
        marked = copy.copy(self)
        marked.entries = self._is_entry(log_emission)
        return marked

    def _between_steps(self, parameters: Parameters) -> tuple[Array, Array, Array | None]:
        between = self._between(parameters)
        return between["rates"], between["gaps"], parameters["entries"] if self.exact else None

    def _initial(self, parameters: Parameters) -> Array:
        return parameters["initial"]

    def _chain(self, parameters: Parameters) -> discrete.Chain:
        return discrete.Chain(self._initial(parameters), _moves(*self._between_steps(parameters)), parameters["starts"])

    def _run(self, kernel: Any, y: Any, key: Array | None = None) -> Any:
        return super(JumpProcess, self._entering(self._log_emission(y)))._run(kernel, y, key)

    def _advance(self, state: Array, log_emission: Array) -> Any:
        return super(JumpProcess, self._entering(log_emission))._advance(state, log_emission)

    def log_prob(self, value: Any) -> Array:
        def single(parameters: Parameters, log_emission: Array) -> Array:
            moves = self._between_steps(parameters)
            return _summed_over_states(self._initial(parameters), moves, parameters["starts"], log_emission)

        log_emission = self._log_emission(value)
        return self._entering(log_emission)._map(single, (log_emission, 2))

    def leave_one_out(self, y: Any) -> Array:
        terms = super().leave_one_out(y)
        # Nothing is observed after an entry.
        return jnp.where(self._is_entry(self._log_evidence(y)), self.one_step(y), terms) if self.exact else terms

    def _open_states(self, y: Any) -> Array:
        """Those that a step can be in, given only whether it is an entry, another observed step, or neither."""
        entry = self._is_entry(self._log_evidence(y))[..., None]
        return jnp.where(entry, self._is_exact, ~(self._observed(y)[..., None] & self._is_exact))

    def _predicted(self, y: Any) -> Array:
        if not self.exact:
            return super()._predicted(y)
        probs = jnp.where(self._open_states(y), super()._predicted(y), 0)
        return probs / probs.sum(-1, keepdims=True)

    def _left_out_states(self, key: Array, y: Any) -> Array:
        def log_weights(chain: discrete.Chain, log_emission: Array) -> Array:
            filtered = discrete.filter(chain, log_emission)
            return filtered.log_predicted + discrete.log_backward(chain, filtered)

        if not self.exact:
            return super()._left_out_states(key, y)
        return jax.random.categorical(key, jnp.where(self._open_states(y), self._run(log_weights, y), -jnp.inf))

    def replicate(self, key: Array, y: Any) -> Array:
        """Exact entries are kept, since their times are outcomes. The other values are drawn given those."""
        if not self.exact:
            return super().replicate(key, y)
        given = copy.copy(self)
        given._surviving = self._observed(y)
        drawn = self._scored(y) & ~self._is_entry(self._log_evidence(y))
        drawn = jnp.expand_dims(drawn, tuple(range(1 - self.event_dim, 0)))
        return given.impute(key, jnp.where(drawn, jnp.nan, self._values(y)))


class ContinuousTimeChain(JumpProcess):
    """A chain on the symbols 0 to K-1 that moves at any time, and is seen at some. Missing values are summed out.

        y[t] ~ Categorical(expm(gap[t] generator(rates))[y[t-1]])

    Each sequence's first observed value is taken as given.

    Args:
        rates: (K, K), the rate of each move. The diagonal is ignored. If `TimeVarying`, entry t holds from time t
            until the next.
        times: (T,), when the chain is seen.
        exact: absorbing states whose entry is timed exactly, as a death is.
        starts: see `SequenceDistribution`.

    Example:
        >>> import numpy as np
        >>> from seqppl.distributions import ContinuousTimeChain
        >>> law = ContinuousTimeChain([[0.0, 0.5], [0.0, 0.0]], times=[0.0, 1.0, 4.0])
        >>> round(float(law.log_prob([0, 0, 0])), 3)
        -2.0
    """

    arg_constraints: ClassVar = {"rates": constraints.real_matrix}
    axes: ClassVar = {"rates": "KK", "times": "", "gaps": "", "entries": ""}

    def __init__(
        self,
        rates: Any,
        times: Any,
        *,
        exact: Sequence[int] = (),
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_up({"rates": rates}, times, exact, starts=starts, validate_args=validate_args)

    def value_support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.states - 1)

    def _initial(self, parameters: Parameters) -> Array:
        return jnp.full(self.states, 1 / self.states, parameters["rates"].dtype)

    def _log_evidence(self, y: Any) -> Array:
        y = self._values(y)[..., None]
        return jnp.where((y == jnp.arange(self.states)) | jnp.isnan(y), jnp.zeros((), y.dtype), -jnp.inf)

    def _scored(self, y: Any) -> Array:
        def later(y: Array, starts: Array, **_: Array) -> Array:
            seen = ~jnp.isnan(y)
            return seen & (windows.count_before(seen, windows.steps_since(starts)) > 0)

        return self.for_each_sequence(later, y)

    def _by_moves(self, function: Callable[..., Array], y: Any) -> Array:
        """`function(moves, y, scored)`, for data in which each scored value follows an observed one."""

        def single(parameters: Parameters, y: Array) -> Array:
            scored = ~jnp.isnan(y) & (jnp.arange(len(y)) > 0)
            if parameters["starts"] is not None:
                scored &= ~parameters["starts"]
            entries = jnp.isin(y, np.array(self.exact)).astype(y.dtype) if self.exact else None
            return function((*self._between_steps(parameters)[:2], entries), y, scored)

        return self._map(single, (self._values(y), 1))

    def log_prob(self, value: Any) -> Array:
        def over_gaps() -> Array:
            # The chain begins afresh at each first value, whose probability is then known.
            restarted, given = copy.copy(self), self._observed(value) & ~self._scored(value)
            restarted.starts = given if self.starts is None else given | self.starts
            total = JumpProcess.log_prob(restarted, value)
            return total + given.sum(-1) * jnp.log(jnp.asarray(self.states, total.dtype))

        return self._unless_broken(value, lambda: self._by_moves(_observed_log_likelihood, value), over_gaps)

    def one_step(self, y: Any) -> Array:
        def terms(moves: Any, y: Array, scored: Array) -> Array:
            probs = _observed_moves(moves, y, scored, False)
            logs = fast_if(
                _far_from_underflow(probs), lambda: jnp.log(probs), lambda: _observed_moves(moves, y, scored, True)
            )
            return jnp.where(scored, logs, jnp.nan)

        return self._unless_broken(y, lambda: self._by_moves(terms, y), lambda: DiscreteLatent.one_step(self, y))

    # EM has nothing to gain here, and so climbs the likelihood itself.
    expectations: Any = SequenceDistribution.expectations
    expected_log_joint: Any = SequenceDistribution.expected_log_joint

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """The states at `times`, from a first one that is uniform."""
        return self._prior_path(key, sample_shape)

    def impute(self, key: Array, y: Any) -> Array:
        return self.sample_states(key, y)

    def sample_left_out(self, key: Array, y: Any) -> Array:
        return self._left_out_states(key, y)

    def predicted_probs(self, y: Any) -> Array:
        """p(state[t] | y[:t]); a value that is taken as given is certain."""
        given = (self._observed(y) & ~self._scored(y))[..., None]
        return jnp.where(given, jnp.exp(self._log_evidence(y)), self._predicted(y))

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        """Normal scores of P(Y[t] < y[t] | y[:t]) and P(Y[t] <= y[t] | y[:t])."""
        return symbol_scores(self._predicted(y), jnp.where(self._scored(y), self._values(y), jnp.nan))
