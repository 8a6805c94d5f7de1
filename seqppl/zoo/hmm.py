"""The hidden Markov model."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd

from seqppl.arguments import require_choice, require_known, require_whole
from seqppl.data import Sequences, as_sequences, covariate_table, require_counts, require_observations, require_table
from seqppl.distributions import Columns, HiddenMarkov, LabelledHiddenMarkov, TimeVarying
from seqppl.distributions.base import constant
from seqppl.zoo.base import Dims, Values
from seqppl.zoo.emissions import FAMILIES, Family, Weighted
from seqppl.zoo.priors.resolution import checked_step
from seqppl.zoo.regimes import RegimeModel


@dataclass(eq=False, repr=False)
class HMM(RegimeModel):
    """z[t] ~ transition[z[t-1]];  y[t] ~ emission[z[t]].

    Args:
        emission: the name of a family, or a dict that gives one for each column. With a dict, parameters
            are named after their column, as in "step_mean".
        covariance: "full" (the default), "diagonal" or "spherical", for "gaussian" or "student_t" on several columns.
        components: the number of Gaussians in each state of a "gaussian_mixture"; 2 by default.
        trials: for "binomial", a number or the name of a column.
        resolution: the step to which real values were rounded, or a dict of steps by column; 0 if they are exact.
            By default it is found from the data, and used where a state may be about as narrow.
        known: the name of a column that holds the state where it is known, and is missing elsewhere.

    `RegimeModel` describes the arguments that shape the chain.
    """

    emission: str | Mapping[str, str] = "gaussian"
    initial: str | None = None
    _: KW_ONLY
    covariance: str | None = None
    components: int | None = None
    trials: int | str | None = None
    resolution: float | Mapping[str, float] | None = None
    known: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.emission, Mapping) and self.emission:
            self.emission = dict(self.emission)
        for name in self._family_names.values():
            require_choice("emission", name, FAMILIES)
        self._require_arguments_apply()
        require_choice("covariance", self.covariance, (None, "full", "diagonal", "spherical"))
        if self.components is not None:
            require_whole("components", self.components, minimum=2)
        if isinstance(self.resolution, Mapping):
            self.resolution = {str(column): checked_step(step) for column, step in self.resolution.items()}
        elif self.resolution is not None:
            self.resolution = checked_step(self.resolution)
        if "binomial" in self._family_names.values() and not isinstance(self.trials, str):
            require_whole("trials, which binomial emissions need,", self.trials, minimum=1)

    def _require_arguments_apply(self) -> None:
        if self.covariance is not None and isinstance(self.emission, dict):
            raise ValueError(
                "covariance= does not apply where each column has its own family, since the columns are then "
                "independent in each state. Leave it out, or name one family for all columns."
            )
        for argument in dict.fromkeys(argument for family in FAMILIES.values() for argument in family.arguments):
            takers = [name for name, family in FAMILIES.items() if argument in family.arguments]
            # Whole numbers and symbols are exact, as resolution=0 says.
            stated = getattr(self, argument) not in (None, 0 if argument == "resolution" else None)
            if stated and not set(takers) & set(self._family_names.values()):
                raise ValueError(
                    f"{argument}= does not apply to the emission {self.emission!r}; it is for {', '.join(takers)}. "
                    "Leave it out, or choose such a family."
                )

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
    def symbols(self) -> Any:
        if isinstance(self.emission, dict) and len(self.emission) > 1:
            return {str(column): True for column, name in self.emission.items() if name == "categorical"} or False
        return set(self._family_names.values()) == {"categorical"}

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
        sequences = super().read(data, column, id, time)
        if not self.held or sequences is data or not self.symbols:
            return sequences
        if isinstance(self.symbols, dict):
            symbols: Any = {name: self._alphabet(f"{name}_", seen) for name, seen in sequences.alphabets.items()}
        else:
            symbols = self._alphabet(next(iter(self._family_names)), sequences.symbols or ())
        return as_sequences(data, column=column, id=id, time=time, symbols=symbols, covariates=self.covariates)

    def _alphabet(self, prefix: str, seen: tuple[Any, ...]) -> tuple[Any, ...]:
        """Fixed probabilities may cover codes from 0 that the data lacks."""
        codes = tuple(range(np.atleast_1d(self.held.get(prefix + "probs", ())).shape[-1]))
        return codes if len(codes) > len(seen) and set(seen) <= set(codes) else seen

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
        if not all(family.known for family in self._families()):
            require_observations(data, 2 * self.states, f"{self.states} hidden states")
        if isinstance(self.resolution, dict):
            real = [name for one, part in self._split(data) if "resolution" in one.arguments for name in part.columns]
            require_known("resolution", self.resolution, real)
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
        alphabets = {f"{family.prefix}symbol": part.alphabet(part.columns[0]) for family, part in self._split(data)}
        return labels | {name: alphabet for name, alphabet in alphabets.items() if alphabet}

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
            values |= _prefixed(family, family.guess(self._weighted(family, part, weights, {}).with_none_empty()))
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
        found = (family.degeneracy(values, lambda: expectations()[2], part) for family, part in self._split(data))
        return next(filter(None, found), None)

    def problems(self, draws: Values, data: Sequences) -> list[str]:
        return [problem for family, part in self._split(data) for problem in family.problems(draws, part)]

    def remarks(self, data: Sequences) -> list[str]:
        return [remark for family, part in self._split(data) for remark in family.remarks(part)]


def _join(law: Callable[..., Any], *parameters: Any) -> Any:
    emission = law(*map(constant, parameters))
    return TimeVarying(emission) if any(isinstance(value, TimeVarying) for value in parameters) else emission


def _prefixed(family: Family, named: dict[str, Any]) -> dict[str, Any]:
    """Names as the model knows them. A leading underscore, which marks an auxiliary site, stays in front."""
    return {"_" * name.startswith("_") + family.prefix + name.lstrip("_"): value for name, value in named.items()}
