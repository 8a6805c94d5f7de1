"""Where each state has an emission, a value is a mixture over the draws and the states, whose CDF is known."""

from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd

from seqppl.density.observed import ObservedData
from seqppl.distributions import Columns, Rounded, SequenceDistribution
from seqppl.distributions.emission import cdf_bounds, needing
from seqppl.results import mixtures, questions, tables
from seqppl.results.asking import stacked
from seqppl.results.replay import Replay
from seqppl.results.survey import Summary, survey
from seqppl.results.tables import Statistics

# The shape of the mixture comes from as many draws as make so many cells, and from at least so many.
_CELLS, _MIN_DRAWS = 400_000, 128
_MAX_SPARE_ROWS = 10


def wrappers(emission: Any, column: int) -> list[Any]:
    """The emission, what that wraps for this column, and so on to a plain NumPyro family."""
    if isinstance(emission, Columns):
        return [emission, *wrappers(emission.parts[column], 0)]
    if isinstance(emission, dist.Independent | dist.ExpandedDistribution | Rounded):
        return [emission, *wrappers(emission.base_dist, column)]
    return [emission]


def has_emissions(replay: Replay) -> bool:
    return replay.law.state_kind == "discrete" and replay.law.provides("emission")


def suits(replay: Replay, obs: ObservedData) -> bool:
    mixes = has_emissions(replay) and not replay.law.silent
    return mixes and replay.law.provides("smooth") and replay.info.exact and not obs.batch


def alone(obs: ObservedData, table: np.ndarray) -> ObservedData:
    """Other values, as one sequence of any length, for a distribution in which nothing varies over time."""
    values, index = table.reshape(len(table), *obs.data.values.shape[1:]), pd.RangeIndex(len(table))
    return replace(obs, data=replace(obs.data, values=values, index=index, lengths=(len(table),), covariates=None))


def _by_state(law: SequenceDistribution, part: Any, rows: int) -> Any:
    return jnp.broadcast_to(part, (rows, law.states, *law.emission.event_shape)).reshape(rows, law.states, -1)


def _moments(law: SequenceDistribution, y: Any, key: Any) -> Any:
    with needing(law.emission, "mean and variance"):
        moments = law.emission.mean, law.emission.variance
    return tuple(_by_state(law, part, len(y) if "emission" in law.varying else 1) for part in moments)


def _cdf(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return tuple(_by_state(law, bound, len(y)) for bound in cdf_bounds(law.emission, y[:, None]))


def _mixed(weights: np.ndarray, by_state: np.ndarray) -> np.ndarray:
    """[row, column], from weights [draw, row, state] and values [draw, row or 1, state, column]."""
    if by_state.shape[1] == 1:
        return np.tensordot(weights, by_state[:, 0], ((0, 2), (0, 1))) / len(weights)
    return np.einsum("drk,drkc->rc", weights, by_state) / len(weights)


def _mean_and_sd(weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(invalid="ignore"):
        origin = means[0].mean((0, 1))
        shift = _mixed(weights, means - origin)
        return origin + shift, np.sqrt(np.maximum(_mixed(weights, (means - origin) ** 2 + variances) - shift**2, 0))


def _normal_quantiles(weights: np.ndarray, means: np.ndarray, variances: np.ndarray, share: float) -> np.ndarray:
    draws, rows, states = weights.shape
    shape = (draws, rows, states, means.shape[-1])
    parts = [np.broadcast_to(part, shape) for part in (means, np.sqrt(variances), weights[..., None] / draws)]
    found = []
    for block in np.array_split(np.arange(rows), min(-(-parts[0].size // _CELLS), rows)):
        mean, sd, weight = (part[:, block].swapaxes(1, 2).reshape(draws * states, -1) for part in parts)
        found.append(mixtures.normal_quantile(mean, sd, share, weight))
    return np.concatenate(found).reshape(rows, -1)


def _cdf_of(summary: Summary, rows: np.ndarray, weights: np.ndarray) -> mixtures.Cdf:
    obs = summary.obs

    def mixed(asked: ObservedData, own: np.ndarray | None, copies: int) -> np.ndarray:
        total, done = np.zeros((2, copies, len(rows), obs.data.table.shape[1])), 0
        for bounds in summary.again(_cdf, len(weights), asked, own):
            by_state = np.reshape(bounds, (2, -1, copies, *weights.shape[1:], total.shape[-1]))
            total += np.einsum("drk,bdqrkc->bqrc", weights[done : done + by_state.shape[1]], by_state)
            done += by_state.shape[1]
        return total / done

    def in_place(points: np.ndarray) -> np.ndarray:
        table = np.tile(points[0], (len(obs.data.values), 1))
        table[rows] = points
        return mixed(obs.with_values(table.reshape(obs.data.values.shape)), rows, 1)

    def cdf(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if summary.replay.law.varying:
            below, at_most = np.concatenate(list(map(in_place, points)), 1)
        else:
            below, at_most = mixed(alone(obs, points.reshape(-1, points.shape[-1])), None, len(points))
        return below, at_most

    return cdf


def _support(family: Any) -> tuple[float, float]:
    support = getattr(family.support, "base_constraint", family.support)
    is_boolean = support is dist.constraints.boolean
    low, high = getattr(support, "lower_bound", 0 if is_boolean else -np.inf), getattr(support, "upper_bound", np.inf)
    # A bound that is not a plain number comes from the parameters, and may be another at another draw.
    plain = (int, float)
    return low if type(low) in plain else -np.inf, 1 if is_boolean else high if type(high) in plain else np.inf


def statistics(replay: Replay, obs: ObservedData, rows: np.ndarray, shares: dict[str, float]) -> Statistics:
    """[row, column] of each. Quantiles that it leaves out are simulated, as are those of rounded values."""
    summary, law, columns = survey(replay, questions.smoothed, obs), replay.law, obs.data.table.shape[1]
    weights = summary.draws(questions.smoothed, rows)
    own_rows = rows if "emission" in law.varying else None
    means, variances = stacked(summary.again(_moments, len(weights), rows=own_rows), len(weights))
    if law.provides("fitted_moments"):
        # These come from every draw of the pass, where `weights` may be only its first.
        of_means, of_variances = survey(replay, questions.value_moments, obs).tallies
        mean, sd = (
            own.reshape(len(rows), -1) for own in tables.moment_statistics(of_means, of_variances, {}, rows).values()
        )
    else:
        mean, sd = _mean_and_sd(weights, means, variances)
    found = {"mean": mean, "sd": sd}
    chains = [wrappers(law.emission, column) for column in range(columns)]
    if any(isinstance(wrapper, Rounded) for chain in chains for wrapper in chain):
        return found

    families = [chain[-1] for chain in chains]
    is_normal = all(type(family) in (dist.Normal, dist.MultivariateNormal) for family in families)
    evaluated = len(obs.data.values) if law.varying and not is_normal else len(rows)
    # Angles are simulated in any case. So are a few rows of a law whose every CDF would cover all of them.
    if evaluated > _MAX_SPARE_ROWS * len(rows) or any(isinstance(family, dist.VonMises) for family in families):
        return found
    count = len(weights) if replay.thinned else max(_CELLS // (evaluated * law.states * columns), _MIN_DRAWS)
    weights, means, variances = weights[:count], means[:count], variances[:count]
    whole = np.array([family.support.is_discrete for family in families])
    if is_normal:
        quantiles = [_normal_quantiles(weights, means, variances, share) for share in shares.values()]
        quantiles = tables.recentred(quantiles, *_mean_and_sd(weights, means, variances), mean, sd)
    else:
        values = replay.observe().data.table
        centre = np.where(np.isfinite(mean + sd), mean, np.nanmedian(values, 0))
        reach = 2 * np.where(np.isfinite(sd) & (sd > 0), sd, np.nanstd(values, 0))
        cdf, support = _cdf_of(summary, rows, weights), np.transpose(list(map(_support, families)))
        wanted = np.array(list(shares.values()))
        quantiles = list(mixtures.invert_cdf(cdf, wanted, centre - reach, centre + reach, whole, support))
    return found | dict(zip(shares, quantiles, strict=True))
