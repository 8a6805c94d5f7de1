"""Arrays, tables and files as labelled sequences, with every check on the input."""

from seqppl.data.checks import (
    refuse_values,
    require_counts,
    require_observations,
    require_one_column,
    require_table,
    require_variation,
)
from seqppl.data.convert import as_sequences
from seqppl.data.covariates import covariate_table, with_future
from seqppl.data.io.files import read_table, write_table
from seqppl.data.sequences import Sequences

__all__ = [
    "Sequences",
    "as_sequences",
    "covariate_table",
    "read_table",
    "refuse_values",
    "require_counts",
    "require_observations",
    "require_one_column",
    "require_table",
    "require_variation",
    "with_future",
    "write_table",
]
