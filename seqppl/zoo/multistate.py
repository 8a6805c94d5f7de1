"""The states and moves of a chain in continuous time, and the prior and formulas of its rates."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from seqppl.arguments import require_choice
from seqppl.data import Sequences
from seqppl.data.labels import listing
from seqppl.distributions import TimeVarying
from seqppl.distributions.base import constant
from seqppl.zoo.base import Dims
from seqppl.zoo.continuous_time import ContinuousTimeModel
from seqppl.zoo.formulas.effects import Link, mean_offset, with_effects
from seqppl.zoo.priors.supports import ZeroElsewhere

# A matrix is held for every row, and a few more for its gradient.
_MAX_CELLS = 100_000_000


def as_labels(argument: str, labels: Any) -> list[Any]:
    labels = list(labels) if np.iterable(labels) and not isinstance(labels, str) else [labels]
    labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
    if not all(isinstance(label, str | int | float) for label in labels):
        raise ValueError(f"{argument} names states by their labels, which are numbers or text; got {labels!r}.")
    return labels


def as_pairs(argument: str, pairs: Any) -> list[tuple[Any, Any]]:
    found = [tuple(as_labels(argument, pair)) for pair in (pairs if np.iterable(pairs) else [pairs])]
    if not found or any(len(pair) != 2 or pair[0] == pair[1] for pair in found):
        raise ValueError(f"{argument} lists pairs of different states, as in [(1, 2), (2, 1), (2, 3)]; got {pairs!r}.")
    return list(dict.fromkeys(found))


def in_order(labels: Any) -> list[Any]:
    """The distinct labels, sorted as the symbols of data are: numbers, and then text."""
    return sorted(set(labels), key=lambda label: (isinstance(label, str), label))


def _scaled(rates: Any, by: Any) -> Any:
    return rates * jnp.exp(by)


@dataclass(eq=False, repr=False)
class MultistateModel(ContinuousTimeModel):
    """A model that a Markov chain in continuous time drives.

    Args:
        moves: the pairs of states, by their labels, between which the chain can move directly; or "all",
            "left_to_right" or "banded". A state with no move out of it is absorbing.
        exact: the absorbing states whose entry is timed exactly, as a death is.
        rates: a formula for the logarithm of every rate, or a dict that gives one for each of some moves. A covariate
            holds its value from its row until the next.

    Example:
        >>> from seqppl import zoo
        >>> zoo.ContinuousTimeMarkov(moves=[(1, 2), (2, 1), (2, 3)]).possible.astype(int).tolist()
        [[0, 1, 0], [1, 0, 1], [0, 0, 0]]
    """

    _: KW_ONLY
    moves: Any = "all"
    exact: Sequence[Any] = ()
    rates: str | Mapping[tuple[Any, Any], str] | None = None

    def _read_moves(self) -> None:
        """Put the arguments in the form in which they are saved. The formula for one move is that of `rates_1_2`."""
        if isinstance(self.moves, str):
            require_choice("moves", self.moves, ("all", "left_to_right", "banded"))
        else:
            self.moves = as_pairs("moves", self.moves)
        self.exact = tuple(as_labels("exact", () if self.exact is None else self.exact))
        if isinstance(self.rates, Mapping):
            own = zip(as_pairs("rates", list(self.rates)), self.rates.values(), strict=True)
            self.formulas = {**self.formulas, **{f"rates_{left}_{entered}": text for (left, entered), text in own}}
            self.rates = None
        elif self.rates is not None:
            self.formulas = {**self.formulas, "rates": self.rates}

    @property
    def state_labels(self) -> list[Any] | None:
        """None until the data says what they are."""
        raise NotImplementedError

    @property
    def named_in_moves(self) -> list[Any]:
        return [] if isinstance(self.moves, str) else in_order(label for pair in self.moves for label in pair)

    def _require_moves_fit(self) -> None:
        if (labels := self.state_labels) is None:
            return
        if unknown := [label for label in (*self.named_in_moves, *self.exact) if label not in labels]:
            raise ValueError(f"moves= or exact= names {unknown[0]!r}, but the states are {listing(labels)}.")
        if left := [pair for pair in ([] if isinstance(self.moves, str) else self.moves) if pair[0] in self.exact]:
            raise ValueError(
                f"The exact state {left[0][0]!r} has the move {left[0]} out of it, but only the entry into an "
                "absorbing state can be timed exactly. Drop that move, or leave the state out of exact=."
            )
        if not self.possible.any():
            raise ValueError(f"The chain has no move among the states {listing(labels)}. Give it two that connect.")
        if unknown := [name for name in self.formulas if name.startswith("rates_") and name not in self._by_move]:
            raise ValueError(f"There is a formula for {unknown[0]}, but no such move. Add it to moves=, or drop it.")

    def pairs_as_mask(self, pairs: Any) -> np.ndarray:
        place = {label: k for k, label in enumerate(self.state_labels or ())}
        mask = np.zeros((len(place),) * 2, bool)
        mask[tuple(zip(*((place[left], place[entered]) for left, entered in pairs), strict=True))] = True
        return mask

    @property
    def is_exact(self) -> np.ndarray:
        return np.array([label in self.exact for label in self.state_labels or ()])

    @property
    def possible(self) -> np.ndarray:
        """[from, to]: the moves that have a rate."""
        if not isinstance(self.moves, str):
            return self.pairs_as_mask(self.moves)
        step = np.arange(len(self.is_exact)) - np.arange(len(self.is_exact))[:, None]
        between = {"all": step != 0, "left_to_right": step == 1, "banded": abs(step) == 1}[self.moves]
        return between & ~self.is_exact[:, None]

    @property
    def _by_move(self) -> dict[str, tuple[int, int]]:
        labels = self.state_labels or []
        return {f"rates_{labels[i]}_{labels[j]}": (i, j) for i, j in np.argwhere(self.possible).tolist()}

    @property
    def rate_formulas(self) -> dict[str, tuple[int, int] | None]:
        """For each formula on the rates, the move that it is for; None if it is for all."""
        return {name: move for name, move in ({"rates": None} | self._by_move).items() if name in self.formulas}

    def acts_between_rows(self, name: str) -> bool:
        return name == "rates" or name.startswith("rates_")

    @property
    def offset_factor(self) -> Any:
        """[from, to], or one number: by how much the formulas' offsets multiply each rate, at their means."""
        total = mean_offset(self, "rates")
        for name, move in self.rate_formulas.items():
            if move is not None:
                total = total + jnp.zeros(self.possible.shape).at[move].set(mean_offset(self, name))
        return jnp.exp(total)

    def sample_rates(self) -> Any:
        """Each rate is exponential, with a mean of one move in the median gap between observations."""
        prior = ZeroElsewhere(dist.Exponential(self.scales["gap"] * self.offset_factor), self.possible)
        link = Link(_scaled, information=0.1)
        rates = self.parameter("rates", prior, link=link._replace(free=self.possible))
        for name, move in self.rate_formulas.items():
            if move is not None:
                ratio, own = with_effects(self, name, jnp.ones(()), link).value, np.zeros_like(self.possible)
                own[move] = True
                rates = TimeVarying(constant(rates) * jnp.where(own, ratio[:, None, None], 1))
        return rates

    def rate_dims(self) -> Dims:
        return {"rates": ("state", "next_state")} | {name: () for name, move in self.rate_formulas.items() if move}

    def label_states(self, data: Sequences) -> None:
        """Take the states' labels from the data, if nothing else gave them."""
        raise NotImplementedError

    def _as_matrix(self, rates: Any) -> np.ndarray:
        """Fixed rates may come as a generator, or as one number for each move."""
        rates, possible, labels = np.asarray(rates, float), self.possible, self.state_labels or []
        if rates.shape == (possible.sum(),):
            pairs = np.argwhere(possible) if isinstance(self.moves, str) else [map(labels.index, m) for m in self.moves]
            matrix = np.zeros(possible.shape)
            matrix[tuple(zip(*pairs, strict=True))] = rates
            return matrix
        if rates.shape not in ((), possible.shape):
            raise ValueError(
                f"The fixed rates must be a matrix of shape {possible.shape}, or one number for each of the "
                f"{possible.sum()} moves; got shape {rates.shape}."
            )
        for i, j in np.argwhere(~possible & ~np.eye(len(labels), dtype=bool) & (np.abs(rates) > 0) & (rates.ndim > 0)):
            raise ValueError(f"The fixed rate from {labels[i]!r} to {labels[j]!r} must be 0: moves= forbids that move.")
        return np.where(possible, rates, 0)

    def prepared(self, data: Any, fixed: Mapping[str, Any] | None = None) -> Self:
        model = self.holding(fixed)
        data = model.read(data)
        model.label_states(data)
        model._require_moves_fit()
        if (cells := len(data.values) * model.possible.size) > _MAX_CELLS:
            raise ValueError(
                f"{len(model.possible)} states at {len(data.values):,} rows need {cells:,} transition probabilities; "
                f"the limit is {_MAX_CELLS:,}. Merge states, or use a part of the data."
            )
        held = {name: model._as_matrix(value) if name == "rates" else value for name, value in model.held.items()}
        return super(MultistateModel, model).prepared(data, held)

    def remarks(self, data: Sequences) -> list[str]:
        return [f"Rates are per {self.unit_name(data)}.", *super().remarks(data)]
