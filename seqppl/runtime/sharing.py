"""Work that several answers have in common, done once.

Each query of a distribution runs its own filter. XLA does not merge the copies, so it would compile and run them all.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from seqppl.runtime.fingerprint import same_computation

# Calls that are opened up, by the parameter that holds the body. Their rules for derivatives and batches are dropped.
_BODIES = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vmap_call": "call"}
_LOOPS = ("scan", "while", "cond")


def _has_loop(body: Any) -> bool:
    return any(
        step.primitive.name in _LOOPS
        or (step.primitive.name in _BODIES and _has_loop(step.params[_BODIES[step.primitive.name]]))
        for step in body.jaxpr.eqns
    )


def _identity(value: Any) -> Hashable:
    if isinstance(value, jax.core.Tracer) or jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key):
        return id(value)
    return jax.typeof(value), np.asarray(value).tobytes()


class _Merger:
    def __init__(self) -> None:
        # By operation and inputs: the parameters, the inputs themselves (which keeps their ids taken), and the results.
        self._done: dict[Hashable, list[tuple[Any, Any, Any]]] = {}

    def run(self, body: Any, arguments: Sequence[Any]) -> list[Any]:
        jaxpr = body.jaxpr
        values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*body.consts, *arguments), strict=True))

        def read(atoms: Any) -> list[Any]:
            return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

        # A call that is marked to be one kernel must stay a call.
        marked = {id(step.invars[0]) for step in jaxpr.eqns if step.primitive.name == "one_kernel"}
        for step in jaxpr.eqns:
            name, inputs = step.primitive.name, read(step.invars)
            is_kernel = any(id(var) in marked for var in step.outvars)
            if name in _BODIES and not is_kernel and (name != "jit" or _has_loop(step.params["jaxpr"])):
                results = self.run(step.params[_BODIES[name]], inputs)
            else:
                results = self._results(step, inputs)
            values.update(zip(step.outvars, results, strict=True))
        return read(jaxpr.outvars)

    def _results(self, step: Any, inputs: list[Any]) -> list[Any]:
        primitive = step.primitive
        earlier = self._done.setdefault((primitive, *map(_identity, inputs)), [])
        for parameters, _, results in earlier:
            if not step.effects and same_computation(parameters, step.params):
                return results
        with step.ctx.manager:
            results = primitive.bind(*inputs, **primitive.get_bind_params(step.params))
        results = results if primitive.multiple_results else [results]
        earlier.append((step.params, inputs, results))
        return results


def without_repeats(function: Callable[[], Any]) -> Any:
    """`function()` within a trace, with each operation that it repeats on the same inputs done once.

    The result must not be differentiated or batched.
    """
    body, shapes = jax.make_jaxpr(function, return_shape=True)()
    return jax.tree.unflatten(jax.tree.structure(shapes), _Merger().run(body, []))
