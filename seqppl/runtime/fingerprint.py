"""A digest of what a function computes, by which a compiled program is known to suit a user's model."""

import hashlib
from collections import deque
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal
from numpyro.distributions import Distribution

from seqppl.runtime import cache
from seqppl.runtime.executable import Settings
from seqppl.runtime.portable import portable

# These primitives carry their rules for derivatives and batching, which are new at each trace and change no value.
_WITH_RULES = ("custom_jvp_call", "custom_vjp_call", "custom_vmap_call")
# Lowering takes far longer than tracing, so the latest traces are kept with their digests.
_recent: deque[tuple[Any, str]] = deque(maxlen=8)


class _Reader:
    """Turns a jaxpr into a form that is equal only for the same computation, and gathers its constants."""

    def __init__(self) -> None:
        self.constants = hashlib.sha256()
        self.calls_python = False

    def _array(self, value: Any) -> Any:
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = jax.random.key_data(value)
        described = value.shape, value.dtype.name, hashlib.sha256(np.ascontiguousarray(value).tobytes()).digest()
        self.constants.update(repr(described).encode())
        return described

    def read(self, item: Any) -> Any:
        if isinstance(item, np.ndarray | np.generic | jax.Array):
            return self._array(item)
        if isinstance(item, tuple | list):
            return [self.read(part) for part in item]
        if not hasattr(item, "eqns"):
            return item
        jaxpr = getattr(item, "jaxpr", item)
        numbers = {var: number for number, var in enumerate((*jaxpr.constvars, *jaxpr.invars))}

        def atoms(group: Any) -> list[Any]:
            return [self._literal(atom.val) if isinstance(atom, Literal) else numbers[atom] for atom in group]

        steps = []
        for step in jaxpr.eqns:
            ruled = step.primitive.name in _WITH_RULES
            self.calls_python |= "callback" in step.params
            settings = {
                name: self.read(value) for name, value in step.params.items() if not ruled or hasattr(value, "eqns")
            }
            steps.append((step.primitive, atoms(step.invars), settings, [var.aval for var in step.outvars]))
            for var in step.outvars:
                numbers[var] = len(numbers)
        inputs = [var.aval for var in jaxpr.invars]
        return self.read(getattr(item, "consts", ())), inputs, steps, atoms(jaxpr.outvars)

    def _literal(self, value: Any) -> Any:
        return self._array(value if isinstance(value, jax.Array) else np.asarray(value))


def same_computation(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Whether two steps of a trace have the same parameters, the computations that those hold included."""
    read = _Reader().read
    return first.keys() == second.keys() and all(
        value is second[name] or read(value) == read(second[name]) for name, value in first.items()
    )


def digest(function: Callable[..., Any], *arguments: Any) -> tuple[str, bool]:
    """The digest, and whether the computation calls back into Python, which no digest can see into.

    The lowered text has the operations. It leaves out large constants, so all constants are read from the trace.
    """
    traced, reader = jax.jit(function).trace(*arguments), _Reader()
    # Some of JAX's primitives hide a computation until they are expanded.
    trace = reader.read(traced.lojax.jaxpr), str(traced.out_tree), Settings.current()
    found = next((known for earlier, known in tuple(_recent) if earlier == trace), None)
    if found is None:
        found = hashlib.sha256(f"{reader.constants.hexdigest()}{traced.lower().as_text()}".encode()).hexdigest()
        _recent.append((trace, found))
    return found, reader.calls_python


def is_library_code(tree: Any) -> bool:
    """Whether the tree's structure decides what it computes, as it does unless it holds a user's function or class."""
    return cache.description(jax.tree.structure(portable(tree))) is not None


def _instructions(code: CodeType) -> Any:
    constants = [_instructions(item) if isinstance(item, CodeType) else item for item in code.co_consts]
    return code.co_code, code.co_names, constants


def code_within(tree: Any) -> list[Any]:
    """The class of each distribution in the tree, with the instructions of the methods that the user wrote."""
    found = []

    def note(node: Any) -> bool:
        own = [kind for kind in type(node).__mro__ if not cache.is_library_module(kind.__module__)]
        methods = [method for kind in own for method in vars(kind).values() if isinstance(method, FunctionType)]
        if isinstance(node, Distribution):
            found.append(repr((type(node).__qualname__, [_instructions(method.__code__) for method in methods])))
        return False

    jax.tree.leaves(tree, is_leaf=note)
    return sorted(found)
