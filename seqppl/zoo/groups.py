"""The groups that have random intercepts, and which of them each row belongs to."""

import numpy as np
import pandas as pd

from seqppl.data.identity import find_labels


def levels_of(column: pd.Series) -> pd.Index:
    return column.astype("category").cat.remove_unused_categories().cat.categories


def places(column: pd.Series, levels: pd.Index) -> np.ndarray:
    """Each row's level. The groups that are none of `levels` are -1, -2, ..."""
    return find_labels(column, levels)
