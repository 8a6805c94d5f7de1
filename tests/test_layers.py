"""Imports run down the list of layers only."""

import ast

import support

PACKAGE = support.ROOT / "seqppl"
LAYERS = [
    {"__main__"},
    {"cli"},
    {"plots", "testing"},
    {"__init__"},
    {"backtesting", "intervention", "each"},
    {"fitting", "loading", "datasets"},
    {"tagging", "words"},
    {"results"},
    {"infer"},
    {"density"},
    {"zoo"},
    {"marginalize"},
    {"data"},
    {"distributions"},
    {"runtime"},
    {"kernels", "reference"},
    {"arguments", "garbage", "lazy_imports", "warning_filters"},
]
DEPTH = {name: depth for depth, names in enumerate(LAYERS) for name in names}


def imported_parts(node):
    """The parts of the package that are imported under this node. A fit's `plot` method alone may reach upward."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            for alias in child.names:
                package, part, *_ = f"{getattr(child, 'module', None) or ''}.{alias.name}.".lstrip(".").split(".")
                if package == "seqppl":
                    yield part if part in DEPTH else "__init__"
        elif not (isinstance(child, ast.FunctionDef) and child.name == "plot"):
            yield from imported_parts(child)


def test_imports_run_down_the_layers():
    upward = []
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        parts = set(imported_parts(ast.parse(path.read_text()))) - {own}
        upward += [f"{path.relative_to(PACKAGE)} imports {part}" for part in parts if DEPTH[part] <= DEPTH[own]]
    assert not upward
