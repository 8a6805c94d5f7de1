"""The graphical model that equations imply."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from seqppl.zoo.description.operations import unique

if TYPE_CHECKING:
    from seqppl.zoo.description.layout import Line

# No plot shows a longer one.
_MAX_LAG = 12
# An equation with one of these on its right has noise in it.
_NOISE = re.compile(r"(?<!\w)(N|Normal|StudentT|noise)\b(?!\[)")


class Variable(NamedTuple):
    """What has a value at each step. "computed" is a function of its parents, and an "input" is given."""

    name: str
    kind: Literal["hidden", "observed", "computed", "input"]
    parameters: tuple[str, ...]


class Edge(NamedTuple):
    """From `parent` at t - `lag` to `child` at t."""

    parent: str
    child: str
    lag: int
    directed: bool = True


class Graph(NamedTuple):
    variables: list[Variable]
    edges: list[Edge]


def _pattern(names: Collection[str]) -> str:
    """A name, which in a model of your own may be any text."""
    odd = sorted((name for name in names if not name.isidentifier()), key=len, reverse=True)
    choices = "|".join([*map(re.escape, odd), r"[^\W\d]\w*"])
    return rf"(?<!\w)({choices})"


def _lags(index: str, order: int | None) -> tuple[int, ...]:
    """Those of "t", "t-2", ":t", or of a sum over "t-1-i" or "t-12-12j" with `order` terms, or else with two."""
    if index == ":t":
        return tuple(range(1, _MAX_LAG + 1))
    if fixed := re.fullmatch(r"t(?:-(\d+))?", index):
        return (int(fixed[1] or 0),)
    summed = re.fullmatch(r"t-(\d+)-(\d*)[a-z]", index)
    first, stride = (int(summed[1]), int(summed[2] or 1)) if summed else (1, 1)
    return tuple(first + stride * k for k in range(min(2 if order is None else order, _MAX_LAG)))


def _references(text: str, name: str, order: int | None) -> Iterator[tuple[str, int]]:
    if stated := re.search(r"for [a-z] < (\d+)", text):
        order = int(stated[1])
    for variable, index in re.findall(rf"{name}\[(:t|t(?!\w)[^\],\[]*)", text):
        yield from ((variable, lag) for lag in _lags(index.replace(" ", ""), order))


def graph_of(
    lines: Sequence["Line"], observed: Collection[str], parameters: Collection[str], order: int | None = None
) -> Graph:
    """A line defines the first `name[t]` on its left. One that defines a plain name counts where that is used."""
    stepped = [line.left.removesuffix("[t]") for line in lines if re.fullmatch(r"[^\[]+\[t\]", line.left)]
    name = _pattern([*parameters, *(own for own in stepped if not re.search(r" [-+*] ", own))])
    plain = {line.left: line.right for line in lines if re.fullmatch(name, line.left) and line.left not in parameters}
    kinds: dict[str, str] = {}
    uses: dict[str, tuple[str, ...]] = {}
    edges: list[Edge] = []
    for line in lines:
        text = f"{line.left} {line.right}"
        text += "".join(f" {plain[word]}" for word in unique(re.findall(name, text)) if word in plain)
        if line.relation == "∝":
            # Each term of a score ties together the variables in it.
            for term in text.split(" + "):
                tied = sorted(
                    dict.fromkeys(_references(term, name, order)), key=lambda own: (own[1], own[0] not in observed)
                )
                edges += [Edge(other, tied[0][0], lag, False) for other, lag in tied[1:]]
            child = next(iter(observed))
        elif defined := re.search(rf"{name}\[(t|-?\d+)\]", line.left):
            child = defined[1]
            if defined[2] == "t":
                edges += [Edge(parent, child, lag) for parent, lag in _references(text, name, order)]
                # A parameter with a formula of its own is a parent.
                edges += [
                    Edge(word, child, 0) for word in re.findall(name, text) if word in stepped and word in parameters
                ]
        else:
            continue
        if line.relation != "=" or _NOISE.search(line.right):
            kinds[child] = "hidden"
        kinds.setdefault(child, "computed")
        words = [
            word for word in re.findall(name, text) if word in parameters and (word == child or word not in stepped)
        ]
        uses[child] = unique([*uses.get(child, ()), *words])
    edges = [edge for edge in dict.fromkeys(edges) if edge.lag or edge.parent != edge.child]
    kinds |= {name: "observed" for name in kinds if name in observed}
    kinds = {edge.parent: "input" for edge in edges if edge.parent not in kinds} | kinds
    return Graph([Variable(name, kind, uses.get(name, ())) for name, kind in kinds.items()], edges)  # type: ignore[arg-type]
