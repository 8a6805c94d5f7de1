"""The share of a panel's subjects in each state over time: as the data shows it, and as the model expects it."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from seqppl.data import Sequences
from seqppl.data.inserting import with_times
from seqppl.density.observed import ObservedData
from seqppl.results import questions, rates, states, survey
from seqppl.results.normal_draws import interval
from seqppl.results.replay import Replay

_POINTS, _MAX_STEPS = 21, 100
# By default the table ends where only this share of the subjects is still followed.
_LAST_SHARE = 0.05
# The draws are thinned to make so many rows in all, within these bounds.
_ROWS_IN_ALL, _DRAWS = 3_000_000, (40, 400)


def _times(data: Sequences, followed: np.ndarray, times: Any) -> np.ndarray:
    horizon = np.quantile(followed, 1 - _LAST_SHARE, method="higher")
    if times is None:
        if data.clock is None:
            return np.unique(np.linspace(0, horizon, _MAX_STEPS + 1).round())
        return np.linspace(0, horizon, _POINTS)
    grid = np.unique(np.asarray(times, float) if data.clock is None else data.clock.span(times))
    if not (len(grid) and ((grid >= 0) & (grid <= followed.max())).all() and (data.clock or not (grid % 1).any())):
        kind = "lengths of time" if data.clock else "numbers of steps"
        raise ValueError(f"times are {kind} since a subject's first row, from 0 to {followed.max():g}; got {times!r}.")
    return grid


def _absorbed(probs: np.ndarray, since: np.ndarray, starts: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """[time, state]: Aalen and Johansen's estimate of the share in each absorbing state, from its probability by row.

    A plain count would keep the dead in view after the living of their time had dropped out of it.
    """
    later = np.flatnonzero(~starts)
    times, (opened, closed) = np.unique(since[[later - 1, later]], return_inverse=True)
    opened, closed, alive = opened.ravel(), closed.ravel(), 1 - probs[later - 1].sum(1)
    change = np.bincount(opened, alive, len(times)) - np.bincount(closed, alive, len(times))
    at_risk, entries = np.r_[0, change.cumsum()[:-1]], np.zeros((len(times), probs.shape[1]))
    np.add.at(entries, closed, probs[later] - probs[later - 1])
    hazards = (entries / np.where(at_risk > 0, at_risk, np.inf)[:, None]).clip(0, 1)
    at_start = probs[starts].mean(0)
    surviving = (1 - at_start.sum()) * np.cumprod(np.r_[1, 1 - hazards.sum(1)[:-1]].clip(0))
    return (at_start + (surviving[:, None] * hazards).cumsum(0))[np.searchsorted(times, grid, "right") - 1]


def _unobserved(replay: Replay, obs: ObservedData, sequence: np.ndarray, spans: np.ndarray) -> tuple[ObservedData, Any]:
    """The subjects with all that the model predicts left out, and their rows at these times since the first."""
    data, values = obs.data, obs.data.values.copy()
    values[survey.scored_rows(replay, obs)] = np.nan
    rows = np.flatnonzero(data.starts)[sequence] + spans.astype(int)
    if data.clock is None and replay.law.known is None:
        return obs.with_values(values), rows
    covariates, needed = data.covariates, replay.model.needed_ahead
    if covariates is not None:
        labels = {name: covariates[name].where(data.starts) for name in covariates if name not in needed}
        covariates = covariates.assign(**labels)
    blank = replace(data, values=values, covariates=covariates)
    if data.clock is not None:
        first = data.index.get_level_values(-1)[data.starts]
        blank, rows = with_times(blank, sequence, data.clock.later(first[sequence], spans), needed)
    return replay.observe(blank), rows


def prevalence(replay: Replay, spread: Replay | None, times: Any) -> pd.DataFrame:
    states.require_discrete(replay)
    obs = replay.observe()
    data, count, sequence = obs.data, len(obs.data.lengths), obs.data.starts.cumsum() - 1
    since = data.elapsed - data.elapsed[data.starts][sequence]
    followed = since[np.cumsum(data.lengths) - 1]
    grid = _times(data, followed, times)
    # A visit that falls on a time of the table counts there in any unit, however it was rounded.
    slack = 1e-9 * followed.max()
    point, subject = np.nonzero(grid[:, None] <= followed + slack)

    probs = states.state_table(replay, questions.smoothed, obs, 0.5).to_numpy()
    latest = np.searchsorted(sequence + 1j * since, subject + 1j * (grid[point] + slack), "right") - 1
    observed, subjects = np.zeros((len(grid), probs.shape[1])), np.bincount(point, minlength=len(grid))
    np.add.at(observed, point, probs[latest])
    observed /= subjects[:, None]
    if rates.in_continuous_time(replay) and (final := rates.reachable(replay).sum(1) == 1).any():
        observed[:, final] = _absorbed(probs[:, final], since, data.starts, grid + slack)
        living = observed[:, ~final].sum(1, keepdims=True)
        observed[:, ~final] *= (1 - observed[:, final].sum(1, keepdims=True)) / np.where(living > 0, living, np.nan)
        point, subject = np.divmod(np.arange(len(grid) * count), count)

    blank, rows = _unobserved(replay, obs, subject, grid[point])
    averaging = csr_array((1 / np.bincount(point)[point], (point, np.arange(len(point)))))

    def expected(among: Replay) -> np.ndarray:
        count = min(int(np.clip(_ROWS_IN_ALL // len(blank.data.values), *_DRAWS)), among.count)
        chunks = among.ask(questions.filtered, blank, draws=count, rows=rows)
        return np.stack([averaging @ own for chunk in chunks for own in chunk])

    draws, labels = expected(replay), replay.state_labels(probs.shape[1])
    columns = {
        "subjects": subjects.repeat(len(labels)),
        "observed": observed.ravel(),
        "expected": draws.mean(0).ravel(),
    }
    index = pd.MultiIndex.from_product([grid if data.clock else grid.astype(int), labels], names=["time", "state"])
    return pd.DataFrame(columns | interval(draws if spread is None else expected(spread)), index)
