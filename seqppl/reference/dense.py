"""ARIMA and structural models with no filter and no state, in O(length³).

Each part of a series is a basis whose coefficients have a flat prior, plus a Gaussian vector with a dense covariance.
Generalised least squares then gives the likelihood, and each part given the sum.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy.linalg import solve_triangular, toeplitz


class Term(NamedTuple):
    basis: np.ndarray  # [time, column]
    cov: np.ndarray


def _stationary(autocovariances: Any) -> Term:
    return Term(np.zeros((len(autocovariances), 0)), toeplitz(autocovariances))


def _solutions(polynomial: Any, cov: np.ndarray) -> Term:
    """Those of polynomial(B) x = a process with this covariance."""
    weights = np.tril(toeplitz(scipy.signal.lfilter([1], polynomial, np.eye(len(cov))[0])))
    return Term(weights[:, : len(polynomial) - 1], weights @ cov @ weights.T)


def arma(length: int, ar: Any, ma: Any, sd: float) -> Term:
    """From its response to one shock, followed until that has died away."""
    polynomial = np.r_[1, np.negative(ar)]
    decay = np.abs(np.roots(polynomial)).max(initial=0.5)
    weights = sd * scipy.signal.lfilter(
        np.r_[1, ma], polynomial, np.eye(1, length + len(ma) + int(-40 / np.log(decay)))[0]
    )
    return _stationary([weights[: len(weights) - lag] @ weights[lag:] for lag in range(length)])


def arima(length: int, ar: Any, ma: Any, sd: float, lags: Sequence[int]) -> Term:
    """The series whose differences at these lags are ARMA."""
    polynomial = np.ones(1)
    for lag in lags:
        polynomial = np.convolve(polynomial, np.r_[1, np.zeros(lag - 1), -1])
    return _solutions(polynomial, arma(length, ar, ma, sd).cov)


def walk(length: int, sd: float) -> Term:
    return _solutions([1, -1], sd**2 * np.eye(length))


def trend(length: int, level_sd: float, slope_sd: float, damping: float | None = None) -> Term:
    slope = walk(length, slope_sd) if damping is None else arma(length, [damping], [], slope_sd)
    level, earlier = walk(length, level_sd), np.tri(length, k=-1)
    return Term(np.c_[level.basis, earlier @ slope.basis], level.cov + earlier @ slope.cov @ earlier.T)


def dummies(length: int, period: int, sd: float) -> Term:
    return _solutions(np.ones(period), sd**2 * np.eye(length))


def waves(length: int, period: float, harmonics: Sequence[int], sd: float) -> Term:
    """Sines and cosines whose coefficients are random walks."""
    angles = 2 * np.pi * np.outer(np.arange(length), harmonics) / period
    basis = np.c_[np.cos(angles), np.sin(angles)[:, 2 * np.array(harmonics) != period]]
    return Term(basis, walk(length, sd).cov * toeplitz(np.cos(angles).sum(1)))


def cycle(length: int, sd: float, period: float, damping: float) -> Term:
    lags = np.arange(length)
    return _stationary(sd**2 / (1 - damping**2) * damping**lags * np.cos(2 * np.pi * lags / period))


def drifting(x: np.ndarray, sd: float) -> Term:
    """x times a random walk."""
    return Term(x[:, None], np.outer(x, x) * walk(len(x), sd).cov)


def noise(length: int, sd: float) -> Term:
    return _stationary(sd**2 * np.eye(length)[0])


def total(terms: Sequence[Term]) -> Term:
    return Term(np.hstack([term.basis for term in terms]), np.sum([term.cov for term in terms], 0))


class Posterior:
    """The terms given their sum `y`, in which NaN is missing."""

    def __init__(self, y: np.ndarray, terms: Sequence[Term]) -> None:
        self.seen, self.terms, self.whole = ~np.isnan(y), terms, total(terms)
        self.root = np.linalg.cholesky(self.whole.cov[self.seen][:, self.seen])
        self.orthogonal, self.triangle = np.linalg.qr(self._whiten(self.whole.basis[self.seen]))
        whitened = self._whiten(y[self.seen])
        self.coefficients = np.linalg.solve(self.triangle, self.orthogonal.T @ whitened)
        self.residual = whitened - self.orthogonal @ (self.orthogonal.T @ whitened)

    def _whiten(self, values: np.ndarray) -> np.ndarray:
        return solve_triangular(self.root, values, lower=True)

    @property
    def flat_log_likelihood(self) -> float:
        """Integrated over the coefficients, whose prior has density 1."""
        log_determinant = np.log(np.abs(np.r_[np.diag(self.root), np.diag(self.triangle)])).sum()
        free = self.seen.sum() - len(self.triangle)
        return -log_determinant - (self.residual @ self.residual + free * np.log(2 * np.pi)) / 2

    def log_likelihood(self, given: Any = None) -> float:
        """Given the values at these times, by default the first that are observed."""
        given = np.flatnonzero(self.seen)[: len(self.triangle)] if given is None else given
        return self.flat_log_likelihood + np.linalg.slogdet(self.whole.basis[given])[1]

    def moments(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean and sd of one term at each time."""
        basis = np.hstack([term.basis * (k == number) for k, term in enumerate(self.terms)])
        cov = self.terms[number].cov
        cross = self._whiten(cov[self.seen])
        unexplained = np.linalg.solve(self.triangle.T, basis.T) - self.orthogonal.T @ cross
        variance = np.diag(cov) - (cross**2).sum(0) + (unexplained**2).sum(0)
        return basis @ self.coefficients + cross.T @ self.residual, np.sqrt(variance.clip(0))
