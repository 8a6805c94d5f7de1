"""What the distributions in continuous time share: the times of their steps, and parameters that hold between them."""

import copy
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.distributions import validation
from seqppl.distributions.base import Parameters, SequenceDistribution, TimeVarying


def gaps_between(times: Any) -> Any:
    """The time since the previous step; 0 at the first."""
    if np.ndim(times) < 1:
        raise ValueError(f"times needs one number for each time step; got {times!r}.")
    arrays: Any = np if validation.is_concrete(times) else jnp
    times = arrays.asarray(times)
    return arrays.diff(times, prepend=times[..., :1])


class Timed(SequenceDistribution):
    """A process in continuous time, seen at `times`, which must not decrease within a sequence.

    If a parameter in `held` is `TimeVarying`, entry t holds from time t until the next.
    """

    held: Any = ()
    times: Array
    gaps: Array

    def _lay_out(self, parameters: Parameters, times: Any, **options: Any) -> None:
        timing = {"gaps": TimeVarying(gaps_between(times)), "times": TimeVarying(times)}
        SequenceDistribution.__init__(self, parameters | timing, length=np.shape(times)[-1], **options)

    def _between(self, parameters: Parameters) -> Parameters:
        """The gap before each step, and the held parameters during it."""
        starts, gaps = parameters["starts"], parameters["gaps"]
        during = {
            name: jnp.roll(parameters[name], 1, 0) if name in self.varying else parameters[name] for name in self.held
        }
        return during | {"gaps": gaps if starts is None else jnp.where(starts, 0, gaps)}

    def last_state(self, y: Any) -> Any:
        def last(name: str) -> Array:
            return jax.lax.slice_in_dim(jnp.asarray(getattr(self, name)), -1, None, axis=-1 - len(self.axes[name]))

        return super().last_state(y), {name: last(name) for name in (*self.held, "times") if name in self.varying}

    def _following(self, last: Parameters) -> Self:
        """The distribution of one step that comes after a step with these parameters."""
        resumed = copy.copy(self)
        for name, value in (last | {"gaps": self.times - last["times"], "times": self.times}).items():
            setattr(resumed, name, value)
        return resumed

    def advance(self, state: Any, y: Any) -> tuple[Any, Any]:
        state, last = state
        state, marginals = super(Timed, self._following(last)).advance(state, y)
        return (state, {name: jnp.asarray(getattr(self, name)) for name in last}), marginals
