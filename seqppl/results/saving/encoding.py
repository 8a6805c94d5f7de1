"""Values as JSON and numeric arrays, which a file can hold.

Reading them back runs no code from the file: a name in it can only choose among the classes that are allowed here.
"""

import datetime
import inspect
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro.distributions import Distribution, constraints

from seqppl.results.saving import pandas_encoding
from seqppl.results.saving.pandas_encoding import NotPortable
from seqppl.runtime.placement import on_host
from seqppl.runtime.portable import portable

_MAX_INLINE = 256
_NUMERIC_KINDS = "biuf"
# A covariance may be given in any one of these ways, and is then an attribute in all of them.
_OTHER_FORMS = ("covariance_matrix", "precision_matrix", "scale_matrix", "rate_matrix")
_CONSTANTS = {"NA": pd.NA, "NaT": pd.NaT} | {
    name: value for name, value in vars(constraints).items() if isinstance(value, constraints.Constraint)
}
# For each kind of value: its class, its parts, and how to put them together. A subclass comes before its base.
_KINDS: dict[str, tuple[Any, Callable[[Any], Any], Callable[..., Any]]] = pandas_encoding.KINDS | {
    "tuple": (tuple, list, lambda *items: items),
    "pairs": (Mapping, lambda mapping: [list(pair) for pair in mapping.items()], lambda *pairs: dict(pairs)),
    "range": (range, lambda span: [span.start, span.stop, span.step], range),
    "bytes": (bytes, lambda value: [value.hex()], bytes.fromhex),
    "decimal": (Decimal, lambda value: [str(value)], Decimal),
    "fraction": (Fraction, lambda value: [value.numerator, value.denominator], Fraction),
    "uuid": (UUID, lambda value: [value.hex], UUID),
    "datetime": (datetime.datetime, lambda value: [pd.Timestamp(value)], pd.Timestamp.to_pydatetime),
    "date": (datetime.date, lambda value: [value.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda value: [value.isoformat()], datetime.time.fromisoformat),
    "timedelta": (datetime.timedelta, lambda span: [span.days, span.seconds, span.microseconds], datetime.timedelta),
    "support": (
        constraints.independent,
        lambda support: [support.base_constraint, support.reinterpreted_batch_ndims],
        constraints.independent,
    ),
    "scalar": (np.generic, lambda value: [np.asarray(value)], lambda array: array[()]),
}


def encode(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The value as JSON. Its large arrays are put into `arrays`, and named there."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [encode(item, arrays) for item in value]
    if isinstance(value, dict) and all(type(key) is str for key in value):
        return {"dict": {key: encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, np.ndarray | jax.Array):
        return _encode_array(np.asarray(value), arrays)
    if isinstance(value, Distribution):
        arguments = {key: encode(item, arrays) for key, item in _arguments(value).items()}
        return {"distribution": type(value).__name__, "arguments": arguments}
    for name, constant in _CONSTANTS.items():
        if value is constant:
            return {"constant": name}
    for name, (kind, parts, _) in _KINDS.items():
        if isinstance(value, kind):
            return {"kind": name, "parts": encode(parts(value), arrays)}
    raise NotPortable(f"{value!r}, of the type {type(value).__name__}")


def is_portable(value: Any) -> bool:
    try:
        with on_host():
            encode(value, {})
    except NotPortable:
        return False
    return True


def decode(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [decode(item, arrays) for item in value]
    match value:
        case {"dict": items}:
            return {key: decode(item, arrays) for key, item in items.items()}
        case {"stored": name}:
            return arrays[name]
        case {"array": entries, "dtype": str(dtype), "shape": shape} if np.dtype(dtype).kind in _NUMERIC_KINDS:
            return np.array(entries, dtype).reshape(shape)
        case {"distribution": name, "arguments": arguments}:
            return _distribution(name, {key: decode(item, arrays) for key, item in arguments.items()})
        case {"constant": name}:
            return _CONSTANTS[name]
        case {"kind": name, "parts": list(parts)}:
            return _KINDS[name][2](*decode(parts, arrays))
        case dict():
            raise ValueError(f"an entry has the unknown fields {list(value)}")
    return value


def _encode_array(array: np.ndarray, arrays: dict[str, np.ndarray]) -> Any:
    if array.dtype.kind not in _NUMERIC_KINDS or array.dtype.itemsize > 8:
        raise NotPortable(f"an array of {array.dtype}")
    if array.size <= _MAX_INLINE or array.dtype == np.float16:
        return {"array": array.tolist(), "dtype": array.dtype.name, "shape": array.shape}
    name = f"array{len(arrays)}"
    arrays[name] = array.astype(array.dtype.newbyteorder("="), copy=False)
    return {"stored": name}


def _one_form(arguments: dict[str, Any]) -> dict[str, Any]:
    return {key: item for key, item in arguments.items() if key not in _OTHER_FORMS or "scale_tril" not in arguments}


def _distribution(name: str, arguments: dict[str, Any]) -> Distribution:
    family = vars(dist).get(name)
    if not (isinstance(family, type) and issubclass(family, Distribution)):
        raise ValueError(f"{name!r} is not a distribution")
    return family(**_one_form(arguments))


def _arguments(law: Distribution) -> dict[str, Any]:
    """Those of its constructor, once they have been seen to give the same distribution again."""
    family = type(law)
    try:
        names = _one_form(dict(inspect.signature(family).parameters))
        arguments = {key: getattr(law, key) for key in names if key != "validate_args"}
        if any(map(inspect.ismethod, arguments.values())):
            raise AttributeError("An argument is not kept under its own name.")
        again = _distribution(family.__name__, arguments)
        pairs = zip(jax.tree.leaves(portable(law)), jax.tree.leaves(portable(again)), strict=True)
        if type(again) is family and again.shape() == law.shape() and all(np.allclose(*pair, atol=0) for pair in pairs):
            return arguments
    except (AttributeError, AssertionError, TypeError, ValueError) as error:
        raise NotPortable(f"a {family.__name__}") from error
    raise NotPortable(f"a {family.__name__}")
