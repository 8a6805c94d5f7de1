"""Checks of the settings that users pass, which every layer shares."""

import difflib
from collections.abc import Hashable
from typing import Any

import numpy as np


def require_whole(name: str, value: Any, minimum: int) -> int:
    if not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(f"{name} must be a whole number, at least {minimum}; got {value!r}.")
    return int(value)


def require_positive(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float | np.number) or not 0 < value < np.inf:
        raise ValueError(f"{name} must be a number above 0; got {value!r}.")


def require_choice(argument: str, value: Any, choices: Any) -> None:
    if not isinstance(value, Hashable) or value not in choices:
        raise ValueError(f"{argument} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def require_known(argument: str, names: Any, known: Any) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(str(name), list(known), 1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise ValueError(f"{argument} names {name!r}, but the model's parameters are {', '.join(known)}.{hint}")
