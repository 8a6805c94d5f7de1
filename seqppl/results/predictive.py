"""The law of the values at some rows, averaged over the draws: exact where the model gives it, else simulated."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from seqppl.density.observed import ObservedData
from seqppl.distributions import UnsupportedQuery
from seqppl.results import emission_mixture, questions, states
from seqppl.results.parameters import unwrap
from seqppl.results.replay import Replay
from seqppl.results.survey import survey
from seqppl.results.tables import Statistics, moment_statistics, statistics_table
from seqppl.zoo.emissions.circular import angle_columns

_ROWS_IN_BLOCK = 1000


@dataclass(frozen=True)
class Prediction:
    """Some rows of the data, and how values are drawn there if they must be."""

    replay: Replay
    obs: ObservedData
    rows: np.ndarray
    simulate: Callable[[np.ndarray], np.ndarray]  # [path, row, column] at some of the rows

    def _simulated(self, shares: dict[str, float]) -> Statistics:
        paths, angles = self.simulate(self.rows), self._angles
        if angles.any():
            paths = np.where(angles, unwrap(paths, 0), paths)
        # The least value that has the share of the paths at or below it.
        ranks = np.ceil(np.array(list(shares.values())) * len(paths) * (1 - np.finfo(float).eps)).astype(int) - 1

        def summarise(block: np.ndarray) -> np.ndarray:
            ordered = np.sort(np.moveaxis(block, 0, -1).copy())
            quantiles = np.where(np.isnan(ordered[..., -1]), np.nan, np.moveaxis(ordered[..., ranks], -1, 0))
            return np.array([ordered.mean(-1), ordered.std(-1), *quantiles])

        blocks = np.array_split(paths, -(-len(self.rows) // _ROWS_IN_BLOCK), axis=1)
        return dict(zip(("mean", "sd", *shares), np.concatenate(list(map(summarise, blocks)), 1), strict=True))

    @property
    def _angles(self) -> np.ndarray:
        return np.isin(self.obs.data.columns, angle_columns(self.replay.model, self.replay.data))

    def _exact(self, shares: dict[str, float]) -> Statistics:
        """Those statistics that need no simulation. An entry that does is NaN."""
        replay, law = self.replay, self.replay.law
        if emission_mixture.suits(replay, self.obs):
            return emission_mixture.statistics(replay, self.obs, self.rows, shares)
        if not law.provides("fitted_moments"):
            return {}
        means, variances = survey(replay, questions.value_moments, self.obs).tallies
        return moment_statistics(means, variances, shares if law.jointly_normal else {}, self.rows)

    def statistics(self, shares: dict[str, float]) -> Statistics:
        """[row, column] for the mean, the sd and each quantile."""
        try:
            exact = {name: value.reshape(len(self.rows), -1) for name, value in self._exact(shares).items()}
        except UnsupportedQuery:
            if self.replay.law.jointly_normal:
                raise
            exact = {}
        if self.replay.law.jointly_normal:
            return exact
        data = self.obs.data
        numbers = np.array([data.alphabet(name) is None for name in data.columns])
        known = {name: np.isfinite(value) & ~self._angles for name, value in exact.items()}
        if len(known) == 2 + len(shares) and all(own[:, numbers].all() for own in known.values()):
            return exact
        simulated = self._simulated(shares)
        return simulated | {name: np.where(own, exact[name], simulated[name]) for name, own in known.items()}

    def _symbol_probabilities(self) -> dict[str, np.ndarray]:
        """[row, symbol] for each column of symbols."""
        replay, data, law = self.replay, self.obs.data, self.replay.law
        if states.is_discrete(replay) and law.provides("filter") and not law.hidden:
            probs = states.expected_symbols(replay, self.obs, self.rows)
        elif len(data.columns) == 1 and law.provides("fitted_probs"):
            probs = survey(replay, questions.symbol_probs, self.obs).mean(self.rows)
        else:
            paths = np.moveaxis(self.simulate(self.rows), -1, 0)
            return {
                column: np.stack([(own == code).mean(0) for code in range(len(symbols))], -1)
                for column, own in zip(data.columns, paths, strict=True)
                if (symbols := data.alphabet(column)) is not None
            }
        return {data.columns[0]: probs[:, : len(data.symbols or ())]}

    def table(self, shares: dict[str, float]) -> pd.DataFrame:
        """Statistics for each column of numbers, and probabilities for each column of symbols."""
        data = self.obs.data
        index = data.index[self.rows]
        if data.symbols is not None:
            return symbol_table(self._symbol_probabilities(), self.obs, index)
        table = statistics_table(self.statistics(shares), index, data.columns)
        if not data.alphabets:
            return table
        numbers = table.drop(columns=list(data.alphabets), level=1)
        return pd.concat([numbers, symbol_table(self._symbol_probabilities(), self.obs, index)], axis=1)

    def simulated_table(self, rows: np.ndarray, shares: dict[str, float]) -> pd.DataFrame:
        """The statistics at some of the rows, from simulation alone."""
        data = self.obs.data
        return statistics_table(replace(self, rows=rows)._simulated(shares), data.index[rows], data.columns)


def symbol_table(probabilities: dict[str, np.ndarray], obs: ObservedData, index: pd.Index) -> pd.DataFrame:
    single, table = len(obs.data.columns) == 1, dict[tuple[str, Any], Any]()
    for column, own in probabilities.items():
        symbols = pd.Index(obs.data.alphabet(column) or (), tupleize_cols=False)
        table["most_likely", "" if single else column] = symbols[own.argmax(1)]
        table |= {
            ("probability", symbol if single else f"{column}: {symbol}"): p
            for symbol, p in zip(symbols, own.T, strict=True)
        }
    return pd.DataFrame(table, index)
