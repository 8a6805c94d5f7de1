"""What follows from the known entries of a linear dynamical system's matrices: the states' units, and what the data
can still identify. NaN marks an unknown entry. Ranks are taken in units in which the entries are of order one.
"""

from typing import Any

import numpy as np
from scipy.linalg import qr
from scipy.sparse.csgraph import connected_components, shortest_path

from seqppl.data import Sequences
from seqppl.zoo.base import Model
from seqppl.zoo.estimation.tables import filled
from seqppl.zoo.priors.sites import broadcast_prior, shaped

_NEGLIGIBLE = 1e-9
# Finding the changes of basis that keep a transition matrix takes time in the sixth power of its size.
MAX_STATES_WITHOUT_OBSERVATION = 40


def _fixed_entries(model: Model, name: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.array(shaped(name, model.held.get(name, np.array(np.nan)), shape), float)


def _known_entries(model: Model, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """The fixed entries, and else the mean of the prior if it has one."""
    entries = _fixed_entries(model, name, shape)
    if name not in model.priors:
        return entries
    try:
        mean = np.asarray(broadcast_prior(name, model.priors[name], shape).mean)
    except NotImplementedError:
        return entries
    return np.where(np.isnan(entries) & np.isfinite(mean), mean, entries)


def _generic(matrix: np.ndarray) -> np.ndarray:
    """With values for the unknown entries that satisfy no special relation."""
    values = np.random.default_rng(0).uniform(0.1, 0.9, matrix.shape) / np.sqrt(matrix.shape[1])
    return np.where(np.isnan(matrix), values, matrix)


def _split(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Orthonormal columns that span the matrix's rows, and those that span its null space."""
    _, strengths, directions = np.linalg.svd(np.vstack([matrix, np.zeros((1, matrix.shape[1]))]))
    rank = (strengths > _NEGLIGIBLE * strengths.max(initial=1)).sum()
    return directions[:rank].T, directions[rank:].T


def _observability(transition: np.ndarray, observation: np.ndarray, steps: int) -> np.ndarray:
    """[k]: what the state adds to the observation k steps later, by the known entries."""
    transition, blocks = np.nan_to_num(transition), [np.nan_to_num(observation)]
    for _ in range(steps - 1):
        blocks.append(blocks[-1] @ transition)
    return np.array(blocks)


def _state_units(transition: np.ndarray, observation: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The change in each state that moves some column by its unit. A state never seen to do so borrows a unit."""
    reach = abs(_observability(transition, observation, len(transition)) / units[:, None]).max((0, 1))
    return 1 / np.where(reach > 0, reach, 1 / np.resize(units, len(reach)))


def _default_observation(transition: np.ndarray, fixed: np.ndarray, scales: Any) -> np.ndarray:
    """The first columns show the states that no other state reveals. Just enough entries are set to pin the basis."""
    states, columns = len(transition), len(scales["step"])
    if states > MAX_STATES_WITHOUT_OBSERVATION:
        raise ValueError(
            f"With a given transition and more than {MAX_STATES_WITHOUT_OBSERVATION} states, give the observation "
            "matrix too. NaN marks an entry to estimate."
        )
    depends = transition != 0
    group = connected_components(depends, connection="strong")[1]
    revealed = group[(depends & (group[:, None] != group)).any(0)]
    roots = np.sort([np.flatnonzero(group == one)[0] for one in np.setdiff1d(group, revealed)])
    shown = np.concatenate([roots, np.setdiff1d(range(states), roots)])[: max(len(roots), columns)]
    rows = np.arange(len(shown)) % columns
    observation = np.zeros((columns, states))
    observation[rows, shown] = 1

    # The change of basis I + T moves the transition by T A - A T, which must spare its fixed entries.
    unit, identity = _state_units(transition, observation, scales["step"]), np.eye(states)
    scaled = _generic(np.where(np.isnan(fixed), np.nan, transition) * unit / unit[:, None])
    changes = _split((np.kron(identity, scaled.T) - np.kron(scaled, identity))[~np.isnan(fixed).ravel()])[1]
    moved = np.tensordot(observation * unit / scales["step"][:, None], changes.reshape(states, states, -1), 1)
    pinned, taken = np.zeros(observation.shape, bool), np.zeros((0, moved.shape[-1]))
    first = zip(rows[: len(roots)], roots, strict=True)
    entry: Any
    for entry in [*first, *((row, state) for row in range(min(states, columns)) for state in range(states))]:
        novel = moved[entry] - taken.T @ (taken @ moved[entry])
        if np.linalg.norm(novel) > np.sqrt(_NEGLIGIBLE) * np.abs(moved[entry[0]]).max(initial=0):
            pinned[entry], taken = True, np.vstack([taken, novel / np.linalg.norm(novel)])
    return np.where(pinned, observation, np.nan)


def _default_transition(fixed_observation: np.ndarray) -> np.ndarray:
    """Nothing would identify a state that no column shows, so it follows an earlier state by one step."""
    unseen = (fixed_observation == 0).all(0)
    chain = np.concatenate([np.flatnonzero(~unseen), np.flatnonzero(unseen)])
    transition = np.full((len(unseen), len(unseen)), np.nan)
    transition[unseen] = np.eye(len(unseen))[chain[: unseen.sum()]]
    return transition


def _level_directions(transition: np.ndarray, copies: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, int]:
    """Directions of the state, as columns, that together move each anchor's level; and how many need no offset.

    First come those in which the known rows of the transition rest, then those in which its `copies` do.
    """
    moves = transition - np.eye(len(transition))
    directions, counts = np.zeros((len(moves), 0)), []
    for rows in (~np.isnan(moves).any(1), copies, np.zeros(len(moves), bool)):
        candidates, unreached = _split(moves[rows])[1], _split((anchors @ directions).T)[1]
        directions = np.hstack([directions, candidates @ _split(unreached.T @ anchors @ candidates)[0]])
        counts.append(directions.shape[1])
    return directions, counts[0]


def _drift_directions(transition: np.ndarray, anchors: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Orthonormal directions of an offset that sets those levels which no resting state could take on."""
    moves = np.eye(len(transition)) - _generic(transition)
    absorbed = np.linalg.solve(anchors @ levels, anchors @ _split(moves)[1])
    return np.linalg.qr(moves @ levels @ _split(absorbed.T)[1])[0]


def _correlated_states(transition: np.ndarray, observation: np.ndarray) -> dict[str, np.ndarray]:
    """Groups of states that reach the columns after equally many steps, and that the columns then tell apart."""
    transition, seen = _generic(transition), _generic(observation)
    delays = shortest_path(transition != 0, unweighted=True)[(seen != 0).any(0)].min(0, initial=np.inf)
    groups = {}
    for delay in range(len(transition)):
        group = np.flatnonzero(delays == delay)
        if len(group) > 1 and not _split(seen[:, group])[1].size:
            groups[f"_state_correlation_{delay}"] = group
        seen = seen @ transition
    return groups


def rough_states(scales: Any, unit: np.ndarray, data: Sequences) -> np.ndarray:
    """Each state less its value at the data's mean, by least squares from the next few rows."""
    steps = 1 if scales["free"]["transition"].size else min(len(unit), max(data.lengths))
    blocks = _observability(scales["transition"], scales["observation"], steps) * unit / scales["step"][:, None]
    y = (filled(data) - scales["mean"]) / scales["step"]
    weights = np.linalg.pinv(np.vstack(blocks), 1e-6).reshape(len(unit), steps, -1)
    ends = np.repeat(np.cumsum(data.lengths) - 1, data.lengths)
    return unit * sum(y[np.minimum(np.arange(len(y)) + k, ends)] @ weights[:, k].T for k in range(steps))


def measure_basis(model: Model, states: int, scales: Any, data: Sequences) -> dict[str, Any]:
    """The scales that `GivenBasis` reads."""
    columns, step = len(scales["sd"]), scales["step"]
    square, wide = (states, states), (columns, states)
    transition, observation = _known_entries(model, "transition", square), _known_entries(model, "observation", wide)
    if not model.given("observation"):
        observation = _default_observation(transition, _fixed_entries(model, "transition", square), scales)
    elif not (observation != 0).any() and "observation" in model.fixed:
        raise ValueError("The fixed observation matrix is all zeros, so the data says nothing about the states.")
    elif not model.given("transition") and not model.given("transition_cov"):
        transition = _default_transition(_fixed_entries(model, "observation", wide))
    matrices = {"transition": transition, "observation": observation}
    found: dict[str, Any] = {name: np.nan_to_num(matrix) for name, matrix in matrices.items()}
    found["free"] = {name: np.array(np.nonzero(np.isnan(matrix))) for name, matrix in matrices.items()}
    found["observation_offset"] = np.nan_to_num(_known_entries(model, "observation_offset", (columns,)))

    unit, spread = (_state_units(transition, observation, units) for units in (step, scales["sd"]))
    copies = ((transition != 0).sum(1) == 1) & (transition.sum(1) == 1)
    for lag in np.flatnonzero(copies & (observation == 0).all(0)):
        unit[lag], spread[lag] = unit[transition[lag].argmax()], spread[transition[lag].argmax()]
    if not np.isnan(transition).any():
        # A velocity, say, ranges far less than it would take to cross the data in one step.
        spread = np.sqrt(np.mean(rough_states(scales | found, unit, data) ** 2, 0)).clip(unit, 10 * spread)
    transition, observation = transition * unit / unit[:, None], observation * unit / step[:, None]

    # The least noisy columns with independent loadings set the states' level. Any other may have a bias.
    known = np.nan_to_num(observation)
    anchors = np.sort(qr(known.T, mode="r", pivoting=True)[1][: _split(known)[0].shape[1]])
    levels, resting = _level_directions(transition, copies, known[anchors])
    weights = np.linalg.solve(known[anchors] @ levels, np.eye(columns)[anchors] / step)
    drifts = _drift_directions(transition, known[anchors], levels)
    if "transition" in model.fixed and model.given("observation_offset") and "observation_offset" not in model.fixed:
        # The user estimates the level there.
        drifts = drifts[:, :0]
    decaying = np.arange(len(anchors)) >= (resting if drifts.size else len(anchors))
    controls = model.designs.get("transition_offset")
    if controls and controls.shared_terms:
        found["shared_control_means"] = controls.shared_centre
    return found | {
        "state_step": unit,
        "state_spread": spread,
        "anchors": np.isin(np.arange(columns), anchors),
        "others": np.setdiff1d(np.arange(columns), anchors),
        "to_state": unit[:, None] * levels @ weights,
        "to_decaying_state": unit[:, None] * (levels * decaying) @ weights,
        "drifts": np.linalg.qr(drifts * (unit / spread)[:, None])[0],
        "correlated": _correlated_states(transition, observation),
        "control_means": controls.centre if controls else np.zeros(0),
    }
