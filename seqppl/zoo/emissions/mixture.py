"""In each state, a mixture of Gaussians for a single column."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution
from scipy.special import softmax

from seqppl.data import Sequences, require_one_column
from seqppl.zoo.base import Dims, Values
from seqppl.zoo.emissions.continuous import Continuous
from seqppl.zoo.emissions.weighted import Weighted
from seqppl.zoo.priors.spreads import collapse, location_prior
from seqppl.zoo.priors.supports import SortedNormal, SparseDirichlet


class GaussianMixture(Continuous):
    names = ("mean", "sd", "weight")
    arguments = ("components", "resolution")
    location = "mean"
    spread = "sd"

    @property
    def components(self) -> int:
        return self.model.components or 2

    def check(self, data: Sequences) -> None:
        require_one_column(data, "Each gaussian_mixture family")

    def dims(self) -> Dims:
        return dict.fromkeys((*self.names, "_ordered_mean"), ("state", "component"))

    def law(self, mean: Any, sd: Any, weight: Any) -> Distribution:
        return dist.MixtureSameFamily(dist.Categorical(weight), self.recorded(dist.Normal(mean, sd)))

    def emission(self, join: Callable[..., Any]) -> Any:
        model, name, shape = self.model, self.prefix + "mean", (self.model.states, self.components)

        def ordered_means() -> Any:
            # Components have labels to switch as well, and ordering their means pins those down.
            prior = SortedNormal(2.5, self.components).expand(shape[:1])
            scores = model.parameter(f"_{self.prefix}ordered_mean", prior, effects=False)
            return self.scales["mean"] + self.scales["sd"] * scores

        mean = model.parameter(name, location_prior(self.scales).expand(shape), self.scales["sd"], build=ordered_means)
        sd = self.parameter("sd", self.spread_prior(self.scales).expand(shape))
        return join(self.law, mean, sd, self.parameter("weight", SparseDirichlet(2.0, np.ones(shape, bool))))

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        sd, even = self.usable(data.sd)[:, None], np.ones((self.model.states, self.components))
        return data.mean[:, None] + sd * np.linspace(-0.8, 0.8, self.components), 0.6 * sd * even, even / len(even.T)

    def degeneracy(self, values: Values, weights: Callable[[], np.ndarray], data: Sequences) -> str | None:
        if self.spread_is_fixed or any(self.prefix + name in self.model.formulas for name in self.names):
            return super().degeneracy(values, weights, data)
        # It is a component that collapses, so each is judged as a state would be.
        mean, sd, weight = (values[self.prefix + name] for name in self.names)
        with np.errstate(all="ignore"):
            blurred = np.hypot(sd, self.width / 2)
            errors = np.nan_to_num((data.values[:, None, None] - mean) / blurred)
            shares = np.nan_to_num(softmax(np.log(weight / blurred) - errors**2 / 2, -1))
        by_component = (weights()[..., None] * shares).reshape(len(shares), -1)
        labels = [label for label in self.model.state_names for _ in range(self.components)]
        return collapse(sd.ravel(), self.density_resolution, by_component, data, self.prefix + "sd", labels)

    def as_sites(self, values: Values) -> Values:
        if "mean" not in values:
            return {}
        return {"_ordered_mean": (values["mean"] - self.scales["mean"]) / self.scales["sd"]}
