"""Two classical estimators of an autoregression of order p.

y[t] = intercept + phi[0] y[t-1] + ... + phi[p-1] y[t-p] + e[t],        e[t] ~ Normal(0, noise_sd^2)
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.linalg import toeplitz

from . import _checks


class LeastSquaresFit(NamedTuple):
    """What `ar_least_squares` returns.

    Example:
        >>> from seqppl import datasets
        >>> from seqppl.reference import ar_least_squares
        >>> found = ar_least_squares(datasets.load("sunspots")["sunspots"], order=2)
        >>> round(found.noise_sd)
        17
    """

    coefficients: np.ndarray  # phi, the most recent lag first
    intercept: float
    noise_sd: float
    log_likelihood: float  # of the values that were regressed, each given its p predecessors


class YuleWalkerFit(NamedTuple):
    """What `ar_yule_walker` returns.

    Example:
        >>> from seqppl import datasets
        >>> from seqppl.reference import ar_yule_walker
        >>> found = ar_yule_walker(datasets.load("sunspots")["sunspots"], order=2)
        >>> round(found.noise_sd)
        17
    """

    coefficients: np.ndarray  # phi, the most recent lag first
    intercept: float
    noise_sd: float


def ar_least_squares(y: ArrayLike, order: int) -> LeastSquaresFit:
    """Regress each value on its p predecessors: maximum likelihood given the first p values.

    Over the n rows of the regression,

        noise_sd^2 = sum_t e[t]^2 / n        log-likelihood = -n/2 (log(2 pi noise_sd^2) + 1)

    A row that touches a gap is dropped, which conditions afresh on the p values after the gap. The estimate
    need not be stationary.

    Example:
        >>> from seqppl import datasets
        >>> from seqppl.reference import ar_least_squares
        >>> found = ar_least_squares(datasets.load("sunspots")["sunspots"], order=2)
        >>> found.coefficients.round(2).tolist()
        [1.39, -0.69]
    """
    y = _series(y, order, at_least=2 * order + 2)
    rows = sliding_window_view(y, order + 1)[:, ::-1]  # y[t], y[t-1], ..., y[t-p]
    rows = rows[~np.isnan(rows).any(axis=1)]
    if len(rows) < order + 2:
        raise ValueError(
            f"the gaps in y leave {len(rows)} complete run(s) of {order + 1} values, "
            f"and order {order} needs {order + 2}"
        )

    # Centring stands in for a column of ones, which is nearly parallel to the lags when y is far from zero.
    centre = rows.mean(axis=0)
    target, lags = rows[:, 0] - centre[0], rows[:, 1:] - centre[1:]
    coefficients, _, rank, _ = np.linalg.lstsq(lags, target)
    noise_sd = np.sqrt(np.mean((target - lags @ coefficients) ** 2))

    rounding_error = np.finfo(float).eps * np.abs(rows).max() * (1 + np.abs(coefficients).sum())
    if noise_sd <= 4 * rounding_error:
        raise ValueError("y follows its lags exactly, so there is no noise and the likelihood has no maximum")
    if rank < order:
        raise ValueError(f"the {order} lags of y are collinear, so the coefficients are not unique")

    intercept = centre[0] - coefficients @ centre[1:]
    log_likelihood = -len(rows) / 2 * (np.log(2 * np.pi * noise_sd**2) + 1)
    return LeastSquaresFit(coefficients, float(intercept), float(noise_sd), float(log_likelihood))


def ar_yule_walker(y: ArrayLike, order: int) -> YuleWalkerFit:
    """Match the first p + 1 autocovariances of the sample.

        g[k]       = sum_t (y[t] - mean) (y[t+k] - mean) / T
        g[k]       = sum_j phi[j] g[|k - 1 - j|],    k = 1..p
        noise_sd^2 = g[0] - sum_j phi[j] g[j+1]

    Dividing by T rather than T - k keeps the equations positive definite, so the estimate is always
    stationary. Autocovariances taken over different pairs lose that guarantee, so gaps are refused.

    Example:
        >>> from seqppl import datasets
        >>> from seqppl.reference import ar_yule_walker
        >>> found = ar_yule_walker(datasets.load("sunspots")["sunspots"], order=2)
        >>> found.coefficients.round(2).tolist()
        [1.38, -0.68]
    """
    y = _series(y, order, at_least=order + 2)
    if np.isnan(y).any():
        raise ValueError(
            f"y has a gap at time step {np.isnan(y).argmax()}, and Yule-Walker cannot handle missing values; "
            "use ar_least_squares"
        )

    centred = y - y.mean()
    autocovariance = np.array([centred[: len(y) - lag] @ centred[lag:] for lag in range(order + 1)]) / len(y)
    coefficients = np.linalg.solve(toeplitz(autocovariance)[:order, :order], autocovariance[1:])
    noise_variance = autocovariance[0] - coefficients @ autocovariance[1:]
    intercept = y.mean() * (1 - coefficients.sum())
    return YuleWalkerFit(coefficients, float(intercept), float(np.sqrt(noise_variance)))


def _series(y: ArrayLike, order: int, at_least: int) -> np.ndarray:
    _checks.require_at_least("order", order, 0)
    values = _checks.observations(y, ndim=1)
    _checks.require_some_data(values)
    if len(values) < at_least:
        raise ValueError(f"too few points: order {order} needs at least {at_least}, and y has {len(values)}")
    if np.nanmin(values) == np.nanmax(values):
        raise ValueError("y is constant, so it says nothing about its dynamics")
    return values
