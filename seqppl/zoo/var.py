"""The vector autoregression."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from seqppl.data import Sequences, require_observations, require_table
from seqppl.distributions import VectorAutoregressive
from seqppl.zoo.ar import require_order
from seqppl.zoo.base import Dims, Model, Values, require_small
from seqppl.zoo.estimation import least_squares
from seqppl.zoo.formulas.effects import lift, link_for
from seqppl.zoo.priors.correlation import correlation_root, correlation_site, require_independent_columns
from seqppl.zoo.priors.scaling import summarise
from seqppl.zoo.priors.whitening import whitened


@dataclass(eq=False, repr=False)
class VAR(Model):
    """y[t] = intercept + sum of coefficients[i] y[t-1-i] + correlated noise, given the first `order` rows.

    Args:
        order: the number of lags.
        regressors: a formula for the intercept.
    """

    order: int
    _: KW_ONLY
    regressors: str | None = None
    search_width: ClassVar[int] = 2

    def __post_init__(self) -> None:
        require_order(self.order, minimum=1)
        if self.regressors is not None:
            self.formulas = {**self.formulas, "intercept": self.regressors}
        super().__post_init__()

    def _centring(self, coefficients: Any) -> Any:
        """The intercept under which the data's mean is at rest."""
        return self.scales["mean"] - coefficients.sum(0) @ self.scales["mean"]

    def generate(self, y: Any) -> Any:
        unit = self.scales["sd"]
        ratio = unit[:, None] / unit
        prior = dist.Normal(0, 2 * ratio / np.arange(1, self.order + 1)[:, None, None])
        with whitened(self.scales["whitening"]):
            typical = self.sample("coefficients", prior)
        coefficients = self.varied("coefficients", typical, link_for(constraints.real, 0.3 * ratio))
        intercept = self.centred("intercept", dist.Normal(0, 2.5 * unit), self._centring(typical), unit)
        noise_sd = self.parameter("noise_sd", dist.HalfNormal(2.5 * unit))
        root = correlation_root(self, (), len(unit))
        noise_cov = lift(lambda sd: (sd[:, None] * root) @ (sd[:, None] * root).T, noise_sd)
        law = VectorAutoregressive(
            coefficients,
            intercept,
            noise_cov,
            length=len(y),
            offset=self.scales["mean"],
            start_sd=self.scales["start_sd"],
            late_sd=2.5 * unit,
        )
        return numpyro.sample("y", law, obs=y)

    def values(self, data: Sequences) -> np.ndarray:
        return data.table

    def check(self, data: Sequences) -> None:
        require_table(data, "VAR")

    def measure(self, data: Sequences) -> dict[str, Any]:
        columns = len(data.columns)
        if columns < 2:
            raise ValueError("A vector autoregression needs several columns. For one, use zoo.AR.")
        require_small(self, (self.order + 1) * columns**2, "Lower the order, or use fewer columns.")
        least_squares.require_scored(data, self.order, 1, self)
        require_observations(data, 2 * self.order + columns + 2, f"a vector autoregression of order {self.order}")
        scales = summarise(data)
        require_independent_columns(data, "Drop that column.")
        scales["start_sd"] = least_squares.start_sd(data, self.order)
        return scales | {"whitening": least_squares.LagRegression(self, scales, data, self.order).whitening()}

    def parameter_dims(self) -> Dims:
        square = ("column", "other_column")
        return {
            "coefficients": ("lag", *square),
            "intercept": ("column",),
            "noise_sd": ("column",),
            "correlation": square,
        }

    def labels(self, data: Sequences) -> dict[str, Sequence[Any]]:
        return {"lag": range(1, self.order + 1)} | dict.fromkeys(("column", "other_column", "state"), data.columns)

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        return least_squares.guess(self, data, self.order, rng)

    def solve(self, method: str, data: Sequences) -> Values | None:
        return least_squares.maximum_likelihood(self, data, self.order) if method == "mle" else None

    def as_sites(self, values: Values) -> Values:
        known = values | self.fixed
        if "intercept" in values and "coefficients" in known:
            values = values | {"_centred_intercept": values["intercept"] - self._centring(known["coefficients"])}
        return values | correlation_site(values)

    def degeneracy(self, values: Values, expectations: Callable[[], Any], data: Sequences) -> str | None:
        thinnest = np.linalg.eigvalsh(values["correlation"])[0]
        if (values["noise_sd"] < least_squares.EXACT_RECURSION * self.scales["sd"]).any() or thinnest < 1e-11:
            return "the data follows an exact recursion, so the noise variance collapses (noise_sd)"
        return None
