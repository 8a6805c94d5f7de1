"""What `fit` learns of a story from its training data, once, and keeps for every later run of the model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from seqppl.marginalize import statistics
from seqppl.marginalize.algorithms import FORWARD, Found, because, by_particles, exact, for_counts
from seqppl.marginalize.gaussian import MASKED_STATE
from seqppl.marginalize.graph import Run
from seqppl.marginalize.handler import value_of
from seqppl.marginalize.law import held_over
from seqppl.marginalize.layout import Layout
from seqppl.marginalize.parts import extract
from seqppl.marginalize.reading import Reading
from seqppl.marginalize.recording import PythonLoop, Recording, record
from seqppl.marginalize.source import NotExact, TooManyStates
from seqppl.marginalize.structure import Structure
from seqppl.marginalize.system import Systems
from seqppl.marginalize.transform import stories_in, unsupplied

Route = Literal["exact", "counts", "particles", "as written"]
_NEEDS_VALUES = (jax.errors.JAXTypeError, jax.errors.JAXIndexError)


@dataclass(frozen=True)
class Telling:
    """How one scan is fitted."""

    route: Route
    structure: Structure | None = None
    reason: str | None = None  # why it is not exact
    aligned: bool = False  # whether what it observes is the data as it is, but perhaps for the first few rows
    by_rows: bool = False  # whether each step reads only its own row
    end_to_end: bool = False  # whether one run over several sequences reads each as a run of its own would
    differentiable: bool = True  # whether NUTS can sample what is not integrated out
    too_large: bool = False  # whether only the number of joint states keeps it from being exact
    fixed_start: bool = False  # whether a chain starts from one of its own states, whose label is then special


@dataclass(frozen=True)
class Survey:
    scans: tuple[Telling, ...]
    traced: bool  # whether the story can run on traced data
    integer: bool  # whether it needs its data as integers
    plated: bool  # whether a plate in the step may be taken as the batch
    unknowns: frozenset[str]  # the sites outside the scans that are sampled


def as_integers(y: Any) -> Any:
    """For a story that indexes with its data. What stands in the gaps is never scored."""
    with jax.ensure_compile_time_eval():
        whole = held_over(jnp.asarray(y, float)).astype(int)
    return np.asarray(whole) if isinstance(y, np.ndarray) else whole


def _recorded(
    model: Callable[..., Any], y: np.ndarray, inputs: Mapping[str, Any]
) -> tuple[Recording, bool, bool] | None:
    """The first way of passing the data that the model accepts. If there is none, its own run will say why."""
    whole = not (y % 1 > 0).any()
    for traced in (True, False):
        for integer in (False, True)[: 1 + whole]:
            try:
                data = as_integers(y) if integer else y
                return record(model, (data,), inputs, steps=len(y), trace_data=traced), traced, integer
            except PythonLoop:
                raise
            except _NEEDS_VALUES:
                break
            except Exception:
                continue
    return None


def found_by(route: Route, reading: Reading, *, plated: bool, free_start: bool = False) -> Found:
    allowed = unsupplied(reading.recording)
    if route == "particles":
        return by_particles(reading, allowed)
    found = for_counts(reading, allowed, plated=plated) if route == "counts" else None
    return found or exact(reading, allowed, plated=plated, free_start=free_start)


def _first_choice(reading: Reading, *, plated: bool, alone: bool) -> tuple[Telling, Found | None]:
    try:
        reading.require_readable()
    except NotExact as error:
        return Telling("as written", reason=error.reason, differentiable=_continuous(reading)), None
    try:
        return Telling("exact"), found_by("exact", reading, plated=plated)
    except NotExact as error:
        reason, too_large = error.reason, isinstance(error, TooManyStates)
    if found := for_counts(reading, unsupplied(reading.recording), plated=plated):
        return Telling("counts", reason=reason), found
    telling = Telling("particles", reason=reason, differentiable=_continuous(reading), too_large=too_large)
    if not alone and telling.differentiable:
        return replace(telling, route="as written"), None
    return telling, found_by("particles", reading, plated=False)


def _continuous(reading: Reading) -> bool:
    return not any(site.discrete for site in reading.loop.sites if not site.observed)


def _require_counted_once(found: Found) -> None:
    for site in found.step.body.observed:
        if 0 < np.prod(found.reading.graph.shape(site.value)) < site.size and site.family.__name__ != "Factor":
            raise ValueError(
                f"The site {site.name!r} at {site.line} would score many copies of its data, since its distribution, "
                f"plate or mask has the shape {site.shape}. Index its parameters by the state."
            )


def _require_unmasked(found: Found) -> None:
    def valid() -> Any:
        parts, values, *_ = extract(found, Run(found.reading.graph))
        law: Any = found.law(parts, Layout(len(values[0])))
        return law.unmasked(law.rows(values))

    if found.step.masks and issubclass(found.kind, Systems) and np.isnan(jax.jit(valid)()).any():
        raise ValueError(MASKED_STATE)


def _looked_at(found: Found, y: np.ndarray, starts: np.ndarray | None) -> tuple[bool, bool]:
    """Whether the sites observe the data's own last rows, and whether a gap in them leaves some value unscored."""
    reading, step = found.reading, found.step
    given = len(y) - reading.loop.length - step.leads

    def look() -> tuple[Any, Any]:
        parts, values, *_ = extract(found, Run(reading.graph))
        law = found.law(parts, Layout(len(values[0])))
        law = law.laid_out(law.length, None if starts is None or given < 0 else starts[given:])
        gaps = law.broken(value_of(law, values)).any() if law.feeds_back else False
        return law.side_by_side(values, 1), gaps

    plain = (
        reading.graph.makers[step.body.observed[0].value].inputs[0] in reading.loop.inputs
        and len(step.body.observed) == 1
    )
    source = dict(zip(reading.loop.inputs, reading.loop.series, strict=True)).get(step.body.observed[0].seen or -1)
    if (
        plain
        and source in reading.recording.data[:1]
        and not reading.loop.reverse
        and not (step.fed_back and np.isnan(y).any())
    ):
        return True, False
    table, gaps = jax.device_get(jax.jit(look)())
    if given < 0 or table.size != y[given:].size or reading.loop.reverse:
        return False, bool(gaps)
    return bool(((table.ravel() == y[given:].ravel()) | np.isnan(table.ravel() + y[given:].ravel())).all()), bool(gaps)


def _ignores_order(
    model: Callable[..., Any], y: np.ndarray, inputs: Mapping[str, Any], found: Found, integer: bool
) -> bool:
    """`by_rows` for a story that cannot be traced: whether shuffling the data only shuffles the step's inputs."""
    order = np.random.default_rng(0).permutation(len(y))
    if integer or found.reading.loop.length != len(y) or len(found.reading.recording.loops) > 1:
        return False

    def arrays(found: Found) -> Any:
        run = Run(found.reading.graph)
        for k, var in enumerate(var for own in found.reading.recording.handed.values() for var in own):
            run[var] = 1 / (k + 2.3)
        parts, values, *_ = extract(found, run)
        written = [found.reading.graph.literals[var] for var in sorted(found.reading.graph.literals)]
        return [parts.constants, parts.opening, written], [parts.inputs, parts.masks, values]

    recording = record(model, (y[order],), {name: x[order] for name, x in inputs.items()}, steps=len(y))
    reading = stories_in(recording)[0]
    opening = [site for site in recording.sites if site.name in found.structure.opening]
    step, masks = reading.step(opening, plated=False)
    both = jax.jit(lambda: (arrays(found), arrays(found._replace(reading=reading, step=step, masks=masks))))()
    (fixed, rows), shuffled = jax.device_get(both)
    ours, theirs = jax.tree.leaves((fixed, jax.tree.map(lambda x: x[order], rows))), jax.tree.leaves(shuffled)
    return len(ours) == len(theirs) and all(
        np.shape(a) == np.shape(b) and np.allclose(a, b, rtol=1e-9, atol=0, equal_nan=True)
        for a, b in zip(ours, theirs, strict=True)
    )


def _has_fixed_start(found: Found) -> bool:
    """Whether each hidden part of the carry is a state or an earlier one, and starts as a constant among them."""
    step, graph = found.step, found.reading.graph
    if found.structure.algorithm != FORWARD or step.written or step.opening.sites or step.plate:
        return False
    choices = {site.value: site.choices for site in found.plan.moves.sites}
    hidden = [k for k, entries in enumerate(step.hidden) if entries.any()]
    given = {var for own in found.reading.recording.handed.values() for var in own}
    firsts: dict[int, Any] = {}
    for k in hidden:
        source, first = step.body.carry[k], step.opening.carry[k]
        for _ in hidden:
            source = step.body.carry[step.before.index(source)] if source in step.before else source
        if source not in choices or not graph.ancestors([first]).isdisjoint({*given, *found.reading.recording.data}):
            return False
        value = np.asarray(Run(graph)[first])
        if not np.isin(value, choices[source] or ()).all() or not np.array_equal(
            firsts.setdefault(source, value), value
        ):
            return False
    return bool(hidden)


def survey(
    model: Callable[..., Any], y: np.ndarray, inputs: Mapping[str, Any], starts: np.ndarray | None
) -> tuple[Survey, dict[str, np.ndarray]] | None:
    """How the model's scans are fitted, and the statistics of the data that they use; None if it has no story."""
    recorded = _recorded(model, y, inputs)
    if recorded is None or not (readings := stories_in(recorded[0])):
        return None
    (recording, traced, integer), plated = recorded, starts is None
    wanted = [
        var
        for loop in recording.loops
        for var in (*loop.first, *loop.series, *loop.after, *loop.outputs, *loop.derived)
    ]
    wanted += [
        var
        for own in (recording.sites, *(loop.sites for loop in recording.loops))
        for site in own
        for var in site.reads
    ]
    measured = statistics.measured(recording, wanted) if traced else {}
    frozen, scans = statistics.frozen(recording, measured), []
    for reading in readings:
        telling, found = _first_choice(reading, plated=plated, alone=len(readings) == 1)
        if found is not None:
            _require_counted_once(found)
            if starts is None:
                _require_unmasked(found)
            aligned, gaps = _looked_at(found, y, starts)
            if integer and not aligned and np.isnan(y).any():
                raise ValueError(
                    "The story indexes with its data, which has gaps, and observes something other than the data "
                    "itself. Write it for floats, as in value.astype(int)."
                )
            if integer and found.step.fed_back and np.isnan(y).any():
                gaps = bool(
                    (
                        np.isnan(y[:-1])
                        & ~np.isnan(y[1:])
                        & (True if starts is None else ~starts[1:].reshape(-1, *[1] * (y.ndim - 1)))
                    ).any()
                )
            if gaps and found.step.fed_back:
                site = found.step.fed_back[0]
                reason = NotExact(site.line, f"{site.name!r} has gaps, and later steps read its values").reason
                telling = replace(telling, route="particles", reason=telling.reason or reason, differentiable=False)
                found = found_by("particles", reading, plated=False)
            elif found.step.fed_back and telling.route == "particles" and np.isnan(y).any():
                telling = replace(telling, differentiable=False)
            by_rows = statistics.by_rows(found, frozen) if traced else _ignores_order(model, y, inputs, found, integer)
            carried = reading.needed([var for var in reading.loop.derived if var not in reading.latent]) & {
                b for _, b, _ in reading.carry
            }
            opens_alike = (
                not statistics.reads_data(recording, found.step.opening.inputs, frozen) and not found.step.leads
            )
            telling = replace(
                telling,
                structure=because(found, telling.reason).structure,
                aligned=aligned,
                by_rows=by_rows,
                end_to_end=by_rows and opens_alike and not carried and reading.loop.length == len(y),
                fixed_start=starts is None and _has_fixed_start(found),
            )
        if starts is not None and not traced and not (telling.end_to_end and telling.route != "particles"):
            raise ValueError(
                "The data is several sequences, and the story uses NumPy or Python on it, so it cannot be run on each "
                "apart. Use jax.numpy."
            )
        scans.append(telling)
    return Survey(tuple(scans), traced, integer, plated, frozenset(unsupplied(recording))), measured
