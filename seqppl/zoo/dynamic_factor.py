"""The dynamic factor model."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from seqppl.distributions.linear_gaussian import Diagonal, LinearGaussian
from seqppl.kernels.vector_autoregression import companion, stationary_coefficients, stationary_cov
from seqppl.zoo.base import Dims
from seqppl.zoo.estimation.factors import FactorEstimation
from seqppl.zoo.formulas.effects import lift


@dataclass(eq=False, repr=False)
class DynamicFactor(FactorEstimation):
    """The dynamic factor model: a few hidden series drive many columns.

        factor[t] = sum of coefficients[i] factor[t-1-i] + N(0, 1)
        y[t] = mean + loadings factor[t] + N(0, noise_sd)

    The factors are stationary and start from their stationary law, and the columns' noises are independent. Any entry
    may be missing, so columns may begin and end at different times. The work grows in proportion to the columns.

    Rotating the factors changes no prediction, so each has an anchor: a column, chosen from the data, that loads on
    it strongly. An anchor's loading on its own factor is positive, and those on later factors are zero. If `loadings`
    is fixed, in whole or in part, or has a prior, that must identify the factors instead.

    Args:
        factors: how many there are.
        order: the number of lags in their autoregression.
        regressors: a formula for the mean.

    Example:
        >>> import numpy as np
        >>> import seqppl
        >>> from seqppl import zoo
        >>> rng = np.random.default_rng(0)
        >>> table = np.outer(np.sin(np.arange(60) / 3), [2, 1, -1]) + rng.normal(0, 0.3, (60, 3))
        >>> fit = seqppl.fit(zoo.DynamicFactor(1), table, method="map", starts=2, progress=False)
        >>> np.sign(fit.params["loadings"]).ravel().tolist()
        [1.0, 1.0, -1.0]
    """

    factors: int
    order: int = 1
    _: KW_ONLY
    regressors: str | None = None

    def generate(self, y: Any) -> Any:
        # `surprise` is the size of what a column's own last value does not predict.
        m, s, surprise = (self.scales[name] for name in ("mean", "sd", "surprise"))
        mean = self.parameter("mean", dist.Normal(m, 2.5 * s), s)
        units = surprise[:, None] * np.ones(self.factors)
        loadings = self.parameter("loadings", dist.Normal(0, units), 0.3 * units, build=self._anchored_loadings)
        widths = np.ones((self.factors, self.factors)) / np.sqrt(np.arange(1, self.order + 1))[:, None, None]
        coefficients = self.parameter(
            "coefficients",
            dist.Normal(0, 0.5 * widths),
            build=lambda: stationary_coefficients(self.parameter("_dynamics", dist.Normal(0, widths))),
            effects=False,
        )
        noise_sd = self.parameter("noise_sd", dist.Gamma(2, 2.5 / surprise))

        transition = companion(coefficients)
        start = stationary_cov(transition, jnp.diag(1.0 * (np.arange(len(transition)) < self.factors)))
        noises = Diagonal(np.ones(self.factors)), Diagonal(lift(jnp.square, noise_sd))
        system = np.zeros(len(start)), start, transition, noises[0], loadings, noises[1]
        law = LinearGaussian(*system, length=len(y), observation_offset=mean, shown=self.factors)
        return numpyro.sample("y", law, obs=y)

    def _anchored_loadings(self) -> Any:
        standard = self.loadings_prior.matrix(self.parameter("_loadings", self.loadings_prior))
        return standard[self.scales["place"]] * self.scales["surprise"][:, None]

    def parameter_dims(self) -> Dims:
        return {
            "mean": ("column",),
            "loadings": ("column", "factor"),
            "coefficients": ("lag", "factor", "other_factor"),
            "noise_sd": ("column",),
        }
