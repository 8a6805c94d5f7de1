"""Linear-Gaussian systems of one output that is a sum of labelled terms, such as a level and a season."""

import copy
from typing import Any

import jax.numpy as jnp
from jax import Array

from seqppl.distributions.base import Parameters, StateMoments, constant
from seqppl.distributions.gaussian_latent import Problem
from seqppl.distributions.linear_gaussian import DiffuseLinearGaussian, LinearGaussian
from seqppl.kernels.matrices import diagonal, matmul, matvec, outer


def term_moments(states: StateMoments, terms: tuple[int, ...], loadings: Array) -> tuple[Array, Array]:
    """The mean and covariance of loadings[c] * state[terms[c]] over the terms c."""
    chosen = list(terms)
    return states.mean[..., chosen] * loadings, states.cov[..., chosen, :][..., chosen] * outer(loadings, loadings)


class StationaryComponents(LinearGaussian):
    """A `LinearGaussian` whose output is the sum of loadings[c] * state[terms[c]], any offset, and noise."""

    pytree_data_fields = ("loadings", "readout")
    pytree_aux_fields = ("terms", "has_offset")

    def __init__(self, *system: Any, terms: tuple[int, ...], loadings: Any, readout: Any, **options: Any) -> None:
        super().__init__(*system, **options)
        self.terms, self.loadings, self.readout = terms, constant(loadings), readout
        self.has_offset = options.get("observation_offset") is not None

    def _shown(self, problem: Problem, y: Array, states: Array) -> Array:
        return matvec(self.readout, states)

    def _moments(self, problem: Problem, y: Array, states: Any) -> tuple[Array, Array, Array]:
        cov = matmul(matmul(self.readout, states.cov), self.readout.T)
        return self._shown(problem, y, states.mean), cov, problem.scored(states.log_increments, 0)

    def tracked_column(self, entry: int) -> int | None:
        return super().tracked_column(entry) if entry == 0 else None

    def components(self, y: Any) -> tuple[Array, Array]:
        """Given `y`, the mean and variance of each term, then of any offset, then of the noise."""
        y = self._values(y)
        mean, cov = term_moments(self.smooth(y), self.terms, self.loadings)
        offset, seen = jnp.broadcast_to(self.observation_offset, y.shape), ~jnp.isnan(y)
        noise_mean = jnp.where(seen, y - offset - mean.sum(-1, keepdims=True), 0)
        noise_variance = jnp.where(seen, cov.sum((-2, -1))[..., None], self.observation_cov[..., 0])
        known = [offset] * self.has_offset
        return (
            jnp.concatenate([mean, *known, noise_mean], -1),
            jnp.concatenate([diagonal(cov), *map(jnp.zeros_like, known), noise_variance], -1),
        )


class DiffuseComponents(StationaryComponents, DiffuseLinearGaussian):
    """The same, when some of the states start diffuse."""

    def _problem(self, parameters: Parameters, y: Array, *, resumed: bool = False) -> Problem:
        vague = super()._problem(parameters, y, resumed=resumed).vague
        return LinearGaussian._problem(self, parameters, y, resumed=resumed)._replace(vague=vague)

    def replicate(self, key: Array, y: Any) -> Array:
        whole = copy.copy(self)
        whole.readout = jnp.eye(self.readout.shape[1])
        return DiffuseLinearGaussian.replicate(whole, key, y)
