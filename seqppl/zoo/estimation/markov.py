"""Input checks, counts and the M-step of the Markov chain."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

import numpy as np

from seqppl.arguments import require_whole
from seqppl.data import Sequences, as_sequences, require_variation
from seqppl.zoo.base import Labels, Values
from seqppl.zoo.estimation.inputs import Univariate, require_small
from seqppl.zoo.estimation.tables import complete_windows, lag_table, normalised
from seqppl.zoo.priors.dirichlet import concentration_of, draw_rows

# Parameters of a chain that is fitted from its counts.
_MAX_COUNTED = 1_000_000


def _estimates(first: np.ndarray, moves: np.ndarray) -> Values:
    """Relative frequencies. A history that is never left gets a uniform row, as in PageRank."""
    return {"initial": normalised(first), "transition": normalised(moves, 1 / moves.shape[1])}


class MarkovEstimation(Univariate):
    order: int
    states: Sequence[Any] | None
    search_width: ClassVar[int] = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("order", self.order, minimum=0)
        if isinstance(self.states, int):
            raise ValueError(f"states lists the symbols, as in states=range({self.states}). Usually, leave it out.")
        if self.states is not None:
            self.states = np.array(list(self.states), dtype=object).tolist()

    def read(self, data: Any, column: Any = None, id: Hashable = None, time: Hashable = None) -> Sequences:
        symbols = True if self.states is None else self.states
        return as_sequences(data, column=column, id=id, time=time, symbols=symbols, covariates=self.covariates)

    def measure(self, data: Sequences) -> dict[str, Any]:
        symbols = len(data.symbols or ())
        require_variation(data)
        size, fix = symbols ** (min(self.order, 100) + 1), "Lower the order, or merge rare symbols."
        require_small(self, size, fix, _MAX_COUNTED)
        if not self._counts_suffice(data):
            require_small(self, size, f"That is for data with gaps, formulas or fixed values. {fix}")
        if max(data.lengths) <= self.order:
            raise ValueError(
                f"Too few observations for the order: {self} needs a sequence of more than {self.order} symbols, "
                f"and the longest has {max(data.lengths)}. Give more data, or lower the order."
            )
        y = self.values(data)
        return {"frequency": np.bincount(y[~np.isnan(y)].astype(int), minlength=symbols)}

    def _counts_suffice(self, data: Sequences) -> bool:
        """Whether the likelihood is a product of the parameters, each to the power of its count."""
        if self.formulas or self.held:
            return False
        seen, last = ~np.isnan(self.values(data)), np.roll(data.starts, -1)
        lengths = np.add.reduceat(seen.astype(int), np.flatnonzero(data.starts))
        broken = (~seen & ~last & np.roll(seen, -1)).any()
        return not (self.order and broken) and bool(((lengths == 0) | (lengths >= self.order)).all())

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

    def labels(self, data: Sequences) -> Labels:
        symbols = list(data.symbols or ())
        windows = [" ".join(map(str, window)) or "any" for window in itertools.product(symbols, repeat=self.order)]
        return {"history": symbols if self.order == 1 else windows, "symbol": symbols, "state": symbols}

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        return _estimates(*((counts + 1) * rng.lognormal(0, 0.3, counts.shape) for counts in self.counts(data)))

    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        if self.formulas:
            return {}
        first, moves, _ = expectations
        if not self.order:
            return {"transition": normalised(first + moves.sum(0))[None]}
        return _estimates(first, moves)

    def _counts_and_priors(self, data: Sequences) -> dict[str, tuple[np.ndarray, Any]]:
        first, moves = self.counts(data)
        counts = {"transition": moves} | ({"initial": first} if self.order else {})
        return {name: (table, concentration_of(self.priors.get(name))) for name, table in counts.items()}

    def solve(self, method: str, data: Sequences) -> Values | None:
        if method not in ("mle", "map") or not self._counts_suffice(data):
            return None
        if method == "mle":
            return _estimates(*self.counts(data))
        tables = self._counts_and_priors(data)
        # Below a concentration of 1 the density has no maximum.
        if any(prior is None or (counts + prior < 1).any() for counts, prior in tables.values()):
            return None
        return {name: normalised(counts + prior - 1, 1 / counts.shape[-1]) for name, (counts, prior) in tables.items()}

    def draw_posterior(
        self, data: Sequences, rng: np.random.Generator, shape: tuple[int, ...]
    ) -> tuple[Values, np.ndarray] | None:
        tables = self._counts_and_priors(data) if self._counts_suffice(data) else {}
        if not tables or any(prior is None for _, prior in tables.values()):
            return None
        drawn = {name: draw_rows(prior, counts, rng, shape) for name, (counts, prior) in tables.items()}
        return {name: rows for name, (rows, _) in drawn.items()}, np.sum([term for _, term in drawn.values()], 0)

    def remarks(self, data: Sequences) -> list[str]:
        unused = np.flatnonzero(self.counts(data)[1].sum(1) == 0)
        if not len(unused):
            return []
        names = self.labels(data)["history"]
        shown = ", ".join(repr(names[row]) for row in unused[:5].tolist()) + (
            f" and {len(unused) - 5} more" * (len(unused) > 5)
        )
        return [f"Never left in the data: {shown}. Nothing was learned about the moves from there."]
