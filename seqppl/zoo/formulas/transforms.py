"""The functions of a formula that learn from the training data, as formulaic computes them, and their options."""

from typing import Any

import numpy as np
import pandas as pd

from seqppl.data.labels import listing

MAX_DEGREE = 30
MAX_KNOTS = 500
_BOUNDS = ("lower_bound", "upper_bound")
# In the order in which they may be given without names.
OPTIONS: dict[str, tuple[str, ...]] = {
    "C": ("contrasts", "levels", "spans_intercept"),
    "I": (),
    "bs": ("df", "knots", "degree", "include_intercept", *_BOUNDS, "extrapolation"),
    "cc": ("df", "knots", *_BOUNDS, "constraints", "extrapolation"),
    "center": (),
    "cr": ("df", "knots", *_BOUNDS, "constraints", "extrapolation"),
    "poly": ("degree", "raw"),
    "scale": ("center", "scale", "ddof"),
}


def width(name: str, options: dict[str, Any]) -> int:
    """A bound on the columns of a spline or polynomial, known before any is computed. It refuses a huge one."""
    for option, value in options.items():
        if isinstance(value, list | dict) and option not in ("contrasts", "levels", "knots", "constraints"):
            raise ValueError(f"gives {name} several values for {option}. Give one.")
    if name not in ("bs", "cc", "cr", "poly"):
        return 1
    knots = options.get("knots") or []
    if not isinstance(knots, list) or not all(isinstance(knot, int | float) for knot in knots):
        raise ValueError(f"gives {name} the knots {knots!r}. Give a list of numbers.")
    degree, df = options.get("degree", 1 if name == "poly" else 3), options.get("df") or 0
    for option, size, limit in [
        ("degree", degree, MAX_DEGREE),
        ("df", df, MAX_KNOTS),
        ("knots", len(knots), MAX_KNOTS),
    ]:
        if not isinstance(size, int) or not 0 <= size <= limit:
            raise ValueError(f"gives {name} {size!r} for {option}, which must be a whole number up to {limit}.")
    return degree if name == "poly" else max(df, len(knots) + degree + 1)


def _is_basis(value: Any) -> bool:
    return isinstance(value, dict) or np.ndim(value) > 1


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or isinstance(getattr(value, "dtype", None), pd.CategoricalDtype)


def as_column(value: Any) -> Any:
    """One value a row, or a constant. A basis could broadcast to the square of the number of rows."""
    if _is_basis(value):
        raise ValueError("A spline or polynomial has several columns. Multiply it by another term with a colon.")
    return np.asarray(value, object if _is_text(value) else None)


def as_numbers(value: Any) -> np.ndarray:
    if _is_text(value):
        raise ValueError("It computes with text or categories. Compare them instead, as in I(kind == 'a').")
    return as_column(value).astype(float)


def apply(name: str, value: Any, options: dict[str, Any], state: dict[str, Any]) -> Any:
    from formulaic.materializers import FactorValues
    from formulaic.transforms import TRANSFORMS

    if name == "I":
        return value
    if name == "C":
        categories = _categories(value, state.get("levels", options.get("levels")))
        state["levels"] = list(categories.cat.categories)
        return TRANSFORMS["C"](categories, **options | {"levels": state["levels"]})
    if name in ("center", "scale") and _is_basis(value):
        scaled = TRANSFORMS[name](value, **options, _state=state)
        return FactorValues(scaled, metadata=getattr(value, "__formulaic_metadata__", None))
    result = TRANSFORMS[name](as_numbers(value), **options, _state=state)
    if name in ("cc", "cr") and "constraints" not in options:
        # These bases sum to one, as a category's indicators do, so one function must give way to the intercept.
        spans = state.setdefault("spans_intercept", np.allclose(sum(result.values()), 1))
        return FactorValues(result, spans_intercept=spans, drop_field=1)
    return result


def _categories(value: Any, levels: Any) -> pd.Series:
    column = value if isinstance(value, pd.Series) else pd.Series(as_column(value))
    if column.dtype.kind == "f" and ((column % 1 == 0) & (column.abs() < 2**53)).all():
        column = column.astype(int)  # so that 2.0 and 2 are labelled alike
    if levels is None:
        return column.astype("category")
    if len(unseen := column[~column.isin(levels)]):
        raise ValueError(f"It has the level {unseen.tolist()[0]!r}, but the model knows only {listing(levels)}.")
    return pd.Series(pd.Categorical(column.astype(object), levels))


def columns_of(value: Any) -> int:
    """How many columns a factor's values give, before any is dropped for the intercept."""
    if _is_text(value) and not isinstance(value, str):
        return max(2, len(value.dtype.categories))
    return len(value) if isinstance(value, dict) else int(np.prod(np.shape(value)[1:]))
