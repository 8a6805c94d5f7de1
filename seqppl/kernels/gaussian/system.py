"""The linear-Gaussian system that the Gaussian kernels run along."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from seqppl.kernels.matrices import scan_varying

# Axes of each field when it is constant over time.
CORE_NDIM = {
    "initial_mean": 1,
    "initial_cov": 2,
    "transition": 2,
    "transition_offset": 1,
    "transition_cov": 2,
    "observation": 2,
    "observation_cov": 2,
}


class System(NamedTuple):
    """x[0] ~ N(m, P);  x[t] ~ N(A x[t-1] + b, Q);  y[t] ~ N(C x[t], R).

    All but the first two fields may have a leading time axis. Entry t governs the move into t.
    """

    initial_mean: Array
    initial_cov: Array
    transition: Array
    transition_offset: Array
    transition_cov: Array
    observation: Array
    observation_cov: Array

    def varies(self, name: str) -> bool:
        return getattr(self, name).ndim > CORE_NDIM[name]

    @property
    def varying(self) -> dict[str, Array]:
        """The fields that have a time axis."""
        return {name: getattr(self, name) for name in self._fields if self.varies(name)}

    def restarting(self, starts: Array | None) -> "System":
        """The system that forgets its past and begins afresh wherever `starts` is true.

        Here alone the initial moments may have a time axis, to give each sequence its own.
        """
        first = {name: getattr(self, name)[0] for name in ("initial_mean", "initial_cov") if self.varies(name)}
        if starts is None:
            return self._replace(**first)
        return self._replace(
            transition=jnp.where(starts[:, None, None], 0, self.transition),
            transition_offset=jnp.where(starts[:, None], self.initial_mean, self.transition_offset),
            transition_cov=jnp.where(starts[:, None, None], self.initial_cov, self.transition_cov),
            **first,
        )

    def looking_ahead(self) -> "System":
        """The system whose entry t governs the move out of t, as a filter's loop wants it."""
        moves = ("transition", "transition_offset", "transition_cov")
        stacks = {name: stack for name, stack in self.varying.items() if name in moves}
        return self._replace(**{name: jnp.concatenate([x[1:], jnp.zeros_like(x[:1])]) for name, x in stacks.items()})

    def scan(self, step: Callable[..., Any], carry: Any, inputs: Any, *, reverse: bool = False) -> Any:
        """`lax.scan` of `step(carry, the system at t, inputs[t])`."""
        return scan_varying(step, self, self.varying, carry, inputs, reverse)
