"""`seqppl.backtest`: forecasts from a rolling origin, scored on data that the fit never saw."""

import sys
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from tqdm import tqdm

from seqppl.arguments import require_whole
from seqppl.data import Sequences
from seqppl.data.labels import positions
from seqppl.density.observed import ObservedData
from seqppl.density.padding import common_lengths, padded
from seqppl.distributions import SequenceDistribution
from seqppl.fitting import as_model, fit_prepared, read
from seqppl.results import Fit, FitWarning, forecasts, history
from seqppl.results.held_back import held_back
from seqppl.results.parameters import unwrap
from seqppl.results.tables import tails
from seqppl.runtime.placement import on_host
from seqppl.zoo import Model
from seqppl.zoo.emissions.circular import angle_columns

_PATHS = 2000


@dataclass(frozen=True)
class Backtest:
    """`scores` has a row for each origin and forecast time. With several columns, CRPS and coverage are their means.

    Example:
        >>> import seqppl
        >>> from seqppl import zoo
        >>> gnp = seqppl.datasets.load("gnp")
        >>> result = seqppl.backtest(zoo.AR(1), gnp, horizon=2, origins=[100, 120], method="map", progress=False)
        >>> result.scores["origin"].tolist()
        [100, 100, 120, 120]
    """

    scores: pd.DataFrame
    level: float

    def summary(self) -> pd.DataFrame:
        """By horizon: the mean log score (higher is better), the mean CRPS (lower is better), and the coverage."""
        by_horizon = self.scores.groupby("horizon")
        return by_horizon[["log_score", "crps", "coverage"]].mean().assign(forecasts=by_horizon.size())

    def __repr__(self) -> str:
        return f"Backtest with {self.level:.0%} intervals\n{self.summary()}"


def crps(paths: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """E|X - y| - E|X - X'| / 2 over the first axis of `paths`, without bias."""
    errors = np.sort(paths - observed, axis=0)
    count = len(errors)
    ranks = (2 * np.arange(count) - count + 1) / (count * (count - 1))
    return np.abs(errors).mean(0) - np.tensordot(ranks, errors, 1)


def _fit_at(
    model: Model, data: Sequences, origin: int, horizon: int, length: int, fixed: Any, options: dict[str, Any]
) -> tuple[Fit, ObservedData, ObservedData]:
    """The fit to the first `origin` steps; and the observed data, without all later values and with them."""
    past = data.head(origin)
    with on_host():
        prepared = model.prepared(past, fixed)
    data = data.head(origin + horizon)
    # Origins that share a length share the programs of their fits and queries.
    if options.get("method") not in ("least_squares", "yule_walker"):
        past, data = padded(prepared, past, length), padded(prepared, data, length)
    fit = fit_prepared(prepared, past, length=length, progress=False, **options)
    return fit, *held_back(fit.replay, data, positions(data.lengths) >= origin, "A backtest")


def _after_filling(law: SequenceDistribution, y: Any, key: Any) -> Any:
    """For a model that cannot score a value after a gap: the score given one simulation of the gap."""
    return law.one_step(law.impute(key, y))


def _log_scores(
    fit: Fit, blank: ObservedData, truth: ObservedData, rows: np.ndarray, step: np.ndarray, seed: int
) -> np.ndarray:
    """log p(y at each row | the data before the origin)."""
    scores = np.full(len(rows), np.nan)
    for horizon in np.unique(step):
        values = blank.data.values.copy()
        values[rows[step == horizon]] = truth.data.values[rows[step == horizon]]
        obs = blank.with_values(values)
        own = step == horizon
        scores[own] = forecasts.log_scores(fit.replay, obs, rows, given=blank)[own]
        if fit.replay.law.provides("network"):
            if np.isnan(scores[own]).any():
                simulated = forecasts.continued(fit.replay, obs, rows[own], seed, "log_score", _PATHS)
                scores[own] = logsumexp(simulated, 0) - np.log(len(simulated))
        elif np.isnan(scores[own]).all():
            simulated = fit.replay.collect(_after_filling, obs, draws=_PATHS, seed=seed, rows=rows, given=blank)
            scores[own] = logsumexp(simulated[:, own], 0) - np.log(_PATHS)
    return scores


def _score(
    fit: Fit, blank: ObservedData, truth: ObservedData, origin: int, horizon: int, level: float, seed: int
) -> pd.DataFrame:
    step = positions(truth.data.lengths) - origin + 1
    rows = np.flatnonzero((step >= 1) & (step <= horizon))
    observed = truth.data.table[rows].copy()
    # A sequence that began too late has no forecast from this origin.
    observed[history.too_short(fit.replay, blank, rows)] = np.nan
    table = pd.DataFrame({"origin": origin, "horizon": step[rows]}, truth.data.index[rows])
    table["log_score"] = _log_scores(fit, blank, truth, rows, step[rows], seed)
    table["crps"] = table["coverage"] = np.nan
    present = ~np.isnan(observed).all(1)
    numeric = np.array([truth.data.alphabet(name) is None for name in truth.data.columns])
    if numeric.any():
        paths = forecasts.simulate_marginals(fit.replay, blank, rows, seed, _PATHS)[..., numeric]
        observed = observed[:, numeric]
        angles = np.isin(truth.data.columns, angle_columns(fit.model, fit.data))[numeric]
        together = np.concatenate([paths, np.nan_to_num(observed)[None]])
        together[..., angles] = unwrap(together[..., angles], 0)
        paths, observed = together[:-1], np.where(np.isnan(observed), np.nan, together[-1])
        lower, upper = np.quantile(paths, tails(level), axis=0, method="inverted_cdf")
        covered = np.where(np.isnan(observed), np.nan, (lower <= observed) & (observed <= upper))
        table["crps"] = pd.DataFrame(crps(paths, observed)).mean(axis=1).to_numpy()
        table["coverage"] = pd.DataFrame(covered).mean(axis=1).to_numpy()
        if observed.shape[1] == 1:
            table = table.assign(
                observed=observed[:, 0], mean=paths.mean(0)[:, 0], lower=lower[:, 0], upper=upper[:, 0]
            )
    return table[present]


def _origins(origins: int | Sequence[int], length: int, horizon: int) -> list[int]:
    if isinstance(origins, int | np.integer):
        require_whole("origins", origins, minimum=1)
        last = length - horizon
        if last < max(length // 2, 1):
            raise ValueError(f"A horizon of {horizon} leaves too little of {length} steps to fit on. Shorten it.")
        return sorted({int(origin) for origin in np.linspace(last, max(length // 2, 1), origins).round()})
    if not len(origins) or not all(isinstance(origin, int | np.integer) and 0 < origin < length for origin in origins):
        raise ValueError(f"Each origin is the number of steps to fit on, from 1 to {length - 1}; got {list(origins)}.")
    return sorted(set(origins))


def backtest(
    model: Any,
    data: Any,
    *,
    horizon: int = 1,
    origins: int | Sequence[int] = 10,
    level: float = 0.9,
    seed: int = 0,
    progress: bool = True,
    column: Any = None,
    id: Hashable = None,
    time: Hashable = None,
    wide: bool = False,
    covariates: Sequence[str] | str = (),
    fixed: Mapping[str, Any] | None = None,
    **options: Any,
) -> Backtest:
    """Fit afresh at each origin, and score the forecasts of the next `horizon` steps.

    Nothing after an origin touches its fit, the scaling of the priors included. Covariates and the alphabet
    of symbols are taken as known in advance.

    Args:
        origins: how many origins to spread over the second half of the data, or a list of how many steps
            each fit sees. In a panel, steps count from the start of each sequence.
        level: the share that the intervals should cover.
        options: passed to `fit`, as are the other arguments.

    Example:
        >>> import seqppl
        >>> from seqppl import zoo
        >>> gnp = seqppl.datasets.load("gnp")
        >>> result = seqppl.backtest(zoo.AR(1), gnp, horizon=2, origins=[100, 120], method="map", progress=False)
        >>> result.summary()["forecasts"].tolist()
        [2, 2]
    """
    require_whole("horizon", horizon, minimum=1)
    tails(level)
    unprepared = as_model(model, covariates)
    sequences = read(unprepared, data, column, id, time, wide)
    tables, doubts, options = [], {}, options | {"seed": seed}
    chosen = _origins(origins, max(sequences.lengths), horizon)
    lengths = common_lengths([int(np.minimum(sequences.lengths, origin + horizon).sum()) for origin in chosen])
    for origin, length in zip(
        tqdm(chosen, "origins", disable=not progress, file=sys.stderr), lengths.tolist(), strict=True
    ):
        try:
            fit, blank, truth = _fit_at(unprepared, sequences, origin, horizon, length, fixed, options)
        except ValueError as error:
            raise ValueError(f"Fitting to the first {origin} steps (origins= chooses how many): {error}") from error
        options["earlier"] = fit
        tables.append(_score(fit, blank, truth, origin, horizon, level, seed))
        if fit.problems:
            doubts[origin] = fit.problems[0]
    if doubts:
        warnings.warn(
            f"The fits at origins {list(doubts)} should not be trusted. The first: {next(iter(doubts.values()))}",
            FitWarning,
            stacklevel=2,
        )
    return Backtest(pd.concat(tables), level)
