"""The groups that have random intercepts, and which of them each row belongs to."""

import numpy as np
import pandas as pd

from seqppl.data.labels import level_text


def levels_of(column: pd.Series) -> pd.Index:
    return column.astype("category").cat.remove_unused_categories().cat.categories


def places(column: pd.Series, levels: pd.Index) -> np.ndarray:
    place = {level_text(level): k for k, level in enumerate(levels)}
    codes, found = column.factorize()
    return np.array([place.get(level_text(level), -1) for level in found])[codes]
