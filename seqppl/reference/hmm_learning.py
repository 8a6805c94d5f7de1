"""Maximum likelihood for a hidden Markov model."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from . import _checks
from .em import EMResult, expectation_maximisation
from .emissions import Emission
from .hmm import StatePosterior, forward_backward


class HiddenMarkovModel(NamedTuple):
    """The parameters of a hidden Markov model, as `baum_welch` takes and returns them.

    Example:
        >>> from seqppl.reference import HiddenMarkovModel, PoissonEmission
        >>> start = HiddenMarkovModel([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], PoissonEmission([2, 10]))
        >>> start.emission.rate.tolist()
        [2.0, 10.0]
    """

    initial: np.ndarray  # (K,)
    transition: np.ndarray  # (K, K)
    emission: Emission


def baum_welch(
    start: HiddenMarkovModel, y: ArrayLike, *, iterations: int = 500, tolerance: float = 1e-8
) -> EMResult[HiddenMarkovModel]:
    """The Baum-Welch algorithm: EM from `start` to a local maximum of the likelihood of one sequence y of shape (T,).

    With gamma[t, i] = p(z[t] = i | y) and xi[t, i, j] = p(z[t] = i, z[t+1] = j | y):

        pi[i]   = gamma[0, i]
        A[i, j] = sum_t xi[t, i, j] / sum_t,k xi[t, i, k]

    and the emission is refitted with weights gamma. There is no prior and no floor: zeros stay zero, a state
    that is never visited keeps its parameters, and a variance that collapses raises ValueError.

    Example:
        >>> from seqppl.reference import HiddenMarkovModel, PoissonEmission, baum_welch
        >>> start = HiddenMarkovModel([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], PoissonEmission([2, 10]))
        >>> baum_welch(start, [1, 0, 2, 1, 21, 19, 20, 20]).model.emission.rate.round(1).tolist()
        [1.0, 20.0]
    """
    values = _checks.observations(y, ndim=1)
    _checks.require_some_data(values)
    seen = ~np.isnan(values)

    def e_step(model: HiddenMarkovModel) -> StatePosterior:
        return forward_backward(model.initial, model.transition, model.emission.log_prob(values))

    def m_step(model: HiddenMarkovModel, posterior: StatePosterior) -> HiddenMarkovModel:
        transition = np.array(model.transition, dtype=float)
        for state, expected_moves in enumerate(posterior.pairs.sum(axis=0)):
            if expected_moves.any():
                transition[state] = expected_moves / expected_moves.sum()
        emission = model.emission.refit(values[seen], posterior.smoothed[seen])
        return HiddenMarkovModel(posterior.smoothed[0], transition, emission)

    return expectation_maximisation(start, e_step, m_step, iterations, tolerance)
