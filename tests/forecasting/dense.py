"""Oracles with no filter and no state: each part is a basis with flat coefficients, plus a dense Gaussian."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular, toeplitz
from scipy.signal import lfilter


class Term(NamedTuple):
    basis: np.ndarray  # [time, column]
    cov: np.ndarray


def _stationary(autocovariances):
    return Term(np.zeros((len(autocovariances), 0)), toeplitz(autocovariances))


def _filtered(polynomial, cov):
    """The solutions of polynomial(B) x = a process with this covariance."""
    weights = np.tril(toeplitz(lfilter([1], polynomial, np.eye(len(cov))[0])))
    return Term(weights[:, : len(polynomial) - 1], weights @ cov @ weights.T)


def arma(length, ar, ma, sd):
    weights = sd * lfilter(np.r_[1, ma], np.r_[1, -np.array(ar)], np.eye(1, 20 * length + 2000)[0])
    return _stationary([weights[: len(weights) - lag] @ weights[lag:] for lag in range(length)])


def arima(length, ar, ma, sd, lags):
    polynomial = np.ones(1)
    for lag in lags:
        polynomial = np.convolve(polynomial, np.r_[1, np.zeros(lag - 1), -1])
    return _filtered(polynomial, arma(length, ar, ma, sd).cov)


def walk(length, sd):
    return _filtered([1, -1], sd**2 * np.eye(length))


def trend(length, level_sd, slope_sd, damping=None):
    slope = walk(length, slope_sd) if damping is None else arma(length, [damping], [], slope_sd)
    level, earlier = walk(length, level_sd), np.tri(length, k=-1)
    return Term(np.c_[level.basis, earlier @ slope.basis], level.cov + earlier @ slope.cov @ earlier.T)


def dummies(length, period, sd):
    return _filtered(np.ones(period), sd**2 * np.eye(length))


def waves(length, period, harmonics, sd):
    angles = 2 * np.pi * np.outer(np.arange(length), harmonics) / period
    basis = np.c_[np.cos(angles), np.sin(angles)[:, 2 * np.array(harmonics) != period]]
    return Term(basis, walk(length, sd).cov * toeplitz(np.cos(angles).sum(1)))


def cycle(length, sd, period, damping):
    lags = np.arange(length)
    return _stationary(sd**2 / (1 - damping**2) * damping**lags * np.cos(2 * np.pi * lags / period))


def drifting(x, sd):
    return Term(x[:, None], np.outer(x, x) * walk(len(x), sd).cov)


def noise(length, sd):
    return _stationary(sd**2 * np.eye(length)[0])


def total(terms):
    return Term(np.hstack([term.basis for term in terms]), sum(term.cov for term in terms))


class Posterior:
    """The terms given their sum `y`, by generalised least squares."""

    def __init__(self, y, terms):
        self.seen, self.terms, self.whole = ~np.isnan(y), terms, total(terms)
        self.root = np.linalg.cholesky(self.whole.cov[self.seen][:, self.seen])
        self.orthogonal, self.triangle = np.linalg.qr(self._whiten(self.whole.basis[self.seen]))
        whitened = self._whiten(y[self.seen])
        self.coefficients = np.linalg.solve(self.triangle, self.orthogonal.T @ whitened)
        self.residual = whitened - self.orthogonal @ (self.orthogonal.T @ whitened)

    def _whiten(self, values):
        return solve_triangular(self.root, values, lower=True)

    @property
    def flat_log_likelihood(self):
        """Integrated over the coefficients, whose prior has density 1."""
        log_determinant = np.log(np.abs(np.r_[np.diag(self.root), np.diag(self.triangle)])).sum()
        free = self.seen.sum() - len(self.triangle)
        return -log_determinant - (self.residual @ self.residual + free * np.log(2 * np.pi)) / 2

    def log_likelihood(self, given=None):
        """Given the values at these times, by default the first that are observed."""
        given = np.flatnonzero(self.seen)[: len(self.triangle)] if given is None else given
        return self.flat_log_likelihood + np.linalg.slogdet(self.whole.basis[given])[1]

    def moments(self, kept):
        """The mean and sd at each time of the sum of the terms with these numbers."""
        own = total([term if k in kept else Term(0 * term.basis, 0 * term.cov) for k, term in enumerate(self.terms)])
        cross = self._whiten(own.cov[self.seen])
        unexplained = np.linalg.solve(self.triangle.T, own.basis.T) - self.orthogonal.T @ cross
        variance = np.diag(own.cov) - (cross**2).sum(0) + (unexplained**2).sum(0)
        return own.basis @ self.coefficients + cross.T @ self.residual, np.sqrt(variance.clip(0))
