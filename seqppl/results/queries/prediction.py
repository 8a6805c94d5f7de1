"""Forecasts, fitted values and scores."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqppl.arguments import require_whole
from seqppl.results import forecasts, history
from seqppl.results.fitted import fitted
from seqppl.results.queries.base import Queries
from seqppl.results.replay import Draws
from seqppl.results.tables import named_shares, values_over_time


class PredictionQueries(Queries):
    @property
    def future_covariates(self) -> list[str]:
        """The covariates that a forecast needs in `future`. The id, the time and a subject's constants go on alone.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp").assign(x=range(135))
            >>> model = seqppl.zoo.HMM(2, transition="~ x")
            >>> fit = seqppl.fit(model, gnp, method="map", starts=2, progress=False)
            >>> fit.future_covariates
            ['x']
        """
        changing = self.replay.site.changing if self.replay.law.varying else []
        return [name for name in self.model.needed_ahead if name in changing]

    def forecast(
        self,
        steps: int | None = None,
        data: Any = None,
        *,
        times: Any = None,
        future: Any = None,
        level: float = 0.95,
        quantiles: Any = None,
        draws: Draws = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """The next `steps` values of each sequence: mean, sd, lower and upper, and under "state" their probabilities.

        `future` is a table or an array of the covariates at those steps, for a model that has any that change.
        `quantiles`, such as [0.1, 0.5], adds the columns "10%" and "50%".
        In continuous time, `times` are the times to forecast at, or a table of ids and times; a step is the median gap.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> fit.forecast(2)["mean"].round(1).tolist()
            [0.5, 0.7]
        """
        shares, replay = named_shares(level, quantiles), self.replay.thin(draws)
        return forecasts.forecast(replay, *replay.ahead(steps, data, future, times), shares, seed)

    def fitted(
        self, data: Any = None, *, level: float = 0.95, quantiles: Any = None, draws: Draws = None, seed: int = 0
    ) -> pd.DataFrame:
        """The fitted value of each column at each time, gaps included, in the form of `forecast`.

        In a gap it is the law of the missing value, given all the data. Elsewhere it is that of a new observation
        of the same hidden state or, where the state is the value itself, the prediction from the values before.

        Example:
            >>> import seqppl
            >>> nile = seqppl.datasets.load("nile").astype(float)
            >>> nile.loc[1900:1902] = float("nan")
            >>> fit = seqppl.fit(seqppl.zoo.Structural(), nile, method="map", starts=2, progress=False)
            >>> list(fit.fitted())
            ['mean', 'sd', 'lower', 'upper']
            >>> bool(nile["volume"].fillna(fit.fitted()["mean"]).notna().all())
            True
        """
        return fitted(self.replay.thin(draws), self.replay.observe(data), named_shares(level, quantiles), seed)

    def sample_forecast(
        self,
        steps: int | None = None,
        draws: int = 1000,
        data: Any = None,
        *,
        times: Any = None,
        future: Any = None,
        seed: int = 0,
    ) -> xr.DataArray:
        """Joint posterior predictive draws of the next `steps` values, or of those at `times`.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> dict(fit.sample_forecast(4, draws=100).sizes)
            {'draw': 100, 'time': 4}
        """
        require_whole("draws", draws, minimum=1)
        obs, rows = self.replay.ahead(steps, data, future, times)
        self.replay.require_possible(obs)
        history.require_history(self.replay, obs, rows, "to forecast from")
        paths = forecasts.simulate_future(self.replay, obs, rows, seed, draws)
        return values_over_time(paths, obs.data, obs.data.index[rows])

    def log_score(self, data: Any = None) -> pd.Series:
        """log p(y[t] | y[:t]) at each time; NaN where a value is missing or taken as given.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> round(fit.log_score().sum())
            -192
        """
        obs = self.replay.observe(data)
        scores = forecasts.log_scores(self.replay, obs)
        if np.isnan(scores).all():
            history.require_scored(self.replay, obs, "to score")
        return pd.Series(scores, obs.data.index, name="log_score")
