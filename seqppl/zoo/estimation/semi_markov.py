"""The hidden semi-Markov model's settings, starting values and M-step. Its emissions are an HMM's."""

from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d

from seqppl.arguments import require_choice, require_whole
from seqppl.data import Sequences
from seqppl.zoo.base import Dims, Values
from seqppl.zoo.estimation.hmm import HMMEstimation


class SemiMarkovEstimation(HMMEstimation):
    duration: str
    known = None

    def __post_init__(self) -> None:
        require_whole("states", self.states, minimum=2)
        if isinstance(self.moves, str) and self.moves == "left_to_right":
            raise ValueError("Every stay ends, so the last state of moves='left_to_right' would lead nowhere. Use HMM.")
        super().__post_init__()
        require_choice("duration", self.duration, ("negative_binomial", "poisson"))
        if not self.allowed.any(1).all():
            raise ValueError("Every stay ends, so each row of moves must allow a move to another state.")
        if self.stickiness:
            raise ValueError("stickiness does not apply to SemiMarkov. For longer stays, give stay_mean a prior.")
        for name in self.formulas.keys() & {"transition", "stay_mean", "stay_size"}:
            raise ValueError(f"{name} of SemiMarkov takes no formula. Put it on an emission's parameter, or use HMM.")

    @property
    def allowed(self) -> np.ndarray:
        return super().allowed & ~np.eye(self.states, dtype=bool)

    def measure(self, data: Sequences) -> dict[str, Any]:
        return super().measure(data) | {"stay": np.sqrt(max(data.lengths)) / 2}

    def parameter_dims(self) -> Dims:
        dims = super().parameter_dims()
        chain = {name: dims.pop(name) for name in ("transition", "initial")}
        stay = ("stay_mean",) if self.duration == "poisson" else ("stay_mean", "stay_size")
        return dims | dict.fromkeys(stay, ("state",)) | chain

    def guess_from(self, path: np.ndarray, data: Sequences, rng: np.random.Generator) -> Values:
        # Clusters of single values flicker, so the stays are those of a running vote, of random width.
        width = 1 + 2 * int(self.scales["stay"] ** rng.random() / 2)
        votes = uniform_filter1d((path[:, None] == np.arange(self.states)) * 1.0, width, axis=0).argmax(1)
        begins = data.starts | (np.diff(votes, prepend=-1) != 0)
        steps, visits = (np.bincount(rows, minlength=self.states) for rows in (votes, votes[begins]))
        stays = {"stay_mean": (steps - visits + 1) / (visits + 1), "stay_size": rng.lognormal(0, 0.7, self.states)}
        return super().guess_from(path, data, rng) | stays

    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        """The stays have no closed form, and in equilibrium neither has the chain, so gradient steps move them."""
        updates = super().maximise(expectations, values, data)
        return {name: value for name, value in updates.items() if name not in ("transition", "initial")}
