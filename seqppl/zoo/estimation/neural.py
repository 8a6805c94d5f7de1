"""Input checks, sizes, scales and starting weights of a neural sequence model."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from seqppl.arguments import require_choice
from seqppl.data import Sequences, as_sequences, require_variation
from seqppl.kernels.neural import BODIES, Body
from seqppl.zoo.base import Labels, Values
from seqppl.zoo.estimation.inputs import Univariate
from seqppl.zoo.estimation.tables import complete_windows

MAX_WEIGHTS = 1_000_000
# The other methods pass over all the data for each gradient, and hold many copies of the weights.
MAX_WEIGHTS_IN_FULL = 2_000
MIN_PAIRS = 20
# Whole numbers are read as symbols if they occur this many times each, on average.
_REPEATS = 10
# In the law of a sequence's first real value, the data at large counts for this many sequences.
_POOLED_OPENINGS = 10
_MIN_NOISE = 1e-3


class NeuralEstimation(Univariate):
    body: str
    width: int
    layers: int | None
    context: int | None
    emission: str | None
    states: Sequence[Any] | None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("body", self.body, BODIES)
        require_choice("emission", self.emission, (None, "categorical", "gaussian"))
        if self.formulas:
            raise ValueError("NeuralSequence takes no formulas. For covariates, use AR, Markov or HMM.")
        if self.context is not None and self.body != "transformer":
            raise ValueError(f"context is for body='transformer'. Leave it out for {self.body!r}.")
        if isinstance(self.states, int):
            raise ValueError(f"states lists the symbols, as in states=range({self.states}). For units, use width=.")
        if self.states is not None:
            if self.emission == "gaussian":
                raise ValueError("states lists symbols, and emission='gaussian' is for real values. Leave one out.")
            self.states = np.array(list(self.states), dtype=object).tolist()
        self.network()

    def network(self) -> Body:
        layers = BODIES[self.body] if self.layers is None else self.layers
        return Body(self.body, self.width, layers, Body.context if self.context is None else self.context)

    def shapes(self, symbols: int | None) -> dict[str, tuple[int, ...]]:
        inputs, outputs = (3, 2) if symbols is None else (symbols, symbols)
        return {
            "embedding": (inputs, self.width),
            "weights": (self.network().size,),
            "readout": (outputs, self.width),
            "bias": (outputs,),
        }

    @property
    def alphabet_size(self) -> int | None:
        return len(self.scales["frequency"]) if "frequency" in self.scales else None

    @property
    def _symbols(self) -> Any:
        """The alphabet, or whether the data is symbols; None leaves that to the data."""
        if self.states is not None:
            return self.states
        return None if self.emission is None else self.emission == "categorical"

    def read(self, data: Any, column: Any = None, id: Hashable = None, time: Hashable = None) -> Sequences:
        sequences = as_sequences(data, column=column, id=id, time=time, symbols=self._symbols)
        if self._symbols is not None or sequences.symbols is not None or isinstance(data, Sequences):
            return sequences
        observed = sequences.values[~np.isnan(sequences.values)]
        if (observed % 1).any() or len(observed) < _REPEATS * len(np.unique(observed)):
            return sequences
        return as_sequences(data, column=column, id=id, time=time, symbols=True)

    def _require_at_most(self, most: int, symbols: int | None, fix: str) -> None:
        count = sum(map(math.prod, self.shapes(symbols).values()))
        if count > most:
            raise ValueError(f"{self} would have {count:,} weights on this data; the limit is {most:,}{fix}")

    def measure(self, data: Sequences) -> dict[str, Any]:
        require_variation(data)
        symbols = None if data.symbols is None else len(data.symbols)
        self._require_at_most(MAX_WEIGHTS, symbols, ". Lower the width or the layers, or merge rare symbols.")
        pairs = np.flatnonzero(complete_windows(data, 1))
        if len(pairs) < MIN_PAIRS:
            raise ValueError(
                f"Too few observations: {self} needs at least {MIN_PAIRS} values that each follow an observed one, "
                f"and the data has {len(pairs)}. Give more data, or use Markov or AR."
            )
        y = self.values(data)
        observed, first = y[~np.isnan(y)], y[data.starts & ~np.isnan(y)]
        if symbols is not None:
            frequency = (np.bincount(observed.astype(int), minlength=symbols) + 1) / (len(observed) + symbols)
            openings = np.bincount(first.astype(int), minlength=symbols) + symbols * frequency
            return {"frequency": frequency, "initial": openings / openings.sum()}

        centre, unit = observed.mean(), observed.std()
        now, before, first = ((values - centre) / unit for values in (y[pairs], y[pairs - 1], first))
        persistence = np.clip(now @ before / (before @ before or 1), -1, 1)
        weight = len(first) + _POOLED_OPENINGS
        initial_mean = first.sum() / weight
        return {
            "centre": centre,
            "unit": unit,
            "persistence": persistence,
            "noise": max(np.sqrt(np.mean((now - persistence * before) ** 2)), _MIN_NOISE),
            "initial_mean": initial_mean,
            "initial_sd": np.sqrt((first @ first + _POOLED_OPENINGS) / weight - initial_mean**2),
        }

    def method_for(self, method: str | None) -> str:
        """The method to fit by: Adam, unless another is asked for and the network is small enough."""
        if method not in (None, "adam"):
            fix = f" for method={method!r}. Leave the method out, or lower the width."
            self._require_at_most(MAX_WEIGHTS_IN_FULL, self.alphabet_size, fix)
        return method or "adam"

    def labels(self, data: Sequences) -> Labels:
        return {"input": data.symbols or ("constant", "level", "change"), "output": data.symbols or ("mean", "log_sd")}

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        # With no readout, training starts from the symbols' frequencies, or from an autoregression of order 1.
        shapes, fan_in = self.shapes(self.alphabet_size), self.network().fan_in
        return {
            "embedding": rng.normal(0, 0.5, shapes["embedding"]),
            "weights": rng.normal(0, np.where(fan_in, 0.6 / np.sqrt(fan_in.clip(1)), 0)),
            "readout": np.zeros(shapes["readout"]),
            "bias": np.log(self.scales.get("frequency", np.ones(2))),
        }

    def remarks(self, data: Sequences) -> list[str]:
        found, missing = [], np.isnan(self.values(data))
        if self._symbols is None and data.symbols and not any(isinstance(s, str | bool) for s in data.symbols):
            found.append("The values were read as symbols. For real values, pass emission='gaussian'.")
        if gaps := int((missing[:-1] & ~missing[1:] & ~data.starts[1:]).sum()):
            found.append(f"The network starts afresh after each gap ({gaps:,} in all), from a value taken as given.")
        return found
