"""What inference asks of a model, and the defaults that every model starts from."""

import copy
import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

import jax
import numpy as np
import numpyro
from numpyro.distributions import Distribution

from seqppl.arguments import as_plain, require_known
from seqppl.data import Sequences, as_sequences
from seqppl.distributions.validation import is_concrete
from seqppl.runtime.placement import on_host
from seqppl.zoo.description import Description
from seqppl.zoo.formulas.design import Design, Formula
from seqppl.zoo.formulas.effects import STATE_DIMS as STATE_DIMS
from seqppl.zoo.formulas.effects import Link, effect_dims, effect_labels, link_for, prior_without_offset, with_effects
from seqppl.zoo.priors.sites import sample_site, split_fixed

Values = dict[str, np.ndarray]
Dims = dict[str, tuple[str, ...]]
Labels = dict[str, Sequence[Any]]


@dataclass(eq=False, repr=False, kw_only=True)
class Model:
    """A NumPyro model, `model(y)`, that also knows how to scale its priors to data and where to start.

    A subclass writes `generate` and `measure`. The other hooks are optional.

    Args:
        priors: distributions that replace default priors, by parameter name. Each is broadcast to the
            parameter's shape.
        formulas: covariates or random intercepts for any parameter, as in {"mean": "~ x + (1 | id)"}.

    A model is a pytree. Its settings are static, and its priors and scales are arrays, so that one
    compiled program serves all data of a given shape.

    Example:
        >>> import numpyro.distributions as dist
        >>> import seqppl
        >>> from seqppl import zoo
        >>> model = zoo.AR(1, priors={"mean": dist.Normal(0.5, 1)})
        >>> isinstance(model, zoo.Model)
        True
        >>> round(float(model.prepared(seqppl.datasets.load("gnp")).scales["mean"]), 2)
        0.74
    """

    priors: Mapping[str, Distribution] = field(default_factory=dict)
    formulas: Mapping[str, str] = field(default_factory=dict)

    # How many starting points a search needs to find the best mode; 0 if the modes are of no use.
    search_width: ClassVar[int] = 4

    def __post_init__(self, **shorthands: str | None) -> None:
        """`shorthands` are formulas that came by arguments of their own, such as `regressors=`, by parameter."""
        for name, prior in self.priors.items():
            if not isinstance(prior, Distribution):
                raise TypeError(
                    f"The prior for {name!r} must be a NumPyro distribution; got {prior!r}. "
                    "To hold a parameter at a value, pass fixed= to fit."
                )
        self.priors, self.formulas = dict(self.priors), dict(self.formulas)
        self.formulas |= {name: text for name, text in shorthands.items() if text is not None}
        self.scales: dict[str, Any] = {}
        self.fixed, self.partly_fixed, self.free_entries = split_fixed({})
        self.designs: dict[str, Design] = {}
        # During a call: what `inputs` gave, and each parameter so far without the effects of its formula.
        self.call_inputs: dict[str, Any] = {}
        self.at_baseline: dict[str, Any] = {}
        self.unapplied: set[str] = set()  # The formulas that the call has not used yet.
        for text in self.formulas.values():
            Formula(text)

    # What a model supplies.

    def generate(self, y: Any) -> Any:
        """The NumPyro program."""
        raise NotImplementedError

    def measure(self, data: Sequences) -> dict[str, Any]:
        """Check that the model can be fitted to `data`, and return the arrays that scale its priors."""
        raise NotImplementedError

    def check(self, data: Sequences) -> None:
        """Refuse values that the model cannot describe, in training data or in new data."""

    def parameter_dims(self) -> Dims:
        """The names of each parameter's axes, in the order in which parameters are reported."""
        return {}

    @property
    def locations(self) -> tuple[str, ...]:
        """The parameters that add to y itself. For these, `measure` and `guess` work on `less_offsets(data)`."""
        return ()

    def labels(self, data: Sequences) -> Labels:
        """Labels along named axes; 0, 1, ... by default."""
        return {}

    def guess(self, data: Sequences, rng: np.random.Generator) -> Values | None:
        """Random, plausible values of the parameters; None to draw them from the prior."""
        return None

    def as_sites(self, values: Values) -> Values:
        """Values of the sampled sites, from those of the parameters that are derived from them."""
        return values

    def maximise(self, expectations: Any, values: Values, data: Sequences) -> Values:
        """EM's M-step, for those parameters that have it in closed form."""
        return {}

    def solve(self, method: str, data: Sequences) -> Values | None:
        """The estimate by this method, if it has a closed form here."""
        return None

    def draw_posterior(
        self, data: Sequences, rng: np.random.Generator, shape: tuple[int, ...]
    ) -> tuple[Values, np.ndarray] | None:
        """Exact draws of every parameter, with the log posterior at each, if the posterior has a closed form here."""
        return None

    def degeneracy(self, values: Values, expectations: Callable[[], Any], data: Sequences) -> str | None:
        """What has gone wrong, if the likelihood is rising without bound at these values."""
        return None

    def impropriety(self, values: Values, data: Sequences) -> str | None:
        """Why an estimate on a boundary, though its likelihood is finite, should yield to one nearly as good."""
        return None

    def problems(self, draws: Values, data: Sequences) -> list[str]:
        """Why these draws, [chain, draw, ...] of each parameter, should not be trusted."""
        return []

    def remarks(self, data: Sequences) -> list[str]:
        """What a reader of the results should know about how this data meets this model."""
        return []

    def equations(self) -> list[str]:
        """The equations for these settings, if they differ from the indented lines of the class's docstring."""
        return []

    # What all models share.

    @property
    def covariates(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for text in self.formulas.values() for name in Formula(text).variables))

    @property
    def needed_ahead(self) -> tuple[str, ...]:
        """The covariates without which there is no forecast."""
        return self.covariates

    @property
    def hierarchical(self) -> bool:
        return any(design.groups for design in self.designs.values())

    def offset(self, data: Sequences, *names: str) -> np.ndarray:
        """At each row, the sum of the offset(...) terms in these parameters' formulas."""
        designs = (self.designs[name] for name in names if name in self.designs)
        return sum((one.offset(data) for one in designs if one.formula.offsets), np.zeros(len(data.values)))

    def less_offsets(self, data: Sequences, *names: str) -> Sequences:
        """The data without the offsets of these parameters, by default the `locations`."""
        offset = self.offset(data, *(names or self.locations))
        return replace(data, values=(data.values.T - offset).T) if offset.any() else data

    def read(self, data: Any, column: Any = None, id: Hashable = None, time: Hashable = None) -> Sequences:
        return as_sequences(data, column=column, id=id, time=time, symbols=False, covariates=self.covariates)

    def holding(self, fixed: Mapping[str, Any] | None) -> Self:
        """A copy with these values fixed. They may decide how data is read, as a table of symbols does."""
        model = copy.copy(self)
        model.fixed, model.partly_fixed, model.free_entries = split_fixed(fixed or {})
        return model

    @property
    def held(self) -> dict[str, Any]:
        """What `fixed=` gave."""
        return self.fixed | self.partly_fixed

    def prepared(self, data: Any, fixed: Mapping[str, Any] | None = None) -> Self:
        """A copy whose default priors and encodings are frozen to `data`, and that holds `fixed` at its values."""
        model = self.holding(fixed)
        data = model.read(data)
        model.scales = {}
        model.check(data)
        model.designs = {name: Design(Formula(text), data) for name, text in self.formulas.items()}
        model.scales = jax.tree.map(np.asarray, model.measure(data))
        model.scales["effects"] = {name: dict(design.scales) for name, design in model.designs.items()}
        for name, scales in model.scales["effects"].items():
            if name in model.locations and "offset" in scales:
                # Its prior is scaled to data without the offset, so it has no further to move.
                scales["offset"] = np.zeros(())
        if own := model.parameter_dims():
            require_known("formulas", self.formulas, own)
            require_known("priors", self.priors, model.dims())
        return model

    def describe(
        self,
        data: Any,
        *,
        fixed: Mapping[str, Any] | None = None,
        column: Any = None,
        id: Hashable = None,
        time: Hashable = None,
    ) -> Description:
        """The equations, and the priors as this data would scale them. Nothing is fitted. The rest is as in `fit`.

        Example:
            >>> import seqppl
            >>> "z[t] ~ Categorical(transition[z[t-1]])" in seqppl.zoo.HMM(2).describe(seqppl.datasets.load("gnp"))
            True
        """
        from seqppl.zoo.description.models import describe_model  # It reads priors whose modules import this one.

        # The priors of a fit's own model stay as they were frozen.
        frozen = bool(self.scales) and fixed is None
        model = self if frozen else self.holding(fixed)
        sequences = model.read(data, column, id, time)
        with on_host():
            return describe_model(model if frozen else model.prepared(sequences, fixed), sequences)

    def inputs(self, data: Sequences) -> dict[str, Any]:
        """The keyword arguments that go with `data.values` in a call of the model."""
        if not self.designs:
            return {}
        return {
            "designs": {name: design.encode(data) for name, design in self.designs.items()},
            "first_rows": np.flatnonzero(data.starts),
            "sequence": data.starts.cumsum() - 1,
        }

    def values(self, data: Sequences) -> np.ndarray:
        """The data as the model's first argument."""
        return data.values

    def dims(self) -> Dims:
        dims = self.parameter_dims()
        for name, design in self.designs.items():
            dims |= effect_dims(name, dims[name], design)
        return dims

    def coords(self, data: Sequences) -> Labels:
        coords = self.labels(data)
        for name, design in self.designs.items():
            coords |= effect_labels(name, design)
        return coords

    def __call__(self, y: Any, **inputs: Any) -> Any:
        model = copy.copy(self)
        if not self.scales:
            if y is None or not is_concrete(y):
                raise ValueError("Default priors are scaled to data. Call model.prepared(data) first.")
            data = self.read(y)
            model = self.prepared(data)
            y, inputs = model.values(data), model.inputs(data)
        model.call_inputs, model.at_baseline, model.unapplied = inputs, {}, set(model.formulas)
        drawn = model.generate(y)
        if model.unapplied:
            raise ValueError(
                f"{min(model.unapplied)} of {model} cannot take covariates, offsets or random intercepts. Leave its "
                "formula out."
            )
        return drawn

    def given(self, name: str) -> bool:
        """Whether this parameter has a user-supplied prior or any fixed entry."""
        return name in self.priors or name in self.held

    def parameter(
        self,
        name: str,
        default: Distribution,
        unit: Any = 1.0,
        *,
        build: Callable[[], Any] | None = None,
        link: Link | None = None,
        effects: bool = True,
    ) -> Any:
        """`numpyro.sample`, with the user's `priors=`, `fixed=` and formulas applied.

        With a formula the result is `TimeVarying`, and `at_baseline[name]` is the value without the effects.

        Args:
            name: the parameter's name.
            default: its prior, unless the user gives one. It also sets the shape and the support.
            unit: the size of a large effect of a covariate, if the parameter is real-valued.
            build: computes the parameter from auxiliary ones, unless the user gives it a prior or fixes any entry.
            link: the link function of its formula; by default that of its support.
            effects: false if the caller applies the formula itself, with `with_effects`.
        """
        if build is None or self.given(name):
            value = sample_site(self, name, prior_without_offset(self, name, default))
        else:
            value = numpyro.deterministic(name, build())
        self.at_baseline[name] = value
        if effects and name in self.formulas:
            return with_effects(self, name, value, link or link_for(default.support, unit))
        return value

    def settings(self) -> dict[str, Any]:
        """The constructor's arguments, but for the priors, as plain data."""
        return {item.name: getattr(self, item.name) for item in fields(self) if item.name != "priors"}

    def __repr__(self) -> str:
        settings, defaults = self.settings(), {item.name: item.default for item in fields(self)}
        # A formula that came through a shorthand, such as transition=, is shown once.
        settings["formulas"] = {
            name: text for name, text in settings.pop("formulas").items() if text not in settings.values()
        }
        shown = [f"{name}={value!r}" for name, value in settings.items() if value not in (defaults[name], {})]
        if self.priors:
            shown.append(f"priors={{{', '.join(f'{name!r}: ...' for name in self.priors)}}}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def _flatten(self) -> tuple[Any, Any]:
        arrays = (self.priors, self.scales, self.fixed, self.partly_fixed)
        return arrays, (json.dumps(self.settings(), default=as_plain), self.free_entries)

    @classmethod
    def _unflatten(cls, static: Any, arrays: Any) -> Self:
        model = cls.__new__(cls)
        vars(model).update(json.loads(static[0]), free_entries=static[1])
        model.priors, model.scales, model.fixed, model.partly_fixed = arrays
        return model

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)
