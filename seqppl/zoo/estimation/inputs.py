"""Input checks that several models share: the shape of the data, and limits on size."""

from typing import Any

import numpy as np

from seqppl.arguments import require_whole
from seqppl.data import Sequences, require_one_column, require_table
from seqppl.data.labels import positions
from seqppl.zoo.base import Model
from seqppl.zoo.priors.scaling import scalars, summarise

MAX_PARAMETERS = 100_000
MAX_ORDER = 500
_MAX_OPENING = 10_000


class Univariate(Model):
    """A model of one column, whose priors scale to its mean and standard deviation."""

    def values(self, data: Sequences) -> np.ndarray:
        return data.table[:, 0]

    def check(self, data: Sequences) -> None:
        require_one_column(data, type(self).__name__)

    def measure(self, data: Sequences) -> dict[str, Any]:
        return scalars(summarise(data))


class Multivariate(Model):
    """A model of a table, even if it has only one column."""

    def values(self, data: Sequences) -> np.ndarray:
        return data.table

    def check(self, data: Sequences) -> None:
        require_table(data, type(self).__name__)


def require_prompt_start(model: Model, data: Sequences, differences: int) -> None:
    """Refuse an opening gap so long that a start which is diffuse at its first row no longer is at its end."""
    if differences < 2:
        return
    place, limit = positions(data.lengths), int(_MAX_OPENING ** (1 / (differences - 1)))
    starts = np.flatnonzero(data.starts)
    first = np.minimum.reduceat(np.where(np.isnan(data.table[:, 0]), np.inf, place), starts)
    if (late := np.isfinite(first) & (first > limit)).any():
        rows = int(first[late.argmax()])
        raise ValueError(
            f"{rows:,} missing values come before the first one, at {data.label(starts[late.argmax()] + rows)}, and "
            f"{model} takes at most {limit:,}. Leave those rows out: they say nothing about the parameters."
        )


def require_size(name: str, value: int, minimum: int, limit: int) -> None:
    if require_whole(name, value, minimum=minimum) > limit:
        raise ValueError(f"{name} is {value:,}, and the limit is {limit}.")


def require_small(model: Model, parameters: int, fix: str, limit: int = MAX_PARAMETERS) -> None:
    if parameters > limit:
        count = f"{parameters:,}" if parameters < 10**15 else f"about 1e{len(str(parameters)) - 1}"
        raise ValueError(f"{model} would have {count} parameters on this data; the limit is {limit:,}. {fix}")
