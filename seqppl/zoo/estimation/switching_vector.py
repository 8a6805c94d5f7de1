"""Input checks, starting values and the M-step of the regime-switching vector autoregression."""

from typing import Any

import numpy as np

from seqppl.data import Sequences, require_observations
from seqppl.zoo.base import Labels, Values
from seqppl.zoo.estimation import least_squares
from seqppl.zoo.estimation.chain import guess_chain, guess_path
from seqppl.zoo.estimation.inputs import MAX_ORDER, Multivariate, require_size, require_small
from seqppl.zoo.estimation.switching import RegimesOnLags
from seqppl.zoo.estimation.tables import complete_windows, filled, lag_table, regress
from seqppl.zoo.formulas.effects import mean_offset
from seqppl.zoo.priors.correlation import correlation_site, require_independent_columns
from seqppl.zoo.priors.scaling import summarise
from seqppl.zoo.priors.spreads import describe_collapse

_PARTS = ("intercept", "coefficients", "covariance")


class SwitchingVAREstimation(RegimesOnLags, Multivariate):
    def __post_init__(self) -> None:
        super().__post_init__()
        require_size("order", self.order, 1, MAX_ORDER)
        self.require_switching(_PARTS, self.order + 1)

    def centring(self, coefficients: Any) -> Any:
        drift = self.scales["mean"] - coefficients.sum(-3) @ self.scales["mean"]
        return drift.mean(0) if drift.ndim > 1 and "intercept" not in self.switching else drift

    def measure(self, data: Sequences) -> dict[str, Any]:
        columns = len(data.columns)
        if columns < 2:
            raise ValueError("A switching vector autoregression needs several columns. For one, use zoo.SwitchingAR.")
        require_small(self, self.states * (self.order + 1) * columns**2, "Lower the order, or use fewer columns.")
        least_squares.require_scored(data, self.order, 2 * self.states + 1, self)
        require_observations(data, 2 * self.order + columns + 2, f"a vector autoregression of order {self.order}")
        scales = summarise(data)
        require_independent_columns(data, "Drop that column.")
        return scales | {"start_sd": least_squares.start_sd(data, self.order)}

    def labels(self, data: Sequences) -> Labels:
        return {"lag": range(1, self.order + 1)} | dict.fromkeys(("column", "other_column"), data.columns)

    def _regression(self, data: Sequences) -> tuple[np.ndarray, np.ndarray]:
        """The standardised rows, and their predictors: the lags, then a constant."""
        y = (filled(data) - self.scales["mean"]) / self.scales["sd"]
        responses = y - self.push(data)[:, None] / self.scales["sd"]
        return responses, np.column_stack(
            [np.nan_to_num(lag_table(y, data, self.order)).reshape(len(y), -1), np.ones(len(y))]
        )

    def _least_squares(self, data: Sequences, weights: np.ndarray, pooled_rows: float = 0.0) -> Values:
        """Each regime's own regression, by its `weights` and so many rows' worth of all the data."""
        (y, x), unit = self._regression(data), self.scales["sd"]
        scored = ~np.isnan(lag_table(y[:, 0], data, self.order)).any(1) & ~np.isnan(data.table).all(1)
        slopes, covs = [], []
        for own in (weights[scored] + pooled_rows / scored.sum()).T:
            left, right = (np.sqrt(own)[:, None] * table[scored] for table in (x, y))
            slopes.append(np.linalg.lstsq(left, right)[0].T)
            errors = right - left @ slopes[-1].T
            covs.append(errors.T @ errors / (own.sum() or np.nan))
        table, cov = unit[:, None] * np.array(slopes), np.array(covs)
        coefficients = table[..., :-1].reshape(self.states, len(unit), self.order, -1).swapaxes(1, 2) / unit
        sd = np.sqrt(cov.diagonal(0, 1, 2))
        with np.errstate(invalid="ignore", divide="ignore"):
            correlation = cov / sd[:, None] / sd[..., None]
        intercept = table[..., -1] + self.scales["mean"] - coefficients.sum(1) @ self.scales["mean"]
        return {"intercept": intercept, "coefficients": coefficients, "noise_sd": sd * unit, "correlation": correlation}

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        y, x = self._regression(data)
        residuals = regress(y, x)[1]
        # Regimes may differ in their level, in their spread or in how they follow the last row.
        size = np.convolve(np.log(np.square(residuals).mean(1) + residuals.var() / 10), np.ones(5), "same")
        candidates = [y, residuals, size[:, None], residuals * x[:, : y.shape[1]]]
        return self.guess_from(guess_path(self, candidates[rng.integers(len(candidates))], data, rng), data, rng)

    def guess_from(self, path: np.ndarray, data: Sequences, rng: np.random.Generator) -> Values:
        values, weights = guess_chain(self, path, data)
        own = self._least_squares(data, weights, (self.order + 1.0) * len(data.columns))
        # A few rows may be fitted exactly.
        own["noise_sd"] += least_squares.EXACT_RECURSION * self.scales["sd"]
        own["correlation"] = 0.99 * np.nan_to_num(own["correlation"]) + np.eye(len(data.columns))
        own["correlation"][:, *np.diag_indices(len(data.columns))] = 1
        centred = own["intercept"] - self.scales["mean"] + own["coefficients"].sum(1) @ self.scales["mean"]
        parts = {
            "intercept": "intercept",
            "coefficients": "coefficients",
            "noise_sd": "covariance",
            "correlation": "covariance",
        }
        own = {
            name: value if parts[name] in self.switching else value.mean(0)
            for name, value in (own | {"intercept": centred}).items()
        }
        intercept = own["intercept"] + self.centring(own["coefficients"]) - mean_offset(self, "intercept")
        return values | own | {"intercept": intercept}

    def as_sites(self, values: Values) -> Values:
        return super().as_sites(values) | correlation_site(values)

    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        updates = super().maximise(expectations, values, data)
        whole = complete_windows(data, self.order).sum() * len(data.columns)
        own = self.fixed.keys() - {"transition", "initial"}
        if self.formulas or own or len(self.switching) < 3 or whole < least_squares.scored_values(data, self.order):
            return updates
        estimates = self._least_squares(data, self.regime_weights(expectations, data))
        # A regime that explains no row keeps its parameters.
        used = np.isfinite(estimates["noise_sd"]).all(1)
        return updates | self.as_sites(
            {name: np.where(used, new.T, values[name].T).T for name, new in estimates.items()}
        )

    def degeneracy(self, values: Values, expectations: Any, data: Sequences) -> str | None:
        """A regime that has hardly more rows than coefficients fits some combination of its columns exactly."""
        if "covariance" not in self.switching or {"noise_sd", "correlation"} <= self.fixed.keys():
            return None
        sd = values["noise_sd"] / values["noise_sd"].max(0)
        thinnest = np.linalg.eigvalsh(np.nan_to_num(sd[:, None] * values["correlation"] * sd[..., None]))[:, 0]
        thinnest /= thinnest.max() or 1
        if thinnest.min() > 2.5e-3:
            return None
        weights = self.regime_weights(expectations(), data)
        flat = thinnest < np.where(weights.sum(0) < (self.order + 2) * len(data.columns) + 3, 2.5e-3, 1e-14)
        state = int(flat.argmax())
        return describe_collapse("noise_sd", state, weights[:, state], data) if flat.any() else None
