"""What the states of a hidden Markov model emit, each family with its weighted maximum-likelihood update."""

from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import scipy  # Its submodules load on first use, and stats is slow to.

from . import _checks


class Emission(Protocol):
    """What `baum_welch` needs of an emission family.

    Example:
        >>> import numpy as np
        >>> from seqppl.reference import PoissonEmission
        >>> emission = PoissonEmission([1, 5])
        >>> emission.log_prob(np.array([0.0, 3.0, 7.0])).shape  # time, state
        (3, 2)
    """

    def log_prob(self, y: np.ndarray) -> np.ndarray:
        """log p(y[t] | z[t] = k) as a (T, K) array, with a row of NaN where y[t] is missing."""

    def refit(self, y: np.ndarray, weights: np.ndarray) -> Self:
        """Maximise sum_t,k w[t, k] log p(y[t] | z[t] = k), for y without gaps.

        The sum says nothing about a state that has no weight, so such a state keeps its parameters.
        """


@dataclass
class GaussianEmission:
    """y[t] | z[t] = k  ~  Normal(mean[k], sd[k]^2)

    Example:
        >>> import numpy as np
        >>> from seqppl.reference import GaussianEmission
        >>> weights = np.array([[1.0, 0], [1, 0], [0, 1], [0, 1]])  # time, state
        >>> GaussianEmission([0, 1], [1, 1]).refit(np.array([1.0, 3, 10, 14]), weights).mean.tolist()
        [2.0, 12.0]
    """

    mean: np.ndarray
    sd: np.ndarray

    def __post_init__(self) -> None:
        self.mean = _checks.finite("mean", self.mean, (np.size(self.mean),))
        self.sd = _checks.finite("sd", self.sd, self.mean.shape)
        if (self.sd <= 0).any():
            raise ValueError("sd must be positive")

    def log_prob(self, y: np.ndarray) -> np.ndarray:
        return scipy.stats.norm.logpdf(y[:, None], self.mean, self.sd)

    def refit(self, y: np.ndarray, weights: np.ndarray) -> Self:
        """Weighted moments, the second about the new mean: E[y^2] - E[y]^2 cancels when y is far from zero.

        mean[k] = sum_t w[t, k] y[t] / sum_t w[t, k]
        sd[k]^2 = sum_t w[t, k] (y[t] - mean[k])^2 / sum_t w[t, k]
        """
        mean, sd = self.mean.copy(), self.sd.copy()
        for state, shares in _visited_states(weights):
            mean[state] = shares @ y
            sd[state] = np.sqrt(shares @ (y - mean[state]) ** 2)
            # Rounding in the mean can hold sd just above zero, so look at the values as well.
            if sd[state] == 0 or np.ptp(y[shares > 0]) == 0:
                raise ValueError(
                    f"the variance of state {state} collapsed onto the single value {mean[state]:g}, where "
                    "the likelihood has no maximum; try fewer states or another starting point"
                )
        return type(self)(mean, sd)


@dataclass
class PoissonEmission:
    """y[t] | z[t] = k  ~  Poisson(rate[k])

    Example:
        >>> import numpy as np
        >>> from seqppl.reference import PoissonEmission
        >>> weights = np.array([[1.0, 0], [1, 0], [0, 1], [0, 1]])  # time, state
        >>> PoissonEmission([1, 5]).refit(np.array([0.0, 1, 6, 8]), weights).rate.tolist()
        [0.5, 7.0]
    """

    rate: np.ndarray

    def __post_init__(self) -> None:
        self.rate = _checks.finite("rate", self.rate, (np.size(self.rate),))
        if (self.rate < 0).any():
            raise ValueError("rate must not be negative")

    def log_prob(self, y: np.ndarray) -> np.ndarray:
        _checks.require_whole_numbers(y, "a count")
        return scipy.stats.poisson.logpmf(y[:, None], self.rate)

    def refit(self, y: np.ndarray, weights: np.ndarray) -> Self:
        """rate[k] = sum_t w[t, k] y[t] / sum_t w[t, k]"""
        rate = self.rate.copy()
        for state, shares in _visited_states(weights):
            rate[state] = shares @ y
        return type(self)(rate)


@dataclass
class CategoricalEmission:
    """p(y[t] = s | z[t] = k) = probs[k, s], for symbols s = 0, 1, ...

    Example:
        >>> import numpy as np
        >>> from seqppl.reference import CategoricalEmission
        >>> np.exp(CategoricalEmission([[0.9, 0.1], [0.2, 0.8]]).log_prob(np.array([1.0]))).round(2).tolist()
        [[0.1, 0.8]]
    """

    probs: np.ndarray

    def __post_init__(self) -> None:
        self.probs = _checks.probabilities("probs", self.probs, np.atleast_2d(self.probs).shape[:2])

    def log_prob(self, y: np.ndarray) -> np.ndarray:
        states, symbols = self.probs.shape
        _checks.require_whole_numbers(y, f"a symbol from 0 to {symbols - 1}", below=symbols)
        seen = ~np.isnan(y)
        log_prob = np.full((len(y), states), np.nan)
        with np.errstate(divide="ignore"):
            log_prob[seen] = np.log(self.probs.T[y[seen].astype(int)])
        return log_prob

    def refit(self, y: np.ndarray, weights: np.ndarray) -> Self:
        """probs[k, s] = sum_{t: y[t] = s} w[t, k] / sum_t w[t, k]"""
        probs = self.probs.copy()
        for state, shares in _visited_states(weights):
            probs[state] = np.bincount(y.astype(int), weights=shares, minlength=probs.shape[1])
        return type(self)(probs)


def _visited_states(weights: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each state that has any weight, with its weights scaled to sum to one over time."""
    return [(state, column / column.sum()) for state, column in enumerate(weights.T) if column.any()]
