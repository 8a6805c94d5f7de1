"""Input checks, starting values and warnings of the regime-switching autoregression."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from seqppl.arguments import require_choice
from seqppl.data import Sequences, require_variation
from seqppl.zoo.base import Labels, Values
from seqppl.zoo.estimation import least_squares
from seqppl.zoo.estimation.chain import guess_chain, guess_path, maximise_chain
from seqppl.zoo.estimation.inputs import MAX_ORDER, Univariate, require_size
from seqppl.zoo.estimation.tables import filled, lag_table, regress
from seqppl.zoo.formulas.effects import lift, mean_offset
from seqppl.zoo.priors import spreads
from seqppl.zoo.priors.resolution import checked_step, rounding
from seqppl.zoo.priors.scaling import prior_scales, scalars
from seqppl.zoo.priors.supports import SparseDirichlet, flat_probabilities
from seqppl.zoo.regimes import RegimeModel

_PARTS = ("mean", "intercept", "coefficients", "noise_sd")
# Of regimes that the filter (for a switching mean) and the pointwise likelihood must enumerate.
MAX_COMBINATIONS = 2**18


class RegimesOnLags(RegimeModel):
    """What the switching autoregressions of one column and of several share."""

    order: int
    switching: Sequence[str]

    def require_switching(self, parts: Sequence[str], span: int) -> None:
        """`span` is how many regimes in a row a value depends on, with those of the values that look back at it."""
        self.switching = tuple(dict.fromkeys([self.switching] if isinstance(self.switching, str) else self.switching))
        for part in self.switching or [None]:
            require_choice("switching", part, parts)
        if self.states**span > MAX_COMBINATIONS:
            raise ValueError(
                f"{self} must sum over {self.states}^{span} combinations of regimes, and the limit is "
                f"{MAX_COMBINATIONS:,}. Lower the order or the number of states."
            )

    def lasting_chain(self) -> tuple[Any, Any]:
        """The first regime's law and the transition matrix, whose rows are Dirichlet(2 + `stickiness` for staying)."""
        # Two counts a move, since a regime that is never left leaves the others without data.
        prior_counts = 2 + self.stickiness * np.eye(self.states)
        transition = self.parameter("transition", SparseDirichlet(prior_counts, self.allowed))
        return self.initial_distribution(transition, flat_probabilities(self.states)), transition

    def regimes_of(self, part: str) -> tuple[int, ...]:
        return (self.states,) * (part in self.switching)

    def in_each_regime(self, value: Any, *shape: int) -> Any:
        return lift(lambda value: jnp.broadcast_to(value, (self.states, *shape)), value)

    def centring(self, coefficients: Any) -> Any:
        """The intercept under which the process has the data's mean; if it is shared, on average over the regimes."""
        raise NotImplementedError

    def push(self, data: Sequences) -> np.ndarray:
        """The intercept's offset at each row, about its mean."""
        return self.offset(data, "intercept") - mean_offset(self, "intercept")

    def regime_weights(self, expectations: Any, data: Sequences) -> np.ndarray:
        return expectations[2].reshape(len(data.values), -1, self.states).sum(1)

    def as_sites(self, values: Values) -> Values:
        if "intercept" not in values:
            return values
        coefficients = (values | self.fixed).get("coefficients", np.zeros(0))
        return values | {"_centred_intercept": values["intercept"] - self.centring(coefficients)}

    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        if self.formulas:
            return {}
        first, moves, _ = expectations
        return maximise_chain(self, first[: self.states], moves.reshape(-1, self.states, self.states).sum(0), values)


class SwitchingEstimation(RegimesOnLags, Univariate):
    resolution: float | None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_size("order", self.order, 0, MAX_ORDER)
        self.resolution = None if self.resolution is None else checked_step(self.resolution)
        self.require_switching(_PARTS, self.order * (2 if "mean" in self.switching else 1) + 1)
        if {"mean", "intercept"} <= set(self.switching):
            raise ValueError("The data cannot tell a switching mean from a switching intercept. Choose one.")
        if self.order == 0 and set(self.switching) == {"coefficients"}:
            raise ValueError("With order 0 there are no coefficients, so nothing would switch.")

    @property
    def level_name(self) -> str:
        return "mean" if "mean" in self.switching else "intercept"

    def centring(self, coefficients: Any) -> Any:
        drift = self.scales["mean"] * (1 - coefficients.sum(-1))
        return drift if "intercept" in self.switching else drift.mean()

    @property
    def locations(self) -> tuple[str, ...]:
        return ("mean",)

    def measure(self, data: Sequences) -> dict[str, Any]:
        least_squares.require_scored(data, self.order, self.order + 2 * self.states + 1, self)
        require_variation(data)
        scales = scalars(prior_scales(self.less_offsets(data)))
        scales["start_sd"] = least_squares.start_sd(self.less_offsets(data), self.order)[0]
        grid = rounding(data, self.level_name in self.formulas, self.resolution)
        return scales | ({"rounding": scalars(grid)} if grid else {})

    def _standardised(self, data: Sequences) -> tuple[np.ndarray, np.ndarray]:
        """The responses, and the table of the lags."""
        y = (filled(self.less_offsets(data))[:, 0] - self.scales["mean"]) / self.scales["sd"]
        return y - self.push(data) / self.scales["sd"], np.nan_to_num(lag_table(y, data, self.order))

    def labels(self, data: Sequences) -> Labels:
        return {"lag": range(1, self.order + 1)}

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        y, past = self._standardised(data)
        residuals = regress(y, past)[1]
        candidates = [y, residuals, residuals * past[:, :1].sum(1)]
        features = candidates[rng.choice(2 + ("coefficients" in self.switching and self.order > 0))]
        return self.guess_from(guess_path(self, features[:, None], data, rng), data, rng)

    def guess_from(self, path: np.ndarray, data: Sequences, rng: np.random.Generator) -> Values:
        centre, unit = self.scales["mean"], self.scales["sd"]
        y, past = self._standardised(data)
        values, weights = guess_chain(self, path, self.less_offsets(data))
        shares = weights / weights.sum(0)
        mean = y @ shares
        if self.level_name == "mean":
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
            + self.centring(coefficients)
            - mean_offset(self, "intercept")
            + rng.normal(0, 0.1 * noise_sd.min(), intercept.shape),
            "coefficients": coefficients,
            "noise_sd": np.asarray(noise_sd),
        }

    @property
    def _density_resolution(self) -> Any:
        """The probability of an interval is bounded, however narrow the noise."""
        return 0 if "rounding" in self.scales else self.scales["resolution"]

    def degeneracy(self, values: Values, expectations: Any, data: Sequences) -> str | None:
        if "noise_sd" in self.fixed:
            return None
        weights = self.regime_weights(expectations(), data)
        noise_sd = np.broadcast_to(values["noise_sd"], self.states)
        return spreads.collapse(noise_sd, self._density_resolution, weights, data, "noise_sd", handful=5 + self.order)

    def problems(self, draws: Values, data: Sequences) -> list[str]:
        if "noise_sd" in self.fixed:
            return []
        return spreads.collapsed_draws(np.atleast_3d(draws["noise_sd"]), self._density_resolution, "noise_sd")

    def remarks(self, data: Sequences) -> list[str]:
        if "rounding" not in self.scales or self.resolution is not None:
            return []
        return [
            f"The values are rounded or repeated, so each one's probability is that of an interval of "
            f"{self.scales['rounding']['width']:g} around it, divided by that width. resolution= sets another."
        ]
