"""A noisy reading of the state itself."""

from typing import Any

import numpy as np

from seqppl.data import Sequences
from seqppl.zoo.base import Values
from seqppl.zoo.emissions.categorical import Categorical
from seqppl.zoo.emissions.weighted import Weighted
from seqppl.zoo.estimation.tables import normalised
from seqppl.zoo.priors.supports import SparseDirichlet

# Before the data, a reading is right so many times as often as it is wrong.
_ODDS = 4


class Misclassification(Categorical):
    """The symbols are the states' own labels. A prior that favours the right reading says which state is which."""

    @property
    def _prior_counts(self) -> np.ndarray:
        wrong = self.model.misreadings
        return wrong + np.diag(np.maximum(_ODDS * wrong.sum(1), 1))

    def measure(self, data: Sequences) -> dict[str, np.ndarray]:
        return super().measure(data) | {"misclassification": np.ones(())}

    def parameters(self) -> tuple[Any, ...]:
        counts = self._prior_counts
        return (self.parameter("probs", SparseDirichlet(np.maximum(counts, 1.0), counts > 0)),)

    def guess(self, data: Weighted) -> Values:
        return {"probs": normalised(self._prior_counts)}
