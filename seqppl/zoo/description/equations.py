"""Equations as docstrings give them."""

import inspect
import re
from collections.abc import Collection, Iterable

from seqppl.zoo.description.layout import Line

_SECTION = re.compile(r"^(Args|Attributes|Examples?):$", re.MULTILINE)
_RELATION = re.compile(r" ([~=∝]) ")


def _indented(text: str) -> list[str]:
    lines: list[str] = []
    for line in text.splitlines():
        if line.startswith(" " * 5) and lines:
            lines[-1] += " " + line.strip()
        elif line.startswith(" " * 4):
            lines.append(line.strip())
    return lines


def _in_summary(text: str) -> list[str]:
    """Equations that make up a docstring's first sentence, less any words after the last."""
    sentence = re.split(r"\.(?:\s|$)|, (?:with|for|on) ", " ".join(text.split("\n\n")[0].split()))[0]
    return [part.strip() for part in sentence.split(";")] if "[t]" in sentence and _RELATION.search(sentence) else []


def _spelt_out(lines: list[str], text: str) -> list[str]:
    """An argument may stand under a letter, as in "transition: A, (D, D)."."""
    letters = {letter: name for name, letter in re.findall(r"^    (\w+): (\w), \(", text, re.MULTILINE)}
    return [re.sub(r"\w+", lambda word: letters.get(word[0], word[0]), line) for line in lines]


def documented(family: type) -> list[str]:
    """The equations in the docstring of a class, or of the nearest of its bases that has any."""
    for base in family.__mro__:
        if base.__module__.startswith(("numpyro", "builtins")):
            continue
        text = inspect.cleandoc(vars(base).get("__doc__") or "")
        opening = _SECTION.split(text)[0]
        if lines := [line for line in _indented(opening) if _RELATION.search(line)] or _in_summary(opening):
            return _spelt_out(lines, text)
    return []


def as_lines(equations: Iterable[str]) -> list[Line]:
    parts = (_RELATION.split(equation, maxsplit=1) for equation in equations)
    return [Line(*own) if len(own) == 3 else Line("", "", own[0]) for own in parts]


def apart_from(lines: list[Line], taken: Collection[str]) -> list[Line]:
    """The lines, with another name for a state that has the name of a covariate, as x often has."""
    for name in set(taken) - {"y"}:
        if any(line.left.startswith(f"{name}[") for line in lines):
            word, other = re.compile(rf"(?<!\w){re.escape(name)}(?=\[)"), "state" if name in ("x", "z") else f"{name}_"
            lines = [
                line._replace(left=word.sub(other, line.left), right=word.sub(other, line.right)) for line in lines
            ]
    return lines


def mentions(lines: Iterable[Line], name: str) -> bool:
    word = re.compile(rf"(?<!\w){re.escape(name)}(?!\w)")
    return any(word.search(f"{line.left} {line.right}") for line in lines)
