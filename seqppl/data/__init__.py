"""Arrays, tables and files as labelled sequences, with every check on the input."""

from seqppl.data import datasets
from seqppl.data.checks import (
    require_counts,
    require_observations,
    require_one_column,
    require_table,
    require_variation,
)
from seqppl.data.convert import as_sequences
from seqppl.data.files import read_table, write_table
from seqppl.data.sequences import Sequences

__all__ = [
    "Sequences",
    "as_sequences",
    "datasets",
    "read_table",
    "require_counts",
    "require_observations",
    "require_one_column",
    "require_table",
    "require_variation",
    "write_table",
]
