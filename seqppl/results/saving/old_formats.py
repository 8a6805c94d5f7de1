"""The descriptions in files of formats 1 and 2, laid out as the newest format has them."""

import io
import json
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqppl.results.saving import encoding

Arrays = dict[str, np.ndarray]
Groups = dict[str, xr.Dataset]


def _calendar(text: str) -> Any:
    """These formats kept a frequency as its text, which for a `DateOffset` is a display that pandas does not read."""
    if not (shown := re.fullmatch(r"<(?:(\d+) \* )?DateOffsets?(?:: (.*))?>", text)):
        return text
    lengths = {unit: int(count) for unit, count in re.findall(r"(\w+)=(-?\d+)", shown[2] or "")}
    return pd.DateOffset(int(shown[1] or 1), **lengths)


def _sequences(described: dict[str, Any], values: np.ndarray, table_bytes: np.ndarray) -> dict[str, Any]:
    table = pd.read_parquet(io.BytesIO(table_bytes.tobytes()))
    levels = len(described["index"])
    index = table.set_index(list(table.columns[:levels])).index.set_names(described["index"])
    # The text leaves out holidays and opening hours, and the dates then keep no frequency.
    if described["frequency"] and described["frequency"] != "C":
        with suppress(ValueError):
            index = pd.DatetimeIndex(index, freq=_calendar(described["frequency"]))
    names, symbols = described["covariates"], described["symbols"]
    return {
        "values": values,
        "index": index,
        "lengths": tuple(described["lengths"]),
        "columns": tuple(described["columns"]),
        "symbols": None if symbols is None else tuple(tuple(one) if isinstance(one, list) else one for one in symbols),
        "covariates": table.iloc[:, levels:].set_axis(names, axis=1) if names else None,
    }


def _estimate(old: dict[str, Any], arrays: Arrays, groups: Groups) -> dict[str, Any]:
    """What both formats kept in the same way."""
    stats = {str(name): value.values for name, value in groups.get("sample_stats", {}).items()}
    optional = {name: arrays.get(name) for name in ("trace", "log_weights")}
    return optional | {"sample_stats": stats, "numbers": old["numbers"], "problems": old["problems"]}


def _sequence_fit(attributes: dict[str, Any], arrays: Arrays, groups: Groups) -> dict[str, Any]:
    old = json.loads(attributes["description"])
    parts: dict[str, Arrays] = {}
    for k, (part, name) in enumerate(old["arrays"]):
        parts.setdefault(part, {})[name] = arrays[f"array{k}"]
    other, model = parts["other"], old["model"]
    reported = {name: groups["posterior"][name.replace("/", "|")].values for name in old["posterior"]}
    estimate = _estimate(old, other, groups) | {
        "draws": reported | parts.get("draws", {}),
        "errors": {part.partition(".")[2]: named for part, named in parts.items() if part.startswith("errors.")},
        "mode_stats": parts.get("mode_stats", {}),
        "mode_values": parts.get("mode_values", {}),
    }
    return {
        "method": old["method"],
        "model": model | {key: encoding.decode(model[key], {}) for key in model.keys() & {"scales", "fixed", "priors"}},
        "data": _sequences(old["data"], other["values"], other["table"]),
        "estimate": estimate,
        "log_likelihood": old["witness"],  # this format's key for the reference log-likelihood
    }


def _checked_description(attributes: dict[str, Any], arrays: Arrays, groups: Groups) -> dict[str, Any]:
    total = 0
    for named in (arrays, groups["posterior"]):
        for name in sorted(map(str, named)):
            total = zlib.crc32(np.ascontiguousarray(named[name]), total)
    if total != attributes["checksum"]:
        raise ValueError("its checksum does not match")
    return json.loads(arrays.pop("description").tobytes())


def _tagger(attributes: dict[str, Any], arrays: Arrays, groups: Groups) -> dict[str, Any]:
    old = _checked_description(attributes, arrays, groups)

    def part(prefix: str) -> Arrays:
        return {name.partition(".")[2]: value for name, value in arrays.items() if name.startswith(f"{prefix}.")}

    settings = old["settings"] and encoding.decode(old["settings"], {}) | {"tags": old["settings"]["tags"]}
    index = _sequences(old["data"], arrays["tags"], arrays["table"])["index"]
    errors = {key: part(key) for key in ("sd", "lower", "upper") if part(key)}
    return old | {
        "settings": settings,
        "scales": part("scales"),
        "matrix": part("matrix"),
        "corpus": {"tags": arrays["tags"], "lengths": arrays["lengths"], "index": index, "words": old["words"]},
        "estimate": _estimate(old, arrays, groups) | {"errors": errors},
    }


def _word_vectors(attributes: dict[str, Any], arrays: Arrays, groups: Groups) -> dict[str, Any]:
    old = _checked_description(attributes, arrays, groups)
    return old | {"counts": arrays.pop("counts"), "records": arrays}


READERS: dict[tuple[int, str], Callable[[dict[str, Any], Arrays, Groups], dict[str, Any]]] = {
    (1, "sequence"): _sequence_fit,
    (2, "tagger"): _tagger,
    (2, "word_vectors"): _word_vectors,
}
