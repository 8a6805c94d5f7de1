"""The hidden chain that regime-switching models share: its structure, its priors and guesses at its path."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, cast

import jax.numpy as jnp
import numpy as np
import numpyro
from scipy.sparse.csgraph import connected_components
from scipy.special import xlogy

from seqppl.arguments import require_choice, require_whole
from seqppl.data import Sequences
from seqppl.data.labels import positions
from seqppl.distributions import TimeVarying, stationary
from seqppl.zoo.base import Dims, Model, Values
from seqppl.zoo.estimation import clusters
from seqppl.zoo.formulas.effects import link_for
from seqppl.zoo.priors.scaling import filled
from seqppl.zoo.priors.supports import SparseDirichlet, flat_probabilities

MAX_STATES = 100


def normalised(counts: np.ndarray, otherwise: np.ndarray | None = None) -> np.ndarray:
    """Rows that sum to one. A row without counts keeps its value in `otherwise`."""
    totals = counts.sum(-1, keepdims=True)
    rows = counts / np.where(totals > 0, totals, 1)
    return rows if otherwise is None else np.where(totals > 0, rows, otherwise)


@dataclass(eq=False, repr=False)
class RegimeModel(Model):
    """A model driven by a hidden Markov chain.

    Args:
        states: the number of hidden states.
        initial: "stationary", "free" (estimated) or "first" (state 0). By default it is stationary, or
            for a chain that never returns to some state, first if left to right and otherwise free.
        transition: a formula for the log-odds of each move against staying.
        moves: "all", "left_to_right" (stay or advance by one), "banded" (stay or step to a neighbour), or a
            matrix that is true where a move is allowed.
        stickiness: prior counts added to staying in each state.
    """

    states: int
    _: KW_ONLY
    transition: str | None = None
    moves: Any = "all"
    stickiness: float = 0.0
    # Each model declares this itself, to give it its own place among the arguments.
    initial = cast(str | None, None)
    search_width: ClassVar[int] = 20
    # Prior counts of every allowed move.
    move_counts: ClassVar[float] = 1.0

    def __post_init__(self) -> None:
        if self.transition is not None:
            self.formulas = {**self.formulas, "transition": self.transition}
        super().__post_init__()
        require_whole("states", self.states, minimum=1)
        if self.states > MAX_STATES:
            raise ValueError(f"states is {self.states:,}, and the limit is {MAX_STATES}.")
        require_choice("initial", self.initial, (None, "stationary", "free", "first"))
        if not self.stickiness >= 0:
            raise ValueError(f"stickiness is a number of prior counts, at least 0; got {self.stickiness!r}.")
        if isinstance(self.moves, str):
            require_choice("moves", self.moves, ("all", "left_to_right", "banded"))
        else:
            mask = np.asarray(self.moves)
            if mask.shape != (self.states,) * 2 or not np.isin(mask, (0, 1)).all() or not mask.any(1).all():
                raise ValueError(
                    f"moves must be a {self.states} by {self.states} matrix of true and false, with an allowed "
                    f"move in every row; got {mask.tolist()}."
                )
            self.moves = mask.astype(bool).tolist()
        if self.start_rule == "stationary" and not self._recurrent:
            raise ValueError(
                "These moves leave some state for good, so the chain is not stationary. Use initial='free'."
            )

    @property
    def allowed(self) -> np.ndarray:
        if not isinstance(self.moves, str):
            return np.array(self.moves)
        step = np.arange(self.states) - np.arange(self.states)[:, None]
        return {"all": step == step, "left_to_right": (step == 0) | (step == 1), "banded": abs(step) <= 1}[self.moves]

    @property
    def _recurrent(self) -> bool:
        return connected_components(self.allowed, connection="strong")[0] == 1

    @property
    def start_rule(self) -> str:
        return self.initial or (
            "stationary" if self._recurrent else "first" if self.moves == "left_to_right" else "free"
        )

    def chain(self) -> tuple[Any, Any]:
        """The initial distribution and the transition matrix."""
        prior = SparseDirichlet(self.move_counts + self.stickiness * np.eye(self.states), self.allowed)
        typical = self.sample("transition", prior)
        transition = self.varied("transition", typical, link_for(prior.support))
        if self.start_rule == "free" or self.given("initial") or "initial" in self.formulas:
            return self.parameter("initial", flat_probabilities(self.states)), transition
        if self.start_rule == "first":
            return numpyro.deterministic("initial", jnp.eye(self.states)[0]), transition
        initial = numpyro.deterministic("initial", stationary(typical))
        if isinstance(transition, TimeVarying):
            initial = TimeVarying(stationary(transition.value[self._inputs["first_rows"]])[self._inputs["sequence"]])
        return initial, transition

    def parameter_dims(self) -> Dims:
        return {"transition": ("state", "next_state"), "initial": ("state",)}

    def guess_path(self, features: np.ndarray, data: Sequences, rng: np.random.Generator) -> np.ndarray:
        """A random division of the time steps among the states, by era or by clusters. An outlier may get -1."""
        if rng.random() < (0.1 if self._recurrent else 0.8):
            progress = positions(data.lengths) / np.repeat(data.lengths, data.lengths)
            return np.searchsorted(rng.dirichlet(np.full(self.states, 2.0)).cumsum()[:-1], progress)
        path = clusters.random_division(features, self.states, rng)
        if self.moves == "banded":
            kept = path >= 0
            total, count = (np.bincount(path[kept], weights, self.states) for weights in (features[kept, 0], None))
            return np.where(kept, (total / np.maximum(count, 1)).argsort().argsort()[path], -1)
        return path

    def guess_chain(self, path: np.ndarray, data: Sequences) -> tuple[Values, np.ndarray]:
        """The chain that a path suggests, and soft weights of each state at each time."""
        counts = np.zeros((self.states, self.states))
        np.add.at(counts, (path[:-1], path[1:]), ~data.starts[1:] & (path[:-1] >= 0) & (path[1:] >= 0))
        weights = clusters.soft_weights(filled(data), path, self.states)
        transition = normalised((counts + 1 + 0.05 * counts.sum(1, keepdims=True) / self.states) * self.allowed)
        return {"transition": transition, "initial": normalised(weights[data.starts].sum(0) + 1)}, weights

    def maximise_chain(self, first: np.ndarray, moves: np.ndarray, values: Values) -> Values:
        updates = {} if "initial" in self.formulas else {"initial": normalised(first)}
        if "transition" in self.formulas or "transition" in self.fixed:
            return updates
        if self.start_rule == "stationary" and not self.given("initial") and "initial" not in self.formulas:
            return {"transition": _stationary_m_step(first, moves, values["transition"], values["initial"])}
        return updates | {"transition": normalised(moves, values["transition"])}


def _stationary_m_step(first: np.ndarray, moves: np.ndarray, old: np.ndarray, long_run: np.ndarray) -> np.ndarray:
    """Raise moves . log A + first . log stationary(A), which has no closed-form maximum.

    The slope of the second term in A[i, j] is stationary[i] (Z w)[j], with Z the fundamental matrix and
    w = first / stationary. It joins the counts, and the step is halved until the objective has risen.
    """
    identity = np.eye(len(old))

    def objective(transition: np.ndarray) -> float:
        shares = np.linalg.lstsq((identity - transition + 1).T, np.ones(len(old)))[0]
        return xlogy(moves, transition).sum() + xlogy(first, np.maximum(shares, 0)).sum()

    weights = np.divide(first, long_run, out=np.zeros(len(old)), where=long_run > 0)
    pull = np.linalg.lstsq(identity - old + long_run, weights)[0]
    proposal = normalised(moves + old * np.outer(long_run, pull - pull.min()), old)
    before = objective(old)
    steps = (old + (proposal - old) / 2**halvings for halvings in range(30))
    return next((step for step in steps if objective(step) >= before), old)
