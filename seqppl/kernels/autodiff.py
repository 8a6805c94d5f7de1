"""What the kernels share: hand-written gradients and branches that survive `vmap`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero

from seqppl.kernels.loops import apart


def with_gradient(value: Callable[..., Array], value_and_gradient: Callable[..., tuple[Array, Any]]) -> Any:
    """The scalar function `value`, differentiated by `value_and_gradient`.

    The gradient is a tuple shaped like the arguments. A JVP rule, unlike a VJP rule, serves forward
    mode, reverse mode and Hessians alike.
    """
    function = jax.custom_jvp(value)

    def jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
        result, gradient = value_and_gradient(*primals)
        derivative = jnp.zeros_like(result)
        for part, tangent in zip(jax.tree.leaves(gradient), jax.tree.leaves(tangents), strict=True):
            if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0:
                derivative += jnp.sum(part * tangent)
        return result, derivative

    function.defjvp(jvp, symbolic_zeros=True)
    return jax.jit(function)


def gradient_in_one_kernel(value: Callable[..., Array], *arguments: Any) -> Array:
    """`value(*arguments)`, whose gradient on a short series costs less than dispatching its operations would."""
    both = jax.value_and_grad(lambda arguments: value(*arguments), allow_int=True)
    return with_gradient(value, apart(lambda *arguments: both(arguments)))(*arguments)


@custom_vmap
def _across_batch(predicate: Array) -> Array:
    return predicate


@_across_batch.def_vmap
def _across_batch_rule(axis_size: int, in_batched: list[bool], predicate: Array) -> tuple[Array, bool]:
    return _across_batch(predicate.all()), False


def fast_if(sound: Array, fast: Callable[[], Any], general: Callable[[], Any]) -> Any:
    """`fast()` where it is sound, else `general()`, which is right for every input.

    A batch takes one branch as a whole: a `cond` on a batched predicate would run both.
    """
    return lax.cond(_across_batch(sound), fast, general)


def nan_unless(sound: Array, value: Array, gradient: Any) -> tuple[Array, Any]:
    """A fast form's result. One that failed has zero gradient, so that it adds nothing to that of its fallback."""
    kept = jax.tree.map(lambda part: jnp.where(sound, part, jnp.zeros_like(part)), gradient)
    return jnp.where(sound, value, jnp.nan), kept


def safe_log(x: Array) -> Array:
    """`log`, with derivative 0 rather than NaN at 0."""
    zero = x == 0
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1, x)))


def finite_or_zero(x: Array) -> Array:
    return jnp.where(jnp.isfinite(x), x, 0)


def log_sum_exp(x: Array, axis: int = -1) -> Array:
    """`logsumexp`, with derivative 0 rather than NaN where every term is -inf."""
    shift = lax.stop_gradient(finite_or_zero(x.max(axis, keepdims=True)))
    return safe_log(jnp.exp(x - shift).sum(axis)) + shift.squeeze(axis)
