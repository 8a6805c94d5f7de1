"""The Minnesota prior of a vector autoregression's coefficients (Litterman, 1986).

    coefficients[lag, i, j] ~ N(centre, tightness noise[i] / (noise[j] lag))

The centre is a random walk for a column in levels, and white noise for any other. `noise` is what each column's own
lags leave of it.
"""

import numpy as np

from seqppl.zoo.estimation.least_squares import EXACT_RECURSION, LagRegression

# From Litterman's own value to one that hardly shrinks.
_TIGHTNESSES = (0.2, 0.3, 0.5, 1.0, 2.0, 5.0)


class Minnesota:
    """Unless the tightness is given, it is the one with the highest marginal likelihood."""

    def __init__(self, regression: LagRegression, tightness: float | None) -> None:
        self.regression, columns = regression, len(regression.unit)
        first_lag = np.array([self._on_own_lags(column, 1)[0] for column in range(columns)])
        # Whichever of 0 and 1 is nearer.
        self.centre = np.eye(regression.lags, columns) * (first_lag > 0.5)
        self.noise = np.array([self._on_own_lags(column, regression.order)[1] for column in range(columns)])
        self.tightness = tightness or max(_TIGHTNESSES, key=self._log_evidence)

    def _on_own_lags(self, column: int, order: int) -> tuple[float, float]:
        """The first lag's coefficient and the noise's standard deviation, in standard units."""
        regression = self.regression
        own = np.r_[np.arange(order) * len(regression.unit) + column, regression.lags : regression.x.shape[1]]
        weights = np.linalg.lstsq(regression.x[:, own], regression.y[:, column])[0]
        spare = regression.rows - len(own)
        left = np.linalg.norm(regression.y[:, column] - regression.x[:, own] @ weights)
        return weights[0], max(left / np.sqrt(spare), EXACT_RECURSION) if spare > 1 else 1.0

    def _weights(self, tightness: float) -> np.ndarray:
        return np.outer(np.arange(1, self.regression.order + 1), self.noise).ravel() / tightness

    def as_data(self, tightness: float) -> np.ndarray:
        """The prior as further rows of the regression: the lags, and then the responses."""
        return self._weights(tightness)[:, None] * np.hstack([np.eye(len(self.centre)), self.centre])

    def _log_evidence(self, tightness: float) -> float:
        """Up to a constant, under the conjugate prior whose noise covariance has the mean diag(noise^2)."""
        regression, columns = self.regression, len(self.noise)
        noise_rows = np.pad(np.diag(self.noise), ((0, 0), (regression.lags, 0)))
        pivots = np.diag(regression.with_rows(np.vstack([self.as_data(tightness), noise_rows])))
        of_lags, of_noise = np.log(pivots[-columns - regression.lags : -columns]), np.log(pivots[-columns:])
        occam = columns * (np.log(self._weights(tightness)) - of_lags).sum()
        return occam - (regression.rows + columns + 1) * of_noise.sum()

    @property
    def scales(self) -> dict[str, np.ndarray]:
        """In the data's units."""
        noise, columns = self.noise * self.regression.unit, len(self.noise)
        return {"own_lag": np.diag(self.centre[:columns]), "noise": noise, "tightness": np.array(self.tightness)}
