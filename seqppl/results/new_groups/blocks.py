"""How new groups tie sequences together. Given the parameters, blocks that share no group are independent."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from seqppl.data import Sequences
from seqppl.data.labels import positions


@dataclass(frozen=True)
class Blocks:
    """Every unknown intercept has a place in one vector: `dimension` places for each block, then the uninformed."""

    order: np.ndarray  # the rows, block by block, and in each by time
    counts: np.ndarray  # of each block's rows
    dimension: int
    uninformed: int  # how many intercepts come after all the data that they could have shaped
    places: dict[str, np.ndarray]  # by grouping: [new group, entry]


def _time_ranks(data: Sequences) -> np.ndarray:
    """An order of the rows across sequences: by their times if those rise in each, else by their places."""
    times = data.index.get_level_values(-1)
    if times.dtype != object:
        ranks = times.factorize(sort=True)[0]
        if (np.diff(ranks)[~data.starts[1:]] > 0).all():
            return ranks
    return positions(data.lengths)


def find_blocks(data: Sequences, levels: dict[str, np.ndarray], widths: dict[str, int], all_informed: bool) -> Blocks:
    """From each row's level in each grouping, negative if new, and the number of intercepts that one group has."""
    sequence, sequences = data.starts.cumsum() - 1, len(data.lengths)
    observed = np.where(np.isnan(data.table).all(1) & (not all_informed), -1, np.arange(len(sequence)))
    telling = np.arange(len(sequence)) <= np.maximum.reduceat(observed, np.flatnonzero(data.starts))[sequence]

    # A graph of sequences, then of the new groups, with an edge wherever a group may shape a sequence's data.
    sizes = {group: -int(level.min()) for group, level in levels.items()}
    firsts = dict(zip(levels, sequences + np.cumsum([0, *sizes.values()]), strict=False))
    edges = np.hstack([np.stack([sequence, firsts[g] - 1 - own])[:, telling & (own < 0)] for g, own in levels.items()])
    nodes = sequences + sum(sizes.values())
    component = connected_components(coo_array((np.ones(edges.shape[1]), edges), (nodes, nodes)), directed=False)[1]
    # Sequences with nothing unknown make one block together.
    label = np.where(np.isin(np.arange(nodes), edges), component, -1)
    labels, block = np.unique(label[:sequences], return_inverse=True)

    # One item for each intercept: its block, or for the uninformed one more.
    owner = np.where(label < 0, len(labels), np.searchsorted(labels, label))[sequences:]
    owner = owner.repeat(np.repeat([widths[group] for group in levels], list(sizes.values())))
    totals = np.bincount(owner, minlength=len(labels) + 1)
    dimension = int(totals[:-1].max())
    within = np.empty(len(owner), int)
    within[owner.argsort(kind="stable")] = positions(totals)
    parts = np.split(owner * dimension + within, np.cumsum([sizes[group] * widths[group] for group in levels])[:-1])
    return Blocks(
        np.lexsort((_time_ranks(data), block[sequence])),
        np.bincount(block[sequence]),
        dimension,
        int(totals[-1]),
        {group: part.reshape(sizes[group], widths[group]) for group, part in zip(levels, parts, strict=True)},
    )
