"""Exact inference for a linear-Gaussian system.

A kernel takes a `System` and observations y of shape (T, E), in which NaN is missing, entry by entry.
To pad a batch, append rows of NaN.
"""

from seqppl.kernels.gaussian.diffuse import diffuse_log_likelihood
from seqppl.kernels.gaussian.expectation import expected_log_joint
from seqppl.kernels.gaussian.likelihood import leave_one_out, log_likelihood
from seqppl.kernels.gaussian.posterior import Smoothed, filter, impute, predict, sample_path, smooth
from seqppl.kernels.gaussian.system import System

__all__ = [
    "Smoothed",
    "System",
    "diffuse_log_likelihood",
    "expected_log_joint",
    "filter",
    "impute",
    "leave_one_out",
    "log_likelihood",
    "predict",
    "sample_path",
    "smooth",
]
