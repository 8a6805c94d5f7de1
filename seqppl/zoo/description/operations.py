"""What JAX traced, as a graph of operations that knows which named values each one depends on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.ad_checkpoint import checkpoint_name

_PREFIX = "seqppl:"
_CALLS = ("jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat")
# These change a value's type or shape, and nothing that an equation shows.
_SILENT = ("convert_element_type", "broadcast_in_dim", "reshape", "squeeze", "copy", "stop_gradient", "name")


def marked(value: Any, name: str) -> Any:
    """The value, such that whatever is computed from it is known to depend on `name`."""
    return checkpoint_name(value, _PREFIX + name)


@dataclass(eq=False)
class Operation:
    """One array: a "constant", a "symbol" that `marked` made, a "call" of a function, or the result of a primitive."""

    kind: str
    shape: tuple[int, ...]
    arguments: Sequence["Operation"] = ()
    name: str = ""  # of the symbol or the function
    given: Any = None  # the constant, or the result of the call with its body written out
    equation: Any = None
    output: int = 0
    symbols: tuple[str, ...] = field(init=False)

    def __post_init__(self) -> None:
        sources = [self.given] if self.kind == "call" else self.arguments
        self.symbols = (self.name,) if self.kind == "symbol" else unique(s for one in sources for s in one.symbols)

    @cached_property
    def value(self) -> np.ndarray:
        """For an operation that depends on no symbol."""
        if self.kind == "constant":
            return np.asarray(self.given)
        if self.kind == "call":
            return self.given.value
        primitive, values = self.equation.primitive, (argument.value for argument in self.arguments)
        typed = (np.asarray(value, var.aval.dtype) for value, var in zip(values, self.equation.invars, strict=True))
        result = primitive.bind(*typed, **self.equation.params)
        return np.asarray(result[self.output] if primitive.multiple_results else result)

    @property
    def bare(self) -> "Operation":
        """The operation without changes of type or shape, or JAX's wrapping round of negative indices."""
        if self.kind in _SILENT:
            return self.arguments[0].bare
        if self.kind == "call" and (inner := self.given.bare).kind in ("symbol", "constant"):
            return inner
        if self.kind == "select_n" and self.equation.outvars[0].aval.dtype.kind == "i":
            test, index, wrapped = (argument.bare for argument in (*self.arguments[:2], self.arguments[-1]))
            shifts = (test.kind, wrapped.kind) == ("lt", "add")
            if shifts and test.arguments[0].bare is index is wrapped.arguments[0].bare:
                return index
        return self


def unique(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(items))


def _read(closed: Any, inputs: Sequence[Operation]) -> list[Operation]:
    jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    known = dict(zip(jaxpr.invars, inputs, strict=True))
    for var, constant in zip(jaxpr.constvars, constants, strict=True):
        known[var] = Operation("constant", var.aval.shape, given=constant)

    def find(var: Any) -> Operation:
        return Operation("constant", var.aval.shape, given=var.val) if hasattr(var, "val") else known[var]

    for equation in jaxpr.eqns:
        kind, params, arguments = equation.primitive.name, equation.params, [find(var) for var in equation.invars]
        body = _read(params.get("jaxpr") or params["call_jaxpr"], arguments) if kind in _CALLS else None
        for output, var in enumerate(equation.outvars):
            shape = getattr(var.aval, "shape", ())
            if body is not None:
                name = params.get("name", "") if len(body) == 1 else ""
                known[var] = Operation("call", shape, arguments, name, body[output]) if name else body[output]
            elif kind == "name" and params["name"].startswith(_PREFIX):
                known[var] = Operation("symbol", shape, name=params["name"].removeprefix(_PREFIX))
            else:
                known[var] = Operation(kind, shape, arguments, equation=equation, output=output)
    return [find(var) for var in jaxpr.outvars]


def operations_of(function: Any) -> list[Operation]:
    """An operation for each array in the list that `function()` returns. Nothing is compiled or computed."""
    return _read(jax.make_jaxpr(function)(), ())
