"""What can be asked of a state-space model about one series, in the form that `Laws.ask` compiles.

Each query takes the laws, the filter's settings, any static options, a key and the series. It returns the
filter's result with the answer in `kept`.
"""

import jax
import jax.numpy as jnp
from jax import Array

from seqppl.distributions.state_space_laws import Laws
from seqppl.kernels import particle
from seqppl.kernels.particle import Cloud, Series, Settings
from seqppl.kernels.particle.filtering import Filtered


def _summary(laws: Laws, cloud: Cloud) -> tuple[Array, Array, Array | None]:
    return *cloud.moments(), cloud.probabilities(laws.state_count) if laws.state_count else None


def likelihood(laws: Laws, settings: Settings, key: Array, series: Series) -> Filtered:
    return particle.run(key, laws.model(), laws.evidence(series), settings)


def clouds(laws: Laws, settings: Settings, key: Array, series: Series) -> Filtered:
    return particle.run(key, laws.model(), laws.evidence(series), settings, lambda step: step.filtered)


def filtered(laws: Laws, settings: Settings, key: Array, series: Series, *after: Array) -> Filtered:
    """`after` is the particles and log weights to resume from, if any."""
    cloud = Cloud(after[0].astype(laws.state.dtype), after[1]) if after else None
    return particle.run(
        key, laws.model(), laws.evidence(series), settings, lambda step: _summary(laws, step.filtered), cloud
    )


def smoothed(laws: Laws, settings: Settings, paths: int, key: Array, series: Series) -> Filtered:
    result = particle.sample_paths(key, laws.model(), laws.evidence(series), settings, paths)
    summarise = jax.vmap(lambda states: _summary(laws, Cloud.even(states, result.ess.dtype)))
    return result._replace(kept=summarise(result.kept))


def path(laws: Laws, settings: Settings, key: Array, series: Series) -> Filtered:
    # Backward moves only make several paths differ. One is a fair draw as it is, and needs no density.
    model = laws.model()._replace(log_transition=None)
    result = particle.sample_paths(key, model, laws.evidence(series), settings, 1)
    return result._replace(kept=result.kept[:, 0])


def imputed(laws: Laws, settings: Settings, key: Array, series: Series) -> Filtered:
    path_key, emission_key = jax.random.split(key)
    result = path(laws, settings, path_key, series)
    values = laws.emit(emission_key, result.kept, series.covariates, series.y)
    return result._replace(kept=jnp.where(jnp.isnan(series.y), values, series.y))


def fresh(laws: Laws, settings: Settings, key: Array, series: Series) -> Filtered:
    path_key, emission_key = jax.random.split(key)
    result = path(laws, settings, path_key, series)
    return result._replace(kept=laws.emit(emission_key, result.kept, series.covariates))


def predictive_cdf(laws: Laws, settings: Settings, key: Array, series: Series) -> Filtered:
    return laws.predictive_cdf(key, series, settings)


def summed(laws: Laws, _: Array, series: Series) -> Array:
    """The exact log-likelihood, for a few integer states. This one runs no filter."""
    return laws.summed(series)


def simulated(laws: Laws, key: Array, series: Series) -> tuple[Array, Array]:
    """States and observations from the prior. This one runs no filter."""
    path_key, emission_key = jax.random.split(key)
    states = particle.simulate(path_key, laws.model(), series)
    return states, laws.emit(emission_key, states, series.covariates)
