"""Input checks and starting values of chains in continuous time."""

import numpy as np
from scipy.sparse.csgraph import shortest_path

from seqppl.data import Sequences
from seqppl.zoo.multistate import MultistateModel


def _successive(states: np.ndarray, data: Sequences) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each state that is known, being 0 or more, and of the next such in its sequence."""
    rows = np.flatnonzero(states >= 0)
    same = np.diff(data.starts.cumsum()[rows]) == 0
    return rows[:-1][same], rows[1:][same]


def require_possible_path(model: MultistateModel, states: np.ndarray, data: Sequences) -> None:
    """Refuse data that the moves rule out. `states` has the true state of each row, or -1 where it is not certain."""
    labels, possible = model.state_labels or [], model.possible
    shown = np.where(np.isnan(data.table).all(1), states, np.where(states < 0, len(labels), states))
    before, after = _successive(shown, data)
    final, exact = (np.append(mask, False)[shown[before]] for mask in (~possible.any(1), model.is_exact))
    # To be seen again in an absorbing state is no contradiction, unless each such row is a time of entry.
    if (late := exact | (final & (states[after] >= 0) & (states[after] != states[before]))).any():
        first, second = before[late.argmax()], after[late.argmax()]
        raise ValueError(
            f"There is a visit at {data.label(second)}, after the absorbing state {labels[states[first]]!r} at "
            f"{data.label(first)}{_others(late)}. Remove that row, or correct the state or the time."
        )
    before, after = _successive(states, data)
    if (forbidden := np.isinf(shortest_path(possible * 1.0))[states[before], states[after]]).any():
        first, second = before[forbidden.argmax()], after[forbidden.argmax()]
        raise ValueError(
            f"The state goes from {labels[states[first]]!r} at {data.label(first)} to {labels[states[second]]!r} at "
            f"{data.label(second)}, which moves= forbids by any route{_others(forbidden)}. Correct that row, allow "
            "the move, or if states may be misread use zoo.ContinuousTimeHMM with a categorical emission."
        )


def _others(at_fault: np.ndarray) -> str:
    return f" (and {at_fault.sum() - 1:,} more like it)" * int(at_fault.sum() > 1)


def crude_rates(model: MultistateModel, states: np.ndarray, data: Sequences) -> np.ndarray:
    """Moves over time at risk, as if each were seen when it happened. Half a move more keeps every rate above 0."""
    before, after = _successive(states, data)
    size = len(model.possible)
    counts = np.bincount(states[before] * size + states[after], minlength=size**2).reshape(size, size)
    at_risk = np.bincount(states[before], data.elapsed[after] - data.elapsed[before], size)
    return model.possible * (counts + 0.5) / (at_risk[:, None] + model.scales["gap"]) / np.asarray(model.offset_factor)
