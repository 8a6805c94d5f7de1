"""The likelihood of a panel whose sequences lie on several devices."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from seqppl.density.program import Program, is_sequence_site, log_density

AXIS = "sequences"
_SPLIT, _WHOLE = PartitionSpec(AXIS), PartitionSpec()


def spread(mesh: Mesh, stack: Any) -> Array:
    """An array with one entry of `stack` on each device. A process fills only its own."""
    return jax.make_array_from_callback(stack.shape, NamedSharding(mesh, _SPLIT), stack.__getitem__)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Shards:
    parts: Any  # the y, inputs and starts of a program, each with a leading axis over the devices
    complete: bool = field(metadata={"static": True})
    mesh: Mesh = field(metadata={"static": True})

    @classmethod
    def of(cls, stacked: Program, mesh: Mesh) -> "Shards":
        parts = (stacked.y, stacked.inputs, stacked.starts)
        return cls(jax.tree.map(partial(spread, mesh), parts), stacked.complete, mesh)

    def _summed(self, program: Program, values: dict[str, Array], *, with_gradient: bool) -> Array:
        """The log-likelihood, followed by its gradient if that is wanted. Either costs one exchange."""

        def on_device(parts: Any, model: Any, values: dict[str, Array]) -> Array:
            y, inputs, starts = jax.tree.map(lambda part: part[0], parts)
            own = Program(model, y, inputs, starts, self.complete)

            def log_likelihood(values: dict[str, Array]) -> Array:
                return log_density(own.replay(values), is_sequence_site)

            result = jax.value_and_grad(log_likelihood)(values) if with_gradient else log_likelihood(values)
            return lax.psum(ravel_pytree(result)[0], AXIS)

        # The check of varying axes would ask every kernel's loop to declare that its carry differs by device.
        mapped = jax.shard_map(
            on_device, mesh=self.mesh, in_specs=(_SPLIT, _WHOLE, _WHOLE), out_specs=_WHOLE, check_vma=False
        )
        return mapped(self.parts, program.model, values)

    def log_likelihood(self, program: Program, values: dict[str, Array]) -> Array:
        """That of the program's sequence sites, at these values of its latent sites."""
        return _log_likelihood(self, replace(program, y=None, inputs={}, starts=None), values)


@jax.custom_jvp
def _log_likelihood(shards: Shards, program: Program, values: dict[str, Array]) -> Array:
    return shards._summed(program, values, with_gradient=False)[0]


@_log_likelihood.defjvp
def _slope(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Array, Array]:
    shards, program, values = primals
    result = shards._summed(program, values, with_gradient=True)
    return result[0], jnp.vdot(result[1:], ravel_pytree(tangents[2])[0])
