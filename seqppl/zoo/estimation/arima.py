"""Settings, input checks and starting values of the ARIMA model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from seqppl.data import Sequences, require_observations
from seqppl.data.labels import positions
from seqppl.zoo.base import Labels, Values
from seqppl.zoo.estimation.inputs import MAX_ORDER, Univariate, require_prompt_start, require_size
from seqppl.zoo.estimation.polynomials import (
    partial_sites,
    random_coefficients,
    regression_guess,
    require_fixed_stationary,
)
from seqppl.zoo.estimation.tables import filled
from seqppl.zoo.formulas.design import Formula

# By what each polynomial's coefficients are multiplied to become those of a stationary autoregression.
SIGNS = {"ar": 1, "ma": -1, "seasonal_ar": 1, "seasonal_ma": -1}
MAX_DIFFERENCES = 4


def _checked(argument: str, value: Any, letters: str, example: tuple[int, ...]) -> tuple[int, ...]:
    if not isinstance(value, Sequence | np.ndarray) or isinstance(value, str) or len(value) != len(letters):
        raise ValueError(f"{argument} must be ({', '.join(letters)}), as in {example}; got {value!r}.")
    for letter, entry in zip(letters, value, strict=True):
        require_size(f"{letter} in {argument}", entry, 0, MAX_ORDER)
    return tuple(map(int, value))


class ARIMAEstimation(Univariate):
    order: tuple[int, ...]
    seasonal_order: tuple[int, ...]
    regressors: str | None

    def __post_init__(self) -> None:
        super().__post_init__(regression=self.regressors)
        self.order = _checked("order", self.order, "pdq", (1, 1, 1))
        seasonal_order = (0, 0, 0, 0) if self.seasonal_order is None else self.seasonal_order
        self.seasonal_order = _checked("seasonal_order", seasonal_order, "PDQs", (0, 1, 1, 12))
        if any(self.seasonal_order[:3]) and self.seasonal_order[3] < 2:
            raise ValueError(
                f"The last entry of seasonal_order is the period, which must be at least 2; got {self.seasonal_order}."
            )
        if len(self.differences) > MAX_DIFFERENCES:
            raise ValueError(
                f"{self} takes {len(self.differences)} differences, and the limit is {MAX_DIFFERENCES}. Two are enough "
                "for nearly any series."
            )
        if (reach := max(sum(self.differences) + self._reach("ar"), self._reach("ma"))) > MAX_ORDER:
            raise ValueError(
                f"{self} looks back {reach:,} steps, and the limit is {MAX_ORDER}. For a long period, use sines and "
                "cosines among the regressors, or zoo.Structural(seasonal={period: harmonics})."
            )
        for name in SIGNS.keys() & self.formulas.keys():
            if Formula(self.formulas[name]).term_variables:
                raise ValueError(
                    f'{name} cannot change within a sequence, so its formula takes only random intercepts, as in "~ (1 '
                    '| id)". zoo.AR takes covariates on its coefficients.'
                )

    @property
    def orders(self) -> dict[str, int]:
        return dict(zip(SIGNS, (*self.order[::2], *self.seasonal_order[:3:2]), strict=True))

    @property
    def period(self) -> int:
        return max(self.seasonal_order[3], 1)

    @property
    def differences(self) -> tuple[int, ...]:
        """The lag of each difference that is taken."""
        return (1,) * self.order[1] + (self.period,) * self.seasonal_order[1]

    def _reach(self, name: str) -> int:
        return self.orders[name] + self.period * self.orders[f"seasonal_{name}"]

    def _differenced(self, y: np.ndarray, data: Sequences) -> np.ndarray:
        """NaN where a difference reaches back past the start of its sequence."""
        for lag in self.differences:
            y = np.where(positions(data.lengths) < lag, np.nan, y - np.roll(y, lag))
        return y

    @property
    def locations(self) -> tuple[str, ...]:
        return ("mean", "regression")

    def check(self, data: Sequences) -> None:
        super().check(data)
        require_prompt_start(self, data, len(self.differences))

    def measure(self, data: Sequences) -> dict[str, Any]:
        data = self.less_offsets(data)
        given, sequence = sum(self.differences), data.starts.cumsum()
        if (most := np.bincount(sequence, ~np.isnan(data.table[:, 0])).max()) <= given:
            subject = "the longest sequence" if len(data.lengths) > 1 else "the series"
            raise ValueError(
                f"Too few observations: {subject} is shorter than its differencing. {self} takes the first {given} "
                f"values as given, and there are {most:.0f}. Give a longer series, or take fewer differences."
            )
        needed = given + sum(self.orders.values()) + 3 - bool(given)
        require_observations(data, needed, f"{self}" + f", whose differencing alone takes {given}" * bool(given))
        for name in ("ar", "seasonal_ar"):
            require_fixed_stationary(self, name, self.orders[name], "Take a difference for each unit root.")
        scales = super().measure(data)
        return scales | {"step": self._step(data, scales["sd"]) if given else scales["sd"]}

    def _step(self, data: Sequences, sd: float) -> float:
        """The root mean square difference. Gaps are bridged only if they leave too few."""
        steps = self._differenced(data.table[:, 0], data)
        if np.count_nonzero(~np.isnan(steps)) < min(10, len(steps) / 4):
            steps = self._differenced(filled(data)[:, 0], data)
        if (step := np.sqrt(np.nanmean(steps**2))) <= 1e-12 * sd:
            raise ValueError(
                "Every difference of the data is zero, so there is no noise to model. Take fewer differences, or check "
                "the column."
            )
        return step

    def labels(self, data: Sequences) -> Labels:
        lags = {f"{name}_lag": range(1, order + 1) for name, order in self.orders.items()}
        seasonal = {dim: [self.period * lag for lag in own] for dim, own in lags.items() if dim.startswith("seasonal")}
        return {**lags, **seasonal, "state": data.columns}

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        centre, unit = self.scales["mean"], self.scales["step"]
        steps = self._differenced(filled(self.less_offsets(data))[:, 0] - centre, data) / unit
        guessed = {name: SIGNS[name] * random_coefficients(order, rng) for name, order in self.orders.items() if order}
        fitted, residuals = regression_guess(steps, data, self.orders["ar"], rng)
        # Roots of the two sides that nearly cancel make rival modes, so some starts lie anywhere.
        if self.orders["ar"] and (not self.orders["ma"] or rng.random() < 0.5):
            guessed |= {"ar": fitted} | ({"ma": 0.3 * guessed["ma"]} if self.orders["ma"] else {})
        mean = {} if self.differences else {"mean": rng.normal(centre, 0.2 * unit, ())}
        return guessed | mean | {"noise_sd": unit * (np.nanstd(residuals) + 0.01) * rng.lognormal(0, 0.2)}

    def as_sites(self, values: Values) -> Values:
        return values | partial_sites(values | self.fixed, SIGNS)
