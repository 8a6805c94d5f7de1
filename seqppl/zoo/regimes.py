"""The hidden chain that regime-switching models share: its allowed moves and its initial distribution."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, cast

import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import Distribution
from scipy.sparse.csgraph import connected_components

from seqppl.arguments import require_choice
from seqppl.distributions import TimeVarying, stationary
from seqppl.zoo.base import Dims, Model
from seqppl.zoo.estimation.inputs import require_size

MAX_STATES = 100


@dataclass(eq=False, repr=False)
class RegimeModel(Model):
    """A regime-switching (Markov-switching) model: one that a hidden Markov chain drives.

    Args:
        states: the number of hidden states.
        initial: "stationary", "free" (estimated) or "first" (state 0). By default it is stationary, or
            for a chain that never returns to some state, first if left to right and otherwise free.
        transition: a formula for the log-odds of each move against staying.
        moves: "all", "left_to_right" (stay or advance by one), "banded" (stay or step to a neighbour), or a
            matrix that is true where a move is allowed.
        stickiness: prior counts added to staying in each state.

    Example:
        >>> from seqppl import zoo
        >>> zoo.HMM(3, moves="left_to_right").allowed.astype(int).tolist()
        [[1, 1, 0], [0, 1, 1], [0, 0, 1]]
    """

    states: int
    _: KW_ONLY
    transition: str | None = None
    moves: Any = "all"
    stickiness: float = 0.0
    # Each model declares this itself, to give it its own place among the arguments.
    initial = cast(str | None, None)
    search_width: ClassVar[int] = 20

    def __post_init__(self) -> None:
        super().__post_init__(transition=self.transition)
        require_size("states", self.states, 1, MAX_STATES)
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
        if self.start_rule == "stationary" and not self.recurrent:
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
    def recurrent(self) -> bool:
        return connected_components(self.allowed, connection="strong")[0] == 1

    @property
    def start_rule(self) -> str:
        return self.initial or (
            "stationary" if self.recurrent else "first" if self.moves == "left_to_right" else "free"
        )

    def initial_distribution(self, transition: Any, default: Distribution) -> Any:
        """The distribution of the first state. `default` is its prior, if it is estimated."""
        if self.start_rule == "free" or self.given("initial") or "initial" in self.formulas:
            return self.parameter("initial", default)
        if self.start_rule == "first":
            return numpyro.deterministic("initial", jnp.eye(self.states)[0])
        initial = numpyro.deterministic("initial", stationary(self.at_baseline["transition"]))
        if isinstance(transition, TimeVarying):
            rows = self.call_inputs
            return TimeVarying(stationary(transition.value[rows["first_rows"]])[rows["sequence"]])
        return initial

    def parameter_dims(self) -> Dims:
        return {"transition": ("state", "next_state"), "initial": ("state",)}
