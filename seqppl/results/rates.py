"""What the rates of a chain in continuous time imply: moves over any span, stays, and time in each state.

Where the rates differ between rows, each answer is that for a row's covariates held for good, averaged over the time
that the data spends at each.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.sparse.csgraph import shortest_path

from seqppl.density.program import Program
from seqppl.density.target import pick
from seqppl.distributions import UnsupportedQuery
from seqppl.infer.estimate import Estimate
from seqppl.kernels import discrete, linear_sde
from seqppl.kernels.uniformisation import transition_matrices
from seqppl.results.asking import evenly, on_host_chunks, site_at
from seqppl.results.dynamics import observed_at, setting
from seqppl.results.normal_draws import interval
from seqppl.results.parameters import LOWER, UPPER
from seqppl.results.replay import Replay
from seqppl.runtime.compiling import compiled, in_chunks, over_draws, random_keys
from seqppl.runtime.placement import on_host
from seqppl.zoo.multistate import MultistateModel

# The draws are thinned to about so many products of numbers, but to no fewer than so many.
_OPERATIONS, _MIN_DRAWS, _CHUNK = 3e7, 200, 50


class _Population(NamedTuple):
    program: Program
    rows: np.ndarray  # one for each distinct generator
    weights: np.ndarray
    reach: np.ndarray  # [from, to]: whether any route leads there


def in_continuous_time(replay: Replay) -> bool:
    return replay.law.provides("generator")


def _generators(program: Program, values: Any, key: Any) -> Any:
    generator = site_at(program, values, key, {})["fn"].generator
    return generator.reshape(-1, *generator.shape[-2:])


_generators_at = compiled(_generators)


def _population(replay: Replay, at: Mapping[str, Any] | None) -> _Population:
    if not in_continuous_time(replay):
        raise UnsupportedQuery(
            f"This is for a chain in continuous time, and {replay.model} has none. For one in discrete time, use "
            "n_step, dwell_times or stationary."
        )
    obs = observed_at(replay, at)
    with on_host():
        first = np.asarray(_generators_at(obs.program, pick(replay.draws, 0), np.zeros(2, np.uint32)))
    exposure = np.ones(len(first))
    if len(first) == len(obs.data.values):
        exposure = np.where(np.roll(obs.data.starts, -1), 0, np.diff(obs.data.elapsed, append=0))
    _, rows, kind = np.unique(first.reshape(len(first), -1), return_index=True, return_inverse=True, axis=0)
    weights = np.bincount(kind.ravel(), exposure)
    reach = np.isfinite(shortest_path((first.max(0) > 0) * 1.0))
    return _Population(obs.program, rows[weights > 0], weights[weights > 0] / weights.sum(), reach)


def reachable(replay: Replay) -> np.ndarray:
    return _population(replay, None).reach


def _rates(generators: Any, span: Any, reach: Any) -> Any:
    return generators


def _probabilities(generators: Any, span: Any, reach: Any) -> Any:
    return jnp.moveaxis(transition_matrices(jnp.moveaxis(generators, 0, -1), jnp.full(len(generators), span)), -1, 0)


def _stays(generators: Any, span: Any, reach: Any) -> Any:
    return 1 / jnp.abs(jnp.diagonal(generators, 0, 1, 2))


def _long_run(generators: Any, span: Any, reach: Any) -> Any:
    return discrete.stationary(jnp.maximum(generators, 0))


def _time_within(generators: Any, span: Any, reach: Any) -> Any:
    def column(generator: Any, unit: Any) -> Any:
        return linear_sde.discretise(generator, unit, 0 * generator, span[None]).offset[0]

    return jax.vmap(jax.vmap(column, (None, 0), 1), (0, None))(generators, jnp.eye(len(reach)))


def _time_in_all(generators: Any, span: Any, reach: Any) -> Any:
    """The fundamental matrix of the states that are left for good. In the others, time has no end."""
    transient = (reach & ~reach.T).any(1)
    among = transient[:, None] & transient
    finite = jnp.linalg.inv(jnp.where(among, -generators, jnp.eye(len(reach))))
    return jnp.where(reach, jnp.where(among, finite, jnp.inf), 0)


@over_draws
def _averaged(shared: tuple[_Population, Any], draw: Any, answer: Any) -> Any:
    (program, rows, weights, reach), span = shared
    return (answer(_generators(program, *draw)[rows], span, reach).T * weights).sum(-1).T


def _over_draws(replay: Replay, population: _Population, answer: Any, span: float) -> np.ndarray:
    affordable = _OPERATIONS / (len(population.rows) * len(population.reach) ** 3)
    count = int(min(max(affordable, _MIN_DRAWS), replay.count))
    draws = pick(replay.draws, evenly(count, replay.count)), random_keys(np.random.default_rng(0), count)
    chunks = in_chunks(_averaged, (population, np.float64(span)), draws, _CHUNK, answer=answer)
    return np.concatenate(list(on_host_chunks(chunks)))


class Rates(NamedTuple):
    """The questions, for the draws in `replay`, with intervals from those in `spread` if it has only one."""

    replay: Replay
    spread: Replay | None
    at: Mapping[str, Any] | None

    def _table(self, population: _Population, answer: Any, span: float = 0.0, centre: Any = np.mean) -> pd.DataFrame:
        draws = _over_draws(self.replay, population, answer, span)
        around = draws if self.spread is None else _over_draws(self.spread, population, answer, span)
        labels = self.replay.state_labels(len(population.reach))
        index = labels if draws.ndim == 2 else pd.MultiIndex.from_product([labels] * 2, names=["from", "to"])
        table = pd.DataFrame({"mean": centre(draws, axis=0).ravel(), **interval(around)}, index)
        return table.rename_axis(columns=setting(self.replay, self.at))

    def _spans(self, span: Any) -> np.ndarray:
        clock = self.replay.data.clock
        spans = np.asarray(span, float) if clock is None else clock.span(span)
        if spans.ndim > 1 or not spans.size or not (spans >= 0).all():
            raise ValueError(f"span is a length of time, at least 0, or a list of them; got {span!r}.")
        return spans

    def _for_each_span(self, span: Any, finite: Any, endless: Any = None) -> pd.DataFrame:
        population, spans = _population(self.replay, self.at), self._spans(span)
        if endless is None and np.isinf(spans).any():
            raise ValueError("span must be finite. Give a long one, or for the long run use stationary().")
        # Over all time an answer goes as 1 / rate, whose posterior mean may not exist, so the median stands for it.
        tables = [
            self._table(population, finite, own) if own < np.inf else self._table(population, endless, own, np.median)
            for own in spans.ravel()
        ]
        return pd.concat(tables, keys=list(span), names=["span"]) if spans.ndim else tables[0]

    def generator(self) -> pd.DataFrame:
        return self._table(_population(self.replay, self.at), _rates)

    def probabilities(self, span: Any) -> pd.DataFrame:
        return self._for_each_span(span, _probabilities)

    def matrix(self, span: Any) -> pd.DataFrame:
        """The mean probabilities as a square table."""
        if np.ndim(span):
            raise ValueError("n_step takes one length of time. For several, use transition_probabilities.")
        table, labels = self.probabilities(span), self.replay.state_labels(self.replay.law.states)
        square = pd.DataFrame(table["mean"].to_numpy().reshape(len(labels), -1), labels, labels)
        return square.rename_axis(index="from", columns=f"to ({table.columns.name})" if table.columns.name else "to")

    def time_in_states(self, span: Any) -> pd.DataFrame:
        return self._for_each_span(span, _time_within, _time_in_all).rename_axis(index={"to": "state"})

    def stays(self) -> pd.DataFrame:
        # The median, since the mean of 1 / rate is ruled by the few draws with a rate nearest 0.
        table = self._table(_population(self.replay, self.at), _stays, centre=np.median)
        return table.rename(columns={"mean": "expected"})

    def stationary(self) -> pd.DataFrame:
        table = self._table(_population(self.replay, self.at), _long_run)
        if table["mean"].isna().any():
            raise UnsupportedQuery(
                "The chain has two groups of states that are never left, so no unique long run. Use "
                "transition_probabilities with a long span."
            )
        return table


def _effects(model: MultistateModel) -> Iterator[tuple[tuple[Any, ...], str, tuple[int, ...]]]:
    """For each term and each move that it acts on: their labels, the site of the effect, and its entry there."""
    labels = model.state_labels or []
    for name, move in model.rate_formulas.items():
        design = model.designs[name]
        for kind, terms in (("effect", design.terms), ("shared_effect", design.shared_terms)):
            for (k, term), (i, j) in itertools.product(
                enumerate(terms), [move] if move else np.argwhere(model.possible)
            ):
                yield (term, labels[i], labels[j]), f"{name}_{kind}", (k,) if move or kind != "effect" else (i, j, k)


def hazard_ratios(replay: Replay, estimate: Estimate) -> pd.DataFrame:
    rows = {}
    for label, site, entry in _effects(replay.model) if isinstance(replay.model, MultistateModel) else ():
        index: Any = (..., *entry)
        effects = estimate.draws[site][index].ravel()
        bounds = np.ravel(list(interval(effects).values())) if len(effects) > 1 else np.full(2, np.nan)
        if len(effects) == 1 and estimate.errors:
            bounds = np.array([estimate.errors[end][site][entry] for end in ("lower", "upper")])
        if effects.any():
            # A ratio's posterior is skewed, so its median stands for it.
            with np.errstate(over="ignore"):
                rows[label] = np.exp([np.median(effects), *bounds])
    if not rows:
        raise UnsupportedQuery(
            f"Hazard ratios need covariates on the rates of a chain in continuous time, and {replay.model} has none. "
            'Fit a model such as zoo.ContinuousTimeMarkov(rates="~ x").'
        )
    index = pd.MultiIndex.from_tuples(list(rows), names=["term", "from", "to"])
    return pd.DataFrame(list(rows.values()), index, ["hazard_ratio", LOWER, UPPER])
