"""The shape of a network, and its weights as one vector."""

import functools
import math
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.arguments import require_choice

# Each kind of layer, and how many of them make a body by default.
BODIES = {"rnn": 1, "gru": 1, "convolution": 4, "transformer": 2, "state_space": 2}
HEADS = 4
_MAX_SIZES = {"width": 1024, "layers": 12, "context": 1024}


def require_extra() -> None:
    for package in ("equinox", "optax"):
        try:
            import_module(package)
        except ImportError as error:
            raise ImportError(
                f"Neural sequence models need {package}, which could not be imported. Install seqppl's extra "
                '"neural": in a clone, pip install ".[neural]".'
            ) from error


@dataclass(frozen=True)
class Body:
    """A stack of causal layers, without its weights.

    Args:
        kind: "rnn", "gru", "convolution", "transformer" or "state_space".
        width: the number of units in each layer.
        layers: how many are stacked.
        context: how many steps each layer of a Transformer attends to.

    Example:
        >>> from seqppl.distributions import Body
        >>> Body("gru", width=8, layers=2).size == 2 * Body("gru", width=8).size  # the number of weights
        True
    """

    kind: str
    width: int
    layers: int = 1
    context: int = 32

    def __post_init__(self) -> None:
        require_choice("The body", self.kind, BODIES)
        for name, most in _MAX_SIZES.items():
            value = getattr(self, name)
            if not isinstance(value, int | np.integer) or not 1 <= value <= most:
                raise ValueError(f"{name} must be a whole number from 1 to {most:,}; got {value!r}.")
        if self.kind == "transformer" and self.width % HEADS:
            raise ValueError(f"A Transformer's width must be a multiple of its {HEADS} heads; got {self.width}.")
        require_extra()

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Each array's shape, in the order in which the vector of weights holds them."""
        return dict(sorted(_template(self)[0].items()))

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    @property
    def fan_in(self) -> np.ndarray:
        """For each weight, how many inputs its unit sums; 0 for a bias, or another that multiplies no input."""
        shapes = self.shapes.values()
        return np.repeat([shape[1] if len(shape) == 2 else 0 for shape in shapes], list(map(math.prod, shapes)))

    def unpack(self, weights: Any) -> dict[str, Array]:
        """The arrays in a vector of weights, by name."""
        shapes = self.shapes
        parts = jnp.split(weights, np.cumsum(list(map(math.prod, shapes.values())))[:-1])
        return {name: part.reshape(shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}

    def build(self, weights: Any) -> tuple[Any, ...]:
        """The Equinox layers that have these weights."""
        (names, structure), arrays = _template(self), self.unpack(weights)
        return jax.tree.unflatten(structure, [arrays[name] for name in names])


@functools.cache
def _template(body: Body) -> tuple[dict[str, tuple[int, ...]], Any]:
    from seqppl.kernels.neural.layers import stack

    leaves, structure = jax.tree.flatten_with_path(jax.eval_shape(functools.partial(stack, body)))
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf.shape for path, leaf in leaves}, structure
