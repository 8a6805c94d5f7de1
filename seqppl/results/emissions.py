"""Each state's part in the distribution of one column: its emission, weighted by the time spent in it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd

from seqppl.arguments import require_choice
from seqppl.distributions import SequenceDistribution, UnsupportedQuery
from seqppl.distributions.emission import log_density, sample
from seqppl.results import questions
from seqppl.results.asking import stacked
from seqppl.results.emission_mixture import alone, has_emissions, wrappers
from seqppl.results.replay import Replay
from seqppl.results.survey import survey

_GRID_POINTS = 300
_MAX_BINS = 60
# An emission that varies is evaluated at every time and grid point, for draws that make so many times in all.
_VARYING_STEPS = 50_000
_SAMPLES = 200_000


class EmissionDensities(NamedTuple):
    """Heights are probability per unit of the column, so those of whole numbers and symbols are masses."""

    densities: pd.DataFrame  # a row for each value, a column for each state
    histogram: np.ndarray  # of the observed values
    edges: np.ndarray  # of its bins
    discrete: bool
    zeros: tuple[float, float] | None  # the observed and the fitted share, where only 0 has a mass of its own


@dataclass(frozen=True)
class _WeightedDensities:
    """A question for `Replay`. Equal ones share a compiled program, as a closure would not."""

    grid: tuple[float, ...]
    column: int

    def __call__(self, law: SequenceDistribution, y: Any, key: Any) -> Any:
        weights, shape = law.smooth(y)[0], law.emission.event_shape
        weights *= ~jnp.isnan(y.reshape(*weights.shape[:-1], -1)[..., self.column, None])
        varies = "emission" in law.varying
        occupancy = weights if varies else weights.sum(-2)

        def at(value: Any) -> Any:
            # With the other columns missing, the density is this column's marginal.
            point = jnp.full(shape, jnp.nan).ravel().at[self.column].set(value).reshape(1, *shape)
            weighted = occupancy * jnp.exp(log_density(law.emission, point, False))
            return weighted.sum(-2) if varies else weighted

        # Answers have a time axis after the batch; here it has one entry.
        return jnp.moveaxis(jax.lax.map(at, jnp.array(self.grid)), 0, -2)[..., None, :, :]


def weighted_samples(law: SequenceDistribution, y: Any, key: Any) -> Any:
    """At each time, the probability of each state and a value drawn in it."""
    weights = law.smooth(y)[0]
    if "emission" in law.varying:
        return weights, sample(law.emission, key, weights.shape)
    samples = sample(law.emission, key, (law.length, *weights.shape[:-2], law.states))
    return weights, jnp.moveaxis(samples, 0, weights.ndim - 2)


def _densities(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return jnp.exp(log_density(law.emission, y[:, None], False))


def _weighted_densities(replay: Replay, column: int, points: np.ndarray) -> np.ndarray:
    """[point, state]: each state's density, times the expected number of the column's values that come from it."""
    obs, law = replay.observe(), replay.law
    if law.varying or obs.batch:
        steps = _VARYING_STEPS if "emission" in law.varying else 10 * _VARYING_STEPS
        draws = replay.answers(obs, max(steps // len(obs.data.values), 2))
        return replay.average(_WeightedDensities(tuple(points.tolist()), column), obs, draws=draws).sum(0)
    summary = survey(replay, questions.occupancy, obs)
    occupancy = summary.tallies.draws()[:, 0, :, column]
    # With the other columns missing, the density is this column's marginal.
    table = np.full((len(points), len(obs.data.columns)), np.nan)
    table[:, column] = points
    densities = stacked(summary.again(_densities, len(occupancy), alone(obs, table)), len(occupancy))
    return np.einsum("dk,dpk->pk", occupancy, densities) / len(occupancy)


def emission_densities(replay: Replay, name: str | None) -> EmissionDensities:
    if not has_emissions(replay):
        raise UnsupportedQuery(f"{replay.model} has no emission for each state. Use plots.predictive_check.")
    data = replay.observe().data
    name = data.columns[0] if name is None else str(name)
    require_choice("column", name, data.columns)
    column = data.columns.index(name)
    seen = ~np.isnan(data.table[:, column])
    values, symbols = data.table[seen, column], data.alphabet(name)
    if not len(values):
        raise UnsupportedQuery(f"{name!r} has no observed values.")
    family = wrappers(replay.law.emission, column)[-1]
    discrete = bool(family.support.is_discrete)
    hurdle = not discrete and isinstance(family, dist.HurdleProbs | dist.HurdleLogits) and bool(values.any())
    binned = values[values != 0] if hurdle else values
    edges, grid = _bins(binned, discrete, symbols)
    histogram = np.histogram(binned, edges)[0] / np.diff(edges) / len(values)

    parts = _weighted_densities(replay, column, np.append(grid, 0.0)) / len(values)
    zeros = (float(np.mean(values == 0)), float(parts[-1].sum())) if hurdle else None
    parts = parts[:-1]
    if np.isnan(parts).all():
        grid, parts = (edges[1:] + edges[:-1]) / 2, _sampled_parts(replay, column, seen, edges)
    index = pd.Index(grid if symbols is None else symbols, name=name, tupleize_cols=False)
    densities = pd.DataFrame(parts, index, replay.state_labels(parts.shape[1]))
    return EmissionDensities(densities, histogram, edges, discrete, zeros)


def _bins(values: np.ndarray, discrete: bool, symbols: Any) -> tuple[np.ndarray, np.ndarray]:
    """The histogram's edges, and the points at which to evaluate the emissions."""
    if symbols is not None:
        return np.arange(len(symbols) + 1) - 0.5, np.arange(len(symbols), dtype=float)
    # A far outlier would squeeze everything else into one bin.
    low, high = np.quantile(values, (0.02, 0.98))
    reach = high - low or np.inf
    inside = values[(values >= low - reach) & (values <= high + reach)]
    low, high = inside.min(), inside.max()
    if discrete:
        width = np.ceil((high - low + 1) / _MAX_BINS)
        grid = np.unique(np.linspace(low, high, _GRID_POINTS).round())
        return np.arange(low, high + width + 1, width) - 0.5, grid
    edges = np.histogram_bin_edges(inside, int(np.clip(1.5 * np.sqrt(len(inside)), 8, _MAX_BINS)))
    # Bins that hold unequal numbers of a coarse grid's points would look like a comb.
    width, step = edges[1] - edges[0], np.diff(np.unique(inside)).min(initial=np.inf)
    if width / 5 < step < np.inf:
        width = step * max(np.round(width / step), 1)
        edges = low - step / 2 + width * np.arange((high - low + step / 2) // width + 2)
    # Midpoints, since a density may be infinite at the edge of its support.
    return edges, edges[0] + (np.arange(_GRID_POINTS) + 0.5) / _GRID_POINTS * (edges[-1] - edges[0])


def _sampled_parts(replay: Replay, column: int, seen: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Histograms of draws, for a family of vectors whose marginal densities are not known."""
    weights, samples = replay.collect(weighted_samples, replay.observe(), draws=max(_SAMPLES // len(seen), 1))
    weights, samples = weights[:, seen], samples.reshape(*weights.shape, -1)[..., column][:, seen]
    counts = [np.histogram(samples[..., k], edges, weights=weights[..., k])[0] for k in range(weights.shape[-1])]
    return np.stack(counts, -1) / np.diff(edges)[:, None] / weights.sum()
