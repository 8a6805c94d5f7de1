"""MkDocs hooks, so that one Markdown source reads well both in the repository and as a site with no network."""

import html
import re
from pathlib import Path
from typing import Any

from latex2mathml.converter import convert
from mkdocs.exceptions import PluginError

_LINK_OUT_OF_DOCS = re.compile(r"\[([^\]]+)\]\(\.\./([^)]+)\)")
_EQUATION = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_page_markdown(markdown: str, page: Any, config: Any, **_: Any) -> str:
    """The site holds only docs/, so a link to another file of the repository becomes that file's path."""

    def as_path(link: re.Match[str]) -> str:
        text, path = link.groups()
        if not (Path(config.docs_dir).parent / path.partition("#")[0]).exists():
            raise PluginError(f"{page.file.src_uri} links to {path}, which does not exist.")
        return f"`{path}`" if text.strip("`/") in path else f"{text} (`{path}`)"

    return _LINK_OUT_OF_DOCS.sub(as_path, markdown)


def on_page_content(content: str, page: Any, **_: Any) -> str:
    """Equations become MathML, which browsers draw without a script."""

    def as_mathml(equation: re.Match[str]) -> str:
        tag, latex = equation.groups()
        mathml = convert(html.unescape(latex), display="block" if tag == "div" else "inline")
        if unknown := re.search(r"\\[a-zA-Z]+", mathml):
            raise PluginError(f"{page.file.src_uri} uses {unknown[0]}, which has no MathML form.")
        return f'<{tag} class="arithmatex">{mathml}</{tag}>'

    return _EQUATION.sub(as_mathml, content)
