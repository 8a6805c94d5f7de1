"""The hidden Markov model's input checks, starting values and M-step, most of which it asks of its families."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from seqppl.arguments import require_choice, require_known, require_whole
from seqppl.data import Sequences, as_sequences, covariate_table, require_counts, require_observations, require_table
from seqppl.zoo.base import Dims, Labels, Values
from seqppl.zoo.emissions import FAMILIES, Family, Weighted
from seqppl.zoo.estimation.chain import guess_chain, guess_path, maximise_chain
from seqppl.zoo.priors.resolution import checked_step
from seqppl.zoo.regimes import RegimeModel


class HMMEstimation(RegimeModel):
    emission: str | Mapping[str, str]
    covariance: str | None
    components: int | None
    trials: int | str | None
    resolution: float | Mapping[str, float] | None
    known: str | None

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

    @property
    def _family_names(self) -> dict[str, Any]:
        """The family's name for each prefix of parameter names."""
        if isinstance(self.emission, dict) and self.emission:
            return {f"{column}_": name for column, name in self.emission.items()}
        return {"": self.emission}

    @property
    def emission_families(self) -> list[Family]:
        scales = self.scales.get("families", {})
        return [FAMILIES[name](self, prefix, scales.get(prefix)) for prefix, name in self._family_names.items()]

    @property
    def locations(self) -> tuple[str, ...]:
        return tuple(family.prefix + family.location for family in self.emission_families if family.location)

    def by_family(self, data: Sequences) -> Iterator[tuple[Family, Sequences]]:
        """Each family, with the columns that it models."""
        families = self.emission_families
        if len(families) == 1:
            yield families[0], replace(data, values=self.values(data))
            return
        for family, column, name in zip(families, data.table.T, data.columns, strict=True):
            yield family, replace(data, values=column, columns=(name,))

    @property
    def _symbols(self) -> Any:
        """Which columns hold symbols, as `as_sequences` takes that."""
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
        read = partial(as_sequences, data, column=column, id=id, time=time, covariates=self.covariates)
        sequences = read(symbols=self._symbols)
        if not self.held or sequences is data or not self._symbols:
            return sequences
        if isinstance(self._symbols, dict):
            return read(symbols={name: self._alphabet(f"{name}_", seen) for name, seen in sequences.alphabets.items()})
        return read(symbols=self._alphabet(next(iter(self._family_names)), sequences.symbols or ()))

    def _alphabet(self, prefix: str, seen: tuple[Any, ...]) -> tuple[Any, ...]:
        """Fixed probabilities may cover codes from 0 that the data lacks."""
        codes = tuple(range(np.atleast_1d(self.held.get(prefix + "probs", ())).shape[-1]))
        return codes if len(codes) > len(seen) and set(seen) <= set(codes) else seen

    def values(self, data: Sequences) -> np.ndarray:
        return data.table[:, 0] if len(data.columns) == 1 else data.values

    def trials_in(self, data: Sequences) -> np.ndarray:
        if not isinstance(self.trials, str):
            return np.array(self.trials)
        trials = covariate_table(data, [self.trials])[self.trials].to_numpy(float)
        require_counts(replace(data, values=trials, columns=(self.trials,)))
        return trials.astype(int)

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
        for family, part in self.by_family(data):
            family.check(part)

    def measure(self, data: Sequences) -> dict[str, Any]:
        if not all(family.known for family in self.emission_families):
            require_observations(data, 2 * self.states, f"{self.states} hidden states")
        if isinstance(self.resolution, dict):
            real = [
                name for one, part in self.by_family(data) if "resolution" in one.arguments for name in part.columns
            ]
            require_known("resolution", self.resolution, real)
        self.state_names: list[Any] = list(range(self.states))
        if self.known is not None:
            labels = covariate_table(data, [self.known], allow_missing=True)[self.known].dropna()
            if not pd.api.types.is_numeric_dtype(labels.infer_objects()):
                named = sorted(set(labels), key=str)
                self.state_names = [*named, *(f"state {k}" for k in range(len(named), self.states))][: self.states]
        return {"families": {family.prefix: family.measure(part) for family, part in self.by_family(data)}}

    def parameter_dims(self) -> Dims:
        dims: Dims = {}
        for family in self.emission_families:
            dims |= _prefixed(family, family.dims())
        return dims | super().parameter_dims()

    def labels(self, data: Sequences) -> Labels:
        labels: Labels = dict.fromkeys(("column", "other_column"), data.columns)
        labels |= dict.fromkeys(("state", "next_state"), self.state_names)
        alphabets = {f"{family.prefix}symbol": part.alphabet(part.columns[0]) for family, part in self.by_family(data)}
        return labels | {name: alphabet for name, alphabet in alphabets.items() if alphabet}

    def _weighted(self, family: Family, part: Sequences, weights: np.ndarray, values: Values) -> Weighted:
        held = {name: values[family.prefix + name] for name in family.names if family.prefix + name in values}
        return Weighted(part.values, weights, held | ({"trials": self.trials_in(part)} if self.trials else {}))

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values:
        features = np.hstack([family.features(family.less_offset(part)) for family, part in self.by_family(data)])
        return self.guess_from(guess_path(self, features, data, rng), data, rng)

    def guess_from(self, path: np.ndarray, data: Sequences, rng: np.random.Generator) -> Values:
        known = self._known_states(data)
        parts = [(family, family.less_offset(part)) for family, part in self.by_family(data)]
        plain = replace(data, values=np.hstack([part.table for _, part in parts]))
        values, weights = guess_chain(self, np.where(known >= 0, known, path), plain)
        weights *= np.where(known >= 0, rng.choice([1, 1000]), 1)[:, None]
        for family, part in parts:
            guessed = family.guess(self._weighted(family, part, weights, {}).with_none_empty())
            values |= _prefixed(family, family.without_offsets(guessed))
        return values

    def as_sites(self, values: Values) -> Values:
        for family in self.emission_families:
            own = {name.removeprefix(family.prefix): values[name] for name in values if name.startswith(family.prefix)}
            values = values | _prefixed(family, family.as_sites(own))
        return values

    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        first, moves, smoothed = expectations
        updates = maximise_chain(self, first, moves, values)
        held = {name: values[name] for name in self.fixed}
        for family, part in self.by_family(data):
            if family.closed_form(part) and not any(family.prefix + name in self.formulas for name in family.names):
                estimates = _prefixed(family, family.estimates(self._weighted(family, part, smoothed, held)))
                # A state that explains no observation keeps its parameters.
                updates |= {name: np.where(np.isnan(new), values[name], new) for name, new in estimates.items()}
        return self.as_sites(updates)

    def degeneracy(self, values: Values, expectations: Any, data: Sequences) -> str | None:
        found = (family.degeneracy(values, lambda: expectations()[2], part) for family, part in self.by_family(data))
        return next(filter(None, found), None)

    def problems(self, draws: Values, data: Sequences) -> list[str]:
        return [problem for family, part in self.by_family(data) for problem in family.problems(draws, part)]

    def remarks(self, data: Sequences) -> list[str]:
        return [remark for family, part in self.by_family(data) for remark in family.remarks(part)]


def _prefixed(family: Family, named: dict[str, Any]) -> dict[str, Any]:
    """Names as the model knows them. A leading underscore, which marks an auxiliary site, stays in front."""
    return {"_" * name.startswith("_") + family.prefix + name.lstrip("_"): value for name, value in named.items()}
