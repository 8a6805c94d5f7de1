"""A loop over time that the CPU runs as one compiled kernel.

XLA does that by itself only for the smallest bodies. It dispatches any other operation by operation, which for a few
dozen numbers takes ten times as long as the arithmetic, and compiles more slowly too. Its own mark for such a loop is
an attribute of the call that holds it, and `scan` sets that mark.

Not every operation can be part of one kernel, and `vmap` and differentiation change what a loop holds. So the choice
is made last, from the lowered body. Without the mark the loop gives the same results.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.extend.mlir.dialects import func as func_dialect
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir

# The mark is not a documented part of XLA, so later versions go without it until they have been tried.
_TRIED = jax.__version_info__ < (0, 13)
# From this size XLA hands a sum to a library, which one kernel cannot call, and dispatch costs little beside the work.
_MAX_ELEMENTS = 4095
_MAX_MATRIX = 128**2
# Later versions ignore the mark if an operation touches much more memory than this, so a long loop goes in pieces.
_NEEDS_PIECES = _TRIED and jax.__version_info__ >= (0, 11)
_MAX_BYTES = 250_000
# The length past which a scalar recursion is unrolled, and the widest row that counts towards the size of a piece.
_MIN_UNROLLED = 2048
_MAX_ROW_BYTES = 2048

_MOVES = {
    "broadcast_in_dim",
    "constant",
    "dynamic_slice",
    "dynamic_update_slice",
    "reshape",
    "return",
    "while",
}
_ARITHMETIC = {
    *("abs", "add", "and", "clamp", "compare", "convert", "divide", "exponential", "is_finite", "log", "maximum"),
    *("minimum", "multiply", "negate", "not", "or", "reduce", "rsqrt", "select", "sqrt", "square", "subtract"),
    *("concatenate", "gather", "iota", "pad", "reverse", "slice", "transpose"),
}


def _fits_one_kernel(operation: Any, functions: Any) -> bool:
    name = operation.name.partition(".")[2]
    if name == "call":
        return _fits_one_kernel(functions[operation.attributes["callee"].value].operation, functions)
    if name == "dot_general":
        # XLA writes its own code for a vector times a matrix.
        shapes = sorted((value.type.shape for value in operation.operands), key=len)
        return len(shapes[0]) == 1 and len(shapes[1]) <= 2 and math.prod(shapes[1]) <= _MAX_MATRIX
    if name in _ARITHMETIC:
        values = operation.results if name == "slice" else operation.operands
        return all(math.prod(value.type.shape) <= _MAX_ELEMENTS for value in values)
    inner = (each.operation for region in operation.regions for block in region for each in block)
    return name in {"func", "tuple", "get_tuple_element", *_MOVES} and all(
        _fits_one_kernel(each, functions) for each in inner
    )


def _wrapped(callee: Any, module: Any) -> Any:
    """A function like `callee`, which passes its arguments through a marked call as one tuple.

    JAX 0.10 aborts if such a call has a parameter that it never reads, and XLA's own simplifications can leave one.
    A tuple is read so long as any entry is, and its last entry is there to be returned.
    """
    func: Any = func_dialect  # Its stubs describe other constructors than those it has.
    inputs, outputs = callee.type.inputs, callee.type.results
    spare = ir.RankedTensorType.get([], ir.IntegerType.get_signless(1))

    def define(arguments: list[Any], results: list[Any], body: Callable[..., list[Any]]) -> Any:
        function = func.FuncOp("one_kernel", (arguments, results), visibility="private", ip=module.ip)
        module.symbol_table.insert(function)
        with ir.InsertionPoint(function.add_entry_block()):
            func.ReturnOp(body(*function.arguments))
        return function

    def unpack(packed: Any) -> list[Any]:
        *arguments, last = (stablehlo.get_tuple_element(packed, k) for k in range(len(inputs) + 1))
        return [*func.CallOp(callee, arguments).results, last]

    def pack(*arguments: Any) -> list[Any]:
        call = func.CallOp(kernel, [stablehlo.tuple([*arguments, mlir.ir_constant(np.False_)])])
        mark: Any = {"xla_cpu_small_call": ir.StringAttr.get("true"), "inlineable": ir.StringAttr.get("false")}
        call.attributes["mhlo.frontend_attributes"] = ir.DictAttr.get(mark)
        return list(call.results)[:-1]

    kernel = define([ir.TupleType.get_tuple([*inputs, spare])], [*outputs, spare], unpack)
    return define(inputs, outputs, pack)


def _mark_producer(context: Any, value: Any) -> list[Any]:
    call, module = getattr(value.owner, "operation", None), context.module_context
    if call is not None and call.name == "func.call" and tuple(module.platforms) == ("cpu",):
        name = call.attributes["callee"].value
        if not name.startswith("one_kernel") and _fits_one_kernel(call, module.symbol_table):
            wrapper = _wrapped(module.symbol_table[name], module)
            call.attributes["callee"] = ir.FlatSymbolRefAttr.get(wrapper.name.value)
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


def _row_bytes(rows: Any) -> list[int]:
    """Wide rows are left out: they are either never used, and so dropped, or hide the cost of dispatch."""
    sizes = (math.prod(row.shape) * row.dtype.itemsize for row in jax.tree.leaves(rows))
    return [1, *(size for size in sizes if size <= _MAX_ROW_BYTES)]


def scan(
    step: Callable[[Any, Any], Any], carry: Any, inputs: Any = None, *, length: int | None = None, reverse: bool = False
) -> Any:
    """`lax.scan`."""

    def whole(carry: Any, inputs: Any, step: Callable[[Any, Any], Any], length: int | None = None) -> Any:
        return as_one_kernel(lambda: lax.scan(step, carry, inputs, length, reverse, unroll))

    stacks = jax.tree.leaves(inputs)
    # JAX 0.10 passes the carry through memory at each turn, which is most of the time of a long scalar recursion.
    scalar = sum(map(np.size, jax.tree.leaves(carry))) <= 2 and stacks and len(stacks[0]) > _MIN_UNROLLED
    unroll = 4 if scalar and jax.__version_info__ < (0, 11) else 1
    if not (_NEEDS_PIECES and stacks and len(stacks[0]) * _MAX_ROW_BYTES > _MAX_BYTES):
        return whole(carry, inputs, step, length)
    step, length = jax.jit(step, inline=True), len(stacks[0])
    row = jax.tree.map(lambda stack: jax.ShapeDtypeStruct(stack.shape[1:], stack.dtype), inputs)
    # One operation may read every input, and fill one output.
    longest = _MAX_BYTES // (sum(_row_bytes(row)) + max(_row_bytes(step.eval_shape(carry, row)[1])))
    if length <= longest:
        return whole(carry, inputs, step)

    fewest = -(-length // longest)
    pieces = next((count for count in range(fewest, 2 * fewest) if not length % count), fewest)
    size = -(-length // pieces)
    # Any spare steps run last, and repeat the last inputs.
    spare = pieces * size - length
    edges, kept = ((spare, 0), slice(spare, None)) if reverse else ((0, spare), slice(length))

    def in_pieces(stack: Any) -> Array:
        stack = jnp.pad(stack, [edges] + [(0, 0)] * (stack.ndim - 1), mode="edge") if spare else stack
        return stack.reshape(pieces, size, *stack.shape[1:])

    def counted(state: tuple[Any, Any, Array], now: Any) -> tuple[Any, Any]:
        carry, outputs = step(state[0], now)
        last = jax.tree.map(partial(jnp.where, state[2] < length), carry, state[1]) if spare else carry
        return (carry, last, state[2] + 1), outputs

    start, inputs = (carry, carry, 0), jax.tree.map(in_pieces, inputs)
    (_, carry, _), outputs = lax.scan(partial(whole, step=counted), start, inputs, reverse=reverse)
    return carry, jax.tree.map(lambda stack: stack.reshape(pieces * size, *stack.shape[2:])[kept], outputs)


def count_since(events: Array, resets: Array | None, *, reverse: bool = False) -> Array:
    """At each t, the number of events up to and including t, counted from the last reset."""

    def step(count: Array, now: tuple[Array, Array | None]) -> tuple[Array, Array]:
        count = now[0] + (count if now[1] is None else jnp.where(now[1], 0, count))
        return count, count

    return scan(step, jnp.zeros((), int), (events, resets), reverse=reverse)[1]


def apart(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, kept from fusing with its neighbours, each of which would compute it again for every use."""
    return lambda *arguments: as_one_kernel(lambda: function(*arguments))
