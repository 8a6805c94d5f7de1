"""The regime-switching autoregression."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from seqppl.arguments import require_choice
from seqppl.data import Sequences, require_one_column
from seqppl.distributions import SwitchingAutoregressive
from seqppl.zoo.ar import require_order
from seqppl.zoo.base import Dims, Values
from seqppl.zoo.effects import lift, link_for
from seqppl.zoo.emissions.family import collapsed_state, narrowest, spread_prior
from seqppl.zoo.least_squares import require_scored
from seqppl.zoo.regimes import RegimeModel
from seqppl.zoo.scaling import filled, lag_table, regress, summarise

_PARTS = ("mean", "intercept", "coefficients", "noise_sd")
# Of regimes that the filter (for a switching mean) and the pointwise likelihood must enumerate.
MOST_COMBINATIONS = 2**18


@dataclass(eq=False, repr=False)
class SwitchingAR(RegimeModel):
    """y[t] - mean[z[t]] = sum of coefficients[i] (y[t-1-i] - mean[z[t-1-i]]) + N(0, noise_sd), as in Hamilton (1989).

    If the mean does not switch, the equation is y[t] = intercept + sum of coefficients[i] y[t-1-i] + noise.
    The first `order` observed values are taken as given. No regime need be stationary on its own.

    Args:
        order: the number of lags, which may be 0.
        switching: which of "mean" or "intercept", "coefficients" and "noise_sd" differ between the regimes.

    `RegimeModel` describes the arguments that shape the chain.
    """

    order: int = 1
    switching: Sequence[str] = ("mean",)
    _: KW_ONLY
    initial: str | None = None
    # Regimes that do not last cannot be told from the autoregression's own noise.
    stickiness: float = 6.0
    # And one that is never left leaves the others without data.
    move_counts: ClassVar[float] = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_order(self.order, minimum=0)
        self.switching = (self.switching,) if isinstance(self.switching, str) else tuple(self.switching)
        for part in self.switching or [None]:
            require_choice("switching", part, _PARTS)
        if {"mean", "intercept"} <= set(self.switching):
            raise ValueError("The data cannot tell a switching mean from a switching intercept. Choose one.")
        if self.order == 0 and set(self.switching) == {"coefficients"}:
            raise ValueError("With order 0 there are no coefficients, so nothing would switch.")
        span = self.order * (2 if "mean" in self.switching else 1) + 1
        if self.states**span > MOST_COMBINATIONS:
            raise ValueError(
                f"{self} must sum over {self.states}^{span} combinations of regimes, and the limit is "
                f"{MOST_COMBINATIONS:,}. Lower the order or the number of states."
            )

    @property
    def _level(self) -> str:
        return "mean" if "mean" in self.switching else "intercept"

    def _shape(self, name: str) -> tuple[int, ...]:
        return (self.states,) * (name in self.switching) + (self.order,) * (name == "coefficients")

    def _centring(self, coefficients: Any) -> Any:
        """The intercept under which the data's mean is at rest; if it is shared, on average over the regimes."""
        drift = self.scales["mean"] * (1 - coefficients.sum(-1))
        return drift if "intercept" in self.switching else drift.mean()

    def generate(self, y: Any) -> Any:
        centre, unit, states = self.scales["mean"], self.scales["sd"], self.states
        initial, transition = self.chain()
        noise_sd = self.parameter("noise_sd", spread_prior(self.scales).expand(self._shape("noise_sd")))
        coefficients = typical = jnp.zeros(0)
        if self.order:
            typical = self.sample("coefficients", dist.Normal(0, 1.0).expand(self._shape("coefficients")))
            coefficients = self.varied("coefficients", typical, link_for(constraints.real, 0.3))

        # The equation is written about the data's mean, so that its level costs no digits.
        mean, intercept = None, jnp.zeros(())
        if self._level == "mean":
            mean = lift(
                lambda mean: mean - centre,
                self.parameter("mean", dist.Normal(centre, 2.5 * unit).expand((states,)), unit),
            )
        else:
            drift, shared, shape = (
                centre * (1 - typical.sum(-1)),
                self._centring(typical),
                self._shape("intercept"),
            )
            varied = self.centred("intercept", dist.Normal(0, 2.5 * unit).expand(shape), shared, unit)
            intercept = lift(lambda centred: centred + (shared - drift), varied)

        def each(value: Any, *shape: int) -> Any:
            return lift(lambda value: jnp.broadcast_to(value, (states, *shape)), value)

        law = SwitchingAutoregressive(
            initial,
            transition,
            each(coefficients, self.order),
            each(intercept),
            each(noise_sd),
            length=len(y),
            mean=mean,
            offset=centre,
            start_sd=2.5 * unit,
        )
        return numpyro.sample("y", law, obs=y)

    def values(self, data: Sequences) -> np.ndarray:
        return data.table[:, 0]

    def check(self, data: Sequences) -> None:
        require_one_column(data, "SwitchingAR")

    def measure(self, data: Sequences) -> dict[str, Any]:
        require_scored(data, self.order, self.order + 2 * self.states + 1, self)
        return {name: value.reshape(()) for name, value in summarise(data).items()}

    def parameter_dims(self) -> Dims:
        own = [self._level, *["coefficients"] * bool(self.order), "noise_sd"]
        dims = {name: ("state",) * (name in self.switching) + ("lag",) * (name == "coefficients") for name in own}
        return (
            dims | ({"_centred_intercept": dims["intercept"]} if "intercept" in dims else {}) | super().parameter_dims()
        )

    def labels(self, data: Sequences) -> dict[str, Sequence[Any]]:
        return {"lag": range(1, self.order + 1)}

    @property
    def telling_states_apart(self) -> tuple[str, ...]:
        names = (name for name in _PARTS if name in self.switching and name in self.parameter_dims())
        return tuple("_centred_intercept" if name == "intercept" and not self.given(name) else name for name in names)

    def _standardised(self, data: Sequences) -> tuple[np.ndarray, np.ndarray]:
        """The values, and the table of their lags."""
        y = (filled(data)[:, 0] - self.scales["mean"]) / self.scales["sd"]
        return y, np.nan_to_num(lag_table(y, data, self.order))

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        y, past = self._standardised(data)
        residuals = regress(y, past)[1]
        features = [y, residuals, residuals * past[:, :1].sum(1)][
            rng.choice(2 + ("coefficients" in self.switching and self.order > 0))
        ]
        return self.guess_from(self.guess_path(features[:, None], data, rng), data, rng)

    def guess_from(self, path: np.ndarray, data: Sequences, rng: np.random.Generator) -> Values:
        centre, unit = self.scales["mean"], self.scales["sd"]
        y, past = self._standardised(data)
        shared, residuals = regress(y, past)
        values, weights = self.guess_chain(path, data)
        shares = weights / weights.sum(0)

        mean = y @ shares + rng.normal(0, 0.05, self.states)
        if self._level == "mean":
            y = y - weights @ mean
            past = np.nan_to_num(lag_table(y, data, self.order))
            shared, residuals = regress(y, past)
        coefficients = shared
        if "coefficients" in self.switching:
            coefficients = np.array([regress(y * root, past * root[:, None])[0] for root in np.sqrt(weights.T)])
        intercept = (residuals @ shares if "intercept" in self.switching else 0) + rng.normal(
            0, 0.05, self._shape("intercept")
        )
        noise_sd = np.sqrt(residuals**2 @ shares) if "noise_sd" in self.switching else 0.9 * residuals.std()
        coefficients = coefficients + rng.normal(0, 0.05, coefficients.shape)
        return values | {
            "mean": centre + unit * mean,
            "intercept": unit * intercept + self._centring(coefficients),
            "coefficients": coefficients,
            "noise_sd": np.asarray(unit * noise_sd + 2 * narrowest(self.scales)),
        }

    def as_sites(self, values: Values) -> Values:
        if "intercept" not in values:
            return values
        coefficients = (values | self.fixed).get("coefficients", np.zeros(0))
        return values | {"_centred_intercept": values["intercept"] - self._centring(coefficients)}

    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        if self.formulas:
            return {}
        first, moves, _ = expectations
        return self.maximise_chain(first[: self.states], moves.reshape(-1, self.states, self.states).sum(0), values)

    def degeneracy(self, values: Values, expectations: Callable[[], Any], data: Sequences) -> str | None:
        visits = expectations()[2].reshape(-1, self.states).sum(0)
        state = collapsed_state(
            np.broadcast_to(values["noise_sd"], self.states), narrowest(self.scales), visits, 5 + self.order
        )
        return (
            None
            if state is None or "noise_sd" in self.fixed
            else f"the variance of state {state} collapses onto a few values (noise_sd)"
        )
