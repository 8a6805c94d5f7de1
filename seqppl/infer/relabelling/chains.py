"""The labels of a story's several chains, each of which can trade its own.

The states that the rest of the package sees are the joint ones, so these are symmetries that hold for some orders only.
"""

import itertools
import math

import numpy as np

from seqppl.density.preparation import ModelInfo
from seqppl.density.target import Axes, Symmetry, Target, locate, stack
from seqppl.infer.relabelling import labels
from seqppl.infer.relabelling.symmetry import candidate_axes, swap, terms_under, unchanged
from seqppl.zoo.base import Model, Values

_MAX_ORDERS = 20_000


def _joint_order(sizes: list[int], orders: tuple[tuple[int, ...], ...]) -> np.ndarray:
    return np.arange(math.prod(sizes)).reshape(sizes)[np.ix_(*orders)].ravel()


def _axes_of_each(target: Target, model: Model, info: ModelInfo, values: Values, sizes: list[int]) -> dict[int, Axes]:
    """For each chain whose labels are free, the axes that hold them. The state probabilities say which it is."""
    found: dict[int, Axes] = {}
    for size in sorted(set(sizes) - {1}):
        orders = [np.arange(size), swap(size, 0, 1), np.roll(np.arange(size), 1)]
        for axes in candidate_axes(model, info._replace(states=size)):
            waiting = [k for k, own in enumerate(sizes) if own == size and k not in found]
            if not waiting:
                break
            if not unchanged(terms_under(target, symmetry := Symmetry(size, axes, True), values, orders)).all():
                continue
            points = locate(target, stack([values, symmetry.permute(values, orders[1])]))
            before, after = labels.profiles_of(target, math.prod(sizes), points)
            for chain in waiting:
                own = tuple(tuple(orders[1]) if k == chain else tuple(range(n)) for k, n in enumerate(sizes))
                if np.allclose(before[:, _joint_order(sizes, own)], after, atol=1e-4):
                    found[chain] = axes
    return found


def symmetry_of_chains(
    target: Target, model: Model, info: ModelInfo, values: Values, sizes: list[int]
) -> Symmetry | None:
    found = _axes_of_each(target, model, info, values, sizes) if target.exact else {}
    if not found or math.prod(math.factorial(sizes[chain]) for chain in found) > _MAX_ORDERS:
        return None
    each = (itertools.permutations(range(size)) if k in found else [tuple(range(size))] for k, size in enumerate(sizes))
    only = tuple(tuple(_joint_order(sizes, orders).tolist()) for orders in itertools.product(*each))
    chains = tuple((size, found.get(k, ())) for k, size in enumerate(sizes))
    return Symmetry(math.prod(sizes), sum(found.values(), ()), True, only, chains=chains)
