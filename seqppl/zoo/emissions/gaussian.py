"""Gaussian emissions: scalar, spherical, diagonal, full, and mixtures."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints

from seqppl.data import Sequences, require_one_column
from seqppl.zoo.base import Dims, Values, require_small
from seqppl.zoo.correlation import correlation_root, correlation_site, require_independent_columns
from seqppl.zoo.effects import link_for
from seqppl.zoo.emissions.family import Family, Weighted
from seqppl.zoo.regimes import normalised
from seqppl.zoo.supports import SortedNormal, SparseDirichlet


class Gaussian(Family):
    names = ("mean", "sd")
    spread = "sd"

    @property
    def covariance(self) -> str:
        return self.model.covariance if math.prod(self.shape[1:]) > 1 else "diagonal"

    @property
    def spread_scales(self) -> Any:
        if self.covariance != "spherical":
            return self.scales
        return {"sd": self.scales["sd"].max(), "resolution": self.scales["resolution"].min()}

    def measure(self, data: Sequences) -> dict[str, np.ndarray]:
        columns = len(data.columns)
        scales = super().measure(data)
        if self.model.covariance == "full" and columns > 1:
            require_small(self.model, self.model.states * columns**2 // 2, "Use covariance='diagonal'.")
            require_independent_columns(data, "Drop that column, or use covariance='diagonal'.")
        return scales

    def dims(self) -> Dims:
        square = ("state", "column", "other_column")
        extra: dict[str, Dims] = {
            "spherical": {"sd": ("state",)},
            "full": {"correlation": square, "_correlation_root": square},
        }
        return super().dims() | extra.get(self.covariance, {})

    def priors(self) -> tuple[Distribution, ...]:
        return self.location_prior(), self.spread_prior()

    def law(self, mean: Any, sd: Any) -> Distribution:
        return dist.Normal(mean, sd)

    def emission(self, join: Callable[..., Any]) -> Any:
        if self.covariance == "diagonal":
            return super().emission(join)
        states, columns = self.shape
        mean = self.parameter("mean", self.location_prior().expand(self.shape))
        if self.covariance == "spherical":
            sd = self.parameter("sd", self.spread_prior().expand((states,)))
            return join(lambda mean, sd: dist.Normal(mean, sd[..., None]).to_event(1), mean, sd)

        sd = self.parameter("sd", self.spread_prior().expand(self.shape))
        root = correlation_root(self.model, (states,), columns)
        return join(lambda mean, sd: dist.MultivariateNormal(mean, scale_tril=sd[..., None] * root), mean, sd)

    def closed_form(self, data: Sequences) -> bool:
        if self.covariance != "full":
            return True
        missing = np.isnan(data.table)
        return not (missing.any(1) & ~missing.all(1)).any() and not {"sd", "correlation"} & set(self.model.fixed)

    def estimates(self, data: Weighted) -> Values:
        if self.covariance == "diagonal":
            return {"mean": data.mean, "sd": data.sd}
        if self.covariance == "spherical":
            counts = data.weights.T @ ~np.isnan(data.y)
            return {
                "mean": data.mean,
                "sd": np.sqrt((normalised(counts, counts * np.nan) * data.sd**2).sum(1)),
            }
        correlations = []
        for weights, mean, sd in zip(data.weights.T, data.mean, data.sd, strict=True):
            with np.errstate(invalid="ignore", divide="ignore"):
                errors = np.nan_to_num((data.y - mean) / sd)
                products = errors.T @ (weights[:, None] * errors)
                correlations.append(products / np.sqrt(np.outer(np.diag(products), np.diag(products))))
        return {"mean": data.mean, "sd": data.sd, "correlation": np.array(correlations)}

    def collapsed(self, values: Values, visits: np.ndarray) -> int | None:
        if self.covariance == "full":
            thinnest = np.linalg.eigvalsh(np.nan_to_num(values["correlation"]))[:, 0]
            flat = thinnest < np.where(visits < 2 * self.shape[1] + 2, 1e-3, 1e-11)
            if flat.any():
                return int(flat.argmax())
        return super().collapsed(values, visits)

    def as_sites(self, values: Values) -> Values:
        return correlation_site(values)


class GaussianMixture(Family):
    """In each state, a mixture of Gaussians for a single column."""

    names = ("mean", "sd", "weight")
    spread = "sd"

    def check(self, data: Sequences) -> None:
        require_one_column(data, "Each gaussian_mixture family")

    def dims(self) -> Dims:
        return dict.fromkeys((*self.names, "_ordered_mean"), ("state", "component"))

    def emission(self, join: Callable[..., Any]) -> Any:
        model, name, shape = self.model, self.prefix + "mean", (self.model.states, self.model.components)

        def ordered_means() -> Any:
            # Components have labels to switch as well, and ordering their means pins those down.
            prior = SortedNormal(2.5, model.components).expand(shape[:1])
            return self.scales["mean"] + self.scales["sd"] * model.sample(f"_{self.prefix}ordered_mean", prior)

        mean = model.varied(
            name, model.derive(name, shape, ordered_means), link_for(constraints.real, self.scales["sd"])
        )
        sd = self.parameter("sd", self.spread_prior().expand(shape))
        weight = self.parameter("weight", SparseDirichlet(2.0, np.ones(shape, bool)))
        return join(
            lambda mean, sd, weight: dist.MixtureSameFamily(dist.Categorical(weight), dist.Normal(mean, sd)),
            mean,
            sd,
            weight,
        )

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        offsets = np.linspace(-0.8, 0.8, self.model.components)
        even = np.ones((self.model.states, self.model.components))
        return (
            data.mean[:, None] + data.sd[:, None] * offsets,
            0.6 * data.sd[:, None] * even,
            normalised(even),
        )

    def as_sites(self, values: Values) -> Values:
        if "mean" not in values:
            return {}
        return {"_ordered_mean": (values["mean"] - self.scales["mean"]) / self.scales["sd"]}
