"""Emissions of symbols."""

from typing import Any

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution

from seqppl.data import Sequences, refuse_values, require_counts
from seqppl.zoo.base import Dims, Values
from seqppl.zoo.emissions.family import Family
from seqppl.zoo.emissions.weighted import Weighted
from seqppl.zoo.estimation.inputs import require_small
from seqppl.zoo.estimation.tables import normalised
from seqppl.zoo.priors.supports import flat_probabilities

_FEATURES = 8


class Categorical(Family):
    names = ("probs",)
    exact = True

    def check(self, data: Sequences) -> None:
        require_counts(data)
        if self.scales:
            unknown = data.table >= len(self.scales["frequency"])
            refuse_values(data, unknown, "Only symbols of the training data are known", "symbol", "Set it to NaN.")

    def measure(self, data: Sequences) -> dict[str, np.ndarray]:
        symbols = len(data.alphabet(data.columns[0]) or ()) or int(np.nanmax(data.values)) + 1
        require_small(self.model, symbols * self.model.states * len(data.columns), "Merge rare symbols.")
        frequency = np.bincount(data.values[~np.isnan(data.values)].astype(int), minlength=symbols)
        return {"frequency": frequency, "mean": np.zeros(data.values.shape[1:]), "sd": np.ones(())}

    def dims(self) -> Dims:
        return {"probs": (*super().dims()["probs"], f"{self.prefix}symbol")}

    def parameters(self) -> tuple[Any, ...]:
        return (self.parameter("probs", flat_probabilities(*self.shape, len(self.scales["frequency"]))),)

    def law(self, probs: Any) -> Distribution:
        return dist.Categorical(probs)

    def _counts(self, data: Weighted) -> np.ndarray:
        counts = np.zeros((*data.y.shape[1:], len(self.scales["frequency"]), self.model.states))
        time, *column = seen = np.nonzero(~np.isnan(data.y))
        np.add.at(counts, (*column, data.y[seen].astype(int)), data.weights[time])
        return np.moveaxis(counts, -1, 0)

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        return (normalised(self._counts(data), np.nan),)

    def guess(self, data: Weighted) -> Values:
        return {"probs": normalised(self._counts(data) + 1 / len(self.scales["frequency"]))}

    def features(self, data: Sequences) -> np.ndarray:
        # Symbols get scattered but repeatable coordinates: one-hot vectors would need memory for each symbol.
        points = np.random.default_rng(0).normal(size=(len(self.scales["frequency"]) + 1, _FEATURES))
        return points[np.nan_to_num(data.table, nan=-1).astype(int)].reshape(len(data.values), -1)
