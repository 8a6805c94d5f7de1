"""The hidden Markov model."""

from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints

from seqppl.distributions import emission as emissions
from seqppl.distributions import validation
from seqppl.distributions.base import TimeVarying, constant
from seqppl.distributions.discrete_latent import DiscreteLatent
from seqppl.distributions.validation import base_support
from seqppl.kernels import discrete


class HiddenMarkov(DiscreteLatent):
    """z[0] ~ initial;  z[t] ~ transition[z[t-1]];  y[t] ~ emission[z[t]], with z summed out.

    Args:
        initial: (K,), the distribution of the state at the first observation.
        transition: (K, K), each row summing to one. Zeros are exact.
        emission: any NumPyro distribution whose last batch axis runs over the K states.
        length: the number of time steps.
        starts: see `SequenceDistribution`.

    Each of the first three may be `TimeVarying`.

    Example:
        >>> import numpy as np
        >>> from numpyro.distributions import Normal
        >>> from seqppl.distributions import HiddenMarkov
        >>> law = HiddenMarkov([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], Normal(np.array([0.0, 3.0])), length=3)
        >>> law.viterbi([-0.2, 3.1, 2.7]).states.tolist()
        [0, 1, 1]
    """

    arg_constraints: ClassVar = {"initial": constraints.simplex, "transition": constraints.simplex}
    axes: ClassVar = {"initial": "K", "transition": "KK"}
    pytree_data_fields: tuple[str, ...] = ("emission",)
    hidden = markov = True

    def __init__(
        self,
        initial: Any,
        transition: Any,
        emission: Distribution | TimeVarying,
        *,
        length: int,
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(constant(emission), Distribution):
            raise TypeError(f"emission must be a NumPyro distribution, such as Normal(means, sds); got {emission!r}.")
        own_axes = (length,) * isinstance(emission, TimeVarying) + np.shape(constant(initial))[-1:]
        shape = constant(emission).batch_shape
        if shape[-len(own_axes) :] != own_axes:
            raise ValueError(
                f"The emission's batch shape must end in {own_axes}, with one entry for each state, but is "
                f"{shape}. For vector observations, call .to_event(1) on it."
            )
        super().__init__(
            {"initial": initial, "transition": transition, "emission": emission},
            length=length,
            starts=starts,
            validate_args=validate_args,
            batch_shape=shape[: -len(own_axes)],
        )

    def provides(self, query: str) -> bool:
        if query == "fitted_probs":
            return hasattr(self.emission, "probs")
        return not self.varying if query == "continuation" else super().provides(query)

    def value_shape(self) -> tuple[int, ...]:
        return self.emission.event_shape

    def value_support(self) -> constraints.Constraint:
        support = base_support(self.emission.support)
        if any(np.ndim(bound) for bound in jax.tree.leaves(support)):
            # Bounds that differ between states cannot be held against a sequence.
            return constraints.nonnegative_integer if support.is_discrete else constraints.real
        return support

    def _for_each_state(self, function: Any, y: Any, *, entrywise: bool = True) -> Any:
        """`function(y)` with y broadcast against the emission; results have axes (..., T, K, *entries)."""
        entries = self.emission.event_dim
        y = jnp.expand_dims(self._values(y), -1 - entries)
        if "emission" in self.varying:
            return function(y)
        # A constant emission has no time axis, so time goes in front of its batch.
        y = jnp.broadcast_to(
            y, np.broadcast_shapes(y.shape[: -2 - entries], self.batch_shape) + y.shape[-2 - entries :]
        )
        results = function(jnp.moveaxis(y, -2 - entries, 0))
        return jax.tree.map(lambda result: jnp.moveaxis(result, 0, -2 - entries * entrywise), results)

    def _log_emission(self, y: Any) -> Array:
        complete = self._known_complete(y)
        log_emission = self._for_each_state(
            lambda y: emissions.log_density(self.emission, y, complete), y, entrywise=False
        )
        if validation.is_concrete(log_emission) and self.emission.event_dim and np.isnan(log_emission).any():
            raise ValueError(
                f"{type(self.emission).__name__} emissions have no density for a partly missing observation. "
                "Set the whole row to NaN, or use a multivariate normal or t, or independent entries."
            )
        return log_emission

    def _emit(self, key: Array, states: Array, given: Array | None = None) -> Array:
        """Observations drawn in `states`, keeping the entries of `given` that are not NaN."""
        entries = self.emission.event_dim

        def draw(y: Array) -> Array:
            batch = np.broadcast_shapes(y.shape[: y.ndim - entries], self.emission.batch_shape)
            if given is None:
                return emissions.sample(self.emission, key, batch)
            y = jnp.broadcast_to(y, batch + self.emission.event_shape)
            return emissions.given_observed(self.emission, key, y)

        shape = states.shape + self.emission.event_shape
        draws = self._for_each_state(draw, jnp.broadcast_to(0.0 if given is None else given, shape))
        return emissions.select(draws, states)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        path_key, emission_key = jax.random.split(key)
        return self._emit(emission_key, self._prior_path(path_key, sample_shape))

    def impute(self, key: Array, y: Any) -> Array:
        path_key, emission_key = jax.random.split(key)
        return self._emit(emission_key, self.sample_states(path_key, y), self._values(y))

    def sample_left_out(self, key: Array, y: Any) -> Array:
        path_key, emission_key = jax.random.split(key)
        states = self._left_out_states(path_key, y)
        return self._emit(emission_key, states if self.known is None else jnp.where(self.known < 0, states, self.known))

    def continuation(self, y: Any, rows: Array) -> "HiddenMarkov":
        """The law of the values at `rows`: runs of steps that each come after all of their sequence's data.

        It is as long as `rows`, so drawing from it does not cost a pass over the data. Nothing may vary over time.
        """
        starts = jnp.diff(rows, prepend=-2) != 1
        if self.starts is not None:
            starts |= self.starts[rows]
        initial = TimeVarying(self._predicted(y)[rows])
        return HiddenMarkov(initial, self.transition, self.emission, length=len(rows), starts=starts)

    def _mix(self, probs: Array, by_state: Array) -> Array:
        entries = self.emission.event_dim
        return (jnp.expand_dims(probs, tuple(range(-entries, 0))) * by_state).sum(-1 - entries)

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        """Normal scores of P(Y[t] < y[t] | y[:t]) and P(Y[t] <= y[t] | y[:t]), entry by entry."""
        predicted, bounds = self._predicted(y), self._for_each_state(partial(emissions.cdf_bounds, self.emission), y)
        return emissions.bound_scores((self._mix(predicted, bound) for bound in bounds), self._values(y))

    def fitted_moments(self, y: Any) -> tuple[Array, Array]:
        """Mean and variance of a fresh observation at each time, given `y`."""
        probs = self.smooth(y).probs
        with emissions.needing(self.emission, "mean and variance"):
            moments = self.emission.mean, self.emission.variance
        mean, variance = self._for_each_state(lambda y: jnp.broadcast_arrays(*moments, y)[:2], y)
        overall = self._mix(probs, mean)
        apart = mean - jnp.expand_dims(overall, -1 - self.emission.event_dim)
        return overall, self._mix(probs, variance + apart**2)

    def fitted_probs(self, y: Any) -> Array:
        """For categorical emissions, the probability of each symbol in a fresh observation at each time."""
        probs = self.emission.probs if "emission" in self.varying else self.emission.probs[..., None, :, :]
        return (self.smooth(y).probs[..., None] * probs).sum(-2)


class LabelledHiddenMarkov(HiddenMarkov):
    """A `HiddenMarkov` whose state is known at some times: `known[t]` is that state, or -1.

    `log_prob` is the joint density of the observations and the labels. Pointwise scores and residuals
    are those of the observation, given its label.

    Example:
        >>> import numpy as np
        >>> from numpyro.distributions import Normal
        >>> from seqppl.distributions import LabelledHiddenMarkov
        >>> emission, known = Normal(np.array([0.0, 3.0])), np.array([1, -1, -1])
        >>> law = LabelledHiddenMarkov([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emission, known, length=3)
        >>> law.viterbi([-0.2, 3.1, 2.7]).states.tolist()
        [1, 1, 1]
    """

    pytree_data_fields = ("known",)

    def __init__(
        self, initial: Any, transition: Any, emission: Any, known: Any, *, length: int, **options: Any
    ) -> None:
        super().__init__(initial, transition, emission, length=length, **options)
        if np.shape(known) != (length,):
            raise ValueError(f"known needs one entry for each of {length} steps; got shape {np.shape(known)}.")
        self.known = known
        self.varying |= {"known"}

    def _compatible(self) -> Array:
        known = jnp.asarray(self.known)[:, None]
        return (known < 0) | (known == jnp.arange(self.states))

    def _log_emission(self, y: Any) -> Array:
        return jnp.where(self._compatible(), super()._log_emission(y), -jnp.inf)

    def _given_label(self, terms: Array, y: Any) -> Array:
        return jnp.where((self.known >= 0) & jnp.isfinite(terms), self._log_emission(y).max(-1), terms)

    def one_step(self, y: Any) -> Array:
        return self._given_label(super().one_step(y), y)

    def joint_increments(self, one_step: Array, y: Any) -> Array:
        return self._run(discrete.filter, y).log_increments

    def leave_one_out(self, y: Any) -> Array:
        return self._given_label(super().leave_one_out(y), y)

    sample_left_out = HiddenMarkov.sample_left_out

    def _predicted(self, y: Any) -> Array:
        return jnp.where(self.known[:, None] >= 0, self._compatible(), super()._predicted(y))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.impute(key, jnp.full(self.shape(sample_shape), jnp.nan))
