"""What an emission family supplies: default priors, a law, and an estimate from weighted data."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints, transforms

from seqppl.data import Sequences
from seqppl.zoo.base import Dims, Values
from seqppl.zoo.scaling import filled, summarise


def narrowest(scales: Any) -> Any:
    """The least spread that the data can show: below it, tied values would get a probability above one."""
    return scales["resolution"] / math.sqrt(2 * math.pi)


def spread_prior(scales: Any) -> Distribution:
    above_floor = transforms.AffineTransform(narrowest(scales), 1.0, domain=constraints.positive)
    return dist.TransformedDistribution(dist.HalfNormal(2.5 * scales["sd"]), above_floor)


def collapsed_state(spread: np.ndarray, floor: Any, visits: np.ndarray, handful: int = 5) -> int | None:
    """A state as narrow as the data can show, or a very narrow one that rests on a handful of values."""
    few = (visits < handful).reshape(-1, *[1] * (spread.ndim - 1)) & (spread < spread.max(0) / 20)
    collapsed = ((spread < 1.01 * floor) | few).reshape(len(spread), -1).any(1) & (visits > 0)
    return int(collapsed.argmax()) if collapsed.any() else None


class Weighted:
    """Observations with each state's weight on them. Moments have the state on their first axis."""

    def __init__(self, y: np.ndarray, weights: np.ndarray, held: Values) -> None:
        self.y, self.weights, self.held = y, weights, held

    def _total(self, values: np.ndarray) -> np.ndarray:
        return (self.weights.T @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])

    def average(self, values: np.ndarray) -> np.ndarray:
        """Over the values that are not NaN. It is NaN for a state with no weight on them."""
        with np.errstate(invalid="ignore", divide="ignore"):
            if (missing := np.isnan(values)).any():
                return self._total(np.where(missing, 0, values)) / self._total(1.0 - missing)
            return (self._total(values).T / self._visits).T

    @cached_property
    def _visits(self) -> np.ndarray:
        return self._total(np.ones(len(self.y)))

    @cached_property
    def _centre(self) -> np.ndarray:
        """Moments are taken about this, which keeps the digits of data that lies far from zero."""
        return np.nanmean(self.y, 0) if np.isnan(self.y).any() else self.y.mean(0)

    @cached_property
    def _offset(self) -> np.ndarray:
        return self.average(self.y - self._centre)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.held.get("mean", self._centre + self._offset)

    @cached_property
    def sd(self) -> np.ndarray:
        squares = self.average((self.y - self._centre) ** 2)
        variance = squares - self._offset**2 + (self._centre + self._offset - self.mean) ** 2
        # In a narrow state far from the centre, that difference has lost digits.
        for state in set(np.nonzero(variance < 1e-4 * squares)[0]):
            variance[state] = self.average((self.y - self.mean[state]) ** 2)[state]
        return np.sqrt(variance)


class Family:
    """The law of one column, or of several independent ones, in each state."""

    names: ClassVar[tuple[str, ...]]
    # Whether `estimate` maximises the weighted likelihood, and so is EM's M-step.
    exact: ClassVar[bool] = False
    # The parameter whose shrinking to zero lets the likelihood rise without bound.
    spread: ClassVar[str | None] = None

    def __init__(self, model: Any, prefix: str, scales: Any) -> None:
        self.model, self.prefix, self.scales = model, prefix, scales

    def priors(self) -> tuple[Distribution, ...]:
        raise NotImplementedError

    def law(self, *parameters: Any) -> Distribution:
        raise NotImplementedError

    def estimate(self, data: Weighted) -> tuple[np.ndarray, ...]:
        raise NotImplementedError

    def check(self, data: Sequences) -> None:
        """Refuse values outside the support."""

    def measure(self, data: Sequences) -> dict[str, np.ndarray]:
        return summarise(data)

    def features(self, data: Sequences) -> np.ndarray:
        """Coordinates in which the states may form clusters."""
        return filled(data)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.model.states, *self.scales["mean"].shape)

    def dims(self) -> Dims:
        return dict.fromkeys(self.names, ("state", "column")[: len(self.shape)])

    def parameter(self, name: str, prior: Distribution) -> Any:
        return self.model.parameter(self.prefix + name, prior, self.scales["sd"])

    def parameters(self) -> tuple[Any, ...]:
        return tuple(
            self.parameter(name, prior.expand(self.shape))
            for name, prior in zip(self.names, self.priors(), strict=True)
        )

    def emission(self, join: Callable[..., Any]) -> Any:
        """The distribution over states. `join(law, *parameters)` applies a law to parameters that may vary."""
        return join(lambda *values: self.law(*values).to_event(len(self.shape) - 1), *self.parameters())

    def estimates(self, data: Weighted) -> Values:
        return dict(zip(self.names, self.estimate(data), strict=True))

    def guess(self, data: Weighted) -> Values:
        estimates = self.estimates(data)
        if self.spread:
            estimates[self.spread] = estimates[self.spread] + 2 * narrowest(self.spread_scales)
        return estimates

    def collapsed(self, values: Values, visits: np.ndarray) -> int | None:
        """The state, if any, in which the likelihood is rising without bound."""
        if self.spread is None or self.prefix + self.spread in self.model.fixed:
            return None
        return collapsed_state(values[self.prefix + self.spread], narrowest(self.spread_scales), visits)

    def as_sites(self, values: Values) -> Values:
        """Values of the sites from which some of the family's parameters are derived."""
        return {}

    def closed_form(self, data: Sequences) -> bool:
        return self.exact

    def location_prior(self) -> Distribution:
        return dist.Normal(self.scales["mean"], 2.5 * self.scales["sd"])

    @property
    def spread_scales(self) -> Any:
        return self.scales

    def spread_prior(self) -> Distribution:
        return spread_prior(self.spread_scales)

    def size_prior(self) -> Distribution:
        return dist.Exponential(1 / (self.scales["mean"] + 2 * self.scales["sd"]))
