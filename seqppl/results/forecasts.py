"""What comes next: forecasts, and the score of data under the fitted model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from seqppl.density.observed import ObservedData
from seqppl.distributions import SequenceDistribution
from seqppl.results import questions, states, survey
from seqppl.results.asking import Continuations, one_step
from seqppl.results.history import require_history
from seqppl.results.predictive import Prediction, symbol_table
from seqppl.results.replay import Replay

# Where intervals are simulated, the number of paths: as many as so many cells in all allow, within these bounds.
_SIMULATED_CELLS, _CONTINUED_CELLS = 2e7, 2e6
_PATHS, _CONTINUED_PATHS = (1000, 16_000), (1000, 64_000)
# Continued paths come from so many draws of the parameters, each of which needs a pass over the data.
_CONTINUED_PASSES = (250, 1000)
# A network reads the data once for each draw of its weights, and its steps are dear.
_PASSES, _NETWORK_PATHS = 100, 2000


def _imputed(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.impute(key, y)


def continued(
    replay: Replay, obs: ObservedData, rows: np.ndarray, seed: int, answer: str, draws: int, passes: int = _PASSES
) -> np.ndarray:
    """[pass, ...]: an answer of the law's `continuation`, from at least `draws` paths in all."""
    passes = min(passes, draws, replay.answers(obs))
    return replay.collect(Continuations(-(-draws // passes), answer), obs, draws=passes, seed=seed, rows=rows)


def path_count(replay: Replay, obs: ObservedData) -> int:
    """How many paths to draw, if each needs its own pass over the data."""
    # A likelihood is approximate where each pass is dear, so such a model gets the fewest.
    is_cheap = replay.law.likelihood == "exact"
    return int(np.clip(is_cheap * _SIMULATED_CELLS / replay.asker(obs).cells, *_PATHS))


def _continued_count(obs: ObservedData, rows: int) -> int:
    return int(np.clip(_CONTINUED_CELLS / (rows * obs.data.values[0].size), *_CONTINUED_PATHS))


def _continues(replay: Replay, obs: ObservedData) -> bool:
    return replay.law.provides("continuation") and not obs.batch


def simulate_future(
    replay: Replay, obs: ObservedData, rows: np.ndarray, seed: int, draws: int | None = None
) -> np.ndarray:
    """[draw, row, column]: joint draws at these rows, which follow all the data of their sequence."""
    columns = obs.data.values[0].size
    if replay.law.provides("network"):
        paths = continued(replay, obs, rows, seed, "sample", draws or _NETWORK_PATHS).swapaxes(0, 1)
    elif _continues(replay, obs):
        # A continuation begins where the data ends, which may be before these rows do.
        late, sequence = survey.late_rows(obs.data), obs.data.starts.cumsum()
        following = rows[np.searchsorted(rows, late).clip(max=len(rows) - 1)]
        on_the_way: np.ndarray = (late <= following) & (sequence[late] == sequence[following])
        runs = np.union1d(late[on_the_way], rows)
        draws = draws or _continued_count(obs, len(runs))
        affordable = int(np.clip(_SIMULATED_CELLS / replay.asker(obs).work, *_CONTINUED_PASSES))
        passes = replay.count if replay.thinned else affordable
        paths = continued(replay, obs, runs, seed, "sample", draws, passes).swapaxes(0, 1)
        paths = paths if len(runs) == len(rows) else paths[:, :, np.searchsorted(runs, rows)]
    else:
        paths = replay.collect(_imputed, obs, draws=draws or path_count(replay, obs), seed=seed, rows=rows)
    return paths.reshape(-1, len(rows), columns)[:draws].astype(float, copy=False)


def _usual_paths(replay: Replay, obs: ObservedData, rows: np.ndarray, seed: int) -> np.ndarray:
    """`simulate_future`, kept for the next forecast. Where it can, one set of paths serves all the usual horizons."""
    wanted, draws, count = rows, None, len(obs.data.lengths)
    # A panel's paths are dear. They are as many as half the horizon would get, and a shorter forecast draws its own.
    half = count * survey.HORIZON // 2
    if _continues(replay, obs) and replay.site.may_continue and (count == 1 or len(rows) >= half):
        obs, length, places = survey.with_horizon(replay, obs)
        wanted, late = rows if places is None else places[rows], survey.late_rows(obs.data)
        rows = late[late < length]
        draws = _continued_count(obs, len(rows) // 2) if count > 1 and len(wanted) <= 2 * half else None
    key = obs.digest, rows.tobytes(), seed, draws
    return replay.memo.get(key, lambda: simulate_future(replay, obs, rows, seed, draws))[:, rows.searchsorted(wanted)]


def simulate_marginals(replay: Replay, obs: ObservedData, rows: np.ndarray, seed: int, draws: int) -> np.ndarray:
    """`simulate_future`, where each value need only be right on its own. A Gaussian model then needs no paths."""
    if not replay.law.jointly_normal:
        return simulate_future(replay, obs, rows, seed, draws)
    passes = min(draws, replay.answers(obs))
    mean, variance = (
        moment.reshape(passes, len(rows), -1)[np.arange(draws) % passes]
        for moment in replay.collect(questions.value_moments, obs, draws=passes, rows=rows)
    )
    return np.random.default_rng(seed).normal(mean, np.sqrt(np.maximum(variance, 0)))


def forecast(replay: Replay, obs: ObservedData, rows: np.ndarray, shares: dict[str, float], seed: int) -> pd.DataFrame:
    """`shares` are those of `tables.named_shares`."""
    law, index = replay.law, obs.data.index[rows]
    replay.require_possible(obs)
    require_history(replay, obs, rows, "to forecast from")
    if law.provides("network") and obs.data.symbols is not None:
        probs = continued(replay, obs, rows, seed, "probs", _NETWORK_PATHS).mean(0)
        return symbol_table({obs.data.columns[0]: probs[:, : len(obs.data.symbols)]}, obs, index)
    table = Prediction(replay, obs, rows, lambda rows: _usual_paths(replay, obs, rows, seed)).table(shares)
    if not (states.is_discrete(replay) and law.provides("filter")) or (not law.hidden and obs.data.symbols is not None):
        return table
    if table.columns.nlevels == 1:
        table.columns = pd.MultiIndex.from_product([table.columns, [""]])
    probs = states.future_probabilities(replay, obs, rows)
    by_state = pd.DataFrame(probs, index, replay.state_labels(probs.shape[-1]))
    return pd.concat([table, pd.concat({"state": by_state}, axis=1)], axis=1).rename_axis(columns=[None, None])


def log_scores(
    replay: Replay, obs: ObservedData, rows: np.ndarray | None = None, given: ObservedData | None = None
) -> np.ndarray:
    """log p(y[t] | y[:t]), with the parameters averaged over the draws.

    New groups' intercepts are integrated over, given the values before each row, or else those of `given`.
    """
    chunks: Iterator[np.ndarray]
    if given is None and (groups := replay.new_groups(obs)):
        chunks = (part.log_scores()[:, slice(None) if rows is None else rows] for part in groups.in_turn(one_step))
    else:
        chunks = replay.ask(one_step, obs, rows=rows, given=given)
    total, count = np.array(-np.inf), 0
    with np.errstate(invalid="ignore"):
        for chunk in chunks:
            total, count = np.logaddexp(total, logsumexp(chunk, 0)), count + len(chunk)
    return total - np.log(count)
