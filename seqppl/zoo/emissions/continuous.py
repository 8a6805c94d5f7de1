"""Families of real values with a spread, which may be rounded, and may collapse."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpyro.distributions import Distribution

from seqppl.data import Sequences, require_variation
from seqppl.distributions import Rounded
from seqppl.zoo.base import Values
from seqppl.zoo.emissions.family import Family
from seqppl.zoo.priors import spreads
from seqppl.zoo.priors.resolution import find_grid, rounding

# In steps of the grid: a density overstates a spread below the first by over 2%, and intervals bound one below the
# second only from above.
_NARROW, _UNRESOLVED = 1.5, 0.1
# Values that are said to be exact may have a spread below their least gap, down to this share of it.
_STATED_EXACT = 1e-3
_MIN_LEVELS = 32


def _levels(data: Sequences) -> dict[str, np.ndarray]:
    """The distinct values, if they are few. They are padded to a power of two, so that like data shares a program."""
    distinct = np.unique(data.values[~np.isnan(data.values)])
    size = max(_MIN_LEVELS, 1 << (len(distinct) - 1).bit_length())
    return {"levels": np.pad(distinct, (0, size - len(distinct)), "edge")} if 2 * size <= len(data.values) else {}


class Continuous(Family):
    arguments: ClassVar[tuple[str, ...]] = ("resolution",)
    # The parameter whose limit lets the density rise without bound.
    spread: ClassVar[str]

    def spreads(self, values: Values) -> np.ndarray:
        """About the standard deviation in each state, in the data's units. Parameters may have leading axes."""
        return values[self.prefix + self.spread]

    def as_spread(self, by_column: np.ndarray) -> np.ndarray:
        """A length for each column, in the shape of one state's spread."""
        return by_column

    def require_spread(self, data: Sequences) -> None:
        require_variation(data)

    @property
    def spread_is_fixed(self) -> bool:
        return self.prefix + self.spread in self.model.fixed

    def find_rounding(self, data: Sequences) -> dict[str, Any]:
        """The scales that say how the data was rounded; none if the likelihood is to use the density."""
        found = rounding(data, self.prefix + self.names[0] in self.model.formulas, self.model.resolution)
        # Without a grid, intervals serve only to bound the likelihood, as a fixed spread does.
        if found is None or (self.spread_is_fixed and np.isnan(found["origin"]).all()):
            return {}
        return {"rounding": found}

    def continuous_part(self, data: Sequences) -> Sequences:
        return data

    def prior_scales(self, data: Sequences) -> dict[str, Any]:
        return super().measure(data)

    def measure(self, data: Sequences) -> dict[str, Any]:
        part = self.continuous_part(data)
        rounded = self.find_rounding(part)
        bounded = self.model.resolution is not None and rounded and rounded["rounding"]["width"].all()
        if not (bounded or self.spread_is_fixed):
            self.require_spread(data)
        return self.prior_scales(self.less_offset(part)) | rounded | (_levels(data) if rounded else {})

    @property
    def width(self) -> np.ndarray:
        """Of each column's intervals; 0 where its density is used."""
        return self.scales["rounding"]["width"] if "rounding" in self.scales else np.zeros(self.shape[1:])

    @property
    def density_resolution(self) -> np.ndarray:
        """The resolution of the columns whose density is used."""
        resolution = self.scales["resolution"] * (1 if self.model.resolution is None else _STATED_EXACT)
        return self.as_spread(np.where(self.width > 0, 0, resolution))

    def spread_prior(self, scales: Any, heavy_tails: bool = False) -> Distribution:
        prior = spreads.spread_prior(scales, heavy_tails)
        if "rounding" not in self.scales:
            return prior
        return spreads.FadingNearZero(prior, _UNRESOLVED * self.as_spread(self.width))

    def recorded(self, law: Distribution) -> Distribution:
        if "rounding" not in self.scales:
            return law
        return Rounded(law, self.width, self.scales["rounding"]["origin"], levels=self.scales.get("levels"))

    def closed_form(self, data: Sequences) -> bool:
        return self.exact and "rounding" not in self.scales

    def usable(self, spread: np.ndarray, unit: Any = 1.0) -> np.ndarray:
        """A start for the spread, in this unit, also in a state whose values are all equal."""
        width, resolution = (self.as_spread(one) / unit for one in (self.width, self.scales["resolution"]))
        others = np.where(spread > resolution / 2, spread, np.inf).min(0)
        others = np.where(np.isfinite(others), others, self.as_spread(self.scales["sd"]))
        return np.where(width > 0, np.fmax(spread, width / 4), np.where(spread > resolution / 2, spread, others))

    def degeneracy(self, values: Values, weights: Callable[[], np.ndarray], data: Sequences) -> str | None:
        if self.spread_is_fixed:
            return None
        name, labels = self.prefix + self.spread, self.model.state_names
        return spreads.collapse(self.spreads(values), self.density_resolution, weights(), data, name, labels)

    def problems(self, draws: Values, data: Sequences) -> list[str]:
        if self.spread_is_fixed:
            return []
        name, labels, drawn = self.prefix + self.spread, self.model.state_names, self.spreads(draws)
        if "rounding" in self.scales:
            # A posterior on a real grid describes such a state rightly, by a wide interval.
            invented = np.isnan(self.scales["rounding"]["origin"])
            limit = np.where(invented | (drawn.shape[1] == 1), self.width, 0) * np.where(invented, 1, _UNRESOLVED)
            if entry := spreads.first_below(drawn, self.as_spread(limit)):
                return [
                    f"State {labels[entry[0]]} has collapsed onto one repeated value, so the data shows only that its "
                    f"spread is too small to see, and its {name} is no estimate. The other parameters hold. If the "
                    "repeats come from a stuck sensor or stand for gaps, set them to NaN."
                ]
        elif self.model.resolution is None and spreads.first_below(drawn, _NARROW * self.density_resolution):
            grids = [find_grid(column) for column in self.continuous_part(data).table.T]
            steps = np.reshape([grid.width if grid else 0 for grid in grids], self.shape[1:])
            if entry := spreads.first_below(drawn, _NARROW * self.as_spread(steps)):
                stated = dict(zip(data.columns, steps.ravel().tolist(), strict=True))
                return [
                    f"State {labels[entry[0]]} is about as narrow as the steps to which the data is rounded, so the "
                    f"density misstates its {name}. Give the model resolution={stated}."
                ]
        return spreads.collapsed_draws(drawn, self.density_resolution, name, labels)

    def remarks(self, data: Sequences) -> list[str]:
        if "rounding" not in self.scales or self.model.resolution is not None:
            return []
        return [
            f"Column {column!r} {'repeats values exactly' if np.isnan(origin) else 'is rounded'}, so the likelihood "
            f"is that of an interval of {width:g} around each value, divided by that width. resolution= sets another."
            for column, width, origin in zip(
                data.columns, self.width.ravel(), self.scales["rounding"]["origin"].ravel(), strict=True
            )
            if width
        ]
