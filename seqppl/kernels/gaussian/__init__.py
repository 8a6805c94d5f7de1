"""Exact inference for a linear-Gaussian system.

A kernel takes a `System` and observations y of shape (T, E), in which NaN is missing, entry by entry.
To pad a batch, append rows of NaN.
"""

from seqppl.kernels.gaussian.banded import banded_log_likelihood
from seqppl.kernels.gaussian.expectation import expected_log_joint
from seqppl.kernels.gaussian.likelihood import diffuse_log_likelihood, leave_one_out, left_out_shifts, log_likelihood
from seqppl.kernels.gaussian.posterior import Smoothed, filter, impute, predict, predicted, sample_path, smooth
from seqppl.kernels.gaussian.system import System

__all__ = [
    "Smoothed",
    "System",
    "banded_log_likelihood",
    "diffuse_log_likelihood",
    "expected_log_joint",
    "filter",
    "impute",
    "leave_one_out",
    "left_out_shifts",
    "log_likelihood",
    "predict",
    "predicted",
    "sample_path",
    "smooth",
]
