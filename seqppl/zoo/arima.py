"""The seasonal autoregressive integrated moving average, with regressors."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

from seqppl.distributions import Autoregressive
from seqppl.distributions.arima import IntegratedARMA
from seqppl.kernels.arma import differencing, seasonal_product
from seqppl.zoo.base import Dims
from seqppl.zoo.estimation.arima import SIGNS, ARIMAEstimation
from seqppl.zoo.formulas.effects import Link, lift, with_effects
from seqppl.zoo.priors.polynomials import stable_coefficients

_TERMS_WRITTEN_OUT = 3


@dataclass(eq=False, repr=False)
class ARIMA(ARIMAEstimation):
    """The seasonal ARIMA(p, d, q)(P, D, Q) model of period s. With regressors, it describes the regression's errors.

        w[t] = y[t] - mean, or else y[t] differenced d times, and D times at lag s
        w[t] = sum of ar[i] w[t-1-i] + noise[t] + sum of ma[j] noise[t-1-j]
        noise[t] ~ N(0, noise_sd)

    The polynomials of `seasonal_ar` and `seasonal_ma`, in lags of s, multiply those of `ar` and `ma`. The likelihood is
    exact, given the first d + D s values. Gaps are integrated out, and cost no other value. The priors cover the
    stationary and invertible region. See Box and Jenkins (1970), Time Series Analysis: Forecasting and Control.

    Args:
        order: (p, d, q): the numbers of autoregressive lags, differences and moving-average lags.
        seasonal_order: (P, D, Q, s): the same at multiples of the period s.
        regressors: a formula for terms added to y. Their coefficients are `regression_effect`.

    Example:
        >>> import seqppl
        >>> from seqppl import zoo
        >>> nile = seqppl.datasets.load("nile")
        >>> fit = seqppl.fit(zoo.ARIMA((0, 1, 1)), nile, method="mle", starts=2, progress=False)
        >>> fit.params["ma"].round(2).tolist()
        [-0.73]
    """

    order: tuple[int, int, int] = (0, 0, 0)
    seasonal_order: tuple[int, int, int, int] = (0, 0, 0, 0)
    _: KW_ONLY
    regressors: str | None = None

    def generate(self, y: Any) -> Any:
        m, s = self.scales["mean"], self.scales["sd"]
        noise_sd = self.parameter("noise_sd", dist.HalfNormal(2.5 * self.scales["step"]))
        # Differencing removes any constant. The data's own keeps the digits of values that lie far from zero.
        mean = m if self.differences else self.parameter("mean", dist.Normal(m, 2.5 * s), s)
        offset = lift(jnp.add, mean, with_effects(self, "regression", jnp.zeros(()), Link(jnp.add, s)))
        ar, ma = self._polynomial("ar"), self._polynomial("ma")
        if self.differences or self.orders["ma"] or self.orders["seasonal_ma"] or self.orders["seasonal_ar"]:
            law = IntegratedARMA(ar, ma, noise_sd, length=len(y), differences=self.differences, offset=offset, spread=s)
            return numpyro.sample("y", law, obs=y)
        return numpyro.sample("y", Autoregressive(ar, 0, noise_sd, length=len(y), offset=offset), obs=y)

    def _polynomial(self, name: str) -> Any:
        """The coefficients of the product of the ordinary and the seasonal polynomial."""
        short, seasonal = (
            stable_coefficients(self, own, self.orders[own], SIGNS[own]) for own in (name, f"seasonal_{name}")
        )

        def product(short: Any, seasonal: Any, sign: int) -> Any:
            return sign * seasonal_product(sign * short, sign * seasonal, self.period)

        return lift(partial(product, sign=-SIGNS[name]), short, seasonal)

    def parameter_dims(self) -> Dims:
        polynomials = {name: (f"{name}_lag",) for name, order in self.orders.items() if order}
        return polynomials | ({} if self.differences else {"mean": ()}) | {"noise_sd": (), "regression": ()}

    def equations(self) -> list[str]:
        """The equations of the terms that this model has. w is what differencing leaves."""
        weights, regressed = differencing(self.differences), "regression" in self.formulas
        series = "error" if regressed else "y"
        undone = "".join(
            f" {'-' if weight > 0 else '+'} {f'{abs(weight):.0f} ' * (abs(int(weight)) > 1)}{series}[t-{lag}]"
            for lag, weight in enumerate(weights)
            if lag and weight
        )
        first = [*["y[t] = regression[t] + error[t]"] * regressed, f"{series}[t] = w[t]{undone or ' + mean'}"]

        def summed(name: str, series: str, lag: int) -> list[str]:
            if self.orders[name] <= _TERMS_WRITTEN_OUT:
                return [f"{name}[{i}] {series}[t-{lag * (i + 1)}]" for i in range(self.orders[name])]
            return [f"(sum of {name}[i] {series}[t-{lag}-{lag if lag > 1 else ''}i] for i < {self.orders[name]})"]

        def recursion(left: str, shock: str, kind: str, lag: int) -> str:
            terms = [*summed(f"{kind}ar", left, lag), f"{shock}[t]", *summed(f"{kind}ma", shock, lag)]
            return f"{left}[t] = {' + '.join(terms)}"

        if self.orders["seasonal_ar"] or self.orders["seasonal_ma"]:
            lines = [recursion("w", "u", "", 1), recursion("u", "noise", "seasonal_", self.period)]
        else:
            lines = [recursion("w", "noise", "", 1)]
        return [*first, *lines, "noise[t] ~ N(0, noise_sd)"]
