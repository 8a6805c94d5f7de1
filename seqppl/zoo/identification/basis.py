"""What a choice of basis supplies to the linear dynamical system, and the priors on its noise."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution, constraints

from seqppl.data import Sequences
from seqppl.kernels.autodiff import safe_log
from seqppl.kernels.matrices import covariance_root, diagonal, outer
from seqppl.zoo.base import Model, Values
from seqppl.zoo.priors.correlation import cholesky

Readings = dict[str, dict[str, Callable[[np.ndarray], np.ndarray]]]


class Basis(ABC):
    """Builds each parameter from the sites of its free entries, and reads those sites back from it.

    Attributes:
        spread: how far each state ranges.
        step: how far each state may move in one step.
        driven: which states noise and controls act on.
        typical: the `initial_mean` and the `observation_offset` that suit the data's mean.
    """

    spread: Any
    step: Any
    driven: np.ndarray
    typical: dict[str, Any]

    def __init__(self, model: Model, states: int) -> None:
        self.model, self.scales, self.states = model, model.scales, states

    def normal(self, site: str, sd: Any) -> Any:
        """Free entries, each N(0, sd). If there are none there is no site."""
        return self.model.parameter(site, dist.Normal(0, sd)) if len(sd) else jnp.zeros(sd.shape)

    def observation_cov(self) -> Any:
        return jnp.diag(self.model.parameter("_observation_sd", noise_prior(self.scales["step"])) ** 2)

    @abstractmethod
    def transition(self) -> Any: ...

    @abstractmethod
    def transition_offset(self) -> Any: ...

    @abstractmethod
    def transition_cov(self) -> Any: ...

    @abstractmethod
    def observation(self) -> Any: ...

    @abstractmethod
    def observation_offset(self) -> Any: ...

    @abstractmethod
    def initial_mean(self) -> Any: ...

    @abstractmethod
    def names(self, data: Sequences) -> list[Any]:
        """A label for each state."""

    @abstractmethod
    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        """Random, plausible values of the sites."""

    @abstractmethod
    def readings(self, values: Values) -> Readings:
        """For each parameter, the sites that it is built from, as functions of it."""

    @abstractmethod
    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        """The parameters whose M-step has a closed form."""


def noise_prior(step: Any) -> Distribution:
    return dist.Gamma(2.0, 2.5 / step)


def root_of_correlation(cov: np.ndarray) -> np.ndarray:
    return cholesky(cov) / np.sqrt(np.diag(cov))[:, None]


class CovariancePrior(Distribution):
    """`noise_prior` on the standard deviations and LKJ(2) on the correlations, as a density of the `free` entries.

    It is right up to a constant. A variance may be fixed at 0.
    """

    support = constraints.positive_semidefinite
    pytree_data_fields = ("step", "free")

    def __init__(self, step: Any, free: Any) -> None:
        self.step, self.free = step, free
        super().__init__((), (len(step), len(step)))

    def log_prob(self, value: Array) -> Array:
        identity = np.eye(len(self.step), dtype=bool)
        free = jnp.broadcast_to(self.free, identity.shape)
        sd = jnp.sqrt(jnp.where(diagonal(value) > 0, diagonal(value), 1))
        spreads = noise_prior(self.step).log_prob(sd) - free.sum(1) * jnp.log(sd)
        correlations = 2 * safe_log(diagonal(covariance_root(jnp.where(identity, 1, value / outer(sd, sd))))).sum(-1)
        return jnp.where(diagonal(free), spreads, 0).sum(-1) + jnp.where((free & ~identity).any(), correlations, 0)
