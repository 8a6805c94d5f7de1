"""An autoregression as a regression on its lags: the closed form of its likelihood's maximum, and starts near it."""

from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from seqppl.data import Sequences
from seqppl.zoo.base import Model, Values
from seqppl.zoo.estimation.tables import complete_windows, filled, lag_table

# Residuals smaller than this, beside the data's own spread, are those of an exact recursion.
EXACT_RECURSION = 1e-7


def scored_values(data: Sequences, order: int) -> int:
    """How many observed values come after those that each sequence takes as given."""
    observed = np.add.reduceat((~np.isnan(data.table)).sum(1), np.flatnonzero(data.starts))
    return int((observed - order * data.table.shape[1]).clip(0).sum())


def require_scored(data: Sequences, order: int, minimum: int, model: object) -> None:
    found = scored_values(data, order) // data.table.shape[1]
    if found < minimum:
        raise ValueError(
            f"Too few observations for the order: {model} needs at least {minimum} beyond the first {order} of each "
            f"sequence, and the data has {found}. Give more data, or lower the order."
        )


def start_sd(data: Sequences, order: int) -> np.ndarray:
    """How far each column strays in a sequence's first `order` rows. Two lags are pooled, as one may be a period."""
    table, lag = filled(data), max(order - 1, 1)
    return np.sqrt(np.mean((table[lag:] - table[:-lag]) ** 2, 0) + np.mean(np.diff(table, axis=0) ** 2, 0))


def _triangle(matrix: np.ndarray) -> np.ndarray:
    """The square R of a QR factorisation, with no negative entry on its diagonal."""
    upper = np.linalg.qr(np.pad(matrix, ((0, max(0, matrix.shape[1] - len(matrix))), (0, 0))), mode="r")
    return upper * np.where(np.diag(upper) < 0, -1, 1)[:, None]


class LagRegression:
    """Each column on the lags of all, a constant and the terms of the intercept's formula, in standard units.

    Lags of a series in levels are nearly collinear, so all is computed from a QR factorisation and never from X'X.
    """

    def __init__(self, model: Model, scales: Any, data: Sequences, order: int, most_rows: int | None = None) -> None:
        self.model, self.order = model, order
        self.centre, self.unit = np.ravel(scales["mean"]), np.ravel(scales["sd"])
        columns = len(self.unit)
        self.lags = order * columns
        y = (filled(data) - self.centre) / self.unit
        terms, self.spread = np.zeros((len(y), 0)), np.ones(0)
        if "intercept" in scales.get("effects", {}):
            self.spread = scales["effects"]["intercept"]["spread"]
            terms = model.designs["intercept"].encode(data)["matrix"] / self.spread
        # An offset is taken from the responses, and not from the lags. Its mean stays in the constant.
        offset = model.offset(data, "intercept")
        self.mean_offset = offset.mean()
        responses = y - (offset - self.mean_offset)[:, None] / self.unit
        table = np.column_stack([lag_table(y, data, order).reshape(len(y), -1), np.ones(len(y)), terms, responses])

        whole = complete_windows(data, order)
        # Otherwise some value is in no complete window, and the regression is only near the likelihood.
        self.exact = whole.sum() * columns == scored_values(data, order)
        table = table[whole if self.exact or whole.sum() > 3 * table.shape[1] else ~np.isnan(table).any(1)]
        table = table[:: -(-len(table) // most_rows) if most_rows else 1]
        self.rows = len(table)
        self.x, self.y = np.hsplit(_triangle(table), [-columns])

    @property
    def _ridge(self) -> np.ndarray:
        """For each equation, the noise's standard deviation if the rows can tell it. As a ridge it is a wide prior."""
        spare = self.rows - self.x.shape[1]
        if spare < 2:
            return np.ones(len(self.unit))
        return np.maximum(np.linalg.norm(self.y[self.x.shape[1] :], axis=0) / np.sqrt(spare), 10 * EXACT_RECURSION)

    def _held(self) -> np.ndarray:
        """The fixed weights, a row for each equation, with NaN for the free ones. The constant's is the intercept."""
        columns, own = len(self.unit), (len(self.unit),) * (self.model.scales["sd"].ndim > 0)

        def held(name: str, shape: tuple[int, ...]) -> np.ndarray:
            return np.broadcast_to(self.model.held.get(name, np.nan), shape)

        coefficients = held("coefficients", (self.order, *own, *own)).reshape(self.order, columns, columns) * self.unit
        effects = held("intercept_effect", (*own, len(self.spread))).reshape(columns, -1) * self.spread
        constant = held("intercept", own).reshape(-1, 1) + self.mean_offset
        weights = coefficients.swapaxes(0, 1).reshape(columns, -1), constant, effects
        return np.hstack(weights) / self.unit[:, None]

    def fit(self, rng: np.random.Generator | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The weights and the residuals' covariance. With `rng`, a draw near them that exists however few the rows."""
        weights, residuals, ridge = self._held(), [], self._ridge
        level = np.pad(np.tile(self.centre / self.unit, self.order), (0, 1 + len(self.spread)))
        constant = self.x[:, self.lags]
        for column, row in enumerate(weights):
            x, y, free = self.x, self.y[:, column], np.isnan(row)
            if not free[self.lags]:
                # A fixed intercept belongs to the equation about zero.
                x, y = x + np.outer(constant, level), y + constant * self.centre[column] / self.unit[column]
            y, x, size = y - x[:, ~free] @ row[~free], x[:, free], free.sum()
            penalty = np.eye(size, size + 1) * (0 if rng is None else ridge[column] / 2)
            upper = _triangle(np.vstack([np.column_stack([x, y]), penalty]))
            if rng is None and (np.diag(upper)[:size] <= 1e-12 * np.linalg.norm(x, axis=0)).any():
                raise np.linalg.LinAlgError("The predictors are collinear.")
            noise = 0 if rng is None else ridge[column] * rng.normal(size=size)
            row[free] = solve_triangular(upper[:size, :size], upper[:size, size] + noise)
            residuals.append(y - x @ row[free])
            if free[self.lags]:
                row[self.lags] += self.centre[column] / self.unit[column] - row @ level
        squares = np.array(residuals) @ np.transpose(residuals)
        return weights, squares / self.rows if rng is None else (squares + np.diag(ridge**2)) / (self.rows + 1)

    def named(self, weights: np.ndarray, cov: np.ndarray) -> Values:
        columns, sd = len(self.unit), np.sqrt(np.diag(cov))
        coefficients, intercept, effects = np.hsplit(weights * self.unit[:, None], [self.lags, self.lags + 1])
        values = {
            "coefficients": coefficients.reshape(columns, self.order, columns).swapaxes(0, 1) / self.unit,
            "intercept": intercept[:, 0] - self.mean_offset,
            "intercept_effect": effects / self.spread,
            "noise_sd": sd * self.unit,
        }
        if self.model.scales["sd"].ndim:
            return values | {"correlation": cov / np.outer(sd, sd)}
        return {name: value[:, 0, 0] if name == "coefficients" else value[0] for name, value in values.items()}

    def with_rows(self, rows: np.ndarray) -> np.ndarray:
        """The triangle of the constant and terms, the lags and the responses, given these rows of the last two."""
        size, others = self.x.shape[1], self.x.shape[1] - self.lags
        # With the constant first, the lags' block is that of lags about their own means.
        data = np.hstack([np.roll(self.x, others, 1), self.y])
        wide_prior = np.eye(others if len(rows) else size, data.shape[1]) * self._ridge.min() / 2
        return _triangle(np.vstack([data, wide_prior, np.pad(rows, ((0, 0), (others, 0)))]))

    def whitening(self, prior: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """For `whitening.whitened`: the estimate of the coefficients, and the factors of its covariance.

        `prior` is a prior of theirs, as further rows of the lags and the responses.
        """
        size, ridge = self.x.shape[1], self._ridge
        upper = self.with_rows(np.zeros((0, self.lags + len(ridge))) if prior is None else prior)
        lags = slice(size - self.lags, size)
        inverse = solve_triangular(upper[lags, lags], np.eye(self.lags)).T / np.tile(self.unit, self.order)
        noise = _triangle(np.vstack([upper[size:, size:], np.diag(ridge)])).T / np.sqrt(self.rows + 1)
        centre = self.unit[:, None] * upper[lags, size:].T @ inverse
        return {"centre": centre, "left": self.unit[:, None] * noise, "right": inverse}


def maximum_likelihood(model: Model, data: Sequences, order: int) -> Values | None:
    """The estimate, where least squares is that: each equation has the same predictors, and no gap is among them."""
    noise_is_separate = ("noise_sd" in model.fixed) == ("correlation" in model.fixed) or data.table.shape[1] == 1
    if model.priors or model.partly_fixed or model.formulas.keys() - {"intercept"} or not noise_is_separate:
        return None
    if any(design.shared_terms for design in model.designs.values()):
        return None
    regression = LagRegression(model, model.scales, data, order)
    if not regression.exact:
        return None
    # Where the maximum is not unique, or there is none, the search takes over and says so.
    try:
        weights, cov = regression.fit()
    except np.linalg.LinAlgError:
        return None
    return regression.named(weights, cov) if np.linalg.eigvalsh(cov)[0] > EXACT_RECURSION**2 else None
