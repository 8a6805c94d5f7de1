"""The interface of a distribution over sequences. Callers ask what one provides, and never which class it is."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from numpyro.distributions import Distribution

from seqppl.distributions.layout import Parameters, SequenceLayout, TimeVarying, constant
from seqppl.distributions.validation import UnsupportedQuery

__all__ = [
    "Parameters",
    "Path",
    "SequenceDistribution",
    "StateMoments",
    "StateProbabilities",
    "TimeVarying",
    "constant",
]

StateKind = Literal["none", "discrete", "continuous"]
Likelihood = Literal["exact", "approximate", "stochastic"]


class Path(NamedTuple):
    """A path of states, and the log of its joint density with the observations.

    Example:
        >>> import numpy as np
        >>> from seqppl.distributions import MarkovChain
        >>> law = MarkovChain([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], length=3)
        >>> law.viterbi([1, np.nan, 1]).states.tolist()
        [1, 1, 1]
    """

    states: Array
    log_joint: Array


class StateProbabilities(NamedTuple):
    """The probability of each discrete state at each time, and the log-likelihood of the observations.

    Example:
        >>> import numpy as np
        >>> from seqppl.distributions import MarkovChain
        >>> law = MarkovChain([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], length=3)
        >>> round(float(law.filter([1, np.nan, 1]).probs[1, 1]), 2)
        0.8
    """

    probs: Array
    log_likelihood: Array


class StateMoments(NamedTuple):
    """The mean and covariance of a continuous state at each time, and the log-likelihood of the observations.

    Example:
        >>> from seqppl.distributions import LinearGaussian
        >>> law = LinearGaussian([0.0], [[1.0]], [[1.0]], [[1.0]], [[1.0]], [[1.0]], length=2)
        >>> mean, cov, _ = law.filter([[2.0], [1.0]])
        >>> round(float(mean[0, 0]), 2), round(float(cov[0, 0, 0]), 2)
        (1.0, 0.5)
    """

    mean: Array
    cov: Array
    log_likelihood: Array


Marginals = StateProbabilities | StateMoments


class SequenceDistribution(SequenceLayout):
    """A distribution over `length` time steps, in which NaN is missing.

    A subclass lists its parameters in `arg_constraints`. Those that are arrays have their axes in `axes`: a letter
    for each, with the same letter wherever sizes must agree. It then writes `one_step` and `impute`, which give
    fitting, forecasts, simulation and scores. Any other query that it does not write raises `UnsupportedQuery`.

    If `starts` is given, the value holds several independent sequences end to end, and `starts[t]` is
    true at the first step of each.

    Attributes:
        state_kind: "none", "discrete" or "continuous".
        hidden: false if the state is the value itself, and so is uncertain only in gaps.
        markov: whether discrete states move by `transition` alone, which makes stays geometric. If not, see `stay`.
        jointly_normal: whether the values are, so that `fitted_moments` determines their intervals.
        known: the state at each time, or -1, if some states are given. `log_prob` counts them, and scores do not.
        silent: whether some discrete states emit nothing, so that a value is no mixture of every state's `emission`.
        exact: states whose entry is timed exactly. `log_prob` counts those times, and `replicate` keeps them.
        refusals: for queries that the model cannot have, the reason to give.

    Example:
        >>> import jax, jax.numpy as jnp
        >>> from numpyro.distributions import Normal, constraints
        >>> from seqppl.distributions import SequenceDistribution
        >>> class WhiteNoise(SequenceDistribution):
        ...     arg_constraints = {"sd": constraints.positive}
        ...
        ...     def one_step(self, y):
        ...         def terms(y, starts, sd):
        ...             return jnp.where(jnp.isnan(y), jnp.nan, Normal(0, sd).log_prob(jnp.nan_to_num(y)))
        ...
        ...         return self.for_each_sequence(terms, y)
        ...
        ...     def impute(self, key, y):
        ...         def fill(key, y, starts, sd):
        ...             return jnp.where(jnp.isnan(y), sd * jax.random.normal(key, y.shape), y)
        ...
        ...         return self.for_each_sequence(fill, y, key)
        >>> law = WhiteNoise({"sd": 1.0}, length=2)
        >>> round(float(law.log_prob([0.0, jnp.nan])), 3)
        -0.919
        >>> law.forecast(jax.random.key(0), [0.0, 1.0], 3).shape
        (3,)
        >>> law.provides("smooth")
        False
    """

    # Declared.

    state_kind: ClassVar[StateKind] = "none"
    hidden: ClassVar[bool] = False
    markov: ClassVar[bool] = False
    jointly_normal: ClassVar[bool] = False
    refusals: ClassVar[Mapping[str, str]] = {}
    known: Any = None
    silent: bool = False
    exact: tuple[int, ...] = ()

    @property
    def likelihood(self) -> Likelihood:
        """Whether `log_prob` is "exact", "approximate" (a fit then says so), or "stochastic" (an unbiased estimate)."""
        return "exact"

    @property
    def stochastic(self) -> bool:
        return self.likelihood == "stochastic"

    @property
    def conditioned_on(self) -> int:
        """How many opening steps of each sequence are taken as given by an autoregression."""
        return 0

    def provides(self, query: str) -> bool:
        """Whether the distribution has the optional member of this name."""
        return query in vars(self) or getattr(type(self), query) is not getattr(SequenceDistribution, query)

    def require(self, *queries: str) -> None:
        """Raise `UnsupportedQuery` unless the distribution provides all of these."""
        for query in queries:
            if not self.provides(query):
                raise self._unsupported(query)

    def _unsupported(self, query: str, advice: str = "") -> UnsupportedQuery:
        unwritten = f"This needs `{type(self).__name__}.{query}`, which has not been written. {advice}"
        return UnsupportedQuery(self.refusals.get(query, unwritten.strip()))

    # Required.

    def one_step(self, y: Any) -> Array:
        """log p(y[t] | y[:t]); NaN where y[t] is missing, or is a value that the model takes as given."""
        raise self._unsupported("one_step")

    def impute(self, key: Array, y: Any) -> Array:
        """`y` with its missing values drawn jointly, given the rest."""
        raise self._unsupported("impute")

    # Derived, and open to an override.

    def log_prob(self, value: Any) -> Array:
        """The log density of the observed values."""
        return self.joint_increments(self.one_step(value), value).sum(-1)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        """Whole sequences, drawn from the model."""
        drawn = self.impute(key, jnp.full(self.shape(sample_shape), jnp.nan, jnp.result_type(float, *self.arrays())))
        return drawn.astype(int) if self.support.is_discrete else drawn

    def forecast(self, key: Array, y: Any, steps: int) -> Array:
        """One joint draw of the `steps` values that follow `y`."""
        longer, padded = self._continued(y, steps)
        filled = longer.impute(key, padded)
        return jax.lax.slice_in_dim(filled, self.length, None, axis=filled.ndim - self.event_dim)

    def replicate(self, key: Array, y: Any) -> Array:
        """New values in place of `y`, except those that the model takes as given."""
        scored = jnp.expand_dims(~jnp.isnan(self.one_step(y)), tuple(range(1 - self.event_dim, 0)))
        return self.impute(key, jnp.where(scored, jnp.nan, self._values(y)))

    def joint_increments(self, one_step: Array, y: Any) -> Array:
        """Each step's term of `log_prob`, given the result of `one_step`."""
        return jnp.where(jnp.isnan(one_step), 0, one_step)

    def expectations(self, y: Any) -> Any:
        """EM's E-step: what `expected_log_joint` needs to know about the latent path."""
        return None

    def expected_log_joint(self, expectations: Any, y: Any) -> Array:
        """EM's objective, up to a constant. With no latent path it is the log-likelihood."""
        return self.log_prob(y).sum()

    def approximation(self, y: Any) -> str | None:
        """If the likelihood is approximate, what a fit to `y` says about that."""
        return f"The likelihood of {type(self).__name__} is approximate, and so is every result that rests on it."

    @property
    def regimes(self) -> int | None:
        """How many hidden states there are, if they are discrete and so may trade labels."""
        return self.states if self.hidden and self.state_kind == "discrete" else None

    def tracked_column(self, entry: int) -> int | None:
        """The column of the values, if any, that is on the same scale as this entry of a continuous state."""
        return None

    def step_cost(self, *, gaps: bool) -> int:
        """Roughly the work of filtering one step, which sets how many draws are evaluated at once."""
        return self.states**2 if self.state_kind == "discrete" else 1

    # Optional: the states.

    def filter(self, y: Any) -> Marginals:
        """The law of state[t] given y[:t+1]."""
        raise self._unsupported("filter")

    def smooth(self, y: Any) -> Marginals:
        """The law of state[t] given all of `y`."""
        raise self._unsupported("smooth")

    def sample_states(self, key: Array, y: Any) -> Array:
        """One draw of the whole path given `y`."""
        raise self._unsupported("sample_states")

    def viterbi(self, y: Any) -> Path:
        """The most probable path, and its log joint density with `y`."""
        raise self._unsupported("viterbi")

    def last_state(self, y: Any) -> Any:
        """All that `advance` needs to remember of `y`."""
        raise self._unsupported("last_state")

    def advance(self, state: Any, y: Any) -> tuple[Any, Marginals]:
        """Filter the single step `y`, which follows `state`."""
        raise self._unsupported("advance")

    # Optional: discrete states.

    @property
    def states(self) -> int:
        """How many there are."""
        raise self._unsupported("states")

    # Cached properties, since they let an instance hold a parameter of the same name.
    @cached_property
    def transition(self) -> Array:
        """The transition matrix."""
        raise self._unsupported("transition")

    @cached_property
    def generator(self) -> Array:
        """In continuous time: the rate of each move, and on the diagonal minus the rate of leaving."""
        raise self._unsupported("generator")

    @cached_property
    def emission(self) -> Distribution:
        """The law of a value given its state alone, with the states on its last batch axis."""
        raise self._unsupported("emission")

    def stay(self) -> Distribution:
        """The law of the number of steps in a visit, with the states on its last batch axis. Needed unless `markov`.

        Any `transition` then says where a visit leads when it ends.
        """
        raise self._unsupported("stay")

    def path_posterior(self, y: Any) -> tuple[Array, Array]:
        """The marginals of the chain's own states and moves, which determine the posterior of the path."""
        raise self._unsupported("path_posterior")

    def decode(self, probs: Array, pairs: Array, starts: Any = None) -> Array:
        """The best path of the Markov chain with these marginals, such as an average of `path_posterior`."""
        raise self._unsupported("decode")

    # Optional: the values.

    def leave_one_out(self, y: Any) -> Array:
        """log p(y[t] | every other y); NaN where y[t] is missing, or the model cannot predict it."""
        raise self._unsupported("leave_one_out", "Or use seqppl.compare(fits, data=...), or seqppl.backtest.")

    def sample_left_out(self, key: Array, y: Any) -> Array:
        """At each time, a draw from the law that `leave_one_out` scores. Without it, each step is imputed in turn."""
        raise self._unsupported("sample_left_out")

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        """Normal scores of P(Y[t] < y[t] | y[:t]) and P(Y[t] <= y[t] | y[:t]), entry by entry; NaN if not scored."""
        raise self._unsupported("residual_bounds")

    def fitted_moments(self, y: Any) -> tuple[Array, Array]:
        """Mean and variance of a fresh observation at each time, given `y`. Without it, forecasts simulate them."""
        raise self._unsupported("fitted_moments")

    def fitted_probs(self, y: Any) -> Array:
        """The probability of each symbol in a fresh observation at each time. Without it, forecasts simulate them."""
        raise self._unsupported("fitted_probs")

    def predicted_moments(self, y: Any) -> tuple[Array, Array]:
        """Mean and variance of y[t] given y[:t]. Where nothing is `hidden`, these are the fitted values."""
        raise self._unsupported("predicted_moments")

    def predicted_probs(self, y: Any) -> Array:
        """The probability of each discrete state at t, given y[:t]."""
        raise self._unsupported("predicted_probs")

    def fresh(self, key: Array, y: Any) -> Array:
        """One draw of a fresh observation at each time, given `y`. Each need only be right on its own."""
        raise self._unsupported("fresh")

    def components(self, y: Any) -> tuple[Array, Array]:
        """Mean and variance, given `y`, of each part of a sum such as a level plus a season; parts on the last axis."""
        raise self._unsupported("components", "zoo.Structural has components.")

    def autoregression(self) -> tuple[Array, Array]:
        """For impulse responses: the coefficients [lag, column, lagged column], and the noise's Cholesky factor."""
        raise self._unsupported("autoregression")

    def continuation(self, y: Any, rows: Array) -> Any:
        """The law of the future `rows` given `y`, which `sample` draws from without another pass over the data."""
        raise self._unsupported("continuation")

    # Optional: for particular methods of fitting.

    def keyed(self, key: Array, particles: int | None = None, *, summed: bool = False) -> "SequenceDistribution":
        """For a stochastic likelihood: the model with this key as its noise, or with its `regimes` summed over."""
        raise self._unsupported("keyed")

    def ess(self, y: Any) -> Array:
        """For a stochastic likelihood: the effective sample size at each time."""
        raise self._unsupported("ess")

    def log_correction(self, key: Array, y: Any, particles: int, runs: int) -> Array:
        """For an approximate likelihood: logs of so many unbiased estimates of the exact one over it."""
        raise self._unsupported("log_correction")

    def network(self) -> Any:
        """The neural network, if there is one. Such a model is trained by Adam, and is slow to simulate."""
        raise self._unsupported("network")
