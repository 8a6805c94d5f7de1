"""Input checks, anchors and starting values of the dynamic factor model."""

from typing import Any

import numpy as np
from scipy.linalg import qr, solve_discrete_lyapunov

from seqppl.data import Sequences, require_observations
from seqppl.data.labels import listing
from seqppl.zoo.base import Labels, Values
from seqppl.zoo.estimation.inputs import Multivariate, require_size, require_small
from seqppl.zoo.estimation.tables import lag_table, regress
from seqppl.zoo.priors.loadings import AnchoredLoadings, turn
from seqppl.zoo.priors.scaling import summarise
from seqppl.zoo.priors.sites import shaped

MAX_FACTORS, MAX_ORDER, MAX_STATES = 50, 24, 100
_EM_STEPS, _ROWS_FOR_A_GUESS = 25, 5000
# A start gives each column at least this share of its variance as noise, so that no factor begins as one column.
_LEAST_NOISE = 0.01
# A column whose noise is a smaller share than this of its surprise has in effect become a factor.
_HEYWOOD = 0.05


def _companion(coefficients: np.ndarray) -> np.ndarray:
    order, size, _ = coefficients.shape
    return np.vstack([np.hstack(list(coefficients)), np.eye((order - 1) * size, order * size)])


def _largest_root(coefficients: np.ndarray) -> float:
    return np.abs(np.linalg.eigvals(_companion(coefficients))).max()


def unconstrained(coefficients: np.ndarray) -> np.ndarray:
    """The inverse of `stationary_coefficients`; NaN if the process is not stationary."""
    order, size, _ = coefficients.shape
    if not np.isfinite(coefficients).all() or _largest_root(coefficients) >= 1:
        return np.full(coefficients.shape, np.nan)
    transition = _companion(np.concatenate([coefficients, 0 * coefficients[:1]]))
    cov = solve_discrete_lyapunov(transition, np.diag(1.0 * (np.arange(len(transition)) < size)))
    free = []
    for lag in range(1, order + 1):
        # The partial autocorrelation: that of the values `lag` apart, given those between them.
        ends, between = np.r_[:size, lag * size : (lag + 1) * size], slice(size, lag * size)
        left = cov[np.ix_(ends, ends)] - cov[ends, between] @ np.linalg.solve(cov[between, between], cov[between, ends])
        now, then = np.linalg.cholesky(left[:size, :size]), np.linalg.cholesky(left[size:, size:])
        partial = np.linalg.solve(now, np.linalg.solve(then, left[size:, :size]).T)
        free.append(np.arcsinh(np.linalg.solve(np.linalg.cholesky(np.eye(size) - partial @ partial.T), partial)))
    return np.array(free)


def _factor_analysis(y: np.ndarray, loadings: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """EM for the static model of standardised columns with gaps: the loadings, the noise variances and the scores."""
    seen, y, size = ~np.isnan(y) * 1.0, np.nan_to_num(y), loadings.shape[1]
    noise, counts = np.full(y.shape[1], 0.5), seen.sum(0)

    def summed(weights: np.ndarray, matrices: np.ndarray) -> np.ndarray:
        return (weights @ matrices.reshape(len(matrices), -1)).reshape(-1, size, size)

    for _ in range(_EM_STEPS):
        cov = np.linalg.inv(np.eye(size) + summed(seen / noise, loadings[:, :, None] * loadings[:, None]))
        scores = (cov @ (y / noise @ loadings)[..., None])[..., 0]
        products = y.T @ scores
        squares = summed(seen.T, cov + scores[:, :, None] * scores[:, None]) + 0.1 * np.eye(size)
        loadings = np.linalg.solve(squares, products[..., None])[..., 0]
        noise = np.maximum(((y**2).sum(0) - (loadings * products).sum(1)) / counts, _LEAST_NOISE)
    return loadings, noise, scores


class FactorEstimation(Multivariate):
    factors: int
    order: int
    regressors: str | None

    def __post_init__(self) -> None:
        super().__post_init__(mean=self.regressors)
        require_size("factors", self.factors, 1, MAX_FACTORS)
        require_size("order", self.order, 1, MAX_ORDER)
        require_size("The number of factors times their order", self.factors * self.order, 1, MAX_STATES)

    @property
    def loadings_prior(self) -> AnchoredLoadings:
        return AnchoredLoadings(len(self.scales["sd"]), self.factors, "told_apart" not in self.scales)

    @property
    def locations(self) -> tuple[str, ...]:
        return ("mean",)

    def measure(self, data: Sequences) -> dict[str, Any]:
        data, columns = self.less_offsets(data), len(data.columns)
        if self.factors > columns:
            raise ValueError(
                f"There are more factors than columns: {self} has {self.factors}, and the data {columns}. Use fewer "
                "factors. If each column is a sequence of its own, as with wide=True, pass the table as it is."
            )
        require_small(self, columns * (self.factors + 2), "Use fewer factors or columns.")
        require_observations(data, self.factors * (self.order + 1) + 3, f"{self.factors} factors of order {self.order}")
        if (few := (~np.isnan(data.table)).sum(0) < 2).any():
            raise ValueError(
                f"Drop {listing(np.array(data.columns)[few].tolist())}: a column needs at least two values."
            )
        scales = {name: value.reshape(-1) for name, value in summarise(data).items()}
        y = (data.table - scales["mean"]) / scales["sd"]
        # What a regression on the last value leaves, with one more pair of unrelated values for a column that has few.
        pairs = np.stack([y, lag_table(y, data, 1)[:, 0]])
        now, before = np.where(np.isnan(pairs).any(0), 0, pairs)
        left = ((now - before * (now * before).sum(0) / ((before**2).sum(0) + 1)) ** 2).sum(0)
        scales["surprise"] = scales["sd"] * np.sqrt((left + 1) / ((~np.isnan(pairs).any(0)).sum(0) + 1))

        # Pivoting picks the columns that say the most, and the most distinct things, about the factors.
        loadings, noise, _ = self._start(y, data, None)
        clarity = loadings * np.sqrt((~np.isnan(y)).sum(0) / noise)[:, None]
        scales["place"] = np.argsort(qr(clarity.T, mode="r", pivoting=True)[1])
        return scales | ({"told_apart": 0.0} if self._told_apart() else {})

    def _told_apart(self) -> bool:
        """Whether fixed coefficients already leave no rotation free. Fixed ones must be stationary."""
        if "coefficients" not in self.held:
            return False
        held = shaped("coefficients", self.held["coefficients"], (self.order, self.factors, self.factors))
        held = np.asarray(held)
        if np.isfinite(held).all() and _largest_root(held) >= 1:
            raise ValueError("The fixed coefficients are not those of a stationary process. Difference the data.")
        alike = held[:, :1, :1] * np.eye(self.factors)
        return self.factors > 1 and not all(
            np.isnan(a).all() or (a == b).all() for a, b in zip(held, alike, strict=True)
        )

    def _start(self, y: np.ndarray, data: Sequences, rng: np.random.Generator | None) -> tuple[np.ndarray, ...]:
        """Loadings, noise variances and coefficients: factor analysis, and then an autoregression of its scores."""
        some = y[:: -(-len(y) // _ROWS_FOR_A_GUESS)]
        _, strengths, directions = np.linalg.svd(np.nan_to_num(some), full_matrices=False)
        loadings = directions[: self.factors].T * (strengths[: self.factors] / np.sqrt(len(some)) + 0.01)
        if rng is not None:
            loadings = loadings + rng.normal(0, rng.choice([0.02, 0.3]), loadings.shape)
        loadings, noise, scores = _factor_analysis(y, loadings)
        weights, residuals = regress(scores, lag_table(scores, data, self.order).reshape(len(y), -1))
        root = np.linalg.cholesky((residuals.T @ residuals + np.eye(self.factors)) / (len(residuals) + 1))
        coefficients = np.linalg.inv(root) @ weights.reshape(self.order, self.factors, -1).mT @ root
        if rng is not None:
            coefficients += rng.normal(0, rng.choice([0.02, 0.2]) / self.order, coefficients.shape)
        shrink = min(1, 0.98 / max(_largest_root(coefficients), 0.5))
        return loadings @ root, noise, coefficients * shrink ** np.arange(1, self.order + 1)[:, None, None]

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        m, s, surprise = (self.scales[name] for name in ("mean", "sd", "surprise"))
        loadings, noise, coefficients = self._start((self.less_offsets(data).table - m) / s, data, rng)
        loadings = loadings * s[:, None] + rng.normal(0, 0.03, loadings.shape) * surprise[:, None]
        rotation = turn(self._anchors_first(loadings))
        return {
            "mean": rng.normal(m, s / np.sqrt(len(data.values))),
            "loadings": loadings @ rotation,
            "coefficients": rotation.T @ coefficients @ rotation,
            "noise_sd": np.minimum(np.sqrt(noise) * s, surprise) * rng.lognormal(0, 0.05, len(s)),
        }

    def _anchors_first(self, loadings: np.ndarray) -> np.ndarray:
        return (loadings / self.scales["surprise"][:, None])[np.argsort(self.scales["place"])]

    def as_sites(self, values: Values) -> Values:
        sites, rotation = {}, np.eye(self.factors)
        if "loadings" in values and not self.given("loadings"):
            standard = self._anchors_first(values["loadings"])
            rotation = turn(standard, self.loadings_prior.triangular)
            sites["_loadings"] = self.loadings_prior.entries(standard @ rotation)
        if "coefficients" in values and not self.given("coefficients"):
            sites["_dynamics"] = unconstrained(rotation.T @ values["coefficients"] @ rotation)
        return values | sites

    def degeneracy(self, values: Values, expectations: Any, data: Sequences) -> str | None:
        if (values["noise_sd"] < 1e-6 * self.scales["surprise"]).sum() > self.factors:
            return "some columns are exact combinations of others, so their noise collapses (noise_sd)"
        return None

    def impropriety(self, values: Values, data: Sequences) -> str | None:
        free = np.isnan(self.held.get("noise_sd", np.nan))
        if (silent := free & (values["noise_sd"] < _HEYWOOD * self.scales["surprise"])).any():
            return f"{listing(np.array(data.columns)[silent].tolist())} has no noise of its own (a Heywood case)"
        return None

    def labels(self, data: Sequences) -> Labels:
        factors = dict.fromkeys(("factor", "other_factor", "state"), range(self.factors))
        return factors | {"column": data.columns, "lag": range(1, self.order + 1)}

    def remarks(self, data: Sequences) -> list[str]:
        if self.given("loadings"):
            return []
        anchors = [data.columns[column] for column in np.argsort(self.scales["place"])[: self.factors]]
        if self.factors == 1:
            return [f"The factor is anchored to {listing(anchors)}, whose loading is positive."]
        zeros = ", and not at all on later ones" * self.loadings_prior.triangular
        return [f"The factors are anchored to {listing(anchors)}: each of these loads positively on its own{zeros}."]
