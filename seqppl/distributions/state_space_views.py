"""The exact families, restated as laws for a particle filter."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import constraints

from seqppl.distributions import emission as emissions
from seqppl.distributions import validation
from seqppl.distributions.base import SequenceDistribution
from seqppl.distributions.hidden_markov import HiddenMarkov
from seqppl.distributions.linear_gaussian import DiffuseLinearGaussian, LinearGaussian
from seqppl.distributions.state_space_laws import Laws
from seqppl.kernels import particle
from seqppl.kernels.matrices import covariance_root, diagonal, invert_lower, matvec


class _FlatNormal(dist.MultivariateNormal):
    """A normal law whose `scale_tril` may have columns of zeros. Its density is that within its own plane."""


@emissions.family_log_density.register
def _(law: _FlatNormal, value: Array, complete: bool) -> Array:
    root, apart = law.scale_tril, value - law.loc
    standardised = matvec(invert_lower(root), apart)
    free = diagonal(root) > 0
    terms = -jnp.log(jnp.where(free, diagonal(root), 1)) - (standardised**2 + math.log(2 * math.pi)) / 2
    size = abs(value) + abs(law.loc) + matvec(abs(root), abs(standardised))
    in_plane = abs(apart - matvec(root, standardised)) <= 16 * jnp.finfo(value.dtype).eps * size
    return jnp.where(free, terms, jnp.where(in_plane, 0, -jnp.inf)).sum(-1)


def _split(model: SequenceDistribution, parameters: dict[str, Any]) -> tuple[Any, Any]:
    """The parameters that vary, as covariates, and a function from one entry of them to all parameters."""
    covariates = {name: value for name, value in parameters.items() if name in model.varying}
    return covariates if model.varying else None, lambda *now: parameters | dict(*now)


def _linear_gaussian(model: LinearGaussian, parameters: dict[str, Any]) -> tuple[Laws, Any]:
    roots = {name: jax.jit(covariance_root)(value) for name, value in parameters.items() if name.endswith("_cov")}
    noise = diagonal(roots["observation_cov"])
    if validation.is_concrete(noise) and not np.all(noise > 0):
        raise ValueError(
            "observation_cov is singular, so an observation has no density by which to weight particles. "
            "Use the LinearGaussian itself, which is exact."
        )
    covariates, at = _split(model, parameters | roots)

    def initial(*now: Any) -> dist.Distribution:
        return _FlatNormal(at(*now)["initial_mean"], scale_tril=at(*now)["initial_cov"], validate_args=False)

    def linear(family: type[dist.MultivariateNormal], name: str) -> Any:
        def law(state: Array, *now: Any) -> dist.Distribution:
            values = at(*now)
            mean = matvec(values[name], state) + values[f"{name}_offset"]
            return family(mean, scale_tril=values[f"{name}_cov"], validate_args=False)

        return law

    transition, emission = linear(_FlatNormal, "transition"), linear(dist.MultivariateNormal, "observation")
    return Laws(initial if model.varying else initial(), transition, emission, None, covariates), covariates


class _HiddenMarkovLaws(Laws):
    """An emission batched over states cannot be indexed, so the model scores every state beforehand."""

    def __init__(self, model: HiddenMarkov, covariates: Any, at: Any) -> None:
        self._hidden = model

        def initial(*now: Any) -> dist.Distribution:
            return dist.Categorical(at(*now)["initial"], validate_args=False)

        def transition(state: Array, *now: Any) -> dist.Distribution:
            return dist.Categorical(at(*now)["transition"][state], validate_args=False)

        first = initial if model.varying else initial()
        super().__init__(first, transition, lambda *_: model.emission, None, covariates)

    def _over(self, length: int) -> HiddenMarkov:
        """The model for one sequence of the batch."""
        model = self._hidden.laid_out(length)
        model._batch_shape = ()
        return model

    def _describe_values(self, state: Array, covariate: Any) -> tuple[tuple[int, ...], constraints.Constraint]:
        return self._hidden.value_shape(), self._hidden.value_support()

    def _log_emission(self, particles: Array, y: Array, covariate: Any) -> Array:
        return y[particles]

    def evidence(self, series: particle.Series) -> particle.Series:
        table = self._over(len(series.y))._log_emission(series.y)
        # A state's label is evidence even where the observation is missing.
        silent = (table == 0).all(-1, keepdims=True)
        # To the filter NaN is missing, so a density that is undefined is passed on as infinite.
        return series._replace(y=jnp.where(silent, jnp.nan, jnp.where(jnp.isnan(table), jnp.inf, table)))

    def emit(self, key: Array, states: Array, covariates: Any, given: Array | None = None) -> Array:
        return self._over(len(states))._emit(key, states, given)

    def predictive_cdf(self, key: Array, series: particle.Series, settings: particle.Settings) -> Any:
        model = self._over(len(series.y))
        result = particle.run(
            key, self.model(), self.evidence(series), settings, lambda step: step.predicted.probabilities(model.states)
        )
        bounds = model._for_each_state(lambda y: emissions.cdf_bounds(model.emission, y), series.y)
        return result._replace(kept=jax.tree.map(lambda bound: model._mix(result.kept, bound), bounds))


def laws_of(model: SequenceDistribution) -> tuple[Laws, Any]:
    """The laws of an exact model, and the covariates that carry what varies in it."""
    if not isinstance(model, HiddenMarkov | LinearGaussian):
        raise TypeError(f"StateSpace.of takes a HiddenMarkov or a LinearGaussian; got {type(model).__name__}.")
    if isinstance(model, DiffuseLinearGaussian):
        raise ValueError(
            "Particles drawn from a diffuse start all miss the data. Use a LinearGaussian whose initial_cov "
            "is of the data's own size."
        )
    dtype = jnp.result_type(float, *(getattr(model, name) for name in model.axes))
    parameters = {name: jnp.asarray(getattr(model, name), dtype) for name in model.axes}
    batched = [name for name, value in parameters.items() if value.ndim > len(model._axes_of(name))]
    if isinstance(model, HiddenMarkov) and len(model.emission.batch_shape) > 1 + ("emission" in model.varying):
        batched.append("emission")
    if batched:
        raise ValueError(
            f"StateSpace.of takes one set of parameters, but {batched[0]} has a batch of them. "
            "Build the model and its view inside jax.vmap."
        )
    if isinstance(model, LinearGaussian):
        return _linear_gaussian(model, parameters)
    covariates, at = _split(model, parameters)
    return _HiddenMarkovLaws(model, covariates, at), covariates
