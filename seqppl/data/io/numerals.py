"""Columns of text as numbers, with decimal points or decimal commas."""

import numpy as np
import pandas as pd

_GROUP = "[ '\u00a0\u202f\u2019]"


def _numeral(decimal: str, thousands: str) -> str:
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:(?:{thousands}|{_GROUP})[0-9]{{3}})+|[0-9]+)"
    return rf"[-+{chr(0x2212)}]?(?:(?:{whole}(?:{decimal}[0-9]*)?|{decimal}[0-9]+)(?:[eE][-+]?[0-9]+)?|[iI]nf)"


_WITH_MARK = {".": _numeral(r"\.", ","), ",": _numeral(",", r"\.")}
NUMBER = "|".join(_WITH_MARK.values())

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "<NA>"]
# Among words these are words; among numbers they can only mean that there is none.
_MISSING_NUMBER = ["na", "n/a", "n.a.", "nan", "null", "none", "-", "--", "\u2013", "\u2014", ".", "..", "?"]
_MISSING_NUMBER += ["#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"]


def typed_columns(cells: pd.DataFrame, separator: str) -> pd.DataFrame:
    """Numbers where a column holds them, text elsewhere. `cells` is indexed by line number."""
    cells = cells.mask(cells.isin(MISSING))
    numeric = {}
    for name in cells:
        text = cells[name].dropna()
        text = text[~text.str.lower().isin(_MISSING_NUMBER)]
        fits = pd.DataFrame({mark: text.str.fullmatch(pattern) for mark, pattern in _WITH_MARK.items()})
        # 007 is a label: as a number it would merge with 7.
        if fits.any(axis=1).mean() > 0.5 and not text.str.fullmatch(r"0[0-9]+").any():
            numeric[name] = text, fits
        elif len(text) and text.str.lower().isin(["true", "false"]).all():
            cells[name] = text.str.lower() == "true"
    marks_in_file = {mark for _, fits in numeric.values() for mark in _proven_marks(fits)}
    for name, (text, fits) in numeric.items():
        mark = _decimal_mark(text, fits, marks_in_file, separator)
        plain = text.str.replace(f"{_GROUP}|[{'.' if mark == ',' else ','}]", "", regex=True)
        plain = plain.str.replace(",", ".").str.replace("\u2212", "-")
        if not fits[mark].all():
            cells[name] = plain.where(fits[mark], text)  # so that the stray text is what gets reported
        elif plain.str.fullmatch(r"-?[0-9]+").all():
            cells[name] = plain.astype(np.int64) if plain.str.len().max() < 19 else plain
        else:
            cells[name] = plain.astype(float)
    return cells


def _proven_marks(fits: pd.DataFrame) -> dict[str, int]:
    """The decimal marks that some cell cannot be read without, each with the first such line."""
    only = {".": fits["."] & ~fits[","], ",": fits[","] & ~fits["."]}
    return {mark: proof.idxmax() for mark, proof in only.items() if proof.any()}


def _decimal_mark(text: pd.Series, fits: pd.DataFrame, marks_in_file: set[str], separator: str) -> str:
    proven = _proven_marks(fits)
    if len(proven) == 2:
        examples = " and ".join(f"{text[line]!r} on line {line}" for line in proven.values())
        raise ValueError(f"column {text.name!r} mixes decimal points and commas: {examples}. Use one of them.")
    if proven or len(marks_in_file) == 1:
        return next(iter(proven or marks_in_file))
    numbers = text[fits["."]]
    marked = numbers[numbers.str.contains("[.,]")]
    # Decimals are written as 963.000 and 1.120, or as 963 and 1.12; 963 beside 1.120 suggests thousands.
    like_thousands = len(marked) < len(numbers) and marked.str.endswith("0").any()
    if len(marked) and (separator == ";" or like_thousands or marked.str.contains(",").any()):
        raise ValueError(
            f"{marked.iloc[0]!r} on line {marked.index[0]}, in column {text.name!r}, is ambiguous: the mark "
            "could separate decimals or thousands. Save it with commas between the columns, decimal points "
            "and no thousands separators."
        )
    return "."
