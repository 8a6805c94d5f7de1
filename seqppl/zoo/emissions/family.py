"""What an emission family supplies: default priors, a law, and an estimate from weighted data."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpyro.distributions import Distribution

from seqppl.data import Sequences
from seqppl.zoo.base import Dims, Values
from seqppl.zoo.emissions.weighted import Weighted
from seqppl.zoo.estimation.tables import filled
from seqppl.zoo.formulas.effects import guess_without_offset, mean_offset
from seqppl.zoo.priors.scaling import prior_scales


class Family:
    """The emission distribution of one column, or of several independent ones, in each state.

    A subclass lists its parameters in `names`, and writes `priors`, `law` and `estimate`.
    """

    names: ClassVar[tuple[str, ...]]
    # The arguments of `HMM` that the family reads.
    arguments: ClassVar[tuple[str, ...]] = ()
    # Whether `estimate` maximises the weighted likelihood, and so is EM's M-step.
    exact: ClassVar[bool] = False
    # The parameter, if any, that only shifts the values.
    location: ClassVar[str | None] = None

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

    def measure(self, data: Sequences) -> dict[str, Any]:
        return prior_scales(data)

    def less_offset(self, data: Sequences) -> Sequences:
        """The values as they would be without an offset in the formula of the `location`."""
        return self.model.less_offsets(data, self.prefix + self.location) if self.location else data

    def features(self, data: Sequences) -> np.ndarray:
        """Coordinates in which the states may form clusters."""
        return filled(data)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.model.states, *self.scales["mean"].shape)

    @property
    def known(self) -> bool:
        """Whether every parameter is fixed, so that the data need not determine any."""
        return all(self.prefix + name in self.model.fixed for name in self.names)

    @property
    def large(self) -> Any:
        """A large value of the data: two standard deviations above the mean."""
        return self.scales["mean"] + 2 * self.scales["sd"]

    def dims(self) -> Dims:
        return dict.fromkeys(self.names, ("state", "column")[: len(self.shape)])

    def parameter(self, name: str, prior: Distribution) -> Any:
        return self.model.parameter(self.prefix + name, prior, self.scales["sd"])

    def parameters(self) -> tuple[Any, ...]:
        dims, priors = self.dims(), zip(self.names, self.priors(), strict=True)
        return tuple(self.parameter(name, prior.expand(self.shape[: len(dims[name])])) for name, prior in priors)

    def recorded(self, law: Distribution) -> Distribution:
        """The law of a value as the data holds it."""
        return law

    def emission(self, join: Callable[..., Any]) -> Any:
        """The distribution over states. `join(law, *parameters)` applies a law to parameters that may vary."""
        return join(lambda *values: self.recorded(self.law(*values)).to_event(len(self.shape) - 1), *self.parameters())

    def estimates(self, data: Weighted) -> Values:
        return dict(zip(self.names, self.estimate(data), strict=True))

    def guess(self, data: Weighted) -> Values:
        """A start strictly inside each parameter's range, for weights that leave no state without a value."""
        return self.estimates(data)

    def without_offsets(self, guessed: Values) -> Values:
        """A guess knows nothing of an offset, such as an exposure, on any parameter but the `location`."""
        for place, name in enumerate(self.names):
            if mean_offset(self.model, self.prefix + name) and np.shape(guessed.get(name, np.nan)) == self.shape:
                support = self.priors()[place].support
                guessed = guessed | {name: guess_without_offset(self.model, self.prefix + name, guessed[name], support)}
        return guessed

    def degeneracy(self, values: Values, weights: Callable[[], np.ndarray], data: Sequences) -> str | None:
        """What has gone wrong, if the likelihood is rising without bound. `weights()` gives the states' by row."""
        return None

    def problems(self, draws: Values, data: Sequences) -> list[str]:
        return []

    def remarks(self, data: Sequences) -> list[str]:
        return []

    def as_sites(self, values: Values) -> Values:
        """Values of the sites from which some of the family's parameters are derived."""
        return {}

    def closed_form(self, data: Sequences) -> bool:
        return self.exact
