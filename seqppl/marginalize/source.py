"""The line of the user's program that a site or an operation comes from."""

import linecache
import os
import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import numpyro

_LIBRARIES = (
    *(os.path.dirname(path) + os.sep for path in (jax.__file__, numpyro.__file__, os.path.dirname(__file__))),
    os.path.join(os.path.dirname(os.__file__), "contextlib.py"),
    "<frozen",
)


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f"line {self.number} of {os.path.basename(self.file)}" + (f" (`{text}`)" if text else "")


def _innermost(places: Iterable[tuple[str, int]]) -> Line:
    return next((Line(*place) for place in places if not place[0].startswith(_LIBRARIES)), Line("the model", 0))


def calling_line() -> Line:
    def places(frame: Any) -> Iterable[tuple[str, int]]:
        while frame is not None:
            yield frame.f_code.co_filename, frame.f_lineno
            frame = frame.f_back

    return _innermost(places(sys._getframe()))


def line_in(traceback: Any) -> Line:
    """From the traceback that JAX keeps with each operation."""
    return _innermost((frame.file_name, frame.line_num) for frame in (traceback.frames if traceback else ()))


class NotExact(ValueError):
    """A story's path cannot be summed or integrated out. The message names the line that prevents it."""

    def __init__(self, line: Line, cause: str) -> None:
        super().__init__(line, cause)

    @property
    def reason(self) -> str:
        return "at {}, {}".format(*self.args)

    def __str__(self) -> str:
        return f"The path cannot be summed or integrated out exactly: {self.reason}."


class TooManyStates(NotExact):
    """The sum is exact in principle, but too large to do."""
