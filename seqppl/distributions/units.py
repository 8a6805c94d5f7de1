"""Whether a distribution scores a column by probabilities or by densities."""

from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist

from seqppl.distributions.base import SequenceDistribution
from seqppl.distributions.columns import Columns
from seqppl.distributions.rounded import Rounded


class Units(NamedTuple):
    """How one column is scored."""

    whole: bool = False  # by probabilities of whole numbers or symbols
    width: float = 0.0  # by probabilities of intervals, divided by this
    atom_at_zero: bool = False  # by a probability at 0
    other_atoms: bool = False  # by probabilities of repeated values, divided by a nominal width


def units_of(law: Any, column: int) -> Units:
    if isinstance(law, Columns):
        return units_of(law.parts[column], 0)
    if isinstance(law, dist.Independent | dist.ExpandedDistribution):
        return units_of(law.base_dist, column)
    if isinstance(law, dist.MixtureSameFamily):
        return units_of(law.component_distribution, column)
    if isinstance(law, SequenceDistribution) and law.provides("emission"):
        return units_of(law.emission, column)
    if law.support.is_discrete:
        return Units(whole=True)
    width, origin = (np.ravel(getattr(law, name, 0)).take(column, mode="clip") for name in ("resolution", "origin"))
    hurdle = isinstance(law.base_dist if isinstance(law, Rounded) else law, dist.HurdleProbs | dist.HurdleLogits)
    return Units(False, float(width), hurdle, bool(width and np.isnan(origin)))
