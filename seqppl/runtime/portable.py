"""Pytrees whose leaves come in the same order in every process.

NumPyro lists a distribution's fields from a set, whose order changes with Python's hash seed. A stored program
would otherwise be handed a scale in place of a location.
"""

import pkgutil
from dataclasses import dataclass, field
from typing import Any

import jax
from numpyro.distributions import Distribution


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Law:
    data: dict[str, Any]
    kind: str = field(metadata={"static": True})
    settings: tuple[tuple[str, Any], ...] = field(metadata={"static": True})


def _is_ordinary(node: Any) -> bool:
    kind = type(node)
    own = kind.__module__.partition(".")[0] in ("numpyro", "seqppl") and "<" not in kind.__qualname__
    return own and isinstance(node, Distribution) and type(node).tree_flatten is Distribution.tree_flatten


def _is_law(node: Any) -> bool:
    return isinstance(node, _Law)


def portable(tree: Any) -> Any:
    """The tree with each of NumPyro's and seqppl's distributions held by the names of its fields."""

    def by_name(node: Any) -> Any:
        if not _is_ordinary(node):
            return node
        data, settings = node.tree_flatten()
        return _Law(
            portable(dict(zip(node.gather_pytree_data_fields(), data, strict=True))),
            f"{type(node).__module__}:{type(node).__qualname__}",
            tuple(sorted(zip(node.gather_pytree_aux_fields(), settings, strict=True))),
        )

    return jax.tree.map(by_name, tree, is_leaf=_is_ordinary)


def restored(tree: Any) -> Any:
    """The inverse of `portable`."""

    def rebuild(node: Any) -> Any:
        if not _is_law(node):
            return node
        kind, data, settings = pkgutil.resolve_name(node.kind), restored(node.data), dict(node.settings)
        return kind.tree_unflatten(
            tuple(settings[name] for name in kind.gather_pytree_aux_fields()),
            tuple(data[name] for name in kind.gather_pytree_data_fields()),
        )

    return jax.tree.map(rebuild, tree, is_leaf=_is_law)
