"""What comes next: forecasts, and the score of data under the fitted model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from seqppl.density.observed import ObservedData
from seqppl.distributions import SequenceDistribution, UnsupportedQuery
from seqppl.results import states
from seqppl.results.asking import Continuations, one_step
from seqppl.results.history import require_history
from seqppl.results.parameters import unwrap
from seqppl.results.replay import Replay
from seqppl.results.tables import mixture_statistics, statistics_table, tails
from seqppl.zoo.emissions.circular import angle_columns

# Where intervals are simulated, the number of paths: as many as so many steps in all allow, within these bounds.
_SIMULATED_STEPS = 2e7
_PATHS = (1000, 8000)
_ROWS_IN_BLOCK = 1000
# A network reads the data once for each draw of its weights, and its steps are dear.
_PASSES, _NETWORK_PATHS = 100, 2000


def _imputed(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.impute(key, y)


def _moments(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.fitted_moments(y)


def _symbol_probs(law: SequenceDistribution, y: Any, key: Any) -> Any:
    return law.fitted_probs(y)


def continued(
    replay: Replay, obs: ObservedData, rows: np.ndarray, seed: int, answer: str, draws: int, passes: int = _PASSES
) -> np.ndarray:
    """[pass, ...]: an answer of the law's `continuation`, from at least `draws` paths in all."""
    passes = min(passes, draws, replay.count)
    return replay.collect(Continuations(-(-draws // passes), answer), obs, draws=passes, seed=seed, rows=rows)


def simulate_future(
    replay: Replay, obs: ObservedData, rows: np.ndarray, seed: int, draws: int | None = None
) -> np.ndarray:
    """[draw, row, column]: joint draws at these rows, which follow all the data of their sequence."""
    # A likelihood is approximate where each pass is dear, so such a model gets the fewest.
    passes = int(np.clip(_SIMULATED_STEPS / len(obs.data.values) * (replay.law.likelihood == "exact"), *_PATHS))
    if replay.law.provides("network"):
        paths = continued(replay, obs, rows, seed, "sample", draws or _NETWORK_PATHS).swapaxes(0, 1)
    elif replay.law.provides("continuation") and not obs.batch:
        draws = draws or int(np.clip(_SIMULATED_STEPS / len(rows), *_PATHS))
        paths = continued(replay, obs, rows, seed, "sample", draws, passes).swapaxes(0, 1)
    else:
        paths = replay.collect(_imputed, obs, draws=draws or passes, seed=seed, rows=rows)
    return paths.reshape(-1, len(rows), obs.data.values[0].size)[:draws].astype(float, copy=False)


def simulate_marginals(replay: Replay, obs: ObservedData, rows: np.ndarray, seed: int, draws: int) -> np.ndarray:
    """`simulate_future`, where each value need only be right on its own. A Gaussian model then needs no paths."""
    if not replay.law.jointly_normal:
        return simulate_future(replay, obs, rows, seed, draws)
    passes = min(draws, replay.answers(obs))
    mean, variance = (
        moment.reshape(passes, len(rows), -1)[np.arange(draws) % passes]
        for moment in replay.collect(_moments, obs, draws=passes, rows=rows)
    )
    return np.random.default_rng(seed).normal(mean, np.sqrt(np.maximum(variance, 0)))


def predictive_statistics(
    replay: Replay, obs: ObservedData, rows: np.ndarray, level: float, seed: int
) -> dict[str, np.ndarray]:
    """Mean, sd and interval of the missing values at these rows: exact where that is known, else simulated."""
    if replay.law.jointly_normal:
        return mixture_statistics(replay.ask(_moments, obs, rows=rows), replay.answers(obs), level)
    paths = simulate_future(replay, obs, rows, seed)
    angles = np.isin(obs.data.columns, angle_columns(replay.model, replay.data))
    paths[..., angles] = unwrap(paths[..., angles], 0)
    # In blocks of rows, since each statistic copies what it is given.
    blocks = [
        (block.mean(0), block.std(0), *np.quantile(block, tails(level), axis=0, method="inverted_cdf"))
        for block in np.array_split(paths, -(-len(rows) // _ROWS_IN_BLOCK), axis=1)
    ]
    statistics = dict(zip(("mean", "sd", "lower", "upper"), np.concatenate(blocks, 1), strict=True))
    if replay.law.provides("fitted_moments"):
        try:
            exact = mixture_statistics(replay.ask(_moments, obs, rows=rows), replay.answers(obs), None)
        except UnsupportedQuery:
            return statistics
        for name, value in exact.items():
            value = value.reshape(len(rows), -1)
            statistics[name] = np.where(np.isfinite(value) & ~angles, value, statistics[name])
    return statistics


def _symbol_probabilities(replay: Replay, obs: ObservedData, rows: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """[row, symbol] for each column of symbols: exact where that is known, else simulated."""
    data = obs.data
    if states.is_discrete(replay) and replay.law.provides("filter") and not replay.law.hidden:
        probs = replay.average(states.filtered, obs, rows=rows)
    elif replay.law.provides("network"):
        probs = continued(replay, obs, rows, seed, "probs", _NETWORK_PATHS).mean(0)
    elif len(data.columns) == 1 and replay.law.provides("fitted_probs"):
        probs = replay.average(_symbol_probs, obs, rows=rows)
    else:
        paths = np.moveaxis(simulate_future(replay, obs, rows, seed), -1, 0)
        return {
            column: np.stack([(own == code).mean(0) for code in range(len(symbols))], -1)
            for column, own in zip(data.columns, paths, strict=True)
            if (symbols := data.alphabet(column)) is not None
        }
    return {data.columns[0]: probs[:, : len(data.symbols or ())]}


def _symbol_table(replay: Replay, obs: ObservedData, rows: np.ndarray, seed: int) -> pd.DataFrame:
    data, single, table = obs.data, len(obs.data.columns) == 1, {}
    for column, own in _symbol_probabilities(replay, obs, rows, seed).items():
        symbols = pd.Index(data.alphabet(column) or (), tupleize_cols=False)
        table["most_likely", "" if single else column] = symbols[own.argmax(1)]
        table |= {
            ("probability", symbol if single else f"{column}: {symbol}"): p
            for symbol, p in zip(symbols, own.T, strict=True)
        }
    return pd.DataFrame(table, data.index[rows])


def forecast(replay: Replay, obs: ObservedData, rows: np.ndarray, level: float, seed: int) -> pd.DataFrame:
    tails(level)
    replay.require_possible(obs)
    require_history(replay, obs, rows, "to forecast from")
    index = obs.data.index[rows]
    if obs.data.symbols is None:
        table = statistics_table(predictive_statistics(replay, obs, rows, level, seed), index, obs.data.columns)
        if obs.data.alphabets:
            numbers = table.drop(columns=list(obs.data.alphabets), level=1)
            table = pd.concat([numbers, _symbol_table(replay, obs, rows, seed)], axis=1)
    else:
        table = _symbol_table(replay, obs, rows, seed)
    shown = states.is_discrete(replay) and replay.law.provides("filter")
    if not shown or (not replay.law.hidden and obs.data.symbols is not None):
        return table
    if table.columns.nlevels == 1:
        table.columns = pd.MultiIndex.from_product([table.columns, [""]])
    probs = states.tabulate(replay, replay.ask(states.filtered, obs, rows=rows), replay.answers(obs), index, level)
    return pd.concat([table, pd.concat({"state": probs}, axis=1)], axis=1).rename_axis(columns=[None, None])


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
