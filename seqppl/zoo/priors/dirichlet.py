"""Rows of probabilities under a Dirichlet prior, given counts."""

import math

import numpy as np
from numpyro.distributions import Dirichlet, Distribution, ExpandedDistribution, Independent
from scipy.special import gammaln, log_softmax

_VALUES_AT_ONCE = 200_000


def concentration_of(prior: Distribution | None) -> np.ndarray | None:
    """Of a user's prior, or 1 for the default; None if it is no Dirichlet."""
    while isinstance(prior, Independent | ExpandedDistribution):
        prior = prior.base_dist
    if prior is None:
        return np.ones(())
    return np.asarray(prior.concentration, float) if type(prior) is Dirichlet else None


def draw_rows(
    prior: np.ndarray, counts: np.ndarray, rng: np.random.Generator, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Draws from the posterior, and at each the log joint density with the counts, over the rows' log-ratios."""
    prior = np.broadcast_to(prior, counts.shape)
    posterior, count = prior + counts, math.prod(shape)
    rows, log_density, small = np.empty((count, *counts.shape)), np.empty(count), posterior < 1
    for part in np.array_split(np.arange(count), min(count, 1 + rows.size // _VALUES_AT_ONCE)):
        # A gamma variable of small shape underflows, so it is drawn as a logarithm.
        logs = np.log(rng.standard_gamma(posterior + small, (len(part), *counts.shape)))
        logs[:, small] -= rng.standard_exponential((len(part), small.sum())) / posterior[small]
        logs = log_softmax(logs, -1)
        rows[part], log_density[part] = np.exp(logs), logs.reshape(len(part), -1) @ posterior.ravel()
    log_density += gammaln(prior.sum(-1)).sum() - gammaln(prior).sum()
    return rows.reshape(*shape, *counts.shape), log_density.reshape(shape)
