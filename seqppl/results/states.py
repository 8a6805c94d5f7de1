"""The hidden states, with the uncertainty of the parameters averaged in."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

from seqppl.density.observed import ObservedData
from seqppl.distributions import SequenceDistribution, UnsupportedQuery
from seqppl.results import chain_forecasts
from seqppl.results.asking import Question, stacked
from seqppl.results.history import require_scored
from seqppl.results.questions import filtered, path_posterior, predicted_probs, smoothed
from seqppl.results.replay import Draws, Replay
from seqppl.results.survey import survey
from seqppl.results.tables import (
    mixture_statistics,
    moment_statistics,
    named_shares,
    over_time,
    statistics_table,
    tails,
)
from seqppl.runtime.compiling import compiled
from seqppl.runtime.placement import on_host


def _sampled(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.sample_states(key, y)


def is_discrete(replay: Replay) -> bool:
    return replay.law.state_kind == "discrete"


def require_discrete(replay: Replay) -> None:
    if not is_discrete(replay):
        raise UnsupportedQuery(f"This is for discrete states, which {replay.model} does not have.")


def tabulate(replay: Replay, chunks: Any, count: int, index: pd.Index, level: float) -> pd.DataFrame:
    """The average over draws of `marginals`, which come in chunks."""
    tails(level)
    if is_discrete(replay):
        probs = np.asarray(sum(chunk.sum(0) for chunk in chunks)) / count
        return pd.DataFrame(probs, index, replay.state_labels(probs.shape[-1]))
    statistics = mixture_statistics(chunks, count, level)
    return statistics_table(statistics, index, replay.state_labels(statistics["mean"].shape[-1]))


def _is_the_data(replay: Replay, obs: ObservedData) -> bool:
    """Whether each state is a value that was observed, so that there is nothing to infer."""
    law = replay.law
    return not law.hidden and law.provides("smooth") and obs.data.complete and not replay.site.values_move


def continuous_labels(replay: Replay) -> pd.Index:
    obs = replay.observe()
    if _is_the_data(replay, obs) or "state" in replay.model.coords(replay.data):
        return replay.state_labels(len(obs.data.columns))
    return replay.state_labels(survey(replay, smoothed, obs).tallies[0].first.shape[-1])


def _observed_table(replay: Replay, obs: ObservedData) -> pd.DataFrame:
    data = obs.data
    if is_discrete(replay):
        labels = replay.state_labels(replay.law.states)
        return pd.DataFrame((data.table == np.arange(len(labels))).astype(float), data.index, labels)
    values = data.table.astype(float)
    statistics = {"mean": values, "sd": np.zeros_like(values), "lower": values, "upper": values}
    return statistics_table(statistics, data.index, replay.state_labels(values.shape[1]))


def _inferred_table(replay: Replay, question: Question, obs: ObservedData, level: float) -> pd.DataFrame:
    index = obs.data.index
    if question is filtered and (groups := replay.new_groups(obs)):
        each = -(-replay.answers(obs) // len(groups.chosen))
        chunks = (part.equally_weighted(each) for part in groups.in_turn(question))
        return tabulate(replay, chunks, each * len(groups.chosen), index, level)
    summary = survey(replay, question, obs)
    if is_discrete(replay):
        probs = summary.mean()
        return pd.DataFrame(probs, index, replay.state_labels(probs.shape[-1]))
    labels = replay.state_labels(summary.tallies[0].first.shape[-1])
    means, variances = summary.tallies
    statistics = moment_statistics(means, variances, named_shares(level), np.arange(len(index)), len(labels))
    return statistics_table(statistics, index, labels)


def state_table(replay: Replay, question: Question, obs: ObservedData, level: float) -> pd.DataFrame:
    tails(level)
    replay.require_possible(obs)
    if _is_the_data(replay, obs):
        return _observed_table(replay, obs)
    table = _inferred_table(replay, question, obs, level)
    if table.isna().any(axis=None):
        require_scored(replay, obs, "to fill in the gaps")
    return table


def future_probabilities(replay: Replay, obs: ObservedData, rows: np.ndarray) -> np.ndarray:
    """[row, state], at rows that follow all the data of their sequences, where filtering and smoothing agree."""
    if chain_forecasts.suits(replay, obs, rows):
        return chain_forecasts.probabilities(replay, obs, rows)
    law = replay.law
    # The smoother's pass is usually there already.
    exact = law.provides("smooth") and replay.info.exact
    return survey(replay, smoothed if exact else filtered, obs).mean(rows)


def expected_symbols(replay: Replay, obs: ObservedData, rows: np.ndarray) -> np.ndarray:
    """[row, symbol] in a visible chain: the one-step prediction of an observed symbol, and the law of a missing one."""
    if len(rows) < len(obs.data.values):
        return future_probabilities(replay, obs, rows)
    probs = state_table(replay, smoothed, obs, 0.5).to_numpy()
    if not replay.law.provides("predicted_probs"):
        return probs
    return np.where(np.isnan(obs.data.table), probs, survey(replay, predicted_probs, obs).mean())


@compiled
def _decode(law: SequenceDistribution, probs: Any, pairs: Any, starts: Any) -> Any:
    return law.decode(probs, pairs, starts)


def best_path(replay: Replay, obs: ObservedData, draws: Draws) -> pd.Series | pd.DataFrame:
    replay = replay.thin(draws)
    if not is_discrete(replay):
        return state_table(replay, smoothed, obs, 0.5)["mean"]
    replay.require_possible(obs)
    if _is_the_data(replay, obs):
        path = obs.data.table[:, 0].astype(int)
    else:
        # Steps added to share a program are cut off from the data, as sequences of their own.
        rows, longer = len(obs.data.values), replay.site.padded(obs).data
        probs, pairs = survey(replay, path_posterior, obs).mean(np.arange(len(longer.values)).clip(max=rows - 1))
        starts = longer.starts | (np.arange(len(probs)) >= rows)
        law = replay.law if replay.law.varying else replay.law.laid_out(len(probs))
        with on_host():
            path = np.asarray(_decode.for_work(pairs.size)(law, probs, pairs, starts))[:rows]
    return pd.Series(replay.state_labels(replay.law.states)[path], obs.data.index, name="state")


def _mean_stay(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return jnp.broadcast_to(law.stay().mean, (*y.shape[: y.ndim - law.event_dim], 1, law.states))


def mean_stays(replay: Replay) -> np.ndarray:
    """[draw, state]: the expected length of a visit, by the law of a stay."""
    stays = replay.collect(_mean_stay, replay.observe())
    return stays.reshape(len(stays), -1, replay.law.states).mean(1)


def sample_paths(replay: Replay, obs: ObservedData, draws: int, seed: int) -> Iterator[np.ndarray]:
    replay.require_possible(obs)
    return replay.ask(_sampled, obs, draws=draws, seed=seed)


def labelled_paths(replay: Replay, obs: ObservedData, draws: int, seed: int) -> xr.DataArray:
    chunks, count = sample_paths(replay, obs, draws, seed), draws or replay.answers(obs)
    if is_discrete(replay):
        labels = replay.state_labels(replay.law.states).to_numpy()
        return over_time(stacked((labels[chunk] for chunk in chunks), count), obs.data.index, "state")
    paths = stacked(chunks, count)
    if np.isnan(paths[0]).any():
        require_scored(replay, obs, "to fill in the gaps")
    return over_time(paths, obs.data.index, "states", replay.state_labels(paths.shape[-1]))
