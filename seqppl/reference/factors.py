"""The dynamic factor model as one large normal vector."""

import numpy as np
import scipy
from scipy import linalg


def factor_moments(
    mean: np.ndarray, loadings: np.ndarray, coefficients: np.ndarray, noise_sd: np.ndarray, length: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of `length` rows laid end to end, for stationary factors with unit noise.

    Example:
        >>> import numpy as np
        >>> from seqppl.reference.factors import factor_moments
        >>> factor_moments(np.zeros(1), np.ones((1, 1)), np.full((1, 1, 1), 0.5), np.ones(1), 2)[1].round(2).tolist()
        [[2.33, 0.67], [0.67, 2.33]]
    """
    order, factors, _ = coefficients.shape
    companion = np.vstack([np.hstack(list(coefficients)), np.eye((order - 1) * factors, order * factors)])
    first = np.eye(factors, order * factors)
    stationary = linalg.solve_discrete_lyapunov(companion, first.T @ first)
    seen = loadings @ first
    lagged = [seen @ np.linalg.matrix_power(companion, lag) @ stationary @ seen.T for lag in range(length)]
    blocks = [[lagged[t - s] if t >= s else lagged[s - t].T for s in range(length)] for t in range(length)]
    return np.tile(mean, length), np.block(blocks) + np.diag(np.tile(noise_sd**2, length))


def factor_log_likelihood(
    y: np.ndarray, mean: np.ndarray, loadings: np.ndarray, coefficients: np.ndarray, noise_sd: np.ndarray
) -> float:
    """The log density of the entries of the table `y` that are not NaN.

    Example:
        >>> import numpy as np
        >>> from seqppl.reference.factors import factor_log_likelihood
        >>> parameters = np.zeros(2), np.ones((2, 1)), np.zeros((1, 1, 1)), np.ones(2)
        >>> round(factor_log_likelihood(np.array([[0.0, np.nan]]), *parameters), 2)
        -1.27
    """
    centre, cov = factor_moments(mean, loadings, coefficients, noise_sd, len(y))
    seen = ~np.isnan(y.ravel())
    root = np.linalg.cholesky(cov[np.ix_(seen, seen)])
    errors = linalg.solve_triangular(root, (y.ravel() - centre)[seen], lower=True)
    return float(scipy.stats.norm.logpdf(errors).sum() - np.log(np.diag(root)).sum())
