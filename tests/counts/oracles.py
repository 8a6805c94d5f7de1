"""Likelihoods and posteriors of count models by brute force, in NumPy and SciPy."""

import numpy as np
from scipy import stats
from scipy.special import expit, logsumexp


def law_of(family, signal, exposure=1.0, dispersion=None):
    if family == "poisson":
        return stats.poisson(exposure * np.exp(signal))
    if family == "negative_binomial":
        size = dispersion**-2
        return stats.nbinom(size, size / (size + exposure * np.exp(signal)))
    return stats.binom(exposure, expit(signal))


def on_a_grid(y, family, mean, sd, move, noise, offset=0.0, exposure=1, dispersion=None, grid=None):
    """One state, as a hidden Markov chain over a fine grid: the one-step terms, and the filtered and smoothed laws."""
    grid = np.linspace(-12, 12, 601) if grid is None else grid
    step = grid[1] - grid[0]
    kernel = stats.norm.pdf(grid, move * grid[:, None], noise) * step
    offset, exposure = (np.broadcast_to(value, len(y))[:, None] for value in (offset, exposure))
    table = law_of(family, grid + offset, exposure, dispersion).pmf(np.nan_to_num(y)[:, None])
    table[np.isnan(y)] = 1
    predicted, filtered, terms = [stats.norm.pdf(grid, mean, sd) * step], [], []
    for row in table:
        terms.append(np.log(predicted[-1] @ row))
        filtered.append(predicted[-1] * row / np.exp(terms[-1]))
        predicted.append(filtered[-1] @ kernel)
    later, smoothed = np.ones(len(grid)), []
    for row, own in zip(table[::-1], filtered[::-1], strict=True):
        smoothed.append(own * later / (own @ later))
        later = kernel @ (row * later)
        later /= later.max()
    return grid, np.array(terms), np.array(predicted[:-1]), np.array(smoothed[::-1])


def dense_signal(mean, cov, move, noise, row, length):
    """The mean and covariance of the whole signal."""
    size = len(mean)
    powers = [np.linalg.matrix_power(move, t) for t in range(length)]
    reach = np.array(
        [np.concatenate([row @ powers[t - s] if s <= t else 0 * row for s in range(length)]) for t in range(length)]
    )
    sources = np.kron(np.eye(length), noise)
    sources[:size, :size] = cov
    return reach[:, :size] @ mean, reach @ sources @ reach.T


def poisson_by_sampling(y, mean, cov, draws=200_000):
    """The log-likelihood and the signal's posterior mean and sd, by importance sampling from a t about the mode."""
    seen, mode = ~np.isnan(y), np.log(np.nan_to_num(y) + 0.5)
    precision = np.linalg.inv(cov)
    for _ in range(50):
        rate = seen * np.exp(mode)
        mode += np.linalg.solve(precision + np.diag(rate), np.nan_to_num(y) - rate - precision @ (mode - mean))
    proposal = stats.multivariate_t(mode, np.linalg.inv(precision + np.diag(rate)), df=30, seed=0)
    paths = proposal.rvs(draws)
    terms = stats.poisson.logpmf(y[seen], np.exp(paths[:, seen])).sum(1)
    terms += stats.multivariate_normal(mean, cov).logpdf(paths) - proposal.logpdf(paths)
    weights = np.exp(terms - logsumexp(terms))
    centre = weights @ paths
    return logsumexp(terms) - np.log(draws), centre, np.sqrt(weights @ (paths - centre) ** 2)
