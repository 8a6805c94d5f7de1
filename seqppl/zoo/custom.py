"""A NumPyro model that the user wrote, as inference wants it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpyro.primitives import Messenger

from seqppl.data import Sequences, covariate_table
from seqppl.zoo.base import Model, shaped


class _Hold(Messenger):
    """Turns the named sites into constants."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__()
        self.values = values

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] in ("sample", "deterministic") and msg["name"] in self.values:
            shape = msg["fn"].shape() if msg["type"] == "sample" else jnp.shape(msg["value"])
            msg.update(type="deterministic", value=shaped(msg["name"], self.values[msg["name"]], shape))


@dataclass(eq=False, repr=False)
class Custom(Model):
    """`function(y, **covariates)`.

    Args:
        function: the NumPyro model.
        columns: the covariates, which are passed to it by name.
        whole: whether it gets integers where the data is complete.
        fingerprint: identifies what the function computes, since that may depend on variables outside it.
    """

    function: Callable[..., Any]
    columns: Sequence[str] = ()
    whole: bool = False
    fingerprint: str = ""
    search_width: ClassVar[int] = 20

    def generate(self, y: Any) -> Any:
        with _Hold(self.fixed):
            return self.function(y, **self._inputs)

    @property
    def symbols(self) -> None:
        return None

    @property
    def covariates(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def read(self, data: Any, column: Any = None, id: Hashable = None, time: Hashable = None) -> Sequences:
        sequences = super().read(data, column, id, time)
        if not self.scales and not isinstance(data, Sequences):
            self.whole = sequences.symbols is not None or _holds_integers(data, sequences)
        return sequences

    def measure(self, data: Sequences) -> dict[str, Any]:
        return {}

    def values(self, data: Sequences) -> np.ndarray:
        return data.values.astype(int) if self.whole and data.complete else data.values

    def inputs(self, data: Sequences) -> dict[str, Any]:
        table = covariate_table(data, self.columns)
        for name in self.columns:
            if not pd.api.types.is_numeric_dtype(table[name]):
                raise ValueError(f"The covariate {name!r} is not numeric. Encode it first, with pandas.factorize say.")
        return {name: np.array(table[name].tolist()) for name in self.columns}

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def _flatten(self) -> tuple[Any, Any]:
        return (self.scales, self.fixed), _Identity(self.function, self.fingerprint)

    @classmethod
    def _unflatten(cls, identity: Any, arrays: Any) -> Self:
        model = cls(identity.function, fingerprint=identity.fingerprint)
        model.scales, model.fixed = arrays
        return model


@dataclass(frozen=True)
class _Identity:
    function: Callable[..., Any] = field(compare=False)
    fingerprint: str


def _holds_integers(data: Any, sequences: Sequences) -> bool:
    if isinstance(data, dict | list | tuple):
        first = next(iter(data.values() if isinstance(data, dict) else data))
        return _holds_integers(first, sequences) and not (sequences.values % 1 > 0).any()
    if hasattr(data, "columns"):
        return all(
            np.asarray(data[name]).dtype.kind in "iub" for name in data.columns if str(name) in sequences.columns
        )
    return np.asarray(data).dtype.kind in "iub"
