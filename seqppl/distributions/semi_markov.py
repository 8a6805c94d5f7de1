"""The hidden semi-Markov model."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array, lax
from numpyro.distributions import Distribution, constraints

from seqppl.distributions import emission as emissions
from seqppl.distributions import validation
from seqppl.distributions.base import Likelihood, Parameters, Path, StateProbabilities, TimeVarying, constant
from seqppl.distributions.emitting import Emitting
from seqppl.kernels import semi_markov, stays, windows
from seqppl.kernels.autodiff import log_sum_exp, safe_log


def _counts(mean: Array, size: Array | None) -> Distribution:
    if size is None:
        return dist.Poisson(mean, validate_args=False)
    return dist.GammaPoisson(size, size / mean, validate_args=False)


class _Stay(Distribution):
    """One more than a count."""

    support = constraints.positive_integer
    pytree_data_fields = ("count",)

    def __init__(self, count: Distribution) -> None:
        self.count = count
        super().__init__(count.batch_shape)

    @property
    def mean(self) -> Array:
        return 1 + self.count.mean

    @property
    def variance(self) -> Array:
        return self.count.variance

    def log_prob(self, value: Any) -> Array:
        return emissions.log_prob(self.count, jnp.asarray(value) - 1)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return 1 + emissions.sample(self.count, key, (*sample_shape, *self.batch_shape))


class HiddenSemiMarkov(Emitting):
    """A hidden state z that keeps its value for a stay of random length and then moves, with z summed out.

        z[0] ~ initial
        z[t] ~ z[t-1] while its stay lasts, and then transition[z[t-1]]
        y[t] ~ emission[z[t]]

    A stay in state k lasts 1 + a count with mean `stay_mean[k]`. The last stay of a sequence is censored. Stays are
    summed over up to a cap, which each call raises until a bound on the log-likelihood's error is below 1.5e-9.

    Args:
        initial: (K,), the distribution of the state at the first observation.
        transition: (K, K), the distribution of the next state when a stay ends. Its diagonal is zero.
        emission: any NumPyro distribution whose last batch axis runs over the K states.
        stay_mean: (K,).
        stay_size: (K,), for negative binomial counts with variance `stay_mean + stay_mean**2 / stay_size`. A size
            of 1 makes stays geometric. Without it the counts are Poisson.
        length: the number of time steps.
        equilibrium: if true, the first stay began long before the data. If false, it begins at the first step.
        starts: see `SequenceDistribution`.

    Each of the first three may be `TimeVarying`.

    Example:
        >>> import numpy as np
        >>> from numpyro.distributions import Normal
        >>> from seqppl.distributions import HiddenSemiMarkov
        >>> emission = Normal(np.array([0.0, 3.0]))
        >>> law = HiddenSemiMarkov([0.5, 0.5], [[0, 1], [1, 0]], emission, [6.0, 6.0], length=6)
        >>> law.viterbi([0.0, 0.0, 3.0, 0.0, 0.0, 0.0]).states.tolist()
        [0, 0, 0, 0, 0, 0]
    """

    arg_constraints: ClassVar = {
        "initial": constraints.simplex,
        "transition": constraints.simplex,
        "stay_mean": constraints.positive,
        "stay_size": constraints.positive,
    }
    axes: ClassVar = {"initial": "K", "transition": "KK", "stay_mean": "K", "stay_size": "K"}
    pytree_aux_fields = ("poisson", "equilibrium")
    refusals: ClassVar = {
        "last_state": "A semi-Markov filter must remember a stay of any length. Call filter(data) as the data grows."
    }
    stay_mean: Array
    stay_size: Array

    def __init__(
        self,
        initial: Any,
        transition: Any,
        emission: Distribution | TimeVarying,
        stay_mean: Any,
        stay_size: Any = None,
        *,
        length: int,
        equilibrium: bool = False,
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if isinstance(stay_mean, TimeVarying) or isinstance(stay_size, TimeVarying):
            raise ValueError(
                "The law of a stay cannot vary over time. Give one stay_mean and stay_size for each state."
            )
        moves = constant(transition)
        if validation.is_concrete(moves) and np.ndim(moves) > 1 and np.diagonal(moves, 0, -2, -1).any():
            raise ValueError("transition says where a stay that has ended leads, so its diagonal must be zero.")
        self.poisson, self.equilibrium = stay_size is None, bool(equilibrium)
        stay = {
            "stay_mean": stay_mean,
            "stay_size": np.ones(np.shape(stay_mean)[-1:], np.int8) if self.poisson else stay_size,
        }
        super().__init__(
            {"initial": initial, "transition": transition, **stay},
            emission,
            length=length,
            starts=starts,
            validate_args=validate_args,
        )

    @property
    def likelihood(self) -> Likelihood:
        return "exact" if self.length <= semi_markov.CAPS[-1] else "approximate"

    def approximation(self, y: Any) -> str | None:
        bound = self._run(semi_markov.error_bound, y, to_last_value=True).sum()
        if bound <= semi_markov.tolerance(bound.dtype):
            return None
        return (
            f"Stays may last over {semi_markov.CAPS[-1]:,} steps, past which their tail is taken to be geometric. That "
            f"may raise the log-likelihood by up to {bound:.2g}. Longer time steps would avoid it."
        )

    def step_cost(self, *, gaps: bool) -> int:
        return self.states * min(self.length, semi_markov.CAPS[0])

    def stay(self) -> Distribution:
        """The law of the number of steps in a stay."""
        size = None if self.poisson else jnp.asarray(self.stay_size)
        return _Stay(_counts(jnp.asarray(self.stay_mean), size))

    def _run(self, kernel: Callable[..., Any], y: Any, key: Array | None = None, *, to_last_value: bool = False) -> Any:
        """`to_last_value` ends each sequence there, so that no stay runs on into the padding and raises the cap."""

        def single(parameters: Parameters, log_emission: Array, *keys: Array) -> Any:
            position = windows.positions(parameters["starts"], len(log_emission))
            starts = position == 0
            if to_last_value:
                telling = (log_emission != 0).any(1)
                starts |= ~telling & (windows.count_after(telling, position) == 0)
            stay = stays.Counts(parameters["stay_mean"], None if self.poisson else parameters["stay_size"])
            logs = safe_log(parameters["initial"]), safe_log(parameters["transition"])
            tables = partial(stays.tabulate, equilibrium=self.equilibrium)
            return kernel(*keys, tables, semi_markov.Process(*logs, stay, log_emission, starts))

        return self._map(single, (self._log_emission(y), 2), key=key)

    def log_prob(self, value: Any) -> Array:
        return self._run(semi_markov.log_likelihood, value, to_last_value=True)

    def one_step(self, y: Any) -> Array:
        return jnp.where(self._observed(y), self._run(semi_markov.filter, y, to_last_value=True)[2], jnp.nan)

    def _checked(self, y: Any, probs: Array, log_likelihood: Array) -> StateProbabilities:
        if validation.is_concrete(log_likelihood) and np.isneginf(log_likelihood).any():
            validation.require_possible(self.one_step(y))
        return StateProbabilities(
            jnp.where(jnp.isneginf(log_likelihood)[..., None, None], jnp.nan, probs), log_likelihood
        )

    def predicted_probs(self, y: Any) -> Array:
        """p(state[t] | y[:t])."""
        return jnp.exp(self._run(semi_markov.filter, y)[0])

    def filter(self, y: Any) -> StateProbabilities:
        """p(state[t] | y[:t+1])."""
        _, log_probs, increments = self._run(semi_markov.filter, y)
        return self._checked(y, jnp.exp(log_probs), increments.sum(-1))

    def smooth(self, y: Any) -> StateProbabilities:
        """p(state[t] | y)."""
        value, counts = self._run(semi_markov.expectations, y)
        return self._checked(y, counts.log_emission, value)

    def viterbi(self, y: Any) -> Path:
        """The most probable path, and its log joint probability with `y`."""
        validation.require_possible(self.one_step(y))
        return Path(*self._run(semi_markov.best_path, y))

    def sample_states(self, key: Array, y: Any) -> Array:
        """One draw of the whole path given `y`."""
        validation.require_possible(self.one_step(y))
        return self._run(semi_markov.sample_path, y, key)

    def path_posterior(self, y: Any) -> tuple[Array, Array]:
        return self._run(semi_markov.path_posterior, y)

    def decode(self, probs: Array, pairs: Array, starts: Any = None) -> Array:
        position = windows.positions(self.starts if starts is None else starts, len(probs))
        return semi_markov.path_from_marginals(probs, pairs, position == 0)

    def leave_one_out(self, y: Any) -> Array:
        terms = log_sum_exp(self._run(semi_markov.left_out, y, to_last_value=True) + self._log_emission(y))
        return jnp.where(self._observed(y), terms, jnp.nan)

    def _left_out_states(self, key: Array, y: Any) -> Array:
        return jax.random.categorical(key, self._run(semi_markov.left_out, y))

    def expectations(self, y: Any) -> tuple[Array, Array, Array]:
        """Expected counts of each first state and of each move, and the smoothed probabilities."""
        counts = self._run(semi_markov.expectations, y)[1]
        return counts.log_initial, counts.log_moves, counts.log_emission

    def _prior_path(self, key: Array, sample_shape: tuple[int, ...]) -> Array:
        def single(parameters: Parameters, key: Array) -> Array:
            keys, mean = jax.random.split(key, 4), parameters["stay_mean"]
            shape, starts = (self.length, self.states), windows.positions(parameters["starts"], self.length) == 0
            first, moves = (
                jnp.broadcast_to(parameters[name], size)
                for name, size in (("initial", shape), ("transition", (*shape, self.states)))
            )
            # A stay that is under way was picked in proportion to its length. It is then 2 + a count of one more size
            # with probability mean / (1 + mean), and the present step is any of its steps.
            under_way = starts[:, None] & self.equilibrium
            longer = under_way & jax.random.bernoulli(keys[0], mean / (1 + mean), shape)
            size = None if self.poisson else parameters["stay_size"] + longer
            own_mean = jnp.broadcast_to(mean, shape) if size is None else mean * size / parameters["stay_size"]
            lengths = 1 + longer + emissions.sample(_counts(own_mean, size), keys[1], shape)
            lengths = jnp.where(under_way, jax.random.randint(keys[2], shape, 1, lengths + 1), lengths)

            def step(carry: tuple[Array, Array], now: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
                (state, left), (start, first, moves, lengths, noise) = carry, now
                drawn = (safe_log(jnp.where(start, first, moves[state])) + noise).argmax()
                moving = start | (left == 0)
                state = jnp.where(moving, drawn, state)
                return (state, jnp.where(moving, lengths[state], left) - 1), state

            inputs = starts, first, moves, lengths.astype(int), jax.random.gumbel(keys[3], shape)
            return lax.scan(step, (jnp.zeros((), int),) * 2, inputs)[1]

        return self.expand((*sample_shape, *self.batch_shape))._map(single, key=key)
