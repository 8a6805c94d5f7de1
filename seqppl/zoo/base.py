"""What inference asks of a model, and the defaults that every model starts from."""

import contextlib
import copy
import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import Distribution, Normal, constraints

from seqppl.arguments import as_plain, require_known
from seqppl.data import Sequences, as_sequences
from seqppl.distributions.validation import is_concrete
from seqppl.zoo.formulas import effects
from seqppl.zoo.formulas.design import Design, Formula
from seqppl.zoo.priors.fixing import partly_fixed
from seqppl.zoo.priors.ranges import require_prior_fits, require_value_fits
from seqppl.zoo.priors.supports import frozen_mask, restricted, thawed_mask

Values = dict[str, np.ndarray]
Dims = dict[str, tuple[str, ...]]

# Axes with these names run over hidden states, so they change when the states are relabelled.
STATE_DIMS = ("state", "next_state")
MAX_PARAMETERS = 100_000


@dataclass(eq=False, repr=False, kw_only=True)
class Model:
    """A NumPyro model, `model(y)`, that also knows how to scale its priors to data and where to start.

    Args:
        priors: distributions that replace default priors, by parameter name. Each is broadcast to the
            parameter's shape.
        formulas: covariates or random intercepts for any parameter, as in {"mean": "~ x + (1 | id)"}.

    A model is a pytree. Its settings are static, and its priors and scales are arrays, so that one
    compiled program serves all data of a given shape.
    """

    priors: Mapping[str, Distribution] = field(default_factory=dict)
    formulas: Mapping[str, str] = field(default_factory=dict)

    # How many starting points a search needs to find the best mode; 0 if the modes are of no use.
    search_width: ClassVar[int] = 4

    def __post_init__(self) -> None:
        for name, prior in self.priors.items():
            if not isinstance(prior, Distribution):
                raise TypeError(
                    f"The prior for {name!r} must be a NumPyro distribution; got {prior!r}. "
                    "To hold a parameter at a value, pass fixed= to fit."
                )
        self.priors, self.formulas = dict(self.priors), dict(self.formulas)
        self.scales: dict[str, Any] = {}
        self._hold({})
        self.designs: dict[str, Design] = {}
        self._inputs: dict[str, Any] = {}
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

    def labels(self, data: Sequences) -> dict[str, Sequence[Any]]:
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

    def method_for(self, method: str | None) -> str | None:
        """The method to use, given the one asked for; None leaves the choice to `fit`. It may refuse one."""
        return method

    def over_latent_path(self) -> "Model | None":
        """For a model that needs particles: the same model with its path among the parameters, for NUTS."""
        return None

    def degeneracy(self, values: Values, expectations: Callable[[], Any], data: Sequences) -> str | None:
        """What has gone wrong, if the likelihood is rising without bound at these values."""
        return None

    def problems(self, draws: Values, data: Sequences) -> list[str]:
        """Why these draws, [chain, draw, ...] of each parameter, should not be trusted."""
        return []

    def remarks(self, data: Sequences) -> list[str]:
        """What a reader of the results should know about how this data meets this model."""
        return []

    @property
    def angles(self) -> tuple[str, ...]:
        """The parameters that live on a circle."""
        return ()

    def angle_columns(self, data: Sequences) -> tuple[str, ...]:
        return ()

    @property
    def symbols(self) -> Any:
        """Whether the data is symbols, or their alphabet; see `as_sequences`."""
        return False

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

    def read(self, data: Any, column: Any = None, id: Hashable = None, time: Hashable = None) -> Sequences:
        return as_sequences(data, column=column, id=id, time=time, symbols=self.symbols, covariates=self.covariates)

    def _hold(self, fixed: Mapping[str, Any]) -> None:
        """Sort these values into `fixed`, the parameters held whole, and `partly_fixed`, where NaN is a free entry."""
        self.fixed: dict[str, Any] = {}
        self.partly_fixed: dict[str, Any] = {}
        for name, value in fixed.items():
            try:
                value = np.array(value, float)
            except (TypeError, ValueError):
                raise ValueError(
                    f"The fixed value of {name} must be a number or an array of them, with NaN for each entry to "
                    f"estimate; got {value!r}."
                ) from None
            (self.partly_fixed if np.isnan(value).any() else self.fixed)[name] = value
        # Which entries are free decides the shapes of a compiled program.
        self._free = tuple((name, frozen_mask(np.isnan(value))) for name, value in self.partly_fixed.items())

    def holding(self, fixed: Mapping[str, Any] | None) -> Self:
        """A copy with these values fixed. They may decide how data is read, as a table of symbols does."""
        model = copy.copy(self)
        model._hold(fixed or {})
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
        model.scales = jax.tree.map(np.asarray, model.measure(data))
        model.designs = {name: Design(Formula(text), data) for name, text in self.formulas.items()}
        model.scales["effects"] = {name: design.scales for name, design in model.designs.items()}
        if own := model.parameter_dims():
            require_known("formulas", self.formulas, own)
            require_known("priors", self.priors, model.dims())
        return model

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
            dims |= effects.dims(name, dims[name], design)
        return dims

    def coords(self, data: Sequences) -> dict[str, Sequence[Any]]:
        coords = self.labels(data)
        for name, design in self.designs.items():
            coords |= effects.labels(name, design)
        return coords

    def __call__(self, y: Any, **inputs: Any) -> Any:
        model = copy.copy(self)
        if not self.scales:
            if y is None or not is_concrete(y):
                raise ValueError("Default priors are scaled to data. Call model.prepared(data) first.")
            data = self.read(y)
            model = self.prepared(data)
            y, inputs = model.values(data), model.inputs(data)
        model._inputs = inputs
        return model.generate(y)

    def given(self, name: str) -> bool:
        """Whether this parameter has a user-supplied prior or any fixed entry."""
        return name in self.priors or name in self.held

    def sample(self, name: str, default: Distribution) -> Any:
        """A parameter, under the user's prior if there is one."""
        if not self.given(name):
            return numpyro.sample(name, default.to_event())
        with jax.ensure_compile_time_eval():
            support = constraints.real if name in self.angles else default.support
        if name in self.fixed:
            return numpyro.deterministic(name, self._fixed_value(name, default.shape(), support))
        if name in self.priors:
            default = restricted(broadcast_prior(name, self.priors[name], default.shape()), default)
            require_prior_fits(name, default, support)
        if name in self.partly_fixed:
            default = self._given_fixed_entries(name, default, support)
        return numpyro.sample(name, default.to_event())

    def _fixed_value(self, name: str, shape: tuple[int, ...], support: Any) -> Any:
        value = shaped(name, self.held[name], shape)
        require_value_fits(name, self.held[name], shape, support)
        return value

    def _given_fixed_entries(self, name: str, prior: Distribution, support: Any) -> Distribution:
        values = self._fixed_value(name, prior.shape(), support)
        return partly_fixed(name, prior, values, np.broadcast_to(thawed_mask(dict(self._free)[name]), prior.shape()))

    def derive(
        self, name: str, shape: tuple[int, ...], build: Callable[[], Any], direct: Distribution | None = None
    ) -> Any:
        """A parameter that by default is built from others.

        `direct` is a prior on the parameter itself. It gives the support, and serves when only some entries are fixed.
        """
        if not self.given(name):
            return numpyro.deterministic(name, build())
        if direct is None and name not in self.priors and name not in self.fixed:
            raise ValueError(f"To fix only some entries of {name}, give it a prior too, in priors=.")
        return self.sample(name, broadcast_prior(name, Normal() if direct is None else direct, shape))

    def varied(self, name: str, value: Any, link: effects.Link) -> Any:
        """`value`, or a `TimeVarying` version of it if the parameter has a formula."""
        if name not in self.formulas:
            return value
        return effects.apply(
            self.sample, name, value, link, self._inputs["designs"][name], self.scales["effects"][name]
        )

    def parameter(self, name: str, default: Distribution, unit: Any = 1.0) -> Any:
        """`sample`, then `varied`. `unit` is the size of a large effect on a real-valued parameter."""
        return self.varied(name, self.sample(name, default), effects.link_for(default.support, unit))

    def centred(self, name: str, default: Distribution, shift: Any, unit: Any) -> Any:
        """A parameter less `shift`, which is how it is sampled unless it is `given`.

        An intercept is nearly independent of the coefficients only in an equation written about the data's mean.
        """
        if self.given(name):
            value = self.sample(name, default) - shift
        else:
            value = self.sample(f"_centred_{name}", default)
            numpyro.deterministic(name, value + shift)
        return self.varied(name, value, effects.Link(jnp.add, unit))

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
        return arrays, (json.dumps(self.settings(), default=as_plain), self._free)

    @classmethod
    def _unflatten(cls, static: Any, arrays: Any) -> Self:
        model = cls.__new__(cls)
        vars(model).update(json.loads(static[0]), _free=static[1])
        model.priors, model.scales, model.fixed, model.partly_fixed = arrays
        return model

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)


def require_small(model: Model, parameters: int, fix: str) -> None:
    if parameters > MAX_PARAMETERS:
        count = f"{parameters:,}" if parameters < 10**15 else f"about 1e{len(str(parameters)) - 1}"
        raise ValueError(f"{model} would have {count} parameters on this data; the limit is {MAX_PARAMETERS:,}. {fix}")


def broadcast_prior(name: str, prior: Distribution, shape: tuple[int, ...]) -> Distribution:
    with contextlib.suppress(ValueError):
        prior = prior.expand(shape[: len(shape) - prior.event_dim])
    if prior.shape() != shape:
        raise ValueError(f"{name} has shape {shape}, but its prior has shape {prior.shape()}. They must broadcast.")
    return prior


def shaped(name: str, value: Any, shape: tuple[int, ...]) -> Any:
    try:
        return jnp.broadcast_to(value, shape)
    except ValueError:
        raise ValueError(f"{name} has shape {shape}, but the value given for it has shape {value.shape}.") from None
