"""Shapes, batching and missing values, which every distribution over sequences handles alike."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import Distribution, constraints

from seqppl.distributions import validation
from seqppl.kernels import windows
from seqppl.kernels.autodiff import fast_if

Parameters = dict[str, Any]


class TimeVarying(NamedTuple):
    """Marks a parameter that has one entry for each time step, on the axis just before its own.

    Entry t governs the move into t. For an initial distribution, it is used if a sequence starts at t.

    Example:
        >>> import numpy as np
        >>> from seqppl.distributions import Autoregressive, TimeVarying
        >>> Autoregressive([0.5], TimeVarying(np.arange(4.0)), 1.0, length=4).varying
        frozenset({'intercept'})
    """

    value: Any


def constant(value: Any) -> Any:
    """What a `TimeVarying` holds; anything else as it is."""
    return value.value if isinstance(value, TimeVarying) else value


class SequenceLayout(Distribution):
    """The part of a `SequenceDistribution` that keeps track of its parameters' axes, its batch and its time steps."""

    axes: ClassVar[dict[str, str]] = {}
    pytree_data_fields: tuple[str, ...] = ("starts",)
    pytree_aux_fields: tuple[str, ...] = ("varying", "complete", "unbroken")
    starts: Any

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        scalars = (name for name, constraint in cls.arg_constraints.items() if not constraint.event_dim)
        cls.axes = cls.axes | {name: "" for name in scalars if name not in cls.axes}

    @classmethod
    def gather_pytree_data_fields(cls) -> tuple[str, ...]:
        return tuple(sorted({*super().gather_pytree_data_fields(), *cls.axes}))

    def __init__(
        self,
        parameters: Parameters,
        *,
        length: int,
        starts: Any = None,
        validate_args: bool | None = None,
        batch_shape: tuple[int, ...] = (),
    ) -> None:
        if not isinstance(length, int | np.integer) or length < 1:
            raise ValueError(f"length must be the number of time steps, at least 1; got {length!r}.")
        self.varying = frozenset(name for name, value in parameters.items() if isinstance(value, TimeVarying))
        self.complete = self.unbroken = False
        self.starts = None if starts is None else np.array(starts, bool) if validation.is_concrete(starts) else starts
        if starts is not None and np.shape(self.starts)[-1:] != (length,):
            raise ValueError(f"starts needs one entry for each of {length} steps; got shape {np.shape(starts)}.")

        batch_shapes = [batch_shape, np.shape(self.starts)[:-1]]
        sizes = {"T": (length, "length")}
        for name, value in parameters.items():
            value = constant(value)
            if name in self.axes:
                # A concrete value stays concrete under jit, so that it can still be checked.
                value = np.array(value) if validation.is_concrete(value) else jnp.asarray(value)
                batch_shapes.append(self._check_axes(name, value.shape, sizes))
            setattr(self, name, value)
        event_shape = (int(length), *self.value_shape())
        super().__init__(np.broadcast_shapes(*batch_shapes), event_shape, validate_args=validate_args)

    def _axes_of(self, name: str) -> str:
        return "T" * (name in self.varying) + self.axes[name]

    def _check_axes(self, name: str, shape: tuple[int, ...], sizes: dict[str, tuple[int, str]]) -> tuple[int, ...]:
        """Hold a parameter's shape against the sizes seen so far, and return its batch shape."""
        axes = self._axes_of(name)
        batch_ndim = len(shape) - len(axes)
        problem = f"{name} must have shape ({', '.join(axes)}), but has shape {shape}"
        if batch_ndim < 0:
            raise ValueError(f"{problem}.")
        for axis, size in zip(axes, shape[batch_ndim:], strict=True):
            expected, source = sizes.setdefault(axis, (size, name))
            if size != expected:
                raise ValueError(f"{problem}, while {source} makes {axis} = {expected}.")
        return shape[:batch_ndim]

    def value_shape(self) -> tuple[int, ...]:
        """The shape of one time step's value."""
        return ()

    def value_support(self) -> constraints.Constraint:
        """The support of one time step's value."""
        return constraints.real

    @property
    def support(self) -> constraints.Constraint:
        return validation.OrMissing(self.value_support(), self.event_dim)

    @property
    def length(self) -> int:
        return self.event_shape[0]

    def validate_args(self, strict: bool = True) -> None:
        for name, constraint in self.arg_constraints.items():
            value = getattr(self, name)
            if validation.is_concrete(value):
                validation.require(constraint, name, np.asarray(value, float))
            elif strict:
                raise RuntimeError("Cannot validate arguments inside jitted code.")

    def expand(self, batch_shape: Sequence[int]) -> Self:
        # NumPyro's wrapper would hide the state queries.
        expanded = copy.copy(self)
        expanded._batch_shape = np.broadcast_shapes(self.batch_shape, tuple(batch_shape))
        return expanded

    def laid_out(self, length: int, starts: Any = None, *, complete: bool = False, unbroken: bool = False) -> Self:
        """The same model over other time steps.

        `complete` promises that no value is missing, and `unbroken` that only whole steps at sequences' ends are.
        """
        if self.varying and length != self.length:
            raise ValueError(
                f"{', '.join(sorted(self.varying))} varies over time and is known for {self.length} steps "
                f"only. Build the distribution with length={length}, and pad the observations with NaN."
            )
        other = copy.copy(self)
        other._event_shape = (length, *self.event_shape[1:])
        other.starts, other.complete, other.unbroken = starts, complete, unbroken
        return other

    def outline(self) -> Self:
        """As much of the distribution as can be returned from `jit`."""
        return self

    def arrays(self) -> list[Array]:
        """Every array that the distribution was built from."""
        return jax.tree.leaves(self)

    def _values(self, y: Any) -> Array:
        """`y` as a floating array, after checking its shape."""
        y = np.array(y) if validation.is_concrete(y) else y
        if y.shape[max(y.ndim - self.event_dim, 0) :] != self.event_shape:
            raise ValueError(
                f"{type(self).__name__} describes values of shape {self.event_shape}, with time first, but "
                f"the observations have shape {y.shape}. Check `length`, and the axes of the observations."
            )
        return jnp.asarray(y, jnp.result_type(float, y))

    def _known_complete(self, y: Any) -> bool:
        if validation.is_concrete(y):
            return not np.isnan(np.asarray(y)).any()
        return self.complete or not jnp.issubdtype(y.dtype, jnp.floating)

    def _unless_gaps(self, y: Any, shortcut: Callable[[], Any], general: Callable[[], Any]) -> Any:
        """`shortcut()` if nothing in `y` is missing. Where that is known now, only one branch is compiled."""
        if self._known_complete(y):
            return shortcut()
        return general() if validation.is_concrete(y) else fast_if(~jnp.isnan(y).any(), shortcut, general)

    def _unless_broken(self, y: Any, shortcut: Callable[[], Any], general: Callable[[], Any]) -> Any:
        """Like `_unless_gaps`, for a shortcut that skips whole steps which are missing at the end of a sequence."""
        if self.unbroken or self._known_complete(y):
            return shortcut()
        with jax.ensure_compile_time_eval():
            seen = self._observed(y)
            partly = (seen & jnp.isnan(self._values(y)).any(tuple(range(1 - self.event_dim, 0)))).any()
            resumes = ~seen[..., :-1] & seen[..., 1:]
            if self.starts is not None:
                resumes &= ~jnp.asarray(self.starts, bool)[..., 1:]
            unbroken = ~(partly | resumes.any())
        if validation.is_concrete(unbroken):
            return shortcut() if unbroken else general()
        return fast_if(unbroken, shortcut, general)

    def _observed(self, y: Any) -> Array:
        """Whether each time step holds any value."""
        return ~jnp.isnan(self._values(y)).all(tuple(range(1 - self.event_dim, 0)))

    def _map(self, function: Callable[..., Any], *operands: tuple[Array, int], key: Array | None = None) -> Any:
        """`function(parameters, *operands, [key])` for each sequence in the batch.

        Each operand comes with the number of trailing axes that belong to one sequence.
        """
        named = {name: (getattr(self, name), len(self._axes_of(name))) for name in self.axes}
        dtype = jnp.result_type(float, *(array for array, _ in (*named.values(), *operands)))
        pairs = [(jnp.asarray(array, dtype), ndim) for array, ndim in (*named.values(), *operands)]
        if self.starts is not None:
            pairs.append((jnp.asarray(self.starts, bool), 1))

        def single(arrays: list[Array], *keys: Array) -> Any:
            parameters = dict(zip(named, arrays, strict=False), starts=None if self.starts is None else arrays[-1])
            return function(parameters, *arrays[len(named) : len(named) + len(operands)], *keys)

        own_batches = [array.shape[: array.ndim - ndim] for array, ndim in pairs]
        batch = np.broadcast_shapes(self.batch_shape, *own_batches)
        if not batch:
            return single([array for array, _ in pairs], *([] if key is None else [key]))

        size = math.prod(batch)
        arrays = []
        for (array, _), own in zip(pairs, own_batches, strict=True):
            core = array.shape[len(own) :]
            arrays.append(jnp.broadcast_to(array, batch + core).reshape(size, *core) if own else array)
        keys = [] if key is None else [jax.random.split(key, size)]
        in_axes = ([0 if own else None for own in own_batches], *[0] * len(keys))
        results = jax.vmap(single, in_axes, axis_size=size)(arrays, *keys)
        return jax.tree.map(lambda result: result.reshape(batch + result.shape[1:]), results)

    def for_each_sequence(self, function: Callable[..., Any], y: Any, key: Array | None = None) -> Any:
        """`function([key,] y, starts, **parameters)` for each sequence in the batch, with the results stacked.

        `starts` is true at the first step, and wherever another sequence begins.
        """

        def single(parameters: Parameters, y: Array, *keys: Array) -> Any:
            starts = windows.positions(parameters.pop("starts"), len(y)) == 0
            return function(*keys, y, starts, **parameters)

        return self._map(single, (self._values(y), self.event_dim), key=key)

    def _continued(self, y: Any, steps: int) -> tuple[Self, Array]:
        """The distribution and its observations, `steps` missing values longer."""
        if not isinstance(steps, int | np.integer) or steps < 0:
            raise ValueError(f"steps must be the number of time steps to look ahead; got {steps!r}.")
        if self.starts is not None:
            raise ValueError("Sequences laid end to end have no single future. Pad each with NaN and use `impute`.")
        y = self._values(y)
        padding = [(0, steps if axis == y.ndim - self.event_dim else 0) for axis in range(y.ndim)]
        return self.laid_out(self.length + steps), jnp.pad(y, padding, constant_values=jnp.nan)
