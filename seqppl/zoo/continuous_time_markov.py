"""The Markov chain in continuous time."""

import unicodedata
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import numpyro

from seqppl.data import Sequences, require_one_column
from seqppl.data.labels import listing
from seqppl.distributions.continuous_time_chain import ContinuousTimeChain
from seqppl.zoo.base import Dims, Labels, Values
from seqppl.zoo.estimation.inputs import require_size
from seqppl.zoo.estimation.multistate import crude_rates, require_possible_path
from seqppl.zoo.multistate import MultistateModel, as_labels, in_order
from seqppl.zoo.regimes import MAX_STATES


def _require_distinct_spellings(labels: Sequence[Any]) -> None:
    """A label typed in two ways would become two states, with moves between them."""
    seen: dict[str, str] = {}
    for label in (label for label in labels if isinstance(label, str)):
        if (other := seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip(". "), label)) != label:
            raise ValueError(
                f"The states {other!r} and {label!r} look like one label typed in two ways. Spell it in one way, "
                "in the data and in exact=. If they are different states, name them all in moves= or states=."
            )


@dataclass(eq=False, repr=False)
class ContinuousTimeMarkov(MultistateModel):
    """The multi-state model of panel data: a Markov chain in continuous time, whose state is seen at each visit.

        y[t] ~ Categorical(expm(gap[t] generator(rates))[y[t-1]])

    The generator has `rates` off its diagonal, and rows that sum to zero. Each sequence's first state is taken as
    given. An entry into an `exact` state counts as the density of reaching any other state and leaving it just then.
    Each rate has an exponential prior, with a mean of one move in the median gap.

    Args:
        states: their labels, if those should be other than the sorted ones of `moves`, or of the data.

    `MultistateModel` describes `moves`, `exact` and `rates`, and `ContinuousTimeModel` describes `time_unit`.

    Example:
        >>> import pandas as pd
        >>> import seqppl
        >>> from seqppl import zoo
        >>> visits = pd.DataFrame({"id": [1, 1, 2, 2], "years": [0, 2.5, 0, 1.5], "state": [1, 1, 1, 2]})
        >>> model = zoo.ContinuousTimeMarkov(moves=[(1, 2)], exact=[2])
        >>> fit = seqppl.fit(model, visits, id="id", time="years", method="mle", progress=False)
        >>> fit.params["rates"].round(2).tolist()
        [[0.0, 0.25], [0.0, 0.0]]
    """

    states: Sequence[Any] | None = None
    search_width: ClassVar[int] = 2

    def generate(self, y: Any) -> Any:
        law = ContinuousTimeChain(
            self.sample_rates(), self.call_inputs["times"], exact=np.flatnonzero(self.is_exact).tolist()
        )
        return numpyro.sample("y", law, obs=y)

    def __post_init__(self) -> None:
        self._read_moves()
        super().__post_init__()
        if isinstance(self.states, int):
            raise ValueError(f"states lists the labels, as in states=range({self.states}). Usually, leave it out.")
        if self.states is not None:
            if not isinstance(self.states, str) and any(isinstance(one, tuple | list) for one in self.states):
                raise ValueError("states lists the labels. Pass the pairs of states as moves=.")
            self.states = as_labels("states", self.states)
        self._require_moves_fit()

    @property
    def state_labels(self) -> list[Any] | None:
        return (self.named_in_moves or None) if self.states is None else list(self.states)

    def label_states(self, data: Sequences) -> None:
        if self.state_labels is None:
            self.states = list(data.symbols or ())
            _require_distinct_spellings(self.states)
        require_size("The number of states", len(self.state_labels or ()), 2, MAX_STATES)

    def read(self, data: Any, column: Any = None, id: Hashable = None, time: Hashable = None) -> Sequences:
        roles = {"column": column, "id": id, "time": time}
        sequences = self._read(data, self.state_labels or True, **roles)
        # An exact state may be one that nobody reached.
        if self.state_labels is None and not set(self.exact) <= set(sequences.symbols or ()):
            return self._read(data, in_order([*(sequences.symbols or ()), *self.exact]), **roles)
        return sequences

    def values(self, data: Sequences) -> np.ndarray:
        return data.table[:, 0]

    def _codes(self, data: Sequences) -> np.ndarray:
        return np.nan_to_num(self.values(data), nan=-1).astype(int)

    def check(self, data: Sequences) -> None:
        require_one_column(data, type(self).__name__)
        if list(data.symbols or ()) != self.state_labels:
            labels = listing(self.state_labels or ())
            raise ValueError(f"The data was read without the states {labels} as its symbols. Pass the table itself.")
        require_possible_path(self, self._codes(data), data)

    def measure(self, data: Sequences) -> dict[str, Any]:
        return {"gap": np.median(self.gaps(data))}

    def parameter_dims(self) -> Dims:
        return self.rate_dims()

    def labels(self, data: Sequences) -> Labels:
        return dict.fromkeys(("state", "next_state"), self.state_labels or ())

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        return {"rates": crude_rates(self, self._codes(data), data) * rng.lognormal(0, 0.3, self.possible.shape)}
