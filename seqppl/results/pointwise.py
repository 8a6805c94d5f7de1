"""The pointwise log-likelihood, and the groups that ArviZ reads."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqppl.results.parameters import plain_labels
from seqppl.results.replay import Replay


def left_out(law: Any, y: Any, key: Any) -> Any:
    return law.leave_one_out(y)


def terms(replay: Replay, question: Any = left_out) -> np.ndarray:
    """[draw, time]; NaN at the times that are not scored."""
    replay.require_exact()
    scene = replay.scene()
    stacked = np.empty((replay.count, len(scene.data.values)))
    done = 0
    for chunk in replay.ask(question, scene):
        stacked[done : done + len(chunk)] = chunk
        done += len(chunk)
    return stacked


def _coords(index: pd.Index) -> tuple[str, dict[str, Any]]:
    if not isinstance(index, pd.MultiIndex):
        return "time", {"time": plain_labels(index)}
    levels = {name: ("step", plain_labels(index.get_level_values(k))) for k, name in enumerate(("sequence", "time"))}
    return "step", {"step": np.arange(len(index))} | levels


def observation_groups(replay: Replay, chains: int, *, log_likelihood: bool | None) -> dict[str, xr.Dataset]:
    """observed_data and log_likelihood, over the points that are scored."""
    if len(replay.outline.observed) != 1:
        return {}
    data, name = replay.scene().data, replay.outline.observed[0]
    kept = ~np.isnan(data.table).all(1)
    pointwise = None
    if log_likelihood or (log_likelihood is None and replay.outline.exact and not replay.feeds_back):
        replay.require_generative("LOO by point")
        pointwise = terms(replay)
        kept = ~np.isnan(pointwise[0])
    time, coords = _coords(data.index[kept])
    values = data.table[kept]
    observed = ((time, "column"), values) if values.shape[1] > 1 else (time, values[:, 0])
    groups = {"observed_data": xr.Dataset({name: observed}, coords)}
    if pointwise is not None:
        pointwise = (pointwise if kept.all() else pointwise[:, kept]).reshape(chains, -1, kept.sum())
        draws = {"chain": np.arange(chains), "draw": np.arange(pointwise.shape[1])}
        groups["log_likelihood"] = xr.Dataset({name: (("chain", "draw", time), pointwise)}, coords | draws)
    return groups
