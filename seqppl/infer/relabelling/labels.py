"""Label switching: give every draw the same labels, by the state probabilities that it implies.

This is the method of Stephens (2000), with the Hellinger distance. Unlike his Kullback-Leibler divergence, it needs no
floor under probabilities of zero.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from seqppl.density.program import sequence_sites
from seqppl.density.target import Symmetry, Target, constrain, locate
from seqppl.infer.relabelling import numbering
from seqppl.infer.relabelling.symmetry import reordered
from seqppl.runtime.compiling import as_key, in_chunks, over_draws
from seqppl.zoo.base import Model, Values

# Of a long series only so many rows are compared, or ten for each state.
_ROWS = 400
_CELLS_IN_CHUNK = 1_000_000
_MAX_ROUNDS = 10
_USUAL_DRAWS = 4000
# Among fewer, two ranges may fail to meet by chance.
_MANY_DRAWS = 200


@over_draws
def _state_probabilities(target: Target, z: Any) -> Any:
    tables = []
    for site in sequence_sites(target.trace(z)):
        law, y = site["fn"], site["value"]
        if states := law.regimes:
            # Particles give a path, whose indicators serve as well.
            path = law.sample_states(as_key(target.program.noise), y) if law.stochastic else None
            probs = law.filter(y).probs if path is None else jax.nn.one_hot(path, states)
            tables.append(probs.reshape(-1, states))
    return jnp.concatenate(tables)


def _chunk_size(target: Target, states: int) -> int:
    return int(np.clip(_CELLS_IN_CHUNK // (len(target.program.y) * states), 1, 64 if target.exact else 8))


def _compiled(target: Target, states: int) -> Any:
    return _state_probabilities.for_work(_USUAL_DRAWS * len(target.program.y) * states**2)


def start_compiling(target: Target, states: int | None) -> None:
    if states and states > 1:
        _compiled(target, states).start(target.unsharded, np.zeros((_chunk_size(target, states), target.size)))


def _chunks(target: Target, states: int, points: np.ndarray) -> Iterator[np.ndarray]:
    return in_chunks(_compiled(target, states), target.unsharded, points, _chunk_size(target, states))


def telling_rows(target: Target, states: int, points: np.ndarray) -> np.ndarray:
    """Rows at which to compare labellings: at each of a few points, as many for a rare state as for a common one."""
    paths = np.concatenate([chunk.argmax(-1) for chunk in _chunks(target, states, points)])
    if paths.shape[1] <= _ROWS:
        return np.arange(paths.shape[1])
    each = -(-max(_ROWS // states, 10) // len(points))
    visits = [np.flatnonzero(path == state) for path in paths for state in np.unique(path)]
    places = (np.arange(each) + np.random.default_rng(0).random((len(visits), 1))) / each
    return np.unique([rows[(own * len(rows)).astype(int)] for rows, own in zip(visits, places, strict=True)])


def profiles(target: Target, states: int, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """[point, row, state]: the square roots of the state probabilities."""
    kept = [chunk[:, rows].astype(np.float32) for chunk in _chunks(target, states, points)]
    return np.nan_to_num(np.concatenate(kept), copy=False) ** 0.5


def profiles_of(target: Target, states: int, points: np.ndarray) -> np.ndarray:
    """`profiles`, at rows chosen from these same points."""
    few = np.unique(np.linspace(0, len(points) - 1, 8).astype(int))
    return profiles(target, states, points, telling_rows(target, states, points[few]))


def matching(symmetry: Symmetry, found: np.ndarray, pivot: np.ndarray) -> np.ndarray:
    """For each of these profiles, the order of its states that brings it closest to the pivot."""
    return symmetry.best_orders(pivot.T @ found)


def _pivot(found: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """The mean profile under these orders."""
    distinct, kind = np.unique(orders, axis=0, return_inverse=True)
    return np.sum([found[kind == k].sum(0)[:, order] for k, order in enumerate(distinct)], 0) / len(found)


def common_orders(symmetry: Symmetry, found: np.ndarray) -> np.ndarray:
    orders = matching(symmetry, found, found[len(found) // 2])
    for _ in range(_MAX_ROUNDS):
        previous, orders = orders, matching(symmetry, found, _pivot(found, orders))
        if (orders != previous).any(1).mean() < 1e-3:
            break
    return orders


def relabelled(target: Target, symmetry: Symmetry, points: np.ndarray, orders: np.ndarray) -> np.ndarray:
    moved, points = (orders != np.arange(symmetry.states)).any(1), points.copy()
    if moved.any():
        points[moved] = locate(target, reordered(symmetry, constrain(target, points[moved]), orders[moved]))
    return points


def align_like(target: Target, symmetry: Symmetry | None, points: np.ndarray, like: np.ndarray) -> np.ndarray:
    """The points, labelled as those in `like` are."""
    if symmetry is None:
        return points
    orders, evident = numbering.evident_orders(target, symmetry, constrain(target, points), constrain(target, like))
    if not evident.all():
        found = profiles_of(target, symmetry.states, np.vstack([like, points[~evident]]))
        orders[~evident] = matching(symmetry, found[len(like) :], found[: len(like)].mean(0))
    return relabelled(target, symmetry, points, orders)


def align_draws(
    target: Target, model: Model, symmetry: Symmetry | None, points: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """The draws with the same labels throughout, in the standard numbering; and a note on states that are alike."""
    if symmetry is None:
        return points, []
    values = constrain(target, points)
    if len(points) >= _MANY_DRAWS and numbering.never_switch(target, model, symmetry, values):
        orders = np.tile(np.arange(symmetry.states), (len(points), 1))
    else:
        orders = common_orders(symmetry, profiles_of(target, symmetry.states, points))
    orders, alike = numbering.of_draws(replace(target, symmetry=None), model, symmetry, values, orders)
    return relabelled(target, symmetry, points, orders), numbering.notes(alike)


def align_with(target: Target, model: Model, symmetry: Symmetry, points: np.ndarray, aligned: Values) -> np.ndarray:
    """Further points, labelled by the rule that labelled the draws in `aligned`."""
    if (orders := numbering.if_sorted(target, model, symmetry, constrain(target, points), aligned)) is not None:
        return relabelled(target, symmetry, points, orders)
    return align_like(target, symmetry, points, locate(target, aligned))
