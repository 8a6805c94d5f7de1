"""The Markov chain over symbols."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import numpyro

from seqppl.arguments import require_whole
from seqppl.data import Sequences, require_one_column, require_variation
from seqppl.distributions import MarkovChain
from seqppl.zoo.base import Dims, Model, Values, require_small
from seqppl.zoo.formulas.effects import lift
from seqppl.zoo.priors.scaling import complete_windows, lag_table
from seqppl.zoo.priors.supports import flat_probabilities
from seqppl.zoo.regimes import normalised


def _uniform(rows: np.ndarray) -> np.ndarray:
    """What stands in for the moves from a state that is never left, as in PageRank."""
    return np.full(rows.shape, 1 / rows.shape[1])


@dataclass(eq=False, repr=False)
class Markov(Model):
    """y[t] ~ transition[the last `order` symbols].

    Args:
        order: how many past symbols matter.
        states: the alphabet, if it should be other than the sorted symbols of the data.
    """

    order: int = 1
    states: Sequence[Any] | None = None
    search_width: ClassVar[int] = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("order", self.order, minimum=0)
        if isinstance(self.states, int):
            raise ValueError(f"states lists the symbols, as in states=range({self.states}). Usually, leave it out.")
        if self.states is not None:
            self.states = np.array(list(self.states), dtype=object).tolist()

    def generate(self, y: Any) -> Any:
        symbols = len(self.scales["frequency"])
        histories = symbols**self.order
        transition = self.parameter("transition", flat_probabilities(histories, symbols))
        if self.order:
            initial = self.parameter("initial", flat_probabilities(histories))
        else:
            # Independent symbols are a first-order chain whose rows are all the same.
            initial, transition = (
                lift(lambda row: row[0], transition),
                lift(lambda row: row.repeat(symbols, 0), transition),
            )
        return numpyro.sample("y", MarkovChain(initial, transition, length=len(y), order=max(self.order, 1)), obs=y)

    @property
    def symbols(self) -> Any:
        return True if self.states is None else self.states

    def values(self, data: Sequences) -> np.ndarray:
        return data.table[:, 0]

    def check(self, data: Sequences) -> None:
        require_one_column(data, "Markov")

    def measure(self, data: Sequences) -> dict[str, Any]:
        symbols = len(data.symbols or ())
        require_variation(data)
        require_small(self, symbols ** (min(self.order, 100) + 1), "Lower the order, or merge rare symbols.")
        if max(data.lengths) <= self.order:
            raise ValueError(
                f"Too few observations for the order: {self} needs a sequence of more than {self.order} symbols, "
                f"and the longest has {max(data.lengths)}. Give more data, or lower the order."
            )
        y = self.values(data)
        return {"frequency": np.bincount(y[~np.isnan(y)].astype(int), minlength=symbols)}

    def parameter_dims(self) -> Dims:
        return {"transition": ("history", "symbol"), "initial": ("history",)}

    def labels(self, data: Sequences) -> dict[str, Sequence[Any]]:
        symbols = list(data.symbols or ())
        windows = [" ".join(map(str, window)) or "any" for window in itertools.product(symbols, repeat=self.order)]
        return {"history": symbols if self.order == 1 else windows, "symbol": symbols, "state": symbols}

    def counts(self, data: Sequences) -> tuple[np.ndarray, np.ndarray]:
        """How often each history opens a sequence, and how often each symbol follows it."""
        symbols, y = len(data.symbols or ()), self.values(data)
        places = symbols ** np.arange(self.order)
        rows = complete_windows(data, self.order)
        moves = (lag_table(y, data, self.order)[rows] @ places * symbols + y[rows]).astype(int)
        opening = np.flatnonzero(data.starts)[np.array(data.lengths) >= self.order]
        first = y[opening[:, None] + np.arange(self.order)] @ places[::-1]
        return (
            np.bincount(first[~np.isnan(first)].astype(int), minlength=symbols**self.order),
            np.bincount(moves, minlength=symbols ** (self.order + 1)).reshape(-1, symbols),
        )

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        initial, transition = (
            normalised((counts + 1) * rng.lognormal(0, 0.3, counts.shape)) for counts in self.counts(data)
        )
        return {"initial": initial, "transition": transition}

    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        if self.formulas:
            return {}
        first, moves, _ = expectations
        if not self.order:
            return {"transition": normalised(first + moves.sum(0))[None]}
        return {"initial": normalised(first), "transition": normalised(moves, _uniform(moves))}

    def solve(self, method: str, data: Sequences) -> Values | None:
        if method != "mle" or self.formulas or not data.complete or min(data.lengths) < self.order:
            return None
        initial, transition = self.counts(data)
        return {"initial": normalised(initial), "transition": normalised(transition, _uniform(transition))}

    def remarks(self, data: Sequences) -> list[str]:
        unused = np.flatnonzero(self.counts(data)[1].sum(1) == 0)
        if not len(unused):
            return []
        names = self.labels(data)["history"]
        shown = ", ".join(repr(names[row]) for row in unused[:5].tolist()) + (
            f" and {len(unused) - 5} more" * (len(unused) > 5)
        )
        return [f"Never left in the data: {shown}. Nothing was learned about the moves from there."]
