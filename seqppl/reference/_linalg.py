"""Matrix helpers for covariances that may be singular."""

import numpy as np


def symmetrise(matrix: np.ndarray) -> np.ndarray:
    return (matrix + matrix.T) / 2


def regression_matrix(cross_cov: np.ndarray, cov: np.ndarray) -> np.ndarray:
    """Cov(a, b) Cov(b)^-1, with a generalised inverse where b is known exactly in some direction.

    The rank is judged on the correlation matrix, so that it does not depend on the units of b.
    """
    sd = _units(cov)
    return np.linalg.lstsq(cov / np.outer(sd, sd), (cross_cov / sd).T)[0].T / sd


def covariance_difference(larger: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    """larger - smaller, without the negative eigenvalues that rounding leaves where the two cancel."""
    scale = np.outer(_units(larger), _units(larger))
    eigenvalues, eigenvectors = np.linalg.eigh(symmetrise(larger - smaller) / scale)
    return symmetrise(eigenvectors * np.maximum(eigenvalues, 0) @ eigenvectors.T) * scale


def _units(cov: np.ndarray) -> np.ndarray:
    variance = np.diag(cov)
    return np.sqrt(np.where(variance > 0, variance, 1.0))
