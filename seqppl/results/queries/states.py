"""The states, given the data."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import pandas as pd
import xarray as xr

from seqppl.results import emissions, questions, states
from seqppl.results.emission_mixture import has_emissions
from seqppl.results.online import OnlineFilter
from seqppl.results.queries.base import Queries
from seqppl.results.replay import Draws


class StateQueries(Queries):
    @property
    def has_states(self) -> bool:
        """Whether the model has states to infer, as a network or an ARCH model has not.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.has_states
            True
        """
        return self.replay.law.state_kind != "none"

    @property
    def has_discrete_states(self) -> bool:
        """Whether the states are discrete, as in a hidden Markov model or a Markov chain.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.has_discrete_states
            True
        """
        return self.replay.law.state_kind == "discrete"

    @property
    def has_hidden_states(self) -> bool:
        """Whether the states are hidden. In a Markov chain or an autoregression, the state is the value itself.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> fit.has_hidden_states
            False
        """
        return self.replay.law.hidden

    @property
    def has_emissions(self) -> bool:
        """Whether each state has an emission distribution, as in a hidden Markov model.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.has_emissions
            True
        """
        return has_emissions(self.replay)

    @cached_property
    def state_labels(self) -> pd.Index:
        """The names of the discrete states, or of the entries of a continuous state.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.state_labels.tolist()
            [0, 1]
        """
        if self.has_discrete_states:
            return self.replay.state_labels(self.replay.law.states)
        return states.continuous_labels(self.replay)

    @property
    def state_columns(self) -> dict[Hashable, str]:
        """For each continuous state that is on the scale of a column of the data, as a level is, that column.

        Example:
            >>> import seqppl
            >>> nile = seqppl.datasets.load("nile")
            >>> fit = seqppl.fit(seqppl.zoo.Structural(), nile, method="map", starts=2, progress=False)
            >>> fit.state_columns
            {'level': 'volume'}
        """
        law, columns = self.replay.law, dict(enumerate(self.observed.columns))
        entries = enumerate(self.state_labels if law.state_kind == "continuous" else [])
        tracked = {label: law.tracked_column(entry) if law.hidden else entry for entry, label in entries}
        return {label: columns[column] for label, column in tracked.items() if column is not None and column in columns}

    def filter(self, data: Any = None, *, level: float = 0.95, draws: Draws = None) -> pd.DataFrame:
        """Filtering: each state given the data up to its time, as probabilities, or mean, sd, lower and upper.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.filter().loc["1975Q1"].round(1).tolist()
            [1.0, 0.0]
        """
        return states.state_table(self.replay.thin(draws), questions.filtered, self.replay.observe(data), level)

    def smooth(self, data: Any = None, *, level: float = 0.95, draws: Draws = None) -> pd.DataFrame:
        """Smoothing (forward-backward, or Kalman): each state given all the data, in the form of `filter`.

        Example:
            >>> import seqppl
            >>> nile = seqppl.datasets.load("nile")
            >>> fit = seqppl.fit(seqppl.zoo.Structural(), nile, method="map", starts=2, progress=False)
            >>> list(fit.smooth(level=0.9))
            ['mean', 'sd', 'lower', 'upper']
        """
        return states.state_table(self.replay.thin(draws), questions.smoothed, self.replay.observe(data), level)

    def viterbi(self, data: Any = None, *, draws: Draws = None) -> pd.Series | pd.DataFrame:
        """The most probable path; for continuous states, the smoothed mean.

        With a posterior, it is the best path of the Markov chain that has the posterior's pairwise marginals.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.viterbi().loc["1974Q4":"1975Q3"].tolist()
            [0, 0, 1, 1]
        """
        return states.best_path(self.replay, self.replay.observe(data), draws)

    def sample_states(self, draws: int = 100, data: Any = None, *, seed: int = 0) -> xr.DataArray:
        """Whole paths of states, each under its own draw of the parameters.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> dict(fit.sample_states(10).sizes)
            {'draw': 10, 'time': 135}
        """
        return states.labelled_paths(self.replay, self.replay.observe(data), draws, seed)

    def online(self, data: Any = None, *, level: float = 0.95) -> OnlineFilter:
        """A filter that continues from the end of the data, one observation at a time.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> online = fit.online()
            >>> online.update(-3.0).round(1).tolist()
            [1.0, 0.0]
        """
        return OnlineFilter(self.replay, self.data if data is None else self.replay.site.read(data), level)

    def emission_densities(self, column: str | None = None) -> emissions.EmissionDensities:
        """Each state's density or mass for one column, by default the first, weighted by the time spent in the state.

        An emission that depends on covariates is averaged over that time. The result has the table `densities`, the
        data's `histogram` and its `edges`, whether the column is `discrete`, and for a hurdle the observed and
        fitted share of `zeros`.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.emission_densities().densities.shape
            (300, 2)
        """
        return emissions.emission_densities(self.replay, column)
