"""Input checks, starting values and closed forms of the autoregression and the vector autoregression."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from seqppl import reference
from seqppl.arguments import require_choice, require_positive
from seqppl.data import Sequences, require_observations
from seqppl.zoo.base import Labels, Model, Values
from seqppl.zoo.estimation import least_squares
from seqppl.zoo.estimation.inputs import MAX_ORDER, Multivariate, Univariate, require_size, require_small
from seqppl.zoo.estimation.polynomials import is_stationary, partial_sites, regression_guess, require_fixed_stationary
from seqppl.zoo.estimation.tables import filled
from seqppl.zoo.priors.correlation import correlation_site, require_independent_columns
from seqppl.zoo.priors.minnesota import Minnesota
from seqppl.zoo.priors.scaling import summarise

_ROWS_FOR_A_GUESS = 20_000


class _OnLags(Model):
    """An autoregression given its first values, which is a regression on its lags."""

    order: int
    regressors: str | None

    def centring(self, coefficients: Any) -> Any:
        """The intercept under which the process has the data's mean."""
        mean = self.scales["mean"]
        return mean - coefficients.sum(0) @ mean if np.ndim(mean) else mean * (1 - coefficients.sum())

    def labels(self, data: Sequences) -> Labels:
        return {"lag": range(1, self.order + 1)} | dict.fromkeys(("column", "other_column", "state"), data.columns)

    def _within(self, data: Sequences) -> Sequences:
        """With random intercepts, each sequence about the common mean. Their own levels would pass for a unit root."""
        return self._demeaned(data, self.scales) if self.hierarchical else data

    def _demeaned(self, data: Sequences, scales: Any) -> Sequences:
        if len(data.lengths) == 1:
            return data
        own = pd.DataFrame(data.table).groupby(data.starts.cumsum()).transform("mean").to_numpy()
        return replace(data, values=data.values - own.reshape(data.values.shape) + scales["mean"])

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        regression = least_squares.LagRegression(self, self.scales, self._within(data), self.order, _ROWS_FOR_A_GUESS)
        return regression.named(*regression.fit(rng))

    def solve(self, method: str, data: Sequences) -> Values | None:
        return least_squares.maximum_likelihood(self, data, self.order) if method == "mle" else None

    def as_sites(self, values: Values) -> Values:
        known = values | self.fixed
        if "intercept" in values and "coefficients" in known:
            values = values | {"_centred_intercept": values["intercept"] - self.centring(known["coefficients"])}
        return values | correlation_site(values)

    def degeneracy(self, values: Values, expectations: Any, data: Sequences) -> str | None:
        thinnest = np.linalg.eigvalsh(values.get("correlation", np.eye(1)))[0]
        if np.any(values["noise_sd"] < least_squares.EXACT_RECURSION * self.scales["sd"]) or thinnest < 1e-11:
            return "the data follows an exact recursion, so the noise variance collapses (noise_sd)"
        return None


class AREstimation(_OnLags, Univariate):
    start: str

    def __post_init__(self) -> None:
        require_size("order", self.order, 1, MAX_ORDER)
        require_choice("start", self.start, ("stationary", "conditional"))
        super().__post_init__(**{"mean" if self.start == "stationary" else "intercept": self.regressors})

    @property
    def locations(self) -> tuple[str, ...]:
        return ("mean",)

    def measure(self, data: Sequences) -> dict[str, Any]:
        if self.start == "conditional":
            least_squares.require_scored(data, self.order, 1, self)
        else:
            require_fixed_stationary(self, "coefficients", self.order, "Use start='conditional'.")
        needed = self.order + 3 + self.order * (self.start == "conditional")
        require_observations(data, needed, f"an autoregression of order {self.order}")
        scales = super().measure(self.less_offsets(data))
        if self.start == "conditional":
            scales["start_sd"] = least_squares.start_sd(data, self.order)[0]
            scales["whitening"] = least_squares.LagRegression(self, scales, data, self.order).whitening()
        return scales

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        if self.start == "conditional":
            return super().guess(data, rng)
        centre, unit = self.scales["mean"], self.scales["sd"]
        y = (filled(self._within(self.less_offsets(data)))[:, 0] - centre) / unit
        coefficients, residuals = regression_guess(y, data, self.order, rng)
        return {
            "coefficients": coefficients,
            "mean": rng.normal(centre, 0.2 * unit, ()),
            "noise_sd": unit * (residuals.std() + 0.01) * rng.lognormal(0, 0.2),
        }

    def as_sites(self, values: Values) -> Values:
        if self.start == "stationary":
            return values | partial_sites(values | self.fixed, {"coefficients": 1})
        return super().as_sites(values)

    def solve(self, method: str, data: Sequences) -> Values | None:
        if method == "mle" and self.start == "conditional":
            return super().solve(method, data)
        estimator = {"least_squares": reference.ar_least_squares, "yule_walker": reference.ar_yule_walker}.get(method)
        if estimator is None:
            return None
        if self.formulas or self.held:
            raise ValueError(f"{method} takes neither regressors nor fixed parameters. Use method='mle'.")
        if method == "yule_walker" and (len(data.lengths) > 1 or not data.complete):
            raise ValueError("yule_walker needs one sequence without gaps. Use method='mle'.")
        # A gap between sequences keeps one from predicting the next.
        y = np.insert(self.values(data) - self.scales["mean"], np.flatnonzero(data.starts)[1:], np.nan)
        found: Any = estimator(y, self.order)
        if self.start == "stationary" and not is_stationary(found.coefficients):
            raise ValueError("The least-squares coefficients are not stationary. Use start='conditional'.")
        unexplained = 1 - found.coefficients.sum()
        level = self.scales["mean"] * unexplained + found.intercept
        location = {"mean": level / unexplained} if self.start == "stationary" else {"intercept": level}
        return {"coefficients": found.coefficients, "noise_sd": np.array(found.noise_sd), **location}


class VAREstimation(_OnLags, Multivariate):
    tightness: float | None
    search_width: ClassVar[int] = 2

    def __post_init__(self) -> None:
        if self.tightness is not None:
            require_positive("tightness", self.tightness)
        require_size("order", self.order, 1, MAX_ORDER)
        super().__post_init__(intercept=self.regressors)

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
        regression = least_squares.LagRegression(self, scales, data, self.order)
        if "coefficients" in self.priors:
            return scales | {"whitening": regression.whitening()}
        pooled = self.hierarchical
        within = least_squares.LagRegression(self, scales, self._demeaned(data, scales), self.order) if pooled else None
        prior = Minnesota(within or regression, self.tightness)
        return scales | {"minnesota": prior.scales, "whitening": regression.whitening(prior.as_data(prior.tightness))}
