"""The Kalman filter for one state and one output.

Its variance is updated as P R / S, which subtracts nothing. So it needs no fallback, and compiles in little time.
"""

import math

import jax.numpy as jnp
from jax import Array

from seqppl.kernels import loops
from seqppl.kernels.gaussian.system import System


def log_likelihood(system: System, y: Array) -> Array:
    fields = system.looking_ahead()._asdict()
    seen = ~jnp.isnan(y[:, 0])
    rows = {name: stack.ravel() for name, stack in fields.items() if system.varies(name)}
    constants = {name: value.reshape(()) for name, value in fields.items() if name not in rows}

    def step(state: tuple[Array, Array], row: tuple[Array, Array, dict[str, Array]]) -> tuple[tuple[Array, Array], ...]:
        (mean, variance), (value, seen, varying) = state, row
        now = System(**constants, **varying)
        loading, noise = jnp.where(seen, now.observation, 0), jnp.where(seen, now.observation_cov, 1)
        error, spread = value - loading * mean, loading**2 * variance + noise
        mean, variance = mean + variance * loading * error / spread, variance * noise / spread
        moved = now.transition * mean + now.transition_offset, now.transition**2 * variance + now.transition_cov
        return moved, (error, spread)

    first = constants["initial_mean"], constants["initial_cov"]
    errors, spreads = loops.scan(step, first, (jnp.where(seen, y[:, 0], 0), seen, rows))[1]
    return -((errors**2 / spreads + jnp.log(spreads)).sum() + seen.sum() * math.log(2 * math.pi)) / 2
