"""Operations as the text of an equation."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from seqppl.zoo.description.operations import Operation, unique

_MAX_LENGTH, _MAX_ENTRIES, _MAX_LAG = 110, 16, 24
_COMPARISON, _SUM, _PRODUCT, _POWER, ATOM = range(5)
_INFIX = {
    "add": ("+", _SUM),
    "sub": ("-", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
    "rem": ("%", _PRODUCT),
    "dot_general": ("@", _PRODUCT),
    "pow": ("**", _POWER),
    "and": ("&", _PRODUCT),
    "or": ("|", _PRODUCT),
} | {
    kind: (sign, _COMPARISON)
    for kind, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items()
}
_FUNCTIONS = {"logistic": "sigmoid", "reduce_sum": "sum", "reduce_max": "max", "reduce_min": "min", "not": "not"}
_FUNCTIONS |= {name: name for name in ("cumsum", "cholesky", "argmax", "transpose")}


class Text(NamedTuple):
    text: str
    binding: int = ATOM
    whole: bool = True  # false if it only names what the value depends on

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def _number(value: float) -> str:
    # Four digits would hide the spread of data that lies far from zero.
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e15 else f"{value + 0.0:.4g}"


def numbers(array: Any, *, free: bool = False) -> str:
    """One number if all are the same, a nested list if they are few, and else their range. NaN may mean `free`."""
    array = np.asarray(array, float)
    if not array.size:
        return "[]"
    if np.isnan(array).all() or (array == array.flat[0]).all():
        return "free" if free and np.isnan(array.flat[0]) else _number(array.flat[0])
    if array.size > _MAX_ENTRIES:
        span = f"{_number(np.nanmin(array))} to {_number(np.nanmax(array))}"
        return f"[{np.count_nonzero(~np.isnan(array)):,} numbers from {span}]"

    def listed(part: np.ndarray) -> str:
        return f"[{', '.join(map(listed, part))}]" if part.ndim else numbers(part, free=free)

    return listed(array)


def at_lag(name: str, lag: int) -> str:
    return f"{name}[t-{lag}]" if lag else f"{name}[t]"


class Writer:
    """Writes operations out. What depends on no parameter is computed, unless it is a column of the data.

    Attributes:
        symbols: the text of a symbol, if it is not its own name.
        named: operations that have a name, and so are not written out.
        series: the data's arrays, with time first, by name.
    """

    def __init__(self, series: Mapping[str, Any]) -> None:
        self.symbols: dict[str, Text] = {}
        self.named: dict[Operation, str] = {}
        self.series = {name: np.asarray(values, float) for name, values in series.items()}
        self._texts: dict[Operation, Text] = {}

    def __call__(self, operation: Operation, *, defining: bool = False) -> Text:
        """`defining` writes out an operation that has a name."""
        self._texts = {}
        return self._written(operation.bare) if defining else self._text(operation)

    def in_data(self, operation: Operation) -> tuple[str, int] | None:
        """The name and the lag, if the operation is some rows in a row of the data, or of one of its columns."""
        if operation.symbols or not operation.shape or operation.shape[0] < 2:
            return None
        rows = operation.shape[0]
        for name, values in self.series.items():
            for lag in range(min(len(values) - rows, _MAX_LAG) + 1 if len(values) - rows <= _MAX_LAG else 0):
                window = values[len(values) - lag - rows : len(values) - lag]
                if np.array_equal(window.squeeze(), operation.value.squeeze(), equal_nan=True):
                    return name, lag
        return None

    def _reads_data(self, operation: Operation) -> bool:
        """Whether a constant keeps the data's time axis all the way from the data."""
        timed = any(0 <= len(own) - size <= _MAX_LAG for own in self.series.values() for size in operation.shape[:1])
        return timed and (self.in_data(operation) is not None or any(map(self._reads_data, operation.arguments)))

    def _text(self, operation: Operation) -> Text:
        operation = operation.bare
        if operation not in self._texts:
            name = self.named.get(operation)
            self._texts[operation] = Text(name) if name else self._written(operation)
        return self._texts[operation]

    def _written(self, operation: Operation) -> Text:
        if operation.kind == "symbol":
            return self.symbols.get(operation.name, Text(operation.name))
        if found := self.in_data(operation):
            return Text(at_lag(*found))
        if not operation.symbols and not self._reads_data(operation):
            text = numbers(operation.value)
            return Text(text, _SUM if text.startswith("-") else ATOM)
        forms = [form for form in self._forms(operation) if form and form.whole and len(form.text) <= _MAX_LENGTH]
        if forms:
            return min(forms, key=lambda form: len(form.text))
        return Text(f"f({', '.join(self._sources(operation, {}))})", whole=False)

    def _sources(self, operation: Operation, seen: dict[Operation, tuple[str, ...]]) -> tuple[str, ...]:
        operation = operation.bare
        if operation not in seen:
            if operation.kind == "symbol" or operation in self.named or self.in_data(operation):
                seen[operation] = (self._text(operation).text,)
            else:
                parts = [operation.given] if operation.kind == "call" else operation.arguments
                seen[operation] = unique(name for part in parts for name in self._sources(part, seen))
        return seen[operation]

    def _forms(self, operation: Operation) -> list[Text | None]:
        parts = [self._text(argument) for argument in operation.arguments]
        whole = all(part.whole for part in parts)
        if operation.kind == "call":
            call = _call(operation.name.lstrip("_"), parts)
            # A body that is hard to read, as that of a softmax is, gives way to the function's name.
            return [self._text(operation.given), call if whole and operation.name.isidentifier() else None]
        return [self._primitive(operation, parts) if whole else None]

    def _primitive(self, operation: Operation, parts: list[Text]) -> Text | None:
        kind, params = operation.kind, operation.equation.params
        last = operation.arguments[-1].bare if parts else operation
        # NumPyro turns a mean into a rate, and back.
        if kind == last.kind == "div" and self._text(last.arguments[0]) == parts[0]:
            return self._text(last.arguments[1])
        if kind in _INFIX:
            return _infix(*_INFIX[kind], *parts)
        if kind in ("integer_pow", "square"):
            return _infix("**", _POWER, parts[0], Text(str(params.get("y", 2))))
        if kind == "neg":
            return Text(f"-{parts[0].within(_PRODUCT)}", _SUM)
        if kind == "select_n" and len(parts) == 3:
            return _call("where", [parts[0], parts[2], parts[1]])
        if kind in ("concatenate", "stack"):
            parts = [part for part in parts if part.text != "[]"]
            return Text(f"[{', '.join(part.text for part in parts)}]") if len(parts) > 1 else parts[0]
        if kind == "pad" and operation.shape == operation.arguments[0].shape:
            return parts[0]
        if (indices := self._indices(operation, parts)) is not None:
            while indices and indices[-1] == ":":
                indices.pop()
            return Text(f"{parts[0].within(ATOM)}[{', '.join(indices)}]") if indices else parts[0]
        elementwise = all(own.shape in (operation.shape, ()) for own in operation.arguments) and not any(
            params.values()
        )
        return _call(_FUNCTIONS.get(kind, kind), parts) if kind in _FUNCTIONS or elementwise else None

    def _indices(self, operation: Operation, parts: list[Text]) -> list[str] | None:
        """What goes between the square brackets, for each axis, if the operation takes part of an array."""
        kind, params = operation.kind, operation.equation.params
        shape = operation.arguments[0].shape if parts else ()
        if kind == "unstack":
            return [":"] * params["axis"] + [str(operation.output)]
        if kind == "slice" and set(params["strides"] or [1]) == {1}:
            bounds = zip(params["start_indices"], params["limit_indices"], shape, strict=True)
            return [
                ":" if end - first == size else str(first) if end - first == 1 else f"{first}:{end}"
                for first, end, size in bounds
            ]
        if kind == "dynamic_slice":
            sizes = list(zip(parts[1:], params["slice_sizes"], shape, strict=True))
            if all(size in (1, full) for _, size, full in sizes):
                return [":" if size == full else index.text for index, size, full in sizes]
        if kind == "gather":
            axes, table = params["dimension_numbers"].start_index_map, operation.arguments[1].bare
            columns = table.arguments if len(axes) > 1 and table.kind == "concatenate" else [table]
            if len(columns) == len(axes):
                chosen = {axis: self._text(column).text for axis, column in zip(axes, columns, strict=True)}
                indices = (chosen.get(axis, ":") for axis in range(len(shape)))
                return [
                    ":" if own == numbers(np.arange(size)) != "0" else own
                    for own, size in zip(indices, shape, strict=True)
                ]
        return None


def _call(name: str, parts: Sequence[Text]) -> Text:
    return Text(f"{name}({', '.join(part.text for part in parts)})")


def _infix(sign: str, binding: int, left: Text, right: Text) -> Text:
    if (sign, right.text) in (("+", "0"), ("-", "0"), ("*", "1"), ("/", "1")):
        return left
    if (sign, left.text) in (("+", "0"), ("*", "1")):
        return right
    nested = binding in (_POWER, _COMPARISON)
    return Text(f"{left.within(binding + nested)} {sign} {right.within(binding + (sign != '+'))}", binding)
