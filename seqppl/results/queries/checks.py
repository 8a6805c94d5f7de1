"""Residuals, and data simulated from the fit."""

from typing import Any

import pandas as pd
import xarray as xr

from seqppl.results import checks, history
from seqppl.results.queries.base import Queries
from seqppl.results.replay import Draws
from seqppl.results.tables import values_over_time


class CheckQueries(Queries):
    def residuals(self, data: Any = None, *, draws: Draws = None, seed: int = 0) -> pd.Series | pd.DataFrame:
        """One-step residuals, which are independent standard normal if the model is right.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> round(float(fit.residuals().std()), 1)
            1.0
        """
        obs = self.replay.observe(data)
        table = pd.DataFrame(
            checks.residuals(self.replay.thin(draws), obs, seed), obs.data.index, list(obs.data.columns)
        )
        return table.iloc[:, 0] if table.shape[1] == 1 else table

    def residual_tests(self, data: Any = None, *, lags: int | None = None, seed: int = 0) -> pd.DataFrame:
        """Tests of the residuals for autocorrelation, normality and a change of variance.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.residual_tests().index.tolist()
            ['ljung_box', 'skewness', 'kurtosis', 'jarque_bera', 'heteroskedasticity']
        """
        obs = self.replay.observe(data)
        return checks.residual_tests(checks.residuals(self.replay, obs, seed), obs.data, lags)

    def simulate(self, draws: int = 1, data: Any = None, *, seed: int = 0) -> xr.DataArray:
        """Posterior predictive draws: new data at the same times, each set under its own draw of the parameters.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> dict(fit.simulate(3).sizes)
            {'draw': 3, 'time': 135}
        """
        obs = self.replay.observe(data)
        if data is not None:
            history.require_scored(self.replay, obs, "to simulate from")
        return values_over_time(checks.replicate(self.replay, obs, draws, seed), obs.data, obs.data.index)

    def predictive_check(self, draws: int = 500, *, seed: int = 0) -> pd.DataFrame:
        """A posterior predictive check: statistics of real and simulated data. A p-value near 0 or 1 marks a misfit.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> list(fit.predictive_check(100))
            ['observed', 'median', '2.5%', '97.5%', 'p_value']
        """
        obs = self.replay.observe()
        return checks.predictive_check(checks.replicas(self.replay, obs, draws, seed), obs.data)
