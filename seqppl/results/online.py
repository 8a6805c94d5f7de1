"""Filtering one observation at a time."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import logsumexp

from seqppl.data import Sequences, as_sequences, with_future
from seqppl.infer.compiling import for_all, over_draws, random_keys
from seqppl.infer.program import sequence_sites
from seqppl.results import states
from seqppl.results.replay import Replay

_CHUNK = 50


def _law(program: Any, values: Any, key: Any, y: Any) -> Any:
    return sequence_sites(replace(program, noise=key).replay(values))[0]["fn"].laid_out(len(y))


@over_draws
def _last_state(shared: Any, draw: Any) -> Any:
    (program, y), (values, key) = shared, draw
    return _law(program, values, key, y).last_state(y)


@over_draws
def _advance(shared: Any, draw: Any) -> Any:
    (program, y), (values, key, state) = shared, draw
    state, result = _law(program, values, key, y).advance(state, y)
    return state, states.marginals(result), result.log_likelihood


class OnlineFilter:
    """Follows one sequence as it grows. The parameters' posterior stays as it was fitted.

    Each `update` costs the same, however many came before, and gives the last row of `Fit.filter` on all
    the data so far.

    Attributes:
        log_score: log p(latest observation | those before it).
    """

    def __init__(self, replay: Replay, history: Sequences, level: float) -> None:
        scene = replay.scene(history)
        replay.require_generative("An online filter")
        replay.require_possible(scene)
        if len(scene.data.lengths) > 1:
            raise ValueError("An online filter follows one sequence. Pass that sequence's data so far.")
        if not np.array_equal(scene.data.table, history.table, equal_nan=True):
            raise ValueError("An online filter needs a model that observes its data as it is, with obs=y.")
        if replay.law.varying and not replay.model.covariates:
            raise ValueError("An online filter needs what varies over time to come from covariates=.")
        self._replay, self._level, self._shape = replay, level, scene.data.values.shape[1:]
        # The last few rows are enough to continue the labels.
        self._recent = _tail(history)
        self._chunk = min(_CHUNK, replay.count)
        self._rng = np.random.default_rng(0)
        self.log_score = np.nan
        with jax.enable_x64(True):
            self._state = for_all(_last_state, (scene.program, scene.y), (replay.draws, self._keys()), self._chunk)

    def _keys(self) -> np.ndarray:
        return random_keys(self._rng, self._replay.count)

    def _encode(self, value: Any) -> np.ndarray:
        training = self._replay.data
        if isinstance(value, dict | pd.Series):
            value = [value[name] for name in training.columns]
        cells = np.ravel(np.array(value, dtype=object))
        if pd.isna(cells).all():
            return np.full((1, *training.values.shape[1:]), np.nan)
        if len(cells) != len(training.columns):
            raise ValueError(f"An observation has {len(training.columns)} values here, but {len(cells)} were given.")
        seen = ~pd.isna(cells)
        row = np.full(len(cells), np.nan)
        row[seen] = as_sequences(cells[seen], symbols=training.symbols or False).values
        return row.reshape(1, *training.values.shape[1:])

    def update(self, value: Any, **covariates: Any) -> pd.Series:
        """Take the next observation, which may be NaN, and return the law of the state given all so far."""
        replay = self._replay
        future = {name: [value] for name, value in covariates.items()}
        if unknown := sorted(covariates.keys() - set(replay.model.covariates)):
            raise TypeError(f"The model has no covariate {unknown[0]!r}.")
        recent, is_new = with_future(self._recent, 1, future, list({*replay.model.needed_ahead, *covariates}))
        recent.values[is_new] = self._encode(value)
        step = replay.read(recent.select(is_new))
        program = replay.program.on(step) if replay.law.varying else replay.program
        with jax.enable_x64(True):
            shared = (program, step.values.reshape(1, *self._shape))
            state, marginals, terms = for_all(_advance, shared, (replay.draws, self._keys(), self._state), self._chunk)
        if np.isneginf(terms).any():
            raise ValueError(
                f"The observation at {step.label(0)} is impossible under the fitted model, and was not taken."
            )
        self._state, self._recent = state, _tail(recent)
        self.log_score = float(logsumexp(terms) - np.log(replay.count))
        return states.tabulate(replay, [marginals], replay.count, step.index, self._level).iloc[0]


def _tail(data: Sequences, rows: int = 32) -> Sequences:
    return data.select(np.arange(len(data.values)) >= len(data.values) - rows)
