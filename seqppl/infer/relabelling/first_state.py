"""A story whose chain starts from a fixed state, and whose states are otherwise alike.

Such a start only names a state: the posterior has a mode for each labelling, of nearly equal mass. Relabelled draws
follow the posterior summed over labellings, which is that of a chain that starts from any state with equal chance.
"""

import numpy as np

from seqppl.data import Sequences
from seqppl.density.preparation import build_target
from seqppl.infer.optimise.starts import find_starts
from seqppl.infer.relabelling.symmetry import find_symmetry, generic_near
from seqppl.zoo.custom import Custom


def with_free_start(model: Custom, data: Sequences) -> Custom:
    """That model, if it has the same posterior but for the labels. Otherwise the model as it is."""
    if model.survey is None or [scan.fixed_start for scan in model.survey.scans] != [True]:
        return model
    free, rng = model.variant(free_start=True), np.random.default_rng(0)
    target, info = build_target(free, data)
    if not target.size:
        return model
    starts = find_starts(target, free, data, rng, 1, {})
    symmetry = find_symmetry(target, free, info, generic_near(starts.points[0], starts.unit, rng))
    if symmetry is None or not symmetry.prior_too:
        return model
    every_order = symmetry.only is None and symmetry.classes is None
    return free if every_order or (symmetry.chains and all(axes for _, axes in symmetry.chains)) else model
