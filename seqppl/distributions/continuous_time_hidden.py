"""The hidden Markov model in continuous time."""

from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints

from seqppl.distributions.base import TimeVarying
from seqppl.distributions.continuous_time_chain import JumpProcess
from seqppl.distributions.hidden_markov import HiddenMarkov, LabelledHiddenMarkov
from seqppl.kernels.autodiff import safe_log


class ContinuousTimeHiddenMarkov(JumpProcess, HiddenMarkov):
    """A hidden chain that moves at any time, and emits a value at each of some times. The states are summed out.

        z[0] ~ Categorical(initial)
        z[t] ~ Categorical(expm(gap[t] generator(rates))[z[t-1]])
        y[t] ~ emission[z[t]]

    Args:
        initial: (K,), the distribution of the state at the first time.
        rates: (K, K), the rate of each move. The diagonal is ignored. If `TimeVarying`, entry t holds from time t
            until the next.
        emission: any NumPyro distribution whose last batch axis runs over the K states.
        times: (T,), those of the observations.
        exact: absorbing states whose entry is timed exactly, as a death is. A value that no other state could emit
            marks the entry.
        silent: whether those states emit no values but such marks. Predicted values are then those of a survivor.
        starts: see `SequenceDistribution`.

    Example:
        >>> import numpy as np
        >>> from numpyro.distributions import Normal
        >>> from seqppl.distributions import ContinuousTimeHiddenMarkov
        >>> rates, emission = [[0.0, 0.1], [0.2, 0.0]], Normal(np.array([0.0, 3.0]))
        >>> law = ContinuousTimeHiddenMarkov([0.5, 0.5], rates, emission, times=[0.0, 7.5, 8.0])
        >>> law.viterbi([-0.2, 3.1, 2.7]).states.tolist()
        [0, 1, 1]
    """

    arg_constraints: ClassVar = {"initial": constraints.simplex, "rates": constraints.real_matrix}
    axes: ClassVar = {"initial": "K", "rates": "KK", "times": "", "gaps": "", "entries": ""}
    pytree_aux_fields = ("silent",)

    def __init__(
        self,
        initial: Any,
        rates: Any,
        emission: Distribution | TimeVarying,
        times: Any,
        *,
        exact: Sequence[int] = (),
        silent: bool = False,
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self.silent = silent and len(exact) > 0
        length = (0, *np.shape(times))[-1] or 1
        batch_shape = HiddenMarkov(initial, rates, emission, length=length, validate_args=False).batch_shape
        parameters = {"initial": initial, "rates": rates, "emission": emission}
        self._set_up(parameters, times, exact, starts=starts, validate_args=validate_args, batch_shape=batch_shape)

    def provides(self, query: str) -> bool:
        # Where exact states are silent, a value is no mixture over all the states.
        if query == "fresh":
            return self.silent
        return super().provides(query) and not (self.silent and query == "fitted_probs")

    def _given_survival(self, probs: Array) -> Array:
        """The probabilities of the states, given that no exact one has been entered; NaN if one has."""
        probs = jnp.where(self._is_exact, 0, probs)
        return probs / probs.sum(-1, keepdims=True)

    def _log_evidence(self, y: Any) -> Array:
        return super(JumpProcess, self)._log_emission(y)

    def _mix(self, probs: Array, by_state: Array) -> Array:
        return super()._mix(self._given_survival(probs) if self.silent else probs, by_state)

    def impute(self, key: Array, y: Any) -> Array:
        if not self.silent:
            return super().impute(key, y)
        return self._of_survivors(key, y, self._values(y))

    def fresh(self, key: Array, y: Any) -> Array:
        return self._of_survivors(key, y, jnp.full_like(self._values(y), jnp.nan))

    def _of_survivors(self, key: Array, y: Any, kept: Array) -> Array:
        """`kept`, with its gaps drawn. Where the path has entered an exact state, a survivor's state stands in."""
        keys, survivor = jax.random.split(key, 3), self._given_survival(self.smooth(y).probs)
        states, others = self.sample_states(keys[0], y), jax.random.categorical(keys[1], safe_log(survivor))
        drawn = self._emit(keys[2], jnp.where(jnp.asarray(self._is_exact)[states], others, states), kept)
        gone = jnp.expand_dims(jnp.isnan(survivor[..., 0]), tuple(range(1 - self.event_dim, 0)))
        return jnp.where(gone, kept, drawn)


class LabelledContinuousTimeHiddenMarkov(ContinuousTimeHiddenMarkov, LabelledHiddenMarkov):
    """A `ContinuousTimeHiddenMarkov` whose state is known at some times: `known[t]` is that state, or -1.

    A label that is an exact state marks its entry.
    """

    def __init__(self, initial: Any, rates: Any, emission: Any, times: Any, known: Any, **options: Any) -> None:
        super().__init__(initial, rates, emission, times, **options)
        self.known = known
        self.varying |= {"known"}
