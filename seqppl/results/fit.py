"""The result of fitting a model."""

import copy
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from seqppl.arguments import require_whole
from seqppl.data import Sequences
from seqppl.density.preparation import ModelInfo
from seqppl.density.program import Program
from seqppl.density.target import pick
from seqppl.infer.estimate import Estimate
from seqppl.results import checks, diagnostics, dynamics, emissions, forecasts, history, pointwise, states
from seqppl.results.asking import evenly
from seqppl.results.base import BaseFit
from seqppl.results.online import OnlineFilter
from seqppl.results.parameters import Naming
from seqppl.results.replay import Replay
from seqppl.results.tables import values_over_time
from seqppl.zoo.base import Model


class Fit(BaseFit):
    """A fitted model. Every answer about the states or the future averages over the parameters' draws.

    Methods that take `data` answer for that data, at the fitted parameters, and for the training data
    without it. The random intercepts of a new subject are inferred from its data and integrated over.
    `draws` thins the posterior evenly, for speed.

    Attributes:
        model: the model, with its priors frozen to the training data.
        data: the training data.
        method: how it was fitted.

    Example:
        >>> import seqppl
        >>> gnp = seqppl.datasets.load("gnp")
        >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
        >>> fit.smooth().shape
        (135, 2)
    """

    model: Model
    _storage = "seqppl.results.saving.storage"

    def __init__(
        self,
        model: Model,
        data: Sequences,
        method: str,
        estimate: Estimate,
        program: Program,
        info: ModelInfo,
    ) -> None:
        super().__init__(model, method, estimate, Naming.of(model, data, info))
        self.data, self._has_unknowns = data, bool(info.latent_sites)
        self.replay = Replay(model, program, info, data, estimate.draws)

    def thin(self, draws: int) -> Self:
        """A copy whose states, forecasts and checks come from so many evenly spaced draws, for speed.

        Its parameters, their summary and a saved file still have every draw.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="prior", draws=20, progress=False)
            >>> fit.thin(5).forecast(4).shape
            (4, 4)
        """
        if require_whole("draws", draws, minimum=1) >= self.replay.count:
            return self
        thinned = copy.copy(self)
        thinned.replay = copy.copy(self.replay)
        thinned.replay.draws, thinned.replay.count = pick(self.replay.draws, evenly(draws, self.replay.count)), draws
        return thinned

    @property
    def observed(self) -> Sequences:
        """The training data as the model observes it: `data`, unless a model of your own transforms it.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.observed.to_pandas().head(2).round(2).tolist()
            [2.59, 2.2]
        """
        return self.replay.observe().data

    @property
    def is_network(self) -> bool:
        """Whether the model is a neural network, which is slow to simulate.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.is_network
            False
        """
        return self.replay.law.provides("network")

    @property
    def warning(self) -> str | None:
        """The `problems` as one message, as `FitWarning` gave it; None if there are none.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> print(fit.warning)
            None
        """
        return diagnostics.warning_text(self.problems) if self.problems else None

    # The parameters.

    @property
    def modes(self) -> pd.DataFrame:
        """The distinct modes that the search found, one a column: their weight, then the parameters there.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> "mean[0]" in fit.modes.index
            True
        """
        stats, values = self.estimate.mode_stats, self.estimate.mode_values
        if not stats:
            return pd.DataFrame()
        parameters = pd.DataFrame(self.naming.flatten(values, 1).T, self.naming.entries())
        return pd.concat([pd.DataFrame(stats).T, parameters.loc[self._summary.index]]).rename_axis(columns="mode")

    def _notes(self) -> list[str]:
        return self.model.remarks(self.data) + self.replay.notes + diagnostics.notes(self._summary, self.estimate)

    def _number(self, name: str) -> float:
        if self.method == "adam" and name == "log_likelihood":
            return float(self.log_score().sum())
        if self.method == "adam":
            raise AttributeError("AIC and BIC do not suit a network. Use seqppl.compare(fits, data=later_data).")
        if name not in self.estimate.numbers:
            raise AttributeError(
                f"This is for point estimates, and the method was {self.method!r}. Use seqppl.compare."
            )
        return self.estimate.numbers[name]

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood at the point estimate.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> round(fit.log_likelihood)
            -192
        """
        return self._number("log_likelihood")

    @property
    def aic(self) -> float:
        """Akaike's information criterion.

        Between models that condition on different first values, use `seqppl.compare`, which scores the same points.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> round(fit.aic)
            390
        """
        return 2 * self._number("parameters") - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The Bayesian information criterion. Its sample size is the number of time steps that are scored.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> round(fit.bic)
            399
        """
        parameters = self._number("parameters")
        scored = np.count_nonzero(~np.isnan(self.replay.first_terms(self.replay.observe())))
        return float(parameters * np.log(scored) - 2 * self.log_likelihood)

    def _observation_groups(self, log_likelihood: bool | None) -> dict[str, xr.Dataset]:
        return pointwise.observation_groups(self.replay, self.posterior.sizes["chain"], log_likelihood=log_likelihood)

    # The states.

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
        return emissions.has_emissions(self.replay)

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
        means, _ = next(self.replay.ask(states.smoothed, self.replay.observe()))
        return self.replay.state_labels(means.shape[-1])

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

    def filter(self, data: Any = None, *, level: float = 0.95, draws: int | None = None) -> pd.DataFrame:
        """Filtering: each state given the data up to its time, as probabilities, or mean, sd, lower and upper.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.filter().loc["1975Q1"].round(1).tolist()
            [1.0, 0.0]
        """
        return states.state_table(self.replay, states.filtered, self.replay.observe(data), draws, level)

    def smooth(self, data: Any = None, *, level: float = 0.95, draws: int | None = None) -> pd.DataFrame:
        """Smoothing (forward-backward, or Kalman): each state given all the data, in the form of `filter`.

        Example:
            >>> import seqppl
            >>> nile = seqppl.datasets.load("nile")
            >>> fit = seqppl.fit(seqppl.zoo.Structural(), nile, method="map", starts=2, progress=False)
            >>> list(fit.smooth(level=0.9))
            ['mean', 'sd', 'lower', 'upper']
        """
        return states.state_table(self.replay, states.smoothed, self.replay.observe(data), draws, level)

    def viterbi(self, data: Any = None, *, draws: int | None = None) -> pd.Series | pd.DataFrame:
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

    # The chain.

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
        return dynamics.stationary(self.replay, damping, at)

    def n_step(self, steps: int, *, at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """The probability of each state `steps` moves after each state. `at` is as in `stationary`.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.n_step(4).shape
            (2, 2)
        """
        return dynamics.n_step(self.replay, steps, at)

    def dwell_times(self, draws: int = 200, *, seed: int = 0, at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Visits to each state and their mean length, beside the length that the model implies.

        The observed length allows for visits that are censored by the end of a sequence. `at` is as in `stationary`.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> list(fit.dwell_times())
            ['visits', 'censored', 'observed', 'expected', '2.5%', '97.5%']
        """
        return dynamics.dwell_times(self.replay, draws, seed, at)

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

    # Prediction.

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
        self, steps: int, data: Any = None, *, future: Any = None, level: float = 0.95, seed: int = 0
    ) -> pd.DataFrame:
        """The next `steps` values of each sequence: mean, sd, lower and upper, and under "state" their probabilities.

        `future` is a table or an array of the covariates at those steps, for a model that has any that change.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> fit.forecast(2)["mean"].round(1).tolist()
            [0.5, 0.7]
        """
        return forecasts.forecast(self.replay, *self.replay.ahead(steps, data, future), level, seed)

    def sample_forecast(
        self, steps: int, draws: int = 1000, data: Any = None, *, future: Any = None, seed: int = 0
    ) -> xr.DataArray:
        """Joint posterior predictive draws of the next `steps` values.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.AR(1), gnp, method="map", starts=2, progress=False)
            >>> dict(fit.sample_forecast(4, draws=100).sizes)
            {'draw': 100, 'time': 4}
        """
        require_whole("draws", draws, minimum=1)
        obs, rows = self.replay.ahead(steps, data, future)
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

    # Checks.

    def residuals(self, data: Any = None, *, seed: int = 0) -> pd.Series | pd.DataFrame:
        """One-step residuals, which are independent standard normal if the model is right.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> round(float(fit.residuals().std()), 1)
            1.0
        """
        obs = self.replay.observe(data)
        table = pd.DataFrame(checks.residuals(self.replay, obs, seed), obs.data.index, list(obs.data.columns))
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

    # Output.

    def plot(self) -> Any:
        """A one-page overview that suits the model, as a matplotlib figure.

        Example:
            >>> import seqppl
            >>> gnp = seqppl.datasets.load("gnp")
            >>> fit = seqppl.fit(seqppl.zoo.HMM(2), gnp, method="map", starts=2, progress=False)
            >>> fit.plot().savefig("overview.png")
        """
        from seqppl.plots import overview  # Plots stand above results, and matplotlib is slow to import.

        return overview(self)

    def _data_size(self) -> str:
        sequences = f" in {len(self.data.lengths):,} sequences" if len(self.data.lengths) > 1 else ""
        return f"{len(self.data.values):,} time steps{sequences}"
