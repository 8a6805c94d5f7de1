"""A loop over time that the CPU runs as one compiled kernel.

XLA does that by itself only for the smallest bodies. It dispatches any other operation by operation, which for a few
dozen numbers takes ten times as long as the arithmetic, and compiles more slowly too. Its own mark for such a loop is
an attribute of the call that holds it, and `scan` sets that mark.

Not every operation can be part of one kernel, and `vmap` and differentiation change what a loop holds. So the choice
is made last, from the lowered body. Without the mark the loop gives the same results.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import ad, batching, mlir

# The mark is not a documented part of XLA, so later versions go without it until they have been tried.
_TRIED = jax.__version_info__ < (0, 13)
# From this size XLA hands a sum to a library, which one kernel cannot call, and dispatch costs little beside the work.
MAX_ELEMENTS = 4095

_MOVES = {"broadcast_in_dim", "constant", "dynamic_slice", "dynamic_update_slice", "return", "while"}
_ARITHMETIC = {
    *("abs", "add", "and", "clamp", "compare", "convert", "divide", "exponential", "is_finite", "log", "maximum"),
    *("minimum", "multiply", "negate", "not", "or", "reduce", "rsqrt", "select", "sqrt", "square", "subtract"),
    *("concatenate", "gather", "iota", "pad", "reshape", "slice", "transpose"),
}


def _fits_one_kernel(operation: Any, functions: Any) -> bool:
    name = operation.name.partition(".")[2]
    if name == "call":
        return _fits_one_kernel(functions[operation.attributes["callee"].value].operation, functions)
    if name in _ARITHMETIC:
        values = operation.results if name == "slice" else operation.operands
        return all(math.prod(value.type.shape) <= MAX_ELEMENTS for value in values)
    inner = (each.operation for region in operation.regions for block in region for each in block)
    return name in {"func", *_MOVES} and all(_fits_one_kernel(each, functions) for each in inner)


def _mark_producer(context: Any, value: Any) -> list[Any]:
    call = getattr(value.owner, "operation", None)
    module = context.module_context
    if call is not None and call.name == "func.call" and tuple(module.platforms) == ("cpu",):
        marked = "mhlo.frontend_attributes" in call.attributes
        if not marked and _fits_one_kernel(call, module.symbol_table):
            mark = {"xla_cpu_small_call": ir.StringAttr.get("true"), "inlineable": ir.StringAttr.get("false")}
            call.attributes["mhlo.frontend_attributes"] = ir.DictAttr.get(mark)
    return [value]


_one_kernel = Primitive("one_kernel")
_one_kernel.def_impl(lambda x: x)
_one_kernel.def_abstract_eval(lambda x: x)
batching.defvectorized(_one_kernel)
ad.deflinear2(_one_kernel, lambda cotangent, _: (cotangent,))
# A cached rule would be handed a copy of its argument, and not the call that made it.
mlir.register_lowering(_one_kernel, _mark_producer, cacheable=False)


def as_one_kernel(loop: Callable[[], Any]) -> Any:
    """`loop()`, which holds a `lax.scan` or a `lax.while_loop` and little else."""
    return jax.tree.map(_one_kernel.bind, jax.jit(loop)()) if _TRIED else loop()


def scan(step: Callable[[Any, Any], Any], carry: Any, inputs: Any = None, **options: Any) -> Any:
    """`lax.scan`."""
    return as_one_kernel(lambda: lax.scan(step, carry, inputs, **options))


def count_since(events: Array, resets: Array | None, *, reverse: bool = False) -> Array:
    """At each t, the number of events up to and including t, counted from the last reset."""

    def step(count: Array, now: tuple[Array, Array | None]) -> tuple[Array, Array]:
        count = now[0] + (count if now[1] is None else jnp.where(now[1], 0, count))
        return count, count

    return scan(step, jnp.zeros((), int), (events, resets), reverse=reverse)[1]
