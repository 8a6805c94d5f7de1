"""What the hidden Markov model in continuous time adds to the checks and starting values of the ordinary one."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints

from seqppl.data import Sequences
from seqppl.data.labels import listing
from seqppl.distributions.validation import base_support
from seqppl.zoo.base import Dims, Labels, Values
from seqppl.zoo.emissions import Family
from seqppl.zoo.emissions.misclassification import Misclassification
from seqppl.zoo.estimation.hmm import HMMEstimation
from seqppl.zoo.estimation.multistate import crude_rates, require_possible_path
from seqppl.zoo.estimation.tables import normalised
from seqppl.zoo.formulas.effects import link_for, prior_without_offset
from seqppl.zoo.multistate import MultistateModel, as_labels, as_pairs, in_order
from seqppl.zoo.priors.fixing import partly_fixed


class ContinuousTimeHMMEstimation(MultistateModel, HMMEstimation):
    misread: Sequence[tuple[Any, Any]] | None
    names: Sequence[Any] | None

    def __post_init__(self) -> None:  # type: ignore[override]
        self._read_moves()
        self.misread = None if self.misread is None else as_pairs("misread", self.misread)
        if np.iterable(self.states) and self.names is None:
            self.names = as_labels("states", self.states)
            self.states = len(self.names)
        self.names = None if self.names is None else as_labels("names", self.names)
        # A chain in discrete time takes no pairs.
        moves, self.moves = self.moves, self.moves if isinstance(self.moves, str) else "all"
        super().__post_init__()
        self.moves = moves
        if self.state_labels is not None and len(set(self.state_labels)) != self.states:
            raise ValueError(f"There are {self.states} states, but their labels are {listing(self.state_labels)}.")
        self._require_moves_fit()

    @property
    def state_labels(self) -> list[Any] | None:
        return (self.named_in_moves or None) if self.names is None else list(self.names)

    def _require_moves_fit(self) -> None:
        super()._require_moves_fit()
        if self.state_labels is None:
            return
        if self.initial == "stationary" and not self.recurrent:
            raise ValueError(
                "These moves leave some state for good, so the chain is not stationary. Use initial='free'."
            )
        for pair in self.misread or ():
            if any(label not in self.state_labels or label in self.exact for label in pair):
                raise ValueError(f"misread has the pair {pair}, but must keep to the states that are not exact.")

    @property
    def allowed(self) -> np.ndarray:
        if self.state_labels is None or len(self.state_labels) != self.states:
            return np.ones((self.states,) * 2, bool)
        return self.possible | np.eye(self.states, dtype=bool)

    @property
    def search_width(self) -> int:  # type: ignore[override]
        """Readings of the state show where the best mode is."""
        return 2 if any(isinstance(own, Misclassification) for own in self.emission_families) else super().search_width

    @property
    def misreadings(self) -> np.ndarray:
        """[state, reading]: the errors that can occur."""
        if self.misread is not None:
            return self.pairs_as_mask(self.misread)
        return ~(self.is_exact | self.is_exact[:, None] | np.eye(self.states, dtype=bool))

    # Which columns are readings of the state.

    def _alphabet(self, prefix: str, seen: tuple[Any, ...]) -> tuple[Any, ...]:
        """The states' labels, if the symbols are evidently those."""
        labels = self.state_labels or in_order([*seen, *self.exact])
        within = set(seen) < set(labels) and (self.misread or (self.exact and self.known is None))
        if len(labels) == self.states and (within or (self.state_labels and set(seen) == set(labels))):
            return tuple(labels)
        return super()._alphabet(prefix, seen)

    def read(self, data: Any, column: Any = None, id: Hashable = None, time: Hashable = None) -> Sequences:
        if isinstance(self.emission, dict):
            if column is not None and list(np.atleast_1d(column)) != list(self.emission):
                raise ValueError("emission already names the columns to model. Leave column= out.")
            column = list(self.emission)
        roles = {"column": column, "id": id, "time": time}
        first = self._read(data, self._symbols, **roles)
        if isinstance(data, Sequences) or not self._symbols:
            return first
        if isinstance(self._symbols, dict):
            alphabets = {name: self._alphabet(f"{name}_", seen) for name, seen in first.alphabets.items()}
            return first if alphabets == first.alphabets else self._read(data, alphabets, **roles)
        alphabet = self._alphabet(next(iter(self._family_names)), first.symbols or ())
        return first if alphabet == first.symbols else self._read(data, alphabet, **roles)

    def _alphabets(self, data: Sequences) -> dict[str, list[Any]]:
        """The alphabet of each categorical column that is modelled on its own, by the prefix of its family."""
        if len(self._family_names) != len(data.columns):
            return {}
        pairs = zip(self._family_names, map(data.alphabet, data.columns), strict=True)
        return {prefix: list(alphabet) for prefix, alphabet in pairs if alphabet}

    def label_states(self, data: Sequences) -> None:
        alphabets = self._alphabets(data)
        if self.state_labels is None:
            fitting = [own for own in alphabets.values() if len(own) == self.states]
            column = None if data.covariates is None else data.covariates.get(self.known)
            named = in_order([*([] if column is None else column.dropna()), *self.exact])
            if not fitting and any(isinstance(label, str) for label in named):
                named = sorted(named, key=lambda label: label in self.exact)
                fitting = [[*(f"state {k}" for k in range(self.states - len(named))), *named][-self.states :]]
            self.names = fitting[0] if fitting else list(range(self.states))
        self.state_names = self.state_labels or []
        self._readings = [prefix for prefix, alphabet in alphabets.items() if alphabet == self.state_labels]
        if not self._readings and (self.misread or (self.exact and self.known is None)):
            raise ValueError(
                f"{'misread' if self.misread else 'exact'}= needs a categorical emission whose symbols are the states, "
                f"{listing(self.state_names)}. With another emission, known= names a column that marks exact states."
            )

    @property
    def emission_families(self) -> list[Family]:
        def reads_state(family: Family) -> bool:
            return "misclassification" in family.scales if family.scales else family.prefix in self._readings

        families = super().emission_families
        return [Misclassification(self, own.prefix, own.scales) if reads_state(own) else own for own in families]

    def _readers(self, data: Sequences) -> Iterator[np.ndarray]:
        """Each column of readings, as codes of the states with -1 for none."""
        for family, part in self.by_family(data):
            if isinstance(family, Misclassification):
                yield np.nan_to_num(part.values, nan=-1).astype(int)

    @property
    def silent(self) -> bool:
        """Whether there are exact states, and some column that they have no value for."""
        return len(self.exact) > 0 and not all(isinstance(own, Misclassification) for own in self.emission_families)

    def parameter(self, name: str, default: Distribution, unit: Any = 1.0, **options: Any) -> Any:
        """An exact state emits nothing, so its entries of an emission's parameter are constants."""
        idle = self.silent and name not in ("rates", "initial") and default.batch_shape[:1] == (self.states,)
        if idle and not (default.event_dim or self.given(name) or options) and name in self.parameter_dims():
            free = np.broadcast_to(~self.is_exact, default.shape()[::-1]).T
            options["link"] = link_for(default.support, unit)._replace(free=free)
            positive = base_support(default.support) is constraints.positive
            constant = dist.biject_to(default.support)(jnp.zeros(())) * (jnp.max(unit) if positive else 1)
            default = partly_fixed(name, prior_without_offset(self, name, default), constant, free)
        return super().parameter(name, default, unit, **options)

    # Checks and estimates.

    def _certain_states(self, data: Sequences) -> np.ndarray:
        """The state of each row that is known, or read without doubt; else -1."""
        states = self._known_states(data)
        for readings in self._readers(data):
            sure = np.append(~self.misreadings.any(0), False)[readings]
            states = np.where((states < 0) & sure, readings, states)
        return states

    def check(self, data: Sequences) -> None:
        super().check(data)
        states = self._certain_states(data)
        require_possible_path(self, states, data)
        for family, part in self.by_family(data):
            stray = np.append(self.is_exact, False)[states] & ~np.isnan(part.table).all(1)
            if stray.any() and not isinstance(family, Misclassification):
                raise ValueError(
                    f"Column {part.columns[0]!r} has a value at {data.label(stray.argmax())}, where the exact state "
                    f"{self.state_names[states[stray.argmax()]]!r} is entered, which emits nothing. Set it to NaN."
                )

    def measure(self, data: Sequences) -> dict[str, Any]:
        scales = super().measure(data) | {"gap": np.median(self.gaps(data))}
        self.state_names = self.state_labels or []  # The ordinary HMM's `measure` has just replaced them.
        return scales

    def parameter_dims(self) -> Dims:
        dims = {name: own for name, own in super().parameter_dims().items() if name != "transition"}
        return (
            {name: own for name, own in dims.items() if name != "initial"} | self.rate_dims() | {"initial": ("state",)}
        )

    def labels(self, data: Sequences) -> Labels:
        return super().labels(data) | dict.fromkeys(("state", "next_state"), self.state_labels or ())

    def guess_from(self, path: np.ndarray, data: Sequences, rng: np.random.Generator) -> Values:
        """Readings of the state are the best guess of the path. Otherwise a cluster is no exact state."""
        living = np.flatnonzero(~self.is_exact)
        if self.exact:
            path = np.where(path < 0, path, living[np.minimum(path, len(living) - 1)])
        path = next(self._readers(data), np.where(np.isnan(data.table).all(1), -1, path))
        certain = self._certain_states(data)
        path = np.where(certain >= 0, certain, path)
        values = super().guess_from(path, data, rng)
        del values["transition"]
        values["rates"] = crude_rates(self, path, data) * rng.lognormal(-0.3, 0.3, self.possible.shape)
        values["initial"] = normalised(values["initial"] * (~self.is_exact | self.given("initial")))
        for family in self.emission_families:
            if isinstance(family, Misclassification):
                probs = values[family.prefix + "probs"]
                values[family.prefix + "probs"] = normalised(probs * rng.lognormal(0, 0.5, probs.shape))
        return values

    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        """The emissions' closed forms. The rates, and with them the initial distribution, take gradient steps."""
        identity = np.eye(self.states)
        chain = {"transition": (identity + 1) / (self.states + 1)}
        updates = super().maximise((expectations[0], identity, expectations[2]), values | chain, data)
        dropped = ("transition", "initial") if self.start_rule != "free" else ("transition",)
        return {name: value for name, value in updates.items() if name not in dropped}
