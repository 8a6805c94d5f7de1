"""The autoregression."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpyro
import numpyro.distributions as dist

from seqppl.distributions import Autoregressive
from seqppl.zoo.base import Dims
from seqppl.zoo.estimation.autoregression import AREstimation
from seqppl.zoo.priors.polynomials import stable_coefficients
from seqppl.zoo.priors.whitening import centred_intercept, whitened


@dataclass(eq=False, repr=False)
class AR(AREstimation):
    """The autoregression AR(p), which is ARIMA(p, 0, 0).

        y[t] - mean = sum of coefficients[i] (y[t-1-i] - mean) + N(0, noise_sd)

    With regressors it is a regression with AR errors if stationary, and an ARX model if conditional. The
    Durbin-Levinson recursion gives the exact likelihood of a stationary start, and gaps are integrated out.

    Args:
        order: the number of lags.
        start: "stationary" keeps the process stationary and uses the exact likelihood. "conditional" takes
            the first `order` observed values as given, allows any coefficients, and has an `intercept` for a mean.
        regressors: a formula for the mean, or if conditional for the intercept.

    Example:
        >>> import seqppl
        >>> from seqppl import zoo
        >>> data = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(zoo.AR(1), data, method="map", starts=2, progress=False)
        >>> fit.params["coefficients"].round(1).tolist()
        [0.3]
    """

    order: int
    start: str = "stationary"
    _: KW_ONLY
    regressors: str | None = None

    def generate(self, y: Any) -> Any:
        m, s = self.scales["mean"], self.scales["sd"]
        noise_sd = self.parameter("noise_sd", dist.HalfNormal(2.5 * s))
        if self.start == "stationary":
            mean = self.parameter("mean", dist.Normal(m, 2.5 * s), s)
            coefficients = stable_coefficients(self, "coefficients", self.order)
            law = Autoregressive(coefficients, 0, noise_sd, length=len(y), offset=mean)
            return numpyro.sample("y", law, obs=y)

        with whitened(self.scales["whitening"]):
            coefficients = self.parameter("coefficients", dist.Normal(0, 2.5).expand((self.order,)), 0.3)
        # The equation is written for y - m.
        intercept = centred_intercept(self, dist.Normal(0, 2.5 * s), self.centring(self.at_baseline["coefficients"]), s)
        start_sd = self.scales["start_sd"]
        law = Autoregressive(
            coefficients, intercept, noise_sd, length=len(y), start="conditional", offset=m, start_sd=start_sd
        )
        return numpyro.sample("y", law, obs=y)

    def parameter_dims(self) -> Dims:
        level = {"mean": ()} if self.start == "stationary" else {"intercept": ()}
        return {"coefficients": ("lag",), **level, "noise_sd": ()}

    def equations(self) -> list[str]:
        """The equation in this model's own parameters."""
        if self.start == "stationary":
            return ["y[t] - mean = sum of coefficients[i] (y[t-1-i] - mean) + N(0, noise_sd)"]
        return ["y[t] = intercept + sum of coefficients[i] y[t-1-i] + N(0, noise_sd)"]
