"""Formulas, and the encoding of covariates that is frozen to the training data."""

import ast
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from seqppl.data import Sequences, covariate_table
from seqppl.data.covariates import describe_rows
from seqppl.data.labels import as_text_categories, listing
from seqppl.zoo.groups import levels_of, places

_RANDOM_INTERCEPT = re.compile(r"\(\s*1\s*\|\s*(?:`([^`]+)`|([\w.]+))\s*\)")
# A saved fit holds its formulas, so evaluating one must not be able to run arbitrary code.
_FUNCTIONS = ("C", "I", "bs", "cc", "center", "cr", "poly", "scale")
_NUMPY_NAMES = (
    "abs",
    "cos",
    "exp",
    "log",
    "log10",
    "log1p",
    "log2",
    "maximum",
    "minimum",
    "pi",
    "sin",
    "sqrt",
)
MOST_TERMS = 1_000


class Formula:
    """The right-hand side of a formula: terms as formulaic reads them, plus random intercepts, (1 | group)."""

    def __init__(self, text: str) -> None:
        import formulaic  # Slow to import, and most fits do without it.

        if not isinstance(text, str) or text.split("~")[0].strip() not in ("", text.strip()):
            raise ValueError(f'A formula is text with nothing left of the tilde, such as "~ x + z"; got {text!r}.')
        if "`" in text and re.search("['\"\n\r]", text):
            # The check below could then disagree with formulaic about where a name ends.
            raise ValueError(f"The formula {text!r} mixes backticks with quotes or line breaks. Rename that column.")
        self.text = text
        self.groups = tuple(dict.fromkeys(quoted or plain for quoted, plain in _RANDOM_INTERCEPT.findall(text)))
        rest = _RANDOM_INTERCEPT.sub("1", text)
        if "|" in rest:
            raise ValueError(f"In {text!r}, the only random terms allowed are intercepts, such as (1 | id).")
        try:
            self.terms: Any = formulaic.Formula(rest)
        except (formulaic.errors.FormulaicError, SyntaxError) as error:
            raise ValueError(f"The formula {text!r} cannot be read: {str(error).splitlines()[0]}") from None
        if "1" not in map(str, self.terms):
            raise ValueError(f"In {text!r}, keep the intercept: it is the parameter itself.")
        names = [name for term in self.terms for factor in term.factors for name in self._names_in(factor)]
        self.term_variables = tuple(dict.fromkeys(names))
        self.variables = tuple(dict.fromkeys([*names, *self.groups]))

    def is_categorical(self, name: str) -> bool:
        return re.search(rf"C\(\s*`?{re.escape(name)}\b", self.text) is not None

    def _names_in(self, factor: Any) -> list[str]:
        if factor.eval_method.value != "python":
            return [factor.expr] if factor.eval_method.value == "lookup" else []
        names = re.findall(r"`([^`]+)`", factor.expr)
        for node in ast.walk(ast.parse(re.sub(r"`[^`]+`", "0", factor.expr), mode="eval")):
            if isinstance(node, ast.Call | ast.Attribute):
                used = ast.unparse(node.func if isinstance(node, ast.Call) else node)
                if used not in (*_FUNCTIONS, "log", "exp", *(f"np.{name}" for name in _NUMPY_NAMES)):
                    raise ValueError(
                        f"The formula {self.text!r} uses {used}. It may use {', '.join(_FUNCTIONS)}, and np. with "
                        f"{', '.join(_NUMPY_NAMES)}. Compute anything else as a column of the data."
                    )
            elif isinstance(node, ast.Name) and node.id not in (*_FUNCTIONS, "log", "exp", "np"):
                names.append(node.id)
            elif isinstance(node, ast.Lambda | ast.comprehension | ast.NamedExpr):
                raise ValueError(
                    f"The formula {self.text!r} holds a program. Compute that term as a column of the data."
                )
        return names


def _reader(name: str, training: pd.Series) -> Callable[[pd.Series], Any]:
    """What turns this covariate, however it is stored, into what it was in the training data: numbers or levels."""
    training = training.infer_objects()
    if isinstance(training.dtype, pd.PeriodDtype):
        return lambda column: pd.PeriodIndex(column, dtype=training.dtype).asi8 - training.min().ordinal
    if training.dtype.kind == "M":
        return lambda column: (pd.to_datetime(column) - training.min()) / pd.Timedelta(days=1)
    if pd.api.types.is_numeric_dtype(training):

        def numbers(column: pd.Series) -> np.ndarray:
            try:
                values = pd.to_numeric(column.astype(object)).to_numpy(float)
            except (TypeError, ValueError) as error:
                raise ValueError(f"The covariate {name!r} was numeric in the training data. {error}") from None
            return values.astype(int) if training.dtype.kind in "iub" and not (values % 1).any() else values

        return numbers
    known = as_text_categories(training).cat.categories

    def levels(column: pd.Series) -> pd.Series:
        column = as_text_categories(column)
        if len(unseen := column.cat.categories.difference(known)):
            raise ValueError(
                f"The covariate {name!r} has the level {unseen[0]!r}, but the training data only {listing(known)}."
            )
        return column.cat.set_categories(known)

    return levels


class Design:
    """A formula as the training data fixed it: its columns, their scaling, and the levels of each group."""

    def __init__(self, formula: Formula, data: Sequences) -> None:
        self.formula = formula
        self._spec = formula.terms
        table = covariate_table(data, formula.variables)
        for name in {str(factor) for term in formula.terms for factor in term.factors} & set(table):
            self._check_levels(name, table[name])
        self._readers = {name: _reader(name, table[name]) for name in formula.term_variables}
        matrix, self._spec = self._matrix(table, data)
        self.terms = tuple(matrix.columns)
        values = matrix.to_numpy(float)
        for term, column in zip(self.terms, values.T, strict=True):
            if np.ptp(column) == 0:
                raise ValueError(f"The term {term!r} of {formula.text!r} never varies, so it has no effect. Drop it.")
        indicator = np.isin(values, (0, 1)).all(0)
        self._centre = np.where(indicator, 0, values.mean(0))
        self.groups = {name: levels_of(table[name]) for name in formula.groups}
        self.scales = {
            "spread": np.where(indicator, 1, values.std(0)),
            "rows": {
                name: np.bincount(places(table[name], levels), minlength=len(levels)) * 1.0
                for name, levels in self.groups.items()
            },
        }

    def _check_levels(self, name: str, column: pd.Series) -> None:
        if not (column.dtype == object or pd.api.types.is_string_dtype(column.dtype)):
            return
        numeric = pd.to_numeric(column.astype(object), errors="coerce").notna()
        if column.nunique() > MOST_TERMS or (numeric.mean() > 0.5 and not numeric.all()):
            raise ValueError(
                f"The covariate {name!r} holds text such as {column[~numeric].iloc[0]!r} and has {column.nunique():,} "
                f"levels. If it is numeric, correct that value; if it groups rows, write (1 | {name}) or C({name})."
            )

    def _matrix(self, table: pd.DataFrame, data: Sequences) -> tuple[pd.DataFrame, Any]:
        from formulaic.errors import DataMismatchWarning, FormulaicError

        table = table.assign(**{name: read(table[name]) for name, read in self._readers.items()})
        try:
            with warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                warnings.simplefilter("error", DataMismatchWarning)
                matrix = self._spec.get_model_matrix(table, na_action="ignore", context={})
        except (FormulaicError, DataMismatchWarning) as error:
            raise ValueError(f"The formula {self.formula.text!r} does not fit this data: {error}") from None
        terms = pd.DataFrame(matrix).drop(columns="Intercept")
        unusable = ~np.isfinite(terms.to_numpy(float))
        if unusable.any():
            where = describe_rows(data, unusable.any(1))
            raise ValueError(f"The term {terms.columns[unusable.any(0)][0]!r} is not a finite number at {where}.")
        return terms, matrix.model_spec

    def encode(self, data: Sequences) -> dict[str, Any]:
        """The centred design matrix, and each row's level in each group; -1 for a level not seen in training."""
        table = covariate_table(data, self.formula.variables)
        return {
            "matrix": self._matrix(table, data)[0].to_numpy(float) - self._centre,
            "levels": {name: places(table[name], levels) for name, levels in self.groups.items()},
        }
