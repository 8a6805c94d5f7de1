"""The loop that every expectation-maximisation algorithm shares."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from . import _checks


class HasLikelihood(Protocol):
    @property
    def log_likelihood(self) -> float: ...


Model = TypeVar("Model")
Posterior = TypeVar("Posterior", bound=HasLikelihood)


@dataclass(frozen=True)
class EMResult(Generic[Model]):
    """What `baum_welch` and `lds_em` return.

    Example:
        >>> from seqppl.reference import HiddenMarkovModel, PoissonEmission, baum_welch
        >>> start = HiddenMarkovModel([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], PoissonEmission([2, 10]))
        >>> result = baum_welch(start, [1, 0, 2, 1, 21, 19, 20, 20])
        >>> result.converged, bool(result.log_likelihood > result.trace[0])
        (True, True)
    """

    model: Model
    trace: np.ndarray  # entry i is the log-likelihood after i updates; the last is that of `model`
    converged: bool

    @property
    def log_likelihood(self) -> float:
        return float(self.trace[-1])


def expectation_maximisation(
    model: Model,
    e_step: Callable[[Model], Posterior],
    m_step: Callable[[Model, Posterior], Model],
    iterations: int,
    tolerance: float,
) -> EMResult[Model]:
    """Alternate two steps, which together never lower the likelihood.

        E:  q(z)  = p(z | y, theta)
        M:  theta = argmax E_q[log p(z, y | theta)]

    Stops once the log-likelihood changes by less than `tolerance`. The change is a log ratio, so it does not
    depend on the units of y. A real fall means that rounding has taken over, and raises ValueError.
    """
    _checks.require_at_least("iterations", iterations, 0)
    posterior = e_step(model)
    trace = [posterior.log_likelihood]
    for update in range(1, iterations + 1):
        model = m_step(model, posterior)
        posterior = e_step(model)
        trace.append(posterior.log_likelihood)
        if trace[-2] - trace[-1] > _checks.ROUNDING * (1 + abs(trace[-2])):
            raise ValueError(
                f"the log-likelihood fell from {trace[-2]:.8g} to {trace[-1]:.8g} at update {update}: "
                "the model is numerically degenerate, usually because a variance is heading to zero"
            )
        if abs(trace[-1] - trace[-2]) < tolerance:
            return EMResult(model, np.array(trace), converged=True)
    return EMResult(model, np.array(trace), converged=False)
