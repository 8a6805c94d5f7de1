"""Observations that are written after the loop, for all steps at once, taken into the step.

That is sound if row t of the site's law depends on row t of the scan's outputs alone. The operations between them are
then run on one row.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from seqppl.marginalize.dependence import ENTRYWISE, numbered, span, spread
from seqppl.marginalize.graph import Graph, Node, Var
from seqppl.marginalize.recording import Loop, Recording
from seqppl.marginalize.sites import Site

# A variable, with the axis along which it runs over time.
Series = tuple[Var, int]

_SIZES = {"broadcast_in_dim": "shape", "reshape": "new_sizes", "slice": "limit_indices", "gather": "slice_sizes"}
_ANY_SIZE = ("concatenate", "stack", "squeeze", "transpose", "dot_general", "reduce_sum", "split", "unstack", "rev")


class _NotByRows(Exception):
    pass


def _time_axis(tags: np.ndarray, length: int) -> int:
    low, high = span(tags)
    for axis in (axis for axis, size in enumerate(low.shape) if size == length):
        own = np.arange(length).reshape(-1, *[1] * (low.ndim - axis - 1))
        if ((high < 0) | ((low == own) & (high == own))).all():
            return axis
    raise _NotByRows


def _other_axes(graph: Graph, node: Node, axes: Mapping[Var, int], length: int) -> list[int | None]:
    """The time axis of each argument. One that owes nothing to the scan has it where its partner does."""
    own = next(axes[var] for var in node.inputs if var in axes)
    if node.name == "dot_general":
        side = int(node.inputs[0] not in axes)
        batch = node.params["dimension_numbers"][1]
        own = batch[1 - side][batch[side].index(own)] if own in batch[side] else -1
    elif node.name not in (*ENTRYWISE, "concatenate", "stack"):
        own = -1
    return [
        axes.get(var, own if own >= 0 and graph.shape(var)[own : own + 1] == (length,) else None) for var in node.inputs
    ]


def _on_one_row(node: Node, arguments: Sequence[Array], axes: Mapping[Var, int]) -> Sequence[Array]:
    changed = {}
    if node.name in _SIZES:
        axis = axes.get(node.inputs[0] if node.name == "gather" else node.outputs[0])
        changed[_SIZES[node.name]] = tuple(
            1 if k == axis else size for k, size in enumerate(node.params[_SIZES[node.name]])
        )
    elif node.name not in (*ENTRYWISE, *_ANY_SIZE):
        raise _NotByRows
    try:
        return node.apply(*arguments, **changed)
    except (TypeError, ValueError) as error:
        raise _NotByRows from error


def _wanted(graph: Graph, site: Site, axes: Mapping[Var, int], length: int) -> dict[Var, bool]:
    """Each of the site's variables, and whether it has a row for each step."""
    if not site.observed or site.cells[:1] != (length,) or None in site.ranks:
        raise _NotByRows
    ranks = [
        *zip(site.parameters, site.ranks, strict=True),
        *((var, 0) for var in site.weights),
        (site.value, site.event_dim),
    ]
    ranks += zip(site.normal or (), (site.event_dim, 2 * site.event_dim), strict=False)
    wanted = {var: len(graph.shape(var)) == len(site.cells) + (rank or 0) for var, rank in ranks}
    if site.value in axes or any(var in axes and (axes[var] or not own) for var, own in wanted.items()):
        raise _NotByRows
    return wanted


def _appended(graph: Graph, function: Any, arguments: Sequence[Var]) -> list[Var]:
    kinds = (jax.ShapeDtypeStruct(graph.shape(var), graph.types[var].dtype) for var in arguments)
    return graph.include(jax.make_jaxpr(function)(*kinds), arguments, graph.nodes[-1].traceback)


def _closed(recording: Recording, loop: Loop, sites: Sequence[Site]) -> Loop:
    graph, length = recording.graph, loop.length
    stacked = dict(zip(loop.results[len(loop.after) :], loop.outputs, strict=True))
    needed = graph.ancestors((var for site in sites for var in (*site.reads, site.value)), loop.results)
    if needed & set(loop.results[: len(loop.after)]):
        raise _NotByRows
    tags = spread(graph, {var: numbered(np.indices(graph.shape(var), sparse=True)[0]) for var in stacked}, 2)
    axes = {var: _time_axis(tags[var], length) for var in needed & tags.keys()}
    nodes = [node for node in graph.nodes if any(var in axes and var not in stacked for var in node.outputs)]
    axes |= {
        var: axes[next(filter(axes.__contains__, node.outputs))]
        for node in nodes
        for var in node.outputs
        if var not in axes
    }
    wanted = [_wanted(graph, site, axes, length) for site in sites]
    uses = {node.outputs: list(zip(node.inputs, _other_axes(graph, node, axes, length), strict=True)) for node in nodes}
    read = [pair for pairs in uses.values() for pair in pairs]
    read += [
        (var, 0 if timed and len(graph.shape(var)) and graph.shape(var)[0] > 1 else None)
        for own in wanted
        for var, timed in own.items()
    ]
    series: list[Series] = sorted({(var, axis) for var, axis in read if var not in axes and axis is not None})
    whole = sorted({var for var, axis in read if axis is None})
    wholes = [
        _appended(graph, lambda x, axis=axis: jnp.moveaxis(x, axis, 0), [var])[0] if axis else var
        for var, axis in series
    ]
    inputs = [graph.variable(graph.types[var].update(shape=graph.shape(var)[1:])) for var in wholes]
    keys = [*((var, 0) for var in stacked), *series, *((var, None) for var in whole)]

    def one_row(*arguments: Array) -> list[Array]:
        values: dict[Any, Any] = {
            key: x if key[1] is None else jnp.expand_dims(x, key[1]) for key, x in zip(keys, arguments, strict=True)
        }
        for node in nodes:
            results = _on_one_row(node, [values[key] for key in uses[node.outputs]], axes)
            values |= {(var, axes[var]): result for var, result in zip(node.outputs, results, strict=True)}
        return [
            values[var, 0 if (var, 0) in values else None][0] if timed else values[var, None]
            for own in wanted
            for var, timed in own.items()
        ]

    results = iter(_appended(graph, one_row, [*stacked.values(), *inputs, *whole]))
    closing = [
        _in_step(graph, site, {var: next(results) for var in own}) for site, own in zip(sites, wanted, strict=True)
    ]
    return replace(
        loop,
        series=loop.series + wholes,
        inputs=loop.inputs + inputs,
        sites=loop.sites + closing,
        closing=tuple(site.name for site in sites),
    )


def _in_step(graph: Graph, site: Site, rows: Mapping[Var, Var]) -> Site:
    law = site.structure.unflatten(site.parameters)
    law._batch_shape = law.batch_shape[len(law.batch_shape) == len(site.cells) :]
    return replace(
        site,
        value=graph.marked(rows[site.value]),
        seen=rows[site.value],
        parameters=[rows[var] for var in site.parameters],
        mask=None if site.mask is None else rows[site.mask],
        scale=None if site.scale is None else rows[site.scale],
        normal=site.normal and (rows[site.normal[0]], rows[site.normal[1]]),
        structure=jax.tree.structure(law),
        shape=site.shape[1:],
        plates=tuple((name, axis - 1) for name, axis in site.plates if axis),
    )


def closed(recording: Recording, loop: Loop) -> tuple[Recording, Loop]:
    """With the later sites that read the loop's outputs among its own, if they all allow that. Else as they were."""
    reached = recording.graph.descendants(loop.results)
    sites = [site for site in recording.sites[loop.place :] if not reached.isdisjoint([*site.reads, site.value])]
    if not sites or loop.length < 2 or any(other.number > loop.number for other in recording.loops):
        return recording, loop
    try:
        whole = _closed(recording, loop, sites)
    except _NotByRows:
        return recording, loop
    others = [site for site in recording.sites if site.name not in whole.closing]
    return recording._replace(sites=others, loops=[*recording.loops[:-1], whole]), whole
