"""Checks of the settings that users pass, which every layer shares."""

import difflib
import inspect
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

_LEAST = {"seed": 0, "chains": 1, "warmup": 0, "draws": 4, "max_iterations": 0, "particles": 2, "thinning": 1}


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


def require_sizes(settings: dict[str, Any]) -> None:
    """Those of these arguments of `fit` that are whole numbers."""
    for name, value in settings.items():
        if name in _LEAST:
            require_whole(name, value, minimum=_LEAST[name])


def options_for(
    run: Callable[..., Any], sizes: dict[str, int], options: dict[str, Any], subject: str
) -> dict[str, Any]:
    """The keyword arguments of a method: the sizes that it takes, and the user's options, which it must all take."""
    accepted = [name for name, item in inspect.signature(run).parameters.items() if item.kind is item.KEYWORD_ONLY]
    for name in options.keys() - accepted:
        own = ", ".join(option for option in accepted if option not in (*sizes, "method")) or "none"
        raise TypeError(f"fit has no option {name!r} for {subject}. That method's own options are: {own}.")
    return {name: value for name, value in sizes.items() if name in accepted} | options


def as_plain(number: Any) -> Any:
    """For `json.dumps`: a NumPy or JAX number as Python's."""
    return number.tolist()
