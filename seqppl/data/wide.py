"""Panels that come as wide tables."""

import numpy as np
import pandas as pd

from seqppl.data.labels import labelled
from seqppl.data.sequences import Sequences, take_rows

# What the ids are called when they were a table's column names.
COLUMN_IDS = "series"


def columns_as_sequences(data: Sequences) -> Sequences:
    """A table with one row a time and one column a subject."""
    if len(data.lengths) > 1 or data.values.ndim > 2:
        raise ValueError("wide=True makes each column a sequence, so the data must be one table, without id=.")
    length, count = data.table.shape
    rows, ids = np.tile(np.arange(length), count), pd.Index(data.columns, name=COLUMN_IDS)
    index = labelled(ids.repeat(length), data.index.get_level_values(-1)[rows])
    covariates = take_rows(data.covariates, rows)
    return Sequences(data.table.T.ravel(), index, (length,) * count, ("y",), data.symbols, covariates, clock=data.clock)


def rows_as_sequences(data: Sequences) -> Sequences:
    """A table with one row a subject and one column a time. The columns' order is taken for that of time."""
    count, length = data.table.shape
    rows = np.arange(count).repeat(length)
    index = labelled(data.index.get_level_values(0)[rows], pd.Index(np.tile(np.arange(length), count)))
    covariates = take_rows(data.covariates, rows)
    return Sequences(data.table.ravel(), index, (length,) * count, ("y",), data.symbols, covariates, data.alphabets)
