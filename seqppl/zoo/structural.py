"""The structural time series: a level, perhaps a slope and a seasonal pattern, seen through noise."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints
from scipy.linalg import block_diag

from seqppl.arguments import require_choice, require_whole
from seqppl.data import Sequences, require_observations, require_one_column
from seqppl.distributions import DiffuseLinearGaussian
from seqppl.distributions.linear_gaussian import diffuse_ratio
from seqppl.zoo.base import Dims, Model, Values
from seqppl.zoo.formulas.effects import lift, link_for
from seqppl.zoo.priors.scaling import changes, summarise

MAX_SEASONS = 60


@dataclass(eq=False, repr=False)
class Structural(Model):
    """y[t] = level[t] + seasonal[t] + N(0, observation_sd), from a diffuse start.

        level[t] = level[t-1] + slope[t-1] + N(0, level_sd)
        slope[t] = slope[t-1] + N(0, slope_sd)
        seasonal[t] + ... + seasonal[t - period + 1] = N(0, seasonal_sd)

    Args:
        trend: "level", or "linear" to add the slope.
        seasonal: the period, if there is a seasonal pattern.
        regressors: a formula for terms added to y. Their coefficients are `regression_effect`.
    """

    trend: str = "level"
    seasonal: int | None = None
    _: KW_ONLY
    regressors: str | None = None
    search_width: ClassVar[int] = 8

    def __post_init__(self) -> None:
        if self.regressors is not None:
            self.formulas = {**self.formulas, "regression": self.regressors}
        super().__post_init__()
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

    def _matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """The transition and the observation. The state is the components, then past seasonal values."""
        trend = np.array([[1.0, 1.0], [0.0, 1.0]]) if self.trend == "linear" else np.ones((1, 1))
        seasons = np.eye((self.seasonal or 1) - 1, k=-1)
        seasons[:1] = -1
        observation = np.concatenate([np.eye(1, len(trend)), np.eye(1, len(seasons))], axis=1)
        return block_diag(trend, seasons), observation

    def generate(self, y: Any) -> Any:
        step = self.scales["step"]
        sds = [
            self.parameter(f"{name}_sd", dist.HalfNormal(step * (1.5 if name == "level" else 0.5)))
            for name in self.components
        ]
        observation_sd = self.parameter("observation_sd", dist.HalfNormal(1.5 * step))
        regression = self.varied("regression", jnp.zeros(()), link_for(constraints.real, self.scales["sd"]))

        transition, observation = self._matrices()
        size = len(transition)
        law = DiffuseLinearGaussian(
            initial_mean=self.scales["mean"] * np.eye(size)[0],
            initial_cov=(diffuse_ratio(jnp.result_type(float)) * self.scales["sd"]) ** 2 * np.eye(size),
            transition=transition,
            transition_cov=lift(lambda *sds: jnp.diag(jnp.pad(jnp.stack(sds) ** 2, (0, size - len(sds)))), *sds),
            observation=observation,
            observation_cov=lift(lambda sd: jnp.reshape(sd**2, (1, 1)), observation_sd),
            observation_offset=lift(lambda shift: shift[None], regression),
            length=len(y),
        )
        return numpyro.sample("y", law, obs=y)

    def values(self, data: Sequences) -> np.ndarray:
        return data.table

    def check(self, data: Sequences) -> None:
        require_one_column(data, "Structural")

    def measure(self, data: Sequences) -> dict[str, Any]:
        size = len(self._matrices()[0])
        require_observations(data, size + 2, f"{self}, whose start alone takes {size}")
        if max(data.lengths) <= size:
            raise ValueError(f"Too few observations: {self} needs a sequence of more than {size}. Give longer ones.")
        scales = {name: value.reshape(()) for name, value in summarise(data).items()}
        steps = changes(data)
        step = np.sqrt(np.mean((steps - steps.mean() * (self.trend == "linear")) ** 2)) if len(steps) else 0
        if step <= 1e-12 * scales["sd"]:
            raise ValueError("The data lies exactly on its trend, so there is no noise to model. Check the column.")
        return scales | {"step": step}

    def parameter_dims(self) -> Dims:
        return dict.fromkeys((*(f"{name}_sd" for name in (*self.components, "observation")), "regression"), ())

    def labels(self, data: Sequences) -> dict[str, Sequence[Any]]:
        return {"state": self.components}

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        sizes = {"level": 0.4, "slope": 0.03, "seasonal": 0.1, "observation": 0.4}
        return {f"{name}_sd": np.array(size * self.scales["step"] * rng.lognormal()) for name, size in sizes.items()}
