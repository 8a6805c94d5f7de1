"""One trace of a whole model, in which each `scan` shows a single step.

The value of every site is a variable of the graph, and so are each step's carry and inputs. Nothing is sampled, and no
handler outside the model hears of it.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers, primitives
from numpyro.contrib.control_flow.scan import scan_wrapper
from numpyro.ops.pytree import PytreeTrace
from numpyro.primitives import Messenger

from seqppl.distributions import SequenceDistribution
from seqppl.marginalize.graph import Graph, Var, mark, traced
from seqppl.marginalize.sites import STATIC, Site, site_of
from seqppl.marginalize.source import Line, NotExact, calling_line

Message = dict[str, Any]
# What `condition` and `substitute` have asked for: a dict of values, or a function of the site.
Given = Sequence[tuple[str, Any]]

# So many sites from one line are a loop over time, whatever the length of the data.
_MAX_REPEATS = 200
_SCAN_FORM = """

    from numpyro.contrib.control_flow import scan

    def step(state, value):
        state = numpyro.sample("state", ...)
        numpyro.sample("y", ..., obs=value)
        return state, None

    scan(step, first_state, y)"""


class PythonLoop(ValueError):
    def __init__(self, line: Line) -> None:
        super().__init__(
            f"The model makes a new site for each step, in a Python loop at {line}. Write the step once and give it "
            f"to scan, so that it is compiled once and its path can be summed or integrated out:{_SCAN_FORM}"
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Loop:
    """One `scan`. While it is traced the fields hold arrays, and afterwards their variables."""

    first: list[Var]  # the carry as it was passed
    before: list[Var]  # the carry as the step receives it
    after: list[Var]
    series: list[Var]  # the inputs, with time first
    inputs: list[Var]  # one row of each
    sites: list[Site]
    derived: list[Var]  # the deterministic sites
    outputs: list[Var]
    results: list[Var]  # the last carry and the stacked outputs, as the rest of the model sees them
    derived_names: tuple[str, ...] = field(metadata=STATIC)
    carry_names: tuple[str, ...] = field(metadata=STATIC)
    structure: Any = field(metadata=STATIC)  # of the results
    length: int = field(metadata=STATIC)
    reverse: bool = field(metadata=STATIC)
    line: Line = field(metadata=STATIC)
    number: int = field(metadata=STATIC)  # among the model's scans and conds
    place: int = field(metadata=STATIC)  # how many sites precede it
    unreadable: NotExact | None = field(metadata=STATIC)
    partly_given: bool = field(metadata=STATIC)  # whether `condition` covers the first steps only
    closing: tuple[str, ...] = field(default=(), metadata=STATIC)  # the sites that are written after the loop


class Recording(NamedTuple):
    graph: Graph
    sites: list[Site]  # the sample sites outside every step
    loops: list[Loop]
    # What the model is handed when it runs, by a site's name, a loop's number, or minus that of a random key.
    handed: dict[str | int, list[Var]]
    derived: dict[str, Var]
    data: list[Var]  # the arrays that were said to be data, where they are traced


def is_scan(msg: Message) -> bool:
    return msg["type"] == "control_flow" and msg["fn"] is scan_wrapper


def _placeholder(msg: Message) -> Any:
    law = msg["fn"]
    return jnp.zeros(law.shape(msg["kwargs"].get("sample_shape", ())), int if law.support.is_discrete else float)


class _Sealed(Messenger):
    """Answers every message itself."""

    def process_message(self, msg: Message) -> None:
        msg["stop"] = True
        if msg["type"] == "plate" and msg["value"] is None:
            msg["value"] = jnp.arange(msg["args"][1])
        elif msg["type"] in ("prng_key", "control_flow") and msg["kwargs"]["rng_key"] is None:
            msg["kwargs"]["rng_key"] = jax.random.key(0)


@dataclass
class _Step(_Sealed):
    given: Given
    length: int
    reverse: bool
    # The masks and scales that enclose the scan. NumPyro applies them to the stacked sites.
    around: list[tuple[str, Any]]
    series: list[Any] = field(default_factory=list)
    inputs: list[Any] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    derived: dict[str, Any] = field(default_factory=dict)
    unreadable: NotExact | None = None
    partly_given: bool = False

    def row_of(self, series: Any) -> Any:
        self.series.append(jnp.asarray(series))
        self.inputs.append(mark(self.series[-1][0]))
        return self.inputs[-1]

    def _supplied(self, msg: Message) -> Any:
        value = msg["value"]
        for _, source in self.given:
            found = source(msg) if callable(source) else source.get(msg["name"])
            if found is None or jnp.ndim(found) == len(msg["fn"].shape()):
                value = value if found is None else found
            elif (count := len(found)) == self.length:
                value = self.row_of(found[::-1] if self.reverse else found)
            elif count < self.length:
                value, self.partly_given = found[0], True
            else:
                raise ValueError(
                    f"The site {msg['name']!r} is given {count} values, for a scan of {self.length} steps."
                )
        return value

    def _enclosed(self, msg: Message) -> Message:
        law, scale = msg["fn"], msg["scale"]
        for kind, value in self.around:
            if jnp.ndim(value) > len(law.batch_shape):
                value = self.row_of(jnp.broadcast_to(value, (self.length, *jnp.shape(value)[1:])))
            law, scale = (law.mask(value), scale) if kind == "mask" else (law, value * (1 if scale is None else scale))
        return msg | {"fn": law, "scale": scale}

    def _completes_obs_mask(self, msg: Message) -> bool:
        """`obs_mask=` splits a site in two. They are joined again, as one site with gaps."""
        name, last = msg["name"].removesuffix("_unobserved"), self.sites[-1] if self.sites else None
        if last is None or last.name != f"{name}_observed" or last.mask is None or name == msg["name"]:
            return False
        mask = jnp.expand_dims(last.mask, tuple(range(-last.event_dim, 0)))
        self.sites[-1] = replace(last, name=name, mask=None, seen=jnp.where(mask, last.seen, jnp.nan))
        msg["value"] = last.value
        return True

    def process_message(self, msg: Message) -> None:
        super().process_message(msg)
        if is_scan(msg) or msg.get("_control_flow_done"):
            self.unreadable = NotExact(calling_line(), "the step holds another scan or cond of NumPyro's")
        elif msg["type"] == "deterministic" and all(site.name != msg["name"] for site in self.sites):
            self.derived[msg["name"]] = jnp.asarray(msg["value"])
        elif msg["type"] in ("param", "mutable") or (
            msg["type"] == "plate" and msg["args"][1] not in (None, msg["args"][0])
        ):
            cause = "the step draws a subsample" if msg["type"] == "plate" else "the step declares a parameter"
            self.unreadable = NotExact(calling_line(), f"{cause}, which belongs before the scan")
        elif msg["type"] == "sample" and not self._completes_obs_mask(msg):
            seen = self._supplied(msg)
            value = _placeholder(msg) if seen is None else jnp.asarray(seen)
            msg["value"] = mark(value)
            self.sites.append(site_of(self._enclosed(msg), None if seen is None else value))


def _carry_name(path: tuple[Any, ...]) -> str:
    named = getattr(path[-1], "key", getattr(path[-1], "name", None)) if path else None
    return named if isinstance(named, str) else "carry" + jax.tree_util.keystr(path)


class _Recorder(_Sealed):
    def __init__(self, given: Given, steps: int | None) -> None:
        super().__init__()
        self.given, self.steps = given, steps
        self.sites: list[Site] = []
        self.loops: list[Loop] = []
        self.derived: dict[str, Any] = {}
        self.handed: list[tuple[str | int, list[Any]]] = []
        self.repeats: Counter[tuple[Line, str, bool]] = Counter()
        self.flows = self.keys = 0

    def _count(self, site: Site, law: Any) -> None:
        if not isinstance(law, SequenceDistribution):
            key = site.line, re.sub(r"\d+", "", site.name), site.observed
            self.repeats[key] += 1
            if self.repeats[key] >= min(
                max((self.steps or _MAX_REPEATS) - 2, 3 if site.observed else 10), _MAX_REPEATS
            ):
                raise PythonLoop(site.line)

    def _hand(self, key: str | int, value: Any) -> Any:
        value = jax.tree.map(mark, value)
        self.handed.append((key, jax.tree.leaves(value)))
        return value

    def process_message(self, msg: Message) -> None:
        super().process_message(msg)
        if is_scan(msg):
            msg["value"] = self._read(msg)
        elif msg["type"] == "sample":
            conditions = (source.get(msg["name"]) for kind, source in self.given if kind == "condition")
            seen = next((jnp.asarray(value) for value in (*conditions, msg["value"]) if value is not None), None)
            value = _placeholder(msg) if seen is None else seen
            msg["value"] = self._hand(msg["name"], value) if seen is None else value
            self.sites.append(site_of(msg, seen))
            self._count(self.sites[-1], msg["fn"])

    def postprocess_message(self, msg: Message) -> None:
        if "_probe" in msg:
            return
        if msg["type"] in ("param", "mutable") or (msg["type"] == "plate" and msg["args"][1] is not None):
            msg["value"] = self._hand(msg["name"], msg["value"])
        elif msg["type"] == "prng_key":
            self.keys += 1
            msg["value"] = self._hand(-self.keys, msg["value"])
        elif msg["type"] == "deterministic":
            self.derived[msg["name"]] = jnp.asarray(msg["value"])
        elif msg["type"] == "control_flow":
            if not is_scan(msg):
                msg["value"] = self._hand(self.flows, msg["value"][0]), msg["value"][1]
            self.flows += 1

    def _enclosing(self) -> list[tuple[str, Any]]:
        stack = list(primitives._PYRO_STACK)
        inner = stack[next(k for k, handler in enumerate(stack) if handler is self) + 1 :]
        kinds = {"mask": handlers.mask, "scale": handlers.scale}
        return [(name, getattr(one, name)) for one in inner for name, kind in kinds.items() if isinstance(one, kind)]

    def _read(self, msg: Message) -> Any:
        function, first, series, length, reverse = msg["args"]
        lengths = {*(len(leaf) for leaf in jax.tree.leaves(series)), *([] if length is None else [int(length)])}
        if len(lengths) != 1 or 0 in lengths:
            raise ValueError(f"The scan at {calling_line()} needs one length, of at least 1; got {sorted(lengths)}.")
        (length,), given = lengths, [entry for entry in msg["kwargs"]["substitute_stack"] if entry[0] != "replay"]
        first = jax.tree.map(jnp.asarray, first)
        # A first carry of 0 may stand for a float, or for one state in each sequence of a plate.
        for _ in range(len(jax.tree.leaves(first)) + 1):
            step = _Step([*given, *self.given], length, reverse, self._enclosing())
            before, inputs = jax.tree.map(mark, first), jax.tree.map(step.row_of, series)
            with step:
                after, outputs = jax.tree.map(jnp.asarray, function(before, inputs))
            if len({jax.tree.structure(after), jax.tree.structure(first)}) > 1:
                raise TypeError(f"The step of the scan at {calling_line()} must return a carry like the one it takes.")
            wider = jax.tree.map(lambda old, new: _widened(old, jnp.result_type(old, new), new.shape), first, after)
            if all(old is new for old, new in zip(jax.tree.leaves(first), jax.tree.leaves(wider), strict=True)):
                break
            first = wider
        after = jax.tree.map(lambda old, new: _widened(new, old.dtype, old.shape), first, after)
        stacked = jax.tree.map(lambda row: jnp.broadcast_to(row, (length, *row.shape)), outputs)
        results = self._hand(self.flows, (after, stacked))
        self.loops.append(
            Loop(
                jax.tree.leaves(first),
                jax.tree.leaves(before),
                jax.tree.leaves(after),
                step.series,
                step.inputs,
                step.sites,
                list(step.derived.values()),
                jax.tree.leaves(outputs),
                jax.tree.leaves(results),
                derived_names=tuple(step.derived),
                carry_names=tuple(_carry_name(path) for path, _ in jax.tree.leaves_with_path(first)),
                structure=jax.tree.structure(results),
                length=length,
                reverse=reverse,
                line=calling_line(),
                number=self.flows,
                place=len(self.sites),
                unreadable=step.unreadable,
                partly_given=step.partly_given,
            )
        )
        return (length, None, results[0]), (PytreeTrace({}), results[1])


def _widened(value: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    shape = np.broadcast_shapes(value.shape, shape)
    return value if (value.dtype, value.shape) == (dtype, shape) else jnp.broadcast_to(value.astype(dtype), shape)


def record(
    model: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    given: Given = (),
    *,
    steps: int | None = None,
    trace_data: bool = False,
) -> Recording:
    """`steps` is the length of the data, if it is known. With `trace_data`, every argument is an array of data."""
    recorder = _Recorder(given, steps)

    def run() -> Any:
        data = jax.tree.map(mark, (args, kwargs)) if trace_data else (args, kwargs)
        with recorder:
            model(*data[0], **data[1])
        handed = [values for _, values in recorder.handed]
        return recorder.sites, recorder.loops, handed, recorder.derived, jax.tree.leaves(data) if trace_data else []

    graph, _, (sites, loops, handed, derived, data) = traced(run)
    if steps is None and not loops and (repeated := [key for key, count in recorder.repeats.items() if count >= 3]):
        raise PythonLoop(repeated[0][0])
    keys = [key for key, _ in recorder.handed]
    return Recording(graph, sites, loops, dict(zip(keys, handed, strict=True)), derived, data)
