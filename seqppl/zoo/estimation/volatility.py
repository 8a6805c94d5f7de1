"""Input checks and starting values of stochastic volatility."""

from typing import Any

import numpy as np

from seqppl.arguments import require_whole
from seqppl.data import Sequences, require_observations
from seqppl.zoo.base import Labels, Values
from seqppl.zoo.estimation.inputs import Univariate


class VolatilityEstimation(Univariate):
    particles: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole("particles", self.particles, minimum=2)

    @property
    def locations(self) -> tuple[str, ...]:
        return ("mean",)

    def measure(self, data: Sequences) -> dict[str, Any]:
        require_observations(data, 10, "a volatility that moves")
        return super().measure(self.less_offsets(data))

    def labels(self, data: Sequences) -> Labels:
        return {"state": ["log variance"]}

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        unit = self.scales["sd"]
        return {
            "mean": np.array(self.scales["mean"] + rng.normal(0, 0.1 * unit)),
            "log_variance": np.array(2 * np.log(unit) + rng.normal(-0.3, 0.5)),
            "persistence": np.array(rng.uniform(0.8, 0.98)),
            "log_variance_sd": np.array(rng.uniform(0.1, 0.5)),
        }
