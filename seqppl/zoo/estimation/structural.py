"""Input checks and starting values of the structural time series."""

from typing import Any, ClassVar

import numpy as np

from seqppl.arguments import require_choice, require_whole
from seqppl.data import Sequences, require_observations
from seqppl.zoo.base import Labels, Values
from seqppl.zoo.estimation.inputs import Univariate
from seqppl.zoo.estimation.tables import changes

MAX_SEASONS = 60


class StructuralEstimation(Univariate):
    trend: str
    seasonal: int | None
    regressors: str | None
    search_width: ClassVar[int] = 8

    def __post_init__(self) -> None:
        super().__post_init__(regression=self.regressors)
        require_choice("trend", self.trend, ("level", "linear"))
        if self.seasonal is not None:
            require_whole("seasonal, the period,", self.seasonal, minimum=2)
            if self.seasonal > MAX_SEASONS:
                raise ValueError(
                    f"seasonal is {self.seasonal:,}, and the limit is {MAX_SEASONS}. Describe a longer cycle "
                    "with sines and cosines among the regressors."
                )

    @property
    def components(self) -> list[str]:
        return ["level", *["slope"] * (self.trend == "linear"), *["seasonal"] * bool(self.seasonal)]

    def values(self, data: Sequences) -> np.ndarray:
        return data.table

    def measure(self, data: Sequences) -> dict[str, Any]:
        size = (self.trend == "linear") + (self.seasonal or 1)
        require_observations(data, size + 2, f"{self}, whose start alone takes {size}")
        if max(data.lengths) <= size:
            raise ValueError(f"Too few observations: {self} needs a sequence of more than {size}. Give longer ones.")
        scales = super().measure(data)
        steps = changes(data)
        step = np.sqrt(np.mean((steps - steps.mean() * (self.trend == "linear")) ** 2)) if len(steps) else 0
        if step <= 1e-12 * scales["sd"]:
            raise ValueError("The data lies exactly on its trend, so there is no noise to model. Check the column.")
        return scales | {"step": step}

    def labels(self, data: Sequences) -> Labels:
        return {"state": self.components}

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        sizes = {"level": 0.4, "slope": 0.03, "seasonal": 0.1, "observation": 0.4}
        return {f"{name}_sd": np.array(size * self.scales["step"] * rng.lognormal()) for name, size in sizes.items()}
