"""The result of fitting a model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from seqppl.arguments import require_whole
from seqppl.data import Sequences
from seqppl.density.preparation import ModelInfo
from seqppl.density.program import Program
from seqppl.distributions import Autoregressive, MarkovChain, NeuralAutoregressive, VectorAutoregressive
from seqppl.infer.estimate import Estimate
from seqppl.results import arviz_adapter, checks, diagnostics, dynamics, forecasts, history, pointwise, states
from seqppl.results.base import BaseFit
from seqppl.results.online import OnlineFilter
from seqppl.results.parameters import Naming
from seqppl.results.replay import Replay
from seqppl.results.tables import values_over_time
from seqppl.zoo.base import Model, Values


class Fit(BaseFit):
    """A fitted model. Every answer about the states or the future averages over the parameters' draws.

    Methods that take `data` answer for that data, at the fitted parameters, and for the training data
    without it. The random intercepts of a new subject are inferred from its data and integrated over.
    `draws` thins the posterior evenly, for speed.

    Attributes:
        model: the model, with its priors frozen to the training data.
        data: the training data.
        method: how it was fitted.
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

    # The parameters.

    @property
    def params(self) -> Values:
        """The posterior means, or the point estimate."""
        draws = self.naming.unwrapped(self.estimate.draws)
        return {name: np.asarray(draws[name].mean((0, 1))) for name in self.naming.names}

    @property
    def modes(self) -> pd.DataFrame:
        """The distinct modes that the search found, one a column: their weight, then the parameters there."""
        stats, values = self.estimate.mode_stats, self.estimate.mode_values
        if not stats:
            return pd.DataFrame()
        parameters = pd.DataFrame(self.naming.flatten(values, 1).T, self.naming.entries())
        return pd.concat([pd.DataFrame(stats).T, parameters.loc[self._summary.index]]).rename_axis(columns="mode")

    def _notes(self) -> list[str]:
        return self.model.remarks(self.data) + diagnostics.notes(self._summary, self.estimate)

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
        """At the point estimate."""
        return self._number("log_likelihood")

    @property
    def aic(self) -> float:
        """For models that take different first values as given, use `seqppl.compare`, which evens that out."""
        return 2 * self._number("parameters") - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The sample size is the number of time steps that the likelihood scores."""
        parameters = self._number("parameters")
        scored = np.count_nonzero(~np.isnan(self.replay.first_terms(self.replay.scene())))
        return float(parameters * np.log(scored) - 2 * self.log_likelihood)

    def _observation_groups(self, log_likelihood: bool | None) -> dict[str, xr.Dataset]:
        return pointwise.observation_groups(self.replay, self.posterior.sizes["chain"], log_likelihood=log_likelihood)

    def to_arviz(self, *, log_likelihood: bool | None = None) -> Any:
        """What the installed ArviZ takes. The log-likelihood is log p(y[t] | every other y), as LOO needs.

        By default it is there wherever it is valid; asking for it where it is not gives the reason. With over 20
        million values, it is computed only when it is read, and only for the draws that are selected.
        """
        return arviz_adapter.package(self.groups(log_likelihood=log_likelihood))

    # The states.

    @property
    def has_discrete_states(self) -> bool:
        return states.is_discrete(self.replay)

    @property
    def has_hidden_states(self) -> bool:
        """If not, as in a Markov chain or an autoregression, the state is the value itself, uncertain only in gaps."""
        return not isinstance(
            self.replay.law, MarkovChain | Autoregressive | VectorAutoregressive | NeuralAutoregressive
        )

    def filter(self, data: Any = None, *, level: float = 0.95, draws: int | None = None) -> pd.DataFrame:
        """Each state given the data up to its time: probabilities, or mean, sd, lower and upper."""
        return states.state_table(self.replay, states.filtered, self.replay.scene(data), draws, level)

    def smooth(self, data: Any = None, *, level: float = 0.95, draws: int | None = None) -> pd.DataFrame:
        """Each state given all the data: probabilities, or mean, sd, lower and upper."""
        return states.state_table(self.replay, states.smoothed, self.replay.scene(data), draws, level)

    def viterbi(self, data: Any = None, *, draws: int | None = None) -> pd.Series | pd.DataFrame:
        """The most probable path; for continuous states, the smoothed mean.

        With a posterior, it is the best path of the Markov chain that has the posterior's pairwise marginals.
        """
        return states.best_path(self.replay, self.replay.scene(data), draws)

    def sample_states(self, draws: int = 100, data: Any = None, *, seed: int = 0) -> xr.DataArray:
        """Whole paths of states, each under its own draw of the parameters."""
        return states.labelled_paths(self.replay, self.replay.scene(data), draws, seed)

    def online(self, data: Any = None, *, level: float = 0.95) -> OnlineFilter:
        """A filter that continues from the end of the data, one observation at a time."""
        return OnlineFilter(self.replay, self.data if data is None else self.replay.read(data), level)

    # The chain.

    def stationary(self, damping: float = 1.0, *, at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """The long-run share of each state. With `damping=0.85`, it is PageRank.

        With covariates or random intercepts on the moves, it is that of the subjects and covariates in the data.
        `at` sets some of them for every row, as in {"treated": True} or {"id": "ada"}.
        """
        return dynamics.stationary(self.replay, damping, at)

    def n_step(self, steps: int, *, at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """The probability of each state `steps` moves after each state. `at` is as in `stationary`."""
        return dynamics.n_step(self.replay, steps, at)

    def dwell_times(self, draws: int = 200, *, seed: int = 0, at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Visits to each state and their mean length, beside the length that the transition matrix implies.

        The observed length allows for the visits that the end of a sequence cut short. `at` is as in `stationary`.
        """
        return dynamics.dwell_times(self.replay, draws, seed, at)

    def transition_curves(self, covariate: str, values: Any = None) -> pd.DataFrame:
        """Transition probabilities along one covariate, with the others at typical values."""
        return dynamics.curves(self.replay, covariate, values, long_run=False)

    def stationary_curves(self, covariate: str, values: Any = None) -> pd.DataFrame:
        """Long-run shares, if one covariate stayed at each value and the others at typical ones."""
        return dynamics.curves(self.replay, covariate, values, long_run=True)

    # Prediction.

    def forecast(
        self, steps: int, data: Any = None, *, future: Any = None, level: float = 0.95, seed: int = 0
    ) -> pd.DataFrame:
        """The next `steps` values of each sequence: mean, sd, lower and upper, and under "state" their probabilities.

        `future` is a table or an array of the covariates at those steps, for a model that has any that change.
        """
        return forecasts.forecast(self.replay, *self.replay.ahead(steps, data, future), level, seed)

    def sample_forecast(
        self, steps: int, draws: int = 1000, data: Any = None, *, future: Any = None, seed: int = 0
    ) -> xr.DataArray:
        """Joint draws of the next `steps` values."""
        require_whole("draws", draws, minimum=1)
        scene, rows = self.replay.ahead(steps, data, future)
        self.replay.require_possible(scene)
        history.require_history(self.replay, scene, rows, "to forecast from")
        return values_over_time(
            forecasts.simulate_future(self.replay, scene, rows, seed, draws),
            scene.data,
            scene.data.index[rows],
        )

    def log_score(self, data: Any = None) -> pd.Series:
        """log p(y[t] | y[:t]) at each time; NaN where a value is missing or taken as given."""
        scene = self.replay.scene(data)
        scores = forecasts.log_scores(self.replay, scene)
        if np.isnan(scores).all():
            history.require_scored(self.replay, scene, "to score")
        return pd.Series(scores, scene.data.index, name="log_score")

    # Checks.

    def residuals(self, data: Any = None, *, seed: int = 0) -> pd.Series | pd.DataFrame:
        """One-step residuals, which are independent standard normal if the model is right."""
        scene = self.replay.scene(data)
        table = pd.DataFrame(checks.residuals(self.replay, scene, seed), scene.data.index, list(scene.data.columns))
        return table.iloc[:, 0] if table.shape[1] == 1 else table

    def residual_tests(self, data: Any = None, *, lags: int | None = None, seed: int = 0) -> pd.DataFrame:
        """Tests of the residuals for autocorrelation, normality and a change of variance."""
        scene = self.replay.scene(data)
        return checks.residual_tests(checks.residuals(self.replay, scene, seed), scene.data, lags)

    def simulate(self, draws: int = 1, data: Any = None, *, seed: int = 0) -> xr.DataArray:
        """New data at the same times, each set under its own draw of the parameters."""
        scene = self.replay.scene(data)
        if data is not None:
            history.require_scored(self.replay, scene, "to simulate from")
        return values_over_time(checks.replicate(self.replay, scene, draws, seed), scene.data, scene.data.index)

    def predictive_check(self, draws: int = 500, *, seed: int = 0) -> pd.DataFrame:
        """Statistics of the data beside those of simulated data. A p-value near 0 or 1 marks a misfit."""
        scene = self.replay.scene()
        return checks.predictive_check(checks.replicas(self.replay, scene, draws, seed), scene.data)

    # Output.

    def plot(self) -> Any:
        """A one-page overview that suits the model, as a matplotlib figure."""
        from seqppl.plots import overview  # Plots stand above results, and matplotlib is slow to import.

        return overview(self)

    def _data_size(self) -> str:
        sequences = f" in {len(self.data.lengths):,} sequences" if len(self.data.lengths) > 1 else ""
        return f"{len(self.data.values):,} time steps{sequences}"
