"""A Griffe extension for the API page."""

import re
from typing import Any

import griffe


class ExamplesAsCode(griffe.Extension):
    """Griffe shows doctests as code only under "Examples:". Under "Example:" it would read them as Markdown."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring is not None:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)
