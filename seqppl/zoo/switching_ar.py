"""The regime-switching autoregression."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints

from seqppl.arguments import require_choice
from seqppl.data import Sequences, require_one_column, require_variation
from seqppl.data.labels import positions
from seqppl.distributions import SwitchingAutoregressive
from seqppl.distributions.switching_gaps import window
from seqppl.kernels import windows
from seqppl.zoo.ar import require_order
from seqppl.zoo.base import Dims, Values
from seqppl.zoo.estimation.least_squares import require_scored, start_sd
from seqppl.zoo.formulas.effects import lift, link_for
from seqppl.zoo.priors import spreads
from seqppl.zoo.priors.resolution import checked_step, rounding, stated_rounding
from seqppl.zoo.priors.scaling import filled, lag_table, prior_scales, regress
from seqppl.zoo.regimes import RegimeModel

_PARTS = ("mean", "intercept", "coefficients", "noise_sd")
# Of regimes that the filter (for a switching mean) and the pointwise likelihood must enumerate.
MAX_COMBINATIONS = 2**18


@dataclass(eq=False, repr=False)
class SwitchingAR(RegimeModel):
    """y[t] - mean[z[t]] = sum of coefficients[i] (y[t-1-i] - mean[z[t-1-i]]) + N(0, noise_sd), as in Hamilton (1989).

    If the mean does not switch, the equation is y[t] = intercept + sum of coefficients[i] y[t-1-i] + noise.
    The first `order` observed values are taken as given. No regime need be stationary on its own.

    Args:
        order: the number of lags, which may be 0.
        switching: which of "mean" or "intercept", "coefficients" and "noise_sd" differ between the regimes.
        resolution: the step to which the values were rounded; 0 if they are exact. By default it is found from the
            data, and used where the noise may be about as narrow.

    `RegimeModel` describes the arguments that shape the chain.
    """

    order: int = 1
    switching: Sequence[str] = ("mean",)
    _: KW_ONLY
    initial: str | None = None
    resolution: float | None = None
    # Regimes that do not last cannot be told from the autoregression's own noise.
    stickiness: float = 6.0
    # And one that is never left leaves the others without data.
    move_counts: ClassVar[float] = 2.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_order(self.order, minimum=0)
        self.resolution = None if self.resolution is None else checked_step(self.resolution)
        self.switching = (self.switching,) if isinstance(self.switching, str) else tuple(self.switching)
        for part in self.switching or [None]:
            require_choice("switching", part, _PARTS)
        if {"mean", "intercept"} <= set(self.switching):
            raise ValueError("The data cannot tell a switching mean from a switching intercept. Choose one.")
        if self.order == 0 and set(self.switching) == {"coefficients"}:
            raise ValueError("With order 0 there are no coefficients, so nothing would switch.")
        span = self.order * (2 if "mean" in self.switching else 1) + 1
        if self.states**span > MAX_COMBINATIONS:
            raise ValueError(
                f"{self} must sum over {self.states}^{span} combinations of regimes, and the limit is "
                f"{MAX_COMBINATIONS:,}. Lower the order or the number of states."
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
        noise_sd = self.parameter("noise_sd", spreads.spread_prior(self.scales).expand(self._shape("noise_sd")))
        coefficients = typical = jnp.zeros(0)
        if self.order:
            typical = self.sample("coefficients", dist.Normal(0, 1.0).expand(self._shape("coefficients")))
            coefficients = self.varied("coefficients", typical, link_for(constraints.real, 0.3))

        # The equation is written about the data's mean, so that its level costs no digits.
        mean, intercept = None, jnp.zeros(())
        if self._level == "mean":
            mean = lift(
                lambda mean: mean - centre,
                self.parameter("mean", spreads.location_prior(self.scales).expand((states,)), unit),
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

        grid = self.scales.get("rounding", {})
        law = SwitchingAutoregressive(
            initial,
            transition,
            each(coefficients, self.order),
            each(intercept),
            each(noise_sd),
            length=len(y),
            mean=mean,
            offset=centre,
            start_sd=self.scales["start_sd"],
            resolution=grid.get("width"),
            origin=grid.get("origin"),
        )
        return numpyro.sample("y", law, obs=y)

    def values(self, data: Sequences) -> np.ndarray:
        return data.table[:, 0]

    def check(self, data: Sequences) -> None:
        require_one_column(data, "SwitchingAR")

    def measure(self, data: Sequences) -> dict[str, Any]:
        require_scored(data, self.order, self.order + 2 * self.states + 1, self)
        require_variation(data)
        scales: dict[str, Any] = {name: value.reshape(()) for name, value in prior_scales(data).items()}
        scales["start_sd"] = start_sd(data, self.order)[0]
        if self.resolution is None:
            grid = rounding(data, varying_mean=self._level in self.formulas)
        else:
            grid = stated_rounding(data, [self.resolution])
        return scales | ({"rounding": {name: value.reshape(()) for name, value in grid.items()}} if grid else {})

    def parameter_dims(self) -> Dims:
        own = [self._level, *["coefficients"] * bool(self.order), "noise_sd"]
        dims = {name: ("state",) * (name in self.switching) + ("lag",) * (name == "coefficients") for name in own}
        return (
            dims | ({"_centred_intercept": dims["intercept"]} if "intercept" in dims else {}) | super().parameter_dims()
        )

    def labels(self, data: Sequences) -> dict[str, Sequence[Any]]:
        return {"lag": range(1, self.order + 1)}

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
        values, weights = self.guess_chain(path, data)
        shares = weights / weights.sum(0)
        mean = y @ shares
        if self._level == "mean":
            y = y - weights @ mean
            past = np.nan_to_num(lag_table(y, data, self.order))

        def fitted(weights: np.ndarray) -> np.ndarray:
            """Weighted least squares, with the regimes' own intercepts taken out if they have such."""
            table = np.column_stack([y, past])
            if "intercept" in self.switching:
                table = table - (shares.T @ table)[path]
            table *= np.sqrt(weights)[:, None]
            # In the rows' own units, or the ridge would swamp regimes that are narrow beside their distance apart.
            table /= table[:, 0].std() or 1
            return regress(table[:, 0], table[:, 1:])[0]

        by_regime = "coefficients" in self.switching
        coefficients = np.array([fitted(own) for own in weights.T]) if by_regime else fitted(weights.sum(1))
        coefficients = coefficients + rng.normal(0, 0.05, coefficients.shape)
        errors = y[:, None] - past @ np.broadcast_to(coefficients, (self.states, self.order)).T
        intercept = (errors * shares).sum(0) if "intercept" in self.switching else np.zeros(())
        squares = (errors - intercept) ** 2
        variance = (squares * shares).sum(0) if "noise_sd" in self.switching else np.average(squares, weights=weights)
        noise_sd = unit * np.sqrt(variance) + 2 * spreads.narrowest(self.scales["resolution"])
        return values | {
            "mean": centre + unit * mean + rng.normal(0, 0.1 * noise_sd, self.states),
            "intercept": unit * intercept
            + self._centring(coefficients)
            + rng.normal(0, 0.1 * noise_sd.min(), intercept.shape),
            "coefficients": coefficients,
            "noise_sd": np.asarray(noise_sd),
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

    @property
    def _density_resolution(self) -> Any:
        """The probability of an interval is bounded, however narrow the noise."""
        return 0 if "rounding" in self.scales else self.scales["resolution"]

    def degeneracy(self, values: Values, expectations: Callable[[], Any], data: Sequences) -> str | None:
        if "noise_sd" in self.fixed:
            return None
        weights = expectations()[2].reshape(len(data.values), -1, self.states).sum(1)
        noise_sd = np.broadcast_to(values["noise_sd"], self.states)
        return spreads.collapse(noise_sd, self._density_resolution, weights, data, "noise_sd", handful=5 + self.order)

    def problems(self, draws: Values, data: Sequences) -> list[str]:
        if "noise_sd" in self.fixed:
            return []
        return spreads.collapsed_draws(np.atleast_3d(draws["noise_sd"]), self._density_resolution, "noise_sd")

    def remarks(self, data: Sequences) -> list[str]:
        remarks = []
        if "rounding" in self.scales and self.resolution is None:
            remarks.append(
                f"The values are rounded or repeated, so each one's probability is that of an interval of "
                f"{self.scales['rounding']['width']:g} around it, divided by that width. resolution= sets another."
            )
        if self.order and self.states > 1 and not data.complete:
            observed, hamilton = ~np.isnan(self.values(data)), self._level == "mean"
            reach = np.asarray(
                jax.jit(windows.gap_reach, static_argnums=1)(observed, self.order, positions(data.lengths))
            )
            spanned = window(self.states, self.order, hamilton) - self.order * hamilton
            if beyond := int((observed & (reach > spanned)).sum()):
                remarks.append(
                    f"Long gaps leave too many paths of regimes to sum, so {beyond:,} of the {observed.sum():,} values "
                    "are scored by a Gaussian-sum approximation. The manual's page on the models gives its error."
                )
        return remarks
