"""What the law of a stay implies, for a model whose stays are not geometric."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from seqppl.arguments import require_whole
from seqppl.distributions import SequenceDistribution, UnsupportedQuery
from seqppl.kernels import discrete
from seqppl.results import states
from seqppl.results.dynamics import interval_table
from seqppl.results.replay import Replay

MAX_STEPS = 10_000
_DRAWS = 400


def has_stays(replay: Replay) -> bool:
    return replay.law.provides("stay") and not replay.law.markov


@dataclass(frozen=True)
class _Lengths:
    steps: int

    def __call__(self, law: SequenceDistribution, y: Any, key: Any) -> Any:
        return jnp.exp(law.stay().log_prob(jnp.arange(1, self.steps + 1)[:, None]))[None]


def _shares(law: SequenceDistribution, y: Any, key: Any) -> Any:
    time_spent = discrete.stationary(jnp.asarray(law.transition)) * law.stay().mean
    return (time_spent / time_spent.sum())[None]


def _require_one_law(replay: Replay) -> None:
    if not has_stays(replay):
        raise UnsupportedQuery("This is for a semi-Markov model. For geometric stays, see dwell_times().")
    if replay.law.batch_shape or "transition" in replay.law.varying:
        raise UnsupportedQuery("This needs stays and moves that are the same for all sequences and times.")


def lengths(replay: Replay, steps: int | None) -> pd.DataFrame:
    _require_one_law(replay)
    if steps is None:
        steps = int(np.clip(3 * np.median(states.mean_stays(replay), 0).max(), 5, MAX_STEPS))
    if require_whole("steps", steps, minimum=1) > MAX_STEPS:
        raise ValueError(f"steps is {steps:,}, and the limit is {MAX_STEPS:,}.")
    draws = replay.collect(_Lengths(steps), replay.observe(), draws=min(replay.count, _DRAWS))
    levels = pd.RangeIndex(1, steps + 1, name="steps"), replay.state_labels(replay.law.states)
    return interval_table(draws, pd.MultiIndex.from_product(levels))


def long_run(replay: Replay) -> pd.DataFrame:
    """Each state's share of the stays, weighted by how long they last."""
    _require_one_law(replay)
    draws = replay.collect(_shares, replay.observe())
    if np.isnan(draws).any():
        raise UnsupportedQuery("The states fall into two groups that are never left, so there is no unique long run.")
    return interval_table(draws, replay.state_labels(replay.law.states))
