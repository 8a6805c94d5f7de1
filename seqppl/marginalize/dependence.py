"""Proofs of what each entry of each array in a graph can depend on, and of whether it does so linearly.

An array's tags are integers of its shape, with one more axis of channels. They follow the entries through the graph,
and where entries meet the largest tag survives. An operation with no rule here mixes all entries, and is not linear.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from seqppl.marginalize.graph import Graph, Node, Var, graph_of

Tags = np.ndarray
Inputs = Sequence[Tags | None]

# With `linear`, a tag is a degree: 0, one of these, or a higher one that names the node where linearity was first lost.
COPY, AFFINE = 1, 2
_FIRST_NODE = 2**30

_SAME = {"mark", "copy", "copy_p", "name", "convert_element_type", "device_put", "optimization_barrier"}
_SUMS = {"add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "scatter-add", "scatter_add", "scatter-sub"}
_ENTRYWISE = set(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt ceil clamp cos cosh digamma
    div eq erf erf_inv erfc exp exp2 expm1 floor ge gt igamma igammac integer_pow is_finite le lgamma log log1p logistic
    lt max min mul ne neg not or polygamma pow rem round rsqrt select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin sinh sqrt square stop_gradient sub tan tanh xor""".split()  # noqa: SIM905
)
ENTRYWISE = _ENTRYWISE | _SAME
_WITH_RULES = ("custom_jvp_call", "custom_vjp_call")


def joined(*tags: Tags | None) -> Any:
    present = [part for part in tags if part is not None]
    return reduce(np.maximum, present) if present else None


def _over(tags: Tags, axes: Sequence[int], *, keep: bool = False) -> Tags:
    return tags.max(tuple(axes), keepdims=keep, initial=0)  # type: ignore[call-overload]


def _all(tags: Tags | None) -> Any:
    return None if tags is None else _over(tags, range(tags.ndim - 1))


def _placed(tags: Tags, axes: Sequence[int], rank: int) -> Tags:
    """With its axes at these places among `rank`."""
    order = [*np.argsort(axes), len(axes)]
    return np.expand_dims(tags.transpose(order), [axis for axis in range(rank) if axis not in axes])


def _dot(tags: Sequence[Tags], rank: int, dimension_numbers: Any, **_: Any) -> Tags:
    parts, following = [], len(dimension_numbers[1][0])
    for own, summed, batch in zip(tags, *dimension_numbers, strict=True):
        kept = [axis for axis in range(own.ndim - 1) if axis not in summed]
        free = [axis for axis in kept if axis not in batch]
        places = [batch.index(axis) if axis in batch else following + free.index(axis) for axis in kept]
        parts.append(_placed(_over(own, summed), places, rank))
        following += len(free)
    return joined(*parts)


def _gather(tags: Sequence[Tags], shape: tuple[int, ...], dimension_numbers: Any, slice_sizes: Any, **_: Any) -> Tags:
    (table, index), numbers = tags, dimension_numbers
    batch = [axis for axis in range(len(shape)) if axis not in numbers.offset_dims]
    paired = dict(zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True))
    sliced = [axis for axis in range(table.ndim - 1) if axis not in (*numbers.collapsed_slice_dims, *paired)]
    places = {axis: batch[other] for axis, other in paired.items()}
    places |= {
        axis: to for axis, to in zip(sliced, numbers.offset_dims, strict=True) if slice_sizes[axis] == table.shape[axis]
    }
    table = _over(table, [axis for axis in range(table.ndim - 1) if axis not in places])
    table = _placed(table, [places[axis] for axis in sorted(places)], len(shape))
    return joined(table, _placed(_over(index, [-2]), batch, len(shape)))


def _window(
    graph: Graph, starts: Sequence[Var], shape: Sequence[int], sizes: Sequence[int]
) -> tuple[slice, ...] | None:
    """Where a dynamic slice lies, if that is written in the program."""
    firsts = [_written(graph, var) for var in starts]
    if any(first is None for first in firsts):
        return None
    firsts = [min(max(int(first), 0), whole - size) for first, whole, size in zip(firsts, shape, sizes, strict=True)]
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))


def _written(graph: Graph, var: Var) -> Any:
    """The value of an index that holds one number, if it follows from literals alone."""
    if var in graph.literals:
        return np.asarray(graph.literals[var]).item() if not graph.shape(var) else None
    node = graph.makers.get(var)
    rules: dict[str, Callable[..., Any]] = {
        "add": lambda a, b: a + b,
        "lt": lambda a, b: a < b,
        "select_n": lambda which, *cases: cases[int(which)],
        "broadcast_in_dim": lambda a: a,
        "convert_element_type": int,
    }
    if node is None or node.name not in rules or np.prod(graph.shape(var)) != 1:
        return None
    arguments = [_written(graph, source) for source in node.inputs]
    return None if any(argument is None for argument in arguments) else rules[node.name](*arguments)


def _updated(graph: Graph, node: Node, tags: Sequence[Tags]) -> Tags | None:
    """`x.at[i].set(...)` and the like, for an index that is written in the program."""
    whole, window = tags[0].copy(), None
    if node.name == "dynamic_update_slice":
        new = tags[1]
        window = _window(graph, node.inputs[2:], whole.shape[:-1], new.shape[:-1])
    elif (first := _written(graph, node.inputs[1])) is not None and tags[1].ndim == 2:
        numbers = node.params["dimension_numbers"]
        new, (axis,) = np.expand_dims(tags[2], numbers.inserted_window_dims), numbers.scatter_dims_to_operand_dims
        window = tuple(slice(first * (k == axis), first * (k == axis) + size) for k, size in enumerate(new.shape[:-1]))
    if window is None or whole[window].shape != new.shape:
        return None
    whole[window] = new if node.name in ("scatter", "dynamic_update_slice") else joined(whole[window], new)
    return whole


def _rearranged(graph: Graph, node: Node, tags: Sequence[Tags]) -> Any:
    """The tags after an operation that only moves entries about; else, or if they cannot be followed, None."""
    first, p, shape = tags[0], node.params, graph.shape(node.outputs[0])
    match node.name:
        case "broadcast_in_dim":
            return _placed(first, p["broadcast_dimensions"], len(shape))
        case "reshape" | "squeeze" if p.get("dimensions") is None or node.name == "squeeze":
            return first.reshape(*shape, first.shape[-1])
        case "transpose":
            return first.transpose(*p["permutation"], first.ndim - 1)
        case "rev":
            return np.flip(first, p["dimensions"])
        case "slice":
            strides = p["strides"] or [1] * len(shape)
            return first[tuple(map(slice, p["start_indices"], p["limit_indices"], strides))]
        case "concatenate":
            return np.concatenate(tags, p["dimension"])
        case "stack":
            return np.stack(tags, p["axis"])
        case "tile":
            return np.tile(first, (*p["reps"], 1))
        case "split":
            return np.split(first, np.cumsum(p["sizes"])[:-1], p["axis"])
        case "unstack":
            return list(np.moveaxis(first, p["axis"], 0))
        case "pad" if all(low >= 0 and high >= 0 and not inner for low, high, inner in p["padding_config"]):
            return joined(np.pad(first, [*(widths[:2] for widths in p["padding_config"]), (0, 0)]), tags[1])
        case "dynamic_slice":
            if (window := _window(graph, node.inputs[1:], first.shape[:-1], shape)) is not None:
                return first[window]
            moved = [axis for axis, size in enumerate(shape) if size != first.shape[axis]]
            return joined(_over(first, moved, keep=True), *tags[1:])
        case "gather":
            return _gather(tags, shape, **p)
    return _updated(graph, node, tags) if node.name.startswith(("scatter", "dynamic_update_slice")) else None


def _combined(node: Node, tags: Sequence[Tags], rank: int) -> Any:
    if node.name in ENTRYWISE:
        return list(tags) if len(node.outputs) > 1 else joined(*tags)
    if node.name == "dot_general":
        return _dot(tags, rank, **node.params)
    if node.name.startswith(("reduce_", "argm")) and "axes" in node.params:
        return _over(tags[0], node.params["axes"])
    if node.name.startswith("cum"):
        return _over(tags[0], [node.params["axis"]], keep=True)
    return None


def _degree(graph: Graph, node: Node, tags: Inputs, spread: Callable[[Inputs], list[Tags]], lost: int) -> list[Tags]:
    """The degrees of the results, where `spread` says which entries meet."""
    results, name = spread(tags), node.name

    def reached(*places: int) -> list[Any]:
        """Which entries of each result these arguments reach."""
        own = [part if k in places else None for k, part in enumerate(tags)]
        return [part > 0 for part in spread(own)] if any(part is not None for part in own) else [False] * len(results)

    everything = range(len(tags))
    whole = [k for k in everything if not np.issubdtype(graph.types[node.inputs[k]].dtype, np.floating)]
    moves = name in _MOVES or name in _SAME or name == "cond"
    if name == "convert_element_type" and not np.issubdtype(node.params["new_dtype"], np.floating):
        broken = reached(0)
    elif name == "scan":
        broken = reached()
    elif moves or name in _SUMS:
        broken = reached(*whole)
    elif name in ("mul", "dot_general", "conv_general_dilated"):
        broken = [left & right for left, right in zip(reached(0), reached(1), strict=True)]
    elif name in ("div", "triangular_solve"):
        broken = reached(int(name == "div"))
    elif name == "custom_linear_solve":
        broken = reached(*range(sum(node.params["const_lengths"])))
    else:
        broken = reached(*everything)
    least = COPY if moves else AFFINE
    return [
        np.where(bad, np.maximum(own, lost), np.where(own > 0, np.maximum(own, least), 0))
        for own, bad in zip(results, broken, strict=True)
    ]


_MOVES = set(
    """broadcast_in_dim concatenate dynamic_slice dynamic_update_slice gather pad reshape rev scatter select_n slice
    split squeeze stack tile transpose unstack""".split()  # noqa: SIM905
)


class _Flow:
    """One pass of tags over a graph, and over the programs that its nodes call."""

    def __init__(self, graph: Graph, channels: int, *, linear: bool, lost: int | None = None) -> None:
        self.graph, self.channels, self.linear, self.lost = graph, channels, linear, lost

    def __call__(self, seeds: Mapping[Var, Tags | None]) -> dict[Var, Tags]:
        tags = {var: self._full(var, own) for var, own in seeds.items() if own is not None}
        for number, node in enumerate(self.graph.nodes):
            if any(var in tags for var in node.inputs):
                given, lost = [tags.get(var) for var in node.inputs], self.lost or _FIRST_NODE - number

                def spread(given: Inputs, node: Node = node, lost: int = lost) -> list[Tags]:
                    return list(map(self._full, node.outputs, self._spread(node, given, lost)))

                results = _degree(self.graph, node, given, spread, lost) if self.linear else spread(given)
                tags |= {
                    var: own for var, own in zip(node.outputs, results, strict=True) if var not in seeds and own.any()
                }
        return tags

    def _full(self, var: Var, tags: Tags | None) -> Tags:
        return np.broadcast_to(np.int32(0) if tags is None else tags, (*self.graph.shape(var), self.channels))

    def _call(self, program: Any, tags: Inputs, lost: int) -> list[Tags | None]:
        graph, arguments, results = graph_of(program)
        found = _Flow(graph, self.channels, linear=self.linear, lost=lost)(dict(zip(arguments, tags, strict=True)))
        return [found.get(var) for var in results]

    def _loop(self, node: Node, tags: Inputs, lost: int) -> list[Tags | None]:
        p = node.params
        first, count = (p["num_consts"], p["num_carry"]) if "num_carry" in p else map(len, p["ft_in"].unpack()[:2])
        carry: list[Any] = list(tags[first : first + count])
        rows = [None if part is None else _over(part, [0]) for part in tags[first + count :]]
        while True:
            results = self._call(p["jaxpr"], [*tags[:first], *carry, *rows], lost)
            later = list(map(joined, carry, results))
            if all(map(np.array_equal, carry, later)):
                return carry + results[count:]
            carry = later

    def _spread(self, node: Node, tags: Inputs, lost: int) -> Sequence[Tags | None]:
        if node.name in _WITH_RULES:
            return self._call(node.params["call_jaxpr"], tags, lost)
        if node.name == "cond":
            branches = (self._call(branch, tags[1:], lost) for branch in node.params["branches"])
            return [joined(tags[0], *results) for results in zip(*branches, strict=True)]
        if node.name == "scan":
            return self._loop(node, tags, lost)
        full = list(map(self._full, node.inputs, tags))
        result = _rearranged(self.graph, node, full)
        if result is None:
            result = _combined(node, full, len(self.graph.shape(node.outputs[0])))
        if result is None:
            return [joined(*map(_all, tags))] * len(node.outputs)
        return result if isinstance(result, list) else [result]


def spread(graph: Graph, seeds: Mapping[Var, Tags | None], channels: int, *, linear: bool = False) -> dict[Var, Tags]:
    """The tags of every variable that has any. The seeds keep theirs, and one that is None cuts the graph."""
    return _Flow(graph, channels, linear=linear)(seeds)


def culprit(graph: Graph, degree: int) -> Node:
    """The first node on the way to an entry of this degree that is not linear."""
    return graph.nodes[_FIRST_NODE - degree]


def numbered(numbers: np.ndarray) -> Tags:
    """Two channels, in which the least and the greatest of these numbers survive."""
    return np.stack([_FIRST_NODE - numbers, numbers + 1], -1).astype(np.int32)


def span(tags: Tags) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest of the `numbered` entries that reach each entry. The latter is -1 if none does."""
    return _FIRST_NODE - tags[..., 0], tags[..., 1] - 1
