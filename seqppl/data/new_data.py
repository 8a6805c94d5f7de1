"""Data that is put to a fitted model, read as the training data was."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from seqppl.data.convert import as_sequences
from seqppl.data.covariates import as_type_of
from seqppl.data.labels import labelled, listing
from seqppl.data.sequences import Sequences
from seqppl.data.times.clock import read_times
from seqppl.data.times.parsing import plain_name
from seqppl.data.wide import COLUMN_IDS, columns_as_sequences


def _column_names(data: Any) -> set[str]:
    if isinstance(data, Mapping | list | tuple) and len(data):
        data = next(iter(data.values() if isinstance(data, Mapping) else data))
    return {plain_name(name) for name in getattr(data, "columns", ())}


def _steps(data: Sequences) -> pd.Index | None:
    """The gaps between successive times, if the labels are times."""
    times = data.index.get_level_values(-1)
    if isinstance(times, pd.PeriodIndex):
        times = times.to_timestamp()
    if not (times.dtype.kind in "mM" or (times.dtype.kind in "iuf" and times.name is not None)) or data.starts.all():
        return None
    return (times[1:] - times[:-1])[~data.starts[1:]]


def _require_same_step(new: Sequences, training: Sequences) -> None:
    now, then = _steps(new), _steps(training)
    if now is None or then is None or (now.dtype.kind == "m") != (then.dtype.kind == "m"):
        return
    if now.dtype.kind != "m" and new.index.names[-1] != training.index.names[-1]:
        return
    # Months and business days differ in length, so only steps outside the whole training range count.
    if now.min() > 1.5 * then.max() or 1.5 * now.max() < then.min():
        raise ValueError(
            f"The model was fitted to time steps of {then.min()}, but the new data has steps of {now.min()}. "
            "Give it a row for every step, with NaN where nothing was observed."
        )


def _on_clock_of(training: Sequences, new: Sequences) -> Sequences:
    times = read_times(new.index.get_level_values(-1), training.index.get_level_values(-1))
    ids = new.index.get_level_values(0) if new.index.nlevels > 1 else None
    return replace(new, index=labelled(ids, times), clock=training.clock)


def read_like(data: Any, training: Sequences, covariates: Sequence[str], groups: Sequence[str]) -> Sequences:
    """`data`, with the columns, id, time and alphabet of `training`. `groups` have random intercepts."""
    present = _column_names(data)
    *ids, time = (name if plain_name(name) in present else None for name in training.index.names)
    named = all(plain_name(name) in present for name in training.columns)
    # Columns without names are known by their places.
    names = training.columns if named else [f"y{k}" for k in range(len(training.columns))]
    pairs = zip(names, training.columns, strict=True)
    alphabets = {name: training.alphabets[own] for name, own in pairs if own in training.alphabets}
    new = as_sequences(
        data,
        column=list(training.columns) if named else None,
        id=ids[0] if ids and not isinstance(data, Mapping | list | tuple) else None,
        time=time,
        symbols=training.symbols or alphabets or False,
        covariates=covariates,
        allow_unobserved=True,
        continuous=training.clock is not None,
    )
    if training.index.names[0] == COLUMN_IDS and present and len(new.lengths) == 1 and not named:
        new = columns_as_sequences(new)
    elif present and not named and len(new.columns) > 1 and training.columns[0] != "y0":
        raise ValueError(f"The model was fitted to the columns {listing(training.columns)}, which the new data lacks.")
    if training.clock is None:
        _require_same_step(new, training)
    else:
        new = _on_clock_of(training, new)
    trained = {} if training.covariates is None else dict(training.covariates.items())
    if new.covariates is not None:
        typed = {
            str(name): as_type_of(new.covariates[name], trained[name]) for name in trained if name in new.covariates
        }
        new = replace(new, covariates=new.covariates.assign(**typed))

    # A place in a list names no subject, so such a sequence is a new one.
    if isinstance(data, list | tuple) or new.index.nlevels == 1:
        own = pd.DataFrame(index=np.arange(len(new.values))) if new.covariates is None else new.covariates
        if by_id := [name for name in groups if name not in own and name not in trained]:
            subjects = np.repeat([f"(new subject {k})" for k in range(len(new.lengths))], new.lengths)
            new = replace(new, covariates=own.assign(**dict.fromkeys(by_id, subjects)))
    return new
