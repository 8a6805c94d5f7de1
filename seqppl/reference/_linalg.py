"""Matrix helpers for covariances that may be singular."""

import numpy as np


def symmetrise(matrix: np.ndarray) -> np.ndarray:
    return (matrix + matrix.T) / 2


def regression_matrix(cross_cov: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """Cov(a, b) Cov(b)^-1, with a generalised inverse where b is known exactly in some direction.

    The rank is judged on the correlation matrix, so that it does not depend on the units of b.
    """
    variance = np.diag(cov)
    sd = np.sqrt(np.where(variance > 0, variance, 1.0))
    return np.linalg.lstsq(cov / np.outer(sd, sd), (cross_cov / sd).T)[0].T / sd
