"""A fit as tables for a terminal or a CSV file."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from seqppl import Fit

_MAX_ROWS_PRINTED = 200


def say(text: str) -> None:
    # A label that the console cannot show is escaped, as it is on standard error.
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough, but there may still be files to write.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def state_table(fit: Fit) -> pd.DataFrame:
    if not fit.has_discrete_states:
        return fit.smooth()
    # Each compiles a program of its own, and the two can do so side by side.
    with ThreadPoolExecutor(1) as pool:
        probabilities = pool.submit(fit.smooth)
        return pd.concat([fit.viterbi(), probabilities.result().rename(columns=lambda state: f"P({state})")], axis=1)


def spells(states: pd.DataFrame, fit: Fit) -> pd.DataFrame:
    """The best path as spells, each with the mean probability of its state."""
    path = states["state"]
    spell = ((path != path.shift()).to_numpy() | fit.observed.starts).cumsum()
    own = states.to_numpy()[np.arange(len(path)), states.columns.get_indexer("P(" + path.astype(str) + ")")]
    rows = states.index.to_frame(index=False).assign(_state=path.to_numpy(), _probability=own.astype(float))
    *ids, time = rows.columns[:-2]
    return rows.groupby(spell).agg(
        **{str(name): (name, "first") for name in ids},
        **{"from": (time, "first"), "to": (time, "last"), "steps": (time, "size")},
        state=("_state", "first"),
        probability=("_probability", "mean"),
    )


def flat(table: pd.DataFrame) -> pd.DataFrame:
    if table.columns.nlevels == 1:
        return table
    names = [
        f"P({name})" if kind in ("state", "probability") else f"{name} {kind}".strip() for kind, name in table.columns
    ]
    return table.set_axis(names, axis=1)


def _number(value: float, digits: int = 4) -> str:
    return "" if np.isnan(value) else f"{value:.{digits}g}"


def show(title: str, table: pd.DataFrame, *, index: bool = True) -> None:
    cells = table.copy()
    # Far from zero, a value needs more digits before its uncertainty shows.
    spread = table.filter(regex=r"(^| )sd$").min(axis=1)
    for name, column in table.select_dtypes("float").items():
        decimals = {"r_hat": 3, "ess_bulk": 0, "ess_tail": 0, "probability": 2}.get(
            str(name), 3 if str(name).startswith("P(") else None
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            digits = np.nan_to_num(np.log10(column.abs() / spread) + 3, nan=4, posinf=4).clip(4, 15).astype(int)
        cells[name] = [
            _number(x, n) if decimals is None or np.isnan(x) else f"{x:.{decimals}f}"
            for x, n in zip(column, digits, strict=True)
        ]
    say(f"\n{title}\n{cells.to_string(index=index, max_rows=_MAX_ROWS_PRINTED, min_rows=40)}")
