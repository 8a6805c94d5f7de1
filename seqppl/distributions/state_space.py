"""The general state-space model, whose likelihood a particle filter estimates."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution

from seqppl.arguments import require_whole
from seqppl.distributions import state_space_queries as queries
from seqppl.distributions import validation
from seqppl.distributions.base import SequenceDistribution, TimeVarying
from seqppl.distributions.state_space_base import ParticleLatent
from seqppl.distributions.state_space_laws import Laws
from seqppl.distributions.state_space_views import laws_of
from seqppl.kernels.particle import RESAMPLERS, Cloud, Settings
from seqppl.kernels.particle.filtering import Filtered


class ParticleStates(NamedTuple):
    mean: Array  # (T, *state)
    cov: Array  # (T, *state, *state), so the variance of a scalar state
    probs: Array | None  # (T, K), if states are the integers below K
    log_likelihood: Array
    ess: Array  # (T,), the filter's effective sample size


def _settings(particles: int, resampling: str, ess_threshold: float) -> Settings:
    if resampling not in RESAMPLERS:
        raise ValueError(f"resampling must be one of {', '.join(RESAMPLERS)}; got {resampling!r}.")
    if not 0 <= ess_threshold <= 1:
        raise ValueError(
            f"ess_threshold is a share of the particles, from 0 (never resample) to 1 (always); got {ess_threshold!r}."
        )
    return Settings(require_whole("particles", particles, 2), resampling, float(ess_threshold))


def _with_time_first(covariates: Any, length: int) -> Any:
    def checked(part: Any) -> Any:
        part = np.array(part) if validation.is_concrete(part) else jnp.asarray(part)
        if part.shape[:1] != (length,):
            raise ValueError(
                f"Each covariate needs one entry for each of {length} steps, on its first axis; got shape {part.shape}."
            )
        return part

    def is_array(part: Any) -> bool:
        return isinstance(part, list) and all(np.isscalar(entry) for entry in part)

    return jax.tree.map(checked, covariates, is_leaf=is_array)


class StateSpace(ParticleLatent):
    """x[0] ~ initial;  x[t] ~ transition(x[t-1]);  y[t] ~ emission(x[t]), with x integrated out by particles.

    Every answer is an estimate, so every method takes a key first. Outside `jit`, a collapse of the weights
    gives a `ParticleCollapseWarning` that names the time step; inside it, look at `ess`.

    Args:
        initial: the NumPyro distribution of the state at the first observation: a scalar or an array, real
            or integer.
        transition: `state -> distribution` of the next state, written for one particle.
        emission: `state -> distribution` of the observation, written for one particle.
        length: the number of time steps.
        particles: the error of every estimate falls as one over the square root of this.
        proposal: `(state, y[t]) -> distribution`, to draw the next state from in place of the transition.
            It is not used at the start of a sequence, or where any of y[t] is missing.
        resampling: "systematic", "stratified" or "multinomial".
        ess_threshold: resample when the effective sample size falls to this share of the particles.
        covariates: a pytree of arrays with time first. The functions then take entry t as a last argument,
            and `initial` may be a function of it.
        starts: see `SequenceDistribution`.

    Example:
        >>> import jax
        >>> from numpyro.distributions import Normal
        >>> from seqppl.distributions import StateSpace
        >>> law = StateSpace(Normal(0.0, 1.0), lambda x: Normal(x, 1.0), lambda x: Normal(x, 1.0), length=2)
        >>> round(float(law.filter(jax.random.key(0), [2.0, 1.0]).mean[0]))
        1
    """

    def __init__(
        self,
        initial: Distribution | Callable[..., Distribution],
        transition: Callable[..., Distribution],
        emission: Callable[..., Distribution],
        *,
        length: int,
        particles: int = 1000,
        proposal: Callable[..., Distribution] | None = None,
        resampling: str = "systematic",
        ess_threshold: float = 0.5,
        covariates: Any = None,
        starts: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        settings = _settings(particles, resampling, ess_threshold)
        covariates = _with_time_first(covariates, require_whole("length", length, 1))
        laws = Laws(initial, transition, emission, proposal, covariates)
        self._assemble(laws, covariates, settings, length=length, starts=starts, validate_args=validate_args)

    def _assemble(self, laws: Laws, covariates: Any, settings: Settings, **layout: Any) -> None:
        self._laws, self.settings = laws, settings
        self.state_shape, self.state_count = laws.state.shape, laws.state_count
        super().__init__({"covariates": None if covariates is None else TimeVarying(covariates)}, **layout)

    @classmethod
    def of(
        cls,
        model: SequenceDistribution,
        particles: int = 1000,
        *,
        resampling: str = "systematic",
        ess_threshold: float = 0.5,
    ) -> Self:
        """A `HiddenMarkov` or a `LinearGaussian` as a `StateSpace`, to check particles against it."""
        view = cls.__new__(cls)
        view._assemble(
            *laws_of(model),
            _settings(particles, resampling, ess_threshold),
            length=model.length,
            starts=model.starts,
            validate_args=None,
            batch_shape=model.batch_shape,
        )
        return view

    def log_prob(self, value: Any) -> Array:
        raise validation.UnsupportedQuery(
            "A StateSpace has no exact log_prob: a particle filter gives a noisy estimate, on which NUTS, "
            'SVI and optimisers go wrong. Fit the model with method="pmmh", or call log_likelihood(key, y) '
            "for an estimate."
        )

    def log_likelihood(self, key: Array, y: Any) -> Array:
        """The log of an unbiased estimate of p(y); -inf if no particle allows some observation."""
        return self._run(queries.likelihood, key, y).log_increments.sum(-1)

    def _states(self, result: Filtered) -> ParticleStates:
        mean, cov, probs = result.kept
        shape = result.ess.shape + self.state_shape
        return ParticleStates(
            mean.reshape(shape), cov.reshape(shape + self.state_shape), probs, result.log_increments.sum(-1), result.ess
        )

    def filter(self, key: Array, y: Any) -> ParticleStates:  # type: ignore[override]
        """The law of state[t] given y[:t+1]."""
        return self._states(self._run(queries.filtered, key, y))

    def clouds(self, key: Array, y: Any) -> Cloud:
        """The particles (T, N, *state) and log weights (T, N) that `filter` summarises under the same key."""
        return self._run(queries.clouds, key, y).kept

    def smooth(self, key: Array, y: Any, paths: int | None = None) -> ParticleStates:  # type: ignore[override]
        """The law of state[t] given y, from paths sampled backwards: by default, one for each particle."""
        paths = self.particles if paths is None else require_whole("paths", paths, 1)
        return self._states(self._run(queries.smoothed, key, y, paths))

    def sample_states(self, key: Array, y: Any) -> Array:
        """One draw of the whole path given `y`."""
        return self._run(queries.path, key, y).kept
