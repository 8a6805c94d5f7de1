"""The computed factors of a formula, such as `I(x**2)` or `bs(x, df=4)`.

A saved fit holds its formulas, so they are not trusted. Each is parsed once, into a tree that is checked against a
list of node types and names, and that same tree is then interpreted here. No text reaches `eval`.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from seqppl.zoo.formulas import transforms

MAX_DEPTH = 100
_NUMPY = ("abs", "cos", "exp", "log", "log10", "log1p", "log2", "maximum", "minimum", "sin", "sqrt")
_ELEMENTWISE = {f"np.{name}": getattr(np, name) for name in _NUMPY} | {"log": np.log, "exp": np.exp}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
}
_LOGICAL: dict[type, Callable[..., Any]] = {
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`[^`]+`""")


class Expression:
    """One factor.

    Attributes:
        name: its text in a standard spelling, which labels its terms.
        variables: the covariates that it reads.
        categorical: those of them that stand within `C()`.
        width: how many columns its splines and polynomials have, at most.
    """

    def __init__(self, tree: ast.expr) -> None:
        self._tree = tree
        self.categorical: set[str] = set()
        self.width = 1
        self.variables = self._check(tree)
        self.name = tree.id.strip("`") if isinstance(tree, ast.Name) else ast.unparse(tree)
        if not self.variables:
            raise ValueError(f"has the term {self.name}, which holds no covariate. Drop it.")

    def _check(self, node: ast.expr) -> list[str]:
        """Refuse all that `_evaluate` does not know. Gives the covariates under `node`."""
        match node:
            case ast.Name():
                return [node.id.strip("`")]
            case ast.Constant(value=bool() | int() | float() | str()):
                operands: list[ast.expr] = []
            case ast.Attribute(value=ast.Name(id="np"), attr="pi"):
                operands = []
            case ast.UnaryOp() if type(node.op) in _OPERATORS | _LOGICAL:
                operands = [node.operand]
            case ast.BinOp() if type(node.op) in _OPERATORS | _LOGICAL:
                operands = [node.left, node.right]
            case ast.Compare() if all(type(op) in _COMPARISONS for op in node.ops):
                operands = [node.left, *node.comparators]
            case ast.Call() if (function := _ELEMENTWISE.get(ast.unparse(node.func))) is not None:
                if node.keywords or len(node.args) != function.nin:
                    raise ValueError(f"has {ast.unparse(node)}, but that function takes {function.nin} argument(s).")
                operands = node.args
            case ast.Call(func=ast.Name(id=name), args=[first, *_]) if name in transforms.OPTIONS:
                self.width = max(self.width, transforms.width(name, self._options(node)))
                variables = self._check(first)
                if not variables:
                    raise ValueError(f"has {ast.unparse(node)}, whose first argument holds no covariate.")
                self.categorical.update(variables if name == "C" else ())
                return variables
            case _:
                raise ValueError(
                    f"uses {ast.unparse(node.func if isinstance(node, ast.Call) else node)}. It may use arithmetic, "
                    f"comparisons, {', '.join(transforms.OPTIONS)}, and np. with pi, {', '.join(_NUMPY)}. "
                    "Compute anything else as a column of the data."
                )
        variables = [name for operand in operands for name in self._check(operand)]
        if not variables:
            self._constant(node)
        return variables

    def _options(self, call: ast.Call) -> dict[str, Any]:
        """A transform's arguments after the first, by name."""
        known = transforms.OPTIONS[ast.unparse(call.func)]
        given = [*zip(known, call.args[1:], strict=False), *((item.arg or "", item.value) for item in call.keywords)]
        options = {name: self._literal(node) for name, node in given if name in known}
        if len(options) < len(call.args) - 1 + len(call.keywords):
            raise ValueError(f"has {ast.unparse(call)}, whose options are {', '.join(known) or 'none'}, each once.")
        return options

    def _literal(self, node: ast.expr | None) -> Any:
        match node:
            case None | ast.Constant(value=None):
                return None
            case ast.List() | ast.Tuple():
                return [self._literal(item) for item in node.elts]
            case ast.Dict() if all(isinstance(key, ast.Constant) for key in node.keys):
                return dict(zip(map(self._literal, node.keys), map(self._literal, node.values), strict=True))
        if self._check(node):
            raise ValueError(f"has the option {ast.unparse(node)}, which must be a constant.")
        return self._constant(node)

    def _constant(self, node: ast.expr) -> Any:
        try:
            value = np.asarray(self._evaluate(node, {}, {})).item()
            if isinstance(value, str) or np.isfinite(float(value)):
                return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value
        except (OverflowError, TypeError, ValueError):
            pass
        raise ValueError(f"has {ast.unparse(node)}, which is not a finite number.")

    def evaluate(self, columns: Mapping[str, pd.Series], state: dict[str, Any]) -> Any:
        """The factor's values. The first call leaves in `state` what it learns: means, knots and levels."""
        return self._evaluate(self._tree, columns, state)

    @np.errstate(all="ignore")  # A term that is not finite is reported later, with its rows.
    def _evaluate(self, node: ast.expr, columns: Mapping[str, pd.Series], state: dict[str, Any]) -> Any:
        def value(operand: ast.expr) -> Any:
            return self._evaluate(operand, columns, state)

        def applied(function: Callable[..., Any], *operands: ast.expr) -> Any:
            # In floating point, where a power neither wraps round nor runs without end.
            return function(*(transforms.as_numbers(value(operand)) for operand in operands))

        match node:
            case ast.Name():
                return columns[node.id.strip("`")]
            case ast.Constant():
                return node.value
            case ast.Attribute():
                return np.pi
            case ast.UnaryOp():
                return applied((_OPERATORS | _LOGICAL)[type(node.op)], node.operand)
            case ast.BinOp():
                return applied((_OPERATORS | _LOGICAL)[type(node.op)], node.left, node.right)
            case ast.Compare():
                sides = [transforms.as_column(value(side)) for side in (node.left, *node.comparators)]
                tests = (_COMPARISONS[type(op)](*sides[k : k + 2]) for k, op in enumerate(node.ops))
                return np.asarray(reduce(np.logical_and, tests))
        assert isinstance(node, ast.Call)
        name = ast.unparse(node.func)
        if name in _ELEMENTWISE:
            return applied(_ELEMENTWISE[name], *node.args)
        return transforms.apply(name, value(node.args[0]), self._options(node), state.setdefault(ast.unparse(node), {}))


def column(name: str) -> ast.expr:
    return ast.Name(f"`{name}`", ast.Load())


def parse(code: str) -> ast.expr:
    """The tree of a Python expression in which a name may stand between backticks, and keeps them."""
    quoted: dict[str, str] = {}
    prefix = "_" * (1 + max(map(len, re.findall("_+", code)), default=0))

    def stand_in(match: re.Match[str]) -> str:
        if match[0][0] != "`":
            return match[0]
        quoted[name := f"{prefix}{len(quoted)}"] = match[0]
        return f" {name} "

    try:
        tree = ast.parse(_QUOTED.sub(stand_in, code).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(f"cannot be read at {code[:80]!r}. Write a name with spaces or signs in backticks.") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        for node in level:
            if isinstance(node, ast.Name):
                node.id = quoted.get(node.id, node.id)
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise ValueError(f"nests more than {MAX_DEPTH} operations. Compute that term as a column of the data.")
    return tree
