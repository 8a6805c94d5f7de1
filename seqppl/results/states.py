"""The hidden states, with the uncertainty of the parameters averaged in."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

from seqppl.density.observed import ObservedData
from seqppl.distributions import SequenceDistribution, StateProbabilities
from seqppl.kernels.matrices import diagonal
from seqppl.results.asking import Question, stacked
from seqppl.results.history import require_scored
from seqppl.results.replay import Replay
from seqppl.results.tables import mixture_statistics, over_time, statistics_table, tails
from seqppl.runtime.compiling import compiled
from seqppl.runtime.placement import on_host


def marginals(result: Any) -> Any:
    """Probabilities, or means and variances."""
    return result.probs if isinstance(result, StateProbabilities) else (result.mean, diagonal(result.cov))


def filtered(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return marginals(law.filter(y))


def smoothed(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return marginals(law.smooth(y))


def path_posterior(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.path_posterior(y)


def _sampled(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.sample_states(key, y)


def is_discrete(replay: Replay) -> bool:
    return replay.law.state_kind == "discrete"


def tabulate(replay: Replay, chunks: Any, count: int, index: pd.Index, level: float) -> pd.DataFrame:
    """The average over draws of `marginals`, which come in chunks."""
    tails(level)
    if is_discrete(replay):
        probs = np.asarray(sum(chunk.sum(0) for chunk in chunks)) / count
        return pd.DataFrame(probs, index, replay.state_labels(probs.shape[-1]))
    statistics = mixture_statistics(chunks, count, level)
    return statistics_table(statistics, index, replay.state_labels(statistics["mean"].shape[-1]))


def state_table(replay: Replay, question: Question, obs: ObservedData, draws: int | None, level: float) -> pd.DataFrame:
    replay.require_possible(obs)
    count = replay.answers(obs, draws)
    if question is filtered and (groups := replay.new_groups(obs)):
        each = -(-count // len(groups.chosen))
        chunks = (part.equally_weighted(each) for part in groups.in_turn(question))
        table = tabulate(replay, chunks, each * len(groups.chosen), obs.data.index, level)
    else:
        table = tabulate(replay, replay.ask(question, obs, draws=count), count, obs.data.index, level)
    if table.isna().any(axis=None):
        require_scored(replay, obs, "to fill in the gaps")
    return table


@compiled
def _decode(law: SequenceDistribution, probs: Any, pairs: Any, starts: Any) -> Any:
    return law.decode(probs, pairs, starts)


def best_path(replay: Replay, obs: ObservedData, draws: int | None) -> pd.Series | pd.DataFrame:
    if not is_discrete(replay):
        return state_table(replay, smoothed, obs, draws, 0.5)["mean"]
    replay.require_possible(obs)
    probs, pairs = replay.average(path_posterior, obs, draws=replay.answers(obs, draws))
    with on_host():
        path = np.asarray(_decode(replay.law, probs, pairs, obs.data.starts))
    return pd.Series(replay.state_labels(replay.law.states)[path], obs.data.index, name="state")


def _mean_stay(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return jnp.broadcast_to(law.stay().mean, (*y.shape[: y.ndim - law.event_dim], law.states))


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
