"""Exact inference for a chain of discrete states.

A kernel takes a `Chain` and `log_emission[t, k] = log p(y[t] | z[t] = k)`. A missing observation is a
row of zeros. To pad a batch, append rows of zeros and mark the first of them as a start.
"""

from seqppl.kernels.discrete.chain import Chain, stationary
from seqppl.kernels.discrete.likelihood import log_likelihood
from seqppl.kernels.discrete.paths import best_path, path_from_marginals, sample_path, sample_prior_path
from seqppl.kernels.discrete.posterior import (
    filter,
    leave_one_out,
    log_backward,
    log_path_posterior,
    pair_posteriors,
    smooth,
)

__all__ = [
    "Chain",
    "best_path",
    "filter",
    "leave_one_out",
    "log_backward",
    "log_likelihood",
    "log_path_posterior",
    "pair_posteriors",
    "path_from_marginals",
    "sample_path",
    "sample_prior_path",
    "smooth",
    "stationary",
]
