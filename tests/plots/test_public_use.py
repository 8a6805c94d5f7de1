"""Plots and the command use only what a fit offers to everyone, and plots hide no error."""

import ast

import pytest
import support

import seqppl

PACKAGE = support.ROOT / "seqppl"
CLOSED_PACKAGES = ("seqppl.results.", "seqppl.density", "seqppl.distributions", "seqppl.infer", "numpyro", "jax")
FIT_INTERNALS = {"replay", "law", "estimate", "naming", "program"}


def breaches(source, *, may_catch=()):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            for alias in node.names:
                name = f"{module}.{alias.name}" if module else alias.name
                if name.startswith(CLOSED_PACKAGES) and alias.name not in seqppl.results.__all__:
                    yield f"imports {name}"
        elif isinstance(node, ast.Attribute):
            private = node.attr.startswith("_") and not node.attr.endswith("__")
            if node.attr in FIT_INTERNALS or (private and ast.unparse(node.value) != "self"):
                yield f"reads {ast.unparse(node)}"
        elif isinstance(node, ast.ExceptHandler):
            if (caught := ast.unparse(node.type) if node.type else "everything") not in may_catch:
                yield f"catches {caught}"
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("suppress"):
            yield from (f"catches {name}" for name in map(ast.unparse, node.args) if name not in may_catch)


@pytest.mark.parametrize(
    ("folder", "may_catch"),
    [
        # The second comes from converting an index to dates, and no fit is involved.
        ("plots", ["UnsupportedQuery", "pd.errors.OutOfBoundsDatetime"]),
        # The command turns an error into a message and an exit status.
        ("cli", ["UnsupportedQuery", "(ValueError, OSError, ImportError)", "KeyboardInterrupt", "BrokenPipeError"]),
    ],
)
def test_only_public_members_are_used(folder, may_catch):
    found = {
        path.name: list(breaches(path.read_text("utf-8"), may_catch=may_catch))
        for path in (PACKAGE / folder).glob("*.py")
    }
    assert "__init__.py" in found
    assert {name: own for name, own in found.items() if own} == {}


@pytest.mark.parametrize(
    "source",
    [
        "fit.replay",
        "fit._summary",
        "from seqppl.results import checks",
        "from seqppl.results.parameters import LOWER",
        "from seqppl import distributions",
        "import seqppl.density.target",
        "try: pass\nexcept ValueError: pass",
        "try: pass\nexcept: pass",
        "contextlib.suppress(ValueError)",
    ],
)
def test_each_kind_of_breach_is_found(source):
    assert len(list(breaches(source, may_catch=["UnsupportedQuery"]))) == 1
