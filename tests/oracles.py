"""Answers by brute force, sharing no recursion with the code under test."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, solve_triangular
from scipy.special import logsumexp


class Enumeration(NamedTuple):
    log_likelihood: float
    smoothed: np.ndarray  # (T, K)
    pairs: np.ndarray  # (T - 1, K, K): p(z[t] = i, z[t + 1] = j | y)
    log_joint: float  # of the best path


class DensePosterior(NamedTuple):
    log_likelihood: float
    mean: np.ndarray  # (T, D)
    cov: np.ndarray  # (T, D, D)
    lag_one_cov: np.ndarray  # (T - 1, D, D): Cov(x[t + 1], x[t] | y)


def _over_time(array, steps, *shape):
    return np.broadcast_to(np.asarray(array, dtype=float), (steps, *shape))


def enumerate_paths(initial, transition, log_emission):
    """Sum over all K**T paths. In a (T, K, K) transition, entry t governs the move into t.

    Impossible data gives a log-likelihood of -inf and NaN posteriors.
    """
    log_emission = np.asarray(log_emission, dtype=float)
    steps, states = log_emission.shape
    with np.errstate(divide="ignore"):
        log_initial = np.log(np.asarray(initial, dtype=float))
        log_moves = np.log(_over_time(transition, steps, states, states)[1:])

    paths = np.array(list(itertools.product(range(states), repeat=steps)))
    log_joint = (
        log_initial[paths[:, 0]]
        + log_moves[np.arange(steps - 1), paths[:, :-1], paths[:, 1:]].sum(axis=1)
        + log_emission[np.arange(steps), paths].sum(axis=1)
    )
    with np.errstate(invalid="ignore"):
        weights = np.exp(log_joint - log_joint.max())
    weights /= weights.sum()

    visits = np.eye(states)[paths]
    smoothed = np.einsum("p,ptk->tk", weights, visits)
    pairs = np.einsum("p,pti,ptj->tij", weights, visits[:, :-1], visits[:, 1:])
    return Enumeration(float(logsumexp(log_joint)), smoothed, pairs, float(log_joint.max()))


def dense_gaussian(
    initial_mean,
    initial_cov,
    transition,
    transition_cov,
    observation,
    observation_cov,
    y,
    transition_offset=None,
    observation_offset=None,
):
    """Condition the joint Gaussian of all states and observations on the entries of y that are not NaN.

    The four matrices and the offsets may have a leading time axis. Entry t governs the move into t, so
    entry 0 of the transition arrays is unused.
    """
    y = np.asarray(y, dtype=float)
    steps, outputs = y.shape
    size = len(initial_mean)
    transition = _over_time(transition, steps, size, size)
    transition_cov = _over_time(transition_cov, steps, size, size)
    transition_offset = _over_time(0 if transition_offset is None else transition_offset, steps, size)
    observation = _over_time(observation, steps, outputs, size)
    observation_cov = _over_time(observation_cov, steps, outputs, outputs)
    observation_offset = _over_time(0 if observation_offset is None else observation_offset, steps, outputs)

    # The stacked states are a linear map of independent shocks, the first of which is x[0] itself.
    response = np.zeros((steps, size, steps, size))
    for shock in range(steps):
        response[shock, :, shock] = np.eye(size)
        for t in range(shock + 1, steps):
            response[t, :, shock] = transition[t] @ response[t - 1, :, shock]
    response = response.reshape(steps * size, steps * size)
    state_mean = response @ np.concatenate([np.asarray(initial_mean), *transition_offset[1:]])
    state_cov = response @ block_diag(np.asarray(initial_cov), *transition_cov[1:]) @ response.T

    seen = ~np.isnan(y.ravel())
    design = block_diag(*observation)[seen]
    noise_cov = block_diag(*observation_cov)[np.ix_(seen, seen)]
    residual = (y - observation_offset).ravel()[seen] - design @ state_mean
    root = np.linalg.cholesky(design @ state_cov @ design.T + noise_cov)
    white_residual = solve_triangular(root, residual, lower=True)
    white_cross = solve_triangular(root, design @ state_cov, lower=True)

    log_determinant = 2 * np.log(np.diag(root)).sum()
    log_likelihood = -0.5 * (seen.sum() * np.log(2 * np.pi) + log_determinant + np.sum(white_residual**2))
    mean = (state_mean + white_cross.T @ white_residual).reshape(steps, size)
    cov = (state_cov - white_cross.T @ white_cross).reshape(steps, size, steps, size)
    times = np.arange(steps)
    return DensePosterior(float(log_likelihood), mean, cov[times, :, times], cov[times[1:], :, times[:-1]])
