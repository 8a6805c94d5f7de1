"""The arrays that a step reads, worked out from the recording for every row at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from seqppl.marginalize.algorithms import Found, literal_sites
from seqppl.marginalize.graph import Run, Var
from seqppl.marginalize.layout import Parts
from seqppl.marginalize.reading import Reading, frontier


class Extracted(NamedTuple):
    parts: Parts
    values: list[Array]  # of each observed site, with NaN where it is masked
    derived: dict[str, Array]  # the deterministic sites that owe nothing to the path
    results: list[Array]  # of the scan; NaN, or -1, where they depend on the path


def _plain_pass(reading: Reading, run: Run, wanted: Sequence[Var]) -> tuple[dict[Var, Array], dict[Var, Array]]:
    """These variables at every step, none of which may be latent; and the carry after the last, where it is not."""
    graph, loop, moving = reading.graph, reading.loop, reading.moving
    carry = [part for part in reading.carry if part[1] not in reading.latent]
    first, before, after = ([part[k] for part in carry] for k in range(3))
    series = {var: run[whole] for var, whole in zip(loop.inputs, loop.series, strict=True)}
    series = {var: whole[::-1] for var, whole in series.items()} if loop.reverse else series
    cut = {*loop.inputs, *loop.before}
    constants = {var: run[var] for var in frontier(graph, [*wanted, *after], moving, cut & moving)}

    def at(known: dict[Var, Array], results: Sequence[Var]) -> list[Array]:
        return Run(graph, constants | known).each(results)

    def advance(parts: list[Array], inputs: dict[Var, Array]) -> tuple[list[Array], list[Array]]:
        return at(inputs | dict(zip(before, parts, strict=True)), after), parts

    last, stacks = lax.scan(advance, run.each(first), series, loop.length) if carry else ([], [])
    known = series | dict(zip(before, stacks, strict=True))

    def source(var: Var) -> Var:
        node = graph.makers.get(var)
        return source(node.inputs[0]) if var not in known and node is not None and node.name == "mark" else var

    rest = [var for var in wanted if source(var) not in known]
    computed = jax.vmap(lambda row: at(row, rest), axis_size=loop.length)(known) if rest else []
    found = {var: known[source(var)] for var in wanted if var not in rest} | dict(zip(rest, computed, strict=True))
    return found, dict(zip(after, last, strict=True))


def _unknown(kind: Any) -> Array:
    return jnp.full(kind.shape, jnp.nan if jnp.issubdtype(kind.dtype, jnp.floating) else -1).astype(kind.dtype)


def extract(found: Found, run: Run) -> Extracted:
    """An opening that leads adds a row in front."""
    reading, step = found.reading, found.step
    graph, loop = reading.graph, reading.loop
    observed = [site for site in loop.sites if site.observed]
    masked = {site.name: site.mask for site in observed if site.mask is not None and site.mask not in reading.latent}
    derived = {
        name: var for name, var in zip(loop.derived_names, loop.derived, strict=True) if var not in reading.latent
    }
    outputs = [var for var in loop.outputs if var not in reading.latent]
    wanted = [
        *step.body.inputs,
        *found.masks,
        *(site.seen for site in observed),
        *masked.values(),
        *derived.values(),
        *outputs,
    ]
    stacks, last = _plain_pass(reading, run, wanted)

    def spread(stack: Array, shape: tuple[int, ...]) -> Array:
        if stack.shape[1:] == shape:
            return stack
        return jnp.broadcast_to(jnp.expand_dims(stack, range(1, len(shape) + 2 - stack.ndim)), (len(stack), *shape))

    raw = {site.name: spread(stacks[site.seen], site.shape) for site in observed}
    values = dict(raw)
    for site in (site for site in observed if site.name in masked):
        values[site.name] = jnp.where(jax.vmap(site.per_entry)(stacks[masked[site.name]]), raw[site.name], jnp.nan)
    fills = {}
    for name in (site.name for site in literal_sites(reading, step)):
        fills[name] = jnp.where(
            jnp.isnan(values[name]) & (step.tests_for_gaps | ~jnp.isnan(raw[name])), raw[name], jnp.inf
        )
    masks = [spread(stacks[var], graph.shape(own)) for var, own in zip(found.masks, step.masks, strict=True)]
    parts = Parts(
        run.each(step.constants), run.each(step.opening.inputs), [stacks[var] for var in step.body.inputs], masks, fills
    )
    columns = list(values.values())
    if step.leads:
        outer = {site.name: site for site in reading.recording.sites}
        firsts = []
        for site in (outer[site.name] for site in step.opening.observed):
            value = jnp.broadcast_to(run[site.value], site.shape)
            firsts.append(value if site.mask is None else jnp.where(site.per_entry(run[site.mask]), value, jnp.nan))
        columns = [
            jnp.concatenate([one.reshape(1, *rest.shape[1:]), rest]) for one, rest in zip(firsts, columns, strict=True)
        ]
        parts = with_rows_in_front(parts, 1)

    def in_order(var: Var) -> Array:
        return stacks[var][::-1] if loop.reverse else stacks[var]

    def result(k: int, var: Var) -> Array:
        if var in reading.latent or (k < len(loop.after) and loop.before[k] in reading.latent):
            return _unknown(graph.types[loop.results[k]])
        return in_order(var) if k >= len(loop.after) else last[var] if var in last else run[loop.first[k]]

    results = [result(k, var) for k, var in enumerate([*loop.after, *loop.outputs])]
    return Extracted(parts, columns, {name: in_order(var) for name, var in derived.items()}, results)


def in_front(stack: Array, count: int) -> Array:
    return jnp.concatenate([jnp.repeat(stack[:1], count, 0), stack]) if count else stack


def with_rows_in_front(parts: Parts, count: int) -> Parts:
    """For rows that have no step. They repeat the first step's inputs, which are at least valid."""
    inputs, masks, fills = jax.tree.map(lambda stack: in_front(stack, count), (parts.inputs, parts.masks, parts.fills))
    return parts._replace(inputs=inputs, masks=masks, fills=fills)
