"""Forecasts of a visible Markov chain whose last symbols are known. They need its transitions, and no filter."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from seqppl.density.observed import ObservedData
from seqppl.distributions import SequenceDistribution
from seqppl.results.replay import Replay
from seqppl.results.survey import PROBABILITY_ERROR, is_within, least_draws
from seqppl.results.tally import Tally


def _transition(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return jnp.asarray(law.transition).reshape(-1, *law.transition.shape[-2:])


def _last_symbols(replay: Replay, obs: ObservedData, rows: np.ndarray) -> np.ndarray:
    """[sequence, lag], the oldest first; NaN where one is missing, or would come before its sequence."""
    histories, symbols = replay.law.transition.shape[-2:]
    order = round(np.log(histories) / np.log(symbols)) if histories > symbols else 1
    places = rows.reshape(len(obs.data.lengths), -1)[:, :1] - np.arange(order, 0, -1)
    return np.where(places >= np.flatnonzero(obs.data.starts)[:, None], obs.data.table[places.clip(0), 0], np.nan)


def suits(replay: Replay, obs: ObservedData, rows: np.ndarray) -> bool:
    law = replay.law
    if law.hidden or not (law.markov and law.provides("transition")) or obs.batch or replay.site.values_move:
        return False
    ends, steps = np.cumsum(obs.data.lengths), len(rows) // len(obs.data.lengths)
    if not np.array_equal(rows, (ends[:, None] + np.arange(-steps, 0)).ravel()):
        return False
    return bool((_last_symbols(replay, obs, rows) < law.states).all())


def probabilities(replay: Replay, obs: ObservedData, rows: np.ndarray) -> np.ndarray:
    """[row, symbol]."""
    last, (histories, symbols) = _last_symbols(replay, obs, rows).astype(int), replay.law.transition.shape[-2:]
    sequences, varies = len(last), "transition" in replay.law.varying
    known = np.zeros((sequences, histories))
    known[np.arange(sequences), last @ symbols ** np.arange(last.shape[1])[::-1]] = 1
    count, tally = replay.answers(obs), Tally()
    may_stop, least = replay.may_stop(obs), least_draws(len(rows) * histories * symbols)
    sample = replay.sample(obs, count).nested()
    for matrices in replay.asker(obs)(_transition, *sample, rows=rows if varies else None, expected=min(least, count)):
        matrices = matrices.reshape(len(matrices), sequences if varies else 1, -1, histories, symbols)
        probs, found = known, []
        for step in range(len(rows) // sequences):
            # A move drops the oldest symbol of a history, and appends one.
            moves = probs[..., None] * matrices[:, :, step if varies else 0]
            probs = moves.reshape(*moves.shape[:2], symbols, histories).sum(2)
            found.append(probs.reshape(*probs.shape[:2], -1, symbols).sum(2))
        tally.add(np.stack(found, 2).reshape(len(matrices), len(rows), symbols))
        if may_stop and tally.count >= least and is_within(tally.variance / PROBABILITY_ERROR**2, tally.count, count):
            break
    return tally.mean
