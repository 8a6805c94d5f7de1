"""A switching autoregression by brute force: every path of regimes, each with a dense Gaussian over the values."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri, softmax


class Enumerated(NamedTuple):
    paths: np.ndarray
    log_joint: np.ndarray
    one_step: np.ndarray
    residuals: np.ndarray
    filtered: np.ndarray
    smoothed: np.ndarray
    # Of the values, given the observed ones.
    mean: np.ndarray
    variance: np.ndarray

    @property
    def log_likelihood(self):
        return logsumexp(self.log_joint)


def enumerate_paths(y, initial, transition, coefficients, intercept, noise_sd, mean=None, start_sd=3.0):
    """`y` begins with an observed value."""
    (states, order), length = np.shape(coefficients), len(y)
    paths = np.array(list(itertools.product(range(states), repeat=length)))
    level = (np.zeros(states) if mean is None else mean)[paths]
    log_joint = np.log(initial[paths[:, 0]] * transition[paths[:, :-1], paths[:, 1:]].prod(1))

    # lower (y - level) = drive + scale * noise
    lower, drive, scale = np.tile(np.eye(length), (len(paths), 1, 1)), intercept[paths], noise_sd[paths]
    drive[:, :order], scale[:, :order] = y[0] - level[:, :order], start_sd
    for t in range(order, length):
        lower[:, t, t - order : t] = -coefficients[paths[:, t], ::-1]
    inverse = np.linalg.inv(lower)
    centre = level + (inverse @ drive[..., None])[..., 0]
    cov = inverse * scale[:, None] ** 2 @ inverse.mT

    one_step, residuals, filtered = np.full(length, np.nan), np.full(length, np.nan), np.zeros((length, states))
    for t in range(length):
        if not np.isnan(y[t]):
            error, variance = y[t] - centre[:, t], cov[:, t, t]
            if np.isfinite(y[:t]).sum() >= order:
                terms = -(error**2 / variance + np.log(2 * np.pi * variance)) / 2
                one_step[t] = logsumexp(log_joint + terms) - logsumexp(log_joint)
                residuals[t] = ndtri(softmax(log_joint) @ ndtr(error / np.sqrt(variance)))
                log_joint = log_joint + terms
            gain = cov[:, t] / variance[:, None]
            centre, cov = centre + gain * error[:, None], cov - gain[..., None] * cov[:, None, t]
        filtered[t] = np.bincount(paths[:, t], softmax(log_joint), states)
    weights = softmax(log_joint)
    smoothed = np.array([np.bincount(regimes, weights, states) for regimes in paths.T])
    spread = weights @ (np.diagonal(cov, axis1=1, axis2=2) + (centre - weights @ centre) ** 2)
    return Enumerated(paths, log_joint, one_step, residuals, filtered, smoothed, weights @ centre, spread)


def random_model(rng, states, order, switching_mean):
    """Regimes that last, differ in everything, and may be near a unit root."""
    roots = rng.uniform(-0.6, 1.0, (states, order))
    return {
        "initial": rng.dirichlet(np.full(states, 3.0)),
        "transition": np.array([rng.dirichlet(1 + 8 * row) for row in np.eye(states)]),
        "coefficients": np.array([-np.poly(row)[1:] for row in roots]),
        "intercept": np.zeros(states) if switching_mean else rng.normal(0, 2, states),
        "noise_sd": rng.lognormal(0, 0.6, states),
        "mean": rng.normal(0, 3, states) if switching_mean else None,
        "start_sd": 3.0,
    }


def simulate(rng, model, length):
    states, order = model["coefficients"].shape
    regime, deviations, y = rng.choice(states, p=model["initial"]), np.zeros(order), []
    for _ in range(length):
        now = rng.normal(
            model["intercept"][regime] + model["coefficients"][regime] @ deviations, model["noise_sd"][regime]
        )
        y.append(now + (0 if model["mean"] is None else model["mean"][regime]))
        regime, deviations = rng.choice(states, p=model["transition"][regime]), np.r_[now, deviations[:-1]]
    return np.array(y)
