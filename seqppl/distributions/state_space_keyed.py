"""A state-space model that carries its own key, and so can stand where an exact family does."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from seqppl.arguments import require_whole
from seqppl.distributions import state_space_queries as queries
from seqppl.distributions.base import StateMoments
from seqppl.distributions.emission import normal_scores
from seqppl.distributions.state_space_base import ParticleLatent, require_key
from seqppl.kernels.particle import Cloud
from seqppl.kernels.particle.filtering import Filtered

# Few, because results are averaged over many draws of the parameters.
_SMOOTHING_PATHS = 16


def _moments(result: Filtered) -> StateMoments:
    mean, cov, _ = result.kept
    return StateMoments(mean, cov, result.log_increments.sum(-1))


class KeyedStateSpace(ParticleLatent):
    """What `StateSpace.keyed` returns. Every answer is an estimate, fixed by the key.

    States are flattened to vectors of D entries, with D = 1 for a scalar.
    """

    pytree_data_fields = ("key",)
    key: Array

    def __init__(self, law: ParticleLatent, key: Array, particles: int | None = None) -> None:
        require_key(key)
        self.__dict__.update(vars(law), key=key)
        if particles is not None:
            self.settings = law.settings._replace(particles=require_whole("particles", particles, 2))

    def keyed(self, key: Array, particles: int | None = None, *, summed: bool = False) -> "KeyedStateSpace":
        return (SummedStateSpace if summed and self.regimes else KeyedStateSpace)(self, key, particles)

    def log_prob(self, value: Any) -> Array:
        """The log of an unbiased estimate of the density."""
        return self._run(queries.likelihood, self.key, value).log_increments.sum(-1)

    def one_step(self, y: Any) -> Array:
        return jnp.where(self._observed(y), self._run(queries.likelihood, self.key, y).log_increments, jnp.nan)

    def ess(self, y: Any) -> Array:
        """The effective sample size at each time; 0 where no particle allows the observation."""
        return self._run(queries.likelihood, self.key, y).ess

    def filter(self, y: Any) -> StateMoments:
        """The law of state[t] given y[:t+1]."""
        return _moments(self._run(queries.filtered, self.key, y))

    def smooth(self, y: Any) -> StateMoments:
        """The moments of a few paths given `y`: noisy alone, but right as a mixture over many keys."""
        return _moments(self._run(queries.smoothed, self.key, y, _SMOOTHING_PATHS))

    def sample_states(self, key: Array, y: Any) -> Array:
        """One draw of the whole path given `y`."""
        result = self._run(queries.path, key, y)
        return result.kept.reshape(*result.ess.shape, -1)

    def residual_bounds(self, y: Any) -> tuple[Array, Array]:
        """Normal scores of P(Y[t] < y[t] | y[:t]) and P(Y[t] <= y[t] | y[:t]), entry by entry."""
        missing = jnp.isnan(self._values(y))
        bounds = self._run(queries.predictive_cdf, self.key, y).kept
        low, high = (jnp.where(missing, jnp.nan, normal_scores(bound)) for bound in bounds)
        return low, high

    def last_state(self, y: Any) -> Cloud:
        """All that `advance` needs to remember of `y`."""
        return self._run(queries.likelihood, self.key, y).last

    def advance(self, state: Cloud, y: Any) -> tuple[Cloud, StateMoments]:
        """Filter the steps `y`, which follow `state`. Each call needs a view with a fresh key."""
        result = self._run(queries.filtered, self.key, y, after=state)
        return result.last, _moments(result)


class SummedStateSpace(KeyedStateSpace):
    """For a model with `regimes`: a view whose `log_prob` is exact, so that two labellings can be compared."""

    def log_prob(self, value: Any) -> Array:
        return self._ask(queries.summed, (), self.key, value)
