"""A NumPyro model that the user wrote, as inference wants it."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpyro.distributions.constraints import real
from numpyro.primitives import Messenger

from seqppl.data import Sequences, as_sequences, covariate_table
from seqppl.marginalize import Structure
from seqppl.marginalize.fitted import Fitted, Panel
from seqppl.marginalize.report import choose_method, remarks, state_labels
from seqppl.marginalize.survey import Survey, survey
from seqppl.runtime.isolation import tracing
from seqppl.zoo.base import Labels, Model
from seqppl.zoo.description import Description
from seqppl.zoo.priors.sites import fixed_value, given_fixed_entries

# Inputs that no covariate can be called: that the data is several sequences, and where each lies.
_SEVERAL, _PANEL = "(several)", "(panel)"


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
        path: what becomes of the latent path of a `scan`. It is "integrated" out; or "sampled" with the parameters;
            or "kept", which is integrated but for the draws that were made of it; or the scan is left "as written".
        free_start: whether a chain that is written to start in one of its states may start in any.
    """

    function: Callable[..., Any]
    columns: Sequence[str] = ()
    whole: bool = False
    path: str = "integrated"
    free_start: bool = False

    def __post_init__(self) -> None:  # type: ignore[override]
        super().__post_init__()
        self.survey: Survey | None = None

    @property
    def search_width(self) -> int:  # type: ignore[override]
        # The joint mode of a path and its parameters is nowhere near the posterior's mass.
        return 0 if self.path == "sampled" else 20

    @property
    def story(self) -> Structure | None:
        """What was found in the function's `scan`, once the model is prepared; None if it has none that can be read."""
        return next((scan.structure for scan in self.survey.scans if scan.structure), None) if self.survey else None

    def _with_fixed(self, y: Any, **covariates: Any) -> Any:
        with _Hold(self):
            return self.function(y, **covariates)

    def generate(self, y: Any) -> Any:
        if self.survey is None:
            return self._with_fixed(y, **self.call_inputs)
        inputs = dict(self.call_inputs)
        several, panel = inputs.pop(_SEVERAL, None) is not None, inputs.pop(_PANEL, None)
        statistics = self.scales["statistics"]
        return Fitted(
            self._with_fixed, self.survey, statistics, y, inputs, panel, several, self.path, self.free_start
        )()

    def prepared(self, data: Any, fixed: Mapping[str, Any] | None = None) -> Self:
        model = super().prepared(data, fixed)
        data, model.survey = model.read(data), None
        starts = data.starts if len(data.lengths) > 1 else None
        with tracing():
            found = self.path != "as written" and survey(model._with_fixed, data.values, model.inputs(data), starts)
        if found:
            model.survey, model.scales["statistics"] = found
        return model

    def variant(self, **settings: Any) -> Self:
        model = copy.copy(self)
        vars(model).update(settings)
        return model

    def for_method(self, method: str | None) -> tuple[Self, str | None]:
        """The form of a story that the method needs, and the method, if the story decides its default."""
        if self.survey is None:
            return self, method
        path, method = choose_method(repr(self), self.survey, method)
        return self.variant(path=path), method

    def describe(self, data: Any, **options: Any) -> Description:
        return Model.describe(self.variant(path="as written", survey=None), data, **options)

    def remarks(self, data: Sequences) -> list[str]:
        return [] if self.survey is None else remarks(self.survey, self.path, free_start=self.free_start)

    def labels(self, data: Sequences) -> Labels:
        labels = self.story and state_labels(self.story)
        return {"state": labels} if labels else {}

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
        # A story takes floats, in which a value can be missing or be drawn.
        return data.values.astype(int) if self.whole and data.complete and self.survey is None else data.values

    def inputs(self, data: Sequences) -> dict[str, Any]:
        table = covariate_table(data, self.columns)
        for name in self.columns:
            if not pd.api.types.is_numeric_dtype(table[name]):
                raise ValueError(f"The covariate {name!r} is not numeric. Encode it first, with pandas.factorize say.")
        inputs: dict[str, Any] = {name: np.array(table[name].tolist()) for name in self.columns}
        if self.survey is not None and (len(data.lengths) > 1 or not self.survey.plated):
            inputs[_SEVERAL] = np.zeros(0)
            if self.path != "integrated" or not all(scan.end_to_end for scan in self.survey.scans):
                inputs[_PANEL] = Panel.of(data.lengths)
        return inputs

    def __repr__(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def _flatten(self) -> tuple[Any, Any]:
        static = _Identity(self.function), self.free_entries, self.survey, self.path, self.free_start
        return (self.scales, self.fixed, self.partly_fixed), static

    @classmethod
    def _unflatten(cls, static: Any, arrays: Any) -> Self:
        identity, free, found, path, free_start = static
        model = cls(identity.function, path=path, free_start=free_start)
        model.survey = found
        (model.scales, model.fixed, model.partly_fixed), model.free_entries = arrays, free
        return model


def is_story(model: Model) -> bool:
    """Whether the model is a function with a `scan` that stands for a distribution over its data."""
    return isinstance(model, Custom) and model.story is not None


def chain_sizes(model: Model) -> list[int]:
    """For a discrete story, how many states each of its chains has."""
    story = model.story if isinstance(model, Custom) else None
    return [size for _, size in story.states] if story and story.discrete else []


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
