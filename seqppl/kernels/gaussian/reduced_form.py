"""A structural model's reduced form: the moving average that differencing leaves of its output.

If p is the characteristic polynomial of A, then p(L) y[t] does not depend on the first state. It is p(L) applied to the
output's noise, plus the sum over j of weights[j] times the offset and noise of the move into t - j.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.kernels.gaussian import banded

# Below this, an observation sees a new direction of the state too faintly for a large variance to stand for infinity.
_MIN_PIVOT = 0.2


def _lagged_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The sum over j of left[j] right[j + lag], for each lag."""
    return np.stack([(left[: len(left) - lag] * right[lag:]).sum(0) for lag in range(len(left))])


class ReducedForm(NamedTuple):
    polynomial: np.ndarray  # (D + 1,)
    weights: np.ndarray  # (D + 1, D)

    def _sources(self, noisy: int) -> np.ndarray:
        """The autocovariances that unit noise gives: a column for each of the first states, and one for the output."""
        filters = np.column_stack([self.weights[:, :noisy], self.polynomial])
        return _lagged_products(filters, filters)

    def autocovariances(self, state_noise: Array, output_noise: Array) -> Array:
        """`state_noise` is a covariance matrix, or the variances of the first states."""
        if state_noise.ndim == 1:
            sources = self._sources(len(state_noise)).astype(state_noise.dtype)
            return (sources * jnp.append(state_noise, output_noise)).sum(1)
        pairs = _lagged_products(self.weights[:, :, None], self.weights[:, None]).astype(state_noise.dtype)
        own = self._sources(0)[:, 0].astype(state_noise.dtype)
        return ((pairs + pairs.mT) / 2 * state_noise).sum((1, 2)) + own * output_noise

    def always_accurate(self, noisy: int, length: int, dtype: Any) -> bool:
        """Whether the banded form is accurate whatever the variances of the first `noisy` states and the output."""
        return all(banded.well_conditioned(source, length, dtype) for source in self._sources(noisy).T)


def reduced_form(transition: np.ndarray, observation: np.ndarray) -> ReducedForm | None:
    """None unless every root lies on the unit circle, and as many observations as states plainly pin those down."""
    return _reduced_form(np.asarray(transition, float).tobytes(), tuple(observation.tolist()))


@lru_cache(maxsize=16)
def _reduced_form(entries: bytes, observation: tuple[float, ...]) -> ReducedForm | None:
    size = len(observation)
    transition = np.frombuffer(entries).reshape(size, size)
    # A repeated root is computed to only a few digits.
    if not np.isfinite(transition).all() or (abs(abs(np.linalg.eigvals(transition)) - 1) > 1e-3).any():
        return None
    rows = np.array([observation] * (size + 1), float)
    for t in range(size):
        rows[t + 1] = rows[t] @ transition
    if not (abs(np.linalg.qr(rows[:-1].T, mode="r").diagonal()) > _MIN_PIVOT).all():
        return None
    polynomial = np.append(1, np.linalg.solve(rows[:-1].T, -rows[-1])[::-1])
    # Differences have whole coefficients, and few that are not zero.
    whole = polynomial.round()
    if abs(polynomial - whole).max() < 64 * size * np.finfo(float).eps:
        polynomial = whole
    weights = [polynomial[: lag + 1] @ rows[lag::-1] for lag in range(size)]
    return ReducedForm(polynomial, np.array([*weights, np.zeros(size)]))
