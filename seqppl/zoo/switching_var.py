"""The regime-switching vector autoregression."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist

from seqppl.distributions import SwitchingVectorAutoregressive
from seqppl.zoo.base import Dims
from seqppl.zoo.estimation.switching_vector import SwitchingVAREstimation
from seqppl.zoo.formulas.effects import lift
from seqppl.zoo.priors.correlation import correlation_root
from seqppl.zoo.priors.whitening import centred_intercept


@dataclass(eq=False, repr=False)
class SwitchingVAR(SwitchingVAREstimation):
    """The Markov-switching vector autoregression (MS-VAR), also called the autoregressive HMM of several columns.

        z[t] ~ Categorical(transition[z[t-1]])
        y[t] = intercept[z[t]] + sum of coefficients[z[t], i] y[t-1-i] + noise[t]
        noise[t] ~ N(0, diag(noise_sd[z[t]]) correlation[z[t]] diag(noise_sd[z[t]]))

    The first `order` rows are taken as given, and missing entries are integrated out, as in `VAR` and `SwitchingAR`.
    No regime need be stationary on its own. `method="em"` is weighted least squares in each regime.

    Args:
        order: the number of lags.
        switching: which of "intercept", "coefficients" and "covariance" differ between the regimes.

    `RegimeModel` describes the arguments that shape the chain.

    Example:
        >>> import numpy as np
        >>> import seqppl
        >>> from seqppl import zoo
        >>> noise = np.random.default_rng(0).normal(size=(120, 2)) * np.repeat([1, 5, 1], 40)[:, None]
        >>> fit = seqppl.fit(zoo.SwitchingVAR(2, 1), noise, method="map", starts=2, progress=False)
        >>> fit.params["coefficients"].shape  # state, lag, column, lagged column
        (2, 1, 2, 2)
    """

    order: int = 1
    switching: Sequence[str] = ("intercept", "coefficients", "covariance")
    _: KW_ONLY
    initial: str | None = None
    stickiness: float = 6.0

    def generate(self, y: Any) -> Any:
        m, s, columns = self.scales["mean"], self.scales["sd"], self.scales["sd"].shape
        initial, transition = self.lasting_chain()
        widths = s[:, None] / s / np.arange(1, self.order + 1)[:, None, None]
        coefficients = self.parameter(
            "coefficients", dist.Normal(0, widths).expand_by(self.regimes_of("coefficients")), 0.3 * widths
        )
        noise_sd = self.parameter("noise_sd", dist.HalfNormal(2.5 * s).expand_by(self.regimes_of("covariance")))
        root = correlation_root(self, self.regimes_of("covariance"), len(s))  # LKJ(2)
        noise_cov = lift(lambda sd: (sd[..., None] * root) @ (sd[..., None] * root).mT, noise_sd)

        # The equation is written for y - m, so that the data's level costs no digits.
        baseline = self.at_baseline["coefficients"]
        own, shared = m - baseline.sum(-3) @ m, self.centring(baseline)
        centred = centred_intercept(self, dist.Normal(0, 2.5 * s).expand_by(self.regimes_of("intercept")), shared, s)
        intercept = lift(lambda centred: centred + (shared - own), centred)

        law = SwitchingVectorAutoregressive(
            initial,
            transition,
            self.in_each_regime(coefficients, *widths.shape),
            self.in_each_regime(intercept, *columns),
            self.in_each_regime(noise_cov, *columns * 2),
            length=len(y),
            offset=m,
            start_sd=self.scales["start_sd"],
            late_sd=2.5 * s,
        )
        return numpyro.sample("y", law, obs=y)

    def equations(self) -> list[str]:
        level, lags, noise = ("z[t]" * (part in self.switching) for part in ("intercept", "coefficients", "covariance"))
        level, lags, noise = level and f"[{level}]", lags and f"{lags}, ", noise and f"[{noise}]"
        return [
            "z[0] ~ Categorical(initial)",
            "z[t] ~ Categorical(transition[z[t-1]])",
            f"y[t] = intercept{level} + sum of coefficients[{lags}i] y[t-1-i] + noise[t]",
            f"noise[t] ~ N(0, diag(noise_sd{noise}) correlation{noise} diag(noise_sd{noise}))",
        ]

    def parameter_dims(self) -> Dims:
        level, lags, noise = (
            ("state",) * (part in self.switching) for part in ("intercept", "coefficients", "covariance")
        )
        square = ("column", "other_column")
        dims = {
            "intercept": (*level, "column"),
            "coefficients": (*lags, "lag", *square),
            "noise_sd": (*noise, "column"),
            "correlation": (*noise, *square),
        }
        auxiliary = {"_centred_intercept": dims["intercept"], "_correlation_root": dims["correlation"]}
        return dims | auxiliary | super().parameter_dims()
