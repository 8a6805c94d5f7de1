"""The encoding of a formula's covariates, frozen to the training data."""

import itertools
import math
from typing import Any

import numpy as np
import pandas as pd

from seqppl.data import Sequences, covariate_table
from seqppl.data.identity import find_labels
from seqppl.data.labels import first_few
from seqppl.zoo.formulas.readers import reader_for
from seqppl.zoo.formulas.terms import Formula
from seqppl.zoo.formulas.transforms import as_numbers, columns_of

__all__ = ["Design", "Formula"]

MAX_COLUMNS = 5_000
MAX_CELLS = 200_000_000


class Design:
    """A formula as the training data fixed it: its columns, their scaling, and the levels of each group."""

    def __init__(self, formula: Formula, data: Sequences) -> None:
        self.formula = formula
        self._spec = formula.terms
        self._state: dict[str, Any] = {}
        table = covariate_table(data, formula.variables)
        self._readers = {
            name: reader_for(name, table[name], formula.is_categorical(name)) for name in formula.term_variables
        }
        values, self._spec = self._matrix(table, data)
        # A spline that keeps its whole basis has the labels that it had when that was the default.
        names = [name.replace(", constraints=None", "") for name in self._spec.column_names[1:]]
        shared = [place - 1 for term in formula.shared for place in self._spec.term_indices[term]]
        self._shared = np.isin(np.arange(len(names)), shared)
        self.terms, self.shared_terms = (tuple(itertools.compress(names, own)) for own in (~self._shared, self._shared))
        for term, column in zip(names, values.T, strict=True):
            if np.ptp(column) == 0:
                raise ValueError(f"The term {term!r} of {formula.text!r} never varies, so it has no effect. Drop it.")
        indicator = np.isin(values, (0, 1)).all(0)
        self._centres, spread = np.where(indicator, 0, values.mean(0)), np.where(indicator, 1, values.std(0))
        self.centre, self.shared_centre = self._centres[~self._shared], self._centres[self._shared]
        self.groups = {
            name: table[name].astype("category").cat.remove_unused_categories().cat.categories
            for name in formula.groups
        }
        self.scales: dict[str, Any] = {
            "spread": spread[~self._shared],
            "rows": {
                name: np.bincount(find_labels(table[name], levels), minlength=len(levels)) * 1.0
                for name, levels in self.groups.items()
            },
        }
        if self.shared_terms:
            self.scales["shared_spread"] = spread[self._shared]
        if formula.offsets:
            self.scales["offset"] = self.offset(data).mean()

    def offset(self, data: Sequences) -> np.ndarray:
        """The sum of the formula's offsets at each row."""
        table = covariate_table(data, self.formula.variables)
        columns, total = {name: read(table[name]) for name, read in self._readers.items()}, np.zeros(len(table))
        for offset in self.formula.offsets:
            total += as_numbers(offset.evaluate(columns, self._state))
            if (unusable := ~np.isfinite(total)).any():
                raise ValueError(
                    f"The offset {offset.name!r} is not a finite number at {first_few(unusable, data.label)}. "
                    "An exposure whose logarithm is taken must be above zero."
                )
        return total

    def _require_small(self, widths: dict[str, int], rows: int) -> None:
        terms = [term for term in self.formula.terms if str(term) != "1"]
        columns = sum(math.prod(widths.get(factor.expr, 1) for factor in term.factors) for term in terms)
        if columns > MAX_COLUMNS or columns * rows > MAX_CELLS:
            raise ValueError(
                f"It has up to {columns:,} columns for {rows:,} rows; the limits are {MAX_COLUMNS:,} columns and "
                f"{MAX_CELLS:,} cells. Use fewer terms, or (1 | name) for a covariate with many levels."
            )

    def _matrix(self, table: pd.DataFrame, data: Sequences) -> tuple[np.ndarray, Any]:
        """The terms' columns without the intercept, and formulaic's record of how it made them."""
        from formulaic.errors import FormulaicError

        columns = {name: read(table[name]) for name, read in self._readers.items()}
        factors = self.formula.factors
        try:
            # Splines are weighed before they are computed, and categories before they are expanded.
            self._require_small({name: factor.width for name, factor in factors.items()}, len(table))
            with np.errstate(all="ignore"):
                values = {name: factor.evaluate(columns, self._state) for name, factor in factors.items()}
                self._require_small({name: columns_of(value) for name, value in values.items()}, len(table))
                matrix = self._spec.get_model_matrix(table[[]], context=values, na_action="ignore", output="numpy")
            terms = np.asarray(matrix, float)[:, 1:]
        # formulaic checks few of its functions' options, so a bad one may raise any of these.
        except (FormulaicError, ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            raise ValueError(f"The formula {self.formula.text!r} does not fit this data: {error}") from None
        unusable = ~np.isfinite(terms)
        if unusable.any():
            term = matrix.model_spec.column_names[1 + unusable.any(0).argmax()]
            raise ValueError(f"The term {term!r} is not a finite number at {first_few(unusable.any(1), data.label)}.")
        return terms, matrix.model_spec

    def encode(self, data: Sequences) -> dict[str, Any]:
        """The centred design matrices, the offset, and each row's level in each group; new levels are -1, -2, ...."""
        table = covariate_table(data, self.formula.variables)
        matrix = self._matrix(table, data)[0] - self._centres
        return {
            "matrix": matrix[:, ~self._shared],
            **({"shared": matrix[:, self._shared]} if self.shared_terms else {}),
            **({"offset": self.offset(data)} if self.formula.offsets else {}),
            "levels": {name: find_labels(table[name], levels) for name, levels in self.groups.items()},
        }
