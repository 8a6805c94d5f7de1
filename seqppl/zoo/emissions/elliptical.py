"""Gaussian and Student-t emissions: of one column, or of several with a spherical, diagonal or full covariance."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution

from seqppl.data import Sequences
from seqppl.zoo.base import Dims, Values
from seqppl.zoo.emissions.continuous import Continuous
from seqppl.zoo.emissions.weighted import Weighted
from seqppl.zoo.estimation.inputs import require_small
from seqppl.zoo.estimation.tables import normalised
from seqppl.zoo.priors.correlation import correlation_root, correlation_site, require_independent_columns
from seqppl.zoo.priors.scaling import prior_scales
from seqppl.zoo.priors.spreads import describe_collapse, location_prior

# A t starts with these degrees of freedom. So many of its scales then lie between its quartiles.
_START_DF, _QUARTILE_RANGE = 6.0, 1.435


class Elliptical(Continuous):
    """A mean and a spread for each column, and perhaps their correlation."""

    arguments = ("covariance", "resolution")
    location = "mean"
    heavy_tails: ClassVar[bool] = False

    def joint_law(self, mean: Any, root: Any, *others: Any) -> Distribution:
        raise NotImplementedError

    def _covariance(self, columns: int) -> str:
        return (self.model.covariance or "full") if columns > 1 else "diagonal"

    @property
    def covariance(self) -> str:
        return self._covariance(math.prod(self.shape[1:]))

    def as_spread(self, by_column: np.ndarray) -> np.ndarray:
        return by_column.min() if self.covariance == "spherical" else by_column

    def require_spread(self, data: Sequences) -> None:
        varying = np.fmin.reduce(data.table) < np.fmax.reduce(data.table)
        if not (self.model.covariance == "spherical" and varying.any()):
            super().require_spread(data)

    def prior_scales(self, data: Sequences) -> dict[str, Any]:
        return prior_scales(data, self.heavy_tails)

    def measure(self, data: Sequences) -> dict[str, Any]:
        scales, columns = super().measure(data), len(data.columns)
        if self._covariance(columns) == "full" and "correlation" not in self.model.fixed:
            require_small(self.model, self.model.states * columns**2 // 2, "Use covariance='diagonal'.")
            require_independent_columns(data, "Drop that column, or use covariance='diagonal'.")
        return scales

    def dims(self) -> Dims:
        dims, square = super().dims(), ("state", "column", "other_column")
        if self.covariance == "diagonal":
            return dims
        dims |= dict.fromkeys(self.names[2:], ("state",))
        if self.covariance == "spherical":
            return dims | {self.spread: ("state",)}
        return dims | {"correlation": square, "_correlation_root": square}

    def priors(self) -> tuple[Distribution, ...]:
        scales = self.scales
        if self.covariance == "spherical":
            scales = {name: scales[name].max() for name in ("sd", "core_sd") if name in scales}
        return location_prior(self.scales), self.spread_prior(scales, self.heavy_tails)

    def emission(self, join: Callable[..., Any]) -> Any:
        if self.covariance == "diagonal":
            return super().emission(join)
        parameters, (states, columns) = self.parameters(), self.shape
        if self.covariance == "spherical":
            return join(self.spherical_law, *parameters)
        root = correlation_root(self.model, (states,), columns)
        return join(
            lambda mean, spread, *others: self.recorded(self.joint_law(mean, spread[..., None] * root, *others)),
            *parameters,
        )

    def spherical_law(self, mean: Any, spread: Any, *others: Any) -> Distribution:
        return self.recorded(self.joint_law(mean, spread[..., None, None] * jnp.eye(self.shape[1]), *others))

    def moments(self, data: Weighted, mean: np.ndarray, spread: np.ndarray, limit: float = np.inf) -> Values:
        """The parameters under this covariance. Errors count in a correlation up to `limit` spreads."""
        if self.covariance == "spherical":
            spread = np.sqrt((normalised(data.counts, np.nan) * spread**2).sum(1))
        if self.covariance != "full":
            return {"mean": mean, self.spread: spread}
        correlations = []
        for weights, centre, unit in zip(data.weights.T, mean, spread, strict=True):
            with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
                errors = np.nan_to_num((data.y - centre) / unit).clip(-limit, limit)
                products = errors.T @ (weights[:, None] * errors)
                correlations.append(products / np.sqrt(np.outer(np.diag(products), np.diag(products))))
        return {"mean": mean, self.spread: spread, "correlation": np.array(correlations)}

    def guess(self, data: Weighted) -> Values:
        values = self.estimates(data)
        values[self.spread] = self.usable(values[self.spread])
        if "correlation" in values:
            # As if with one uncorrelated row more, which keeps the matrix of a few rows regular.
            rows, identity = data.weights.sum(0)[:, None, None], np.eye(self.shape[1])
            apart = np.nan_to_num(values["correlation"]) * (1 - identity)
            values["correlation"] = identity + apart * rows / (rows + 1)
        return values

    def degeneracy(self, values: Values, weights: Callable[[], np.ndarray], data: Sequences) -> str | None:
        if self.covariance == "full" and "correlation" not in self.model.fixed:
            thinnest = np.linalg.eigvalsh(np.nan_to_num(values["correlation"]))[:, 0]
            flat = thinnest < np.where(weights().sum(0) < 2 * self.shape[1] + 2, 1e-3, 1e-11)
            if flat.any():
                state = int(flat.argmax())
                return describe_collapse("correlation", self.model.state_names[state], weights()[:, state], data)
        return super().degeneracy(values, weights, data)

    def as_sites(self, values: Values) -> Values:
        return correlation_site(values)


class Gaussian(Elliptical):
    names = ("mean", "sd")
    spread = "sd"
    exact = True

    def law(self, mean: Any, sd: Any) -> Distribution:
        return dist.Normal(mean, sd)

    def joint_law(self, mean: Any, root: Any, *others: Any) -> Distribution:
        return dist.MultivariateNormal(mean, scale_tril=root)

    def spherical_law(self, mean: Any, spread: Any, *others: Any) -> Distribution:
        return self.recorded(dist.Normal(mean, spread[..., None])).to_event(1)

    def closed_form(self, data: Sequences) -> bool:
        if self.covariance == "full":
            missing = np.isnan(data.table)
            if (missing.any(1) & ~missing.all(1)).any() or {"sd", "correlation"} & set(self.model.fixed):
                return False
        return super().closed_form(data)

    def estimates(self, data: Weighted) -> Values:
        return self.moments(data, data.mean, data.sd)


class StudentT(Elliptical):
    """With a diagonal covariance the columns are independent, each with its own degrees of freedom."""

    names = ("mean", "scale", "df")
    spread = "scale"
    heavy_tails = True

    def priors(self) -> tuple[Distribution, ...]:
        return *super().priors(), dist.Gamma(2.0, 0.1)

    def law(self, mean: Any, scale: Any, df: Any) -> Distribution:
        return dist.StudentT(df, mean, scale)

    def joint_law(self, mean: Any, root: Any, *others: Any) -> Distribution:
        return dist.MultivariateStudentT(others[0], mean, root)

    def estimates(self, data: Weighted) -> Values:
        lower, median, upper = data.quantiles(0.25, 0.5, 0.75)
        scale = np.where(upper > lower, (upper - lower) / _QUARTILE_RANGE, data.sd)
        df = np.full(self.shape[: len(self.dims()["df"])], _START_DF)
        return self.moments(data, median, scale, limit=3) | {"df": df}
