"""Models and data as plain values that a file can hold. Reading them back runs no code from the file."""

import inspect
import io
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro.distributions import Distribution

from seqppl import zoo
from seqppl.data import Sequences
from seqppl.data.labels import as_text_categories
from seqppl.zoo import Model
from seqppl.zoo.custom import Custom

_WRAPPERS = {
    "Independent": ("base_dist", "reinterpreted_batch_ndims"),
    "ExpandedDistribution": ("base_dist", "batch_shape"),
}


class NotPortable(Exception):
    """Only the user can supply this again."""


def encode(value: Any) -> Any:
    if isinstance(value, Distribution):
        name = type(value).__name__
        if getattr(dist, name, None) is not type(value):
            raise NotPortable
        wanted = _WRAPPERS.get(name) or [
            key for key in inspect.signature(type(value)).parameters if key != "validate_args"
        ]
        if name == "MultivariateNormal":
            wanted = ["loc", "scale_tril"]
        if not all(hasattr(value, key) for key in wanted):
            raise NotPortable
        return {"distribution": name, "arguments": {key: encode(getattr(value, key)) for key in wanted}}
    if isinstance(value, dict):
        return {"dict": {key: encode(item) for key, item in value.items()}}
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return {"array": np.asarray(value).tolist(), "dtype": value.dtype.name, "shape": value.shape}
    if value is None or isinstance(value, bool | int | float | str | tuple):
        return value
    raise NotPortable


def decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "dict" in value:
        return {key: decode(item) for key, item in value["dict"].items()}
    if "array" in value:
        return np.array(value["array"], value["dtype"]).reshape(value["shape"])
    family = getattr(dist, value["distribution"])
    if not (isinstance(family, type) and issubclass(family, Distribution)):
        raise ValueError(f"{value['distribution']} is not a distribution.")
    return family(**{key: decode(item) for key, item in value["arguments"].items()})


def describe_model(model: Model) -> dict[str, Any]:
    described = {"name": repr(model), "scales": encode(model.scales), "fixed": encode(model.fixed)}
    if isinstance(model, Custom):
        return described | {"custom": {"columns": list(model.columns), "whole": model.whole}}
    try:
        if getattr(zoo, type(model).__name__, None) is type(model):
            described |= {
                "priors": encode(model.priors),
                "zoo": type(model).__name__,
                "settings": model.settings(),
            }
    except NotPortable:
        pass
    return described


def rebuild_model(described: dict[str, Any], data: Sequences, given: Any) -> Model:
    if given is None and "zoo" not in described:
        raise ValueError(
            f"This file holds a fit of {described['name']}, which has code or priors of your own. "
            "Pass that model too: seqppl.load(path, model)."
        )
    if given is None:
        family = getattr(zoo, described["zoo"])
        given = family(**described["settings"], priors=decode(described["priors"]))
    elif not isinstance(given, Model):
        given = Custom(given, **described.get("custom", {}))
    model = given.prepared(data, decode(described["fixed"]))
    if "zoo" not in described or type(model).__name__ == described["zoo"]:
        # The scales that the fit used, whatever rule this version has for them.
        model.scales |= decode(described["scales"])
    return model


def _plain(labels: pd.Index) -> pd.Index:
    return labels.astype(labels.categories.dtype) if isinstance(labels, pd.CategoricalIndex) else labels


def _uniform(column: pd.Series) -> pd.Series:
    mixed = column.dtype == object and pd.api.types.infer_dtype(column).startswith("mixed")
    # Parquet keeps a category's levels only if they are text.
    return as_text_categories(column) if mixed or isinstance(column.dtype, pd.CategoricalDtype) else column


def describe_data(data: Sequences) -> tuple[dict[str, Any], np.ndarray]:
    """All but the values: a description, and the labels and covariates as the bytes of a Parquet table."""
    covariates = pd.DataFrame() if data.covariates is None else data.covariates
    columns = [
        _plain(data.index.get_level_values(k)).to_series(index=range(len(data.index)))
        for k in range(data.index.nlevels)
    ]
    table = pd.DataFrame(
        {str(k): _uniform(column) for k, column in enumerate([*columns, *(covariates[name] for name in covariates)])}
    )
    described = {
        "lengths": data.lengths,
        "columns": data.columns,
        "symbols": data.symbols,
        "index": list(data.index.names),
        "frequency": data.index.freqstr if isinstance(data.index, pd.DatetimeIndex) else None,
        "covariates": list(covariates),
    }
    return described, np.frombuffer(table.to_parquet(), np.uint8)


def rebuild_data(described: dict[str, Any], values: np.ndarray, table_bytes: np.ndarray) -> Sequences:
    table = pd.read_parquet(io.BytesIO(table_bytes.tobytes()))
    levels = len(described["index"])
    index = table.set_index(list(table.columns[:levels])).index.set_names(described["index"])
    if described["frequency"] and described["frequency"] != "C":
        index = pd.DatetimeIndex(index, freq=described["frequency"])
    covariates = table.iloc[:, levels:].set_axis(described["covariates"], axis=1) if described["covariates"] else None
    symbols = None if described["symbols"] is None else tuple(described["symbols"])
    return Sequences(values, index, tuple(described["lengths"]), tuple(described["columns"]), symbols, covariates)
