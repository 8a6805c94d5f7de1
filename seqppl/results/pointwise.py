"""The pointwise log-likelihood, and the groups that ArviZ reads."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from seqppl.distributions import SequenceDistribution
from seqppl.results import arviz_adapter, deferred
from seqppl.results.asking import Question, one_step
from seqppl.results.parameters import plain_labels
from seqppl.results.replay import Replay

# With more values than this, the pointwise log-likelihood is computed when it is read, and LOO goes by blocks.
MAX_HELD = 20_000_000
_BLOCK_CELLS = 5_000_000


def left_out(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.leave_one_out(y)


def terms(replay: Replay, question: Question = left_out) -> np.ndarray:
    """[draw, time]; NaN at the times that are not scored."""
    return replay.collect(question, replay.observe())


def _part(replay: Replay, question: Question, scored: np.ndarray, draws: np.ndarray) -> Iterator[np.ndarray]:
    return (chunk[:, scored] for chunk in replay.ask(question, replay.observe(), chosen=draws))


def held_out(
    replay: Replay, question: Question, kept: np.ndarray, chains: int, efficiency: float, *, by_sequence: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each point that is kept, or each sequence of them: its PSIS score, its Pareto k, and its score in sample."""
    obs = replay.observe()
    chunks = (chunk[:, kept] for chunk in replay.ask(question, obs))
    units = int(kept.sum())
    if by_sequence:
        firsts = np.flatnonzero(np.diff(obs.data.starts.cumsum()[kept], prepend=0))
        chunks, units = (np.add.reduceat(chunk, firsts, axis=1) for chunk in chunks), len(firsts)
    cells = MAX_HELD if replay.count * units <= MAX_HELD else min(_BLOCK_CELLS, MAX_HELD)
    blocks = [
        (*arviz_adapter.leave_one_out(block.reshape(chains, -1, block.shape[1]), efficiency), logsumexp(block, 0))
        for block in deferred.by_columns(chunks, (replay.count, units), cells)
    ]
    scores, pareto_k, totals = map(np.concatenate, zip(*blocks, strict=True))
    return scores, pareto_k, totals - np.log(replay.count)


def _coords(index: pd.Index) -> tuple[str, dict[str, Any]]:
    if not isinstance(index, pd.MultiIndex):
        return "time", {"time": plain_labels(index)}
    levels = {name: ("step", plain_labels(index.get_level_values(k))) for k, name in enumerate(("sequence", "time"))}
    return "step", {"step": np.arange(len(index))} | levels


def observation_groups(replay: Replay, chains: int, *, log_likelihood: bool | None) -> dict[str, xr.Dataset]:
    return scored_groups(replay, chains, log_likelihood=log_likelihood)[0] if len(replay.info.observed) == 1 else {}


def scored_groups(
    replay: Replay, chains: int, question: Question = left_out, *, log_likelihood: bool | None
) -> tuple[dict[str, xr.Dataset], np.ndarray]:
    """observed_data and log_likelihood, over the points that are scored; and a mask of those points."""
    data, name = replay.observe().data, replay.info.observed[0]
    kept = ~np.isnan(data.table).all(1)
    pointwise = None
    if log_likelihood is None:
        valid = question is one_step or (replay.law.provides("leave_one_out") and not replay.site.feeds_back)
        log_likelihood = replay.info.exact and valid
    if log_likelihood:
        if question is left_out:
            replay.site.require_generative("LOO by point")
        replay.require_exact()
        if replay.count == 1 or replay.count * len(kept) <= MAX_HELD:
            pointwise = terms(replay, question)
            kept = ~np.isnan(pointwise[0])
            pointwise = (pointwise if kept.all() else pointwise[:, kept]).reshape(chains, -1, kept.sum())
        else:
            kept = ~np.isnan(next(replay.ask(question, replay.observe()))[0])
            shape = (chains, replay.count // chains, int(kept.sum()))
            pointwise = deferred.on_demand(partial(_part, replay, question, np.flatnonzero(kept)), shape)
    time, coords = _coords(data.index[kept])
    values = data.table[kept]
    observed = ((time, "column"), values) if values.shape[1] > 1 else (time, values[:, 0])
    groups = {"observed_data": xr.Dataset({name: observed}, coords)}
    if pointwise is not None:
        draws = {"chain": np.arange(chains), "draw": np.arange(pointwise.shape[1])}
        groups["log_likelihood"] = xr.Dataset({name: xr.Variable(("chain", "draw", time), pointwise)}, coords | draws)
    return groups, kept
