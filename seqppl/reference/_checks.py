"""Input checks, kept apart so that the algorithms read without them."""

import numpy as np
from numpy.typing import ArrayLike

# Relative, and loose enough for parameters that were computed in single precision.
ROUNDING = 1e-6


def observations(y: ArrayLike, ndim: int | None = None) -> np.ndarray:
    values = np.atleast_1d(np.asarray(y, dtype=float))
    if ndim is not None and values.ndim != ndim:
        raise ValueError(f"y must have {ndim} dimension(s), time first, but has shape {values.shape}")
    if values.size == 0:
        raise ValueError("y is empty")
    if np.isinf(values).any():
        time = np.argwhere(np.isinf(values))[0, 0]
        raise ValueError(f"y is infinite at time step {time}; mark a missing value with NaN")
    return values


def require_some_data(y: np.ndarray) -> None:
    if np.isnan(y).all():
        raise ValueError("every value of y is missing, so there is nothing to fit")


def require_whole_numbers(y: np.ndarray, meaning: str, below: float = np.inf) -> None:
    wrong = ~np.isnan(y) & ((y < 0) | (y >= below) | (y != np.round(y)))
    if wrong.any():
        time = wrong.argmax()
        raise ValueError(f"y is {y[time]:g} at time step {time}, which is not {meaning}")


def require_at_least(name: str, value: int, minimum: int) -> None:
    if not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}")


def finite(name: str, array: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    values = np.array(array, dtype=float)
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {values.shape}")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite")
    return values


def probabilities(name: str, array: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    values = finite(name, array, shape)
    if (values < 0).any() or (np.abs(values.sum(axis=-1) - 1) > ROUNDING).any():
        raise ValueError(f"{name} must be non-negative and sum to one along its last axis")
    return values


def covariance(name: str, array: ArrayLike, size: int) -> np.ndarray:
    values = finite(name, array, (size, size))
    slack = ROUNDING * np.abs(values).max()
    if np.abs(values - values.T).max() > slack or np.linalg.eigvalsh(values).min() < -slack:
        raise ValueError(f"{name} must be symmetric and positive semi-definite")
    return values


def hmm_logs(
    initial: ArrayLike, transition: ArrayLike, log_emission: ArrayLike
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The three factors of an HMM as logarithms. A missing step gets a likelihood of one in every state."""
    log_likelihoods = np.array(log_emission, dtype=float)
    if log_likelihoods.ndim != 2 or log_likelihoods.size == 0:
        raise ValueError(f"log_emission must be a non-empty (T, K) array, not {log_likelihoods.shape}")
    log_likelihoods[np.isnan(log_likelihoods).all(axis=1)] = 0.0
    wrong = (np.isnan(log_likelihoods) | np.isposinf(log_likelihoods)).any(axis=1)
    if wrong.any():
        raise ValueError(
            f"log_emission holds NaN or +inf at time step {wrong.argmax()}; a missing observation is NaN in every state"
        )
    states = log_likelihoods.shape[1]
    with np.errstate(divide="ignore"):
        log_initial = np.log(probabilities("initial", initial, (states,)))
        log_transition = np.log(probabilities("transition", transition, (states, states)))
    return log_initial, log_transition, log_likelihoods
