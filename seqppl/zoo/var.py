"""The vector autoregression."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist

from seqppl.distributions import VectorAutoregressive
from seqppl.zoo.base import Dims
from seqppl.zoo.estimation.autoregression import VAREstimation
from seqppl.zoo.formulas.effects import lift
from seqppl.zoo.priors.correlation import correlation_root
from seqppl.zoo.priors.whitening import centred_intercept, whitened


@dataclass(eq=False, repr=False)
class VAR(VAREstimation):
    """The vector autoregression VAR(p), given the first `order` rows. With regressors it is VARX.

        y[t] = intercept + sum of coefficients[i] y[t-1-i] + noise
        noise ~ N(0, diag(noise_sd) correlation diag(noise_sd))

    The coefficients have the Minnesota prior. It narrows with the lag, and is centred on a random walk for a column in
    levels, and on white noise for one that keeps less than half of its last value.
    `method="mle"` is least squares, and missing entries are integrated out.

    Args:
        order: the number of lags.
        regressors: a formula for the intercept.
        tightness: the prior sd of a column's own first lag. By default the data chooses it, from 0.2 to 5.

    Example:
        >>> import numpy as np
        >>> import seqppl
        >>> from seqppl import zoo
        >>> walks = np.random.default_rng(0).normal(size=(200, 2)).cumsum(0)
        >>> fit = seqppl.fit(zoo.VAR(1), walks, method="mle", progress=False)
        >>> fit.params["coefficients"].shape  # lag, column, lagged column
        (1, 2, 2)
    """

    order: int
    _: KW_ONLY
    regressors: str | None = None
    tightness: float | None = None

    def generate(self, y: Any) -> Any:
        m, s = self.scales["mean"], self.scales["sd"]
        lag = np.arange(1, self.order + 1)[:, None, None]
        # A fit that was saved without this prior keeps the wide one about zero that it had.
        prior = self.scales.get("minnesota", {"own_lag": 0, "noise": s, "tightness": 2})
        centre, ratio = (lag == 1) * np.eye(len(s)) * prior["own_lag"], prior["noise"][:, None] / prior["noise"]
        minnesota = dist.Normal(centre, prior["tightness"] * ratio / lag)
        with whitened(self.scales["whitening"]):
            coefficients = self.parameter("coefficients", minnesota, 0.3 * s[:, None] / s)
        # The equation is written for y - m.
        intercept = centred_intercept(self, dist.Normal(0, 2.5 * s), self.centring(self.at_baseline["coefficients"]), s)
        noise_sd = self.parameter("noise_sd", dist.HalfNormal(2.5 * s))
        root = correlation_root(self, (), len(s))  # LKJ(2)
        noise_cov = lift(lambda sd: (sd[:, None] * root) @ (sd[:, None] * root).T, noise_sd)
        start_sd = self.scales["start_sd"]
        law = VectorAutoregressive(
            coefficients, intercept, noise_cov, length=len(y), offset=m, start_sd=start_sd, late_sd=2.5 * s
        )
        return numpyro.sample("y", law, obs=y)

    def parameter_dims(self) -> Dims:
        square = ("column", "other_column")
        return {
            "coefficients": ("lag", *square),
            "intercept": ("column",),
            "noise_sd": ("column",),
            "correlation": square,
        }
