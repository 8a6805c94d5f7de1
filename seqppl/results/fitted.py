"""The fitted values, which in a gap are those of the missing value itself."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from seqppl.density.observed import ObservedData
from seqppl.distributions import SequenceDistribution
from seqppl.distributions.emission import select
from seqppl.results import emission_mixture
from seqppl.results.emissions import weighted_samples
from seqppl.results.forecasts import path_count
from seqppl.results.history import require_scored
from seqppl.results.predictive import Prediction
from seqppl.results.replay import Replay


def _fresh(law: SequenceDistribution, y: Any, key: Any) -> Any:
    if law.provides("fresh"):
        return law.fresh(key, y)
    if not (law.state_kind == "discrete" and law.provides("emission") and law.provides("smooth")):
        return y
    state_key, value_key = jax.random.split(key)
    probs, values = weighted_samples(law, y, value_key)
    return select(values, jax.random.categorical(state_key, jnp.log(probs)))


def _fresh_or_imputed(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return jnp.where(jnp.isnan(y), law.impute(key, y), _fresh(law, y, key))


def _beside_observed(replay: Replay, obs: ObservedData) -> np.ndarray:
    """[row, column]: the gaps that another column of the same row speaks of, even given the state."""
    missing = np.isnan(obs.data.table)
    if not emission_mixture.has_emissions(replay):
        return np.zeros_like(missing)
    joint = emission_mixture.wrappers(replay.law.emission, 0)[-1].event_dim > 0
    return missing & ~missing.all(1, keepdims=True) & joint


def fitted(replay: Replay, obs: ObservedData, shares: dict[str, float], seed: int) -> pd.DataFrame:
    replay.site.require_generative("Fitted values")
    replay.require_possible(obs)
    data = obs.data

    def simulate(rows: np.ndarray) -> np.ndarray:
        question = _fresh if data.complete else _fresh_or_imputed
        paths = replay.collect(question, obs, draws=path_count(replay, obs), seed=seed, rows=rows)
        return paths.reshape(len(paths), len(rows), -1).astype(float, copy=False)

    prediction = Prediction(replay, obs, np.arange(len(data.values)), simulate)
    table = prediction.table(shares)
    if (informed := _beside_observed(replay, obs)).any():
        rows = np.flatnonzero(informed.any(1))
        own = np.tile(informed[rows], len(shares) + 2)
        table.iloc[rows] = np.where(own, prediction.simulated_table(rows, shares), table.iloc[rows])
    if table.isna().any(axis=None):
        require_scored(replay, obs, "to fill in the gaps")
    return table
