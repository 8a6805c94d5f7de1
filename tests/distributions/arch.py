"""A distribution as a user would write one, with the two required methods and nothing else."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from numpyro.distributions import Normal, constraints

from seqppl.distributions import SequenceDistribution


class ARCH(SequenceDistribution):
    """y[t] ~ Normal(0, sqrt(omega + alpha y[t-1]^2)). A first value, and one after a gap, is taken as given."""

    arg_constraints: ClassVar = {"omega": constraints.positive, "alpha": constraints.unit_interval}

    def __init__(self, omega, alpha, *, length, starts=None):
        super().__init__({"omega": omega, "alpha": alpha}, length=length, starts=starts)

    def one_step(self, y):
        def terms(y, starts, omega, alpha):
            previous = jnp.where(starts, jnp.nan, jnp.roll(y, 1))
            law = Normal(0, jnp.sqrt(omega + alpha * jnp.nan_to_num(previous) ** 2))
            return jnp.where(jnp.isnan(y + previous), jnp.nan, law.log_prob(jnp.nan_to_num(y)))

        return self.for_each_sequence(terms, y)

    def impute(self, key, y):
        def fill(key, y, starts, omega, alpha):
            def step(previous, now):
                value, start, noise, omega, alpha = now
                drawn = noise * jnp.sqrt(omega + alpha * jnp.where(start, 0, previous) ** 2)
                return (jnp.where(jnp.isnan(value), drawn, value),) * 2

            noise = jax.random.normal(key, y.shape, y.dtype)
            return jax.lax.scan(step, y[0], jnp.broadcast_arrays(y, starts, noise, omega, alpha))[1]

        return self.for_each_sequence(fill, y, key)
