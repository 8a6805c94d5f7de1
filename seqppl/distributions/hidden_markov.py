"""The hidden Markov model."""

from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints

from seqppl.distributions.base import TimeVarying
from seqppl.distributions.discrete_latent import DiscreteLatent
from seqppl.distributions.emitting import Emitting
from seqppl.kernels import discrete


class HiddenMarkov(Emitting, DiscreteLatent):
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
    markov = True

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
        parameters = {"initial": initial, "transition": transition}
        super().__init__(parameters, emission, length=length, starts=starts, validate_args=validate_args)

    def provides(self, query: str) -> bool:
        return not self.varying if query == "continuation" else super().provides(query)

    def continuation(self, y: Any, rows: Array) -> "HiddenMarkov":
        """The law of the values at `rows`: runs of steps that each come after all of their sequence's data.

        It is as long as `rows`, so drawing from it does not cost a pass over the data. Nothing may vary over time.
        """
        starts = jnp.diff(rows, prepend=-2) != 1
        if self.starts is not None:
            starts |= self.starts[rows]
        initial = TimeVarying(self._predicted(y)[rows])
        return HiddenMarkov(initial, self.transition, self.emission, length=len(rows), starts=starts)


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

    def _predicted(self, y: Any) -> Array:
        return jnp.where(self.known[:, None] >= 0, self._compatible(), super()._predicted(y))

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.impute(key, jnp.full(self.shape(sample_shape), jnp.nan))
