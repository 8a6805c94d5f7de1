"""A traced program as a flat graph, any part of which can be run on its own."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal, Primitive

from seqppl.marginalize.source import Line, line_in

Var = int

_MARK = Primitive("mark")
_MARK.def_abstract_eval(lambda kind: kind)
_INLINED = ("jit", "pjit", "closed_call", "core_call", "remat2", "checkpoint")


def mark(value: Any) -> Any:
    """The same value as a variable of its own, at which the graph can be cut. It works only within `traced`."""
    return _MARK.bind(value if isinstance(value, jax.Array) else jnp.asarray(value))


class Node(NamedTuple):
    primitive: Any
    inputs: tuple[Var, ...]
    outputs: tuple[Var, ...]
    params: Mapping[str, Any]
    traceback: Any

    @property
    def name(self) -> str:
        return self.primitive.name

    @property
    def line(self) -> Line:
        return line_in(self.traceback)

    def apply(self, *arguments: Any, **changed: Any) -> Sequence[Any]:
        if self.primitive is _MARK:
            return arguments
        result = self.primitive.bind(*arguments, **self.primitive.get_bind_params({**self.params, **changed}))
        return result if self.primitive.multiple_results else [result]


class Graph:
    """Nodes in the program's order, with calls inlined. An operation that is written twice is one node."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.types: list[Any] = []
        self.constants: dict[Var, Any] = {}
        self.literals: dict[Var, Any] = {}
        self.makers: dict[Var, Node] = {}
        self._seen: dict[Any, Any] = {}

    def variable(self, kind: Any) -> Var:
        self.types.append(kind)
        return len(self.types) - 1

    def shape(self, var: Var) -> tuple[int, ...]:
        return self.types[var].shape

    def zeros(self, var: Var) -> Any:
        return jnp.zeros(self.shape(var), self.types[var].dtype)

    def constant(self, value: Any, kind: Any) -> Var:
        if (var := self._seen.get(id(value))) is None:
            var = self._seen[id(value)] = self.variable(kind)
            self.constants[var] = value
        return var

    def _literal(self, atom: Any) -> Var:
        key = atom.aval, np.asarray(atom.val).tobytes()
        if (var := self._seen.get(key)) is None:
            var = self._seen[key] = self.variable(atom.aval)
            self.literals[var] = atom.val
        return var

    def _add(self, step: Any, inputs: tuple[Var, ...], traceback: Any) -> Sequence[Var]:
        name = step.primitive.name
        if name == "select_n" and len(set(inputs[1:])) == 1:
            return inputs[1:2]
        if name == "convert_element_type" and self.types[inputs[0]].dtype == step.outvars[0].aval.dtype:
            return inputs
        key: Any = None if step.primitive is _MARK else (step.primitive, inputs, tuple(step.params.items()))
        if key is not None and key in self._seen:
            return self._seen[key]
        outputs = tuple(self.variable(var.aval) for var in step.outvars)
        self.nodes.append(Node(step.primitive, inputs, outputs, step.params, traceback))
        self.makers |= dict.fromkeys(outputs, self.nodes[-1])
        self._seen[key] = outputs
        return outputs

    def marked(self, var: Var) -> Var:
        self.nodes.append(Node(_MARK, (var,), (self.variable(self.types[var]),), {}, None))
        self.makers[len(self.types) - 1] = self.nodes[-1]
        return len(self.types) - 1

    def include(self, program: Any, inputs: Sequence[Var], traceback: Any = None) -> list[Var]:
        """Append a jaxpr, and return its results. JAX traces a function once, so only the outermost line is true."""
        jaxpr, values = getattr(program, "jaxpr", program), getattr(program, "consts", ())
        known = {var: self.constant(value, var.aval) for var, value in zip(jaxpr.constvars, values, strict=True)}
        known |= zip(jaxpr.invars, inputs, strict=True)

        def read(atoms: Sequence[Any]) -> list[Var]:
            return [self._literal(atom) if isinstance(atom, Literal) else known[atom] for atom in atoms]

        for step in jaxpr.eqns:
            place = traceback or step.source_info.traceback
            if step.primitive.name in _INLINED:
                inner = step.params.get("jaxpr") or step.params["call_jaxpr"]
                results: Sequence[Var] = self.include(inner, read(step.invars), place)
            else:
                results = self._add(step, tuple(read(step.invars)), place)
            known |= zip(step.outvars, results, strict=True)
        return read(jaxpr.outvars)

    def ancestors(self, results: Iterable[Var], cut: Collection[Var] = ()) -> set[Var]:
        """The results and all that they are computed from, going back no further than the `cut`."""
        found, waiting = set(), list(results)
        while waiting:
            if (var := waiting.pop()) not in found:
                found.add(var)
                waiting += self.makers[var].inputs if var in self.makers and var not in cut else ()
        return found

    def descendants(self, sources: Iterable[Var], cut: Collection[Var] = ()) -> set[Var]:
        """The sources and all that is computed from them, but not by way of the `cut`."""
        found = set(sources)
        for node in self.nodes:
            if not found.isdisjoint(node.inputs):
                found.update(var for var in node.outputs if var not in cut)
        return found

    @property
    def written(self) -> set[Var]:
        """The single integers that follow from literals alone."""
        found = set(self.literals)
        for node in self.nodes:
            kind = self.types[node.outputs[0]] if len(node.outputs) == 1 else None
            if kind and kind.size == 1 and kind.dtype in (bool, np.int32, np.int64) and node.primitive is not _MARK:
                found.update(node.outputs if found.issuperset(node.inputs) else ())
        return found - self.literals.keys()

    def part(self, kept: Collection[Var]) -> "Graph":
        """The nodes that make these variables. It holds no constant, so it may outlive the trace that it came from."""
        part = Graph()
        part.types, part.literals = self.types, self.literals
        part.nodes = [node for node in self.nodes if any(var in kept for var in node.outputs)]
        part.makers = {var: node for node in part.nodes for var in node.outputs}
        return part


def graph_of(program: Any) -> tuple[Graph, list[Var], list[Var]]:
    """A jaxpr's graph, arguments and results."""
    graph = Graph()
    arguments = [graph.variable(var.aval) for var in getattr(program, "jaxpr", program).invars]
    return graph, arguments, graph.include(program, arguments)


def traced(function: Callable[..., Any], *arguments: Any) -> tuple[Graph, list[Var], Any]:
    """The function's graph, the variables of its arguments, and its result with a variable in place of each array."""
    program, result = jax.make_jaxpr(function, return_shape=True)(*arguments)
    graph, inputs, outputs = graph_of(program)
    return graph, inputs, jax.tree.unflatten(jax.tree.structure(result), outputs)


class Run:
    """The values of a graph's variables. Those that are not set are computed when they are first asked for."""

    def __init__(self, graph: Graph, values: Mapping[Var, Any] | None = None) -> None:
        self.graph, self.values = graph, {**graph.literals, **graph.constants, **(values or {})}

    def __setitem__(self, var: Var, value: Any) -> None:
        kind = self.graph.types[var]
        self.values[var] = jnp.broadcast_to(jnp.asarray(value).astype(kind.dtype), kind.shape)

    def update(self, variables: Iterable[Var], values: Iterable[Any]) -> None:
        for var, value in zip(variables, values, strict=True):
            self[var] = value

    def __getitem__(self, var: Var) -> Any:
        waiting = [var]
        while waiting:
            if waiting[-1] in self.values:
                waiting.pop()
                continue
            node = self.graph.makers[waiting[-1]]
            if unknown := [source for source in node.inputs if source not in self.values]:
                waiting += reversed(unknown)
                continue
            for output, value in zip(node.outputs, node.apply(*map(self.values.get, node.inputs)), strict=True):
                self.values.setdefault(output, value)
        return self.values[var]

    def each(self, variables: Iterable[Var]) -> list[Any]:
        return [jnp.asarray(self[var], self.graph.types[var].dtype) for var in variables]


def over_time(function: Callable[[Any], Any], rows: Any) -> Any:
    """`vmap`, except that a result which does not read its row is computed once, and has no time axis."""
    leaves = jax.tree.leaves(rows)
    graph, inputs, results = traced(function, jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), rows))
    moving, once = graph.descendants(inputs), Run(graph)
    wanted = sorted({var for var in jax.tree.leaves(results) if var in moving})
    stacks = (
        jax.vmap(lambda row: Run(graph, dict(zip(inputs, row, strict=True))).each(wanted))(leaves) if wanted else []
    )
    once.values |= zip(wanted, stacks, strict=True)
    return jax.tree.map(lambda var: once.each([var])[0], results)
