"""The structural time series: a level, perhaps a slope and a seasonal pattern, seen through noise."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.linalg import block_diag

from seqppl.distributions import DiffuseLinearGaussian
from seqppl.distributions.linear_gaussian import diffuse_ratio
from seqppl.zoo.base import Dims
from seqppl.zoo.estimation.structural import StructuralEstimation
from seqppl.zoo.formulas.effects import Link, lift, with_effects


@dataclass(eq=False, repr=False)
class Structural(StructuralEstimation):
    """The structural time series, or unobserved components model: a state-space model of a trend and a season.

        y[t] = level[t] + seasonal[t] + N(0, observation_sd)
        level[t] = level[t-1] + slope[t-1] + N(0, level_sd)
        slope[t] = slope[t-1] + N(0, slope_sd)
        seasonal[t] + ... + seasonal[t - period + 1] = N(0, seasonal_sd)

    With the level alone it is the local level model, with the slope the local linear trend, and with all three the
    basic structural model. The Kalman filter integrates the states out, from a diffuse start.

    Args:
        trend: "level", or "linear" to add the slope.
        seasonal: the period, if there is a seasonal pattern.
        regressors: a formula for terms added to y. Their coefficients are `regression_effect`.

    Example:
        >>> import seqppl
        >>> from seqppl import zoo
        >>> data = seqppl.datasets.load("nile")
        >>> fit = seqppl.fit(zoo.Structural(), data, method="map", starts=2, progress=False)
        >>> sorted(fit.params)
        ['level_sd', 'observation_sd']
    """

    trend: str = "level"
    seasonal: int | None = None
    _: KW_ONLY
    regressors: str | None = None

    def generate(self, y: Any) -> Any:
        step = self.scales["step"]  # the root mean square change between observations
        widths = {"level": 1.5, "slope": 0.5, "seasonal": 0.5}
        sds = [self.parameter(f"{name}_sd", dist.HalfNormal(step * widths[name])) for name in self.components]
        observation_sd = self.parameter("observation_sd", dist.HalfNormal(1.5 * step))
        regression = with_effects(self, "regression", jnp.zeros(()), Link(jnp.add, self.scales["sd"]))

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

    def _matrices(self) -> tuple[np.ndarray, np.ndarray]:
        """The transition and the observation. The state is the components, then past seasonal values."""
        trend = np.array([[1.0, 1.0], [0.0, 1.0]]) if self.trend == "linear" else np.ones((1, 1))
        seasons = np.eye((self.seasonal or 1) - 1, k=-1)
        seasons[:1] = -1
        observation = np.concatenate([np.eye(1, len(trend)), np.eye(1, len(seasons))], axis=1)
        return block_diag(trend, seasons), observation

    def parameter_dims(self) -> Dims:
        return dict.fromkeys((*(f"{name}_sd" for name in (*self.components, "observation")), "regression"), ())
