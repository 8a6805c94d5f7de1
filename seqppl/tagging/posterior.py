"""The posterior of a log-linear tagger as a function of one vector.

The model defines the density. NUTS runs its NumPyro program whole; MAP and SVI evaluate the same `chain` and priors
block by block, so that SciPy can do the sparse products.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution
from numpyro.infer.util import compute_log_probs

from seqppl.infer.optimise.modes import Metric
from seqppl.runtime.compiling import compiled
from seqppl.tagging import queries
from seqppl.tagging.corpus import Corpus
from seqppl.zoo.base import Values
from seqppl.zoo.tagger import LogLinear, log_linear

# Up to so many parameters, the whole Hessian is used.
MAX_DENSE = 500


def _family(prior: Distribution) -> Distribution:
    while isinstance(prior, dist.Independent | dist.ExpandedDistribution):
        prior = prior.base_dist
    return prior


@compiled
def _log_density(prior: Distribution, value: Any) -> Any:
    return jax.value_and_grad(lambda value: prior.log_prob(value).sum())(value)


def unflatten(z: Any, tags: int) -> Values:
    """The vector is the rows of `weights`, then those of `pairwise`."""
    rows = z.reshape(*z.shape[:-1], -1, tags)
    return {"weights": rows[..., :-tags, :], "pairwise": rows[..., -tags:, :]}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SamplerTarget:
    """The model's NumPyro program, with what the sampler asks of a `Target`."""

    arguments: tuple[Any, ...]  # of `log_linear`, after the chain
    chain: Callable[..., Any] = field(metadata={"static": True})
    complete: bool = field(metadata={"static": True})
    tag_count: int = field(metadata={"static": True})
    size: int = field(metadata={"static": True})
    exact: bool = field(default=True, metadata={"static": True})
    points_at_once: int = field(default=1, metadata={"static": True})

    def terms(self, z: Any) -> tuple[Any, Any, Any]:
        """The log-likelihood, the log prior and the log Jacobian."""

        def chain(*scores: Any) -> Any:
            return self.chain(*scores).promising(moderate=False, complete=self.complete)

        sites, _ = compute_log_probs(log_linear, (chain, *self.arguments), {}, unflatten(z, self.tag_count))
        return sites["tags"], sites["pairwise"] + sites["weights"], jnp.zeros(())

    def log_posterior(self, z: Any) -> Any:
        return sum(self.terms(z))


class Posterior:
    """Called with a vector, it gives the log posterior and its gradient."""

    def __init__(self, model: LogLinear, corpus: Corpus) -> None:
        self.model, self.corpus, self.tags = model, corpus, len(model.labels)
        self.size = (len(model.features) + self.tags) * self.tags
        self.priors = model.all_priors()
        self.families = {name: _family(prior) for name, prior in self.priors.items()}
        self.normal = all(type(family) is dist.Normal for family in self.families.values())
        self._centre, self._scale = self._prior_parameter("loc", 0.0), self._prior_parameter("scale", 1.0)
        self._precision = self._scale**-2
        self._normal_constant = float(-np.log(np.sqrt(2 * np.pi) * self._scale).sum())
        self._transposed = corpus.padded_matrix.T
        self._residuals = np.zeros((corpus.padded_matrix.shape[0], self.tags))

    def _prior_parameter(self, attribute: str, default: float) -> np.ndarray:
        """A parameter of the priors, for each entry of the vector."""
        shapes = self.model.shapes()
        parts = [np.broadcast_to(getattr(self.families[name], attribute, default), shapes[name]) for name in shapes]
        return np.concatenate(parts, dtype=float).ravel()

    @cached_property
    def l1_weights(self) -> np.ndarray | None:
        """The L1 penalty that each entry gets from a Laplace prior centred on zero; None without any."""
        laplace = [
            np.full(shape, type(self.families[name]) is dist.Laplace) for name, shape in self.model.shapes().items()
        ]
        weights = np.where(np.concatenate(laplace).ravel() & (self._centre == 0), 1 / self._scale, 0)
        return weights if weights.any() else None

    def log_likelihood(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        values = unflatten(z, self.tags)
        answers = list(self.corpus.ask(self.model, values, queries.log_prob, given_tags=True, gradient=True))
        np.concatenate([by_unary for _, (by_unary, _) in answers], out=self._residuals)
        pairwise = sum(np.asarray(by_others["pairwise"]) for _, (_, by_others) in answers)
        gradient = np.concatenate([self._transposed @ self._residuals, pairwise])
        return sum(float(value) for value, _ in answers), gradient.ravel()

    def log_prior(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        if self.normal:
            # In closed form, since a call into JAX would cost nearly as much as a small likelihood.
            offset = self._centre - z
            gradient = offset * self._precision
            return self._normal_constant - float(gradient @ offset) / 2, gradient
        parts = [_log_density(self.priors[name], value) for name, value in unflatten(z, self.tags).items()]
        return sum(float(value) for value, _ in parts), np.concatenate([part for _, part in parts]).ravel()

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        (likelihood, gradient), (prior, prior_gradient) = self.log_likelihood(z), self.log_prior(z)
        gradient += prior_gradient
        return likelihood + prior, gradient

    @cached_property
    def _squares(self) -> Any:
        return self._transposed.power(2)

    @cached_property
    def _one_hot_tags(self) -> np.ndarray:
        tags = np.concatenate([np.where(block.real, block.tags, -1) for block in self.corpus.blocks])[:, None]
        return np.where(np.isnan(tags), 1 / self.tags, tags == np.arange(self.tags))

    def diagonal_curvature(self) -> np.ndarray:
        """An estimate of the Hessian's diagonal at the last point seen, from E|residual| = 2 p (1 - p)."""
        variances = np.abs(self._residuals) / 2
        pairwise = variances[:-1].T @ self._one_hot_tags[1:] + self._one_hot_tags[:-1].T @ variances[1:]
        return np.concatenate([self._squares @ variances, pairwise]).ravel() + self._precision

    def metric(self, mode: np.ndarray) -> Metric:
        """Laplace's approximation, with normal priors of the same scale; in a large model, its rough diagonal."""
        self.log_likelihood(mode)
        unit = self.diagonal_curvature() ** -0.5
        if self.size > MAX_DENSE:
            return Metric(mode, unit)
        steps = np.diag(1e-4 * unit)
        differences = [self.log_likelihood(mode - step)[1] - self.log_likelihood(mode + step)[1] for step in steps]
        curvature = np.array(differences) * unit / 2e-4 + np.diag(self._precision * unit**2)
        eigenvalues, eigenvectors = np.linalg.eigh((curvature + curvature.T) / 2)
        # With missing tags and priors that are not normal, the curvature need not be positive.
        eigenvalues = np.where(eigenvalues > 0, eigenvalues, 1)
        return Metric(mode, unit[:, None] * (eigenvectors / np.sqrt(eigenvalues) @ eigenvectors.T))
