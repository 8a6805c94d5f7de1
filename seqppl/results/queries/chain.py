"""What the transitions between discrete states imply."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from seqppl.results import dynamics, rates, stays
from seqppl.results.queries.continuous_time import ContinuousTimeQueries


class ChainQueries(ContinuousTimeQueries):
    @property
    def transition_covariates(self) -> list[str]:
        """The covariates along which `transition_curves` and `stationary_curves` can run.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp").assign(x=range(135))
            >>> model = seqppl.zoo.HMM(2, transition="~ x")
            >>> fit = seqppl.fit(model, gnp, method="map", starts=2, progress=False)
            >>> fit.transition_covariates
            ['x']
        """
        return dynamics.transition_covariates(self.replay)

    def stationary(self, damping: float = 1.0, *, at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """The stationary distribution: the long-run share of each state. With `damping=0.85`, it is PageRank.

        With covariates or random intercepts on the moves, it is that of the subjects and covariates in the data.
        `at` sets some of them for every row, as in {"treated": True} or {"id": "ada"}.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.stationary()["mean"].round(1).tolist()
            [0.3, 0.7]
        """
        if rates.in_continuous_time(self.replay) and damping == 1:
            return self._rates(at).stationary()
        if stays.has_stays(self.replay) and damping == 1 and not at:
            return stays.long_run(self.replay)
        return dynamics.stationary(self.replay, damping, at)

    def n_step(self, steps: Any, *, at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """The probability of each state `steps` moves after each state. `at` is as in `stationary`.

        In continuous time, `steps` is any length of time.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.n_step(4).shape
            (2, 2)
        """
        if rates.in_continuous_time(self.replay):
            return self._rates(at).matrix(steps)
        return dynamics.n_step(self.replay, steps, at)

    def dwell_times(self, draws: int = 200, *, seed: int = 0, at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Visits to each state and their mean length, beside the length that the model implies.

        The observed length allows for visits that are censored by the end of a sequence. `at` is as in `stationary`.
        In continuous time visits are not seen whole, so there is only the mean stay that the rates imply.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> list(fit.dwell_times())
            ['visits', 'censored', 'observed', 'expected', '2.5%', '97.5%']
        """
        if rates.in_continuous_time(self.replay):
            return self._rates(at).stays()
        return dynamics.dwell_times(self.replay, draws, seed, at)

    @property
    def has_stays(self) -> bool:
        """Whether stays have a law of their own, as in a semi-Markov model.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False).has_stays
            False
        """
        return stays.has_stays(self.replay)

    def stay_lengths(self, steps: int | None = None) -> pd.DataFrame:
        """In a semi-Markov model, the probability that a stay in each state lasts 1, 2, ... `steps` steps.

        By default that is three times the longest mean stay.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.SemiMarkov(2), gnp, method="map", starts=2, progress=False)
            >>> fit.stay_lengths(2).index.tolist()
            [(1, 0), (1, 1), (2, 0), (2, 1)]
        """
        return stays.lengths(self.replay, steps)

    def transition_curves(self, covariate: str, values: Any = None) -> pd.DataFrame:
        """Transition probabilities along one covariate, with the others at typical values.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp").assign(x=range(135))
            >>> model = seqppl.zoo.HMM(2, transition="~ x")
            >>> fit = seqppl.fit(model, gnp, method="map", starts=2, progress=False)
            >>> list(fit.transition_curves("x", [0, 100]).index.names)
            ['x', 'from', 'to']
        """
        return dynamics.curves(self.replay, covariate, values, long_run=False)

    def stationary_curves(self, covariate: str, values: Any = None) -> pd.DataFrame:
        """Long-run shares, if one covariate stayed at each value and the others at typical ones.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp").assign(x=range(135))
            >>> model = seqppl.zoo.HMM(2, transition="~ x")
            >>> fit = seqppl.fit(model, gnp, method="map", starts=2, progress=False)
            >>> fit.stationary_curves("x", [0, 100]).index.tolist()
            [(0, 0), (0, 1), (100, 0), (100, 1)]
        """
        return dynamics.curves(self.replay, covariate, values, long_run=True)
