"""The equations of a `scan`, from what its step computes."""

import ast
import inspect
import textwrap
from contextlib import suppress
from typing import Any

from seqppl.runtime.placement import on_host
from seqppl.zoo.description.expressions import ATOM, Text, at_lag
from seqppl.zoo.description.layout import Line
from seqppl.zoo.description.reading import Loop, Reading, leaf_name


def _unpacked(step: Any, argument: str) -> list[str]:
    """The names in `level, slope = carry`, if the step has such a line and its source can be read."""
    with suppress(OSError, TypeError, SyntaxError):
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(step)))):
            match node:
                case ast.Assign([ast.Tuple(targets)], ast.Name(source)) if source == argument:
                    return [ast.unparse(target) for target in targets]
    return []


def _carry_names(loop: Loop) -> list[str]:
    """What the step itself calls each leaf of its carry."""
    argument = next(iter(inspect.signature(loop.step).parameters), "carry")
    names = _unpacked(loop.step, argument)
    if len(names) == len(loop.paths) and all(map(str.isidentifier, names)):
        return names
    return [leaf_name(path, argument) for path in loop.paths]


def _name_inputs(reading: Reading, loop: Loop) -> dict[str, tuple[str, int]]:
    """The variable and the lag of each symbol of the step that is a site, or a column of the data."""
    writer, operations = reading.writer, reading.operations
    inputs = {f"{loop.label} input {k}": operations[number].bare for k, number in enumerate(loop.inputs)}
    places = {site.name: (site.name, 0) for site in loop.sites}
    # The data goes by the name of the site that observes it.
    for site in loop.sites:
        if site.kind == "observed" and site.value is not None:
            value = operations[site.value].bare
            if value.kind == "symbol" and value.name in inputs:
                places[value.name] = (site.name, 0)
            if (found := writer.in_data(inputs.get(value.name, value))) and found[0] not in places:
                writer.series = {site.name if name == found[0] else name: own for name, own in writer.series.items()}
    for k, (symbol, whole) in enumerate(inputs.items()):
        if symbol in places:
            continue
        if found := writer.in_data(whole):
            places[symbol] = found
        elif "[t" in (text := writer(whole)).text:
            writer.symbols[symbol] = text
        elif whole.symbols:
            writer.symbols[symbol] = Text(f"{text.within(ATOM)}[t]")
        elif whole.value.ndim == 1 and (whole.value == range(len(whole.value))).all():
            writer.symbols[symbol] = Text("t")
        else:
            places[symbol] = (f"input{k}", 0)
    return places


def _name_carry(reading: Reading, loop: Loop, places: dict[str, tuple[str, int]]) -> dict[int, str]:
    """Add the leaves of the carry to `places`, and return the names of those that the step computes."""
    following = [reading.operations[number].bare for number in loop.following]
    symbols, names, computed = [f"{loop.label} carry {k}" for k in range(len(following))], _carry_names(loop), {}
    taken = {name for name, _ in places.values()} | {site.name for site in reading.sites}

    def variable(k: int) -> None:
        computed[k] = names[k] + "_" * (names[k] in taken)
        places[symbols[k]] = (computed[k], 1)

    for k, value in enumerate(following):
        if value.kind != "symbol":
            variable(k)
            reading.writer.named[value] = at_lag(computed[k], 0)
    # A leaf that is handed on, as a lag is, is one step older than its source.
    for _ in following:
        for symbol, value in zip(symbols, following, strict=True):
            if symbol not in places and value.name in places:
                name, lag = places[value.name]
                places[symbol] = (name, lag + 1)
    for k, (symbol, value) in enumerate(zip(symbols, following, strict=True)):
        if symbol == value.name:
            reading.writer.symbols[symbol] = reading.writer(reading.operations[loop.first[k]])
        elif symbol not in places:
            variable(k)
    return computed


def loop_lines(reading: Reading, loop: Loop) -> list[Line]:
    writer, operations = reading.writer, reading.operations
    with on_host():
        places = _name_inputs(reading, loop)
        computed = _name_carry(reading, loop, places)
        writer.symbols |= {symbol: Text(at_lag(*place)) for symbol, place in places.items()}
        starts = [
            Line(f"{place[0]}[{-place[1]}]", "=", writer(operations[number]).text, "before the first step")
            for k, number in enumerate(loop.first)
            if (place := places.get(f"{loop.label} carry {k}"))
        ]
        updates = [
            Line(at_lag(name, 0), "=", writer(operations[loop.following[k]], defining=True).text)
            for k, name in computed.items()
        ]
    sites = [
        Line(at_lag(site.name, 0), "=" if site.kind == "deterministic" else "~", reading.text(site.right))
        for site in loop.sites
    ]
    # What a site uses comes before it.
    early = [line for line in updates if any(line.left in site.right for site in sites)]
    return starts + early + sites + [line for line in updates if line not in early]
