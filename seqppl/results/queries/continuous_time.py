"""Questions about models in continuous time, and about a panel's states over time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from seqppl.data.inserting import asked_times, with_times
from seqppl.results import prevalence, questions, rates, states
from seqppl.results.queries.base import Queries
from seqppl.results.replay import Draws


class ContinuousTimeQueries(Queries):
    def _rates(self, at: Mapping[str, Any] | None) -> rates.Rates:
        return rates.Rates(self.replay, self._spread if rates.in_continuous_time(self.replay) else None, at)

    @property
    def time_unit(self) -> str | None:
        """What every rate and length of time is counted in; None in discrete time.

        Example:
            >>> import seqppl
            >>> visits = seqppl.datasets.simulate_visits(30)
            >>> model = seqppl.zoo.ContinuousTimeMarkov(exact=["dead"])
            >>> fit = seqppl.fit(model, visits, column="state", id="id", time="years", method="map", progress=False)
            >>> fit.time_unit
            "unit of 'years'"
        """
        clock = self.data.clock
        return None if clock is None else clock.unit_name(self.data.index.get_level_values(-1))

    def generator(self, *, at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """The rate of each move of a chain in continuous time. On the diagonal is minus the rate of leaving.

        With covariates or random intercepts, this and the other answers about the rates are averaged over the time
        that the data spends at each of their values. `at` sets some of them, as in {"treated": True}. For a point
        estimate, "mean" is the value there, and the interval comes from draws of its normal approximation.

        Example:
            >>> import seqppl
            >>> visits = seqppl.datasets.simulate_visits(30)
            >>> model = seqppl.zoo.ContinuousTimeMarkov(exact=["dead"])
            >>> fit = seqppl.fit(model, visits, column="state", id="id", time="years", method="map", progress=False)
            >>> list(fit.generator().loc["well", "ill"].index)
            ['mean', '2.5%', '97.5%']
        """
        return self._rates(at).generator()

    def transition_probabilities(self, span: Any, *, at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """In continuous time, the probability of each state a `span` of time after each state.

        `span` is a number in `time_unit`, a duration such as "90 days", or a list of them. `at` is as in `generator`.

        Example:
            >>> import seqppl
            >>> visits = seqppl.datasets.simulate_visits(30)
            >>> model = seqppl.zoo.ContinuousTimeMarkov(exact=["dead"])
            >>> fit = seqppl.fit(model, visits, column="state", id="id", time="years", method="map", progress=False)
            >>> list(fit.transition_probabilities([1, 5]).index.names)
            ['span', 'from', 'to']
        """
        return self._rates(at).probabilities(span)

    def time_in_states(self, span: Any = np.inf, *, at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """In continuous time, the expected time in each state from each first state: within a `span`, or in all.

        `mean` is the posterior mean of that expected time. Over all time it is the posterior median, as in
        `dwell_times`, since a rate that may be near 0 leaves no mean. In a state that is never left for good it is inf.

        Example:
            >>> import seqppl
            >>> visits = seqppl.datasets.simulate_visits(30)
            >>> model = seqppl.zoo.ContinuousTimeMarkov(exact=["dead"])
            >>> fit = seqppl.fit(model, visits, column="state", id="id", time="years", method="map", progress=False)
            >>> round(float(fit.time_in_states(10).loc["well", "mean"].sum()), 6)
            10.0
        """
        return self._rates(at).time_in_states(span)

    def hazard_ratios(self) -> pd.DataFrame:
        """The factor by which a unit of each term multiplies each rate: its median, and a 95% interval.

        Example:
            >>> import seqppl
            >>> visits = seqppl.datasets.simulate_visits(30)
            >>> model = seqppl.zoo.ContinuousTimeMarkov(exact=["dead"], rates={("well", "ill"): "~ treated"})
            >>> fit = seqppl.fit(model, visits, column="state", id="id", time="years", method="map", progress=False)
            >>> fit.hazard_ratios().index.tolist()
            [('treated', 'well', 'ill')]
        """
        return rates.hazard_ratios(self.replay, self.estimate)

    def states_at(self, times: Any, data: Any = None, *, level: float = 0.95, draws: Draws = None) -> pd.DataFrame:
        """In continuous time, the state at any times from a sequence's first row on, given all the data.

        `times` are for every sequence, or are a table of ids and times. The result is in the form of `smooth`.

        Example:
            >>> import seqppl
            >>> visits = seqppl.datasets.simulate_visits(30)
            >>> model = seqppl.zoo.ContinuousTimeMarkov(exact=["dead"])
            >>> fit = seqppl.fit(model, visits, column="state", id="id", time="years", method="map", progress=False)
            >>> fit.states_at({"id": [1, 1], "years": [0.5, 30]}).shape
            (2, 3)
        """
        source = self.data if data is None else self.replay.site.read(data)
        longer, rows = with_times(source, *asked_times(source, times), self.model.needed_ahead)
        table = states.state_table(self.replay.thin(draws), questions.smoothed, self.replay.observe(longer), level)
        return table.iloc[rows]

    def prevalence(self, times: Any = None) -> pd.DataFrame:
        """The share of the subjects in each state, at `times` since their first rows: observed, and expected.

        Observed is each subject's state at its latest row, or if that is hidden its smoothed probabilities. In
        continuous time, the shares of absorbing states allow for the subjects whose follow-up has ended. Expected is
        what the model predicts from each subject's start and covariates alone, with a 95% interval.

        Example:
            >>> import seqppl
            >>> visits = seqppl.datasets.simulate_visits(30)
            >>> model = seqppl.zoo.ContinuousTimeMarkov(exact=["dead"])
            >>> fit = seqppl.fit(model, visits, column="state", id="id", time="years", method="map", progress=False)
            >>> list(fit.prevalence([0, 2, 4]))
            ['subjects', 'observed', 'expected', '2.5%', '97.5%']
        """
        return prevalence.prevalence(self.replay, self._spread if states.is_discrete(self.replay) else None, times)
