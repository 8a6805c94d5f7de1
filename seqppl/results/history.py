"""Whether a sequence has gone past the first values that the model takes as given."""

import numpy as np

from seqppl.density.observed import ObservedData
from seqppl.distributions import UnsupportedQuery
from seqppl.results import survey
from seqppl.results.replay import Replay


def _trial(replay: Replay, obs: ObservedData, rows: np.ndarray) -> np.ndarray:
    """Which rows would go unscored if these held ordinary values."""
    training, values = replay.observe().data.table, obs.data.values.copy()
    values[rows] = training[np.isnan(training).argmin(0), np.arange(training.shape[1])].reshape(values.shape[1:])
    terms = replay.first_terms(obs.with_values(values))
    # Nothing can be read from what follows an impossible value.
    return np.isnan(terms) & ~np.logical_or.accumulate(np.isneginf(terms))


def _scored(replay: Replay, obs: ObservedData) -> np.ndarray:
    """Rows that are scored; enough of them to show each sequence that has any."""
    law, data = replay.law, obs.data
    if law.state_kind == "discrete":
        # A discrete state has no diffuse start. At most, the first row or an autoregression's lags are given.
        seen = np.add.reduceat(~np.isnan(data.table).any(1), np.flatnonzero(data.starts), dtype=int)
        if (seen > max(law.conditioned_on, 1)).all():
            return np.ones(len(data.values), bool)
    return survey.scored_rows(replay, obs)


def too_short(replay: Replay, obs: ObservedData, rows: np.ndarray) -> np.ndarray:
    """For each of these future rows, whether the model would still take some future value of its sequence as given."""
    sequence = obs.data.starts.cumsum()
    doubtful = rows[~np.isin(sequence[rows], sequence[_scored(replay, obs)])]
    unscored = doubtful[_trial(replay, obs, doubtful)[doubtful]] if len(doubtful) else doubtful
    return np.isin(sequence[rows], sequence[unscored])


def _refusal(replay: Replay, obs: ObservedData, row: int, purpose: str) -> UnsupportedQuery:
    data = obs.data
    sequence = data.starts.cumsum()
    count = np.count_nonzero(~np.isnan(data.table[sequence == sequence[row]]).all(1))
    several = len(data.lengths) > 1
    subject = f"The history of {data.index.names[0]} {data.index[row][0]}" if several else "The history"
    return UnsupportedQuery(
        f"{subject} is too short {purpose}: {replay.model} takes the first values of a sequence as given, and "
        f"needs more than the {count} observed here. Pass a longer one{', or leave that sequence out' * several}."
    )


def require_history(replay: Replay, obs: ObservedData, rows: np.ndarray, purpose: str) -> None:
    """Refuse to predict these future rows where the past does not determine their law."""
    if (short := too_short(replay, obs, rows)).any():
        raise _refusal(replay, obs, rows[short.argmax()], purpose)


def require_scored(replay: Replay, obs: ObservedData, purpose: str) -> None:
    """Refuse data in which the model describes no value, since it takes them all as given."""
    if not np.isnan(replay.first_terms(obs)).all():
        return
    everything = np.arange(len(obs.data.values))
    if not np.isnan(obs.data.values).all() or _trial(replay, obs, everything).any():
        raise _refusal(replay, obs, 0, purpose)
