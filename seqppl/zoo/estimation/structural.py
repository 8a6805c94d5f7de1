"""Settings, input checks and starting values of the structural time series."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from seqppl.arguments import require_choice, require_whole
from seqppl.data import Sequences, require_observations, require_variation
from seqppl.zoo.base import Labels, Values
from seqppl.zoo.counts import SignalOfCounts
from seqppl.zoo.estimation.inputs import require_prompt_start, require_size
from seqppl.zoo.estimation.polynomials import partial_sites, random_coefficients, require_fixed_stationary
from seqppl.zoo.estimation.tables import changes, filled
from seqppl.zoo.formulas.design import Design, Formula
from seqppl.zoo.parts import Part

MAX_SEASONS = 60
MAX_STATES = 200


def _checked_harmonics(seasonal: Mapping[Any, Any]) -> dict[float, int]:
    """Each period and its number of harmonics, in Python's own numbers."""
    checked: dict[float, int] = {}
    for period, count in seasonal.items():
        if not isinstance(period, int | float | np.integer | np.floating) or not 2 <= period < math.inf:
            raise ValueError(
                f"seasonal maps periods of at least 2 steps to numbers of harmonics, as in {{7: 3, 365.25: 2}}; "
                f"got the period {period!r}."
            )
        count = require_whole(f"The number of harmonics of the period {period:g}", count, minimum=1)
        if count > period / 2:
            raise ValueError(
                f"A period of {period:g} holds at most {int(period // 2)} harmonics, and seasonal asks for {count:,}. "
                "A faster wave cannot be told from a slower one. Use fewer harmonics."
            )
        require_size(f"The number of harmonics of the period {period:g}", count, 1, MAX_STATES // 2)
        checked[_plain(period)] = count
    return checked


def _plain(period: Any) -> float:
    """A period as an int if it is whole. One that has been a key in JSON is text."""
    return int(float(period)) if float(period).is_integer() else float(period)


def _uncentred(design: Design, data: Sequences) -> np.ndarray:
    """A step in a coefficient moves y in proportion to the covariate itself, so its origin is part of the model."""
    return design.encode(data)["matrix"] + design.centre


class StructuralEstimation(SignalOfCounts):
    trend: str | None
    seasonal: int | Mapping[float, int] | None
    regressors: str | None
    cycle: bool
    ar: int
    varying: str | None
    search_width: ClassVar[int] = 8

    def __post_init__(self) -> None:
        super().__post_init__(regression=self.regressors)
        self.drifting: Design | None = None
        require_choice("trend", self.trend, ("level", "linear", "damped", None))
        require_choice("cycle", self.cycle, (False, True))
        require_size("ar, the order,", self.ar, 0, MAX_STATES)
        self._check_seasonal()
        self.check_emission()
        if not (self.trend or self.seasonal or self.cycle or self.ar or self.varying):
            raise ValueError("With trend=None nothing is left that moves. Add seasonal=, cycle=, ar= or varying=.")
        if self.varying and (Formula(self.varying).groups or not Formula(self.varying).term_variables):
            raise ValueError(
                f'varying names covariates, as in "~ x + z"; got {self.varying!r}. The level is the intercept that '
                "drifts, and each sequence has its own coefficients."
            )
        if self.varying and (Formula(self.varying).offsets or Formula(self.varying).shared):
            raise ValueError(
                f"varying gives each term a coefficient that drifts, so it takes neither offset(...) nor shared(...); "
                f"got {self.varying!r}. Put an offset in regressors=, and write the other terms plainly."
            )
        self._require_few_states(0)

    def _check_seasonal(self) -> None:
        if isinstance(self.seasonal, Mapping):
            if len(self.seasonal) > MAX_STATES // 2:
                raise ValueError(f"seasonal has {len(self.seasonal):,} periods, and the limit is {MAX_STATES // 2}.")
            self.seasonal = _checked_harmonics(self.seasonal) or None
        elif isinstance(self.seasonal, int | np.integer) and self.seasonal > MAX_SEASONS:
            raise ValueError(
                f"seasonal is {self.seasonal:,}, and the limit is {MAX_SEASONS}. Describe a longer period by a few "
                f"harmonics, as in seasonal={{{self.seasonal}: 4}}."
            )
        elif self.seasonal is not None and not (isinstance(self.seasonal, int | np.integer) and self.seasonal >= 2):
            raise ValueError(
                f"seasonal, the period, must be a whole number, at least 2; got {self.seasonal!r}. For several periods "
                "or a fractional one, give each its number of harmonics, as in {7: 3, 365.25: 2}."
            )

    def _require_few_states(self, drifting: int) -> None:
        states = self._diffuse_states + (self.trend == "damped") + 2 * self.cycle + self.ar + drifting
        if states > MAX_STATES:
            raise ValueError(
                f"{self} has {states:,} states, and the limit is {MAX_STATES}. Use fewer harmonics or terms."
            )

    @property
    def has_slope(self) -> bool:
        return self.trend in ("linear", "damped")

    @property
    def dummy_period(self) -> int:
        return 0 if isinstance(self.seasonal, Mapping) else self.seasonal or 0

    @property
    def harmonics(self) -> dict[float, list[int]]:
        """Those of each period. One that a shorter period has too is left to it, since no data could divide it."""
        if not isinstance(self.seasonal, Mapping):
            return {}
        counts = {_plain(period): count for period, count in self.seasonal.items()}

        def taken(frequency: float, period: float) -> bool:
            shorter = ((frequency * other, count) for other, count in counts.items() if other < period)
            return any(math.isclose(j, round(j)) and round(j) <= count for j, count in shorter)

        return {
            period: [j for j in range(1, count + 1) if j == 1 or not taken(j / period, period)]
            for period, count in counts.items()
        }

    @property
    def _diffuse_states(self) -> int:
        """How many states start diffuse, not counting drifting coefficients."""
        waves = sum(2 - (2 * j == period) for period, harmonics in self.harmonics.items() for j in harmonics)
        return bool(self.trend) + (self.trend == "linear") + max(self.dummy_period - 1, 0) + waves

    def noiseless(self, parts: list[Part]) -> list[int]:
        """The states that no noise reaches, because their standard deviations are fixed at zero."""
        zero = set(self.scales.get("zero", ()))
        trend = ["level_sd" in zero and (not self.has_slope or "slope_sd" in zero), "slope_sd" in zero]
        names = [*["seasonal_sd"] * (len(self.harmonics) or bool(self.seasonal)), *[""] * (self.cycle + bool(self.ar))]
        still = trend[: bool(self.trend) + self.has_slope]
        for name, part in zip([*names, "varying_sd"], parts[bool(self.trend) :], strict=False):
            still += [name in zero] * part.shown.shape[1]
        return np.flatnonzero(still).tolist()

    @property
    def covariates(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*super().covariates, *(Formula(self.varying).variables if self.varying else ())]))

    def inputs(self, data: Sequences) -> dict[str, Any]:
        return super().inputs(data) | ({"varying": _uncentred(self.drifting, data)} if self.drifting else {})

    def check(self, data: Sequences) -> None:
        super().check(data)
        require_prompt_start(self, data, 1 + (self.trend == "linear"))

    def measure(self, data: Sequences) -> dict[str, Any]:
        drifting = self._measure_varying(data)
        size = self._diffuse_states + len(drifting.get("varying_unit", ()))
        require_observations(data, size + 2, f"{self}, whose start alone takes {size}")
        if max(data.lengths) <= size:
            raise ValueError(f"Too few observations: {self} needs a sequence of more than {size}. Give longer ones.")
        self._require_stationary_parts()
        if self.counted:
            require_variation(
                data if self.exposure is None or not np.nanmax(data.table) else self.on_signal_scale(data)
            )
        signal = self.on_signal_scale(data)
        scales, steps = super().measure(signal), changes(signal)
        step = np.sqrt(np.mean((steps - steps.mean() * (self.trend == "linear")) ** 2)) if len(steps) else 0
        scales["step"] = step
        if self.counted:
            # Keys, unlike values, are known when the model is compiled.
            zero = {name: 0.0 for name, value in self.fixed.items() if name.endswith("_sd") and not value.any()}
            scales = self.count_scales(data, scales) | ({"zero": zero} if zero else {})
        elif step <= 1e-12 * scales["sd"]:
            raise ValueError("The data lies exactly on its trend, so there is no noise to model. Check the column.")
        return scales | drifting | ({"length": float(max(data.lengths))} if self.cycle else {})

    def _measure_varying(self, data: Sequences) -> dict[str, np.ndarray]:
        if not self.varying:
            return {}
        self.drifting = design = Design(Formula(self.varying), data)
        self._require_few_states(len(design.terms))
        regression = self.designs.get("regression")
        constant = regression.terms + regression.shared_terms if regression else ()
        if twice := [term for term in design.terms if term in constant]:
            raise ValueError(
                f"The term {twice[0]!r} is in both regressors and varying. A drifting coefficient has its own level, "
                "so leave it out of regressors."
            )
        return {"varying_unit": np.sqrt(np.mean(_uncentred(design, data) ** 2, 0))}

    def _require_stationary_parts(self) -> None:
        instead = {"slope_damping": "trend='linear'", "cycle_damping": "seasonal={period: 1}"}
        for name in instead.keys() & self.fixed.keys():
            if np.any(self.fixed[name] == 1):
                raise ValueError(f"{name} is fixed at 1, which leaves no stationary start. Use {instead[name]}.")
        require_fixed_stationary(self, "ar", self.ar, "Use a trend for a unit root.")

    def labels(self, data: Sequences) -> Labels:
        seasons = [f"seasonal_{period}" for period in self.harmonics]
        states = [
            *["level"] * bool(self.trend),
            *["slope"] * self.has_slope,
            *(seasons if len(seasons) > 1 else ["seasonal"] * bool(self.seasonal)),
            *["cycle"] * self.cycle,
            *["ar"] * bool(self.ar),
        ]
        offset = ["regression"] if "regression" in self.formulas else ["mean"] * (not self.trend)
        taken = (*states, *offset, "slope", "irregular")
        terms = self.drifting.terms if self.drifting else ()
        states += [f"`{term}`" if term in taken else term for term in terms]
        return {
            "state": states,
            "part": [*(name for name in states if name != "slope"), *offset, *["irregular"] * (not self.counted)],
            "term": terms,
            "period": list(self.harmonics),
            "lag": range(1, self.ar + 1),
        }

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        step, waves = self.scales["step"], np.array([len(harmonics) for harmonics in self.harmonics.values()])
        sizes = {
            "level": 0.4,
            "slope": 0.03,
            "seasonal": 0.02 / waves if len(waves) else 0.1,
            "observation": 0.4,
            "cycle": 0.4,
            "ar": 0.4,
            "varying": 0.1 / self.scales.get("varying_unit", 1),
        }
        guessed = {f"{name}_sd": size * step * rng.lognormal(size=np.shape(size)) for name, size in sizes.items()}
        guessed |= {
            "mean": rng.normal(self.scales["mean"], 0.2 * self.scales["sd"]),
            "ar": random_coefficients(self.ar, rng),
            "dispersion": rng.uniform(0.1, 0.6),
            "slope_damping": rng.uniform(0.7, 0.95),
            "cycle_damping": rng.uniform(0.7, 0.97),
        }
        if self.cycle:
            guessed["cycle_period"] = self._likely_period(data, rng)
        return {name: np.asarray(guessed[name]) for name in self.parameter_dims() if name in guessed}

    def _likely_period(self, data: Sequences, rng: np.random.Generator) -> float:
        """Drawn from the prior, weighted by the periodogram of the changes away from the seasons' own frequencies."""
        steps = np.diff(filled(self.on_signal_scale(data))[:, 0])[~data.starts[1:]]
        size = 2 * len(steps) + 1
        frequency, power = np.fft.rfftfreq(size)[1:], np.abs(np.fft.rfft(steps - steps.mean(), size)[1:]) ** 2
        seasons: dict[Any, Any] = self.harmonics or {self.dummy_period: range(1, self.dummy_period // 2 + 1)}
        for period, harmonics in seasons.items():
            for j in harmonics:
                power[np.abs(frequency - j / period) < 4 / size] = 0
        above_two = 1 / frequency - 2
        prior = np.exp(-((np.log(above_two) - np.log(self.scales["length"]) / 2) ** 2) / 2) / (above_two * frequency**2)
        weights = prior * power if power.any() else prior
        return 2 + rng.choice(above_two, p=weights / weights.sum())

    def as_sites(self, values: Values) -> Values:
        return values | partial_sites(values | self.fixed, {"ar": 1} if self.ar else {})
