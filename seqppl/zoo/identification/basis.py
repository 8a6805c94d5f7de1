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

Builders = dict[str, Callable[[], Any]]
Readings = dict[str, dict[str, Callable[[np.ndarray], np.ndarray]]]


class Basis(ABC):
    def __init__(self, model: Model, states: int) -> None:
        self.model, self.scales, self.states = model, model.scales, states

    @property
    @abstractmethod
    def spread(self) -> Any:
        """How far each state ranges."""

    @property
    @abstractmethod
    def step(self) -> Any:
        """How far each state may move in one step."""

    @property
    @abstractmethod
    def driven(self) -> np.ndarray:
        """Which states noise and controls act on."""

    @property
    @abstractmethod
    def typical(self) -> dict[str, Any]:
        """The `initial_mean` and the `observation_offset` that suit the data's mean."""

    @abstractmethod
    def names(self, data: Sequences) -> list[Any]:
        """A label for each state."""

    @abstractmethod
    def builders(self, known: dict[str, Any]) -> Builders:
        """What samples and returns each parameter by default. `known` gains each as it is built."""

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


def correlation_root(cov: np.ndarray) -> np.ndarray:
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
