"""How a story uses its data outside the sites: by statistics of the whole, row by row, or by position.

A statistic, such as `y.std()`, is frozen at the training data, as a zoo model's scales are. Parameters then keep their
meaning on new data, and the missing rows of a forecast do not reach it.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import jax
import numpy as np

from seqppl.marginalize.algorithms import Found
from seqppl.marginalize.dependence import Tags, numbered, span, spread
from seqppl.marginalize.graph import Run, Var
from seqppl.marginalize.recording import Recording


def _keys(recording: Recording) -> dict[str, Var]:
    """A name for each result that depends on the data alone, which is the same for data of another length."""
    graph, counts, keys = recording.graph, Counter[str](), {}
    others = [var for own in recording.handed.values() for var in own]
    others += [var for loop in recording.loops for var in (*loop.before, *loop.inputs, *(s.value for s in loop.sites))]
    own = graph.descendants(recording.data) - graph.descendants(others)
    for node in graph.nodes:
        for var in own.intersection(node.outputs):
            counts[kind := f"{node.name} {graph.shape(var)} at line {node.line.number}"] += 1
            keys[f"{kind}, {counts[kind]}"] = var
    return keys


def _rows(recording: Recording, cut: Collection[Var] = ()) -> dict[Var, Tags]:
    graph = recording.graph
    seeds = {var: numbered(np.indices(graph.shape(var), sparse=True)[0]) for var in recording.data}
    return spread(graph, seeds | dict.fromkeys(cut), 2)


def measured(recording: Recording, results: Collection[Var]) -> dict[str, np.ndarray]:
    """The statistics that the results depend on: small arrays, each entry of which spans half the rows."""
    graph = recording.graph
    half, rows = graph.shape(recording.data[0])[0] / 2, _rows(recording)

    def is_statistic(var: Var) -> bool:
        low, high = span(rows[var])
        return max(graph.shape(var), default=0) < half and bool((high - low >= max(half, 1)).all())

    found = {key: var for key, var in _keys(recording).items() if var in rows and is_statistic(var)}
    used = graph.ancestors(results, found.values())
    wanted = {key: var for key, var in found.items() if var in used}
    return jax.device_get(jax.jit(lambda: {key: Run(graph)[var] for key, var in wanted.items()})()) if wanted else {}


def frozen(recording: Recording, statistics: Mapping[str, Any]) -> dict[Var, Any]:
    return {var: statistics[key] for key, var in _keys(recording).items() if key in statistics} if statistics else {}


def reads_data(recording: Recording, variables: Collection[Var], statistics: Collection[Var]) -> bool:
    return not recording.graph.ancestors(variables, statistics).isdisjoint(recording.data)


def by_rows(found: Found, statistics: Collection[Var]) -> bool:
    """Whether each step's inputs come from its own row of the data alone, and not from where that row lies."""
    reading, step = found.reading, found.step
    recording, loop, graph = reading.recording, reading.loop, reading.graph
    length = graph.shape(recording.data[0])[0] if recording.data else 0
    wanted = [
        *step.body.inputs,
        *found.masks,
        *(var for site in loop.sites if site.observed for var in (site.seen, *site.weights)),
    ]
    needed = graph.ancestors(
        [var for var in wanted if var not in reading.latent], {*loop.inputs, *loop.before, *statistics}
    )
    if any(before in needed for _, before, _ in reading.carry) or not needed.isdisjoint(recording.data):
        return False
    rows, own = _rows(recording, statistics), np.arange(length - loop.length, length)
    for var in (whole for whole, part in zip(loop.series, loop.inputs, strict=True) if part in needed):
        if var not in rows or loop.length > length:
            return False
        low, high = (bound.reshape(loop.length, -1) for bound in span(rows[var]))
        counted = (
            source
            for source in graph.ancestors([var], {*statistics, *recording.data}) - rows.keys()
            if max(graph.shape(source), default=0) >= loop.length
        )
        made_alike = all(
            source in graph.makers and graph.makers[source].name == "broadcast_in_dim" for source in counted
        )
        if not made_alike or not ((high < 0) | ((low == own[:, None]) & (high == low))).all():
            return False
    return not reads_data(recording, step.constants, statistics)
