"""The structural time series: a trend, seasons, a cycle and other parts, seen through noise."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions.transforms import AffineTransform

from seqppl.distributions import TimeVarying
from seqppl.distributions.linear_gaussian import diffuse_ratio
from seqppl.zoo.base import Dims
from seqppl.zoo.counts import DIFFUSE_WIDTH
from seqppl.zoo.estimation.structural import StructuralEstimation
from seqppl.zoo.formulas.effects import Link, lift, with_effects
from seqppl.zoo.parts import (
    Part,
    Signal,
    autoregression,
    compose,
    cycle,
    damped_trend,
    drifting_coefficients,
    dummy_season,
    level,
    linear_trend,
    trigonometric_season,
)
from seqppl.zoo.priors.polynomials import stable_coefficients


@dataclass(eq=False, repr=False)
class Structural(StructuralEstimation):
    """The structural time series, or unobserved components model: a sum of parts that each move in their own way.

        y[t] = level[t] + seasonal[t] + N(0, observation_sd)
        level[t] = level[t-1] + slope[t-1] + N(0, level_sd)
        slope[t] = slope[t-1] + N(0, slope_sd)
        seasonal[t] = -sum of seasonal[t-1-i] over the rest of a period + N(0, seasonal_sd)

    With the level alone it is the local level model, with the slope the local linear trend, and with all three the
    basic structural model. The Kalman filter integrates the states out. Parts that have a stationary law start from
    it, and the others start diffuse. Harvey (1989) and Durbin and Koopman (2012) describe these models.

    Args:
        trend: "level"; "linear" to add a slope; "damped" for a slope that returns to zero; None for a constant `mean`.
        seasonal: a whole period, for one effect in each season. Or periods and their numbers of harmonics, as in
            {7: 3, 365.25: 2}, for trigonometric seasons.
        regressors: a formula for terms added to y. Their coefficients are `regression_effect`.
        cycle: whether to add a damped stochastic cycle of unknown period.
        ar: the order of a stationary autoregression to add.
        varying: a formula for terms whose coefficients are random walks.
        emission: "gaussian"; "poisson" or "negative_binomial", for which the sum of the parts is the log of the mean;
            or "bernoulli" or "binomial", for which it is the log-odds. Counts have no `observation_sd`.
        exposure: a number or the name of a column. It multiplies a count's mean, or is a binomial's number of trials.

    Example:
        >>> import seqppl
        >>> from seqppl import zoo
        >>> data = seqppl.datasets.load("nile")
        >>> fit = seqppl.fit(zoo.Structural(), data, method="map", starts=2, progress=False)
        >>> sorted(fit.params)
        ['level_sd', 'observation_sd']
    """

    trend: str | None = "level"
    seasonal: int | Mapping[float, int] | None = None
    _: KW_ONLY
    regressors: str | None = None
    cycle: bool = False
    ar: int = 0
    varying: str | None = None
    emission: str = "gaussian"
    exposure: float | str | None = None

    def generate(self, y: Any) -> Any:
        parts = list(self.parts())
        if self.counted:
            return numpyro.sample("y", self.count_law(self.signal(parts), len(y), self.noiseless(parts)), obs=y)
        observation_sd = self._sd("observation_sd", 1.5)
        return numpyro.sample("y", self.signal(parts).observed(observation_sd, len(y)), obs=y)

    def _sd(self, name: str, width: Any) -> Any:
        """In units of the root mean square change between observations."""
        return self.parameter(name, dist.HalfNormal(width * self.scales["step"]))

    def parts(self) -> Iterator[Part]:
        """The parts that have states, each with its parameters drawn."""
        if self.trend == "level":
            yield level(self._sd("level_sd", 1.5))
        elif self.trend == "linear":
            yield linear_trend(self._sd("level_sd", 1.5), self._sd("slope_sd", 0.5))
        elif self.trend == "damped":
            damping = self.parameter("slope_damping", dist.Beta(8, 2))
            yield damped_trend(self._sd("level_sd", 1.5), self._sd("slope_sd", 0.5), damping)

        if self.dummy_period:
            yield dummy_season(self.dummy_period, self._sd("seasonal_sd", 0.5))
        elif self.harmonics:
            # Each harmonic adds its own noise to the season.
            sds = self._sd("seasonal_sd", 0.5 / np.sqrt(list(map(len, self.harmonics.values()))))
            for k, (period, harmonics) in enumerate(self.harmonics.items()):
                yield trigonometric_season(period, harmonics, lift(lambda sds, k=k: sds[k], sds))

        if self.cycle:
            above_two = AffineTransform(2.0, 1.0, domain=dist.constraints.positive)
            periods = dist.TransformedDistribution(dist.LogNormal(jnp.log(self.scales["length"]) / 2, 1), above_two)
            period, damping = self.parameter("cycle_period", periods), self.parameter("cycle_damping", dist.Beta(4, 1))
            yield cycle(self._sd("cycle_sd", 1.5), period, damping)
        if self.ar:
            yield autoregression(self.ar, stable_coefficients(self, "ar", self.ar), self._sd("ar_sd", 1.5))
        if self.varying:
            covariates, units = TimeVarying(self.call_inputs["varying"]), self.scales["varying_unit"]
            yield drifting_coefficients(covariates, self._sd("varying_sd", 0.5 / units), units)

    def signal(self, parts: list[Part]) -> Signal:
        """The sum of these parts, the regression and any `mean`."""
        m, s = self.scales["mean"], self.scales["sd"]
        offset = None if self.trend else self.parameter("mean", dist.Normal(m, 2.5 * s), s)
        if "regression" in self.formulas:
            regression = with_effects(self, "regression", jnp.zeros(()), Link(jnp.add, s))
            offset = regression if offset is None else lift(jnp.add, offset, regression)
        width = DIFFUSE_WIDTH if self.counted else diffuse_ratio(jnp.result_type(float))
        return compose(parts, offset, start=m if self.trend else 0.0, diffuse_sd=width * s)

    def parameter_dims(self) -> Dims:
        present: list[tuple[Any, Dims]] = [
            (self.trend, {"level_sd": ()}),
            (self.has_slope, {"slope_sd": ()}),
            (self.trend == "damped", {"slope_damping": ()}),
            (not self.trend, {"mean": ()}),
            (self.seasonal, {"seasonal_sd": ("period",) if self.harmonics else ()}),
            (self.cycle, {"cycle_sd": (), "cycle_period": (), "cycle_damping": ()}),
            (self.ar, {"ar": ("lag",), "ar_sd": ()}),
            (self.varying, {"varying_sd": ("term",)}),
            (not self.counted, {"observation_sd": ()}),
            (self.emission == "negative_binomial", {"dispersion": ()}),
            (True, {"regression": ()}),
        ]
        return {name: axes for wanted, dims in present if wanted for name, axes in dims.items()}

    def equations(self) -> list[str]:
        """The equations of the parts that this model has."""
        level = f"level[t] = level[t-1]{' + slope[t-1]' * self.has_slope} + N(0, level_sd)"
        slope = f"slope[t] = {'slope_damping ' * (self.trend == 'damped')}slope[t-1] + N(0, slope_sd)"
        dummies = f"seasonal[t] = -sum of seasonal[t-1-i] for i < {self.dummy_period - 1} + N(0, seasonal_sd)"
        waves = _turning("wave", "{}", "seasonal_sd", "2 pi j / period")
        turns = _turning("cycle", "cycle_damping ({})", "cycle_sd", "2 pi / cycle_period")
        parts: list[tuple[Any, str, list[str]]] = [
            (not self.trend, "mean", []),
            (self.trend, "level[t]", [level, slope] if self.has_slope else [level]),
            (self.dummy_period, "seasonal[t]", [dummies]),
            (self.harmonics, "(sum of wave[t] over each period and its harmonics j)", waves),
            (self.cycle, "cycle[t]", turns),
            (self.ar, "u[t]", ["u[t] = sum of ar[i] u[t-1-i] + N(0, ar_sd)"]),
            ("regression" in self.formulas, "regression[t]", []),
            (self.varying, "coefficient[t] x[t]", ["coefficient[t] = coefficient[t-1] + N(0, varying_sd)"]),
        ]
        terms, equations = zip(*((term, lines) for present, term, lines in parts if present), strict=True)
        signal = " + ".join(terms)
        observed = self.count_equation(signal) if self.counted else f"y[t] = {signal} + N(0, observation_sd)"
        return [observed, *(line for own in equations for line in own)]


def _turning(name: str, scaled: str, sd: str, angle: str) -> list[str]:
    first, second = f"{name}[t-1]", f"{name}_star[t-1]"
    return [
        f"{name}[t] = {scaled.format(f'cos(a) {first} + sin(a) {second}')} + N(0, {sd}), where a is {angle}",
        f"{name}_star[t] = {scaled.format(f'cos(a) {second} - sin(a) {first}')} + N(0, {sd})",
    ]
