"""Model checking: residuals, their tests, and posterior predictive checks."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy  # Its submodules load on first use, and stats is slow to.
from scipy.special import ndtr, ndtri

from seqppl.arguments import require_whole
from seqppl.data import Sequences
from seqppl.data.autocorrelation import autocorrelations, lagged_pairs
from seqppl.density.observed import ObservedData
from seqppl.results import questions, survey
from seqppl.results.asking import stacked
from seqppl.results.history import require_scored
from seqppl.results.parameters import LOWER, UPPER
from seqppl.results.replay import Replay


def residuals(replay: Replay, obs: ObservedData, seed: int) -> np.ndarray:
    """[time, column]. A discrete value gets a randomised quantile residual, drawn within its jump of the CDF."""
    replay.require_possible(obs)
    if groups := replay.new_groups(obs):
        bounds: Any = sum(
            np.array(part.normal_scores()).sum(1) for part in groups.in_turn(questions.residual_bounds)
        ) / len(groups.chosen)
    else:
        bounds = survey.survey(replay, questions.residual_bounds, obs).mean()
    low, high = (bound.reshape(len(bound), -1) for bound in bounds)
    if np.isnan(low).all():
        require_scored(replay, obs, "for residuals")
    share = np.random.default_rng(seed).random(low.shape)
    return np.where(low == high, low, ndtri(ndtr(low) + share * (ndtr(high) - ndtr(low))).clip(low, high))


def _column_tests(errors: np.ndarray, starts: np.ndarray, lags: int | None) -> pd.DataFrame:
    seen = ~np.isnan(errors)
    present = errors[seen]
    n = len(present)
    if n < 8:
        raise ValueError(f"Tests need at least 8 residuals, and there are {n}.")
    lags = lags or min(int(np.sqrt(n)), 40)
    require_whole("lags", lags, minimum=1)
    pairs = np.array([lagged_pairs(seen, starts, k).sum() for k in range(1, lags + 1)])
    ljung_box = n * (n + 2) * (autocorrelations(errors, starts, lags)[pairs > 0] ** 2 / pairs[pairs > 0]).sum()
    third = round(n / 3)
    ratio = (present[-third:] ** 2).sum() / (present[:third] ** 2).sum()
    kurtosis_p = scipy.stats.kurtosistest(present).pvalue if n >= 20 else np.nan
    rows = {
        "ljung_box": (ljung_box, scipy.stats.chi2.sf(ljung_box, (pairs > 0).sum())),
        "skewness": (scipy.stats.skew(present), scipy.stats.skewtest(present).pvalue),
        "kurtosis": (scipy.stats.kurtosis(present, fisher=False), kurtosis_p),
        "jarque_bera": tuple(scipy.stats.jarque_bera(present)),
        "heteroskedasticity": (ratio, 2 * scipy.stats.f.cdf(min(ratio, 1 / ratio), third, third)),
    }
    return pd.DataFrame.from_dict(rows, orient="index", columns=["statistic", "p_value"]).rename_axis("test")


def _by_column(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["column"]) if len(tables) > 1 else next(iter(tables.values()))


def residual_tests(errors: np.ndarray, data: Sequences, lags: int | None) -> pd.DataFrame:
    return _by_column(
        {name: _column_tests(own, data.starts, lags) for name, own in zip(data.columns, errors.T, strict=True)}
    )


def replicas(replay: Replay, obs: ObservedData, draws: int, seed: int) -> Iterator[np.ndarray]:
    """[draw, time, column], in chunks: new data at the same times. Values that the model takes as given are kept."""
    replay.site.require_generative("Simulation")
    require_whole("draws", draws, minimum=1)
    chunks = replay.ask(questions.replica, obs, draws=draws, seed=seed)
    return (chunk.reshape(len(chunk), len(obs.data.values), -1).astype(float) for chunk in chunks)


def replicate(replay: Replay, obs: ObservedData, draws: int, seed: int) -> np.ndarray:
    return stacked(replicas(replay, obs, draws, seed), draws)


def _features(values: np.ndarray, data: Sequences, symbols: tuple[Any, ...] | None) -> dict[str, np.ndarray]:
    """Statistics of values[draw, time] that a sequence model may get wrong."""
    if symbols is not None:
        changes = np.diff(values)[:, ~data.starts[1:]]
        shares = {
            f"share of {symbol}": (values == code).sum(1) / (~np.isnan(values)).sum(1)
            for code, symbol in enumerate(symbols[:20])
        }
        return shares | {"rate of change": np.nanmean(np.abs(np.sign(changes)), 1)}
    centred = values - np.nanmean(values, 1, keepdims=True)
    lagged = autocorrelations(values, data.starts, 2)
    return {
        "mean": np.nanmean(values, 1),
        "sd": np.nanstd(values, 1),
        "minimum": np.nanmin(values, 1),
        "maximum": np.nanmax(values, 1),
        "autocorrelation at lag 1": lagged[:, 0],
        "autocorrelation at lag 2": lagged[:, 1],
        "autocorrelation of squares": autocorrelations(centred**2, data.starts, 1)[:, 0],
    }


def predictive_check(chunks: Iterable[np.ndarray], data: Sequences) -> pd.DataFrame:
    by_column: list[list[pd.DataFrame]] = [[] for _ in data.columns]
    for chunk in itertools.chain([data.table[None]], chunks):
        for k, (parts, name) in enumerate(zip(by_column, data.columns, strict=True)):
            sets = np.where(np.isnan(data.table[:, k]), np.nan, chunk[..., k])
            with np.errstate(over="ignore", invalid="ignore"):
                parts.append(pd.DataFrame(_features(sets, data, data.alphabet(name))))
    tables = {}
    for name, parts in zip(data.columns, by_column, strict=True):
        features = pd.concat(parts, ignore_index=True)
        real, fake = features.iloc[0], features.iloc[1:]
        table = {"observed": real, "median": fake.median(), LOWER: fake.quantile(0.025), UPPER: fake.quantile(0.975)}
        p_value = (fake.gt(real) + fake.eq(real) / 2).mean()
        tables[name] = pd.DataFrame(table | {"p_value": p_value}).rename_axis("statistic")
    return _by_column(tables)
