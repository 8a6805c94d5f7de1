"""The hidden Markov model."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd

from seqppl.arguments import require_choice, require_whole
from seqppl.data import Sequences, covariate_table, require_counts, require_observations, require_table
from seqppl.distributions import Columns, HiddenMarkov, LabelledHiddenMarkov, TimeVarying
from seqppl.distributions.base import constant
from seqppl.zoo.base import Dims, Values
from seqppl.zoo.emissions import FAMILIES, Family, Weighted
from seqppl.zoo.regimes import RegimeModel


@dataclass(eq=False, repr=False)
class HMM(RegimeModel):
    """z[t] ~ transition[z[t-1]];  y[t] ~ emission[z[t]].

    Args:
        emission: the name of a family, or a dict that gives one for each column. With a dict, parameters
            are named after their column, as in "step_mean".
        covariance: "full", "diagonal" or "spherical", for Gaussian emissions of several columns.
        components: the number of Gaussians in each state of a "gaussian_mixture".
        trials: for "binomial", a number or the name of a column.
        known: the name of a column that holds the state where it is known, and is missing elsewhere.

    `RegimeModel` describes the arguments that shape the chain.
    """

    emission: str | Mapping[str, str] = "gaussian"
    initial: str | None = None
    _: KW_ONLY
    covariance: str = "full"
    components: int = 2
    trials: int | str | None = None
    known: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.emission, Mapping) and self.emission:
            self.emission = dict(self.emission)
        for name in self._family_names.values():
            require_choice("emission", name, FAMILIES)
        require_choice("covariance", self.covariance, ("full", "diagonal", "spherical"))
        require_whole("components", self.components, minimum=2)
        if "binomial" in self._family_names.values() and not isinstance(self.trials, str):
            require_whole("trials, which binomial emissions need,", self.trials, minimum=1)

    def generate(self, y: Any) -> Any:
        initial, transition = self.chain()
        laws = [family.emission(_join) for family in self._families()]
        emission = laws[0]
        if len(laws) > 1:
            emission = Columns([constant(law) for law in laws])
            emission = TimeVarying(emission) if any(isinstance(law, TimeVarying) for law in laws) else emission
        if self.known is not None:
            law = LabelledHiddenMarkov(initial, transition, emission, self._inputs["known"], length=len(y))
            return numpyro.sample("y", law, obs=y)
        return numpyro.sample("y", HiddenMarkov(initial, transition, emission, length=len(y)), obs=y)

    @property
    def _family_names(self) -> dict[str, Any]:
        """The family's name for each prefix of parameter names."""
        if isinstance(self.emission, dict) and self.emission:
            return {f"{column}_": name for column, name in self.emission.items()}
        return {"": self.emission}

    def _families(self) -> list[Family]:
        scales = self.scales.get("families", {})
        return [FAMILIES[name](self, prefix, scales.get(prefix)) for prefix, name in self._family_names.items()]

    def _split(self, data: Sequences) -> Iterator[tuple[Family, Sequences]]:
        families = self._families()
        if len(families) == 1:
            yield families[0], replace(data, values=self.values(data))
            return
        for family, column, name in zip(families, data.table.T, data.columns, strict=True):
            yield family, replace(data, values=column, columns=(name,))

    @property
    def symbols(self) -> bool:
        return set(self._family_names.values()) == {"categorical"} and len(self._family_names) == 1

    @property
    def covariates(self) -> tuple[str, ...]:
        return (*super().covariates, *(name for name in (self.trials, self.known) if isinstance(name, str)))

    @property
    def needed_ahead(self) -> tuple[str, ...]:
        return tuple(name for name in self.covariates if name != self.known)

    def read(self, data: Any, column: Any = None, id: Hashable = None, time: Hashable = None) -> Sequences:
        if isinstance(self.emission, dict):
            if column is not None and list(np.atleast_1d(column)) != list(self.emission):
                raise ValueError("emission already names the columns to model. Leave column= out.")
            column = list(self.emission)
        return super().read(data, column, id, time)

    def values(self, data: Sequences) -> np.ndarray:
        return data.table[:, 0] if len(data.columns) == 1 else data.values

    def trials_in(self, data: Sequences) -> np.ndarray:
        if not isinstance(self.trials, str):
            return np.array(self.trials)
        trials = replace(
            data,
            values=covariate_table(data, [self.trials])[self.trials].to_numpy(float),
            columns=(self.trials,),
        )
        require_counts(trials)
        return trials.values.astype(int)

    def trials_now(self, shape: tuple[int, ...]) -> Any:
        if not isinstance(self.trials, str):
            return self.trials
        return TimeVarying(jnp.reshape(self._inputs["trials"], (-1, *[1] * len(shape))))

    def _known_states(self, data: Sequences) -> np.ndarray:
        """The known state of each row, or -1."""
        if self.known is None or data.covariates is None or self.known not in data.covariates:
            return np.full(len(data.values), -1)
        column = data.covariates[self.known]
        codes = pd.Index(self.state_names, dtype=object).get_indexer(column.astype(object))
        unknown = (codes < 0) & column.notna().to_numpy()
        if unknown.any():
            raise ValueError(
                f"Column {self.known!r} names the state {column[unknown].iloc[0]!r} at "
                f"{data.label(unknown.argmax())}, but the {self.states} states are {self.state_names}."
            )
        return codes

    def inputs(self, data: Sequences) -> dict[str, Any]:
        inputs = super().inputs(data)
        if isinstance(self.trials, str):
            inputs["trials"] = self.trials_in(data)
        if self.known is not None:
            inputs["known"] = self._known_states(data)
        return inputs

    def check(self, data: Sequences) -> None:
        require_table(data, "HMM")
        for family, part in self._split(data):
            family.check(part)

    def measure(self, data: Sequences) -> dict[str, Any]:
        require_observations(data, 2 * self.states, f"{self.states} hidden states")
        self.state_names: list[Any] = list(range(self.states))
        if self.known is not None:
            labels = covariate_table(data, [self.known], allow_missing=True)[self.known].dropna()
            if not pd.api.types.is_numeric_dtype(labels.infer_objects()):
                named = sorted(set(labels), key=str)
                self.state_names = [*named, *(f"state {k}" for k in range(len(named), self.states))][: self.states]
        return {"families": {family.prefix: family.measure(part) for family, part in self._split(data)}}

    def parameter_dims(self) -> Dims:
        dims: Dims = {}
        for family in self._families():
            dims |= _prefixed(family, family.dims())
        return dims | super().parameter_dims()

    def labels(self, data: Sequences) -> dict[str, Sequence[Any]]:
        labels: dict[str, Sequence[Any]] = dict.fromkeys(("column", "other_column"), data.columns)
        labels |= dict.fromkeys(("state", "next_state"), self.state_names)
        return labels | ({self._families()[0].prefix + "symbol": data.symbols} if data.symbols else {})

    @property
    def telling_states_apart(self) -> tuple[str, ...]:
        names = (family.prefix + name for family in self._families() for name in family.names)
        return tuple(name for name in names if name not in self.angles)

    @property
    def angles(self) -> tuple[str, ...]:
        return tuple(f"{prefix}mean" for prefix, name in self._family_names.items() if name == "von_mises")

    def angle_columns(self, data: Sequences) -> tuple[str, ...]:
        return tuple(
            name for family, part in self._split(data) for name in part.columns if f"{family.prefix}mean" in self.angles
        )

    def _weighted(self, family: Family, part: Sequences, weights: np.ndarray, values: Values) -> Weighted:
        held = {name: values[family.prefix + name] for name in family.names if family.prefix + name in values}
        return Weighted(part.values, weights, held | ({"trials": self.trials_in(part)} if self.trials else {}))

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        features = np.hstack([family.features(part) for family, part in self._split(data)])
        return self.guess_from(self.guess_path(features, data, rng), data, rng)

    def guess_from(self, path: np.ndarray, data: Sequences, rng: np.random.Generator) -> Values:
        known = self._known_states(data)
        values, weights = self.guess_chain(np.where(known >= 0, known, path), data)
        weights *= np.where(known >= 0, rng.choice([1, 1000]), 1)[:, None]
        for family, part in self._split(data):
            values |= _prefixed(family, family.guess(self._weighted(family, part, weights, {})))
        return values

    def as_sites(self, values: Values) -> Values:
        for family in self._families():
            own = {
                name.removeprefix(family.prefix): value
                for name, value in values.items()
                if name.startswith(family.prefix)
            }
            values = values | _prefixed(family, family.as_sites(own))
        return values

    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        first, moves, smoothed = expectations
        updates = self.maximise_chain(first, moves, values)
        held = {name: values[name] for name in self.fixed}
        for family, part in self._split(data):
            if family.closed_form(part) and not any(family.prefix + name in self.formulas for name in family.names):
                estimates = _prefixed(family, family.estimates(self._weighted(family, part, smoothed, held)))
                # A state that explains no observation keeps its parameters.
                updates |= {name: np.where(np.isnan(new), values[name], new) for name, new in estimates.items()}
        return self.as_sites(updates)

    def degeneracy(self, values: Values, expectations: Any, data: Sequences) -> str | None:
        for family in self._families():
            if not family.spread:
                continue
            # A product, since NumPy is slow to sum down a narrow table.
            visits = np.ones(len(data.values)) @ expectations()[2]
            if (state := family.collapsed(values, visits)) is not None:
                name = family.prefix + family.spread
                return f"the variance of state {self.state_names[state]} collapses onto a few values ({name})"
        return None


def _join(law: Callable[..., Any], *parameters: Any) -> Any:
    emission = law(*map(constant, parameters))
    return TimeVarying(emission) if any(isinstance(value, TimeVarying) for value in parameters) else emission


def _prefixed(family: Family, named: dict[str, Any]) -> dict[str, Any]:
    """Names as the model knows them. A leading underscore, which marks an auxiliary site, stays in front."""
    return {"_" * name.startswith("_") + family.prefix + name.lstrip("_"): value for name, value in named.items()}
