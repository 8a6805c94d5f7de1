"""Every example in a docstring runs and prints what it shows, and every public class and function has one."""

import ast
import doctest
import inspect
import pkgutil
import re

import pytest
import support

import seqppl

# One worker runs them all, so that the examples share compiled models.
pytestmark = pytest.mark.manual


def examples():
    """Read from the source, since a decorator may hide a function from doctest's own search."""
    package = support.ROOT / "seqppl"
    for path in sorted(package.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                text = ast.get_docstring(node) or ""
                if ">>>" in text:
                    name = f"{path.relative_to(package).as_posix()}:{getattr(node, 'name', 'module')}"
                    yield pytest.param(text, path, node.body[0].lineno - 1, id=name)


def public_objects():
    """What the API page renders, and the methods of a fit."""
    for path in re.findall(r"^::: (\S+)", (support.ROOT / "docs" / "api.md").read_text("utf-8"), re.MULTILINE):
        found = pkgutil.resolve_name(path)
        if inspect.ismodule(found):
            yield from ((f"{path}.{name}", getattr(found, name)) for name in found.__all__)
        else:
            yield path, found
    for name, method in inspect.getmembers(seqppl.Fit, inspect.isfunction):
        if not name.startswith("_"):
            yield f"seqppl.Fit.{name}", method


@pytest.mark.usefixtures("fresh_start")
@pytest.mark.filterwarnings("ignore::seqppl.FitWarning")
@pytest.mark.parametrize(("text", "path", "line"), list(examples()))
def test_an_example_prints_what_it_shows(text, path, line):
    example = doctest.DocTestParser().get_doctest(text, {"__name__": "__main__"}, path.stem, str(path), line)
    report = []
    result = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    assert not result.failed, "".join(report)
    assert result.attempted


def test_every_public_class_and_function_has_an_example():
    docstrings = {name: found.__doc__ or "" for name, found in public_objects()}
    assert {"seqppl.zoo.HMM", "seqppl.Fit.forecast", "seqppl.compare"} <= docstrings.keys()
    assert [name for name, text in docstrings.items() if not re.search(r"Examples?:\n(.*\n)*? *>>> ", text)] == []
