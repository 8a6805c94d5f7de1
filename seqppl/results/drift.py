"""Whether a user's model still computes what it did when it was fitted."""

import hashlib
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from seqppl.infer.preparation import Outline, identified
from seqppl.infer.program import Program, log_density, named_values
from seqppl.infer.target import Target

# These primitives carry their rules for derivatives and batching, which are new at each trace and change no value.
_WITH_RULES = ("custom_jvp_call", "custom_vjp_call", "custom_vmap_call")


def _described(item: Any) -> Any:
    """A jaxpr or a setting within one, in a form that is equal only for the same computation."""
    if isinstance(item, np.ndarray | np.generic | jax.Array):
        return item.shape, item.dtype, hashlib.sha256(np.asarray(item).tobytes()).digest()
    if isinstance(item, tuple | list):
        return [_described(part) for part in item]
    if not hasattr(item, "eqns"):
        return item
    jaxpr = getattr(item, "jaxpr", item)
    numbers = {var: number for number, var in enumerate((*jaxpr.constvars, *jaxpr.invars))}

    def read(atoms: Any) -> list[Any]:
        return [_described(np.asarray(atom.val)) if isinstance(atom, Literal) else numbers[atom] for atom in atoms]

    steps = []
    for step in jaxpr.eqns:
        ruled = step.primitive.name in _WITH_RULES
        settings = {
            name: _described(value) for name, value in step.params.items() if not ruled or hasattr(value, "eqns")
        }
        steps.append((step.primitive, read(step.invars), settings, [var.aval for var in step.outvars]))
        for var in step.outvars:
            numbers[var] = len(numbers)
    return _described(getattr(item, "consts", ())), steps, read(jaxpr.outvars)


class Watch:
    """The fingerprint decides. It costs a lowering, so it is taken only when a trace differs from one that passed."""

    def __init__(self, program: Program, outline: Outline) -> None:
        self._target = Target(program, outline.slots, outline.exact)
        self._passed = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_passed": None}

    def _traced(self) -> Any:
        # Defined anew each time, or JAX would answer from its cache without running the model.
        def run(target: Target, z: Any) -> Any:
            trace = target.trace(z)
            return named_values(trace), log_density(trace, lambda site: site["type"] == "sample")

        try:
            jaxpr, shapes = jax.make_jaxpr(run, return_shape=True)(self._target, np.zeros(self._target.size))
            return list(shapes[0]), _described(jaxpr)
        except (TypeError, ValueError, LookupError):
            return None

    def unchanged(self) -> bool:
        program = self._target.program
        with jax.enable_x64(True):
            traced = self._traced()
            if traced is not None and traced == self._passed:
                return True
            if vars(identified(program)[0].model)["fingerprint"] != vars(program.model)["fingerprint"]:
                return False
        self._passed = traced
        return True
