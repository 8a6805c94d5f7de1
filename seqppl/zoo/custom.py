"""A NumPyro model that the user wrote, as inference wants it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpyro.distributions.constraints import real
from numpyro.primitives import Messenger

from seqppl.data import Sequences, as_sequences, covariate_table
from seqppl.zoo.base import Model
from seqppl.zoo.priors.sites import fixed_value, given_fixed_entries


class _Hold(Messenger):
    """Turns the fixed sites into constants, or some of their entries."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def process_message(self, msg: dict[str, Any]) -> None:
        model, name = self.model, msg.get("name")
        if msg["type"] not in ("sample", "deterministic") or name not in model.held:
            return
        prior = msg["fn"] if msg["type"] == "sample" else None
        if name in model.fixed:
            shape, support = (jnp.shape(msg["value"]), real) if prior is None else (prior.shape(), prior.support)
            msg.update(type="deterministic", value=fixed_value(model, name, shape, support))
        elif prior is None:
            raise ValueError(f"{name} is derived from other sites. Fix it whole, or fix entries of those sites.")
        else:
            # The batch axes become event axes, and plates count from the right of the batch.
            plates = [frame._replace(dim=frame.dim + len(prior.batch_shape)) for frame in msg["cond_indep_stack"]]
            msg.update(fn=given_fixed_entries(model, name, prior, prior.support), cond_indep_stack=plates)


@dataclass(eq=False, repr=False)
class Custom(Model):
    """`function(y, **covariates)`.

    Args:
        function: the NumPyro model.
        columns: the covariates, which are passed to it by name.
        whole: whether it gets integers where the data is complete.
    """

    function: Callable[..., Any]
    columns: Sequence[str] = ()
    whole: bool = False
    search_width: ClassVar[int] = 20

    def generate(self, y: Any) -> Any:
        with _Hold(self):
            return self.function(y, **self.call_inputs)

    @property
    def covariates(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def read(self, data: Any, column: Any = None, id: Hashable = None, time: Hashable = None) -> Sequences:
        sequences = as_sequences(
            data, column=column, id=id, time=time, symbols=None, covariates=self.covariates, continuous=None
        )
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
        return (self.scales, self.fixed, self.partly_fixed), (_Identity(self.function), self.free_entries)

    @classmethod
    def _unflatten(cls, static: Any, arrays: Any) -> Self:
        identity, free = static
        model = cls(identity.function)
        (model.scales, model.fixed, model.partly_fixed), model.free_entries = arrays, free
        return model


@dataclass(frozen=True)
class _Identity:
    """Functions are told apart by what they compute, which is their `Program`'s fingerprint."""

    function: Callable[..., Any] = field(compare=False)


def _holds_integers(data: Any, sequences: Sequences) -> bool:
    if isinstance(data, dict | list | tuple):
        first = next(iter(data.values() if isinstance(data, dict) else data))
        return _holds_integers(first, sequences) and not (sequences.values % 1 > 0).any()
    if hasattr(data, "columns"):
        return all(
            np.asarray(data[name]).dtype.kind in "iub" for name in data.columns if str(name) in sequences.columns
        )
    return np.asarray(data).dtype.kind in "iub"
