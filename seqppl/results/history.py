"""Whether a sequence has gone past the first values that the model takes as given."""

import numpy as np

from seqppl.density.observed import ObservedData
from seqppl.distributions import UnsupportedQuery
from seqppl.results.replay import Replay


def _trial(replay: Replay, scene: ObservedData, rows: np.ndarray) -> np.ndarray:
    """Which rows would go unscored if these held ordinary values."""
    training, values = replay.scene().data.table, scene.data.values.copy()
    values[rows] = training[np.isnan(training).argmin(0), np.arange(training.shape[1])].reshape(values.shape[1:])
    terms = replay.first_terms(scene.with_values(values))
    # Nothing can be read from what follows an impossible value.
    return np.isnan(terms) & ~np.logical_or.accumulate(np.isneginf(terms))


def too_short(replay: Replay, scene: ObservedData, rows: np.ndarray) -> np.ndarray:
    """For each of these future rows, whether the model would still take some future value of its sequence as given."""
    sequence = scene.data.starts.cumsum()
    doubtful = rows[~np.isin(sequence[rows], sequence[~np.isnan(replay.first_terms(scene))])]
    unscored = doubtful[_trial(replay, scene, doubtful)[doubtful]] if len(doubtful) else doubtful
    return np.isin(sequence[rows], sequence[unscored])


def _refusal(replay: Replay, scene: ObservedData, row: int, purpose: str) -> UnsupportedQuery:
    data = scene.data
    sequence = data.starts.cumsum()
    count = np.count_nonzero(~np.isnan(data.table[sequence == sequence[row]]).all(1))
    several = len(data.lengths) > 1
    subject = f"The history of {data.index.names[0]} {data.index[row][0]}" if several else "The history"
    return UnsupportedQuery(
        f"{subject} is too short {purpose}: {replay.model} takes the first values of a sequence as given, and "
        f"needs more than the {count} observed here. Pass a longer one{', or leave that sequence out' * several}."
    )


def require_history(replay: Replay, scene: ObservedData, rows: np.ndarray, purpose: str) -> None:
    """Refuse to predict these future rows where the past does not determine their law."""
    if (short := too_short(replay, scene, rows)).any():
        raise _refusal(replay, scene, rows[short.argmax()], purpose)


def require_scored(replay: Replay, scene: ObservedData, purpose: str) -> None:
    """Refuse data in which the model describes no value, since it takes them all as given."""
    if not np.isnan(replay.first_terms(scene)).all():
        return
    everything = np.arange(len(scene.data.values))
    if not np.isnan(scene.data.values).all() or _trial(replay, scene, everything).any():
        raise _refusal(replay, scene, 0, purpose)
