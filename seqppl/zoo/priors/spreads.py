"""Default priors for locations and spreads, and what to say when a spread collapses."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.distributions import Distribution, constraints

from seqppl.data import Sequences

_PRIOR_WIDTH = 2.5
# A state on a handful of rows has collapsed if it is so many times narrower than another.
_MUCH_NARROWER = 20
_ROWS_NAMED = 3


def location_prior(scales: Any) -> Distribution:
    if "core_sd" in scales:
        return dist.StudentT(scales["core_df"], scales["core_mean"], _PRIOR_WIDTH * scales["core_sd"])
    return dist.Normal(scales["mean"], _PRIOR_WIDTH * scales["sd"])


def spread_prior(scales: Any, heavy_tails: bool = False) -> Distribution:
    """With light tails some state's spread must cover each wild value, and with heavy ones none need."""
    if heavy_tails and "core_sd" in scales:
        return dist.HalfCauchy(_PRIOR_WIDTH * scales["core_sd"])
    return dist.HalfNormal(_PRIOR_WIDTH * scales["sd"])


class FadingNearZero(Distribution):
    """`base_dist` above `knee`, with a density that falls to 0 as a square below it.

    Where a state's values all round to one, every smaller spread fits as well, and the edges of the interval
    become walls on which a sampler diverges. The value is ((u + knee)^3 - knee^3)^(1/3), for u from `base_dist`.
    """

    support = constraints.positive
    pytree_data_fields = ("base_dist", "knee")

    def __init__(self, base_dist: Distribution, knee: Any, *, validate_args: bool | None = None) -> None:
        self.base_dist, self.knee = base_dist, knee
        super().__init__(np.broadcast_shapes(base_dist.batch_shape, np.shape(knee)), validate_args=validate_args)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        shifted = self.base_dist.expand(self.batch_shape).sample(key, sample_shape) + self.knee
        return shifted * jnp.cbrt(1 - (self.knee / shifted) ** 3)

    def log_prob(self, value: Array) -> Array:
        log_ratio = jnp.logaddexp(0, 3 * (jnp.log(self.knee) - jnp.log(value))) / 3
        return self.base_dist.log_prob(abs(value * jnp.exp(log_ratio) - self.knee)) - 2 * log_ratio


def narrowest(resolution: Any) -> Any:
    """The spread below which a density would give the interval around a value a probability above one."""
    return resolution / math.sqrt(2 * math.pi)


def _rows_held(weights: np.ndarray, data: Sequences) -> str:
    rows = np.flatnonzero((weights > 0.5) & ~np.isnan(data.table).all(1))
    if len(rows) == 0:
        return "a few values"
    first = ", ".join(f"{value:g}" for value in data.table[rows[0]])
    if len(rows) == 1:
        return f"one row, the value {first} at {data.label(rows[0])}; if that is an error, set it to NaN"
    places = "; ".join(data.label(row) for row in rows[:_ROWS_NAMED]) + "; ..." * (len(rows) > _ROWS_NAMED)
    if len(np.unique(data.table[rows], axis=0)) == 1:
        return f"the value {first}, which {len(rows):,} rows repeat ({places})"
    return f"a few values, in {len(rows):,} rows ({places})"


def describe_collapse(name: str, label: Any, weights: np.ndarray, data: Sequences) -> str:
    """`weights` is the state's probability in each row."""
    return f"the variance of state {label} collapses ({name}) onto {_rows_held(weights, data)}"


def collapse(
    spread: np.ndarray,
    resolution: Any,
    weights: np.ndarray,
    data: Sequences,
    name: str,
    labels: Sequence[Any] | None = None,
    handful: int = 5,
) -> str | None:
    """Words for a state that is narrower than a density can describe, or very narrow and on a handful of rows."""
    # A product, since NumPy is slow to sum down a narrow table.
    visits = np.ones(len(weights)) @ weights
    few = (visits < handful).reshape(-1, *[1] * (spread.ndim - 1)) & (spread < spread.max(0) / _MUCH_NARROWER)
    collapsed = ((spread < narrowest(resolution)) | few).reshape(len(spread), -1).any(1) & (visits > 0)
    if not collapsed.any():
        return None
    state = int(np.where(collapsed, spread.reshape(len(spread), -1).min(1), np.inf).argmin())
    return describe_collapse(name, state if labels is None else labels[state], weights[:, state], data)


def first_below(spreads: np.ndarray, limit: Any) -> tuple[int, ...] | None:
    """The first entry of spreads[chain, draw, ...] that is below `limit` in most draws of some chain."""
    below = (np.median(spreads, 1) < limit).any(0)
    return tuple(np.argwhere(below)[0]) if below.any() else None


def collapsed_draws(spreads: np.ndarray, resolution: Any, name: str, labels: Sequence[Any] | None = None) -> list[str]:
    """The problem, if any, with spreads[chain, draw, state, ...] that lie below what the data can show."""
    entry = first_below(spreads, narrowest(resolution))
    if entry is None:
        return []
    return [
        f"State {entry[0] if labels is None else labels[entry[0]]} has collapsed onto tied values: its {name} is "
        "below the least gap in the data, so it measures nothing, and the likelihood is inflated. If the repeats "
        "come from a stuck sensor or stand for gaps, set them to NaN; otherwise try fewer states."
    ]
