"""A description, as text and as a notebook shows it."""

import html
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from seqppl.zoo.description.graph import Graph

_MAX_LEFT, _MAX_RIGHT = 28, 52
_STEP = re.compile(r"\[(:t|t(?:\s?[-+]\s?\w+)*)\]")


class Line(NamedTuple):
    left: str
    relation: str
    right: str
    note: str = ""


def _escaped(text: str) -> str:
    return html.escape(text).replace("$", "<span>$</span>")


def _code(text: str) -> str:
    """Time is a subscript. Names come from users, and MathJax leaves code alone."""
    subscripted = _STEP.sub(lambda step: f"<sub>{step[1].replace(':t', '&lt;t')}</sub>", _escaped(text))
    return f'<code style="background:none">{subscripted}</code>'


@dataclass(frozen=True, repr=False)
class Description:
    """A model's equations, and its priors as they were scaled to the data. Print it, or show it in a notebook.

    Time counts from 0. `N` and `Normal` take a standard deviation, or for a vector a covariance.

    Attributes:
        title: the model.
        sections: by heading, lines with a `left` side, a `relation`, a `right` side and a `note`.
        notes: what else a reader should know.
        graph: the `variables` of a step, and the `edges` between them.

    Example:
        >>> import seqppl
        >>> description = seqppl.zoo.AR(1).describe(seqppl.datasets.load("gnp"))
        >>> {line.left: line.right for line in description.sections["Priors"]}["mean"]
        'Normal(0.7446, 2.667)'
    """

    title: str
    sections: dict[str, list[Line]]
    notes: list[str]
    graph: Graph

    def plot(self, steps: int = 4, ax: Any = None) -> Any:
        """The graphical model over a few steps. It returns the matplotlib axes."""
        from seqppl.plots import graph  # Plots stand above the zoo, and matplotlib is slow to import.

        return graph(self, steps, ax)

    def __contains__(self, text: str) -> bool:
        """Whether the text is in the description, however it is spaced there."""
        return " ".join(text.split()) in " ".join(repr(self).split())

    def __repr__(self) -> str:
        blocks = [self.title]
        for heading, lines in self.sections.items():
            left = max((len(line.left) for line in lines if len(line.left) <= _MAX_LEFT), default=0)
            right = max((len(line.right) for line in lines if len(line.right) <= _MAX_RIGHT), default=0)
            rows = (f"  {line.left:<{left}} {line.relation} {line.right:<{right}}   {line.note}" for line in lines)
            blocks.append("\n".join([heading, *map(str.rstrip, rows)]))
        return "\n\n".join([*blocks, *["\n".join(self.notes)] * bool(self.notes)])

    def _repr_html_(self) -> str:
        def cell(content: str, style: str = "text-align:left") -> str:
            return f'<td style="{style}">{content}</td>'

        rows = []
        for heading, lines in self.sections.items():
            rows.append(f'<tr><th colspan="4" style="text-align:left">{heading}</th></tr>')
            rows += [
                f"<tr>{cell(_code(line.left), 'text-align:right')}{cell(_code(line.relation))}{cell(_code(line.right))}"
                f"{cell(_escaped(line.note), 'text-align:left;opacity:0.7')}</tr>"
                for line in lines
            ]
        notes = "".join(f"<p>{_escaped(note)}</p>" for note in self.notes)
        body = f"<p><b>{_escaped(self.title)}</b></p><table>{''.join(rows)}</table>{notes}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'
