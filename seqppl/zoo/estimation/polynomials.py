"""Checks and starting values for the coefficients of lag polynomials."""

from collections.abc import Mapping

import numpy as np

from seqppl.data import Sequences
from seqppl.zoo.base import Model, Values
from seqppl.zoo.estimation.tables import lag_table, regress
from seqppl.zoo.priors.polynomials import partial_site


def partial_autocorrelations(coefficients: np.ndarray) -> np.ndarray:
    """The Durbin-Levinson recursion run backwards; its result is in (-1, 1) if the process is stationary."""
    partial = np.array(coefficients, float, ndmin=1)
    for size in range(len(partial) - 1, 0, -1):
        with np.errstate(divide="ignore", invalid="ignore"):
            partial[:size] = (partial[:size] + partial[size] * partial[:size][::-1]) / (1 - partial[size] ** 2)
    return partial


def is_stationary(coefficients: np.ndarray, margin: float = 1.0) -> bool:
    return bool((np.abs(partial_autocorrelations(coefficients)) < margin).all())


def partial_sites(values: Values, signs: Mapping[str, int]) -> Values:
    """The sites that `stable_coefficients` samples, for those of the named parameters that have values."""
    return {
        partial_site(name): partial_autocorrelations(sign * values[name])
        for name, sign in signs.items()
        if name in values
    }


def require_fixed_stationary(model: Model, name: str, order: int, fix: str) -> None:
    """A value of the wrong shape passes, to be refused where it is used."""
    value = model.fixed.get(name)
    if value is not None and value.shape in ((), (1,), (order,)) and not is_stationary(np.broadcast_to(value, order)):
        subject = "coefficients" if name == "coefficients" else f"coefficients of {name}"
        raise ValueError(f"The fixed {subject} are not those of a stationary process. {fix}")


def _shrunk_to_stationary(coefficients: np.ndarray) -> np.ndarray:
    while not is_stationary(coefficients, 0.999):
        coefficients = coefficients * 0.95 ** np.arange(1, len(coefficients) + 1)
    return coefficients


def random_coefficients(order: int, rng: np.random.Generator) -> np.ndarray:
    """The coefficients of a stationary process, drawn at random."""
    return _shrunk_to_stationary(rng.uniform(-0.8, 0.8, order) / np.arange(1, order + 1))


def regression_guess(
    y: np.ndarray, data: Sequences, order: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Stationary coefficients near those of least squares on standardised values `y`, and the residuals of that."""
    coefficients, residuals = regress(y, lag_table(y, data, order))
    return _shrunk_to_stationary(coefficients + rng.normal(0, 0.1 / max(order, 1), order)), residuals
